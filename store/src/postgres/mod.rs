//! PostgreSQL: two connections, on a thread of their own.

mod connection;
mod ops;
mod url;

use crate::sql::{IfEmpty, only_reads};
use connection::Connection;
use futures_util::future::{Either, select};
use std::pin::{Pin, pin};
use std::sync::Arc;
use tasklane_core::store::{Answers, Calendar, Op, Store, StoreError};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, oneshot};
use url::Target;

/// A store in a PostgreSQL database, of version 13 or later.
///
/// It keeps up to two connections, and makes them again when they break. Each call is one transaction
/// and leaves nothing in its session, so a pooler in transaction mode may stand between.
#[derive(Clone)]
pub struct Postgres {
    connections: Arc<Connections>,
    thread: Arc<Thread>,
}

// Its URL may have a password.
tasklane_core::opaque_debug!(Postgres);

struct Connections {
    target: Target,
    writer: Mutex<Option<Connection>>,
    reader: Mutex<Option<Connection>>,
}

/// Tasks that block the user's runtime must not keep a node from its store.
struct Thread(Option<Runtime>);

impl Thread {
    /// Runs `work` for as long as the returned future is kept.
    fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T, StoreError>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        let (mut sender, outcome) = oneshot::channel();
        self.0.as_ref().expect("it is there until it is dropped").spawn(async move {
            let outcome = match select(pin!(sender.closed()), pin!(work)).await {
                Either::Left(_) => return,
                Either::Right((outcome, _)) => outcome,
            };
            let _ = sender.send(outcome);
        });
        async { outcome.await.map_err(|_| StoreError::Unavailable("its thread has ended".into()))? }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Postgres {
    /// Connects to a URL such as `postgres://user:password@host/database`, and makes the tables if
    /// need be. They go in the first schema of the `search_path`.
    ///
    /// `sslmode` and `sslrootcert` mean what they do to `psql`. Only `verify-full` shows that the
    /// server is the one that the URL names. A URL without a password gets that in `PGPASSWORD`.
    ///
    /// # Errors
    /// If the server cannot be reached within 10 seconds or refuses, or the database has the tables of a
    /// newer Tasklane. No error has the password.
    pub async fn connect(url: &str) -> Result<Self, StoreError> {
        Self::start(url, IfEmpty::Create).await
    }

    /// As [`connect`](Self::connect), for a tool that must not make a store of a database that is none.
    ///
    /// # Errors
    /// As `connect`, and if the tables are not there.
    pub async fn connect_existing(url: &str) -> Result<Self, StoreError> {
        Self::start(url, IfEmpty::Refuse).await
    }

    async fn start(url: &str, if_empty: IfEmpty) -> Result<Self, StoreError> {
        let target = Target::parse(url).map_err(StoreError::Refused)?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("tasklane-postgres")
            .enable_all()
            .build();
        let thread =
            Thread(Some(runtime.map_err(|error| StoreError::Unavailable(error.to_string()))?));
        let connections = thread.run(async move {
            let writer = Connection::open(&target).await?;
            writer.migrate(if_empty).await?;
            Ok(Connections { target, writer: Mutex::new(Some(writer)), reader: Mutex::new(None) })
        });
        Ok(Self { connections: Arc::new(connections.await?), thread: Arc::new(thread) })
    }
}

impl Store for Postgres {
    fn apply(&self, ops: Arc<[Op]>) -> Pin<Box<dyn Future<Output = Answers> + Send>> {
        let connections = self.connections.clone();
        Box::pin(self.thread.run(async move {
            let mut idle = if only_reads(&ops) { &connections.reader } else { &connections.writer }
                .lock()
                .await;
            // A call that fails, or is dropped, takes its connection with it.
            let connection = match idle.take().filter(Connection::is_open) {
                Some(connection) => connection,
                None => Connection::open(&connections.target).await?,
            };
            let answers = connection.apply(&ops).await?;
            *idle = Some(connection);
            Ok(answers)
        }))
    }

    fn calendar(&self) -> Calendar {
        crate::next_instant
    }
}
