//! The node's side of an operator's question: it puts an answer together from what its machines know.

use crate::drain::Drain;
use crate::ids::LinkId;
use crate::link::{Io, Tag};
use crate::operator::{Answer, MAX_LISTED, Question};
use crate::owner::Owner;
use crate::stats::Stats;
use crate::time::Time;
use crate::wire::{self, Message};
use crate::worker::Worker;

/// A peer that asks while this many answers wait to be sent to it gets none.
const MAX_UNSENT: usize = 16;

pub(crate) struct AdminHandler<'a> {
    pub began: Time,
    pub stats: Stats,
    pub drain: &'a mut Drain,
    pub owner: &'a Owner,
    pub worker: &'a Worker,
}

impl AdminHandler<'_> {
    pub fn on_ask(self, link: LinkId, number: u64, question: Question, io: &mut Io) {
        let listed = match question {
            Question::Status(listed) => (listed as usize).min(MAX_LISTED),
            Question::Drain(grace) => {
                self.drain.warn(grace, io.fx);
                0
            }
        };
        if io.links.unsent(link, Tag::Answer) >= MAX_UNSENT {
            return;
        }
        let stats = self.stats.counters().chain(self.stats.gauges());
        let answer = Answer {
            id: io.fx.me.id(),
            profile: io.fx.me.introduction().profile.clone(),
            uptime: io.fx.now.since(self.began),
            draining: !self.drain.is_serving(),
            stats: stats.map(|(name, value)| (name.into(), value)).collect(),
            peers: io.links.peers(),
            tasks: self.owner.oldest(listed, io.fx),
            attempts: self.worker.oldest(listed, io.fx),
        };
        io.links.send_at(i32::MAX, link, Message::Answer(number), wire::encoded(&answer).into());
    }
}
