//! Carries events from the owner to the controllers, and their commands back.

use super::Core;
use crate::controllers::{Controllers, Cx};
use crate::link::Io;

impl Core {
    /// Lends the controllers what they need, and then does all that follows.
    #[inline]
    pub(super) fn control<T>(&mut self, call: impl FnOnce(&mut Controllers, &mut Cx) -> T) -> T {
        let answer = self.lend(call);
        self.run_controllers();
        answer
    }

    #[inline]
    pub(super) fn lend<T>(&mut self, call: impl FnOnce(&mut Controllers, &mut Cx) -> T) -> T {
        let io = Io { links: &mut self.links, fx: &mut self.fx };
        call(
            &mut self.controllers,
            &mut Cx { owner: &self.owner, io, commands: &mut self.commands },
        )
    }

    /// Commands go first, so that a controller's next event finds its last answer carried out.
    #[inline(always)]
    pub(super) fn run_controllers(&mut self) {
        while !self.commands.is_empty() || self.owner.has_events() {
            self.step_controllers();
        }
    }

    #[inline(never)]
    fn step_controllers(&mut self) {
        if let Some(command) = self.commands.pop_front() {
            let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
            if let Some(created) = self.owner.apply(command, io) {
                self.lend(|controllers, cx| controllers.on_created(created, cx));
            }
        } else if let Some(event) = self.owner.pop_event() {
            self.lend(|controllers, cx| controllers.on_event(event, cx));
        }
    }
}
