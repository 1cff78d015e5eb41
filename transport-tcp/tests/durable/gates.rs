//! Durable tasks with resources, limits, rates and predecessors.

use crate::support::{Database, Divide, divide, start};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use tasklane::durable::{ResultError, State};
use tasklane::{Context, DurableError, Node, Remote, Task, TaskError};
use tokio::sync::{mpsc, oneshot};

on_both!(
    a_limit_holds_over_nodes_that_share_only_the_store,
    a_rate_outlasts_every_node,
    a_task_waits_for_a_node_with_its_resources,
    a_task_follows_its_predecessors_or_fails_with_them,
    a_remote_and_a_second_limit_are_refused,
);

type Started = (u32, Vec<u32>, oneshot::Sender<()>);

/// Shows the test its tag and its GPUs, and runs until that lets go.
#[derive(Serialize, Deserialize)]
struct Held(u32, Option<Remote<i64>>);

impl Task for Held {
    const NAME: &'static str = "held";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let (hold, released) = oneshot::channel();
        cx.state::<mpsc::UnboundedSender<Started>>()?.send((
            self.0,
            cx.units("gpu").collect(),
            hold,
        ))?;
        let _ = released.await;
        Ok(())
    }
}

async fn node(database: &Database, starts: &mpsc::UnboundedSender<Started>, gpus: u32) -> Node {
    let node = Node::builder().slots(8).resource("gpu", gpus).state(starts.clone());
    start(database.give_to(node.register::<Held>().register::<Divide>()).await.unwrap()).await
}

async fn a_limit_holds_over_nodes_that_share_only_the_store(database: Database) {
    let (sender, mut starts) = mpsc::unbounded_channel();
    let nodes = [node(&database, &sender, 0).await, node(&database, &sender, 0).await];
    for node in nodes.iter().chain(&nodes) {
        node.durable().limit("acme", 1).submit(Held(0, None)).await.unwrap();
    }
    for round in 0..4 {
        let running = starts.recv().await.unwrap();
        nodes[round % 2].durable().limit("other", 1).submit(Held(1, None)).await.unwrap();
        assert_eq!((running.0, starts.recv().await.unwrap().0), (0, 1));
    }
}

async fn a_rate_outlasts_every_node(database: Database) {
    let (begun, period) = (Instant::now(), Duration::from_millis(300));
    for _ in 0..3 {
        let durable = database.node().await.durable().rate("mail", 1, period);
        let id = durable.submit(divide(4, 2)).await.unwrap();
        assert_eq!(durable.result::<Divide>(&id).await, Ok(2));
    }
    assert!(begun.elapsed() >= 2 * period);
}

async fn a_task_waits_for_a_node_with_its_resources(database: Database) {
    let (sender, mut starts) = mpsc::unbounded_channel();
    let durable = node(&database, &sender, 1).await.durable();
    let id = durable.needs("gpu", 2).submit(Held(0, None)).await.unwrap();
    let reason = durable.status(&id).await.unwrap().unwrap().waits_because.unwrap();
    assert!(reason.contains("\"gpu\""), "{reason}");
    let _larger = node(&database, &sender, 2).await;
    assert_eq!(starts.recv().await.unwrap().1, [0, 1]);
}

async fn a_task_follows_its_predecessors_or_fails_with_them(database: Database) {
    let (sender, mut starts) = mpsc::unbounded_channel();
    let durable = node(&database, &sender, 0).await.durable();
    durable.id("slow").submit(Held(0, None)).await.unwrap();
    durable.id("quick").submit(divide(1, 1)).await.unwrap();
    durable.id("both").after_tasks(["slow", "quick"]).submit(divide(6, 2)).await.unwrap();
    let slow = starts.recv().await.unwrap();
    durable.result::<Divide>("quick").await.unwrap();
    let status = durable.status("both").await.unwrap().unwrap();
    assert!(status.state == State::Waiting && status.waits_because.is_some(), "{status:?}");
    drop(slow);
    assert_eq!(durable.result::<Divide>("both").await, Ok(3));

    durable.id("bad").submit(divide(1, 0)).await.unwrap();
    for (id, earlier, fate) in [
        ("next", "bad", "has failed"),
        ("last", "next", "has failed"),
        ("odd", "absent", "does not exist"),
    ] {
        durable.id(id).after_tasks([earlier]).submit(divide(1, 1)).await.unwrap();
        let error = durable.result::<Divide>(id).await.unwrap_err();
        assert!(matches!(error, ResultError::Failed { task_error: None, .. }), "{error}");
        assert!(error.to_string().contains(&format!("{earlier}, which {fate}")), "{error}");
    }
}

async fn a_remote_and_a_second_limit_are_refused(database: Database) {
    let node = database.node().await;
    let error = node.durable().submit(Held(0, Some(node.keep(divide(1, 1))))).await.unwrap_err();
    assert!(error.to_string().contains("not of a durable task"), "{error}");
    for durable in [node.durable().limit("a", 1).limit("b", 1), node.durable().limit("a", 0)] {
        assert!(matches!(durable.submit(divide(1, 1)).await, Err(DurableError::Invalid(_))));
    }
}
