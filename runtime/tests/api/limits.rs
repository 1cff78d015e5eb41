//! Limits, rates and delays.

use crate::support::*;
use futures_util::future::join_all;
use std::time::{Duration, Instant};
use tasklane::{Cause, Node, NodeBuilder};

async fn three(cluster: &mut Cluster) -> [Node; 3] {
    let roomy =
        |name: &str, node: NodeBuilder| if name == "worker" { node.slots(16) } else { node };
    cluster.nodes_with(["worker", "owner-a", "owner-b"], roomy).await
}

#[tokio::test]
async fn a_limit_holds_over_all_owners_and_a_full_key_delays_no_other() {
    let mut cluster = Cluster::new();
    let [worker, a, b] = three(&mut cluster).await;
    let handles = [&a, &b, &a, &b, &a].map(|it| it.executor().limit("acme", 2).submit(Held(0)));
    let [mut oldest, mut latest] = cluster.next_runs().await;
    for _ in 0..3 {
        let other = b.executor().limit(&7, 1).submit(Held(1));
        let run = cluster.next_run().await;
        assert_eq!(run.tag, 1);
        run.succeed();
        other.soon().await.unwrap();
        oldest.succeed();
        (oldest, latest) = (latest, cluster.next_run().await);
    }
    [oldest, latest].into_iter().for_each(Run::succeed);
    assert!(join_all(handles).soon().await.iter().all(Result::is_ok));
    cluster.assert_nothing_else_ran(&[&worker, &a, &b]).await;
}

#[tokio::test]
async fn each_task_goes_by_the_size_that_it_states() {
    let mut cluster = Cluster::new();
    let [worker, a, _b] = three(&mut cluster).await;
    let submit = |size| a.executor().limit("acme", size).submit(Held(size));
    let _narrow = submit(1);
    let first = cluster.next_run().await;
    let _wide = submit(2);
    let second = cluster.next_run().await;
    let _narrow_too = submit(1);
    first.succeed();
    second.settle().await;
    assert_eq!(worker.stats().started, 2);
    second.succeed();
    assert_eq!(cluster.next_run().await.tag, 1);
}

#[tokio::test]
async fn the_permits_of_a_dead_owner_come_back_whether_or_not_it_kept_the_counts() {
    for names in [["owner-a", "owner-b", "worker"], ["worker", "owner-b", "owner-a"]] {
        let mut cluster = Cluster::new();
        let patient = |_: &str, node: NodeBuilder| node.failure_timeout(AGES);
        let mut nodes = Vec::from(cluster.nodes_with(names, patient).await);
        let owner = nodes.iter().find(|it| it.member().name() == "owner-a").unwrap();
        owner.executor().limit("acme", 1).submit(Held(0)).detach();
        let first = cluster.next_run().await;
        let _waiting = nodes[1].executor().limit("acme", 1).submit(Held(1));
        kill(&mut nodes, "owner-a").await;
        let second = cluster.next_run().await;
        assert!(second.tag == 1 && first.cx.is_cancelled());
    }
}

#[tokio::test]
async fn a_rate_spaces_the_starts_of_all_owners() {
    let mut cluster = Cluster::new();
    let [_worker, a, b] = three(&mut cluster).await;
    let (start, submit) =
        (Instant::now(), |it: &Node| it.executor().rate("mail", 2, BRIEF).submit(Where));
    let results = join_all([&a, &b, &a, &b, &a, &b, &a].map(submit)).soon().await;
    assert!(results.iter().all(Result::is_ok) && start.elapsed() >= 3 * BRIEF);

    let hourly = a.executor().rate("report", 1, AGES);
    hourly.submit(Where).soon().await.unwrap();
    let error = hourly.timeout(BRIEF).submit(Where).soon().await.unwrap_err();
    assert_eq!(error.cause(), &Cause::TimedOut);
}

#[tokio::test]
async fn a_delayed_task_starts_later_and_can_be_cancelled_meanwhile() {
    for (mut cluster, owner, worker) in pairs().await {
        let (start, never) = (Instant::now(), owner.executor().after(AGES).submit(Held(0)));
        owner.executor().after(BRIEF).submit(Where).soon().await.unwrap();
        assert!(start.elapsed() >= BRIEF);
        never.cancel();
        assert_eq!(never.soon().await.unwrap_err().cause(), &Cause::Cancelled);
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn terms_that_cannot_work_are_refused_with_the_reason() {
    let [(_cluster, node, _), _] = pairs().await;
    let executor = node.executor();
    for (executor, words) in [
        (executor.limit("acme", 0), r#"the limit "acme" is 0"#),
        (executor.limit(&"k".repeat(300), 1), "the key of a limit"),
        (executor.rate("mail", 1, Duration::ZERO), r#"the period of the rate "mail" is zero"#),
        (executor.rate("api", 1, BRIEF).rate("api", 9, AGES), "has two periods"),
        (executor.needs("", 1), "the name of a resource"),
        ((0..9).fold(executor.clone(), |it, key| it.limit(&key, 1)), "at most 8 limits"),
    ] {
        let error = executor.submit(Where).soon().await.unwrap_err();
        assert!(matches!(error.cause(), Cause::Invalid(it) if it.contains(words)), "{error}");
    }
    let endless = executor.after(Duration::MAX).rate("mail", 1, Duration::MAX).timeout(BRIEF);
    assert_eq!(endless.submit(Where).soon().await.unwrap_err().cause(), &Cause::TimedOut);
    executor.rate("once", 1, Duration::MAX).submit(Where).soon().await.unwrap();
}
