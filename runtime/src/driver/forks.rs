//! Forks that the core has asked for, from their deque to a task and back to their join.

use super::duties::Duties;
use crate::state::attempt::Attempt;
use crate::state::fork_table::{Settled, discard};
use crate::transport::Transport;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use tasklane_core::driver::options::Forks;
use tasklane_core::driver::{Core, Failed, RunId, TaskKey};
use tasklane_core::internals::{Joined, Rejoin, Survey};
use tasklane_core::{Cause, Member, Started};

impl<T: Transport> Forks for Duties<T> {
    fn survey(&mut self, run: RunId, thief: Option<&Member>, age: Duration) -> Survey {
        let Some(attempt) = self.shared.attempt(run) else { return Survey::Empty };
        attempt.fork_table.lock().survey(self.now, age, thief)
    }

    fn give(&mut self, run: RunId, thief: Option<&Member>, count: usize, core: &mut Core) {
        let Some(attempt) = self.shared.attempt(run) else { return };
        for _ in 0..count {
            let Some(serial) = attempt.fork_table.lock().steal(thief) else { return };
            self.promote(&attempt, serial, thief, core);
        }
    }

    fn joined(&mut self, task: TaskKey, joined: Joined, core: &mut Core) {
        let Some((attempt, serial)) = self.shared.promoted.lock().remove(&task.serial()) else {
            return;
        };
        let rejoin = attempt.fork_table.lock().rejoin(serial, joined, attempt.own_reruns());
        match rejoin {
            Rejoin::Ended(result) => attempt.settle(serial, Settled::Encoded(result)),
            Rejoin::Promote => self.promote(&attempt, serial, None, core),
            Rejoin::Requeued { join, must_report } => {
                if must_report {
                    attempt.note_forked();
                }
                join.waker.into_iter().for_each(Waker::wake);
            }
            Rejoin::Abandoned => {}
        }
    }
}

impl<T: Transport> Duties<T> {
    /// Makes a task of a fork.
    pub fn promote(
        &self,
        attempt: &Arc<Attempt>,
        serial: u64,
        thief: Option<&Member>,
        core: &mut Core,
    ) {
        let promoting = attempt.fork_table.lock().promote(serial, attempt.own_reruns());
        let Some(promoting) = promoting else { return };
        let promotion = promoting.describe(thief, |child| child.encode(attempt.limits()));
        let task = promotion.map_err(Cause::from).and_then(|promotion| {
            core.promote(self.now, attempt.run(), promoting.place(), promotion)
                .ok_or(Cause::Cancelled)
        });
        match task {
            Ok(task) => {
                self.shared.promoted.lock().insert(task.serial(), (attempt.clone(), serial));
                let mut fork_table = attempt.fork_table.lock();
                let kept = fork_table.promoted(serial, promoting.fork, task);
                let is_awaited =
                    fork_table.taken.get(&serial).is_some_and(|it| it.join.waker.is_some());
                drop(fork_table);
                if is_awaited {
                    core.await_task(self.now, task);
                }
                if let Err(abandoned) = kept {
                    discard(abandoned);
                    core.cancel(self.now, task);
                }
            }
            Err(cause) => {
                discard(promoting.fork);
                attempt.settle(serial, Settled::Encoded(Err(Failed::new(cause, Started::No))));
            }
        }
    }
}
