//! Tasks that go where their keys live.

use crate::support::*;
use futures_util::StreamExt;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use tasklane::policies::{Collocate, KeyMapping, KeyMappingExt, MappingPolicy, Placement};
use tasklane::policies::{RandomNode, Remap, Selection, locator};
use tasklane::{Cause, Node, RuledOut};

fn homes(node: &Node) -> Vec<String> {
    (0..200u32).map(|key| node.executor().locate(&key).unwrap().name().into()).collect()
}

#[tokio::test]
async fn all_nodes_agree_on_a_keys_node_and_only_a_lost_nodes_keys_move() {
    let mut cluster = Cluster::new();
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];
    let mut nodes = Vec::from(cluster.nodes(names).await);
    let before = homes(&nodes[0]);
    assert_eq!(BTreeSet::from_iter(&before).len(), 10, "every node has some keys");
    assert!(nodes.iter().all(|node| homes(node) == before));
    for ((key, home), node) in (0u32..).zip(&before).zip(nodes.iter().cycle()) {
        assert_eq!(&node.executor().key(&key).submit(Where).soon().await.unwrap(), home);
    }

    kill(&mut nodes, "d").await;
    until(|| nodes.iter().all(|node| node.members().len() == 9)).await;
    let after = homes(&nodes[0]);
    assert!(nodes.iter().all(|node| homes(node) == after));
    assert!(before.iter().zip(&after).all(|(was, is)| (was != is) == (was == "d")));
}

#[tokio::test]
async fn a_keyed_task_waits_for_its_busy_node_while_another_is_idle() {
    let mut cluster = Cluster::new();
    let [a, _b] = cluster.nodes(["a", "b"]).await;
    let (executor, home) = (a.executor().key("ada"), a.executor().locate("ada").unwrap());
    let first = executor.submit(Held(0));
    let run = cluster.next_run().await;
    let rest: Vec<_> = (0..10).map(|_| executor.submit(Where)).collect();
    run.settle().await;
    run.succeed();

    assert_eq!(first.soon().await.unwrap(), home.name());
    for handle in rest {
        assert_eq!(handle.soon().await.unwrap(), home.name());
    }
}

#[tokio::test]
async fn each_key_is_in_one_successful_part_though_a_parts_node_dies() {
    let mut cluster = Cluster::new();
    let [owner, _a, _b, c] = cluster.nodes(["owner", "a", "b", "c"]).await;
    let before = homes(&owner);
    let parts = owner.executor().failover(Remap::times(1)).submit_keys(0..200u32, Held(0));
    let [on_a, on_b, _] = cluster.next_runs().await;
    drop(c);
    let mut seen = BTreeSet::new();
    let mut finish = |run: Run| {
        seen.insert((run.cx.keys::<u32>().unwrap(), run.node().to_owned()));
        run.succeed();
    };
    for run in [on_a, on_b] {
        assert!(run.cx.keys::<usize>().unwrap().iter().all(|key| before[*key] == run.node()));
        finish(run);
    }
    cluster.next_runs::<2>().await.into_iter().for_each(finish);

    let parts: Vec<_> = parts.map(|(keys, node)| (keys, node.unwrap())).collect().soon().await;
    let mut keys: Vec<_> = parts.iter().flat_map(|(keys, _)| keys.clone()).collect();
    keys.sort();
    assert_eq!(keys, Vec::from_iter(0..200));
    assert_eq!(BTreeSet::from_iter(parts), seen, "the caller is told what each part saw");
}

#[tokio::test]
async fn no_keys_give_no_parts_and_a_repeated_key_is_kept() {
    for (_, owner, _worker) in pairs().await {
        assert_eq!(owner.executor().submit_keys([0u32; 0], Where).count().soon().await, 0);
        let parts = owner.executor().submit_keys([1, 2, 1], Where).map(|(keys, _)| keys);
        assert_eq!(parts.collect::<Vec<_>>().soon().await, [[1, 2, 1]]);
    }
}

struct Spy(Arc<Mutex<Vec<String>>>);

impl MappingPolicy for Spy {
    fn map_keys(&mut self, cx: &mut KeyMapping<'_>) {
        self.0.lock().unwrap().push(format!("map_keys {}", cx.key::<String>(0).unwrap()));
        cx.assign_by_hash();
    }

    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        self.0.lock().unwrap().push(format!("select {:?}", cx.reason()));
        Selection::accept()
    }
}

#[tokio::test]
async fn map_keys_is_asked_only_with_keys_and_first_and_select_for_every_attempt() {
    for (mut cluster, owner, _worker) in pairs().await {
        let calls = Arc::default();
        let spied = owner.executor().mapping(Spy(Arc::clone(&calls)));
        let taken = || std::mem::take(&mut *calls.lock().unwrap());

        let handle = spied.failover(RandomNode::times(1)).submit(Held(0));
        cluster.next_run().await.fail("busy");
        cluster.next_run().await.succeed();
        handle.soon().await.unwrap();
        assert_eq!(taken(), ["select First", "select Retry"]);

        spied.key("ada").submit(Where).soon().await.unwrap();
        assert_eq!(taken(), ["map_keys ada", "select First"]);
    }
}

#[tokio::test]
async fn a_locator_sends_a_key_to_the_first_of_its_holders_that_lives() {
    let mut cluster = Cluster::new();
    let [owner, db0, db1] = cluster
        .nodes_with(["owner", "db-0", "db-1"], |_, node| node.placement_timeout(BRIEF))
        .await;
    let holders = |user: u32| [format!("db-{}", user % 4), format!("db-{}", (user + 1) % 4)];
    let executor = owner.executor().mapping(Collocate::by(locator(holders)));
    let node_of = |user: u32| executor.key(&user).submit(Where).soon();
    assert_eq!(node_of(4).await.unwrap(), "db-0");
    assert_eq!(node_of(5).await.unwrap(), "db-1");
    assert_eq!(executor.locate(&4u32).as_ref(), Some(db0.member()));

    drop(db0);
    until(|| owner.members().len() == 2).await;
    assert_eq!(node_of(4).await.unwrap(), "db-1");
    let error = node_of(6).await.unwrap_err();
    let Cause::NoEligibleNode(reasons) = error.cause() else { panic!("{error}") };
    assert!(reasons.contains(&(db1.member().clone(), RuledOut::NotHome)), "{error}");

    let error = executor.key("no number").submit(Where).soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::Policy { .. }), "{error}");
}
