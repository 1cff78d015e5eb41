//! One connection: its schema and its transactions.

use super::ops::{self, Query};
use super::url::Target;
use crate::sql::{self, IfEmpty, NO_TABLES, SCHEMA_VERSION};
use futures_util::future::{join_all, join3};
use std::error::Error;
use std::time::Duration;
use tasklane_core::store::{Answers, Op, StoreError};
use tokio::task::AbortHandle;
use tokio_postgres::Client;

const MIGRATIONS: &[&str; SCHEMA_VERSION] =
    &[concat!(include_str!("v1.sql"), include_str!("v1-gates.sql"))];
const LONGEST_CONNECT: Duration = Duration::from_secs(10);
/// The bytes of "tasklane", as the key of the lock that migrations take.
const MIGRATION_LOCK: i64 = i64::from_be_bytes(*b"tasklane");

/// A queue's statistics are always out of date, so the planner is left only the plans that seek. The
/// timeouts free the locks of a node that has frozen, and keep a user's open transaction from
/// holding a node up for ever.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT set_config(name, value, TRUE) FROM (VALUES \
    ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('enable_hashjoin', 'off'), ('enable_mergejoin', 'off'), \
    ('jit', 'off'), ('lock_timeout', '5s'), ('idle_in_transaction_session_timeout', '5s')) AS setting (name, value)";

pub(super) struct Connection {
    client: Client,
    socket: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

/// The classes of SQLSTATE that say nothing against the call: connection, transaction state, rollback,
/// object state and operator. A full pool of connections passes too.
const PASSING: [&str; 6] = ["08", "25", "40", "55", "57", "53300"];

fn error_of(error: tokio_postgres::Error) -> StoreError {
    let Some(refusal) = error.as_db_error() else {
        let sources = std::iter::successors(error.source(), |it| (*it).source());
        return StoreError::Unavailable(
            sources.fold(format!("PostgreSQL: {error}"), |text, it| format!("{text}: {it}")),
        );
    };
    // Its detail may have users' values.
    let problem = format!("PostgreSQL: {}", refusal.message());
    match PASSING.iter().any(|class| refusal.code().code().starts_with(class)) {
        true => StoreError::Unavailable(problem),
        false => StoreError::Refused(problem),
    }
}

impl Connection {
    pub async fn open(Target { config, tls }: &Target) -> Result<Self, StoreError> {
        let late = |_| {
            StoreError::Unavailable(format!("PostgreSQL: no answer within {LONGEST_CONNECT:?}"))
        };
        let connected = tokio::time::timeout(LONGEST_CONNECT, config.connect(tls.clone()))
            .await
            .map_err(late)?;
        let (client, socket) = connected.map_err(error_of)?;
        if let Some(encoding) = socket.parameter("server_encoding").filter(|it| *it != "UTF8") {
            return Err(StoreError::Refused(format!(
                "PostgreSQL: the database's encoding is {encoding}, and must be UTF8"
            )));
        }
        Ok(Self { client, socket: tokio::spawn(socket).abort_handle() })
    }

    pub fn is_open(&self) -> bool {
        !self.client.is_closed()
    }

    /// A role that may not make tables can use those that are up to date.
    pub async fn migrate(&self, if_empty: IfEmpty) -> Result<(), StoreError> {
        let run = async |sql: &str| self.client.batch_execute(sql).await.map_err(error_of);
        let number = async |sql: &str| {
            self.client
                .query_typed_one(sql, &[])
                .await
                .and_then(|row| row.try_get::<_, i64>(0))
                .map_err(error_of)
        };
        run(&format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '60s'; SELECT pg_advisory_xact_lock({MIGRATION_LOCK})"
        ))
        .await?;
        let tables = "SELECT count(*) FROM pg_tables WHERE tablename = 'tasklane_schema' AND schemaname = current_schema()";
        if number(tables).await? == 0 {
            if if_empty == IfEmpty::Refuse {
                return Err(StoreError::Refused(format!("PostgreSQL: {NO_TABLES}")));
            }
            run("CREATE TABLE tasklane_schema (version bigint NOT NULL)").await?;
        }
        let version = number("SELECT coalesce(max(version), 0) FROM tasklane_schema").await?;
        if version != SCHEMA_VERSION as i64 {
            let named = |error| StoreError::Refused(format!("PostgreSQL: {error}"));
            run(&sql::migrations(MIGRATIONS, version).map_err(named)?).await?;
        }
        run("COMMIT").await
    }

    /// The whole transaction is sent at once, so it takes one round trip. After an error the server
    /// skips the rest, and the commit rolls back.
    pub async fn apply(&self, ops: &[Op]) -> Answers {
        let queries: Vec<_> = ops.iter().map(Query::of).collect();
        let answers =
            join_all(ops.iter().zip(&queries).map(|(op, query)| ops::run(&self.client, op, query)));
        // An idle node's poll is one statement, which is a transaction by itself.
        if let [Op::Survey(..) | Op::Get { .. } | Op::List(_)] = ops {
            return answers.await.into_iter().collect::<Result<_, _>>().map_err(error_of);
        }
        let (begun, answers, committed) =
            join3(self.client.batch_execute(BEGIN), answers, self.client.batch_execute("COMMIT"))
                .await;
        let in_doubt = |error| StoreError::Unavailable(error_of(error).to_string());
        begun.map_err(in_doubt)?;
        let answers = answers.into_iter().collect::<Result<_, _>>().map_err(error_of)?;
        committed.map_err(in_doubt).map(|()| answers)
    }
}
