//! Config files. The environment is the process's, so it is tried through the command.

use crate::support::*;
use std::fs;
use tasklane::{Cause, Node};
use tasklane_tcp::Config;

/// What a release wrote must open in every later one.
const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/0.1.0");

#[tokio::test]
async fn a_released_config_and_key_folder_start_a_cluster() {
    let config = Config::load(format!("{RELEASED}/tasklane.toml")).unwrap();
    let node = config.start(Node::builder().slots(9).register::<Echo>()).await.unwrap();
    let me = node.member();
    assert_eq!((me.name(), me.site(), me.rack(), me.machine()), ("a", "eu", "r1", "m4"));
    assert_eq!((me.slots(), me.label("gpu")), (2, Some("yes")));
    let error = node.submit(Echo("x".repeat(2 << 20))).await.unwrap_err();
    assert!(matches!(error.cause(), Cause::TooLarge { limit: 1_048_576, .. }), "{error}");

    let tls = tasklane_tcp::Tls::from_folder(format!("{RELEASED}/keys")).unwrap();
    let other = Node::builder().cluster("released").slots(0).peers(me.address());
    let other = other.start(tasklane_tcp::Tcp::dial_only().tls(tls)).await.unwrap();
    assert_eq!(other.submit(Echo("hi".into())).soon().await.unwrap(), "hi");
}

#[tokio::test]
async fn resources_are_added_to_a_nodes_own() {
    let config: Config = "listen = '127.0.0.1:0'\nresources = { gpu = 2 }".parse().unwrap();
    let node = config.start(Node::builder().resource("gpu", 1).resource("disk", 3)).await.unwrap();
    assert_eq!((node.member().resource("gpu"), node.member().resource("disk")), (2, 3));
}

#[test]
fn line_ends_a_byte_order_mark_and_blank_lines_change_nothing() {
    let text = fs::read_to_string(format!("{RELEASED}/tasklane.toml")).unwrap();
    for line_end in [" \r\n\r\n", "\r"] {
        let saved = format!("\u{feff}{}", text.replace('\n', line_end));
        assert_eq!(saved.trim_end().parse::<Config>().unwrap(), text.parse().unwrap());
    }
}

#[test]
fn a_mistake_names_its_file_its_line_and_its_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("node.toml");
    let mistakes = [
        "failure_timout = '5s'",
        "failure_timeout = 5",
        "failure_timeout = 'soon'",
        "slots = -1",
        "resources = { gpu = 0.5 }",
        "Slots = 1",
        "name = 'twice'",
        "max_payload = 'big'",
        "site = eu",
    ];
    for line in mistakes {
        fs::write(&path, format!("\u{feff}name = 'a'\r\n\r\n{line}\r\n")).unwrap();
        let error = Config::load(&path).unwrap_err().to_string();
        assert!(error.contains("node.toml: line 3") && error.contains(line), "{error}");
    }
}

#[test]
fn text_sets_what_a_file_does() {
    let mut config = Config::default();
    let values = [
        ("peers", "a:1, b:2,"),
        ("labels", "gpu=yes"),
        ("insecure", "TRUE"),
        ("max_payload", "1KiB"),
        ("failure_timeout", "1m 30s"),
    ];
    values.into_iter().for_each(|(key, value)| config.set(key, value).unwrap());
    let file = "peers = ['a:1', 'b:2']\ninsecure = true\nmax_payload = 1024\nfailure_timeout = '90s'\nlabels.gpu = 'yes'";
    assert_eq!(config, file.parse().unwrap());
    assert_eq!(config.set("slot", "1").unwrap_err().to_string(), "`slot`: there is no such key");
}

#[tokio::test]
async fn half_of_tls_is_refused_rather_than_left_out() {
    let config: Config = "tls_cert = 'node.pem'".parse().unwrap();
    let error = config.start(Node::builder()).await.unwrap_err();
    assert!(error.to_string().contains("`tls_key`"), "{error}");
}

#[test]
fn a_no_break_space_is_named() {
    let error = "name =\u{a0}\"billing\"".parse::<Config>().unwrap_err().to_string();
    assert!(error.contains("has U+00A0, which TOML does not take for a space"), "{error}");
}
