//! Key files that change under running nodes.

use crate::log;
use crate::support::*;
use crate::tls::keys;
use std::fs;
use std::path::Path;
use tasklane::operator::{Question, ask};
use tasklane::{Node, Transport};
use tasklane_tcp::{Tcp, Tls};
use tempfile::TempDir;

/// A folder with the certificate of `own`, which trusts these CAs.
fn mixed(own: &TempDir, trusted: &[&TempDir]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fill(folder.path(), own, trusted);
    folder
}

fn fill(folder: &Path, own: &TempDir, trusted: &[&TempDir]) {
    let read = |from: &TempDir, file| fs::read_to_string(from.path().join(file)).unwrap();
    let cas = trusted.iter().map(|it| read(it, "ca.pem")).collect();
    for (file, text) in
        [("node.pem", read(own, "node.pem")), ("node.key", read(own, "node.key")), ("ca.pem", cas)]
    {
        fs::write(folder.join("next"), text)
            .and_then(|()| fs::rename(folder.join("next"), folder.join(file)))
            .unwrap();
    }
}

async fn start(cluster: &Cluster, name: &str, peer: Option<&Node>, folder: &TempDir) -> Node {
    let node = cluster.describe(name).peers(peer.and_then(|it| it.member().address()));
    node.start(loopback().await.tls(Tls::from_folder(folder).unwrap())).soon().await.unwrap()
}

async fn lets_in(cluster: &Cluster, node: &Node, folder: &TempDir) -> bool {
    let tcp = Tcp::dial_only().tls(Tls::from_folder(folder).unwrap());
    ask(&tcp, (node.member().address().unwrap(), &cluster.name), None, &Question::Status)
        .await
        .is_ok()
}

#[tokio::test]
async fn the_ca_is_rotated_with_no_restart_and_an_old_member_loses_its_connection() {
    let (mut cluster, old, new) = (Cluster::new(), keys(), keys());
    let folder = mixed(&old, &[&old]);
    let worker = start(&cluster, "worker", None, &folder).await;
    let owner = start(&cluster, "owner", Some(&worker), &folder).await;
    let (handle, run) =
        (owner.executor().filter(["worker"]).submit(Held(0)), cluster.next_run().await);
    let stale_keys = mixed(&old, &[&old, &new]);
    let stale =
        cluster.describe("stale").failure_timeout(20 * BRIEF).peers(worker.member().address());
    let stale =
        stale.start(Tcp::dial_only().tls(Tls::from_folder(&stale_keys).unwrap())).await.unwrap();
    stale.wait_for_members(3).soon().await;

    let steps = [
        (&old, vec![&old, &new], mixed(&new, &[&old, &new]), true),
        (&new, vec![&old, &new], mixed(&new, &[&new]), true),
        (&new, vec![&new], mixed(&old, &[&old, &new]), false),
    ];
    for (own, trusted, probe, gets_in) in steps {
        fill(folder.path(), own, &trusted);
        for node in [&worker, &owner] {
            async { while lets_in(&cluster, node, &probe).await != gets_in {} }.soon().await;
        }
    }
    until(|| stale.members().len() == 1).await;
    run.succeed();
    handle.soon().await.unwrap();
}

#[tokio::test]
async fn new_files_that_would_not_do_are_refused_and_the_old_keys_stay() {
    log::capture();
    let (cluster, own, other) = (Cluster::new(), keys(), keys());
    let folder = mixed(&own, &[&own]);
    let (node, path) =
        (start(&cluster, "steady", None, &folder).await, folder.path().display().to_string());
    let breaks: [(&dyn Fn(), _); 3] = [
        (
            &|| _ = fs::copy(other.path().join("node.key"), folder.path().join("node.key")),
            "does not go with",
        ),
        (&|| fill(folder.path(), &other, &[&own]), "not from a"),
        (&|| fs::remove_file(folder.path().join("ca.pem")).unwrap(), "cannot read"),
    ];
    for (break_it, problem) in breaks {
        break_it();
        until(|| log::warnings_with([&path, problem]).len() == 1).await;
        assert!(lets_in(&cluster, &node, &own).soon().await);
    }
}

#[tokio::test]
async fn a_certificate_near_its_end_is_warned_of() {
    log::capture();
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["tasklane".into()]).unwrap();
    let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap();
    params.not_after = rcgen::date_time_ymd(1970, 1, 1) + since_1970 + 48 * AGES;
    let (folder, cert) = (tempfile::tempdir().unwrap(), params.self_signed(&key).unwrap().pem());
    for (file, text) in [("ca.pem", &cert), ("node.pem", &cert), ("node.key", &key.serialize_pem())]
    {
        fs::write(folder.path().join(file), text).unwrap();
    }
    let tcp = Tcp::dial_only().tls(Tls::from_folder(&folder).unwrap());
    tcp.preflight().unwrap();
    until(|| log::warnings_with([&folder.path().display().to_string(), "near its end"]).len() == 1)
        .await;
}
