//! Which nodes can take a task, and what rules out the others.

use super::attempts::{RemoteWorker, Service, Workers};
use super::backlog::Need;
use super::task::Task;
use crate::bug::Bug;
use crate::effects::Effects;
use crate::filter::Scope;
use crate::ids::LinkId;
use crate::member::Member;
use crate::outcome::{Cause, RuledOut};
use crate::task::{Kind, Options};
use std::sync::Arc;

/// Equal for tasks that are sure to have the same candidates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RouteKey {
    kind: usize,
    filter: (Scope, usize),
    mapping: usize,
    drain_epoch: u32,
    with_fallback: bool,
    pub need: Need,
}

impl RouteKey {
    pub fn of(task: &Task) -> Self {
        Self {
            kind: std::ptr::from_ref(task.kind).addr(),
            filter: task.options.filter.identity(),
            mapping: task.options.mapping.identity(),
            drain_epoch: task.drain_epoch,
            with_fallback: task.with_fallback,
            need: task.need(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Route {
    key: RouteKey,
    kind: &'static Kind,
    options: Arc<Options>,
}

#[derive(Default, PartialEq)]
pub(super) struct Candidates {
    /// By name, so that policies see the same order on every node.
    pub members: Vec<Member>,
    /// Sorted.
    pub links: Arc<[LinkId]>,
}

impl Candidates {
    pub fn of(workers: &[&RemoteWorker]) -> Self {
        let mut members: Vec<_> = workers.iter().map(|worker| worker.member.clone()).collect();
        members.sort_by(|a, b| (a.name(), a.id()).cmp(&(b.name(), b.id())));
        let mut links: Vec<_> = workers.iter().map(|worker| worker.link).collect();
        links.sort_unstable();
        Self { members, links: links.into() }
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
        Self { key: RouteKey::of(task), kind: task.kind, options: task.options.clone() }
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
            _ if !passes_filter(&self.options, self.key.need, node, fx)? => RuledOut::Filtered,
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

    /// The eligible nodes, less those that are spared while another will do: any that is draining,
    /// and for a task that has lost a node, its owner.
    pub fn candidates(&self, workers: &Workers, fx: &mut Effects) -> Result<Candidates, Cause> {
        let mut eligible = Vec::new();
        let quorate = workers.len() >= fx.settings.min_members;
        for worker in workers.iter().filter(|_| quorate) {
            if self.objection(worker, fx)?.is_none() {
                eligible.push(worker);
            }
        }
        let reluctance = |worker: &RemoteWorker| {
            let at_risk = worker.link == LinkId::LOCAL && self.key.need > Need::Credit;
            (worker.service != Service::Open, at_risk)
        };
        if !self.key.with_fallback {
            let least = eligible.iter().map(|worker| reluctance(worker)).min();
            eligible.retain(|worker| Some(reluctance(worker)) == least);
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
