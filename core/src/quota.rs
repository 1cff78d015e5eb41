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
    /// The part of `bytes` that is results.
    unread: usize,
    is_congested: bool,
    /// The number of the latest round of congestion, and the unread bytes at which the next begins.
    round: u64,
    next_round_at: usize,
}

impl Quota {
    /// An unused quota with the limits of `settings`.
    pub fn new(settings: &Settings) -> Self {
        let (max_tasks, max_bytes) = (settings.max_tasks, settings.max_task_bytes);
        Self {
            max_tasks,
            max_bytes,
            tasks: 0,
            bytes: 0,
            unread: 0,
            is_congested: false,
            round: 0,
            next_round_at: max_bytes / 2,
        }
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

    /// What counts against `max_task_bytes`.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether it counts nothing.
    pub fn is_unused(&self) -> bool {
        (self.tasks, self.bytes) == (0, 0)
    }

    /// Counts in what admitted tasks have brought with them: parts and checkpoints.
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

    /// Counts in results, which are never refused either.
    #[inline]
    pub fn charge_results(&mut self, bytes: usize) {
        self.charge(0, bytes);
        self.unread += bytes;
        if self.unread > self.next_round_at {
            (self.is_congested, self.round) = (true, self.round + 1);
            self.next_round_at = self.unread + self.max_bytes / 8;
        }
    }

    /// Counts out tasks whose results, of this many bytes, have been read or dropped.
    #[inline]
    pub fn release_results(&mut self, tasks: usize, bytes: usize) {
        self.release(tasks, bytes);
        self.unread -= bytes;
        self.is_congested &= self.unread > self.max_bytes / 4;
        let lower = self.next_round_at.min(self.unread + self.max_bytes / 8);
        self.next_round_at = lower.max(self.max_bytes / 2);
    }

    /// Not 0 while so many results are unread that only the tasks which are awaited are to run. That
    /// begins at half of the bytes, which leaves room for results on their way and for new tasks.
    ///
    /// It changes whenever the results have grown further. Their readers are then slower than they
    /// seemed, and must say again what they wait for.
    #[inline]
    pub fn congestion(&self) -> u64 {
        if self.is_congested { self.round } else { 0 }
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

#[test]
fn only_results_congest_it_from_half_of_its_bytes_down_to_a_quarter() {
    let mut quota = Quota::new(&Settings { max_task_bytes: 100, ..Settings::default() });
    quota.admit(90, Submitter::Single);
    let mut after = |charged, released| {
        quota.charge_results(charged);
        quota.release_results(0, released);
        quota.congestion()
    };
    assert_eq!([after(50, 0), after(1, 0), after(12, 0), after(1, 0)], [0, 1, 1, 2]);
    assert_eq!([after(0, 38), after(0, 1), after(26, 0)], [2, 0, 3]);
}
