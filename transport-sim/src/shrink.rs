//! Makes a failing plan smaller for as long as it breaks the same promise.

use crate::plan::{
    AggregatorSpec, DurableSpec, GraphSpec, JobSpec, NodeSpec, Owner, TaskSpec, TreeSpec, Where,
};
use crate::{Failure, FaultPlan, Run, Who};
use std::ops::Range;
use std::time::Duration;

/// Taking anything out shifts every later random draw, and with it the race that mattered. So a
/// smaller plan gets this many seeds to show it again.
const SEEDS_PER_REMOVAL: u64 = 4;
const MAX_RUNS: usize = 4000;

struct Shrinker<R> {
    best: Failure,
    run: R,
    runs: usize,
}

pub(crate) fn shrink(failure: Failure, run: impl FnMut(&FaultPlan) -> Option<Run>) -> Failure {
    let mut shrinker = Shrinker { best: failure, run, runs: 0 };
    loop {
        let before = shrinker.best.plan.clone();
        shrinker.remove(|plan| plan.faults.len(), |plan, range| drop(plan.faults.drain(range)));
        shrinker.remove(|plan| plan.tasks.len(), |plan, range| drop(plan.tasks.drain(range)));
        shrinker.pin_faults();
        shrinker.fewer_tasks();
        for node in (1..shrinker.best.plan.nodes.len()).rev() {
            shrinker.attempt(SEEDS_PER_REMOVAL, |plan| remove_node(plan, node));
        }
        shrinker.simplify();
        if shrinker.best.plan == before {
            return shrinker.best;
        }
    }
}

impl<R: FnMut(&FaultPlan) -> Option<Run>> Shrinker<R> {
    fn attempt(&mut self, seeds: u64, change: impl FnOnce(&mut FaultPlan)) -> bool {
        let mut plan = self.best.plan.clone();
        change(&mut plan);
        if plan == self.best.plan || strands_durable_tasks(&plan) {
            return false;
        }
        for _ in 0..seeds.min((MAX_RUNS - self.runs) as u64) {
            self.runs += 1;
            let failure = (self.run)(&plan).and_then(|run| Failure::of(plan.clone(), run));
            if let Some(failure) =
                failure.filter(|it| it.violation.promise == self.best.violation.promise)
            {
                self.best = Failure { seed: self.best.seed, ..failure };
                return true;
            }
            plan.seed = plan.seed.wrapping_add(1);
        }
        false
    }

    /// Takes out all the items of a list, then halves, then quarters, down to single ones.
    fn remove(&mut self, len: fn(&FaultPlan) -> usize, drain: fn(&mut FaultPlan, Range<usize>)) {
        let mut size = len(&self.best.plan).next_power_of_two();
        while size > 0 {
            let mut end = len(&self.best.plan);
            while end > 0 {
                let start = end.saturating_sub(size);
                self.attempt(if size == 1 { SEEDS_PER_REMOVAL } else { 1 }, |plan| {
                    drain(plan, start..end)
                });
                end = start;
            }
            size /= 2;
        }
    }

    /// A fault that waits for the fortieth start needs forty tasks. An earlier start may do, or the
    /// time and the nodes that it came to.
    fn pin_faults(&mut self) {
        for place in 0..self.best.plan.faults.len() {
            let step = self.best.plan.faults[place].clone();
            if step.nth == 1
                || self.attempt(1, |plan| plan.faults[place].nth = 1)
                || self.best.plan.tasks.is_empty()
            {
                continue;
            }
            let alike = |it: &&crate::FaultRecord| {
                it.fault.kind() == (&step.fault).into() && it.fault.lasting == step.lasting
            };
            let Some(struck) = self.best.history.faults.iter().find(alike).cloned() else {
                continue;
            };
            self.attempt(1, |plan| {
                let step = &mut plan.faults[place];
                (step.on, step.task, step.nth) = (None, None, 1);
                (step.after, step.fault) = (
                    Duration::from_micros(struck.began.as_micros() as u64 + 1),
                    struck.fault.action,
                );
            });
        }
    }

    fn fewer_tasks(&mut self) {
        for group in 0..self.best.plan.tasks.len() {
            let keep = |plan: &mut FaultPlan, fewer: fn(u32) -> u32, later: bool| {
                let spec = &mut plan.tasks[group];
                let count = fewer(spec.count).max(1).min(spec.count);
                spec.at += spec.every * if later { spec.count - count } else { 0 };
                spec.count = count;
            };
            for fewer in
                [|count| count / 2, |count: u32| count.saturating_sub(1)] as [fn(u32) -> u32; 2]
            {
                while [false, true]
                    .into_iter()
                    .any(|later| self.attempt(1, |plan| keep(plan, fewer, later)))
                {}
            }
        }
    }

    /// Makes each change to each group's job, tree or aggregator, for as long as that helps.
    fn simplify_parts<P>(
        &mut self,
        part: fn(&mut TaskSpec) -> &mut Option<P>,
        changes: &[fn(&mut P)],
    ) {
        for place in 0..self.best.plan.tasks.len() {
            for change in changes {
                while self
                    .attempt(2, |plan| part(&mut plan.tasks[place]).iter_mut().for_each(change))
                {
                }
            }
        }
    }

