//! Mutual TLS: who gets in, what the others are told, and how keys change.

use crate::log;
use crate::support::*;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};
use tasklane::{Cause, DialError, Node, NodeBuilder, Transport};
use tasklane_tcp::{Listener, Stream, Tcp, Tls};
use tempfile::{TempDir, tempdir};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

pub fn keys() -> TempDir {
    let folder = tempdir().unwrap();
    Tls::generate(&folder).unwrap();
    folder
}

struct Ca(CertifiedIssuer<'static, KeyPair>);

impl Ca {
    fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Keys for a node that trusts `trusted` and uses the name `db.corp.example`.
    fn issue(&self, trusted: &Self, name: &str, adjust: fn(&mut CertificateParams)) -> Tls {
        let (mut params, key) =
            (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
        adjust(&mut params);
        let cert = params.signed_by(&key, &self.0).unwrap();
        let folder = tempdir().unwrap();
        let [ca, cert, key] =
            [("ca", trusted.0.pem()), ("cert", cert.pem()), ("key", key.serialize_pem())].map(
                |(file, text)| {
                    fs::write(folder.path().join(file), text).unwrap();
                    folder.path().join(file)
                },
            );
        Tls::from_pem_files(ca, cert, key, "db.corp.example").unwrap()
    }
}

/// TCP that starts whatever its certificate is, as a stranger's would.
struct Unchecked(Tcp);

impl Transport for Unchecked {
    type Stream = Stream;
    type Listener = Listener;

    fn address(&self) -> Option<String> {
        self.0.address()
    }

    fn listen(&mut self) -> io::Result<Listener> {
        self.0.listen()
    }

    async fn accept(listener: &mut Listener) -> io::Result<(Stream, String)> {
        Tcp::accept(listener).await
    }

    async fn dial(&self, address: &str) -> Result<Stream, DialError> {
        self.0.dial(address).await
    }
}

async fn listening(node: NodeBuilder, tls: Option<Tls>) -> Node {
    node.start(tls.into_iter().fold(loopback().await, Tcp::tls)).soon().await.unwrap()
}

#[tokio::test]
async fn small_and_large_tasks_run_over_tls() {
    let (cluster, tls) = (Cluster::new(), Tls::from_folder(keys()).unwrap());
    let worker = listening(cluster.describe("worker"), Some(tls.clone())).await;
    let owner = cluster.describe("owner").slots(0).peers(worker.member().address());
    let owner = owner.start(Tcp::dial_only().tls(tls)).await.unwrap();
    for text in [String::new(), "x".repeat(9 << 20)] {
        assert!(owner.submit(Echo(text.clone())).soon().await.unwrap() == text);
    }
}

#[tokio::test]
async fn a_dial_that_is_dropped_unused_begins_no_handshake() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let tcp = Tcp::dial_only().tls(Tls::from_folder(keys()).unwrap());
    let mut stream = tcp.dial(&listener.local_addr().unwrap().to_string()).soon().await.unwrap();
    stream.flush().await.unwrap();
    drop(stream);
    let (mut accepted, _) = listener.accept().await.unwrap();
    assert_eq!(accepted.read(&mut [0]).soon().await.unwrap(), 0);
}

/// Has one node dial another again and again, and gives the one line that each logs.
async fn refusal(case: &str, server: Option<Tls>, client: Option<Tls>) -> [String; 2] {
    let (cluster, names) = (Cluster::new(), [format!("{case}-server"), format!("{case}-client")]);
    let tcp = Unchecked(server.into_iter().fold(loopback().await, Tcp::tls));
    let server = cluster.describe(&names[0]).start(tcp).await.unwrap();
    let owner = cluster.describe(&names[1]).slots(0).peers(server.member().address());
    let tcp = Unchecked(client.into_iter().fold(Tcp::dial_only(), Tcp::tls));
    let client = owner.placement_timeout(6 * BRIEF).start(tcp).await.unwrap();
    let error = client.submit(Where).soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::NoEligibleNode(seen) if seen.len() == 1), "{error}");
    until(|| names.iter().all(|name| !log::warnings(name, "connection dropped").is_empty())).await;
    assert_eq!((server.stats().started, server.members().len(), client.members().len()), (0, 1, 1));
    names.map(|name| {
        let mut lines = log::warnings(&name, "connection dropped");
        // Another test's node may still be dialling the one that had this port before.
        lines.retain(|line| {
            !line.contains("of cluster") && (case.contains("plain") || !line.contains("speak TLS"))
        });
        <[String; 1]>::try_from(lines).unwrap()[0].clone()
    })
}

