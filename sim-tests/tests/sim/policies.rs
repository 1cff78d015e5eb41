//! Policies on users' own tasks: each stock one where it wins, and the checks of custom ones.

use crate::kit::{Count, cluster};
use crate::support::ms;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::error::Error;
use std::sync::atomic::AtomicU32;
use tasklane::policies::*;
use tasklane::{Context, Node, Task, TaskError};
use tasklane_sim::{
    Comparison, Fault, FaultPlan, Faults, History, Policies, Score, Sim, TaskRecord, When, Who,
};
use tokio::time::sleep;

type Ended = Result<(), Box<dyn Error>>;

/// The scores of the defaults and of `rival`, neither of which may break a promise.
fn against_the_defaults(
    sim: Sim,
    rival: Policies,
    test: impl AsyncFn(Node) -> Ended + Copy + 'static,
) -> [Score; 2] {
    let entries = [("default", Policies::new()), ("rival", rival)];
    let comparison =
        Comparison::run_on(sim.seeds(0..10), entries, move |node| async move { test(node).await });
    println!("{comparison}");
    assert!(comparison.scores().iter().all(|score| score.broken == 0));
    comparison.scores().to_vec().try_into().unwrap()
}

/// The mean seconds from submission to end, of the tasks that `picks` is true of.
fn latency_of(picks: impl Fn(&TaskRecord) -> bool) -> impl Fn(&History) -> f64 {
    move |history| {
        let picked: Vec<_> = history.tasks().iter().filter(|task| picks(task)).collect();
        picked.iter().map(|it| it.latency().unwrap().as_secs_f64()).sum::<f64>()
            / picked.len() as f64
    }
}

fn with_a_sluggish_node(millis: u64) -> Sim {
    cluster()
        .faults(FaultPlan::new().on(When::at(ms(0)), Fault::sluggish(Who::Node(1), ms(millis))))
}

#[test]
fn earliest_deadline_meets_deadlines_that_the_order_of_arrival_misses() {
    let [default, rival] = against_the_defaults(
        cluster(),
        Policies::new().queue(EarliestDeadline::new),
        async |node| {
            let timeouts = [10_000, 10_000, 10_000, 1500].into_iter().cycle().take(120);
            join_all(timeouts.map(|it| node.executor().timeout(ms(it)).submit(Count(200)))).await;
            Ok(())
        },
    );
    assert!(default.failed > 150 && rival.failed == 0);
}

#[test]
fn fair_share_spares_a_small_tenant_the_wait_behind_a_flood() {
    let sim = cluster()
        .measure("small", latency_of(|task| task.tenant() == Some(Tenant::named("small"))));
    let [default, rival] =
        against_the_defaults(sim, Policies::new().queue(FairShare::by_tenant), async |node| {
            let submit = |tenant, count| {
                join_all((0..count).map(|_| node.executor().tenant(tenant).submit(Count(200))))
            };
            let flood = submit("flood", 300);
            sleep(ms(500)).await;
            join_all([submit("small", 10), flood]).await;
            Ok(())
        });
    assert!(rival.measures[0].1 * 10.0 < default.measures[0].1);
    assert!(rival.completion < default.completion.mul_f64(1.05));
}

/// Quick tasks earn the workers wide windows, so they take thousands of slow ones and hand them back.
#[test]
fn fair_share_gives_tasks_that_were_handed_back_no_head_start() {
    let sim = cluster().seeds(0..1).client(|node| node.queue(FairShare::by_tenant()));
    sim.run(|node| async move {
        let flood = node.executor().tenant("flood");
        let _flood: Vec<_> = (0..6000).map(|nth| flood.submit(Count(nth / 3000 * 100))).collect();
        sleep(ms(1000)).await;
        Ok(node.executor().tenant("small").timeout(ms(1000)).submit(Count(10)).await.map(drop)?)
    });
}

/// After so many milliseconds, it has so many children.
#[derive(Serialize, Deserialize)]
struct Brood(u64, usize);

impl Task for Brood {
    const NAME: &'static str = "brood";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        sleep(ms(self.0)).await;
        let _ = join_all((0..self.1).map(|_| cx.executor().submit(Count(50)))).await;
        Ok(())
    }
}

