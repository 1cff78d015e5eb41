//! Builds an index of which word is in which file, in SQLite shards, through a write aggregator.
//!
//! ```text
//! cargo run --release --example index -- --nodes 3 --kill 1 DIR OUT
//! ```

use anyhow::{Context as _, ensure};
use clap::Parser;
use futures_util::StreamExt;
use indicatif::ProgressBar;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, io};
use tasklane::aggregate::AggregatorId;
use tasklane::{Batch, Context, Held, Node, Sink, Task, TaskError, Written, policies::Remap};
use tasklane_examples::{ClusterArgs, Listing, exit_code, kill_point, list_files};

const MAX_SHARDS: u32 = 256;

#[derive(Clone, Serialize, Deserialize)]
struct Shards {
    folder: OsString,
    count: u32,
}

impl Shards {
    fn path(&self, shard: u32) -> PathBuf {
        Path::new(&self.folder).join(format!("shard-{shard}.db"))
    }

    fn connect(&self, shard: u32) -> anyhow::Result<Connection> {
        let open = || -> rusqlite::Result<_> {
            let db = Connection::open(self.path(shard))?;
            // A commit then survives a killed process. For a lost machine, make it FULL.
            db.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                 CREATE TABLE IF NOT EXISTS postings(word, file, PRIMARY KEY (word, file)) WITHOUT ROWID",
            )?;
            Ok(db)
        };
        open().with_context(|| self.path(shard).display().to_string())
    }
}

/// Text where it is UTF-8, and otherwise a blob.
fn bound(bytes: &[u8]) -> ValueRef<'_> {
    if str::from_utf8(bytes).is_ok() { ValueRef::Text(bytes) } else { ValueRef::Blob(bytes) }
}

impl Sink for Shards {
    const NAME: &'static str = "shards";
    type Key = ByteBuf;
    type Value = ByteBuf;
    type Shard = Connection;
    /// How many batches there were.
    type Summary = u64;
    type Error = TaskError;

    fn partition(&self, word: &ByteBuf, _: &Context) -> u32 {
        crc32fast::hash(word) % self.count
    }

    async fn open(&self, partition: u32, cx: &Context) -> Result<Connection, TaskError> {
        let shards = self.clone();
        Ok(cx.blocking(move || shards.connect(partition)).await?)
    }

    async fn write(
        &self,
        db: &mut Held<Connection>,
        batch: Batch<Self>,
        _: &Context,
    ) -> Result<Written<u64>, TaskError> {
        db.blocking(move |db| {
            let transaction = db.transaction()?;
            // With the primary key, this makes a row harmless that comes again: after the aggregator
            // died between a write and its acknowledgement, or from a producer that was retried.
            let mut insert =
                transaction.prepare_cached("INSERT OR IGNORE INTO postings VALUES (?, ?)")?;
            batch.iter().try_for_each(|(word, file)| {
                insert.execute([bound(word), bound(file)]).map(drop)
            })?;
            drop(insert);
            transaction.commit()
        })
        .await?;
        kill_point().await; // Only for `--kill`.
        Ok(Written::Done(1))
    }

    fn merge(total: &mut u64, part: u64) {
        *total += part;
    }
}

#[derive(Serialize, Deserialize)]
struct IndexFile {
    path: OsString,
    index: AggregatorId<Shards>,
}

fn distinct_words(path: &Path) -> io::Result<BTreeSet<ByteBuf>> {
    let text = fs::read(path)?;
    let words: BTreeSet<_> =
        text.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty()).collect();
    Ok(words.into_iter().map(ByteBuf::from).collect())
}

impl Task for IndexFile {
    const NAME: &'static str = "index file";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let (writer, file) = (cx.attach(&self.index), ByteBuf::from(self.path.as_encoded_bytes()));
        for word in cx.blocking(move || distinct_words(Path::new(&self.path))).await? {
            writer.send(word, file.clone()).await?;
        }
        // Until they are acknowledged, the records would die with this node and not be sent again.
        Ok(writer.flush().await?)
    }
}

/// Fill OUT/*.db with a table postings(word, file): a row for each word of each file under DIR
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// How many databases the words are spread over
    #[arg(long, value_name = "S", default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=MAX_SHARDS.into()))]
    shards: u32,
    /// The directory to index; symbolic links in it are not followed
    dir: PathBuf,
    /// The directory for the databases; those of an earlier run are replaced
    out: PathBuf,
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_code("index", run(Args::parse()).await)
}

fn make_room(shards: &Shards) -> io::Result<()> {
    fs::create_dir_all(&shards.folder)?;
    let old = (0..MAX_SHARDS)
        .flat_map(|it| ["db", "db-wal", "db-shm"].map(|end| shards.path(it).with_extension(end)));
    old.filter(|path| path.exists()).try_for_each(fs::remove_file)
}

async fn run(Args { cluster: mut args, shards, dir, out }: Args) -> anyhow::Result<()> {
    // Producers mostly wait for their acknowledgements, and more of them make larger batches.
    args.slots.get_or_insert(32);
    args.serve_if_worker(Node::builder().register_sink::<Shards>().register::<IndexFile>()).await?;
    let Listing { mut files, mut problems } = list_files(&dir)?;
    let shards = Shards { folder: out.clone().into(), count: shards };
    make_room(&shards).with_context(|| out.display().to_string())?;
    files.retain(|file| file.exists());
    let cluster = args.launch(files.len().min(shards.count as usize)).await?;

    let executor = cluster.node().executor().failover(Remap::times(args.nodes as u32));
    let index =
        executor.aggregate(shards.clone()).batch(10_000, Duration::from_millis(50)).start().await?;
    let mut results =
        executor.map(files.iter().map(|path| IndexFile { path: path.into(), index: index.id() }));
    let bar = ProgressBar::new(files.len() as u64);
    while let Some((place, result)) = results.next().await {
        problems.extend(result.err().map(|error| format!("{}: {error}", files[place].display())));
        bar.inc(1);
    }
    bar.finish_and_clear();
    drop(results);
    let batches = index.close().await?;

    let count = |shard| {
        Ok(shards
            .connect(shard)?
            .query_one("SELECT count(*) FROM postings", [], |row| row.get::<_, i64>(0))?)
    };
    let rows = (0..shards.count).map(count).sum::<anyhow::Result<i64>>()?;
    let (killed, retries) = (cluster.killed(), cluster.node().stats().retries);
    eprintln!(
        "files: {}; rows: {rows}; batches: {batches}; workers killed: {killed}; retries: {retries}",
        files.len()
    );
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}
