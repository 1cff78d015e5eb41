//! Prints the distinct lines of some files in order, as `LC_ALL=C sort -u` does, even if workers are killed.
//!
//! Each file is read, sorted in parts, and merged with the others. The text stays on the workers, and
//! only the result comes to the launcher.
//!
//! ```text
//! cargo run --release --example pipeline -- --nodes 3 --kill 1 PATH...
//! ```

use clap::Parser;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use tasklane::{Context, Node, Remote, Task, TaskError, policies::Remap};
use tasklane_examples::{ClusterArgs, exit_code, expand, kill_point, print};

/// Lines that each end in a line feed.
type Text = ByteBuf;

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\n").unwrap_or(line))
}

fn distinct<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Text {
    let mut lines: Vec<_> = lines.collect();
    // This sort finds runs that are in order already, and merges them.
    lines.sort();
    lines.dedup();
    Text::from(lines.into_iter().flat_map(|line| [line, b"\n"]).collect::<Vec<_>>().concat())
}

#[derive(Serialize, Deserialize)]
struct Read(OsString);

impl Task for Read {
    const NAME: &'static str = "read";
    type Output = Text;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Text, TaskError> {
        let named = |path: &Path, error| format!("{}: {error}", path.display());
        let read = move || std::fs::read(&self.0).map_err(|error| named(self.0.as_ref(), error));
        Ok(cx.blocking(read).await?.into())
    }
}

/// Sorts every `parts`-th line.
#[derive(Serialize, Deserialize)]
struct Sort {
    text: Remote<Text>,
    part: usize,
    parts: usize,
}

impl Task for Sort {
    const NAME: &'static str = "sort";
    type Output = Text;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Text, TaskError> {
        kill_point().await; // Only for `--kill`.
        let text = cx.fetch(&self.text).await?;
        Ok(cx.blocking(move || distinct(lines(&text).skip(self.part).step_by(self.parts))).await)
    }
}

#[derive(Serialize, Deserialize)]
struct Merge(Vec<Remote<Text>>);

impl Task for Merge {
    const NAME: &'static str = "merge";
    type Output = Text;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Text, TaskError> {
        let mut texts = Vec::new();
        for part in &self.0 {
            texts.push(cx.fetch(part).await?);
        }
        Ok(cx.blocking(move || distinct(texts.iter().flat_map(|text| lines(text)))).await)
    }
}

/// Print the distinct lines of files, sorted as bytes
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// How many parts each file is sorted in
    #[arg(long, value_name = "P", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    parts: u8,
    /// Files, and folders to search
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[tokio::main]
async fn main() -> ExitCode {
    exit_code("pipeline", run(Args::parse()).await)
}

async fn run(Args { cluster: args, parts, paths }: Args) -> anyhow::Result<()> {
    let worker = Node::builder().register::<Read>().register::<Sort>().register::<Merge>();
    args.serve_if_worker(worker.resource("memory_gb", 4)).await?;

    let (files, parts) = (expand(&paths)?, usize::from(parts));
    let cluster = args.launch(files.len() * parts).await?;
    // A kill can cost a task its attempt, an input, or its finished value.
    let careful = cluster.node().executor().failover(Remap::times(3 * args.nodes as u32));
    // The whole cluster reads two files at a time, and a worker has room for two sorts or one merge.
    let reader = careful.limit("disk", 2);
    let (sorter, merger) = (careful.needs("memory_gb", 2), careful.needs("memory_gb", 4));

    let mut sorted = Vec::new();
    for file in &files {
        let text = reader.keep(Read(file.into()));
        sorted.extend((0..parts).map(|part| sorter.keep(Sort { text: text.clone(), part, parts })));
    }
    let merged = merger.keep(Merge(sorted));
    let text = cluster.node().fetch(&merged).await?;

    print(|out| out.write_all(&text))?;
    eprintln!(
        "files: {}; workers killed: {}; retries in all: {}",
        files.len(),
        cluster.killed(),
        cluster.node().stats().retries,
    );
    Ok(())
}
