//! A distributed task executor that services embed: no broker, no head node.
//!
//! Implement [`Task`], start a [`Node`] in each of your processes over a [`Transport`] such as
//! `tasklane-tcp`, and submit through an [`Executor`]. Every submission ends exactly once, in a
//! value or in an [`Error`] that says whether the task's body ever started.

#![warn(missing_debug_implementations)]

// Imports flow one way: a module uses only those of the groups below its own.

mod api;

pub mod aggregate;
mod driver;
pub mod durable;
mod fork;
pub mod mapreduce;

mod slots;

mod task;

mod state;
mod transport;

mod codec;
#[doc(hidden)]
pub mod host;
mod sync;

#[cfg(test)]
mod interleavings;

pub use aggregate::{Batch, Held, Sink, Written};
pub use api::builder::NodeBuilder;
pub use api::executor::{Broadcast, Executor};
pub use api::handle::{Parts, Replies, TaskHandle};
pub use api::map::Map;
pub use api::node::Node;
#[doc(hidden)]
pub use api::operator;
pub use api::policies;
pub use api::remote::Remote;
pub use api::standalone::ContextBuilder;
pub use api::view::{ViewChange, ViewChanges};
pub use api::watcher::{ProgressUpdates, TaskState, TaskWatcher};
pub use codec::Json;
pub use durable::{Durable, DurableError};
pub use fork::Fork;
pub use mapreduce::{Emitter, MapReduce};
pub use state::shared::MissingState;
pub use task::context::{Context, FencingToken};
pub use task::error::{Error, Outcome, StartError};
pub use task::{NoError, Task, TaskError};
pub use tasklane_core::{
    AttemptId, Cause, DialError, FactError, FailedAttempt, FailedInput, Filter, Limit, Member,
    NodeId, ParseIdError,
};
pub use tasklane_core::{
    Progress, Rng, RuledOut, Scope, SettingError, Started, Stats, TaskId, Time,
};
pub use transport::Transport;
