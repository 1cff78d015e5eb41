use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;
use tasklane::durable::StoreError;
use tasklane::{Context, Node, NodeBuilder, Task, TaskError};
use tasklane_store::{Postgres, Sqlite};
use tasklane_tcp::Tcp;
use tasklane_test_postgres::Server;
use tempfile::TempDir;

pub async fn bounded<T>(test: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), test).await.expect("the test ends")
}

pub enum Database {
    Sqlite(TempDir),
    Postgres(Server),
}

impl Database {
    pub fn sqlite() -> Self {
        Self::Sqlite(tempfile::tempdir().unwrap())
    }

    pub fn postgres() -> Option<Self> {
        Server::for_test().map(Self::Postgres)
    }

    pub fn address(&self) -> String {
        match self {
            Self::Sqlite(folder) => folder.path().join("tasks.db").to_str().unwrap().into(),
            Self::Postgres(server) => server.url(),
        }
    }

    /// Runs a user's own SQL.
    pub fn sql(&self, sql: &str) -> Result<(), String> {
        match self {
            Self::Sqlite(_) => {
                let connection = rusqlite::Connection::open(self.address()).unwrap();
                connection.execute_batch(sql).map_err(|error| error.to_string())
            }
            Self::Postgres(server) => server.sql(sql).map(drop).map_err(|error| error.to_string()),
        }
    }

    pub async fn give_to(&self, node: NodeBuilder) -> Result<NodeBuilder, StoreError> {
        Ok(match self {
            Self::Sqlite(_) => node.store(Sqlite::open(self.address()).await?),
            Self::Postgres(server) => node.store(Postgres::connect(&server.url()).await?),
        })
    }

    /// A node that runs `Divide`.
    pub async fn node(&self) -> Node {
        start(self.give_to(Node::builder().register::<Divide>()).await.unwrap()).await
    }

    /// The dump of this kind that has the given schema version.
    pub fn released(&self, version: u32) -> PathBuf {
        let kind = if let Self::Sqlite(_) = self { "sqlite" } else { "postgres" };
        format!("{}/tests/durable/released/{kind}-{version}.sql", env!("CARGO_MANIFEST_DIR")).into()
    }
}

pub async fn start(node: NodeBuilder) -> Node {
    node.start(Tcp::bind("127.0.0.1:0").await.unwrap()).await.unwrap()
}

#[derive(Serialize, Deserialize)]
pub struct Divide {
    pub number: i64,
    #[serde(default = "one")]
    pub by: i64,
}

fn one() -> i64 {
    1
}

pub fn divide(number: i64, by: i64) -> Divide {
    Divide { number, by }
}

impl Task for Divide {
    const NAME: &'static str = "divide";
    type Output = i64;
    type Error = TaskError;

    /// After a checkpoint it divides by that instead.
    async fn run(self, cx: Context) -> Result<i64, TaskError> {
        let by = cx.last_checkpoint()?.unwrap_or(self.by);
        Ok(self.number.checked_div(by).ok_or("by zero")?)
    }
}
