//! Shuttle's mutex behind the API of `parking_lot`, which knows no poisoning.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;

#[derive(Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        let guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { guard, _unlocked: SwitchOnDrop }
    }
}

pub(crate) struct MutexGuard<'a, T> {
    guard: shuttle::sync::MutexGuard<'a, T>,
    /// Shuttle switches threads before an unlock, but not after it. What follows an unlock is often
    /// something that it cannot see, such as a wake-up, and the two would then be one step.
    _unlocked: SwitchOnDrop,
}

struct SwitchOnDrop;

impl Drop for SwitchOnDrop {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            super::switch();
        }
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
