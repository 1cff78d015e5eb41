//! Policies side by side, on the same seeds.

use super::Policies;
use crate::kit::{Reading, Runner, of_node};
use crate::{History, Run, Sim, Violation, Workload};
use std::error::Error;
use std::fmt;
use std::ops::Range;
use std::time::Duration;
use tasklane::Node;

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
    /// The time from submission to end that 99% of the tasks stayed within.
    pub p99_latency: Duration,
    /// How often a body was entered again.
    pub reruns: usize,
    /// The tasks that ended in an error.
    pub failed: usize,
    /// The busy time of the average slot over that of the busiest node's, as the mean over the
    /// seeds. It is 1 when work is spread evenly.
    pub balance: f64,
    /// The seeds that broke a promise. [`Policies::check`] says how.
    pub broken: usize,
    /// What the first of those broke.
    pub first_violation: Option<Violation>,
    /// Each of [`Sim::measure`], with its mean over the seeds.
    pub measures: Vec<(String, f64)>,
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
        let scored = |(name, policies): (_, Policies)| {
            let simulator = policies.simulator();
            let run = |seed| {
                simulator.run(&workload.plan(seed)).expect("a workload's plans suit every engine")
            };
            score(Into::into(name), seeds.clone().map(run), &[])
        };
        Self(entries.into_iter().map(scored).collect())
    }

    /// Runs your own test with each entry, on the seeds and under the faults of `sim`.
    ///
    /// The policies are put in place as by [`Policies::try_check_on`]. A seed that fails in any way
    /// counts as broken, so let the test go on past the errors that you mean to count.
    ///
    /// # Panics
    /// As [`Sim::try_run`].
    #[track_caller]
    pub fn run_on<F>(
        sim: Sim,
        entries: impl IntoIterator<Item = (impl Into<String>, Policies)>,
        test: impl Fn(Node) -> F + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        let mut runner = Runner::new(sim, of_node(test));
        let plans: Vec<_> = runner.seeds().map(|seed| runner.plan(seed)).collect();
        let scored = |(name, policies): (_, Policies)| {
            runner.sim.policies = policies.bounded();
            score(
                Into::into(name),
                plans.iter().map(|plan| runner.once(plan)),
                &runner.sim.measures,
            )
        };
        Self(entries.into_iter().map(scored).collect())
    }

    /// The scores, in the order given.
    pub fn scores(&self) -> &[Score] {
        &self.0
    }
}

fn p99(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times.get(times.len() * 99 / 100).copied().unwrap_or_default()
}

fn score(name: String, runs: impl Iterator<Item = Run>, measures: &[Reading<f64>]) -> Score {
    let mut score = Score { name, ..Score::default() };
    score.measures = measures.iter().map(|(name, _)| (name.clone(), 0.0)).collect();
    let (mut count, mut waits, mut latencies) = (0.0, Vec::new(), Vec::new());
    for Run { history, violation } in runs {
        count += 1.0;
        score.completion +=
            history.tasks.iter().filter_map(|task| task.resolved).max().unwrap_or_default();
        score.balance += balance(&history);
        score.broken += usize::from(violation.is_some());
        score.first_violation = score.first_violation.or(violation);
        for ((_, sum), (_, measure)) in score.measures.iter_mut().zip(measures) {
            *sum += measure(&history);
        }
        for task in &history.tasks {
            let start = task.attempts.iter().filter_map(|attempt| attempt.entered).min();
            waits.extend(start.map(|start| start - task.submitted));
            latencies.extend(task.latency());
            score.reruns += task.runs().saturating_sub(1);
            score.failed += usize::from(task.cause().is_some());
        }
    }
    score.completion = score.completion.div_f64(count);
    score.balance /= count;
    score.measures.iter_mut().for_each(|(_, sum)| *sum /= count);
    Score { p99_wait: p99(waits), p99_latency: p99(latencies), ..score }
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
        write!(
            f,
            "{:width$}  completion  p99 wait  p99 latency  reruns  failed  balance  broken",
            ""
        )?;
        self.0
            .iter()
            .take(1)
            .flat_map(|it| &it.measures)
            .try_for_each(|(name, _)| write!(f, "  {name:>8}"))?;
        for it in &self.0 {
            let [completion, wait, latency] =
                [it.completion, it.p99_wait, it.p99_latency].map(|it| it.as_secs_f64());
            write!(
                f,
                "\n{:width$}  {completion:>9.3}s  {wait:>7.3}s  {latency:>10.3}s  {:>6}  {:>6}  {:>7.2}  {:>6}",
                it.name, it.reruns, it.failed, it.balance, it.broken
            )?;
            for (name, mean) in &it.measures {
                write!(f, "  {mean:>width$.3}", width = name.chars().count().max(8))?;
            }
        }
        writeln!(f)?;
        let mut broken = self.0.iter().filter_map(|it| Some((it, it.first_violation.as_ref()?)));
        broken.try_for_each(|(score, violation)| writeln!(f, "{}: {violation}", score.name))
    }
}
