//! Runs a scenario under many seeded schedules.

use super::stalls::Stalls;
use crate::sync::controlled::{switch, time};
use shuttle::scheduler::{PctScheduler, RandomScheduler, Schedule, Scheduler, Task, TaskId};
use shuttle::{Config, MaxSteps, Runner};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Shuttle's schedulers take `SHUTTLE_RANDOM_SEED` instead, if that is set.
const SEED: u64 = 1;
/// For each scenario and strategy, unless `TASKLANE_SCHEDULES` says otherwise.
const SCHEDULES: usize = 100;
/// Far above what any scenario needs, so only threads that wake each other for ever reach it.
const MAX_STEPS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub(super) enum Strategy {
    /// Any thread at each step, but for those that [`Stalls`] holds up.
    Random,
    /// The first thread by priority, with fewer than `depth` changes of priority. It finds races in
    /// which one thread stands still for long.
    Pct { depth: usize },
}

pub(super) const STRATEGIES: [Strategy; 3] =
    [Strategy::Random, Strategy::Pct { depth: 3 }, Strategy::Pct { depth: 12 }];

/// Runs `scenario` under each strategy. Returns all that it returned, so that a test can check that
/// its race went each way.
pub(super) fn explore<T: Ord + Send + 'static>(scenario: fn() -> T) -> BTreeSet<T> {
    let schedules = std::env::var("TASKLANE_SCHEDULES")
        .map_or(SCHEDULES, |count| count.parse().expect("TASKLANE_SCHEDULES is a number"));
    let endings = Arc::new(Mutex::new(BTreeSet::new()));
    for strategy in STRATEGIES {
        let endings = endings.clone();
        search(strategy, schedules, move || {
            let ending = scenario();
            endings.lock().unwrap().insert(ending);
        });
    }
    std::mem::take(&mut endings.lock().unwrap())
}

/// Panics at the first schedule in which a thread panics or never ends.
pub(super) fn search(
    strategy: Strategy,
    schedules: usize,
    scenario: impl Fn() + Send + Sync + 'static,
) {
    let scheduler: Box<dyn Scheduler> = match strategy {
        Strategy::Random => Box::new(Stalls::new(RandomScheduler::new_from_seed(SEED, schedules))),
        Strategy::Pct { depth } => Box::new(PctScheduler::new_from_seed(SEED, depth, schedules)),
    };
    let mut config = Config::new();
    config.max_steps = MaxSteps::FailAfter(MAX_STEPS);
    // The warning is that shuttle takes every atomic ordering for `SeqCst`.
    config.silence_warnings = true;
    Runner::new(SettlerLast(scheduler), config).run(move || {
        time::restart();
        SETTLER.set(None);
        scenario();
    });
}

thread_local! {
    /// The thread that is in [`settle`].
    static SETTLER: Cell<Option<TaskId>> = const { Cell::new(None) };
}

/// Returns once every other thread sleeps or has ended.
pub(super) fn settle() {
    assert_eq!(SETTLER.replace(Some(shuttle::current::me())), None, "two threads settle at once");
    switch();
    SETTLER.set(None);
}

/// Fires one timer after another, each once all threads sleep, until `is_done`. It is for the waits
/// in which the node relies on a timer by design.
#[track_caller]
pub(super) fn pass_time_until(limit: Duration, is_done: impl Fn() -> bool) {
    settle();
    let end = time::now() + limit;
    while !is_done() {
        let next = time::next_deadline().filter(|deadline| *deadline <= end);
        time::advance_to(next.expect("all threads sleep, and no timer is due within the limit"));
        settle();
    }
}

/// Leaves every choice to another scheduler, but hides the settler from it while others can run.
struct SettlerLast(Box<dyn Scheduler>);

impl Scheduler for SettlerLast {
    fn new_execution(&mut self) -> Option<Schedule> {
        self.0.new_execution()
    }

    fn next_task(
        &mut self,
        runnable: &[&Task],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let Some(settler) = SETTLER.get().filter(|_| runnable.len() > 1) else {
            return self.0.next_task(runnable, current, is_yielding);
        };
        let others: Vec<_> = runnable.iter().copied().filter(|it| it.id() != settler).collect();
        self.0.next_task(&others, current, is_yielding)
    }

    fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }
}
