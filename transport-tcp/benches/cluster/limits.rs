//! Limits: what many keys cost, and how fully a contended one is used.

use crate::calls::{IN_FLIGHT, MESSAGE};
use crate::peer::{Peer, Role};
use crate::spread;
use crate::tasks::{Reflect, join};
use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use tasklane::{Context, NoError, Node, Task};
use tokio::task::JoinSet;

const KEYS: usize = 10_000;
const CALLS: usize = 500 * IN_FLIGHT;
const PERMITS: u32 = 8;

/// Waits for about 10 ms, and gives the seconds that this has taken.
#[derive(Clone, Serialize, Deserialize)]
pub struct Nap;

impl Task for Nap {
    const NAME: &'static str = "nap";
    type Output = f64;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<f64, NoError> {
        let start = Instant::now();
        tokio::time::sleep(Duration::from_millis(9)).await;
        Ok(start.elapsed().as_secs_f64())
    }
}

/// No-ops a second. The worker is the older node, so each permit crosses the link.
async fn submissions(has_limits: bool) -> Result<f64> {
    let peer = Peer::start(Role::Tasklane).await?;
    let (executor, start) = (join(Node::builder(), &peer).await?.executor(), Instant::now());
    let caller = |first| {
        let executor = executor.clone();
        async move {
            for call in (first..CALLS).step_by(IN_FLIGHT) {
                let handle = match has_limits {
                    true => executor.limit(&(call % KEYS), 2).submit(Reflect(MESSAGE)),
                    false => executor.submit(Reflect(MESSAGE)),
                };
                ensure!(handle.await? == MESSAGE);
            }
            Ok(())
        }
    };
    let callers: JoinSet<_> = (0..IN_FLIGHT).map(caller).collect();
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(CALLS as f64 / start.elapsed().as_secs_f64())
}

/// The share of the permits' time that is spent in bodies.
async fn busy_share() -> Result<f64> {
    let peer = Peer::start(Role::Roomy).await?;
    let owners = try_join_all([(); 3].map(|()| join(Node::builder(), &peer))).await?;
    let naps = |owner: &Node| {
        let results = owner.executor().limit("shared", PERMITS).map(std::iter::repeat_n(Nap, 600));
        results.map(|(_, result)| result).try_collect::<Vec<_>>()
    };
    let start = Instant::now();
    let busy: f64 = try_join_all(owners.iter().map(naps)).await?.into_iter().flatten().sum();
    Ok(busy / f64::from(PERMITS) / start.elapsed().as_secs_f64())
}

pub async fn compare(rounds: u16) -> Result<()> {
    let mut results = Vec::new();
    for _ in 0..rounds {
        results.push([submissions(false).await?, submissions(true).await?, busy_share().await?]);
    }
    let [plain, limited, busy] =
        std::array::from_fn(|figure| spread(results.iter().map(|round| round[figure]))[1]);
    println!("limits: medians of {rounds}");
    println!(
        "No-ops under {KEYS} keys: {limited:.0} a second, {:.2} of submit's {plain:.0}",
        limited / plain
    );
    println!("10 ms tasks of three owners under a limit of {PERMITS}: busy {:.1}%\n", 100.0 * busy);
    Ok(())
}
