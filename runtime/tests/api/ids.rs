//! `task_id` as an idempotency key and `fencing_token` as a fence, for every kind of task.

use crate::support::*;
use futures_util::StreamExt;
use std::collections::{BTreeMap, BTreeSet};
use tasklane::policies::{RandomNode, Remap};
use tasklane::{Context, Node, TaskId};

/// Submits a child with each tag in turn, lets each finish, and gives their ids.
async fn children(cluster: &mut Cluster, parent: &Context, tags: &[u32]) -> Vec<TaskId> {
    let mut ids = Vec::new();
    for tag in tags {
        let child = parent.executor().submit(Held(*tag));
        let run = cluster.next_run().await;
        assert!(run.cx.fencing_token() > parent.fencing_token());
        ids.push(run.cx.task_id());
        run.succeed();
        child.soon().await.unwrap();
    }
    ids
}

async fn roomy_node(cluster: &mut Cluster) -> Node {
    let [node] = cluster.nodes_with(["a"], |_, node| node.slots(8)).await;
    node
}

#[tokio::test]
async fn a_retried_parents_children_keep_their_ids_in_any_order_and_no_other_has_them() {
    let mut cluster = Cluster::new();
    let node = roomy_node(&mut cluster).await;
    let _parent = node.executor().failover(RandomNode::times(1)).submit(Held(0));
    let parent = cluster.next_run().await;
    let first = children(&mut cluster, &parent.cx, &[1, 2, 2]).await;
    assert_eq!(BTreeSet::from_iter(first.iter().chain([&parent.cx.task_id()])).len(), 4);
    parent.fail("again");
    let parent = cluster.next_run().await;
    let second = children(&mut cluster, &parent.cx, &[3, 2, 2, 1]).await;
    assert_eq!(second[1..], [first[1], first[2], first[0]]);
    assert!(!first.contains(&second[0]));

    let _other = node.submit(Held(0));
    let other = cluster.next_run().await;
    assert!(!first.contains(&children(&mut cluster, &other.cx, &[1]).await[0]));
}

#[tokio::test]
async fn a_parent_that_resumes_goes_on_with_the_ids_that_followed_its_checkpoint() {
    let mut cluster = Cluster::new();
    let node = roomy_node(&mut cluster).await;
    let _parent = node.executor().failover(RandomNode::times(3)).submit(Held(0));
    let mut in_doubt = None;
    let mut finished = BTreeSet::new();
    for attempt in 0..3u32 {
        let parent = cluster.next_run().await;
        assert_eq!(parent.cx.last_checkpoint(), Ok(attempt.checked_sub(1)));
        let [done] = children(&mut cluster, &parent.cx, &[7]).await[..] else { unreachable!() };
        assert!(in_doubt.is_none_or(|id| id == done) && finished.insert(done));
        parent.cx.checkpoint(&attempt).soon().await.unwrap();
        in_doubt = children(&mut cluster, &parent.cx, &[7]).await.pop();
        parent.fail("again");
    }
    // One that starts afresh repeats them all.
    let parent = cluster.next_run().await;
    assert_eq!(BTreeSet::from_iter(children(&mut cluster, &parent.cx, &[7; 3]).await), finished);
}

#[tokio::test]
async fn a_child_that_finished_beyond_a_gap_keeps_its_id_after_a_checkpoint() {
    let mut cluster = Cluster::new();
    let node = roomy_node(&mut cluster).await;
    let _parent = node.executor().failover(RandomNode::times(1)).submit(Held(0));
    let parent = cluster.next_run().await;
    let executor = parent.cx.executor();
    let mut outcomes = executor.map([Held(1), Held(2)]);
    let finish_the_second = async {
        let mut runs: [_; 2] = cluster.next_runs().await;
        runs.sort_by_key(|run| run.tag);
        let ids = runs.each_ref().map(|run| run.cx.task_id());
        let [first, second] = runs;
        second.succeed();
        (ids, first)
    };
    let (read, (ids, _first)) = tokio::join!(outcomes.next().soon(), finish_the_second);
    assert_eq!(read.unwrap().0, 1);
    drop(outcomes);
    parent.cx.checkpoint(&0u32).soon().await.unwrap();
    parent.fail("again");
    let parent = cluster.next_run().await;
    assert_eq!(parent.cx.last_checkpoint(), Ok(Some(0u32)));
    assert_eq!(children(&mut cluster, &parent.cx, &[1, 2]).await, ids);
}

