//! How other threads wake the driver.

use crate::sync::atomic::{AtomicBool, Ordering};
use futures_util::task::AtomicWaker;
use std::task::Waker;

#[derive(Default)]
pub(crate) struct DriverWaker {
    waker: AtomicWaker,
    woken: AtomicBool,
}

impl DriverWaker {
    pub fn wake(&self) {
        self.woken.store(true, Ordering::Relaxed);
        self.waker.wake();
    }

    pub fn register(&self, waker: &Waker) {
        self.woken.store(false, Ordering::Relaxed);
        self.waker.register(waker);
    }

    /// Whether `wake` was called since `register`. It is only a hint to end a spin early: the waker
    /// is what guarantees the next turn.
    pub fn was_woken(&self) -> bool {
        self.woken.load(Ordering::Relaxed)
    }
}
