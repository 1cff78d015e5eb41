//! A table indexed by small numbers that someone else hands out.

/// Values under dense indices such as [`RunId::index`](crate::ids::RunId::index).
#[derive(Debug)]
pub struct Table<T> {
    cells: Vec<Option<T>>,
    len: usize,
}

/// An empty table that has grown past this many cells gives its memory back.
pub(crate) const KEPT_CELLS: usize = 1 << 14;

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { cells: Vec::new(), len: 0 }
    }
}

impl<T> Table<T> {
    /// Puts `value` at `index`, and returns what was there.
    pub fn insert(&mut self, index: usize, value: T) -> Option<T> {
        if index >= self.cells.len() {
            self.cells.resize_with(index + 1, || None);
        }
        let old = self.cells[index].replace(value);
        self.len += usize::from(old.is_none());
        old
    }

    /// Takes the value at `index`.
    pub fn remove(&mut self, index: usize) -> Option<T> {
        let value = self.cells.get_mut(index)?.take()?;
        self.len -= 1;
        if self.len == 0 && self.cells.len() > KEPT_CELLS {
            self.cells = Vec::new();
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

/// Gives back the memory of a slab that a burst of work has left large and empty.
pub(crate) fn release<T>(slab: &mut slab::Slab<T>) {
    if slab.is_empty() && slab.capacity() > KEPT_CELLS {
        *slab = slab::Slab::new();
    }
}

#[test]
fn a_table_counts_its_values_and_shrinks_only_when_empty() {
    let mut table = Table::default();
    assert_eq!([table.insert(3, 'a'), table.insert(3, 'b')], [None, Some('a')]);
    table.insert(KEPT_CELLS, 'c');
    assert_eq!((table.remove(KEPT_CELLS), table.remove(4), table.len()), (Some('c'), None, 1));
    assert_eq!(table.remove(3), Some('b'));
    assert_eq!(table.cells.capacity(), 0);
}
