//! What an operator asks a node. Every answer also says how the node is.

use crate::ids::TaskId;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The most bytes of an encoded question, which leaves room for each text to have 255.
pub(crate) const MAX_QUESTION: usize = 1500;

/// One question.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Question {
    /// Nothing more.
    Status,
    /// To leave within this grace period.
    Drain(Duration),
    /// Which of its tasks and attempts match.
    Tasks(Query),
    /// To cancel this task, if it owns it.
    Cancel(TaskId),
    /// What its tasks have done in each second of the last minutes.
    Activity,
    /// The attempts at its tasks that have run within this time.
    Timeline(Duration),
    /// How many of its tasks have failed, by name and cause.
    Failures,
    /// Its jobs, aggregators and kept values.
    Work,
    /// The limits that its tasks hold and wait for.
    Limits,
}

/// Which tasks to list. A task must match all that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    /// So many at most.
    pub limit: u32,
    /// Where they stand.
    pub among: Among,
    /// Their owner's id for them, or the one that their bodies see. They then come with their stories.
    pub id: Option<TaskId>,
    /// The task that they work for.
    pub parent: Option<TaskId>,
    /// Their type's name.
    pub name: Option<String>,
    /// The name of their owner, or of a node that had one of their attempts.
    pub node: Option<String>,
    /// The cause of their failure.
    pub cause: Option<String>,
    /// They have ended within this time or, if they have not ended, were submitted within it.
    pub since: Option<Duration>,
    /// A part of their name, description, durable id or error, in any letter case.
    pub text: Option<String>,
}

/// Where the tasks of a [`Query`] stand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Among {
    /// They have not ended.
    #[default]
    Live,
    /// Those of them whose bodies are known to have started.
    Running,
    /// The others.
    Waiting,
    /// They have failed.
    Failed,
    /// They have ended in any way.
    Ended,
    /// Anywhere.
    All,
}

impl Among {
    pub(crate) fn has_live(self) -> bool {
        !matches!(self, Self::Failed | Self::Ended)
    }
}
