//! The state of a node's slots: the ready list that the core fills, the attempts that runners have
//! pulled from it, and their reports to the driver.
//!
//! All of it sits under one lock, so that taking an entry back and pulling it cannot both succeed.

use super::attempt::Attempt;
use super::shared::Shared;
use parking_lot::MutexGuard;
use std::sync::Arc;
use tasklane_core::Time;
use tasklane_core::internals::{ReadyList, Report, RunId, TICK, Table};

/// With this many reports waiting, the driver is woken even if its next turn is near.
const MAX_DEFERRED_REPORTS: usize = 256;

/// Whether a pulled attempt has a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Permit {
    Held,
    /// The attempt is *parked*: it has given up its slot while it waits for its children.
    Released,
    /// The attempt is parked, and is on the ready list to get a slot again.
    Requested,
    /// The attempt is an aggregator, which never has a slot.
    Slotless,
}

#[derive(Default)]
pub(crate) struct Slots {
    pub ready: ReadyList,
    pub pulled: Table<(Arc<Attempt>, Permit)>,
    reports: Vec<(RunId, Report)>,
    /// The driver has been woken to take `reports`.
    driver_woken: bool,
    /// The latest time of the driver's next turn, unless a turn is under way.
    driver_due: Option<Time>,
    pub pulled_at: Time,
    /// The slots that runners hold.
    pub held: usize,
    /// The runners that have been spawned and have not pulled yet.
    pub starting: usize,
}

impl Slots {
    pub fn find(&mut self, run: RunId) -> Option<&mut (Arc<Attempt>, Permit)> {
        self.pulled.get_mut(run.index()).filter(|(attempt, _)| attempt.run == run)
    }

    pub fn attempt(&mut self, run: RunId) -> Option<Arc<Attempt>> {
        self.find(run).map(|(attempt, _)| attempt.clone())
    }

    /// The driver's answer to a `TakeBack`.
    pub fn take_back(&mut self, run: RunId) -> Report {
        if self.ready.take_back(run) { Report::Returned } else { Report::Kept }
    }

    /// Hands the driver all reports in exchange for an empty list.
    pub fn swap_reports(&mut self, empty: &mut Vec<(RunId, Report)>) {
        std::mem::swap(&mut self.reports, empty);
        (self.driver_woken, self.driver_due) = (false, None);
    }

    /// The driver has ended its turn, and will take another by `time`.
    pub fn expect_driver(&mut self, time: Time) {
        self.driver_due = Some(time);
    }

    pub fn is_driver_due(&self) -> bool {
        self.driver_due.is_some_and(|due| due <= self.pulled_at + TICK)
    }

    pub fn report(&mut self, run: RunId, report: Report) {
        self.reports.push((run, report));
    }
}

impl Shared {
    pub fn report(&self, run: RunId, report: Report) {
        let mut slots = self.slots.lock();
        slots.report(run, report);
        self.wake_driver(slots);
    }

    /// Reports that a body has begun. While more attempts are ready, this does not wake a driver
    /// that is about to take a turn anyway.
    pub fn report_entry(&self, run: RunId) {
        let mut slots = self.slots.lock();
        slots.report(run, Report::Entered);
        if !slots.is_driver_due()
            || slots.ready.available() == 0
            || slots.reports.len() >= MAX_DEFERRED_REPORTS
        {
            self.wake_driver(slots);
        }
    }

    /// Wakes the driver, once for all the reports that it finds.
    pub fn wake_driver(&self, mut slots: MutexGuard<'_, Slots>) {
        if !slots.reports.is_empty() && !std::mem::replace(&mut slots.driver_woken, true) {
            drop(slots);
            self.driver.wake();
        }
    }

    /// Starts nothing more, and stops all that runs.
    pub fn close_slots(&self) {
        let mut slots = self.slots.lock();
        slots.ready = ReadyList::default();
        let pulled = std::mem::take(&mut slots.pulled);
        drop(slots);
        pulled.values().for_each(|(attempt, _)| attempt.stop());
    }
}
