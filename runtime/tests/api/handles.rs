//! What a handle says of its task.

use crate::support::*;
use futures_util::StreamExt;
use tasklane::policies::RandomNode;
use tasklane::{Cause, Progress, TaskState};

#[tokio::test]
async fn a_watcher_follows_and_cancels_a_task_that_another_awaits() {
    for (mut cluster, owner, worker) in pairs().await {
        let (first, second) = (owner.submit(Held(0)), owner.submit(Held(1)));
        let (watcher, run) = (first.watcher(), cluster.next_run().await);
        assert_eq!(first.id().soon().await, Some(run.cx.task_id()));
        let awaited = tokio::spawn(first);
        until(|| watcher.state() == TaskState::Running(worker.member().clone())).await;
        assert_eq!(second.state(), TaskState::Waiting);

        drop(watcher.clone());
        run.settle().await;
        watcher.cancel();
        assert_eq!(awaited.soon().await.unwrap().unwrap_err().cause(), &Cause::Cancelled);
        assert_eq!(watcher.state(), TaskState::Failed);

        cluster.next_run().await.succeed();
        second.watcher().ended().soon().await;
        assert_eq!(second.state(), TaskState::Succeeded);
    }
}

#[tokio::test]
async fn progress_streams_until_the_end_and_starts_anew_with_a_retry() {
    for (mut cluster, owner, _worker) in pairs().await {
        let handle = owner.executor().failover(RandomNode::times(1)).submit(Held(0));
        let (mut updates, run) = (handle.progress_updates(), cluster.next_run().await);
        run.cx.progress(9, 10);
        assert_eq!(updates.next().soon().await, Some(Progress::new(9, 10)));

        run.fail("no");
        let run = cluster.next_run().await;
        assert_eq!(updates.next().soon().await, Some(Progress::new(0, 10)));
        assert_eq!(handle.progress(), None);
        run.cx.progress(1, 10);
        assert_eq!(updates.next().soon().await, Some(Progress::new(1, 10)));
        run.succeed();
        assert_eq!(updates.next().soon().await, None);
    }
}

#[tokio::test]
async fn a_task_waits_for_its_only_node_to_restart_as_long_as_its_executor_says() {
    let mut cluster = Cluster::new();
    let [owner, worker] =
        cluster.nodes_with(["owner", "worker"], |_, it| it.placement_timeout(BRIEF)).await;
    let (_busy, run) = (owner.submit(Held(0)), cluster.next_run().await);
    let patient = owner.executor().placement_timeout(AGES);
    let leaving = tokio::spawn(async move { worker.leave(AGES).await });
    until(|| patient.locate_task::<Where>("key").is_none()).await;
    let error = owner.submit(Where).soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::NoEligibleNode(_)), "{error}");
    let late = patient.submit(Where);
    run.succeed();
    leaving.soon().await.unwrap();

    let _again = cluster.start(cluster.describe("again")).await;
    assert_eq!(late.soon().await.unwrap(), "again");
}

#[tokio::test]
async fn locate_task_goes_by_the_nodes_that_have_the_task() {
    let mut cluster = Cluster::new();
    let [owner, _a, _b] = cluster.nodes(["owner", "a", "b"]).await;
    let other = tasklane::Node::builder().cluster(&cluster.name).peers(owner.member().address());
    let _other = cluster.start(other.register::<Echo>()).await;
    owner.wait_for_members(4).soon().await;
    let (executor, mut parts) = (owner.executor(), owner.executor().submit_keys(0..60, Where));
    while let Some((keys, name)) = parts.next().soon().await {
        let name = name.unwrap();
        assert!(keys.iter().all(|key| executor.locate_task::<Where>(key).unwrap().name() == name));
    }
}
