//! The core's slot pool as threads share it, with the attempts that runners have pulled.
//!
//! All of it sits under one lock, so that taking an entry back and pulling it cannot both succeed.

use super::attempt::Attempt;
use super::shared::Shared;
use crate::sync::MutexGuard;
use crate::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::Arc;
use tasklane_core::Time;
use tasklane_core::internals::{Report, RunId, SlotPool, TICK, Table};

/// With this many reports waiting, the driver is woken even if its next turn is near.
const MAX_DEFERRED_REPORTS: usize = 512;

pub(crate) struct Slots {
    pub pool: SlotPool,
    pub pulled: Table<Arc<Attempt>>,
    /// The driver has been woken to take the pool's reports.
    driver_woken: bool,
    /// The latest time of the driver's next turn, unless a turn is under way.
    driver_due: Option<Time>,
    pub pulled_at: Time,
    /// The attempts whose entry is to be read from their flags, and some that have ended.
    quiet: Vec<RunId>,
}

impl Slots {
    pub fn new(pool: SlotPool) -> Self {
        let (pulled, driver_woken, driver_due, pulled_at, quiet) = Default::default();
        Self { pool, pulled, driver_woken, driver_due, pulled_at, quiet }
    }

    pub fn attempt(&self, run: RunId) -> Option<Arc<Attempt>> {
        self.pulled.get(run.index()).filter(|attempt| attempt.run() == run).cloned()
    }

    /// Hands the driver all reports in exchange for an empty list.
    pub fn swap_reports(&mut self, empty: &mut Vec<(RunId, Report)>) {
        self.report_quiet_entries();
        self.pool.swap_reports(empty);
        (self.driver_woken, self.driver_due) = (false, None);
    }

    /// The driver has ended its turn, and wants no other before `time`. Returns when it must take one.
    pub fn expect_driver(&mut self, time: Time, now: Time) -> Time {
        *self.driver_due.insert(if self.quiet.is_empty() { time } else { time.min(now + TICK) })
    }

    /// Returns whether an attempt that has just been pulled is to enter *quietly*: by setting its flag
    /// `has_entered`, which saves its runner this lock. The driver looks at the flag in each turn.
    #[inline(always)]
    pub fn expect_entry(&mut self, run: RunId) -> bool {
        // Reports that cannot wait wake the driver, so with any report a turn is near.
        let is_quiet =
            self.pool.has_work() && (self.pool.report_count() > 0 || self.can_reports_wait());
        if is_quiet {
            self.quiet.push(run);
        }
        is_quiet
    }

    /// This comes before any other report of an attempt but its exit.
    pub fn report_quiet_entries(&mut self) {
        self.quiet.retain(|run| {
            let attempt = self.pulled.get(run.index()).filter(|attempt| attempt.run() == *run);
            attempt.is_some_and(|attempt| !take_entry(attempt, &mut self.pool))
        });
    }

    /// The same for one that has ended. Unless it is the last on the list, it stays there until the next look.
    #[inline(always)]
    pub fn report_quiet_entry(&mut self, attempt: &Attempt) {
        self.quiet.pop_if(|run| *run == attempt.run());
        take_entry(attempt, &mut self.pool);
    }

    /// Whether they are few, and the driver is about to take a turn anyway.
    #[inline]
    pub fn can_reports_wait(&self) -> bool {
        self.driver_due.is_some_and(|due| due <= self.pulled_at + TICK)
            && self.pool.report_count() < MAX_DEFERRED_REPORTS
    }
}

/// Reports the entry that an attempt's flag shows, and returns whether it shows one.
#[inline(always)]
fn take_entry(attempt: &Attempt, pool: &mut SlotPool) -> bool {
    let has_entered = attempt.has_entered.load(Acquire);
    if has_entered {
        attempt.has_entered.store(false, Relaxed);
        pool.report_entry(attempt.run());
    }
    has_entered
}

impl Shared {
    /// An attempt that has been pulled, and has not ended.
    pub fn attempt(&self, run: RunId) -> Option<Arc<Attempt>> {
        self.slots.lock().attempt(run)
    }

    pub fn report(&self, run: RunId, report: Report) {
        let mut slots = self.slots.lock();
        slots.report_quiet_entries();
        slots.pool.report(run, report);
        self.wake_driver(slots);
    }

    /// Reports that a body has begun.
    #[inline]
    pub fn report_entry(&self, run: RunId) {
        let mut slots = self.slots.lock();
        slots.pool.report_entry(run);
        if !(slots.can_reports_wait() && slots.pool.has_work()) {
            self.wake_driver(slots);
        }
    }

    /// Wakes the driver, once for all the reports that it finds.
    pub fn wake_driver(&self, mut slots: MutexGuard<'_, Slots>) {
        if slots.pool.report_count() > 0 && !std::mem::replace(&mut slots.driver_woken, true) {
            drop(slots);
            self.driver.wake();
        }
    }

    /// Starts nothing more, and stops all that runs.
    pub fn close_slots(&self) {
        let mut slots = self.slots.lock();
        slots.pool.close();
        let pulled = std::mem::take(&mut slots.pulled);
        drop(slots);
        pulled.values().for_each(|attempt| attempt.stop());
    }
}
