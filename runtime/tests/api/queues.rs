//! Which waiting task gets a free slot.

use crate::support::*;
use std::cmp::Reverse;
use tasklane::policies::{Ageing, EarliestDeadline, FairShare, Fifo, QueuePolicy};
use tasklane::{Executor, Node, Rng};

/// Submits tasks of these priorities to a blocked slot, and gives their places in the order that
/// they ran. With `pause`, each has got as far as it can before the next is submitted.
async fn order(cluster: &mut Cluster, owner: &Node, priorities: &[i32], pause: bool) -> Vec<u32> {
    let mut handles = vec![owner.executor().priority(-1).submit(Held(u32::MAX))];
    let mut run = cluster.next_run().await;
    for (place, priority) in (0..).zip(priorities) {
        handles.push(owner.executor().priority(*priority).submit(Held(place)));
        if pause {
            run.settle().await;
        }
    }
    run.settle().await;
    assert!(owner.stats().waiting > priorities.len() / 2, "most wait at the owner");
    let mut order = Vec::new();
    for _ in priorities {
        run.succeed();
        run = cluster.next_run().await;
        order.push(run.tag);
        run.settle().await;
    }
    run.succeed();
    for handle in handles {
        handle.soon().await.expect("nothing that ran was disturbed");
    }
    order
}

async fn assert_highest_first(priorities: &[i32]) {
    let mut expected = Vec::from_iter(0..priorities.len() as u32);
    expected.sort_by_key(|place| Reverse(priorities[*place as usize]));
    for pause in [false, true] {
        for (mut cluster, owner, worker) in pairs().await {
            let order = order(&mut cluster, &owner, priorities, pause).await;
            assert_eq!(order, expected, "{priorities:?} on {worker:?}, with pause: {pause}");
        }
    }
}

#[tokio::test]
async fn the_highest_priority_runs_first_in_whatever_order_they_arrive() {
    let (mut priorities, mut rng) = (Vec::from_iter(0..10), Rng::new(1));
    assert_highest_first(&priorities).await;
    priorities.reverse();
    for _ in 0..3 {
        assert_highest_first(&priorities).await;
        priorities.sort_by_cached_key(|_| rng.next_u64());
    }
}

#[tokio::test]
async fn equal_priorities_run_in_order_of_arrival() {
    assert_highest_first(&[0; 10]).await;
    assert_highest_first(&[0, 0, 1, 0, 1, 2, 1, 2, 0, 2]).await;
}

/// The priority that runs first, when 0 reaches a blocked worker before another owner's 9.
async fn first_under(queue: impl QueuePolicy + Clone) -> u32 {
    let mut cluster = Cluster::new();
    let [one, two, worker] = cluster
        .nodes_with(["owner-1", "owner-2", "worker"], |_, node| node.queue(queue.clone()))
        .await;
    let _blocker = worker.submit(Held(u32::MAX));
    let run = cluster.next_run().await;
    run.settle().await;
    let _low = one.submit(Held(0));
    until(|| worker.stats().queued == 1).await;
    let _high = two.executor().priority(9).submit(Held(9));
    until(|| worker.stats().queued == 2).await;
    run.settle().await;
    run.succeed();
    cluster.next_run().await.tag
}

#[tokio::test]
async fn priority_holds_between_owners_and_fifo_disregards_it() {
    assert_eq!(first_under(tasklane::policies::Priority::new()).await, 9);
    assert_eq!(first_under(Fifo::new()).await, 0);
}

#[tokio::test]
async fn under_fair_share_a_big_owner_does_not_starve_a_small_one() {
    const BIG: u32 = 0;
    const SMALL: u32 = 1;
    let mut cluster = Cluster::new();
    let [big, small, worker] = cluster
        .nodes_with(["owner-big", "owner-small", "worker"], |_, it| it.queue(FairShare::new()))
        .await;
    let urgent = big.executor().priority(100);
    (0..100_000).for_each(|_| urgent.submit(Held(BIG)).detach());
    until(|| big.stats().submitted == 100_000).await;
    let handles: Vec<_> = (0..10).map(|_| small.submit(Held(SMALL))).collect();

    let (mut of_big, mut of_small) = (0, 0);
    while of_small < 10 {
        let run = cluster.next_run().await;
        *if run.tag == BIG { &mut of_big } else { &mut of_small } += 1;
        assert!(of_big < 30, "only {of_small} of the small owner's tasks have run");
        // The worker can only be fair to what has reached it.
        until(|| {
            let (big, small) = (big.stats().in_flight, small.stats().in_flight);
            big.min(small) > 0 && worker.stats().queued + 1 == big + small
        })
        .await;
        run.succeed();
    }
    for handle in handles {
        handle.soon().await.unwrap();
    }
    assert!(of_big >= 5, "nor is the big owner starved");
}

/// Submits one task through each of `executors` to a blocked slot, and gives their places in the
/// order that they ran.
async fn order_under<P: QueuePolicy>(
    policy: impl Fn() -> P,
    executors: impl Fn(Executor) -> Vec<Executor>,
) -> [Vec<u32>; 2] {
    let mut orders = [Vec::new(), Vec::new()];
    for (order, (mut cluster, owner, _worker)) in
        orders.iter_mut().zip(pairs_with(|node| node.queue(policy())).await)
    {
        let _blocker = owner.submit(Held(u32::MAX));
        let mut run = cluster.next_run().await;
        let executors = executors(owner.executor());
        let handles: Vec<_> =
            (0..).zip(executors).map(|(place, it)| it.submit(Held(place))).collect();
        for _ in &handles {
            run.settle().await;
            run.succeed();
            run = cluster.next_run().await;
            order.push(run.tag);
        }
    }
    orders
}

/// The worker takes one task ahead, which is the first that the owner had when there was room.
fn is_descending_but_for_one(order: &[u32]) -> bool {
    let rest =
        |skipped| order.iter().enumerate().filter(move |(at, _)| *at != skipped).map(|it| it.1);
    (0..order.len()).any(|skipped| rest(skipped).rev().is_sorted())
}

#[tokio::test]
async fn the_earliest_deadline_goes_first_though_most_tasks_wait_at_their_owner() {
    let ever_sooner = |it: Executor| (0..12).map(|place| it.timeout(AGES * (20 - place))).collect();
    for order in order_under(EarliestDeadline::new, ever_sooner).await {
        assert!(is_descending_but_for_one(&order), "{order:?}");
    }
}

#[tokio::test]
async fn a_late_tenant_takes_turns_with_a_flood() {
    let flood_first =
        |it: Executor| [vec![it.tenant("flood"); 20], vec![it.tenant("late"); 3]].concat();
    for order in order_under(FairShare::by_tenant, flood_first).await {
        assert_eq!(order[..8].iter().filter(|place| **place >= 20).count(), 3, "{order:?}");
    }
}

#[tokio::test]
async fn ageing_goes_by_priority_while_tasks_are_younger_than_its_step() {
    let ever_higher = |it: Executor| (0..12).map(|place| it.priority(place)).collect();
    for order in order_under(|| Ageing::every(AGES), ever_higher).await {
        assert!(is_descending_but_for_one(&order), "{order:?}");
    }
}
