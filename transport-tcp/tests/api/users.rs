//! Without TLS, a node talks to its own user alone.
//!
//! Only root can be two users, so for anyone else the tests that need two pass at once. The unit
//! tests of the check cover refusals for everyone.

#![cfg(target_os = "linux")]

use crate::log;
use crate::support::*;
use rustix::process::Uid;
use rustix::thread::set_thread_res_uid;
use std::io::Write;
use std::net::SocketAddr;
use tasklane::{Node, NodeBuilder, Transport};
use tasklane_tcp::Tcp;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

const STRANGER: u32 = 54_321;

/// Runs `code` on a thread of another user, as Linux allows. Threads that it starts are that user's.
fn as_stranger<T: Send>(code: impl Future<Output = T> + Send) -> Option<T> {
    let (runtime, user) = (tokio::runtime::Handle::current(), Uid::from_raw(STRANGER));
    let run = || set_thread_res_uid(user, user, user).ok().map(|()| runtime.block_on(code));
    let output = std::thread::scope(|scope| scope.spawn(run).join().unwrap());
    output.filter(|_| rustix::process::geteuid() != user)
}

async fn listening(node: NodeBuilder, adjust: fn(Tcp) -> Tcp) -> Node {
    node.start(adjust(loopback().await)).soon().await.unwrap()
}

async fn dialling(node: NodeBuilder, peer: &Node, adjust: fn(Tcp) -> Tcp) -> Node {
    let node = node.slots(0).peers(peer.member().address());
    node.start(adjust(Tcp::dial_only())).soon().await.unwrap()
}

fn command(cluster: &Cluster, node: &Node, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tasklane"));
    command.env_clear().kill_on_drop(true).args(args).args(["--cluster", &cluster.name]);
    command.args(["--timeout", "30s", "--peer", node.member().address().unwrap()]);
    command
}

/// Waits until `node` has refused `user`, and fails as soon as it links instead.
async fn refuses(node: &Node, user: u32) {
    let cause = format!("belongs to another user (uid {user})");
    until(|| {
        assert_eq!(node.members().len(), 1, "another user joined");
        !log::warnings(node.member().name(), &cause).is_empty()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_user_cannot_join_and_both_sides_say_why() {
    log::capture();
    let cluster = Cluster::new();
    let ours = listening(cluster.describe("keeps-to-itself"), |tcp| tcp).await;
    let theirs = dialling(cluster.describe("neighbour"), &ours, |tcp| tcp);
    let Some(theirs) = as_stranger(theirs) else { return };
    refuses(&ours, STRANGER).await;
    refuses(&theirs, rustix::process::geteuid().as_raw()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_user_who_checks_nothing_cannot_submit() {
    log::capture();
    let cluster = Cluster::new();
    let ours = listening(cluster.describe("does-its-own-work"), |tcp| tcp).await;
    let theirs = dialling(cluster.describe("pushy"), &ours, Tcp::insecure);
    let Some(theirs) = as_stranger(theirs) else { return };
    let _task = theirs.submit(Where);
    refuses(&ours, STRANGER).await;
    assert_eq!((ours.stats().started, theirs.members().len()), (0, 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn another_user_who_holds_a_peers_port_is_sent_not_one_byte() {
    log::capture();
    let node = Cluster::new().describe("dials-a-squatter");
    let squat = async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, (tell, told)) =
            (listener.local_addr().unwrap(), tokio::sync::oneshot::channel());
        let runtime = tokio::runtime::Handle::current();
        std::thread::spawn(move || {
            runtime.block_on(async {
                let (mut socket, _) = listener.accept().soon().await.unwrap();
                let _ = tell.send(socket.read(&mut [0; 64]).soon().await.unwrap());
            });
        });
        (address, told)
    };
    let Some((address, read)) = as_stranger(squat) else { return };
    let ours = node.peers([address]).start(Tcp::dial_only()).await.unwrap();
    assert_eq!(read.soon().await.unwrap(), 0);
    refuses(&ours, STRANGER).await;
}

/// The kernel reports a socket that has been closed as root's.
#[tokio::test(flavor = "multi_thread")]
async fn what_another_user_sent_before_closing_is_not_read() {
    let mut tcp = loopback().await;
    let address = tcp.local_addr();
    let send = async { std::net::TcpStream::connect(address).unwrap().write_all(b"drain") };
    let Some(sent) = as_stranger(send) else { return };
    sent.unwrap();
    let (mut stream, _) = Tcp::accept(&mut tcp.listen().unwrap()).soon().await.unwrap();
    stream.read(&mut [0; 8]).soon().await.unwrap_err();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_cannot_drain_another_users_node() {
    log::capture();
    let cluster = Cluster::new();
    let theirs = listening(cluster.describe("not-yours"), |tcp| tcp);
    let Some(theirs) = as_stranger(theirs) else { return };
    for (flags, why) in [(&[][..], "another user (uid 54321)"), (&["--insecure"], "cannot ask")] {
        let mut drain = command(&cluster, &theirs, &["drain", "not-yours", "--no-wait"]);
        let output = drain.args(flags).output().soon().await.unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(why), "{output:?}");
    }
    refuses(&theirs, rustix::process::geteuid().as_raw()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_users_share_a_cluster_with_insecure_or_with_keys() {
    let tls = tasklane_tcp::Tls::from_folder(crate::tls::keys()).unwrap();
    for keys in [None, Some(tls)] {
        let share = |tcp: Tcp| match keys.clone() {
            Some(keys) => tcp.tls(keys),
            None => tcp.insecure(),
        };
        let cluster = Cluster::new();
        let ours = cluster.describe("shared").start(share(loopback().await)).await.unwrap();
        let theirs = cluster.describe("guest").slots(0).peers(ours.member().address());
        let Some(theirs) = as_stranger(theirs.start(share(Tcp::dial_only()))) else { return };
        assert_eq!(theirs.unwrap().submit(Where).soon().await.unwrap(), "shared");
    }
}

#[tokio::test]
async fn one_user_gets_in_whichever_end_is_insecure_and_with_no_environment() {
    let ends: [fn(Tcp) -> Tcp; 2] = [|tcp| tcp, Tcp::insecure];
    for (server, client) in [(ends[0], ends[1]), (ends[1], ends[0])] {
        let cluster = Cluster::new();
        let worker = listening(cluster.describe("worker"), server).await;
        let owner = dialling(cluster.describe("owner"), &worker, client).await;
        assert_eq!(owner.submit(Where).soon().await.unwrap(), "worker");
        let output = command(&cluster, &worker, &["status"]).output().soon().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[tokio::test]
async fn one_user_gets_in_where_only_one_end_writes_its_address_as_ipv6() {
    let Ok(mut tcp) = Tcp::bind("[::ffff:127.0.0.1]:0").await else { return };
    let address = SocketAddr::from(([127, 0, 0, 1], tcp.local_addr().port()));
    let mut dialled = Tcp::dial_only().dial(&address.to_string()).soon().await.unwrap();
    let (mut accepted, _) = Tcp::accept(&mut tcp.listen().unwrap()).soon().await.unwrap();
    let (written, read) = tokio::join!(dialled.write_u8(7).soon(), accepted.read_u8().soon());
    assert_eq!((written.unwrap(), read.unwrap()), ((), 7));
}
