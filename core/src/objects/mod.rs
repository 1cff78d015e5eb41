//! Map outputs and kept values on their workers, and the fetches that bring them to their readers.
//!
//! An output lives until its owner releases it or their link ends. A fetch goes straight to the
//! holder, or else through its owner, which reaches every holder that it still counts on.

mod values;

pub(crate) use values::MAX_COPIES;

use crate::bug::Bug;
use crate::census::census;
use crate::event::Mark;
use crate::ids::{AttemptId, LinkId, RunId};
use crate::io::{Output, ReadId};
use crate::link::Io;
use crate::payload::Payload;
use crate::stats::Stats;
use crate::steps::{MAX_FETCH, Segment};
use crate::wire::{Message, Violation};
use std::collections::{BTreeMap, VecDeque};
use values::Transfers;

/// How many fetches may be unanswered in one lane. This is the shuffle's credit.
const WINDOW: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Asker {
    /// A reducer here, with its own number for the fetch and the link to its owner.
    Reducer(RunId, u64, LinkId),
    /// The transfer of a whole value, with the link to the owner of that.
    Transfer {
        id: u64,
        offset: u64,
        owner: LinkId,
    },
    Peer(LinkId, u64),
}

/// A chunk, and the priority of the reduce that wants it.
type Wanted = (Segment, i32);
type Request = (Asker, Wanted);

#[derive(Default)]
struct Lane {
    sent: BTreeMap<u64, Request>,
    waiting: VecDeque<Request>,
}

/// Relayed fetches wait for direct ones, so in one lane three nodes could block each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    Direct,
    Relayed,
}

const WAYS: [Way; 2] = [Way::Direct, Way::Relayed];

#[derive(Default)]
pub(crate) struct Objects {
    /// With the link to each one's owner.
    held: BTreeMap<AttemptId, LinkId>,
    lanes: BTreeMap<(LinkId, Way), Lane>,
    reads: BTreeMap<ReadId, (Asker, i32)>,
    /// How many fetches of each peer have no answer yet.
    owed: BTreeMap<LinkId, usize>,
    transfers: Transfers,
    serial: u64,
}

census!(Objects {
    empty: held lanes reads transfers;
    each: owed;
    lasting: serial;
});

impl Objects {
    /// An attempt has left an output with the driver. Without an owner, nobody wants it.
    pub fn hold(&mut self, output: AttemptId, owner: Option<LinkId>, io: &mut Io) {
        match owner {
            Some(owner) => drop(self.held.insert(output, owner)),
            None => io.fx.push(Output::Discard(output)),
        }
    }

    pub fn on_release(&mut self, link: LinkId, output: AttemptId, io: &mut Io) {
        if self.held.get(&output) == Some(&link) {
            self.held.remove(&output);
            io.fx.push(Output::Discard(output));
        }
    }

    /// A reducer here wants a chunk.
    pub fn fetch(&mut self, (run, tag): (RunId, u64), owner: LinkId, chunk: Wanted, io: &mut Io) {
        self.route((Asker::Reducer(run, tag, owner), chunk), io);
    }

    pub fn on_fetch(
        &mut self,
        link: LinkId,
        id: u64,
        chunk: Wanted,
        io: &mut Io,
    ) -> Result<(), Violation> {
        let owed = self.owed.entry(link).or_default();
        *owed += 1;
        if chunk.0.len > MAX_FETCH
            || *owed + io.links.unsent(link, crate::link::Tag::Fetched) > WAYS.len() * WINDOW
        {
            return Err("a fetch beyond its credit");
        }
        self.route((Asker::Peer(link, id), chunk), io);
        Ok(())
    }

