//! How a producer and an aggregator's host reach each other: directly, or through its owner.

use crate::ids::LinkId;
use crate::link::Links;
use crate::payload::Payload;
use crate::wire::{Flow, StreamMessage};

/// The way to the other end of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Way {
    pub link: LinkId,
    /// The link is to the owner, which passes things on.
    pub relayed: bool,
}

impl Way {
    pub fn send(self, flow: Flow, payload: Payload, links: &mut Links) {
        let note = if self.relayed {
            StreamMessage::Relay(flow)
        } else {
            StreamMessage::Flow { flow, relayed: false }
        };
        note.send(self.link, payload, links);
    }
}
