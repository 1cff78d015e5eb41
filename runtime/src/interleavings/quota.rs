//! Maps that wait for room in the quota, and tasks that wait because results are unread.

use super::fixture::Fixture;
use super::search::{explore, settle};
use super::tasks::{Bulky, Job, Step, quick};
use crate::Node;
use futures_util::StreamExt;
use shuttle::future::block_on;

#[test]
fn maps_that_share_a_quota_of_one_task_wake_each_other() {
    explore(|| {
        let fixture = Fixture::start(Node::builder().slots(2).max_tasks(1));
        let callers = [10, 20].map(|first| {
            fixture.caller(async move |node| {
                let map = node.executor().map((first..first + 2).map(quick));
                assert_eq!(map.collect::<Vec<_>>().await, [(0, Ok(first)), (1, Ok(first + 1))]);
            })
        });
        callers.into_iter().for_each(|caller| caller.join().unwrap());
        assert_eq!(fixture.finish().len(), 4);
    });
}

#[test]
fn a_map_gets_the_room_of_tasks_that_nobody_reads() {
    explore(|| {
        let fixture = Fixture::start(Node::builder().slots(1).max_tasks(1));
        let unread = fixture.node.submit(quick(1));
        let mapper =
            fixture.caller(async |node| node.executor().map([quick(2)]).collect::<Vec<_>>().await);
        fixture.probe.wait_for(1);
        unread.detach();
        assert_eq!(mapper.join().unwrap(), [(0, Ok(2))]);
        assert_eq!(fixture.finish(), [1, 2]);
    });
}

/// Two unread results congest this node, and it takes tasks until there are four.
fn easily_congested() -> Fixture {
    Fixture::start(Node::builder().slots(1).max_task_bytes(Bulky::BYTES * 7 / 2))
}

#[test]
fn awaited_and_detached_tasks_run_while_congestion_begins() {
    explore(|| {
        let fixture = easily_congested();
        let unread = [1, 2].map(|id| fixture.node.submit(Bulky(id)));
        fixture.probe.wait_for(2);
        let waiter = fixture.caller(async |node| node.submit(Bulky(3)).await);
        fixture.node.submit(Bulky(4)).detach();
        assert_eq!(waiter.join().unwrap(), Ok(Bulky::value(3)));
        settle();
        assert!(fixture.shared().is_congested() && fixture.probe.has_entered(4));
        assert_eq!(unread.map(block_on), [1, 2].map(|id| Ok(Bulky::value(id))));
        fixture.finish();
    });
}

#[test]
fn a_caller_that_began_to_wait_before_the_congestion_gets_its_result() {
    explore(|| {
        let fixture = easily_congested();
        let gate = fixture.node.submit(Job(1, Step::Gate));
        let unread = [2, 3].map(|id| fixture.node.submit(Bulky(id)));
        // These use up the credit, so the last task is still with its owner when congestion begins.
        let between = [4, 5, 6, 7, 8, 9].map(|id| fixture.node.submit(quick(id)));
        let waiter = fixture.caller(async |node| node.submit(quick(10)).await);
        fixture.probe.gate.cancel();
        assert_eq!(waiter.join().unwrap(), Ok(10));
        drop((gate, unread, between));
        fixture.finish();
    });
}

#[test]
fn a_task_that_congestion_held_back_starts_once_the_results_are_read_or_dropped() {
    explore(|| {
        let fixture = easily_congested();
        let [read, dropped] = [1, 2].map(|id| fixture.node.submit(Bulky(id)));
        settle();
        let held = fixture.node.submit(quick(3));
        settle();
        assert_eq!(fixture.probe.entered(), [1, 2]);
        let reader = fixture.caller(async |_| read.await);
        let late = fixture.node.submit(quick(4));
        drop(dropped);
        assert_eq!(reader.join().unwrap(), Ok(Bulky::value(1)));
        settle();
        assert_eq!(fixture.probe.entered(), [1, 2, 3, 4]);
        assert_eq!([held, late].map(block_on), [Ok(3), Ok(4)]);
        fixture.finish();
    });
}