#[tokio::test]
async fn forks_after_a_checkpoint_do_not_take_the_ids_of_those_before_it() {
    let mut cluster = Cluster::new();
    let node = roomy_node(&mut cluster).await;
    let _root = node.executor().failover(RandomNode::times(1)).submit(Held(0));
    let fork = async |cluster: &mut Cluster, root: &Context, tag| {
        let (fork, run) = (tokio::spawn(root.inline(Held(tag))), cluster.next_run().await);
        let id = run.cx.task_id();
        run.succeed();
        fork.soon().await.unwrap().map(|_| id).unwrap()
    };
    let root = cluster.next_run().await;
    let before = fork(&mut cluster, &root.cx, 1).await;
    root.cx.checkpoint(&()).soon().await.unwrap();
    let after = fork(&mut cluster, &root.cx, 2).await;
    root.fail("again");
    let root = cluster.next_run().await;
    assert_eq!(root.cx.last_checkpoint(), Ok(Some(())));
    assert_eq!(fork(&mut cluster, &root.cx, 2).await, after);
    assert_ne!(after, before);
}

#[tokio::test]
async fn each_key_of_a_retried_part_keeps_its_id_and_gets_a_higher_token() {
    let mut cluster = Cluster::new();
    let names = ["owner", "a", "b", "c"];
    let mut nodes = Vec::from(
        cluster
            .nodes_with(names, |name, node| match name {
                "owner" => node,
                _ => node.slots(2),
            })
            .await,
    );
    let parts = nodes[0].executor().failover(Remap::times(1)).submit_keys(0..60u32, Held(0));
    let [a, b, c] = cluster.next_runs().await;
    assert_eq!(BTreeSet::from([&a, &b, &c].map(|run| run.cx.task_id())).len(), 3);
    kill(&mut nodes, "a").await;
    let scattered: [_; 2] = cluster.next_runs().await;
    let mut keys = Vec::new();
    for run in &scattered {
        assert_eq!(run.cx.task_id(), a.cx.task_id());
        assert!(run.cx.fencing_token() > a.cx.fencing_token());
        keys.extend(run.cx.keys::<u32>().unwrap());
    }
    keys.sort_unstable();
    assert_eq!(keys, a.cx.keys::<u32>().unwrap());
    scattered.into_iter().chain([b, c]).for_each(Run::succeed);
    assert_eq!(parts.count().soon().await, 4);
}

#[tokio::test]
async fn the_parts_of_a_retried_parents_submissions_keep_their_ids() {
    let mut cluster = Cluster::new();
    let [a, _b] = cluster.nodes_with(["a", "b"], |_, node| node.slots(4)).await;
    let _parent = a.executor().failover(RandomNode::times(1)).submit(Held(0));
    let mut attempts = Vec::new();
    for _ in 0..2 {
        let parent = cluster.next_run().await;
        let _keyed = parent.cx.executor().submit_keys(0..20u32, Held(1));
        let _everywhere = parent.cx.executor().broadcast().submit(Held(2));
        let runs: [_; 4] = cluster.next_runs().await;
        let ids = runs.iter().map(|run| ((run.tag, run.node().to_owned()), run.cx.task_id()));
        attempts.push(ids.collect::<BTreeMap<_, _>>());
        runs.into_iter().for_each(Run::succeed);
        parent.fail("again");
    }
    assert_eq!(attempts[0], attempts[1]);
    assert_eq!(attempts[0].values().collect::<BTreeSet<_>>().len(), 4);
}

#[tokio::test]
async fn a_submission_has_one_id_however_its_keys_are_shared_out() {
    let mut cluster = Cluster::new();
    let [a, _b] = cluster.nodes_with(["a", "b"], |_, node| node.slots(4)).await;
    let _parent = a.executor().failover(RandomNode::times(1)).submit(Held(0));
    let parent = cluster.next_run().await;
    let _split = parent.cx.executor().submit_keys(0..20u32, Held(1));
    let [left, right] = cluster.next_runs().await;
    assert_eq!(left.cx.submission_id(), right.cx.submission_id());
    parent.fail("again");
    let parent = cluster.next_run().await;
    let _whole = parent.cx.executor().filter(["b"]).submit_keys((0..20u32).rev(), Held(1));
    assert_eq!(cluster.next_run().await.cx.submission_id(), left.cx.submission_id());
}

#[tokio::test]
async fn a_lost_thiefs_fork_runs_again_with_its_id_and_a_higher_token() {
    let mut cluster = Cluster::new();
    let mut nodes = Vec::from(cluster.nodes(["victim", "thief"]).await);
    let here = tasklane::policies::Collocate::by(|_: &[u8]| vec!["victim".to_owned()]);
    let executor = nodes[0].executor().mapping(here).key(&0).failover(Remap::times(1));
    let _root = executor.submit(Held(0));
    let root = cluster.next_run().await;
    let fork = root.cx.fork(Held(1));
    let stolen = cluster.next_run().await;
    assert_eq!((stolen.node(), stolen.cx.fencing_token()), ("thief", root.cx.fencing_token()));
    kill(&mut nodes, "thief").await;
    let _joined = tokio::spawn(fork);
    let rerun = cluster.next_run().await;
    assert_eq!(rerun.cx.task_id(), stolen.cx.task_id());
    assert!(rerun.cx.fencing_token() > stolen.cx.fencing_token());
}
