//! What policies are told of attempts, beside the questions that they are asked.

use super::TaskView;
use crate::ids::AttemptId;
use crate::member::Member;
use crate::outcome::Cause;
use crate::time::Time;
use std::time::Duration;

/// An attempt, as its owner knows it at one moment.
#[derive(Clone, Copy, Debug)]
pub struct AttemptView<'a> {
    pub(crate) task: TaskView<'a>,
    pub(crate) number: u32,
    pub(crate) node: &'a Member,
    pub(crate) sent: Time,
    pub(crate) started: Option<Time>,
    pub(crate) now: Time,
}

impl<'a> AttemptView<'a> {
    /// Its task.
    pub fn task(self) -> TaskView<'a> {
        self.task
    }

    /// Which attempt it is.
    pub fn id(self) -> AttemptId {
        self.task.id.attempt(self.number)
    }

    /// The node that it was sent to.
    pub fn node(self) -> &'a Member {
        self.node
    }

    /// The time since it was sent, which includes its journeys and its wait for a slot.
    pub fn duration(self) -> Duration {
        self.now.since(self.sent)
    }

    /// The time since its owner heard that it had started. That news comes about 2 ms late, and
    /// never for a body that ends sooner.
    pub fn run_time(self) -> Option<Duration> {
        self.started.map(|started| self.now.since(started))
    }

    /// The owner's clock.
    pub fn now(self) -> Time {
        self.now
    }
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AttemptOutcome<'a> {
    /// Its body returned a value.
    Succeeded,
    /// It failed, whether or not its task is then retried.
    Failed(&'a Cause),
    /// It never started, as when it was stolen or its node began to drain.
    HandedBack,
    /// Its owner told it to stop: its task was cancelled or timed out, or another attempt won.
    Stopped,
}
