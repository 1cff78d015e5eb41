//! What the log and the `tasklane` command say of single tasks.

use crate::log;
use crate::operator::{column, command, error, object, text};
use crate::support::*;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::time::Duration;
use tasklane::policies::{Backoff, RandomNode};
use tasklane::{Cause, Context, Node, Remote, Scope, Task, TaskError};

/// Fails with its `error`. One that has an input never gets that far.
#[derive(Serialize, Deserialize)]
struct Render {
    report: u32,
    error: String,
    secret: String,
    input: Option<Remote<String>>,
}

fn render(report: u32, error: &str) -> Render {
    Render { report, error: error.into(), secret: "hunter2".into(), input: None }
}

impl Task for Render {
    const NAME: &'static str = "render";
    type Output = ();
    type Error = TaskError;

    fn describe(&self) -> Option<String> {
        Some(format!("report {}", self.report))
    }

    async fn run(self, _: Context) -> Result<(), TaskError> {
        Err(self.error.into())
    }
}

async fn pair(owner: &str) -> (Cluster, [Node; 2]) {
    log::capture();
    let mut cluster = Cluster::new();
    let adjust = |_: &str, node: tasklane::NodeBuilder| {
        node.register::<Render>().resource("gpu", 1).placement_timeout(AGES).max_payload(1000)
    };
    let nodes = cluster.nodes_with([owner, "w"], adjust).await;
    (cluster, nodes)
}

#[tokio::test]
async fn a_final_failure_is_one_warning_though_nobody_awaits_it() {
    let (_cluster, [owner, _worker]) = pair("owner-of-detached").await;
    let handle = owner.executor().failover(RandomNode::times(2)).submit(render(7, "no\nfont"));
    let id = handle.id().soon().await.unwrap();
    handle.detach();
    owner.submit(render(8, &"x".repeat(2000))).detach();
    until(|| log::warnings("owner-of-detached", "task failed").len() == 2).await;
    let [line] = &log::warnings("owner-of-detached", "report 7")[..] else {
        panic!("not one line")
    };
    for part in [
        "name=\"render\"",
        &format!("task={id} "),
        "cause=\"task\"",
        "error=\"no\\nfont\"",
        "nodes=[\"w\"]",
    ] {
        assert!(line.contains(part) && !line.contains("hunter2"), "{part} in {line}");
    }
    assert_eq!(log::warnings("owner-of-detached", "cause=\"too_large\"").len(), 1);
}

#[tokio::test]
async fn a_flood_of_failures_is_ten_lines_and_a_count_and_a_cancel_is_none() {
    let (_cluster, [owner, _worker]) = pair("owner-of-flood").await;
    owner.submit(Held(0)).cancel();
    for handle in (0..500)
        .map(|report| owner.executor().slotless().submit(render(report, "no")))
        .collect::<Vec<_>>()
    {
        handle.soon().await.unwrap_err();
    }
    owner.leave(Duration::ZERO).soon().await;
    assert_eq!(log::warnings("owner-of-flood", "message=task failed").len(), 10);
    let counts = log::warnings("owner-of-flood", "more tasks failed");
    assert!(counts.len() == 1 && counts[0].contains("count=490"), "{counts:?}");
}

#[tokio::test]
async fn failed_tasks_are_listed_by_name_node_time_and_text_and_stay_text() {
    let (cluster, [owner, worker]) = pair("owner-of-listed").await;
    for task in [render(7, "no \u{1b}[31mfont"), render(13, "no ink")] {
        owner.submit(task).soon().await.unwrap_err();
    }
    let listed = async |filters: &[&str]| {
        let found = object(command(&cluster, &worker, &["tasks", "--failed"]).args(filters)).await;
        column(&found["tasks"], "state").into_iter().cloned().collect::<Vec<_>>()
    };
    assert_eq!(
        listed(&["--since", "10m", "--name", "render", "--node", "w"]).await,
        ["no ink", "no \u{1b}[31mfont"]
    );
    assert_eq!(listed(&["--search", "REPORT 7"]).await.len(), 1);
    for filters in
        [["--since", "1ns"], ["--name", "rend"], ["--node", "x"], ["--search", "hunter2"]]
    {
        assert!(listed(&filters).await.is_empty(), "{filters:?}");
    }
    let table = text(&mut command(&cluster, &owner, &["tasks", "--failed"])).await;
    assert!(
        table.contains("report 7")
            && table.contains("no \\u{1b}[31mfont")
            && !table.contains('\u{1b}'),
        "{table}"
    );
}

