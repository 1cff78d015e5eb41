//! How other threads wake the driver.

use futures_util::task::AtomicWaker;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

#[derive(Default)]
pub(crate) struct Bell {
    waker: AtomicWaker,
    rung: AtomicBool,
}

impl Bell {
    pub fn wake(&self) {
        self.rung.store(true, Ordering::Relaxed);
        self.waker.wake();
    }

    pub fn register(&self, waker: &Waker) {
        self.rung.store(false, Ordering::Relaxed);
        self.waker.register(waker);
    }

    /// A hint only: the waker is what never fails.
    pub fn has_rung(&self) -> bool {
        self.rung.load(Ordering::Relaxed)
    }
}
