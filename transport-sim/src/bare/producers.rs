//! The writers of a simulated node, and the aggregators that it has created.

use super::Outside;
use super::machine::Machine;
use super::timeline::{Due, Job};
use crate::harness::Observation;
use crate::script::{encode, padding};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tasklane_core::TaskId;
use tasklane_core::driver::{Core, TaskKey};
use tasklane_core::internals::{Outbox, StreamEvent, StreamInput};

/// One producer, with the records that it has yet to send.
#[derive(Clone, Copy, Debug)]
pub(super) struct Production {
    aggregator: TaskId,
    group: usize,
    book: u64,
    left: u8,
    /// The number and the turn of a record that waits for room.
    waiting: Option<(u64, u64)>,
}

struct Stream {
    outbox: Outbox,
    /// The stream's records, by their numbers in the oracle.
    records: Vec<u64>,
    acked: usize,
}

#[derive(Default)]
pub(super) struct Producers {
    /// With each one's group and book.
    pub created: BTreeMap<TaskKey, (usize, u64)>,
    streams: BTreeMap<TaskId, Stream>,
    /// The aggregators that have closed or are gone, as far as this node has heard.
    over: BTreeSet<TaskId>,
}

impl Producers {
    pub fn unacknowledged(&self) -> usize {
        self.streams.values().map(|stream| stream.records.len() - stream.acked).sum()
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
            let production =
                Production { aggregator, group, book, left: it.records, waiting: None };
            out.time.at(now, Due::Wherever(node, Job::Produce(production)));
        }
        out.time.at(
            now + it.closes_after(spec.every) + 8 * plan.latency,
            Due::On(self.boot, Job::Close(task)),
        );
    }

    pub fn produce(&mut self, mut production: Production, core: &mut Core, out: &mut Outside) {
        let (Production { aggregator, group, book, left, .. }, now) = (production, self.now);
        let (every, size) =
            (out.harness.plan.tasks[group].every, out.harness.plan.tasks[group].size);
        if left == 0 || self.producers.over.contains(&aggregator) {
            return;
        }
        let Stream { outbox, records, .. } =
            self.producers.streams.entry(aggregator).or_insert_with(|| Stream {
                outbox: Outbox::new(&self.settings, 1),
                records: Vec::new(),
                acked: 0,
            });
        let mut pause = Duration::ZERO;
        for _ in 0..=out.time.rng.below(left.min(3).into()) {
            let (number, turn) = production.waiting.take().unzip();
            let number = number.unwrap_or_else(|| out.harness.oracle.issue(book));
            let record =
                encode(&(number, padding(if number.is_multiple_of(3) { size } else { 0 })));
            let weight = record.len() + 100;
            if outbox.put(&record, weight, turn).expect("it is not over").is_none() {
                production.waiting =
                    Some((number, turn.unwrap_or_else(|| outbox.join_queue(weight))));
                pause = pause.max(Duration::from_millis(5));
                break;
            }
            turn.inspect(|turn| _ = outbox.leave_queue(*turn));
            records.push(number);
            production.left -= 1;
            pause += every;
        }
        core.on_stream(now, aggregator, outbox.take());
        out.time.at(out.time.now + pause, Due::On(self.boot, Job::Produce(production)));
    }

    pub fn hear(
        &mut self,
        aggregator: TaskId,
        event: StreamEvent,
        out: &mut Outside,
    ) -> Vec<StreamInput> {
        let stream = self.producers.streams.get_mut(&aggregator).expect("it attached");
        match event {
            StreamEvent::Open => {}
            StreamEvent::Acked { upto, .. } => {
                let from = std::mem::replace(&mut stream.acked, upto as usize);
                for number in &stream.records[from..upto as usize] {
                    out.harness.observe(Observation::Acked(*number));
                }
            }
            StreamEvent::Closing => _ = self.producers.over.insert(aggregator),
            StreamEvent::Ended { sent, .. } => {
                for number in &stream.records[sent as usize..] {
                    out.harness.observe(Observation::Refused(*number));
                }
                self.producers.streams.remove(&aggregator);
                self.producers.over.insert(aggregator);
                return Vec::new();
            }
        }
        stream.outbox.apply(event)
    }
}
