//! Strands: forks that run in their attempt's slot beside its body, rather than within it.

use crate::host::Work;
use crate::state::attempt::Attempt;
use crate::sync::thread_local;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

/// A tree that only computes lets its thread go after this many joins.
const JOINS_PER_YIELD: u32 = 256;

thread_local! {
    /// How many more joins must yield in the runner's current poll, because one has. It is `None`
    /// outside such a poll.
    static DEFERRED_JOINS: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Wraps one poll by a runner. Once a join has yielded in that poll, the following joins yield too,
/// or a combinator would go on to run the siblings. Their number is bounded, so that code which
/// polls a fork in a loop of its own still makes progress.
#[inline(always)]
pub(super) fn in_turn<T>(poll: impl FnOnce() -> T) -> T {
    struct Turn(Option<u32>);
    impl Drop for Turn {
        fn drop(&mut self) {
            DEFERRED_JOINS.set(self.0);
        }
    }
    let _turn = Turn(DEFERRED_JOINS.replace(Some(0)));
    poll()
}

impl Attempt {
    /// Counts a join, and returns whether that join must yield. The count is not atomic, as losing
    /// one in a race does no harm.
    #[inline]
    pub fn count_join(&self) -> bool {
        let deferred = DEFERRED_JOINS.get();
        if let Some(left @ 1..) = deferred {
            DEFERRED_JOINS.set(Some(left - 1));
            return true;
        }
        let joins = self.joins.load(Relaxed).wrapping_add(1);
        self.joins.store(joins, Relaxed);
        let is_due = joins.is_multiple_of(JOINS_PER_YIELD);
        if is_due {
            DEFERRED_JOINS.set(deferred.map(|_| 4 * JOINS_PER_YIELD));
        }
        is_due
    }

    /// Says that the current poll yields rather than waits. The attempt keeps its slot, and is
    /// polled again.
    pub fn keep_slot(&self) {
        self.control.lock().waits.yielded = true;
    }

    /// Hands a strand to the attempt's runner, or drops it if the attempt has stopped.
    pub fn add_strand(&self, strand: Work) {
        if self.is_standalone() {
            return self.shared.host.spawn(strand);
        }
        let mut control = self.control.lock();
        if self.is_stopped() {
            return drop(control);
        }
        control.new_strands.push(strand);
        drop(control);
        self.wake();
    }
}

#[derive(Default)]
pub(super) struct Strands(Option<FuturesUnordered<Work>>);

impl Strands {
    /// Runs the strands as far as they go. Returns whether that has changed anything, so that the
    /// attempt is to be polled again.
    pub fn poll(&mut self, attempt: &Arc<Attempt>, cx: &mut Context<'_>) -> bool {
        let mut control = attempt.control.lock();
        let mut new = std::mem::take(&mut control.new_strands);
        let would_park = control.waits.parks();
        drop(control);
        new.extend((would_park && new.is_empty()).then(|| attempt.helper()).flatten());
        let mut changed = !new.is_empty();
        if changed {
            self.0.get_or_insert_default().extend(new);
        }
        let Some(strands) = &mut self.0 else { return false };
        while let Poll::Ready(Some(())) = strands.poll_next_unpin(cx) {
            changed = true;
        }
        changed || !attempt.control.lock().new_strands.is_empty()
    }
}
