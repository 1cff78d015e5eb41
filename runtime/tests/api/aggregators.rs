//! Write aggregators. What needs a fault at an exact moment is also among the simulation tests.

use crate::support::{AGES, BRIEF, Cluster, Held as Plug, Soon, kill, until};
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tasklane::aggregate::{AggregatorId, RecordId};
use tasklane::{Batch, Cause, Context, Held, Node, NodeBuilder, Sink, Task, TaskError, Written};
use tokio::sync::Semaphore;

#[derive(Clone, Debug)]
struct Write {
    node: String,
    partition: u32,
    epoch: u32,
    records: Vec<(u32, String)>,
    ids: Vec<RecordId>,
}

/// What all nodes write to.
struct Store {
    writes: Mutex<Vec<Write>>,
    /// Each write takes one of these after it is stored, and before it returns.
    returns: Semaphore,
    /// Partition 13 is now this one, unless that is 0.
    thirteen: AtomicU32,
    opened: AtomicU32,
    closed: AtomicU32,
}

impl Store {
    fn writes(&self) -> Vec<Write> {
        self.writes.lock().unwrap().clone()
    }

    fn batches(&self) -> Vec<(u32, Vec<u32>)> {
        let keys = |write: Write| (write.partition, write.records.iter().map(|it| it.0).collect());
        let mut batches: Vec<_> = self.writes().into_iter().map(keys).collect();
        batches.sort();
        batches
    }

    fn stall(&self) {
        self.returns.forget_permits(usize::MAX);
    }

    fn resume(&self) {
        self.returns.add_permits(1 << 28);
    }
}

/// A key's partition is its thousands.
#[derive(Serialize, Deserialize)]
struct Rows;

impl Sink for Rows {
    const NAME: &'static str = "rows";
    type Key = u32;
    type Value = String;
    type Shard = ();
    type Summary = usize;
    type Error = String;

    fn partition(&self, key: &u32, cx: &Context) -> u32 {
        match (key / 1000, cx.state::<Store>().unwrap().thirteen.load(SeqCst)) {
            (13, moved @ 1..) => moved + key % 2,
            (partition, _) => partition,
        }
    }

    async fn open(&self, _: u32, cx: &Context) -> Result<(), String> {
        cx.state::<Store>().unwrap().opened.fetch_add(1, SeqCst);
        Ok(())
    }

    async fn write(
        &self,
        _: &mut Held<()>,
        batch: Batch<Self>,
        cx: &Context,
    ) -> Result<Written<usize>, String> {
        let (store, partition) = (cx.state::<Store>().unwrap(), batch.partition());
        match partition {
            13 => return Ok((store.thirteen.store(20, SeqCst), Written::Moved).1),
            66 => return Err("the disk is on fire".into()),
            67 => panic!("so is the sink"),
            _ => {}
        }
        // It must neither see nor spoil the aggregator's own.
        assert_eq!(cx.last_checkpoint::<String>(), Ok(None));
        cx.checkpoint("the sink's").await.map_err(|cause| cause.to_string())?;
        let (node, records) =
            (cx.node().to_string(), batch.iter().map(|(k, v)| (*k, v.clone())).collect());
        store.writes.lock().unwrap().push(Write {
            node,
            partition,
            epoch: batch.epoch(),
            records,
            ids: batch.ids().collect(),
        });
        store.returns.acquire().await.unwrap().forget();
        Ok(Written::Done(batch.len()))
    }

    fn merge(total: &mut usize, part: usize) {
        *total += part;
    }

    fn is_duplicate(&self, kept: &String, next: &String) -> bool {
        !kept.is_empty() && kept == next
    }

    async fn close(&self, (): (), cx: &Context) -> Result<(), String> {
        cx.state::<Store>().unwrap().closed.fetch_add(1, SeqCst);
        Ok(())
    }
}

/// Sends these keys, and does not wait for them.
#[derive(Serialize, Deserialize)]
struct Produce(AggregatorId<Rows>, Vec<u32>);

