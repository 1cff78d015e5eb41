//! Workers that fail tasks which others finish, and how much of such work they still get.
//!
//! A worker that fails at once always looks the least loaded. So one that has failed several tasks
//! of a type is on *probation* for that type, and *rests* after each attempt that it is sent: it
//! gets no other while a sound worker could take that. The rest ends when the others have ended
//! their share of attempts, when it succeeds, or after a wait that doubles each time.

use crate::ids::LinkId;
use crate::time::Time;
use std::collections::BTreeMap;
use std::time::Duration;

/// A failure adds one to the score, and a success halves it.
const ON_PROBATION: u8 = 3;
const MAX_SCORE: u8 = 8;
const FIRST_REST: Duration = Duration::from_millis(10);
/// In failure timeouts: the longest rest, and how long a failure is held against a worker.
const LONGEST_REST: u32 = 12;
const REMEMBERED: u32 = 24;

/// The address of a task type's `Kind`, and a worker.
pub(super) type Pair = (usize, LinkId);

struct Record {
    score: u8,
    failed_at: Time,
    slots: i64,
    /// An attempt here costs the others' slots, and one that ends elsewhere earns its own.
    balance: i64,
    rests_until: Option<Time>,
    next_rest: Duration,
}

/// Only pairs with a score have a record.
#[derive(Default)]
pub(super) struct Probation {
    records: BTreeMap<Pair, Record>,
    /// Some worker has begun or ceased to rest, or to be sound.
    has_changed: bool,
}

impl Probation {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn is_sound(&self, pair: Pair) -> bool {
        self.records.get(&pair).is_none_or(|record| record.score < ON_PROBATION)
    }

    pub fn is_resting(&self, pair: Pair) -> bool {
        self.records.get(&pair).is_some_and(|record| record.rests_until.is_some())
    }

    #[inline]
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn failed(&mut self, pair: Pair, slots: usize, now: Time) {
        let record = self.records.entry(pair).or_insert(Record {
            score: 0,
            failed_at: now,
            slots: slots as i64,
            balance: 0,
            rests_until: None,
            next_rest: FIRST_REST,
        });
        record.score = MAX_SCORE.min(record.score + 1);
        record.failed_at = now;
        self.has_changed |= record.score == ON_PROBATION;
        self.pay_others(pair);
    }

    pub fn succeeded(&mut self, pair: Pair) {
        self.lower_score(pair, |score| score / 2);
        self.pay_others(pair);
    }

    /// A task that failed on this worker has failed on another too, so the fault was the task's.
    pub fn excuse(&mut self, pair: Pair) {
        self.lower_score(pair, |score| score - 1);
    }

    fn lower_score(&mut self, pair: Pair, lower: impl Fn(u8) -> u8) {
        let Some(record) = self.records.get_mut(&pair) else { return };
        self.has_changed |= record.score >= ON_PROBATION;
        record.score = lower(record.score);
        (record.balance, record.rests_until, record.next_rest) = (0, None, FIRST_REST);
        if record.score == 0 {
            self.records.remove(&pair);
        }
    }

    /// An attempt has ended on this worker.
    pub fn pay_others(&mut self, (kind, link): Pair) {
        let of_kind = self.records.range_mut((kind, LinkId::LOCAL)..);
        for (pair, record) in of_kind.take_while(|(pair, _)| pair.0 == kind) {
            if pair.1 != link {
                record.balance = record.slots.min(record.balance + record.slots);
                self.has_changed |= record.rests_until.take_if(|_| record.balance >= 0).is_some();
            }
        }
    }

    /// A worker on probation has been sent an attempt. Returns whether it now rests.
    pub fn sent(&mut self, pair: Pair, other_slots: usize, now: Time, timeout: Duration) -> bool {
        let Some(record) = self.records.get_mut(&pair) else { return false };
        if now.since(record.failed_at) > REMEMBERED * timeout {
            self.lower_score(pair, |_| 0);
            return false;
        }
        record.balance = record.balance.max(0) - other_slots as i64;
        let begins = record.balance < 0 && record.rests_until.is_none();
        if begins {
            record.rests_until = Some(now + record.next_rest.min(LONGEST_REST * timeout));
            self.has_changed = true;
        }
        begins
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.records.values().filter_map(|record| record.rests_until).min().unwrap_or(Time::NEVER)
    }

    /// Ends the rests that have run out, and returns whether there were any.
    pub fn tick(&mut self, now: Time) -> bool {
        for record in self.records.values_mut() {
            if record.rests_until.take_if(|until| *until <= now).is_some() {
                record.next_rest = record.next_rest.saturating_mul(2);
                self.has_changed = true;
            }
        }
        self.has_changed
    }

    pub fn down(&mut self, link: LinkId) {
        self.records.retain(|(_, of), _| *of != link);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(5);
    const SICK: Pair = (1, LinkId::LOCAL);

    fn other() -> Pair {
        (1, LinkId::new(1, 1))
    }

    /// A worker of 2 slots beside 8 others, which has just been sent an attempt.
    fn resting() -> Probation {
        let mut probation = Probation::default();
        (0..MAX_SCORE).for_each(|_| probation.failed(SICK, 2, Time::ZERO));
        assert!(probation.sent(SICK, 8, Time::ZERO, TIMEOUT));
        probation
    }

    #[test]
    fn a_worker_rests_until_the_others_have_ended_their_share() {
        let mut probation = resting();
        let rests = [(); 4].map(|()| (probation.succeeded(other()), probation.is_resting(SICK)).1);
        assert_eq!(rests, [true, true, true, false]);
        assert!(probation.is_sound((2, SICK.1)), "it is on probation for one type");
    }

    #[test]
    fn two_successes_end_the_longest_probation() {
        let mut probation = resting();
        probation.succeeded(SICK);
        assert!(!probation.is_resting(SICK) && !probation.is_sound(SICK));
        probation.succeeded(SICK);
        assert!(probation.is_sound(SICK));
    }

    #[test]
    fn rests_that_nobody_ends_double_up_to_a_limit() {
        let (mut probation, mut now) = (resting(), Time::ZERO);
        let rests = [(); 16].map(|()| {
            let rest = probation.next_deadline().since(now);
            now = now + rest;
            assert!(probation.tick(now));
            probation.failed(SICK, 2, now);
            probation.sent(SICK, 8, now, TIMEOUT);
            rest
        });
        assert_eq!([rests[0], rests[3], rests[15]], [FIRST_REST, 8 * FIRST_REST, 12 * TIMEOUT]);
    }
}
