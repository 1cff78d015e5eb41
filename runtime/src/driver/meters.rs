//! A node's counters, as the `metrics` crate's recorder gets them.

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use std::collections::BTreeMap;
use tasklane_core::Stats;
use tasklane_core::internals::Samples;

/// So many task names get series of their own. The names of durable tasks come from a database.
const MAX_NAMES: usize = 100;
const OTHER: &str = "other";

/// The series of one task name.
struct Named {
    name: &'static str,
    wait_seconds: Histogram,
    outcomes: BTreeMap<&'static str, Counter>,
}

/// Made when the node starts, so the recorder must have been installed by then.
pub(super) struct Meters {
    /// Each with the value that was last published.
    counters: Vec<(Counter, u64)>,
    gauges: Vec<(Gauge, u64)>,
    /// From each submission to its outcome.
    pub task_seconds: Histogram,
    pub peers_lost: Counter,
    pub connections_dropped: Counter,
    node: String,
    by_name: BTreeMap<&'static str, Named>,
}

impl Meters {
    pub fn new(node: &str, slots: usize) -> Self {
        let (labels, stats) = ([("node", node.to_owned())], Stats::default());
        let count = |name: &str| counter!(format!("tasklane_{name}_total"), &labels);
        let level = |name: &str| gauge!(format!("tasklane_{name}"), &labels);
        level("slots").set(slots as f64);
        Self {
            counters: stats.counters().map(|(name, zero)| (count(name), zero)).collect(),
            gauges: stats.gauges().map(|(name, zero)| (level(name), zero)).collect(),
            task_seconds: histogram!("tasklane_task_seconds", &labels),
            peers_lost: count("peers_lost"),
            connections_dropped: count("connections_dropped"),
            node: node.into(),
            by_name: BTreeMap::new(),
        }
    }

    /// Empties the samples into the series of their tasks' names.
    pub fn record(&mut self, samples: &mut Samples) {
        let Self { node, by_name, .. } = self;
        for (kind, wait, count) in samples.waits.drain(..) {
            named(by_name, node, kind.name).wait_seconds.record_many(wait, count);
        }
        for (kind, outcome, count) in samples.outcomes.drain(..) {
            let Named { name, outcomes, .. } = named(by_name, node, kind.name);
            let make = || counter!("tasklane_tasks_total", "node" => node.clone(), "name" => *name, "outcome" => outcome);
            outcomes.entry(outcome).or_insert_with(make).increment(count as u64);
        }
    }

    /// Counters go up by differences, so that a node's successor in one process adds to them.
    pub fn publish(&mut self, stats: &Stats) {
        for ((counter, old), &new) in self.counters.iter_mut().zip(&stats.counter_values()) {
            if new > *old {
                counter.increment(new - std::mem::replace(old, new));
            }
        }
        for ((gauge, old), &new) in self.gauges.iter_mut().zip(&stats.gauge_values()) {
            if new != *old {
                *old = new;
                gauge.set(new as f64);
            }
        }
    }
}

fn named<'a>(
    by_name: &'a mut BTreeMap<&'static str, Named>,
    node: &str,
    name: &'static str,
) -> &'a mut Named {
    let name = if by_name.len() < MAX_NAMES || by_name.contains_key(name) { name } else { OTHER };
    by_name.entry(name).or_insert_with(|| {
        let wait_seconds =
            histogram!("tasklane_wait_seconds", "node" => node.to_owned(), "name" => name);
        Named { name, wait_seconds, outcomes: BTreeMap::new() }
    })
}

impl Drop for Meters {
    fn drop(&mut self) {
        self.gauges.iter().for_each(|(gauge, _)| gauge.set(0));
    }
}

#[test]
fn names_past_the_bound_share_one_series() {
    let mut by_name = BTreeMap::new();
    let names: Vec<_> = (0..2 * MAX_NAMES)
        .map(|nth| named(&mut by_name, "n", nth.to_string().leak()).name)
        .collect();
    assert_eq!(names.iter().filter(|name| **name == OTHER).count(), MAX_NAMES);
    assert_eq!(named(&mut by_name, "n", "0").name, "0");
}