#[tokio::test]
async fn show_says_what_a_task_waits_for() {
    let (mut cluster, [owner, _worker]) = pair("owner-of-waiting").await;
    let executor = owner.executor();
    let retried =
        executor.failover(Backoff::new(RandomNode::times(1), AGES)).submit(render(1, "no ink"));
    until(|| owner.stats().retries == 1).await;
    let (_running, run) =
        (executor.needs("gpu", 1).limit("acme", 1).submit(Held(0)), cluster.next_run().await);
    let input = Some(executor.after(AGES).keep(Echo("later".into())));
    let waiting = [
        ("backoff", retried),
        ("slot", executor.submit(render(2, ""))),
        ("resource", executor.needs("gpu", 1).submit(render(3, ""))),
        ("limit", executor.limit("acme", 1).submit(render(4, ""))),
        ("input", executor.submit(Render { input, ..render(5, "") })),
        ("delay", executor.after(AGES).submit(render(6, ""))),
        ("no_eligible_node", executor.filter(Scope::DifferentSite).submit(render(7, ""))),
    ];
    run.settle().await;
    for ((reason, handle), report) in waiting.iter().zip(1..) {
        let id = handle.id().soon().await.unwrap().to_string();
        let shown = object(&mut command(&cluster, &owner, &["show", &id])).await;
        assert_eq!(
            [&shown["waits_for"], &shown["description"]],
            [reason, &&*format!("report {report}")],
            "{shown}"
        );
        let story = column(&shown["story"], "what");
        assert_eq!(
            *reason == "backoff",
            story.contains(&&json!("attempt 1 failed on w: no ink")),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_child_is_shown_and_cancelled_by_the_id_that_its_body_sees() {
    let (mut cluster, [owner, _worker]) = pair("owner-of-parent").await;
    let (parent, run) = (owner.submit(Held(0)), cluster.next_run().await);
    let (child, child_run) =
        (run.cx.executor().slotless().submit(Held(1)), cluster.next_run().await);
    child_run.cx.progress(1, 4);
    until(|| child.progress().is_some()).await;
    let [parent_id, child_id] = [&run, &child_run].map(|it| it.cx.task_id().to_string());
    let shown = object(&mut command(&cluster, &owner, &["show", &parent_id])).await;
    let listed = &shown["children"][0];
    assert_eq!(
        [&listed["task_id"], &listed["parent"], &listed["progress"]],
        [&json!(child_id), &json!(parent_id), &json!([1, 4])]
    );

    assert_eq!(
        object(&mut command(&cluster, &owner, &["cancel", &child_id])).await["cancelled"],
        true
    );
    child_run.stopped().soon().await;
    assert_eq!(child.soon().await.unwrap_err().cause(), &Cause::Cancelled);
    let story = text(&mut command(&cluster, &owner, &["show", &child_id])).await;
    assert!(
        story.contains("attempt 1 started on w") && story.contains("an operator cancelled it"),
        "{story}"
    );
    assert!(
        error(&mut command(&cluster, &owner, &["cancel", &child_id])).await.contains("has ended")
    );
    assert!(
        error(&mut command(&cluster, &owner, &["show", "0000000000000000-1"]))
            .await
            .contains("no node knows")
    );
    run.succeed();
    parent.soon().await.unwrap();
}
