//! Results that stay on their workers.

use crate::support::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use tasklane::policies::Remap;
use tasklane::{Cause, Context, Executor, Node, NodeBuilder, Remote, Scope, Task, TaskError};

const LARGE: usize = 3 << 20;

#[derive(Serialize, Deserialize)]
enum Text {
    /// This many bytes, which begin with its node's name.
    Make(usize),
    /// Its inputs one after another.
    Join(BTreeMap<u8, Option<Remote<String>>>),
    /// Its node's name and its input's length.
    Measure(Remote<String>),
    /// The same by a child and by a fork, and then for a value that it keeps itself.
    Delegate(Remote<String>),
    Fail,
}

impl Task for Text {
    const NAME: &'static str = "text";
    type Output = String;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<String, TaskError> {
        let name = cx.node().name();
        match self {
            Self::Make(size) => Ok(name.to_owned() + &".".repeat(size - name.len())),
            Self::Join(inputs) => {
                let mut all = String::new();
                for input in inputs.values().flatten() {
                    all += &cx.fetch(input).await?;
                }
                Ok(all)
            }
            Self::Measure(input) => Ok(format!("{name}:{}", cx.fetch(&input).await?.len())),
            Self::Delegate(input) => {
                let child = cx.executor().submit(Self::Measure(input.clone())).await?;
                let fork = cx.fork(Self::Measure(input.clone())).await?;
                let own = cx.executor().keep(join([&input, &input]));
                Ok(format!("{child} {fork} {}", cx.fetch(&own).await?.len()))
            }
            Self::Fail => Err("the disk is on fire".into()),
        }
    }
}

/// Returns its input unread.
#[derive(Serialize, Deserialize)]
struct Leak(Remote<String>);

impl Task for Leak {
    const NAME: &'static str = "leak";
    type Output = Remote<String>;
    type Error = TaskError;

    async fn run(self, _: Context) -> Result<Remote<String>, TaskError> {
        Ok(self.0)
    }
}

fn join<const N: usize>(inputs: [&Remote<String>; N]) -> Text {
    Text::Join((0..).zip(inputs.map(|it| Some(it.clone()))).collect())
}

fn texts(node: NodeBuilder) -> NodeBuilder {
    node.register::<Text>().register::<Leak>().max_payload(1 << 20)
}

async fn three(cluster: &mut Cluster) -> Vec<Node> {
    cluster.nodes_with(["owner", "a", "b"], |_, node| texts(node)).await.into()
}

fn on(owner: &Node, name: &'static str) -> Executor {
    owner.executor().filter(Scope::All.and(move |node| node.name() == name))
}

#[tokio::test]
async fn values_pass_max_payload_and_are_freed_with_their_last_reference() {
    for (mut cluster, owner, worker) in pairs_with(texts).await {
        let (small, large) = (owner.keep(Text::Make(10)), owner.keep(Text::Make(LARGE)));
        let joined = owner.keep(join([&small, &large, &small]));
        drop((small, large));
        let (text, name) = (owner.fetch(&joined).soon().await.unwrap(), worker.member().name());
        assert!(text.len() == LARGE + 20 && text[10..].starts_with(name));
        until(|| worker.stats().held_outputs == 1).await;
        drop(joined);
        cluster.assert_nothing_else_ran(&[&owner, &worker]).await;
    }
}

#[tokio::test]
async fn a_task_goes_to_its_largest_input_and_fetches_the_others() {
    let mut cluster = Cluster::new();
    let nodes = three(&mut cluster).await;
    for (near, far) in [("a", "b"), ("b", "a")] {
        let large = on(&nodes[0], near).keep(Text::Make(LARGE));
        let small = on(&nodes[0], far).keep(Text::Make(100_000));
        let joined = nodes[0].keep(join([&small, &large]));
        let answer = nodes[0].submit(Text::Measure(joined)).soon().await.unwrap();
        assert_eq!(answer, format!("{near}:{}", LARGE + 100_000));
    }
}

#[tokio::test]
async fn a_task_waits_for_its_input_in_no_slot_and_a_dropped_remote_cancels_its_task() {
    let mut cluster = Cluster::new();
    let nodes = three(&mut cluster).await;
    let input = on(&nodes[0], "a").keep(Held(0));
    let (reader, run) = (on(&nodes[0], "b").submit(Text::Measure(input)), cluster.next_run().await);
    assert_eq!(on(&nodes[0], "b").submit(Where).soon().await.unwrap(), "b");
    run.succeed();
    assert_eq!(reader.soon().await.unwrap(), "b:1");

    let (unwanted, run) = (nodes[0].keep(Held(1)), cluster.next_run().await);
    drop(unwanted);
    run.stopped().await;
}

