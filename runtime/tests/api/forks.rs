//! Trees of forks. What needs a fault at an exact moment is among the simulation tests.

use crate::support::{Cluster, Echo, Held, Soon, Where, until};
use futures_util::FutureExt;
use futures_util::future::{try_join, try_join_all};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use tasklane::policies::Remap;
use tasklane::{Cause, Context, Limit, Node, NodeBuilder, Task, TaskError};

macro_rules! task {
    ($name:ident$(($($field:ty),*))? -> $output:ty = |$this:pat_param, $cx:ident| $body:expr) => {
        #[derive(Serialize, Deserialize)]
        struct $name$(($($field),*))?;

        impl Task for $name {
            const NAME: &'static str = stringify!($name);
            type Output = $output;
            type Error = TaskError;

            async fn run(self, $cx: Context) -> Result<$output, TaskError> {
                let $this = self;
                $body
            }
        }
    };
}

/// How many bodies are running, and the most that ever were.
#[derive(Default)]
struct Live(AtomicUsize, AtomicUsize);

task!(Fib(u64) -> u64 = |Fib(n), cx| {
    let Live(now, most) = cx.state()?;
    most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
    let mut sum = n;
    if n >= 2 {
        let left = cx.fork(Fib(n - 1));
        sum = cx.inline(Fib(n - 2)).await? + left.await?;
    }
    now.fetch_sub(1, SeqCst);
    Ok(sum)
});
// These two call each other, which must compile too.
task!(Even(u64) -> bool = |Even(n), cx| Ok(n == 0 || cx.fork(Odd(n - 1)).await?));
task!(Odd(u64) -> bool = |Odd(n), cx| Ok(n != 0 && cx.inline(Even(n - 1)).await?));
task!(Abyss(u64) -> () = |Abyss(n), cx| match n {
    0 => Ok(cx.inline(Held(0)).await.map(drop)?),
    n => Ok(cx.fork(Abyss(n - 1)).await?),
});
task!(Runaway(bool) -> () = |Runaway(local), cx| match local {
    true => descend(cx).await,
    false => Ok(cx.fork(Runaway(local)).await?),
});
task!(Pair -> [String; 2] = |_, cx| {
    let older = cx.fork(Held(1));
    Ok([cx.inline(Held(0)).await?, older.await?])
});
task!(Busy -> bool = |_, cx| {
    let done = Arc::new(AtomicBool::new(false));
    let flag = done.clone();
    let fork = cx.fork_local(async move { flag.store(true, SeqCst) });
    while !done.load(SeqCst) {
        std::thread::yield_now();
    }
    Ok(fork.await.is_ok())
});
task!(Keyed -> Vec<String> = |_, cx| {
    Ok(futures_util::future::try_join_all((0..12u32).map(|key| cx.fork_at(&key, Where))).await?)
});
task!(Draw -> (String, u64) = |_, cx| Ok((cx.task_id().to_string(), cx.rng().next_u64())));
// Its first attempt sends the forks away, and its second keeps them.
task!(Draws -> bool = |_, cx| {
    let fork = |key: u32| if cx.failures() == 0 { cx.fork_at(&key, Draw) } else { cx.fork(Draw) };
    let draws = futures_util::future::try_join_all((0..2).map(fork)).await?;
    let Some(earlier) = cx.last_checkpoint::<Vec<(String, u64)>>()? else {
        cx.checkpoint(&draws).await?;
        return Err("once more".into());
    };
    Ok(earlier == draws && draws[0].0 != draws[1].0 && draws[0].1 != draws[1].1)
});
task!(Panics -> () = |_, _cx| panic!("in the child"));
task!(Errs -> () = |_, _cx| Err("in the child".into()));

task!(Causes -> Vec<String> = |_, cx| {
    let huge = Echo("x".repeat(5000));
    let causes = [
        cx.fork(Errs).await.unwrap_err().cause().clone(),
        cx.inline(Panics).await.unwrap_err().cause().clone(),
        cx.fork_at(&0, Errs).await.unwrap_err().cause().clone(),
        cx.fork_at(&0, Panics).await.unwrap_err().cause().clone(),
        cx.fork_local(std::future::poll_fn::<(), _>(|_| panic!("in the child"))).await.unwrap_err().cause().clone(),
        cx.fork_at(&0, huge).await.unwrap_err().cause().clone(),
    ];
    Ok(causes.iter().map(Cause::to_string).collect())
});

fn descend(cx: Context) -> futures_util::future::BoxFuture<'static, Result<(), TaskError>> {
    Box::pin(async move { cx.fork_local(descend(cx.clone())).await? })
}

