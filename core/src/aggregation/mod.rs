//! Write aggregators, as their owner, their host and their producers see them.
//!
//! An aggregator is a task that takes no slot, and its attempt number is its *epoch*. A producer
//! keeps each record until it is acknowledged, and that waits until the owner holds a checkpoint
//! which counts it. So whatever a host has buffered may be lost at any time.

mod batcher;
mod directory;
mod host;
mod ledger;
mod note;
mod producer;
mod routes;

pub use batcher::{Batcher, Batching, Chore, Decoded, Entry};
pub use host::Feed;
pub use ledger::{Ledger, RecordId};
pub(crate) use note::Note;
pub use note::{Chunk, End, MAX_RECORD};
#[cfg(any(test, fuzzing))]
pub(crate) use note::{Flow, What};
pub use producer::{StreamInput, StreamNews};

use crate::submission::{Io, Submissions};
use crate::{LinkId, Payload, Stats};

#[derive(Default)]
pub(crate) struct Aggregation {
    pub directory: directory::Directory,
    pub host: host::Host,
    pub producer: producer::Producer,
}

impl Aggregation {
    /// A note that makes no sense may have been relayed, so it is dropped and nobody is blamed.
    pub fn on_note(
        &mut self,
        link: LinkId,
        note: Note,
        payload: Payload,
        owner: &mut Submissions,
        io: &mut Io,
    ) {
        let Self { directory, host, producer } = self;
        match note {
            Note::Attach { aggregator, nonce } => {
                directory.on_attach(link, aggregator, nonce, owner, io)
            }
            Note::Detach { aggregator, stream } => {
                directory.on_detach(link, aggregator, stream, owner, io)
            }
            Note::Serving(attempt) => directory.on_serving(link, attempt, owner, io),
            Note::Relay(flow) => directory.relay(link, flow, payload, owner, io),
            Note::Located { attempt, nonce, stream, host } => {
                producer.on_located(link, (attempt, nonce), stream, host, io)
            }
            Note::Closing { aggregator, nonce } => producer.on_closing(link, aggregator, nonce, io),
            Note::Ended { aggregator, nonce, end } => {
                producer.on_ended(link, (aggregator, nonce), end, payload, io)
            }
            Note::Flow { flow, .. } if flow.what.is_answer() => producer.on_flow(flow, io),
            Note::Flow { flow, relayed } => {
                host.on_flow(note::Way { link, relayed }, flow, payload, io)
            }
            Note::Roster { attempt, live, next } => host.on_roster(link, attempt, live, next, io),
            Note::Finish(attempt) => host.pass_on(link, attempt, Feed::Finish, io),
            Note::HandOver(attempt) => host.pass_on(link, attempt, Feed::HandOver, io),
        }
    }

    /// The owner's machines have heard of it already.
    pub fn down(&mut self, link: LinkId, owner: &Submissions, io: &mut Io) {
        self.directory.down(link, owner, io);
        self.host.down(link, io);
        self.producer.down(link, io);
    }

    pub fn count(&self, stats: &mut Stats) {
        stats.streams = self.producer.len() + self.directory.streams();
        stats.aggregator_bytes = self.host.used();
    }
}
