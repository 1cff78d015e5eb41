//! Which seeds a test runs, as the environment may say.

#![expect(clippy::disallowed_types, reason = "fresh seeds are to differ from run to run")]

use crate::FaultPlan;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::Duration;

/// A seed or the path of a saved plan, which a test then runs alone.
pub(super) const REPLAY: &str = "TASKLANE_REPLAY";
/// For a long run: how many fresh seeds, or which; and for how long.
pub(super) const SEEDS: &str = "TASKLANE_SEEDS";
pub(super) const FOR: &str = "TASKLANE_FOR";

pub(super) enum Mode {
    /// The test's own seeds.
    Ordinary,
    Seed(u64),
    Plan(FaultPlan),
    Long {
        seeds: Range<u64>,
        time: Duration,
    },
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

impl Mode {
    pub fn from_env() -> Result<Self, String> {
        if let Some(replay) = variable(REPLAY) {
            return replay.parse().map(Self::Seed).or_else(|_| load(&replay).map(Self::Plan));
        }
        let (seeds, time) = (variable(SEEDS), variable(FOR));
        if seeds.is_none() && time.is_none() {
            return Ok(Self::Ordinary);
        }
        // Short enough to type, and far from the seeds that tests name.
        let fresh = 1_000_000 + RandomState::new().hash_one(0) % 1_000_000_000_000;
        let seeds = seeds.map_or(Ok(fresh..u64::MAX), |text| parse_seeds(&text, fresh))?;
        let time = time.map_or(Ok(Duration::MAX), |text| {
            let time = humantime::parse_duration(&text.to_lowercase());
            time.map_err(|error| {
                format!("{FOR} is {text:?}, which is no time such as 10m: {error}")
            })
        })?;
        Ok(Self::Long { seeds, time })
    }
}

fn load(path: &str) -> Result<FaultPlan, String> {
    match FaultPlan::load(path) {
        Ok(plan) if plan.nodes.is_empty() => Ok(plan),
        Ok(_) => Err(format!("{REPLAY} names a plan with its own `nodes`, which is not a test's")),
        Err(error) => Err(format!("{REPLAY} is no seed and no plan: {error}")),
    }
}

fn parse_seeds(text: &str, fresh: u64) -> Result<Range<u64>, String> {
    let number = |text: &str| text.trim().replace('_', "").parse::<u64>().ok();
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first).zip(number(end)).map(|(first, end)| first..end),
        None => number(text).map(|count| fresh..fresh.saturating_add(count)),
    };
    let problem =
        || format!("{SEEDS} is {text:?}, and must be a count above 0 or a range such as 0..500");
    seeds.filter(|seeds| !seeds.is_empty()).ok_or_else(problem)
}

#[test]
fn seeds_are_a_count_or_a_range() {
    assert_eq!(parse_seeds("1_000", 7), Ok(7..1007));
    assert_eq!(parse_seeds("3 .. 5", 7), Ok(3..5));
    assert!(
        ["0", "5..5", "-1", "many", "1..", "1..=4"].iter().all(|it| parse_seeds(it, 7).is_err())
    );
}
