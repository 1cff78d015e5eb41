//! Wakes many callers at the cost of waking one.
//!
//! Waking a task from another thread takes a system call, and from its own runtime it does not. So
//! the driver wakes one of many, and whichever caller is polled next wakes the others. If none is
//! within a tick, the driver does.

use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;

/// Fewer are woken one by one.
const MANY: usize = 8;

#[derive(Default)]
pub(crate) struct Relay {
    wakers: Mutex<Vec<Waker>>,
    /// It changes under that lock. Only callers rely on it, and they may miss a change.
    has_wakers: AtomicBool,
}

impl Relay {
    /// Wakes these or leaves them here. Returns whether any are the first to be left since the relay was
    /// last empty.
    pub fn begin(&self, wakers: &mut Vec<Waker>) -> bool {
        let mut is_first = false;
        if wakers.len() >= MANY {
            let mut left = self.wakers.lock();
            left.extend(wakers.drain(1..));
            is_first = !self.has_wakers.swap(true, Relaxed);
        }
        wakers.drain(..).for_each(Waker::wake);
        is_first
    }

    /// Wakes those that were left, if a glance shows any.
    #[inline]
    pub fn pass_on(&self) {
        if self.has_wakers.load(Relaxed) {
            self.finish();
        }
    }

    pub fn finish(&self) {
        let mut left = self.wakers.lock();
        self.has_wakers.store(false, Relaxed);
        let wakers = std::mem::take(&mut *left);
        drop(left);
        wakers.into_iter().for_each(Waker::wake);
    }
}
