//! A table indexed by small numbers that someone else hands out.

use std::ops::{Index, IndexMut};

/// Values under dense indices such as [`RunId::index`](crate::ids::RunId::index).
#[derive(Debug)]
pub struct Table<T> {
    cells: Vec<Option<T>>,
    len: usize,
    /// The most values that it has had at once, since its cells were made.
    peak: usize,
}

/// An empty table that has grown past this many cells gives its memory back.
pub(crate) const KEPT_CELLS: usize = 1 << 14;

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { cells: Vec::new(), len: 0, peak: 0 }
    }
}

impl<T> Table<T> {
    /// Puts `value` at `index`, and returns what was there.
    #[inline(always)]
    pub fn insert(&mut self, index: usize, value: T) -> Option<T> {
        if index >= self.cells.len() {
            self.cells.resize_with(index + 1, || None);
        }
        let old = self.cells[index].replace(value);
        self.len += usize::from(old.is_none());
        self.peak = self.peak.max(self.len);
        old
    }

    /// Takes the value at `index`.
    #[inline]
    pub fn remove(&mut self, index: usize) -> Option<T> {
        let value = self.cells.get_mut(index)?.take()?;
        self.len -= 1;
        // One that has a value or two at high indices would make all its cells anew for each.
        if self.len == 0 && self.cells.len() > KEPT_CELLS && self.peak > self.cells.len() / 8 {
            *self = Self::default();
        }
        Some(value)
    }

    /// The value at `index`.
    pub fn get(&self, index: usize) -> Option<&T> {
        self.cells.get(index)?.as_ref()
    }

    /// The value at `index`, to change.
    pub fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        self.cells.get_mut(index)?.as_mut()
    }

    /// The values, by index.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.cells.iter().flatten()
    }

    /// The values, each with its index.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> + Clone {
        self.cells.iter().enumerate().filter_map(|(index, cell)| Some((index, cell.as_ref()?)))
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.cells.iter_mut().flatten()
    }

    /// How many values there are.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T> Index<usize> for Table<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect("there is a value at that index")
    }
}

impl<T> IndexMut<usize> for Table<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect("there is a value at that index")
    }
}

/// Hands out dense indices, the last that was given back first.
#[derive(Default)]
pub(crate) struct Indices {
    free: Vec<u32>,
    issued: u32,
}

impl Indices {
    #[inline]
    pub fn take(&mut self) -> usize {
        self.free.pop().unwrap_or_else(|| (self.issued, self.issued += 1).0) as usize
    }

    pub fn take_many(&mut self, count: usize) -> Vec<u32> {
        let mut taken = self.free.split_off(self.free.len().saturating_sub(count));
        taken.resize_with(count, || self.take() as u32);
        taken
    }

    #[inline]
    pub fn give_back(&mut self, index: usize) {
        self.free.push(index as u32);
        if self.free.len() > KEPT_CELLS && self.free.len() == self.issued as usize {
            *self = Self::default();
        }
    }
}

/// Gives back the memory of a slab that a burst of work has left large and empty.
pub(crate) fn release<T>(slab: &mut slab::Slab<T>) {
    if slab.is_empty() && slab.capacity() > KEPT_CELLS {
        *slab = slab::Slab::new();
    }
}

#[test]
fn a_table_counts_its_values_and_shrinks_only_once_a_burst_has_left_it_empty() {
    let mut table = Table::default();
    assert_eq!([table.insert(3, 'a'), table.insert(3, 'b')], [None, Some('a')]);
    table.insert(KEPT_CELLS, 'c');
    assert_eq!((table.remove(KEPT_CELLS), table.remove(4), table.len()), (Some('c'), None, 1));
    assert_eq!(table.remove(3), Some('b'));
    assert!(table.cells.capacity() > KEPT_CELLS);
    (0..KEPT_CELLS).for_each(|index| _ = table.insert(index, 'd'));
    (0..KEPT_CELLS).for_each(|index| _ = table.remove(index));
    assert_eq!(table.cells.capacity(), 0);
}
