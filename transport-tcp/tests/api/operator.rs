//! The `tasklane` command, against nodes in this process.

use crate::support::*;
use serde_json::{Value, json};
use std::process::Output;
use tasklane::policies::{Backoff, RandomNode};
use tasklane::{Node, Scope};
use tasklane_tcp::{Tcp, Tls};
use tokio::process::Command;

pub fn command(cluster: &Cluster, through: &Node, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tasklane"));
    command.env("TASKLANE_CLUSTER", &cluster.name).kill_on_drop(true);
    command.args(args).args(["--timeout", "30s", "--peer", through.member().address().unwrap()]);
    command
}

pub async fn text(command: &mut Command) -> String {
    let output = command.output().soon().await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

pub async fn object(command: &mut Command) -> Value {
    serde_json::from_str(&text(command.arg("--json")).await).unwrap()
}

pub async fn error(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().soon().await.unwrap();
    assert_eq!((status.code(), &stdout[..]), (Some(1), &[][..]));
    String::from_utf8(stderr).unwrap()
}

pub fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|item| &item[field]).collect()
}

#[tokio::test]
async fn status_shows_every_member_even_one_that_only_dials_and_is_itself_no_member() {
    let mut cluster = Cluster::new();
    let [a, _b] =
        cluster.nodes_with(["a", "b"], |_, node| node.site("eu").label("gpu", "yes")).await;
    let c = cluster.describe("c\u{202e}").slots(3).start(Tcp::dial_only()).await.unwrap();
    c.wait_for_members(3).soon().await;
    let status = loop {
        let status = object(&mut command(&cluster, &a, &["status"])).await;
        if status["views_agree"] == true && status["members"][2].is_object() {
            break status;
        }
    };
    assert_eq!(column(&status["members"], "name"), ["a", "b", "c\u{202e}"]);
    assert_eq!(column(&status["members"], "slots"), [1, 1, 3]);
    assert_eq!(status["members"][0]["stats"]["members"], 3);
    assert_eq!(status["members"][1]["labels"], json!({ "gpu": "yes" }));
    let table = text(&mut command(&cluster, &a, &["status"])).await;
    assert!(table.contains("eu/-/") && table.contains("c\\u{202e}"), "{table}");
}

#[tokio::test]
async fn status_reports_nodes_that_share_a_name_or_an_address() {
    let mut cluster = Cluster::new();
    let [a, b] = cluster.nodes(["a", "b"]).await;
    let address = b.member().address().unwrap();
    let _twin = cluster.describe("b").start(loopback().await.advertise(address)).await.unwrap();
    a.wait_for_members(3).soon().await;
    let status = object(&mut command(&cluster, &a, &["status"])).await;
    assert_eq!(column(&status["twins"], "shared"), ["address", "name"]);
    assert_eq!(column(&status["twins"], "value"), [address, "b"]);
    let table = text(&mut command(&cluster, &a, &["status"])).await;
    assert!(table.contains("2 nodes have the name b"), "{table}");
}

#[tokio::test]
async fn status_says_where_views_differ() {
    // `a` and `b` each trust the hub, and not each other.
    let (cluster, folders) = (Cluster::new(), [(); 3].map(|()| crate::tls::keys()));
    let read = |n: usize| std::fs::read_to_string(folders[n].path().join("ca.pem")).unwrap();
    let cas = [[0, 1, 2].map(read).concat(), read(0) + &read(1), read(0) + &read(2)];
    let mut nodes = Vec::<Node>::new();
    for ((name, folder), ca) in ["hub", "a", "b"].into_iter().zip(&folders).zip(cas) {
        std::fs::write(folder.path().join("ca.pem"), ca).unwrap();
        let node = cluster.describe(name).peers(nodes.first().and_then(|it| it.member().address()));
        nodes.push(
            node.start(loopback().await.tls(Tls::from_folder(folder).unwrap())).await.unwrap(),
        );
    }
    nodes[0].wait_for_members(3).soon().await;
    nodes[1].wait_for_members(2).soon().await;
    let table =
        text(command(&cluster, &nodes[1], &["status"]).env("TASKLANE_TLS", folders[0].path()))
            .await;
    assert!(table.ends_with("a does not see b\nb does not see a\n"), "{table}");

    assert!(error(&mut command(&cluster, &nodes[0], &["status"])).await.contains("TLS"));
    let stranger = crate::tls::keys();
    let refused =
        error(command(&cluster, &nodes[0], &["status"]).arg("--tls").arg(stranger.path())).await;
    assert!(refused.contains("not from a trusted CA"), "{refused}");
}

