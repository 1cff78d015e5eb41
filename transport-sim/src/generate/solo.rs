//! One situation at a time, on a small cluster with nothing else in its way.
//!
//! Several promises are judged only over a stretch in which no other fault or task could excuse a
//! node. A plan that draws its features one by one seldom has such a stretch.

use super::{Dice, jobs, ordinary, policies};
use crate::plan::{
    Cue, DurableSpec, Failover, GraphSpec, LimitSpec, Mapping, NodeSpec, Queue, TaskSpec, TreeSpec,
};
use crate::script::sink::Store;
use crate::{Fault, FaultPlan, When, Who};
use std::time::Duration;
use tasklane::Sink;
use tasklane::mapreduce::Phase;

type Scene = fn(&mut FaultPlan, &mut Dice, TaskSpec);

const SCENES: [Scene; 28] = [
    ordinary::locks,
    steady_parents,
    ordinary::slow_reader,
    long_task_without_stealing,
    wedged_worker,
    failing_worker,
    long_backlog,
    watched_loss,
    late_cancel,
    drain_during_a_job,
    job_between_dialers,
    lost_aggregator,
    lost_output,
    lost_keys,
    overtaking,
    mixed_demands,
    lost_keeper,
    interrupted_fetch,
    standstill,
    stubborn_holder,
    drained_values,
    urgent_batch,
    lost_thief,
    deadlock,
    stale_claimant,
    durable_limit,
    lost_submitter,
    hasty_leave,
];

const ONE_PERMIT: LimitSpec = LimitSpec { key: 0, size: 1 };

pub(super) fn plan(mut plan: FaultPlan, dice: &mut Dice) -> FaultPlan {
    plan.failure_timeout = Duration::from_secs(dice.pick(&[1, 2]));
    plan.latency = Duration::from_micros(dice.pick(&[100, 1_000, 5_000, 20_000]));
    let node = |_| NodeSpec { slots: dice.pick(&[1, 1, 2]), ..NodeSpec::default() };
    plan.nodes = (0..3).map(node).collect();
    dice.pick(&SCENES)(&mut plan, dice, TaskSpec { count: 1, ..TaskSpec::default() });
    plan
}

fn strike(plan: &mut FaultPlan, at: Duration, fault: Fault) {
    *plan = std::mem::take(plan).on(When::at(at), fault);
}

/// A node other than the owner.
fn worker(dice: &mut Dice) -> Who {
    Who::Node(dice.number(1..=2))
}

fn long_task_without_stealing(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    ordinary::long_and_short(plan, dice, spec);
    plan.nodes.iter_mut().for_each(|node| node.no_stealing = true);
}

/// They come faster than their children end.
fn steady_parents(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    ordinary::parents(plan, dice, TaskSpec { every: timeout / 50, ..spec });
    plan.tasks[0].child_work = Some(timeout / 3);
    plan.nodes[0].slots = 1;
}

fn overtaking(plan: &mut FaultPlan, dice: &mut Dice, _: TaskSpec) {
    policies::overtaking(plan, dice, Duration::ZERO);
}

fn wedged_worker(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    let (mapping, work) = (dice.pick(Mapping::BY_LOAD_OR_PLACE), dice.time(timeout, 0.0, 0.3));
    plan.tasks.push(TaskSpec { count: 40, every: timeout / 12, work, mapping, ..spec });
    let fault = Fault::wedged(worker(dice)).lasting(dice.time(timeout, 2.0, 4.0));
    strike(plan, dice.time(timeout, 0.0, 0.5), fault);
}

fn failing_worker(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    ordinary::batch(plan, dice, spec);
    strike(plan, Duration::ZERO, Fault::failing(worker(dice)).lasting(8 * timeout));
}

fn long_backlog(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    plan.nodes.iter_mut().for_each(|node| node.queue = Queue::EarliestDeadline);
    for _ in 0..3 {
        plan.tasks.push(TaskSpec {
            count: dice.number(8..=16) as u32,
            work: dice.time(timeout, 0.01, 0.1),
            timeout: Some(dice.time(timeout, 1.0, 20.0)),
            priority: dice.pick(&[0, 0, 1]),
            ..spec.clone()
        });
    }
}

fn late_cancel(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    let (work, cancel_after) = (dice.time(timeout, 2.0, 4.0), Some(dice.time(timeout, 0.1, 0.8)));
    plan.tasks.push(TaskSpec { count: dice.number(2..=6) as u32, work, cancel_after, ..spec });
}

/// A mapping policy counts the attempts that are lost with a node.
fn watched_loss(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (timeout, count) = (plan.failure_timeout, dice.number(6..=16) as u32);
    let (mapping, failover) = (Mapping::Choosy, Failover::Remap(3));
    plan.tasks.push(TaskSpec { count, work: timeout / 4, mapping, failover, ..spec });
    strike(plan, dice.time(timeout, 0.0, 0.4), Fault::crash(worker(dice)).lasting(timeout));
}

