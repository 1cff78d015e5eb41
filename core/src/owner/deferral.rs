//! Tasks whose mapping policy has answered "wait".
//!
//! Each has a timer. Besides, whatever may change a policy's mind has its first task asked about
//! again, and each task that is sent has the next asked about. So a policy that frees one place
//! costs two questions, however many tasks wait.

use super::Owner;
use super::task::State;
use crate::event::Mark;
use crate::facts::Facts;
use crate::ids::{LinkId, TaskKey};
use crate::link::Io;
use crate::outcome::Cause;
use crate::policy::Wait;
use std::time::Duration;

/// A task is asked about again after this long at the soonest, and after this part of its wait so
/// far. That keeps the questions few, whatever delay the policy names.
const MIN_DELAY: Duration = Duration::from_millis(1);
const GROWTH: u32 = 8;

impl Owner {
    /// Sets a task aside.
    ///
    /// # Errors
    /// If it has waited for as long as it may.
    pub(super) fn defer(&mut self, key: TaskKey, wait: Wait, io: &mut Io) -> Result<(), Cause> {
        self.drop_pass(key);
        let (task, now) = (&mut self.tasks[key], io.fx.now);
        let since = *task.history_mut().deferred_since.get_or_insert(now);
        let bound = wait.bound.unwrap_or(task.placement_timeout(io.fx));
        if now >= since + bound {
            let (policy, reason) =
                (task.options.mapping.name(), format!("it has waited {bound:?}"));
            return Err(Cause::Refused { policy: policy.into(), reason });
        }
        io.fx.mark(Mark::TaskDeferred);
        let delay = wait.delay.max(MIN_DELAY).max(now.since(since) / GROWTH);
        self.set_state(key, State::Deferred((now + delay).min(since + bound)));
        Ok(())
    }

    /// Has the mapping policy of this task asked again about its first deferred one.
    #[inline]
    pub(super) fn nudge_deferred(&mut self, key: TaskKey) {
        if self.tasks.has_deferred() {
            self.nudged
                .extend(self.tasks.first_deferred(self.tasks[key].options.mapping.identity()));
            self.dirty = true;
        }
    }

    pub(super) fn nudge_all_deferred(&mut self) {
        self.nudged.extend(self.tasks.all_first_deferred());
        self.dirty |= !self.nudged.is_empty();
    }

    #[inline]
    pub(super) fn admit_nudged(&mut self, io: &mut Io) {
        while let Some(key) = self.nudged.pop_first() {
            if self.tasks.get(key).is_some_and(|task| matches!(task.state, State::Deferred(_))) {
                self.admit(key, io);
            }
        }
    }

    pub fn on_facts(&mut self, link: LinkId, facts: Facts) {
        self.workers.update(link, |worker| worker.facts = facts);
        self.nudge_all_deferred();
    }
}
