//! One worker's resources as an owner sees them, and the moves of attempts that lack some.
//!
//! The worker decides who gets which units. An owner prefers a worker on which they seem free.
//! Failing that it queues a few attempts of each demand on a busy one, to get its turn there.

use super::Owner;
use super::attempts::{RemoteWorker, Service};
use super::claim::Claim;
use super::steals::{Mobility, Mover};
use super::task::Task;
use crate::census::census;
use crate::ids::{LinkId, TaskKey};
use crate::link::Io;
use crate::member::Member;
use crate::terms::{MAX_RESOURCES, Needs, Terms};
use crate::wire::{Ticket, Violation};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// With this many attempts that lack resources on a worker, only nested ones are sent after them.
const MAX_LACKING: usize = 64;

/// The attempts with one demand, priority and depth.
struct Alike {
    count: u32,
    /// How many of them the worker could run at once.
    most: u32,
    terms: Arc<Terms>,
}

#[derive(Default)]
pub(super) struct Stock {
    sent: BTreeMap<(u64, u16), Alike>,
    /// What other owners' attempts hold and wait for.
    others: BTreeMap<String, u64>,
    pub lacking: usize,
}

census!(Stock {
    empty: sent lacking;
    lasting: others;
});

/// How many attempts with these needs a node can run at once, as far as its resources go.
pub(super) fn copies(needs: &Needs, node: &Member) -> u32 {
    needs.iter().map(|(name, need)| node.resource(name) / need).min().unwrap_or(u32::MAX)
}

impl Stock {
    pub fn add(&mut self, claim: Claim, terms: &Arc<Terms>, node: &Member) {
        let new = || Alike { count: 0, most: copies(terms.needs(), node), terms: terms.clone() };
        self.sent.entry((claim.needs, claim.family.depth)).or_insert_with(new).count += 1;
    }

    pub fn remove(&mut self, claim: Claim) {
        let key = (claim.needs, claim.family.depth);
        let alike = self.sent.get_mut(&key).expect("it was counted in");
        alike.count -= 1;
        if alike.count == 0 {
            self.sent.remove(&key);
        }
    }

    /// Whether the worker has as many attempts like this one as it can use.
    #[inline(never)]
    pub fn is_full(&self, claim: Claim) -> bool {
        let alike = self.sent.get(&(claim.needs, claim.family.depth));
        alike.is_some_and(|it| it.count >= it.most)
            || (self.lacking >= MAX_LACKING && claim.family.depth == 0)
    }
}

impl RemoteWorker {
    /// Whether an attempt with these needs would get its units at once, as far as we know.
    pub fn has_free(&self, needs: &Needs) -> bool {
        needs.iter().all(|(name, need)| {
            let of = |it: &Alike| it.terms.needs().get(name).map_or(0, |need| u64::from(*need));
            let own: u64 = self.stock.sent.values().map(|it| u64::from(it.count) * of(it)).sum();
            let others = self.stock.others.get(name).copied().unwrap_or(0);
            (own + u64::from(*need)).saturating_add(others) <= self.member.resource(name).into()
        })
    }
}

impl Task {
    pub(super) fn needs(&self) -> &Needs {
        self.options.terms().needs()
    }
}

impl Owner {
    pub fn on_demands(
        &mut self,
        link: LinkId,
        others: Vec<(String, u64)>,
    ) -> Result<(), Violation> {
        if others.len() > MAX_RESOURCES + 1 {
            return Err("demands on too many resources");
        }
        self.workers.update(link, |worker| worker.stock.others = others.into_iter().collect());
        self.dirty = true;
        Ok(())
    }

    /// An attempt waits on its worker for resources, so another may have its credit.
    pub fn on_lacking(&mut self, link: LinkId, ticket: Ticket) -> Result<(), Violation> {
        self.unbatch_ticket(ticket);
        self.flight(link, ticket)?;
        self.workers.update(link, |worker| worker.set_aside(ticket));
        self.rescue.look_soon();
        self.dirty = true;
        Ok(())
    }

    /// Moves the attempts that lack resources to workers that have those free. Returns whether any
    /// lacks some.
    pub(super) fn move_lacking(&mut self, io: &mut Io) -> bool {
        let mut lacking = Vec::new();
        for worker in self.workers.iter().filter(|it| it.stock.lacking > 0 && it.is_healthy) {
            let flights = worker.attempts().filter(|(_, it)| it.is_lacking && it.can_be_recalled());
            lacking.extend(flights.map(|(_, flight)| (flight.sent.rank, worker.link)));
        }
        lacking.sort_unstable();
        let mut promised: BTreeSet<_> = match lacking.is_empty() {
            true => return false,
            false => self.workers.iter().flat_map(RemoteWorker::thieves).collect(),
        };
        for (rank, at) in lacking {
            let key = rank.task;
            if self.tasks[key].mobility() == Mobility::Fixed {
                continue;
            }
            let (candidates, task) = (self.candidates_of(key, io), &self.tasks[key]);
            let suits = |it: &&RemoteWorker| {
                let is_other = it.link != at && !promised.contains(&it.link);
                let takes_work = it.service == Service::Open && !it.is_stalled;
                is_other && takes_work && it.has_room(task.claim()) && it.has_free(task.needs())
            };
            let mut workers = candidates.iter().filter_map(|link| self.workers.get(*link));
            if let Some(to) = workers.find(suits).map(|worker| worker.link)
                && self.move_to(key, to, Mover::Owner, io)
            {
                promised.insert(to);
            }
        }
        true
    }

    /// Whether a worker is known to have free all that a task needs.
    pub(super) fn has_free_for(&self, link: LinkId, key: TaskKey) -> bool {
        self.workers.get(link).is_some_and(|worker| worker.has_free(self.tasks[key].needs()))
    }
}
