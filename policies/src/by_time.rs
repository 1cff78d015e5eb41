//! Queues that go by the clock: by when a task is due, or by how long it has waited.

use std::cmp::Reverse;
use std::time::Duration;
use tasklane_core::Time;
use tasklane_core::policy::{BacklogOrder, Ordered, Position, QueuePolicy, Turn, Waiting};

const STEP_BITS: u32 = 20;

/// Priority and depth, deadline, and arrival.
type DueRank = (Reverse<(i32, u16)>, i64, u64);

fn nanos(time: Duration) -> i64 {
    time.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// The task whose `timeout` ends soonest, and those without one last. That holds among tasks of one
/// priority and depth: a higher priority still goes first, and children before new roots. Children,
/// forks and the steps of a job wait under the deadline of the task that they work for.
///
/// It orders its node's backlog too, so set it on owners as well as on workers.
#[derive(Clone, Debug, Default)]
pub struct EarliestDeadline {
    waiting: Ordered<DueRank, Waiting>,
}

impl EarliestDeadline {
    /// An empty queue.
    pub fn new() -> Self {
        Self::default()
    }

    fn due(attempt: &Waiting) -> i64 {
        nanos(attempt.deadline().unwrap_or(Time::NEVER).elapsed())
    }

    fn rank(attempt: &Waiting) -> DueRank {
        (Reverse((attempt.priority(), attempt.depth())), Self::due(attempt), attempt.arrival())
    }
}

impl QueuePolicy for EarliestDeadline {
    fn push(&mut self, attempt: Waiting) {
        self.waiting.insert(Self::rank(&attempt), attempt);
    }

    fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
        self.waiting.pop_first()
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.waiting.remove(&Self::rank(attempt));
    }

    fn can_look_ahead(&self) -> bool {
        true
    }

    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        Self::rank(newcomer) < Self::rank(popped)
    }

    fn backlog_order(&self) -> Option<Box<dyn BacklogOrder>> {
        Some(Box::new(|task: &Waiting| Position::new(Self::due(task))))
    }
}

/// The highest priority first, where a task gains one level for each step of time since its
/// submission. So a flood of urgent tasks delays the others, but cannot starve them. Children go
/// before new roots, whatever their priority.
///
/// It orders its node's backlog too, so set it on owners as well as on workers.
#[derive(Clone, Debug)]
pub struct Ageing {
    step: Duration,
    waiting: Ordered<(Reverse<u16>, i64, u64), Waiting>,
}

impl Ageing {
    /// An empty queue, in which waiting for `step` is worth one level of priority.
    pub fn every(step: Duration) -> Self {
        Self { step, waiting: Ordered::default() }
    }

    /// When a task of priority 0 must have been submitted to be its equal. All tasks age alike, so
    /// their order never changes. It counts in small parts of a step, so that every priority fits.
    fn seniority(step: Duration, attempt: &Waiting) -> i64 {
        let submitted = nanos(attempt.since().elapsed()) - nanos(attempt.age_on_arrival());
        let steps = (i128::from(submitted) << STEP_BITS) / i128::from(nanos(step).max(1));
        let seniority = steps - (i128::from(attempt.priority()) << STEP_BITS);
        seniority.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    fn rank(&self, attempt: &Waiting) -> (Reverse<u16>, i64, u64) {
        (Reverse(attempt.depth()), Self::seniority(self.step, attempt), attempt.arrival())
    }
}

impl QueuePolicy for Ageing {
    fn push(&mut self, attempt: Waiting) {
        self.waiting.insert(self.rank(&attempt), attempt);
    }

    fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
        self.waiting.pop_first()
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.waiting.remove(&self.rank(attempt));
    }

    fn can_look_ahead(&self) -> bool {
        true
    }

    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        self.rank(newcomer) < self.rank(popped)
    }

    fn backlog_order(&self) -> Option<Box<dyn BacklogOrder>> {
        let step = self.step;
        let position =
            move |it: &Waiting| Position::new(Self::seniority(step, it)).ignoring_priority();
        Some(Box::new(position))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tasklane_core::internals::Fixture;

    /// Each attempt is a priority, with its age and its time left in seconds. All arrive at 100 s.
    /// Returns the order of their starts, which must be that of the backlog too.
    fn starts(mut policy: impl QueuePolicy, attempts: &[(i32, u64, Option<u64>)]) -> Vec<u64> {
        let (secs, since) = (Duration::from_secs, Time::ZERO + Duration::from_secs(100));
        let mut attempts: Vec<_> = (0..)
            .zip(attempts)
            .map(|(arrival, &(priority, age, left))| {
                let deadline = left.map_or(Time::NEVER, |left| since + secs(left));
                Fixture::timed(Fixture::waiting(arrival, 0, priority), since, secs(age), deadline)
            })
            .collect();
        attempts.iter().for_each(|attempt| policy.push(*attempt));
        let mut fixture = Fixture::new(1, |_, _| {});
        let popped: Vec<_> = std::iter::from_fn(|| fixture.pop(&mut policy)).collect();
        let mut order = policy.backlog_order().unwrap();
        attempts.sort_by_cached_key(|it| {
            let position = order.position(it);
            (Reverse(position.weigh(it.priority())), position.number())
        });
        assert_eq!(attempts, popped);
        popped.iter().map(Waiting::arrival).collect()
    }

    #[test]
    fn the_earliest_deadline_goes_first_among_equal_priorities() {
        let attempts = [(0, 0, None), (0, 0, Some(9)), (0, 0, Some(2)), (1, 0, None)];
        assert_eq!(starts(EarliestDeadline::new(), &attempts), [3, 2, 1, 0]);
    }

    #[test]
    fn each_step_of_age_is_worth_one_level() {
        let attempts =
            [(0, 0, None), (2, 0, None), (0, 15, None), (0, 25, None), (i32::MIN, 500, None)];
        assert_eq!(starts(Ageing::every(Duration::from_secs(10)), &attempts), [3, 1, 2, 0, 4]);
    }

    #[test]
    fn the_greatest_priorities_keep_their_order_under_a_long_step() {
        let attempts = [i32::MIN, i32::MIN + 1, i32::MAX - 1, i32::MAX].map(|it| (it, 0, None));
        assert_eq!(starts(Ageing::every(Duration::from_secs(86_400)), &attempts), [3, 2, 1, 0]);
    }
}
