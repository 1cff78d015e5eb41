//! How far a `map` reads ahead of its results.

/// The window starts here, plus two for each slot, and widens with each result that is read.
const MIN_WINDOW: usize = 16;
const MAX_WINDOW: usize = 8192;
/// It is narrowed so that its tasks and results come to about this many bytes.
const WINDOW_BYTES: usize = 64 << 20;

/// Counts the tasks that one `map` has taken from its iterator, and the results that were read.
#[derive(Clone, Debug, Default)]
pub struct MapWindow {
    taken: usize,
    read: usize,
    /// Decaying maxima of the sizes of tasks and of results.
    task_size: usize,
    result_size: usize,
}

#[inline]
fn note(typical: &mut usize, size: usize) {
    *typical = size.max(*typical - *typical / 16);
}

impl MapWindow {
    /// Whether another task may be taken, with this many `slots` in view.
    #[inline]
    pub fn has_room(&self, slots: usize) -> bool {
        let (open, busy) = (self.taken - self.read, 2 * slots);
        let light = open.saturating_mul(self.task_size + self.result_size) < WINDOW_BYTES;
        open <= busy || (light && open < busy + (MIN_WINDOW + self.read).min(MAX_WINDOW))
    }

    /// How many tasks have been taken, which is the index of the next.
    #[inline]
    pub fn taken(&self) -> usize {
        self.taken
    }

    /// A task of this many bytes has been taken.
    #[inline]
    pub fn take(&mut self, size: usize) {
        self.taken += 1;
        note(&mut self.task_size, size);
    }

    /// A result of this many bytes has been read.
    #[inline]
    pub fn read(&mut self, size: usize) {
        self.read += 1;
        note(&mut self.result_size, size);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(window: &mut MapWindow, slots: usize, size: usize) -> usize {
        std::iter::from_fn(|| window.has_room(slots).then(|| window.take(size))).count()
    }

    #[test]
    fn the_window_widens_with_slots_and_with_each_result() {
        let mut window = MapWindow::default();
        assert_eq!(fill(&mut window, 2, 1), MIN_WINDOW + 4);
        assert_eq!(fill(&mut window, 12, 1), 20);
        window.read(1);
        assert_eq!(fill(&mut window, 12, 1), 2);
    }

    #[test]
    fn large_tasks_narrow_it_but_keep_every_slot_busy() {
        assert_eq!(fill(&mut MapWindow::default(), 1, WINDOW_BYTES / 8), 8);
        assert_eq!(fill(&mut MapWindow::default(), 10, WINDOW_BYTES), 21);
    }
}
