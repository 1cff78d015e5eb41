//! One run on each node, and one outcome for each.

use crate::support::*;
use futures_util::{FutureExt, StreamExt};
use std::collections::BTreeMap;
use tasklane::Cause;
use tasklane::policies::RandomNode;

async fn runs_once_each_and_waits_for_the_submitter<const N: usize>(names: [&str; N]) {
    let mut cluster = Cluster::new();
    let nodes = cluster.nodes(names).await;
    let mut replies = nodes[0].broadcast().submit(Held(0));
    let runs = cluster.next_runs::<N>().await;
    assert_eq!(runs.each_ref().map(Run::node), names);

    for run in runs.into_iter().rev() {
        assert!(replies.next().now_or_never().is_none(), "the stream waits for {run:?}");
        let node = run.cx.node().clone();
        run.succeed();
        assert_eq!(replies.next().soon().await, Some((node.clone(), Ok(node.name().into()))));
    }
    assert_eq!(replies.next().soon().await, None);
    cluster.assert_nothing_else_ran(&nodes.each_ref()).await;
}

#[tokio::test]
async fn a_broadcast_runs_once_on_each_node_and_ends_after_the_slowest() {
    runs_once_each_and_waits_for_the_submitter(["a"]).await;
    runs_once_each_and_waits_for_the_submitter(["a", "b"]).await;
    runs_once_each_and_waits_for_the_submitter(["a", "b", "c"]).await;
}

#[tokio::test]
async fn a_node_that_fails_or_dies_gives_an_error_for_itself_alone_and_no_retry() {
    let mut cluster = Cluster::new();
    let [a, b, c] = cluster.nodes(["a", "b", "c"]).await;
    let replies = a.executor().failover(RandomNode::times(3)).broadcast().submit(Held(0));
    let [on_a, on_b, on_c] = cluster.next_runs().await;
    on_a.succeed();
    on_b.fail("disk full");
    drop(c);

    let by_name = replies.map(|(node, outcome)| (node.name().to_owned(), outcome));
    let outcomes: BTreeMap<_, _> = by_name.collect().soon().await;
    assert_eq!(outcomes["a"].as_deref(), Ok("a"));
    assert_eq!(outcomes["b"].as_ref().unwrap_err().task_error().unwrap(), "disk full");
    assert_eq!(
        outcomes["c"].as_ref().unwrap_err().cause(),
        &Cause::NodeLost(on_c.cx.node().clone())
    );
    cluster.assert_nothing_else_ran(&[&a, &b]).await;
}

#[tokio::test]
async fn a_broadcast_goes_to_the_members_at_its_submission() {
    let mut cluster = Cluster::new();
    let [a, b] = cluster.nodes(["a", "b"]).await;
    let replies = a.broadcast().submit(Held(0));
    let runs = cluster.next_runs::<2>().await;
    let late = cluster.start(cluster.describe("late")).await;
    a.wait_for_members(3).soon().await;
    runs.into_iter().for_each(Run::succeed);

    assert_eq!(replies.count().soon().await, 2);
    cluster.assert_nothing_else_ran(&[&a, &b, &late]).await;
    assert_eq!(reached(&a.broadcast()).await, ["a", "b", "late"]);
}

#[tokio::test]
async fn dropping_the_stream_stops_every_part() {
    let mut cluster = Cluster::new();
    let [a, b] = cluster.nodes(["a", "b"]).await;
    let replies = a.broadcast().submit(Held(0));
    let runs = cluster.next_runs::<2>().await;
    drop(replies);
    for run in runs {
        run.stopped().await;
    }
    cluster.assert_nothing_else_ran(&[&a, &b]).await;
    assert_eq!(a.stats().cancelled, 2);
}
