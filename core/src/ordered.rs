//! A sorted map for queues, whose keys mostly come in rising order and go from the front.

use std::collections::{BTreeMap, VecDeque};

/// A sorted map for a queue policy's attempts.
///
/// Keys that come in rising order and go from the front cost a deque's push and pop. Any other
/// costs what it does in a `BTreeMap`, amortised.
#[derive(Clone, Debug)]
pub struct Ordered<K, V> {
    tree: BTreeMap<K, V>,
    /// Sorted, and after all of `tree`.
    tail: VecDeque<(K, V)>,
}

impl<K, V> Default for Ordered<K, V> {
    fn default() -> Self {
        Self { tree: BTreeMap::new(), tail: VecDeque::new() }
    }
}

impl<K: Ord, V> Ordered<K, V> {
    /// Adds an entry, or replaces the value of its key.
    #[inline]
    pub fn insert(&mut self, key: K, value: V) {
        let last = self.tail.back().map(|it| &it.0).or_else(|| self.tree.keys().next_back());
        if last.is_none_or(|last| *last < key) {
            return self.tail.push_back((key, value));
        }
        self.move_to_tree(&key);
        self.tree.insert(key, value);
    }

    /// Removes the entry of `key`, if there is one.
    #[inline]
    pub fn remove(&mut self, key: &K) {
        if self.first() == Some(key) {
            self.pop_first();
        } else {
            self.move_to_tree(key);
            self.tree.remove(key);
        }
    }

    fn move_to_tree(&mut self, up_to: &K) {
        self.tree.extend(self.tail.drain(..self.tail.partition_point(|(key, _)| key <= up_to)));
        self.release();
    }

    /// Takes the value of the least key.
    #[inline]
    pub fn pop_first(&mut self) -> Option<V> {
        let first =
            if self.tree.is_empty() { self.tail.pop_front() } else { self.tree.pop_first() };
        self.release();
        first.map(|(_, value)| value)
    }

    /// Gives back the memory of a burst.
    #[inline]
    fn release(&mut self) {
        if self.tail.is_empty() && self.tail.capacity() > crate::table::KEPT_CELLS {
            self.tail = VecDeque::new();
        }
    }

    /// The least key.
    #[inline]
    pub fn first(&self) -> Option<&K> {
        if self.tree.is_empty() {
            self.tail.front().map(|it| &it.0)
        } else {
            self.tree.keys().next()
        }
    }

    /// The keys, in order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.tree.keys().chain(self.tail.iter().map(|(key, _)| key))
    }

    /// How many entries there are.
    pub fn len(&self) -> usize {
        self.tree.len() + self.tail.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

#[test]
fn it_holds_what_a_btree_map_does() {
    let mut rng = crate::rng::Rng::new(1);
    let (mut ours, mut model) = (Ordered::default(), BTreeMap::new());
    for step in 0..20_000_usize {
        let key = if rng.chance(0.7) { step } else { step.saturating_sub(rng.below(20)) };
        match rng.below(5) {
            0 | 1 => {
                ours.insert(key, step);
                model.insert(key, step);
            }
            2 => {
                ours.remove(&key);
                model.remove(&key);
            }
            _ => assert_eq!(ours.pop_first(), model.pop_first().map(|(_, value)| value)),
        }
        assert!(ours.keys().eq(model.keys()));
        assert_eq!((ours.first(), ours.len()), (model.keys().next(), model.len()));
    }
}
