//! `retries-move-on`: a node that fails tasks gets neither their retries nor more than its share.

use super::idleness::{failures_of_kind, is_free, open_to};
use super::{Step, Verdict, ensure};
use crate::history::{AttemptRecord, History, TaskRecord};
use std::time::Duration;
use tasklane_core::internals::{Event, Spread};

#[inline(always)]
pub(super) fn retries_move_on(step: &Step) -> Verdict {
    let (Event::Placed(id, worker), Some(task)) = (step.event, step.task) else { return Ok(()) };
    let history = step.history;
    let Some(life) = history.life_of(worker.id()) else { return Ok(()) };
    if task.failures == 0 {
        return keeps_to_its_share(step, task, life);
    }
    let is_pinned =
        matches!(task.spread, Spread::Broadcast | Spread::Aggregator { pinned: Some(_) });
    // A policy of the user's may name any node.
    let is_stock = (step.rules.retries)(task).is_some() && (step.rules.has_stock_mapping)(task);
    if is_pinned || !is_stock || history.strikes(task, life) == 0 {
        return Ok(());
    }
    match open_to(history, task).find(|other| history.strikes(task, *other) == 0) {
        Some(other) => Err(format!(
            "{} went back to {worker}, though {} has not failed it",
            history.attempt_name(*id),
            history.life_name(other)
        )),
        None => Ok(()),
    }
}

/// When a task's owner heard of the third failure in a row, of tasks like it, on a node.
fn on_probation_since(history: &History, task: &TaskRecord, life: usize) -> Option<Duration> {
    let is_here = |attempt: &&AttemptRecord| attempt.life == life;
    let mut last_success = Duration::ZERO;
    for other in history.tasks_like(task) {
        let returned = other.attempts.iter().filter(is_here).filter(|it| it.has_value());
        // Its owner hears of a value a while after the body has ended.
        let heard =
            returned.filter_map(|it| it.exited).map(|it| it + history.lives[life].failure_timeout);
        last_success = heard.fold(last_success, Duration::max);
    }
    let firsts = history.tasks_like(task).filter(|it| it.source.is_none());
    let firsts = firsts.filter_map(|it| it.attempts.iter().find(|it| it.is_nodes_fault()));
    let failures = firsts.filter(is_here).filter_map(|it| it.settled);
    let mut failures: Vec<_> = failures.filter(|at| *at >= last_success).collect();
    failures.sort_unstable();
    failures.get(2).copied()
}

fn keeps_to_its_share(step: &Step, task: &TaskRecord, life: usize) -> Verdict {
    let (history, node) = (step.history, &step.history.lives[life]);
    let follows_load = |it: &TaskRecord| is_free(it, step.rules) && (step.rules.follows_load)(it);
    if !history.was_sick(node.node, history.now) || !follows_load(task) {
        return Ok(());
    }
    let Some(since) = on_probation_since(history, task, life) else { return Ok(()) };
    let others = || (0..history.lives.len()).filter(|other| *other != life);
    let is_alone_in_failing = others().all(|other| failures_of_kind(history, task, other) == 0);
    if !is_alone_in_failing || history.was_disturbed(since, node.failure_timeout) {
        return Ok(());
    }
    let is_sound =
        |other: &usize| *other != life && !history.was_sick(history.lives[*other].node, since);
    let Some(sound) = open_to(history, task).find(is_sound) else { return Ok(()) };
    let peers = history
        .tasks_like(task)
        .filter(|it| follows_load(it) && open_to(history, it).any(|it| it == sound));
    let sent = peers.flat_map(|it| {
        it.attempts
            .iter()
            .take_while(|it| it.failure.is_none())
            .chain(it.attempts.iter().find(|it| it.failure.is_some()))
    });
    let sent = sent.filter(|it| it.life == life && it.placed > since).count();
    let attempts = history.tasks_like(task).flat_map(|it| &it.attempts);
    let ended = attempts.filter(|it| it.life != life && it.exited.is_some()).count();
    // Trials come after 10 ms, and then half as often each time.
    let trials = (history.now.saturating_sub(since).as_millis() / 10 + 1).ilog2() as usize + 1;
    let slots = node.member.slots();
    let share = ended * slots / history.lives[sound].member.slots() + 2 * (trials + slots + 2);
    ensure!(
        sent <= share,
        "{} fails every {}, and has been sent {sent} more while the others ended {ended}",
        history.life_name(life),
        task.name
    );
    Ok(())
}
