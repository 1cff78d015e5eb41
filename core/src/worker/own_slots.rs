//! Attempts as a driver is given them, and the slots of a driver that has none of its own.

use super::{Next, SlotPool};
use crate::ids::{AttemptId, RunId};
use crate::io::Report;
use crate::outcome::{Exit, Fault};
use crate::task::{Kind, Ready};
use crate::time::Time;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

/// One try at a task, for the driver to run. It fails if it is dropped before it is given to
/// [`Core::finish`](crate::driver::Core::finish).
#[derive(Debug)]
#[must_use = "an attempt that is dropped fails"]
pub struct Attempt {
    ready: Ready,
    kind: &'static Kind,
    /// The core watches this to see the drop.
    _alive: Arc<()>,
}

impl Attempt {
    /// The handle by which [`Driver::stop`](crate::driver::Driver::stop) names it.
    pub fn run(&self) -> RunId {
        self.ready.run
    }

    /// Its task's id and its own number.
    pub fn id(&self) -> AttemptId {
        self.ready.assignment.attempt
    }

    /// Which of the node's [`kinds`](crate::driver::Config::kinds) its task is.
    pub fn kind(&self) -> &'static Kind {
        self.kind
    }

    /// The encoded task, for [`decode`](crate::driver::decode).
    pub fn task(&self) -> &[u8] {
        &self.ready.assignment.payload
    }

    /// All that the core knows of it. A driver with [`Slots`](crate::driver::options::Slots) is started
    /// only on attempts that take no slot, and reports on them as on any other attempt.
    #[doc(hidden)]
    pub fn into_ready(self) -> Ready {
        self.ready
    }

    pub(crate) fn new(ready: Ready, kind: &'static Kind) -> (Self, Weak<()>) {
        let alive = Arc::new(());
        let watch = Arc::downgrade(&alive);
        (Self { ready, kind, _alive: alive }, watch)
    }
}

/// A pool whose runners are all the driver's own loop.
pub(crate) struct OwnSlots {
    pub pool: SlotPool,
    /// The slots whose attempts have ended since the last turn.
    freed: usize,
    running: BTreeMap<RunId, Weak<()>>,
}

impl OwnSlots {
    pub fn new(slots: usize) -> Self {
        Self { pool: SlotPool::new(slots), freed: 0, running: BTreeMap::new() }
    }

    /// The next attempt that has a slot.
    pub fn next(&mut self, now: Time) -> Option<Ready> {
        for _ in 0..self.pool.claim_runners() {
            self.pool.arrive();
            self.freed += 1;
        }
        while self.freed > 0 {
            self.freed -= 1;
            if let Next::Start(ready) = self.pool.next(now) {
                return Some(ready);
            }
        }
        None
    }

    pub fn enter(&mut self, run: RunId, watch: Weak<()>) {
        self.running.insert(run, watch);
        self.pool.report(run, Report::Entered);
    }

    pub fn exit(&mut self, run: RunId, exit: Exit) {
        self.running.remove(&run);
        self.freed += usize::from(self.pool.exit(run, exit));
    }

    #[inline]
    pub fn has_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn fail_dropped(&mut self) {
        let dropped = self.running.iter().filter(|(_, watch)| watch.strong_count() == 0);
        for run in dropped.map(|(run, _)| *run).collect::<Vec<_>>() {
            let fault = Fault::Panicked("its driver dropped the attempt unfinished".into());
            self.exit(run, Exit::Fault(Box::new(fault)));
        }
    }
}
