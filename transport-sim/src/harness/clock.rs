//! A node's own clock, which may drift.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// One instant, in real time and on this clock.
    real: Duration,
    local: Duration,
    percent: u32,
}

impl Clock {
    pub fn new(real: Duration, local: Duration) -> Self {
        Self { real, local, percent: 100 }
    }

    #[inline]
    pub fn read(&self, real: Duration) -> Duration {
        match (real - self.real, self.percent) {
            (passed, 100) => self.local + passed,
            (passed, percent) => self.local + passed * percent / 100,
        }
    }

    /// A real time by which it shows `local`.
    #[inline]
    pub fn when(&self, local: Duration) -> Duration {
        match (local.saturating_sub(self.local), self.percent) {
            (ahead, 100) => self.real + ahead,
            (ahead, percent) => self.real + ahead * 100 / percent + Duration::from_nanos(3),
        }
    }

    pub fn set_percent(&mut self, real: Duration, percent: u32) {
        if percent != self.percent {
            *self = Self { real, local: self.read(real), percent };
        }
    }
}
