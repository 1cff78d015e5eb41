//! How attempts and tasks end.

use crate::member::Member;
use crate::payload::Payload;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// Whether a task's body ever began to run. The order is that of growing certainty that it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub enum Started {
    /// It has not and never will, so the task had no effect.
    No,
    /// An attempt was sent, and word of its fate never came back.
    Maybe,
    /// A worker reported that it did.
    Yes,
}

/// A bound that a submission would have passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Limit {
    /// Too many tasks are unresolved or unread.
    #[error("`max_tasks` ({0} tasks unresolved or unread)")]
    Tasks(usize),
    /// Tasks, checkpoints and unread results hold too many bytes.
    #[error("`max_task_bytes` ({0} bytes of tasks, checkpoints and unread results)")]
    TaskBytes(usize),
    /// A job has too many splits, or a number of partitions that is zero or too high.
    #[error("1 to {0} partitions, and as many splits, in one job")]
    Splits(usize),
    /// The number of aggregators for one sink is zero or too high.
    #[error("1 to {0} aggregators for one sink")]
    Aggregators(usize),
    /// Forks are nested too deeply.
    #[error("`max_fork_depth` ({0} levels of forks)")]
    ForkDepth(usize),
    /// Tasks submitted from within tasks are nested too deeply.
    #[error("{0} levels of tasks within tasks")]
    Nesting(usize),
}

/// Why a node could not take a task.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum RuledOut {
    /// It only submits.
    #[error("has no slots")]
    NoSlots,
    /// It has no task of that name.
    #[error("has not registered the task")]
    NotRegistered,
    /// It has the task only in other versions, of which this is the nearest.
    #[error("has version {0} of the task")]
    OtherVersion(u32),
    /// The executor's filter does not admit it.
    #[error("is outside the filter")]
    Filtered,
    /// The mapping policy does not allow it.
    #[error("is vetoed by the mapping policy")]
    Vetoed,
    /// It has too little of a resource, even when none is in use.
    #[error("has {has} of the resource {resource:?}, and the task needs {needs}")]
    Lacks {
        /// The resource's name.
        resource: String,
        /// How many units the node has.
        has: u32,
        /// How many the task needs.
        needs: u32,
    },
    /// It is draining.
    #[error("is leaving")]
    Leaving,
    /// The mapping policy says that the task's keys live elsewhere.
    #[error("does not hold the task's keys")]
    NotHome,
}

/// Why an attempt or a task failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The task returned an error of its own.
    #[error("the task returned an error")]
    Task,
    /// The task panicked, with this message.
    #[error("the task panicked: {0}")]
    Panicked(String),
    /// The link to the node that had the attempt ended.
    #[error("node {0} was lost")]
    NodeLost(Member),
    /// The node left before the attempt had finished.
    #[error("node {0} left the cluster")]
    NodeLeft(Member),
    /// The output of a finished map, or a kept value, was lost with this node or damaged on its disk.
    #[error("an output on node {0} was lost")]
    OutputLost(Member),
    /// A kept value that was to be read does not exist, because its task failed.
    #[error("{0}")]
    InputFailed(Box<FailedInput>),
    /// A kept value could not be fetched, for this reason.
    #[error("could not fetch an input: {0}")]
    InputLost(String),
    /// The task needs this, which only the end of an attempt that waits for it could free.
    #[error(
        "deadlock: the task needs {0}, and tasks that wait for their children hold too much of it"
    )]
    Deadlock(String),
    /// The submission was refused for this problem with its settings or its inputs.
    #[error("refused, because {0}")]
    Invalid(String),
    /// A worker could not write its spill file, or read it back.
    #[error("the spill file failed: {0}")]
    Spill(String),
    /// A sink said again and again, for about a minute, that this partition had moved.
    #[error("partition {0} kept moving")]
    KeptMoving(u32),
    /// The aggregator has been closed, or its owner does not know it.
    #[error("the aggregator is closed")]
    Closed,
    /// The aggregator failed for this reason, or a producer lost its link to the aggregator's owner.
    #[error("the aggregator is gone: {0}")]
    AggregatorGone(String),
    /// The attempt ran for longer than `attempt_timeout`.
    #[error("the attempt timed out")]
    AttemptTimedOut,
    /// The task, its keys or its result could not be encoded.
    #[error("could not encode {0}")]
    Unencodable(String),
    /// The task or its result could not be decoded.
    #[error("could not decode {0}")]
    Undecodable(String),
    /// The encoded task or result is above `max_payload`, at its sender or its receiver.
    #[error("{size} encoded bytes exceed `max_payload` ({limit})")]
    TooLarge {
        /// Its size in bytes.
        size: usize,
        /// The limit that applied.
        limit: usize,
    },
    /// The task's `timeout` passed.
    #[error("the task timed out")]
    TimedOut,
    /// The task was cancelled, its handle was dropped, or the attempt that submitted it ended.
    #[error("the task was cancelled")]
    Cancelled,
    /// No node could take the task for `placement_timeout`. Says what ruled each one out.
    #[error("no node can run the task: {}", Reasons(.0))]
    NoEligibleNode(Vec<(Member, RuledOut)>),
    /// The owner saw fewer than `min_members` nodes for `placement_timeout`.
    #[error("only {have} members are in view, and `min_members` is {need}")]
    TooFewMembers {
        /// The members in view, the owner included.
        have: usize,
        /// The setting.
        need: usize,
    },
    /// The submission was refused. Try again when some work has finished.
    #[error("refused at the limit of {0}")]
    LimitReached(Limit),
    /// The submission was refused, because its node is leaving or has stopped.
    #[error("refused, because this node is leaving the cluster")]
    Leaving,
    /// The owner stopped before the task had finished.
    #[error("the task's owner left the cluster")]
    OwnerLeft,
    /// The mapping policy refused to place the task.
    #[error("the policy {policy} refused the task: {reason}")]
    Refused {
        /// The policy's name.
        policy: String,
        /// Its reason.
        reason: String,
    },
    /// A policy or a filter's predicate panicked, or made a choice that it was not offered.
    #[error("the policy {policy} {problem}")]
    Policy {
        /// The policy's name.
        policy: String,
        /// What it did.
        problem: String,
    },
}

