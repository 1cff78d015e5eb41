//! The test kit, as its users have it.

use crate::support::ms;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use tasklane::policies::Remap;
use tasklane::{Context, Node, Task, TaskError};
use tasklane_sim::{Failure, Fault, FaultKind, FaultPlan, Faults, Sim, When, Who};

/// Counts its runs in the world, and then works for this many milliseconds.
#[derive(Serialize, Deserialize)]
pub struct Count(pub u64);

impl Task for Count {
    const NAME: &'static str = "count";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        cx.state::<AtomicU32>()?.fetch_add(1, Relaxed);
        tokio::time::sleep(ms(self.0)).await;
        Ok(())
    }
}

pub fn cluster() -> Sim {
    Sim::new().world(AtomicU32::default).nodes(3, |node| node.register::<Count>())
}

pub fn counted_once() -> Sim {
    cluster()
        .check("counted once", |history| assert!(history.world::<AtomicU32>().load(Relaxed) <= 1))
}

pub async fn with_failover(node: Node) -> Result<(), Box<dyn Error>> {
    let _may_fail = node.executor().failover(Remap::times(3)).submit(Count(500)).await;
    Ok(())
}

pub fn failure(
    sim: Sim,
    test: impl AsyncFn(Node) -> Result<(), Box<dyn Error>> + Copy + 'static,
) -> Failure {
    *sim.try_run(move |node| async move { test(node).await }).unwrap_err()
}

#[test]
fn a_check_that_failover_breaks_is_shrunk_to_one_fault_and_fails_alike_twice() {
    let found = || failure(counted_once().faults(Faults::all().count(6..=8)), with_failover);
    let (first, report) = (found(), found().to_string());
    assert_eq!(
        (first.violation().promise.as_str(), first.plan().faults().len()),
        ("counted once", 1)
    );
    assert_eq!(first.to_string(), report);
    assert!(report.contains(&format!("TASKLANE_REPLAY={} cargo test kit::a_check", first.seed())));
    assert_eq!(first.history().tasks()[0].runs(), 2);
}

#[test]
fn without_failover_the_same_check_holds() {
    let summary = counted_once().faults(Faults::all()).seeds(0..40).run(|node| async move {
        let _may_fail = node.submit(Count(500)).await;
        Ok(())
    });
    assert_eq!((summary.seeds, summary.tasks, summary.retries), (40, 40, 0));
    assert!(summary.faults > 40);
}

#[test]
fn a_scripted_fault_strikes_at_its_event_and_the_world_outlives_it() {
    let plan = FaultPlan::new().on(When::started::<Count>(1), Fault::crash(Who::Worker));
    let sim = cluster().faults(plan).check("counted twice", |history| {
        assert_eq!(history.world::<AtomicU32>().load(Relaxed), 2);
        assert!(history.tasks_of::<Count>().all(|task| task.succeeded()));
    });
    assert_eq!(sim.run(with_failover).retries, 1);
}

#[test]
fn a_test_that_hangs_says_what_it_waited_for() {
    let sim = || cluster().time_limit(Duration::from_secs(20)).seeds(0..1);
    let on_a_task = failure(sim(), async |node| Ok(node.submit(Count(u32::MAX.into())).await?));
    assert_eq!(on_a_task.violation().task, Some(on_a_task.history().tasks()[0].id));
    let on_nothing = failure(sim(), async |_| std::future::pending().await);
    assert_eq!(on_nothing.violation().task, None);
    assert_eq!(on_nothing.violation().promise, "resolves-once");
    assert!(on_nothing.violation().at < Duration::from_secs(60));
}

#[test]
fn an_error_or_a_panic_of_the_test_is_a_failure() {
    let erred = failure(cluster().seeds(0..1), async |_| Err("no luck".into()));
    assert_eq!(erred.violation().message, "it returned an error: no luck");
    let panicked = failure(cluster().seeds(0..1), async |_| panic!("no luck"));
    assert!(panicked.violation().message.starts_with("n0 panicked: no luck (at "));
}

#[test]
#[should_panic = "`fault` names n4, and the last node is n3"]
fn a_fault_on_a_node_that_does_not_exist_is_refused() {
    cluster()
        .faults(FaultPlan::new().on(When::at(ms(1)), Fault::crash(Who::Node(4))))
        .run(with_failover);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn proptest_can_draw_the_work_and_the_seed(work in prop::collection::vec(0..900u64, 1..9), seed in 0..1000u64) {
        let count = work.len();
        let sim = cluster().faults(Faults::only([FaultKind::Reset])).seeds(seed..seed + 1);
        let summary = sim.try_run(move |node| {
            let handles: Vec<_> = work.iter().map(|work| node.submit(Count(*work))).collect();
            async { Ok(futures_util::future::try_join_all(handles).await.map(drop)?) }
        })?;
        prop_assert_eq!(summary.tasks, count);
    }
}