#[tokio::test]
async fn a_bad_certificate_runs_nothing_learns_nothing_and_both_sides_say_why_once() {
    log::capture();
    let (ca, other) = (Ca::new("ours"), Ca::new("theirs"));
    let good = ca.issue(&ca, "db.corp.example", |_| {});
    let expire = |it: &mut CertificateParams| it.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let cases = [
        ("foreign", other.issue(&ca, "db.corp.example", |_| {}), "not from a trusted CA"),
        ("expired", ca.issue(&ca, "db.corp.example", expire), "has expired"),
        ("misnamed", ca.issue(&ca, "web.example", |_| {}), "name"),
        ("wildcard", ca.issue(&ca, "*.corp.example", |_| {}), "name"),
    ];
    for (case, bad, why) in cases {
        let [server, client] = refusal(case, Some(good.clone()), Some(bad.clone())).await;
        assert!(server.contains("its certificate") && server.contains(why), "{server}");
        assert!(client.contains("this end's certificate") && client.contains(why), "{client}");
        let [server, client] =
            refusal(&format!("{case}-host"), Some(bad), Some(good.clone())).await;
        assert!(server.contains("this end's certificate") && server.contains(why), "{server}");
        assert!(client.contains("its certificate") && client.contains(why), "{client}");
    }
    let one_use = ca.issue(&ca, "db.corp.example", |it| it.extended_key_usages = vec![ServerAuth]);
    for line in refusal("one-use", Some(good.clone()), Some(one_use)).await {
        assert!(line.contains("both server and client use"), "{line}");
    }
    let [server, client] = refusal("plain-client", Some(good.clone()), None).await;
    assert!(server.contains("does not speak TLS") && client.contains("not set up for"));
    let [server, client] = refusal("plain-server", None, Some(good)).await;
    assert!(client.contains("does not speak TLS") && server.contains("not set up for"));
}

#[tokio::test]
async fn a_node_whose_own_certificate_would_be_refused_does_not_start() {
    let (ca, other, name) = (Ca::new("ours"), Ca::new("theirs"), "db.corp.example");
    let expire = |it: &mut CertificateParams| it.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let postdate = |it: &mut CertificateParams| it.not_before = rcgen::date_time_ymd(4000, 1, 1);
    let cases = [
        (other.issue(&ca, name, |_| {}), "not from a trusted CA"),
        (Ca::new("ours").issue(&ca, name, |_| {}), "not from a trusted CA"),
        (ca.issue(&ca, name, expire), "has expired: it was valid until 2001-01-01"),
        (ca.issue(&ca, name, postdate), "is not valid yet: it is valid from 4000-01-01"),
        (ca.issue(&ca, "web.example", |_| {}), r#"not for the name "db.corp.example""#),
        (ca.issue(&ca, "*.corp.example", |_| {}), "a wildcard does not count"),
        (ca.issue(&ca, name, |it| it.extended_key_usages = vec![ServerAuth]), "client use"),
    ];
    for (tls, why) in cases {
        for tcp in [loopback().await, Tcp::dial_only()] {
            let error = Node::builder().start(tcp.tls(tls.clone())).await.expect_err(why);
            let error = error.to_string();
            assert!(error.contains("cert: ") && error.contains(why), "{error}");
        }
    }
    let client_only = ca.issue(&ca, name, |it| it.extended_key_usages = vec![ClientAuth]);
    Node::builder().start(loopback().await.tls(client_only.clone())).await.unwrap_err();
    Node::builder().start(Tcp::dial_only().tls(client_only)).await.unwrap();
}

#[tokio::test]
async fn the_exact_name_counts_in_any_case_and_beside_a_wildcard() {
    let (ca, cluster) = (Ca::new("ours"), Cluster::new());
    let tls = ca.issue(&ca, "*.corp.example", |it| {
        it.subject_alt_names.push(rcgen::SanType::DnsName("DB.Corp.example".try_into().unwrap()));
    });
    let worker = listening(cluster.describe("worker"), Some(tls.clone())).await;
    let owner = cluster.describe("owner").slots(0).peers(worker.member().address());
    let owner = listening(owner, Some(tls)).await;
    assert_eq!(owner.submit(Where).soon().await.unwrap(), "worker");
}

#[tokio::test]
async fn the_command_checks_its_own_certificate_before_it_dials() {
    let (folder, other, unused) = (keys(), keys(), loopback().await);
    fs::copy(other.path().join("ca.pem"), folder.path().join("ca.pem")).unwrap();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_tasklane"));
    command.args(["status", "--peer", &unused.local_addr().to_string(), "--tls"]);
    let output = command.arg(folder.path()).output().soon().await.unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(["node.pem", "trusted CA", "ca.pem"].iter().all(|it| error.contains(it)), "{error}");
}

#[tokio::test]
async fn a_client_that_shows_no_certificate_gets_not_one_byte() {
    log::capture();
    let keys = keys();
    let node =
        listening(Cluster::new().describe("asks-for-papers"), Tls::from_folder(&keys).ok()).await;
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(keys.path().join("ca.pem")).unwrap()).unwrap();
    #[allow(deprecated)]
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth()));
    let socket = tokio::net::TcpStream::connect(node.member().address().unwrap()).await.unwrap();
    let mut stream = connector.connect("tasklane".try_into().unwrap(), socket).await.unwrap();
    let _ = stream.write_all(b"anybody there?").await;
    let error = stream.read(&mut [0]).soon().await.unwrap_err();
    assert!(error.to_string().contains("CertificateRequired"), "{error}");
    until(|| log::warnings("asks-for-papers", "it showed no certificate").len() == 1).await;
}

