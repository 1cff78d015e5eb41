//! Asks the queue policy's [`BacklogOrder`] about each task, and tells it when the task has left.

use super::task::Task;
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Event;
use crate::outcome::Cause;
use crate::policy::{BacklogOrder, Contained, Position, QueuePolicy, guarded};

/// Empty if the policy has no order, or once that has panicked.
#[derive(Default)]
pub(super) struct Order(Option<(&'static str, Contained<dyn BacklogOrder>)>);

impl Order {
    pub fn of(queue: &dyn QueuePolicy) -> Self {
        Self(queue.backlog_order().map(|order| (queue.name(), Contained::new(order))))
    }

    #[inline]
    pub fn is_some(&self) -> bool {
        self.0.is_some()
    }

    fn ask<T>(
        &mut self,
        fx: &mut Effects,
        question: impl FnOnce(&mut dyn BacklogOrder) -> T,
    ) -> Option<T> {
        let (name, order) = self.0.as_mut()?;
        let answer = guarded(|| question(&mut **order));
        let answer = answer.map_err(|problem| Cause::Policy { policy: (*name).into(), problem });
        if let Err(cause) = &answer {
            fx.announce(Event::PolicyIgnored(cause.clone()));
            self.0 = None;
        }
        answer.ok()
    }

    /// Gives a new task its position.
    pub fn enter(&mut self, task: &mut Task, fx: &mut Effects) {
        let position = self.ask(fx, |order| order.position(&task.as_waiting()));
        task.is_ordered = position.is_some();
        task.position = position.filter(|_| !fx.planted(Bug::BacklogUnordered)).unwrap_or_default();
    }

    /// A task is being sent, or has ended.
    #[inline]
    pub fn leave(&mut self, task: &mut Task, was_sent: bool, fx: &mut Effects) {
        if std::mem::take(&mut task.is_ordered) {
            self.tell_left(task, task.position, was_sent, fx);
        }
    }

    #[inline(never)]
    fn tell_left(&mut self, task: &Task, position: Position, was_sent: bool, fx: &mut Effects) {
        self.ask(fx, |order| order.on_left(&task.as_waiting(), position, was_sent));
    }
}
