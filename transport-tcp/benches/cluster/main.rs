//! Benchmarks of real processes on loopback. `docs/performance.md` has the method and figures.

mod busy;
mod calls;
mod crowd;
mod dashboard;
mod echo;
mod failover;
mod forks;
mod limits;
mod memory;
mod payloads;
mod peer;
mod pipelines;
mod records;
mod rpc;
mod shuffle;
mod siege;
mod start;
mod tasks;
mod tenfold;
mod tree;
mod words;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use peer::Role;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Bench {
    /// Resident memory during a `map` of ten million tasks
    Memory,
    /// Throughput and latency of no-op calls, beside tarpc and a TCP echo
    Calls,
    /// Tasks and results of 1 MiB, beside a TCP echo
    Payloads,
    /// The share of their time that slots are busy
    Busy,
    /// From SIGKILL and SIGSTOP to the retry's start
    Failover,
    /// The time to a first result and an idle worker's memory, beside tarpc
    Start,
    /// Time and memory at ten times the tasks, bytes, keys, splits, policies and partitions
    Tenfold,
    /// Sixty-four processes, working and idle
    Crowd,
    /// A worker whose port is held by a thousand strangers
    Siege,
    /// A word count by MapReduce, beside a hand-written one on two threads
    Words,
    /// Time and memory of shuffles of 200 MB and 2 GB
    Shuffle,
    /// A local fork and join beside `tokio::spawn`, and a search on two workers beside rayon
    Forks,
    /// A very unbalanced tree with a fork at every node, on two workers beside rayon
    Tree,
    /// Records through an aggregator: into nothing, into SQLite, and into a sink that has stalled
    Records,
    /// No-ops under many limits, and the use of one that three owners share
    Limits,
    /// Kept values in a chain, in a fetch beside a TCP copy, and in a reduction
    Pipelines,
    /// No-ops with a page open, and each view with a million tasks or rows
    Dashboard,
    /// Time, allocations and traffic on bare cores, which the `cores` target measures
    Cores,
}

#[derive(Parser)]
struct Args {
    /// The benchmarks to run [default: all]
    names: Vec<Bench>,
    /// How often each trial is repeated
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    #[arg(long, hide = true)]
    bench: bool,
    #[arg(long, hide = true)]
    serve: Option<Role>,
    #[arg(long, hide = true)]
    keys: Option<std::path::PathBuf>,
    #[arg(long, hide = true)]
    trial: Option<calls::System>,
    #[arg(long, hide = true)]
    dimension: Option<tenfold::Dimension>,
    #[arg(long, hide = true)]
    reduction: Option<pipelines::Reduction>,
    #[arg(long, hide = true, default_value_t = 0)]
    size: usize,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    // `cargo test --all-targets` runs this too, unoptimised and without that argument.
    if !std::env::args().any(|arg| arg == "--bench") {
        return Ok(());
    }
    let args = Args::parse();
    if let Some(role) = args.serve {
        return role.serve(args.keys.as_deref()).await;
    }
    if let Some(system) = args.trial {
        return system.measure().await;
    }
    if let Some(dimension) = args.dimension {
        return dimension.trial(args.size).await;
    }
    if let Some(reduction) = args.reduction {
        return reduction.trial().await;
    }
    // Memory comes first, since what the others have freed could hide growth.
    for bench in Bench::value_variants() {
        match bench {
            _ if !args.names.is_empty() && !args.names.contains(bench) => {}
            Bench::Memory => memory::measure().await?,
            Bench::Calls => calls::compare(args.rounds).await?,
            Bench::Payloads => payloads::compare(args.rounds).await?,
            Bench::Busy => busy::measure(args.rounds).await?,
            Bench::Failover => failover::measure(args.rounds).await?,
            Bench::Start => start::compare(args.rounds).await?,
            Bench::Tenfold => tenfold::compare(args.rounds).await?,
            Bench::Crowd => crowd::measure().await?,
            Bench::Siege => siege::measure().await?,
            Bench::Words => words::compare(args.rounds).await?,
            Bench::Shuffle => shuffle::compare(args.rounds.min(3)).await?,
            Bench::Forks => forks::compare(args.rounds).await?,
            Bench::Tree => tree::compare(args.rounds).await?,
            Bench::Records => records::compare(args.rounds).await?,
            Bench::Limits => limits::compare(args.rounds).await?,
            Bench::Pipelines => pipelines::compare(args.rounds).await?,
            Bench::Dashboard => dashboard::compare(args.rounds).await?,
            Bench::Cores => {}
        }
    }
    Ok(())
}

/// The least, the median and the greatest of `samples`.
fn spread(samples: impl IntoIterator<Item = f64>) -> [f64; 3] {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    [0, samples.len() / 2, samples.len() - 1].map(|place| samples[place])
}
