//! The API, and rows that SQL has put there.

use crate::support::{Database, Divide, bounded, divide, start};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::time::Duration;
use tasklane::durable::{List, ResultError, State};
use tasklane::{Context, DurableError, Node, Task, TaskError};
use tasklane_store::Schedule;
use tokio::sync::Semaphore;

on_both!(
    a_task_outlives_its_submitter_and_runs_on_a_worker_with_no_store,
    an_id_names_one_task_and_stays_data,
    errors_are_retried_as_asked_and_then_kept,
    a_retry_resumes_from_its_checkpoint_with_its_children,
    lists_come_in_pages,
    a_users_transaction_submits_only_if_it_commits,
    a_row_that_sql_inserts_wrongly_is_refused_or_waits_and_says_why,
    a_schedule_makes_tasks,
);

async fn a_task_outlives_its_submitter_and_runs_on_a_worker_with_no_store(database: Database) {
    let submitter = start(database.give_to(Node::builder()).await.unwrap()).await;
    let id = submitter.durable().submit(divide(42, 6)).await.unwrap();
    let status = submitter.durable().status(&id).await.unwrap().unwrap();
    assert!(status.waits_because.unwrap().contains("has registered \"divide\""));
    drop(submitter);

    let worker = start(Node::builder().register::<Divide>()).await;
    assert_eq!(worker.durable().status(&id).await, Err(DurableError::NoStore));
    let claimant = Node::builder().slots(0).peers(worker.member().address());
    let claimant = start(database.give_to(claimant).await.unwrap()).await;
    assert_eq!(claimant.durable().result::<Divide>(&id).await, Ok(7));
    assert_eq!((worker.stats().started, claimant.stats().durable_succeeded), (1, 1));
}

async fn an_id_names_one_task_and_stays_data(database: Database) {
    let (node, id) = (database.node().await, "'); DROP TABLE tasklane_tasks; -- $1 \\ é");
    let durable = node.durable().id(id);
    assert_eq!(durable.submit(divide(4, 2)).await.as_deref(), Ok(id));
    assert_eq!(durable.result::<Divide>(id).await, Ok(2));
    assert_eq!(durable.submit(divide(4, 2)).await.as_deref(), Ok(id));
    assert_eq!(durable.submit(divide(4, 1)).await, Err(DurableError::Conflict(id.into())));
    assert!(matches!(
        durable.result::<Count>(id).await,
        Err(ResultError::Request(DurableError::Mismatch(_)))
    ));
    assert_eq!(
        durable.result::<Divide>("other").await,
        Err(DurableError::NotFound("other".into()).into())
    );
    assert_eq!((durable.status("other").await, node.stats().started), (Ok(None), 1));
}

async fn errors_are_retried_as_asked_and_then_kept(database: Database) {
    let durable = database.node().await.durable().retries(2).backoff(Duration::from_millis(1));
    let id = durable.submit(divide(1, 0)).await.unwrap();
    for attempts in [3, 6] {
        let Err(ResultError::Failed { task_error, failures }) = durable.result::<Divide>(&id).await
        else {
            panic!()
        };
        assert_eq!((task_error, failures.len()), (Some(TaskError::new("by zero")), attempts));
        assert!(durable.retry(&id).await.unwrap());
    }
}

/// Counts to three by children, and fails once on the way.
#[derive(Serialize, Deserialize)]
struct Count;

impl Task for Count {
    const NAME: &'static str = "count";
    type Output = (Option<i64>, i64);
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Self::Output, TaskError> {
        let waited = cx.durable().result::<Self>(cx.durable_id().unwrap_or_default()).await;
        assert!(matches!(waited, Err(ResultError::Request(DurableError::Invalid(_)))));
        let resumed = cx.last_checkpoint()?;
        let sum = resumed.unwrap_or(0)
            + cx.executor().submit(divide(2, 2)).await?
            + cx.fork(divide(3, 3)).await?;
        cx.checkpoint(&(sum - 1)).await?;
        if resumed.is_some() { Ok((resumed, sum)) } else { Err("halfway".into()) }
    }
}