fn add_job(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    let TaskSpec { job, work, .. } = jobs::job(dice, timeout, timeout);
    plan.tasks.push(TaskSpec { job, work, ..spec });
}

fn drain_during_a_job(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    add_job(plan, dice, spec);
    let grace = dice.time(plan.failure_timeout, 1.0, 10.0);
    let when = When::step_finished(Phase::Map, 1);
    *plan = std::mem::take(plan).on(when, Fault::leave(Who::Worker, grace));
    plan.nodes[0].slots = 0;
}

/// Two workers have no link to each other, so the owner relays their outputs.
fn job_between_dialers(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    add_job(plan, dice, spec);
    plan.nodes[1..].iter_mut().for_each(|node| node.dial_only = true);
}

/// A map whose output differs from run to run is lost after some reduces have read it.
fn lost_output(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    add_job(plan, dice, TaskSpec { failover: Failover::Remap(6), ..spec });
    let job = plan.tasks[0].job.as_mut().expect("it was just added");
    (job.unstable, job.splits, job.keys, job.partitions) = (true, 6, 16, 12);
    let when = When::step_finished(Phase::Reduce, dice.number(3..=6) as u32);
    *plan = std::mem::take(plan).on(when, Fault::crash(worker(dice)));
}

/// The keys of a lost node scatter over the others.
fn lost_keys(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    // A task that was lost keeps off its owner, so it takes two more nodes to scatter.
    plan.nodes.push(NodeSpec { slots: 1, ..NodeSpec::default() });
    plan.tasks.push(TaskSpec { keys: 40, work: timeout / 2, failover: Failover::Remap(3), ..spec });
    strike(plan, dice.time(timeout, 0.1, 0.4), Fault::crash(worker(dice)));
}

/// It is lost after its last record, just before it is closed.
fn lost_aggregator(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    let mut aggregator = jobs::aggregator(dice, timeout, timeout).aggregator;
    if let Some(it) = &mut aggregator {
        (it.records, it.batch, it.pinned, it.bad_sink) = (10, 1, dice.chance(0.4), false);
        it.producers = 1;
    }
    let (every, work, failover) = (timeout / 10, timeout / 200, Failover::Remap(6));
    plan.latency = Duration::from_millis(1);
    plan.tasks.push(TaskSpec { aggregator, every, work, failover, ..spec });
    plan.nodes[0].slots = 0;
    let fault = dice.pick(&[Fault::crash, Fault::pause])(Who::Worker);
    strike(plan, dice.time(timeout, 0.85, 0.9), fault.lasting(dice.time(timeout, 1.5, 4.0)));
    let step = plan.faults.last_mut().expect("it was just added");
    (step.on, step.task) = (Some(Cue::Started), Some(Store::NAME.into()));
}

/// A task that needs all of a node's GPUs comes among many that need one.
fn mixed_demands(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let work = dice.time(plan.failure_timeout, 0.1, 0.3);
    (plan.nodes[1].slots, plan.nodes[1].gpus) = (4, 2);
    plan.tasks.push(TaskSpec { count: 12, every: work / 3, work, gpus: 1, ..spec.clone() });
    plan.tasks.push(TaskSpec { at: 2 * work, work, gpus: 2, ..spec });
}

/// The workers leave in turn while all permits of a limit are held, and one may be their keeper.
fn lost_keeper(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (timeout, limit) = (plan.failure_timeout, Some(ONE_PERMIT));
    plan.tasks.push(TaskSpec { count: 5, work: timeout, limit, ..spec });
    for (node, earliest) in [(1, 0.2), (2, 2.2)] {
        let at = dice.time(timeout, earliest, earliest + 0.5);
        strike(plan, at, Fault::leave(Who::Node(node), 10 * timeout));
    }
}

/// A value's holder is lost while the owner has fetched only a part of it.
fn interrupted_fetch(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let graph = Some(GraphSpec { steps: 1, fan: 0, shape: 0, bad_step: false });
    plan.tasks.push(TaskSpec { graph, result_size: 900_000, failover: Failover::Remap(3), ..spec });
    plan.nodes[0].slots = 0;
    for node in 1..=2 {
        strike(plan, Duration::ZERO, Fault::slow(Who::Node(0), Who::Node(node), 1_000_000));
    }
    strike(plan, dice.time(Duration::from_secs(1), 0.3, 0.7), Fault::crash(Who::Worker));
    plan.faults.last_mut().expect("it was just added").on = Some(Cue::Started);
}

