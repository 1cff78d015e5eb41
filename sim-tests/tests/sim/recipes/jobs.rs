//! The recipe of `docs/mapreduce.md`: a job that is run again and again, and writes its own output.

use super::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use tasklane::mapreduce::{JobOutput, OutputWriter, Partition};
use tasklane::policies::Remap;
use tasklane::{Cause, Context, Emitter, FencingToken, MapReduce, NoError};

const RUNS: u32 = 2;
const SPLITS: u32 = 4;
const KEYS: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Row {
    key: u32,
    run: u32,
    /// One for each split: the attempt that mapped it.
    attempts: [u32; SPLITS as usize],
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Filing {
    ByRunAndEpoch,
    ByEpoch,
    HighestToken,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Folder {
    run: u32,
    epoch: u32,
}

impl Filing {
    fn folder(self, run: u32, epoch: u32) -> Folder {
        match self {
            Self::ByRunAndEpoch => Folder { run, epoch },
            Self::ByEpoch => Folder { run: 0, epoch },
            Self::HighestToken => Folder { run: 0, epoch: 0 },
        }
    }
}

#[derive(Default)]
struct Store {
    files: BTreeMap<(Folder, u32), Vec<Row>>,
    fences: BTreeMap<u32, FencingToken>,
    /// The run that succeeded last, its folder and its number of partitions.
    current: Option<(u32, Folder, u32)>,
    /// What readers were given, each with the run that was current.
    reads: Vec<(u32, Vec<Row>)>,
}

impl Store {
    fn read(&mut self) {
        let Some((run, folder, partitions)) = self.current else { return };
        let files = (0..partitions).filter_map(|index| self.files.get(&(folder, index)));
        self.reads.push((run, files.flatten().copied().collect()));
    }
}

#[derive(Serialize, Deserialize)]
struct Report {
    run: u32,
    filing: Filing,
}

impl MapReduce for Report {
    const NAME: &'static str = "report";
    type Input = u32;
    type Key = u32;
    type Value = (u32, u32);
    type Output = [u32; SPLITS as usize];
    type Error = NoError;

    /// A rerun emits other records, so that partitions of two epochs do not fit together.
    async fn map(&self, split: u32, out: &mut Emitter<Self>, cx: &Context) -> Result<(), NoError> {
        travel().await;
        (0..KEYS).for_each(|key| out.emit(&key, (split, cx.attempt())));
        Ok(())
    }

    fn reduce(
        &self,
        _: &u32,
        values: impl Iterator<Item = (u32, u32)>,
    ) -> Result<Self::Output, NoError> {
        let mut attempts = Self::Output::default();
        values.for_each(|(split, attempt)| attempts[split as usize] = attempt);
        Ok(attempts)
    }

    fn writer(
        &self,
        partition: Partition,
        cx: &Context,
    ) -> Result<Box<dyn OutputWriter<Self> + '_>, NoError> {
        Ok(Box::new(Part { job: self, partition, cx: cx.clone(), rows: Vec::new() }))
    }
}

struct Part<'a> {
    job: &'a Report,
    partition: Partition,
    cx: Context,
    rows: Vec<Row>,
}

impl OutputWriter<Report> for Part<'_> {
    fn write(&mut self, key: u32, attempts: [u32; SPLITS as usize]) -> Result<(), NoError> {
        self.rows.push(Row { key, run: self.job.run, attempts });
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<(), NoError> {
        let Self { job, partition, cx, rows } = *self;
        let mut store = cx.state::<Shared<Store>>().unwrap().lock().unwrap();
        if let Filing::HighestToken = job.filing {
            let fence = store.fences.entry(partition.index()).or_default();
            if cx.fencing_token() < *fence {
                return Ok(());
            }
            *fence = cx.fencing_token();
        }
        let folder = job.filing.folder(job.run, partition.epoch());
        store.files.insert((folder, partition.index()), rows);
        // Where output is published, readers may come at any time.
        if !matches!(job.filing, Filing::HighestToken) {
            store.read();
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Nightly {
    filing: Filing,
    /// With few, some runs fail.
    retries: u32,
}

impl Scenario for Nightly {
    type Store = Store;

    fn register(node: NodeBuilder) -> NodeBuilder {
        node.register_job::<Report>().shuffle_memory(1 << 10)
    }

    async fn run(self, client: &Node, store: Shared<Store>) -> Ended {
        let Self { filing, retries } = self;
        let executor = client.executor().failover(Remap::times(retries));
        for run in 1..=RUNS {
            let job = executor.map_reduce(Report { run, filing }).splits(0..SPLITS).partitions(8);
            let JobOutput { epoch, partitions, .. } = match job.write().await {
                Ok(output) => output,
                // Some seeds fill a disk for good.
                Err(error) if retries < RETRIES || matches!(error.cause(), Cause::Spill(_)) => {
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let mut store = store.lock().unwrap();
            store.current = Some((run, filing.folder(run, epoch), partitions));
            store.read();
        }
        Ok(())
    }

    fn check(self, store: &mut Store) {
        store.read();
        for (run, mut rows) in std::mem::take(&mut store.reads) {
            rows.sort_by_key(|row| row.key);
            let attempts = rows.first().expect("the output is empty").attempts;
            assert!(!attempts.contains(&0), "a split is missing");
            assert_eq!(rows, Vec::from_iter((0..KEYS).map(|key| Row { key, run, attempts })));
        }
    }
}

#[test]
fn output_filed_under_its_run_and_epoch_is_always_that_of_the_published_run() {
    assert_holds(Nightly { filing: Filing::ByRunAndEpoch, retries: RETRIES });
}

#[test]
fn output_filed_under_its_run_and_epoch_outlasts_a_later_run_that_fails() {
    assert_holds(Nightly { filing: Filing::ByRunAndEpoch, retries: 1 });
}

#[test]
fn output_filed_under_its_epoch_alone_is_overwritten_by_another_run() {
    assert_caught(Nightly { filing: Filing::ByEpoch, retries: RETRIES });
}

#[test]
fn the_highest_token_keeps_a_partition_of_an_earlier_run() {
    assert_caught(Nightly { filing: Filing::HighestToken, retries: RETRIES });
}
