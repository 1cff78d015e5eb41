//! The promises about where and in what order attempts run, and about stopping them.

use super::{Step, Verdict, ensure};
use crate::history::{Queued, TaskRecord};
use crate::script::choosy::CHOOSY;
use std::any::type_name;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tasklane::policies::{FairShare, Fifo, Priority};
use tasklane::{AttemptId, Cause, Member};
use tasklane_core::internals::{Event, Exit, Spread};

/// Whether a task may run on `node`, unless its filter or policy panics when asked, or its filter
/// contradicts itself.
pub(super) fn is_eligible(task: &TaskRecord, owner: &Member, node: &Member) -> Option<bool> {
    Some(is_allowed(task, owner, node)? && node.tasks().any(|it| it == (task.name, task.version)))
}

/// The same, whether or not the node has the task.
fn is_allowed(task: &TaskRecord, owner: &Member, node: &Member) -> Option<bool> {
    let ask = || catch_unwind(AssertUnwindSafe(|| task.options.filter.admits(owner, node))).ok();
    let admitted = ask().filter(|first| ask() == Some(*first))?;
    Some(
        admitted
            && node.slots() > 0
            && task.terms().needs().iter().all(|(name, need)| node.resource(name) >= *need)
            && task.options.mapping.ask(|policy| policy.allows(node)).ok()?,
    )
}

#[inline(always)]
pub(super) fn placement_holds(step: &Step) -> Verdict {
    let (history, Some(task)) = (step.history, step.task) else { return Ok(()) };
    match step.event {
        Event::Placed(id, worker) => {
            let owner = |task: &TaskRecord| &history.lives[task.owner].member;
            if let (Spread::Aggregator { pinned: Some(_) }, Some(first)) =
                (&task.spread, task.attempts.first())
            {
                let stays = first.worker.name() == worker.name();
                ensure!(
                    stays,
                    "{} left the node that it was pinned to",
                    history.task_name(task.id)
                );
            }
            let eligible = match task.root.and_then(|root| history.task(root)) {
                Some(root) => is_allowed(root, owner(root), worker),
                None => is_eligible(task, owner(task), worker),
            };
            ensure!(
                eligible != Some(false),
                "{} was sent to {worker}, which may not run it",
                history.attempt_name(*id)
            );
        }
        Event::Stolen(..) => {
            let is_free = matches!(task.spread, Spread::One) || task.options.stealable;
            let may_move =
                is_free && task.spread != Spread::Broadcast && task.steals - task.rescues < 2;
            ensure!(may_move, "{} was stolen, though it was to stay", history.task_name(task.id));
        }
        Event::Rescued(..) => {
            let is_free = matches!(task.spread, Spread::One) || task.options.stealable;
            // A retry's policy may disregard its keys.
            let may_move = is_free || (matches!(task.spread, Spread::Keys(_)) && task.failures > 0);
            let may_move = may_move && task.spread != Spread::Broadcast;
            ensure!(may_move, "{} was moved, though it was to stay", history.task_name(task.id));
        }
        Event::Pulled(id) => {
            let meant = step.attempt(*id).is_some_and(|(_, attempt)| attempt.life == step.life);
            ensure!(meant, "{} ran on a node that it was not sent to", history.attempt_name(*id));
        }
        _ => {}
    }
    Ok(())
}

/// A plan's `choosy` mapping panics at feedback or a fact that cannot be true.
#[inline(always)]
pub(super) fn feedback_is_whole(step: &Step) -> Verdict {
    let cause = match step.event {
        Event::PolicyIgnored(cause) => cause,
        Event::Resolved(_, Err(failed)) => &failed.cause,
        _ => return Ok(()),
    };
    ensure!(!matches!(cause, Cause::Policy { policy, .. } if policy == CHOOSY), "{cause}");
    Ok(())
}

