//! The aggregators that run on this node: credit from one budget, chunks put back in order, and
//! acknowledgements.

use super::way::Way;
use crate::bug::Bug;
use crate::census::census;
use crate::event::Mark;
use crate::ids::{AttemptId, LinkId, RunId};
use crate::io::Output;
use crate::link::Io;
use crate::payload::Payload;
use crate::streams::Feed;
use crate::wire::{Chunk, Flow, StreamMessage, What};
use std::collections::{BTreeMap, VecDeque};

/// The most that one grant is for, apart from a single larger chunk.
const MAX_SPAN: usize = 4 << 20;
const MAX_STREAMS: usize = 1 << 16;

/// One stream, as it arrives.
#[derive(Default)]
struct Inlet {
    /// The present session, and the way to its producer unless that has ended.
    session: u32,
    way: Option<Way>,
    /// Counts of records: acknowledged, given to the body, and waited for.
    committed: u64,
    received: u64,
    urged: Option<u64>,
    wanted: Option<usize>,
    /// The weight that was granted and has not been given to the body.
    reserved: usize,
    /// Chunks that overtook a larger one.
    early: BTreeMap<u64, Chunk>,
    early_weight: usize,
}

impl Inlet {
    /// Forgets the session's credit, and returns its weight.
    fn reset(&mut self) -> usize {
        (self.way, self.wanted, self.early, self.early_weight) = Default::default();
        std::mem::take(&mut self.reserved)
    }

    fn answer(&self, (attempt, stream): (AttemptId, u32), what: What, io: &mut Io) {
        if let Some(way) = self.way {
            way.send(
                Flow { attempt, stream, session: self.session, what },
                Payload::EMPTY,
                io.links,
            );
        }
    }
}

struct Hosted {
    run: RunId,
    owner: LinkId,
    /// Streams below this that have no inlet are gone. Until the owner has said, no credit is given.
    known_below: Option<u32>,
    inlets: BTreeMap<u32, Inlet>,
    /// The weight that its body has, and whether any has come since its last flush.
    held: usize,
    unflushed: bool,
}

impl Hosted {
    fn flush(&mut self, io: &mut Io) {
        if std::mem::take(&mut self.unflushed) {
            io.fx.push(Output::Feed(self.run, Box::new(Feed::Flush)));
        }
    }
}

#[derive(Default)]
pub(crate) struct Host {
    hosted: BTreeMap<AttemptId, Hosted>,
    /// The streams that wait for credit, in turn.
    wants: VecDeque<(AttemptId, u32)>,
    used: usize,
}

census!(Host {
    empty: hosted wants used;
    lasting: ;
});

impl Host {
    pub fn used(&self) -> usize {
        self.used
    }

    /// The owner holds a checkpoint with these watermarks. The first call is for the one that the
    /// attempt began with.
    pub fn committed(
        &mut self,
        (run, attempt, owner): (RunId, AttemptId, LinkId),
        marks: &[(u32, u64)],
        io: &mut Io,
    ) {
        let is_first = !self.hosted.contains_key(&attempt);
        let fresh = || Hosted {
            run,
            owner,
            known_below: None,
            inlets: BTreeMap::new(),
            held: 0,
            unflushed: false,
        };
        let hosted = self.hosted.entry(attempt).or_insert_with(fresh);
        for &(stream, mark) in marks {
            if is_first {
                hosted
                    .inlets
                    .insert(stream, Inlet { committed: mark, received: mark, ..Inlet::default() });
            } else if let Some(inlet) =
                hosted.inlets.get_mut(&stream).filter(|it| it.committed < mark)
            {
                inlet.committed = mark;
                inlet.answer((attempt, stream), What::Ack(mark), io);
            }
        }
        if is_first {
            StreamMessage::Serving(attempt).tell(owner, io.links);
        }
    }

    pub fn freed(&mut self, attempt: AttemptId, weight: usize, io: &mut Io) {
        let Some(hosted) = self.hosted.get_mut(&attempt) else { return };
        let weight = weight.min(hosted.held);
        (hosted.held, self.used) = (hosted.held - weight, self.used - weight);
        self.grant(io);
    }

    pub fn ended(&mut self, run: RunId, io: &mut Io) {
        if self.hosted.is_empty() {
            return;
        }
        for (_, hosted) in self.hosted.extract_if(.., |_, hosted| hosted.run == run) {
            self.used -= hosted.held + hosted.inlets.values().map(|it| it.reserved).sum::<usize>();
        }
        self.grant(io);
    }

    fn of_owner(&mut self, link: LinkId, attempt: AttemptId) -> Option<&mut Hosted> {
        self.hosted.get_mut(&attempt).filter(|hosted| hosted.owner == link)
    }

    pub(super) fn pass_on(&mut self, link: LinkId, attempt: AttemptId, feed: Feed, io: &mut Io) {
        if let Some(hosted) = self.of_owner(link, attempt) {
            io.fx.push(Output::Feed(hosted.run, Box::new(feed)));
        }
    }

