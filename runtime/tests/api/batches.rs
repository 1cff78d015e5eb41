//! Small tasks that travel together: whatever happens to one happens to that one alone.

use crate::support::*;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use tasklane::policies::Remap;
use tasklane::{Cause, Context, Node, NodeBuilder, Task, TaskId, TaskState};

const COUNT: u32 = 5000;

/// Returns its number, and its id. A few do something unusual first.
#[derive(Serialize, Deserialize)]
struct Varied(u32);

impl Task for Varied {
    const NAME: &'static str = "varied";
    type Output = (u32, TaskId, Vec<u8>);
    type Error = u32;

    async fn run(self, cx: Context) -> Result<Self::Output, u32> {
        let mut padding = Vec::new();
        match self.0 % 500 {
            100 => return Err(self.0),
            200 => padding.resize(3000, 7),
            250 => tokio::time::sleep(BRIEF / 5).await,
            300 => assert!(cx.executor().submit(Where).await.is_ok()),
            350 => cx.checkpoint(&self.0).await.expect("its owner lives"),
            400 => assert_eq!(cx.fork_local(async { 1 }).await, Ok(1)),
            _ => {}
        }
        Ok((self.0, cx.task_id(), padding))
    }
}

async fn fill_slots(cluster: &mut Cluster, count: usize) -> Vec<Run> {
    let mut runs = Vec::new();
    for _ in 0..count {
        runs.push(cluster.next_run().await);
    }
    runs
}

fn wide(node: NodeBuilder) -> NodeBuilder {
    node.register::<Varied>()
}

/// An owner, and a worker whose slots give it credit for a batch.
async fn wide_pair(cluster: &mut Cluster) -> [Node; 2] {
    let slots = |name: &str| if name == "owner" { 0 } else { 8 };
    cluster.nodes_with(["owner", "worker"], |name, node| wide(node).slots(slots(name))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_task_of_a_map_has_its_own_outcome_and_id_whatever_its_neighbours_do() {
    let mut cluster = Cluster::new();
    let [owner, worker] = wide_pair(&mut cluster).await;
    for node in [&owner, &worker] {
        let outcomes: Vec<_> = node.executor().map((0..COUNT).map(Varied)).collect().soon().await;
        let (mut indices, mut ids) = (BTreeSet::new(), BTreeSet::new());
        for (index, outcome) in outcomes {
            assert!(indices.insert(index));
            match (index as u32, outcome) {
                (index, Ok((number, id, padding))) => {
                    assert_eq!((number, padding.is_empty()), (index, index % 500 != 200));
                    assert!(ids.insert(id));
                }
                (index, Err(error)) => assert_eq!(error.task_error(), Some(&index)),
            }
        }
        assert_eq!((indices.len(), ids.len()), (COUNT as usize, COUNT as usize - 10));
    }
    cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    assert_eq!((owner.stats().succeeded, owner.stats().failed), (u64::from(COUNT) - 10, 10));
}

#[tokio::test]
async fn a_handle_knows_the_id_that_its_body_is_shown() {
    for (_cluster, owner, _worker) in pairs_with(wide).await {
        let handles: Vec<_> = (0..100).map(|number| owner.submit(Varied(number))).collect();
        for (number, handle) in (0..).zip(handles) {
            let id = handle.id().soon().await.unwrap();
            assert_eq!(handle.soon().await, Ok((number, id, Vec::new())));
        }
    }
}

#[tokio::test]
async fn a_cancel_ends_only_its_own_task_whether_that_runs_is_queued_or_is_unsent() {
    let mut cluster = Cluster::new();
    let [owner, worker] = wide_pair(&mut cluster).await;
    let handles: Vec<_> = (0..40).map(|tag| owner.submit(Held(tag))).collect();
    let mut runs = fill_slots(&mut cluster, 8).await;
    until(|| matches!(handles[3].state(), TaskState::Running(_))).await;
    let cancelled = [30, 9, 3];
    cancelled.into_iter().for_each(|tag| handles[tag].cancel());
    runs.remove(runs.iter().position(|run| run.tag == 3).unwrap()).stopped().await;
    runs.into_iter().for_each(Run::succeed);
    for _ in 8..38 {
        cluster.next_run().await.succeed();
    }
    for (tag, handle) in handles.into_iter().enumerate() {
        let cause = handle.soon().await.err().map(|error| error.cause().clone());
        assert_eq!(cause, cancelled.contains(&tag).then_some(Cause::Cancelled), "{tag}");
    }
    cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
}

#[tokio::test]
async fn dropping_a_map_stops_what_runs_and_starts_no_more() {
    let mut cluster = Cluster::new();
    let [owner, worker] = wide_pair(&mut cluster).await;
    let map = owner.executor().map((0..).map(Held));
    let runs = fill_slots(&mut cluster, 8).await;
    drop(map);
    for run in runs {
        run.stopped().await;
    }
    cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    assert_eq!(owner.stats().cancelled, owner.stats().submitted);
}

#[tokio::test]
async fn an_urgent_task_overtakes_a_batch_on_its_worker() {
    let mut cluster = Cluster::new();
    let [owner, worker] = wide_pair(&mut cluster).await;
    let _map = owner.executor().map((0..).map(Held));
    let mut runs = fill_slots(&mut cluster, 8).await;
    let _urgent = worker.executor().priority(1).submit(Held(99));
    until(|| worker.stats().queued == 3).await;
    runs.remove(0).succeed();
    assert_eq!(cluster.next_run().await.tag, 99);
}

#[tokio::test]
async fn all_of_a_batch_fails_over_when_its_worker_dies() {
    let mut cluster = Cluster::new();
    let mut nodes = Vec::from(wide_pair(&mut cluster).await);
    let map = nodes[0].executor().failover(Remap::times(1)).map((0..20).map(Held));
    let outcomes = tokio::spawn(map.map(|(_, outcome)| outcome.unwrap()).collect::<Vec<_>>());
    let _lost = fill_slots(&mut cluster, 8).await;
    kill(&mut nodes, "worker").await;
    let _heir = cluster.start(cluster.describe("heir")).await;
    for _ in 0..20 {
        cluster.next_run().await.succeed();
    }
    assert_eq!(outcomes.soon().await.unwrap(), ["heir"; 20]);
}

/// The driver wakes one of many callers, and leaves the others to whichever is polled next.
#[tokio::test]
async fn callers_are_woken_though_an_earlier_one_never_looks_at_its_handle_again() {
    let mut cluster = Cluster::new();
    let [owner, _worker] = wide_pair(&mut cluster).await;
    for _ in 0..20 {
        let submit = |_| owner.submit(Echo("again".into()));
        let mut handles: Vec<_> = (0..200).map(submit).collect();
        let (last, ignored) = (handles.pop().unwrap(), &mut handles);
        let mut nobody = std::task::Context::from_waker(std::task::Waker::noop());
        ignored.retain_mut(|handle| std::pin::Pin::new(handle).poll(&mut nobody).is_pending());
        // On a task of its own, which no timer polls again.
        assert_eq!(tokio::spawn(last).soon().await.unwrap().unwrap(), "again");
    }
}
