//! Which waiting attempt gets a free slot.

use std::cmp::Reverse;
use tasklane_core::policy::{Ordered, QueuePolicy, Turn, Waiting};

/// The highest priority first, then children before new roots, and among equals the first to arrive.
/// The default.
#[derive(Clone, Debug, Default)]
pub struct Priority {
    waiting: Ordered<(Reverse<(i32, u16)>, u64), Waiting>,
}

impl Priority {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(crate) fn rank(attempt: &Waiting) -> (Reverse<(i32, u16)>, u64) {
        (Reverse((attempt.priority(), attempt.depth())), attempt.arrival())
    }
}

impl QueuePolicy for Priority {
    fn push(&mut self, attempt: Waiting) {
        self.waiting.insert(Self::rank(&attempt), attempt);
    }

    fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
        self.waiting.pop_first()
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.waiting.remove(&Self::rank(attempt));
    }

    fn can_look_ahead(&self) -> bool {
        true
    }

    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        Self::rank(newcomer) < Self::rank(popped)
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

/// The first to arrive, whatever its priority, but children before new roots. Each owner still sends its highest first.
#[derive(Clone, Debug, Default)]
pub struct Fifo {
    waiting: Ordered<(Reverse<u16>, u64), Waiting>,
}

impl Fifo {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    fn rank(attempt: &Waiting) -> (Reverse<u16>, u64) {
        (Reverse(attempt.depth()), attempt.arrival())
    }
}

impl QueuePolicy for Fifo {
    fn push(&mut self, attempt: Waiting) {
        self.waiting.insert(Self::rank(&attempt), attempt);
    }

    fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
        self.waiting.pop_first()
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.waiting.remove(&Self::rank(attempt));
    }

    fn can_look_ahead(&self) -> bool {
        true
    }

    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        Self::rank(newcomer) < Self::rank(popped)
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::FairShare;
    use tasklane_core::internals::Fixture;

    /// The arrivals in the order of their starts. Each attempt is an owner and a priority, and the
    /// third to arrive is removed.
    fn starts(mut policy: impl QueuePolicy, attempts: &[(usize, i32)]) -> Vec<u64> {
        let waiting = |(arrival, (owner, priority)): (u64, &(_, _))| {
            Fixture::waiting(arrival, *owner, *priority)
        };
        let attempts: Vec<_> = (0..).zip(attempts).map(waiting).collect();
        attempts.iter().for_each(|attempt| policy.push(*attempt));
        policy.remove(&attempts[2]);
        let mut fixture = Fixture::new(2, |_, _| {});
        std::iter::from_fn(|| fixture.pop(&mut policy)).map(|it| it.arrival()).collect()
    }

    const ATTEMPTS: &[(usize, i32)] = &[(0, 0), (0, 5), (1, 9), (0, 5), (1, -1), (1, 0)];

    #[test]
    fn priority_starts_the_highest_and_among_equals_the_first() {
        assert_eq!(starts(Priority::new(), ATTEMPTS), [1, 3, 0, 5, 4]);
    }

    #[test]
    fn fifo_starts_in_the_order_of_arrival() {
        assert_eq!(starts(Fifo::new(), ATTEMPTS), [0, 1, 3, 4, 5]);
    }

    #[test]
    fn a_child_goes_before_an_earlier_root() {
        let (root, child) = (Fixture::waiting(0, 0, 0), Fixture::nested(Fixture::waiting(1, 0, 0)));
        assert!(Priority::new().overtakes(&child, &root) && Fifo::new().overtakes(&child, &root));
    }

    #[test]
    fn fair_share_lets_owners_take_turns() {
        assert_eq!(starts(FairShare::new(), ATTEMPTS), [1, 5, 3, 4, 0]);
    }

    #[test]
    fn a_newcomer_overtakes_only_what_it_would_have_started_before() {
        let [popped, own, foreign] = [(0, 0, 0), (1, 0, 1), (2, 1, 1)]
            .map(|(arrival, owner, priority)| Fixture::waiting(arrival, owner, priority));
        let overtakes =
            |policy: &dyn QueuePolicy| [own, foreign].map(|it| policy.overtakes(&it, &popped));
        assert_eq!(overtakes(&Priority::new()), [true, true]);
        assert_eq!(overtakes(&Fifo::new()), [false, false]);
        assert_eq!(overtakes(&FairShare::new()), [true, false]);
    }
}
