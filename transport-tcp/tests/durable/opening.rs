//! Schemas, and databases that cannot be used.

use crate::support::{Database, Divide, divide};
use futures_util::future::try_join_all;
use std::time::Duration;
use tasklane::Node;
use tasklane::durable::{List, ResultError, State, StoreError};
use tasklane_store::{Postgres, Sqlite};
use tasklane_test_postgres::Server;

on_both!(nodes_that_start_at_once_make_one_schema, a_newer_schema_is_refused, schema_1_opens_whole);

async fn nodes_that_start_at_once_make_one_schema(database: Database) {
    let nodes = try_join_all((0..8).map(|_| database.give_to(Node::builder()))).await;
    assert_eq!(nodes.unwrap().len(), 8);
    let durable = database.node().await.durable();
    assert_eq!(durable.result::<Divide>(&durable.submit(divide(1, 1)).await.unwrap()).await, Ok(1));
}

async fn a_newer_schema_is_refused(database: Database) {
    drop(database.give_to(Node::builder()).await.unwrap());
    database.sql("UPDATE tasklane_schema SET version = 99").unwrap();
    let error = database.give_to(Node::builder()).await.unwrap_err();
    assert!(
        matches!(&error, StoreError::Refused(it) if it.contains("schema version 99")),
        "{error}"
    );
}

/// The dumps never change.
async fn schema_1_opens_whole(database: Database) {
    database.sql(&std::fs::read_to_string(database.released(1)).unwrap()).unwrap();
    let century = Duration::from_hours(100 * 365 * 24);
    let node = Node::builder().register::<Divide>().retention(century).failed_retention(century);
    let node = database.give_to(node.failure_timeout(Duration::from_secs(3))).await.unwrap();
    let durable = crate::support::start(node).await.durable();
    for (id, value) in [("waiting", 7), ("succeeded", 3), ("running", 5)] {
        assert_eq!(durable.result::<Divide>(id).await, Ok(value), "{id}");
    }
    let Err(ResultError::Failed { task_error, failures }) =
        durable.result::<Divide>("failed").await
    else {
        panic!()
    };
    assert_eq!(
        (task_error.unwrap().message(), failures[0].node.as_deref()),
        ("by zero", Some("n1"))
    );
    assert_eq!(durable.result::<Divide>("cancelled").await, Err(ResultError::Cancelled));
    let [later] = &durable.list(List::new().state(State::Waiting)).await.unwrap()[..] else {
        panic!()
    };
    assert_eq!(
        (later.priority, later.retries, later.attempt_timeout),
        (-2, 3, Some(Duration::from_secs(60)))
    );
    let schedules = durable.schedules().await.unwrap();
    assert!(
        schedules.len() == 2 && schedules.iter().all(|it| it.is_paused && it.cadence.is_some())
    );
}

#[tokio::test]
async fn a_file_that_is_no_store_is_named_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let (letter, text) =
        (folder.path().join("letter.txt"), "Dear reader, this is no database.".repeat(20));
    std::fs::write(&letter, &text).unwrap();
    for (path, cause) in [
        (letter.clone(), "not a database"),
        (folder.path().join("missing/tasks.db"), "unable to open"),
        (folder.path().into(), "unable to open"),
        (":memory:".into(), "must be a file"),
    ] {
        let error = Sqlite::open(&path).await.unwrap_err().to_string();
        assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
    }
    assert_eq!(std::fs::read_to_string(letter).unwrap(), text);
}

#[tokio::test]
async fn a_file_opens_while_its_user_is_in_a_transaction() {
    let database = Database::sqlite();
    Sqlite::open(database.address()).await.unwrap();
    let user = rusqlite::Connection::open(database.address()).unwrap();
    user.execute_batch("BEGIN IMMEDIATE").unwrap();
    Sqlite::open(database.address()).await.unwrap();
}

/// Root may write whatever the permissions say, so the file is one whose header says that it is read-only.
#[tokio::test]
async fn a_file_that_is_read_only_is_refused() {
    let database = Database::sqlite();
    database.sql("CREATE TABLE users (name)").unwrap();
    let mut bytes = std::fs::read(database.address()).unwrap();
    bytes[18] = 3;
    std::fs::write(database.address(), bytes).unwrap();
    let error = Sqlite::open(database.address()).await.unwrap_err().to_string();
    assert!(error.replace('-', "").contains("readonly"), "{error}");
}

#[tokio::test]
async fn a_wrong_password_is_named_and_never_shown() {
    let Some(server) = Server::for_test() else { return };
    let error = Postgres::connect(&server.url().replace("@", "-wrong@")).await.unwrap_err();
    let said = format!("{error} {error:?} {:?}", Postgres::connect(&server.url()).await.unwrap());
    assert!(said.contains("password authentication failed") && !said.contains("horse"), "{said}");
}

#[tokio::test]
async fn each_ssl_mode_trusts_as_far_as_it_says() {
    let Some(mut server) = Server::for_test() else { return };
    let works = async |url: String| Postgres::connect(&url).await.is_ok();
    assert!(!works(server.url() + "?sslmode=require").await);

    let [own, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let own_path = server.write("data/server.crt", &own.cert.pem()).unwrap();
    let other_path = server.write("other.crt", &other.cert.pem()).unwrap();
    server.write("data/server.key", &own.signing_key.serialize_pem()).unwrap();
    server.sql("ALTER SYSTEM SET ssl = on").unwrap();
    server.crash();
    server.resume().unwrap();
    let (by_number, by_name) = (server.url(), server.url().replace("127.0.0.1", "localhost"));
    for (url, mode, roots, is_trusted) in [
        (&by_number, "require", None, true),
        (&by_name, "verify-full", None, false),
        (&by_name, "verify-full", Some(&own_path), true),
        (&by_name, "verify-full", Some(&other_path), false),
        (&by_number, "verify-full", Some(&own_path), false),
        (&by_number, "verify-ca", Some(&own_path), true),
    ] {
        let roots =
            roots.map(|path| format!("&sslrootcert={}", path.display())).unwrap_or_default();
        assert_eq!(
            works(format!("{url}?sslmode={mode}{roots}")).await,
            is_trusted,
            "{mode}{roots}"
        );
    }
}