    pub(super) fn on_roster(
        &mut self,
        link: LinkId,
        attempt: AttemptId,
        mut live: Vec<u32>,
        next: u32,
        io: &mut Io,
    ) {
        let Some(hosted) = self.of_owner(link, attempt) else { return };
        live.sort_unstable();
        let gone =
            hosted.inlets.extract_if(..next, |stream, _| live.binary_search(stream).is_err());
        let freed: usize = gone.map(|(_, inlet)| inlet.reserved).sum();
        live.iter().for_each(|stream| _ = hosted.inlets.entry(*stream).or_default());
        hosted.known_below = Some(next);
        self.used -= freed;
        self.pass_on(link, attempt, Feed::Roster(live, next), io);
        self.grant(io);
    }

    pub(super) fn on_flow(&mut self, way: Way, flow: Flow, bytes: Payload, io: &mut Io) {
        let Flow { attempt, stream, session, what } = flow;
        let Some(hosted) = self.hosted.get_mut(&attempt) else { return };
        let is_new = hosted.known_below <= Some(stream) && hosted.inlets.len() < MAX_STREAMS;
        if !(is_new || hosted.inlets.contains_key(&stream)) {
            return;
        }
        let inlet = hosted.inlets.entry(stream).or_default();
        if session > inlet.session {
            self.used -= inlet.reset();
            (inlet.session, inlet.way) = (session, Some(way));
            inlet.answer((attempt, stream), What::Ack(inlet.committed), io);
        }
        match what {
            _ if (session, Some(way)) != (inlet.session, inlet.way) => {}
            What::Want(weight) => {
                let weight = weight.min((MAX_SPAN + crate::wire::MAX_WEIGHT) as u64) as usize;
                if inlet.wanted.replace(weight).is_none()
                    && !self.wants.contains(&(attempt, stream))
                {
                    self.wants.push_back((attempt, stream));
                }
            }
            What::Urge(upto) => inlet.urged = inlet.urged.max(Some(upto)),
            What::Records { first, count, weight } => {
                let is_sound =
                    (1..=bytes.len()).contains(&(count as usize)) && bytes.len() <= weight as usize;
                let is_granted = inlet.early_weight + weight as usize <= inlet.reserved;
                if is_sound
                    && is_granted
                    && first < u64::MAX / 2
                    && !inlet.early.contains_key(&first)
                {
                    inlet.early_weight += weight as usize;
                    inlet.early.insert(first, Chunk { count, weight, bytes });
                }
                if first > inlet.received {
                    io.fx.mark(Mark::ChunkOvertook);
                }
            }
            What::Grant(_) | What::Ack(_) => {}
        }
        while let Some(next) = inlet.early.first_entry().filter(|it| *it.key() <= inlet.received) {
            let (first, chunk) = next.remove_entry();
            let (weight, end) = (chunk.weight as usize, first + u64::from(chunk.count));
            (inlet.reserved, inlet.early_weight) =
                (inlet.reserved - weight, inlet.early_weight - weight);
            if end <= inlet.received {
                self.used -= weight;
                continue;
            }
            (inlet.received, hosted.held, hosted.unflushed) = (end, hosted.held + weight, true);
            io.fx.push(Output::Feed(hosted.run, Box::new(Feed::Records { stream, first, chunk })));
            if io.fx.planted(Bug::AckBeforeCommit) {
                inlet.answer((attempt, stream), What::Ack(end), io);
            }
        }
        if inlet.urged.take_if(|upto| *upto <= inlet.received).is_some() {
            hosted.flush(io);
        }
        self.grant(io);
    }

    /// Gives credit in turn. If the budget does not reach, what is buffered must be written.
    fn grant(&mut self, io: &mut Io) {
        let budget = io.fx.settings.aggregator_memory;
        for _ in 0..self.wants.len() {
            let Some(key @ (attempt, stream)) = self.wants.pop_front() else { return };
            let Some(hosted) = self.hosted.get_mut(&attempt) else { continue };
            let Some(weight) = hosted.inlets.get(&stream).and_then(|inlet| inlet.wanted) else {
                continue;
            };
            // An aggregator that holds nothing always gets some, or a stalled one would stall all.
            let is_starved =
                hosted.held == 0 && hosted.inlets.values().all(|inlet| inlet.reserved == 0);
            let inlet = hosted.inlets.get_mut(&stream).expect("found above");
            if hosted.known_below.is_none() || !(self.used + weight <= budget || is_starved) {
                self.wants.push_back(key);
                continue;
            }
            (inlet.wanted, inlet.reserved, self.used) =
                (None, inlet.reserved + weight, self.used + weight);
            inlet.answer(key, What::Grant((budget / 8).min(MAX_SPAN) as u64), io);
        }
        if !self.wants.is_empty() && self.used > 0 {
            io.fx.mark(Mark::CreditWithheld);
            self.hosted.values_mut().for_each(|hosted| hosted.flush(io));
        }
    }

    pub(super) fn down(&mut self, link: LinkId, io: &mut Io) {
        let inlets = self.hosted.values_mut().flat_map(|hosted| hosted.inlets.values_mut());
        let cut = inlets.filter(|inlet| inlet.way.is_some_and(|way| way.link == link));
        self.used -= cut.map(Inlet::reset).sum::<usize>();
        self.grant(io);
    }
}
