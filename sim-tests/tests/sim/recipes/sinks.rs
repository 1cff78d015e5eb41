//! The recipes of `docs/aggregators.md`. Two aggregators write to one store, one after the other.

use super::*;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use tasklane::aggregate::{AggregatorId, RecordId, Writer};
use tasklane::policies::{Backoff, RandomNode, Remap};
use tasklane::{Batch, Context, Held, Sink, Task, TaskError, TaskId, Written};

const AGGREGATORS: u32 = 2;
const PRODUCERS: u32 = 2;
/// Each producer has this many keys. The first has the same for every aggregator, and others do not.
const KEYS: u32 = 6;
/// What even and odd keys are sent, through the first aggregator. The second is sent more.
const AMOUNTS: [[u32; 5]; 2] = [[1, 1, 2, 2, 1], [1, 1, 1, 1, 2]];
const PARTITIONS: u32 = 2;
const WRITES_BETWEEN_MOVES: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Change {
    /// Rises with each change of a key. With the key, it is the record's unique key.
    version: u32,
    amount: u32,
}

fn changes(aggregator: u32, producer: u32) -> impl Iterator<Item = (u32, Change)> {
    let first = producer * (aggregator * PRODUCERS + 1) * KEYS;
    (first..first + KEYS).flat_map(move |key| {
        let amounts = AMOUNTS[key as usize % 2].map(|amount| 10 * aggregator + amount);
        let versions = 10 * aggregator..;
        versions.zip(amounts).map(move |(version, amount)| (key, Change { version, amount }))
    })
}

/// What a record does to its key's cell.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Effect {
    Add,
    Overwrite,
}

impl Effect {
    fn apply(self, cells: &mut BTreeMap<u32, u32>, key: u32, change: Change) {
        let cell = cells.entry(key).or_default();
        match self {
            Self::Add => *cell += change.amount,
            Self::Overwrite => *cell = change.amount,
        }
    }
}

/// What the store looks at before it applies a record.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Guard {
    UniqueKey,
    Version,
    AggregatorAndRecordId,
    RecordIdAlone,
    EpochPerAggregator,
    /// One fence for all the partitions of an aggregator, as keys move among them.
    EpochOverPartitions,
    EpochAlone,
    Nothing,
}

#[derive(Default)]
struct Store {
    cells: BTreeMap<u32, u32>,
    unique_keys: BTreeSet<(u32, u32)>,
    versions: BTreeMap<u32, u32>,
    ids: BTreeSet<(Option<TaskId>, RecordId)>,
    fences: BTreeMap<(Option<TaskId>, u32), u32>,
    writes: u32,
}

impl Store {
    /// One transaction. Returns false if a fence refuses it.
    fn write(&mut self, table: &Table, aggregator: TaskId, batch: &Batch<Table>) -> bool {
        let scope = match table.guard {
            Guard::EpochPerAggregator => Some((Some(aggregator), batch.partition())),
            Guard::EpochOverPartitions => Some((Some(aggregator), 0)),
            Guard::EpochAlone => Some((None, batch.partition())),
            _ => None,
        };
        if let Some(scope) = scope {
            let fence = self.fences.entry(scope).or_default();
            if batch.epoch() < *fence {
                return false;
            }
            *fence = batch.epoch();
        }
        for ((&key, &change), id) in batch.iter().zip(batch.ids()) {
            let is_new = match table.guard {
                Guard::UniqueKey => self.unique_keys.insert((key, change.version)),
                Guard::Version => self.raise_version(key, change.version),
                Guard::AggregatorAndRecordId => self.ids.insert((Some(aggregator), id)),
                Guard::RecordIdAlone => self.ids.insert((None, id)),
                Guard::EpochPerAggregator
                | Guard::EpochOverPartitions
                | Guard::EpochAlone
                | Guard::Nothing => true,
            };
            if is_new {
                table.effect.apply(&mut self.cells, key, change);
            }
        }
        self.writes += 1;
        true
    }

