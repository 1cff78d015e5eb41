//! Links that are opened, cut, slowed and lost, and what becomes of their tasks.

use crate::support::*;
use tasklane::{Cause, Started};
use tasklane_sim::Mark;

#[test]
fn simultaneous_dials_with_work_sent_at_once_fail_nothing() {
    let plan = r#"
        latency = "20ms"
        nodes = [{ slots = 0 }, { slots = 1 }, { slots = 1 }]
        tasks = [
          { owner = "n1", count = 5, at = "20ms", filter = "different-machine" },
          { owner = "n2", count = 5, at = "20ms", filter = "different-machine" },
        ]
        faults = [{ fault = { join = "n1" } }, { fault = { join = "n2" } }]"#;
    each_run(plan, |history| {
        assert!(all_succeed_in_one_run(history, 10) && no_link_ended(history))
    });
}

#[test]
fn a_restart_resolves_the_old_nodes_tasks_without_waiting_for_the_timeout() {
    for fault in [r#"{ restart = "n1" }"#, r#"{ power-loss = "n1" }, for = "500ms""#] {
        let plan = format!(
            r#"nodes = [{{ slots = 0 }}, {{ slots = 1 }}]
            tasks = [{{ count = 2, work = "1m" }}]
            faults = [{{ after = "100ms", fault = {fault} }}]"#
        );
        each_run(&plan, |history| {
            let [_, old, new] = history.lives() else { panic!("n1 has two lives") };
            assert_eq!(old.member.address(), new.member.address());
            assert_ne!(old.member, new.member);
            for task in history.tasks() {
                assert_eq!(task.cause(), Some(&Cause::NodeLost(old.member.clone())));
                assert!(task.resolved < Some(ms(2000)), "the failure timeout is 5 s");
            }
        });
    }
}

#[test]
fn a_worker_that_cannot_be_heard_starts_no_old_attempt_and_both_sides_link_anew() {
    let plan = r#"
        failure_timeout = "2s"
        nodes = [{ slots = 0 }, { slots = 1 }, { slots = 2 }]
        tasks = [{ count = 2, work = "3s", failover = { remap = 1 } }]
        faults = [
          { after = "100ms", fault = { cut = { from = "n1", to = "n0" } }, for = "6s" },
          { after = "200ms", fault = { join = "n2" } },
        ]"#;
    each_run(plan, |history| {
        assert!(all_succeed(history, 2));
        let [running, queued] = history.tasks() else { unreachable!() };
        assert_eq!(queued.attempts[0].worker.name(), "n1");
        assert_eq!((ran_on(running), ran_on(queued)), (vec!["n1", "n2"], vec!["n2"]));
        assert_eq!((links_ended(history, 0, 1), links_ended(history, 1, 0)), (1, 1));
        assert_eq!(history.links_between(0, 1).opened, 2);
    });
}

#[test]
fn a_worker_stopped_for_ten_timeouts_starts_nothing_from_its_queue_and_rejoins() {
    let plan = r#"
        failure_timeout = "1s"
        nodes = [{ slots = 0 }, { slots = 8 }]
        tasks = [{ count = 10, work = "500ms" }, { at = "13s" }]
        faults = [{ after = "100ms", fault = { pause = "n1" }, for = "10s" }]"#;
    each_run(plan, |history| {
        let (queued, later) = (&history.tasks()[8..10], &history.tasks()[10]);
        assert!(queued.iter().all(|task| task.attempts.len() == 1 && task.runs() == 0));
        assert!(later.succeeded());
    });
}

