//! A timer for a deadline that keeps changing.

use super::shared::Shared;
use crate::sync::time::{Instant, Sleep, sleep};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tasklane_core::Time;

const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

pub(crate) struct Alarm {
    timer: Pin<Box<Sleep>>,
    /// The deadline that `timer` was set for.
    armed: Time,
}

impl Alarm {
    pub fn new() -> Self {
        Self { timer: Box::pin(sleep(LONGEST_SLEEP)), armed: Time::NEVER }
    }

    /// Is ready by `deadline`, and maybe earlier: setting a timer costs more than a needless
    /// wake-up.
    pub fn poll(&mut self, deadline: Time, shared: &Shared, cx: &mut Context<'_>) -> Poll<()> {
        if deadline < self.armed || self.timer.is_elapsed() {
            let wait = deadline.since(shared.now()).min(LONGEST_SLEEP);
            self.timer.as_mut().reset(Instant::now() + wait);
            self.armed = deadline;
        }
        self.timer.as_mut().poll(cx)
    }
}
