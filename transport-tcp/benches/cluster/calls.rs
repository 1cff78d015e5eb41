//! One no-op call, made through each system in turn.

use crate::echo::Echo;
use crate::peer::{Peer, Role, apart};
use crate::rpc::Rpc;
use crate::spread;
use crate::tasks::{Mapped, Spread, Submitted};
use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use tokio::task::JoinSet;

/// What each call sends, and gets back.
pub type Message = [u8; 16];
pub const MESSAGE: Message = *b"sixteen bytes...";
pub const IN_FLIGHT: usize = 1024;

const WARM_UP: Duration = Duration::from_millis(200);
const SPAN: Duration = Duration::from_secs(1);

/// The calling side of a system. Every reply is checked.
pub trait Client: Sized {
    const SERVER: Role;

    async fn connect(peer: &Peer) -> Result<Self>;

    async fn call(&mut self) -> Result<()>;

    /// Keeps its window full until `end`, lets it run empty, and returns the calls made.
    async fn flood(&mut self, end: Instant) -> Result<usize>;
}

/// A flood for systems with a future for each call: a tokio task for each place in the window.
pub async fn flood_with_callers<C: Clone, F>(
    client: &C,
    end: Instant,
    caller: impl Fn(C, Instant) -> F,
) -> Result<usize>
where
    F: Future<Output = Result<usize>> + Send + 'static,
{
    let callers: JoinSet<_> = (0..IN_FLIGHT).map(|_| caller(client.clone(), end)).collect();
    callers.join_all().await.into_iter().sum()
}

/// Makes calls one after another until `end`, and returns how many.
pub async fn call_until<F>(end: Instant, call: impl Fn() -> F) -> Result<usize>
where
    F: Future<Output = Result<()>>,
{
    let mut calls = 0;
    while Instant::now() < end {
        call().await?;
        calls += 1;
    }
    Ok(calls)
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Trial {
    per_second: f64,
    p50_micros: f64,
    p99_micros: f64,
}

async fn latencies(client: &mut impl Client, span: Duration) -> Result<Vec<Duration>> {
    let (mut samples, mut now) = (Vec::new(), Instant::now());
    let end = now + span;
    while now < end {
        client.call().await?;
        let sent = std::mem::replace(&mut now, Instant::now());
        samples.push(now - sent);
    }
    samples.sort_unstable();
    Ok(samples)
}

async fn trial<C: Client>() -> Result<Trial> {
    let peer = Peer::start(C::SERVER).await?;
    let mut client = C::connect(&peer).await?;
    latencies(&mut client, WARM_UP).await?;
    let samples = latencies(&mut client, SPAN).await?;
    let percentile = |p: usize| samples[samples.len() * p / 100].as_secs_f64() * 1e6;
    client.flood(Instant::now() + WARM_UP).await?;
    let start = Instant::now();
    let calls = client.flood(start + SPAN).await?;
    let per_second = calls as f64 / start.elapsed().as_secs_f64();
    Ok(Trial { per_second, p50_micros: percentile(50), p99_micros: percentile(99) })
}

#[derive(Clone, Copy, ValueEnum)]
pub enum System {
    Echo,
    Tarpc,
    Map,
    MapOwnWindow,
    MapTls,
    MapWide,
    MapSleeping,
    Submit,
}

impl System {
    /// Makes one trial, and prints it as JSON.
    pub async fn measure(self) -> Result<()> {
        let trial = match self {
            Self::Echo => trial::<Echo>().await,
            Self::Tarpc => trial::<Rpc>().await,
            Self::Map => trial::<Mapped<true>>().await,
            Self::MapOwnWindow => trial::<Mapped<false>>().await,
            Self::MapTls => trial::<Mapped<false, true>>().await,
            Self::MapWide => trial::<Spread<false>>().await,
            Self::MapSleeping => trial::<Spread<true>>().await,
            Self::Submit => trial::<Submitted>().await,
        };
        Ok(serde_json::to_writer(std::io::stdout(), &trial?)?)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Echo => "TCP echo",
            Self::Tarpc => "tarpc",
            Self::Map => "map, 1,024 in flight",
            Self::MapOwnWindow => "map",
            Self::MapTls => "map, with TLS",
            Self::MapWide => "map, 64 slots",
            Self::MapSleeping => "map, 4,096 slots asleep",
            Self::Submit => "submit",
        }
    }
}

/// Systems take turns, so that a change in the machine's load falls on all of them.
pub async fn compare(rounds: u16) -> Result<()> {
    let systems = System::value_variants();
    let mut results = vec![Vec::new(); systems.len()];
    for &system in (0..rounds).flat_map(|_| systems) {
        // A process that has once had a second thread allocates more slowly. So a baseline must
        // not share one with a node.
        results[system as usize].push(apart("--trial", system, &[]).await?);
    }
    let figures = |system: System| {
        let of =
            |figure: fn(Trial) -> f64| spread(results[system as usize].iter().copied().map(figure));
        (of(|it| it.per_second), of(|it| it.p50_micros)[1], of(|it| it.p99_micros)[1])
    };
    let ([_, tarpc_rate, _], tarpc_p50, tarpc_p99) = figures(System::Tarpc);
    println!("calls: 16 bytes each way; {IN_FLIGHT} in flight, or one; medians of {rounds}");
    println!(
        "{:<25}{:>10}{:>10}{:>10}{:>9}{:>9}{:>9}{:>9}{:>9}",
        "", "calls/s", "least", "most", "x tarpc", "p50 µs", "x tarpc", "p99 µs", "x tarpc"
    );
    for &system in systems {
        let name = system.name();
        let ([least, rate, most], p50, p99) = figures(system);
        let (rate_ratio, p50_ratio) = (rate / tarpc_rate, p50 / tarpc_p50);
        print!("{name:<25}{rate:>10.0}{least:>10.0}{most:>10.0}{rate_ratio:>9.2}");
        println!("{p50:>9.0}{p50_ratio:>9.2}{p99:>9.0}{:>9.2}", p99 / tarpc_p99);
    }
    let rate = |system| figures(system).0[1] / figures(System::MapOwnWindow).0[1];
    let (wide, sleeping) = (rate(System::MapWide), rate(System::MapSleeping));
    println!(
        "64 slots have {wide:.2} of one slot's rate, and 4,096 that sleep 1 ms {sleeping:.2}\n"
    );
    Ok(())
}