impl Cause {
    /// The variant's name in snake case, such as `node_lost`, as logs and metrics give it.
    pub fn name(&self) -> &'static str {
        self.into()
    }
}

/// The first task of a pipeline that failed, as all that depend on it are told.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub struct FailedInput {
    task: String,
    cause: Cause,
    message: Option<String>,
}

impl FailedInput {
    /// What the readers of a value are told, whose task of this name has failed for `cause`.
    #[doc(hidden)]
    pub fn blame(task: &str, cause: Cause, message: Option<String>) -> Cause {
        match cause {
            Cause::InputFailed(_) => cause,
            cause => Cause::InputFailed(Box::new(Self { task: task.into(), cause, message })),
        }
    }

    /// The name of its type.
    pub fn task(&self) -> &str {
        &self.task
    }

    /// What ended it.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// The error that it returned, if it did: the text of a message, and else JSON.
    pub fn message(&self) -> Option<&str> {
        self.message.as_deref()
    }
}

impl fmt::Display for FailedInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Cause::OutputLost(node) = &self.cause {
            let task = &self.task;
            return write!(
                f,
                "the value of {task:?} was lost with node {node}, and no failover makes it again"
            );
        }
        write!(f, "the kept task {:?} failed: ", self.task)?;
        match &self.message {
            Some(message) => f.write_str(message),
            None => self.cause.fmt(f),
        }
    }
}

/// The text of an error that is only a message, and the JSON of any other.
pub(crate) fn in_words(error: String) -> String {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Plain {
        message: String,
    }
    let message = serde_json::from_str(&error).map(|Plain { message }| message);
    let message = message.ok().filter(|_| error.starts_with('{'));
    message.or_else(|| serde_json::from_str(&error).ok()).unwrap_or(error)
}

struct Reasons<'a>(&'a [(Member, RuledOut)]);

impl fmt::Display for Reasons<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        for (place, (member, reason)) in self.0.iter().take(SHOWN).enumerate() {
            write!(f, "{}{member} {reason}", if place == 0 { "" } else { "; " })?;
        }
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more"),
        }
    }
}

/// An attempt that failed. Attempts that were handed back unstarted are no failures.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub struct FailedAttempt {
    pub(crate) number: u32,
    pub(crate) node: Member,
    pub(crate) cause: Cause,
    pub(crate) started: Started,
}

impl FailedAttempt {
    /// Whether its node went away, which says nothing of how that runs tasks.
    pub(crate) fn is_loss(&self) -> bool {
        matches!(self.cause, Cause::NodeLost(_) | Cause::NodeLeft(_))
    }

    /// The attempt's number.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The node that it was given to.
    pub fn node(&self) -> &Member {
        &self.node
    }

    /// Why it failed.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// Whether this attempt's body began.
    pub fn started(&self) -> Started {
        self.started
    }
}

