//! MapReduce jobs. What needs a fault at an exact moment is among the simulation tests.

use crate::support::{BRIEF, Cluster, Held, Soon, until};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Mutex;
use tasklane::mapreduce::{OutputWriter, Partition, Phase};
use tasklane::{
    Cause, Context, Emitter, Limit, MapReduce, Node, NodeBuilder, Started, Task, TaskError,
};

/// Counts words. Some words make one of its parts fail.
#[derive(Serialize, Deserialize)]
struct Words<const COMBINES: bool>;

type Counts = BTreeMap<String, u64>;
type Committed = Mutex<BTreeMap<u32, Vec<(String, u64)>>>;

impl<const COMBINES: bool> MapReduce for Words<COMBINES> {
    const NAME: &'static str = if COMBINES { "combined words" } else { "words" };
    type Input = String;
    type Key = String;
    type Value = u64;
    type Output = u64;
    type Error = TaskError;
    const COMBINE: Option<fn(&Self, &mut u64, u64)> = match COMBINES {
        true => {
            Some(|_, sum, count| *sum = sum.checked_add(count).expect("the combiner overflowed"))
        }
        false => None,
    };

    async fn map(
        &self,
        text: String,
        out: &mut Emitter<Self>,
        cx: &Context,
    ) -> Result<(), TaskError> {
        for word in text.split_whitespace() {
            match word {
                "mapper-errs" => Err("the mapper erred")?,
                "mapper-panics" => panic!("the mapper panicked"),
                "combiner-panics" => (0..2).for_each(|_| out.emit(word, u64::MAX)),
                "waits" => std::future::pending().await,
                "where" => out.emit(&format!("{text} is on {}", cx.node()), 1),
                "flood" => out.blocking(|out| (0..50_000).for_each(|_| out.emit("flood", 1))).await,
                _ => out.emit(word, 1),
            }
        }
        Ok(())
    }

    fn reduce(
        &self,
        word: &String,
        mut counts: impl Iterator<Item = u64>,
    ) -> Result<u64, TaskError> {
        match word.as_str() {
            "reducer-errs" => Err("the reducer erred".into()),
            "reducer-panics" => panic!("the reducer panicked"),
            "first" => Ok(counts.next().unwrap()),
            _ => Ok(counts.sum()),
        }
    }

    fn writer(
        &self,
        partition: Partition,
        cx: &Context,
    ) -> Result<Box<dyn OutputWriter<Self>>, TaskError> {
        Ok(Box::new(Rows(cx.clone(), partition, Vec::new())))
    }
}

struct Rows(Context, Partition, Vec<(String, u64)>);

