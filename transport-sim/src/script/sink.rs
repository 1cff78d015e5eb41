//! The synthetic aggregator of a plan. Its records are numbers from the oracle, and its
//! summary is the list of them.

use super::{Role, SharedHooks, padding};
use crate::harness::{Observation, partition};
use crate::plan::{AggregatorSpec, TaskSpec};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tasklane::aggregate::AggregatorId;
use tasklane::policies::Remap;
use tasklane::{Batch, Context, Executor, Held, Node, Rng, Sink, Task, TaskError, Written};
use tasklane_core::internals::Batching;

/// What the sink makes of a batch.
pub(crate) enum Reception {
    Accepted,
    Moved,
    Failed,
}

impl AggregatorSpec {
    /// Few shards stay open and not for long, so that they are closed and opened again.
    pub fn batching(&self, every: Duration) -> Batching {
        let mut batching = Batching::default();
        (batching.size, batching.age) = (self.batch.max(1).into(), 4 * every);
        (batching.concurrency, batching.max_open, batching.idle) = (2, 3, 6 * every);
        batching
    }

    pub fn receive(&self, rng: &mut Rng) -> Reception {
        if self.moves && rng.chance(0.15) {
            Reception::Moved
        } else if self.bad_sink && rng.chance(0.05) {
            Reception::Failed
        } else {
            Reception::Accepted
        }
    }

    /// A little before the producers have finished, so that some of their records cross it.
    pub fn closes_after(&self, every: Duration) -> Duration {
        every * self.records.into() * 9 / 10
    }
}

pub(crate) fn key_of(number: u64) -> u8 {
    (number * 7 % 23) as u8
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Store {
    pub role: Role,
    pub book: u64,
}

impl Store {
    fn spec(&self, cx: &Context) -> (SharedHooks, TaskSpec, AggregatorSpec) {
        let hooks = cx.state::<SharedHooks>().expect("a plan's nodes have it").clone();
        let spec = self.role.spec(&hooks.plan());
        (hooks, spec.clone(), spec.aggregator.expect("its group is of aggregators"))
    }

    /// All that the aggregator's creator does.
    pub async fn run(self, spec: TaskSpec, (node, executor): (Node, Executor), hooks: SharedHooks) {
        let (Self { role, book }, it) =
            (self, spec.aggregator.as_ref().expect("the caller has looked"));
        let Batching { size, age, concurrency, max_open, idle, .. } = it.batching(spec.every);
        let builder =
            executor.aggregate(Self { role, book }).batch(size, age).concurrency(concurrency);
        let mut builder =
            builder.open_shards(max_open, idle).aggregators(it.aggregators.max(1).into());
        if it.pinned {
            builder = builder.pinned_for(hooks.plan().pinned_wait());
        }
        let Ok(aggregator) = builder.start().await else { return };
        let produce = |_| {
            node.executor()
                .failover(Remap::times(1))
                .submit(Produce(Self { role, book }, aggregator.id()))
        };
        let producers: Vec<_> = (0..it.producers).map(produce).collect();
        tokio::time::sleep(it.closes_after(spec.every) + 4 * crate::hosted::TICK).await;
        if let Ok(summary) = aggregator.close().await {
            hooks.observe(Observation::Summed(book, summary));
        }
        futures_util::future::join_all(producers).await;
    }
}

impl Sink for Store {
    const NAME: &'static str = "aggregator";
    type Key = u8;
    type Value = (u64, Bytes);
    type Shard = u32;
    type Summary = Vec<u64>;
    type Error = TaskError;

    fn partition(&self, key: &u8, cx: &Context) -> u32 {
        let (hooks, _, it) = self.spec(cx);
        partition(*key, hooks.moves(self.book), it.partitions)
    }

    async fn open(&self, partition: u32, _: &Context) -> Result<u32, TaskError> {
        Ok(partition)
    }

    async fn write(
        &self,
        shard: &mut Held<u32>,
        batch: Batch<Self>,
        cx: &Context,
    ) -> Result<Written<Vec<u64>>, TaskError> {
        let (hooks, spec, it) = self.spec(cx);
        tokio::time::sleep(spec.work).await;
        let is_sound = **shard == batch.partition() && batch.iter().map(|(key, _)| key).is_sorted();
        let numbers: Vec<_> = batch.iter().map(|(_, (number, _))| *number).collect();
        if !is_sound || numbers.len() > it.batch.max(1).into() {
            hooks.observe(Observation::Unsound(cx.task_id()));
        }
        let mut reception = Reception::Failed;
        hooks.draw(&mut |rng| reception = it.receive(rng));
        match reception {
            Reception::Accepted => {
                hooks.observe(Observation::Accepted(cx.task_id(), numbers.clone()));
                Ok(Written::Done(numbers))
            }
            Reception::Moved => {
                hooks.move_partitions(self.book);
                Ok(Written::Moved)
            }
            Reception::Failed => Err("as planned".into()),
        }
    }

    fn merge(total: &mut Vec<u64>, part: Vec<u64>) {
        total.extend(part);
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Produce(Store, AggregatorId<Store>);

impl Task for Produce {
    const NAME: &'static str = "producer";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let ((hooks, spec, it), writer) = (self.0.spec(&cx), cx.attach(&self.1));
        let hooks = &hooks;
        let send = async |place: u8| {
            tokio::time::sleep(spec.every * place.into()).await;
            let number = hooks.issue(self.0.book);
            let size = if number.is_multiple_of(3) { spec.size } else { 0 };
            let acked =
                async { writer.send(key_of(number), (number, padding(size))).await?.await }.await;
            match acked {
                Ok(()) => hooks.observe(Observation::Acked(number)),
                Err(error) if !error.may_be_written() => {
                    hooks.observe(Observation::Refused(number))
                }
                Err(_) => {}
            }
        };
        futures_util::future::join_all((0..it.records).map(send)).await;
        Ok(())
    }
}