/// How a task ended without a value.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Failed {
    /// What ended it.
    pub cause: Cause,
    /// Whether the body began in any attempt.
    pub started: Started,
    /// Its latest failed attempts, oldest first.
    pub attempts: Vec<FailedAttempt>,
    /// The task's own error, if the cause is [`Cause::Task`].
    pub error: Payload,
}

impl Failed {
    /// A failure with no failed attempt behind it.
    pub fn new(cause: Cause, started: Started) -> Box<Self> {
        Box::new(Self { cause, started, attempts: Vec::new(), error: Payload::EMPTY })
    }
}

/// The one end of a task.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Resolution {
    /// Its encoded value, or why there is none.
    pub result: Result<Payload, Box<Failed>>,
    /// Which part of a broadcast or a task with keys this was, or a job's results.
    #[doc(hidden)]
    pub part: Option<Box<Part>>,
}

impl Resolution {
    /// The end in this value.
    #[doc(hidden)]
    #[inline]
    pub fn of(value: &[u8]) -> Self {
        Self { result: Ok(value.into()), part: None }
    }
}

impl From<Box<Failed>> for Resolution {
    fn from(failed: Box<Failed>) -> Self {
        Self { result: Err(failed), part: None }
    }
}

/// What tells one part of a submission from the others.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// The node that a broadcast's part was for.
    pub node: Option<Member>,
    /// Where the keys that it ended with are among those submitted, unless it had them all.
    pub places: Option<Arc<[u32]>>,
    /// The result of each of a job's partitions.
    pub results: Vec<Payload>,
}

/// How an attempt's turn in a slot ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub enum Exit {
    /// The body returned this encoded value.
    Value(Payload),
    /// The body returned this encoded error.
    Error(Payload),
    /// There is neither.
    Fault(Box<Fault>),
    /// It was told to stop, and has.
    Stopped,
}

/// What can go wrong with an attempt on its worker, short of an error of the task's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Fault {
    /// The body panicked.
    Panicked(String),
    /// The task could not be decoded, so the body was never entered.
    Undecodable(String),
    /// The result could not be encoded.
    Unencodable(String),
    /// The encoded result is too large.
    TooLarge {
        /// Its size in bytes.
        size: usize,
        /// The limit that applied.
        limit: usize,
    },
    /// The worker's queue policy misbehaved.
    Policy {
        /// The policy's name.
        policy: String,
        /// What it did.
        problem: String,
    },
    /// The spill file could not be written, or read back.
    Spill(String),
    /// The sink kept saying that this partition had moved.
    KeptMoving(u32),
    /// The body returned an error after a kept value could not be fetched, for this reason.
    InputLost(String),
}

impl From<Result<Payload, Fault>> for Exit {
    /// The value, or the fault.
    fn from(result: Result<Payload, Fault>) -> Self {
        result.map_or_else(|fault| Self::Fault(Box::new(fault)), Self::Value)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Cause::from(self.clone()).fmt(f)
    }
}

impl std::error::Error for Fault {}

impl Fault {
    /// Cuts the texts to what a message may carry.
    pub(crate) fn shortened(mut self) -> Self {
        let cut = |text: &mut String| text.truncate(text.floor_char_boundary(4096));
        match &mut self {
            Self::Panicked(text) | Self::Undecodable(text) | Self::Unencodable(text) => cut(text),
            Self::Spill(text) | Self::InputLost(text) => cut(text),
            Self::Policy { policy, problem } => [policy, problem].into_iter().for_each(cut),
            Self::TooLarge { .. } | Self::KeptMoving(_) => {}
        }
        self
    }
}

#[doc(hidden)]
impl From<Box<Fault>> for Cause {
    fn from(fault: Box<Fault>) -> Self {
        (*fault).into()
    }
}

#[doc(hidden)]
impl From<Fault> for Cause {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Panicked(text) => Self::Panicked(text),
            Fault::Undecodable(text) => Self::Undecodable(text),
            Fault::KeptMoving(partition) => Self::KeptMoving(partition),
            Fault::Spill(text) => Self::Spill(text),
            Fault::InputLost(text) => Self::InputLost(text),
            Fault::Unencodable(text) => Self::Unencodable(text),
            Fault::TooLarge { size, limit } => Self::TooLarge { size, limit },
            Fault::Policy { policy, problem } => Self::Policy { policy, problem },
        }
    }
}

/// How far a running task says it has come, in units of its own choosing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    done: u64,
    total: u64,
}

impl Progress {
    /// `done` out of `total`.
    pub fn new(done: u64, total: u64) -> Self {
        Self { done, total }
    }

    /// The units finished.
    pub fn done(self) -> u64 {
        self.done
    }

    /// The units in all.
    pub fn total(self) -> u64 {
        self.total
    }
}
