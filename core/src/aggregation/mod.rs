//! Write aggregators, as their host and their producers see them.
//!
//! An aggregator is a task that takes no slot, and its attempt number is its *epoch*. A producer
//! keeps each record until it is acknowledged, and that waits until the owner holds a checkpoint
//! which counts it. So whatever a host has buffered may be lost at any time.

mod batcher;
mod host;
mod ledger;
mod outbox;
mod producer;
mod routes;
mod way;

pub use batcher::{BatchAction, Batcher, Batching, Decoded, Entry};
pub use ledger::{Ledger, RecordId};
pub use outbox::{Outbox, StreamEnd};

use crate::census::census;
use crate::ids::LinkId;
use crate::link::Io;
use crate::payload::Payload;
use crate::stats::Stats;
use crate::streams::Feed;
use crate::wire::StreamMessage;

#[derive(Default)]
pub(crate) struct Aggregation {
    pub host: host::Host,
    pub producer: producer::Producer,
}

census!(Aggregation {
    empty: host producer;
    lasting: ;
});

impl Aggregation {
    /// A message that makes no sense may have been relayed, so it is dropped and nobody is blamed.
    pub fn on_message(
        &mut self,
        link: LinkId,
        message: StreamMessage,
        payload: Payload,
        io: &mut Io,
    ) {
        let Self { host, producer } = self;
        match message {
            // These are for the owner, whose controller takes them.
            StreamMessage::Attach { .. }
            | StreamMessage::Detach { .. }
            | StreamMessage::Serving(_)
            | StreamMessage::Relay(_) => {}
            StreamMessage::Located { attempt, nonce, stream, host } => {
                producer.on_located(link, (attempt, nonce), stream, host, io)
            }
            StreamMessage::Closing { aggregator, nonce } => {
                producer.on_closing(link, aggregator, nonce, io)
            }
            StreamMessage::Ended { aggregator, nonce, end } => {
                producer.on_ended(link, (aggregator, nonce), end, payload, io)
            }
            StreamMessage::Flow { flow, .. } if flow.what.is_answer() => producer.on_flow(flow, io),
            StreamMessage::Flow { flow, relayed } => {
                host.on_flow(way::Way { link, relayed }, flow, payload, io)
            }
            StreamMessage::Roster { attempt, live, next } => {
                host.on_roster(link, attempt, live, next, io)
            }
            StreamMessage::Finish(attempt) => host.pass_on(link, attempt, Feed::Finish, io),
            StreamMessage::HandOver(attempt) => host.pass_on(link, attempt, Feed::HandOver, io),
        }
    }

    pub fn down(&mut self, link: LinkId, io: &mut Io) {
        self.host.down(link, io);
        self.producer.down(link, io);
    }

    pub fn count(&self, stats: &mut Stats) {
        stats.streams = self.producer.len();
        stats.aggregator_bytes = self.host.used();
    }
}
