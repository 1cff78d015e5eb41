//! The plans under `plans/`: those of releases, of bugs that were found, and of bugs that can be planted.

use crate::support::*;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use strum::VariantArray;
use tasklane_sim::{Bug, Engine, FaultPlan, Promise, Simulator};
use tasklane_sim_tests::{caught_by, engine_for};

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("plans").join(name)
}

/// Any change to the code shifts a seed's races, so a plan is also run under the next few.
fn with_seeds(plan: &FaultPlan, count: u64) -> impl Iterator<Item = FaultPlan> {
    (0..count).map(|step| plan.clone().with_seed(plan.seed() + step))
}

#[test]
fn the_plans_of_mended_bugs_keep_every_promise() {
    let files: Vec<_> = folder("regressions").read_dir().unwrap().map(Result::unwrap).collect();
    assert!(!files.is_empty());
    for file in files {
        println!("{}", file.path().display());
        for plan in with_seeds(&FaultPlan::load(file.path()).unwrap(), 8) {
            ENGINES.into_iter().for_each(|engine| drop(run(engine, &plan)));
        }
    }
}

/// It has every field and every kind of fault. Its file never changes.
#[test]
fn a_released_plan_opens_whole_and_runs() {
    let path = folder("released").join("0.1.0.toml");
    let plan = FaultPlan::load(&path).unwrap();
    assert!(plan.to_string().lines().eq(std::fs::read_to_string(path).unwrap().lines()), "{plan}");
    assert_eq!(plan.faults().map(|fault| fault.kind()).collect::<BTreeSet<_>>().len(), 15);
    ENGINES.into_iter().for_each(|engine| drop(run(engine, &plan)));
}

#[test]
fn each_planted_bug_breaks_its_promise_under_a_plan_that_passes_without_it() {
    for &bug in Bug::VARIANTS {
        let saved = FaultPlan::load(folder("planted").join(format!("{bug}.toml"))).unwrap();
        let engine = engine_for(bug).unwrap_or(Engine::Core);
        let breaks = |plan: &FaultPlan| {
            let violation = Simulator::new(engine).plant(bug).run(plan).unwrap().violation;
            violation.is_some_and(|it| it.promise == caught_by(bug).name())
        };
        let plan = with_seeds(&saved, 64).find(breaks);
        let plan = plan.unwrap_or_else(|| panic!("{bug} is not caught by {}", caught_by(bug)));
        assert!(plan.faults().len() <= 5, "{bug}");
        run(engine, &plan);
    }
}

/// A keyed task's predicate is asked at two steps of a placement, and the bug must mislead both.
#[test]
fn an_ignored_predicate_is_reported_and_does_not_hang_the_run() {
    let plan = plan(
        r#"
        nodes = [{ slots = 1 }, { slots = 1, labelled = true }]
        tasks = [{ work = "2s", keys = 1, filter = "labelled", failover = { remap = 1 } }]
        faults = [{ on = "started", fault = { crash = "worker" } }]
        "#,
    );
    let (done, ended) = mpsc::channel();
    std::thread::spawn(move || {
        let run = Simulator::new(Engine::Core).plant(Bug::RetryIgnoresFilter).run(&plan);
        let _ = done.send(run.unwrap().violation);
    });
    let violation = ended.recv_timeout(Duration::from_secs(60)).expect("the run ends");
    assert_eq!(violation.unwrap().promise, "placement-holds");
}

#[test]
fn every_promise_has_a_planted_bug() {
    let caught: BTreeSet<_> = Bug::VARIANTS.iter().map(|bug| caught_by(*bug)).collect();
    assert_eq!(caught, Promise::ALL.iter().copied().collect());
}
