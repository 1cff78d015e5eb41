//! The real databases of the `processes` engine.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use tasklane_sim::{Database, MakeDatabase};
use tasklane_store::{Postgres, Sqlite, Store, StoreError};
use tasklane_test_postgres::Server;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    Sqlite,
    /// A throw-away server for each seed, which an outage really crashes
    Postgres,
}

impl Kind {
    pub fn maker(self) -> MakeDatabase {
        match self {
            Self::Sqlite => |folder| Ok(Box::new(Real::File(folder.join("tasks.db")))),
            Self::Postgres => |_| Ok(Box::new(Real::Server(Server::start()?))),
        }
    }
}

enum Real {
    File(PathBuf),
    Server(Server),
}

impl Database for Real {
    fn address(&self) -> String {
        match self {
            Self::File(path) => path.to_string_lossy().into(),
            Self::Server(server) => server.url(),
        }
    }

    fn set_down(&mut self, is_down: bool) -> io::Result<()> {
        match self {
            Self::Server(server) if is_down => server.crash(),
            Self::Server(server) => server.resume()?,
            Self::File(_) => {}
        }
        Ok(())
    }

    fn is_locked(&self) -> bool {
        let Self::File(path) = self else { return false };
        let write = |connection: rusqlite::Connection| {
            connection.busy_timeout(Duration::from_millis(50))?;
            connection.execute_batch("BEGIN IMMEDIATE; ROLLBACK")
        };
        rusqlite::Connection::open(path).and_then(write).is_err()
    }
}

type Opened = Result<Arc<dyn Store>, StoreError>;

pub fn open(address: String) -> Pin<Box<dyn Future<Output = Opened> + Send>> {
    Box::pin(async move {
        Ok(match address.starts_with("postgres://") {
            true => Arc::new(Postgres::connect(&address).await?) as Arc<dyn Store>,
            false => Arc::new(Sqlite::open(address).await?),
        })
    })
}
