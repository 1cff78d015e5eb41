//! What a task asks of a worker before it is sent there, and what nested tasks change about that.

use crate::census::census;
use crate::task::CHILD_DEPTH;
use std::collections::BTreeMap;

/// How much room a task needs on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// It takes no slot, and so waits for none.
    Nothing,
    Credit,
    FreeSlot,
    /// A free slot, and no more than this many of the owner's tasks with such a need, itself
    /// included.
    Apart(u16),
}

/// The tasks of one type at one depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Family {
    /// The address of their `Kind`.
    pub kind: usize,
    pub depth: u16,
}

impl Family {
    /// Deep forks share one depth and wait for each other, so a limit on them could stop their tree.
    fn is_limited(self) -> bool {
        self.depth.is_multiple_of(CHILD_DEPTH)
    }
}

/// Equal for tasks that fit on the same workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Claim {
    pub need: Need,
    pub family: Family,
    /// A hash of the resources that it needs, or 0 without any.
    pub needs: u64,
    /// Its result will be read, or dropped, as soon as it comes.
    pub is_awaited: bool,
}

/// How many parents of one family an owner lets a worker have for each of that worker's slots, and
/// for each slot in view. The second lets a small node keep a large cluster busy with children.
const PARENTS_PER_OWN_SLOT: usize = 16;
const PARENTS_PER_SLOT_IN_VIEW: usize = 2;

/// One owner's parents and nested attempts on one worker.
#[derive(Default)]
pub(super) struct Nesting {
    /// The attempts that have waited for children and have not ended.
    parents: BTreeMap<Family, usize>,
    /// The other nested attempts, by depth.
    nested: BTreeMap<u16, usize>,
    max_parents: usize,
}

census!(Nesting {
    empty: parents nested;
    lasting: max_parents;
});

fn count_out<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K) {
    let count = counts.get_mut(&key).expect("it was counted in");
    *count -= 1;
    if *count == 0 {
        counts.remove(&key);
    }
}

impl Nesting {
    pub fn set_slots(&mut self, own: usize, in_view: usize) {
        self.max_parents = PARENTS_PER_OWN_SLOT * own + PARENTS_PER_SLOT_IN_VIEW * in_view;
    }

    /// Whether the worker has all the parents of this family that it may have. Their children are
    /// deeper, and so of another family.
    #[inline]
    pub fn is_full(&self, family: Family) -> bool {
        self.parents.get(&family).is_some_and(|count| *count >= self.max_parents)
    }

    /// Whether a task is deeper than all that counts against credit. It may then exceed the credit,
    /// since the attempts that use that up may be waiting for it.
    #[inline]
    pub fn is_deepest(&self, depth: u16) -> bool {
        depth > 0 && self.nested.range(depth..).next().is_none()
    }

    /// How many nested attempts count against credit.
    pub fn attempts(&self) -> usize {
        self.nested.values().sum()
    }

    /// Whether one that counts against credit would be the deepest, were it taken back.
    pub fn is_alone_deepest(&self, depth: u16) -> bool {
        self.nested.last_key_value() == Some((&depth, &1))
    }

    #[inline]
    pub fn add_attempt(&mut self, depth: u16) {
        if depth > 0 {
            *self.nested.entry(depth).or_default() += 1;
        }
    }

    #[inline]
    pub fn remove_attempt(&mut self, depth: u16) {
        if depth > 0 {
            count_out(&mut self.nested, depth);
        }
    }

    /// Returns whether that has just filled the family.
    pub fn add_parent(&mut self, family: Family) -> bool {
        let was_full = self.is_full(family);
        if family.is_limited() {
            *self.parents.entry(family).or_default() += 1;
        }
        !was_full && self.is_full(family)
    }

    pub fn remove_parent(&mut self, family: Family) {
        if family.is_limited() {
            count_out(&mut self.parents, family);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_family_holds_back_neither_its_children_nor_forks() {
        let [roots, forks, children] = [0, 1, CHILD_DEPTH].map(|depth| Family { kind: 0, depth });
        let mut nesting = Nesting::default();
        nesting.set_slots(1, 2);
        let filled_at = (1..30).filter(|_| nesting.add_parent(roots) | nesting.add_parent(forks));
        assert!(filled_at.eq([20]));
        assert_eq!([roots, forks, children].map(|it| nesting.is_full(it)), [true, false, false]);
    }

    #[test]
    fn one_attempt_of_each_depth_may_exceed_the_credit() {
        let mut nesting = Nesting::default();
        nesting.add_attempt(2);
        assert_eq!([0, 2, 4].map(|depth| nesting.is_deepest(depth)), [false, false, true]);
        nesting.remove_attempt(2);
        assert!(nesting.is_deepest(2));
    }
}
