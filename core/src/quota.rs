//! The gate in front of an owner, which bounds all that it holds for its tasks.

use crate::outcome::Limit;
use crate::settings::Settings;

/// Who asks for room.
#[derive(Clone, Copy, Debug)]
pub enum Submitter {
    /// A call that never waits.
    Single,
    /// A `map` outside any task.
    Map,
    /// A `map` within a task.
    NestedMap {
        /// How many of its tasks the quota counts.
        open: usize,
    },
}

/// The quota's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// The task is counted.
    Admitted,
    /// Ask again after a release.
    Wait,
    /// The task fails.
    Refused(Limit),
}

/// Counts tasks from their submission until their results are read.
///
/// It stands apart from [`Core`](crate::node::Core) so that a driver can ask it on the caller's thread,
/// before anything is queued.
#[derive(Debug)]
pub struct Quota {
    max_tasks: usize,
    max_bytes: usize,
    tasks: usize,
    bytes: usize,
}

impl Quota {
    /// An unused quota with the limits of `settings`.
    pub fn new(settings: &Settings) -> Self {
        let (max_tasks, max_bytes) = (settings.max_tasks, settings.max_task_bytes);
        Self { max_tasks, max_bytes, tasks: 0, bytes: 0 }
    }

    /// Counts in one task of `bytes`, if it fits.
    #[inline]
    pub fn admit(&mut self, bytes: usize, submitter: Submitter) -> Admission {
        let limit = if self.tasks >= self.max_tasks {
            Limit::Tasks(self.max_tasks)
        } else if self.bytes + bytes > self.max_bytes {
            Limit::TaskBytes(self.max_bytes)
        } else {
            self.charge(1, bytes);
            return Admission::Admitted;
        };
        let may_wait = match submitter {
            Submitter::Single => false,
            Submitter::Map => true,
            // A task that waited for others' room might wait for its own parent's.
            Submitter::NestedMap { open } => open > 0,
        };
        let could_fit = bytes <= self.max_bytes || matches!(limit, Limit::Tasks(_));
        if may_wait && could_fit { Admission::Wait } else { Admission::Refused(limit) }
    }

    /// Whether it counts nothing.
    pub fn is_unused(&self) -> bool {
        (self.tasks, self.bytes) == (0, 0)
    }

    /// Counts in what admitted tasks have brought with them: parts, checkpoints and results.
    /// These are never refused, since that would lose accepted work.
    pub fn charge(&mut self, tasks: usize, bytes: usize) {
        self.tasks += tasks;
        self.bytes += bytes;
    }

    /// Counts out what was admitted or charged.
    pub fn release(&mut self, tasks: usize, bytes: usize) {
        self.tasks -= tasks;
        self.bytes -= bytes;
    }
}

#[test]
fn only_a_map_waits_and_only_for_room_that_must_come() {
    let mut quota = Quota::new(&Settings { max_task_bytes: 10, ..Settings::default() });
    let refused = Admission::Refused(Limit::TaskBytes(10));
    assert_eq!(quota.admit(6, Submitter::Single), Admission::Admitted);
    assert_eq!(quota.admit(6, Submitter::Single), refused);
    assert_eq!(quota.admit(6, Submitter::Map), Admission::Wait);
    assert_eq!(quota.admit(11, Submitter::Map), refused);
    assert_eq!(quota.admit(6, Submitter::NestedMap { open: 0 }), refused);
    assert_eq!(quota.admit(6, Submitter::NestedMap { open: 1 }), Admission::Wait);
    quota.release(1, 6);
    assert!(quota.is_unused());
}
