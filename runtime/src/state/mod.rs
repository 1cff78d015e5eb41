//! The data that a node's handles, slots and driver share and pass to each other.
//!
//! Nothing here knows the type of a user's task. [`Shared`](shared::Shared) leads to all the rest.

pub(crate) mod alarm;
mod assigned;
pub(crate) mod attempt;
mod cancellation;
pub(crate) mod few;
pub(crate) mod fork_table;
pub(crate) mod mailbox;
pub(crate) mod producer_buffer;
pub(crate) mod references;
pub(crate) mod refusals;
pub(crate) mod registration;
pub(crate) mod relay;
pub(crate) mod shared;
pub(crate) mod slot_pool;
pub(crate) mod spill;
pub(crate) mod trace;
pub(crate) mod unread;
mod until;
mod values;
pub(crate) mod view;
pub(crate) mod waker;
mod watched;
