//! What is to happen, in order of time.

use super::net::EndId;
use super::producers::Production;
use crate::harness::{Call, Order};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;
use tasklane_core::Rng;
use tasklane_core::internals::durable::CallId;
use tasklane_core::internals::{RunId, TaskKey};

/// One life of a node: its number, and how many nodes had been started before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Boot(pub usize, pub u64);

/// Something for one node to do, which waits while that is paused.
#[derive(Clone, Copy, Debug)]
pub(super) enum Job {
    /// Its core's deadline, if it is still this one.
    Deadline(Duration),
    /// Its driver has reports to take.
    Drive,
    /// Its free slots look for work.
    Pull,
    /// A body has finished a stretch of work.
    Worked(RunId),
    /// A body has waited for as long as its node's sickness delays it.
    Recovered(RunId),
    /// The caller begins to wait for this task of this group.
    Await(usize, u32),
    /// An aggregator's sink has had this partition's batch for long enough.
    Written(RunId, u32),
    Produce(Production),
    Close(TaskKey),
    /// The store has answered a call.
    Stored(CallId, Call),
    Read(EndId),
    Order(Order),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    On(Boot, Job),
    /// On whichever life the node has then.
    Wherever(usize, Job),
    /// A dial reaches its target.
    Syn(EndId),
}

#[derive(Debug)]
pub(super) struct Timeline {
    pub now: Duration,
    pub rng: Rng,
    order: BinaryHeap<Reverse<(u64, u64, usize)>>,
    dues: slab::Slab<Due>,
    serial: u64,
}

impl Timeline {
    pub fn new(seed: u64) -> Self {
        Self {
            now: Duration::ZERO,
            rng: Rng::new(seed),
            order: BinaryHeap::new(),
            dues: slab::Slab::new(),
            serial: 0,
        }
    }

    pub fn at(&mut self, time: Duration, due: Due) {
        self.serial += 1;
        self.order.push(Reverse((
            time.max(self.now).as_nanos() as u64,
            self.serial,
            self.dues.insert(due),
        )));
    }

    /// Within the time that a thread takes to wake.
    pub fn soon(&mut self, boot: Boot, job: Job) {
        let delay = Duration::from_nanos(self.rng.below(50_000) as u64);
        self.at(self.now + delay, Due::On(boot, job));
    }

    /// Jumps to the next thing that is due before `limit`, or else to `limit`.
    #[inline]
    pub fn next(&mut self, limit: Duration) -> Option<Due> {
        let next =
            self.order.peek().map(|it| Duration::from_nanos(it.0.0)).filter(|at| *at < limit);
        self.now = self.now.max(next.unwrap_or(limit));
        next.and_then(|_| self.order.pop()).map(|Reverse((_, _, due))| self.dues.remove(due))
    }
}
