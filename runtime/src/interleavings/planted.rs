//! The proof that these tests can fail.

use super::callers::three_callers;
use super::search::{STRATEGIES, search};
use crate::sync::controlled::planted::LATE_WAKER;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tasklane_core::internals::panic_message;

#[test]
fn a_waker_that_is_left_after_the_lock_was_released_is_found_as_a_deadlock() {
    LATE_WAKER.set(true);
    for strategy in STRATEGIES {
        let schedules = Arc::new(AtomicUsize::new(0));
        let counter = schedules.clone();
        let scenario = move || {
            counter.fetch_add(1, Relaxed);
            three_callers();
        };
        let failure =
            catch_unwind(|| search(strategy, 5_000, scenario)).expect_err("it was missed");
        let message = panic_message(&*failure);
        assert!(message.starts_with("deadlock!") && message.contains("caller"), "{message}");
        println!("{strategy:?} found it in schedule {}", schedules.load(Relaxed));
    }
    LATE_WAKER.set(false);
}
