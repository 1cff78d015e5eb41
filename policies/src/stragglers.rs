//! Second attempts at tasks that take much longer than their like.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use tasklane_core::policy::{AttemptOutcome, AttemptView, FailoverPolicy, Failure, Verdict};

/// How many of the latest successes the median is taken from, and how many it needs.
const WINDOW: usize = 64;
const MIN_SAMPLES: usize = 5;
/// A straggler has run this many times the median, and at least this long.
const FACTOR: u32 = 3;
const MIN_RUN: Duration = Duration::from_millis(50);

/// Gives a straggler a second attempt on another node, while its first runs on. The first value
/// wins, and the other attempt is stopped. Failures are left to another policy.
///
/// **Use it only for tasks that are safe to repeat, even at the same time.** The attempt whose
/// value counts may be the one with the lower fencing token.
///
/// A task gets one second attempt at most, and only in a free slot. If one of the two fails, the
/// other goes on, and the failure counts against the task's retries.
#[derive(Clone, Debug)]
pub struct SecondAttempt<P> {
    inner: P,
    fixed: Option<Duration>,
    /// For each type of task, oldest first.
    run_times: BTreeMap<&'static str, VecDeque<Duration>>,
}

impl<P: FailoverPolicy> SecondAttempt<P> {
    /// A straggler has run three times as long as the median of the last 64 successes of its type,
    /// and for at least 50 ms. There is none until five have succeeded.
    ///
    /// It learns from the tasks of the executor that it is set on, so keep that executor.
    pub fn new(inner: P) -> Self {
        Self { inner, fixed: None, run_times: BTreeMap::new() }
    }

    /// A straggler has run for `limit`, whatever other tasks take.
    #[must_use]
    pub fn after(self, limit: Duration) -> Self {
        Self { fixed: Some(limit), ..self }
    }

    fn median(&self, name: &str) -> Option<Duration> {
        let times = self.run_times.get(name).filter(|times| times.len() >= MIN_SAMPLES)?;
        Some(*Vec::from(times.clone()).select_nth_unstable(times.len() / 2).1)
    }
}

impl<P: FailoverPolicy> FailoverPolicy for SecondAttempt<P> {
    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
        self.inner.on_failure(cx)
    }

    fn second_attempt_after(&mut self, attempt: AttemptView<'_>) -> Option<Duration> {
        // Without a median, this names a time that has not come, so as to be asked again.
        let learnt = || match self.median(attempt.task().name()) {
            Some(median) => MIN_RUN.max(median * FACTOR),
            None => MIN_RUN + attempt.run_time().unwrap_or_default().mul_f64(1.25),
        };
        Some(self.fixed.unwrap_or_else(learnt))
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        if outcome == AttemptOutcome::Succeeded && self.fixed.is_none() {
            let times = self.run_times.entry(attempt.task().name()).or_default();
            if times.len() == WINDOW {
                times.pop_front();
            }
            times.push_back(attempt.run_time().unwrap_or_default());
        }
        if self.inner.wants_feedback() {
            self.inner.on_ended(attempt, outcome);
        }
    }
}

#[test]
fn a_straggler_is_judged_by_the_median_once_there_is_one() {
    let mut fixture = tasklane_core::internals::Fixture::new(1, |_, _| {});
    let (mut policy, secs) = (SecondAttempt::new(crate::Never), Duration::from_secs);
    let limits = [1, 90, 2, 2, 3].map(|took| {
        fixture.with_attempt(0, secs(took), |it| policy.on_ended(it, AttemptOutcome::Succeeded));
        fixture.with_attempt(0, secs(100), |it| policy.second_attempt_after(it)).unwrap()
    });
    assert!(limits[..4].iter().all(|limit| *limit > secs(100)));
    assert_eq!(limits[4], secs(6));
}
