//! Whether a failed task is tried again.

use super::{AttemptOutcome, AttemptView, TaskView};
use crate::member::Member;
use crate::outcome::{Cause, FailedAttempt, Started};
use crate::rng::Rng;
use crate::time::Time;
use std::time::Duration;

/// Decides what follows a failed attempt. It must give up in the end, or the task may never resolve.
pub trait FailoverPolicy: Send + 'static {
    /// The name that errors give this policy.
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// Called once for each failure. One instance serves many tasks, so count a task's failures
    /// with [`Failure::failures`], not in `self`.
    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict;

    /// How long a running attempt may take before its task gets a second one on another node. Both
    /// then run, and the first value wins, so answer only for tasks that are safe to repeat.
    ///
    /// It is asked when the attempt is heard to have started, and again whenever the time that it
    /// gave is up. With `None`, the default, it is not asked about this attempt again.
    fn second_attempt_after(&mut self, attempt: AttemptView<'_>) -> Option<Duration> {
        let _ = attempt;
        None
    }

    /// An attempt has ended, in any way. For a failure, this comes before
    /// [`on_failure`](Self::on_failure).
    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        let _ = (attempt, outcome);
    }

    /// Whether to call `on_ended`. It is asked once. Small tasks go in batches, which is several
    /// times as fast, only if their policies say no.
    fn wants_feedback(&self) -> bool {
        true
    }
}

/// The question to [`FailoverPolicy::on_failure`].
#[derive(Debug)]
pub struct Failure<'a> {
    pub(crate) task: TaskView<'a>,
    pub(crate) latest: &'a FailedAttempt,
    pub(crate) attempts: &'a [FailedAttempt],
    pub(crate) failures: u32,
    pub(crate) error: &'a [u8],
    pub(crate) candidates: &'a [Member],
    pub(crate) now: Time,
    pub(crate) rng: &'a mut Rng,
}

impl<'a> Failure<'a> {
    /// The task that failed.
    pub fn task(&self) -> TaskView<'a> {
        self.task
    }

    /// The node that had the attempt.
    pub fn node(&self) -> &'a Member {
        &self.latest.node
    }

    /// Why the attempt failed.
    pub fn cause(&self) -> &'a Cause {
        &self.latest.cause
    }

    /// Whether this attempt's body began.
    pub fn started(&self) -> Started {
        self.latest.started
    }

    /// The task's own encoded error, if that is the cause.
    pub fn error_bytes(&self) -> Option<&'a [u8]> {
        (self.latest.cause == Cause::Task).then_some(self.error)
    }

    /// How many attempts have failed, this one included.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// The latest failed attempts, up to 32, ending with this one.
    pub fn attempts(&self) -> &'a [FailedAttempt] {
        self.attempts
    }

    /// The nodes that could take a retry now. There may be none, and a retry then waits for one.
    pub fn candidates(&self) -> &'a [Member] {
        self.candidates
    }

    /// The owner's clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The only randomness that a policy may use.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }
}

/// The answer of [`FailoverPolicy::on_failure`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Verdict {
    retry: bool,
    delay: Duration,
    node: Option<Member>,
    /// The node is only preferred.
    pub(crate) may_move: bool,
    pub(crate) retries_left: u32,
}

impl Verdict {
    /// The task ends with this failure.
    pub fn give_up() -> Self {
        Self { retry: false, delay: Duration::ZERO, node: None, may_move: false, retries_left: 0 }
    }

    /// Try again at once, wherever the mapping policy says. That chooses among the nodes that have
    /// failed the task least often.
    pub fn retry() -> Self {
        Self { retry: true, ..Self::give_up() }
    }

    /// Waits this long before the retry.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Retries on this candidate or, if it has gone by then, wherever the mapping policy says.
    pub fn on(self, node: &Member) -> Self {
        Self { node: Some(node.clone()), may_move: false, ..self }
    }

    /// As [`on`](Self::on), but the retry goes elsewhere if that node is busy for long, starts
    /// nothing, or has failed more than others.
    pub fn preferring(self, node: &Member) -> Self {
        Self { may_move: true, ..self.on(node) }
    }

    /// Says that the policy would grant this many more retries for lost nodes. Tasks that have lost
    /// two nodes then run in groups while they have one to spare, and not each alone on its node.
    pub fn with_retries_left(self, retries_left: u32) -> Self {
        Self { retries_left, ..self }
    }

    /// Whether the task is tried again.
    pub fn is_retry(&self) -> bool {
        self.retry
    }

    /// The wait before the retry.
    pub fn delay(&self) -> Duration {
        self.delay
    }

    /// The node named for the retry.
    pub fn node(&self) -> Option<&Member> {
        self.node.as_ref()
    }
}
