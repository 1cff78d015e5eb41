//! Carries events from the owner to the controllers, and their commands back.

use super::Core;
use crate::controllers::{Controllers, Cx};
use crate::ids::AttemptId;
use crate::kept::Wanted;
use crate::link::Io;
use crate::store::Answers;
use crate::store::api::{CallId, Request, RequestId};
use crate::time::Time;

/// The inputs that go with a store.
#[doc(hidden)]
impl Core {
    /// Takes a user's request. One reply follows, unless the request is forgotten first.
    pub fn ask_durable(&mut self, now: Time, id: RequestId, request: Request) {
        self.fx.begin(now);
        self.control(|it, cx| it.durable.request(id, request, cx));
    }

    /// Nobody waits for the reply to a request any more.
    pub fn forget_request(&mut self, id: RequestId) {
        self.controllers.durable.forget(id);
    }

    /// A call to the store has ended.
    pub fn on_stored(&mut self, now: Time, call: CallId, answers: Answers) {
        self.fx.begin(now);
        self.control(|it, cx| it.durable.on_answers(call, answers, cx));
    }
}

/// The inputs that go with kept values.
#[doc(hidden)]
impl Core {
    /// The driver has no handle any more on the value that a submission kept under this serial.
    pub fn forget_value(&mut self, now: Time, serial: u64) {
        self.fx.begin(now);
        self.control(|it, cx| it.graph.forget(serial, cx));
    }

    /// Fetches a value, whose pieces come under the driver's own number.
    pub fn read_value(&mut self, now: Time, reader: u64, wanted: Wanted) {
        self.fx.begin(now);
        self.objects.read_value(
            reader,
            wanted,
            &mut Io { links: &mut self.links, fx: &mut self.fx },
        );
    }

    /// No more pieces are wanted under this number.
    pub fn abandon_read(&mut self, reader: u64) {
        self.objects.abandon_read(reader);
    }

    /// The driver holds a value that it was to copy, or could not store it.
    pub fn on_copied(&mut self, now: Time, output: AttemptId, is_held: bool) {
        self.fx.begin(now);
        self.objects.on_copied(
            output,
            is_held,
            &mut Io { links: &mut self.links, fx: &mut self.fx },
        );
    }
}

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
