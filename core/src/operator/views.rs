//! What a node says of many tasks at once.

use super::Entry;
use crate::ids::{NodeId, TaskId};
use crate::outcome::Progress;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What became of an operator's cancel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cancellation {
    /// The task is cancelled.
    Done,
    /// The store is being asked to cancel the durable task with this id.
    Durable(String),
    /// It is a step or a fork of this task, and ends only with that.
    PartOf(TaskId),
}

/// What one owner's tasks did in one second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Second {
    /// How many seconds ago that was. The present one is 0.
    pub ago: u32,
    /// How many ended in a value.
    pub succeeded: u64,
    /// How many ended in an error other than a cancel.
    pub failed: u64,
    /// How many started for the first time.
    pub started: u64,
    /// How long those had waited in all, in microseconds.
    pub waited_us: u64,
}

/// One attempt that ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// Its task.
    pub task: TaskId,
    /// Its task's name.
    pub name: String,
    /// Its number.
    pub attempt: u32,
    /// The id and the name of its worker.
    pub node: (NodeId, String),
    /// The time since it started.
    pub began: Duration,
    /// The time since it ended, unless it runs.
    pub ended: Option<Duration>,
    /// It has failed.
    pub has_failed: bool,
    /// An earlier attempt has.
    pub is_retry: bool,
    /// Its task had waited for another node.
    pub is_stolen: bool,
}

/// One owner's failures of one name and cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailureGroup {
    /// How many there have been.
    pub count: u64,
    /// The time since the last.
    pub ago: Duration,
    /// The latest that it has kept.
    pub example: Entry,
}

/// A job or an aggregator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Work {
    /// With its maps and its reduces.
    Job(Entry, Progress, Progress),
    /// With its open streams. Its progress is the records that its present attempt has written, of
    /// those that it has received.
    Aggregator(Entry, usize),
}

impl Work {
    /// How many of each kind a node lists.
    pub(crate) const MAX_LISTED: usize = 50;
}

/// One owner's kept values of one type of task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Values {
    /// The name of that type.
    pub name: String,
    /// How many have yet to be made.
    pub pending: u64,
    /// How many exist.
    pub ready: u64,
    /// How many were freed or lost, and can be made again.
    pub gone: u64,
    /// How many will never exist.
    pub failed: u64,
    /// The bytes of those that exist.
    pub bytes: u64,
}

/// One owner's use of one limit or rate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LimitUse {
    /// Its key.
    pub key: String,
    /// The largest size that a task states.
    pub size: u32,
    /// That of a rate.
    pub period: Option<Duration>,
    /// How many tasks have a permit, and the first few of them.
    pub holders: (u64, Vec<TaskId>),
    /// The same of those that wait for one.
    pub waiters: (u64, Vec<TaskId>),
}
