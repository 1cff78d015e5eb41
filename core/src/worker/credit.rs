//! How many attempts a worker lets one owner have on it.
//!
//! Enough to keep the slots busy over a round trip, and no more: the rest stay with the owner,
//! free to go elsewhere, and safe from being turned into `Maybe` by a crash.

use crate::time::Time;
use std::time::Duration;

/// The most credit beyond the slots' own.
pub(crate) const MAX_EXTRA: usize = 2048;
/// Added to the network's round trip for batching and scheduling at both ends.
const SLACK: Duration = Duration::from_millis(5);

/// The credit of a new link: the slots, and a little to follow.
pub(crate) fn base(slots: usize) -> usize {
    if slots == 0 { 0 } else { slots + slots.div_ceil(4) }
}

/// Counts one owner's finished attempts over periods of about a round trip.
#[derive(Default)]
pub(super) struct Meter {
    since: Time,
    finished: usize,
    /// A power of two or zero, so that it seldom changes.
    extra: usize,
}

impl Meter {
    pub fn count(&mut self) {
        self.finished += 1;
    }

    /// Returns the extra credit that is now due, and when it may have to shrink.
    pub fn read(&mut self, now: Time, round_trip: Duration) -> (usize, Time) {
        let period = 2 * round_trip + SLACK;
        let periods = (now.since(self.since).as_nanos() / period.as_nanos()) as usize;
        let rate = self.finished / periods.max(1);
        let earned = if rate < 2 { 0 } else { rate.min(MAX_EXTRA).next_power_of_two() };
        if periods > 0 {
            // Halving, rather than following the rate down, rides out a hiccup of the scheduler.
            self.extra = (self.extra >> periods.div_ceil(4).min(16)) & !1;
            (self.since, self.finished) = (now, 0);
        }
        self.extra = self.extra.max(earned);
        (self.extra, if self.extra == 0 { Time::NEVER } else { self.since + 4 * period })
    }
}
