//! One connection to a file: its settings, its schema and its transactions.

use super::ops;
use crate::sql::{self, IfEmpty, NO_TABLES, SCHEMA_VERSION};
use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, TransactionBehavior};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;
use tasklane_core::store::{Answers, Op, Stamp, StoreError};

const MIGRATIONS: &[&str; SCHEMA_VERSION] = &[include_str!("v1.sql")];
/// A lock is tried for so many milliseconds.
const LOCK_TRIES: i32 = 5000;

pub(crate) struct File {
    pub connection: Connection,
    path: PathBuf,
    /// What `now()` gives.
    now: Arc<AtomicI64>,
}

/// SQLite's own handler backs off to 100 ms, and a busy process would keep the lock from the others.
fn wait_for_lock(tries: i32) -> bool {
    std::thread::sleep(Duration::from_millis(1));
    tries < LOCK_TRIES
}

fn error_of(path: &Path, error: &rusqlite::Error) -> StoreError {
    let problem = format!("{}: {error}", path.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked | ErrorCode::SystemIoFailure) => {
            StoreError::Unavailable(problem)
        }
        _ => StoreError::Refused(problem),
    }
}

/// The change of mode does not wait for a lock, as others that open the file at once may hold.
fn enter_wal(connection: &Connection) -> rusqlite::Result<bool> {
    let mut tries = 0;
    loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0)) {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && tries < 10 =>
            {
                tries += 1;
                std::thread::sleep(Duration::from_millis(1 << tries));
            }
            mode => return Ok(mode? == "wal"),
        }
    }
}

fn schema_version(connection: &Connection) -> rusqlite::Result<i64> {
    // `table_exists` would go by the schema as this connection last read it.
    let exists = "SELECT count(*) > 0 FROM sqlite_schema WHERE name = 'tasklane_schema'";
    if !connection.query_row(exists, [], |row| row.get::<_, bool>(0))? {
        return Ok(0);
    }
    connection
        .query_row("SELECT coalesce(max(version), 0) FROM tasklane_schema", [], |row| row.get(0))
}

impl File {
    pub fn open(path: &Path, if_empty: IfEmpty) -> Result<Self, StoreError> {
        let failed = |error| error_of(path, &error);
        let refused = |problem: &dyn std::fmt::Display| {
            StoreError::Refused(format!("{}: {problem}", path.display()))
        };
        let mut flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, if_empty == IfEmpty::Create);
        let mut connection = Connection::open_with_flags(path, flags).map_err(failed)?;
        if connection.is_readonly(MAIN_DB).map_err(failed)? {
            return Err(refused(&"the file is read-only"));
        }
        connection.busy_handler(Some(wait_for_lock)).map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(64);
        let version = schema_version(&connection).map_err(failed)?;
        if (version, if_empty) == (0, IfEmpty::Refuse) {
            return Err(refused(&NO_TABLES));
        } else if !enter_wal(&connection).map_err(failed)? {
            return Err(refused(&"a store must be a file on a local disk"));
        }
        let settings = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864";
        connection.execute_batch(settings).map_err(failed)?;
        let now = Arc::new(AtomicI64::new(0));
        let (clock, flags) =
            (now.clone(), FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC);
        connection
            .create_scalar_function("now", 0, flags, move |_| Ok(clock.load(Relaxed)))
            .map_err(failed)?;

        // Tables that are up to date need no lock, which the user's own transaction may hold.
        if version != SCHEMA_VERSION as i64 {
            let transaction = connection
                .transaction_with_behavior(TransactionBehavior::Immediate)
                .map_err(failed)?;
            let version = schema_version(&transaction).map_err(failed)?;
            let migrations =
                sql::migrations(MIGRATIONS, version).map_err(|error| refused(&error))?;
            let first = "CREATE TABLE IF NOT EXISTS tasklane_schema (version INTEGER NOT NULL);";
            transaction.execute_batch(&[first, &migrations].concat()).map_err(failed)?;
            transaction.commit().map_err(failed)?;
        }
        Ok(Self { connection, path: path.into(), now })
    }

    /// The clock is read once the lock is held.
    pub fn apply(&mut self, ops: &[Op], clock: impl FnOnce() -> Stamp) -> Answers {
        let behavior = if sql::only_reads(ops) {
            TransactionBehavior::Deferred
        } else {
            TransactionBehavior::Immediate
        };
        let answers = self.connection.transaction_with_behavior(behavior).and_then(|transaction| {
            let now = clock();
            self.now.store(now.0, Relaxed);
            let answers =
                ops.iter().map(|op| ops::apply(&transaction, op, now)).collect::<Result<_, _>>()?;
            transaction.commit().map(|()| answers)
        });
        answers.map_err(|error| error_of(&self.path, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tasklane_core::store::{Answer, Insert, Template};

    #[test]
    fn a_full_disk_refuses_a_call_whole_and_loses_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut file = File::open(&folder.path().join("tasks.db"), IfEmpty::Create).unwrap();
        let insert = |id: &str, size| {
            let rows = vec![(id.into(), "1".repeat(size))];
            Op::Insert(Insert {
                after: Vec::new(),
                template: Template::new("task", 0),
                delay: Duration::ZERO,
                rows,
                claim: None,
            })
        };
        file.apply(&[insert("before", 1)], Stamp::default).unwrap();
        file.connection.pragma_update(None, "max_page_count", 40).unwrap();
        let error = file
            .apply(&[insert("small", 1), insert("large", 1 << 20)], Stamp::default)
            .unwrap_err();
        assert!(
            matches!(&error, StoreError::Refused(it) if it.contains("disk is full")),
            "{error}"
        );
        let get =
            Op::Get { ids: ["before", "small", "large"].map(Into::into).into(), only_ended: false };
        let answers = file.apply(&[get], Stamp::default).unwrap();
        assert!(matches!(&answers[..], [Answer::Rows(rows)] if rows.len() == 1));
    }
}
