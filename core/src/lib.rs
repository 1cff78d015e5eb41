//! Every decision that a Tasklane node makes, as state machines that do no I/O.
//!
//! Nothing here reads a clock, a socket or the system's randomness: a driver passes those in, and
//! carries out what the core asks. So one seed gives one history, and the code that runs in
//! production is the code that the simulator checks.
//!
//! Most users want the `tasklane` crate, which has a driver for tokio and re-exports what is here. To
//! run a node without it, start from [`driver`].
//!
//! # Stability
//!
//! All that these pages show is stable, but for [`driver::options`] and [`store`]. Those, and the hidden module
//! `internals`, may change in any release.

mod aggregation;
mod answers;
mod batch;
mod bug;
mod census;
mod controllers;
mod drain;
pub mod driver;
mod effects;
mod event;
mod facts;
mod filter;
mod forks;
mod handover;
mod identity;
mod ids;
#[doc(hidden)]
pub mod internals;
mod io;
mod kept;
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
mod ready_batch;
mod rng;
mod settings;
mod stats;
mod stealing;
mod steps;
pub mod store;
mod streams;
mod table;
mod task;
mod tenant;
mod terms;
#[cfg(any(test, fuzzing))]
mod tests;
mod tickets;
mod time;
#[cfg(feature = "transcripts")]
mod transcript;
mod value;
mod window;
mod wire;
mod worker;

pub use aggregation::RecordId;
pub use facts::{FactError, Facts};
pub use filter::{Filter, Scope};
pub use ids::{AttemptId, NodeId, ParseIdError, TaskId};
pub use io::DialError;
pub use keys::Keys;
pub use member::Member;
pub use outcome::{Cause, FailedAttempt, FailedInput, Limit, Progress, RuledOut, Started};
pub use rng::Rng;
pub use settings::SettingError;
pub use stats::Stats;
pub use steps::{JobProgress, Partition, Phase};
pub use store::api::DurableError;
pub use time::Time;
