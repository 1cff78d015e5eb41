//! Nodes whose builds differ in a type, values read as another type, and errors too large to send.

use crate::support::*;
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use tasklane::mapreduce::{OutputWriter, Partition};
use tasklane::policies::{Collocate, RandomNode, Remap, locator};
use tasklane::{Batch, Cause, Context, Emitter, Json, MapReduce, NoError, Node, Sink, Started};
use tasklane::{Task, TaskError, Written};

trait Value: Serialize + DeserializeOwned + Default + Send + Sync + 'static {}
impl<T: Serialize + DeserializeOwned + Default + Send + Sync + 'static> Value for T {}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Pay {
    from: u64,
    to: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Swapped {
    to: u64,
    from: u64,
}

const PAY: Pay = Pay { from: 1, to: 2 };

/// One task as any build has it: with this input, output and error. It fails if it is told to.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
struct Call<I: Value, O = (), E = (), const VERSION: u32 = 0>(I, bool, PhantomData<(O, E)>);

impl<I: Value, O: Value, E: Value, const VERSION: u32> Task for Call<I, O, E, VERSION> {
    const NAME: &'static str = "call";
    const VERSION: u32 = VERSION;
    type Output = (O, u32);
    type Error = E;

    async fn run(self, _: Context) -> Result<(O, u32), E> {
        if self.1 { Err(E::default()) } else { Ok((O::default(), VERSION)) }
    }
}

#[track_caller]
fn assert_names(cause: &Cause, task: &str) {
    let Cause::Undecodable(problem) = cause else { panic!("{cause:?}") };
    assert!(problem.contains(&format!("{task:?}")) && problem.contains("`VERSION`"), "{problem}");
}

#[tokio::test]
async fn a_task_a_result_or_an_error_of_another_shape_is_an_error_that_names_the_task() {
    for (_cluster, owner, _worker) in pairs_with(|it| it.register::<Call<Pay, Pay, Pay>>()).await {
        let task = owner.submit(Call::<Swapped, Pay, Pay>(Swapped::default(), false, PhantomData));
        let error = task.soon().await.unwrap_err();
        assert_names(error.cause(), "call");
        assert_eq!(error.started(), Started::No);
        for fails in [false, true] {
            let task = owner.submit(Call::<Pay, Swapped, Swapped>(PAY, fails, PhantomData));
            assert_names(task.soon().await.unwrap_err().cause(), "call");
        }
        assert!(owner.submit(Call::<Pay, Pay, Pay>(PAY, false, PhantomData)).soon().await.is_ok());
    }
}

#[tokio::test]
async fn one_node_serves_several_versions_of_a_task() {
    type Old = Call<Pay, (), (), 1>;
    type New = Call<Swapped, (), (), 2>;
    for (_cluster, owner, _worker) in pairs_with(|it| it.register::<Old>().register::<New>()).await
    {
        for _ in 0..2 {
            let old = owner.submit::<Old>(Call(PAY, false, PhantomData));
            let new = owner.submit::<New>(Call(Swapped::default(), false, PhantomData));
            assert_eq!((old.soon().await, new.soon().await), (Ok(((), 1)), Ok(((), 2))));
        }
    }
}

#[tokio::test]
async fn keys_and_checkpoints_are_read_as_what_they_are_or_not_at_all() {
    let mut cluster = Cluster::new();
    let [node] = cluster.nodes(["a"]).await;
    let _parts = node.executor().failover(RandomNode::times(1)).submit_keys(0..6i32, Held(0));
    let run = cluster.next_run().await;
    assert_names(&run.cx.keys::<u64>().unwrap_err(), "held");
    assert_eq!(run.cx.keys::<i64>().unwrap(), [0, 1, 2, 3, 4, 5]);
    run.cx.checkpoint(&PAY).soon().await.unwrap();
    run.fail("again");
    let run = cluster.next_run().await;
    assert_names(&run.cx.last_checkpoint::<Swapped>().unwrap_err(), "held");
    assert_eq!(run.cx.last_checkpoint(), Ok(Some(PAY)));
}

#[tokio::test]
async fn a_locator_reads_true_keys_and_one_of_raw_bytes_sees_only_the_key() {
    let mut cluster = Cluster::new();
    let [a, _b] = cluster.nodes(["a", "b"]).await;
    let typed = locator(|user: u64| [["a", "b"][user as usize % 2]]);
    let typed = a.executor().mapping(Collocate::by(typed));
    assert_eq!(typed.key(&7u32).submit(Where).soon().await.unwrap(), "b");
    let error = typed.key(&7i32).submit(Where).soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::Policy { .. }), "{error}");
    assert_eq!(typed.locate(&7i32), None);

    let raw = Collocate::by(|key: &[u8]| vec![if key == [1, 2] { "b" } else { "a" }.to_owned()]);
    assert_eq!(a.executor().mapping(raw).key(&PAY).submit(Where).soon().await.unwrap(), "b");
}

