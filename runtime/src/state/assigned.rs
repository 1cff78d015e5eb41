//! What an attempt has been assigned, in a form that can move on from one item of a batch to the next.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use tasklane_core::internals::{Assignment, Extras, Identity, Payload, RunId, SlotPool};
use tasklane_core::{AttemptId, Time};

/// An assignment without its payload.
///
/// The ids are atomics only so that they can be written through an `Arc`. They change under the slots'
/// lock, while nothing but the runner and the pool refers to the attempt.
pub(crate) struct Assigned {
    /// All else is still as in the first.
    first: Assignment,
    task_serial: AtomicU64,
    run_serial: AtomicU64,
    run_index: AtomicU32,
}

impl Assigned {
    /// Also returns the payload.
    #[inline]
    pub fn new(run: RunId, mut first: Assignment) -> (Self, Payload) {
        let payload = std::mem::take(&mut first.payload);
        let (task_serial, (serial, index)) = (first.attempt.task().serial().into(), run.to_parts());
        (Self { first, task_serial, run_serial: serial.into(), run_index: index.into() }, payload)
    }

    /// Becomes the pool's [next item](SlotPool::next_item), and returns whether there is one.
    #[inline(always)]
    pub fn move_on(&self, pool: &mut SlotPool, now: Time, payload: &mut Payload) -> bool {
        let Some((run, task)) = pool.next_item(now, &self.first, payload) else { return false };
        let (serial, index) = run.to_parts();
        self.task_serial.store(task, Relaxed);
        self.run_serial.store(serial, Relaxed);
        self.run_index.store(index, Relaxed);
        true
    }

    #[inline]
    pub fn run(&self) -> RunId {
        RunId::from_parts(self.run_serial.load(Relaxed), self.run_index.load(Relaxed))
    }

    pub fn id(&self) -> AttemptId {
        let first = self.first.attempt;
        first.task().with_serial(self.task_serial.load(Relaxed)).attempt(first.number())
    }

    /// As [`Assignment::identity`].
    pub fn identity(&self) -> Identity {
        if self.extras().is_some() {
            self.first.identity()
        } else {
            Identity::whole(self.id().task())
        }
    }

    /// The number of this attempt or, if it is at a fork, of that at the root of its tree.
    pub fn root_number(&self) -> u32 {
        self.first.origin().number()
    }

    /// The task's place among those that the node has registered.
    #[inline]
    pub fn kind(&self) -> usize {
        self.first.kind as usize
    }

    pub fn priority(&self) -> i32 {
        self.first.priority
    }

    #[inline]
    pub fn max_payload(&self) -> usize {
        self.first.max_payload
    }

    #[inline]
    pub fn extras(&self) -> Option<&Extras> {
        self.first.extras.as_deref()
    }

    pub fn is_slotless(&self) -> bool {
        self.first.is_slotless()
    }

    pub fn is_aggregator(&self) -> bool {
        self.first.is_aggregator()
    }

    pub fn holds_anything(&self) -> bool {
        self.first.holds_anything()
    }

    #[inline]
    pub fn durable_id(&self) -> Option<&str> {
        self.first.durable_id()
    }
}
