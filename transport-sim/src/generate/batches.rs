//! Maps of many small tasks, which travel as batches until something happens to one of them.

use super::Dice;
use crate::FaultPlan;
use crate::plan::{Ending, Failover, Owner, TaskSpec, Where};
use std::time::Duration;

/// Adds some that overlap, at several priorities.
pub(super) fn add(plan: &mut FaultPlan, dice: &mut Dice, span: Duration) {
    let (timeout, start) = (plan.failure_timeout, dice.time(span, 0.0, 0.6));
    for _ in 0..dice.number(2..=4) {
        let mut spec = TaskSpec {
            owner: Owner(if dice.chance(0.7) { 0 } else { dice.number(0..=plan.nodes.len() - 1) }),
            count: dice.number(1..=2) as u32,
            map: dice.pick(&[20, 60, 150]),
            at: start + Duration::from_millis(dice.pick(&[0, 3, 10, 30, 100])),
            work: Duration::from_micros(dice.pick(&[0, 100, 500, 500, 3_000, 20_000])),
            priority: dice.number(0..=2) as i32,
            ..TaskSpec::default()
        };
        if dice.chance(0.6) {
            spec.failover = Failover::Remap(dice.number(1..=3) as u32);
        }
        match dice.number(0..=11) {
            0 | 1 => spec.cancel_after = Some(Duration::from_millis(dice.pick(&[1, 5, 20, 80]))),
            2 => spec.ends = dice.pick(&[Ending::Error, Ending::Panic]),
            3 => (spec.size, spec.result_size) = dice.pick(&[(1_500, 0), (0, 1_500), (0, 3_000)]),
            4 => (spec.map, spec.children) = (20, 1),
            5 => (spec.map, spec.work) = (20, dice.time(timeout, 0.05, 0.3)),
            _ => {}
        }
        plan.tasks.push(spec);
    }
}

/// Adds so many single submissions of a quick task that some wait for their driver's next turn.
pub(super) fn add_flood(plan: &mut FaultPlan, dice: &mut Dice) {
    let start = plan.tasks.iter().map(|spec| spec.at).min().unwrap_or_default();
    let failover = dice.pick(&[Failover::default(), Failover::Remap(2)]);
    let every = Duration::from_micros(dice.pick(&[50, 100]));
    // On its owner, such a task would end at once.
    let filter = Where::DifferentMachine;
    plan.tasks.push(TaskSpec {
        count: 6_000,
        at: start,
        every,
        failover,
        filter,
        ..TaskSpec::default()
    });
}
