//! The promises about how tasks end.

use super::scheduling::is_eligible;
use super::{Step, Verdict, ensure};
use crate::Who;
use crate::history::{AttemptRecord, TaskRecord};
use crate::plan::Action;
use tasklane::{Cause, Member, Started};
use tasklane_core::internals::{Event, Exit, Failed, Spread};

#[inline(always)]
pub(super) fn resolves_once(step: &Step) -> Verdict {
    if let Event::Resolved(id, _) = step.event {
        let name = || step.history.task_name(*id);
        ensure!(step.task.is_some(), "{} ended without having been submitted", name());
        ensure!(step.task.is_some_and(|task| task.resolved.is_none()), "{} ended twice", name());
    }
    Ok(())
}

#[inline(always)]
pub(super) fn at_most_once(step: &Step) -> Verdict {
    let Some(task) = step.task else { return Ok(()) };
    let name = || step.history.task_name(task.id);
    match step.event {
        Event::Entered(id) => {
            let is_new = step.attempt(*id).is_some_and(|(_, it)| it.entered.is_none());
            ensure!(is_new, "{} was entered twice, or never sent", step.history.attempt_name(*id));
            let moves =
                task.attempts.iter().filter(|it| it.handed_over && it.entered.is_some()).count();
            let (runs, retries) =
                (task.runs() + 1 + usize::from(task.is_remake) - moves, task.retries as usize);
            ensure!(
                runs <= retries + 1 + usize::from(task.second_attempt.is_some()),
                "{} was entered {runs} times on {retries} retries",
                name()
            );
        }
        Event::HandedOver(id) => {
            let attempt = step.attempt(*id).map(|(_, attempt)| attempt);
            let is_leaving =
                attempt.is_some_and(|it| step.history.lives[it.life].leave_by.is_some());
            ensure!(
                task.is_aggregator() && is_leaving,
                "{} moved for free, and not for a drain",
                name()
            );
        }
        Event::CameHome(_) => {
            let root = task.root.and_then(|root| step.history.task(root));
            let is_forgiven = |node: &Member| {
                root.is_some_and(|it| it.lost_thieves.contains(&(node.clone(), true)))
            };
            let may_run = task.attempts.iter().all(|it| it.handed_back || is_forgiven(&it.worker));
            ensure!(
                may_run,
                "{} is to run again, though its root's policy has not said so",
                name()
            );
        }
        Event::ThiefLost(_, thief) => {
            let is_new = task.lost_thieves.iter().all(|(node, _)| node != thief);
            ensure!(is_new, "the loss of {thief} was charged to {} twice", name());
            let mut attempts = step.history.steps_of(task.id).flat_map(|fork| &fork.attempts);
            let is_real = attempts.any(|it| it.worker == *thief && it.failure.is_some());
            ensure!(is_real, "{} was charged for {thief}, which lost none of its forks", name());
        }
        Event::SecondAttempt(_) => {
            ensure!((step.rules.may_race)(task), "{} got a second attempt unasked", name());
            ensure!(task.second_attempt.is_none(), "{} got a second attempt twice", name());
        }
        Event::RetryGranted(_) => {
            let failures = task.attempts.iter().filter(|it| it.failure.is_some()).count();
            let failures = failures + usize::from(task.is_remake);
            ensure!(task.options.failover.is_some(), "{} was retried with failover off", name());
            ensure!(failures > task.retries as usize, "{} was retried without a failure", name());
        }
        _ => {}
    }
    Ok(())
}

#[inline(always)]
pub(super) fn honest_outcome(step: &Step) -> Verdict {
    let Some(task) = step.task else { return Ok(()) };
    let name = || step.history.task_name(task.id);
    match step.event {
        Event::Resolved(_, outcome) if task.is_job() => {
            let Err(failed) = outcome else { return Ok(()) };
            let steps = || step.history.steps_of(task.id);
            let started = steps().map(|it| it.started().unwrap_or(Started::Yes)).max();
            let is_right = failed.started == started.unwrap_or(Started::No);
            ensure!(is_right, "{} wrongly ended with started = {:?}", name(), failed.started);
            let is_own = matches!(failed.cause, Cause::TimedOut | Cause::Cancelled);
            let founded = match steps().any(|it| it.cause() == Some(&failed.cause)) {
                true if !is_own => true,
                _ => is_founded(step, task, failed),
            };
            ensure!(founded, "nothing bears out that {} ended because {}", name(), failed.cause);
        }
        Event::AttemptFailed(id, Cause::OutputLost(_)) => {
            let history = step.history;
            let Some((_, it)) = step.attempt(*id) else { return Ok(()) };
            let damage = Action::Damage(Who::Node(history.lives[it.life].node));
            let is_lost = history.peer_view(task.owner, it.life).ends.len() > it.link
                || history.peer_view(it.life, task.owner).ends.len() > it.link_at_worker
                || history.faults.iter().any(|it| it.fault.action == damage);
            ensure!(is_lost, "the output of {} was given up while it was there", name());
        }
        Event::Resolved(_, Ok(value)) => {
            let has_it =
                |it: &&AttemptRecord| matches!(&it.exit, Some(Exit::Value(it)) if it == value);
            let mut sources = task.contenders().iter().filter(has_it).peekable();
            ensure!(
                sources.peek().is_some(),
                "the value of {} is not that of its latest attempt",
                name()
            );
            let counts = sources.any(|attempt| attempt.failure.is_none());
            ensure!(counts, "the value of {} is that of an attempt that had failed", name());
        }
        Event::Resolved(_, Err(failed)) => {
            let attempts = || step.history.ancestry(task);
            let entered = attempts().any(|attempt| attempt.entered.is_some());
            let is_right = match failed.started {
                Started::No => !entered,
                Started::Yes => entered,
                Started::Maybe => {
                    attempts().any(is_in_doubt) && !attempts().any(|it| it.start_heard)
                }
            };
            ensure!(is_right, "{} wrongly ended with started = {:?}", name(), failed.started);
            ensure!(
                is_founded(step, task, failed),
                "nothing bears out that {} ended because {}",
                name(),
                failed.cause
            );
        }
        Event::Entered(_) => {
            ensure!(
                task.started() != Some(Started::No),
                "{} started after it had ended with started = No",
                name()
            );
        }
        _ => {}
    }
    Ok(())
}

