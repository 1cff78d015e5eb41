//! What an attempt tells its owner, and what the next attempt is told.

use crate::support::*;
use tasklane::policies::{RandomNode, Remap};
use tasklane::{Cause, Progress};

#[tokio::test]
async fn the_handle_shows_the_latest_progress() {
    for (mut cluster, owner, _worker) in pairs().await {
        let handle = owner.submit(Held(0));
        let run = cluster.next_run().await;
        assert_eq!(handle.progress(), None);
        run.cx.progress(1, 10_000);
        until(|| handle.progress() == Some(Progress::new(1, 10_000))).await;
        (2..=10_000).for_each(|done| run.cx.progress(done, 10_000));
        until(|| handle.progress() == Some(Progress::new(10_000, 10_000))).await;
    }
}

#[tokio::test]
async fn the_next_attempt_gets_the_last_checkpoint_of_a_node_that_died() {
    let mut cluster = Cluster::new();
    let [owner, workers @ ..] = cluster.nodes(["owner", "a", "b"]).await;
    let mut workers = Vec::from(workers);
    let handle = owner.executor().key("ada").failover(Remap::times(1)).submit(Held(7));
    let first = cluster.next_run().await;
    assert_eq!(first.cx.last_checkpoint::<String>(), Ok(None));
    let large = "x".repeat(200_000);
    first.cx.checkpoint("early").soon().await.unwrap();
    first.cx.checkpoint(&large).soon().await.unwrap();
    kill(&mut workers, first.node()).await;

    let second = cluster.next_run().await;
    assert!(second.cx.last_checkpoint() == Ok(Some(large)));
    assert_eq!((second.tag, second.cx.keys::<String>().unwrap()), (7, vec!["ada".into()]));
    second.succeed();
    handle.soon().await.unwrap();
    assert_eq!(owner.stats().checkpoint_bytes, 0);
}

#[tokio::test]
async fn a_retry_keeps_the_id_and_the_random_numbers_and_has_a_greater_fencing_token() {
    for (mut cluster, owner, _worker) in pairs().await {
        let _handle = owner.executor().failover(RandomNode::times(1)).submit(Held(0));
        let run = cluster.next_run().await;
        let first = run.cx.clone();
        first.checkpoint(&41).soon().await.unwrap();
        run.fail("busy");
        let second = cluster.next_run().await.cx;

        assert_eq!((first.attempt(), first.failures()), (1, 0));
        assert_eq!((second.attempt(), second.failures()), (2, 1));
        assert!(second.fencing_token() > first.fencing_token());
        assert_eq!(second.task_id(), first.task_id());
        assert_eq!(second.rng().next_u64(), first.rng().next_u64());
        assert_eq!(second.last_checkpoint(), Ok(Some(41)));
        assert_eq!(first.checkpoint(&0).soon().await, Err(Cause::Cancelled));
    }
}

#[tokio::test]
async fn a_checkpoint_over_the_limit_is_refused_and_the_task_goes_on() {
    for (mut cluster, owner, _worker) in pairs_with(|node| node.max_payload(100)).await {
        let handle = owner.submit(Held(0));
        let run = cluster.next_run().await;
        let refusal = run.cx.checkpoint(&"x".repeat(100)).soon().await;
        assert_eq!(refusal, Err(Cause::TooLarge { size: 105, limit: 100 }));
        run.succeed();
        handle.soon().await.unwrap();
    }
}
