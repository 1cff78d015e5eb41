//! Clusters on loopback whose tasks the test steers, and waits that are bounded.

mod tasks;
mod wait;

pub use tasks::{Echo, Held, Run, Where};
pub use wait::{Soon, until};

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tasklane::{Node, NodeBuilder};
use tasklane_tcp::Tcp;
use tokio::sync::mpsc;

/// A timeout that is meant to pass.
pub const BRIEF: Duration = Duration::from_millis(50);
/// A timeout that is meant not to.
pub const AGES: Duration = Duration::from_secs(3600);

pub async fn loopback() -> Tcp {
    Tcp::bind("127.0.0.1:0").await.expect("loopback has a free port")
}

/// Starts nodes, and hears of each [`Held`] task that they run. It keeps no node alive.
pub struct Cluster {
    /// Its own, since a port that one test's node has freed may go to another's.
    pub name: String,
    addresses: Vec<String>,
    announce: mpsc::UnboundedSender<Run>,
    runs: mpsc::UnboundedReceiver<Run>,
}

impl Cluster {
    pub fn new() -> Self {
        static CLUSTERS: AtomicUsize = AtomicUsize::new(0);
        let number = CLUSTERS.fetch_add(1, Ordering::Relaxed);
        let (announce, runs) = mpsc::unbounded_channel();
        let name = format!("test-{}-{number}", std::process::id());
        Self { name, addresses: Vec::new(), announce, runs }
    }

    /// A node with one slot and the three common tasks, which dials all that came before it.
    pub fn describe(&self, name: &str) -> NodeBuilder {
        let node = Node::builder().name(name).cluster(&self.name).peers(&self.addresses).slots(1);
        let node = node.failure_timeout(Duration::from_secs(20)).state(self.announce.clone());
        node.register::<Held>().register::<Echo>().register::<Where>()
    }

    pub async fn start(&mut self, node: NodeBuilder) -> Node {
        let tcp = loopback().await;
        self.addresses.push(tcp.local_addr().to_string());
        node.start(tcp).soon().await.expect("the node starts")
    }

    pub async fn nodes<const N: usize>(&mut self, names: [&str; N]) -> [Node; N] {
        self.nodes_with(names, |_, node| node).await
    }

    /// Returns once they all see each other. A node whose name begins with `owner` has no slots.
    pub async fn nodes_with<const N: usize>(
        &mut self,
        names: [&str; N],
        adjust: impl Fn(&str, NodeBuilder) -> NodeBuilder,
    ) -> [Node; N] {
        let mut nodes = Vec::new();
        for name in names {
            let node = self.describe(name).slots(usize::from(!name.starts_with("owner")));
            nodes.push(self.start(adjust(name, node)).await);
        }
        for node in &nodes {
            node.wait_for_members(N).soon().await;
        }
        nodes.try_into().expect("one for each name")
    }

    /// Waits until a [`Held`] task starts.
    pub async fn next_run(&mut self) -> Run {
        self.runs.recv().soon().await.expect("the cluster holds a sender")
    }

    /// Waits until `N` have started, and gives them in the order of their nodes' names.
    pub async fn next_runs<const N: usize>(&mut self) -> [Run; N] {
        let mut runs = Vec::new();
        for _ in 0..N {
            runs.push(self.next_run().await);
        }
        runs.sort_by(|a, b| a.node().cmp(b.node()));
        runs.try_into().expect("counted")
    }

    /// Waits until `nodes` hold no work, and gives the starts that the test has not seen.
    pub async fn unseen_runs(&mut self, nodes: &[&Node]) -> Vec<Run> {
        until(|| nodes.iter().all(|node| node.stats().is_idle())).await;
        std::iter::from_fn(|| self.runs.try_recv().ok()).collect()
    }

    pub async fn assert_nothing_else_ran(&mut self, nodes: &[&Node]) {
        let runs = self.unseen_runs(nodes).await;
        assert!(runs.is_empty(), "these ran too: {runs:?}");
    }
}

/// An owner and its only worker: first as one node, then as two.
pub async fn pairs() -> [(Cluster, Node, Node); 2] {
    pairs_with(|node| node).await
}

pub async fn pairs_with(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> [(Cluster, Node, Node); 2] {
    let (mut one, mut two) = (Cluster::new(), Cluster::new());
    let [both] = one.nodes_with(["both"], |_, node| adjust(node)).await;
    let [owner, worker] = two.nodes_with(["owner", "worker"], |_, node| adjust(node)).await;
    [(one, both.clone(), both), (two, owner, worker)]
}

/// Takes the node called `name` out of `nodes`, and returns when it has died.
pub async fn kill(nodes: &mut Vec<Node>, name: &str) {
    let place = nodes.iter().position(|node| node.member().name() == name).expect("it lives");
    let changes = nodes.remove(place).view_changes();
    futures_util::StreamExt::count(changes).soon().await;
}

/// The nodes that answer a broadcast, by name.
pub async fn reached(broadcast: &tasklane::Broadcast) -> Vec<String> {
    let replies: Vec<_> = futures_util::StreamExt::collect(broadcast.submit(Where)).soon().await;
    let mut names: Vec<_> = replies.into_iter().map(|(_, name)| name.unwrap()).collect();
    names.sort();
    names
}
