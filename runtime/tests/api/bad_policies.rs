//! A policy that panics, or chooses what it was not offered, fails that task only.

use crate::support::*;
use std::fmt::Debug;
use tasklane::policies::{FailoverPolicy, Failure, Fifo, KeyMapping, MappingPolicy, Placement};
use tasklane::policies::{QueuePolicy, Selection, Turn, Verdict, Waiting};
use tasklane::{Cause, Error, Member, Scope, Task};

/// Names this node if it has one, and panics if not.
struct Rogue(Option<Member>);

impl Rogue {
    fn choice(&self) -> &Member {
        self.0.as_ref().expect("out of cheese")
    }
}

impl MappingPolicy for Rogue {
    fn map_keys(&mut self, cx: &mut KeyMapping<'_>) {
        cx.assign(0, self.choice());
    }

    fn select(&mut self, _: &mut Placement<'_>) -> Selection {
        Selection::on(self.choice())
    }
}

impl FailoverPolicy for Rogue {
    fn on_failure(&mut self, _: &mut Failure<'_>) -> Verdict {
        Verdict::retry().on(self.choice())
    }
}

#[track_caller]
fn assert_blames<T: Debug, E: Debug>(outcome: Result<T, Error<E>>, name: &str, deed: &str) {
    let error = outcome.unwrap_err();
    let Cause::Policy { policy, problem } = error.cause() else { panic!("{error:?}") };
    assert!(policy.contains(name) && problem.contains(deed), "{error:?}");
}

#[tokio::test]
async fn a_mapping_or_failover_policy_that_panics_or_names_a_stranger_is_blamed() {
    let mut cluster = Cluster::new();
    let [a, b] = cluster.nodes(["a", "b"]).await;
    let bystander = a.executor().filter(["b"]).submit(Held(0));
    let bystanding = cluster.next_run().await;
    let on_a = a.executor().filter(["a"]);
    for (choice, deed) in [(None, "out of cheese"), (Some(b.member()), "b, which is no candidate")]
    {
        let mapped = on_a.mapping(Rogue(choice.cloned()));
        assert_blames(mapped.submit(Where).soon().await, "Rogue", deed);
        assert_blames(mapped.key("ada").submit(Where).soon().await, "Rogue", deed);
        assert_eq!(mapped.locate("ada"), None);

        let handle = on_a.failover(Rogue(choice.cloned())).submit(Held(1));
        cluster.next_run().await.fail("busy");
        assert_blames(handle.soon().await, "Rogue", deed);
    }
    bystanding.succeed();
    assert_eq!(bystander.soon().await.unwrap(), "b");
    cluster.assert_nothing_else_ran(&[&a, &b]).await;
}

#[tokio::test]
async fn a_predicate_that_panics_is_blamed() {
    for (_, owner, worker) in pairs().await {
        let executor = owner.executor().filter(Scope::All.and(|_| panic!("out of cheese")));
        assert_blames(executor.submit(Where).soon().await, "filter", "out of cheese");
        assert_eq!(owner.submit(Where).soon().await.unwrap(), worker.member().name());
    }
}

#[tokio::test]
async fn a_policy_or_predicate_that_panics_as_it_is_dropped_harms_no_node() {
    struct Bomb(tokio::sync::mpsc::UnboundedSender<()>);

    impl Drop for Bomb {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            panic!("out of cheese");
        }
    }

    impl MappingPolicy for Bomb {}

    impl FailoverPolicy for Bomb {
        fn on_failure(&mut self, _: &mut Failure<'_>) -> Verdict {
            Verdict::give_up()
        }
    }

    let mut cluster = Cluster::new();
    let [a] = cluster.nodes(["a"]).await;
    let (fuse, mut bangs) = tokio::sync::mpsc::unbounded_channel();
    let [mapping, failover, captured] = std::array::from_fn(|_| Bomb(fuse.clone()));
    let filter = Scope::All.and(move |_| matches!(&captured, Bomb { .. }));
    let handle = a.executor().mapping(mapping).failover(failover).filter(filter).submit(Held(0));
    cluster.next_run().await.succeed();
    assert_eq!(handle.soon().await.unwrap(), "a");

    // The owner keeps them, with the nodes that they allow, until its view changes.
    let [_b] = cluster.nodes(["b"]).await;
    for _ in 0..3 {
        bangs.recv().soon().await;
    }
    assert_eq!(a.executor().filter(["b"]).submit(Where).soon().await.unwrap(), "b");
}

#[tokio::test]
async fn a_queue_policy_that_panics_is_blamed() {
    struct HatesEchoes(Fifo);

    impl QueuePolicy for HatesEchoes {
        fn push(&mut self, attempt: Waiting) {
            assert!(attempt.name() != Echo::NAME, "out of cheese");
            self.0.push(attempt);
        }

        fn pop(&mut self, cx: &mut Turn<'_>) -> Option<Waiting> {
            self.0.pop(cx)
        }

        fn remove(&mut self, attempt: &Waiting) {
            self.0.remove(attempt);
        }
    }

    for (_, owner, worker) in pairs_with(|node| node.queue(HatesEchoes(Fifo::new()))).await {
        let (echo, other) = (owner.submit(Echo(String::new())), owner.submit(Where));
        assert_blames(echo.soon().await, "HatesEchoes", "out of cheese");
        assert_eq!(other.soon().await.unwrap(), worker.member().name());
    }
}

#[tokio::test]
async fn a_predicate_may_ask_its_own_node_while_a_map_is_being_fed() {
    let [node] = Cluster::new().nodes(["a"]).await;
    let asked = node.clone();
    let executor = node.executor().filter(Scope::All.and(move |_| asked.stats().members == 1));
    let results = executor.map((0..20_000).map(|_| Where));
    let results: Vec<_> = futures_util::StreamExt::collect(results).soon().await;
    assert_eq!(results.iter().filter(|(_, result)| result.is_ok()).count(), 20_000);
}
