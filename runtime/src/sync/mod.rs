//! The locks, atomics, thread-locals and timer through which callers, the driver and the slots meet.
//!
//! They are plain re-exports, except in this crate's unit tests. There shuttle decides which thread
//! goes on at each of them, and they work only within a search of `interleavings`.

#[cfg(test)]
pub(crate) mod controlled;

#[cfg(test)]
pub(crate) use self::controlled::{Mutex, MutexGuard, atomic, thread_local, time};

#[cfg(not(test))]
pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::{sync::atomic, thread_local},
    tokio::time,
};
