//! Kept values: what a chain sends, a fetch beside a bare copy, and a reduction of tiny tasks.

use crate::peer::{Peer, Role, apart, peak_megabytes};
use crate::spread;
use crate::tasks::{join, two_workers};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::time::Instant;
use tasklane::{Context, Node, Remote, Scope, Task, TaskError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const SIZE: usize = 50_000_000;
const STEPS: u8 = 10;

/// Adds one to each byte of its input, or makes zeros.
#[derive(Serialize, Deserialize)]
pub struct Transform(Option<Remote<ByteBuf>>);

impl Task for Transform {
    const NAME: &'static str = "transform";
    type Output = ByteBuf;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<ByteBuf, TaskError> {
        let Some(input) = self.0 else { return Ok(vec![0; SIZE].into()) };
        let mut bytes = cx.fetch(&input).await?;
        bytes.iter_mut().for_each(|byte| *byte += 1);
        Ok(bytes)
    }
}

/// Gives the seconds that a fetch takes, and the sum of the bytes.
#[derive(Serialize, Deserialize)]
pub struct Inspect(Remote<ByteBuf>);

impl Task for Inspect {
    const NAME: &'static str = "inspect";
    type Output = (f64, usize);
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(f64, usize), TaskError> {
        let start = Instant::now();
        let bytes = cx.fetch(&self.0).await?;
        Ok((start.elapsed().as_secs_f64(), bytes.iter().map(|byte| usize::from(*byte)).sum()))
    }
}

#[derive(Serialize, Deserialize)]
pub enum Sum {
    Leaf(u64),
    Add(Remote<u64>, Remote<u64>),
}

impl Task for Sum {
    const NAME: &'static str = "sum";
    type Output = u64;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<u64, TaskError> {
        match self {
            Self::Leaf(number) => Ok(number),
            Self::Add(left, right) => Ok(cx.fetch(&left).await? + cx.fetch(&right).await?),
        }
    }
}

/// Sends a value's worth of bytes for each byte that it reads.
pub async fn serve_copies(mut stream: TcpStream) -> Result<()> {
    let bytes = vec![1; SIZE];
    while stream.read_u8().await.is_ok() {
        stream.write_all(&bytes).await?;
    }
    Ok(())
}

/// Into new memory, as a fetch has to be.
async fn copy_seconds() -> Result<f64> {
    let peer = Peer::start(Role::Source).await?;
    let (mut stream, mut seconds) = (peer.connect().await?, 0.0);
    for _ in 0..2 {
        let (start, mut bytes) = (Instant::now(), vec![0; SIZE]);
        stream.write_u8(0).await?;
        stream.read_exact(&mut bytes).await?;
        seconds = start.elapsed().as_secs_f64();
    }
    Ok(seconds)
}

fn loopback_bytes() -> Result<f64> {
    Ok(std::fs::read_to_string("/sys/class/net/lo/statistics/rx_bytes")?.trim().parse()?)
}

/// The bytes on all links during a chain, and the seconds of a fetch of its end by the other worker.
async fn chain() -> Result<[f64; 2]> {
    let (_peers, node) = two_workers(Role::Tasklane).await?;
    let (before, first) = (loopback_bytes()?, node.keep(Transform(None)));
    let last = (0..STEPS).fold(first, |input, _| node.keep(Transform(Some(input))));
    ensure!(node.submit(Inspect(last.clone())).await?.1 == SIZE * usize::from(STEPS));
    let (sent, mut slowest) = (loopback_bytes()? - before, 0.0);
    // The holder reads its own memory, and so is the quicker.
    for worker in node.members().into_iter().filter(|it| it.slots() > 0) {
        let there = node.executor().filter(Scope::All.and(move |it| it.id() == worker.id()));
        there.submit(Inspect(last.clone())).await?;
        slowest = there.submit(Inspect(last.clone())).await?.0.max(slowest);
    }
    Ok([sent, slowest])
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Reduction {
    Small = 100_000,
    Large = 1_000_000,
}

impl Reduction {
    /// Prints its seconds, and the megabytes that both processes have grown by, as JSON.
    pub async fn trial(self) -> Result<()> {
        let peer = Peer::start(Role::Tasklane).await?;
        let node = join(Node::builder(), &peer).await?;
        let peak = || anyhow::Ok(peak_megabytes(std::process::id())? + peer.peak_megabytes()?);
        let (before, start, leaves) = (peak()?, Instant::now(), self as u64 / 2);
        let mut level: Vec<_> = (0..leaves).map(|number| node.keep(Sum::Leaf(number))).collect();
        while level.len() > 1 {
            let add = |pair: &[Remote<u64>]| match pair {
                [left, right] => node.keep(Sum::Add(left.clone(), right.clone())),
                odd => odd[0].clone(),
            };
            level = level.chunks(2).map(add).collect();
        }
        ensure!(node.fetch(&level[0]).await? == leaves * (leaves - 1) / 2);
        let figures = [start.elapsed().as_secs_f64(), peak()? - before];
        Ok(serde_json::to_writer(std::io::stdout(), &figures)?)
    }
}

pub async fn compare(rounds: u16) -> Result<()> {
    let mut results = Vec::new();
    for _ in 0..rounds {
        let small: [f64; 2] = apart("--reduction", Reduction::Small, &[]).await?;
        let large: [f64; 2] = apart("--reduction", Reduction::Large, &[]).await?;
        results.push([&chain().await?[..], &[copy_seconds().await?], &small, &large].concat());
    }
    let [sent, fetch, copy, small, small_memory, large, large_memory] =
        std::array::from_fn(|figure| spread(results.iter().map(|round| round[figure]))[1]);
    let share = 100.0 * sent / (SIZE as f64 * f64::from(STEPS));
    println!("pipelines: medians of {rounds}");
    println!(
        "A chain of {STEPS} transforms of 50 MB: {sent:.0} bytes on all links, {share:.4}% of its own"
    );
    let [ours, bare] = [fetch, copy].map(|seconds| SIZE as f64 / 1e6 / seconds);
    println!("A fetch of 50 MB: {ours:.0} MB/s, {:.2} of a TCP copy's {bare:.0}", ours / bare);
    let rate = Reduction::Small as u64 as f64 / small;
    println!("A reduction of 100,000 tasks: {rate:.0} a second, in {small_memory:.0} MB");
    let (time, memory) = (large / small, large_memory / small_memory);
    println!("One of a million: {time:.1} x the time, {memory:.1} x the memory\n");
    Ok(())
}
