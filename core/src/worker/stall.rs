//! Finds out that a node's slots start nothing, as when its host's runtime is blocked.

/// How many looks in a row, a heartbeat apart, must find the same.
const LOOKS: u8 = 3;

#[derive(Default)]
pub(super) struct Stall {
    pulls: Option<u64>,
    looks: u8,
}

impl Stall {
    pub fn is_stalled(&self) -> bool {
        self.looks == LOOKS
    }

    /// Takes [`SlotPool::pulls_while_starting`](super::SlotPool::pulls_while_starting). Returns
    /// whether the slots have just stalled, or just ceased to.
    ///
    /// It counts looks and not time, so that a pause of the whole process is no stall.
    pub fn look(&mut self, pulls: Option<u64>) -> bool {
        let was_stalled = self.is_stalled();
        let is_same = pulls.is_some() && pulls == self.pulls;
        self.looks = if is_same { LOOKS.min(self.looks + 1) } else { 1 };
        self.pulls = pulls;
        was_stalled != self.is_stalled()
    }
}

#[test]
fn slots_are_stalled_while_a_runner_is_awaited_and_none_pulls() {
    let mut stall = Stall::default();
    let looks = [None, None, None, Some(1), Some(2), Some(2), Some(2), Some(2), Some(3)];
    let changes = looks.map(|pulls| stall.look(pulls));
    assert_eq!(changes, [false, false, false, false, false, false, true, false, true]);
}
