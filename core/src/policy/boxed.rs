//! A boxed policy is a policy, so that one can be chosen at run time.

use super::{AttemptOutcome, AttemptView, BacklogOrder};
use super::{FailoverPolicy, Failure, KeyMapping, MappingPolicy, Placement, QueuePolicy};
use super::{Selection, StealPolicy, Theft, Turn, Verdict, Victims, Waiting};
use crate::member::Member;
use std::time::Duration;

impl<P: MappingPolicy + ?Sized> MappingPolicy for Box<P> {
    fn name(&self) -> &'static str {
        (**self).name()
    }

    fn allows(&self, member: &Member) -> bool {
        (**self).allows(member)
    }

    fn map_keys(&mut self, cx: &mut KeyMapping<'_>) {
        (**self).map_keys(cx);
    }

    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        (**self).select(cx)
    }

    fn on_placed(&mut self, attempt: AttemptView<'_>) {
        (**self).on_placed(attempt);
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        (**self).on_ended(attempt, outcome);
    }

    fn wants_feedback(&self) -> bool {
        (**self).wants_feedback()
    }

    fn takes_batches(&self) -> bool {
        (**self).takes_batches()
    }
}

impl<P: FailoverPolicy + ?Sized> FailoverPolicy for Box<P> {
    fn name(&self) -> &'static str {
        (**self).name()
    }

    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
        (**self).on_failure(cx)
    }

    fn second_attempt_after(&mut self, attempt: AttemptView<'_>) -> Option<Duration> {
        (**self).second_attempt_after(attempt)
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        (**self).on_ended(attempt, outcome);
    }

    fn wants_feedback(&self) -> bool {
        (**self).wants_feedback()
    }
}

impl<P: QueuePolicy + ?Sized> QueuePolicy for Box<P> {
    fn name(&self) -> &'static str {
        (**self).name()
    }

    fn push(&mut self, attempt: Waiting) {
        (**self).push(attempt);
    }

    fn pop(&mut self, cx: &mut Turn<'_>) -> Option<Waiting> {
        (**self).pop(cx)
    }

    fn remove(&mut self, attempt: &Waiting) {
        (**self).remove(attempt);
    }

    fn can_look_ahead(&self) -> bool {
        (**self).can_look_ahead()
    }

    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        (**self).overtakes(newcomer, popped)
    }

    fn takes_batches(&self) -> bool {
        (**self).takes_batches()
    }

    fn backlog_order(&self) -> Option<Box<dyn BacklogOrder>> {
        (**self).backlog_order()
    }
}

impl<P: StealPolicy + ?Sized> StealPolicy for Box<P> {
    fn name(&self) -> &'static str {
        (**self).name()
    }

    fn choose(&mut self, cx: &mut Victims<'_>) -> Option<Member> {
        (**self).choose(cx)
    }

    fn give(&mut self, cx: &mut Theft<'_>) -> usize {
        (**self).give(cx)
    }
}