impl<const COMBINES: bool> OutputWriter<Words<COMBINES>> for Rows {
    fn write(&mut self, word: String, count: u64) -> Result<(), TaskError> {
        self.2.push((word, count));
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<(), TaskError> {
        self.0.state::<Committed>()?.lock().unwrap().insert(self.1.index(), self.2);
        Ok(())
    }
}

/// Counts the distinct words of a text by a job of its own.
#[derive(Serialize, Deserialize)]
struct Distinct(String);

impl Task for Distinct {
    const NAME: &'static str = "distinct";
    type Output = usize;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<usize, TaskError> {
        let job = cx.executor().map_reduce(Words::<true>).splits([self.0]);
        Ok(job.collate(0, |distinct, _, _| *distinct += 1).await?)
    }
}

fn with_jobs(node: NodeBuilder) -> NodeBuilder {
    node.register_job::<Words<true>>().register_job::<Words<false>>().register::<Distinct>()
}

async fn three(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> [Node; 3] {
    Cluster::new().nodes_with(["owner", "a", "b"], |_, node| adjust(with_jobs(node))).await
}

fn texts() -> Vec<String> {
    let text = |number: u32| (0..200).map(|it| format!("w{} ", (it * it + number) % 301)).collect();
    (0..20).map(text).collect()
}

fn plain_loop() -> Counts {
    let mut counts = Counts::new();
    texts()
        .concat()
        .split_whitespace()
        .for_each(|word| *counts.entry(word.into()).or_default() += 1);
    counts
}

fn and(word: &str) -> Vec<String> {
    [texts(), vec![word.into()]].concat()
}

async fn all_idle(nodes: &[Node]) {
    until(|| nodes.iter().all(|node| node.stats().is_idle())).await;
}

#[tokio::test]
async fn word_count_is_that_of_a_plain_loop_on_one_to_five_nodes() {
    let (mut cluster, mut nodes, expected) = (Cluster::new(), Vec::new(), plain_loop());
    for count in 1..=5 {
        nodes.push(cluster.start(with_jobs(cluster.describe(&format!("n{count}")))).await);
        nodes[0].wait_for_members(count).soon().await;
        let executor = nodes[0].executor();
        let (plain, combined) =
            (|| executor.map_reduce(Words::<false>), || executor.map_reduce(Words::<true>));
        assert_eq!(plain().splits(texts()).collect::<Counts>().soon().await.unwrap(), expected);
        assert_eq!(plain().keys(texts()).collect::<Counts>().soon().await.unwrap(), expected);
        assert_eq!(combined().splits(texts()).collect::<Counts>().soon().await.unwrap(), expected);
        let in_order: Vec<_> = combined().keys(texts()).collect().soon().await.unwrap();
        assert_eq!(in_order, Vec::from_iter(expected.clone()));
        assert_eq!(plain().splits([]).collect::<Counts>().soon().await.unwrap(), Counts::new());
        assert_eq!(plain().keys([]).collect::<Counts>().soon().await.unwrap(), Counts::new());
        all_idle(&nodes).await;
    }
}

#[tokio::test]
async fn keys_are_mapped_where_they_live_and_a_filter_holds() {
    let [owner, _a, _b] = &three(|node| node).await;
    let keys = || (0..20).map(|number| format!("where {number}"));
    for executor in [owner.executor(), owner.executor().filter(["b"])] {
        let counts: Counts =
            executor.map_reduce(Words::<true>).keys(keys()).collect().soon().await.unwrap();
        for key in keys() {
            assert!(
                counts.contains_key(&format!("{key} is on {}", executor.locate(&key).unwrap()))
            );
        }
    }
}

#[tokio::test]
async fn a_part_that_fails_or_panics_fails_the_job_with_that_cause() {
    let nodes @ [owner, ..] = &three(|node| node).await;
    let job = |word| owner.executor().map_reduce(Words::<true>).splits(and(word));
    for (word, message) in [
        ("mapper-errs", "the mapper erred"),
        ("reducer-errs", "the reducer erred"),
        ("mapper-panics", "the task panicked: the mapper panicked"),
        ("combiner-panics", "the task panicked: the combiner overflowed"),
        ("reducer-panics", "the task panicked: the reducer panicked"),
    ] {
        let mut collated = 0;
        let error = job(word).collate((), |(), _, _| collated += 1).soon().await.unwrap_err();
        assert_eq!(
            (error.to_string().as_str(), error.started(), collated),
            (message, Started::Yes, 0)
        );
        all_idle(nodes).await;
    }
    let error = job("")
        .try_collate((), |(), _, _| Err("the collator erred".into()))
        .soon()
        .await
        .unwrap_err();
    assert_eq!(error.task_error().unwrap().message(), "the collator erred");
    let error = job("").collate((), |(), _, _| panic!("so did this")).soon().await.unwrap_err();
    assert_eq!(error.cause(), &Cause::Panicked("so did this".into()));
}

#[tokio::test]
async fn a_cancel_or_a_timeout_stops_the_mappers_and_frees_all_outputs() {
    let nodes @ [owner, a, b] = &three(|node| node.slots(2).shuffle_memory(1024)).await;
    let job = owner.executor().map_reduce(Words::<false>).splits(and("waits")).collect::<Counts>();
    until(|| job.progress().maps.done() == 20).await;
    assert_eq!((job.progress().phase, job.progress().maps.total()), (Phase::Map, 21));
    assert!(a.stats().held_outputs + b.stats().held_outputs > 0);
    assert!(a.stats().spilled_bytes + b.stats().spilled_bytes > 0);
    job.cancel();
    assert_eq!(job.soon().await.unwrap_err().cause(), &Cause::Cancelled);
    all_idle(nodes).await;

    let job = owner.executor().timeout(BRIEF).map_reduce(Words::<false>).splits(and("waits"));
    assert_eq!(job.collect::<Counts>().soon().await.unwrap_err().cause(), &Cause::TimedOut);
    all_idle(nodes).await;
}

#[tokio::test]
async fn a_key_with_more_values_than_the_budget_is_exact_and_unread_values_are_skipped() {
    let nodes @ [owner, ..] = &three(|node| node.shuffle_memory(64 << 10)).await;
    let splits = ["flood first first", "first flood last", "flood"].map(String::from);
    let job = owner.executor().map_reduce(Words::<false>).splits(splits).partitions(1);
    let counts: Vec<_> = job.collect().soon().await.unwrap();
    assert_eq!(counts, [("first".into(), 1), ("flood".into(), 150_000), ("last".into(), 1)]);
    all_idle(nodes).await;
}

#[tokio::test]
async fn the_outputs_of_a_killed_node_are_made_again() {
    let mut cluster = Cluster::new();
    let [owner, doomed] = cluster.nodes_with(["owner", "doomed"], |_, node| with_jobs(node)).await;
    let _gate = owner.submit(Held(1));
    let gate = cluster.next_run().await;
    let mut job = owner.executor().map_reduce(Words::<true>).splits(texts()).collect::<Counts>();
    until(|| owner.stats().submitted > 21).await;
    // It takes the slot after the maps and before the reduces.
    let plug = owner.submit(Held(0));
    until(|| owner.stats().submitted > 22).await;
    gate.succeed();
    let _run = cluster.next_run().await;
    until(|| job.progress().maps.done() == 20).await;
    drop(doomed);
    plug.soon().await.unwrap_err();
    let _worker = cluster.start(with_jobs(cluster.describe("worker"))).await;
    assert_eq!((&mut job).soon().await.unwrap(), plain_loop());
    assert_eq!((job.progress().reruns, job.progress().epoch), (20, 0));
}

#[tokio::test]
async fn a_result_too_large_for_the_owner_is_refused_and_can_be_written_instead() {
    let committed = std::sync::Arc::new(Committed::default());
    let [owner, _a, _b] =
        &three(|node| node.max_payload(2000).shared_state(committed.clone())).await;
    let job = || owner.executor().map_reduce(Words::<true>).splits(texts());
    let error = job().partitions(1).collect::<Counts>().soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::TooLarge { limit: 2000, .. }), "{error}");

