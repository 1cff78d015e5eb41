//! What a plan's tasks need of the engine that runs them as real bodies.

use crate::FaultPlan;
use crate::harness::Observation;
use std::sync::Arc;
use std::time::Duration;
use tasklane::Rng;

/// The state under which a node's tasks find their hooks.
pub(crate) type SharedHooks = Arc<dyn Hooks>;

pub(crate) trait Hooks: Send + Sync {
    fn plan(&self) -> Arc<FaultPlan>;

    /// Has the node killed.
    fn crash(&self);

    /// Code that takes this long, if it is run as blocking code at once.
    fn blocking_work(&self, time: Duration) -> Box<dyn FnOnce() + Send>;

    fn draw(&self, draw: &mut dyn FnMut(&mut Rng));

    /// A new aggregator's book.
    fn open_book(&self) -> u64;

    /// A new record's number.
    fn issue(&self, book: u64) -> u64;

    /// How often the partitions of this book's sink have moved.
    fn moves(&self, book: u64) -> u32;

    fn move_partitions(&self, book: u64);

    fn observe(&self, observation: Observation);
}

/// Makes an observation when it is dropped.
pub(crate) struct OnDrop(SharedHooks, Option<Observation>);

impl OnDrop {
    pub fn new(hooks: SharedHooks, observation: Observation) -> Self {
        Self(hooks, Some(observation))
    }

    pub fn forget(mut self) {
        self.1 = None;
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(observation) = self.1.take() {
            self.0.observe(observation);
        }
    }
}
