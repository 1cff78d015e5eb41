//! What must be true in the end: work ends, nothing is left behind, and links come back.
//!
//! All of it is asked twice. The first time, faults with no end of their own are still in force,
//! since healing everything would hide a wait for a node that never returns.

use super::{Harness, Order, Power};
use crate::Promise;
use crate::plan::TaskSpec;
use std::time::Duration;
use tasklane::{Stats, TaskId};

/// The failure timeouts within which idle nodes must have let go of everything and linked up.
const SETTLING: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Forming,
    Working,
    /// Since this time.
    Settling(Duration),
    Done,
}

/// A promise that is not kept yet, what is missing, and the task concerned.
pub(super) type Pending = (Promise, String, Option<TaskId>);

impl Harness {
    /// Something has happened, or will within `ahead`, that the cluster needs time to get over.
    pub fn unsettle(&mut self, ahead: Duration) {
        self.calm = self.calm.max(self.now + ahead);
        self.traffic = (self.now, self.counts.writes, self.counts.bytes);
        if let Phase::Settling(_) = self.phase {
            self.phase = Phase::Working;
        }
    }

    pub(super) fn awake(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        let lives = self.lives.iter().enumerate().filter_map(|(node, life)| Some((node, (*life)?)));
        lives.filter(|(node, _)| self.conditions.is_awake(*node))
    }

    pub(super) fn review(
        &mut self,
        stats: &dyn Fn(usize) -> Option<Stats>,
        orders: &mut Vec<Order>,
    ) {
        let timeout = self.history.lives.iter().map(|life| life.failure_timeout).max();
        let timeout = timeout.unwrap_or(self.plan.failure_timeout);
        self.next_review =
            self.now + if self.has_begun() { timeout / 10 } else { 2 * self.plan.latency };
        if self.violation.is_none() && self.has_begun() {
            self.violation = crate::check::check_waits(&self.history, &self.rules).err();
        }
        self.check_kept_bytes(stats);
        let is_due =
            self.agenda.is_empty() && matches!(self.phase, Phase::Working | Phase::Settling(_));
        let stored = is_due.then(|| self.review_store()).flatten();
        if stored.is_some() {
            self.phase = Phase::Working;
        }
        let (pending, deadline) = match self.phase {
            _ if !self.agenda.is_empty() => return,
            Phase::Done => return,
            Phase::Forming => (self.missing_link(), SETTLING * timeout),
            Phase::Working => (
                stored.or_else(|| self.open_work(stats)),
                self.calm + self.time_limit + 3 * timeout,
            ),
            Phase::Settling(since) => {
                let longest = self.plan.tasks.iter().map(|spec| 2 * (spec.work + spec.cpu)).max();
                let pending = self
                    .leftovers(stats)
                    .or_else(|| self.missing_link())
                    .or_else(|| self.spare_connections())
                    .or_else(|| self.unlogged_failures());
                let since = since.max(self.last_hanging_call(timeout));
                (pending, since + SETTLING * timeout + longest.unwrap_or_default())
            }
        };
        match (pending, self.phase) {
            (Some((promise, what, task)), _) if self.now > deadline => {
                let waited = self.now.saturating_sub(self.calm).as_secs_f64();
                let since = if self.is_test { "fault" } else { "fault or submission" };
                self.violate(promise, format!("{waited:.1}s after the last {since}, {what}"), task);
            }
            (Some(_), _) => self.check_traffic(timeout),
            (None, Phase::Forming) => {
                self.phase = Phase::Working;
                self.begin();
                orders.push(Order::ConditionsChanged);
            }
            (None, Phase::Working) => {
                (self.phase, self.next_review) = (Phase::Settling(self.now), self.now)
            }
            (None, _) if self.conditions.active.is_empty() => self.phase = Phase::Done,
            (None, _) => {
                self.cues.clear();
                std::mem::take(&mut self.conditions.active)
                    .into_iter()
                    .for_each(|(place, _)| self.history.heal(place));
                self.unsettle(Duration::ZERO);
                orders.push(Order::ConditionsChanged);
            }
        }
    }

