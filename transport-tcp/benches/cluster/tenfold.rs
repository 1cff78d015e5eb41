//! What ten times the size costs in time and memory.

use crate::calls::MESSAGE;
use crate::payloads::Bounce;
use crate::peer::{Peer, Role, apart, peak_megabytes};
use crate::records::Target;
use crate::shuffle::Shuffled;
use crate::spread;
use crate::tasks::{Plug, Reflect, join, two_workers};
use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::time::{Duration, Instant};
use tasklane::policies::RoundRobin;
use tasklane::{Context, Emitter, MapReduce, NoError, Node};

#[derive(Clone, Copy, ValueEnum)]
pub enum Dimension {
    /// Tasks that pile up at their owner behind a blocked slot, which is then freed.
    Waiting,
    /// Twenty tasks, one at a time, with results as large.
    PayloadBytes,
    /// In one `submit_keys`, over two workers.
    Keys,
    /// Of an aggregator, with a hundred records each.
    SinkPartitions,
    /// With ten records each, and too many for the memory budget to hold a batch of each.
    ThinPartitions,
    /// Of a job that shuffles 50 MB.
    JobPartitions,
    /// Of a job, with one record each.
    Splits,
    /// Tasks for two workers, each with a `RoundRobin` of its own.
    Policies,
}

/// Counts its splits, under a thousand keys.
#[derive(Serialize, Deserialize)]
pub struct Tally;

impl MapReduce for Tally {
    const NAME: &'static str = "tally";
    type Input = usize;
    type Key = usize;
    type Value = usize;
    type Output = usize;
    type Error = NoError;

    async fn map(&self, split: usize, out: &mut Emitter<Self>, _: &Context) -> Result<(), NoError> {
        out.emit(&(split % 1000), 1);
        Ok(())
    }

    fn reduce(&self, _: &usize, counts: impl Iterator<Item = usize>) -> Result<usize, NoError> {
        Ok(counts.sum())
    }
}

impl Dimension {
    fn usual(self) -> usize {
        match self {
            Self::Waiting | Self::Keys => 100_000,
            Self::PayloadBytes => 1 << 20,
            Self::SinkPartitions => 1000,
            Self::ThinPartitions | Self::Splits => 10_000,
            Self::Policies => 40_000,
            Self::JobPartitions => 100,
        }
    }

    async fn work(self, node: &Node, size: usize) -> Result<()> {
        match self {
            Self::Waiting => {
                let plug = node.submit(Plug);
                let handles: Vec<_> = (0..size).map(|_| node.submit(Reflect(MESSAGE))).collect();
                while node.stats().submitted <= size as u64 {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                ensure!(node.stats().unresolved == size + 1, "tasks got past the plug");
                plug.cancel();
                for handle in handles {
                    ensure!(handle.await? == MESSAGE);
                }
            }
            Self::PayloadBytes => {
                for _ in 0..20 {
                    ensure!(node.submit(Bounce(ByteBuf::from(vec![1; size]))).await?.len() == size);
                }
            }
            Self::Keys => {
                let parts = node.executor().submit_keys(0..size, Reflect(MESSAGE));
                let keys = parts.map(|(keys, result)| result.map(|_| keys.len()));
                ensure!(
                    keys.collect::<Vec<_>>().await.into_iter().sum::<Result<usize, _>>()? == size
                );
            }
            Self::SinkPartitions | Self::ThinPartitions => {
                let records = size * 100_000 / self.usual();
                let aggregator =
                    node.executor().aggregate(Target::Nothing(size as u64)).start().await?;
                let writer = aggregator.writer();
                for key in 0..records as u64 {
                    writer.send(key, MESSAGE).await?;
                }
                ensure!(aggregator.close().await? == records);
            }
            Self::JobPartitions => {
                let job = node.executor().map_reduce(Shuffled).splits([0]).partitions(size as u32);
                ensure!(job.collate(0, |total, _, bytes| *total += bytes).await? == 50_000_000);
            }
            Self::Splits => {
                let job = node.executor().map_reduce(Tally).splits(0..size);
                ensure!(job.collate(0, |total, _, count| *total += count).await? == size);
            }
            Self::Policies => {
                let submit =
                    |_| node.executor().mapping(RoundRobin::new()).submit(Reflect(MESSAGE));
                for handle in (0..size).map(submit).collect::<Vec<_>>() {
                    ensure!(handle.await? == MESSAGE);
                }
            }
        }
        Ok(())
    }

    /// Prints, as JSON, the seconds and how far the peak memory of all its processes has risen.
    pub async fn trial(self, size: usize) -> Result<()> {
        let (peers, node) = if let Self::Keys | Self::Splits | Self::Policies = self {
            two_workers(Role::Tasklane).await.map(|(peers, node)| (peers.into(), node))?
        } else {
            let peer = Peer::start(Role::Tasklane).await?;
            let node = join(Node::builder().max_tasks(size + 1), &peer).await?;
            (vec![peer], node)
        };
        let peak = || -> Result<f64> {
            peers.iter().map(Peer::peak_megabytes).chain([peak_megabytes(std::process::id())]).sum()
        };
        let (before, start) = (peak()?, Instant::now());
        self.work(&node, size).await?;
        Ok(serde_json::to_writer(
            std::io::stdout(),
            &[start.elapsed().as_secs_f64(), peak()? - before],
        )?)
    }
}

pub async fn compare(rounds: u16) -> Result<()> {
    println!("tenfold: medians of {rounds}");
    let header = ["size", "seconds", "at 10 x", "ratio", "MB", "at 10 x", "ratio"];
    println!("{:<18}{}", "", header.map(|it| format!("{it:>10}")).concat());
    for &dimension in Dimension::value_variants() {
        let mut results = [Vec::<[f64; 2]>::new(), Vec::new()];
        for (times, row) in (0..rounds).flat_map(|_| [(1, 0), (10, 1)]) {
            let size = (times * dimension.usual()).to_string();
            results[row].push(apart("--dimension", dimension, &["--size", &size]).await?);
        }
        let name = dimension.to_possible_value().expect("no value is skipped");
        print!("{:<18}{:>10}", name.get_name(), dimension.usual());
        for (figure, digits) in [(0, 3), (1, 1)] {
            let [small, large] =
                results.each_ref().map(|it| spread(it.iter().map(|it| it[figure]))[1]);
            print!("{small:>10.digits$}{large:>10.digits$}{:>10.1}", large / small);
        }
        println!();
    }
    println!();
    Ok(())
}
