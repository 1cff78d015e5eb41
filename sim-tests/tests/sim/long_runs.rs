//! What the environment makes of a test. The ignored ones are run by the others, as processes.

use crate::false_greens::{Misbehave, ignoring, misbehaving};
use crate::kit::{cluster, counted_once, with_failover};
use std::time::Duration;
use tasklane_sim::{Faults, Sim};

struct Ended {
    has_passed: bool,
    out: String,
    err: String,
}

fn run(test: &str, variables: &[(&str, &str)]) -> Ended {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", "--nocapture", &format!("long_runs::{test}")]);
    command.env_clear().envs(variables.iter().copied());
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ended { has_passed: output.status.success(), out, err }
}

fn between(text: &str, from: &str, to: &str) -> String {
    text.split_once(from).and_then(|(_, rest)| rest.split_once(to)).expect(text).0.into()
}

fn saving(sim: Sim) -> Sim {
    sim.save_failures_in(std::env::var("FAILURES").unwrap_or(env!("CARGO_TARGET_TMPDIR").into()))
}

#[test]
#[ignore = "fails on purpose"]
fn failing() {
    saving(counted_once()).faults(Faults::all()).run(|node| {
        println!("a run begins");
        with_failover(node)
    });
}

#[test]
fn a_replay_is_one_run_that_tells_its_story() {
    let folder = tempfile::tempdir().unwrap();
    let replay = |what: &str| {
        let ended = run(
            "failing",
            &[("FAILURES", folder.path().to_str().unwrap()), ("TASKLANE_REPLAY", what)],
        );
        (ended.out.matches("a run begins").count(), ended.err)
    };
    let (_, first) = replay("");
    let story = |text: &str| between(text, "The plan (faults", "The plan is in");
    let (runs, again) = replay(&between(&first, "The plan is in ", ";"));
    assert_eq!((runs, story(&again)), (1, story(&first)));
    // A seed's faults are aimed by one more run.
    let (runs, again) = replay(&between(&first, "TASKLANE_REPLAY=", " "));
    assert!(
        runs == 2 && again.contains("\"counted once\" is broken") && again.lines().count() < 130
    );
    assert!(replay("no such file").1.contains("is no seed and no plan: no such file"));
}

#[test]
#[ignore = "prints its totals"]
fn passing() {
    let log = std::env::var("PROCESSES").ok();
    // A helper must find the second simulation too.
    for _ in 0..2 {
        let log = log.clone();
        let summary = cluster()
            .faults(Faults::all())
            .seeds(0..2)
            .mark("retried", |history| history.tasks()[0].retries > 0)
            .check("notes its process", move |_| {
                log.iter().for_each(|it| {
                    std::fs::write(format!("{it}/{}", std::process::id()), "").unwrap()
                })
            })
            .run(with_failover);
        println!("ran {} seeds", summary.seeds);
    }
}

#[test]
fn a_count_of_seeds_is_run_fresh_and_on_all_cores() {
    let folder = tempfile::tempdir().unwrap();
    let long = || {
        run("passing", &[("TASKLANE_SEEDS", "200"), ("PROCESSES", folder.path().to_str().unwrap())])
    };
    let ended = long();
    assert!(ended.has_passed && ended.err.contains("hit the mark \"retried\""), "{}", ended.err);
    assert_eq!(ended.out.matches("ran 200 seeds").count(), 2);
    let firsts: Vec<_> =
        ended.err.split("seeds from ").skip(1).map(|it| between(it, "", ",")).collect();
    assert_ne!(firsts[0], firsts[1]);
    let has_cores = std::thread::available_parallelism().unwrap().get() > 1;
    assert_eq!(folder.path().read_dir().unwrap().count() > 1, has_cores);
}

#[test]
fn a_long_run_finds_a_failure_and_names_a_seed_that_replays_it() {
    let ended = run("failing", &[("TASKLANE_FOR", "10m")]);
    let again =
        run("failing", &[("TASKLANE_REPLAY", &between(&ended.err, "TASKLANE_REPLAY=", " "))]);
    assert!(!ended.has_passed && again.err.contains("\"counted once\" is broken"), "{}", again.err);
}

#[test]
#[ignore = "fails in a long run"]
fn never_marked() {
    cluster()
        .seeds(0..2)
        .mark("retried", |history| history.tasks()[0].retries > 0)
        .run(with_failover);
}

#[test]
fn a_mark_that_is_never_hit_fails_only_a_long_run() {
    assert!(run("never_marked", &[]).has_passed);
    let ended = run("never_marked", &[("TASKLANE_FOR", "200ms")]);
    assert!(!ended.has_passed && ended.err.contains("marks-are-hit is broken"), "{}", ended.err);
}

#[test]
fn a_variable_that_cannot_be_read_is_named() {
    for name in ["TASKLANE_SEEDS", "TASKLANE_FOR"] {
        let ended = run("never_marked", &[(name, "plenty")]);
        assert!(!ended.has_passed && ended.err.contains(&format!("{name} is \"plenty\"")));
    }
}

#[test]
#[ignore = "ends its process"]
fn spinning() {
    misbehaving().real_time_limit(Duration::from_millis(100)).run(ignoring(Misbehave::LoopForEver));
}

#[test]
fn a_seed_that_never_yields_is_named_as_the_process_ends() {
    let ended = run("spinning", &[]);
    assert!(
        !ended.has_passed && ended.err.contains("TASKLANE_REPLAY=3 cargo test long_runs::spinning")
    );
}