    /// Past its budget, a worker has kept values on disk.
    fn check_kept_bytes(&mut self, stats: &dyn Fn(usize) -> Option<Stats>) {
        let has_any = |is_it: fn(&TaskSpec) -> bool| self.plan.tasks.iter().any(is_it);
        if !has_any(|it| it.graph.is_some()) || has_any(|it| it.job.is_some()) {
            return;
        }
        let over = self.awake().find_map(|(node, life)| {
            let (held, budget) = (stats(node)?.shuffle_bytes, self.plan.nodes[node].shuffle_memory);
            (budget > 0 && held > budget as usize).then_some((held, life))
        });
        if let Some((held, life)) = over {
            let what = format!(
                "{} has {held} bytes of kept values in memory",
                self.history.life_name(life)
            );
            self.violate(Promise::MemoryIsBounded, what, None);
        }
    }

    fn unlogged_failures(&self) -> Option<Pending> {
        let (_, life) = self.awake().find(|(_, life)| self.history.lives[*life].unlogged > 0)?;
        let (name, count) = (self.history.life_name(life), self.history.lives[life].unlogged);
        Some((Promise::FailuresAreSeen, format!("{name} has not logged {count} failures"), None))
    }

    fn open_work(&self, stats: &dyn Fn(usize) -> Option<Stats>) -> Option<Pending> {
        for (node, life) in self.awake() {
            let (history, owner) = (&self.history, &self.history.lives[life]);
            let name = history.life_name(life);
            let unresolved = stats(node).is_some_and(|stats| stats.unresolved > 0);
            // A job, and its finished maps, wait for its other steps.
            let open = history.open_tasks(owner);
            if let Some(task) =
                open.min_by_key(|task| (task.is_job() || task.has_returned(), task.root.is_none()))
            {
                let state = match task
                    .attempts
                    .last()
                    .filter(|it| it.failure.is_none() && !it.handed_back)
                {
                    Some(it) if it.exited.is_some() => {
                        format!("has not been heard of since it ended on {}", it.worker)
                    }
                    Some(it) if it.entered.is_some() => format!("has not ended on {}", it.worker),
                    Some(it) => format!("has not started on {}", it.worker),
                    None => "waits for a node".into(),
                };
                let what =
                    format!("{name} still waits for {}, which {state}", history.task_name(task.id));
                return Some((Promise::ResolvesOnce, what, Some(task.id)));
            } else if unresolved || self.counts.handles[node] > 0 {
                return Some((
                    Promise::ResolvesOnce,
                    format!("a handle on {name} has no outcome"),
                    None,
                ));
            } else if owner.leave_by.is_some() {
                return Some((
                    Promise::DrainIsFree,
                    format!("{name} has not finished leaving"),
                    None,
                ));
            }
        }
        let waits = "the test has not ended, though it waits for no task: see what else it awaits";
        let what = match self.counts.test_runs {
            true => self.conditions.is_awake(0).then_some(waits),
            false => (self.counts.services > 0).then_some("a service has not exited"),
        };
        what.map(|what| (Promise::ResolvesOnce, what.into(), None))
    }

    fn leftovers(&self, stats: &dyn Fn(usize) -> Option<Stats>) -> Option<Pending> {
        self.awake().find_map(|(node, life)| {
            let (name, it) = (self.history.life_name(life), &self.history.lives[life]);
            let held = it
                .slot_holders
                .first()
                .copied()
                .or(it.waiting.first().map(|queued| queued.attempt));
            let mut dead = it
                .peers
                .iter()
                .filter(|(peer, view)| view.linked && self.history.lives[**peer].ended.is_some());
            let what = match (stats(node).filter(|stats| !stats.is_idle()), dead.next()) {
                (Some(stats), _) => {
                    let held = stats.gauges().filter(|(_, value)| *value > 0);
                    format!("{name} still holds {:?}", held.collect::<Vec<_>>())
                }
                (None, Some((peer, _))) => {
                    format!("{name} still has a link to {}", self.history.life_name(*peer))
                }
                (None, None) if let Some(table) = stats(node).and_then(|it| it.leftover) => {
                    format!("{name} still has something in {table}")
                }
                (None, None) if self.runs.bodies.get(&it.member.id()) > Some(&0) => {
                    format!("the future of a body on {name} was never dropped")
                }
                (None, None) => return None,
            };
            Some((Promise::NothingLeaks, what, held.map(|attempt| attempt.task())))
        })
    }

