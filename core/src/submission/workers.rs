//! The nodes in view as an owner sees them: what each has of ours, and room for how much more.

use super::backlog::{Need, Rank};
use crate::policy::{Load, Loads};
use crate::table::Table;
use crate::wire::Ticket;
use crate::{Kind, LinkId, Member, NodeId, Time};
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet};

/// Payload bytes that may be on one worker, once each of its slots has an attempt.
const BYTE_CREDIT: usize = 16 << 20;
/// How many attempts beyond its credit a worker may get that outrank some it has.
const RESERVE: usize = 2;

/// An attempt that was sent and has not been answered. It outlives its task if that is cancelled.
pub(super) struct Flight {
    pub rank: Rank,
    pub number: u32,
    pub bytes: usize,
    pub need: Need,
    pub started: bool,
    pub recalled: bool,
    /// It no longer counts against credit.
    pub parked: bool,
    /// It was told to stop, and its answer will be dropped.
    pub orphan: bool,
    /// It may leave an output on the worker.
    pub is_map: bool,
    pub sent_at: Time,
    /// The node that it was recalled for.
    pub thief: Option<LinkId>,
}

impl Flight {
    pub fn can_be_recalled(&self) -> bool {
        !(self.started || self.recalled || self.orphan || self.parked)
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

pub(super) struct Worker {
    pub link: LinkId,
    pub member: Member,
    pub service: Service,
    pub fit: bool,
    pub credit: usize,
    pub others: usize,
    pub flights: Slab<Flight>,
    /// Sums over the flights that are not parked.
    pub load: usize,
    bytes: usize,
    apart: usize,
    pub recalling: usize,
    /// No flight that can be recalled has a lower priority.
    floor: i32,
    /// The task type last sent, and its number there.
    kind: Option<(&'static Kind, u32)>,
}

impl Worker {
    fn has_credit(&self) -> bool {
        self.fit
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

    pub fn has_room(&self, need: Need) -> bool {
        if need == Need::Nothing {
            return self.fit;
        }
        self.has_credit()
            && (need == Need::Credit || self.load < self.member.slots())
            && !self.is_barred(need)
    }

    /// Whether it runs a task that must be kept apart from one with this need.
    pub fn is_barred(&self, need: Need) -> bool {
        need == Need::Apart && self.apart > 0
    }

    pub fn has_reserve(&self) -> bool {
        self.recalling < RESERVE && self.load < self.credit + RESERVE
    }

    /// The lowest of its unstarted attempts, if `priority` is higher.
    pub fn outranked_by(&mut self, priority: i32) -> Option<Ticket> {
        if priority <= self.floor || !self.fit {
            return None;
        }
        let unstarted = self.flights.iter().filter(|(_, flight)| flight.can_be_recalled());
        let lowest = unstarted.map(|(ticket, flight)| (flight.rank, ticket as Ticket)).max();
        self.floor = lowest.map_or(i32::MAX, |(rank, _)| rank.priority.0);
        lowest.filter(|_| priority > self.floor).map(|(_, ticket)| ticket)
    }

    /// Its unstarted attempts, lowest first.
    pub fn unstarted(&self) -> Vec<Ticket> {
        let unstarted = self.flights.iter().filter(|(_, flight)| flight.can_be_recalled());
        let mut ranked: Vec<_> = unstarted.map(|(ticket, flight)| (flight.rank, ticket)).collect();
        ranked.sort_unstable();
        ranked.into_iter().rev().map(|(_, ticket)| ticket as Ticket).collect()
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

    pub fn launch(&mut self, flight: Flight) -> Ticket {
        self.floor = self.floor.min(flight.rank.priority.0);
        self.load += 1;
        self.bytes += flight.bytes;
        self.apart += usize::from(flight.need == Need::Apart);
        self.flights.insert(flight) as Ticket
    }

    /// Takes a flight out of the sums, if it is still in them.
    pub fn discount(&mut self, ticket: Ticket) {
        let flight = &mut self.flights[ticket as usize];
        self.recalling -= usize::from(std::mem::take(&mut flight.recalled));
        if !std::mem::replace(&mut flight.parked, true) {
            self.load -= 1;
            self.bytes -= flight.bytes;
            self.apart -= usize::from(flight.need == Need::Apart);
        }
    }

    pub fn land(&mut self, ticket: Ticket) -> Flight {
        self.discount(ticket);
        self.flights.remove(ticket as usize)
    }
}

#[derive(Default)]
pub(super) struct Workers {
    table: Table<Worker>,
    by_id: BTreeMap<NodeId, LinkId>,
    /// Those with credit to spare, as of the last `update` of each.
    roomy: BTreeSet<LinkId>,
    crowded: usize,
    /// The one last suggested, so that equals take turns.
    cursor: Option<LinkId>,
}

impl Workers {
    pub fn add(&mut self, link: LinkId, member: Member) {
        self.by_id.insert(member.id(), link);
        let worker = Worker {
            link,
            member,
            service: Service::Open,
            fit: true,
            credit: 0,
            others: 0,
            flights: Slab::new(),
            load: 0,
            bytes: 0,
            apart: 0,
            recalling: 0,
            floor: i32::MAX,
            kind: None,
        };
        self.table.insert(link.index(), worker);
    }

    pub fn remove(&mut self, link: LinkId) -> Worker {
        let worker = self.table.remove(link.index()).expect("a link goes up before it goes down");
        self.by_id.remove(&worker.member.id());
        self.roomy.remove(&link);
        self.crowded -= usize::from(worker.is_crowded());
        worker
    }

    pub fn get(&self, link: LinkId) -> Option<&Worker> {
        self.table.get(link.index()).filter(|worker| worker.link == link)
    }

    /// Changes a worker that is in view, and notes whether it has credit to spare afterwards.
    pub fn update<T>(&mut self, link: LinkId, change: impl FnOnce(&mut Worker) -> T) -> T {
        let worker = self.table.get_mut(link.index()).expect("the worker is in view");
        let had_credit = worker.has_credit();
        self.crowded -= usize::from(worker.is_crowded());
        let result = change(worker);
        self.crowded += usize::from(worker.is_crowded());
        match (had_credit, worker.has_credit()) {
            (false, true) => drop(self.roomy.insert(link)),
            (true, false) => drop(self.roomy.remove(&link)),
            (false, false) | (true, true) => {}
        }
        result
    }

    pub fn link_of(&self, member: &Member) -> Option<LinkId> {
        self.by_id.get(&member.id()).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Worker> {
        self.table.values()
    }

    pub fn crowded(&self) -> usize {
        self.crowded
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// The next of `nodes`, which are sorted, that has room. It walks the shorter of two lists.
    pub fn suggest(
        &mut self,
        nodes: &[LinkId],
        need: Need,
        fits: impl Fn(&Worker) -> bool,
    ) -> Option<LinkId> {
        let fits = |link: &&LinkId| self.get(**link).is_some_and(&fits);
        let from = self.cursor.unwrap_or(LinkId::LOCAL);
        let found = if nodes.len() <= self.roomy.len() || need == Need::Nothing {
            let (before, after) = nodes.split_at(nodes.partition_point(|link| *link <= from));
            after.iter().chain(before).find(fits)
        } else {
            let after = self.roomy.range(from..).filter(|link| **link != from);
            let round = after.chain(self.roomy.range(..=from));
            round.filter(|link| nodes.binary_search(link).is_ok()).find(fits)
        };
        let found = *found?;
        self.cursor = Some(found);
        Some(found)
    }

    pub fn validate(&self) {
        for worker in self.iter() {
            let counted = worker.flights.iter().filter(|(_, flight)| !flight.parked);
            assert_eq!(worker.load, counted.count(), "the load of {:?}", worker.member);
            let recalled = worker.flights.iter().filter(|(_, flight)| flight.recalled);
            assert_eq!(worker.recalling, recalled.count(), "recalls from {:?}", worker.member);
            assert_eq!(self.roomy.contains(&worker.link), worker.has_credit(), "room");
        }
    }
}

/// The workers as a task with this need finds them.
pub(super) struct LoadsFor<'a>(pub &'a Workers, pub Need);

impl Loads for LoadsFor<'_> {
    fn load(&self, node: NodeId) -> Load {
        let worker = self.0.by_id.get(&node).and_then(|link| self.0.get(*link));
        worker.map_or(Load::default(), |worker| Load {
            attempts: worker.load + worker.others,
            slots: worker.member.slots(),
            has_room: worker.has_room(self.1),
        })
    }
}
