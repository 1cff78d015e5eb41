//! What goes wrong on a day when nothing crashes: sick nodes, nested tasks and slow readers.

use super::{Dice, Faults, Targets};
use crate::FaultPlan;
use crate::plan::{Failover, Mapping, Owner, TaskSpec};
use std::time::Duration;

type Scene = fn(&mut FaultPlan, &mut Dice, TaskSpec);

/// Adds each of several scenes with these `odds`.
pub(super) fn add(plan: &mut FaultPlan, dice: &mut Dice, targets: &Targets, odds: f64) {
    let scenes: [Scene; _] =
        [long_and_short, batch, locks, parents, urgent_tree, slow_reader, large_tasks, scarcity];
    for scene in scenes {
        if dice.chance(odds) {
            let owner =
                Owner(if dice.chance(0.6) { 0 } else { dice.number(0..=targets.nodes - 1) });
            let at = dice.time(targets.span, 0.0, 0.5);
            scene(plan, dice, TaskSpec { count: 1, owner, at, ..TaskSpec::default() });
        }
    }
    if dice.chance(2.0 * odds) {
        plan.faults.extend(Faults::sick().count(1..=3).draw(dice, targets));
    }
}

fn failover(dice: &mut Dice) -> Failover {
    dice.pick(&[Failover::Never, Failover::Remap(3), Failover::RandomNode(2)])
}

pub(super) fn long_and_short(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let timeout = plan.failure_timeout;
    let mapping = dice.pick(&[Mapping::LeastLoaded, Mapping::RoundRobin, Mapping::Random]);
    let (count, work) = (dice.number(1..=4) as u32, dice.time(timeout, 1.5, 4.0));
    plan.tasks.push(TaskSpec { count, work, ..spec.clone() });
    let (count, every) = (dice.number(5..=30) as u32, dice.time(timeout, 0.0, 0.1));
    plan.tasks.push(TaskSpec { count, every, mapping, failover: failover(dice), ..spec });
    if dice.chance(0.3) {
        plan.nodes.iter_mut().for_each(|node| node.no_stealing = true);
    }
}

/// Enough equal tasks that a node which fails them at once could swallow most.
pub(super) fn batch(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (count, work) = (dice.number(40..=120) as u32, dice.time(plan.failure_timeout, 0.05, 0.3));
    let attempt_timeout = dice.chance(0.3).then_some(2 * work);
    plan.tasks.push(TaskSpec { count, work, attempt_timeout, failover: failover(dice), ..spec });
}

pub(super) fn locks(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (count, children) = (dice.number(2..=24) as u32, dice.number(1..=2) as u8);
    let (work, locks) = (dice.time(plan.failure_timeout, 0.0, 0.05), dice.chance(0.7));
    let waits_blocking = !locks || dice.chance(0.3);
    if locks && dice.chance(0.5) {
        let prelude = dice.number(1..=4) as u8;
        plan.tasks.push(TaskSpec { count, work, children, locks, prelude, ..spec.clone() });
    }
    plan.tasks.push(TaskSpec { count, work, children, locks, waits_blocking, ..spec });
    plan.nodes.iter_mut().for_each(|node| node.permits = dice.number(1..=2) as u8);
}

/// Their children may run on few nodes, so parents start faster than they end.
pub(super) fn parents(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let (count, child_work) =
        (dice.number(40..=100) as u32, Some(dice.time(plan.failure_timeout, 0.05, 0.2)));
    let (near, far) = (crate::plan::Where::SameMachine, crate::plan::Where::DifferentMachine);
    plan.tasks.push(TaskSpec {
        count,
        children: 1,
        child_work,
        filter: near,
        child_filter: far,
        ..spec
    });
}

fn urgent_tree(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let work = dice.time(plan.failure_timeout, 0.05, 0.2);
    plan.tasks.push(TaskSpec {
        count: dice.number(10..=40) as u32,
        work,
        priority: -3,
        ..spec.clone()
    });
    let (children, at) = (dice.number(1..=3) as u8, spec.at + work / 2);
    plan.tasks.push(TaskSpec {
        at,
        children,
        priority: 9,
        result_size: dice.pick(&[0, 4_000]),
        ..spec
    });
}

pub(super) fn slow_reader(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let read_after = Some(dice.time(plan.failure_timeout, 1.0, 3.0));
    let (count, work) = (dice.number(20..=60) as u32, dice.time(plan.failure_timeout, 0.0, 0.05));
    plan.nodes[spec.owner.0].max_task_bytes = dice.pick(&[20_000, 60_000]);
    plan.tasks.push(TaskSpec { count, work, result_size: 5_000, read_after, ..spec });
}

/// Every node sends large tasks at once.
fn large_tasks(plan: &mut FaultPlan, dice: &mut Dice, spec: TaskSpec) {
    let work = dice.time(plan.failure_timeout, 0.02, 0.1);
    for owner in (0..plan.nodes.len()).map(Owner) {
        let (count, priority) = (dice.number(4..=12) as u32, dice.number(0..=2) as i32);
        let result_size = dice.pick(&[0, 20_000]);
        plan.tasks.push(TaskSpec {
            owner,
            count,
            work,
            priority,
            size: 20_000,
            result_size,
            ..spec.clone()
        });
        plan.nodes[owner.0].worker_memory = dice.pick(&[1_024, 30_000]);
    }
}

/// Bodies share few cores, and some links carry little.
fn scarcity(plan: &mut FaultPlan, dice: &mut Dice, _: TaskSpec) {
    let bandwidth = (2e6 / plan.failure_timeout.as_secs_f64()) as u32;
    for node in &mut plan.nodes {
        node.cores = dice.number(1..=2) as u8;
        node.bandwidth = if dice.chance(0.3) { bandwidth } else { 0 };
    }
    for spec in &mut plan.tasks {
        spec.cpu = Duration::from_millis(dice.pick(&[0, 1, 20]));
    }
}