    fn raise_version(&mut self, key: u32, version: u32) -> bool {
        let is_newer = self.versions.get(&key).is_none_or(|stored| version > *stored);
        if is_newer {
            self.versions.insert(key, version);
        }
        is_newer
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Duplicates {
    None,
    SameVersion,
    NoNewer,
    SameAmount,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Table {
    effect: Effect,
    guard: Guard,
    duplicates: Duplicates,
    /// Whether its keys move to other partitions now and then, with all that is stored of them.
    moves: bool,
}

impl Sink for Table {
    const NAME: &'static str = "table";
    type Key = u32;
    type Value = Change;
    type Shard = ();
    type Summary = ();
    type Error = TaskError;

    fn partition(&self, key: &u32, cx: &Context) -> u32 {
        let writes = cx.state::<Shared<Store>>().unwrap().lock().unwrap().writes;
        let moves = if self.moves { writes / WRITES_BETWEEN_MOVES } else { 0 };
        moves * PARTITIONS + (key >> (moves % 2)) % PARTITIONS
    }

    async fn open(&self, _: u32, _: &Context) -> Result<(), TaskError> {
        Ok(())
    }

    async fn write(
        &self,
        _: &mut Held<()>,
        batch: Batch<Self>,
        cx: &Context,
    ) -> Result<Written<()>, TaskError> {
        travel().await;
        if batch.iter().any(|(key, _)| self.partition(key, cx) != batch.partition()) {
            return Ok(Written::Moved);
        }
        if !cx.state::<Shared<Store>>()?.lock().unwrap().write(self, cx.task_id(), &batch) {
            Err("a later attempt has taken over")?;
        }
        travel().await;
        Ok(Written::Done(()))
    }

    fn merge((): &mut (), (): ()) {}

    fn is_duplicate(&self, kept: &Change, next: &Change) -> bool {
        match self.duplicates {
            Duplicates::None => false,
            Duplicates::SameVersion => next.version == kept.version,
            Duplicates::NoNewer => next.version <= kept.version,
            Duplicates::SameAmount => next.amount == kept.amount,
        }
    }
}

async fn produce(writer: Writer<Table>, aggregator: u32, producer: u32) -> Result<(), TaskError> {
    for (key, change) in changes(aggregator, producer) {
        writer.send(key, change).await?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(writer.flush().await?)
}

#[derive(Serialize, Deserialize)]
struct Produce {
    id: AggregatorId<Table>,
    aggregator: u32,
    producer: u32,
}

impl Task for Produce {
    const NAME: &'static str = "produce";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        produce(cx.attach(&self.id), self.aggregator, self.producer).await
    }
}

#[derive(Clone, Copy)]
enum Producers {
    /// On the client, so each record is sent once.
    Steady,
    /// Tasks, which send all their records again in a retry.
    Retried,
}

#[derive(Clone, Copy)]
struct Fill(Table, Producers);

impl Scenario for Fill {
    type Store = Store;

    fn register(node: NodeBuilder) -> NodeBuilder {
        node.register_sink::<Table>().register::<Produce>()
    }

    async fn run(self, client: &Node, _: Shared<Store>) -> Ended {
        let Self(table, producers) = self;
        let patient = Backoff::new(RandomNode::times(RETRIES), Duration::from_millis(100));
        let tasks = client.executor().failover(patient.up_to(Duration::from_millis(200)));
        for aggregator in 0..AGGREGATORS {
            let builder = client.executor().failover(Remap::times(RETRIES)).aggregate(table);
            let started = builder.batch(7, Duration::from_millis(30)).start().await?;
            let run_producer = async |producer| match producers {
                Producers::Steady => produce(started.writer(), aggregator, producer).await,
                Producers::Retried => {
                    Ok(tasks.submit(Produce { id: started.id(), aggregator, producer }).await?)
                }
            };
            let produced = try_join_all((0..PRODUCERS).map(&run_producer)).await;
            produced.map_err(|error| error.to_string())?;
            started.close().await?;
        }
        Ok(())
    }

    fn check(self, store: &mut Store) {
        let mut expected = BTreeMap::new();
        for aggregator in 0..AGGREGATORS {
            let all = (0..PRODUCERS).flat_map(|producer| changes(aggregator, producer));
            all.for_each(|(key, change)| self.0.effect.apply(&mut expected, key, change));
        }
        assert_eq!(store.cells, expected);
    }
}

fn adding(guard: Guard) -> Table {
    Table { effect: Effect::Add, guard, duplicates: Duplicates::None, moves: false }
}

fn overwriting(guard: Guard, duplicates: Duplicates) -> Table {
    Table { effect: Effect::Overwrite, guard, duplicates, moves: false }
}

#[test]
fn a_unique_key_counts_each_record_once_though_producers_are_retried() {
    let table =
        Table { duplicates: Duplicates::SameVersion, moves: true, ..adding(Guard::UniqueKey) };
    assert_holds(Fill(table, Producers::Retried));
}

#[test]
fn record_ids_count_a_retried_producers_records_twice() {
    assert_caught(Fill(adding(Guard::AggregatorAndRecordId), Producers::Retried));
}

#[test]
fn record_ids_under_the_aggregators_id_count_each_record_once() {
    let table = Table { moves: true, ..adding(Guard::AggregatorAndRecordId) };
    assert_holds(Fill(table, Producers::Steady));
}

#[test]
fn record_ids_alone_take_the_next_aggregators_records_for_repeats() {
    assert_caught(Fill(adding(Guard::RecordIdAlone), Producers::Steady));
}

#[test]
fn record_ids_let_a_left_out_duplicate_overwrite_a_newer_value_when_it_comes_again() {
    let table = overwriting(Guard::AggregatorAndRecordId, Duplicates::SameAmount);
    assert_caught(Fill(table, Producers::Steady));
}

#[test]
fn a_fence_counts_twice_the_batch_that_was_written_but_not_acknowledged() {
    assert_caught(Fill(adding(Guard::EpochPerAggregator), Producers::Steady));
}

#[test]
fn a_version_keeps_each_keys_last_value_though_producers_are_retried() {
    let table = Table { moves: true, ..overwriting(Guard::Version, Duplicates::NoNewer) };
    assert_holds(Fill(table, Producers::Retried));
}

#[test]
fn a_fence_for_each_aggregator_keeps_each_keys_last_value_from_steady_producers() {
    let table = overwriting(Guard::EpochPerAggregator, Duplicates::SameAmount);
    assert_holds(Fill(table, Producers::Steady));
}

#[test]
fn a_key_keeps_its_last_value_when_its_partition_moves() {
    let table = Table { moves: true, ..overwriting(Guard::EpochOverPartitions, Duplicates::None) };
    assert_holds(Fill(table, Producers::Steady));
}

#[test]
fn a_fence_for_each_partition_lets_a_replaced_aggregator_into_a_new_one() {
    let table = Table { moves: true, ..overwriting(Guard::EpochPerAggregator, Duplicates::None) };
    assert_caught(Fill(table, Producers::Steady));
}

#[test]
fn one_fence_for_all_aggregators_shuts_out_the_next_one() {
    assert_caught(Fill(overwriting(Guard::EpochAlone, Duplicates::None), Producers::Steady));
}

#[test]
fn without_a_fence_a_replaced_aggregator_overwrites_a_newer_value() {
    assert_caught(Fill(overwriting(Guard::Nothing, Duplicates::None), Producers::Steady));
}
