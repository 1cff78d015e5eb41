//! Stores for Tasklane's durable tasks: [`Sqlite`] on one host, and `Postgres`, behind the feature
//! `postgres`, across hosts. Give one to `NodeBuilder::store`.
//!
//! A store holds rows and decides nothing. One property test holds both, and the model that the
//! simulator uses, to the same answers.

#![warn(missing_debug_implementations)]

#[doc(hidden)]
pub mod model;
#[cfg(feature = "postgres")]
mod postgres;
mod schedule;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;

#[cfg(test)]
mod agreement;

#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[doc(hidden)]
pub use schedule::next_instant;
pub use schedule::{Schedule, ScheduleError};
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
pub use tasklane_core::store::{Store, StoreError};
