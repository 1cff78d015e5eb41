//! Days on which nothing crashes. Each run also checks the promises.

use crate::support::*;
use std::time::Duration;
use tasklane_sim::{History, TaskRecord};

fn attempts_on<'a>(tasks: impl IntoIterator<Item = &'a TaskRecord>, node: &str) -> usize {
    let attempts = tasks.into_iter().flat_map(|task| &task.attempts);
    attempts.filter(|it| it.worker.name() == node && it.pulled.is_some()).count()
}

fn failures(history: &History) -> usize {
    history.tasks().iter().filter(|task| !task.succeeded()).count()
}

fn end(history: &History) -> Duration {
    history.tasks().iter().filter_map(|task| task.resolved).max().unwrap()
}

const FOUR_WORKERS: &str =
    "nodes = [{ slots = 0 }, { slots = 2 }, { slots = 2 }, { slots = 2 }, { slots = 2 }]";

#[test]
fn a_failing_node_gets_its_share_under_every_mapping_and_has_it_back_when_it_recovers() {
    for mapping in ["least-loaded", "round-robin", "random", "prefer-nearby"] {
        let plan = format!(
            r#"{FOUR_WORKERS}
            tasks = [
              {{ count = 200, work = "200ms", mapping = "{mapping}" }},
              {{ count = 200, work = "200ms", mapping = "{mapping}", at = "10s" }},
            ]
            faults = [{{ fault = {{ failing = "n1" }}, for = "9s" }}]"#
        );
        each_run(&plan, |history| {
            assert!((1..=80).contains(&failures(history)), "{mapping}: {}", failures(history));
            assert!(attempts_on(&history.tasks()[200..], "n1") >= 45, "{mapping}");
        });
    }
}

#[test]
fn tasks_that_fail_everywhere_get_no_node_shunned() {
    for failover in ["", "failover = { random-node = 2 }"] {
        let plan = format!(
            r#"{FOUR_WORKERS}
            tasks = [
              {{ count = 80, work = "200ms", at = "1s" }},
              {{ count = 200, ends = "error", {failover} }},
            ]"#
        );
        each_run(&plan.replace(",  }", " }"), |history| {
            assert!(end(history) < Duration::from_millis(3500), "{:?}", end(history));
        });
    }
}

#[test]
fn one_retry_gets_each_kind_of_work_past_a_sick_node() {
    let kinds = [
        "count = 20",
        "count = 4, keys = 6",
        "job = { splits = 12, keys = 6 }",
        "count = 3, aggregator = { producers = 1, records = 3 }",
    ];
    for (kind, fault) in kinds.into_iter().flat_map(|it| [(it, "failing"), (it, "other-build")]) {
        let plan = format!(
            r#"{FOUR_WORKERS}
            tasks = [{{ {kind}, at = "10ms", work = "20ms", failover = {{ random-node = 1 }} }}]
            faults = [{{ fault = {{ {fault} = "n1" }} }}]"#
        );
        each_run(&plan, |history| {
            // A plan's producers have a policy of their own.
            let planned = history.tasks().iter().filter(|task| task.name != "producer");
            assert!(planned.into_iter().all(TaskRecord::succeeded), "{kind}, {fault}");
        });
    }
}

#[test]
fn a_retried_tree_keeps_off_the_thief_that_failed_it() {
    let faults = [
        r#"{ fault = { failing = "n1" } }"#,
        r#"{ fault = { other-build = "n1" } }"#,
        r#"{ fault = { hanging = "n1" }, for = "60s" }"#,
    ];
    for fault in faults {
        let plan = format!(
            r#"{FOUR_WORKERS}
            tasks = [{{ tree = {{ leaves = 64 }}, at = "10ms", work = "50ms", attempt_timeout = "5s", failover = {{ random-node = 3 }} }}]
            faults = [{fault}]"#
        );
        each_run(&plan, |history| assert!(history.tasks()[0].succeeded(), "{fault}"));
    }
}

#[test]
fn a_task_that_kills_its_hosts_fails_none_of_500_others() {
    let workers = ["{ slots = 16 }"; 7].join(", ");
    for retries in [2, 3, 5] {
        let plan = format!(
            r#"nodes = [{{ slots = 0 }}, {workers}]
            tasks = [
              {{ work = "50ms", ends = "crash", failover = {{ remap = {retries} }} }},
              {{ count = 500, work = "300ms", failover = {{ remap = {retries} }} }},
            ]"#
        );
        each_run(&plan, |history| {
            assert!(!history.tasks()[0].succeeded());
            assert_eq!(failures(history), 1);
        });
    }
}

#[test]
fn tasks_that_have_lost_two_nodes_still_run_many_at_a_time() {
    let plan = r#"
        nodes = [{ slots = 0 }, { slots = 32 }, { slots = 32 }]
        tasks = [{ count = 32, at = "10ms", work = "1s", failover = { remap = 3 } }]
        faults = [
          { after = "250ms", fault = { crash = "n1" }, for = "100ms" },
          { after = "500ms", fault = { restart = "n2" } },
        ]"#;
    each_run(plan, |history| {
        assert!(history.tasks().iter().filter(|task| task.retries == 2).count() >= 16);
        assert!(all_succeed(history, 32) && end(history) < Duration::from_secs(3));
    });
}

#[test]
fn what_a_wedged_node_never_began_moves_without_failover_or_stealing() {
    let plan = r#"
        nodes = [{ slots = 0, no_stealing = true }, { slots = 8 }, { slots = 8 }]
        tasks = [{ count = 40, at = "10ms", every = "100ms", work = "5ms" }]
        faults = [{ fault = { wedged = "n1" }, for = "60s" }]"#;
    each_run(plan, |history| {
        assert!(all_succeed_in_one_run(history, 40) && end(history) < Duration::from_secs(5));
        let last = &history.tasks()[30..];
        assert!(last.iter().all(|task| task.attempts.len() == 1), "it is passed over by then");
    });
}

#[test]
fn slots_are_not_overdrawn_while_children_hold_them() {
    let plan = r#"
        nodes = [{ slots = 2 }]
        tasks = [{ children = 6, child_work = "20s" }]"#;
    each_run(plan, |history| assert!(end(history) >= Duration::from_secs(60)));
}

#[test]
fn an_urgent_parents_children_take_its_slot_and_not_a_place_behind_a_batch() {
    let plan = format!(
        r#"{FOUR_WORKERS}
        tasks = [
          {{ count = 60, work = "900ms" }},
          {{ at = "100ms", priority = 9, children = 1, prelude = 9 }},
        ]"#
    );
    each_run(&plan, |history| {
        let urgent = history.tasks()[60].attempts.last().unwrap();
        assert!(urgent.exited.unwrap() - urgent.entered.unwrap() < Duration::from_millis(500));
    });
}

#[test]
fn forks_that_a_wedged_node_has_stolen_go_back_to_their_parent() {
    let plan = format!(
        r#"{FOUR_WORKERS}
        tasks = [{{ tree = {{ leaves = 64 }}, at = "10ms", work = "10ms" }}]
        faults = [{{ fault = {{ wedged = "n1" }}, for = "60s" }}]"#
    );
    each_run(&plan, |history| assert!(end(history) < Duration::from_secs(5)));
}
