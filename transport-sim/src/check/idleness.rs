//! `no-idle-slot`: no task waits long while a sound node that may run it has a free slot.

use super::limits::same_cap;
use super::scheduling::is_eligible;
use super::{Rules, Step, Verdict};
use crate::history::{History, TaskRecord};
use std::collections::BTreeSet;
use std::time::Duration;
use tasklane::{Cause, TaskId};
use tasklane_core::internals::{Event, Spread};

/// Whether a task may go to any eligible node, as far as its submitter and its policies go.
pub(super) fn is_free(task: &TaskRecord, rules: &Rules) -> bool {
    // A claim of a durable task brings failures and losses that its own attempts do not show.
    let is_fresh = task.durable_id.is_none() || task.is_first_claim;
    let is_plain = task.spread == Spread::One && task.root.is_none() && is_fresh;
    let has_stock_failover = task.failures == 0 || (rules.retries)(task).is_some();
    is_plain && has_stock_failover && (rules.has_stock_mapping)(task)
}

/// The nodes that a task's owner could send it to, of those that it has no reason to spare.
pub(super) fn open_to<'a>(
    history: &'a History,
    task: &'a TaskRecord,
) -> impl Iterator<Item = usize> + 'a {
    let owner = &history.lives[task.owner];
    let linked = owner.peers.iter().filter(|(life, view)| **life != task.owner && view.linked);
    let in_view = linked.map(|(life, _)| *life).chain([task.owner]);
    let has_quorum = in_view.clone().count() >= owner.budgets.min_members;
    in_view.filter(move |life| {
        let node = &history.lives[*life];
        let serves = node.ended.is_none() && node.leave_by.is_none() && node.has_started;
        let is_stalled = history.peer_view(task.owner, *life).is_stalled;
        has_quorum
            && serves
            && !is_stalled
            && is_eligible(task, &owner.member, &node.member) == Some(true)
    })
}

/// How many attempts of this task's type and owner have failed on a node.
pub(super) fn failures_of_kind(history: &History, task: &TaskRecord, life: usize) -> usize {
    let alike = history.tasks_like(task).flat_map(|it| &it.attempts);
    alike.filter(|attempt| attempt.life == life && attempt.is_nodes_fault()).count()
}

/// Since when a task has had no attempt in a slot, unless it may be waiting out a backoff.
fn waits_since(task: &TaskRecord) -> Option<Duration> {
    let ready = task.ready?;
    let has_failed = |at: usize| task.attempts[at].failure.is_some();
    match (0..task.attempts.len()).rfind(|at| has_failed(*at)) {
        _ if task.resolved.is_some() || task.cancel_asked => None,
        _ if task.contenders().iter().any(|it| it.pulled.is_some()) => None,
        Some(failed) => Some(task.attempts.get(failed + 1)?.placed.max(ready)),
        None if task.is_remake => Some(task.attempts.first()?.placed.max(ready)),
        None => Some(ready),
    }
}

/// Whether another task may have had what this one needs, at some time from `since` on.
fn has_rival(history: &History, task: &TaskRecord, since: Duration) -> bool {
    let (needs, caps) = (task.terms().needs(), task.terms().caps());
    let period = caps.iter().filter_map(|cap| cap.period).max().unwrap_or_default();
    let is_rival = |it: &&TaskRecord| {
        it.terms().needs().keys().any(|name| needs.contains_key(name))
            || caps.iter().any(|cap| same_cap(it, cap).is_some())
    };
    let is_recent = |at: Option<Duration>| at.is_none_or(|at| at + 2 * period >= since);
    let has_run =
        |it: &TaskRecord| it.attempts.iter().any(|it| it.entered.is_some() && is_recent(it.exited));
    task.options.terms.is_some()
        && history
            .tasks
            .iter()
            .filter(is_rival)
            .any(|it| has_run(it) || (it.id != task.id && is_recent(it.resolved)))
}

