//! What deploys bring: mixed builds, clients that submit as they start, addresses that are used
//! again, and configs that were copied.

use super::{Dice, Faults, Targets};
use crate::plan::{Action, Build, Owner, Step, TaskSpec};
use crate::{FaultKind, FaultPlan, Who};
use std::time::Duration;
use strum::VariantArray;

/// Adds each of those to a finished plan with this probability.
pub(super) fn add(plan: &mut FaultPlan, dice: &mut Dice, targets: &Targets, odds: f64) {
    if dice.chance(odds) {
        for node in &mut plan.nodes {
            node.build = if dice.chance(0.6) { dice.pick(Build::VARIANTS) } else { node.build };
        }
    }
    if targets.nodes < 2 {
        return;
    }
    if targets.nodes > 2 && dice.chance(odds / 4.0) {
        return add_twin(plan, dice, targets);
    }
    if dice.chance(odds) {
        let client = dice.number(1..=targets.nodes - 1);
        let (keys, broadcast) = dice.pick(&[(0, true), (12, false)]);
        let (owner, at_start) = (Owner(client), true);
        plan.tasks.push(TaskSpec {
            count: 1,
            owner,
            at_start,
            keys,
            broadcast,
            ..TaskSpec::default()
        });
        let fault = dice.pick(&[Action::Join, Action::Restart])(Who::Node(client));
        strike(plan, dice.time(targets.span, 0.0, 1.0), fault, None);
    }
    if dice.chance(odds) {
        let node = dice.number(1..=targets.nodes - 1);
        (plan.gossip, plan.nodes[node].reused) = (true, true);
        let (node, grace) = (Who::Node(node), plan.failure_timeout);
        let ends = [
            Action::Crash(node),
            Action::PowerLoss(node),
            Action::Leave { node, grace, by_operator: false },
        ];
        let (fault, lasting) = (ends[dice.number(0..=2)].clone(), dice.time(grace, 0.01, 2.0));
        strike(plan, dice.time(targets.span, 0.0, 1.0), fault, Some(lasting));
    }
}

fn strike(plan: &mut FaultPlan, after: Duration, fault: Action, lasting: Option<Duration>) {
    plan.faults.push(Step { on: None, task: None, nth: 1, after, fault, lasting });
}

/// A twin's address is not its own. Once the node that has it dies, the twin would rightly be
/// taken for dead too, so no node dies in such a plan.
fn add_twin(plan: &mut FaultPlan, dice: &mut Dice, targets: &Targets) {
    let twin = targets.nodes - 1;
    let original = dice.number(1..=twin - 1);
    plan.nodes[twin].twin_of = Some(Owner(original));
    (plan.nodes[twin].dial_only, plan.nodes[original].dial_only) = (false, false);
    plan.tasks.retain(|spec| spec.ends != crate::plan::Ending::Crash);
    plan.faults = Faults::only([FaultKind::Reset]).draw(dice, targets);
}
