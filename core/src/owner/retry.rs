//! A task's failed attempts, and whether it gets another.

use super::spec::Recovery;
use super::task::Task;
use crate::effects::Effects;
use crate::ids::NodeId;
use crate::member::Member;
use crate::outcome::{Cause, FailedAttempt, Started};
use crate::policy::{Failure, Verdict};
use std::time::Duration;

/// How many failed attempts a task remembers.
const MAX_REMEMBERED: usize = 32;
/// The least wait after an attempt that never started. Such a failure may need no round trip, so a
/// policy that never gave up would otherwise keep the core from all its other work.
const MIN_DELAY: Duration = Duration::from_millis(1);

/// How often a task has failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RetryCounts {
    pub failures: u32,
    /// How many nodes were lost while they had one of its attempts.
    pub losses: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Failures {
    pub counts: RetryCounts,
    /// The latest, oldest first.
    pub attempts: Vec<FailedAttempt>,
    /// The nodes on which its forks have failed.
    pub blamed: Vec<NodeId>,
}

impl Failures {
    pub const NONE: Self = Self {
        counts: RetryCounts { failures: 0, losses: 0 },
        attempts: Vec::new(),
        blamed: Vec::new(),
    };

    pub fn add(&mut self, attempt: FailedAttempt) {
        if self.attempts.len() == MAX_REMEMBERED {
            self.attempts.remove(0);
        }
        self.attempts.push(attempt);
        self.counts.failures += 1;
    }

    pub fn blame(&mut self, node: NodeId) {
        if !self.blamed.contains(&node) && self.blamed.len() < MAX_REMEMBERED {
            self.blamed.push(node);
        }
    }

    /// A node for each failure that may be the node's fault. Where a fork has failed counts twice,
    /// as its root has then failed too, on a node that is likely sound.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let own = self.attempts.iter().filter(|it| !it.is_loss()).map(|it| it.node.id());
        own.chain(self.blamed.iter().flat_map(|node| [*node; 2]))
    }
}

/// A retry that has been granted.
pub(super) struct Retry {
    /// Where the policy wants it to run.
    pub node: Option<Member>,
    /// It may go elsewhere even so.
    pub may_move: bool,
    pub delay: Duration,
    /// Another would follow if this one lost its node.
    pub has_spare: bool,
}

/// Whether a task has a failover policy that is to be asked.
pub(super) fn may_retry(task: &Task) -> bool {
    task.options.failover.is_some() && task.spec().recovery == Recovery::Policy
}

/// Asks a task's failover policy about its latest failure. `error` is the task's own, if any.
///
/// # Errors
/// If the policy panics, or names a node that is no candidate.
pub(super) fn decide(
    task: &Task,
    error: &[u8],
    candidates: &[Member],
    fx: &mut Effects,
) -> Result<Option<Retry>, Cause> {
    let Failures { counts, attempts, .. } = &task.history().failures;
    let (Some(policy), Some(latest)) = (&task.options.failover, attempts.last()) else {
        return Ok(None);
    };
    let (failures, now, rng) = (counts.failures, fx.now, &mut fx.rng);
    let mut cx =
        Failure { task: task.as_view(), latest, attempts, failures, error, candidates, now, rng };
    let verdict = policy.ask(|policy| policy.on_failure(&mut cx))?;
    match verdict.node() {
        Some(node) if !candidates.contains(node) => Err(policy.named_a_stranger(node)),
        Some(_) | None => Ok(granted(&verdict, latest.started)),
    }
}

fn granted(verdict: &Verdict, started: Started) -> Option<Retry> {
    let is_at_once = verdict.delay().is_zero() && started != Started::No;
    let delay = if is_at_once { Duration::ZERO } else { verdict.delay().max(MIN_DELAY) };
    verdict.is_retry().then(|| Retry {
        node: verdict.node().cloned(),
        may_move: verdict.may_move,
        delay,
        has_spare: verdict.retries_left > 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::member::Profile;

    #[test]
    fn a_retry_waits_a_moment_only_after_an_attempt_that_never_started() {
        let delay = |verdict, started| granted(&verdict, started).map(|retry| retry.delay);
        assert_eq!(delay(Verdict::retry(), Started::Maybe), Some(Duration::ZERO));
        assert_eq!(delay(Verdict::retry(), Started::No), Some(MIN_DELAY));
        assert_eq!(delay(Verdict::retry().after(9 * MIN_DELAY), Started::No), Some(9 * MIN_DELAY));
        assert_eq!(delay(Verdict::give_up(), Started::Yes), None);
    }

    #[test]
    fn all_failures_are_counted_and_the_latest_remembered() {
        let (mut failures, node) = (Failures::NONE, Member::unlinked(Profile::default()));
        for number in 1..=40 {
            let (node, cause) = (node.clone(), Cause::Task);
            failures.add(FailedAttempt { number, node, cause, started: Started::Yes });
        }
        assert_eq!(failures.counts.failures, 40);
        assert!(failures.attempts.iter().map(FailedAttempt::number).eq(9..=40));
    }
}