    fn missing_link(&self) -> Option<Pending> {
        let conditions = &self.conditions;
        let starting = |node: &usize| conditions.is_awake(*node) && self.is_starting(*node);
        if let Some(node) = (0..self.lives.len()).find(starting) {
            return Some((Promise::NothingLeaks, format!("n{node} has not started"), None));
        }
        let clear = |a, b| conditions.answers(a, b) && !conditions.is_slowed(a, b);
        let knows_all = |node| !self.plan.gossip || (conditions.is_awake(0) && clear(node, 0));
        // A twin's address leads to another node, which never dials its own address.
        let is_twin =
            |node: usize| self.plan.nodes.get(node).is_some_and(|it| it.twin_of.is_some());
        let address = |life: usize| self.history.lives[life].member.address();
        let listens =
            |life: usize| address(life).is_some() && !is_twin(self.history.lives[life].node);
        let informed =
            self.awake().filter(|(node, _)| knows_all(*node) && !self.is_stranger(*node));
        let mut pairs = informed.clone().flat_map(|a| informed.clone().map(move |b| (a, b)));
        let ((_, a), (_, b)) = pairs.find(|((a, x), (b, y))| {
            a != b
                && !self.history.peer_view(*x, *y).linked
                && clear(*a, *b)
                && (listens(*x) || listens(*y))
                && address(*x) != address(*y)
        })?;
        let what =
            format!("{} has no link to {}", self.history.life_name(a), self.history.life_name(b));
        Some((Promise::NothingLeaks, what, None))
    }

    fn spare_connections(&self) -> Option<Pending> {
        let linked = |(_, life): (_, usize)| {
            self.history.lives[life].peers.values().filter(|it| it.linked).count()
        };
        let (ends, links) = (self.counts.connections, self.awake().map(linked).sum::<usize>());
        let what = format!("nodes hold {ends} ends of connections for {links} ends of links");
        (self.conditions.active.is_empty() && ends > links).then_some((
            Promise::NothingLeaks,
            what,
            None,
        ))
    }

    /// The bound on messages: so many for each try at a task and each output it may fetch, for each pair of nodes in each
    /// heartbeat, and for each kilobyte. Users' tasks may send as much progress as they like.
    fn check_traffic(&mut self, timeout: Duration) {
        let (since, writes, bytes) = self.traffic;
        if self.is_test {
            return;
        }
        let beats =
            10 + (self.now.saturating_sub(since).as_nanos() * 10 / timeout.as_nanos()) as u64;
        let nodes =
            self.conditions.power.iter().filter(|power| **power == Power::Running).count() as u64;
        let tries: u64 = self.history.tasks.iter().map(|task| u64::from(task.retries) + 1).sum();
        let tries = tries
            + self
                .plan
                .tasks
                .iter()
                .map(|spec| u64::from(spec.records() * spec.count))
                .sum::<u64>();
        let splits = self.plan.tasks.iter().filter_map(|spec| Some(spec.job.as_ref()?.splits));
        let bound = 40 * tries * (1 + u64::from(splits.max().unwrap_or(0)))
            + 10 * beats * nodes * nodes
            + (self.counts.bytes - bytes) / 512;
        let written = self.counts.writes - writes;
        if written > bound {
            let what = format!(
                "{written} writes since the last fault or submission exceed the bound of {bound}"
            );
            self.violate(Promise::ResolvesOnce, what, None);
        }
    }
}
