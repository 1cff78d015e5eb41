//! A distributed task executor that services embed: no broker, no head node.
//!
//! Implement [`Task`], start a [`Node`] in each of your processes over a [`Transport`] such as
//! `tasklane-tcp`, and submit through an [`Executor`]. Every submission ends exactly once, in a
//! value or in an [`Error`] that says whether the task's body ever started.

#![warn(missing_debug_implementations)]

pub mod aggregate;
mod alarm;
mod builder;
mod codec;
mod context;
mod driver;
mod encoding;
mod error;
mod executor;
mod fork;
mod handle;
#[doc(hidden)]
pub mod host;
mod mailbox;
mod map;
pub mod mapreduce;
mod node;
#[doc(hidden)]
pub mod operator;
pub mod policies;
mod record;
mod shared;
mod slots;
mod standalone;
mod task;
mod transport;
mod until;
mod view;

pub use aggregate::{Batch, Held, Sink, Written};
pub use builder::NodeBuilder;
pub use codec::Json;
pub use context::{Context, FencingToken};
pub use error::{Error, MissingState, Outcome, StartError};
pub use executor::{Broadcast, Executor};
pub use fork::Fork;
pub use handle::{Parts, Replies, TaskHandle};
pub use map::Map;
pub use mapreduce::{Emitter, MapReduce};
pub use node::Node;
pub use standalone::ContextBuilder;
pub use task::{NoError, Task, TaskError};
pub use tasklane_core::{
    AttemptId, Cause, DialError, FailedAttempt, Filter, Limit, Member, NodeId,
};
pub use tasklane_core::{
    Progress, Rng, RuledOut, Scope, SettingError, Started, Stats, TaskId, Time,
};
pub use transport::Transport;
pub use view::{ViewChange, ViewChanges};