#[test]
fn fifty_splits_and_heals_resolve_every_task_and_leave_nothing() {
    let tasks = (0..5).map(|node| {
        format!(
            r#"{{ owner = "n{node}", count = 100, every = "2s", work = "900ms", mapping = "random", failover = {{ remap = {} }} }},"#,
            node % 2
        )
    });
    let faults = (0..50).map(|split| {
        let at = 300 + 4000 * split;
        format!(
            r#"{{ after = "{at}ms", fault = {{ partition = ["n3", "n4"] }}, for = "1500ms" }},"#
        )
    });
    let plan = plan(&format!(
        "failure_timeout = \"1s\"\nnodes = [{}]\ntasks = [{}]\nfaults = [{}]",
        "{ slots = 2 },".repeat(5),
        tasks.collect::<String>(),
        faults.collect::<String>()
    ));
    for engine in ENGINES {
        // The run itself checks that each task ends once, and that all tables end empty.
        let history = run(engine, &plan);
        assert_eq!(history.tasks().iter().filter(|task| task.resolved.is_some()).count(), 500);
        assert_eq!((links_ended(&history, 0, 4), links_ended(&history, 3, 2)), (50, 50));
        assert!(history.hits(Mark::OrphanStopped) + history.hits(Mark::LinkTimedOut) >= 300);
        assert!(history.tasks().iter().any(|task| task.retries > 0));
    }
}

fn killed_mid_run(failover: &str) -> String {
    format!(
        r#"nodes = [{{ slots = 0 }}, {{ slots = 1 }}, {{ slots = 1 }}]
        tasks = [{{ work = "1s", failover = {failover} }}]
        faults = [{{ on = "started", fault = {{ crash = "worker" }} }}]"#
    )
}

#[test]
fn a_kill_reaches_the_caller_by_default_and_names_the_node() {
    each_run(&killed_mid_run(r#""never""#), |history| {
        let task = &history.tasks()[0];
        assert_eq!(task.cause(), Some(&Cause::NodeLost(task.attempts[0].worker.clone())));
        assert_eq!((task.started(), task.runs()), (Some(Started::Maybe), 1));
    });
}

#[test]
fn a_kill_is_hidden_by_one_retry_on_another_node() {
    each_run(&killed_mid_run("{ remap = 1 }"), |history| {
        let nodes = ran_on(&history.tasks()[0]);
        assert!(all_succeed(history, 1) && nodes.len() == 2 && nodes[0] != nodes[1]);
    });
}

#[test]
fn a_result_that_has_arrived_is_not_computed_again() {
    let plan = r#"
        nodes = [{ slots = 0 }, { slots = 1 }, { slots = 1 }]
        tasks = [{ work = "1s", failover = { remap = 3 } }]
        faults = [{ on = "finished", after = "30ms", fault = { crash = "worker" } }]"#;
    each_run(plan, |history| {
        assert_eq!(history.faults().len(), 1);
        assert!(all_succeed_in_one_run(history, 1));
    });
}

#[test]
fn a_payload_of_ten_timeouts_arrives_through_resets_and_delays_no_cancel() {
    let resets = (1..6)
        .map(|it| format!(r#"{{ after = "{}s", fault = {{ reset = ["n0", "n1"] }} }},"#, 3 * it));
    for resets in [String::new(), resets.collect()] {
        let plan = format!(
            r#"failure_timeout = "1s"
            nodes = [{{ slots = 0 }}, {{ slots = 2 }}]
            tasks = [{{ ends = "hang", cancel_after = "2s" }}, {{ at = "100ms", size = 1000000 }}]
            faults = [{{ fault = {{ slow = {{ between = ["n0", "n1"], bytes_per_second = 100000 }} }} }}, {resets}]"#
        );
        each_run(&plan, |history| {
            let [cancelled, large] = history.tasks() else { unreachable!() };
            assert!(no_link_ended(history) && large.succeeded() && large.attempts.len() == 1);
            assert!((ms(9_500)..ms(20_000)).contains(&large.resolved.unwrap()));
            assert!(cancelled.attempts[0].exited.unwrap() < ms(2_400));
        });
    }
}

#[test]
fn a_short_one_way_cut_of_a_node_that_only_dials_is_free() {
    let plan = r#"
        nodes = [{ slots = 0 }, { slots = 1, dial_only = true }]
        tasks = [{ work = "8s" }]
        faults = [{ after = "1s", fault = { cut = { from = "n1", to = "n0" } }, for = "2490ms" }]"#;
    each_run(plan, |history| {
        assert!(all_succeed_in_one_run(history, 1) && no_link_ended(history));
        assert!(history.hits(Mark::LinkResumed) > 0);
    });
}
