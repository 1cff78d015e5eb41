//! What a node holds is bounded, and is given back.

use crate::support::*;
use futures_util::{FutureExt, StreamExt};
use std::sync::atomic::{AtomicUsize, Ordering};
use tasklane::{Cause, Limit, Started};

#[tokio::test]
async fn with_a_stalled_worker_submit_refuses_and_names_the_limit() {
    for (mut cluster, owner, worker) in pairs_with(|node| node.max_tasks(100)).await {
        let blocker = owner.submit(Held(0));
        let run = cluster.next_run().await;
        let mut accepted: Vec<_> = (0..10_000).map(|_| owner.submit(Where)).collect();
        for refused in accepted.split_off(99) {
            let error = refused.now_or_never().expect("a refusal is immediate").unwrap_err();
            assert_eq!(error.cause(), &Cause::LimitReached(Limit::Tasks(100)));
            assert_eq!(error.started(), Started::No);
            assert!(error.to_string().contains("`max_tasks`"), "{error}");
        }
        run.settle().await;
        until(|| owner.stats().unresolved == 100).await;
        assert!(worker.stats().queued < 5, "the backlog stays with the owner");

        run.succeed();
        blocker.soon().await.unwrap();
        for handle in accepted {
            handle.soon().await.expect("nothing that was accepted is lost");
        }
    }
}

#[tokio::test]
async fn unread_results_count_against_the_bytes_until_they_are_read() {
    let echo = || Echo("x".repeat(40_000));
    for (_, owner, _worker) in pairs_with(|node| node.max_task_bytes(100_000)).await {
        let [first, _second] = [owner.submit(echo()), owner.submit(echo())];
        until(|| owner.stats().succeeded == 2).await;
        let error = owner.submit(echo()).soon().await.unwrap_err();
        assert_eq!(error.cause(), &Cause::LimitReached(Limit::TaskBytes(100_000)));
        assert!(error.to_string().contains("`max_task_bytes`"), "{error}");

        first.soon().await.unwrap();
        owner.submit(echo()).soon().await.unwrap();
    }
}

#[tokio::test]
async fn with_a_stalled_worker_map_waits_and_then_gives_each_result_under_its_index() {
    for max_tasks in [5, 1_000_000] {
        for (mut cluster, owner, _worker) in pairs_with(|node| node.max_tasks(max_tasks)).await {
            owner.submit(Held(0)).detach();
            let (run, taken) = (cluster.next_run().await, AtomicUsize::new(0));
            let mut results = owner.executor().map((0..2000).map(|index| {
                taken.fetch_add(1, Ordering::Relaxed);
                Echo(index.to_string())
            }));
            for _ in 0..3 {
                assert!(results.next().now_or_never().is_none(), "it waits, and does not refuse");
                run.settle().await;
            }
            assert!(taken.load(Ordering::Relaxed) < 100, "it reads only a window ahead");

            run.succeed();
            let mut results: Vec<_> = results.collect().soon().await;
            results.sort_by_key(|(index, _)| *index);
            assert!(results.into_iter().eq((0..2000).map(|index| (index, Ok(index.to_string())))));
        }
    }
}

#[tokio::test]
async fn dropping_an_endless_map_cancels_what_is_under_way() {
    for (mut cluster, owner, worker) in pairs().await {
        let results = owner.executor().map((0..).map(Held));
        let run = cluster.next_run().await;
        drop(results);
        run.stopped().await;
        cluster.unseen_runs(&[&owner, &worker]).await;
        assert_eq!(owner.stats().cancelled, owner.stats().submitted);
    }
}

/// Each round fills the owner's quota to the brim, so one task or byte that stayed would be noticed.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_million_tasks_awaited_dropped_cancelled_and_orphaned_leave_nothing_behind() {
    const ROUND: usize = 10_000;
    // Its length, its text and the checksum of its shape.
    const BYTES: usize = 1 + 7 + 4;
    let echo = || Echo("1234567".into());
    let mut cluster = Cluster::new();
    let [a, doomed, b] = cluster
        .nodes_with(["a", "owner", "b"], |_, it| it.max_tasks(ROUND).max_task_bytes(BYTES * ROUND))
        .await;
    let mut doomed = Some(doomed);
    for round in 0..100 {
        if let Some(doomed) = doomed.take_if(|_| round == 50) {
            (0..ROUND).for_each(|_| doomed.submit(Held(0)).detach());
            cluster.next_runs::<2>().await;
        }
        let mut handles: Vec<_> = (0..ROUND).map(|_| a.submit(echo())).collect();
        drop(handles.split_off(2 * ROUND / 3));
        let cancelled = handles.split_off(ROUND / 3);
        cancelled.iter().for_each(|handle| handle.cancel());
        let outcomes = async {
            for handle in handles {
                assert_eq!(handle.await.unwrap(), echo().0);
            }
            for handle in cancelled {
                assert!(handle.await.err().is_none_or(|error| error.cause() == &Cause::Cancelled));
            }
        };
        outcomes.soon().await;
        until(|| a.stats().is_idle()).await;
        // The counters are published a moment before dropped handles' quota is given back.
        a.submit(Where).soon().await.unwrap();
    }
    cluster.unseen_runs(&[&a, &b]).await;
    let stats = a.stats();
    assert_eq!((stats.succeeded + stats.cancelled, stats.failed), (1_000_100, 0));
    assert!(stats.cancelled > 0 && stats.members == 2);
}
