//! When failed tasks are tried again.

use std::time::Duration;
use tasklane_core::policy::{AttemptOutcome, AttemptView, FailoverPolicy, Failure, Verdict};
use tasklane_core::{Cause, Member};

/// No retries, so a task's body starts at most once. The default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Never;

impl FailoverPolicy for Never {
    fn on_failure(&mut self, _: &mut Failure<'_>) -> Verdict {
        Verdict::give_up()
    }

    fn wants_feedback(&self) -> bool {
        false
    }
}

/// Retries when the cluster failed the task, wherever the mapping policy says: after a node was
/// lost or left, an attempt timed out, a task or result could not be delivered, or a
/// job's map output or spill file was lost.
///
/// A task's own errors and panics go straight to the caller.
#[derive(Clone, Copy, Debug)]
pub struct Remap {
    retries: u32,
}

impl Remap {
    /// Up to this many retries, so one more attempt than that.
    pub fn times(retries: u32) -> Self {
        Self { retries }
    }
}

impl FailoverPolicy for Remap {
    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
        let is_ours = matches!(
            cx.cause(),
            Cause::NodeLost(_)
                | Cause::NodeLeft(_)
                | Cause::AttemptTimedOut
                | Cause::OutputLost(_)
                | Cause::InputLost(_)
                | Cause::Spill(_)
                | Cause::Undecodable(_)
                | Cause::TooLarge { .. }
        );
        let left = self.retries.checked_sub(cx.failures()).filter(|_| is_ours);
        left.map_or(Verdict::give_up(), |left| Verdict::retry().with_retries_left(left))
    }

    fn wants_feedback(&self) -> bool {
        false
    }
}

/// Retries after any failure, the task's own errors and panics included, on a random node. Nodes
/// that it has not tried come first, and keys are disregarded. A retry that waits long for its
/// node moves to an idle one.
#[derive(Clone, Copy, Debug)]
pub struct RandomNode {
    retries: u32,
}

impl RandomNode {
    /// Up to this many retries, so one more attempt than that.
    pub fn times(retries: u32) -> Self {
        Self { retries }
    }
}

impl FailoverPolicy for RandomNode {
    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
        let Some(left) = self.retries.checked_sub(cx.failures()) else { return Verdict::give_up() };
        let tries = |node: &Member| cx.attempts().iter().filter(|it| it.node() == node).count();
        let fewest = cx.candidates().iter().map(tries).min();
        let fresh: Vec<_> = cx.candidates().iter().filter(|it| Some(tries(it)) == fewest).collect();
        cx.rng()
            .pick(&fresh)
            .map_or(Verdict::retry(), |node| Verdict::retry().preferring(node))
            .with_retries_left(left)
    }

    fn wants_feedback(&self) -> bool {
        false
    }
}

/// Waits before each retry that another policy grants: twice as long each time, up to a cap, less
/// a random part of up to half so that tasks that failed together do not return together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff<P> {
    inner: P,
    first: Duration,
    cap: Duration,
}

impl<P: FailoverPolicy> Backoff<P> {
    /// Delays the retries of `inner`, from `first` up to 30 seconds.
    pub fn new(inner: P, first: Duration) -> Self {
        Self { inner, first, cap: first.max(Duration::from_secs(30)) }
    }

    /// Sets the longest wait.
    #[must_use]
    pub fn up_to(self, cap: Duration) -> Self {
        Self { cap, ..self }
    }
}

impl<P: FailoverPolicy> FailoverPolicy for Backoff<P> {
    fn on_failure(&mut self, cx: &mut Failure<'_>) -> Verdict {
        let verdict = self.inner.on_failure(cx);
        let full = self.first.saturating_mul(2u32.saturating_pow(cx.failures() - 1)).min(self.cap);
        let delay = cx.rng().between(full / 2, full).max(verdict.delay());
        verdict.after(delay)
    }

    fn second_attempt_after(&mut self, attempt: AttemptView<'_>) -> Option<Duration> {
        self.inner.second_attempt_after(attempt)
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        self.inner.on_ended(attempt, outcome);
    }

    fn wants_feedback(&self) -> bool {
        self.inner.wants_feedback()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tasklane_core::internals::Fixture;

    #[test]
    fn never_gives_up_at_the_first_failure() {
        assert!(
            !Fixture::new(1, |_, _| {}).fail(&mut Never, Cause::AttemptTimedOut, &[0]).is_retry()
        );
    }

    #[test]
    fn remap_retries_only_the_clusters_failures_and_only_so_often() {
        let mut fixture = Fixture::new(2, |_, _| {});
        let lost = Cause::NodeLost(fixture.nodes[1].clone());
        let mut retries =
            |cause, on: &[usize]| fixture.fail(&mut Remap::times(2), cause, on).is_retry();
        assert!(retries(lost.clone(), &[1, 1]));
        assert!(!retries(lost, &[1, 1, 1]));
        assert!(!retries(Cause::Task, &[1]));
        assert!(!retries(Cause::Panicked("boom".into()), &[1]));
    }

    #[test]
    fn random_node_retries_on_a_node_that_has_failed_least() {
        let (mut fixture, mut policy) = (Fixture::new(3, |_, _| {}), RandomNode::times(5));
        for (failed, next) in [(&[0, 2][..], "n1"), (&[0, 1, 2, 1, 2], "n0")].repeat(10) {
            assert_eq!(fixture.fail(&mut policy, Cause::Task, failed).node().unwrap().name(), next);
        }
        assert!(!fixture.fail(&mut policy, Cause::Task, &[0; 6]).is_retry());
    }

    #[test]
    fn backoff_doubles_up_to_its_cap_and_grants_no_retry_of_its_own() {
        let mut fixture = Fixture::new(1, |_, _| {});
        let seconds = Duration::from_secs;
        let mut policy = Backoff::new(RandomNode::times(99), seconds(2)).up_to(seconds(10));
        for (failures, full) in [(1, 2), (2, 4), (3, 8), (4, 10), (99, 10)].repeat(10) {
            let delay = fixture.fail(&mut policy, Cause::Task, &vec![0; failures]).delay();
            assert!((seconds(full / 2)..=seconds(full)).contains(&delay), "{failures}: {delay:?}");
        }
        assert!(!fixture.fail(&mut policy, Cause::Task, &[0; 100]).is_retry());
    }
}