impl Task for Produce {
    const NAME: &'static str = "produce";
    type Output = ();
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<(), TaskError> {
        let writer = cx.attach(&self.0);
        for key in self.1 {
            writer.send(key, String::new()).await?;
        }
        Ok(())
    }
}

struct Site {
    cluster: Cluster,
    store: Arc<Store>,
    owner: Node,
    workers: Vec<Node>,
}

fn describe(node: NodeBuilder, store: &Arc<Store>) -> NodeBuilder {
    node.register_sink::<Rows>().register::<Produce>().shared_state(store.clone())
}

async fn site(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> Site {
    let (writes, thirteen, opened, closed) = Default::default();
    let store =
        Arc::new(Store { writes, returns: Semaphore::new(1 << 28), thirteen, opened, closed });
    let mut cluster = Cluster::new();
    let [owner, a, b] =
        cluster.nodes_with(["owner", "a", "b"], |_, it| adjust(describe(it, &store))).await;
    Site { cluster, store, owner, workers: vec![a, b] }
}

impl Site {
    async fn all_idle(&self) {
        until(|| self.workers.iter().chain([&self.owner]).all(|node| node.stats().is_idle())).await;
    }

    async fn first_host(&self) -> String {
        until(|| !self.store.writes().is_empty()).await;
        self.store.writes()[0].node.clone()
    }
}

#[tokio::test]
async fn close_writes_what_is_left_and_with_no_records_the_sink_is_never_called() {
    let site = site(|node| node).await;
    let start = || site.owner.executor().aggregate(Rows).batch(100, AGES).start().soon();
    assert_eq!(start().await.unwrap().close().soon().await, Ok(0));
    assert_eq!((site.store.opened.load(SeqCst), site.store.batches()), (0, vec![]));

    let aggregator = start().await.unwrap();
    let (writer, id) = (aggregator.writer(), aggregator.id());
    for key in [1002, 2000, 1001] {
        writer.send(key, String::new()).soon().await.unwrap();
    }
    assert_eq!(aggregator.close().soon().await, Ok(3));
    assert_eq!(site.store.batches(), [(1, vec![1001, 1002]), (2, vec![2000])]);
    assert_eq!((site.store.opened.load(SeqCst), site.store.closed.load(SeqCst)), (2, 2));

    for writer in [writer, site.workers[0].attach(&id)] {
        let error = writer.send(1, String::new()).soon().await.unwrap_err();
        assert_eq!(error.to_string(), "the aggregator is closed (it was not written)");
    }
    site.all_idle().await;
}

#[tokio::test]
async fn more_aggregators_than_their_limit_allows_are_refused() {
    let site = site(|node| node).await;
    let both = site.owner.executor().limit("database", 1).aggregate(Rows).aggregators(2);
    let Err(error) = both.start().soon().await else { panic!("one would wait for ever") };
    let problem = "2 aggregators run at once, and their limit is 1";
    assert_eq!(error.cause(), &Cause::Invalid(problem.into()));
}

#[tokio::test]
async fn a_batch_goes_when_it_is_full_old_or_flushed() {
    let site = site(|node| node).await;
    let aged = site
        .owner
        .executor()
        .aggregate(Rows)
        .batch(10, Duration::from_millis(20))
        .start()
        .soon()
        .await
        .unwrap();
    aged.writer().send(1, String::new()).soon().await.unwrap().soon().await.unwrap();

    let sized = site.owner.executor().aggregate(Rows).batch(2, AGES).start().soon().await.unwrap();
    let writer = sized.writer();
    // One by one, since sends that wait at the same time may be taken in any order.
    let mut acks = Vec::new();
    for key in [1000, 1001, 1002] {
        acks.push(writer.send(key, String::new()).soon().await.unwrap());
    }
    let mut last = acks.pop().unwrap();
    try_join_all(acks).soon().await.unwrap();
    assert!((&mut last).now_or_never().is_none());
    writer.flush().soon().await.unwrap();
    assert_eq!(last.now_or_never(), Some(Ok(())));
    assert_eq!(site.store.batches(), [(0, vec![1]), (1, vec![1000, 1001]), (1, vec![1002])]);
}

#[tokio::test]
async fn duplicates_are_removed_and_acknowledged_and_the_rest_is_in_key_order() {
    let site = site(|node| node).await;
    let aggregator =
        site.owner.executor().aggregate(Rows).batch(5, AGES).start().soon().await.unwrap();
    let (writer, mut acks) = (aggregator.writer(), Vec::new());
    for (key, value) in [(3, "x"), (2, "twin"), (2, "twin"), (1, "x"), (2, "other")] {
        acks.push(writer.send(key, value.into()).soon().await.unwrap());
    }
    try_join_all(acks).soon().await.unwrap();
    let written =
        [(1, "x"), (2, "twin"), (2, "other"), (3, "x")].map(|(key, value)| (key, value.to_owned()));
    assert_eq!(site.store.writes()[0].records, written);
    assert_eq!(aggregator.close().soon().await, Ok(4));
}

#[tokio::test]
async fn the_records_of_a_moved_partition_go_where_it_is_now_even_during_close() {
    let site = site(|node| node).await;
    let aggregator =
        site.owner.executor().aggregate(Rows).batch(100, AGES).start().soon().await.unwrap();
    for key in [13_003, 13_000, 13_001, 13_002] {
        aggregator.writer().send(key, String::new()).soon().await.unwrap();
    }
    assert_eq!(aggregator.close().soon().await, Ok(4));
    assert_eq!(site.store.batches(), [(20, vec![13_000, 13_002]), (21, vec![13_001, 13_003])]);
    assert_eq!((site.store.opened.load(SeqCst), site.store.closed.load(SeqCst)), (3, 3));
}

#[tokio::test]
async fn a_sink_that_fails_fails_its_producers_and_close_with_that_cause() {
    let site = site(|node| node).await;
    for (key, message) in
        [(66_000, "the disk is on fire"), (67_000, "the task panicked: so is the sink")]
    {
        let executor = site.owner.executor().failover(tasklane::policies::RandomNode::times(2));
        let aggregator = executor.aggregate(Rows).start().soon().await.unwrap();
        let writer = site.workers[0].attach(&aggregator.id());
        let error = writer.send(key, String::new()).soon().await.unwrap().soon().await.unwrap_err();
        assert!(error.may_be_written() && error.to_string().contains(message), "{error}");
        assert_eq!(error.sink_error().is_some(), key == 66_000);
        assert!(!writer.send(1, String::new()).soon().await.unwrap_err().may_be_written());
        let error = aggregator.close().soon().await.unwrap_err();
        assert!(error.to_string().starts_with(message) && error.attempts().len() == 3, "{error}");
    }
    site.all_idle().await;
}

#[tokio::test]
async fn a_node_that_dies_between_a_write_and_its_acknowledgement_loses_and_doubles_nothing() {
    let mut site = site(|node| node).await;
    let aggregator =
        site.owner.executor().aggregate(Rows).batch(1, AGES).start().soon().await.unwrap();
    let writer = aggregator.writer();
    writer.send(1, String::new()).soon().await.unwrap().soon().await.unwrap();
    site.store.stall();
    let ack = writer.send(2, String::new()).soon().await.unwrap();
    until(|| site.store.writes().len() == 2).await;
    let host = site.first_host().await;
    kill(&mut site.workers, &host).await;
    until(|| site.store.writes().len() == 3).await;
    site.store.resume();
    ack.soon().await.unwrap();
    assert_eq!(aggregator.close().soon().await, Ok(2));
    let [_, first, again] = &site.store.writes()[..] else {
        panic!("only the second is written twice")
    };
    assert!(first.ids == again.ids && first.epoch < again.epoch && again.node != host);
}

#[tokio::test]
async fn it_needs_no_slot_and_a_drain_moves_it_with_failover_off() {
    let mut site = site(|node| node).await;
    let plugs = [0, 1].map(|tag| site.owner.submit(Plug(tag)));
    let _runs = site.cluster.next_runs::<2>().await;
    let executor = site.owner.executor().failover(tasklane::policies::Never);
    let aggregator = executor.aggregate(Rows).start().soon().await.unwrap();
    let write = async |key| {
        aggregator.writer().send(key, String::new()).soon().await.unwrap().soon().await.unwrap()
    };
    write(1).await;
    drop(plugs);
    let host = site.first_host().await;
    site.workers.iter().find(|it| it.member().name() == host).unwrap().leave(AGES).soon().await;
    write(2).await;
    assert_eq!((aggregator.close().soon().await, site.store.writes().len()), (Ok(2), 2));
}

#[tokio::test]
async fn a_pinned_one_waits_for_its_nodes_name_and_fails_if_that_does_not_return() {
    let mut site = site(|node| node).await;
    let aggregator = site.owner.executor().aggregate(Rows).pinned().start().soon().await.unwrap();
    aggregator.writer().send(1, String::new()).soon().await.unwrap().soon().await.unwrap();
    let host = site.first_host().await;
    let impatient = site
        .owner
        .executor()
        .filter([&*host])
        .aggregate(Rows)
        .pinned_for(BRIEF)
        .start()
        .soon()
        .await
        .unwrap();
    kill(&mut site.workers, &host).await;
    let ack = aggregator.writer().send(2, String::new()).soon().await.unwrap();
    assert!(matches!(
        impatient.close().soon().await.unwrap_err().cause(),
        Cause::NoEligibleNode(_)
    ));
    let _returned = site.cluster.start(describe(site.cluster.describe(&host), &site.store)).await;
    ack.soon().await.unwrap();
    assert_eq!((aggregator.close().soon().await, &site.store.writes()[1].node), (Ok(2), &host));
}

#[tokio::test]
async fn several_share_the_partitions_and_close_waits_for_every_nodes_records() {
    let site = site(|node| node).await;
    let aggregator = site
        .owner
        .executor()
        .aggregate(Rows)
        .aggregators(2)
        .batch(1000, AGES)
        .start()
        .soon()
        .await
        .unwrap();
    let produce =
        |number: u32| Produce(aggregator.id(), (0..4u32).map(|it| it * 1000 + number).collect());
    try_join_all((0..50).map(|number| site.owner.submit(produce(number)))).soon().await.unwrap();
    assert_eq!(aggregator.close().soon().await, Ok(200));
    let host = |partition| {
        Vec::from_iter(
            site.store
                .writes()
                .into_iter()
                .filter(|it| it.partition == partition)
                .map(|it| it.node),
        )
    };
    assert!(host(0)[0] == host(2)[0] && host(1)[0] == host(3)[0] && host(0)[0] != host(1)[0]);
    assert!(site.store.writes().len() <= 8, "one batch for each partition and node, at most");
    site.all_idle().await;
}

#[tokio::test]
async fn idle_shards_and_those_over_the_limit_are_closed_and_opened_again() {
    let site = site(|node| node).await;
    for (count, idle, keys) in [(9, Duration::ZERO, [1, 2, 3]), (1, AGES, [1, 1001, 2])] {
        site.store.opened.store(0, SeqCst);
        let aggregator = site
            .owner
            .executor()
            .aggregate(Rows)
            .open_shards(count, idle)
            .start()
            .soon()
            .await
            .unwrap();
        for key in keys {
            aggregator
                .writer()
                .send(key, String::new())
                .soon()
                .await
                .unwrap()
                .soon()
                .await
                .unwrap();
        }
        assert_eq!((aggregator.close().soon().await, site.store.opened.load(SeqCst)), (Ok(3), 3));
    }
}

#[tokio::test]
async fn a_stalled_sink_stops_its_producers_within_the_budget_whatever_the_partitions() {
    const BUDGET: usize = 1 << 20;
    let site = site(|node| node.aggregator_memory(BUDGET)).await;
    let aggregator =
        site.owner.executor().aggregate(Rows).batch(1000, AGES).start().soon().await.unwrap();
    site.store.stall();
    let (writer, sent) = (aggregator.writer(), AtomicU32::new(0));
    let mut flood = Box::pin(async {
        for number in 0..50_000 {
            writer.send((100 + number % 10_000) * 1000, String::new()).await.unwrap();
            sent.fetch_add(1, SeqCst);
        }
    });
    let stalled = Box::pin(until(|| site.store.writes().len() == 16));
    assert!(matches!(
        futures_util::future::select(&mut flood, stalled).await,
        futures_util::future::Either::Right(_)
    ));
    assert!(
        sent.load(SeqCst) < 5000
            && site.workers.iter().all(|it| it.stats().aggregator_bytes <= BUDGET)
    );
    site.store.resume();
    flood.soon().await;
    assert_eq!(aggregator.close().soon().await, Ok(50_000));
}

#[tokio::test]
async fn an_oversized_record_is_refused_and_a_dead_owner_fails_the_waiting_producers() {
    let Site { store, owner, workers, .. } =
        site(|node| node.max_payload(1000).placement_timeout(BRIEF)).await;
    let aggregator = owner.executor().aggregate(Rows).start().soon().await.unwrap();
    let (id, writer) = (aggregator.id(), workers[0].attach(&aggregator.id()));
    let error = writer.send(1, "x".repeat(2000)).soon().await.unwrap_err();
    assert!(
        matches!(error.cause(), Cause::TooLarge { limit: 1000, .. }) && !error.may_be_written()
    );

    store.stall();
    let ack = writer.send(1, String::new()).soon().await.unwrap();
    until(|| !store.writes().is_empty()).await;
    drop((aggregator, owner));
    let error = ack.soon().await.unwrap_err();
    assert!(matches!(error.cause(), Cause::AggregatorGone(_)) && error.may_be_written(), "{error}");
    until(|| workers[1].members().len() == 2).await;
    let error = workers[1].attach(&id).send(1, String::new()).soon().await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "the aggregator is gone: its owner is out of reach (it was not written)"
    );
}

