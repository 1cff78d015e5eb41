//! How other threads wake the driver, and when it is worth staying awake for them.

use tasklane_core::Stats;

/// After lingering in vain time after time, the driver tries once in this many chances.
const RAREST: u32 = 256;

/// Waking a sleeping thread takes longer than a short task does. So a driver that has passed on its
/// only piece of work lingers for the answer, as long as answers of that kind have come in time.
#[derive(Default)]
pub(super) struct Lingering {
    /// The counters after the last turn.
    stats: Stats,
    submission: Patience,
    start: Patience,
    end: Patience,
}

impl Lingering {
    /// What a turn that ended with these counters may linger for.
    pub fn awaited(&mut self, stats: Stats) -> Option<&mut Patience> {
        let before = std::mem::replace(&mut self.stats, stats);
        match (stats.queued, stats.running) {
            (0, 0) if (before.unresolved, stats.unresolved) == (1, 0) => Some(&mut self.submission),
            now if now == (before.queued, before.running) => None,
            (1, 0) => Some(&mut self.start),
            (0, 1) => Some(&mut self.end),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Patience {
    /// The chances to let pass now, and after the next miss.
    skips: u32,
    penalty: u32,
}

impl Patience {
    /// `linger` returns whether the answer came.
    pub fn try_lingering(&mut self, linger: impl FnOnce() -> bool) {
        if self.skips > 0 {
            self.skips -= 1;
        } else if linger() {
            self.penalty /= 2;
        } else {
            (self.skips, self.penalty) = (self.penalty, (2 * self.penalty + 1).min(RAREST));
        }
    }
}

#[test]
fn lingering_for_the_end_of_long_tasks_becomes_rare_though_they_start_promptly() {
    let mut lingering = Lingering::default();
    let mut tries = |are_short: bool| {
        let mut tries = [0; 2];
        for (queued, running) in [(1, 0), (0, 1), (0, 0)].repeat(10_000) {
            let mut stats = Stats::default();
            (stats.queued, stats.running) = (queued, running);
            if let Some(patience) = lingering.awaited(stats) {
                patience.try_lingering(|| (tries[running] += 1, running == 0 || are_short).1);
            }
        }
        tries
    };
    assert!(matches!(tries(false), [10_000, ..50]));
    assert!(tries(true)[1] >= 10_000 - RAREST);
}
