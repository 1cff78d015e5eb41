//! While too many results are unread, an owner sends only the tasks that someone waits for.

use super::Owner;
use super::backlog::ClassKey;
use super::claim::Claim;
use super::task::{State, Task};
use crate::bug::Bug;
use crate::event::Mark;
use crate::ids::TaskKey;
use crate::link::Io;

impl Owner {
    /// A congestion has begun, grown or ended. Unless it has ended, every reader must say again what
    /// it waits for. A fork's join says so only once.
    pub fn set_congested(&mut self, is_congested: bool, io: &mut Io) {
        self.is_congested = is_congested && !io.fx.planted(Bug::CongestionIgnored);
        self.dirty = true;
        if is_congested {
            io.fx.mark(Mark::OwnerCongested);
            self.unbatch_waiting();
            let has_reader = |task: &&Task| {
                !task.spec().is_always_awaited() && task.spec().briefing.fork.is_none()
            };
            let awaited = self.tasks.iter().filter(|task| task.is_awaited).filter(has_reader);
            for key in awaited.map(|task| task.key).collect::<Vec<_>>() {
                self.set_awaited(key, false, io);
            }
            // Or they could keep the permits from the tasks that are awaited.
            let has_pass = |task: &&Task| !task.is_awaited && task.history().pass.is_some();
            for key in self.tasks.iter().filter(has_pass).map(|it| it.key).collect::<Vec<_>>() {
                self.drop_pass(key);
            }
        }
    }

    pub fn set_awaited(&mut self, key: TaskKey, is_awaited: bool, io: &mut Io) {
        if self.tasks.get(key).is_none_or(|task| task.is_awaited == is_awaited) {
            return;
        }
        self.tasks[key].is_awaited = is_awaited;
        if let State::Waiting(class) = self.tasks[key].state {
            match self.backlog.class(class).key {
                ClassKey::Route(_) => self.admit(key, io),
                ClassKey::Node(..) => self.rebind(key, io.fx),
            }
        }
    }

    /// Whether a task waits until some results have been read.
    #[inline]
    pub(super) fn is_held_back(&self, claim: Claim) -> bool {
        self.is_congested && !claim.is_awaited
    }
}
