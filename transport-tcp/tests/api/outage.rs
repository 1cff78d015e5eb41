//! A reset while no name resolves. The test runs itself again in a mount namespace, where the
//! system's resolver reads nothing but a hosts file of the test's own.

#![cfg(target_os = "linux")]

use crate::support::*;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use tasklane::{DialError, Transport};
use tasklane_tcp::Tcp;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

/// The variable that gives the inner run its hosts file.
const HOSTS: &str = "TEST_HOSTS_FILE";
const MOUNT: &str = "mount --bind hosts /etc/hosts && mount --bind nsswitch /etc/nsswitch.conf";

fn isolated(folder: &Path, script: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]);
    command.current_dir(folder).kill_on_drop(true);
    command
}

/// Forwards connections to `target`. Aborting a task that it gives resets that connection.
fn forward(listener: TcpListener, target: SocketAddr) -> mpsc::Receiver<JoinHandle<()>> {
    let (announce, connections) = mpsc::channel(1024);
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let _ = announce.try_send(tokio::spawn(async move {
                let mut far = TcpStream::connect(target).await.unwrap();
                let _ = tokio::io::copy_bidirectional(&mut near, &mut far).await;
            }));
        }
    });
    connections
}

#[tokio::test]
async fn a_reset_during_a_resolver_outage_costs_no_link() {
    if let Some(hosts) = std::env::var_os(HOSTS) {
        return reset_during_an_outage(hosts.as_ref()).await;
    }
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("hosts"), "127.0.0.1 worker.test\n").unwrap();
    fs::write(folder.path().join("nsswitch"), "hosts: files\n").unwrap();
    if !isolated(folder.path(), MOUNT).output().soon().await.is_ok_and(|it| it.status.success()) {
        return eprintln!("skipped: this user cannot have a mount namespace");
    }
    let mut inner = isolated(folder.path(), &format!("{MOUNT} && exec \"$0\" \"$@\""));
    inner.arg(std::env::current_exe().unwrap()).env(HOSTS, folder.path().join("hosts"));
    inner.args(["--exact", "outage::a_reset_during_a_resolver_outage_costs_no_link"]);
    let output = inner.output().soon().await.unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

async fn reset_during_an_outage(hosts: &Path) {
    let (mut cluster, tcp) = (Cluster::new(), loopback().await);
    let front = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let seed = front.local_addr().unwrap();
    let name = format!("worker.test:{}", seed.port());
    let mut connections = forward(front, tcp.local_addr());
    let _worker = cluster.describe("worker").start(tcp.advertise(&name)).await.unwrap();
    let owner = cluster.describe("owner").slots(0).peers([&name]);
    let owner = owner.start(Tcp::dial_only()).await.unwrap();
    let handle = owner.submit(Held(0));
    let run = cluster.next_run().await;

    let (dialler, doomed) = (Tcp::dial_only(), loopback().await);
    let doomed_name = format!("worker.test:{}", doomed.local_addr().port());
    dialler.dial(&doomed_name).soon().await.unwrap();
    drop(doomed);
    assert_eq!(dialler.dial(&doomed_name).soon().await.unwrap_err(), DialError::Gone);

    fs::write(hosts, "").unwrap();
    tokio::net::lookup_host(&name).await.map(drop).expect_err("the resolver is out");
    while let Ok(connection) = connections.try_recv() {
        connection.abort();
        let _ = connection.await;
    }
    run.succeed();
    assert_eq!(handle.soon().await.unwrap(), "worker");
    // The name may have moved, so a refusal at its old address proves nothing.
    assert_ne!(dialler.dial(&doomed_name).soon().await.unwrap_err(), DialError::Gone);
}