async fn a_retry_resumes_from_its_checkpoint_with_its_children(database: Database) {
    let node = Node::builder().slots(1).register::<Divide>().register::<Count>();
    let durable = start(database.give_to(node).await.unwrap()).await.durable();
    let id = durable.retries(1).backoff(Duration::ZERO).submit(Count).await.unwrap();
    assert_eq!(durable.result::<Count>(&id).await, Ok((Some(1), 3)));
}

async fn lists_come_in_pages(database: Database) {
    let durable = database.node().await.durable();
    let ids = durable
        .after(Duration::from_secs(3600))
        .submit_all((0..2500).map(|it| divide(it, 1)))
        .await
        .unwrap();
    assert!(durable.cancel(&ids[7]).await.unwrap());
    let mut listed: Vec<String> = Vec::new();
    loop {
        let list = List::new().state(State::Waiting).name("divide").limit(1000);
        let page =
            durable.list(list.after(listed.last().cloned().unwrap_or_default())).await.unwrap();
        if page.is_empty() {
            break;
        }
        listed.extend(page.into_iter().map(|task| task.id));
    }
    assert!(listed.iter().eq(ids.iter().filter(|id| **id != ids[7])));
}

async fn a_users_transaction_submits_only_if_it_commits(database: Database) {
    let durable = database.node().await.durable();
    for (id, end) in [("dropped", "ROLLBACK"), ("kept", "COMMIT"), ("kept", "COMMIT")] {
        let insert = format!(
            r#"INSERT INTO tasklane_tasks (id, name, task) VALUES ('{id}', 'divide', '{{"number": 7}}') ON CONFLICT (id) DO NOTHING"#
        );
        database.sql(&format!("BEGIN; {insert}; {end}")).unwrap();
    }
    assert_eq!(
        (durable.result::<Divide>("kept").await, durable.status("dropped").await),
        (Ok(7), Ok(None))
    );
    // The row lacks a field that has a default, as that of an older build would.
    assert_eq!(durable.id("kept").submit(divide(7, 1)).await.as_deref(), Ok("kept"));
}