fn with_trees(node: NodeBuilder) -> NodeBuilder {
    let node = node.state(Live::default()).register::<Fib>().register::<Even>().register::<Odd>();
    let node = node.register::<Abyss>().register::<Runaway>().register::<Pair>().register::<Busy>();
    let node = node.register::<Keyed>().register::<Draw>().register::<Draws>();
    node.register::<Panics>().register::<Errs>().register::<Causes>()
}

async fn alone(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> (Cluster, Node) {
    let mut cluster = Cluster::new();
    let [node] = cluster.nodes_with(["node"], |_, node| adjust(with_trees(node))).await;
    (cluster, node)
}

#[tokio::test]
async fn one_slot_works_depth_first_and_no_fork_becomes_a_task() {
    let (_, node) = alone(|node| node).await;
    assert_eq!(node.submit(Fib(25)).soon().await.unwrap(), 75_025);
    assert_eq!((node.state::<Live>().unwrap().1.load(SeqCst), node.stats().submitted), (25, 1));
}

#[tokio::test]
async fn a_chain_of_a_hundred_thousand_neither_runs_nor_drops_past_the_stack() {
    let (mut cluster, node) = alone(|node| node).await;
    assert!(node.submit(Even(100_000)).soon().await.unwrap());
    let handle = node.submit(Abyss(100_000));
    let bottom = cluster.next_run().await;
    drop(handle);
    bottom.stopped().await;
    cluster.assert_nothing_else_ran(&[&node]).await;
}

#[tokio::test]
async fn runaway_recursion_fails_the_job_and_not_the_node() {
    let (_, node) = alone(|node| node.max_fork_depth(5000)).await;
    for local in [false, true] {
        let error = node.submit(Runaway(local)).soon().await.unwrap_err();
        assert_eq!(error.to_string(), Cause::LimitReached(Limit::ForkDepth(5000)).to_string());
    }
    assert_eq!(node.submit(Fib(10)).soon().await.unwrap(), 55);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_idle_slot_takes_a_fork_while_its_parent_computes_without_yielding() {
    let (_, node) = alone(|node| node.slots(2)).await;
    assert!(node.submit(Busy).soon().await.unwrap());
    assert_eq!(node.submit(Fib(22)).soon().await.unwrap(), 17_711);
}

#[tokio::test]
async fn a_late_joiner_steals_and_a_lost_thief_is_made_up_for_only_with_failover() {
    for retries in [0, 1] {
        let (mut cluster, node) = alone(|node| node).await;
        let handle = node.executor().failover(Remap::times(retries)).submit(Pair);
        let inline = cluster.next_run().await;
        let thief = cluster.start(cluster.describe("thief")).await;
        let stolen = cluster.next_run().await;
        assert_eq!((stolen.node(), stolen.tag), ("thief", 1));
        until(|| node.stats().forks_stolen == 1).await;
        let lost = Cause::NodeLost(thief.member().clone());
        drop(thief);
        if retries == 0 {
            assert_eq!(handle.soon().await.unwrap_err().cause(), &lost);
            inline.stopped().await;
        } else {
            inline.succeed();
            cluster.next_run().await.succeed();
            assert_eq!(handle.soon().await.unwrap(), ["node", "node"]);
        }
        cluster.assert_nothing_else_ran(&[&node]).await;
    }
}

#[tokio::test]
async fn a_waiting_parent_frees_its_slot_and_cancelling_the_root_stops_the_thief() {
    let mut cluster = Cluster::new();
    let [a, b] = &cluster
        .nodes_with(["a", "b"], |name, node| if name == "a" { with_trees(node) } else { node })
        .await;
    let handle = b.submit(Pair);
    let [inline, stolen] = cluster.next_runs().await;
    inline.succeed();
    assert_eq!(a.executor().filter(["a"]).submit(Where).soon().await.unwrap(), "a");
    handle.cancel();
    stolen.stopped().await;
    cluster.assert_nothing_else_ran(&[a, b]).await;
}

#[tokio::test]
async fn a_fork_by_key_runs_where_the_key_lives_among_the_roots_nodes() {
    let mut cluster = Cluster::new();
    let [owner, ..] =
        &cluster.nodes_with(["owner", "a", "b", "c"], |_, node| with_trees(node)).await;
    let executor = owner.executor().filter(["a", "b"]);
    let homes: Vec<_> = (0..12u32).map(|key| executor.locate(&key).unwrap().to_string()).collect();
    assert_eq!(executor.submit(Keyed).soon().await.unwrap(), homes);
}

#[tokio::test]
async fn a_fork_has_the_same_id_and_numbers_wherever_and_however_often_it_runs() {
    let (_, node) = alone(|node| node).await;
    let executor = node.executor().failover(tasklane::policies::RandomNode::times(1));
    assert!(executor.submit(Draws).soon().await.unwrap());
}

#[tokio::test]
async fn a_childs_error_panic_or_size_reaches_its_parent_typed() {
    let (_, node) = alone(|node| node.max_payload(4000)).await;
    let (erred, panicked) = ("the task returned an error", "the task panicked: in the child");
    let too_large = "5007 encoded bytes exceed `max_payload` (4000)";
    assert_eq!(
        node.submit(Causes).soon().await.unwrap(),
        [erred, panicked, erred, panicked, panicked, too_large]
    );
    until(|| node.stats().is_idle()).await;
}

task!(Search -> () = |_, cx| {
    let lent = cx.clone();
    let search = move || while !lent.is_cancelled() { std::thread::yield_now() };
    cx.blocking(search).await;
    Ok(())
});
task!(Race -> () = |_, cx| {
    let fails = async { Err::<(), TaskError>("found".into()) };
    try_join(async { Ok(cx.fork(Search).await?) }, fails).await.map(drop)
});
task!(Abandon(u32) -> () = |Abandon(links), cx| {
    let chain = (0..links).fold(cx.fork_local(async {}), |fork, _| cx.fork_local(fork.map(drop)));
    drop(chain);
    Ok(())
});
task!(Fan(u32, u32) -> u32 = |Fan(depth, width), cx| match (depth, width) {
    (0, 0) => Ok((tokio::task::yield_now().await, 1).1),
    (0, _) => Ok(try_join_all((0..width).map(|_| cx.fork(Fan(0, 0)))).await?.iter().sum()),
    _ => Ok(cx.fork(Fan(depth - 1, width)).await?),
});
// Gives the most bodies that were entered while the runtime's one thread ran nothing else.
task!(Both(u32) -> usize = |Both(depth), cx| {
    let entered = cx.state::<Arc<AtomicUsize>>()?.fetch_add(1, SeqCst);
    if depth == 0 {
        return Ok(entered);
    }
    let (left, right) = try_join(cx.fork(Both(depth - 1)), cx.fork(Both(depth - 1))).await?;
    Ok(left.max(right))
});

#[derive(Serialize, Deserialize)]
struct Hasty;

impl Task for Hasty {
    const NAME: &'static str = "hasty";
    type Output = ();
    type Error = TaskError;

    fn run(self, cx: Context) -> impl Future<Output = Result<(), TaskError>> {
        assert_eq!(cx.attempt(), 0, "before it had a future");
        async { Ok(()) }
    }
}

task!(Patient -> bool = |_, cx| {
    let errors = [cx.fork(Hasty).await.unwrap_err(), cx.inline(Hasty).await.unwrap_err()];
    Ok(errors.iter().all(|error| matches!(error.cause(), Cause::Panicked(_))))
});

async fn solo(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> Node {
    let [node] = Cluster::new().nodes_with(["alone"], |_, node| adjust(node)).await;
    node
}

#[tokio::test]
async fn blocking_code_that_a_failed_parent_leaves_behind_is_told_to_stop() {
    let node = solo(|node| node.register::<Race>()).await;
    assert_eq!(node.submit(Race).soon().await.unwrap_err().to_string(), "found");
}

#[tokio::test]
async fn a_long_chain_of_forks_that_hold_each_other_can_be_dropped() {
    let node = solo(|node| node.register::<Abandon>()).await;
    node.submit(Abandon(100_000)).soon().await.unwrap();
}

#[tokio::test]
async fn width_does_not_count_as_depth() {
    let node = solo(|node| node.register::<Fan>().max_fork_depth(100)).await;
    for depth in [31, 32, 33] {
        assert_eq!(node.submit(Fan(depth, 5000)).soon().await.unwrap(), 5000);
    }
}

#[tokio::test]
async fn a_tree_that_joins_with_a_combinator_lets_its_thread_go() {
    let entered = Arc::new(AtomicUsize::new(0));
    let node = solo(|node| node.register::<Both>().state(entered.clone())).await;
    let mut tree = node.submit(Both(16));
    let most = loop {
        entered.store(0, SeqCst);
        tokio::task::yield_now().await;
        if let Some(most) = (&mut tree).now_or_never() {
            break most.unwrap();
        }
    };
    assert!(most < 1 << 15, "{most} of 131,071 bodies ran in one go");
}

#[tokio::test]
async fn a_child_that_panics_before_it_has_a_future_gives_its_parent_an_error() {
    let node = solo(|node| node.register::<Patient>()).await;
    assert!(node.submit(Patient).soon().await.unwrap());
}