#[tokio::test]
async fn keys_of_every_type_keep_the_homes_of_the_first_release() {
    let mut cluster = Cluster::new();
    let [a, _b, _c] = cluster.nodes(["a", "b", "c"]).await;
    let executor = a.executor();
    let homes = (0..8u64).flat_map(|it| {
        let pay = Pay { from: it, to: 1000 };
        [executor.locate(&it), executor.locate(&format!("user-{it}")), executor.locate(&pay)]
    });
    assert_eq!(
        homes.map(|it| it.unwrap().to_string()).collect::<String>(),
        "aabcaabcaaabbcccbbababcb"
    );
}

#[derive(Serialize, Deserialize)]
struct ForksAt<T>(PhantomData<T>);

impl<T: Value> Task for ForksAt<T> {
    const NAME: &'static str = "forks-at";
    type Output = Vec<Option<String>>;
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<Self::Output, NoError> {
        let mut problems = Vec::new();
        for key in 0..16 {
            let fork = cx.fork_at(&key, Call::<T>(T::default(), false, PhantomData));
            problems.push(fork.await.err().map(|error| error.cause().to_string()));
        }
        Ok(problems)
    }
}

#[tokio::test]
async fn a_fork_of_another_shape_is_an_error() {
    let mut cluster = Cluster::new();
    let build = |name: &str, node: tasklane::NodeBuilder| match name {
        "old" => node.register::<ForksAt<Pay>>().register::<Call<Pay>>(),
        _ => node.register::<Call<Swapped>>(),
    };
    let [old, _new] = cluster.nodes_with(["old", "new"], build).await;
    let problems = old.submit(ForksAt::<Pay>(PhantomData)).soon().await.unwrap();
    let refused = problems.iter().flatten().filter(|it| it.contains("\"call\"")).count();
    assert!(0 < refused && refused < 16, "{problems:?}");
}

/// Emits each input as a key. Written outputs go to the node's state.
#[derive(Serialize, Deserialize)]
struct Count<O>(PhantomData<O>);

type Table = Mutex<Vec<(PathBuf, u64)>>;
struct ToTable(Context);

impl<O: Value + From<u32> + Into<i128>> MapReduce for Count<O> {
    const NAME: &'static str = "count";
    type Input = PathBuf;
    type Key = PathBuf;
    type Value = u32;
    type Output = O;
    type Error = NoError;

    async fn map(&self, key: PathBuf, out: &mut Emitter<Self>, _: &Context) -> Result<(), NoError> {
        out.emit::<Path>(&key, 1);
        Ok(())
    }

    fn reduce(&self, _: &PathBuf, counts: impl Iterator<Item = u32>) -> Result<O, NoError> {
        Ok(counts.sum::<u32>().into())
    }

    fn writer(
        &self,
        _: Partition,
        cx: &Context,
    ) -> Result<Box<dyn OutputWriter<Self> + '_>, NoError> {
        Ok(Box::new(ToTable(cx.clone())))
    }
}

impl<O: Value + From<u32> + Into<i128>> OutputWriter<Count<O>> for ToTable {
    fn write(&mut self, key: PathBuf, count: O) -> Result<(), NoError> {
        self.0.state::<Table>().unwrap().lock().unwrap().push((key, count.into() as u64));
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<(), NoError> {
        Ok(())
    }
}

async fn counting_node() -> Node {
    let node = |_: &str, node: tasklane::NodeBuilder| {
        node.register_job::<Count<u64>>().state(Table::default())
    };
    let [node] = Cluster::new().nodes_with(["a"], node).await;
    node
}

#[tokio::test]
async fn a_jobs_output_of_another_shape_is_an_error() {
    let job = counting_node().await.executor().map_reduce(Count::<i64>(PhantomData));
    let counts = job.splits(["a".into(), "a".into()]).collect::<Vec<_>>().soon().await;
    assert_names(counts.unwrap_err().cause(), "count");
}

#[tokio::test]
async fn equal_keys_that_encode_differently_are_one_key() {
    let node = counting_node().await;
    let paths = (0..20).flat_map(|it| [format!("{it}"), format!("{it}/"), format!("{it}/.")]);
    let job = || {
        let job = node.executor().map_reduce(Count::<u64>(PhantomData));
        job.splits(paths.clone().map(PathBuf::from)).partitions(8)
    };
    job().write().soon().await.unwrap();
    let mut written = node.state::<Table>().unwrap().lock().unwrap().clone();
    written.sort();
    let expected: BTreeMap<_, _> = (0..20).map(|it| (PathBuf::from(it.to_string()), 3)).collect();
    assert_eq!(written, Vec::from_iter(expected.clone()));
    assert_eq!(job().collect::<BTreeMap<_, _>>().soon().await, Ok(expected));
}

#[derive(Serialize, Deserialize)]
struct Discard<V>(PhantomData<V>);

impl<V: Value> Sink for Discard<V> {
    const NAME: &'static str = "discard";
    type Key = u8;
    type Value = V;
    type Shard = ();
    type Summary = ();
    type Error = NoError;

