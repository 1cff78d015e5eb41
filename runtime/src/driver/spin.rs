//! When the driver spins, rather than sleeps, while it waits for another thread.

use tasklane_core::Stats;

/// The most chances to spin that the driver skips after a run of spins that timed out.
const MAX_SKIPS: u32 = 256;

/// Waking a sleeping thread takes longer than a short task does. So a driver with only one task in
/// hand spins until the next event: the task's start, its end, or the next submission. Each of
/// these has a backoff of its own, which stops the spinning if that event tends to come late.
#[derive(Default)]
pub(super) struct Spinner {
    /// The counters after the last turn.
    unresolved: usize,
    queued_and_running: (usize, usize),
    submission: Backoff,
    start: Backoff,
    end: Backoff,
}

impl Spinner {
    /// The backoff for the event that is expected after a turn with these counters, if one is.
    pub fn awaited(&mut self, stats: &Stats) -> Option<&mut Backoff> {
        let unresolved = std::mem::replace(&mut self.unresolved, stats.unresolved);
        let before = std::mem::replace(&mut self.queued_and_running, (stats.queued, stats.running));
        match self.queued_and_running {
            (0, 0) if (unresolved, stats.unresolved) == (1, 0) => Some(&mut self.submission),
            now if now == before => None,
            (1, 0) => Some(&mut self.start),
            (0, 1) => Some(&mut self.end),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Backoff {
    /// How many chances to spin are still to be skipped, and how many will be after the next
    /// timeout.
    skips: u32,
    penalty: u32,
}

impl Backoff {
    /// Calls `spin`, unless this chance is skipped. `spin` returns whether the event came in time.
    pub fn try_spinning(&mut self, spin: impl FnOnce() -> bool) {
        if self.skips > 0 {
            self.skips -= 1;
        } else if spin() {
            self.penalty /= 2;
        } else {
            (self.skips, self.penalty) = (self.penalty, (2 * self.penalty + 1).min(MAX_SKIPS));
        }
    }
}

#[test]
fn spinning_for_the_end_of_long_tasks_becomes_rare_though_they_start_promptly() {
    let mut spinner = Spinner::default();
    let mut tries = |are_short: bool| {
        let mut tries = [0; 2];
        for (queued, running) in [(1, 0), (0, 1), (0, 0)].repeat(10_000) {
            let mut stats = Stats::default();
            (stats.queued, stats.running) = (queued, running);
            if let Some(backoff) = spinner.awaited(&stats) {
                backoff.try_spinning(|| (tries[running] += 1, running == 0 || are_short).1);
            }
        }
        tries
    };
    assert!(matches!(tries(false), [10_000, ..50]));
    assert!(tries(true)[1] >= 10_000 - MAX_SKIPS);
}
