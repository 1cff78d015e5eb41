//! Resources, limits, rates and delays, for tasks of every kind.

use super::Dice;
use crate::FaultPlan;
use crate::plan::{LimitSpec, RateSpec};

/// Gives each group of tasks each of these with the given `odds`. The last node has the most GPUs.
pub(super) fn add(plan: &mut FaultPlan, dice: &mut Dice, odds: f64) {
    let (timeout, most) = (plan.failure_timeout, dice.pick(&[1, 2, 4]));
    for (nth, node) in plan.nodes.iter_mut().rev().enumerate() {
        node.gpus = if nth == 0 { most } else { dice.pick(&[0, 1, most, most]) };
        node.max_slotless = dice.pick(&[0, 1, 3]);
        node.slots = node.slots.max(node.slots.min(1) * dice.pick(&[1, 4]));
    }
    let [gpus, limits, rates] = [(); _].map(|()| if dice.chance(0.7) { odds } else { 0.0 });
    let (size, differs) = (dice.pick(&[1, 2, 2, 4]), dice.chance(0.2));
    let limit = |dice: &mut Dice| {
        let size = if differs { dice.pick(&[1, 2, 4]) } else { size };
        LimitSpec { key: dice.pick(&[0, 0, 1]), size }
    };
    let rate =
        RateSpec { key: 0, count: dice.pick(&[1, 3, 8]), period: dice.time(timeout, 0.02, 0.3) };
    for spec in &mut plan.tasks {
        if dice.chance(gpus) {
            spec.gpus = dice.pick(&[1, 1, most.div_ceil(2), most]);
        }
        spec.limit = dice.chance(limits).then(|| limit(dice));
        spec.rate = dice.chance(rates / 2.0).then(|| rate.clone());
        if let Some(durable) = &mut spec.durable {
            durable.chained = durable.ids == 0 && dice.chance(odds / 2.0);
            continue;
        }
        if dice.chance(odds / 4.0) {
            spec.after = dice.time(timeout, 0.0, 2.0);
        }
        spec.slotless = dice.chance(odds / 4.0);
        // Those of one sink run together, so they would wait for each other's units or permits.
        let holds_any = spec.gpus > 0 || spec.slotless || spec.limit.is_some();
        if let Some(it) = spec.aggregator.as_mut().filter(|_| holds_any) {
            it.aggregators = it.aggregators.min(1);
        }
        // Tasks that wait for a lock of their own look busy, so a child could wait for their permits for ever.
        if spec.children > 0 && !spec.locks {
            spec.child_gpus = u8::from(dice.chance(gpus));
            spec.child_limit = dice.chance(limits).then(|| limit(dice));
        }
    }
}