    fn partition(&self, _: &u8, _: &Context) -> u32 {
        0
    }

    async fn open(&self, _: u32, _: &Context) -> Result<(), NoError> {
        Ok(())
    }

    async fn write(
        &self,
        _: &mut tasklane::Held<()>,
        _: Batch<Self>,
        _: &Context,
    ) -> Result<Written<()>, NoError> {
        Ok(Written::Done(()))
    }

    fn merge(_: &mut (), _: ()) {}
}

#[tokio::test]
async fn a_record_of_another_shape_is_not_written() {
    for (_cluster, owner, _worker) in pairs_with(|it| it.register_sink::<Discard<Pay>>()).await {
        let aggregator = owner.executor().aggregate(Discard::<Swapped>(PhantomData));
        let aggregator = aggregator.start().soon().await.unwrap();
        let ack = aggregator.writer().send(0, Swapped::default()).soon().await.unwrap();
        assert!(ack.soon().await.is_err());
        assert_names(aggregator.close().soon().await.unwrap_err().cause(), "discard");
    }
}

#[tokio::test]
async fn json_refuses_nan() {
    let [node] =
        Cluster::new().nodes_with(["a"], |_, it| it.register::<Call<Json<Option<f64>>>>()).await;
    let task = Call::<Json<Option<f64>>>(Json(Some(f64::NAN)), false, PhantomData);
    let error = node.submit(task).soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::Unencodable(_)), "{error:?}");
}

const LIMIT: usize = 10_000;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
enum ImportError {
    #[error("row {row}: {text}")]
    Malformed { row: u32, text: String },
    #[error("many rows")]
    Missing(Vec<u64>),
}

#[derive(Serialize, Deserialize)]
struct Import {
    has_text: bool,
}

impl Task for Import {
    const NAME: &'static str = "import";
    type Output = ();
    type Error = ImportError;

    async fn run(self, _: Context) -> Result<(), ImportError> {
        Err(match self.has_text {
            true => ImportError::Malformed { row: 7, text: "é".repeat(LIMIT) },
            false => ImportError::Missing((41..LIMIT as u64).collect()),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Quote;

impl Task for Quote {
    const NAME: &'static str = "quote";
    type Output = ();
    type Error = TaskError;

    async fn run(self, _: Context) -> Result<(), TaskError> {
        Err(TaskError::new(format!("row 7 is {}", "x".repeat(2 * LIMIT))))
    }
}

#[tokio::test]
async fn an_error_too_large_to_send_stays_the_tasks_own_and_is_not_retried() {
    let node = |it: tasklane::NodeBuilder| it.register::<Import>().register::<Quote>();
    for (_cluster, owner, _worker) in pairs_with(|it| node(it).max_payload(LIMIT)).await {
        let executor = owner.executor().failover(Remap::times(3));
        let error = executor.submit(Quote).soon().await.unwrap_err();
        assert_eq!((error.cause(), error.attempts().len()), (&Cause::Task, 1));
        let message = error.task_error().unwrap().message();
        assert!(message.starts_with("row 7 is xxx") && message.ends_with("more bytes)"));

        let mut errors = executor.map([true, false].map(|has_text| Import { has_text }));
        while let Some((index, outcome)) = errors.next().soon().await {
            let error = outcome.unwrap_err();
            assert_eq!((error.cause(), error.attempts().len()), (&Cause::Task, 1));
            match (index, error.task_error()) {
                (0, Some(ImportError::Malformed { row: 7, text })) => {
                    assert!(text.starts_with("éé"))
                }
                (1, None) => assert!(error.to_string().contains("{\"Missing\":[41,42,"), "{error}"),
                other => panic!("{other:?}"),
            }
        }
    }
}
