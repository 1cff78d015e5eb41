//! SQLite: two connections, each on a thread of its own.

pub(crate) mod file;
mod gates;
mod ops;

use crate::sql::{IfEmpty, only_reads};
use file::File;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::time::SystemTime;
use tasklane_core::store::{Answers, Calendar, Op, Store, StoreError};
use tokio::sync::oneshot;

type Call = (Arc<[Op]>, oneshot::Sender<Answers>);

/// A store in one file, which any number of processes on one host may share.
///
/// Every commit is flushed to the disk. The file may be your own database: the tables' names begin
/// with `tasklane_`, and the file is put in WAL mode. It must not be on a network file system.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let store = tasklane_store::Sqlite::open(folder.path().join("tasks.db")).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Sqlite {
    writer: mpsc::Sender<Call>,
    reader: mpsc::Sender<Call>,
}

fn ended() -> StoreError {
    StoreError::Unavailable("its thread has ended".into())
}

/// The thread ends when the last sender is dropped.
async fn serve(path: PathBuf, if_empty: IfEmpty) -> Result<mpsc::Sender<Call>, StoreError> {
    let ((sender, calls), (opened, opening)) = (mpsc::channel::<Call>(), oneshot::channel());
    let work = move || {
        let mut file = match File::open(&path, if_empty) {
            Ok(file) => file,
            Err(error) => return drop(opened.send(Err(error))),
        };
        let _ = opened.send(Ok(()));
        for (ops, answers) in calls.iter().filter(|(_, answers)| !answers.is_closed()) {
            let _ = answers.send(file.apply(&ops, || SystemTime::now().into()));
        }
    };
    let thread = std::thread::Builder::new().name("tasklane-sqlite".into()).spawn(work);
    thread.map_err(|error| StoreError::Unavailable(error.to_string()))?;
    opening.await.map_err(|_| ended())?.map(|()| sender)
}

impl Sqlite {
    /// Opens the file, and makes it and its tables if need be.
    ///
    /// # Errors
    /// If it cannot be written, is no database, or has the tables of a newer Tasklane.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::start(path.as_ref(), IfEmpty::Create).await
    }

    /// As [`open`](Self::open), for a tool that must not make a store of a file that is none.
    ///
    /// # Errors
    /// As `open`, and if the file or its tables are not there.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::start(path.as_ref(), IfEmpty::Refuse).await
    }

    async fn start(path: &Path, if_empty: IfEmpty) -> Result<Self, StoreError> {
        Ok(Self {
            writer: serve(path.into(), if_empty).await?,
            reader: serve(path.into(), if_empty).await?,
        })
    }
}

impl Store for Sqlite {
    fn apply(&self, ops: Arc<[Op]>) -> Pin<Box<dyn Future<Output = Answers> + Send>> {
        let (sender, answers) = oneshot::channel();
        let _ = if only_reads(&ops) { &self.reader } else { &self.writer }.send((ops, sender));
        Box::pin(async { answers.await.map_err(|_| ended())? })
    }

    fn calendar(&self) -> Calendar {
        crate::next_instant
    }
}
