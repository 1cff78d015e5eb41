//! An aggregator on a simulated node: the real batcher, with a sink that writes to the oracle.

use super::Outside;
use super::machine::Machine;
use super::timeline::{Due, Job};
use crate::harness::Observation;
use crate::plan::TaskSpec;
use crate::script::sink::{Reception, Store, key_of};
use crate::script::{encode, take};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane_core::Time;
use tasklane_core::internals::RunId;
use tasklane_core::internals::{
    Assignment, BatchAction, Batcher, Entry, Exit, Feed, Ledger, Report,
};
use tasklane_core::internals::{Decoded, stable_hash};

pub(super) struct AggregatorBody {
    book: u64,
    batcher: Batcher<u64>,
    summary: Vec<u64>,
    writing: BTreeMap<u32, Vec<Entry<u64>>>,
    /// The earliest deadline on the timeline.
    armed: Time,
}

impl AggregatorBody {
    pub fn new(assignment: &Assignment, spec: &TaskSpec) -> Option<Box<Self>> {
        let batching = spec.aggregator.as_ref()?.batching(spec.every);
        let Store { book, .. } = take(&mut &assignment.payload[..])?;
        let saved = assignment.extras.as_ref()?.checkpoint.as_ref();
        let (summary, ledger): (_, Ledger) =
            saved.and_then(|it| take(&mut &it[..])).unwrap_or_default();
        let (batcher, writing) = (Batcher::new(batching, ledger), BTreeMap::new());
        Some(Box::new(Self { book, batcher, summary, writing, armed: Time::NEVER }))
    }
}

impl Machine {
    fn aggregator(&mut self, run: RunId) -> Option<(&mut AggregatorBody, &TaskSpec)> {
        let body = self.slots.bodies.get_mut(&run)?;
        Some((body.aggregator.as_mut()?, &body.spec))
    }

    pub fn feed(&mut self, run: RunId, feed: Feed, out: &mut Outside) {
        let now = self.now;
        let Some((it, spec)) = self.aggregator(run) else { return };
        let (book, partitions) = (it.book, spec.aggregator.as_ref().map_or(1, |it| it.partitions));
        let decode = |bytes: &mut &[u8]| {
            let (number, _): (u64, Bytes) = take(bytes).ok_or("a chunk is cut short")?;
            let partition = out.harness.oracle.partition(book, key_of(number), partitions);
            Ok::<_, &str>(Decoded {
                partition,
                key: stable_hash(&[key_of(number)]),
                record: number,
            })
        };
        it.batcher.feed(now, feed, decode).expect("the core delivers what was sent");
        self.run_batcher(run, out);
    }

    pub fn committed(&mut self, run: RunId, out: &mut Outside) {
        self.aggregator(run).into_iter().for_each(|(it, _)| it.batcher.committed());
        self.run_batcher(run, out);
    }

    pub fn written(&mut self, run: RunId, partition: u32, out: &mut Outside) {
        let (now, task) = (self.now, self.slots.bodies.get(&run).map(|body| body.attempt.task()));
        let Some(((it, spec), task)) = self.aggregator(run).zip(task) else { return };
        let spec = spec.aggregator.as_ref().expect("it is an aggregator's");
        let batch = it.writing.remove(&partition).expect("it was being written");
        match spec.receive(&mut out.time.rng) {
            Reception::Accepted => {
                let numbers: Vec<_> = batch.iter().map(|entry| entry.record).collect();
                out.harness.observe(Observation::Accepted(task, numbers.clone()));
                it.summary.extend(numbers);
                it.batcher.written(now, partition, &batch);
            }
            Reception::Moved => {
                out.harness.oracle.move_partitions(it.book);
                let locate = |number: &u64| {
                    out.harness.oracle.partition(it.book, key_of(*number), spec.partitions)
                };
                if let Err(fault) = it.batcher.moved(now, partition, batch, locate) {
                    return self.exit(run, Exit::Fault(Box::new(fault)), out);
                }
            }
            Reception::Failed => return self.exit(run, Exit::Error(encode(&"as planned")), out),
        }
        self.run_batcher(run, out);
    }

    pub fn run_batcher(&mut self, run: RunId, out: &mut Outside) {
        let (now, boot) = (self.now, self.boot);
        while let Some((it, spec)) = self.aggregator(run) {
            let report = match it.batcher.next(now) {
                Some(BatchAction::Write(partition, batch)) => {
                    it.writing.insert(partition, batch);
                    out.time
                        .at(out.time.now + spec.work, Due::On(boot, Job::Written(run, partition)));
                    continue;
                }
                Some(BatchAction::Relocate(partition)) => {
                    let partitions = spec.aggregator.as_ref().map_or(1, |it| it.partitions);
                    let (book, oracle) = (it.book, &out.harness.oracle);
                    it.batcher
                        .relocate(partition, |it| oracle.partition(book, key_of(*it), partitions));
                    continue;
                }
                Some(BatchAction::Close(partition)) => {
                    it.batcher.closed(partition);
                    continue;
                }
                Some(BatchAction::Commit) => {
                    Report::Checkpoint(Box::new(encode(&(&it.summary, it.batcher.ledger())).into()))
                }
                Some(BatchAction::Report(report)) => report,
                Some(BatchAction::Finish) => {
                    let summary = encode(&it.summary);
                    return self.exit(run, Exit::Value(summary), out);
                }
                Some(BatchAction::HandOver) => return self.exit(run, Exit::Stopped, out),
                None => {
                    let deadline = it.batcher.next_deadline();
                    if deadline != Time::NEVER && (deadline < it.armed || it.armed <= now) {
                        // The node's clock may be slow, so this may have to come again.
                        let wait = deadline.since(now);
                        it.armed = now + wait / 2;
                        out.time.at(
                            out.time.now + wait + Duration::from_micros(1),
                            Due::On(boot, Job::Worked(run)),
                        );
                    }
                    return;
                }
            };
            self.slots.pool.report(run, report);
        }
    }
}
