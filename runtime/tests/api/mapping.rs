//! The stock mapping policies, and a user's own.

use crate::support::*;
use std::collections::BTreeSet;
use tasklane::policies::{Dedicated, LeastLoaded, MappingPolicy, Placement, PreferNearby, Random};
use tasklane::policies::{RandomNode, RoundRobin, Selection, TaskViewExt};
use tasklane::{Cause, Executor, Started};

async fn nodes_of(executor: &Executor, tasks: usize) -> Vec<String> {
    let mut nodes = Vec::new();
    for _ in 0..tasks {
        nodes.push(executor.submit(Where).soon().await.unwrap());
    }
    nodes
}

#[tokio::test]
async fn least_loaded_fills_nodes_in_proportion_to_their_slots() {
    let mut cluster = Cluster::new();
    let [owner, _big, _small] = cluster
        .nodes_with(
            ["owner", "big", "small"],
            |name, it| if name == "big" { it.slots(3) } else { it },
        )
        .await;
    // Whoever has answered has granted its credit.
    assert_eq!(reached(&owner.broadcast()).await, ["big", "small"]);
    let executor = owner.executor().mapping(LeastLoaded);
    let _handles = [0, 1, 2, 3].map(|tag| executor.submit(Held(tag)));
    let runs = cluster.next_runs::<4>().await;
    assert_eq!(runs.each_ref().map(Run::node), ["big", "big", "big", "small"]);
}

#[tokio::test]
async fn round_robin_takes_the_nodes_in_turn() {
    let mut cluster = Cluster::new();
    let [_c, b, _a] = cluster.nodes(["c", "b", "a"]).await;
    let executor = b.executor().mapping(RoundRobin::new());
    assert_eq!(nodes_of(&executor, 7).await, ["a", "b", "c", "a", "b", "c", "a"]);
}

#[tokio::test]
async fn random_reaches_every_candidate_in_no_fixed_order() {
    let mut cluster = Cluster::new();
    let [a, _b, _c] = cluster.nodes(["a", "b", "c"]).await;
    let nodes = nodes_of(&a.executor().filter(["b", "c"]).mapping(Random), 64).await;
    assert_eq!(Vec::from_iter(BTreeSet::from_iter(&nodes)), ["b", "c"]);
    assert!(nodes.windows(2).any(|pair| pair[0] == pair[1]));
}

#[tokio::test]
async fn prefer_nearby_moves_outward_as_slots_fill() {
    let mut cluster = Cluster::new();
    let [owner, _others @ ..] = cluster
        .nodes_with(["owner", "far", "site", "rack", "machine"], |name, node| match name {
            "far" => node.site("elsewhere"),
            "site" => node.rack("another"),
            "rack" => node.machine("another"),
            _ => node,
        })
        .await;
    assert_eq!(reached(&owner.broadcast()).await.len(), 4);
    let (executor, mut handles) = (owner.executor().mapping(PreferNearby), Vec::new());
    for nearest in ["machine", "rack", "site", "far"] {
        handles.push(executor.submit(Held(0)));
        assert_eq!(cluster.next_run().await.node(), nearest);
    }
}

#[tokio::test]
async fn dedicated_keeps_tasks_retries_and_keys_on_the_labelled_nodes() {
    let mut cluster = Cluster::new();
    let [cpu, _gpu] = cluster.nodes_with(["cpu", "gpu"], |name, it| it.label("pool", name)).await;
    let executor = cpu.executor().mapping(Dedicated::to("pool", "gpu"));
    let handle = executor.failover(RandomNode::times(1)).submit(Held(0));
    let first = cluster.next_run().await;
    assert_eq!(first.node(), "gpu");
    first.fail("busy");
    cluster.next_run().await.succeed();

    assert_eq!(handle.soon().await.unwrap(), "gpu");
    assert_eq!(reached(&executor.broadcast()).await, ["gpu"]);
    assert!((0..20).all(|key| executor.locate(&key).unwrap().name() == "gpu"));
}

#[tokio::test]
async fn a_mapping_policy_sees_the_typed_task_and_may_refuse_it() {
    struct AsNamed;

    impl MappingPolicy for AsNamed {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            let Echo(name) = cx.task().decode().expect("only echoes are submitted");
            let node = cx.candidates().iter().find(|node| node.name() == name);
            node.map_or(Selection::refuse(format!("{name} is unknown")), Selection::on)
        }
    }

    let mut cluster = Cluster::new();
    let [a, b] = cluster.nodes(["a", "b"]).await;
    let executor = a.executor().mapping(AsNamed);
    for handle in Vec::from_iter((0..10).map(|_| executor.submit(Echo("b".into())))) {
        handle.soon().await.unwrap();
    }
    until(|| b.stats().started == 10).await;
    assert_eq!(a.stats().started, 0);

    let error = executor.submit(Echo("z".into())).soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::Refused { reason, .. } if reason == "z is unknown"));
    assert_eq!(error.started(), Started::No);
}
