//! Tests that end well, and must fail even so.

use crate::kit::{Count, cluster, failure};
use crate::support::ms;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::error::Error;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tasklane::policies::*;
use tasklane::{Context, Node, Task, TaskError};
use tasklane_sim::{Fault, FaultKind, FaultPlan, Faults, Sim, When, Who};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Misbehave {
    Assert,
    AssertInBlockingCode,
    AssertInWhatItSpawns,
    ResumeAPanic,
    YieldForEver,
    LoopForEver,
}

impl Task for Misbehave {
    const NAME: &'static str = "misbehave";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let fail = || assert_eq!(1 + 1, 3, "the books are off");
        tracing::info!(account = 7, "balancing");
        match self {
            Self::Assert => fail(),
            Self::AssertInBlockingCode => cx.blocking(fail).await,
            Self::AssertInWhatItSpawns => drop(tokio::spawn(async move { fail() }).await),
            Self::ResumeAPanic => std::panic::resume_unwind(Box::new("the books are off")),
            Self::YieldForEver => loop {
                tokio::task::yield_now().await;
            },
            Self::LoopForEver => loop {
                std::hint::spin_loop();
            },
        }
        Ok(())
    }
}

pub fn misbehaving() -> Sim {
    Sim::new().nodes(2, |node| node.register::<Misbehave>()).seeds(3..5)
}

pub fn ignoring(
    how: Misbehave,
) -> impl Fn(Node) -> futures_util::future::LocalBoxFuture<'static, Result<(), Box<dyn Error>>> {
    move |node| {
        Box::pin(async move {
            let _ = node.submit(how).await;
            Ok(())
        })
    }
}

#[test]
fn a_panic_fails_a_test_that_ignores_the_result_unless_that_panic_is_allowed() {
    use Misbehave::*;
    for how in [Assert, AssertInBlockingCode, AssertInWhatItSpawns, ResumeAPanic] {
        let failure = misbehaving().allow_panic("another").try_run(ignoring(how)).unwrap_err();
        let (violation, task) = (failure.violation(), failure.history().tasks()[0].id);
        assert_eq!(violation.promise, "no-panic");
        assert!(violation.message.contains("the books are off"), "{failure}");
        assert_eq!(violation.task, (!matches!(how, AssertInWhatItSpawns)).then_some(task));
        assert!(failure.to_string().contains("INFO balancing account=7"), "{failure}");
        misbehaving().allow_panic("books are off").run(ignoring(how));
    }
}

#[test]
fn a_sick_node_is_no_panic_of_the_users() {
    let summary =
        cluster().faults(Faults::only([FaultKind::Failing])).seeds(0..10).run(|node| async move {
            futures_util::future::join_all((0..20).map(|_| node.submit(Count(300)))).await;
            Ok(())
        });
    assert!(summary.faults > 0);
}

#[test]
fn a_policy_that_breaks_its_contract_fails_a_test_unless_that_is_allowed() {
    struct Home;
    impl MappingPolicy for Home {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            Selection::on(cx.owner())
        }
    }
    struct Panics;
    impl MappingPolicy for Panics {
        fn select(&mut self, _: &mut Placement<'_>) -> Selection {
            panic!("no idea")
        }
    }
    struct PanicsLater;
    impl MappingPolicy for PanicsLater {
        fn on_ended(&mut self, _: AttemptView<'_>, _: AttemptOutcome<'_>) {
            panic!("no idea")
        }
    }
    let policies: [fn() -> Box<dyn MappingPolicy>; _] =
        [|| Box::new(Home), || Box::new(Panics), || Box::new(PanicsLater)];
    for policy in policies {
        let test = move |node: Node| async move {
            let _ = node.executor().mapping(policy()).submit(Count(1)).await;
            Ok(())
        };
        let failure = cluster().seeds(0..2).try_run(test).unwrap_err();
        assert_eq!(failure.violation().promise, "picks-candidates");
        cluster().seeds(0..2).allow_policy_errors().run(test);
    }
}

async fn count(node: Node) -> Result<(), Box<dyn Error>> {
    let _ = node.submit(Count(500)).await;
    Ok(())
}

#[test]
fn a_planned_fault_that_never_struck_fails_a_test_unless_that_is_allowed() {
    let crash = |node| Fault::crash(Who::Node(node));
    let first = FaultPlan::new().on(When::at(ms(200)), crash(2));
    for (when, fault, why) in [
        (When::at(ms(100)), crash(0), "never dies"),
        (When::started::<Count>(1), Fault::power_loss(Who::Owner), "never dies"),
        (When::started::<Count>(2), Fault::pause(Who::Worker), "never came"),
        (When::at(ms(220)), Fault::pause(Who::Node(2)), "n2 was down"),
        (When::at(ms(220)), Fault::failing(Who::Node(2)), "n2 was down"),
        (When::at(ms(220)), Fault::sever(Who::Node(1), Who::Node(2)), "n2 was down"),
        (When::at(ms(220)), Fault::sever(Who::Node(1), Who::Node(1)), "to itself"),
        (When::at(ms(220)), Fault::partition([]), "names no node"),
        (When::at(ms(60_000)), crash(1), "after the test"),
    ] {
        let sim = || cluster().faults(first.clone().on(when.clone(), fault.clone()));
        let failure = failure(sim(), count);
        assert_eq!(failure.violation().promise, "faults-strike");
        assert!(failure.violation().message.contains(why), "{failure}");
        sim().allow_missed_faults().run(count);
    }
    let waiting = first.on(When::at(ms(220)), Fault::failing(Who::Node(2)));
    cluster().faults(waiting.on(When::at(ms(300)), Fault::restart(Who::Node(2)))).run(|_| async {
        tokio::time::sleep(ms(500)).await;
        Ok(())
    });
}

#[test]
fn a_failure_that_does_not_repeat_is_reported_with_the_first_event_that_differs() {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let failure = failure(cluster().seeds(0..1), async |node| {
        let is_first = RUNS.fetch_add(1, Relaxed) == 0;
        node.submit(Count(100)).await?;
        node.submit(Count(if is_first { 200 } else { 300 })).await?;
        if is_first { Err("bad luck".into()) } else { Ok(()) }
    });
    let violation = failure.violation();
    assert_eq!(violation.promise, "deterministic");
    assert_eq!(violation.at, failure.history().tasks()[1].submitted);
    assert!(
        violation.message.contains("submits count 2") && violation.message.contains("bad luck")
    );
    assert!(!failure.to_string().contains("TASKLANE_REPLAY"));
}

#[test]
fn a_check_that_fails_only_once_is_not_deterministic_either() {
    let is_first = Cell::new(true);
    let sim = cluster().seeds(0..1).check("fickle", move |_| assert!(!is_first.replace(false)));
    assert_eq!(failure(sim, count).violation().promise, "deterministic");
}

#[test]
fn a_check_runs_once_for_each_seed() {
    let calls = Rc::new(Cell::new(0));
    let counter = calls.clone();
    cluster()
        .faults(Faults::all())
        .seeds(0..7)
        .check("counts", move |_| counter.set(counter.get() + 1))
        .run(count);
    assert_eq!(calls.get(), 7);
}

#[test]
fn a_seed_that_spins_is_stopped_and_named() {
    let sim = misbehaving().real_time_limit(Duration::from_secs(2));
    let failure = sim.try_run(ignoring(Misbehave::YieldForEver)).unwrap_err();
    assert_eq!((failure.violation().promise.as_str(), failure.seed()), ("real-time-limit", 3));
}
