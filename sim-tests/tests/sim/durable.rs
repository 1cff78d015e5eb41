//! Durable tasks and schedules on the faults that users of job queues report.

use crate::support::{each_run, ms, plan};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::sync::Mutex;
use std::time::Duration;
use tasklane::durable::{List, ResultError, State};
use tasklane::{Context, Node, NodeBuilder, Task, TaskError};
use tasklane_sim::{Fault, FaultPlan, Faults, History, Sim, When, Who};
use tasklane_store::Schedule;
use tokio::time::sleep;

type Ended = Result<(), Box<dyn Error>>;

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// The id of each body that began, and of each that did all its work.
#[derive(Default)]
struct Log {
    began: Mutex<Vec<String>>,
    finished: Mutex<Vec<String>>,
}

/// It takes so many milliseconds.
#[derive(Serialize, Deserialize)]
struct Work(u64);

impl Task for Work {
    const NAME: &'static str = "work";
    type Output = String;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<String, TaskError> {
        let (log, id) = (cx.state::<Log>()?, cx.durable_id().unwrap_or_default());
        log.began.lock().unwrap().push(id.into());
        cx.progress(1, 2);
        sleep(ms(self.0)).await;
        log.finished.lock().unwrap().push(id.into());
        Ok(cx.node().name().into())
    }
}

fn cluster_of(count: usize, describe: fn(NodeBuilder) -> NodeBuilder) -> Sim {
    Sim::new()
        .world(Log::default)
        .store()
        .seeds(0..3)
        .nodes(count, move |node| describe(node.register::<Work>()))
}

fn cluster(count: usize) -> Sim {
    cluster_of(count, |node| node)
}

fn at(millis: u64, fault: Fault) -> FaultPlan {
    FaultPlan::new().on(When::at(ms(millis)), fault)
}

/// When each body was entered.
fn starts(history: &History) -> Vec<Duration> {
    history
        .tasks()
        .iter()
        .flat_map(|task| &task.attempts)
        .filter_map(|attempt| attempt.entered)
        .collect()
}

fn began(node: &Node, prefix: &str) -> usize {
    node.state::<Log>()
        .unwrap()
        .began
        .lock()
        .unwrap()
        .iter()
        .filter(|id| id.starts_with(prefix))
        .count()
}

async fn run_one(node: Node, millis: u64) -> Ended {
    let id = node.durable().submit(Work(millis)).await?;
    Ok(node.durable().result::<Work>(&id).await.map(drop)?)
}

fn runs_once(sim: Sim) -> Sim {
    sim.check("it runs once", |history| assert_eq!(starts(history).len(), 1))
}

#[test]
fn a_task_is_not_stuck_after_its_claimant_or_its_worker_has_crashed() {
    for who in [Who::Owner, Who::Worker] {
        cluster(3)
            .faults(FaultPlan::new().on(When::started::<Work>(1), Fault::crash(who)))
            .check("it starts again at once", |history| {
                let [first, second] = starts(history)[..] else { panic!("{history}") };
                assert!(second - first < ms(500));
            })
            .run(|node| run_one(node, 5000));
    }
}

#[test]
fn a_restart_under_the_same_name_strands_no_task() {
    cluster(1)
        .faults(at(1000, Fault::restart(Who::Node(1))))
        .check("it starts again after a lease", |history| assert!(starts(history)[1] < secs(15)))
        .run(|node| run_one(node, 5000));
}

#[test]
fn the_tasks_of_a_node_that_has_been_dead_for_longer_than_any_retention_are_rescued() {
    cluster_of(1, |node| node.retention(secs(5)).failed_retention(secs(5)))
        .faults(at(1000, Fault::power_loss(Who::Node(1)).lasting(secs(120))))
        .run(|node| run_one(node, 5000));
}

#[test]
fn a_long_task_is_started_once_whatever_happens_to_the_database() {
    let faults = at(5000, Fault::store_outage().lasting(secs(100)))
        .on(When::at(secs(110)), Fault::store_clock_ahead(secs(86_400)).lasting(secs(30)))
        .on(When::at(secs(150)), Fault::store_outage().lasting(secs(60)));
    runs_once(cluster(3)).seeds(0..1).faults(faults).run(|node| run_one(node, 180_000));
}

