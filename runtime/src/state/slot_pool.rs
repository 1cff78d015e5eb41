//! The core's slot pool as threads share it, with the attempts that runners have pulled.
//!
//! All of it sits under one lock, so that taking an entry back and pulling it cannot both succeed.

use super::attempt::Attempt;
use super::shared::Shared;
use crate::sync::MutexGuard;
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
}

impl Slots {
    pub fn new(pool: SlotPool) -> Self {
        let (pulled, driver_woken, driver_due, pulled_at) = Default::default();
        Self { pool, pulled, driver_woken, driver_due, pulled_at }
    }

    pub fn attempt(&self, run: RunId) -> Option<Arc<Attempt>> {
        self.pulled.get(run.index()).filter(|attempt| attempt.run == run).cloned()
    }

    /// Hands the driver all reports in exchange for an empty list.
    pub fn swap_reports(&mut self, empty: &mut Vec<(RunId, Report)>) {
        self.pool.swap_reports(empty);
        (self.driver_woken, self.driver_due) = (false, None);
    }

    /// The driver has ended its turn, and will take another by `time`.
    pub fn expect_driver(&mut self, time: Time) {
        self.driver_due = Some(time);
    }

    #[inline]
    pub fn is_driver_due(&self) -> bool {
        self.driver_due.is_some_and(|due| due <= self.pulled_at + TICK)
    }
}

impl Shared {
    /// An attempt that has been pulled, and has not ended.
    pub fn attempt(&self, run: RunId) -> Option<Arc<Attempt>> {
        self.slots.lock().attempt(run)
    }

    pub fn report(&self, run: RunId, report: Report) {
        let mut slots = self.slots.lock();
        slots.pool.report(run, report);
        self.wake_driver(slots);
    }

    /// Reports that a body has begun. While more attempts are ready, this does not wake a driver
    /// that is about to take a turn anyway.
    #[inline]
    pub fn report_entry(&self, run: RunId) {
        let mut slots = self.slots.lock();
        slots.pool.report_entry(run);
        if !slots.is_driver_due()
            || !slots.pool.has_work()
            || slots.pool.report_count() >= MAX_DEFERRED_REPORTS
        {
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
