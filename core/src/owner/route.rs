//! Which nodes can take a task, and what rules out the others.

use super::attempts::{RemoteWorker, Service};
use super::claim::{Claim, Need};
use super::probation::Probation;
use super::spec::Target;
use super::task::Task;
use super::workers::Workers;
use crate::bug::Bug;
use crate::effects::Effects;
use crate::filter::Scope;
use crate::ids::{LinkId, NodeId};
use crate::member::Member;
use crate::outcome::{Cause, RuledOut};
use crate::rng::mix;
use crate::task::{Kind, Options};
use std::sync::Arc;

/// Which eligible nodes a task keeps off while another will do. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Spares {
    Nobody,
    /// Those that drain and, for a task that has lost a node, its owner.
    Leavers,
    /// Those that have failed it and, if any has, those that start nothing.
    Failers,
    /// Those that start nothing, or rest. A task with keys would lose its home by this.
    Sick,
}

/// Equal for tasks that are sure to have the same candidates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RouteKey {
    pub claim: Claim,
    filter: (Scope, usize),
    mapping: usize,
    drain_epoch: u32,
    spares: Spares,
    /// A hash of the nodes that have failed it.
    failed_on: u64,
}

impl RouteKey {
    #[inline]
    pub fn of(task: &Task) -> Self {
        let spares = match task.spec().target {
            _ if task.with_fallback => Spares::Nobody,
            _ if task.is_named() || task.takes_sick => Spares::Leavers,
            Target::Any | Target::Sticky(_) => Spares::Sick,
            Target::Keys(_) => Spares::Failers,
            _ => Spares::Leavers,
        };
        Self::sparing(task, spares)
    }

    /// That of the nodes which a failover policy may name.
    pub fn for_failover(task: &Task) -> Self {
        Self::sparing(task, Spares::Leavers)
    }

    #[inline]
    fn sparing(task: &Task, spares: Spares) -> Self {
        let failures = &task.history().failures;
        let failed_on = match spares >= Spares::Failers && failures.counts.failures > 0 {
            true => failures.nodes().fold(0_u64, |sum, node| sum.wrapping_add(mix(node.0))),
            false => 0,
        };
        Self {
            claim: task.claim(),
            filter: task.options.filter.identity(),
            mapping: task.options.mapping.identity(),
            drain_epoch: task.drain_epoch,
            spares,
            failed_on,
        }
    }
}

#[derive(Clone)]
pub(super) struct Route {
    key: RouteKey,
    kind: &'static Kind,
    options: Arc<Options>,
    failed_on: Vec<NodeId>,
}

#[derive(Default, PartialEq)]
pub(super) struct Candidates {
    /// By name, so that policies see the same order on every node.
    pub members: Vec<Member>,
    /// Sorted.
    pub links: Arc<[LinkId]>,
    /// Of all together.
    pub slots: usize,
}

impl Candidates {
    pub fn of(workers: &[&RemoteWorker]) -> Self {
        let mut members: Vec<_> = workers.iter().map(|worker| worker.member.clone()).collect();
        members.sort_by(|a, b| (a.name(), a.id()).cmp(&(b.name(), b.id())));
        let mut links: Vec<_> = workers.iter().map(|worker| worker.link).collect();
        links.sort_unstable();
        Self { slots: members.iter().map(Member::slots).sum(), members, links: links.into() }
    }
}

/// Whether an attempt's filter lets it go to `node`. The step that binds a task to a node and the
/// one that takes it away again both ask here: if they disagreed, placement would never end.
pub(super) fn passes_filter(
    options: &Arc<Options>,
    need: Need,
    node: &Member,
    fx: &mut Effects,
) -> Result<bool, Cause> {
    Ok(fx.admits(options, node)? || (need > Need::Credit && fx.planted(Bug::RetryIgnoresFilter)))
}

impl Route {
    pub fn of(task: &Task) -> Self {
        Self::new(task, RouteKey::of(task))
    }

    pub fn new(task: &Task, key: RouteKey) -> Self {
        let failed_on = task.history().failures.nodes().filter(|_| key.failed_on != 0).collect();
        Self { key, kind: task.kind, options: task.options.clone(), failed_on }
    }

