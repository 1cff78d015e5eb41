//! A mapping that learns how quick each node is.

use crate::mapping::{COMPARED, is_settled};
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane_core::policy::{AttemptOutcome, AttemptView, MappingPolicy, Placement, Selection};
use tasklane_core::{Member, NodeId, Time};

/// The weight of the latest attempt in a node's average.
const WEIGHT: f64 = 0.3;
/// An average is out of date when it has had no news for this many times itself. So the trials of a
/// slow node keep one of its slots busy for about a twentieth of the time.
const FRESH_FOR: f64 = 20.0;
const MIN_FRESH: Duration = Duration::from_millis(100);
/// What is known of a node that gets no tasks, or is gone, is dropped after this long.
const KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
struct Average {
    seconds: f64,
    /// When an attempt was last sent there or ended there.
    touched: Time,
}

impl Average {
    fn is_fresh(self, now: Time) -> bool {
        let age = now.since(self.touched);
        age < MIN_FRESH || age.as_secs_f64() < FRESH_FOR * self.seconds
    }
}

/// The node on which the task is likely to end soonest, of those that have room.
///
/// For each node and type of task it keeps a moving average of the time from sending an attempt to
/// its result, and it allows for what already waits there. A failure counts as slow, however quickly
/// it came. A node without a recent average gets one task as a trial. Under full load every node has
/// work, as with [`LeastLoaded`](crate::LeastLoaded).
///
/// It learns from the tasks of the executor that it is set on, so keep that executor.
#[derive(Clone, Debug, Default)]
pub struct LatencyAware {
    averages: BTreeMap<(NodeId, &'static str), Average>,
    next_sweep: Time,
}

impl LatencyAware {
    /// One that knows nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// In seconds. A node that is due for a trial gives zero while it is idle, and the most while
    /// nothing at all is known of it.
    fn expected(&self, cx: &Placement<'_>, node: &Member) -> f64 {
        let load = cx.load(node);
        match self.averages.get(&(node.id(), cx.task().name())) {
            Some(average) if average.is_fresh(cx.now()) || load.attempts() > 0 => {
                average.seconds * load.per_slot().max(1.0)
            }
            None if load.attempts() > 0 => f64::MAX,
            Some(_) | None => 0.0,
        }
    }
}

impl MappingPolicy for LatencyAware {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        if is_settled(cx) {
            return Selection::accept();
        }
        let (all, suggested) = (cx.candidates(), cx.suggested());
        let compared = (0..all.len().min(COMPARED))
            .filter_map(|nth| if all.len() > COMPARED { cx.rng().pick(all) } else { all.get(nth) });
        let compared: Vec<_> = [suggested].into_iter().chain(compared).collect();
        let roomy = compared.into_iter().filter(|node| cx.load(node).has_room());
        let costs = roomy.map(|node| (self.expected(cx, node), cx.load(node).per_slot(), node));
        costs.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|it| it.2).into()
    }

    fn on_placed(&mut self, attempt: AttemptView<'_>) {
        let now = attempt.now();
        if let Some(average) = self.averages.get_mut(&(attempt.node().id(), attempt.task().name()))
        {
            average.touched = now;
        }
        if now >= self.next_sweep {
            self.averages.retain(|_, average| now.since(average.touched) < KEPT_FOR);
            self.next_sweep = now + KEPT_FOR;
        }
    }

    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        let (name, took) = (attempt.task().name(), attempt.duration().as_secs_f64());
        let key = (attempt.node().id(), name);
        let before = self.averages.get(&key).map(|average| average.seconds);
        let sample = match outcome {
            AttemptOutcome::Succeeded => took,
            AttemptOutcome::Failed(_) => {
                let others = self.averages.iter().filter(|(it, _)| it.1 == name && **it != key);
                let quickest = others.map(|(_, average)| average.seconds).reduce(f64::min);
                took.max(4.0 * quickest.unwrap_or(took))
            }
            // It would have taken at least this long.
            AttemptOutcome::Stopped if before < Some(took) => took,
            _ => return,
        };
        let seconds = before.map_or(sample, |before| before + WEIGHT * (sample - before));
        self.averages.insert(key, Average { seconds, touched: attempt.now() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tasklane_core::Cause;
    use tasklane_core::internals::Fixture;
    use tasklane_core::policy::Reason;

    /// Two nodes, each of which has had one attempt end so, after so many milliseconds.
    fn taught(ends: [(u64, AttemptOutcome); 2]) -> (Fixture, LatencyAware) {
        let (mut fixture, mut policy) = (Fixture::new(2, |_, _| {}), LatencyAware::new());
        for (node, (millis, outcome)) in ends.into_iter().enumerate() {
            fixture.with_attempt(node, Duration::from_millis(millis), |it| {
                policy.on_ended(it, outcome)
            });
        }
        (fixture, policy)
    }

    #[test]
    fn the_quick_node_is_chosen_until_it_is_full_and_the_slow_one_gets_a_trial_in_time() {
        let (mut fixture, mut policy) =
            taught([(500, AttemptOutcome::Succeeded), (100, AttemptOutcome::Succeeded)]);
        let mut chosen = |fixture: &mut Fixture, attempts| {
            fixture.attempts[1] = attempts;
            fixture.select(&mut policy, Reason::First, 0).unwrap()
        };
        assert_eq!([0, 1, 2].map(|attempts| chosen(&mut fixture, attempts)), [1, 1, 0]);
        fixture.now = fixture.now + Duration::from_secs(10);
        assert_eq!(chosen(&mut fixture, 1), 0);
    }

    #[test]
    fn a_node_that_fails_at_once_does_not_pass_for_quick() {
        let (mut fixture, mut policy) =
            taught([(100, AttemptOutcome::Succeeded), (1, AttemptOutcome::Failed(&Cause::Task))]);
        assert_eq!(fixture.select(&mut policy, Reason::First, 1), Some(0));
    }
}
