//! The switch of the planted race, which shows that the search of interleavings can fail.
//!
//! With it, the reader of an empty mailbox lets go of the lock before it leaves its waker. A result
//! that arrives just then wakes nobody.

use std::cell::Cell;

thread_local! {
    /// Set for the rest of the one test that wants it.
    pub(crate) static LATE_WAKER: Cell<bool> = const { Cell::new(false) };
}