#[test]
fn a_linked_claimant_that_has_lost_the_store_records_its_result_later_or_hands_over() {
    let cut = |lasting| {
        let fault = r#"{ store = { trouble = "down", node = "owner" } }"#;
        plan(&format!(r#"faults = [{{ on = "started", fault = {fault}, for = "{lasting}s" }}]"#))
    };
    runs_once(cluster(2)).faults(cut(20)).run(|node| run_one(node, 5000));
    cluster(2)
        .seeds(0..1)
        .faults(cut(100))
        .check("it is handed over after six leases", |history| {
            let starts = starts(history);
            let is_late = matches!(starts[..], [_, it] if (secs(59)..secs(65)).contains(&it));
            assert!(is_late || history.faults().is_empty(), "{starts:?}");
        })
        .run(|node| run_one(node, 70_000));
}

#[test]
fn a_node_that_starts_takes_nothing_from_one_that_works() {
    let alone = at(1000, Fault::join(2)).on(When::at(ms(1000)), Fault::partition([Who::Node(2)]));
    for faults in [at(1000, Fault::join(2)), alone] {
        runs_once(cluster(2)).faults(faults).run(|node| run_one(node, 30_000));
    }
}

/// Each replica declares the schedule as it starts.
fn replicas(interval: Duration) -> Sim {
    let main = move |node: Node, host: tasklane_sim::Host| async move {
        let _may_fail = node
            .durable()
            .schedule("tick", Schedule::every(interval).overlapping(), Work(10))
            .await;
        host.shutdown().await;
        node.leave(secs(5)).await;
        Ok(())
    };
    Sim::new().world(Log::default).store().seeds(0..3).service(
        3,
        |node| node.register::<Work>(),
        main,
    )
}

#[test]
fn replicas_that_cannot_see_each_other_fire_each_tick_once() {
    replicas(secs(1)).faults(at(0, Fault::partition([Who::Node(1)]))).run(|node| async move {
        sleep(ms(20_500)).await;
        let ticks = node.durable().list(List::new()).await?.len();
        assert!(
            (20..=21).contains(&ticks) && began(&node, "tick@").abs_diff(ticks) <= 1,
            "{ticks}"
        );
        Ok(())
    });
}

#[test]
fn restarts_that_come_more_often_than_its_ticks_do_not_reset_a_schedule() {
    let restarts = (1..10).fold(FaultPlan::new(), |plan, nth| {
        plan.on(When::at(secs(3 * nth)), Fault::restart(Who::Node(1 + nth as usize % 3)))
    });
    replicas(secs(10)).faults(restarts).run(|node| async move {
        sleep(secs(32)).await;
        assert_eq!(node.durable().list(List::new()).await?.len(), 3);
        Ok(())
    });
}

#[test]
fn a_slow_schedule_delays_no_other_and_skips_its_own_ticks() {
    cluster(1).run(|node| async move {
        node.durable().schedule("slow", Schedule::every(secs(1)), Work(30_000)).await?;
        node.durable().schedule("quick", Schedule::every(secs(1)), Work(10)).await?;
        sleep(ms(20_500)).await;
        assert!(began(&node, "slow@") == 1 && began(&node, "quick@") >= 20);
        Ok(())
    });
}

#[test]
fn a_schedule_that_is_paused_changed_or_removed_fires_as_it_then_says() {
    cluster(2).run(|node| async move {
        let durable = node.durable();
        let fired_in = async |span| {
            sleep(ms(300)).await;
            let before = began(&node, "tick@");
            sleep(span).await;
            began(&node, "tick@") - before
        };
        durable.schedule("tick", Schedule::every(secs(1)), Work(0)).await?;
        assert!(fired_in(secs(5)).await >= 4);
        assert!(durable.pause_schedule("tick").await? && !durable.pause_schedule("other").await?);
        durable.schedule("tick", Schedule::every(secs(1)), Work(0)).await?;
        assert_eq!(fired_in(secs(5)).await, 0);
        let before = began(&node, "tick@");
        durable.resume_schedule("tick").await?;
        sleep(ms(1500)).await;
        assert!((1..=3).contains(&(began(&node, "tick@") - before)), "one makes up for the pause");
        durable.schedule("tick", Schedule::cron("*/5 * * * * *", "UTC")?, Work(0)).await?;
        assert_eq!(fired_in(secs(20)).await, 4);
        durable.unschedule("tick").await?;
        assert_eq!((fired_in(secs(10)).await, durable.schedules().await?.len()), (0, 0));
        Ok(())
    });
}

#[test]
fn a_schedule_that_is_mended_does_not_wait_for_a_task_that_no_node_can_run() {
    cluster(1).run(|node| async move {
        for durable in [node.durable().label("gpu", "misspelt"), node.durable()] {
            durable.schedule("tick", Schedule::every(secs(1)), Work(0)).await?;
            sleep(secs(5)).await;
        }
        assert!(began(&node, "tick@") >= 4);
        Ok(())
    });
}

#[test]
fn a_task_that_kills_its_hosts_is_stopped_and_its_bystanders_are_spared() {
    let text = r#"
        failure_timeout = "1s"
        nodes = [{ slots = 4, store = true }, { slots = 4, store = true }]
        tasks = [
          { count = 12, work = "3s", durable = {} },
          { at = "100ms", work = "200ms", priority = 1, ends = "crash", durable = {} },
        ]"#;
    each_run(text, |history| {
        let failed: Vec<_> =
            history.durable_tasks().iter().filter(|it| it.state != State::Succeeded).collect();
        assert!(matches!(failed[..], [it] if it.id == "group-1-0" && it.losses == 5), "{failed:?}");
    });
}

#[test]
fn a_cancel_stops_the_attempt_and_a_retry_runs_it_again() {
    cluster(2).run(|node| async move {
        let (durable, log) = (node.durable(), node.state::<Log>()?);
        let id = durable.submit(Work(5000)).await?;
        sleep(secs(2)).await;
        assert_eq!(durable.status(&id).await?.unwrap().progress.map(|it| it.done()), Some(1));
        assert!(!durable.retry(&id).await? && durable.cancel(&id).await?);
        assert_eq!(durable.result::<Work>(&id).await, Err(ResultError::Cancelled));
        sleep(secs(10)).await;
        assert!(log.finished.lock().unwrap().is_empty() && durable.retry(&id).await?);
        durable.result::<Work>(&id).await?;
        assert!(!durable.cancel(&id).await?);
        Ok(())
    });
}

#[test]
fn a_task_that_no_node_can_run_says_why_and_holds_up_no_other() {
    let with_gpu = |node: NodeBuilder| node.register::<Work>().label("gpu", "yes");
    cluster(1).nodes(1, with_gpu).faults(at(20_000, Fault::join(2))).run(|node| async move {
        let id = node.durable().priority(9).label("gpu", "yes").submit(Work(0)).await?;
        run_one(node.clone(), 10_000).await?;
        let status = node.durable().status(&id).await?.unwrap();
        assert!(status.attempts == 0 && status.waits_because.unwrap().contains("gpu"));
        assert_eq!(node.durable().result::<Work>(&id).await?, "n2");
        Ok(())
    });
}

#[test]
fn the_table_stays_level_under_a_steady_load() {
    cluster_of(2, |node| node.retention(secs(2))).seeds(0..1).run(|node| async move {
        for _ in 0..40 {
            node.durable().submit_all((0..20).map(|_| Work(0))).await?;
            sleep(ms(500)).await;
            assert!(node.durable().list(List::new().limit(1000)).await?.len() <= 180);
        }
        Ok(())
    });
}

#[test]
fn an_idle_node_calls_its_store_once_a_second() {
    let main = async |node: Node, _| {
        sleep(secs(5)).await;
        let before = node.stats().store_calls;
        sleep(secs(20)).await;
        assert!((19..=21).contains(&(node.stats().store_calls - before)));
        Ok(())
    };
    Sim::new().store().seeds(0..1).service(3, |node| node.register::<Work>(), main).run(
        |node| async move {
            node.durable().after(secs(3600)).submit(Work(0)).await?;
            node.durable().schedule("yearly", Schedule::cron("@yearly", "UTC")?, Work(0)).await?;
            sleep(secs(30)).await;
            Ok(())
        },
    );
}

#[test]
fn every_acknowledged_task_of_a_users_test_ends_under_all_faults() {
    let summary = cluster(3).seeds(0..30).faults(Faults::all()).run(|node| async move {
        let durable = node.durable().id("work").max_losses(20);
        let ids = loop {
            if let Ok(ids) = durable.submit_all((0..20).map(|_| Work(1000))).await {
                break ids;
            }
            sleep(ms(100)).await;
        };
        Ok(try_join_all(ids.iter().map(|id| durable.result::<Work>(id))).await.map(drop)?)
    });
    assert!(summary.runs > 30 * 20);
}

#[test]
fn a_schedule_fires_several_times_between_two_surveys() {
    cluster(1).run(|node| async move {
        node.durable().schedule("tick", Schedule::every(ms(400)), Work(0)).await?;
        sleep(secs(10)).await;
        assert!(began(&node, "tick@") >= 23, "{}", began(&node, "tick@"));
        Ok(())
    });
}

#[test]
fn a_task_that_waits_for_its_rate_says_so() {
    cluster(1).run(|node| async move {
        let durable = node.durable().rate("hourly", 1, secs(3600));
        let [_, second] = [durable.submit(Work(0)).await?, durable.submit(Work(0)).await?];
        sleep(secs(2)).await;
        let status = durable.status(&second).await?.unwrap();
        assert_eq!(status.waits_because.as_deref(), Some(r#"the rate "hourly" is used up"#));
        durable.cancel(&second).await?;
        Ok(())
    });
}
