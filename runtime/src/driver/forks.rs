//! Forks that the core has asked for, from their deque to a task and back to their join.

use crate::state::attempt::Attempt;
use crate::state::fork_table::{Child, Settled, discard};
use crate::state::shared::Shared;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::internals::TaskKey;
use tasklane_core::internals::{
    Core, Failed, Input, Joined, Payload, Promotion, Report, RunId, Survey,
};
use tasklane_core::{Cause, Member, Started, Time};

pub(super) struct Forks<'a> {
    pub core: &'a mut Core,
    pub shared: &'a Shared,
    pub now: Time,
}

/// Whether `thief` has registered the fork's type. No thief means a slot of this node, which can
/// run any fork.
fn suits(child: &dyn Child, thief: Option<&Member>) -> bool {
    thief.is_none_or(|thief| {
        child.kind().is_some_and(|it| thief.tasks().any(|task| task == (it.name, it.version)))
    })
}

impl Forks<'_> {
    pub fn survey(self, run: RunId, thief: Option<&Member>, age: Duration) {
        let attempt = self.shared.slots.lock().attempt(run);
        let survey = attempt.map(|it| {
            it.fork_table.lock().deque.survey(self.now, age, |child| suits(&**child, thief))
        });
        self.core
            .handle(self.now, Input::Run(run, Report::Surveyed(survey.unwrap_or(Survey::Empty))));
    }

    pub fn give(mut self, run: RunId, thief: Option<&Member>, count: usize) {
        let Some(attempt) = self.shared.slots.lock().attempt(run) else { return };
        for _ in 0..count {
            let mut fork_table = attempt.fork_table.lock();
            let Some((serial, child)) = fork_table.deque.steal(|child| suits(&**child, thief))
            else {
                return;
            };
            fork_table.taken.entry(serial).or_default().child = Some(child);
            drop(fork_table);
            self.promote(&attempt, serial, thief);
        }
    }

    /// Makes a task of a fork. One with a key goes to the key's node. Any other is encoded only if
    /// a `thief` on another node takes it.
    pub fn promote(&mut self, attempt: &Arc<Attempt>, serial: u64, thief: Option<&Member>) {
        let taken = attempt
            .fork_table
            .lock()
            .taken
            .get_mut(&serial)
            .map(|it| (it.child.take(), it.key.clone()));
        let Some((Some(child), key)) = taken else { return };
        let encoded = || child.encode(attempt.limits());
        let promotion = match (child.kind(), key, thief) {
            (Some(kind), Some(key), _) => encoded().map(|it| Promotion::Keyed(kind, it, key)),
            (Some(kind), None, Some(thief)) => {
                encoded().map(|it| Promotion::Stolen(kind, it, thief.clone()))
            }
            _ => Ok(Promotion::Resident(Payload::EMPTY)),
        };
        let promote = |it| {
            let place = (child.place(), attempt.reruns(child.place()));
            self.core.promote(self.now, attempt.run, place, it).ok_or(Cause::Cancelled)
        };
        let task = match promotion.map_err(Cause::from).and_then(promote) {
            Ok(task) => task,
            Err(cause) => {
                discard(child);
                return attempt
                    .settle(serial, Settled::Encoded(Err(Failed::new(cause, Started::No))));
            }
        };
        self.shared.promoted.lock().insert(task.serial(), (attempt.clone(), serial));
        let mut fork_table = attempt.fork_table.lock();
        match fork_table.taken.get_mut(&serial) {
            Some(taken) => (taken.child, taken.task) = (Some(child), Some(task)),
            None => {
                drop(fork_table);
                discard(child);
                self.core.handle(self.now, Input::Cancel(task));
            }
        }
    }

    pub fn joined(mut self, task: TaskKey, joined: Joined) {
        let Some((attempt, serial)) = self.shared.promoted.lock().remove(&task.serial()) else {
            return;
        };
        let is_keyed =
            attempt.fork_table.lock().taken.get(&serial).is_some_and(|it| it.key.is_some());
        match joined {
            Joined::Ended(result) => return attempt.settle(serial, Settled::Encoded(result)),
            Joined::Lost => attempt.note_lost(serial),
            Joined::Unstarted => {}
        }
        if is_keyed {
            self.promote(&attempt, serial, None);
        } else {
            attempt.take_back(serial);
        }
    }
}