/// Parents that want a lock fill the slots, while its holder wants one to go on in.
fn standstill(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (count, work) = (dice.number(12..=24) as u32, dice.time(plan.failure_timeout, 0.01, 0.05));
    let prelude = dice.number(1..=3) as u8;
    plan.tasks.push(TaskSpec { count, work, children: 1, locks: true, prelude, ..spec });
}

/// The holder of a permit is told to stop, and cannot.
fn stubborn_holder(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let work = dice.time(plan.failure_timeout, 0.3, 1.0);
    let limit = Some(LimitSpec { key: 0, size: dice.pick(&[1, 2]) });
    let attempt_timeout = Some(dice.time(work, 0.3, 0.6));
    plan.tasks.push(TaskSpec { count: 4, work, blocking: true, attempt_timeout, limit, ..spec });
}

/// A node leaves while it holds values that later steps will read.
fn drained_values(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (timeout, shape) = (plan.failure_timeout, dice.number(0..=255) as u8);
    let graph = Some(GraphSpec { steps: 10, fan: dice.pick(&[2, 4]), shape, bad_step: false });
    plan.tasks.push(TaskSpec { graph, work: timeout / 4, result_size: 40_000, ..spec });
    plan.nodes[0].slots = 0;
    strike(plan, dice.time(timeout, 0.3, 0.8), Fault::leave(worker(dice), 10 * timeout));
}

/// A batch reaches a worker that has a less urgent one on its ready list.
fn urgent_batch(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (work, at) =
        (Duration::from_micros(500), Duration::from_millis(dice.number(10..=60) as u64));
    plan.latency = Duration::from_micros(dice.pick(&[100, 1_000]));
    plan.nodes.truncate(2);
    plan.nodes[0].slots = 0;
    plan.tasks.push(TaskSpec { count: 2, map: 150, work, ..spec.clone() });
    plan.tasks.push(TaskSpec { map: 60, work, at, priority: 1, ..spec });
}

/// A thief dies while it runs some forks.
fn lost_thief(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (timeout, tree) =
        (plan.failure_timeout, Some(TreeSpec { leaves: 60, ..TreeSpec::default() }));
    let (work, failover) = (dice.time(timeout, 0.05, 0.15), Failover::Remap(3));
    plan.tasks.push(TaskSpec { tree, work, failover, ..spec });
    strike(plan, dice.time(timeout, 0.4, 0.8), Fault::crash(worker(dice)));
}

/// Children want the one permit that their parents hold.
fn deadlock(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (count, work) = (dice.number(2..=4) as u32, dice.time(plan.failure_timeout, 0.01, 0.1));
    let (limit, child_limit) = (Some(ONE_PERMIT), Some(ONE_PERMIT));
    plan.tasks.push(TaskSpec { count, work, children: 1, limit, child_limit, ..spec });
}

/// Gives each node the store, and adds these as durable tasks.
fn add_durable(plan: &mut FaultPlan, spec: TaskSpec) {
    plan.nodes.iter_mut().for_each(|node| node.store = true);
    plan.tasks.push(TaskSpec { durable: Some(DurableSpec::default()), ..spec });
}

/// A claimant comes back with a result, while its successor is at the same task.
fn stale_claimant(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let second = Duration::from_secs(1);
    let work = dice.time(second, 6.0, 8.0);
    plan.nodes.iter_mut().for_each(|node| node.slots = 2);
    add_durable(plan, TaskSpec { count: 3, work, ..spec });
    let pause = Fault::pause(Who::Node(0)).lasting(dice.time(second, 9.0, 11.0));
    strike(plan, dice.time(work, 0.1, 0.9), pause);
}

fn durable_limit(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let work = dice.time(plan.failure_timeout, 0.1, 0.3);
    add_durable(plan, TaskSpec { count: 6, work, limit: Some(ONE_PERMIT), ..spec });
}

/// A submitter dies while the store is down.
fn lost_submitter(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (timeout, work) = (plan.failure_timeout, dice.time(plan.failure_timeout, 0.1, 0.3));
    add_durable(plan, TaskSpec { count: 6, at: timeout / 5, every: timeout / 20, work, ..spec });
    strike(plan, dice.time(timeout, 0.1, 0.2), Fault::store_outage().lasting(timeout));
    strike(plan, dice.time(timeout, 0.5, 0.9), Fault::crash(Who::Node(0)).lasting(timeout));
}

/// A node's grace period ends while it runs durable tasks.
fn hasty_leave(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    add_durable(plan, TaskSpec { count: 4, work: dice.time(timeout, 1.0, 2.0), ..spec });
    let leave = Fault::leave(worker(dice), dice.time(timeout, 0.0, 0.2));
    // It comes back, as a durable task waits for ever for a resource that only this node has.
    strike(plan, dice.time(timeout, 0.3, 0.6), leave.lasting(2 * timeout));
}
