//! A random scheduler under which threads are now and then held up, as a system preempts them.
//!
//! With an even choice at each step, all threads keep much the same pace. A result takes a hundred
//! steps, so it would never arrive between two steps of the caller that has just submitted the task.

use crate::Rng;
use shuttle::scheduler::{RandomScheduler, Schedule, Scheduler, Task, TaskId};

/// One step in this many begins a stall.
const STEPS_PER_STALL: usize = 24;
/// A stall lasts for a power of two of steps, up to this power.
const LONGEST: usize = 9;

pub(super) struct Stalls {
    random: RandomScheduler,
    step: u64,
    /// Each stalled thread, and the step at which it may go on.
    stalled: Vec<(TaskId, u64)>,
    /// Apart from `random`'s numbers for the scenario, which a replay must find unchanged.
    rng: Rng,
}

impl Stalls {
    pub fn new(random: RandomScheduler) -> Self {
        Self { random, step: 0, stalled: Vec::new(), rng: Rng::new(0) }
    }
}

impl Scheduler for Stalls {
    fn new_execution(&mut self) -> Option<Schedule> {
        let schedule = self.random.new_execution()?;
        self.rng = Rng::new(schedule.seed);
        self.stalled.clear();
        Some(schedule)
    }

    fn next_task(
        &mut self,
        runnable: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        self.step += 1;
        self.stalled.retain(|(_, end)| *end > self.step);
        if let Some(current) = current
            && self.rng.below(STEPS_PER_STALL) == 0
        {
            self.stalled.push((current, self.step + (1 << self.rng.below(LONGEST + 1))));
        }
        let is_free = |task: &&Task| self.stalled.iter().all(|(id, _)| *id != task.id());
        let free: Vec<_> = runnable.iter().copied().filter(is_free).collect();
        if free.is_empty() {
            // Nobody has anything to do until the first stall ends.
            self.step = self.stalled.iter().map(|(_, end)| *end).min()?;
            return self.next_task(runnable, None, is_yielding);
        }
        self.random.next_task(&free, current, is_yielding)
    }

    fn next_u64(&mut self) -> u64 {
        self.random.next_u64()
    }
}
