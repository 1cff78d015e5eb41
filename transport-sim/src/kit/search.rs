//! Runs a test's seeds, and makes a report of the first that fails.

use super::findings::missed;
use super::long::{self, Ordinal};
use super::report::replay_command;
use super::runner::Runner;
use super::seeds::Mode;
use super::tally::Tally;
use super::{FaultSource, Summary};
use crate::failure::MARKS_ARE_HIT;
use crate::history::DETERMINISTIC;
use crate::watchdog::REAL_TIME;
use crate::{Failure, FaultPlan, History, Run, Violation, shrink};
use std::ops::Range;
use std::time::Duration;

/// How often a failure must come again. One that hangs on a coin's toss would often come once.
const REPEATS: usize = 5;

type Found<T> = Result<T, Box<Failure>>;

impl Runner {
    #[track_caller]
    pub(super) fn search(&self) -> Found<Summary> {
        let ordinal = Ordinal::next();
        if ordinal.is_helped_here() {
            long::help(|seed| {
                self.try_plan(self.plan(seed)).map_err(|it| it.violation.to_string())
            });
        }
        let tally = match Mode::from_env() {
            Ok(Mode::Ordinary) => self.sweep()?,
            Ok(Mode::Long { seeds, time }) => self.long_run(ordinal, seeds, time)?,
            Ok(Mode::Seed(seed)) => self.replay(self.plan(seed))?,
            Ok(Mode::Plan(plan)) => {
                plan.check_faults(self.sim.count()).unwrap_or_else(|error| panic!("{error}"));
                return Ok(self.replay(plan)?.summary);
            }
            Err(problem) => panic!("{problem}"),
        };
        self.all_struck(&tally).map(|()| tally.summary)
    }

    #[track_caller]
    pub(crate) fn seeds(&self) -> std::ops::RangeInclusive<u64> {
        match (&self.sim.seeds, &self.sim.faults) {
            (Some(seeds), _) => {
                assert!(!seeds.is_empty(), "the range of seeds is empty");
                seeds.start..=seeds.end - 1
            }
            (None, FaultSource::Planned(plan)) => plan.seed..=plan.seed,
            (None, FaultSource::Drawn(_)) => 0..=99,
        }
    }

    /// Runs a plan. For a contract check it does so twice, and the two must agree.
    fn judge(&self, plan: &FaultPlan) -> Run {
        let mut run = self.once(plan);
        if self.sim.runs_twice && run.violation.is_none() {
            run.violation = run.history.difference(&self.once(plan).history);
        }
        run
    }

    fn try_plan(&self, plan: FaultPlan) -> Found<Tally> {
        let run = self.judge(&plan);
        let tally = run.violation.is_none().then(|| self.tally(&plan, &run.history));
        tally.ok_or_else(|| Box::new(Failure::of(plan, run).expect("it has a violation")))
    }

    #[track_caller]
    fn sweep(&self) -> Found<Tally> {
        let mut tally = Tally::default();
        for seed in self.seeds() {
            tally.merge(self.try_plan(self.plan(seed)).map_err(|failure| self.explain(*failure))?);
        }
        Ok(tally)
    }

    /// One run and no more, so that whatever the test prints is of that run.
    fn replay(&self, plan: FaultPlan) -> Found<Tally> {
        let run = self.judge(&plan);
        if run.violation.is_some() {
            return Err(Box::new(Failure::of(plan, run).expect("it has a violation")));
        }
        println!("Seed {} passes.\n{}", plan.seed, run.history.short_story(None));
        Ok(self.tally(&plan, &run.history))
    }

    fn long_run(&self, ordinal: Ordinal, seeds: Range<u64>, time: Duration) -> Found<Tally> {
        let mut own = None;
        let run = |seed| self.try_plan(self.plan(seed)).map_err(|failure| own = Some(failure)).ok();
        let (tally, failed) = long::run(ordinal, (seeds, time), run);
        match (own, failed) {
            (Some(failure), _) => Err(self.explain(*failure)),
            (None, Some((seed, said))) => Err(self.confirm(seed, said.unwrap_or_default())),
            (None, None) => self.all_hit(&tally).map(|()| tally),
        }
    }

