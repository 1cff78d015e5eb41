//! Which failures each policy retries, and where.

use crate::support::*;
use tasklane::policies::{Backoff, FailoverPolicy, Failure, FailureExt, Never, RandomNode, Remap};
use tasklane::policies::{TaskViewExt, Verdict};
use tasklane::{Cause, RuledOut, Started};

#[tokio::test]
async fn without_failover_a_lost_node_reaches_the_caller() {
    for explicit in [false, true] {
        let mut cluster = Cluster::new();
        let [owner, workers @ ..] = cluster.nodes(["owner", "a", "b"]).await;
        let executor = if explicit { owner.executor().failover(Never) } else { owner.executor() };
        let (handle, mut workers) = (executor.submit(Held(0)), Vec::from(workers));
        let run = cluster.next_run().await;
        run.settle().await;
        kill(&mut workers, run.node()).await;

        let error = handle.soon().await.unwrap_err();
        assert_eq!(error.cause(), &Cause::NodeLost(run.cx.node().clone()));
        assert_eq!(error.started(), Started::Yes);
        cluster.assert_nothing_else_ran(&[&owner, &workers[0]]).await;
    }
}

#[tokio::test]
async fn remap_hides_a_lost_node() {
    let mut cluster = Cluster::new();
    let [owner, workers @ ..] = cluster.nodes(["owner", "a", "b"]).await;
    let handle = owner.executor().failover(Remap::times(1)).submit(Held(0));
    let mut workers = Vec::from(workers);
    kill(&mut workers, cluster.next_run().await.node()).await;
    cluster.next_run().await.succeed();

    assert_eq!(handle.soon().await.unwrap(), workers[0].member().name());
    assert_eq!((owner.stats().failed_over, owner.stats().retries), (1, 1));
}

#[tokio::test]
async fn remap_gives_the_caller_a_tasks_own_error_after_one_run() {
    for (mut cluster, owner, worker) in pairs().await {
        let handle = owner.executor().failover(Remap::times(3)).submit(Held(0));
        cluster.next_run().await.fail("declined");

        let error = handle.soon().await.unwrap_err();
        assert_eq!((error.cause(), error.started()), (&Cause::Task, Started::Yes));
        assert_eq!(error.attempts().len(), 1);
        assert_eq!(error.into_task_error().unwrap(), "declined");
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn random_node_retries_a_tasks_own_error_or_panic_on_another_node() {
    let mut cluster = Cluster::new();
    let [a, b] = cluster.nodes(["a", "b"]).await;
    for panics in [false, true] {
        let handle = a.executor().failover(RandomNode::times(2)).submit(Held(0));
        let first = cluster.next_run().await;
        let failed_on = first.node().to_owned();
        if panics {
            first.panic()
        } else {
            first.fail("busy")
        }
        cluster.next_run().await.succeed();

        assert_ne!(handle.soon().await.unwrap(), failed_on);
        cluster.assert_nothing_else_ran(&[&a, &b]).await;
    }
}

#[tokio::test]
async fn a_task_that_always_errs_runs_once_more_than_its_retries_and_the_error_lists_each() {
    let mut cluster = Cluster::new();
    let [a, b, c] = cluster.nodes(["a", "b", "c"]).await;
    let handle = a.executor().failover(RandomNode::times(2)).submit(Held(0));
    let mut tried = Vec::new();
    for error in ["first", "second", "third"] {
        let run = cluster.next_run().await;
        tried.push(run.node().to_owned());
        run.fail(error);
    }

    let error = handle.soon().await.unwrap_err();
    let listed: Vec<_> = error.attempts().iter().map(|it| it.node().name()).collect();
    assert_eq!(listed, tried);
    assert!(error.attempts().iter().all(|attempt| attempt.cause() == &Cause::Task));
    assert_eq!(error.to_string(), format!("third (after attempts on {})", tried.join(", ")));
    tried.sort();
    assert_eq!(tried, ["a", "b", "c"], "untried nodes come first");
    cluster.assert_nothing_else_ran(&[&a, &b, &c]).await;
}

#[tokio::test]
async fn a_retry_never_leaves_the_filter_even_when_that_means_failing() {
    let mut cluster = Cluster::new();
    let [owner, inside, outside] = cluster
        .nodes_with(["owner", "inside", "outside"], |_, node| node.placement_timeout(BRIEF))
        .await;
    let handle = owner.executor().filter(["inside"]).failover(RandomNode::times(5)).submit(Held(0));
    cluster.next_run().await.fail("busy");
    assert_eq!(cluster.next_run().await.node(), "inside");
    drop(inside);

    let error = handle.soon().await.unwrap_err();
    let Cause::NoEligibleNode(reasons) = error.cause() else { panic!("{error}") };
    assert!(reasons.contains(&(outside.member().clone(), RuledOut::Filtered)), "{error}");
    assert_eq!((error.started(), error.attempts().len()), (Started::Yes, 2));
    cluster.assert_nothing_else_ran(&[&owner, &outside]).await;
}

#[tokio::test]
async fn backoff_delays_the_retries_that_its_inner_policy_grants() {
    for (mut cluster, owner, worker) in pairs().await {
        let slow = Backoff::new(RandomNode::times(1), AGES);
        let delayed = owner.executor().failover(slow).submit(Held(1));
        cluster.next_run().await.fail("busy");
        until(|| owner.stats().retries == 1).await;

        let capped = owner.executor().failover(slow.up_to(BRIEF)).submit(Held(2));
        for _ in 0..2 {
            let run = cluster.next_run().await;
            assert_eq!(run.tag, 2);
            run.fail("busy");
        }
        assert_eq!(capped.soon().await.unwrap_err().attempts().len(), 2);
        assert_eq!(owner.stats().waiting, 1);
        drop(delayed);
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn a_failover_policy_sees_the_typed_task_keys_and_error() {
    struct RetryBusy;

    impl FailoverPolicy for RetryBusy {
        fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
            assert_eq!(cx.task().decode::<Held>(), Some(Held(7)));
            assert_eq!(cx.task().decode_keys::<String>(), Some(vec!["ada".into()]));
            assert!(cx.task().decode::<Echo>().is_none() && cx.error::<Echo>().is_none());
            match cx.error::<Held>().as_deref() {
                Some("busy") => Verdict::retry().on(cx.node()),
                _ => Verdict::give_up(),
            }
        }
    }

    for (mut cluster, owner, _worker) in pairs().await {
        let handle = owner.executor().key("ada").failover(RetryBusy).submit(Held(7));
        cluster.next_run().await.fail("busy");
        cluster.next_run().await.fail("declined");
        assert_eq!(handle.soon().await.unwrap_err().into_task_error().unwrap(), "declined");
    }
}