    fn route(&mut self, request @ (asker, (chunk, priority)): Request, io: &mut Io) {
        let lane = match (io.links.reaching(chunk.holder), asker) {
            _ if chunk.holder == io.fx.me.id() && self.held.contains_key(&chunk.output) => {
                self.serial += 1;
                self.reads.insert(ReadId(self.serial), (asker, priority));
                return io.fx.push(Output::Read(ReadId(self.serial), chunk));
            }
            _ if chunk.holder == io.fx.me.id() => None,
            (Some(holder), _) => Some((holder, Way::Direct)),
            (None, Asker::Reducer(.., owner) | Asker::Transfer { owner, .. })
                if io.links.is_up(owner) =>
            {
                io.fx.mark(Mark::FetchRelayed);
                (!io.fx.planted(Bug::RelaySkipped)).then_some((owner, Way::Relayed))
            }
            (None, _) => None,
        };
        let Some(lane) = lane else { return self.answer((asker, priority), None, io) };
        let waiting = &mut self.lanes.entry(lane).or_default().waiting;
        waiting.insert(waiting.partition_point(|(_, (_, other))| *other >= priority), request);
        self.pump(lane, io);
    }

    fn pump(&mut self, key @ (link, _): (LinkId, Way), io: &mut Io) {
        let Some(lane) = self.lanes.get_mut(&key) else { return };
        while lane.sent.len() < WINDOW
            && let Some(request @ (_, (chunk, priority))) = lane.waiting.pop_front()
        {
            self.serial += 1;
            lane.sent.insert(self.serial, request);
            io.links.tell(link, Message::Fetch(self.serial, Box::new(chunk), priority));
        }
        if lane.sent.is_empty() {
            self.lanes.remove(&key);
        }
    }

    fn answer(&mut self, (asker, priority): (Asker, i32), bytes: Option<Payload>, io: &mut Io) {
        match asker {
            Asker::Reducer(run, tag, _) => io.fx.push(Output::Fetched(run, tag, bytes)),
            Asker::Transfer { id, offset, .. } => {
                self.transfers.arrived.push_back((id, offset, bytes))
            }
            Asker::Peer(link, id) => {
                self.owed.get_mut(&link).into_iter().for_each(|owed| *owed -= 1);
                io.links.send_at(priority, link, Message::Fetched(id), bytes.unwrap_or_default());
            }
        }
    }

    pub fn on_read(&mut self, id: ReadId, bytes: Option<Payload>, io: &mut Io) {
        if let Some(asker) = self.reads.remove(&id) {
            self.answer(asker, bytes, io);
        }
    }

    pub fn on_fetched(
        &mut self,
        link: LinkId,
        id: u64,
        bytes: Payload,
        io: &mut Io,
    ) -> Result<(), Violation> {
        let take = |way| Some((way, self.lanes.get_mut(&(link, way))?.sent.remove(&id)?));
        let (way, (asker, (chunk, priority))) =
            WAYS.into_iter().find_map(take).ok_or("a chunk that nobody wanted")?;
        self.answer((asker, priority), (bytes.len() as u64 == chunk.len).then_some(bytes), io);
        self.pump((link, way), io);
        Ok(())
    }

    pub fn run_ended(&mut self, ended: RunId) {
        self.abandon(|asker| matches!(asker, Asker::Reducer(run, ..) if run == ended));
    }

    /// Drops the unsent fetches of askers that have gone.
    fn abandon(&mut self, is_gone: impl Fn(Asker) -> bool) {
        self.lanes.values_mut().for_each(|lane| lane.waiting.retain(|(asker, _)| !is_gone(*asker)));
    }

    pub fn down(&mut self, link: LinkId, io: &mut Io) {
        for (output, _) in self.held.extract_if(.., |_, owner| *owner == link) {
            io.fx.mark(Mark::OrphanOutputDropped);
            io.fx.push(Output::Discard(output));
        }
        self.owed.remove(&link);
        self.end_transfers(link, io);
        self.abandon(|asker| matches!(asker, Asker::Peer(peer, _) if peer == link));
        for way in WAYS {
            let Lane { sent, waiting } = self.lanes.remove(&(link, way)).unwrap_or_default();
            sent.into_values().chain(waiting).for_each(|request| self.route(request, io));
        }
    }

    pub fn count(&self, stats: &mut Stats) {
        let asked = self.lanes.values().map(|lane| lane.sent.len() + lane.waiting.len());
        (stats.held_outputs, stats.fetches) =
            (self.held.len(), self.reads.len() + self.transfers.len() + asked.sum::<usize>());
    }
}