#[test]
fn children_wait_under_their_parents_deadline() {
    let sim = Sim::new().world(AtomicU32::default).seeds(0..3).nodes(3, |node| {
        node.register::<Count>().register::<Brood>().queue(EarliestDeadline::new())
    });
    sim.run(|node| async move {
        let within = |millis| node.executor().filter(["n1"]).timeout(ms(millis));
        let urgent = within(2000).submit(Brood(500, 1));
        let _patient = within(600_000).submit(Brood(0, 600));
        Ok(urgent.await?)
    });
}

#[test]
fn ageing_lets_a_low_priority_through_a_steady_overload_of_urgent_tasks() {
    let sim = cluster().measure("low", latency_of(|task| task.priority() == 0));
    let [default, rival] =
        against_the_defaults(sim, Policies::new().queue(|| Ageing::every(ms(500))), async |node| {
            let mut handles = Vec::new();
            for nth in 0..600 {
                let is_low = (50..60).contains(&nth);
                handles.push(node.executor().priority(i32::from(!is_low)).submit(Count(200)));
                sleep(ms(30)).await;
            }
            join_all(handles).await;
            Ok(())
        });
    assert!(rival.measures[0].1 * 5.0 < default.measures[0].1);
}

#[test]
fn a_latency_aware_mapping_keeps_off_a_slow_node() {
    let sim = with_a_sluggish_node(500).measure("mean", latency_of(|_| true));
    let [default, rival] =
        against_the_defaults(sim, Policies::new().mapping(LatencyAware::new), async |node| {
            let mut handles = Vec::new();
            for _ in 0..300 {
                handles.push(node.submit(Count(50)));
                sleep(ms(100)).await;
            }
            join_all(handles).await;
            Ok(())
        });
    assert!(rival.measures[0].1 * 1.8 < default.measures[0].1);
}

#[test]
fn a_second_attempt_cuts_the_tail_that_a_slow_node_makes() {
    let rival = Policies::new().failover(|| SecondAttempt::new(Never));
    let [default, rival] =
        against_the_defaults(with_a_sluggish_node(20_000), rival, async |node| {
            join_all((0..60).map(|_| node.submit(Count(200)))).await;
            Ok(())
        });
    assert!(rival.completion * 4 < default.completion);
    assert!(rival.reruns <= 30 && (default.reruns, rival.failed) == (0, 0));
}

/// The task that its owner submitted last goes first.
#[derive(Default)]
struct Newest {
    waiting: BTreeMap<(u64, u64), Waiting>,
    denies_overtaking: bool,
}

impl Newest {
    fn rank(attempt: &Waiting) -> (u64, u64) {
        (attempt.attempt_id().task().serial(), attempt.arrival())
    }
}

impl QueuePolicy for Newest {
    fn push(&mut self, attempt: Waiting) {
        self.waiting.insert(Self::rank(&attempt), attempt);
    }

    fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
        self.waiting.pop_last().map(|(_, attempt)| attempt)
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.waiting.remove(&Self::rank(attempt));
    }

    fn can_look_ahead(&self) -> bool {
        self.denies_overtaking
    }

    fn overtakes(&self, _: &Waiting, _: &Waiting) -> bool {
        !self.denies_overtaking
    }

    fn backlog_order(&self) -> Option<Box<dyn BacklogOrder>> {
        Some(Box::new(|task: &Waiting| Position::new(-(task.arrival() as i64))))
    }
}

#[test]
fn a_custom_queue_orders_the_owners_backlog_too() {
    Sim::new()
        .world(AtomicU32::default)
        .nodes(1, |node| node.register::<Count>().slots(1).queue(Newest::default()))
        .check("newest first", |history| {
            assert!(history.tasks().iter().rev().map(|task| task.attempts[0].entered).is_sorted())
        })
        .seeds(0..10)
        .run(|node| async move {
            let _ = join_all((0..12).map(|_| node.submit(Count(100)))).await;
            Ok(())
        });
}

#[test]
fn queue_order_catches_a_custom_policy_that_is_wrong_about_overtaking() {
    let queue = |denies_overtaking| {
        Policies::new().queue(move || Newest { denies_overtaking, ..Newest::default() })
    };
    queue(false).try_check(0..20).unwrap();
    assert_eq!(queue(true).try_check(0..20).unwrap_err().violation().promise, "queue-order");
}

