//! What every policy must keep to, whatever it is for.

use super::Policies;
use crate::history::Entry;
use crate::plan::Ending;
use crate::watchdog::{self, Watchdog};
use crate::{Failure, FaultPlan, History, Run, Simulator, Summary, Violation, Workload};
use crate::{Sim, panics, shrink};
use std::error::Error;
use std::ops::Range;
use std::time::Duration;
use tasklane::policies::{self, AttemptOutcome, AttemptView, FailoverPolicy, Verdict};
use tasklane::{Cause, Node, TaskId};
use tasklane_core::internals::Event;

const MAX_RETRIES: u32 = 100;
const ENDLESS: &str = "it has granted one task a hundred retries";

/// Turns retries without end into the policy's own failure.
pub(super) struct Bounded(pub Box<dyn FailoverPolicy>);

impl FailoverPolicy for Bounded {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn on_failure(&mut self, cx: &mut policies::Failure<'_>) -> Verdict {
        let verdict = self.0.on_failure(cx);
        assert!(!verdict.is_retry() || cx.failures() <= MAX_RETRIES, "{ENDLESS}");
        verdict
    }

    fn second_attempt_after(&mut self, attempt: AttemptView<'_>) -> Option<Duration> {
        self.0.second_attempt_after(attempt)
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        self.0.on_ended(attempt, outcome);
    }

    fn wants_feedback(&self) -> bool {
        self.0.wants_feedback()
    }
}

/// Has every second group of tasks fail twice, so that a failover policy is asked in many states of
/// the cluster.
fn add_errors(plan: &mut FaultPlan) {
    for spec in plan.tasks.iter_mut().step_by(2).filter(|spec| spec.ends == Ending::Value) {
        (spec.ends, spec.recovers_after) = (Ending::Error, 2);
    }
}

impl Policies {
    /// As [`try_check`](Self::try_check), on the seeds `0..200`.
    ///
    /// # Panics
    /// At the first failure, with its report.
    #[track_caller]
    pub fn check(&self) -> Summary {
        match self.try_check(0..200) {
            Ok(summary) => summary,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Runs the policies under faults, and checks every promise and these four clauses:
    ///
    /// | Clause | The policy |
    /// |---|---|
    /// | `deterministic` | gives the same history when a plan is run twice |
    /// | `picks-candidates` | names only nodes that it was offered, and never panics |
    /// | `gives-up` | grants one task at most 100 retries; `resolves-once` allows them an hour |
    /// | `loses-nothing` | pops every attempt that was pushed and not removed, and no other |
    ///
    /// # Errors
    /// The first failure, shrunk.
    ///
    /// # Panics
    /// If no task got to run, so that nothing was checked.
    #[track_caller]
    pub fn try_check(&self, seeds: Range<u64>) -> Result<Summary, Box<Failure>> {
        let (simulator, mut summary) = (self.simulator(), Summary::default());
        let workloads = match self.steal {
            Some(_) => [Workload::Mixed, Workload::Stealing, Workload::ForkJoin],
            None => [Workload::Mixed, Workload::Queues, Workload::Drain],
        };
        let watchdog = Watchdog::new(watchdog::DEFAULT_LIMIT);
        let mut has_run = false;
        for seed in seeds {
            let mut plan = workloads[seed as usize % workloads.len()].plan(seed);
            if self.failover.is_some() {
                add_errors(&mut plan);
            }
            let run = watchdog.watch(format!("seed {seed}"), |_| twice(&simulator, &plan));
            summary.add(&run.history);
            // A plan's durable tasks have policies of their own.
            has_run |=
                run.history.tasks().iter().any(|it| it.durable_id.is_none() && it.runs() > 0);
            if let Some(failure) = Failure::of(plan, run) {
                let replay = format!("`try_check({seed}..{})`", seed + 1);
                let failure = shrink::shrink(failure, |plan| Some(twice(&simulator, plan)));
                return Err(Box::new(failure.with_replay(replay)));
            }
        }
        assert!(has_run, "no task ran; if the policy looks for a label, give `Policies::label`");
        Ok(summary)
    }

    /// As [`try_check`](Self::try_check), on your own nodes, tasks and faults.
    ///
    /// The queue and steal policies replace those of every node. The mapping and failover policies
    /// become those of every executor that sets none itself, with one instance for each node.
    ///
    /// # Errors
    /// The first failure, shrunk.
    ///
    /// # Panics
    /// As [`Sim::try_run`], and if no task got to run.
    #[track_caller]
    pub fn try_check_on<F>(
        &self,
        mut sim: Sim,
        test: impl Fn(Node) -> F + 'static,
    ) -> Result<Summary, Box<Failure>>
    where
        F: Future<Output = Result<(), Box<dyn Error>>> + 'static,
    {
        (sim.policies, sim.runs_twice) = (self.bounded(), true);
        let summary = sim.try_run(test)?;
        assert!(summary.runs > 0, "no task ran: the test submits none, or the policy refuses all");
        Ok(summary)
    }
}

fn twice(simulator: &Simulator, plan: &FaultPlan) -> Run {
    let once = || {
        let run = panics::catch(|| simulator.run(plan)).expect("the engine catches panics");
        run.expect("a workload's plans suit every engine")
    };
    let Run { history, violation } = once();
    let violation = blame(&history).or(violation).or_else(|| history.difference(&once().history));
    Run { history, violation }
}

/// Each time that the core had to overrule a policy, with the task concerned.
pub(crate) fn policy_errors(
    history: &History,
) -> impl Iterator<Item = (Duration, Option<TaskId>, &Cause)> {
    history.entries.iter().filter_map(|(at, entry)| {
        let (task, cause) = match entry {
            Entry::Event(_, Event::AttemptFailed(id, cause)) => (Some(id.task()), cause),
            Entry::Event(_, Event::Resolved(task, Err(failed))) => (Some(*task), &failed.cause),
            Entry::Event(_, Event::StealingOff(cause) | Event::PolicyIgnored(cause)) => {
                (None, cause)
            }
            _ => return None,
        };
        matches!(cause, Cause::Policy { .. }).then_some((*at, task, cause))
    })
}

/// The clause that the first of those breaks.
pub(crate) fn blame(history: &History) -> Option<Violation> {
    let (at, task, cause @ Cause::Policy { policy, problem }) = policy_errors(history).next()?
    else {
        return None;
    };
    let (clause, message) = match problem {
        _ if problem.ends_with(ENDLESS) => ("gives-up", format!("{policy}: {ENDLESS}")),
        _ if problem.starts_with("popped") => ("loses-nothing", cause.to_string()),
        _ => ("picks-candidates", cause.to_string()),
    };
    Some(Violation { promise: clause.into(), message, at, task })
}
