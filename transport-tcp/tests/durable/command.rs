//! `tasklane durable`.

use crate::support::{Database, Divide, divide};
use serde_json::Value;
use std::time::Duration;
use tasklane_store::Schedule;
use tokio::process::Command;

on_both!(the_command_lists_shows_cancels_and_retries);

/// What it prints, to stderr if it fails.
async fn tasklane(store: &str, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tasklane"));
    let output = command.arg("durable").args(args).args(["--store", store]).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

async fn the_command_lists_shows_cancels_and_retries(database: Database) {
    let (node, store) = (database.node().await, &database.address());
    let (durable, peer) = (node.durable(), node.member().address().unwrap());
    durable.id("broken\u{202e}").submit(divide(1, 0)).await.unwrap();
    durable.result::<Divide>("broken\u{202e}").await.unwrap_err();
    durable.id("later").after(Duration::from_secs(3600)).submit(divide(6, 2)).await.unwrap();
    durable
        .schedule("yearly", Schedule::cron("0 3 1 1 *", "Europe/Oslo").unwrap(), divide(1, 1))
        .await
        .unwrap();

    let failed = tasklane(store, &["list", "--state", "Failed"]).await.unwrap();
    assert!(
        failed.contains("broken\\u{202e}")
            && failed.contains("by zero")
            && !failed.contains("later"),
        "{failed}"
    );
    let shown: Value = serde_json::from_str(
        &tasklane(store, &["show", "later", "--json", "--peer", peer]).await.unwrap(),
    )
    .unwrap();
    assert_eq!(
        (&shown["task"], &shown["waits_because"]),
        (&r#"{"number":6,"by":2}"#.into(), &"it is not due".into())
    );
    assert!(tasklane(store, &["schedules"]).await.unwrap().contains("0 3 1 1 * in Europe/Oslo"));

    assert!(
        tasklane(store, &["retry", "later"]).await.unwrap_err().contains("its state is waiting")
    );
    assert_eq!(tasklane(store, &["cancel", "later"]).await.unwrap(), "later is cancelled.\n");
    assert_eq!(tasklane(store, &["retry", "later"]).await.unwrap(), "later is waiting.\n");
    assert_eq!(durable.result::<Divide>("later").await, Ok(3));
    assert!(tasklane(store, &["show", "other"]).await.unwrap_err().contains("no durable task"));
}

#[tokio::test]
async fn the_command_makes_no_store_of_a_misspelt_name() {
    let store = Database::sqlite();
    assert!(tasklane(&store.address(), &["list"]).await.unwrap_err().contains("unable to open"));
    assert!(!std::fs::exists(store.address()).unwrap());
    store.sql("CREATE TABLE users (name)").unwrap();
    let before = std::fs::read(store.address()).unwrap();
    assert!(
        tasklane(&store.address(), &["list"])
            .await
            .unwrap_err()
            .contains("none of Tasklane's tables")
    );
    assert_eq!(std::fs::read(store.address()).unwrap(), before);
}
