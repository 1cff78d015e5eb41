//! An aggregator at its owner, which numbers its streams, says where it runs, and closes it.
//!
//! It is a task that takes no slot, and moves to another node when its own begins to drain.

use super::{AGGREGATORS, Controller, Cx, tell_driver};
use crate::census::census;
use crate::effects::Effects;
use crate::event::Mark;
use crate::ids::{AttemptId, LinkId, TaskId, TaskKey};
use crate::io::Output;
use crate::operator::Work;
use crate::outcome::{Cause, Failed};
use crate::owner::{Command, Demand, Happened, LiveAttempt, Owner, Spec, Target, TaskEvent};
use crate::payload::Payload;
use crate::wire::{End, Flow, MAX_RECORD, StreamMessage};
use std::collections::BTreeMap;
use std::time::Duration;

/// How many streams one node may have open to one aggregator. An honest one has one.
const MAX_STREAMS_PER_NODE: usize = 8;

struct Listing {
    key: TaskKey,
    /// The attempt that last said it serves. It may have been lost since.
    serving: Option<(LinkId, AttemptId)>,
    /// With each one's link and nonce.
    streams: BTreeMap<u32, (LinkId, u64)>,
    next_stream: u32,
    closing: bool,
    /// The attempt that has been asked to stop, so that its node can leave.
    handing_over: Option<AttemptId>,
}

/// A pinned one waits this long for its node's name to return.
pub(super) fn spec(pinned: Option<Duration>) -> Box<Spec> {
    let mut spec = Spec::controlled(AGGREGATORS, pinned.map_or(Target::Any, Target::Sticky));
    (spec.demand, spec.briefing.is_aggregator) = (Demand::Nothing, true);
    spec
}

fn is_live(owner: &Owner, key: TaskKey, attempt: (LinkId, AttemptId)) -> bool {
    owner.live_attempt(key).is_some_and(|LiveAttempt { link, id, .. }| (link, id) == attempt)
}

impl Listing {
    fn host(&self, owner: &Owner) -> Option<(LinkId, AttemptId)> {
        self.serving.filter(|serving| is_live(owner, self.key, *serving))
    }

    fn locate(&self, stream: u32, cx: &mut Cx) {
        let Some((at, attempt)) = self.host(cx.owner) else { return };
        let (host, (link, nonce)) =
            (cx.owner.member_at(at).expect("it has the attempt").id(), self.streams[&stream]);
        StreamMessage::Located { attempt, nonce, stream, host }.tell(link, cx.io.links);
    }

    /// Asks the aggregator off its node if that drains, and if it has another node to go to or is to
    /// wait for this one's return.
    fn move_if_draining(&mut self, cx: &mut Cx) {
        let Some((link, attempt)) = self.host(cx.owner) else { return };
        if self.handing_over == Some(attempt) || cx.owner.is_open(link) {
            return;
        }
        let is_pinned =
            cx.owner.task(self.key).is_some_and(|it| matches!(it.spec.target, Target::Sticky(_)));
        let will_return = is_pinned && link != LinkId::LOCAL;
        if will_return || cx.owner.has_open_candidate(self.key, cx.io.fx) {
            self.handing_over = Some(attempt);
            cx.command(Command::ExpectStop(self.key));
            StreamMessage::HandOver(attempt).tell(link, cx.io.links);
        }
    }

    /// Tells the host who is left, and to finish once nobody is.
    fn send_roster(&self, cx: &mut Cx) {
        let Some((link, attempt)) = self.host(cx.owner) else { return };
        let live = self.streams.keys().copied().collect();
        StreamMessage::Roster { attempt, live, next: self.next_stream }.tell(link, cx.io.links);
        if self.closing && self.streams.is_empty() {
            StreamMessage::Finish(attempt).tell(link, cx.io.links);
        }
    }
}

#[derive(Default)]
pub(crate) struct Aggregators {
    listings: BTreeMap<TaskId, Listing>,
    /// The owner's view when the hosts were last looked at for a drain.
    view: u32,
}

census!(Aggregators {
    empty: listings;
    lasting: view;
});

impl Aggregators {
    /// The oldest, for operators.
    pub fn list(&self, owner: &Owner, fx: &mut Effects) -> Vec<Work> {
        let work =
            |it: &Listing| Some(Work::Aggregator(owner.entry(it.key, fx)?, it.streams.len()));
        self.listings.values().filter_map(work).take(Work::MAX_LISTED).collect()
    }

    pub(super) fn adopt(&mut self, key: TaskKey, cx: &Cx) {
        let Some(task) = cx.owner.task(key) else { return };
        let (serving, streams, handing_over) = Default::default();
        let listing =
            Listing { key, serving, streams, next_stream: 0, closing: false, handing_over };
        self.listings.insert(task.id, listing);
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.listings.values().all(|listing| test(listing.key))
    }