/// Whether a stated limit or a failure keeps a task from a node.
fn is_kept_from(history: &History, task: &TaskRecord, life: usize) -> bool {
    let (owner, node) = (&history.lives[task.owner], &history.lives[life]);
    let results = owner.tasks.iter().filter_map(|it| history.tasks[*it].outcome.as_ref());
    let results = results.map(|it| it.as_ref().map_or_else(|it| it.error.len(), |it| it.len()));
    let is_lost = |cause: &Cause| matches!(cause, Cause::NodeLost(_));
    let losses = task.attempts.iter().filter(|it| it.failure.as_ref().is_some_and(is_lost)).count();
    let is_urgent =
        |id| history.task(id).is_some_and(|it| it.options.priority > task.options.priority);
    // A reduce inherits the losses of the one that it replaces.
    let is_suspect =
        losses > 0 || task.step.is_some() && history.lives.iter().any(|it| it.ended.is_some());
    results.sum::<usize>() > owner.budgets.max_task_bytes / 2
        || losses > 1
        || (is_suspect && life == task.owner)
        || history.strikes(task, life) > 0
        || failures_of_kind(history, task, life) >= 3
        || node.parents.len() >= 16 * node.member.slots()
        || node.parents.iter().any(|parent| is_urgent(parent.attempt.task()))
}

pub(super) fn no_task_waits(history: &History, rules: &Rules) -> Result<(), (String, TaskId)> {
    for owner in history.lives.iter().filter(|life| life.ended.is_none()) {
        let bound = owner.failure_timeout + rules.grain;
        let Some(since) = history.now.checked_sub(bound) else { continue };
        if rules.has_slow_links || history.was_disturbed(since, owner.failure_timeout) {
            continue;
        }
        let is_overdue = |task: &&TaskRecord| {
            let waited_since = waits_since(task).filter(|it| *it < since);
            waited_since.is_some_and(|it| it + wait_for_a_keeper(history, task) < since)
        };
        let overdue = history.open_tasks(owner).filter(is_overdue);
        for task in overdue.filter(|task| is_free(task, rules) && !has_rival(history, task, since))
        {
            let is_idle = |life: &usize| {
                let node = &history.lives[*life];
                let was_idle = node.idle_since.is_some_and(|it| it < since);
                was_idle
                    && !history.was_sick(node.node, since.saturating_sub(bound))
                    && !is_kept_from(history, task, *life)
            };
            if let Some(idle) = open_to(history, task).find(is_idle) {
                let (name, node) = (history.task_name(task.id), history.life_name(idle));
                return Err((
                    format!("{name} has waited for {bound:?}, while {node} had a free slot"),
                    task.id,
                ));
            }
        }
    }
    Ok(())
}

/// A node that has long started nothing gets no task that another could take.
#[inline(always)]
pub(super) fn no_task_to_a_stalled_node(step: &Step) -> Verdict {
    let (Event::Placed(id, worker), Some(task)) = (step.event, step.task) else { return Ok(()) };
    let (history, timeout) = (step.history, step.history.lives[step.life].failure_timeout);
    let Some(life) = history.life_of(worker.id()) else { return Ok(()) };
    let Some(since) = history.lives[life].stuck_since.filter(|it| *it + timeout < history.now)
    else {
        return Ok(());
    };
    let is_wedged = history.is_wedged_since(history.lives[life].node, since);
    if !is_wedged || history.was_disturbed(since, timeout) || !is_free(task, step.rules) {
        return Ok(());
    }
    match open_to(history, task).find(|other| *other != life) {
        Some(other) => Err(format!(
            "{} was sent to {worker}, which starts nothing, and not to {}",
            history.attempt_name(*id),
            history.life_name(other)
        )),
        None => Ok(()),
    }
}

/// Twins cannot reach each other, and keepers that are apart like that wait two timeouts for agreement.
fn wait_for_a_keeper(history: &History, task: &TaskRecord) -> Duration {
    let living = history.lives.iter().filter(|life| life.ended.is_none());
    let mut seen = BTreeSet::new();
    let has_twins = living.filter_map(|life| life.member.address()).any(|it| !seen.insert(it));
    let may_wait = has_twins && !task.terms().caps().is_empty();
    2 * u32::from(may_wait) * history.lives[task.owner].failure_timeout
}
