//! Cancelling, dropping and detaching, and what the counters make of them.

use crate::support::*;
use serde::{Deserialize, Serialize};
use tasklane::policies::RandomNode;
use tasklane::{Cause, Context, NoError, Started, Task};
use tokio::sync::{mpsc, oneshot};

#[tokio::test]
async fn a_cancel_stops_a_running_task_with_no_retry_and_the_next_starts() {
    for (mut cluster, owner, worker) in pairs().await {
        let handle = owner.executor().failover(RandomNode::times(3)).submit(Held(0));
        let run = cluster.next_run().await;
        let next = owner.submit(Where);
        run.settle().await;
        handle.cancel();

        let error = handle.soon().await.unwrap_err();
        assert_eq!((error.cause(), error.started()), (&Cause::Cancelled, Started::Yes));
        run.cx.cancelled().soon().await;
        run.stopped().await;
        next.soon().await.unwrap();
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn a_task_that_is_cancelled_while_it_waits_never_starts() {
    for (mut cluster, owner, worker) in pairs().await {
        let blocker = owner.submit(Held(0));
        let run = cluster.next_run().await;
        let [queued, dropped, unsent] = [1, 2, 3].map(|tag| owner.submit(Held(tag)));
        run.settle().await;
        unsent.cancel();
        assert_eq!(unsent.soon().await.unwrap_err().started(), Started::No);
        drop(dropped);
        queued.cancel();
        assert_eq!(queued.soon().await.unwrap_err().cause(), &Cause::Cancelled);

        run.settle().await;
        run.succeed();
        blocker.soon().await.unwrap();
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn dropping_a_handle_cancels_its_task_and_detaching_does_not() {
    for (mut cluster, owner, _worker) in pairs().await {
        let dropped = owner.submit(Held(0));
        let run = cluster.next_run().await;
        drop(dropped);
        run.stopped().await;

        owner.submit(Held(1)).detach();
        let run = cluster.next_run().await;
        run.settle().await;
        run.succeed();
        until(|| owner.stats().is_idle() && owner.stats().succeeded == 1).await;
        assert_eq!(owner.stats().cancelled, 1);
    }
}

#[tokio::test]
async fn a_token_is_cancelled_when_its_attempt_stops_or_ends_and_cancels_nothing_itself() {
    for (mut cluster, owner, worker) in pairs().await {
        let handle = owner.submit(Held(0));
        let run = cluster.next_run().await;
        let (cx, token) = (run.cx.clone(), run.cx.cancellation_token());
        cx.cancellation_token().cancel();
        run.settle().await;
        assert!(!cx.is_cancelled() && !token.is_cancelled());
        assert!(!cx.cancellation_token().is_cancelled());

        handle.cancel();
        cx.cancelled().soon().await;
        assert!(token.is_cancelled() && cx.cancellation_token().is_cancelled());
        run.stopped().await;

        for keeps_context in [true, false] {
            let handle = owner.submit(Held(1));
            let run = cluster.next_run().await;
            let token = run.cx.cancellation_token();
            let cx = keeps_context.then(|| run.cx.clone());
            run.cx.cancellation_token().cancel();
            run.succeed();
            handle.soon().await.unwrap();
            token.cancelled().soon().await;
            assert!(cx.is_none_or(|cx| cx.is_cancelled()));
        }
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

/// Blocks a thread until the test drops the sender that it is given.
#[derive(Serialize, Deserialize)]
struct Blocks;

type Gates = mpsc::UnboundedSender<(Context, oneshot::Sender<()>)>;

impl Task for Blocks {
    const NAME: &'static str = "blocks";
    type Output = ();
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<(), NoError> {
        let (inner, (gate, opened)) = (cx.clone(), oneshot::channel());
        let code = move || {
            let _ = inner.state::<Gates>().unwrap().send((inner.clone(), gate));
            let _ = opened.blocking_recv();
        };
        cx.blocking(code).await;
        Ok(())
    }
}

#[tokio::test]
async fn a_cancelled_task_keeps_its_slot_until_its_blocking_code_returns() {
    let (sender, mut gates): (Gates, _) = mpsc::unbounded_channel();
    let pairs = pairs_with(|node| node.register::<Blocks>().state(sender.clone())).await;
    for (_, owner, worker) in pairs {
        let handle = owner.submit(Blocks);
        let (cx, gate) = gates.recv().soon().await.unwrap();
        handle.cancel();
        assert_eq!(handle.soon().await.unwrap_err().cause(), &Cause::Cancelled);
        cx.cancelled().soon().await;

        let shut_out = owner.executor().timeout(2 * BRIEF).submit(Where);
        assert_eq!(shut_out.soon().await.unwrap_err().cause(), &Cause::TimedOut);
        assert_eq!((worker.stats().started, worker.stats().running), (1, 1));
        drop(gate);
        owner.submit(Where).soon().await.unwrap();
    }
}

#[tokio::test]
async fn the_counters_tell_finished_tasks_from_a_cancelled_one() {
    for (mut cluster, owner, worker) in pairs().await {
        for _ in 0..10 {
            owner.submit(Where).soon().await.unwrap();
        }
        let handle = owner.submit(Held(0));
        let run = cluster.next_run().await;
        handle.cancel();
        run.stopped().await;
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;

        let stats = owner.stats();
        assert_eq!(worker.stats().started, 11);
        assert_eq!((stats.submitted, stats.succeeded, stats.cancelled), (11, 10, 1));
        assert_eq!((stats.failed, stats.waiting), (0, 0));
    }
}
