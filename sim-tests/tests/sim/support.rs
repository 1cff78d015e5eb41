//! Runs a plan on both engines, and asks about what happened.

use std::process::Command;
use std::time::Duration;
use tasklane_sim::{Engine, Failure, FaultPlan, History, Simulator, TaskRecord};

pub const ENGINES: [Engine; 2] = [Engine::Core, Engine::Turmoil];

pub fn plan(text: &str) -> FaultPlan {
    format!("version = 1\n{text}").parse().unwrap_or_else(|error| panic!("{error}"))
}

/// The history of a run that has kept every promise.
pub fn run(engine: Engine, plan: &FaultPlan) -> History {
    let run = Simulator::new(engine).run(plan).unwrap();
    if let Some(failure) = Failure::of(plan.clone(), run.clone()) {
        panic!("on the {engine} engine: {failure}");
    }
    run.history
}

/// Runs a plan under several seeds on each engine. If `check` fails, the test's output ends with
/// the history that it was given.
pub fn each_run(text: &str, mut check: impl FnMut(&History)) {
    struct Shown(History);
    impl Drop for Shown {
        fn drop(&mut self) {
            if std::thread::panicking() {
                self.0.to_string().lines().take(400).for_each(|line| println!("{line}"));
            }
        }
    }
    for (engine, seeds) in [(Engine::Core, 10), (Engine::Turmoil, 2)] {
        (0..seeds).for_each(|seed| check(&Shown(run(engine, &plan(text).with_seed(seed))).0));
    }
}

pub fn all_succeed(history: &History, tasks: usize) -> bool {
    history.tasks().len() == tasks && history.tasks().iter().all(TaskRecord::succeeded)
}

pub fn all_succeed_in_one_run(history: &History, tasks: usize) -> bool {
    all_succeed(history, tasks) && history.tasks().iter().all(|task| task.runs() == 1)
}

/// How often `node` ended a link to `peer`.
pub fn links_ended(history: &History, node: usize, peer: usize) -> usize {
    history.links_between(node, peer).ended
}

pub fn no_link_ended(history: &History) -> bool {
    let nodes = || history.lives().iter().map(|life| life.node);
    nodes().all(|node| nodes().all(|peer| links_ended(history, node, peer) == 0))
}

/// The nodes on which a task's body was entered, in order.
pub fn ran_on(task: &TaskRecord) -> Vec<&str> {
    let runs = task.attempts.iter().filter(|attempt| attempt.entered.is_some());
    runs.map(|attempt| attempt.worker.name()).collect()
}

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn chaos() -> Command {
    Command::new(env!("CARGO_BIN_EXE_chaos"))
}
