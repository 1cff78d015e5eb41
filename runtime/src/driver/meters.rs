//! A node's counters, as the `metrics` crate's recorder gets them.

use metrics::{Counter, Gauge, Histogram, counter, gauge, histogram};
use tasklane_core::Stats;

/// Made when the node starts, so the recorder must have been installed by then.
pub(super) struct Meters {
    counters: Vec<Counter>,
    gauges: Vec<Gauge>,
    /// From each submission to its outcome.
    pub task_seconds: Histogram,
    pub peers_lost: Counter,
    pub connections_dropped: Counter,
    published: Stats,
}

impl Meters {
    pub fn new(node: &str, slots: usize) -> Self {
        let (labels, published) = ([("node", node.to_owned())], Stats::default());
        let count = |name: &str| counter!(format!("tasklane_{name}_total"), &labels);
        let level = |name: &str| gauge!(format!("tasklane_{name}"), &labels);
        level("slots").set(slots as f64);
        Self {
            counters: published.counters().map(|(name, _)| count(name)).collect(),
            gauges: published.gauges().map(|(name, _)| level(name)).collect(),
            task_seconds: histogram!("tasklane_task_seconds", &labels),
            peers_lost: count("peers_lost"),
            connections_dropped: count("connections_dropped"),
            published,
        }
    }

    /// Counters go up by differences, so that a node's successor in one process adds to them.
    pub fn publish(&mut self, stats: Stats) {
        let published = std::mem::replace(&mut self.published, stats);
        for ((new, old), counter) in stats.counters().zip(published.counters()).zip(&self.counters)
        {
            if new.1 > old.1 {
                counter.increment(new.1 - old.1);
            }
        }
        for ((new, old), gauge) in stats.gauges().zip(published.gauges()).zip(&self.gauges) {
            if new.1 != old.1 {
                gauge.set(new.1 as f64);
            }
        }
    }
}

impl Drop for Meters {
    fn drop(&mut self) {
        self.gauges.iter().for_each(|gauge| gauge.set(0));
    }
}
