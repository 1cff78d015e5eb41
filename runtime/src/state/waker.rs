//! How other threads wake the driver.

use futures_util::task::AtomicWaker;
use std::sync::atomic::{AtomicBool, Ordering};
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

    /// A hint only: the waker is what never fails.
    pub fn was_woken(&self) -> bool {
        self.woken.load(Ordering::Relaxed)
    }
}
