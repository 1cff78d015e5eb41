//! The gate in front of an owner, which bounds all that it holds for its tasks.

use crate::outcome::Limit;
use crate::settings::Settings;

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

    /// Counts in one task of `bytes`.
    ///
    /// # Errors
    /// The limit that the task would pass. Nothing is counted then.
    pub fn admit(&mut self, bytes: usize) -> Result<(), Limit> {
        if self.tasks >= self.max_tasks {
            return Err(Limit::Tasks(self.max_tasks));
        }
        if self.bytes + bytes > self.max_bytes {
            return Err(Limit::TaskBytes(self.max_bytes));
        }
        self.charge(1, bytes);
        Ok(())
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
