//! Nested waits, unread results and joining nodes, on real threads.

use crate::support::*;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tasklane::policies::{FailoverPolicy, Failure, MappingPolicy, Placement, Selection, Verdict};
use tasklane::{Context, Node, NodeBuilder, Task, TaskError};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Waits {
    Not,
    InBlockingCode,
    InPlace,
    WithPermit,
    /// For one child without the permit, and then for one with it.
    Twice,
    /// As `Twice`, but for three without it.
    Often,
    /// For a child that waits in blocking code.
    AtTwoLevels,
}

impl Task for Waits {
    const NAME: &'static str = "waits";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let (runtime, child) = (Handle::current(), |child: Self| cx.executor().submit(child));
        match self {
            Self::Not => {}
            Self::InPlace => tokio::task::block_in_place(|| runtime.block_on(child(Self::Not)))?,
            Self::InBlockingCode | Self::AtTwoLevels => {
                let is_last = matches!(self, Self::InBlockingCode);
                let child = child(if is_last { Self::Not } else { Self::InBlockingCode });
                cx.blocking(move || runtime.block_on(child)).await?;
            }
            Self::WithPermit | Self::Twice | Self::Often => {
                for _ in 0..match self {
                    Self::Often => 3,
                    Self::Twice => 1,
                    _ => 0,
                } {
                    child(Self::Not).await?;
                }
                let _permit = cx.state::<Semaphore>()?.acquire().await?;
                child(Self::Not).await?;
            }
        }
        Ok(())
    }
}

async fn lone(adjust: impl FnOnce(NodeBuilder) -> NodeBuilder) -> Node {
    let mut cluster = Cluster::new();
    let node = cluster.describe("lone").failure_timeout(Duration::from_millis(500));
    cluster.start(adjust(node)).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_way_of_waiting_for_a_child_ends_on_one_slot() {
    use Waits::*;
    let alike = [InBlockingCode, InPlace, WithPermit, Twice, Often, AtTwoLevels].map(|it| [it; 2]);
    for ways in alike.into_iter().chain([[Twice, WithPermit]]) {
        let node = lone(|node| node.register::<Waits>().state(Semaphore::new(1))).await;
        let outcomes = join_all((0..10).map(|nth| node.submit(ways[nth % 2]))).soon().await;
        assert!(outcomes.iter().all(Result::is_ok));
    }
}

const PAGE: usize = 50_000;
const BUDGET: usize = 20 * PAGE;

fn frugal(node: NodeBuilder) -> NodeBuilder {
    node.register::<Pages>().max_task_bytes(BUDGET).worker_memory(BUDGET).state(AtomicUsize::new(0))
}

#[derive(Serialize, Deserialize)]
enum Pages {
    One,
    /// Forks a [`Held`] task and then this many pages, and joins them in that order.
    Forked(usize),
}

impl Task for Pages {
    const NAME: &'static str = "pages";
    type Output = String;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<String, TaskError> {
        let Self::Forked(count) = self else {
            cx.state::<AtomicUsize>()?.fetch_add(1, SeqCst);
            return Ok("x".repeat(PAGE));
        };
        let first = cx.fork_at(&0, Held(0));
        let pages: Vec<_> = (0..count).map(|_| cx.fork(Self::One)).collect();
        first.await?;
        for page in pages {
            assert_eq!(page.await?.len(), PAGE);
        }
        Ok(String::new())
    }
}

/// Waits until the owner is congested and nothing runs, and returns how many pages were made.
async fn made_until_congested(node: &Node, running: usize) -> usize {
    let made = || node.state::<AtomicUsize>().unwrap().load(SeqCst);
    until(|| made() * PAGE >= BUDGET / 2 && node.stats().in_flight <= running).await;
    // Whatever could still start would do so before this does.
    node.executor().priority(-1).submit(Where).soon().await.unwrap();
    made()
}

#[tokio::test(flavor = "multi_thread")]
async fn unread_results_hold_back_the_rest_and_any_handle_may_be_awaited() {
    let node = lone(frugal).await;
    let mut handles: Vec<_> = (0..200).map(|_| node.submit(Pages::One)).collect();
    let detached = node.submit(Pages::One);
    let made = made_until_congested(&node, 0).await;
    assert!(made * PAGE <= BUDGET, "{made} were made");
    detached.detach();
    until(|| node.state::<AtomicUsize>().unwrap().load(SeqCst) > made).await;
    // A wait that was given up must not stand in the way of a later one.
    assert!((&mut handles[100]).now_or_never().is_none());
    while let Some(handle) = handles.pop() {
        assert_eq!(handle.soon().await.unwrap().len(), PAGE);
    }
    until(|| node.stats().is_idle()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_that_has_polled_every_handle_and_then_stops_holds_back_the_rest() {
    let node = lone(frugal).await;
    let mut handles: Vec<_> = (0..200).map(|_| node.submit(Pages::One)).collect();
    made_until_congested(&node, 0).await;
    handles[100..].iter_mut().for_each(|handle| drop(handle.now_or_never()));
    let made = made_until_congested(&node, 0).await;
    assert!(made * PAGE <= 2 * BUDGET, "{made} were made");
}

#[tokio::test(flavor = "multi_thread")]
async fn results_of_forks_that_wait_to_be_joined_hold_back_the_rest() {
    let mut cluster = Cluster::new();
    let node = cluster.start(frugal(cluster.describe("lone").slots(3))).await;
    let root = node.submit(Pages::Forked(200));
    let first = cluster.next_run().await;
    let made = made_until_congested(&node, 2).await;
    assert!(made * PAGE <= 2 * BUDGET, "{made} were made");
    first.succeed();
    root.soon().await.unwrap();
}

#[tokio::test]
async fn a_map_takes_more_tasks_as_soon_as_a_node_joins() {
    let mut cluster = Cluster::new();
    let [owner, _small] = cluster.nodes(["owner", "small"]).await;
    let executor = owner.executor();
    let _reader = tokio::spawn(async move { executor.map((0..200).map(Held)).count().await });
    let mut runs = vec![cluster.next_run().await];
    let _large = cluster.start(cluster.describe("large").slots(100)).await;
    while runs.len() < 101 {
        runs.push(cluster.next_run().await);
    }
    assert_eq!(runs.iter().filter(|run| run.node() == "large").count(), 100);
}

/// Takes only the node `a`.
struct OnlyA;

impl MappingPolicy for OnlyA {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let node = cx.candidates().iter().find(|node| node.name() == "a");
        node.map_or(Selection::refuse("a is no candidate"), Selection::on)
    }
}

#[tokio::test]
async fn a_retry_goes_to_another_node_unless_its_mapping_policy_refuses_that() {
    struct Retry;
    impl FailoverPolicy for Retry {
        fn on_failure(&mut self, _: &mut Failure<'_>) -> Verdict {
            Verdict::retry()
        }
    }
    let mut cluster = Cluster::new();
    let [owner, _a, _b] = cluster.nodes(["owner", "a", "b"]).await;
    let (free, bound) = (owner.executor().failover(Retry), owner.executor().mapping(OnlyA));
    let cases = [(free, false), (bound.failover(Retry), true)];
    for (executor, stays) in cases {
        let handle = executor.submit(Held(0));
        let first = cluster.next_run().await;
        let node = first.node().to_owned();
        first.fail("no");
        let second = cluster.next_run().await;
        assert_eq!(second.node() == node, stays);
        second.succeed();
        handle.soon().await.unwrap();
    }
}