/// Whether its owner never learnt if it started.
fn is_in_doubt(attempt: &AttemptRecord) -> bool {
    let lost = matches!(attempt.failure, None | Some(Cause::NodeLost(_) | Cause::NodeLeft(_)));
    lost && !attempt.handed_back
}

fn is_founded(step: &Step, task: &TaskRecord, failed: &Failed) -> bool {
    let history = step.history;
    let mut exits = task.contenders().iter().filter_map(|attempt| attempt.exit.as_ref());
    match &failed.cause {
        Cause::Task => exits.any(|it| matches!(it, Exit::Error(error) if *error == failed.error)),
        Cause::Panicked(_) | Cause::Spill(_) => exits
            .any(|it| matches!(it, Exit::Fault(it) if Cause::from((**it).clone()) == failed.cause)),
        Cause::NodeLost(node) if task.lost_thieves.contains(&(node.clone(), false)) => true,
        Cause::NodeLost(node) => history
            .life_of(node.id())
            .is_some_and(|life| !history.peer_view(task.owner, life).ends.is_empty()),
        Cause::InputFailed(input) => {
            let mut others = history.lives[task.owner].tasks.iter().map(|it| &history.tasks[*it]);
            matches!(input.cause(), Cause::OutputLost(_))
                || others.any(|it| it.name == input.task() && it.cause() == Some(input.cause()))
        }
        Cause::TimedOut => {
            task.options.timeout.is_some_and(|it| history.now - task.submitted >= step.leeway(it).0)
        }
        Cause::AttemptTimedOut => {
            let entered = task.contenders().iter().filter_map(|attempt| attempt.entered).min();
            let limit = task.options.attempt_timeout.map(|timeout| step.leeway(timeout).0);
            entered.zip(limit).is_some_and(|(entered, limit)| history.now - entered >= limit)
        }
        // A child whose parent was already stopping is refused, and recorded without a parent.
        Cause::Cancelled => {
            task.cancel_asked || (task.attempts.is_empty() && task.submitted == history.now)
        }
        _ => true,
    }
}

#[inline(always)]
pub(super) fn failover_succeeds(step: &Step) -> Verdict {
    let (Event::Resolved(_, Err(failed)), Some(task)) = (step.event, step.task) else {
        return Ok(());
    };
    let (history, name) = (step.history, || step.history.task_name(task.id));
    match &failed.cause {
        _ if task.spread == Spread::Broadcast || task.is_job() || task.root.is_some() => {}
        Cause::NodeLost(node) | Cause::NodeLeft(node) | Cause::OutputLost(node) => {
            ensure!(
                task.gave_up,
                "the loss of {node} ended {}, though a retry was granted",
                name()
            );
            let retries = (step.rules.retries)(task).unwrap_or(0);
            ensure!(
                task.failures > retries,
                "the loss of {node} ended {} with retries left",
                name()
            );
        }
        // Keys may live on none of the eligible nodes.
        Cause::NoEligibleNode(_)
            if matches!(task.spread, Spread::One | Spread::Aggregator { pinned: None }) =>
        {
            let owner = &history.lives[task.owner];
            let open = owner.peers.iter().filter(|(_, view)| view.linked && !view.draining);
            let own = owner.leave_by.is_none().then_some(task.owner);
            for life in open.map(|(life, _)| *life).chain(own) {
                let eligible = is_eligible(task, &owner.member, &history.lives[life].member);
                ensure!(
                    eligible != Some(true),
                    "{} found no node, though {} could run it",
                    name(),
                    history.life_name(life)
                );
            }
        }
        _ => {}
    }
    Ok(())
}

/// Only a task that has failed is logged, once, and with the cause that its caller got.
#[inline(always)]
pub(super) fn failures_are_seen(step: &Step) -> Verdict {
    let Event::TaskFailed(entry) = step.event else { return Ok(()) };
    let Some(task) = entry.id().and_then(|id| step.history.task(id)) else { return Ok(()) };
    ensure!(
        task.deserves_a_log_line()
            && !task.is_logged
            && entry.cause() == task.cause().map(Cause::name),
        "{} was logged as failed for {:?}, twice or wrongly",
        step.history.task_name(task.id),
        entry.cause()
    );
    Ok(())
}
