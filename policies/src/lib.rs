//! Tasklane's stock policies. They use only the public traits, as a user's own would.

#![warn(missing_debug_implementations)]

mod by_time;
mod failover;
mod fair_share;
mod latency;
mod mapping;
mod queue;
mod steal;
mod stragglers;

pub use by_time::{Ageing, EarliestDeadline};
pub use failover::{Backoff, Never, RandomNode, Remap};
pub use fair_share::FairShare;
pub use latency::LatencyAware;
pub use mapping::{Collocate, Dedicated, LeastLoaded, PreferNearby, Random, RoundRobin};
pub use queue::{Fifo, Priority};
pub use steal::{NoStealing, StealHalf};
pub use stragglers::SecondAttempt;