#[tokio::test]
async fn tasks_says_what_runs_and_why_the_rest_waits() {
    let mut cluster = Cluster::new();
    let [owner, _worker] =
        cluster.nodes_with(["owner", "w"], |_, node| node.placement_timeout(AGES)).await;
    let _delayed =
        owner.executor().failover(Backoff::new(RandomNode::times(1), AGES)).submit(Held(0));
    let run = cluster.next_run().await;
    run.panic();
    until(|| owner.stats().retries == 1).await;
    let _held: Vec<_> = (1..5).map(|tag| owner.submit(Held(tag))).collect();
    let _stranded = owner.executor().filter(Scope::DifferentSite).submit(Where);
    cluster.next_run().await.settle().await;

    let tasks = object(&mut command(&cluster, &owner, &["tasks"])).await;
    let states: Vec<_> =
        column(&tasks["tasks"], "state").iter().map(|it| it.as_str().unwrap()).collect();
    let expected = [
        "on w: runs",
        "the task panicked: as ordered",
        "on w: waits for a slot",
        "waits for room on w",
        "waits for room on w",
        "w is outside the filter",
    ];
    assert!(
        states.len() == 6 && states.iter().zip(expected).all(|(it, want)| it.contains(want)),
        "{states:#?}"
    );
    assert!(tasks["tasks"][0]["running_s"].is_f64() && tasks["tasks"][1]["running_s"].is_null());
    let table = text(&mut command(&cluster, &owner, &["tasks", "--limit", "1"])).await;
    assert!(
        table.contains("1 running, 1 queued") && table.contains("--limit shows more"),
        "{table}"
    );
}

#[tokio::test]
async fn a_drain_lets_work_finish_and_reaches_a_node_that_only_dials() {
    let mut cluster = Cluster::new();
    let [owner] = cluster.nodes(["owner"]).await;
    let worker = cluster.describe("worker").start(Tcp::dial_only()).await.unwrap();
    let handle = owner.submit(Held(0));
    let run = cluster.next_run().await;
    let unknown = error(&mut command(&cluster, &owner, &["drain", "wroker"])).await;
    assert!(unknown.contains("there are owner, worker"), "{unknown}");

    let drained = async { text(&mut command(&cluster, &owner, &["drain", "worker"])).await };
    let finish = async {
        let is_draining = |it: &tasklane::ViewChange| {
            std::future::ready(matches!(it, tasklane::ViewChange::Draining(_)))
        };
        futures_util::StreamExt::any(owner.view_changes(), |it| is_draining(&it)).soon().await;
        run.succeed();
    };
    assert_eq!(tokio::join!(drained, finish).0, "worker has left.\n");
    assert_eq!(handle.await.unwrap(), "worker");
    worker.stopped().soon().await;
    assert_eq!(worker.drain_asked().soon().await.as_secs(), 30);
}

#[tokio::test]
async fn a_host_that_listens_is_warned_and_may_still_submit_until_half_the_grace_is_over() {
    let mut cluster = Cluster::new();
    let [node] = cluster.nodes(["host"]).await;
    let warning = node.drain_asked();
    let told =
        object(&mut command(&cluster, &node, &["drain", "host", "--grace", "1h", "--no-wait"]))
            .await;
    assert_eq!((warning.soon().await, &told["left"]), (AGES, &json!(false)));
    assert_eq!(node.submit(Where).soon().await.unwrap(), "host");
    let status = object(&mut command(&cluster, &node, &["status"])).await;
    assert_eq!(status["members"][0]["state"], "draining");
    text(&mut command(&cluster, &node, &["drain", "host", "--grace", "100ms"])).await;
    node.stopped().soon().await;
}

#[tokio::test]
async fn a_flag_overrides_a_variable_which_overrides_the_file() {
    let mut cluster = Cluster::new();
    let [node] = cluster.nodes(["a"]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "cluster = 'filed'").unwrap();
    let status = || {
        let mut command =
            command(&cluster, &node, &["status", "--config", file.path().to_str().unwrap()]);
        command.env("TASKLANE_PORT", "tcp://set-by-kubernetes");
        command
    };
    assert!(text(&mut status()).await.ends_with("All views agree.\n"));
    assert!(error(status().env("TASKLANE_CLUSTER", "")).await.contains("filed"));
    assert!(error(status().args(["--cluster", "flagged"])).await.contains("flagged"));
    let bad = error(status().env("TASKLANE_SLOTS", "many")).await;
    assert_eq!(bad, "error: TASKLANE_SLOTS: \"many\" is not a whole number\n");
}

#[tokio::test]
async fn the_dashboard_shows_the_cluster_and_outlives_the_node_that_it_was_given() {
    use tokio::io::AsyncBufReadExt;
    let mut cluster = Cluster::new();
    let [first, _second] = cluster.nodes(["first", "second"]).await;
    let mut serving = command(&cluster, &first, &["dashboard", "--json"]);
    let mut serving = serving.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let line =
        tokio::io::BufReader::new(serving.stdout.take().unwrap()).lines().next_line().soon().await;
    let url: Value = serde_json::from_str(&line.unwrap().unwrap()).unwrap();
    let (origin, token) = url["url"].as_str().unwrap().split_once("/?token=").unwrap();
    let cookie = format!("tasklane-{}={token}", origin.rsplit(':').next().unwrap());
    let overview = async || {
        let request = ureq::get(format!("{origin}/overview"))
            .header("cookie", &cookie)
            .config()
            .proxy(None)
            .build();
        let get = move || request.call().unwrap().body_mut().read_to_string().unwrap();
        tokio::task::spawn_blocking(get).soon().await.unwrap()
    };
    let page = overview().await;
    assert!(
        page.contains(">first<") && page.contains(">second<") && page.contains("Drain"),
        "{page}"
    );
    first.leave(AGES).soon().await;
    let page = overview().await;
    assert!(!page.contains("node=first") && page.contains(">second<"), "{page}");
}
