//! One node as an owner sees it: what it has of ours, and room for how much more.

use super::backlog::Rank;
use super::claim::{Claim, Family, Need, Nesting};
use super::gates::Pass;
use super::steals::Mover;
use super::stock::Stock;
use crate::batch::serial_of;
use crate::census::census;
use crate::facts::Facts;
use crate::ids::LinkId;
use crate::link::MAX_INLINE;
use crate::member::Member;
use crate::table::Indices;
use crate::task::Kind;
use crate::tickets::ByTicket;
use crate::time::Time;
use crate::wire::Ticket;
use crate::worker::credit;

/// Payload bytes that may be on one worker, once each of its slots has an attempt.
const BYTE_CREDIT: usize = 16 << 20;
/// How many attempts beyond its credit a worker may get that outrank some it has.
const RESERVE: usize = 2;

/// An attempt that was sent and has not been answered. It outlives its task if that is cancelled.
///
/// Only its [`RemoteWorker`] changes it, since that keeps sums over its attempts.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub sent: Sent,
    pub placed: Time,
    pub started: bool,
    pub start_heard: Time,
    /// It has done something that a second attempt beside it would get in the way of.
    pub is_sole: bool,
    pub recalled: bool,
    /// It no longer counts against credit.
    pub parked: bool,
    /// That is only until it starts, as it waits for resources.
    pub is_lacking: bool,
    /// It has waited for children.
    is_parent: bool,
    /// It was told to stop, and its answer will be dropped.
    pub abandoned: bool,
    /// Its task's controller has asked it to stop, so a stop is no failure.
    pub expects_stop: bool,
    /// The node that it was recalled for, and who wanted it there.
    pub thief: Option<(LinkId, Mover)>,
}

/// What an attempt was when it was sent.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub rank: Rank,
    pub number: u32,
    pub bytes: usize,
    pub claim: Claim,
    /// Its worker was asked for room before its payload was sent.
    pub is_announced: bool,
    /// It may leave an output on the worker.
    pub retains_output: bool,
    pub pass: Option<Pass>,
    pub at: Time,
}

impl Sent {
    pub fn is_bulk(&self) -> bool {
        self.bytes > MAX_INLINE
    }
}

impl InFlight {
    #[inline]
    fn new(sent: Sent) -> Self {
        Self {
            sent,
            placed: sent.at,
            started: false,
            start_heard: Time::NEVER,
            is_sole: false,
            recalled: false,
            parked: false,
            is_lacking: false,
            is_parent: false,
            abandoned: false,
            expects_stop: false,
            thief: None,
        }
    }

