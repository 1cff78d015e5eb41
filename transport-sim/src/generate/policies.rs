//! Queues that go by deadline, age or tenant, mappings that learn or wait, and second attempts.

use super::{Dice, Faults, Targets};
use crate::plan::{Mapping, Queue, TaskSpec};
use crate::{FaultKind, FaultPlan};
use std::time::Duration;

/// Gives the cluster, and each group of tasks, each of these with the given `odds`.
pub(super) fn add(plan: &mut FaultPlan, dice: &mut Dice, targets: &Targets, odds: f64) {
    let timeout = plan.failure_timeout;
    if dice.chance(odds) {
        let at = dice.time(targets.span, 0.0, 0.5);
        overtaking(plan, dice, at);
    }
    if dice.chance(1.5 * odds) {
        let queue = dice.pick(&[Queue::EarliestDeadline, Queue::Ageing, Queue::Tenants]);
        plan.nodes.iter_mut().filter(|_| dice.chance(0.9)).for_each(|node| node.queue = queue);
    }
    for spec in &mut plan.tasks {
        if dice.chance(odds) {
            spec.tenant = dice.number(1..=3) as u8;
        }
        if dice.chance(odds / 2.0) && spec.aggregator.is_none() {
            spec.mapping = dice.pick(&[Mapping::LatencyAware, Mapping::Choosy, Mapping::Choosy]);
        }
        if dice.chance(odds) {
            spec.second_after = Some(dice.time(spec.work.max(timeout / 20), 0.0, 1.2));
        }
    }
    if dice.chance(odds) {
        let slow = Faults::only([FaultKind::Sluggish, FaultKind::Hanging, FaultKind::Failing]);
        plan.faults.extend(slow.count(1..=2).draw(dice, targets));
    }
}

/// Two owners' tasks wait on a node whose slots are free but start nothing, and then more urgent ones
/// come. Only so does a queue that cannot look ahead have several popped attempts to overtake.
pub(super) fn overtaking(plan: &mut FaultPlan, dice: &mut Dice, at: Duration) {
    let (timeout, nodes) = (plan.failure_timeout, plan.nodes.len());
    let queue = dice.pick(&[Queue::FairShare, Queue::Tenants]);
    for node in &mut plan.nodes {
        (node.queue, node.slots) = (queue, node.slots.max(dice.pick(&[0, 2, 4])));
    }
    let wedged = dice.number(0..=nodes - 1);
    let fault = crate::Fault::wedged(crate::Who::Node(wedged)).lasting(timeout / 6);
    *plan = std::mem::take(plan).on(crate::When::at(at), fault);
    let work = dice.time(timeout, 0.01, 0.1);
    for (nth, (owner, priority)) in (1..).zip([(0, 0), (1, 0), (0, 3)]) {
        let (owner, tenant) = (crate::plan::Owner(owner % nodes), owner as u8 + 1);
        let (at, broadcast) = (at + timeout / 30 * nth, true);
        let spec = TaskSpec {
            count: 1,
            owner,
            tenant,
            priority,
            at,
            work,
            broadcast,
            ..TaskSpec::default()
        };
        plan.tasks.push(spec);
    }
}
