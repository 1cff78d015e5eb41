//! Finds out that a count from the slots has stopped rising, as when the host's runtime is blocked.

/// `LOOKS` in a row, a heartbeat apart, must find the same count.
#[derive(Default)]
pub(super) struct Stall<const LOOKS: u8> {
    count: Option<u64>,
    looks: u8,
}

impl<const LOOKS: u8> Stall<LOOKS> {
    pub fn is_stalled(&self) -> bool {
        self.looks == LOOKS
    }

    /// Takes the count, or `None` if it has no need to rise. Returns whether it has just stalled, or
    /// just ceased to.
    ///
    /// It counts looks and not time, so that a pause of the whole process is no stall.
    pub fn look(&mut self, count: Option<u64>) -> bool {
        let was_stalled = self.is_stalled();
        let is_same = count.is_some() && count == self.count;
        self.looks = if is_same { LOOKS.min(self.looks + 1) } else { 1 };
        self.count = count;
        was_stalled != self.is_stalled()
    }
}

#[test]
fn a_count_is_stalled_from_its_third_equal_look_to_its_next_change() {
    let mut stall = Stall::<3>::default();
    let looks = [None, None, None, Some(1), Some(2), Some(2), Some(2), Some(2), Some(3)];
    let changes = looks.map(|count| stall.look(count));
    assert_eq!(changes, [false, false, false, false, false, false, true, false, true]);
}
