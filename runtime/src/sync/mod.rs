//! The locks, atomics, thread-locals and timer through which callers, the driver and the slots meet.

pub(crate) use {
    parking_lot::{Mutex, MutexGuard},
    std::{sync::atomic, thread_local},
    tokio::time,
};
