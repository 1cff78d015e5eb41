//! A broken promise, with all that is needed to understand and replay it.

use crate::{FaultPlan, History, Run, Violation};
use std::fmt;

/// The one failure that is of all seeds together, and so has no run to tell of.
pub(crate) const MARKS_ARE_HIT: &str = "marks-are-hit";

/// A run that broke a promise or a check. Its [`Display`](fmt::Display) is the whole report.
#[derive(Clone)]
pub struct Failure {
    pub(crate) violation: Violation,
    pub(crate) seed: u64,
    pub(crate) plan: FaultPlan,
    pub(crate) history: History,
    pub(crate) replay: Option<String>,
}

impl Failure {
    /// The failure of a run of `plan`, if it has one, with the plan as it is.
    pub fn of(plan: FaultPlan, run: Run) -> Option<Self> {
        Some(Self {
            violation: run.violation?,
            seed: plan.seed,
            plan,
            history: run.history,
            replay: None,
        })
    }

    /// Puts in the report how to replay it.
    #[must_use]
    #[doc(hidden)]
    pub fn with_replay(self, command: impl Into<String>) -> Self {
        Self { replay: Some(command.into()), ..self }
    }

    /// What was broken.
    pub fn violation(&self) -> &Violation {
        &self.violation
    }

    /// The seed that found it. The shrunk plan may have another.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The smallest plan found that breaks the same promise.
    pub fn plan(&self) -> &FaultPlan {
        &self.plan
    }

    /// What happened under that plan.
    pub fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn has_story(&self) -> bool {
        self.violation.promise != MARKS_ARE_HIT
    }

    /// That history as a page; see [`History::timeline`].
    pub fn timeline(&self) -> String {
        self.history.timeline(Some(&self.violation))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.has_story() {
            return write!(f, "{MARKS_ARE_HIT} is broken: {}", self.violation.message);
        }
        writeln!(f, "{}\n\nseed: {}", self.violation, self.seed)?;
        if let Some(command) = &self.replay {
            writeln!(f, "replay: {command}")?;
        }
        writeln!(f, "\nThe plan (faults: {}):", self.plan.faults.len())?;
        if self.plan.seed != self.seed {
            writeln!(
                f,
                "    # Shrinking chose this plan's own seed, which only decides its races."
            )?;
        }
        self.plan.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
        let story = self.history.short_story(self.violation.task);
        match self.violation.task {
            Some(task) => writeln!(f, "\nThe story of {}:", self.history.task_name(task))?,
            None if story.is_empty() => {}
            None => writeln!(f, "\nThe story of the run:")?,
        }
        f.write_str(&story)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