    /// Whether its candidates change when a worker begins or ceases to rest.
    pub fn heeds_probation(&self) -> bool {
        self.key.spares == Spares::Sick
    }

    pub fn is_volatile(&self) -> bool {
        self.options.filter.is_volatile()
    }

    fn objection(
        &self,
        worker: &RemoteWorker,
        fx: &mut Effects,
    ) -> Result<Option<RuledOut>, Cause> {
        let node = &worker.member;
        let versions = node.tasks().filter(|(name, _)| *name == self.kind.name).map(|task| task.1);
        let version = versions.min_by_key(|version| version.abs_diff(self.kind.version));
        Ok(Some(match (version, worker.service) {
            _ if node.slots() == 0 => RuledOut::NoSlots,
            (None, _) => RuledOut::NotRegistered,
            (Some(other), _) if other != self.kind.version => RuledOut::OtherVersion(other),
            _ if let Some((resource, &needs)) = node.lacks(self.options.terms().needs()) => {
                RuledOut::Lacks { resource: resource.clone(), has: node.resource(resource), needs }
            }
            _ if !passes_filter(&self.options, self.key.claim.need, node, fx)? => {
                RuledOut::Filtered
            }
            _ if !fx.answers.allows(&self.options, node)? && !fx.planted(Bug::VetoIgnored) => {
                RuledOut::Vetoed
            }
            (_, Service::Released) => RuledOut::Leaving,
            (_, Service::Draining(drain_epoch)) if drain_epoch <= self.key.drain_epoch => {
                RuledOut::Leaving
            }
            (_, Service::Open | Service::Draining(_)) => return Ok(None),
        }))
    }

    /// The eligible nodes, less those that are spared while another will do.
    pub fn candidates(
        &self,
        workers: &Workers,
        probation: &Probation,
        fx: &mut Effects,
    ) -> Result<Candidates, Cause> {
        let mut eligible = Vec::new();
        let quorate = workers.len() >= fx.settings.min_members;
        for worker in workers.iter().filter(|_| quorate) {
            if self.objection(worker, fx)?.is_none() {
                eligible.push(worker);
            }
        }
        let RouteKey { spares, claim, .. } = self.key;
        let reluctance = |worker: &RemoteWorker| {
            let failures = self.failed_on.iter().filter(|node| **node == worker.member.id());
            let failures = if fx.planted(Bug::RetryReturns) { 0 } else { failures.count() };
            let is_stalled =
                worker.is_stalled && (spares == Spares::Sick || !self.failed_on.is_empty());
            let at_risk = worker.link == LinkId::LOCAL && claim.need > Need::Credit;
            (worker.service != Service::Open, is_stalled, failures, at_risk)
        };
        if spares > Spares::Nobody {
            let least = eligible.iter().map(|worker| reluctance(worker)).min();
            eligible.retain(|worker| Some(reluctance(worker)) == least);
        }
        let pair = |worker: &RemoteWorker| (claim.family.kind, worker.link);
        if self.heeds_probation() && eligible.iter().any(|it| probation.is_sound(pair(it))) {
            eligible.retain(|worker| !probation.is_resting(pair(worker)));
        }
        Ok(Candidates::of(&eligible))
    }

    /// Why a task with this route has no node.
    pub fn explain(&self, workers: &Workers, fx: &mut Effects) -> Cause {
        if workers.len() < fx.settings.min_members {
            return Cause::TooFewMembers { have: workers.len(), need: fx.settings.min_members };
        }
        let reasons = workers.iter().map(|worker| {
            Ok((worker.member.clone(), self.objection(worker, fx)?.unwrap_or(RuledOut::NotHome)))
        });
        match reasons.collect::<Result<Vec<_>, Cause>>() {
            Ok(mut reasons) => {
                reasons.sort_by(|(a, _), (b, _)| a.name().cmp(b.name()));
                Cause::NoEligibleNode(reasons)
            }
            Err(cause) => cause,
        }
    }
}
