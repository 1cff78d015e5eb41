//! What an open page costs, and how soon each view answers with a million tasks or rows.

use crate::calls::MESSAGE;
use crate::peer::{Peer, Role};
use crate::spread;
use crate::tasks::{Plug, Reflect, join};
use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use std::time::{Duration, Instant};
use tasklane::{Node, NodeBuilder};
use tasklane_dashboard::Dashboard;
use tasklane_store::{Postgres, Sqlite};
use tasklane_tcp::Tcp;
use tokio::task::{JoinSet, spawn_blocking};

const FLOOD: Duration = Duration::from_secs(4);
/// Twice as often as a page asks.
const PERIOD: Duration = Duration::from_secs(1);
const MILLION: usize = 1_000_000;
const REPEATS: usize = 10;
const MILLION_ROWS: &str = "\
    WITH RECURSIVE serial(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM serial WHERE n < 1000000) \
    INSERT INTO tasklane_tasks (id, name, task, state, ended, result) \
    SELECT 'done-' || n, 'no-op', '0', 'succeeded', NOW, 'null' FROM serial";

struct Browser {
    origin: String,
    cookie: String,
    _server: JoinSet<std::io::Result<()>>,
}

impl Browser {
    async fn open(node: &Node) -> Result<Self> {
        let server = Dashboard::new(node).bind(0).await?;
        let url = server.url();
        let (origin, token) = url.split_once("/?token=").context("it has no token")?;
        let cookie = format!("tasklane-{}={token}", origin.rsplit(':').next().unwrap_or_default());
        Ok(Self { origin: origin.into(), cookie, _server: [server.serve()].into_iter().collect() })
    }

    /// The seconds that a view takes.
    async fn get(&self, view: &str) -> Result<f64> {
        let request = ureq::get(format!("{}/{view}", self.origin)).header("cookie", &self.cookie);
        let (request, start) = (request.config().proxy(None).build(), Instant::now());
        let page = spawn_blocking(|| request.call()?.body_mut().read_to_string()).await??;
        ensure!(!page.contains("does not answer"), "{view} lacks a node");
        Ok(start.elapsed().as_secs_f64())
    }

    /// Prints the slowest of these views, and how the memory has grown after the first look at each.
    async fn time(&self, case: &str, views: &[&str]) -> Result<()> {
        let resident =
            || memory_stats::memory_stats().map_or(0.0, |it| it.physical_mem as f64 / 1e6);
        let (mut slowest, mut before) = ((0.0, ""), 0.0);
        for round in 0..REPEATS {
            for view in views {
                slowest = std::cmp::max_by(slowest, (self.get(view).await?, view), |a, b| {
                    a.0.total_cmp(&b.0)
                });
            }
            before = if round == 0 { resident() } else { before };
        }
        let (millis, view, grown) = (slowest.0 * 1000.0, slowest.1, resident() - before);
        println!("{case}: the slowest view takes {millis:.0} ms ({view}); memory {grown:+.1} MB");
        Ok(())
    }
}

/// No-ops a second.
async fn rate(is_watched: bool) -> Result<f64> {
    let peer = Peer::start(Role::Tasklane).await?;
    let node = join(Node::builder(), &peer).await?;
    let (browser, end) = (Browser::open(&node).await?, Instant::now() + FLOOD);
    let watch = async {
        for view in ["overview", "tasks", "timeline"].into_iter().cycle() {
            tokio::time::sleep(PERIOD).await;
            if is_watched {
                browser.get(view).await?;
            }
        }
        anyhow::Ok(0)
    };
    let in_time = (0..).take_while(|n| n % 256 != 0 || Instant::now() < end);
    let results = node.executor().map(in_time.map(|_| Reflect(MESSAGE)));
    let done = tokio::select! {
        done = results.fold(0, async |sum, (_, result)| sum + usize::from(result.is_ok())) => done,
        failed = watch => failed?,
    };
    Ok(done as f64 / FLOOD.as_secs_f64())
}

async fn million_waiting() -> Result<()> {
    let peer = Peer::start(Role::Tasklane).await?;
    let node = join(Node::builder(), &peer).await?;
    let (plug, executor) = (node.executor().limit("few", 1).submit(Plug), node.executor());
    let limited = executor.limit("few", 1);
    (1..MILLION).for_each(|nth| [&executor, &limited][nth % 2].submit(Reflect(MESSAGE)).detach());
    while node.stats().submitted < MILLION as u64 {
        tokio::task::yield_now().await;
    }
    let task = format!("task?id={}", plug.id().await.context("it was refused")?);
    let views = [
        "overview",
        "timeline",
        "tasks",
        "tasks?text=none",
        "tasks?node=none",
        &task,
        "failures",
        "jobs",
        "limits",
    ];
    Browser::open(&node)
        .await?
        .time(&format!("{} tasks waiting", node.stats().waiting), &views)
        .await
}

async fn million_rows(case: &str, node: NodeBuilder) -> Result<()> {
    let states = ["waiting", "running", "succeeded", "failed", "cancelled"]
        .map(|it| format!("durable?state={it}"));
    let views = ["durable", "durable?name=none", "durable-task?id=done-500000", "schedules"];
    let views: Vec<_> = states.iter().map(String::as_str).chain(views).collect();
    Browser::open(&node.start(Tcp::dial_only()).await?).await?.time(case, &views).await
}

pub async fn compare(rounds: u16) -> Result<()> {
    let mut rates = Vec::new();
    for _ in 0..rounds {
        rates.push([rate(false).await?, rate(true).await?]);
    }
    let [alone, watched] = [0, 1].map(|figure| spread(rates.iter().map(|round| round[figure]))[1]);
    println!("dashboard: medians of {rounds}");
    println!(
        "No-ops with a page open: {watched:.0} a second, {:.2} of {alone:.0}",
        watched / alone
    );

    let folder = tempfile::tempdir()?;
    let (path, now) = (folder.path().join("tasks.db"), "unixepoch() * 1000000");
    let store = Sqlite::open(&path).await?;
    rusqlite::Connection::open(&path)?.execute_batch(&MILLION_ROWS.replace("NOW", now))?;
    million_rows("A million rows in SQLite", Node::builder().store(store)).await?;
    let server = tasklane_test_postgres::Server::start()?;
    let store = Postgres::connect(&server.url()).await?;
    server.sql(&MILLION_ROWS.replace("NOW", "now()"))?;
    server.sql("VACUUM ANALYZE")?;
    million_rows("A million rows in PostgreSQL", Node::builder().store(store)).await?;
    drop(server);
    million_waiting().await?;
    println!();
    Ok(())
}
