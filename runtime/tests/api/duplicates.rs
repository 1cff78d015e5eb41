//! Deduplication leaves each key's last value in place, whatever counts as a duplicate.

use crate::support::*;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use tasklane::{Batch, Context, Held, NoError, Sink, Written};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Relation {
    Equal,
    /// Values that differ may be duplicates.
    SameParity,
    /// Not transitive.
    Near,
    /// Not symmetric.
    NoGreater,
    Always,
}

impl Relation {
    fn holds(self, kept: u8, next: u8) -> bool {
        match self {
            Self::Equal => kept == next,
            Self::SameParity => kept % 2 == next % 2,
            Self::Near => kept.abs_diff(next) <= 1,
            Self::NoGreater => next <= kept,
            Self::Always => true,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Row {
    key: usize,
    value: u8,
    sequence: u64,
}

#[derive(Default)]
struct Store {
    rows: Mutex<Vec<Row>>,
    is_split: AtomicBool,
}

#[derive(Serialize, Deserialize)]
struct Log {
    relation: Relation,
    /// Whether the first write finds the one partition split in three.
    moves: bool,
}

impl Sink for Log {
    const NAME: &'static str = "log";
    type Key = usize;
    type Value = u8;
    type Shard = ();
    type Summary = ();
    type Error = NoError;

    fn partition(&self, key: &usize, cx: &Context) -> u32 {
        if cx.state::<Store>().unwrap().is_split.load(SeqCst) { *key as u32 % 3 } else { 0 }
    }

    async fn open(&self, _: u32, _: &Context) -> Result<(), NoError> {
        Ok(())
    }

    async fn write(
        &self,
        _: &mut Held<()>,
        batch: Batch<Self>,
        cx: &Context,
    ) -> Result<Written<()>, NoError> {
        let store = cx.state::<Store>().unwrap();
        if self.moves && !store.is_split.swap(true, SeqCst) {
            return Ok(Written::Moved);
        }
        let records = batch.iter().zip(batch.ids());
        let rows = records.map(|((&key, &value), id)| Row { key, value, sequence: id.sequence() });
        store.rows.lock().unwrap().extend(rows);
        Ok(Written::Done(()))
    }

    fn merge((): &mut (), (): ()) {}

    fn is_duplicate(&self, kept: &u8, next: &u8) -> bool {
        self.relation.holds(*kept, *next)
    }
}

/// Sends each list of values under a key of its own, all in one batch, and gives each key's rows.
async fn written(sink: Log, lists: &[Vec<u8>]) -> Vec<Vec<Row>> {
    let store = Arc::new(Store::default());
    let mut cluster = Cluster::new();
    let node = cluster.describe("both").register_sink::<Log>().shared_state(store.clone());
    let node = cluster.start(node).await;
    let aggregator = node.executor().aggregate(sink).batch(usize::MAX, AGES);
    let aggregator = aggregator.start().soon().await.unwrap();
    let writer = aggregator.writer();
    for (key, values) in lists.iter().enumerate() {
        for value in values {
            writer.send(key, *value).soon().await.unwrap();
        }
    }
    writer.flush().soon().await.unwrap();
    aggregator.close().soon().await.unwrap();
    let mut rows = vec![Vec::new(); lists.len()];
    store.rows.lock().unwrap().iter().for_each(|row| rows[row.key].push(*row));
    rows
}

/// Every list of one to five values below four.
fn all_short_lists() -> Vec<Vec<u8>> {
    let list = |len, number: u32| (0..len).map(|it| (number >> (2 * it)) as u8 % 4).collect();
    (1..=5).flat_map(|len| (0..4u32.pow(len)).map(move |number| list(len, number))).collect()
}

#[tokio::test]
async fn a_keys_last_record_is_written_last_and_only_duplicates_are_left_out() {
    use Relation::*;
    let lists = all_short_lists();
    for relation in [Equal, SameParity, Near, NoGreater, Always] {
        for moves in [false, true] {
            let mut first = 0;
            for (sent, rows) in lists.iter().zip(written(Log { relation, moves }, &lists).await) {
                let story = format!("{relation:?}, moves: {moves}; {sent:?} became {rows:?}");
                let places: Vec<_> = rows.iter().map(|it| (it.sequence - first) as usize).collect();
                assert_eq!(rows.last().map(|it| &it.value), sent.last(), "{story}");
                assert_eq!(places.last(), Some(&(sent.len() - 1)), "{story}");
                assert!(places.is_sorted_by(|a, b| a < b), "{story}");
                assert!(rows.iter().zip(&places).all(|(it, at)| it.value == sent[*at]), "{story}");
                let is_covered = |value| rows.iter().any(|it| relation.holds(it.value, value));
                assert!(sent.iter().copied().all(is_covered), "{story}");
                assert!(relation.holds(rows[0].value, sent[0]), "{story}");
                first += sent.len() as u64;
            }
        }
    }
}

#[tokio::test]
async fn duplicates_are_still_left_out_where_the_last_value_does_not_need_them() {
    let flapping = [0, 1].repeat(100);
    let cases = [
        (Relation::Equal, vec![1, 1, 1], vec![1]),
        (Relation::Equal, vec![1, 0, 1], vec![1, 0, 1]),
        (Relation::Equal, vec![1, 0, 1, 0, 2], vec![1, 0, 2]),
        (Relation::Equal, flapping, vec![0, 1]),
        (Relation::SameParity, vec![1, 3, 5], vec![5]),
        (Relation::NoGreater, vec![5, 4, 3], vec![5, 3]),
        (Relation::Always, (0..200).collect(), vec![199]),
    ];
    for (relation, sent, expected) in cases {
        let rows = written(Log { relation, moves: false }, &[sent]).await.remove(0);
        assert_eq!(rows.iter().map(|it| it.value).collect::<Vec<_>>(), expected, "{relation:?}");
    }
}