#[tokio::test]
async fn children_forks_and_broadcasts_read_an_input_too() {
    let mut cluster = Cluster::new();
    let nodes = three(&mut cluster).await;
    let input = nodes[0].keep(Text::Make(50_000));
    let answer = nodes[0].submit(Text::Delegate(input.clone())).soon().await.unwrap();
    assert_eq!(answer.replace(['a', 'b'], ""), ":50000 :50000 100000");
    let replies = nodes[0].executor().broadcast().submit(Text::Measure(input));
    let replies: Vec<_> = futures_util::StreamExt::collect(replies).soon().await;
    assert_eq!(replies.len(), 2);
    replies
        .into_iter()
        .for_each(|(node, it)| assert_eq!(it.unwrap(), format!("{}:50000", node.name())));
    cluster.assert_nothing_else_ran(&[&nodes[0], &nodes[1], &nodes[2]]).await;
}

#[tokio::test]
async fn a_failed_input_fails_all_that_depend_on_it_with_the_first_cause() {
    let [_, (_cluster, owner, worker)] = pairs_with(texts).await;
    let last = (0..5000).fold(owner.keep(Text::Fail), |input, _| owner.keep(join([&input])));
    let error = owner.submit(Text::Measure(last.clone())).soon().await.unwrap_err();
    let Cause::InputFailed(input) = error.cause() else { panic!("{error}") };
    assert_eq!((input.task(), input.cause()), ("text", &Cause::Task));
    assert_eq!((input.message(), worker.stats().started), (Some("the disk is on fire"), 1));
    assert_eq!(owner.fetch(&last).soon().await.as_ref(), Err(error.cause()));
}

#[tokio::test]
async fn a_lost_value_is_made_again_from_its_lineage_only_under_failover() {
    for has_failover in [true, false] {
        let mut cluster = Cluster::new();
        let mut nodes = three(&mut cluster).await;
        let plain = nodes[0].executor();
        let executor = if has_failover { plain.failover(Remap::times(1)) } else { plain };
        let value = executor.keep(join([&executor.keep(Text::Make(LARGE))]));
        let holder = nodes[0].fetch(&value).soon().await.unwrap()[..1].to_owned();
        kill(&mut nodes, &holder).await;
        match nodes[0].fetch(&value).soon().await {
            Ok(text) => assert!(has_failover && text.len() == LARGE && !text.starts_with(&holder)),
            Err(Cause::InputFailed(input)) => {
                assert!(!has_failover && matches!(input.cause(), Cause::OutputLost(_)), "{input}")
            }
            Err(cause) => panic!("{cause}"),
        }
    }
}

#[tokio::test]
async fn values_move_off_a_node_that_drains_and_end_with_their_owner() {
    let mut cluster = Cluster::new();
    let mut nodes = three(&mut cluster).await;
    let value = on(&nodes[0], "a").keep(Text::Make(LARGE));
    let before = nodes[0].fetch(&value).soon().await.unwrap();
    nodes.remove(1).leave(AGES).soon().await;
    assert!(nodes[0].fetch(&value).soon().await.unwrap() == before);
    assert_eq!((nodes[1].stats().started, nodes[1].stats().held_outputs), (0, 1));

    kill(&mut nodes, "owner").await;
    cluster.assert_nothing_else_ran(&[&nodes[0]]).await;
    let error = nodes[0].submit(Text::Measure(value.clone())).soon().await.unwrap_err();
    assert!(error.to_string().contains("its `Remote` belongs to the node"), "{error}");
    assert_eq!(nodes[0].fetch(&value).soon().await.as_ref(), Err(error.cause()));
}

#[tokio::test]
async fn values_past_the_budget_spill_and_read_the_same() {
    for (_cluster, owner, worker) in pairs_with(|node| texts(node).shuffle_memory(1 << 20)).await {
        let values = [(); 4].map(|()| owner.keep(Text::Make(400_000)));
        let joined = owner.keep(join(values.each_ref()));
        let one = owner.fetch(&values[3]).soon().await.unwrap();
        assert!(owner.fetch(&joined).soon().await.unwrap() == one.repeat(4));
        until(|| worker.stats().spilled_bytes > 2_000_000).await;
        assert!(worker.stats().shuffle_bytes <= 1 << 20);
    }
}

#[tokio::test]
async fn a_remote_in_a_result_is_refused() {
    let [_, (_cluster, owner, _worker)] = pairs_with(texts).await;
    let error = owner.submit(Leak(owner.keep(Text::Make(10)))).soon().await.unwrap_err();
    assert!(error.to_string().contains("a `Remote` can be a field only of a task"), "{error}");
}
