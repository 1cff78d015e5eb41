//! Every decision that a Tasklane node makes, as state machines that do no I/O.
//!
//! Nothing here reads a clock, a socket or the system's randomness: a driver passes those in, and
//! carries out what the core asks. So one seed gives one history, and the code that runs in
//! production is the code that the simulator checks.
//!
//! Most users want the `tasklane` crate, which has the driver and re-exports what is here.
//!
//! # Stability
//!
//! All that these pages show is stable: the [`policy`] traits, and the types that they and the
//! `tasklane` crate speak in.
//!
//! The interface for drivers is not. It is the hidden module `internals`, whose inputs and outputs
//! grow with each feature, and a driver that ignored a new one would break a promise in silence. To
//! drive the core yourself, pin this crate's exact version and start from `internals::Core`.

mod aggregation;
mod answers;
mod bug;
mod controllers;
mod drain;
mod effects;
mod event;
mod filter;
mod forks;
mod identity;
mod ids;
#[doc(hidden)]
pub mod internals;
mod io;
mod keys;
mod link;
mod member;
mod membership;
mod node;
mod objects;
mod opaque;
mod operator;
mod ordered;
mod outcome;
mod owner;
mod payload;
mod place;
pub mod policy;
mod quota;
mod rng;
mod settings;
mod stats;
mod stealing;
mod steps;
mod streams;
mod table;
mod task;
#[cfg(any(test, fuzzing))]
mod tests;
mod time;
#[cfg(feature = "transcripts")]
mod transcript;
mod wire;
mod worker;

pub use aggregation::RecordId;
pub use filter::{Filter, Scope};
pub use ids::{AttemptId, NodeId, TaskId};
pub use io::DialError;
pub use keys::Keys;
pub use member::Member;
pub use outcome::{Cause, FailedAttempt, Limit, Progress, RuledOut, Started};
pub use rng::Rng;
pub use settings::SettingError;
pub use stats::Stats;
pub use steps::{JobProgress, Partition, Phase};
pub use time::Time;