    pub fn streams(&self) -> usize {
        self.listings.values().map(|listing| listing.streams.len()).sum()
    }

    pub fn on_attach(&mut self, link: LinkId, aggregator: TaskId, nonce: u64, cx: &mut Cx) {
        let has_room = |it: &&mut Listing| {
            let own = it.streams.values().filter(|(other, _)| *other == link);
            !it.closing && it.next_stream < u32::MAX && own.count() < MAX_STREAMS_PER_NODE
        };
        let Some(listing) = self.listings.get_mut(&aggregator).filter(has_room) else {
            return StreamMessage::Ended { aggregator, nonce, end: End::Closed }
                .tell(link, cx.io.links);
        };
        listing.streams.insert(listing.next_stream, (link, nonce));
        listing.next_stream += 1;
        listing.locate(listing.next_stream - 1, cx);
    }

    pub fn on_detach(&mut self, link: LinkId, aggregator: TaskId, stream: u32, cx: &mut Cx) {
        let Some(listing) = self.listings.get_mut(&aggregator) else { return };
        if listing.streams.get(&stream).is_some_and(|(own, _)| *own == link) {
            listing.streams.remove(&stream);
            listing.send_roster(cx);
        }
    }

    pub fn on_serving(&mut self, link: LinkId, attempt: AttemptId, cx: &mut Cx) {
        let Some(listing) = self.listings.get_mut(&attempt.task) else { return };
        if !is_live(cx.owner, listing.key, (link, attempt))
            || listing.serving == Some((link, attempt))
        {
            return;
        }
        if listing.serving.replace((link, attempt)).is_none() {
            cx.io.fx.push(Output::Serving(listing.key, attempt.task));
        }
        listing.send_roster(cx);
        listing.streams.keys().for_each(|stream| listing.locate(*stream, cx));
        listing.move_if_draining(cx);
    }

    /// Moves aggregators off draining nodes, if the view has changed.
    #[inline]
    pub(super) fn review(&mut self, cx: &mut Cx) {
        if std::mem::replace(&mut self.view, cx.owner.view()) != cx.owner.view() {
            self.listings.values_mut().for_each(|listing| listing.move_if_draining(cx));
        }
    }

    pub fn relay(&self, from: LinkId, flow: Flow, payload: Payload, cx: &mut Cx) {
        let Some(listing) = self.listings.get(&flow.attempt.task) else { return };
        let host = listing.host(cx.owner).filter(|(_, attempt)| *attempt == flow.attempt);
        let Some(((host, _), (producer, _))) = host.zip(listing.streams.get(&flow.stream).copied())
        else {
            return;
        };
        let (source, target) =
            if flow.what.is_answer() { (host, producer) } else { (producer, host) };
        if from == source {
            StreamMessage::Flow { flow, relayed: true }.send(target, payload, cx.io.links);
        }
    }

    pub fn close(&mut self, key: TaskKey, cx: &mut Cx) {
        let aggregator = TaskId::new(cx.io.fx.me.id(), key.serial);
        let Some(listing) = self.listings.get_mut(&aggregator).filter(|it| !it.closing) else {
            return;
        };
        listing.closing = true;
        for &(link, nonce) in listing.streams.values() {
            StreamMessage::Closing { aggregator, nonce }.tell(link, cx.io.links);
        }
        listing.send_roster(cx);
    }

    fn ended(&mut self, aggregator: TaskId, failed: Option<Box<Failed>>, cx: &mut Cx) {
        let Some(listing) = self.listings.remove(&aggregator) else { return };
        let (end, error) = match failed.map(|failed| *failed) {
            None => (End::Closed, Payload::EMPTY),
            Some(Failed { cause: Cause::Task, error, .. }) if error.len() <= MAX_RECORD => {
                (End::Sink, error)
            }
            Some(Failed { cause, .. }) => {
                let text = cause.to_string();
                (End::Failed(text[..text.floor_char_boundary(4096)].into()), Payload::EMPTY)
            }
        };
        for (link, nonce) in listing.streams.into_values() {
            StreamMessage::Ended { aggregator, nonce, end: end.clone() }.send(
                link,
                error.clone(),
                cx.io.links,
            );
        }
    }

    pub fn down(&mut self, link: LinkId, cx: &mut Cx) {
        for listing in self.listings.values_mut() {
            if listing.streams.extract_if(.., |_, (own, _)| *own == link).count() > 0 {
                cx.io.fx.mark(Mark::ProducerLost);
                listing.send_roster(cx);
            }
        }
    }
}

impl Controller for Aggregators {
    fn on_event(&mut self, event: TaskEvent, cx: &mut Cx) {
        if let Happened::Resolved(result, _) = &event.what {
            let aggregator = TaskId::new(cx.io.fx.me.id(), event.task.serial);
            self.ended(aggregator, result.clone().err(), cx);
        }
        tell_driver(event, cx);
    }
}
