//! What users are told of durable tasks.

use super::{DurableError, State};
use std::fmt;
use std::time::{Duration, SystemTime};
use tasklane_core::Progress;
use tasklane_core::internals::durable::StoredError;
use tasklane_core::store::{Listing, Row};

/// Where a durable task stands. Its times are by the store's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Its id.
    pub id: String,
    /// Its type's name.
    pub name: String,
    /// Its type's version.
    pub version: u32,
    /// Its state.
    pub state: State,
    /// If it waits: why, as far as the node that was asked can see.
    pub waits_because: Option<String>,
    /// Its priority.
    pub priority: i32,
    /// How many of its own failures are retried.
    pub retries: u32,
    /// The limit on each attempt.
    pub attempt_timeout: Option<Duration>,
    /// When it was stored.
    pub created: SystemTime,
    /// When it may start, or last might.
    pub due: SystemTime,
    /// When it ended.
    pub ended: Option<SystemTime>,
    /// How often a node has claimed it. Each claim makes at most one attempt that starts.
    pub attempts: u32,
    /// The nodes that it has lost since it was submitted or retried by hand.
    pub losses: u32,
    /// What it had reported about a second ago, unless it has succeeded.
    pub progress: Option<Progress>,
    /// Its last ten failed attempts, oldest first. One that was lost with its claimant is not among them.
    pub failures: Vec<Failure>,
    /// The task, as JSON. A list leaves it out.
    pub task: Option<String>,
    /// Its value, or the error of its own that it failed with, as JSON. A list leaves it out.
    pub result: Option<String>,
}

impl Status {
    pub(super) fn of((row, waits_because): (Row, Option<String>)) -> Self {
        Self {
            failures: Failure::all_of(&row),
            id: row.id,
            name: row.template.name,
            version: row.template.version,
            state: row.state,
            waits_because,
            priority: row.template.priority,
            retries: row.template.retries,
            attempt_timeout: row.template.timeout,
            created: row.created.into(),
            due: row.due.into(),
            ended: row.ended.map(Into::into),
            attempts: row.epoch,
            losses: row.losses,
            progress: row
                .progress
                .filter(|_| row.state != State::Succeeded)
                .map(|(done, total)| Progress::new(done, total)),
            task: Some(row.task).filter(|task| !task.is_empty()),
            result: row.result,
        }
    }
}

/// One failed attempt at a durable task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// When it failed.
    pub at: SystemTime,
    /// The name of the node that had it, if one did.
    pub node: Option<String>,
    /// What went wrong, in at most 1,000 bytes.
    pub message: String,
}

impl Failure {
    pub(super) fn all_of(row: &Row) -> Vec<Self> {
        let of =
            |it: StoredError| Self { at: it.stamp().into(), node: it.node, message: it.message };
        StoredError::all_of(&row.errors).into_iter().map(of).collect()
    }
}

/// Why [`Durable::result`](super::Durable::result) has no value. `E` is the task's own error type.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResultError<E> {
    /// The task has given up.
    Failed {
        /// The error that its last attempt returned, unless that ended in another way.
        task_error: Option<E>,
        /// As [`Status::failures`].
        failures: Vec<Failure>,
    },
    /// The task was cancelled.
    Cancelled,
    /// The outcome could not be read.
    Request(DurableError),
}

impl<E> From<DurableError> for ResultError<E> {
    fn from(error: DurableError) -> Self {
        Self::Request(error)
    }
}

impl<E: fmt::Display> fmt::Display for ResultError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed { task_error: Some(error), .. } => error.fmt(f),
            Self::Failed { failures, .. } => {
                f.write_str(failures.last().map_or("it has failed", |it| &it.message))
            }
            Self::Cancelled => f.write_str("it was cancelled"),
            Self::Request(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for ResultError<E> {}

/// Which tasks [`Durable::list`](super::Durable::list) gives. The default is the first 100 of all.
#[derive(Clone, Debug)]
#[must_use]
pub struct List(pub(super) Listing);

impl Default for List {
    fn default() -> Self {
        Self(Listing { state: None, name: None, after: String::new(), limit: 100 })
    }
}

impl List {
    /// The first 100 of all.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those in this state.
    pub fn state(self, state: State) -> Self {
        Self(Listing { state: Some(state), ..self.0 })
    }

    /// Only those whose type has this name.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self(Listing { name: Some(name.into()), ..self.0 })
    }

    /// Only those after this id. Give a page's last to get the next page.
    pub fn after(self, id: impl Into<String>) -> Self {
        Self(Listing { after: id.into(), ..self.0 })
    }

    /// So many at most, from 1 to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self(Listing { limit, ..self.0 })
    }
}

/// For the simulator.
#[doc(hidden)]
impl From<Row> for Status {
    fn from(row: Row) -> Self {
        Self::of((row, None))
    }
}
