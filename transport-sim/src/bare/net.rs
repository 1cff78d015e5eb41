//! TCP as far as a node can tell: ordered bytes that a cut delays and a reset loses.

use super::timeline::{Boot, Due, Job, Timeline};
use crate::harness::{Conditions, Power};
use slab::Slab;
use std::collections::VecDeque;
use std::time::Duration;
use tasklane_core::internals::ConnId;

const SYN_RETRY: Duration = Duration::from_secs(1);
const PACKET: usize = 1460;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct EndId(usize, u64);

pub(super) enum Segment {
    Incoming(usize),
    Connected,
    Refused,
    Data(Vec<u8>),
    Closed,
}

/// One end of a connection.
pub(super) struct End {
    id: EndId,
    boot: Boot,
    /// Its core's name for it, once that has accepted it.
    pub conn: Option<ConnId>,
    remote: usize,
    other: Option<EndId>,
    inbox: VecDeque<(Duration, Segment)>,
    /// The lowest rate, in bytes a second, at which a segment that is still on its way was timed.
    rate: Option<u32>,
    /// A read is on the timeline, or stalled.
    awaited: bool,
    established: bool,
}

pub(super) struct Net {
    ends: Slab<End>,
    serial: u64,
    latency: Duration,
    /// Ends whose next segment has met a cut, and when.
    stalled: Vec<(EndId, Duration)>,
    /// Dials that have met a cut, if they wait for its end and then all connect together.
    held: Option<Vec<EndId>>,
}

fn transfer(bytes: &[u8], rate: u32) -> Duration {
    Duration::from_secs(1) * bytes.len() as u32 / rate
}

impl Net {
    pub fn new(latency: Duration, holds_dials: bool) -> Self {
        let held = holds_dials.then(Vec::new);
        Self { ends: Slab::new(), serial: 0, latency, stalled: Vec::new(), held }
    }

    pub fn end(&mut self, id: EndId) -> Option<&mut End> {
        self.ends.get_mut(id.0).filter(|end| end.id == id)
    }

    /// The ends that are connected, or were, and that their nodes have heard of.
    pub fn connections(&self) -> usize {
        self.ends.iter().filter(|(_, end)| end.established && end.conn.is_some()).count()
    }

    fn add(
        &mut self,
        boot: Boot,
        conn: Option<ConnId>,
        remote: usize,
        other: Option<EndId>,
    ) -> EndId {
        self.serial += 1;
        let (id, established) = (EndId(self.ends.vacant_key(), self.serial), other.is_some());
        self.ends.insert(End {
            id,
            boot,
            conn,
            remote,
            other,
            inbox: VecDeque::new(),
            rate: None,
            awaited: false,
            established,
        });
        id
    }

    fn arrival(&self, time: &mut Timeline) -> Duration {
        time.now + self.latency.mul_f32(0.25 + 0.75 * time.rng.fraction() as f32)
    }

    /// Puts a segment behind those on their way, where it takes `transfer` to pass.
    fn push(&mut self, to: EndId, segment: Segment, transfer: Duration, time: &mut Timeline) {
        let arrival = self.arrival(time);
        let Some(end) = self.end(to) else { return };
        let at = end.inbox.back().map_or(arrival, |(last, _)| arrival.max(*last)) + transfer;
        end.inbox.push_back((at, segment));
        if !std::mem::replace(&mut end.awaited, true) {
            time.at(at, Due::On(end.boot, Job::Read(to)));
        }
    }

    pub fn dial(&mut self, from: Boot, conn: ConnId, to: usize, time: &mut Timeline) -> EndId {
        let (id, at) = (self.add(from, Some(conn), to, None), self.arrival(time));
        time.at(at, Due::Syn(id));
        id
    }

    /// `listener` gives the life that listens at a node's address.
    pub fn syn(
        &mut self,
        id: EndId,
        listener: impl Fn(usize) -> Option<Boot>,
        conditions: &Conditions,
        time: &mut Timeline,
    ) {
        let Some(&mut End { boot: Boot(from, _), remote, .. }) = self.end(id) else { return };
        if !conditions.answers(from, remote) {
            return match &mut self.held {
                Some(held) => held.push(id),
                None => time.at(time.now + SYN_RETRY, Due::Syn(id)),
            };
        }
        let Some(target) = listener(remote) else {
            return self.push(id, Segment::Refused, Duration::ZERO, time);
        };
        let other = self.add(target, None, from, Some(id));
        (self.ends[id.0].other, self.ends[id.0].established) = (Some(other), true);
        self.push(id, Segment::Connected, Duration::ZERO, time);
        self.push(other, Segment::Incoming(from), Duration::ZERO, time);
    }