#[test]
fn the_policies_that_see_more_keep_their_contracts() {
    let second = || Backoff::new(SecondAttempt::new(Remap::times(2)), ms(100));
    for policies in [
        Policies::new().mapping(LatencyAware::new).queue(EarliestDeadline::new),
        Policies::new().failover(second).queue(|| Ageing::every(ms(200))),
        Policies::new().queue(FairShare::by_tenant),
    ] {
        assert!(policies.try_check(0..25).unwrap().tasks > 1000);
    }
}

#[test]
fn a_contract_check_on_ones_own_tasks_reaches_the_branch_that_decodes_them() {
    struct LongOnesAtHome;
    impl MappingPolicy for LongOnesAtHome {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            cx.task().decode::<Count>().filter(|it| it.0 > 100).map(|_| cx.owner()).into()
        }
    }
    let policies = Policies::new().mapping(|| LongOnesAtHome);
    policies.try_check(0..10).unwrap();
    let test = |node: Node| async move {
        let _ = node.submit(Count(500)).await;
        Ok(())
    };
    let failure = policies.try_check_on(cluster().faults(Faults::all()), test).unwrap_err();
    assert_eq!(
        (failure.violation().promise.as_str(), failure.plan().faults().len()),
        ("picks-candidates", 0)
    );
}

/// Submits a child, with a key.
#[derive(Serialize, Deserialize)]
struct Parent;

impl Task for Parent {
    const NAME: &'static str = "parent";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        Ok(cx.executor().key("k").timeout(ms(9000)).submit(Count(1)).await?)
    }
}

#[test]
fn a_queue_sees_the_key_the_deadline_and_the_inherited_tenant() {
    struct Nosy(Priority);
    impl QueuePolicy for Nosy {
        fn push(&mut self, attempt: Waiting) {
            let (is_child, left) =
                (attempt.depth() > 0, attempt.deadline().map(|it| it.since(attempt.since())));
            assert_eq!(attempt.tenant(), Some(Tenant::named("acme")));
            assert_eq!((attempt.has_key("k"), attempt.has_key("other")), (is_child, false));
            assert_eq!(left.is_some_and(|left| left > ms(8900) && left <= ms(9000)), is_child);
            self.0.push(attempt);
        }
        fn pop(&mut self, cx: &mut Turn<'_>) -> Option<Waiting> {
            self.0.pop(cx)
        }
        fn remove(&mut self, attempt: &Waiting) {
            self.0.remove(attempt);
        }
    }
    let describe = |node: tasklane::NodeBuilder| {
        node.register::<Parent>().register::<Count>().queue(Nosy(Priority::new()))
    };
    let sim = Sim::new().world(AtomicU32::default).nodes(2, describe).seeds(0..3);
    let summary =
        sim.run(|node| async move { Ok(node.executor().tenant("acme").submit(Parent).await?) });
    assert_eq!(summary.tasks, 6);
}

#[test]
fn a_policy_that_frees_one_place_at_a_time_is_asked_a_few_times_for_each_task() {
    struct OneAtATime {
        is_busy: bool,
        questions: u32,
    }
    impl MappingPolicy for OneAtATime {
        fn select(&mut self, _: &mut Placement<'_>) -> Selection {
            self.questions += 1;
            assert!(self.questions < 5 * 200);
            if self.is_busy {
                Selection::wait_up_to(ms(60_000), ms(60_000))
            } else {
                Selection::accept()
            }
        }
        fn on_placed(&mut self, _: AttemptView<'_>) {
            self.is_busy = true;
        }
        fn on_ended(&mut self, _: AttemptView<'_>, _: AttemptOutcome<'_>) {
            self.is_busy = false;
        }
    }
    cluster()
        .seeds(0..2)
        .check("in order", |history| {
            assert!(history.tasks().iter().map(|it| it.resolved).is_sorted())
        })
        .run(|node| async move {
            let executor = node.executor().mapping(OneAtATime { is_busy: false, questions: 0 });
            Ok(futures_util::future::try_join_all((0..200).map(|_| executor.submit(Count(50))))
                .await
                .map(drop)?)
        });
}
