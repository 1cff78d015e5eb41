//! `nesting-is-safe`: children get slots, parents are bounded, and a priority holds through a tree.

use super::{Rules, Step, Verdict, ensure};
use crate::history::{History, Life, TaskRecord};
use tasklane::{AttemptId, TaskId};
use tasklane_core::internals::Event;

fn depth(history: &History, id: AttemptId) -> u16 {
    history.attempt(id).map_or(0, |(_, attempt)| attempt.depth)
}

fn priority(history: &History, id: AttemptId) -> i32 {
    history.task(id.task()).map_or(0, |task| task.options.priority)
}

/// On a node with a parent, no attempt waits long behind others that are all shallower.
pub(super) fn no_child_waits(history: &History) -> Result<(), (String, TaskId)> {
    for node in history.lives.iter().filter(|it| it.ended.is_none() && !it.parents.is_empty()) {
        let Some(since) = history.now.checked_sub(node.failure_timeout) else { continue };
        let is_stuck = node.slots_changed < since && node.parents.iter().any(|it| it.since < since);
        let is_spared = history.was_disturbed(since, node.failure_timeout)
            || history.was_sick(node.node, since);
        let holders = node.slot_holders.iter().map(|id| depth(history, *id));
        let Some(deepest) = holders.max().filter(|_| is_stuck && !is_spared) else { continue };
        let overdue = node.waiting.iter().filter(|it| it.free_since.is_some_and(|it| it < since));
        if let Some(child) = overdue.into_iter().find(|it| it.depth > deepest) {
            let name = history.attempt_name(child.attempt);
            return Err((
                format!("{name} waits for slots that may all be waiting for it"),
                child.attempt.task(),
            ));
        }
    }
    Ok(())
}

/// No parent whose children have ended waits long behind bodies that do nothing.
pub(super) fn no_parent_waits(history: &History, rules: &Rules) -> Result<(), (String, TaskId)> {
    for node in history.lives.iter().filter(|it| it.ended.is_none() && !it.parents.is_empty()) {
        let Some(since) = history.now.checked_sub(3 * node.failure_timeout) else { continue };
        let only_waits = |id: &AttemptId| history.task(id.task()).is_some_and(&rules.locks);
        let is_stuck = node.slots_changed < since
            && node.slot_holders.len() >= node.member.slots()
            && node.slot_holders.iter().all(only_waits);
        if !is_stuck
            || history.was_disturbed(since, node.failure_timeout)
            || history.was_sick(node.node, since)
        {
            continue;
        }
        for parent in node.parents.iter().filter(|it| it.parked.is_some()).map(|it| it.attempt) {
            let mut children = node
                .tasks
                .iter()
                .map(|it| &history.tasks[*it])
                .filter(|it| it.parent == Some(parent));
            if children.all(|child| child.resolved.is_some_and(|at| at < since)) {
                let name = history.attempt_name(parent);
                return Err((
                    format!("{name} waits for slots that may all be waiting for it"),
                    parent.task(),
                ));
            }
        }
    }
    Ok(())
}

#[inline(always)]
pub(super) fn nesting_is_safe(step: &Step) -> Verdict {
    let (history, Some(task)) = (step.history, step.task) else { return Ok(()) };
    let node = &history.lives[step.life];
    match step.event {
        Event::Placed(id, worker) => match history.life_of(worker.id()) {
            Some(life) => parents_are_bounded(history, task, *id, &history.lives[life]),
            None => Ok(()),
        },
        Event::Overdrawn(id) => {
            let is_nested = depth(history, *id) > 0
                || step.attempt(*id).is_some_and(|it| it.1.pulled.is_some());
            ensure!(
                is_nested,
                "{} is no nested work, and was let overdraw",
                history.attempt_name(*id)
            );
            Ok(())
        }
        Event::Pulled(id) if task.takes_slot() => priority_holds(history, *id, node),
        _ => Ok(()),
    }
}

fn parents_are_bounded(
    history: &History,
    task: &TaskRecord,
    id: AttemptId,
    worker: &Life,
) -> Verdict {
    let slots = history.lives.iter().map(|life| life.member.slots());
    if worker.parents.len() < 16 * worker.member.slots()
        || task.parent.is_some()
        || task.step.is_some()
    {
        return Ok(());
    }
    let limit = 16 * worker.member.slots() + 2 * slots.sum::<usize>();
    let timeout = worker.failure_timeout;
    // Its owner has had time to hear of these.
    let known = worker
        .parents
        .iter()
        .filter(|it| it.first_parked.is_some_and(|at| at + timeout / 4 < history.now));
    let is_alike =
        |it: &TaskRecord| (it.owner, it.name, it.version) == (task.owner, task.name, task.version);
    let alike = known.filter_map(|it| history.attempt(it.attempt));
    let alive = alike
        .filter(|(it, attempt)| is_alike(it) && attempt.depth == 0 && attempt.settled.is_none())
        .count();
    ensure!(
        alive < limit || history.was_disturbed(history.now.saturating_sub(timeout), timeout),
        "{} was sent to {}, where {alive} such parents are alive",
        history.attempt_name(id),
        worker.member
    );
    Ok(())
}

/// The last free slot does not go to a lower priority just as a parent has given it up.
fn priority_holds(history: &History, id: AttemptId, node: &Life) -> Verdict {
    let [parent] = &node.parents[..] else { return Ok(()) };
    let outranks = |other: AttemptId| priority(history, other) > priority(history, id);
    let has_just_parked =
        parent.parked.is_some_and(|at| history.now < at + node.failure_timeout / 200);
    let takes_last = node.slot_holders.len() + 1 == node.member.slots();
    let present = node.slot_holders.iter().copied().chain(node.waiting.iter().map(|it| it.attempt));
    let serves_tree = present.into_iter().any(|it| depth(history, it) > 0 && outranks(it));
    let is_overdrawn = history.attempt(id).is_some_and(|(_, attempt)| attempt.is_overdrawn);
    ensure!(
        !(has_just_parked && takes_last && outranks(parent.attempt)) || serves_tree || is_overdrawn,
        "{} took the slot that {} had just lent to its children",
        history.attempt_name(id),
        history.attempt_name(parent.attempt)
    );
    Ok(())
}
