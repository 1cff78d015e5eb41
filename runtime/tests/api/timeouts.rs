//! A task's timeout is final; an attempt's is a failure.

use crate::support::*;
use std::time::Duration;
use tasklane::policies::{RandomNode, Remap};
use tasklane::{Cause, Started};

#[tokio::test]
async fn a_timeout_stops_the_task_whatever_retries_are_left() {
    for (mut cluster, owner, worker) in pairs().await {
        // On a busy machine the time may be up before the task starts, so it gets more until it does.
        for timeout in (0..10).map(|doublings| Duration::from_millis(10 << doublings)) {
            let executor = owner.executor().timeout(timeout).failover(RandomNode::times(5));
            let error = executor.submit(Held(0)).soon().await.unwrap_err();
            assert_eq!(error.cause(), &Cause::TimedOut);
            if let Some(run) = cluster.unseen_runs(&[&owner, &worker]).await.pop() {
                assert_ne!(error.started(), Started::No);
                run.stopped().await;
                break;
            }
        }
        until(|| worker.stats().started > 0).await;
        assert_eq!((worker.stats().started, owner.stats().retries), (1, 0));
    }
}

#[tokio::test]
async fn a_task_that_expires_while_it_waits_never_starts() {
    for (mut cluster, owner, worker) in pairs().await {
        let blocker = owner.submit(Held(0));
        let run = cluster.next_run().await;
        // The first waits on the worker, and the others at the owner.
        let hasty = [1, 2, 3].map(|tag| owner.executor().timeout(BRIEF).submit(Held(tag)));
        for handle in hasty {
            let error = handle.soon().await.unwrap_err();
            assert_eq!(error.cause(), &Cause::TimedOut);
            assert_ne!(error.started(), Started::Yes);
        }
        run.settle().await;
        run.succeed();
        blocker.soon().await.unwrap();
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn an_attempt_that_times_out_is_stopped_and_retried() {
    for (mut cluster, owner, worker) in pairs().await {
        let executor = owner.executor().attempt_timeout(BRIEF).failover(Remap::times(1));
        let handle = executor.submit(Held(0));
        cluster.next_run().await.stopped().await;
        cluster.next_run().await.stopped().await;

        let error = handle.soon().await.unwrap_err();
        assert_eq!((error.cause(), error.started()), (&Cause::AttemptTimedOut, Started::Yes));
        assert_eq!(error.attempts().len(), 2);
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn time_in_the_queue_does_not_count_against_an_attempt() {
    for (mut cluster, owner, _worker) in pairs().await {
        let _blocker = owner.submit(Held(0));
        let run = cluster.next_run().await;
        let patient = owner.executor().attempt_timeout(BRIEF).submit(Held(1));
        let clock = owner.executor().timeout(2 * BRIEF).submit(Held(2));
        assert_eq!(clock.soon().await.unwrap_err().cause(), &Cause::TimedOut);
        run.succeed();

        assert_eq!(cluster.next_run().await.tag, 1);
        assert_eq!(patient.soon().await.unwrap_err().cause(), &Cause::AttemptTimedOut);
    }
}
