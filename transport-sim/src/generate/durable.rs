//! Durable tasks and schedules, while nodes die one by one or all at once, or are all replaced, and
//! while the store fails.

use super::{Dice, Faults, Targets};
use crate::plan::{DurableSpec, Ending, Failover, NodeSpec, Owner, TaskSpec, Where};
use crate::{Fault, FaultKind, FaultPlan, When, Who};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

pub(super) fn plan(mut plan: FaultPlan, dice: &mut Dice, nodes: Option<usize>) -> FaultPlan {
    let timeout = Duration::from_secs(dice.pick(&[1, 1, 2]));
    plan.failure_timeout = timeout;
    plan.latency = Duration::from_micros(dice.pick(&[100, 1_000, 5_000, 20_000]));
    let count = nodes.unwrap_or(dice.number(2..=4));
    plan.nodes.extend((0..count).map(|node| NodeSpec {
        slots: if node == 0 && count > 1 && dice.chance(0.4) { 0 } else { dice.pick(&[1, 2, 4]) },
        store: node == 0 || dice.chance(0.7),
        labelled: node + 1 == count || dice.chance(0.3),
        ..NodeSpec::default()
    }));
    let (span, way) = (dice.time(timeout, 1.0, 4.0), dice.number(0..=10));
    let owners: Vec<_> = (0..count).filter(|node| plan.nodes[*node].store).map(Owner).collect();
    for _ in 0..dice.number(2..=6) {
        // A task that kills its hosts would excuse whatever a leave or the store's fault had cost.
        let spec = group(dice, timeout, span, way > 3);
        plan.tasks.push(TaskSpec { owner: dice.pick(&owners), ..spec });
    }
    let attempts = plan.task_count();
    let targets = Targets {
        nodes: count,
        span,
        attempts,
        failure_timeout: timeout,
        steps: 0,
        has_wall_clock: false,
        has_store: true,
    };
    let of_store = Faults::only([FaultKind::Store]).count(1..=3);
    match way {
        0 | 1 if nodes.is_none() => {
            return replace_all(plan, dice, span, |dice, node| {
                let most = dice.pick(&[0.1, 10.0, 10.0]);
                Fault::leave(node, dice.time(timeout, 0.0, most))
            });
        }
        2 | 3 => {}
        4 if nodes.is_none() => {
            let kill = dice.pick(&[Fault::crash, Fault::power_loss]);
            plan = replace_all(plan, dice, span, |_, node| kill(node));
        }
        5 => {
            let at = When::at(dice.time(span, 0.1, 1.0));
            for node in (0..count).map(Who::Node) {
                plan =
                    plan.on(at.clone(), Fault::crash(node).lasting(dice.time(timeout, 0.0, 3.0)));
            }
        }
        // A claimant is paused for longer than its lease.
        6 => {
            let (work, durable) = (dice.time(SECOND, 2.5, 4.0), Some(DurableSpec::default()));
            plan.tasks.push(TaskSpec { count: 2, work, durable, ..TaskSpec::default() });
            let pause = Fault::pause(Who::Node(0)).lasting(dice.time(SECOND, 7.5, 10.0));
            plan = plan.on(When::at(dice.time(work, 0.1, 0.9)), pause);
        }
        _ => {
            let faults =
                if dice.chance(0.3) { Faults::all().and(Faults::sick()) } else { Faults::all() };
            plan.faults = faults.draw(dice, &targets);
            // Every task has a node to run on in the end. Some faults outlast a session's lease.
            for step in &mut plan.faults {
                use FaultKind::{Blip, Join, Reset, Restart, Store};
                let has_own_end =
                    matches!((&step.fault).into(), Blip | Join | Reset | Restart | Store);
                if !has_own_end && (step.lasting.is_none() || dice.chance(0.2)) {
                    step.lasting = Some(dice.time(SECOND, 7.0, 10.0));
                }
            }
        }
    }
    if way < 4 || dice.chance(0.5) {
        plan.faults.extend(of_store.draw(dice, &targets));
    }
    plan
}

/// Each node has a successor of another name, which starts a little before or after it ends.
fn replace_all(
    mut plan: FaultPlan,
    dice: &mut Dice,
    span: Duration,
    end: impl Fn(&mut Dice, Who) -> Fault,
) -> FaultPlan {
    let (count, first, apart) = (
        plan.nodes.len(),
        dice.time(span, 0.1, 0.8),
        dice.pick(&[0, 0, 1]) * dice.time(span, 0.0, 0.3),
    );
    plan.nodes.extend_from_within(..);
    for node in 0..count {
        let at = first + apart * node as u32;
        let joins = (at + dice.time(span, 0.0, 0.4)).saturating_sub(span / 5);
        plan = plan
            .on(When::at(at), end(dice, Who::Node(node)))
            .on(When::at(joins), Fault::join(count + node));
    }
    plan
}

fn group(dice: &mut Dice, timeout: Duration, span: Duration, may_crash: bool) -> TaskSpec {
    let mut spec = TaskSpec {
        count: dice.number(1..=10) as u32,
        at: dice.time(span, 0.0, 0.6),
        ..TaskSpec::default()
    };
    let longest = dice.pick(&[0.0, 0.1, 0.5, 2.0]);
    spec.work = dice.time(timeout, 0.0, longest);
    spec.every = dice.pick(&[0, 1]) * dice.time(span / spec.count, 0.0, 0.8);
    if dice.chance(0.1) {
        return spec;
    }
    spec.priority = dice.pick(&[0, 0, 0, -1, 2]);
    spec.checkpoint = dice.chance(0.3);
    spec.filter = if dice.chance(0.15) { Where::Labelled } else { Where::All };
    if dice.chance(0.4) {
        (spec.failover, spec.backoff) =
            (Failover::Remap(dice.pick(&[1, 3])), Some(dice.time(timeout, 0.0, 0.3)));
    }
    if dice.chance(0.3) {
        let crash = if may_crash { Ending::Crash } else { Ending::Error };
        spec.ends = dice.pick(&[Ending::Error, Ending::Error, Ending::Panic, Ending::Hang, crash]);
        spec.recovers_after = dice.number(0..=2) as u32;
    }
    if spec.ends == Ending::Hang || dice.chance(0.1) {
        spec.attempt_timeout = Some(dice.time(spec.work.max(timeout / 10), 0.3, 3.0));
    }
    if spec.ends == Ending::Crash {
        spec.count = 1;
    } else if dice.chance(0.25) {
        let (schedule, overlaps) = (Some(dice.time(timeout, 0.2, 1.0)), dice.chance(0.4));
        let durable = Some(DurableSpec { schedule, overlaps, ..DurableSpec::default() });
        // It is declared again later, which must change nothing.
        return TaskSpec { durable, count: 2, every: dice.time(span, 0.5, 1.5), ..spec };
    }
    spec.cancel_after = dice.chance(0.2).then(|| dice.time(spec.work.max(timeout / 10), 0.0, 2.0));
    spec.durable = Some(DurableSpec {
        ids: dice.pick(&[0, 0, 1]),
        delay: dice.pick(&[0, 0, 1]) * dice.time(timeout, 0.0, 2.0),
        twice: dice.chance(0.3),
        retried: dice.chance(0.3),
        ..DurableSpec::default()
    });
    spec
}