    /// Runs a seed again that has failed in a helper.
    fn confirm(&self, seed: u64, said: String) -> Box<Failure> {
        let plan = self.plan(seed);
        let mut run = self.judge(&plan);
        let has_failed = run.violation.is_some();
        run.violation = run.violation.or_else(|| run.history.difference(&self.once(&plan).history));
        let message = format!("the seed passes here, and failed in another process: {said}");
        run.violation.get_or_insert(unrepeatable(message, &run.history));
        let failure = Failure::of(plan, run).expect("it has a violation");
        if has_failed { self.explain(failure) } else { Box::new(failure) }
    }

    /// Shrinks a failure, unless it turns out not to repeat.
    fn explain(&self, failure: Failure) -> Box<Failure> {
        let replay = replay_command(failure.seed);
        Box::new(match failure.violation.promise.as_str() {
            DETERMINISTIC => failure,
            // Each further run would take as long.
            REAL_TIME => failure.with_replay(replay),
            _ if let Some(flaky) = self.flakiness(&failure) => flaky,
            _ => {
                let shrunk = shrink::shrink(failure, |plan| Some(self.once(plan)));
                self.flakiness(&shrunk).unwrap_or_else(|| shrunk.with_replay(replay))
            }
        })
    }

    /// Runs a failure's plan again. If that ends otherwise, returns where the runs parted.
    fn flakiness(&self, failure: &Failure) -> Option<Failure> {
        let is_alike = |it: &Violation| it.promise == failure.violation.promise;
        let mut runs = (0..REPEATS).map(|_| self.once(&failure.plan));
        let other = runs.find(|run| !run.violation.as_ref().is_some_and(is_alike))?;
        let same = "two runs of one plan had the same events, and ended differently. Look for \
                    state that outlives a run, such as a static, or for a check that reads the system";
        let parting = failure.history.difference(&other.history);
        let mut violation = parting.unwrap_or_else(|| unrepeatable(same.into(), &failure.history));
        violation.message +=
            &format!("\nThis failure came in only one of them: {}", failure.violation);
        violation.task = failure.violation.task;
        Some(Failure { violation, ..failure.clone() })
    }

    fn all_struck(&self, tally: &Tally) -> Found<()> {
        let never = tally.strikes.iter().position(|strikes| *strikes == 0);
        let Some(place) = never.filter(|_| !self.sim.allowed.missed_faults) else { return Ok(()) };
        let plan = self.plan(*self.seeds().start());
        let Run { history, .. } = self.once(&plan);
        let violation = missed(place, &plan.faults[place], &history);
        Err(Box::new(Failure { violation, seed: plan.seed, plan, history, replay: None }))
    }

    fn all_hit(&self, tally: &Tally) -> Found<()> {
        let (seeds, marks) = (tally.summary.seeds, self.sim.marks.iter().zip(&tally.marks));
        for ((name, _), hits) in marks.clone() {
            long::tell(format_args!("{hits} of them hit the mark {name:?}"));
        }
        let unhit = marks.filter(|(_, hits)| **hits == 0).map(|((name, _), _)| format!("{name:?}"));
        let unhit = unhit.collect::<Vec<_>>().join(", ");
        if unhit.is_empty() {
            return Ok(());
        }
        let (promise, message) =
            (MARKS_ARE_HIT.into(), format!("none of {seeds} seeds hit {unhit}"));
        let violation = Violation { promise, message, at: Duration::ZERO, task: None };
        let (plan, history) = (FaultPlan::new(), History::default());
        Err(Box::new(Failure { violation, seed: 0, plan, history, replay: None }))
    }
}

fn unrepeatable(message: String, history: &History) -> Violation {
    Violation { promise: DETERMINISTIC.into(), message, at: history.now, task: None }
}
