//! The contract checks: stock policies keep them, and each clause catches a policy that does not.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tasklane::policies::*;
use tasklane_sim::{Comparison, Policies, Workload};

fn broken_clause(policies: Policies) -> String {
    policies.try_check(0..200).unwrap_err().violation().promise.clone()
}

#[test]
fn the_stock_policies_keep_their_contracts() {
    let backoff = || Backoff::new(RandomNode::times(3), Duration::from_millis(200));
    for policies in [
        Policies::new().mapping(Collocate::new).failover(|| Never).queue(Priority::new),
        Policies::new().mapping(|| LeastLoaded).failover(|| Remap::times(2)).queue(Fifo::new),
        Policies::new().mapping(RoundRobin::new).failover(backoff).queue(FairShare::new),
        Policies::new().mapping(|| Random).steal(|| StealHalf),
        Policies::new().mapping(|| PreferNearby).steal(|| NoStealing),
        Policies::new().mapping(|| Dedicated::to("gpu", "yes")).label("gpu", "yes"),
    ] {
        assert!(policies.try_check(0..25).unwrap().tasks > 1000);
    }
}

#[test]
#[should_panic = "no task ran"]
fn a_check_under_which_nothing_runs_does_not_pass() {
    let _ = Policies::new().mapping(|| Dedicated::to("gpu", "yes")).try_check(0..30);
}

#[test]
fn state_outside_the_policy_is_not_deterministic() {
    static TURN: AtomicUsize = AtomicUsize::new(0);
    struct SharedTurn;
    impl MappingPolicy for SharedTurn {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            Selection::on(&cx.candidates()[TURN.fetch_add(1, Relaxed) % cx.candidates().len()])
        }
    }
    assert_eq!(broken_clause(Policies::new().mapping(|| SharedTurn)), "deterministic");
}

#[test]
fn the_owner_is_not_always_a_candidate() {
    struct Home;
    impl MappingPolicy for Home {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            Selection::on(cx.owner())
        }
    }
    assert_eq!(broken_clause(Policies::new().mapping(|| Home)), "picks-candidates");
}

#[test]
fn a_victim_that_had_work_once_is_not_always_a_candidate() {
    struct Loyal(Option<tasklane::Member>);
    impl StealPolicy for Loyal {
        fn choose(&mut self, cx: &mut Victims<'_>) -> Option<tasklane::Member> {
            Some(self.0.get_or_insert(cx.candidates()[0].clone()).clone())
        }
        fn give(&mut self, cx: &mut Theft<'_>) -> usize {
            cx.waiting()
        }
    }
    assert_eq!(broken_clause(Policies::new().steal(|| Loyal(None))), "picks-candidates");
}

#[test]
fn free_retries_of_unstarted_attempts_never_give_up() {
    struct FreeIfUnstarted;
    impl FailoverPolicy for FreeIfUnstarted {
        fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
            if cx.started() == tasklane::Started::No {
                Verdict::retry()
            } else {
                Verdict::give_up()
            }
        }
    }
    assert_eq!(broken_clause(Policies::new().failover(|| FreeIfUnstarted)), "gives-up");
}

#[test]
fn a_queue_keyed_by_priority_alone_loses_attempts() {
    #[derive(Default)]
    struct ByPriority(std::collections::BTreeMap<i32, Waiting>);
    impl QueuePolicy for ByPriority {
        fn push(&mut self, attempt: Waiting) {
            self.0.insert(attempt.priority(), attempt);
        }
        fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
            Some(self.0.pop_last()?.1)
        }
        fn remove(&mut self, attempt: &Waiting) {
            self.0.remove(&attempt.priority());
        }
    }
    assert_eq!(broken_clause(Policies::new().queue(ByPriority::default)), "loses-nothing");
}

#[test]
fn a_queue_that_takes_batches_must_keep_the_order_of_like_tasks() {
    struct ByArrival {
        waiting: std::collections::BTreeMap<i64, Waiting>,
        direction: i64,
    }
    impl ByArrival {
        fn rank(&self, attempt: &Waiting) -> i64 {
            self.direction * attempt.arrival() as i64
        }
    }
    impl QueuePolicy for ByArrival {
        fn push(&mut self, attempt: Waiting) {
            self.waiting.insert(self.rank(&attempt), attempt);
        }
        fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
            Some(self.waiting.pop_first()?.1)
        }
        fn remove(&mut self, attempt: &Waiting) {
            self.waiting.remove(&self.rank(attempt));
        }
        fn can_look_ahead(&self) -> bool {
            true
        }
        fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
            self.rank(newcomer) < self.rank(popped)
        }
        fn takes_batches(&self) -> bool {
            true
        }
    }
    let check = |direction| {
        let queue = move || ByArrival { waiting: Default::default(), direction };
        Policies::new().queue(queue).try_check(0..20)
    };
    check(1).unwrap();
    let story = check(-1).unwrap_err().to_string();
    assert!(story.contains("takes batches, but popped"), "{story}");
}

#[test]
fn a_comparison_tells_policies_apart_on_the_same_seeds() {
    struct First;
    impl MappingPolicy for First {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            cx.candidates().first().into()
        }
    }
    let spread = || Policies::new().mapping(|| LeastLoaded).failover(|| Never);
    let entries = [
        ("spread", spread()),
        ("again", spread()),
        ("first", spread().mapping(|| First)),
        ("retries", spread().failover(|| RandomNode::times(3))),
    ];
    let comparison = Comparison::run(Workload::Queues, 0..30, entries);
    let [spread, again, first, retries] = comparison.scores() else { unreachable!() };
    assert_eq!((spread.completion, spread.p99_wait), (again.completion, again.p99_wait));
    assert!(spread.completion < first.completion && spread.p99_wait < first.p99_wait);
    assert!(spread.balance > first.balance && spread.balance <= 1.0);
    assert!(spread.reruns == 0 && retries.reruns > 0 && retries.failed < spread.failed);
    assert_eq!(comparison.to_string().lines().count(), 5);
}
