//! A boxed policy is a policy, so that one can be chosen at run time.

use super::{FailoverPolicy, Failure, KeyMapping, MappingPolicy, Placement, QueuePolicy};
use super::{Selection, StealPolicy, Theft, Turn, Verdict, Victims, Waiting};
use crate::member::Member;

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
}

impl<P: FailoverPolicy + ?Sized> FailoverPolicy for Box<P> {
    fn name(&self) -> &'static str {
        (**self).name()
    }

    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
        (**self).on_failure(cx)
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
