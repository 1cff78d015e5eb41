//! The order in which an owner sends the tasks that wait on it.

use super::Waiting;

/// Orders the tasks that a node owns and has not sent yet.
///
/// A worker takes only a little more than it has slots for, so most tasks wait at their owner. A
/// [`QueuePolicy`](super::QueuePolicy) that is to order those too gives one of these. A closure
/// will do.
pub trait BacklogOrder: Send + 'static {
    /// Asked once for each task, as it is submitted. Its retries keep the answer.
    ///
    /// The task's [`arrival`](Waiting::arrival) is its place in the order of submission.
    fn position(&mut self, task: &Waiting) -> Position;

    /// The task has ended; without `has_run`, before any attempt started. This follows each
    /// `position` once. Until then a task that was sent may come back, to the same position.
    fn on_ended(&mut self, task: &Waiting, position: Position, has_run: bool) {
        let _ = (task, position, has_run);
    }
}

impl<F: FnMut(&Waiting) -> Position + Send + 'static> BacklogOrder for F {
    fn position(&mut self, task: &Waiting) -> Position {
        self(task)
    }
}

/// A task's place in its owner's backlog.
///
/// The highest priority goes first, then the deepest task, then the lowest number, and among equals
/// the first to be submitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Position {
    number: i64,
    ignores_priority: bool,
}

impl Position {
    /// The place with this number.
    pub fn new(number: i64) -> Self {
        Self { number, ignores_priority: false }
    }

    /// The same place, with the task's priority counted as 0.
    pub fn ignoring_priority(self) -> Self {
        Self { ignores_priority: true, ..self }
    }

    /// Its number.
    pub fn number(self) -> i64 {
        self.number
    }

    /// What a task's priority counts as in this place.
    pub fn weigh(self, priority: i32) -> i32 {
        if self.ignores_priority { 0 } else { priority }
    }
}