    pub fn can_be_recalled(&self) -> bool {
        !(self.started || self.recalled || self.abandoned) && (self.is_lacking || !self.parked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    Open,
    /// Its drain was this one in the order that we heard of them.
    Draining(u32),
    /// We have told it that we will send nothing more.
    Released,
}

pub(super) struct RemoteWorker {
    pub link: LinkId,
    pub member: Member,
    pub service: Service,
    pub is_healthy: bool,
    /// It has said that its slots start nothing.
    pub is_stalled: bool,
    pub facts: Facts,
    pub stock: Stock,
    /// It has not changed since it was last validated.
    pub is_validated: bool,
    credit: usize,
    /// The payload bytes that it takes without an announcement.
    allowance: usize,
    /// How many attempts other owners have there.
    others: usize,
    flights: ByTicket<InFlight>,
    tickets: Indices,
    /// How many items of batches it has, which are not among the flights.
    items: usize,
    /// Sums over those, and over the flights that are not parked.
    load: usize,
    bytes: usize,
    recalling: usize,
    /// The sizes of group that the flights which need to be apart allow.
    apart: Vec<u16>,
    nesting: Nesting,
    /// No flight that can be recalled has a lower priority.
    floor: i32,
    /// The task type last sent, and its number there.
    kind: Option<(&'static Kind, u32)>,
}

census!(RemoteWorker {
    empty: flights items load bytes apart recalling nesting stock;
    lasting: tickets link member service is_healthy is_stalled is_validated facts credit allowance others floor kind;
});

impl RemoteWorker {
    pub fn new(link: LinkId, member: Member) -> Self {
        Self {
            link,
            member,
            service: Service::Open,
            is_healthy: true,
            is_stalled: false,
            is_validated: false,
            facts: Facts::default(),
            stock: Stock::default(),
            credit: 0,
            allowance: 0,
            others: 0,
            flights: ByTicket::default(),
            tickets: Indices::default(),
            items: 0,
            load: 0,
            bytes: 0,
            apart: Vec::new(),
            nesting: Nesting::default(),
            recalling: 0,
            floor: i32::MAX,
            kind: None,
        }
    }

    pub fn has_credit(&self) -> bool {
        self.is_healthy
            && self.load < self.credit
            && (self.load < self.member.slots() || self.bytes < BYTE_CREDIT)
    }

    /// How many more attempts its credit allows.
    pub fn room(&self) -> usize {
        if self.has_credit() { self.credit - self.load } else { 0 }
    }

    /// Whether some attempt of ours may be queued on it.
    pub fn is_crowded(&self) -> bool {
        self.load > 0 && self.load + self.others > self.member.slots()
    }

    pub fn slots_left_by_others(&self) -> usize {
        self.member.slots().saturating_sub(self.others)
    }

    /// The slots that no attempt has or waits for, as far as we know.
    pub fn free_slots(&self) -> usize {
        self.member.slots().saturating_sub(self.load + self.others)
    }

    #[inline]
    pub fn has_room(&self, claim: Claim) -> bool {
        if claim.need == Need::Nothing {
            // A worker gives its first credit once it has found its cluster. Only a sink starts sooner.
            let may_start =
                claim.needs == 0 || (self.credit > 0 && !self.nesting.is_full(claim.family));
            return self.is_healthy && may_start && !self.is_full_of(claim);
        }
        let has_slot = claim.need == Need::Credit || self.load < self.member.slots();
        ((self.has_credit() && has_slot) || self.takes_deeper(claim)) && !self.is_barred(claim)
    }

    /// Whether a nested task may exceed its credit.
    #[inline]
    pub fn takes_deeper(&self, claim: Claim) -> bool {
        self.nesting.is_deepest(claim.family.depth) && self.is_healthy && self.credit > 0
    }

    /// Whether it has tasks that rule this one out, however many slots are free.
    #[inline]
    pub fn is_barred(&self, claim: Claim) -> bool {
        let is_crowded = match claim.need {
            Need::Apart(size) => {
                self.apart.iter().chain([&size]).any(|it| self.apart.len() >= usize::from(*it))
            }
            Need::Nothing | Need::Credit | Need::FreeSlot => false,
        };
        is_crowded || self.nesting.is_full(claim.family) || self.is_full_of(claim)
    }

    #[inline]
    fn is_full_of(&self, claim: Claim) -> bool {
        claim.needs != 0 && self.stock.is_full(claim)
    }

    /// Whether a payload of this size must be announced.
    #[inline]
    pub fn needs_announcement(&self, bytes: usize) -> bool {
        bytes > MAX_INLINE && self.bytes + bytes > self.allowance && self.link != LinkId::LOCAL
    }

    pub fn set_allowance(&mut self, bytes: usize) {
        self.allowance = bytes;
    }

    pub fn has_reserve(&self) -> bool {
        self.recalling < RESERVE && self.load < self.credit + RESERVE
    }

    pub fn may_be_outranked_by(&self, priority: i32) -> bool {
        priority > self.floor && self.is_healthy
    }

    /// The lowest of its unstarted attempts, if `priority` is higher. None of them may be batched.
    pub fn outranked_by(&mut self, priority: i32) -> Option<Ticket> {
        if !self.may_be_outranked_by(priority) {
            return None;
        }
        let unstarted =
            self.flights.iter().filter(|(_, it)| it.can_be_recalled() && !it.is_lacking);
        let ranked = unstarted.map(|(ticket, flight)| (flight.sent.rank, ticket));
        self.floor = ranked.clone().map(|(rank, _)| rank.priority.0).min().unwrap_or(i32::MAX);
        // The one deepest attempt needs no credit, so it would only be sent again.
        let lowest = ranked.filter(|(rank, _)| !self.nesting.is_alone_deepest(rank.depth.0)).max();
        lowest.filter(|(rank, _)| priority > rank.priority.0).map(|(_, ticket)| ticket)
    }

    /// Its unstarted attempts, lowest first.
    pub fn unstarted(&self) -> Vec<Ticket> {
        let unstarted = self.flights.iter().filter(|(_, flight)| flight.can_be_recalled());
        let mut ranked: Vec<_> =
            unstarted.map(|(ticket, flight)| (flight.sent.rank, ticket)).collect();
        ranked.sort_unstable();
        ranked.into_iter().rev().map(|(_, ticket)| ticket).collect()
    }

    pub fn number_of(&mut self, kind: &'static Kind) -> u32 {
        match self.kind {
            Some((known, number)) if std::ptr::eq(known, kind) => number,
            _ => {
                let place = self.member.tasks().position(|task| task == (kind.name, kind.version));
                let number = place.expect("a candidate has the task") as u32;
                self.kind = Some((kind, number));
                number
            }
        }
    }

    pub fn attempt(&self, ticket: Ticket) -> Option<&InFlight> {
        self.flights.get(ticket)
    }

    pub fn attempts(&self) -> impl Iterator<Item = (Ticket, &InFlight)> {
        self.flights.iter()
    }

    /// The node that each recalled attempt is promised to.
    pub fn thieves(&self) -> impl Iterator<Item = LinkId> {
        let flights = (self.recalling > 0).then(|| self.attempts()).into_iter().flatten();
        flights.filter(|(_, it)| it.recalled).filter_map(|(_, it)| Some(it.thief?.0))
    }

    /// How many of this owner's attempts count against its credit.
    pub fn load(&self) -> usize {
        self.load
    }

    /// How many of those have been recalled.
    pub fn recalling(&self) -> usize {
        self.recalling
    }

    pub fn set_credit(&mut self, credit: usize, others: usize) {
        (self.credit, self.others) = (credit, others);
    }

    /// Whether quick tasks have lately earned it more credit than its slots give.
    pub fn has_earned_credit(&self) -> bool {
        self.credit > credit::base(self.member.slots())
    }

    /// How many attempts to recall: credit that quick tasks earned must not leave slow ones queued on
    /// one node.
    pub fn excess(&self) -> usize {
        let excess = self.load.saturating_sub(self.recalling + self.credit);
        if excess > self.credit + 2 { excess } else { 0 }
    }

    /// Those attempts. None of its attempts may be batched.
    pub fn in_excess(&self) -> Vec<Ticket> {
        let has_credit = |ticket: &Ticket| !self.flights[*ticket].is_lacking;
        self.unstarted().into_iter().filter(has_credit).take(self.excess()).collect()
    }

    pub fn has_items(&self) -> bool {
        self.items > 0
    }

    /// Counts in items of a batch, and the bytes of all their payloads.
    pub fn launch_items(&mut self, count: usize, bytes: usize, priority: i32) {
        self.floor = self.floor.min(priority);
        self.items += count;
        self.load += count;
        self.bytes += bytes;
    }

    pub fn complete_items(&mut self, count: usize, bytes: usize) {
        self.items -= count;
        self.load -= count;
        self.bytes -= bytes;
    }

    /// An item becomes a flight, and stays in the sums.
    pub fn unbatch(&mut self, ticket: Ticket, sent: Sent) {
        self.items -= 1;
        self.flights.insert(ticket, InFlight::new(sent));
    }

    #[inline]
    fn count_in(&mut self, sent: &Sent) {
        self.load += 1;
        self.bytes += sent.bytes;
        self.nesting.add_attempt(sent.claim.family.depth);
        if let Need::Apart(size) = sent.claim.need {
            self.apart.push(size);
        }
    }

    pub fn launch(&mut self, sent: Sent) -> Ticket {
        self.floor = self.floor.min(sent.rank.priority.0);
        self.count_in(&sent);
        let ticket = self.tickets.take() as Ticket;
        self.flights.insert(ticket, InFlight::new(sent));
        if sent.claim.need == Need::Nothing {
            self.uncount(ticket);
        }
        ticket
    }

    pub fn start(&mut self, ticket: Ticket, now: Time) {
        let flight = &mut self.flights[ticket];
        flight.started = true;
        flight.start_heard = flight.start_heard.min(now);
        self.recalling -= usize::from(std::mem::take(&mut flight.recalled));
        let (was_lacking, sent) = (std::mem::take(&mut flight.is_lacking), flight.sent);
        self.stock.lacking -= usize::from(was_lacking);
        if was_lacking && sent.claim.need != Need::Nothing {
            flight.parked = false;
            self.count_in(&sent);
        }
    }

    /// Takes an attempt that lacks resources out of the sums until it starts.
    pub fn set_aside(&mut self, ticket: Ticket) {
        let flight = &mut self.flights[ticket];
        let is_waiting = !(flight.started || flight.recalled || flight.abandoned);
        if is_waiting && !std::mem::replace(&mut flight.is_lacking, true) {
            self.stock.lacking += 1;
            self.uncount(ticket);
        }
    }

    pub fn take_pass(&mut self, ticket: Ticket) -> Option<Pass> {
        self.flights[ticket].sent.pass.take()
    }

    pub fn recall(&mut self, ticket: Ticket) {
        self.flights[ticket].recalled = true;
        self.recalling += 1;
    }

    pub fn promise_to(&mut self, ticket: Ticket, thief: LinkId, mover: Mover) {
        self.flights[ticket].thief = Some((thief, mover));
    }

    pub fn restart_wait(&mut self, ticket: Ticket, now: Time) {
        self.flights[ticket].sent.at = now;
    }

    pub fn make_sole(&mut self, ticket: Ticket) {
        self.flights[ticket].is_sole = true;
    }

    pub fn expect_stop(&mut self, ticket: Ticket) {
        self.flights[ticket].expects_stop = true;
    }

    /// Returns whether the attempt is known to have started.
    pub fn abandon(&mut self, ticket: Ticket) -> bool {
        let flight = &mut self.flights[ticket];
        flight.abandoned = true;
        flight.started
    }

    /// An attempt has waited for children. Returns its family, if that has no room for more now.
    pub fn park(&mut self, ticket: Ticket) -> Option<Family> {
        self.uncount(ticket);
        let flight = &mut self.flights[ticket];
        let (family, was_parent) =
            (flight.sent.claim.family, std::mem::replace(&mut flight.is_parent, true));
        (!was_parent && self.nesting.add_parent(family)).then_some(family)
    }

    /// Takes an attempt out of the sums, if it is still in them.
    fn uncount(&mut self, ticket: Ticket) {
        let flight = &mut self.flights[ticket];
        self.recalling -= usize::from(std::mem::take(&mut flight.recalled));
        if !std::mem::replace(&mut flight.parked, true) {
            self.load -= 1;
            self.bytes -= flight.sent.bytes;
            self.nesting.remove_attempt(flight.sent.claim.family.depth);
            if let Need::Apart(size) = flight.sent.claim.need {
                let place = self.apart.iter().position(|it| *it == size);
                self.apart.swap_remove(place.expect("it was counted in"));
            }
        }
    }

    pub fn complete(&mut self, ticket: Ticket) -> InFlight {
        self.uncount(ticket);
        let flight = self.flights.remove(ticket).expect("it is in flight");
        if serial_of(ticket).is_none() {
            self.tickets.give_back(ticket as usize);
        }
        if flight.is_parent {
            self.nesting.remove_parent(flight.sent.claim.family);
        }
        self.stock.lacking -= usize::from(flight.is_lacking);
        if flight.sent.claim.needs != 0 {
            self.stock.remove(flight.sent.claim);
        }
        flight
    }

    pub fn in_flight(&self) -> usize {
        self.flights.len() + self.items
    }

    /// All owners' attempts there, as far as we know. A child at its parent's node gets the parent's
    /// slot before any root does, so it sees one free slot less the other children.
    #[inline]
    pub fn load_for(&self, claim: Claim) -> usize {
        let load = self.load + self.others;
        if claim.family.depth == 0 || self.link != LinkId::LOCAL {
            return load;
        }
        load.min(self.member.slots().saturating_sub(1) + self.nesting.attempts())
    }

    pub fn set_slots_in_view(&mut self, in_view: usize) {
        self.nesting.set_slots(self.member.slots(), in_view);
    }

    pub fn validate(&self) {
        let (mut load, mut recalling) = (self.items, 0);
        self.flights.iter().for_each(|(_, flight)| {
            load += usize::from(!flight.parked);
            recalling += usize::from(flight.recalled);
        });
        assert_eq!(self.load, load, "the load of {:?}", self.member);
        assert_eq!(self.recalling, recalling, "recalls from {:?}", self.member);
    }
}

#[cfg(test)]
mod tests {
    use super::super::workers::Workers;
    use super::*;
    use crate::ids::TaskKey;
    use crate::member::Profile;
    use std::cmp::Reverse;

    const LINK: LinkId = LinkId::LOCAL;

    fn one_worker(credit: usize) -> Workers {
        let mut workers = Workers::default();
        workers.add(LINK, Member::unlinked(Profile { slots: 1, ..Profile::default() }));
        workers.update(LINK, |worker| worker.set_credit(credit, 0));
        workers
    }

    fn claim(need: Need) -> Claim {
        Claim { need, family: Family { kind: 0, depth: 0 }, needs: 0, is_awaited: false }
    }

    #[test]
    fn suspects_share_a_worker_only_as_far_as_each_of_them_allows() {
        let mut workers = one_worker(9);
        launch(&mut workers, 0, Need::Apart(2));
        let barred = |workers: &Workers| {
            [1, 4].map(|it| workers.get(LINK).unwrap().is_barred(claim(Need::Apart(it))))
        };
        assert_eq!(barred(&workers), [true, false]);
        launch(&mut workers, 0, Need::Apart(4));
        assert_eq!(barred(&workers), [true, true]);
    }

    fn launch(workers: &mut Workers, priority: i32, need: Need) -> Ticket {
        let task = TaskKey::new(workers.in_flight(), workers.in_flight() as u64);
        let rank = Rank { priority: Reverse(priority), depth: Reverse(0), position: 0, task };
        let (claim, at) = (claim(need), Time::ZERO);
        let sent = Sent {
            pass: None,
            rank,
            number: 1,
            bytes: 1,
            claim,
            is_announced: false,
            retains_output: false,
            at,
        };
        workers.update(LINK, |worker| worker.launch(sent))
    }

    #[test]
    fn parked_and_slotless_attempts_take_no_credit() {
        let mut workers = one_worker(1);
        launch(&mut workers, 0, Need::Nothing);
        let ticket = launch(&mut workers, 0, Need::Credit);
        assert_eq!(
            workers.suggest(&[LINK], claim(Need::Credit), |it| it.has_room(claim(Need::Credit))),
            None
        );
        workers.update(LINK, |worker| worker.park(ticket));
        assert_eq!((workers.get(LINK).unwrap().room(), workers.in_flight()), (1, 2));
        workers.update(LINK, |worker| worker.complete(ticket));
        assert_eq!((workers.get(LINK).unwrap().room(), workers.in_flight()), (1, 1));
        workers.validate();
    }

    #[test]
    #[should_panic(expected = "the load of")]
    fn a_worker_that_has_changed_is_validated_again() {
        let mut workers = one_worker(8);
        workers.validate();
        workers.update(LINK, |worker| worker.load += 1);
        workers.validate();
    }

    #[test]
    fn credit_that_shrinks_far_recalls_the_lowest_unstarted_attempts() {
        let mut workers = one_worker(8);
        let tickets =
            [0, 5, 1, 4, 2, 3].map(|priority| launch(&mut workers, priority, Need::Credit));
        workers.update(LINK, |worker| worker.start(tickets[0], Time::ZERO));
        let mut excess_at = |credit| {
            workers.update(LINK, |worker| (worker.set_credit(credit, 0), worker.in_excess()).1)
        };
        assert_eq!(excess_at(2).len(), 0);
        assert_eq!(excess_at(1), [2, 4, 5, 3, 1].map(|nth| tickets[nth]));
    }
}
