//! What an aggregator's owner, host and producers say to each other.

use crate::ids::{AttemptId, NodeId, TaskId};
use crate::payload::Payload;
use serde::{Deserialize, Serialize};

/// The largest encoded record. Every node takes a chunk with one, whatever its `max_payload`.
pub const MAX_RECORD: usize = 4 << 20;
/// The most that a record counts for, however large it is when decoded.
pub const MAX_WEIGHT: usize = 1 << 30;

/// Records that travel together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    /// How many there are.
    pub count: u32,
    /// The memory that they take when they are decoded and buffered.
    pub weight: u32,
    /// The records.
    pub bytes: Payload,
}

/// Why a producer can write no more.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// The aggregator was closed, or its owner no longer knows it.
    Closed,
    /// Its sink failed, with an error that comes beside this.
    Sink,
    /// It failed otherwise, for this reason.
    Failed(String),
    /// This node's link to its owner ended, or never came.
    OwnerLost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StreamMessage {
    /// To the owner: give this node a stream. The owner's notes to it repeat the nonce.
    Attach { aggregator: TaskId, nonce: u64 },
    /// To the owner: the stream has nothing more, and all of it is acknowledged.
    Detach { aggregator: TaskId, stream: u32 },
    /// To the owner: the attempt takes records.
    Serving(AttemptId),
    /// To the owner: pass this on.
    Relay(Flow),

    /// To a producer: where the aggregator runs now.
    Located { attempt: AttemptId, nonce: u64, stream: u32, host: NodeId },
    /// To a producer: take no more records, and detach when the rest is acknowledged.
    Closing { aggregator: TaskId, nonce: u64 },
    /// To a producer: the aggregator is no more. The payload is its sink's error.
    Ended { aggregator: TaskId, nonce: u64, end: End },

    /// Between a producer and the host. If it is `relayed`, so is its answer.
    Flow { flow: Flow, relayed: bool },

    /// To the host: of the streams below `next`, only these will ever send again.
    Roster { attempt: AttemptId, live: Vec<u32>, next: u32 },
    /// To the host: write all that is left, and return the summary.
    Finish(AttemptId),
    /// To the host: commit what is being written, and stop.
    HandOver(AttemptId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Flow {
    pub attempt: AttemptId,
    pub stream: u32,
    /// Rises whenever the producer starts again from what is acknowledged. Credit is for one.
    pub session: u32,
    pub what: What,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum What {
    /// To the host: set aside this much memory, for chunks that are ready.
    Want(u64),
    /// To the host: the payload is a chunk.
    Records { first: u64, count: u32, weight: u32 },
    /// To the host: someone waits for the records below this, so write them without delay.
    Urge(u64),
    /// To a producer: send what was wanted, and want at most this much next.
    Grant(u64),
    /// To a producer: the records below this are written and counted.
    Ack(u64),
}

impl What {
    /// Whether it goes to a producer.
    pub(crate) fn is_answer(self) -> bool {
        matches!(self, Self::Grant(_) | Self::Ack(_))
    }
}
