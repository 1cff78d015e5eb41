//! `memory-is-bounded`: unread results hold back an owner's tasks, and a worker's queue has a size.

use super::{Step, Verdict, ensure};
use crate::history::TaskRecord;
use tasklane_core::internals::Event;

/// Payloads of up to this size are bounded by credit alone.
const SMALL: usize = 2 << 10;

#[inline(always)]
pub(super) fn memory_is_bounded(step: &Step) -> Verdict {
    let (history, Some(task)) = (step.history, step.task) else { return Ok(()) };
    let node = &history.lives[step.life];
    match step.event {
        Event::Placed(id, _) => {
            let is_unread = |task: &TaskRecord| {
                let read_at = (step.rules.read_after)(task)
                    .map(|after| task.submitted + step.leeway(after).0);
                read_at.is_some_and(|at| history.now + step.rules.grain < at)
                    && !history.was_disturbed(task.submitted, node.failure_timeout)
            };
            if !is_unread(task) {
                return Ok(());
            }
            let tasks = node.tasks.iter().map(|task| &history.tasks[*task]);
            let ended = tasks
                .filter(|it| it.resolved.is_some_and(|at| at + step.rules.grain < history.now));
            let results = ended
                .filter(|it| is_unread(it))
                .filter_map(|it| it.outcome.as_ref()?.as_ref().ok());
            let unread: usize = results.map(|value| value.len()).sum();
            ensure!(
                unread <= node.budgets.max_task_bytes,
                "{}, which nobody awaits, was sent while {unread} bytes of results were unread",
                history.attempt_name(*id)
            );
        }
        Event::Queued(..) if task.payload.len() > SMALL => {
            let waiting = node.waiting.iter().filter_map(|it| history.task(it.attempt.task()));
            let remote = waiting.chain([task]).filter(|it| it.owner != step.life);
            let sizes = remote.map(|it| it.payload.len()).filter(|size| *size > SMALL);
            let (held, largest) = sizes.fold((0, 0), |(sum, most), it| (sum + it, it.max(most)));
            // One payload may cross the budget, and one more may follow for each depth.
            ensure!(
                held <= node.budgets.worker_memory * 3 / 2 + 3 * largest,
                "{held} bytes of tasks wait on {}",
                history.life_name(step.life)
            );
        }
        _ => {}
    }
    Ok(())
}
