//! What passes between a core and its driver at each end of a stream to an aggregator.

use crate::payload::Payload;
use crate::wire::{Chunk, End};

/// What a driver has for the stream to one aggregator.
#[derive(Debug)]
pub enum StreamInput {
    /// Open one. It has none, or has heard [`StreamEvent::Ended`] of the last.
    Attach,
    /// The next records. None may come before [`StreamEvent::Open`].
    Records(Chunk),
    /// Someone waits for all the records so far.
    Urge,
    /// In answer to [`StreamEvent::Closing`]: there are no more.
    Sealed,
}

/// What a driver is told of the stream to one aggregator. Records are numbered from 0.
#[derive(Debug)]
pub enum StreamEvent {
    /// It takes records.
    Open,
    /// The records below `upto` are acknowledged, and chunks of this weight are let go.
    Acked {
        /// The first that is not.
        upto: u64,
        /// The weight.
        freed: usize,
    },
    /// Take no more, and answer with [`StreamInput::Sealed`].
    Closing,
    /// It is over.
    Ended {
        /// Why.
        end: End,
        /// The sink's error, if that is why.
        error: Payload,
        /// The records from this one on never left the node.
        sent: u64,
    },
}

/// What an aggregator's body is given, for its [`Batcher`](crate::aggregation::Batcher).
#[derive(Debug)]
pub enum Feed {
    /// A stream's next chunk, from its record `first` on. Some of those may be counted already.
    Records {
        /// The stream.
        stream: u32,
        /// The number of the chunk's first record.
        first: u64,
        /// The chunk.
        chunk: Chunk,
    },
    /// Write all that is buffered without waiting for more.
    Flush,
    /// Of the streams below the number, only these will ever send again.
    Roster(Vec<u32>, u32),
    /// Write all that is left, and return the summary.
    Finish,
    /// Commit what is being written, and stop.
    HandOver,
}
