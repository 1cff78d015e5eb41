//! Collections whose first element costs no allocation, since most have no second.

use slab::Slab;
use std::collections::VecDeque;

pub(crate) struct FewQueue<T> {
    first: Option<T>,
    #[expect(clippy::box_collection, reason = "it keeps a mailbox within fewer cache lines")]
    rest: Option<Box<VecDeque<T>>>,
}

impl<T> Default for FewQueue<T> {
    #[inline]
    fn default() -> Self {
        Self { first: None, rest: None }
    }
}

impl<T> FewQueue<T> {
    #[inline]
    pub fn push_back(&mut self, value: T) {
        if self.is_empty() {
            self.first = Some(value)
        } else {
            self.rest.get_or_insert_default().push_back(value)
        }
    }

    #[inline]
    pub fn extend(&mut self, mut values: impl ExactSizeIterator<Item = T>) {
        if self.is_empty() {
            self.first = values.next();
        }
        if values.len() > 0 {
            self.rest.get_or_insert_default().extend(values);
        }
    }

    #[inline]
    pub fn pop_front(&mut self) -> Option<T> {
        self.first.take().or_else(|| self.rest.as_mut()?.pop_front())
    }

    #[inline]
    pub fn front(&self) -> Option<&T> {
        self.first.as_ref().or_else(|| self.rest.as_ref()?.front())
    }

    /// As `pop_front`, without moving the value.
    #[inline]
    pub fn drop_front(&mut self) {
        if self.first.is_some() {
            self.first = None
        } else {
            _ = self.rest.as_mut().map(|rest| rest.pop_front())
        }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(self.rest.iter().flat_map(|rest| rest.iter()))
    }

    #[inline]
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

pub(crate) struct FewSlab<T> {
    first: Option<T>,
    /// Each under its key less one.
    rest: Option<Box<Slab<T>>>,
}

impl<T> Default for FewSlab<T> {
    #[inline]
    fn default() -> Self {
        Self { first: None, rest: None }
    }
}

impl<T> FewSlab<T> {
    #[inline]
    pub fn insert(&mut self, value: T) -> usize {
        if self.first.is_some() {
            return self.rest.get_or_insert_default().insert(value) + 1;
        }
        self.first = Some(value);
        0
    }

    #[inline]
    pub fn remove(&mut self, key: usize) -> Option<T> {
        match key.checked_sub(1) {
            None => self.first.take(),
            Some(key) => self.rest.as_mut()?.try_remove(key),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        let rest = self.rest.iter().flat_map(|rest| rest.iter().map(|(_, value)| value));
        self.first.iter().chain(rest)
    }
}

#[test]
fn a_queue_keeps_its_order_when_its_first_place_comes_free() {
    let mut queue = FewQueue::default();
    queue.extend([1, 2].into_iter());
    assert_eq!(queue.pop_front(), Some(1));
    queue.push_back(3);
    queue.extend([4].into_iter());
    assert!(std::iter::from_fn(|| queue.pop_front()).eq([2, 3, 4]));
}