#[tokio::test]
async fn each_step_of_a_rotation_talks_to_the_one_before_and_the_last_not_to_the_first() {
    log::capture();
    let (old, new) = (keys(), keys());
    let read = |folder: &TempDir| fs::read_to_string(folder.path().join("ca.pem")).unwrap();
    // As a careless editor joins them.
    let both = new.path().join("both.pem");
    let text = format!("\u{feff}{}\u{feff}{}\n\n", read(&old).trim_end(), read(&new));
    fs::write(&both, text.replace('\n', " \r\n")).unwrap();
    let trusting_both = |it: &Path| {
        Tls::from_pem_files(&both, it.join("node.pem"), it.join("node.key"), "tasklane")
    };
    let steps = [
        Tls::from_folder(&old),
        trusting_both(old.path()),
        trusting_both(new.path()),
        Tls::from_folder(&new),
    ];
    let steps = steps.map(|tls| Some(tls.unwrap()));
    for pair in steps.windows(2) {
        let cluster = Cluster::new();
        let earlier = listening(cluster.describe("earlier"), pair[0].clone()).await;
        let later = cluster.describe("later").peers(earlier.member().address());
        let later = listening(later, pair[1].clone()).await;
        later.wait_for_members(2).soon().await;
        assert_eq!(reached(&later.broadcast()).await, ["earlier", "later"]);
    }
    refusal("rotated", steps[3].clone(), steps[0].clone()).await;
}

#[test]
fn keys_are_private_and_never_overwritten() {
    let folder = keys();
    #[cfg(unix)]
    for file in fs::read_dir(&folder).unwrap() {
        let mode = std::os::unix::fs::MetadataExt::mode(&file.unwrap().metadata().unwrap());
        assert_eq!(mode & 0o777, 0o600);
    }
    let key = fs::read(folder.path().join("node.key")).unwrap();
    fs::remove_file(folder.path().join("ca.pem")).unwrap();
    let error = Tls::generate(&folder).unwrap_err();
    assert!(error.to_string().contains("node.pem exists already"), "{error}");
    assert_eq!(fs::read(folder.path().join("node.key")).unwrap(), key);
    assert!(!folder.path().join("ca.pem").exists(), "a CA was left that the keys are not from");
}

#[test]
fn a_file_that_is_missing_empty_cut_or_anothers_is_named() {
    let read = |folder: &TempDir, file| fs::read_to_string(folder.path().join(file)).unwrap();
    let cases = [
        ("ca.pem", None, "cannot read"),
        ("ca.pem", Some(String::new()), "no certificate"),
        ("node.pem", Some(read(&keys(), "node.pem")[..200].into()), "cut short"),
        ("node.key", Some(read(&keys(), "node.pem")), "no unencrypted private key"),
        ("node.key", Some(read(&keys(), "node.key")), "does not go with"),
    ];
    for (file, text, why) in cases {
        let folder = keys();
        fs::remove_file(folder.path().join(file)).unwrap();
        text.into_iter().for_each(|text| fs::write(folder.path().join(file), text).unwrap());
        let error = Tls::from_folder(&folder).unwrap_err().to_string();
        assert!(error.contains(file) && error.contains(why), "{error}");
    }
}
