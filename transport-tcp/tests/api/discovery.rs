//! Who is in a node's view: as it starts, when an address is used again, and when nodes are twins.

use crate::log;
use crate::support::*;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use std::time::Duration;
use tasklane::{Node, NodeBuilder};
use tasklane_tcp::Tcp;

/// A node that is told one address, if any.
fn node(cluster: &Cluster, seed: Option<&Node>) -> NodeBuilder {
    let node = Node::builder().cluster(&cluster.name).slots(1).register::<Where>();
    node.failure_timeout(Duration::from_secs(20)).peers(seed.and_then(|it| it.member().address()))
}

async fn start(node: NodeBuilder, tcp: Tcp) -> Node {
    node.start(tcp).soon().await.unwrap()
}

#[tokio::test]
async fn a_node_that_has_just_started_sees_all_that_its_peer_does() {
    let mut cluster = Cluster::new();
    let [a, _b, _c] = cluster.nodes(["a", "b", "c"]).await;
    let _dials = start(cluster.describe("dials"), Tcp::dial_only()).await;
    a.wait_for_members(4).soon().await;
    for listens in [false, false, true] {
        let tcp = if listens { loopback().await } else { Tcp::dial_only() };
        let client = start(node(&cluster, Some(&a)).slots(0), tcp).await;
        let homes = |node: &Node| {
            let executor = node.executor().filter(["a", "b", "c"]);
            (0..32u32).map(|key| executor.locate(&key)).collect::<Vec<_>>()
        };
        assert_eq!(homes(&client), homes(&a));
        let expected = &["a", "b", "c", "dials"][..3 + usize::from(listens)];
        assert_eq!(reached(&client.broadcast()).await, expected);
    }
}

#[tokio::test]
async fn a_silent_address_among_its_peers_only_delays_a_start() {
    let mut cluster = Cluster::new();
    let [a, _b] = cluster.nodes(["a", "b"]).await;
    let silent = loopback().await;
    let client = node(&cluster, Some(&a)).peers([silent.local_addr()]).failure_timeout(AGES);
    let client = start(client.slots(0), Tcp::dial_only()).await;
    assert_eq!(reached(&client.broadcast()).await, ["a", "b"]);
}

/// Has a node leave, and gives a transport on its address.
async fn vacate(node: Node) -> Tcp {
    let address = node.member().address().unwrap().to_owned();
    node.leave(AGES).soon().await;
    Tcp::bind(address).await.unwrap()
}

#[tokio::test]
async fn a_learned_address_that_goes_to_another_cluster_merges_none() {
    log::capture();
    // They have one cluster name, as any two do by default.
    let cluster = Cluster::new();
    for (round, name) in [None, Some("worker")].into_iter().enumerate() {
        let named = |node: NodeBuilder| name.into_iter().fold(node, NodeBuilder::name);
        let prod_name = format!("prod-{round}");
        let prod = start(node(&cluster, None).name(&prod_name), loopback().await).await;
        let staging = start(node(&cluster, None), loopback().await).await;
        let leaver = start(named(node(&cluster, Some(&prod))), loopback().await).await;
        prod.wait_for_members(2).soon().await;
        let heir = start(named(node(&cluster, Some(&staging))), vacate(leaver).await).await;
        let has_merged = || prod.members().iter().any(|it| it == heir.member());
        until(|| has_merged() || !log::warnings(&prod_name, "no longer a member's").is_empty())
            .await;
        assert_eq!(prod.members(), [prod.member().clone()]);
        assert_eq!(heir.members().len(), 2);
    }
}

#[tokio::test]
async fn a_restarted_member_is_found_again_though_its_own_peers_are_gone() {
    let cluster = Cluster::new();
    for name in [None, Some("worker")] {
        let seed = start(node(&cluster, None), loopback().await).await;
        let [other, first, second] = [(); 3].map(|()| node(&cluster, Some(&seed)));
        let named = |node: NodeBuilder| name.into_iter().fold(node, NodeBuilder::name);
        let other = start(other, loopback().await).await;
        let first = start(named(first), loopback().await).await;
        other.wait_for_members(3).soon().await;
        // Its address stays taken, so that no other test's node answers there.
        let _silent = vacate(seed).await;
        let second = start(named(second), vacate(first).await).await;
        second.wait_for_members(2).soon().await;
        assert!(second.members().contains(other.member()));
    }
}

#[tokio::test]
async fn twins_are_reported_and_fail_no_task() {
    log::capture();
    for (owner_name, shares_address) in [("of-names", false), ("of-addresses", true)] {
        let cluster = Cluster::new();
        let owner = start(node(&cluster, None).name(owner_name).slots(0), loopback().await).await;
        let mut changes = owner.view_changes();
        let (mut twins, mut first) = (Vec::new(), None);
        for _ in 0..3 {
            let tcp = loopback().await;
            let first = *first.get_or_insert(tcp.local_addr());
            let tcp = if shares_address { tcp.advertise(first) } else { tcp };
            let twin = node(&cluster, Some(&owner)).name("twin");
            twins.push(start(twin.failure_timeout(Duration::from_secs(10)), tcp).await);
        }
        until(|| !log::warnings(owner_name, "share a name").is_empty()).await;
        if shares_address {
            until(|| !log::warnings(owner_name, "one address").is_empty()).await;
        }
        let outcomes = join_all((0..60).map(|_| owner.submit(Where))).soon().await;
        assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
        assert_eq!(owner.members().len(), 4);
        while let Some(change) = changes.next().now_or_never().flatten() {
            assert!(matches!(change, tasklane::ViewChange::Joined(_)), "{change:?}");
        }
    }
}
