//! The promises about links that end, and about nodes that leave.

use super::{Step, Verdict, ensure};
use crate::history::History;
use crate::{FaultKind, FaultRecord};
use std::time::Duration;
use tasklane::Cause;
use tasklane_core::internals::{DownReason, Event};

#[inline(always)]
pub(super) fn no_late_start(step: &Step) -> Verdict {
    if let Event::Pulled(id) = step.event
        && let Some((task, attempt)) = step.attempt(*id)
    {
        let view = step.history.peer_view(task.owner, attempt.life);
        // A real process may be stopped between taking an attempt and saying so.
        let is_past = view.ended_at.get(attempt.link).is_some_and(|at| *at <= step.history.now);
        let end = view.ends.get(attempt.link).filter(|_| is_past);
        let name = || step.history.attempt_name(*id);
        ensure!(
            end != Some(&DownReason::Silent),
            "{} got a slot after its owner had timed the link out",
            name()
        );
    }
    Ok(())
}

/// Whether two lives were kept from talking for half a failure timeout, until no longer ago than
/// `lately` timeouts. Outages count as one if a link had no time to recover between them.
fn had_outage(history: &History, a: usize, b: usize, lately: f64) -> bool {
    let (a, b) = (&history.lives[a], &history.lives[b]);
    let timeout = a.failure_timeout.min(b.failure_timeout);
    let since =
        history.now.saturating_sub(a.failure_timeout.max(b.failure_timeout).mul_f64(lately));
    let mut outage = None::<(Duration, Duration)>;
    history.faults.iter().filter(|it| it.fault.action.interrupts(a.node, b.node)).any(|fault| {
        let (began, ended) = (fault.began, fault.ended.unwrap_or(history.now));
        let earlier = outage.filter(|(_, end)| began < *end + timeout * 2 / 5);
        let (start, end) =
            *outage.insert(earlier.map_or((began, ended), |(start, end)| (start, end.max(ended))));
        end - start >= timeout / 2 && end >= since
    })
}

#[inline(always)]
pub(super) fn blip_is_free(step: &Step) -> Verdict {
    let (Event::LinkDown(peer, reason), history) = (step.event, step.history) else {
        return Ok(());
    };
    let Some(peer) = history.life_of(peer.id()) else { return Ok(()) };
    let is_going = |life: usize| history.lives[life].leave_by.is_some();
    let dead = history.lives[peer].ended.is_some();
    let founded = match reason {
        DownReason::Goodbye => is_going(peer),
        DownReason::Leaving => is_going(step.life),
        DownReason::Gone | DownReason::Restarted => dead,
        DownReason::Silent => dead || had_outage(history, step.life, peer, 1.5),
        // The peer's own reason was checked, unless its link had never come up.
        DownReason::EndedByPeer => {
            let ends = |from, of| history.peer_view(from, of).ends.len();
            ends(peer, step.life) > ends(step.life, peer)
                || had_outage(history, step.life, peer, 3.0)
        }
        _ => false,
    };
    ensure!(
        founded,
        "{} ended its link to {} without a long outage: {reason}",
        history.life_name(step.life),
        history.life_name(peer)
    );
    Ok(())
}

#[inline(always)]
pub(super) fn drain_is_free(step: &Step) -> Verdict {
    let history = step.history;
    match step.event {
        Event::AttemptFailed(id, cause @ (Cause::NodeLeft(_) | Cause::NodeLost(_))) => {
            let Some((task, attempt)) = step.attempt(*id) else { return Ok(()) };
            let worker = &history.lives[attempt.life];
            let end = history.peer_view(task.owner, attempt.life).ends.get(attempt.link);
            let slowed = || {
                history.faults.iter().any(|it| {
                    it.fault.action.slows(worker.node, history.lives[task.owner].node).is_some()
                })
            };
            let founded = match cause {
                Cause::NodeLeft(_) => {
                    worker.grace_ended
                        && attempt.pulled.is_some()
                        && attempt.exit.as_ref().is_none_or(|_| attempt.stopping)
                }
                _ if end == Some(&DownReason::Goodbye) => false,
                // It waits a failure timeout for its goodbye to get through.
                _ => !worker.left || had_outage(history, task.owner, attempt.life, 3.0) || slowed(),
            };
            ensure!(
                founded,
                "the leave of {} failed {}",
                history.life_name(attempt.life),
                history.attempt_name(*id)
            );
        }
        Event::AttemptFailed(id, Cause::OutputLost(_)) => {
            let Some((task, attempt)) = step.attempt(*id) else { return Ok(()) };
            let end = history.peer_view(task.owner, attempt.life).ends.get(attempt.link);
            let holder = &history.lives[attempt.life];
            ensure!(
                end != Some(&DownReason::Goodbye) || holder.grace_ended,
                "{} left with the output of {}",
                history.life_name(attempt.life),
                history.attempt_name(*id)
            );
        }
        Event::GraceEnded => {
            let node = &history.lives[step.life];
            let mut requests = node.leave_by.into_iter().chain(node.drain_by);
            let is_over =
                requests.any(|(asked, grace)| history.now - asked >= step.leeway(grace).0);
            ensure!(is_over, "{} cut its grace period short", history.life_name(step.life));
        }
        Event::Resolved(id, Err(failed)) if failed.cause == Cause::OwnerLeft => {
            ensure!(
                history.lives[step.life].grace_ended,
                "{} was given up within its owner's grace period",
                history.task_name(*id)
            );
        }
        _ => {}
    }
    Ok(())
}

/// While nodes only leave and join, and in time, no kept value is lost unless its owner leaves too.
#[inline(always)]
pub(super) fn values_outlast_a_drain(step: &Step) -> Verdict {
    let (history, owner) = (step.history, &step.history.lives[step.life]);
    let task = match step.event {
        Event::Remade(task, _) => *task,
        Event::AttemptFailed(id, Cause::InputLost(_)) => id.task(),
        Event::Resolved(task, Err(failed)) if matches!(&failed.cause, Cause::InputFailed(it) if matches!(it.cause(), Cause::OutputLost(_))) => {
            *task
        }
        _ => return Ok(()),
    };
    let is_planned =
        |it: &FaultRecord| matches!(it.fault.kind(), FaultKind::Leave | FaultKind::Join);
    ensure!(
        owner.leave_by.is_some()
            || history.lives.iter().any(|life| life.grace_ended)
            || !history.faults.iter().all(is_planned),
        "a kept value of {} was lost, though every leave had time",
        history.task_name(task)
    );
    Ok(())
}
