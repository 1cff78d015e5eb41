//! Settings and addresses that cannot work, and strangers on the port.

use crate::log;
use crate::support::*;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use tasklane::{Node, StartError};
use tasklane_tcp::Tcp;

#[tokio::test]
async fn a_setting_that_cannot_work_fails_the_start_and_is_named() {
    let node = Node::builder;
    let crowded = (0..300).fold(node(), |node, key| node.label(key.to_string(), "x".repeat(255)));
    let cases = [
        ("name", node().name("")),
        ("name", node().name("x".repeat(256))),
        ("name", node().name("two\nlines")),
        ("cluster", node().cluster(" ")),
        ("peers", node().peers([""])),
        ("site", node().site("\t")),
        ("rack", node().rack("\t")),
        ("machine", node().machine("\t")),
        ("label", node().label("", "value")),
        ("label", crowded),
        ("slots", node().slots(usize::MAX)),
        ("register", node().register::<Echo>().register::<Echo>()),
        ("failure_timeout", node().failure_timeout(Duration::ZERO)),
        ("failure_timeout", node().failure_timeout(Duration::MAX)),
        ("placement_timeout", node().placement_timeout(Duration::ZERO)),
        ("min_members", node().min_members(0)),
        ("max_payload", node().max_payload(0)),
        ("max_payload", node().max_payload(usize::MAX)),
        ("max_value_depth", node().max_value_depth(0)),
        ("max_value_depth", node().max_value_depth(513)),
        ("max_tasks", node().max_tasks(0)),
        ("max_task_bytes", node().max_task_bytes(0)),
    ];
    for (setting, node) in cases {
        let error = node.start(Tcp::dial_only()).soon().await.expect_err(setting);
        assert!(matches!(&error, StartError::Setting(it) if it.setting() == setting), "{error}");
        assert!(error.to_string().contains(&format!("`{setting}`")), "{error}");
    }
}

#[tokio::test]
async fn an_address_in_use_is_named() {
    let taken = loopback().await;
    let error = Tcp::bind(taken.local_addr()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddrInUse);
    assert!(error.to_string().contains(&taken.local_addr().to_string()), "{error}");
}

#[tokio::test]
async fn listening_beyond_loopback_needs_insecure_and_an_address_to_advertise() {
    for (insecure, advice) in [(false, "`.insecure()`"), (true, "`.advertise(..)`")] {
        let tcp = Tcp::bind("0.0.0.0:0").await.unwrap();
        let tcp = if insecure { tcp.insecure() } else { tcp };
        let error = Node::builder().start(tcp).soon().await.unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[tokio::test]
async fn garbage_on_the_port_is_dropped_with_one_log_line() {
    log::capture();
    let [node] = Cluster::new().nodes(["gets-garbage"]).await;
    for _ in 0..3 {
        let mut stream = TcpStream::connect(node.member().address().unwrap()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let answer = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(answer, Ok(0) | Err(ErrorKind::ConnectionReset)), "{answer:?}");
    }

    assert_eq!(node.submit(Where).soon().await.unwrap(), "gets-garbage");
    let mut lines = log::warnings("gets-garbage", "");
    // Another test's node may still be dialling the one that had this port before.
    lines.retain(|line| !line.contains("of cluster"));
    assert!(matches!(&lines[..], [line] if line.contains("not a Tasklane frame")), "{lines:?}");
}

#[tokio::test]
async fn more_waiting_connections_than_a_turn_accepts_are_all_served() {
    let tcp = loopback().await;
    let connect = |_| TcpStream::connect(tcp.local_addr()).unwrap();
    let streams: Vec<_> = (0..100).map(connect).collect();
    let _node = Cluster::new().describe("crowded").start(tcp).await.unwrap();
    for mut stream in streams {
        stream.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let answer = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(answer, Ok(0) | Err(ErrorKind::ConnectionReset)), "{answer:?}");
    }
}

#[tokio::test]
async fn a_node_of_another_cluster_is_dropped_with_one_log_line_on_each_side() {
    log::capture();
    let [native] = Cluster::new().nodes(["native"]).await;
    let mut foreigners = Vec::new();
    for name in ["foreigner-1", "foreigner-2", "foreigner-3"] {
        let node = Node::builder().name(name).cluster("abroad").peers(native.member().address());
        foreigners.push(node.start(Tcp::dial_only()).soon().await.unwrap());
        until(|| !log::warnings(name, "abroad").is_empty()).await;
    }

    assert_eq!(reached(&native.broadcast()).await, ["native"]);
    for node in foreigners.iter().chain([&native]) {
        let lines = log::warnings(node.member().name(), "abroad");
        assert_eq!((lines.len(), node.members().len()), (1, 1), "{node:?} logged {lines:?}");
    }
}