async fn lone(adjust: impl Fn(NodeBuilder) -> NodeBuilder) -> (Node, Arc<Store>) {
    let (writes, thirteen, opened, closed) = Default::default();
    let store =
        Arc::new(Store { writes, returns: Semaphore::new(1 << 28), thirteen, opened, closed });
    let [node] = Cluster::new().nodes_with(["lone"], |_, it| adjust(describe(it, &store))).await;
    (node, store)
}

#[tokio::test]
async fn a_flush_through_a_new_writer_does_not_hide_that_records_were_lost() {
    let (node, _) = lone(|node| node).await;
    let aggregator = node.executor().aggregate(Rows).start().soon().await.unwrap();
    let ack = node.attach(&aggregator.id()).send(66_000, String::new()).soon().await.unwrap();
    ack.soon().await.unwrap_err();
    assert!(node.attach(&aggregator.id()).flush().soon().await.unwrap_err().may_be_written());
}

#[tokio::test]
async fn small_records_do_not_pass_a_large_one_that_waits_for_room() {
    let (node, store) = lone(|node| node.aggregator_memory(1 << 20)).await;
    let aggregator = node.executor().aggregate(Rows).start().soon().await.unwrap();
    let writer = aggregator.writer();
    store.stall();
    writer.send(1, "first".into()).soon().await.unwrap();
    let mut large = Box::pin(writer.send(2, "x".repeat(300_000)));
    assert!((&mut large).now_or_never().is_none());
    assert!(writer.send(3, "small".into()).now_or_never().is_none());
    store.resume();
    large.soon().await.unwrap();
    writer.send(3, "small".into()).soon().await.unwrap();
    assert_eq!(aggregator.close().soon().await.unwrap(), 3);
}

#[tokio::test]
async fn a_producer_of_another_version_is_refused() {
    let (node, store) = lone(|node| node).await;
    let aggregator = node.executor().aggregate(Rows).start().soon().await.unwrap();
    let id = serde_json::to_string(&aggregator.id()).unwrap().replace(r#""rows",0"#, r#""rows",7"#);
    let writer = node.attach::<Rows>(&serde_json::from_str(&id).unwrap());
    let error = writer.send(1, String::new()).soon().await.unwrap_err();
    assert!(!error.may_be_written() && error.to_string().contains("version 7"), "{error}");
    assert_eq!((aggregator.close().soon().await.unwrap(), store.writes().len()), (0, 0));
}
