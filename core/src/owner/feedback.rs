//! Tells a task's policies where each of its attempts went, and how it ended.

use super::Owner;
use super::attempts::InFlight;
use super::task::Task;
use crate::effects::Effects;
use crate::ids::LinkId;
use crate::member::Member;
use crate::policy::{AttemptOutcome, AttemptView};
use crate::time::Time;

impl Task {
    #[inline]
    pub(super) fn wants_feedback(&self) -> bool {
        let options = &self.options;
        options.mapping.wants_feedback() || options.failover.iter().any(|it| it.wants_feedback())
    }

    pub(super) fn view_of<'a>(
        &'a self,
        flight: &InFlight,
        node: &'a Member,
        now: Time,
    ) -> AttemptView<'a> {
        let (number, started) = (flight.sent.number, flight.started.then_some(flight.start_heard));
        AttemptView { task: self.as_view(), number, node, sent: flight.placed, started, now }
    }

    /// The view of its latest attempt, which is being sent.
    pub(super) fn view_of_new<'a>(&'a self, node: &'a Member, now: Time) -> AttemptView<'a> {
        let number = self.number;
        AttemptView { task: self.as_view(), number, node, sent: now, started: None, now }
    }

    pub(super) fn tell_placed(&self, attempt: AttemptView<'_>, fx: &mut Effects) {
        if self.options.mapping.wants_feedback() {
            self.options.mapping.tell(fx.ignoring(), |policy| policy.on_placed(attempt));
        }
    }

    pub(super) fn tell_ended(
        &self,
        it: AttemptView<'_>,
        outcome: AttemptOutcome,
        fx: &mut Effects,
    ) {
        if self.options.mapping.wants_feedback() {
            self.options.mapping.tell(fx.ignoring(), |policy| policy.on_ended(it, outcome));
        }
        if let Some(failover) = self.options.failover.as_ref().filter(|it| it.wants_feedback()) {
            failover.tell(fx.ignoring(), |policy| policy.on_ended(it, outcome));
        }
    }
}

impl Owner {
    /// An attempt on a node that is in view has ended for its task.
    #[inline]
    pub(super) fn note_end(
        &mut self,
        link: LinkId,
        flight: &InFlight,
        outcome: AttemptOutcome,
        fx: &mut Effects,
    ) {
        let has_story = flight.started || matches!(outcome, AttemptOutcome::Failed(_));
        if has_story
            || self.tasks[flight.sent.rank.task].wants_feedback()
            || self.tasks.has_deferred()
        {
            let node = self.workers.get(link).expect("it had the attempt").member.clone();
            self.note_end_on(&node, flight, outcome, fx);
        }
    }

    pub(super) fn note_end_on(
        &mut self,
        node: &Member,
        flight: &InFlight,
        outcome: AttemptOutcome,
        fx: &mut Effects,
    ) {
        let key = flight.sent.rank.task;
        let task = &self.tasks[key];
        task.tell_ended(task.view_of(flight, node, fx.now), outcome, fx);
        self.note_attempt(node, flight, outcome, fx.now);
        self.nudge_deferred(key);
    }
}