#[inline(always)]
pub(super) fn cancel_sticks(step: &Step) -> Verdict {
    let (history, Some(task)) = (step.history, step.task) else { return Ok(()) };
    match step.event {
        Event::Placed(id, _) => {
            let expired = task
                .options
                .timeout
                .is_some_and(|it| history.now - task.submitted > step.leeway(it).1);
            let over = task.cancel_asked || task.resolved.is_some() || expired;
            ensure!(!over, "{} was made after a cancel or a timeout", history.attempt_name(*id));
        }
        Event::Resolved(_, outcome) => {
            let mut open = task.contenders().iter().filter(|it| it.is_wanted());
            if let Some(extra) = open.nth(usize::from(outcome.is_ok())) {
                return Err(format!("{} was not told to stop", history.attempt_name(extra.id)));
            }
        }
        Event::AttemptFailed(id, Cause::AttemptTimedOut) => {
            let told = step.attempt(*id).is_some_and(|(_, attempt)| attempt.stop_sent.is_some());
            ensure!(told, "{} timed out and was not told to stop", history.attempt_name(*id));
        }
        // The owner's word that it sent a stop is not enough: the body must have stopped.
        Event::Exited(id, Exit::Value(_) | Exit::Error(_)) => {
            let sent = step.attempt(*id).and_then(|(_, attempt)| attempt.stop_sent);
            let timeout = history.lives[task.owner].failure_timeout;
            ensure!(
                !sent.is_some_and(|sent| history.is_stop_overdue(sent, timeout)),
                "{} ran to its end, long after it was told to stop",
                history.attempt_name(*id)
            );
        }
        Event::Pulled(id) | Event::Resumed(id) if task.takes_slot() && !is_overdrawn(step, *id) => {
            let node = &history.lives[step.life];
            let stopping = node
                .slot_holders
                .iter()
                .find(|it| history.attempt(**it).is_some_and(|(_, it)| it.stopping));
            if let Some(stopping) =
                stopping.filter(|_| node.slot_holders.len() >= node.member.slots())
            {
                return Err(format!(
                    "{} got the slot of {}, which had not stopped yet",
                    history.attempt_name(*id),
                    history.attempt_name(*stopping)
                ));
            }
        }
        _ => {}
    }
    Ok(())
}

fn is_overdrawn(step: &Step, id: AttemptId) -> bool {
    step.attempt(id).is_some_and(|(_, attempt)| attempt.is_overdrawn)
}

/// An overdraft is for one attempt of each depth and stage, of which there are four. After a
/// standstill, any parent may resume.
fn overdraft_is_bounded(step: &Step, id: AttemptId) -> Verdict {
    let (history, node) = (step.history, &step.history.lives[step.life]);
    let follows_standstill =
        node.standstill.is_some_and(|at| history.now < at + 14 * node.failure_timeout);
    if follows_standstill && matches!(step.event, Event::Resumed(_)) {
        return Ok(());
    }
    let level =
        |id| history.attempt(id).map(|(_, it)| (it.is_overdrawn, it.depth, it.resumes.min(3)));
    let own = level(id).map(|(_, depth, resumes)| {
        (true, depth, 3.min(resumes + u8::from(matches!(step.event, Event::Resumed(_)))))
    });
    ensure!(
        node.slot_holders.len() < node.member.slots()
            || node.slot_holders.iter().all(|it| level(*it) != own),
        "{} overdrew the slots of {} beside its like",
        history.attempt_name(id),
        history.life_name(step.life)
    );
    Ok(())
}

#[inline(always)]
pub(super) fn queue_order(step: &Step) -> Verdict {
    let (Event::Pulled(id) | Event::Resumed(id)) = step.event else { return Ok(()) };
    if step.task.is_some_and(|task| !task.takes_slot()) {
        return Ok(());
    }
    if is_overdrawn(step, *id) {
        return overdraft_is_bounded(step, *id);
    }
    let (history, node) = (step.history, &step.history.lives[step.life]);
    let slots = node.member.slots();
    ensure!(
        node.slot_holders.len() < slots,
        "{} overdrew the {slots} slots of {}",
        history.attempt_name(*id),
        history.life_name(step.life)
    );
    // One that was taken off the queue just too late is no longer in it.
    let Some(place) = node.waiting.iter().position(|it| it.attempt == *id) else { return Ok(()) };
    let chosen = &node.waiting[place];
    let outranks = |at: usize, rival: &Queued| {
        let by_priority =
            (rival.priority, rival.depth, place) > (chosen.priority, chosen.depth, at);
        match node.queue {
            name if name == type_name::<Priority>() => by_priority,
            name if name == type_name::<Fifo>() => (rival.depth, place) > (chosen.depth, at),
            name if name == type_name::<FairShare>() => {
                by_priority && rival.attempt.task().owner() == id.task().owner()
            }
            _ => false,
        }
    };
    // A slot may pull at the very instant at which the driver hears of a better attempt.
    let settled = |rival: &Queued| {
        !step.rules.races_driver
            && history.task(rival.attempt.task()).is_some_and(TaskRecord::takes_slot)
            && rival.free_since.is_some_and(|since| since < history.now)
    };
    match node.waiting.iter().enumerate().find(|(at, rival)| settled(rival) && outranks(*at, rival))
    {
        Some((_, rival)) => Err(format!(
            "{} got a slot before {}",
            history.attempt_name(*id),
            history.attempt_name(rival.attempt)
        )),
        None => Ok(()),
    }
}
