//! Whether waiting work moves to idle nodes.

use tasklane_core::Member;
use tasklane_core::policy::{StealPolicy, Theft, Victims};

/// An idle node asks a random one of those that have work, which gives half of it. The default.
#[derive(Clone, Copy, Debug, Default)]
pub struct StealHalf;

impl StealPolicy for StealHalf {
    fn choose(&mut self, cx: &mut Victims<'_>) -> Option<Member> {
        let candidates = cx.candidates();
        cx.rng().pick(candidates).cloned()
    }

    fn give(&mut self, cx: &mut Theft<'_>) -> usize {
        cx.waiting().div_ceil(2)
    }
}

/// The node neither asks for work, nor gives away its forks or the tasks that it owns. Its own slots
/// still share its forks, and it still moves a task that has waited long beside an idle node.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoStealing;

impl StealPolicy for NoStealing {
    fn choose(&mut self, _: &mut Victims<'_>) -> Option<Member> {
        None
    }

    fn give(&mut self, _: &mut Theft<'_>) -> usize {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;
    use tasklane_core::internals::Fixture;

    #[test]
    fn steal_half_asks_any_victim_and_rounds_up() {
        let mut fixture = Fixture::new(4, |_, _| {});
        let asked: BTreeSet<_> =
            (0..50).map(|_| fixture.choose(&mut StealHalf).unwrap().id()).collect();
        assert_eq!(asked.len(), 3);
        assert_eq!([1, 2, 7].map(|waiting| fixture.give(&mut StealHalf, waiting)), [1, 1, 4]);
    }

    #[test]
    fn no_stealing_neither_asks_nor_gives() {
        let mut fixture = Fixture::new(2, |_, _| {});
        assert_eq!((fixture.choose(&mut NoStealing), fixture.give(&mut NoStealing, 9)), (None, 0));
    }
}
