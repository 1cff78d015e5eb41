//! An aggregator at its owner, which numbers its streams, says where it runs, and closes it.

use super::note::{End, Flow, Note};
use crate::submission::{Io, Submissions};
use crate::{AttemptId, Cause, Failed, LinkId, Mark, Output, Payload, TaskId, TaskKey};
use std::collections::BTreeMap;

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
}

impl Listing {
    fn host(&self, owner: &Submissions) -> Option<(LinkId, AttemptId)> {
        self.serving.filter(|serving| owner.live_attempt(self.key) == Some(*serving))
    }

    fn locate(&self, stream: u32, owner: &Submissions, io: &mut Io) {
        let Some((at, attempt)) = self.host(owner) else { return };
        let (host, (link, nonce)) =
            (owner.member_at(at).expect("it has the attempt").id(), self.streams[&stream]);
        Note::Located { attempt, nonce, stream, host }.tell(link, io.links);
    }

    /// Tells the host who is left, and to finish once nobody is.
    fn call_roll(&self, owner: &Submissions, io: &mut Io) {
        let Some((link, attempt)) = self.host(owner) else { return };
        let live = self.streams.keys().copied().collect();
        Note::Roster { attempt, live, next: self.next_stream }.tell(link, io.links);
        if self.closing && self.streams.is_empty() {
            Note::Finish(attempt).tell(link, io.links);
        }
    }
}

#[derive(Default)]
pub(crate) struct Directory {
    listings: BTreeMap<TaskId, Listing>,
    /// The owner's view when the hosts were last looked at for a drain.
    view: u32,
}

impl Directory {
    pub fn open(&mut self, aggregator: TaskId, key: TaskKey) {
        let listing = Listing {
            key,
            serving: None,
            streams: BTreeMap::new(),
            next_stream: 0,
            closing: false,
        };
        self.listings.insert(aggregator, listing);
    }

    pub fn streams(&self) -> usize {
        self.listings.values().map(|listing| listing.streams.len()).sum()
    }

    pub(super) fn on_attach(
        &mut self,
        link: LinkId,
        aggregator: TaskId,
        nonce: u64,
        owner: &Submissions,
        io: &mut Io,
    ) {
        let has_room = |it: &&mut Listing| {
            let own = it.streams.values().filter(|(other, _)| *other == link);
            !it.closing && it.next_stream < u32::MAX && own.count() < MAX_STREAMS_PER_NODE
        };
        let Some(listing) = self.listings.get_mut(&aggregator).filter(has_room) else {
            return Note::Ended { aggregator, nonce, end: End::Closed }.tell(link, io.links);
        };
        listing.streams.insert(listing.next_stream, (link, nonce));
        listing.next_stream += 1;
        listing.locate(listing.next_stream - 1, owner, io);
    }

    pub(super) fn on_detach(
        &mut self,
        link: LinkId,
        aggregator: TaskId,
        stream: u32,
        owner: &Submissions,
        io: &mut Io,
    ) {
        let Some(listing) = self.listings.get_mut(&aggregator) else { return };
        if listing.streams.get(&stream).is_some_and(|(own, _)| *own == link) {
            listing.streams.remove(&stream);
            listing.call_roll(owner, io);
        }
    }

    pub(super) fn on_serving(
        &mut self,
        link: LinkId,
        attempt: AttemptId,
        owner: &mut Submissions,
        io: &mut Io,
    ) {
        let Some(listing) = self.listings.get_mut(&attempt.task) else { return };
        if owner.live_attempt(listing.key) != Some((link, attempt))
            || listing.serving == Some((link, attempt))
        {
            return;
        }
        if listing.serving.replace((link, attempt)).is_none() {
            io.fx.push(Output::Serving(listing.key, attempt.task));
        }
        listing.call_roll(owner, io);
        listing.streams.keys().for_each(|stream| listing.locate(*stream, owner, io));
        if owner.begin_handover(listing.key, io) {
            Note::HandOver(attempt).tell(link, io.links);
        }
    }

    /// Moves aggregators off draining nodes, if the view has changed.
    pub fn review(&mut self, owner: &mut Submissions, io: &mut Io) {
        if std::mem::replace(&mut self.view, owner.view()) == owner.view() {
            return;
        }
        for listing in self.listings.values() {
            if let Some((link, attempt)) =
                listing.host(owner).filter(|_| owner.begin_handover(listing.key, io))
            {
                Note::HandOver(attempt).tell(link, io.links);
            }
        }
    }

    pub(super) fn relay(
        &self,
        from: LinkId,
        flow: Flow,
        payload: Payload,
        owner: &Submissions,
        io: &mut Io,
    ) {
        let Some(listing) = self.listings.get(&flow.attempt.task) else { return };
        let host = listing.host(owner).filter(|(_, attempt)| *attempt == flow.attempt);
        let Some(((host, _), (producer, _))) = host.zip(listing.streams.get(&flow.stream).copied())
        else {
            return;
        };
        let (source, target) =
            if flow.what.is_answer() { (host, producer) } else { (producer, host) };
        if from == source {
            Note::Flow { flow, relayed: true }.send(target, payload, io.links);
        }
    }

    pub fn close(&mut self, key: TaskKey, owner: &Submissions, io: &mut Io) {
        let aggregator = TaskId::new(io.fx.me.id(), key.serial);
        let Some(listing) = self.listings.get_mut(&aggregator).filter(|it| !it.closing) else {
            return;
        };
        listing.closing = true;
        for &(link, nonce) in listing.streams.values() {
            Note::Closing { aggregator, nonce }.tell(link, io.links);
        }
        listing.call_roll(owner, io);
    }

    pub fn ended(&mut self, aggregator: TaskId, failed: Option<Box<Failed>>, io: &mut Io) {
        let Some(listing) = self.listings.remove(&aggregator) else { return };
        let (end, error) = match failed.map(|failed| *failed) {
            None => (End::Closed, Payload::EMPTY),
            Some(Failed { cause: Cause::Task, error, .. }) if error.len() <= super::MAX_RECORD => {
                (End::Sink, error)
            }
            Some(Failed { cause, .. }) => {
                let text = cause.to_string();
                (End::Failed(text[..text.floor_char_boundary(4096)].into()), Payload::EMPTY)
            }
        };
        for (link, nonce) in listing.streams.into_values() {
            Note::Ended { aggregator, nonce, end: end.clone() }.send(link, error.clone(), io.links);
        }
    }

    pub(super) fn down(&mut self, link: LinkId, owner: &Submissions, io: &mut Io) {
        for listing in self.listings.values_mut() {
            if listing.streams.extract_if(.., |_, (own, _)| *own == link).count() > 0 {
                io.fx.mark(Mark::ProducerLost);
                listing.call_roll(owner, io);
            }
        }
    }
}