async fn a_row_that_sql_inserts_wrongly_is_refused_or_waits_and_says_why(database: Database) {
    let durable = database.node().await.durable();
    let insert = |id: &str, column: &str, values: &str| {
        database.sql(&format!("INSERT INTO tasklane_tasks (id, name, task{column}) VALUES ('{id}', 'divide', {values})"))
    };
    for (id, column, values, cause) in [
        ("a", "", "'{number: 7}'", "json"),
        ("", "", "'{}'", "1_to_255_bytes"),
        ("a\nb", "", "'{}'", "no_control_character"),
        ("a", ", version", "'{}', -1", "fits_u32"),
        ("a", ", state", "'{}', 'running'", "state_is_left_to_tasklane"),
        ("a", ", state", "'{}', 'Waiting'", "state_is_left_to_tasklane"),
    ] {
        let error = insert(id, column, values).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    insert("labels", ", labels", r#"'{"number": 1}', '[1]'"#).unwrap();
    insert("shape", "", r#"'{"number": "seven"}'"#).unwrap();
    insert("sound", "", r#"'{"number": 7}'"#).unwrap();
    assert_eq!(durable.result::<Divide>("sound").await, Ok(7));
    let status = async |id| durable.status(id).await.unwrap().unwrap();
    assert!(status("labels").await.waits_because.unwrap().contains("labels are no JSON object"));
    let shape = loop {
        if let Some(failure) = status("shape").await.failures.pop() {
            break failure.message;
        }
    };
    assert!(
        shape.contains("invalid type: string \"seven\"")
            && !status("shape").await.state.has_ended(),
        "{shape}"
    );
}

async fn a_schedule_makes_tasks(database: Database) {
    let durable = database.node().await.durable();
    durable
        .schedule("often", Schedule::every(Duration::from_millis(50)), divide(8, 2))
        .await
        .unwrap();
    let id = loop {
        if let Some((id, _)) = durable.schedules().await.unwrap().remove(0).last {
            break id;
        }
    };
    assert_eq!(durable.result::<Divide>(&id).await, Ok(4));
}

#[derive(Default, Serialize, Deserialize)]
struct Odd {
    ratio: f64,
    nested: Option<Option<u8>>,
    by_pair: HashMap<(u8, u8), u8>,
    unordered: HashSet<u32>,
    #[serde(skip_serializing_if = "Option::is_some", deserialize_with = "Option::deserialize")]
    one_way: Option<u8>,
}

impl Task for Odd {
    const NAME: &'static str = "odd";
    type Output = f64;
    type Error = TaskError;

    async fn run(self, _: Context) -> Result<f64, TaskError> {
        Ok(f64::NAN)
    }
}

#[tokio::test]
async fn what_cannot_be_stored_is_refused_by_name_and_stores_nothing() {
    let database = Database::sqlite();
    let durable =
        start(database.give_to(Node::builder().register::<Odd>().max_payload(4096)).await.unwrap())
            .await
            .durable();
    let odd = Odd::default;
    let named = |error: DurableError, cause: &str| {
        assert!(matches!(&error, DurableError::Invalid(it) if it.contains(cause)), "{error}");
    };
    for (task, cause) in [
        (Odd { ratio: f64::NAN, ..odd() }, "NaN"),
        (Odd { nested: Some(None), ..odd() }, "`Some`"),
        (Odd { by_pair: [((1, 2), 3)].into(), ..odd() }, "key must be a string"),
        (Odd { one_way: Some(1), ..odd() }, "cannot be read back"),
        (Odd { unordered: (0..5000).collect(), ..odd() }, "4096"),
    ] {
        named(durable.submit_all([odd(), task]).await.unwrap_err(), cause);
    }
    named(durable.id("x".repeat(256)).submit(odd()).await.unwrap_err(), "1 to 255 bytes");
    named(durable.id("a\0b").submit(odd()).await.unwrap_err(), "control character");
    named(durable.after(Duration::MAX).submit(odd()).await.unwrap_err(), "100 years");
    named(
        durable.schedule("never", Schedule::every(Duration::ZERO), odd()).await.unwrap_err(),
        "interval",
    );
    assert_eq!(durable.list(List::new()).await, Ok(Vec::new()));

    let id = durable.submit(Odd { unordered: (0..100).collect(), ..odd() }).await.unwrap();
    let error = bounded(durable.result::<Odd>(&id)).await.unwrap_err().to_string();
    assert!(error.contains("the result as JSON"), "{error}");
}

/// Takes one permit of the first semaphore, after it has given one to the second.
#[derive(Serialize, Deserialize)]
struct Gated;

impl Task for Gated {
    const NAME: &'static str = "gated";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let [gate, entered] = cx.state::<[Semaphore; 2]>()?;
        entered.add_permits(1);
        gate.acquire().await?.forget();
        Ok(())
    }
}

#[tokio::test]
async fn a_crash_of_the_database_loses_nothing_and_reruns_nothing() {
    let Some(mut database) = Database::postgres() else { return };
    let node = Node::builder().register::<Gated>().state([Semaphore::new(0), Semaphore::new(0)]);
    let node = start(database.give_to(node).await.unwrap()).await;
    let (Database::Postgres(server), [gate, entered]) =
        (&mut database, node.state::<[Semaphore; 2]>().unwrap())
    else {
        return;
    };
    let durable = node.durable();
    let first = durable.submit(Gated).await.unwrap();
    bounded(entered.acquire()).await.unwrap().forget();
    server.crash();
    gate.add_permits(2);
    let restart = async {
        while node.stats().store_errors < 2 {
            tokio::task::yield_now().await;
        }
        server.resume().unwrap();
    };
    let (second, ()) = bounded(async { tokio::join!(durable.submit(Gated), restart) }).await;
    for id in [first, second.unwrap()] {
        assert_eq!(bounded(durable.result::<Gated>(&id)).await, Ok(()));
    }
    assert_eq!(node.stats().started, 2);
}