    let output = job().partitions(400).write().soon().await.unwrap();
    let committed = committed.lock().unwrap();
    assert_eq!((output.epoch, output.partitions, committed.len()), (0, 400, 400));
    assert!(committed.values().all(|rows| rows.is_sorted()));
    assert_eq!(committed.values().flatten().cloned().collect::<Counts>(), plain_loop());
}

#[tokio::test]
async fn limits_and_a_missing_registration_are_named() {
    let [owner, _a, _b] = &three(|node| node.max_task_bytes(1 << 20)).await;
    let cause = async |job: tasklane::mapreduce::JobBuilder<Words<true>>| {
        job.collect::<Counts>().soon().await.unwrap_err().cause().clone()
    };
    let job = || owner.executor().map_reduce(Words::<true>);
    let (splits, bytes) = (
        Cause::LimitReached(Limit::Splits(100_000)),
        Cause::LimitReached(Limit::TaskBytes(1 << 20)),
    );
    assert_eq!(cause(job().splits(std::iter::repeat(String::new()))).await, splits);
    assert_eq!(cause(job().partitions(0)).await, splits);
    assert_eq!(cause(job().keys(std::iter::repeat("key".into()))).await, bytes);
    assert_eq!(cause(job().splits(texts()).partitions(50_000)).await, bytes);

    let [alone] =
        Cluster::new().nodes_with(["alone"], |_, node| node.placement_timeout(BRIEF)).await;
    let error = cause(alone.executor().map_reduce(Words).splits(texts())).await.to_string();
    assert_eq!(error, "no node can run the task: alone has not registered the task");
}

#[tokio::test]
async fn a_task_can_run_a_job_on_its_own_single_slot() {
    let [node] = Cluster::new().nodes_with(["node"], |_, node| with_jobs(node)).await;
    assert_eq!(node.submit(Distinct("a b a c".into())).soon().await.unwrap(), 3);
}

/// Each split emits values of many sizes, up to several blocks, to each of three keys.
#[derive(Serialize, Deserialize)]
struct Blobs;

const SIZES: [usize; 5] = [0, 4090, 65_530, 200_000, 3];

impl MapReduce for Blobs {
    const NAME: &'static str = "blobs";
    type Input = u8;
    type Key = u8;
    type Value = serde_bytes::ByteBuf;
    type Output = u64;
    type Error = TaskError;

    async fn map(&self, split: u8, out: &mut Emitter<Self>, _: &Context) -> Result<(), TaskError> {
        (0..3).for_each(|key| {
            SIZES.iter().for_each(|size| out.emit(&key, vec![split; *size].into()))
        });
        Ok(())
    }

    fn reduce(&self, _: &u8, blobs: impl Iterator<Item = Self::Value>) -> Result<u64, TaskError> {
        Ok(blobs.flatten().map(u64::from).sum())
    }
}

#[tokio::test]
async fn values_that_span_pages_and_blocks_come_back_whole_from_disk() {
    let nodes = three(|node| node.register_job::<Blobs>().shuffle_memory(1 << 20)).await;
    let job = nodes[0].executor().map_reduce(Blobs).splits(1..=6).partitions(2);
    let sums: BTreeMap<_, _> = job.collect().soon().await.unwrap();
    assert_eq!(sums, (0..3).map(|key| (key, 21 * SIZES.iter().sum::<usize>() as u64)).collect());
}
