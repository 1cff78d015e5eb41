//! Nodes that leave or stop while they are in use.

use super::fixture::Fixture;
use super::search::explore;
use super::tasks::{Job, Step, quick};
use crate::state::shared::Command;
use crate::{Cause, Node, Started};
use futures_util::StreamExt;
use shuttle::future::block_on;
use std::time::Duration;

/// How a task ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Value,
    Refused,
    CutOff,
}

/// Calls `stop` while one caller submits and another maps. Each task must have one outcome, which
/// agrees with what its body did. Returns the worst of them.
fn stop_under_load(stop: fn(&Fixture)) -> Ending {
    let fixture = Fixture::start(Node::builder().slots(1).max_tasks(3));
    let handles = [1, 2].map(|id| (id, fixture.node.submit(quick(id))));
    let submitter = fixture.caller(async |node| {
        let mut outcomes = Vec::new();
        for (id, handle) in handles {
            outcomes.push((id, handle.await));
        }
        let late = node.executor().map([quick(3)]).next().await;
        outcomes.push((3, late.unwrap().1));
        outcomes
    });
    let mapper = fixture.caller(async |node| {
        let map = node.executor().map([4, 5].map(quick));
        map.map(|(index, outcome)| (4 + index as u32, outcome)).collect::<Vec<_>>().await
    });
    fixture.probe.wait_for(1);
    stop(&fixture);
    block_on(fixture.node.stopped());
    let mut outcomes = submitter.join().unwrap();
    outcomes.extend(mapper.join().unwrap());
    outcomes.sort_by_key(|(id, _)| *id);
    assert!(outcomes.iter().map(|(id, _)| *id).eq(1..=5), "{outcomes:?}");
    let entered = fixture.stop();
    let endings = outcomes.into_iter().map(|(id, outcome)| {
        let has_run = entered.contains(&id);
        let Err(error) = outcome else {
            assert_eq!((outcome, has_run), (Ok(id), true));
            return Ending::Value;
        };
        assert_ne!(error.started(), if has_run { Started::No } else { Started::Yes }, "{error}");
        match error.cause() {
            Cause::Leaving if !has_run => Ending::Refused,
            Cause::OwnerLeft => Ending::CutOff,
            _ => panic!("task {id} ended as {error}"),
        }
    });
    endings.max().unwrap()
}

#[test]
fn a_node_that_leaves_finishes_or_refuses_each_task() {
    let endings =
        explore(|| stop_under_load(|it| block_on(it.node.leave(Duration::from_secs(60)))));
    assert!(endings.contains(&Ending::Refused) && !endings.contains(&Ending::CutOff));
}

#[test]
fn a_node_that_leaves_without_grace_ends_each_task_once() {
    let endings = explore(|| stop_under_load(|it| block_on(it.node.leave(Duration::ZERO))));
    assert!(endings.contains(&Ending::CutOff));
}

/// Handles keep a node alive, so it stops under them only when its tasks' runtime shuts down.
#[test]
fn a_node_that_stops_ends_each_task_once() {
    let endings = explore(|| stop_under_load(|it| it.shared().command(Command::Stop)));
    assert!(endings.contains(&Ending::CutOff));
}

#[test]
fn dropping_the_last_hold_on_a_node_ends_all_its_threads() {
    explore(|| {
        let fixture = Fixture::with_slots(2);
        let children = vec![Job(2, Step::Block), Job(3, Step::Hang)];
        fixture.node.submit(Job(1, Step::Submit(children))).detach();
        fixture.probe.wait_for(2);
        fixture.caller(async |node| node.submit(Job(4, Step::Hang)).detach());
        fixture.stop();
    });
}
