//! Durable tasks on a throw-away PostgreSQL server with its default settings, and on SQLite.
//!
//! `TASKLANE_RIVAL` may name a program that takes a database's URL and prints one line of JSON for
//! each of `w6_tasks_per_s` and `w7_p50_ms`. It then has a turn in each round, on the same server.

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use tasklane::{Context, NoError, Node, NodeBuilder, Task};
use tasklane_store::{Postgres, Sqlite};
use tasklane_tcp::Tcp;
use tasklane_test_postgres::Server;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

const TASKS: u64 = 30_000;
const BATCH: u64 = 1000;
const ROUNDS: usize = 5;
const MILLION_ROWS: &str = "\
    INSERT INTO tasklane_tasks (id, name, task, state, ended, result) \
    SELECT 'done-' || n, 'no-op', '0', 'succeeded', now(), 'null' FROM generate_series(1, 1000000) AS n; \
    INSERT INTO tasklane_tasks (id, name, task, due) \
    SELECT 'later-' || n, 'no-op', '0', now() + interval '1 day' FROM generate_series(1, 1000000) AS n";

#[derive(Serialize, Deserialize)]
struct NoOp(u64);

impl Task for NoOp {
    const NAME: &'static str = "no-op";
    type Output = ();
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<(), NoError> {
        cx.durable_id().and(cx.state::<UnboundedSender<()>>().ok()).map(|ran| ran.send(()));
        Ok(())
    }
}

/// In a child process it says so, and never ends.
#[derive(Serialize, Deserialize)]
struct Stuck;

impl Task for Stuck {
    const NAME: &'static str = "stuck";
    type Output = ();
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<(), NoError> {
        let Ok(ran) = cx.state::<UnboundedSender<()>>() else {
            println!("started");
            return std::future::pending().await;
        };
        let _ = ran.send(());
        Ok(())
    }
}

#[derive(Default)]
struct Figures(BTreeMap<String, Vec<f64>>);

impl Figures {
    fn add(&mut self, system: &str, measure: &str, value: f64) {
        self.0.entry(format!("{measure:<18} {system}")).or_default().push(value);
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn start(node: NodeBuilder) -> Result<(Node, UnboundedReceiver<()>)> {
    let (ran, runs) = unbounded_channel::<()>();
    let node = node.register::<NoOp>().register::<Stuck>().state(ran);
    Ok((node.start(Tcp::bind("127.0.0.1:0").await?).await?, runs))
}

async fn on_postgres(url: &str) -> Result<NodeBuilder> {
    Ok(Node::builder().store(Postgres::connect(url).await?))
}

/// Batches from the first submission until the last result is stored, and then one task at a time.
async fn flow(system: &str, node: NodeBuilder, figures: &mut Figures) -> Result<()> {
    let (node, mut runs) = start(node).await?;
    let (durable, began) = (node.durable(), Instant::now());
    for first in (0..TASKS).step_by(BATCH as usize) {
        durable.submit_all((first..first + BATCH).map(NoOp)).await?;
    }
    for _ in 0..TASKS {
        runs.recv().await;
    }
    while node.stats().durable_succeeded < TASKS {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    figures.add(system, "w6_tasks_per_s", TASKS as f64 / began.elapsed().as_secs_f64());
    figures.add(
        system,
        "resident_mib",
        memory_stats::memory_stats().map_or(0.0, |it| it.physical_mem as f64 / 1048576.0),
    );
    let mut waits = Vec::new();
    for task in 0..200 {
        let began = Instant::now();
        durable.submit(NoOp(task)).await?;
        runs.recv().await;
        waits.push(began.elapsed().as_secs_f64() * 1e3);
    }
    figures.add(system, "w7_p50_ms", median(waits));
    node.leave(Duration::from_secs(5)).await;
    Ok(())
}

async fn ordinary(system: &str, node: NodeBuilder, figures: &mut Figures) -> Result<()> {
    use futures_util::StreamExt;
    let ((node, _), began, count) = (start(node).await?, Instant::now(), 2_000_000);
    node.executor().map((0..count).map(NoOp)).count().await;
    figures.add(system, "ordinary_per_s", count as f64 / began.elapsed().as_secs_f64());
    node.leave(Duration::from_secs(5)).await;
    Ok(())
}

/// A child claims and runs a task, and this process joins it and kills it.
async fn rescue(url: &str, figures: &mut Figures) -> Result<()> {
    let mut child = Command::new(std::env::current_exe()?)
        .args(["claim", url])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
    let (address, _started) = (lines.next().context("no address")??, lines.next());
    let (node, mut runs) = start(on_postgres(url).await?.peers([address])).await?;
    let began = Instant::now();
    child.kill()?;
    runs.recv().await;
    figures.add("postgres", "kill_to_rerun_ms", began.elapsed().as_secs_f64() * 1e3);
    child.wait()?;
    node.leave(Duration::from_secs(5)).await;
    Ok(())
}

async fn claim(url: &str) -> Result<()> {
    let node =
        on_postgres(url).await?.register::<Stuck>().start(Tcp::bind("127.0.0.1:0").await?).await?;
    println!("{}", node.member().address().context("no address")?);
    node.durable().submit(Stuck).await?;
    std::future::pending().await
}

fn rival(url: &str, figures: &mut Figures) -> Result<()> {
    let Some(program) = std::env::var_os("TASKLANE_RIVAL") else { return Ok(()) };
    for line in Command::new(program).arg(url).stderr(Stdio::inherit()).output()?.stdout.lines() {
        let line: serde_json::Value = serde_json::from_str(&line?)?;
        let text = |key: &str| line[key].as_str().context("a field is missing");
        figures.add(
            text("system")?,
            text("workload")?,
            line["value"].as_f64().context("no value")?,
        );
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    match &args[..] {
        [command, url] if command == "claim" => return claim(url).await,
        [name] if name != "durable" => return Ok(()),
        _ => {}
    }
    let (server, mut figures) = (Server::start()?, Figures::default());
    let database = |name: String, template: &str| {
        server.sql(&format!("CREATE DATABASE {name} TEMPLATE {template}"))?;
        server.sql("CHECKPOINT")?;
        anyhow::Ok(format!("{}/{name}", server.url().trim_end_matches("/postgres")))
    };
    drop(on_postgres(&server.url()).await?);
    server.sql(MILLION_ROWS)?;
    server.sql("VACUUM ANALYZE")?;
    for round in 0..ROUNDS {
        let empty = database(format!("own_{round}"), "template0")?;
        flow("postgres", on_postgres(&empty).await?, &mut figures).await?;
        rival(&database(format!("rival_{round}"), "template0")?, &mut figures)?;
        flow("postgres, 2M rows", on_postgres(&server.url()).await?, &mut figures).await?;
        let folder = tempfile::tempdir()?;
        flow(
            "sqlite",
            Node::builder().store(Sqlite::open(folder.path().join("tasks.db")).await?),
            &mut figures,
        )
        .await?;
        rescue(&empty, &mut figures).await?;
        ordinary("no store", Node::builder(), &mut figures).await?;
        ordinary("postgres", on_postgres(&empty).await?, &mut figures).await?;
    }
    for (name, values) in figures.0 {
        println!("{name:<38} {:>12.2}   {values:.2?}", median(values.clone()));
    }
    Ok(())
}
