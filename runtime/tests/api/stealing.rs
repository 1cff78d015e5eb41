//! Tasks that wait for one node, taken by idle ones.

use crate::support::{Cluster, Held, Soon, until};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tasklane::policies::{
    MappingPolicy, NoStealing, Placement, Reason, Selection, StealPolicy, Theft, Victims,
};
use tasklane::{Context, Executor, Member, Task, TaskError};

/// An executor whose stealable tasks all have a key that lives on `home`.
fn homed(executor: Executor, home: &str) -> Executor {
    let key = (0..).find(|key: &u32| executor.locate(key).unwrap().name() == home).unwrap();
    executor.key(&key).stealable()
}

#[tokio::test]
async fn an_idle_node_takes_a_queued_task_and_one_outside_the_filter_does_not() {
    let mut cluster = Cluster::new();
    let nodes @ [owner, ..] = &cluster.nodes(["owner", "a", "b", "outside"]).await;
    let executor = homed(owner.executor().filter(["a", "b"]), "a");
    let handles = [0, 1, 2].map(|tag| executor.submit(Held(tag)));
    let runs = cluster.next_runs::<2>().await;
    assert_eq!((runs[0].node(), runs[1].node()), ("a", "b"));
    until(|| owner.stats().stolen > 0).await;
    let [first, second] = runs;
    second.succeed();
    let third = cluster.next_run().await;
    assert_eq!(third.node(), "b");
    [first, third].into_iter().for_each(|run| run.succeed());
    futures_util::future::try_join_all(handles).soon().await.unwrap();
    assert_eq!(nodes[3].stats().started, 0);
}

#[tokio::test]
async fn an_owner_steals_its_own_task_back() {
    let mut cluster = Cluster::new();
    let [owner, _a] = &cluster.nodes(["home", "a"]).await;
    let executor = homed(owner.executor(), "a");
    let _handles = [0, 1].map(|tag| executor.submit(Held(tag)));
    assert_eq!(cluster.next_runs::<2>().await.each_ref().map(|run| run.node()), ["a", "home"]);
}

#[derive(Serialize, Deserialize)]
struct Short(usize);

type Runs = Mutex<Vec<u32>>;

impl Task for Short {
    const NAME: &'static str = "short";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        cx.state::<Runs>()?.lock().unwrap()[self.0] += 1;
        if cx.rng().chance(0.02) {
            tokio::time::sleep(cx.rng().between(Duration::ZERO, Duration::from_millis(10))).await;
        }
        Ok(())
    }
}

#[tokio::test]
async fn ten_thousand_short_tasks_run_once_each_among_four_thieves() {
    let runs = Arc::new(Runs::new(vec![0; 10_000]));
    let (mut cluster, names) = (Cluster::new(), ["owner", "a", "b", "c", "d", "e"]);
    let nodes = cluster
        .nodes_with(names, |_, node| node.register::<Short>().shared_state(runs.clone()))
        .await;
    let results = homed(nodes[0].executor(), "a").map((0..10_000).map(Short));
    assert!(results.all(async |(_, result)| result.is_ok()).soon().await);
    assert!(runs.lock().unwrap().iter().all(|count| *count == 1));
    assert!(
        nodes[0].stats().stolen > 0 && nodes[2..].iter().all(|thief| thief.stats().started > 0)
    );
}

#[tokio::test]
async fn a_thief_gets_the_highest_priorities_first() {
    let mut cluster = Cluster::new();
    let [owner, _a] = &cluster.nodes(["owner", "a"]).await;
    let executor = owner
        .executor()
        .mapping(tasklane::policies::Collocate::by(|_| vec!["a".into()]))
        .key(&0)
        .stealable();
    let _plug = executor.priority(200).submit(Held(0));
    let blocked = cluster.next_run().await;
    let shuffled = (0..100).map(|place| 1 + place * 37 % 100);
    let _handles: Vec<_> =
        shuffled.map(|it| executor.priority(it as i32).submit(Held(it))).collect();
    blocked.settle().await;
    let _thief = cluster.start(cluster.describe("thief")).await;
    let mut order = Vec::new();
    for _ in 0..100 {
        let run = cluster.next_run().await;
        order.push(run.tag);
        run.succeed();
    }
    assert_eq!(order, Vec::from_iter((1..=100).rev()));
}

#[tokio::test]
async fn a_mapping_policy_is_told_of_a_steal_and_may_refuse_it() {
    struct OnlyEven(Arc<Mutex<Vec<u32>>>);
    impl MappingPolicy for OnlyEven {
        fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
            let Held(tag) = tasklane::policies::TaskViewExt::decode(&cx.task()).unwrap();
            if cx.reason() != Reason::Steal {
                return Selection::accept();
            }
            self.0.lock().unwrap().push(tag);
            if tag % 2 == 0 { Selection::accept() } else { Selection::refuse("it stays") }
        }
    }
    let (mut cluster, asked) = (Cluster::new(), Arc::default());
    let [owner, _a, _b] = &cluster.nodes(["owner", "a", "b"]).await;
    let executor = homed(owner.executor().mapping(OnlyEven(Arc::clone(&asked))), "a");
    let _handles = [0, 1, 2].map(|tag| executor.submit(Held(tag)));
    let [first, stolen] = cluster.next_runs::<2>().await;
    assert_eq!((first.tag, stolen.tag), (0, 2));
    stolen.succeed();
    until(|| asked.lock().unwrap().contains(&1)).await;
    first.succeed();
    let stayed = cluster.next_run().await;
    assert_eq!((stayed.node(), stayed.tag), ("a", 1));
}

#[tokio::test]
async fn a_node_that_does_not_steal_or_whose_policy_panics_leaves_tasks_where_they_are() {
    struct Broken(Arc<Mutex<u32>>);
    impl StealPolicy for Broken {
        fn choose(&mut self, _: &mut Victims<'_>) -> Option<Member> {
            *self.0.lock().unwrap() += 1;
            panic!("no idea")
        }
        fn give(&mut self, _: &mut Theft<'_>) -> usize {
            0
        }
    }
    let (mut cluster, asked) = (Cluster::new(), Arc::new(Mutex::new(0)));
    let nodes @ [owner, ..] = &cluster
        .nodes_with(["owner", "a", "idle", "broken"], |name, node| match name {
            "idle" => node.steal(NoStealing),
            "broken" => node.steal(Broken(asked.clone())),
            _ => node,
        })
        .await;
    let _handles = [0, 1].map(|tag| homed(owner.executor(), "a").submit(Held(tag)));
    let first = cluster.next_run().await;
    until(|| *asked.lock().unwrap() > 0).await;
    first.succeed();
    assert_eq!((cluster.next_run().await.node(), *asked.lock().unwrap()), ("a", 1));
    assert_eq!(
        nodes[3].executor().filter(["broken"]).submit(crate::support::Where).soon().await.unwrap(),
        "broken"
    );
}
