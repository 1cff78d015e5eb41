//! Durable tasks in a SQLite file. Kill it at any moment and start it again, or start several: each
//! report is finished once, and goes on from its last page.

use anyhow::Result;
use clap::Parser;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::Duration;
use tasklane::{Context, Node, Task, TaskError};
use tasklane_store::{Schedule, Sqlite};
use tasklane_tcp::Tcp;

/// Renders reports that survive SIGKILL.
#[derive(Parser)]
struct Args {
    /// The store, which is made if need be. Delete it to begin again
    #[arg(default_value = "jobs.db")]
    file: PathBuf,
}

const REPORTS: u32 = 8;
const PAGES: u32 = 10;

#[derive(Serialize, Deserialize)]
struct Render {
    report: u32,
}

impl Task for Render {
    const NAME: &'static str = "render";
    type Output = u32;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<u32, TaskError> {
        let done = cx.last_checkpoint()?.unwrap_or(0);
        for page in done + 1..=PAGES {
            tokio::time::sleep(Duration::from_millis(150)).await;
            cx.checkpoint(&page).await?;
            cx.progress(page.into(), PAGES.into());
            eprintln!("report {}: page {page} is saved", self.report);
        }
        Ok(PAGES)
    }
}

#[derive(Serialize, Deserialize)]
struct Sweep;

impl Task for Sweep {
    const NAME: &'static str = "sweep";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        eprintln!("{} runs", cx.durable_id().unwrap_or_default());
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let node = Node::builder()
        .register::<Render>()
        .register::<Sweep>()
        .slots(4)
        // A process that it has no link to counts as dead after twice this, or 6 seconds at least.
        .failure_timeout(Duration::from_secs(3))
        .store(Sqlite::open(Args::parse().file).await?)
        .start(Tcp::dial_only())
        .await?;

    // Both calls change nothing when they are made again.
    let durable = node.durable().retries(3);
    durable.schedule("sweep", Schedule::every(Duration::from_secs(2)), Sweep).await?;
    let ids = durable.id("report").submit_all((0..REPORTS).map(|report| Render { report })).await?;

    for id in ids {
        println!("{id}: {} pages", durable.result::<Render>(&id).await?);
    }
    node.leave(Duration::from_secs(5)).await;
    Ok(())
}
