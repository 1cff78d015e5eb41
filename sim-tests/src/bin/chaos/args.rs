//! The command line.

use crate::database::Kind;
use clap::Parser;
use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;
use strum::VariantArray;
use tasklane_sim::{Bug, Engine, FaultPlan, Workload};

/// Runs Tasklane under seeded faults and checks every promise.
///
/// Exits with 1 if a promise is broken, and with 2 on bad usage.
#[derive(Parser)]
#[command(name = "chaos", bin_name = "cargo chaos")]
pub struct Args {
    /// The seeds to run, or one seed [default: 0..1000, 0..8 on processes, or with --for as many as fit]
    #[arg(long, value_name = "A..B", value_parser = seeds)]
    pub seeds: Option<Range<u64>>,
    /// What carries the plans out
    #[arg(long, default_value = "core", ignore_case = true, value_parser = one_of(Engine::ALL))]
    pub engine: Engine,
    /// The family of plans
    #[arg(long, value_name = "NAME", default_value = "mixed", ignore_case = true, value_parser = one_of(Workload::ALL))]
    pub workload: Workload,
    /// On processes, the store of the plans that have one
    #[arg(long, default_value = "sqlite", ignore_case = true)]
    pub database: Kind,
    /// The size of the cluster [default: picked by each seed]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=2048))]
    pub nodes: Option<usize>,
    /// Starts no more seeds after this much real time, such as 90s or 10m
    #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub limit: Option<Duration>,
    /// Makes each seed one cluster's run of this length, to find slow leaks [default seeds: 0]
    #[arg(long, value_name = "DURATION", value_parser = soak, conflicts_with = "nodes")]
    pub soak: Option<Duration>,
    /// Runs a saved plan instead of seeds
    #[arg(long, value_name = "PLAN", conflicts_with_all = ["seeds", "workload", "nodes", "limit", "soak"])]
    pub replay: Option<PathBuf>,
    /// Switches on a known bug, to see it caught
    #[arg(long, value_name = "BUG", ignore_case = true, value_parser = one_of(Bug::VARIANTS))]
    pub plant: Option<Bug>,
    /// Counts the seeds that it takes to catch each planted bug, in this many tries of up to 1000
    #[arg(long, value_name = "TRIES", value_parser = clap::value_parser!(u64).range(1..=1000), conflicts_with_all = ["engine", "replay", "limit", "soak", "json"])]
    pub hunt: Option<u64>,
    /// Writes a timeline of the first failure, or else of the first run
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Prints every event of the first failure, or else of the first run
    #[arg(long)]
    pub trace: bool,
    /// Reports a failing seed's plan as it was drawn
    #[arg(long)]
    pub no_shrink: bool,
    /// The folder for a failure's shrunk plan
    #[arg(long, value_name = "DIR", default_value = "chaos-failures")]
    pub out: PathBuf,
    /// How many seeds run at once [default: the machine's cores; on processes, twice that]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub jobs: Option<usize>,
    /// Lists the workloads and the bugs that can be planted
    #[arg(long)]
    pub list: bool,
    /// Ends stdout with one line of JSON
    #[arg(long)]
    pub json: bool,
}

impl Args {
    pub fn seeds(&self) -> Range<u64> {
        self.seeds.clone().unwrap_or(match self.engine {
            _ if self.limit.is_some() => 0..u64::MAX,
            _ if self.soak.is_some() => 0..1,
            Engine::Processes => 0..8,
            _ => 0..1000,
        })
    }

    pub fn plan(&self, seed: u64) -> FaultPlan {
        match self.soak {
            Some(length) => self.workload.soak(seed, length),
            None => self.workload.plan_for(seed, self.nodes),
        }
    }

    /// Real processes mostly wait.
    pub fn jobs(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.jobs.unwrap_or(if self.engine == Engine::Processes { 2 * cores } else { cores })
    }
}

fn soak(text: &str) -> Result<Duration, String> {
    let length = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if length > Duration::from_hours(4) {
        Err("a soak lasts at most 4h".into())
    } else {
        Ok(length)
    }
}

pub fn names(all: &[impl ToString]) -> Vec<String> {
    all.iter().map(ToString::to_string).collect()
}

fn one_of<T: Display + Copy + Send + Sync>(all: &'static [T]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(names(all)).map(|name| {
        let named = all.iter().find(|it| it.to_string().eq_ignore_ascii_case(&name));
        *named.expect("it is one of the names")
    })
}

fn seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| {
        text.trim().parse::<u64>().map_err(|error| format!("{text:?} is no seed: {error}"))
    };
    let seeds = match text.split_once("..") {
        None => number(text)?..number(text)?.saturating_add(1),
        Some((from, to)) => match to.strip_prefix('=') {
            Some(last) => number(from)?..number(last)?.saturating_add(1),
            None => number(from)?..number(to)?,
        },
    };
    if seeds.is_empty() { Err("the range is empty; its end is left out".into()) } else { Ok(seeds) }
}
