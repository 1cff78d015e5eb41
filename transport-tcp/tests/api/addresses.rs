//! Names, IPv6, advertised addresses, and what is refused beyond loopback.

use crate::log;
use crate::support::*;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tasklane::{DialError, Node, Transport};
use tasklane_tcp::{Listener, Stream, Tcp};

/// TCP that claims an address, and takes the name `pool` for each of some addresses in turn.
struct Odd(Tcp, String, Vec<String>, AtomicUsize);

impl Transport for Odd {
    type Stream = Stream;
    type Listener = Listener;

    fn address(&self) -> Option<String> {
        Some(self.1.clone())
    }

    fn listen(&mut self) -> io::Result<Listener> {
        self.0.listen()
    }

    async fn accept(listener: &mut Listener) -> io::Result<(Stream, String)> {
        Tcp::accept(listener).await
    }

    async fn dial(&self, address: &str) -> Result<Stream, DialError> {
        let next = || &self.2[self.3.fetch_add(1, SeqCst) % self.2.len()];
        self.0.dial(if address == "pool" { next() } else { address }).await
    }
}

#[tokio::test]
async fn a_name_for_several_nodes_finds_them_all_though_they_know_nothing_of_each_other() {
    let cluster = Cluster::new();
    let (mut nodes, tcp) = (Vec::new(), loopback().await);
    for name in ["a", "b", "c"] {
        nodes.push(cluster.describe(name).start(loopback().await).await.unwrap());
    }
    let own = tcp.local_addr().to_string();
    let others = nodes.iter().map(|node| node.member().address().unwrap().to_owned());
    let pool = Odd(tcp, own.clone(), [own].into_iter().chain(others).collect(), 0.into());
    nodes.push(cluster.describe("d").peers(["pool"]).start(pool).await.unwrap());
    for node in &nodes {
        node.wait_for_members(4).soon().await;
    }
}

#[tokio::test]
async fn a_node_is_found_by_a_dns_name_and_advertises_one() {
    let (cluster, tcp) = (Cluster::new(), loopback().await);
    let name = format!("localhost:{}", tcp.local_addr().port());
    let named = cluster.describe("named").start(tcp.advertise(&name)).await.unwrap();
    let other = cluster.describe("other").peers([&name]).start(loopback().await).await.unwrap();
    let late = cluster.describe("late").peers(other.member().address());
    let late = late.start(Tcp::dial_only()).await.unwrap();
    late.wait_for_members(3).soon().await;
    assert_eq!(named.member().address(), Some(&*name));
    assert_eq!(reached(&late.broadcast()).await, ["late", "named", "other"]);
}

#[tokio::test]
async fn nodes_link_over_ipv6() {
    // On a machine without IPv6, the same syntax leads to IPv4.
    let tcp = match Tcp::bind("[::1]:0").await {
        Ok(tcp) => tcp,
        Err(_) => Tcp::bind("[::ffff:127.0.0.1]:0").await.unwrap(),
    };
    let (cluster, address) = (Cluster::new(), tcp.local_addr());
    let _worker = cluster.describe("six").start(tcp).await.unwrap();
    let owner = cluster.describe("owner").slots(0).peers([address]);
    let owner = owner.start(Tcp::dial_only()).await.unwrap();
    assert_eq!(owner.submit(Where).soon().await.unwrap(), "six");
}

/// Not loopback by our rule, though the system would take it for this machine.
fn beyond(tcp: &Tcp) -> String {
    format!("0.0.0.0:{}", tcp.local_addr().port())
}

#[tokio::test]
async fn a_peer_or_an_advertised_address_that_cannot_be_dialled_fails_the_start() {
    let tcp = loopback().await;
    let far = beyond(&tcp);
    for (peer, why) in [(&*far, "beyond loopback"), ("db-1", "not an address"), ("::1:7", "not an")]
    {
        let error = Node::builder().peers([peer]).start(Tcp::dial_only()).await.unwrap_err();
        assert!(error.to_string().contains(why) && error.to_string().contains(peer), "{error}");
    }
    let error = Node::builder().start(tcp.advertise(far)).await.unwrap_err();
    assert!(error.to_string().contains("beyond loopback"), "{error}");
}

#[tokio::test]
async fn an_address_beyond_loopback_is_not_dialled_on_a_peers_word() {
    log::capture();
    let (cluster, tcp) = (Cluster::new(), loopback().await);
    let (real, far) = (tcp.local_addr(), beyond(&tcp));
    let _far = cluster.describe("far").start(Odd(tcp, far, vec![], 0.into())).await.unwrap();
    let hub = cluster.describe("hub").peers([real]).start(loopback().await).await.unwrap();
    hub.wait_for_members(2).soon().await;
    let wary = cluster.describe("wary").peers(hub.member().address());
    let wary = wary.start(Tcp::dial_only()).await.unwrap();
    until(|| !log::warnings("wary", "beyond loopback").is_empty()).await;
    assert_eq!(reached(&wary.broadcast()).await, ["hub", "wary"]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn hundreds_of_dials_wait_for_a_node_that_is_not_accepting() {
    let limit = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    let tcp = loopback().await;
    for _ in 0..limit.trim().parse::<usize>().unwrap().min(600) {
        // It keeps its place in the queue after it is closed. A dial to a full queue hangs.
        tokio::net::TcpStream::connect(tcp.local_addr()).soon().await.unwrap();
    }
}
