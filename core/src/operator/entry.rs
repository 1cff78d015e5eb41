//! One task as an operator is told of it.

use crate::ids::{NodeId, TaskId};
use crate::outcome::Progress;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A task at its owner, or an attempt at its worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its owner's id for it. The serial is 0 if it never got one, as when it was refused.
    pub task: TaskId,
    /// The id that its body sees.
    pub shown: TaskId,
    /// Its id in the store.
    pub durable_id: Option<String>,
    /// The task that submitted or forked it, or the job that it is a step of.
    pub parent: Option<TaskId>,
    /// Its type's name.
    pub name: String,
    /// What follows that, such as ` (map)`.
    pub role: String,
    /// What its type says of it.
    pub description: Option<String>,
    /// The number of its latest attempt, or 0.
    pub attempt: u32,
    /// Its priority.
    pub priority: i32,
    /// The time since the task was submitted, or since the attempt arrived.
    pub age: Duration,
    /// For how long its latest attempt has run.
    pub running: Option<Duration>,
    /// The time since it ended.
    pub ended: Option<Duration>,
    /// The node that has its live attempt.
    pub worker: Option<NodeId>,
    /// The names of the nodes that have had its attempts, the latest last.
    pub nodes: Vec<String>,
    /// How far it has come.
    pub progress: Option<Progress>,
    /// Where it stands.
    pub standing: Standing,
    /// What it does or waits for, or how it has ended, in words.
    pub state: String,
    /// What has happened to it, if it was asked for by its id.
    pub story: Vec<Moment>,
}

impl Entry {
    /// One that says no more than this.
    pub(crate) fn new(task: TaskId, name: &str, standing: Standing, state: String) -> Self {
        Self {
            task,
            shown: task,
            durable_id: None,
            parent: None,
            name: name.into(),
            role: String::new(),
            description: None,
            attempt: 0,
            priority: 0,
            age: Duration::ZERO,
            running: None,
            ended: None,
            worker: None,
            nodes: Vec::new(),
            progress: None,
            standing,
            state,
            story: Vec::new(),
        }
    }

    /// Its id, if it ever got one.
    pub fn id(&self) -> Option<TaskId> {
        (self.task.serial > 0).then_some(self.task)
    }

    /// The cause of its failure, if it has failed.
    pub fn cause(&self) -> Option<&str> {
        if let Standing::Failed(cause) = &self.standing { Some(cause) } else { None }
    }

    /// What it waits for, if it waits.
    pub fn reason(&self) -> Option<Reason> {
        if let Standing::Waiting(reason) = self.standing { Some(reason) } else { None }
    }
}

/// Where a task stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    /// Its body does not run.
    Waiting(Reason),
    /// Its body has started.
    Running,
    /// It has ended in a value.
    Succeeded,
    /// It has ended for the [`Cause`](crate::Cause) of this name, in snake case.
    Failed(String),
    /// It was cancelled.
    Cancelled,
}

impl Standing {
    /// In one word.
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

/// What a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// Room on a worker.
    Slot,
    /// Units of a resource.
    Resource,
    /// A permit of a limit or a rate.
    Limit,
    /// A kept value.
    Input,
    /// The time that it was submitted for.
    Delay,
    /// The time of its retry.
    Backoff,
    /// A node that may run it.
    NoEligibleNode,
    /// Word from a node that is silent.
    SilentNode,
    /// Its mapping policy.
    Policy,
    /// Earlier results to be read.
    UnreadResults,
    /// The other tasks of its job or its tree.
    OtherTasks,
}

impl Reason {
    /// In snake case.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// One line of a task's story.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// The time since the task was submitted.
    pub at: Duration,
    /// What happened.
    pub what: String,
}
