//! Stand-ins that shuttle controls, with as much of the originals' API as this crate uses.
//!
//! Shuttle runs all threads of a schedule as coroutines on the test's own thread. So a `std`
//! thread-local here is common to one schedule's threads, and is hidden from other tests.

pub(crate) mod local;
mod lock;
pub(crate) mod planted;
pub(crate) mod time;

pub(crate) use local::per_thread as thread_local;
pub(crate) use lock::{Mutex, MutexGuard};
pub(crate) use shuttle::sync::atomic;

/// Lets the scheduler choose any thread. Unlike a yield, it does not lower the caller's priority.
pub(crate) fn switch() {
    shuttle::thread::sleep(std::time::Duration::ZERO);
}
