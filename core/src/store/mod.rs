//! The database behind durable tasks, as the core sees it.
//!
//! A store decides nothing. It applies a few conditional operations, and the core decides which.
//! Each operation is safe to repeat and safe to arrive late, since a call that failed may have
//! committed, or may still.
//!
//! The crate `tasklane-store` has the implementations. These types change as features are added, so
//! pin this crate's exact version if you write another.

pub(crate) mod api;
mod gates;
mod ops;
mod rows;

pub use gates::{Admitted, Gate, MAX_ADMITTED, MAX_GATES, Rate, blame_predecessor};
pub use ops::{Answer, Heads, Insert, Inserted, Listing, Op, Save, Settlement, Survey, Tick};
pub use ops::{MAX_HEADS, MAX_SCHEDULES};
pub use rows::{Cadence, Class, Row, ScheduleRow, Session, Stamp, State, Template, Timing};

use std::pin::Pin;
use std::sync::Arc;

/// The first instant of a schedule after a time, or why that cannot be worked out.
pub type Calendar = fn(&Timing, Stamp) -> Result<Stamp, String>;

/// One answer for each operation of a call.
pub type Answers = Result<Vec<Answer>, StoreError>;

/// A database for durable tasks.
pub trait Store: Send + Sync + 'static {
    /// Applies `ops` in order, in one transaction, and answers once that is durable. The future may
    /// be dropped at any time.
    fn apply(&self, ops: Arc<[Op]>) -> Pin<Box<dyn Future<Output = Answers> + Send>>;

    /// It comes with the store, so that a node without one compiles no time zones.
    fn calendar(&self) -> Calendar;
}

/// Why a store could not be opened, or a call to it failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// It did not answer, or was busy. The call may have committed, and another may well succeed.
    #[error("{0}")]
    Unavailable(String),
    /// It said no, as for a full disk or a wrong password. The call has not committed.
    #[error("{0}")]
    Refused(String),
}
