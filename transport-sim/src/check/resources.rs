//! `resources-hold`: units are never overdrawn, no demand is starved, and only a deadlock is called one.

use super::idleness::open_to;
use super::{Step, Verdict, ensure};
use crate::history::{AttemptRecord, History, TaskRecord};
use std::time::Duration;
use tasklane::{AttemptId, Cause};
use tasklane_core::internals::{Cap, Event};

fn need(task: &TaskRecord, name: &str) -> u64 {
    task.terms().needs().get(name).map_or(0, |need| u64::from(*need))
}

#[inline(always)]
pub(super) fn resources_hold(step: &Step) -> Verdict {
    // A fork works with the units of its root.
    let Some(task) = step.task.filter(|it| it.options.terms.is_some() && it.root.is_none()) else {
        return Ok(());
    };
    let (history, node) = (step.history, &step.history.lives[step.life]);
    match step.event {
        Event::Entered(id) => task.terms().needs().keys().try_for_each(|name| {
            let (wanted, has) = (in_use(step, name) + need(task, name), node.member.resource(name));
            ensure!(
                wanted <= has.into(),
                "with {}, {wanted} units of {name:?} are in use on {}, which has {has}",
                history.attempt_name(*id),
                history.life_name(step.life)
            );
            Ok(())
        }),
        Event::Pulled(id) if task.parent.is_none() => passes_nobody(step, task, *id),
        Event::Resolved(_, Err(failed)) if matches!(failed.cause, Cause::Deadlock(_)) => {
            // A verdict takes two heartbeats. That a parent has timed out meanwhile may be news in flight.
            let first_look = history.now.saturating_sub(node.failure_timeout / 5);
            let exits = history.tasks.iter().flat_map(|it| &it.attempts).filter_map(|it| it.exited);
            let mut moments = exits.filter(|at| *at >= first_look);
            ensure!(
                is_deadlocked(history, task, history.now)
                    || moments.any(|at| is_deadlocked(history, task, at))
                    || history.was_disturbed(task.submitted, node.failure_timeout),
                "{} failed for a deadlock, though what it needs would have come free",
                history.task_name(task.id)
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

fn in_use(step: &Step, name: &str) -> u64 {
    let here = step.history.holders().filter(|(_, it)| it.life == step.life);
    here.map(|(task, _)| need(task, name)).sum()
}

/// An attempt starts only with units that no earlier one of its priority needs. This judges demands
/// on one resource, since those have no other reason to wait.
fn passes_nobody(step: &Step, task: &TaskRecord, id: AttemptId) -> Verdict {
    let (history, node) = (step.history, &step.history.lives[step.life]);
    let names = || task.terms().needs().keys();
    let (Some(name), 1) = (names().next(), names().len()) else { return Ok(()) };
    let Some(place) = node.waiting.iter().position(|it| it.attempt == id) else { return Ok(()) };
    let own = &node.waiting[place];
    let earlier = node.waiting[..place]
        .iter()
        .filter(|it| (it.priority, it.depth) == (own.priority, own.depth));
    let mut rivals =
        earlier.filter_map(|it| history.attempt(it.attempt)).filter(|(it, attempt)| {
            it.root.is_none() && !attempt.stopping && it.terms().needs().keys().eq(names())
        });
    let left =
        u64::from(node.member.resource(name)).saturating_sub(in_use(step, name) + need(task, name));
    match rivals.find(|(it, _)| need(it, name) > left) {
        Some((_, rival)) if !history.was_disturbed(rival.placed, node.failure_timeout) => {
            Err(format!(
                "{} took units of {name:?} that {} had been waiting for",
                history.attempt_name(id),
                history.attempt_name(rival.id)
            ))
        }
        _ => Ok(()),
    }
}

/// Whether parents, and children that have not started, hold too much of something that a task needs.
fn is_deadlocked(history: &History, task: &TaskRecord, at: Duration) -> bool {
    let is_parent = |it: &AttemptRecord| {
        it.exited.is_none_or(|exited| exited >= at)
            && history.lives[it.life].ended.is_none()
            && history
                .tasks
                .iter()
                .any(|child| child.parent == Some(it.id) && child.submitted <= at)
    };
    let attempts =
        history.tasks.iter().flat_map(|task| task.attempts.iter().map(move |it| (task, it)));
    let parents: Vec<_> = attempts.filter(|(_, it)| is_parent(it)).collect();
    let is_full = |cap: &Cap| {
        let has_it = |it: &&TaskRecord| {
            it.terms().caps().iter().any(|it| (&it.key, it.period) == (&cap.key, None))
        };
        let is_blocked = |it: &&TaskRecord| {
            it.resolved.is_none()
                && it.id != task.id
                && it.parent.is_some()
                && it.terms().needs().len() + it.terms().caps().len() > 1
        };
        let holders = parents.iter().map(|it| it.0).chain(history.tasks.iter().filter(is_blocked));
        cap.period.is_none() && holders.filter(has_it).count() >= cap.size as usize
    };
    let is_short = |life: usize| {
        task.terms().needs().keys().any(|name| {
            let here = parents.iter().filter(|(_, it)| it.life == life);
            let held: u64 = here.map(|(it, _)| need(it, name)).sum();
            held + need(task, name) > history.lives[life].member.resource(name).into()
        })
    };
    // `retries-move-on` keeps it off the nodes that have failed it, while there is another.
    let fewest = open_to(history, task).map(|life| history.strikes(task, life)).min();
    let mut nodes =
        open_to(history, task).filter(|life| Some(history.strikes(task, *life)) == fewest);
    task.terms().caps().iter().any(is_full) || nodes.all(is_short)
}
