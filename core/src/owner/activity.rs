//! What an owner's tasks have lately done, in numbers: for each second, and for the driver's metrics.

use crate::operator::Second;
use crate::task::Kind;
use crate::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

const MAX_SECONDS: u64 = 300;

/// Measurements, each with how often in a row it was taken.
#[derive(Debug, Default)]
pub struct Samples {
    /// How long tasks waited for their first start.
    pub waits: Vec<(&'static Kind, Duration, usize)>,
    /// How tasks ended: `ok`, or the name of the cause.
    pub outcomes: Vec<(&'static Kind, &'static str, usize)>,
}

#[inline]
fn add<T: PartialEq>(
    samples: &mut Vec<(&'static Kind, T, usize)>,
    kind: &'static Kind,
    value: T,
    count: usize,
) {
    match samples.last_mut() {
        Some(last) if std::ptr::eq(last.0, kind) && last.1 == value => last.2 += count,
        _ => samples.push((kind, value, count)),
    }
}

#[derive(Default)]
pub(super) struct Activity {
    present: Second,
    /// When the present second ends.
    ends: Time,
    /// The earlier ones, each with the time at which it ended.
    past: VecDeque<(Time, Second)>,
    /// Only a driver that empties them has them.
    pub samples: Option<Samples>,
}

impl Activity {
    #[inline]
    fn second(&mut self, now: Time) -> &mut Second {
        if now >= self.ends {
            self.begin_second(now);
        }
        &mut self.present
    }

    #[cold]
    fn begin_second(&mut self, now: Time) {
        if self.past.len() as u64 == MAX_SECONDS {
            self.past.pop_front();
        }
        self.past.push_back((self.ends, std::mem::take(&mut self.present)));
        self.ends = Time::ZERO + Duration::from_secs(now.elapsed().as_secs() + 1);
    }

    #[inline]
    pub fn started(&mut self, kind: &'static Kind, count: usize, waited: Duration, now: Time) {
        let second = self.second(now);
        second.started += count as u64;
        let micros = waited.as_secs() * 1_000_000 + u64::from(waited.subsec_micros());
        second.waited_us = second.waited_us.saturating_add(micros.saturating_mul(count as u64));
        if let Some(samples) = &mut self.samples {
            add(&mut samples.waits, kind, waited, count);
        }
    }

    #[inline]
    pub fn succeeded(&mut self, kind: &'static Kind, count: usize, now: Time) {
        self.second(now).succeeded += count as u64;
        self.sample(kind, "ok", count);
    }

    pub fn failed(&mut self, kind: &'static Kind, cause: &'static str, count: u64, now: Time) {
        self.second(now).failed += count;
        self.sample(kind, cause, count as usize);
    }

    #[inline]
    pub fn sample(&mut self, kind: &'static Kind, outcome: &'static str, count: usize) {
        if let Some(samples) = &mut self.samples {
            add(&mut samples.outcomes, kind, outcome, count);
        }
    }

    pub fn seconds(&self, now: Time) -> Vec<Second> {
        let aged = |(ends, second): (Time, Second)| {
            let ago = (now.elapsed().as_secs() + 1).saturating_sub(ends.elapsed().as_secs());
            (ago <= MAX_SECONDS && second != Second::default())
                .then_some(Second { ago: ago as u32, ..second })
        };
        self.past.iter().copied().chain([(self.ends, self.present)]).filter_map(aged).collect()
    }
}

#[test]
fn each_second_has_its_own_counts_until_it_is_minutes_old() {
    static KIND: Kind = Kind::new("task", 0);
    let (mut activity, at) = (Activity::default(), |ms| Time::ZERO + Duration::from_millis(ms));
    activity.succeeded(&KIND, 1, at(100));
    activity.succeeded(&KIND, 1, at(999));
    activity.failed(&KIND, "task", 3, at(2000));
    let seen = |now| {
        activity
            .seconds(at(now))
            .iter()
            .map(|it| (it.ago, it.succeeded, it.failed))
            .collect::<Vec<_>>()
    };
    assert_eq!(seen(2500), [(2, 2, 0), (0, 0, 3)]);
    assert_eq!(seen(301_000), [(299, 0, 3)]);
}
