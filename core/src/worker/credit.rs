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
    /// A decaying maximum of the results' sizes.
    result_size: usize,
}

impl Meter {
    pub fn count(&mut self, result_size: usize) {
        self.finished += 1;
        self.result_size = result_size.max(self.result_size - self.result_size.div_ceil(16));
    }

    /// Returns the extra credit that is now due, and when it may have to shrink. Its results come
    /// to about `bytes` at most.
    pub fn read(&mut self, now: Time, round_trip: Duration, bytes: usize) -> (usize, Time) {
        let period = 2 * round_trip + SLACK;
        let periods = (now.since(self.since).as_nanos() / period.as_nanos()) as usize;
        let rate = self.finished / periods.max(1);
        let earned = if rate < 2 { 0 } else { rate.min(MAX_EXTRA).next_power_of_two() };
        if periods > 0 {
            // Halving, rather than following the rate down, rides out a hiccup of the scheduler.
            self.extra = (self.extra >> periods.div_ceil(4).min(16)) & !1;
            (self.since, self.finished) = (now, 0);
        }
        let fitting = (bytes / self.result_size.max(1)).checked_ilog2().map_or(0, |it| 1 << it);
        self.extra = self.extra.max(earned).min(fitting & !1);
        (self.extra, if self.extra == 0 { Time::NEVER } else { self.since + 4 * period })
    }
}

#[test]
fn credit_follows_the_rate_as_far_as_the_results_fit() {
    let extra = |finished, size| {
        let mut meter = Meter::default();
        (0..finished).for_each(|_| meter.count(size));
        meter.read(Time::ZERO, Duration::ZERO, 1 << 20).0
    };
    assert_eq!([extra(1, 0), extra(100, 0), extra(1 << 20, 0)], [0, 128, MAX_EXTRA]);
    assert_eq!([extra(100, 100_000), extra(100, 2 << 20)], [8, 0]);
}
