//! Tasks that submit tasks.

use crate::support::*;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tasklane::policies::RandomNode;
use tasklane::{Cause, Context, Task, TaskError};

#[derive(Serialize, Deserialize)]
enum Nested {
    Fibonacci(u64),
    /// Goes this many levels down.
    Chain(u64),
    /// Sums this many children through `map`.
    Fan(u64),
    /// Waits for a [`Held`] child, and fails as that does.
    Parent,
}

impl Task for Nested {
    const NAME: &'static str = "nested";
    type Output = u64;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<u64, TaskError> {
        let executor = cx.executor();
        Ok(match self {
            Self::Fibonacci(n @ (0 | 1)) | Self::Chain(n @ 0) => n,
            Self::Fibonacci(n) => {
                let [left, right] = [n - 1, n - 2].map(|n| executor.submit(Self::Fibonacci(n)));
                left.await? + right.await?
            }
            Self::Chain(n) => 1 + executor.submit(Self::Chain(n - 1)).await?,
            Self::Fan(n) => {
                let (mut children, mut sum) = (executor.map((0..n).map(|_| Self::Chain(1))), 0);
                while let Some((_, value)) = children.next().await {
                    sum += value?;
                }
                sum
            }
            Self::Parent => executor.submit(Held(0)).await.map(|_| 0)?,
        })
    }
}

#[tokio::test]
async fn tasks_that_wait_for_tasks_finish_on_one_slot() {
    for (mut cluster, owner, worker) in pairs_with(|node| node.register::<Nested>()).await {
        assert_eq!(owner.submit(Nested::Fibonacci(12)).soon().await.unwrap(), 144);
        assert_eq!(owner.submit(Nested::Fan(500)).soon().await.unwrap(), 500);
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn nested_tasks_spread_over_nodes_of_one_slot_each() {
    let mut cluster = Cluster::new();
    let nodes = cluster.nodes_with(["a", "b", "c"], |_, node| node.register::<Nested>()).await;
    assert_eq!(nodes[0].submit(Nested::Fibonacci(14)).soon().await.unwrap(), 377);
    cluster.assert_nothing_else_ran(&nodes.each_ref()).await;
    assert!(nodes.iter().all(|node| node.stats().started > 0));
}

#[tokio::test]
async fn a_nested_submit_past_a_limit_is_refused_rather_than_blocked() {
    for (_, owner, _worker) in pairs_with(|node| node.register::<Nested>()).await {
        assert_eq!(owner.submit(Nested::Chain(128)).soon().await.unwrap(), 128);
        let error = owner.submit(Nested::Chain(129)).soon().await.unwrap_err();
        assert!(error.to_string().contains("128 levels"), "{error}");
    }
    for (_, owner, _worker) in pairs_with(|node| node.register::<Nested>().max_tasks(5)).await {
        let error = owner.submit(Nested::Chain(10)).soon().await.unwrap_err();
        assert!(error.to_string().contains("`max_tasks`"), "{error}");
    }
}

#[tokio::test]
async fn cancelling_a_parent_stops_its_child() {
    for (mut cluster, owner, worker) in pairs_with(|node| node.register::<Nested>()).await {
        let parent = owner.submit(Nested::Parent);
        let child = cluster.next_run().await;
        parent.cancel();
        child.stopped().await;
        assert_eq!(parent.soon().await.unwrap_err().cause(), &Cause::Cancelled);
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn even_a_detached_child_ends_with_its_parent() {
    let mut cluster = Cluster::new();
    let [a, b] = cluster.nodes(["a", "b"]).await;
    let handle = a.executor().filter(["a"]).submit(Held(0));
    let parent = cluster.next_run().await;
    let within = parent.cx.executor().filter(["b"]);
    within.submit(Held(1)).detach();
    let child = cluster.next_run().await;
    parent.succeed();
    handle.soon().await.unwrap();
    child.stopped().await;

    let too_late = within.submit(Held(2)).soon().await.unwrap_err();
    assert_eq!(too_late.cause(), &Cause::Cancelled);
    cluster.assert_nothing_else_ran(&[&a, &b]).await;
}

#[tokio::test]
async fn a_childs_fencing_token_rises_with_its_parents_attempt() {
    for (mut cluster, owner, _worker) in pairs_with(|node| node.register::<Nested>()).await {
        let parent = owner.executor().failover(RandomNode::times(1)).submit(Nested::Parent);
        for path in [[1, 1], [2, 1]] {
            let child = cluster.next_run().await;
            assert_eq!(child.cx.fencing_token().path(), path);
            child.fail("declined");
        }
        let error = parent.soon().await.unwrap_err();
        assert_eq!(error.task_error().unwrap().message(), "declined");
    }
}
