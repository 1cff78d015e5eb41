//! Users' requests about durable tasks, and their replies.

use crate::store::{Cadence, Listing, Row, ScheduleRow, Stamp, Template};
use std::time::Duration;

/// A driver's number for one request. No two of a node's are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId(pub u64);

/// The core's number for one call to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub(crate) u64);

/// Reads a stored task as the submitter's type, and writes it again. That makes one which an older
/// build wrote comparable.
pub type Reread = fn(&str) -> Option<String>;

/// When new tasks may start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Onset {
    /// The time until they are due.
    pub delay: Duration,
    /// The ids of the tasks that must have succeeded, none of them twice.
    pub after: Vec<String>,
}

/// What a node's user asks. Each names its [`Reply`].
#[derive(Clone, Debug)]
pub enum Request {
    /// Tasks, each with its id. `Done`.
    Submit(Template, Onset, Reread, Vec<(String, String)>),
    /// `Rows`, of this id or none.
    Status(String),
    /// `Rows`, of this id once it has ended. It has no deadline.
    Await(String),
    /// `Rows`.
    List(Listing),
    /// `Whether` it is cancelled now.
    Cancel(String),
    /// `Whether` it was retried.
    Retry(String),
    /// A schedule's name, cadence and task. `Done`.
    Declare(String, Cadence, Template, String),
    /// `Whether` the schedule exists.
    Pause(String, bool),
    /// `Done`.
    Unschedule(String),
    /// `Schedules`, after this name.
    Schedules(String),
}

/// The answer to a [`Request`].
#[derive(Clone, Debug)]
pub enum Reply {
    /// It has committed.
    Done,
    /// Yes or no.
    Whether(bool),
    /// Each row with why it waits, if it does.
    Rows(Vec<(Row, Option<String>)>),
    /// One page.
    Schedules(Vec<ScheduleRow>),
}

/// Why a request about durable tasks has failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DurableError {
    /// The node was given no store.
    #[error("this node has no store; give it one with `NodeBuilder::store`")]
    NoStore,
    /// An id, a setting or a value cannot be stored. Nothing of the request was.
    #[error("{0}")]
    Invalid(String),
    /// The id is that of another task. The rest of the request has been stored.
    #[error("the id {0:?} is taken by another task")]
    Conflict(String),
    /// No task has the id, or its retention has ended.
    #[error("there is no durable task with the id {0:?}")]
    NotFound(String),
    /// The store holds something other than what was asked for, such as a task of another type.
    #[error("{0}")]
    Mismatch(String),
    /// So many submissions wait for the store that this one was refused.
    #[error("refused at the limit of {0}")]
    LimitReached(crate::outcome::Limit),
    /// The store refused, or did not answer in time, or the node has stopped.
    #[error("the store failed: {problem}; {}", if *.may_have_committed {
        "the request may have committed even so, and can safely be made again with the same ids"
    } else {
        "the request has changed nothing"
    })]
    Store {
        /// The store's latest error.
        problem: String,
        /// Whether some or all of the request may be in the store.
        may_have_committed: bool,
    },
}

/// One failed attempt, as a row's `errors` have it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StoredError {
    /// By the store's clock, in microseconds.
    pub at: i64,
    /// The name of the node that had it, if one did.
    pub node: Option<String>,
    /// What went wrong, in words.
    pub message: String,
}

impl StoredError {
    /// Those of a row. Text that is no such list counts as an empty one.
    pub fn all_of(errors: &str) -> Vec<Self> {
        serde_json::from_str(errors).unwrap_or_default()
    }

    /// When it was.
    pub fn stamp(&self) -> Stamp {
        Stamp(self.at)
    }
}
