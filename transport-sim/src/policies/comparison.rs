//! Policies side by side, on the same seeds.

use super::Policies;
use crate::{History, Workload};
use std::fmt;
use std::ops::Range;
use std::time::Duration;

/// How one set of policies did.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The name that it was given.
    pub name: String,
    /// The time at which a run's last task ended, as the mean over the seeds.
    pub completion: Duration,
    /// The time from submission to first start that 99% of the tasks which started stayed within.
    pub p99_wait: Duration,
    /// How often a body was entered again.
    pub reruns: usize,
    /// The tasks that ended in an error.
    pub failed: usize,
    /// The busy time of the average slot over that of the busiest node's, as the mean over the
    /// seeds. It is 1 when work is spread evenly.
    pub balance: f64,
    /// The seeds that broke a promise. [`Policies::check`] says how.
    pub broken: usize,
}

/// The scores of several sets of policies. Its [`Display`](fmt::Display) is a table.
///
/// ```
/// use tasklane::policies::{NoStealing, StealHalf};
/// use tasklane_sim::{Comparison, Policies, Workload};
///
/// let comparison = Comparison::run(Workload::Stealing, 0..20, [
///     ("steal half", Policies::new().steal(|| StealHalf)),
///     ("no stealing", Policies::new().steal(|| NoStealing)),
/// ]);
/// println!("{comparison}");
/// assert!(comparison.scores()[0].completion < comparison.scores()[1].completion);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison(Vec<Score>);

impl Comparison {
    /// Runs each entry on the same clusters, tasks and faults.
    ///
    /// # Panics
    /// If there are no seeds.
    pub fn run(
        workload: Workload,
        seeds: Range<u64>,
        entries: impl IntoIterator<Item = (impl Into<String>, Policies)>,
    ) -> Self {
        assert!(!seeds.is_empty(), "the range of seeds is empty");
        let scored = |(name, policies)| score(Into::into(name), &policies, workload, seeds.clone());
        Self(entries.into_iter().map(scored).collect())
    }

    /// The scores, in the order given.
    pub fn scores(&self) -> &[Score] {
        &self.0
    }
}

fn score(name: String, policies: &Policies, workload: Workload, seeds: Range<u64>) -> Score {
    let (simulator, count) = (policies.simulator(), (seeds.end - seeds.start) as f64);
    let (mut score, mut waits) = (Score { name, ..Score::default() }, Vec::new());
    for seed in seeds {
        let run =
            simulator.run(&workload.plan(seed)).expect("a workload's plans suit every engine");
        let tasks = &run.history.tasks;
        let last = tasks.iter().filter_map(|task| task.resolved).max();
        score.completion += last.unwrap_or_default().div_f64(count);
        score.balance += balance(&run.history) / count;
        score.broken += usize::from(run.violation.is_some());
        for task in tasks {
            let start = task.attempts.iter().filter_map(|attempt| attempt.entered).min();
            waits.extend(start.map(|start| start - task.submitted));
            score.reruns += task.runs().saturating_sub(1);
            score.failed += usize::from(task.cause().is_some());
        }
    }
    waits.sort_unstable();
    score.p99_wait = waits.get(waits.len() * 99 / 100).copied().unwrap_or_default();
    score
}

fn balance(history: &History) -> f64 {
    let mut nodes = vec![(0.0, 0.0); history.lives.iter().map(|it| it.node + 1).max().unwrap_or(0)];
    history.lives.iter().for_each(|life| nodes[life.node].1 = life.member.slots() as f64);
    for attempt in history.tasks.iter().flat_map(|task| &task.attempts) {
        let life = &history.lives[attempt.life];
        let end = attempt.exited.or(life.ended).unwrap_or(history.now);
        nodes[life.node].0 += attempt.entered.map_or(0.0, |start| (end - start).as_secs_f64());
    }
    let (busy, slots) = nodes.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let busiest = nodes.iter().map(|(busy, slots)| busy / slots).fold(0.0, f64::max);
    if busiest > 0.0 { busy / slots / busiest } else { 1.0 }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|score| score.name.chars().count()).max().unwrap_or(0);
        writeln!(f, "{:width$}  completion  p99 wait  reruns  failed  balance  broken", "")?;
        self.0.iter().try_for_each(|it| {
            let (completion, wait) = (it.completion.as_secs_f64(), it.p99_wait.as_secs_f64());
            writeln!(
                f,
                "{:width$}  {completion:>9.3}s  {wait:>7.3}s  {:>6}  {:>6}  {:>7.2}  {:>6}",
                it.name, it.reruns, it.failed, it.balance, it.broken
            )
        })
    }
}
