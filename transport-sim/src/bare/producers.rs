//! The writers of a simulated node, and the aggregators that it has created.

use super::Outside;
use super::machine::Machine;
use super::timeline::{Due, Job};
use crate::harness::Observation;
use crate::script::{encode, padding};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tasklane_core::TaskId;
use tasklane_core::internals::{Chunk, Input, StreamEvent, StreamInput, TaskKey};

/// One producer, with the records that it has yet to send.
#[derive(Clone, Copy, Debug)]
pub(super) struct Production {
    aggregator: TaskId,
    group: usize,
    book: u64,
    left: u8,
}

#[derive(Default)]
struct Outlet {
    open: bool,
    /// The stream's records, by their numbers in the oracle.
    records: Vec<u64>,
    acked: usize,
}

#[derive(Default)]
pub(super) struct Producers {
    /// With each one's group and book.
    pub created: BTreeMap<TaskKey, (usize, u64)>,
    outlets: BTreeMap<TaskId, Outlet>,
    /// The aggregators that have closed or are gone, as far as this node has heard.
    over: BTreeSet<TaskId>,
}

impl Producers {
    pub fn unacknowledged(&self) -> usize {
        self.outlets.values().map(|outlet| outlet.records.len() - outlet.acked).sum()
    }
}

impl Machine {
    pub fn start_producers(&mut self, task: TaskKey, aggregator: TaskId, out: &mut Outside) {
        let ((group, book), plan) = (self.producers.created[&task], &out.harness.plan);
        let (spec, now) = (&plan.tasks[group], out.time.now);
        let it = spec.aggregator.as_ref().expect("its group is of aggregators");
        for node in
            (0..it.producers.into()).map(|place: usize| (self.boot.0 + place) % plan.nodes.len())
        {
            let production = Production { aggregator, group, book, left: it.records };
            out.time.at(now, Due::Wherever(node, Job::Produce(production)));
        }
        out.time.at(
            now + it.closes_after(spec.every) + 8 * plan.latency,
            Due::On(self.boot, Job::Close(task)),
        );
    }

    pub fn produce(&mut self, mut production: Production, out: &mut Outside) {
        let (Production { aggregator, group, book, left }, now) = (production, self.now(out));
        let (every, size) =
            (out.harness.plan.tasks[group].every, out.harness.plan.tasks[group].size);
        if left == 0 || self.producers.over.contains(&aggregator) {
            return;
        }
        let (mut pause, outlet) =
            (every.max(Duration::from_millis(5)), self.producers.outlets.get_mut(&aggregator));
        match outlet {
            None => {
                self.producers.outlets.insert(aggregator, Outlet::default());
                self.core.handle(now, Input::Stream(aggregator, StreamInput::Attach));
            }
            Some(outlet) if outlet.open => {
                let (count, mut bytes) =
                    (1 + out.time.rng.below(left.min(3).into()) as u32, Vec::new());
                for number in (0..count).map(|_| out.harness.oracle.issue(book)) {
                    outlet.records.push(number);
                    bytes.extend_from_slice(&encode(&(
                        number,
                        padding(if number.is_multiple_of(3) { size } else { 0 }),
                    )));
                }
                let chunk =
                    Chunk { count, weight: bytes.len() as u32 + 100 * count, bytes: bytes.into() };
                self.core.handle(now, Input::Stream(aggregator, StreamInput::Records(chunk)));
                (production.left, pause) = (left - count as u8, every * count);
            }
            Some(_) => {}
        }
        out.time.at(out.time.now + pause, Due::On(self.boot, Job::Produce(production)));
    }

    pub fn hear(&mut self, aggregator: TaskId, news: StreamEvent, out: &mut Outside) {
        let (now, outlet) =
            (self.now(out), self.producers.outlets.get_mut(&aggregator).expect("it attached"));
        match news {
            StreamEvent::Open => outlet.open = true,
            StreamEvent::Acked { upto, .. } => {
                let from = std::mem::replace(&mut outlet.acked, upto as usize);
                outlet.records[from..upto as usize]
                    .iter()
                    .for_each(|number| out.harness.observe(Observation::Acked(*number)));
            }
            StreamEvent::Closing => {
                self.producers.over.insert(aggregator);
                self.core.handle(now, Input::Stream(aggregator, StreamInput::Sealed));
            }
            StreamEvent::Ended { sent, .. } => {
                outlet.records[sent as usize..]
                    .iter()
                    .for_each(|number| out.harness.observe(Observation::Refused(*number)));
                self.producers.outlets.remove(&aggregator);
                self.producers.over.insert(aggregator);
            }
        }
    }
}
