//! A mutex that knows whether it has ever been locked.

use crate::sync::{Mutex, MutexGuard};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct WatchedMutex<T> {
    mutex: Mutex<T>,
    was_locked: AtomicBool,
}

impl<T> WatchedMutex<T> {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.was_locked.store(true, Relaxed);
        self.mutex.lock()
    }

    /// Whether its value is still the default. Like any read, this may miss what another thread does
    /// at the same time.
    #[inline]
    pub fn is_untouched(&self) -> bool {
        !self.was_locked.load(Relaxed)
    }
}