    fn simplify_jobs(&mut self) {
        self.simplify_parts::<JobSpec>(
            |spec| &mut spec.job,
            &[
                |job| job.splits -= u8::from(job.splits > 1),
                |job| job.keys -= u8::from(job.keys > 1),
                |job| job.partitions -= u8::from(job.partitions > 1),
                |job| job.by_key = false,
                |job| job.combine = false,
                |job| job.unstable = false,
                |job| job.bad_reducer = false,
            ],
        );
        self.simplify_parts::<DurableSpec>(
            |spec| &mut spec.durable,
            &[
                |it| it.ids = 0,
                |it| it.delay = Duration::ZERO,
                |it| it.twice = false,
                |it| it.retried = false,
                |it| it.overlaps = false,
                |it| it.chained = false,
            ],
        );
        self.simplify_parts::<GraphSpec>(
            |spec| &mut spec.graph,
            &[
                |it| it.steps -= u8::from(it.steps > 1),
                |it| it.fan = 0,
                |it| it.shape = 0,
                |it| it.bad_step = false,
            ],
        );
        self.simplify_parts::<TreeSpec>(
            |spec| &mut spec.tree,
            &[
                |tree| tree.leaves = tree.leaves.div_ceil(2),
                |tree| tree.skew = 0,
                |tree| tree.keyed = false,
                |tree| tree.bad_leaf = false,
            ],
        );
        self.simplify_parts::<AggregatorSpec>(
            |spec| &mut spec.aggregator,
            &[
                |it| it.producers -= u8::from(it.producers > 1),
                |it| it.records = it.records.div_ceil(2),
                |it| it.partitions = 0,
                |it| it.batch = 0,
                |it| it.aggregators = 0,
                |it| it.pinned = false,
                |it| it.moves = false,
                |it| it.bad_sink = false,
            ],
        );
    }

    /// Puts each setting back to its default.
    fn simplify(&mut self) {
        macro_rules! reset {
            ($list:ident: $kind:ty, $($field:ident),*) => {
                for place in 0..self.best.plan.$list.len() {
                    $(self.attempt(1, |plan| plan.$list[place].$field = <$kind>::default().$field);)*
                }
            };
        }
        reset!(tasks: TaskSpec, ends, map, resumes, children, checkpoint, keys, broadcast, size, result_size, filter, mapping);
        reset!(tasks: TaskSpec, backoff, stealable, failover, priority, blocking, recovers_after, every, work, at, owner);
        reset!(tasks: TaskSpec, cpu, child_work, child_filter, prelude, locks, waits_blocking, read_after, tenant, second_after);
        reset!(tasks: TaskSpec, gpus, slotless, limit, rate, after, child_gpus, child_limit);
        for place in 0..self.best.plan.tasks.len() {
            // A task that hangs needs its limit.
            if self.best.plan.tasks[place].ends != crate::plan::Ending::Hang {
                self.attempt(1, |plan| plan.tasks[place].timeout = None);
                self.attempt(1, |plan| plan.tasks[place].attempt_timeout = None);
                self.attempt(1, |plan| plan.tasks[place].cancel_after = None);
            }
        }
        reset!(nodes: NodeSpec, site, rack, labelled, queue, dial_only, unregistered, min_members, shuffle_memory, aggregator_memory, no_stealing);
        reset!(nodes: NodeSpec, max_tasks, max_payload, build, reused, twin_of);
        reset!(nodes: NodeSpec, max_task_bytes, worker_memory, cores, bandwidth, permits, gpus, max_slotless);
        self.simplify_jobs();
        for place in 0..self.best.plan.nodes.len() {
            self.attempt(1, |plan| plan.nodes[place].slots = plan.nodes[place].slots.min(1));
        }
        for place in 0..self.best.plan.faults.len() {
            self.attempt(1, |plan| plan.faults[place].after = Duration::ZERO);
        }
        self.attempt(1, |plan| plan.gossip = plan.nodes.iter().any(|it| it.reused));
    }
}

/// A durable task waits for a worker for ever, which would pass for any failure to end.
fn strands_durable_tasks(plan: &FaultPlan) -> bool {
    let may_run = |spec: &TaskSpec, node: &NodeSpec| {
        node.slots > 0
            && node.gpus >= spec.gpus
            && (node.labelled || spec.filter != Where::Labelled)
    };
    let mut durable = plan.tasks.iter().filter(|spec| spec.durable.is_some());
    durable.any(|spec| !plan.nodes.iter().any(|node| may_run(spec, node)))
}

/// Takes a node out with its tasks and faults, and renumbers those after it.
fn remove_node(plan: &mut FaultPlan, node: usize) {
    plan.nodes.remove(node);
    for spec in &mut plan.nodes {
        let original = spec.twin_of.filter(|it| it.0 != node);
        spec.twin_of = original.map(|it| Owner(it.0 - usize::from(it.0 > node)));
    }
    plan.tasks.retain(|spec| spec.owner.0 != node);
    plan.tasks.iter_mut().for_each(|spec| spec.owner.0 -= usize::from(spec.owner.0 > node));
    plan.faults.retain_mut(|step| {
        if let crate::plan::Action::Partition(side) = &mut step.fault {
            side.retain(|who| *who != Who::Node(node));
        }
        let is_empty = step.fault == crate::plan::Action::Partition(Vec::new());
        let targets = step.fault.targets();
        let stays = !is_empty && !targets.iter().any(|who| **who == Who::Node(node));
        for who in targets {
            if let Who::Node(number) = who {
                *number -= usize::from(*number > node);
            }
        }
        stays
    });
}
