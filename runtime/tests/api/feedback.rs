//! What policies are told, what they can answer, and second attempts.

use crate::support::*;
use std::time::Duration;
use tasklane::policies::*;
use tasklane::{Cause, FactError, Started};
use tokio::sync::mpsc;

#[derive(Debug, PartialEq)]
enum Told {
    Placed(String),
    Succeeded(String),
    Failed(String, Cause),
    Stopped(String),
}

struct Listener(mpsc::UnboundedSender<Told>);

impl MappingPolicy for Listener {
    fn on_placed(&mut self, attempt: AttemptView<'_>) {
        self.0.send(Told::Placed(attempt.node().name().into())).unwrap();
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        assert!(attempt.run_time().is_some_and(|ran| ran <= attempt.duration()));
        let node = attempt.node().name().into();
        let told = match outcome {
            AttemptOutcome::Succeeded => Told::Succeeded(node),
            AttemptOutcome::Failed(cause) => Told::Failed(node, cause.clone()),
            _ => Told::Stopped(node),
        };
        self.0.send(told).unwrap();
    }
}

#[tokio::test]
async fn a_mapping_policy_hears_where_each_attempt_went_and_how_it_ended() {
    for (mut cluster, owner, worker) in pairs().await {
        let (sender, mut told) = mpsc::unbounded_channel();
        let executor = owner.executor().mapping(Listener(sender));
        let name = || worker.member().name().to_owned();
        for end in
            [Told::Succeeded(name()), Told::Failed(name(), Cause::Task), Told::Stopped(name())]
        {
            let (handle, run) = (executor.submit(Held(0)), cluster.next_run().await);
            run.settle().await;
            match end {
                Told::Succeeded(_) => run.succeed(),
                Told::Failed(..) => run.fail("no"),
                _ => handle.cancel(),
            }
            assert_eq!(told.recv().soon().await, Some(Told::Placed(name())));
            assert_eq!(told.recv().soon().await, Some(end));
        }
    }
}

#[tokio::test]
async fn a_panic_in_feedback_costs_no_result() {
    struct Touchy;
    impl MappingPolicy for Touchy {
        fn on_ended(&mut self, _: AttemptView<'_>, _: AttemptOutcome<'_>) {
            panic!("as planned");
        }
    }
    for (_cluster, owner, _worker) in pairs().await {
        let executor = owner.executor().mapping(Touchy);
        for _ in 0..2 {
            assert_eq!(executor.submit(Echo("kept".into())).soon().await.unwrap(), "kept");
        }
    }
}

/// Waits for a node that has said that it has memory.
struct NeedsMemory(Duration);

impl MappingPolicy for NeedsMemory {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let roomy = cx.candidates().iter().find(|node| cx.fact(node, "free_gb") >= Some(4.0));
        roomy.map_or(Selection::wait_up_to(AGES, self.0), Selection::on)
    }
}

#[tokio::test]
async fn tasks_that_wait_go_as_soon_as_a_fact_lets_them() {
    let mut cluster = Cluster::new();
    let [owner, a, b] = cluster.nodes(["owner", "a", "b"]).await;
    a.publish("free_gb", 1.0).unwrap();
    let executor = owner.executor().mapping(NeedsMemory(AGES));
    let handles = [(); 5].map(|()| executor.submit(Where));
    // Other tasks go past them.
    owner.submit(Where).soon().await.unwrap();
    assert_eq!(owner.stats().waiting, 5);
    b.publish("free_gb", 8.0).unwrap();
    for handle in handles {
        assert_eq!(handle.soon().await.unwrap(), "b");
    }
}

#[tokio::test]
async fn a_node_that_joins_later_hears_all_of_the_most_facts_that_there_can_be() {
    let mut cluster = Cluster::new();
    let [worker] = cluster.nodes(["worker"]).await;
    (0..31).for_each(|nth| worker.publish(&format!("{nth:064}"), f64::MAX).unwrap());
    worker.publish("free_gb", 8.0).unwrap();
    assert_eq!(worker.publish("more", 1.0), Err(FactError::TooMany("more".into())));
    let owner = cluster.start(cluster.describe("owner").slots(0)).await;
    let ran = owner.executor().mapping(NeedsMemory(AGES)).submit(Where);
    assert_eq!(ran.soon().await.unwrap(), "worker");
}

#[tokio::test]
async fn a_wait_ends_at_its_bound() {
    for (_cluster, owner, _worker) in pairs().await {
        let error =
            owner.executor().mapping(NeedsMemory(BRIEF)).submit(Where).soon().await.unwrap_err();
        assert!(matches!(error.cause(), Cause::Refused { .. }), "{error}");
        assert_eq!(error.started(), Started::No);
    }
}

/// Both attempts of a task that has got its second, in the order of their starts.
async fn race(
    cluster: &mut Cluster,
    owner: &tasklane::Node,
) -> (tasklane::TaskHandle<Held>, [Run; 2]) {
    let handle = owner.executor().failover(SecondAttempt::new(Never).after(BRIEF)).submit(Held(0));
    let runs = [cluster.next_run().await, cluster.next_run().await];
    assert_ne!(runs[0].node(), runs[1].node());
    assert_eq!(runs[0].cx.task_id(), runs[1].cx.task_id());
    assert!(runs[0].cx.fencing_token() < runs[1].cx.fencing_token());
    (handle, runs)
}

#[tokio::test]
async fn either_of_two_attempts_can_win_and_the_other_is_stopped() {
    let mut cluster = Cluster::new();
    let [owner, a, b, c] = cluster.nodes(["owner", "a", "b", "c"]).await;
    for winner in 0..2 {
        let (handle, mut runs) = race(&mut cluster, &owner).await;
        runs.swap(0, winner);
        let ([winner, loser], name) = (runs, |run: &Run| run.node().to_owned());
        let expected = name(&winner);
        winner.succeed();
        assert_eq!(handle.soon().await.unwrap(), expected);
        loser.stopped().await;
        cluster.assert_nothing_else_ran(&[&owner, &a, &b, &c]).await;
    }
}

#[tokio::test]
async fn one_of_two_attempts_goes_on_when_the_other_loses_its_node() {
    for lost in 0..2 {
        let mut cluster = Cluster::new();
        let mut nodes = Vec::from(cluster.nodes(["owner", "a", "b"]).await);
        let (handle, mut runs) = race(&mut cluster, &nodes[0]).await;
        runs.swap(0, lost);
        let [lost, survivor] = runs;
        kill(&mut nodes, lost.node()).await;
        until(|| nodes[0].members().len() == 2).await;
        survivor.succeed();
        assert_eq!(handle.soon().await.unwrap(), nodes[1].member().name());
    }
}

#[tokio::test]
async fn a_checkpoint_decides_a_race_for_the_attempt_that_saved_it() {
    let mut cluster = Cluster::new();
    let [owner, _a, _b] = cluster.nodes(["owner", "a", "b"]).await;
    let (handle, [first, second]) = race(&mut cluster, &owner).await;
    first.settle().await;
    second.stopped().await;
    first.fail("its own error");
    assert_eq!(*handle.soon().await.unwrap_err().cause(), Cause::Task);
}
