//! Asks the queue policy's [`BacklogOrder`] about each task, and tells it when the task has ended.

use super::task::Task;
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Event;
use crate::outcome::Cause;
use crate::policy::{BacklogOrder, Contained, QueuePolicy, guarded};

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

    /// A task has ended.
    pub fn end(&mut self, task: &Task, has_run: bool, fx: &mut Effects) {
        self.ask(fx, |order| order.on_ended(&task.as_waiting(), task.position, has_run));
    }
}
