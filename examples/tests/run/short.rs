//! The examples that take no arguments.

use crate::support::{example, stderr};

fn lines_of(name: &'static str) -> Vec<String> {
    let output = example(name).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
}

#[test]
fn custom_policies_place_by_region_and_retry_only_a_busy_bank() {
    let expected = [
        "500 in eu: paid on paris after 2 retries",
        "700 in us: paid on ohio after 2 retries",
        "99000 in us: declined",
        "300 in asia: the policy custom_policy::InRegion refused the task: no node is in asia",
    ];
    assert_eq!(lines_of("custom_policy"), expected);
}

#[test]
fn a_broadcast_over_unix_sockets_reaches_every_node() {
    let mut lines = lines_of("unix_transport");
    lines.sort();
    assert_eq!(lines, ["hello from a", "hello from b", "hello from c"]);
}

#[test]
fn the_double_charge_is_caught_with_one_fault_and_the_fence_mends_it() {
    let lines = lines_of("double_charge");
    assert!(
        lines[2].starts_with("\"charged once\" is broken") && lines[2].contains("charged 2 times")
    );
    assert!(lines.contains(&"The plan (faults: 1):".into()), "{lines:#?}");
    assert!(lines.last().unwrap().starts_with("With the fencing token, 200 seeds pass"));
}

#[test]
fn the_wrong_policy_is_caught_and_the_mended_one_is_compared() {
    let lines = lines_of("verify_policy");
    assert!(lines[2].starts_with("picks-candidates is broken") && lines[2].contains("StayWarm"));
    assert!(lines.iter().any(|line| line.starts_with("StayWarmIfPossible keeps its contract")));
    assert!(lines.last().unwrap().starts_with("RandomNode "));
}

#[test]
fn a_node_without_tokio_shares_its_tasks_with_ordinary_ones_and_fails_over() {
    let lines = lines_of("embedded");
    let figures = lines.iter().map(|line| line.split_once(": ").unwrap());
    let figures: Vec<(_, u64)> = figures.map(|(name, it)| (name, it.parse().unwrap())).collect();
    let sum = (1..=60).map(|number| number * number).sum();
    assert_eq!(figures[0], ("sum", sum));
    assert!(matches!(figures[1..], [("failed over", 1..), ("embedded", 1..), ("survivor", 1..)]));
}
