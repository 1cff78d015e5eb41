//! The slots, which run attempts.
//!
//! A runner is a spawned future that holds one slot and runs attempts until none is ready. The core's
//! `SlotPool` decides who has a slot.

mod runner;
mod strands;

use crate::state::attempt::Attempt;
use crate::state::shared::Shared;
use crate::state::slot_pool::Slots;
use crate::sync::MutexGuard;
use std::sync::Arc;
use tasklane_core::internals::{Event, Ready, SlotPool};

/// Changes the pool, and spawns runners for the work that can then start.
#[inline]
pub(crate) fn update(shared: &Arc<Shared>, change: impl FnOnce(&mut SlotPool)) {
    let mut slots = shared.slots.lock();
    change(&mut slots.pool);
    spawn_runners(shared, slots);
}

/// Starts an attempt that takes no slot.
pub(crate) fn launch(shared: &Arc<Shared>, ready: Ready) {
    shared.record(|| Event::Pulled(ready.assignment.attempt));
    let (attempt, payload) = Attempt::new(shared.clone(), ready, false);
    shared.slots.lock().pulled.insert(attempt.run().index(), attempt.clone());
    shared.host.spawn(runner::new(shared.clone(), Some((attempt, payload))));
}

/// Spawns a runner for each free slot that would find work, and returns how many.
fn spawn_runners(shared: &Arc<Shared>, mut slots: MutexGuard<'_, Slots>) -> usize {
    let count = slots.pool.claim_runners();
    drop(slots);
    (0..count).for_each(|_| shared.host.spawn(runner::new(shared.clone(), None)));
    count
}
