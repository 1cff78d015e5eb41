//! Scopes, predicates and lists of nodes.

use crate::support::*;
use futures_util::StreamExt;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use tasklane::policies::RandomNode;
use tasklane::{Cause, Filter, RuledOut, Scope, Started};
use tasklane_tcp::Tcp;

#[tokio::test]
async fn a_scope_compares_the_whole_path_of_site_rack_and_machine() {
    let machines_per_rack: [&[u32]; 3] = [&[2, 7, 1], &[4], &[5, 2, 4]];
    let cases = [
        (Scope::All, (2, 1, 1), 25),
        (Scope::SameMachine, (2, 1, 1), 1),
        (Scope::SameRack, (2, 1, 1), 2),
        (Scope::SameRack, (1, 0, 1), 4),
        (Scope::SameRack, (0, 2, 0), 1),
        (Scope::SameSite, (2, 0, 2), 11),
        (Scope::SameSite, (1, 0, 0), 4),
        (Scope::SameSite, (0, 1, 4), 10),
        (Scope::DifferentMachine, (2, 1, 1), 24),
        (Scope::DifferentRack, (2, 1, 1), 23),
        (Scope::DifferentSite, (2, 1, 1), 14),
    ];
    let mut paths = Vec::new();
    for (site, racks) in (0u32..).zip(machines_per_rack) {
        for (rack, machines) in (0u32..).zip(racks) {
            paths.extend((0..*machines).map(|machine| (site, rack, machine)));
        }
    }
    // Only the submitters listen, since a full mesh would take 600 file descriptors.
    let submits = |path| cases.iter().any(|(_, from, _)| *from == path);
    paths.sort_by_key(|path| !submits(*path));
    let (mut cluster, mut nodes) = (Cluster::new(), BTreeMap::new());
    for path @ (site, rack, machine) in paths {
        let node = cluster.describe(&format!("{site}/{rack}/{machine}"));
        let node = node.site(site.to_string()).rack(rack.to_string()).machine(machine.to_string());
        let node = match submits(path) {
            true => cluster.start(node).await,
            false => node.start(Tcp::dial_only()).soon().await.unwrap(),
        };
        nodes.insert(path, node);
    }

    for (scope, from, count) in cases {
        nodes[&from].wait_for_members(25).soon().await;
        let names = reached(&nodes[&from].broadcast().filter(scope)).await;
        assert_eq!(names.len(), count, "{scope:?} from {from:?} reached {names:?}");
    }
}

#[tokio::test]
async fn labels_names_and_members_select_nodes_and_a_second_filter_replaces_the_first() {
    let mut cluster = Cluster::new();
    let [a, b, c] = cluster.nodes_with(["a", "b", "c"], |name, node| node.label("is", name)).await;
    let only_a = a.broadcast().filter(["a"]);
    let not_b = Scope::All.and(|member| member.label("is") != Some("b"));

    assert_eq!(reached(&only_a.filter(not_b)).await, ["a", "c"]);
    assert_eq!(reached(&only_a.filter(Filter::names(["b", "c", "z"]))).await, ["b", "c"]);
    assert_eq!(reached(&only_a.filter(Filter::members([b.member()]))).await, ["b"]);
    assert_eq!(reached(&only_a.filter(Scope::All)).await, ["a", "b", "c"]);
    assert_eq!(reached(&only_a).await, ["a"], "a setting leaves the original as it was");
    let on_c = a.executor().filter(["b"]).filter(c.member());
    assert_eq!(on_c.submit(Where).soon().await.unwrap(), "c");
}

#[tokio::test]
async fn a_predicate_is_asked_again_at_each_placement() {
    let mut cluster = Cluster::new();
    let [a, _b] = cluster.nodes(["a", "b"]).await;
    let wanted = Arc::new(Mutex::new("a"));
    let asked = wanted.clone();
    let filter = Scope::All.and(move |member| member.name() == *asked.lock().unwrap());
    let executor = a.executor().filter(filter).failover(RandomNode::times(1));
    for name in ["a", "b", "a"] {
        *wanted.lock().unwrap() = name;
        assert_eq!(executor.submit(Where).soon().await.unwrap(), name);
    }

    let handle = executor.submit(Held(0));
    let first = cluster.next_run().await;
    *wanted.lock().unwrap() = "b";
    first.fail("busy");
    cluster.next_run().await.succeed();
    assert_eq!(handle.soon().await.unwrap(), "b");
}

#[tokio::test]
async fn a_predicate_that_changes_its_mind_at_every_call_hangs_no_node() {
    let mut cluster = Cluster::new();
    let [a] = cluster.nodes_with(["a"], |_, node| node.placement_timeout(BRIEF)).await;
    let answer = AtomicBool::new(true);
    let fickle = Scope::All.and(move |_| answer.fetch_not(Ordering::SeqCst));
    let executor = a.executor().filter(fickle);
    for executor in [executor.clone(), executor.key(&1), executor] {
        // After a refusal it is asked once more, when the task's wait for a node is over.
        assert_eq!(executor.submit(Where).soon().await.unwrap(), "a");
    }
}

#[tokio::test]
async fn a_filter_that_matches_nobody_gives_no_eligible_node() {
    let mut cluster = Cluster::new();
    let nodes = cluster.nodes_with(["a", "b"], |_, node| node.placement_timeout(BRIEF)).await;
    let reasons = nodes.iter().map(|node| (node.member().clone(), RuledOut::Filtered));
    let nobody = Cause::NoEligibleNode(reasons.collect());
    let executor = nodes[0].executor().filter(Scope::DifferentSite);

    let error = executor.submit(Where).soon().await.unwrap_err();
    assert_eq!((error.cause(), error.started()), (&nobody, Started::No));
    let replies: Vec<_> = executor.broadcast().submit(Where).collect().soon().await;
    assert_eq!(replies, [(nodes[0].member().clone(), Err(error))]);
}

#[tokio::test]
async fn a_task_waits_for_an_eligible_node_to_join() {
    let mut cluster = Cluster::new();
    let [a] = cluster.nodes_with(["a"], |_, node| node.placement_timeout(AGES)).await;
    let handle = a.executor().filter(["late"]).submit(Where);
    until(|| a.stats().waiting == 1).await;
    let _late = cluster.start(cluster.describe("late")).await;
    assert_eq!(handle.soon().await.unwrap(), "late");
}
