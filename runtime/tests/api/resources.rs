//! Counted resources, and tasks that take no slot.

use crate::support::*;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tasklane::policies::Remap;
use tasklane::{Cause, Context, NodeBuilder, Task, TaskError};

fn with_gpus(node: NodeBuilder, gpus: u32) -> NodeBuilder {
    node.slots(8).resource("gpu", gpus).register::<Parent>().register::<Tree>()
}

fn gpus(run: &Run) -> Vec<u32> {
    run.cx.units("gpu").collect()
}

/// Gives its child's node, or what that has failed for.
#[derive(Serialize, Deserialize)]
enum Parent {
    OfGpu,
    OfLimit,
}

impl Task for Parent {
    const NAME: &'static str = "parent";
    type Output = String;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<String, TaskError> {
        let executor = match self {
            Self::OfGpu => cx.executor().needs("gpu", 1),
            Self::OfLimit => cx.executor().limit("acme", 2),
        };
        Ok(executor.submit(Where).await.unwrap_or_else(|error| error.cause().to_string()))
    }
}

/// Gives the node and the GPUs of each of its leaves.
#[derive(Serialize, Deserialize)]
struct Tree(u32);

impl Task for Tree {
    const NAME: &'static str = "tree";
    type Output = Vec<(String, Vec<u32>)>;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Self::Output, TaskError> {
        let Some(depth) = self.0.checked_sub(1) else {
            tokio::task::yield_now().await;
            return Ok(vec![(cx.node().name().into(), cx.units("gpu").collect())]);
        };
        let fork = cx.fork(Self(depth));
        Ok([cx.inline(Self(depth)).await?, fork.await?].concat())
    }
}

#[tokio::test]
async fn each_attempt_has_units_of_its_own_and_one_that_waits_holds_no_slot() {
    for (mut cluster, owner, worker) in pairs_with(|node| node.resource("gpu", 2)).await {
        let gpu = owner.executor().needs("gpu", 1);
        let (first, second) = (gpu.submit(Held(0)), gpu.needs("gpu", 2).submit(Held(1)));
        let run = cluster.next_run().await;
        assert_eq!((run.tag, gpus(&run)), (0, vec![0]));
        run.succeed();
        let run = cluster.next_run().await;
        assert_eq!((run.tag, gpus(&run), run.cx.units("disk").count()), (1, vec![0, 1], 0));
        run.succeed();
        assert!(first.soon().await.is_ok() && second.soon().await.is_ok());
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn two_owners_share_one_gpu_and_other_tasks_pass_those_that_wait() {
    let mut cluster = Cluster::new();
    let adjust = |name: &str, node| if name == "worker" { with_gpus(node, 1) } else { node };
    let [a, b, _worker] = cluster.nodes_with(["owner-a", "owner-b", "worker"], adjust).await;
    let _handles = [&a, &b, &a, &b].map(|it| it.executor().needs("gpu", 1).submit(Held(0)));
    for _ in 0..4 {
        let run = cluster.next_run().await;
        let _plain = a.submit(Held(1));
        let plain = cluster.next_run().await;
        assert_eq!((run.tag, gpus(&run), plain.tag), (0, vec![0], 1));
        run.succeed();
    }
}

#[tokio::test]
async fn a_demand_that_no_node_can_meet_names_the_resource() {
    let [_, (_cluster, owner, _worker)] = pairs_with(|node| node.resource("gpu", 2)).await;
    let executor = owner.executor().needs("gpu", 3).placement_timeout(BRIEF);
    let error = executor.submit(Where).soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::NoEligibleNode(_)), "{error}");
    let reason = r#"has 2 of the resource "gpu", and the task needs 3"#;
    assert!(error.to_string().contains(reason), "{error}");
}

#[tokio::test]
async fn failover_broadcasts_and_keys_keep_to_nodes_with_the_resource() {
    let mut cluster = Cluster::new();
    let adjust = |name: &str, node| if name.starts_with("gpu") { with_gpus(node, 1) } else { node };
    let mut nodes = cluster.nodes_with(["owner", "cpu", "gpu-a", "gpu-b"], adjust).await.to_vec();
    let gpu = nodes[0].executor().needs("gpu", 1);
    assert_eq!(reached(&gpu.broadcast()).await, ["gpu-a", "gpu-b"]);
    let mut parts = gpu.submit_keys(0..40, Where);
    while let Some((keys, name)) = parts.next().soon().await {
        assert_eq!(gpu.locate(&keys[0]).unwrap().name(), name.unwrap());
        assert!(gpu.locate(&keys[0]).unwrap().name().starts_with("gpu"));
    }

    let handle = gpu.failover(Remap::times(1)).submit(Held(0));
    let first = cluster.next_run().await.node().to_owned();
    kill(&mut nodes, &first).await;
    cluster.next_run().await.succeed();
    assert!(handle.soon().await.is_ok_and(|it| it.starts_with("gpu") && it != first));
}

#[tokio::test]
async fn forks_work_with_the_units_of_their_root() {
    let mut cluster = Cluster::new();
    let nodes = cluster.nodes_with(["a", "b"], |_, node| with_gpus(node, 2)).await;
    let leaves = nodes[0].executor().needs("gpu", 1).submit(Tree(10)).soon().await.unwrap();
    assert_eq!((leaves.len(), &leaves[0].1), (1024, &vec![0]));
    assert!(leaves.iter().all(|leaf| *leaf == leaves[0]));
}

#[tokio::test]
async fn a_child_that_needs_what_its_parent_keeps_goes_elsewhere_or_fails() {
    let quick =
        |_: &str, node| with_gpus(node, 1).failure_timeout(std::time::Duration::from_secs(3));
    let mut cluster = Cluster::new();
    let [a] = cluster.nodes_with(["a"], quick).await;
    let gpu = a.executor().needs("gpu", 1);
    let answer = gpu.submit(Parent::OfGpu).soon().await.unwrap();
    assert!(answer.starts_with(r#"deadlock: the task needs the resource "gpu""#), "{answer}");

    let answer = a.executor().limit("acme", 2).submit(Parent::OfLimit).soon().await.unwrap();
    assert_eq!(answer, "a");

    let _b = cluster.start(quick("b", cluster.describe("b"))).await;
    a.wait_for_members(2).soon().await;
    let here = gpu.filter(tasklane::Scope::All.and(|node| node.name() == "a"));
    assert_eq!(here.submit(Parent::OfGpu).soon().await.unwrap(), "b");
}

#[tokio::test]
async fn slotless_tasks_start_on_a_full_node_up_to_their_own_bound() {
    for (mut cluster, owner, worker) in pairs_with(|node| node.max_slotless(2)).await {
        let _plug = owner.submit(Held(9));
        let _plug_run = cluster.next_run().await;
        let slotless = owner.executor().slotless();
        let _handles = [0, 1, 2].map(|tag| slotless.submit(Held(tag)));
        let [first, second] = cluster.next_runs().await;
        second.settle().await;
        assert_eq!((first.tag + second.tag, worker.stats().started), (1, 3));
        first.succeed();
        assert_eq!(cluster.next_run().await.tag, 2);
    }
}