    pub fn transmit(
        &mut self,
        id: EndId,
        mut bytes: Vec<u8>,
        conditions: &Conditions,
        time: &mut Timeline,
    ) {
        let Some(&mut End { boot: Boot(from, _), remote, other, .. }) = self.end(id) else {
            return;
        };
        let Some(other) = other else {
            // A machine that does not know the connection resets it.
            if conditions.power[remote] != Power::Off && !conditions.is_cut(from, remote) {
                self.push(id, Segment::Closed, Duration::ZERO, time);
            }
            return;
        };
        if let Some(rate) = conditions.rate(from, remote) {
            for packet in bytes.chunks(PACKET.min(rate as usize / 100 + 1)) {
                self.push(other, Segment::Data(packet.to_vec()), transfer(packet, rate), time);
            }
            let timed_at = &mut self.ends[other.0].rate;
            return *timed_at = Some(timed_at.map_or(rate, |earlier| earlier.min(rate)));
        }
        let cut = time.rng.below(8 * bytes.len());
        let rest = (0 < cut && cut < bytes.len()).then(|| bytes.split_off(cut));
        for piece in [bytes].into_iter().chain(rest) {
            self.push(other, Segment::Data(piece), Duration::ZERO, time);
        }
    }

    /// The next segment that has arrived. After `None` another read is arranged if need be.
    pub fn read(
        &mut self,
        id: EndId,
        conditions: &Conditions,
        time: &mut Timeline,
    ) -> Option<Segment> {
        let end = self.end(id)?;
        match end.inbox.front() {
            None => end.awaited = false,
            Some((at, _)) if *at > time.now => time.at(*at, Due::On(end.boot, Job::Read(id))),
            Some(_) if conditions.is_cut(end.remote, end.boot.0) => {
                self.stalled.push((id, time.now))
            }
            Some(_) => return end.inbox.pop_front().map(|(_, segment)| segment),
        }
        None
    }

    /// What has queued up on a slow link goes at the link's present rate once that has risen.
    pub fn speed_up(&mut self, conditions: &Conditions, time: &mut Timeline) {
        let rate_of = |end: &End| conditions.rate(end.remote, end.boot.0);
        let has_risen =
            |end: &End| end.rate.is_some_and(|old| rate_of(end).is_none_or(|it| it > old));
        for id in self.select(has_risen) {
            let (mut last, end) = (time.now + self.latency, &mut self.ends[id.0]);
            end.rate = rate_of(end);
            for (at, segment) in &mut end.inbox {
                if let (Segment::Data(bytes), Some(rate), true) = (segment, end.rate, *at > last) {
                    last += transfer(bytes, rate);
                }
                *at = last.min(*at);
            }
            if let Some((at, _)) = end.inbox.front().filter(|(at, _)| *at > time.now) {
                time.at(*at, Due::On(end.boot, Job::Read(id)));
            }
        }
    }

    /// TCP doubles its wait at each resend, so after a cut it may stay silent for as long again.
    pub fn resend(&mut self, conditions: &Conditions, time: &mut Timeline) {
        for id in self.held.iter_mut().flat_map(std::mem::take) {
            time.at(time.now, Due::Syn(id));
        }
        for (id, since) in std::mem::take(&mut self.stalled) {
            let Some(&mut End { boot, remote, .. }) = self.end(id) else { continue };
            if conditions.is_cut(remote, boot.0) {
                self.stalled.push((id, since));
            } else {
                let at = time.now + time.rng.between(Duration::ZERO, time.now - since);
                time.at(at, Due::On(boot, Job::Read(id)));
            }
        }
    }

    pub fn close(&mut self, id: EndId, tell: bool, time: &mut Timeline) {
        let Some(&mut End { other, .. }) = self.end(id) else { return };
        self.ends.remove(id.0);
        if let Some(other) = other {
            self.ends[other.0].other = None;
            if tell {
                self.push(other, Segment::Closed, Duration::ZERO, time);
            }
        }
    }

    fn select(&self, test: impl Fn(&End) -> bool) -> Vec<EndId> {
        self.ends.iter().filter(|(_, end)| test(end)).map(|(_, end)| end.id).collect()
    }

    pub fn close_all(&mut self, node: usize, tell: bool, time: &mut Timeline) {
        self.select(|end| end.boot.0 == node).into_iter().for_each(|id| self.close(id, tell, time));
    }

    pub fn reset(&mut self, a: usize, b: usize, time: &mut Timeline) {
        for id in self.select(|end| {
            end.other.is_some() && [(a, b), (b, a)].contains(&(end.boot.0, end.remote))
        }) {
            let end = &mut self.ends[id.0];
            end.other = None;
            end.inbox.retain(|(_, segment)| !matches!(segment, Segment::Data(_)));
            // The read that is arranged may be for a segment that a slow link had far to bring.
            let (boot, at) = (end.boot, self.arrival(time));
            self.push(id, Segment::Closed, Duration::ZERO, time);
            time.at(at, Due::On(boot, Job::Read(id)));
        }
    }
}
