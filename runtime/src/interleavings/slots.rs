//! Who has a slot: parents that park, urgent tasks that overtake, and blocking code.

use super::fixture::Fixture;
use super::search::{explore, settle};
use super::tasks::{Job, Step, quick};
use crate::Cause;
use shuttle::future::block_on;

#[test]
fn parents_lend_their_only_slot_to_their_children_and_get_it_back() {
    explore(|| {
        let fixture = Fixture::with_slots(1);
        let child = Job(2, Step::Submit(vec![quick(4)]));
        let parent = fixture.node.submit(Job(1, Step::Submit(vec![child, quick(8)])));
        let bystander = fixture.caller(async |node| node.submit(quick(16)).await);
        assert_eq!((block_on(parent), bystander.join().unwrap()), (Ok(15), Ok(16)));
        assert_eq!(fixture.finish().len(), 5);
    });
}

#[test]
fn a_parent_resumes_when_its_children_end_while_it_parks() {
    explore(|| {
        let fixture = Fixture::with_slots(2);
        let parent = fixture.node.submit(Job(1, Step::Submit(vec![quick(2), quick(4)])));
        assert_eq!(block_on(parent), Ok(7));
        assert_eq!(fixture.finish().len(), 3);
    });
}

#[test]
fn a_parent_that_is_cancelled_while_it_parks_or_resumes_leaves_its_slot_free() {
    explore(|| {
        let fixture = Fixture::with_slots(2);
        let children = vec![Job(2, Step::Signal), Job(3, Step::Gate)];
        let parent = fixture.node.submit(Job(1, Step::Submit(children)));
        block_on(fixture.probe.signal.cancelled());
        parent.cancel();
        assert_eq!(*block_on(parent).unwrap_err().cause(), Cause::Cancelled);
        fixture.finish();
    });
}

#[test]
fn a_task_that_is_taken_back_for_an_urgent_one_while_the_slot_pulls_runs_once() {
    let endings = explore(|| {
        let fixture = Fixture::with_slots(1);
        let handles = [Job(1, Step::Gate), quick(2), quick(3)].map(|job| fixture.node.submit(job));
        settle();
        let urgent = fixture.node.executor().priority(1).submit(quick(4));
        fixture.probe.gate.cancel();
        assert_eq!((handles.map(block_on), block_on(urgent)), ([1, 2, 3].map(Ok), Ok(4)));
        let mut order = fixture.finish();
        let has_overtaken = order[1] == 4;
        order.retain(|id| *id != 4);
        assert_eq!(order, [1, 2, 3]);
        has_overtaken
    });
    assert_eq!(endings, [false, true].into());
}

#[test]
fn blocking_code_keeps_the_slot_after_its_body_is_cancelled() {
    explore(|| {
        let fixture = Fixture::with_slots(1);
        let blocker = fixture.node.submit(Job(1, Step::Block));
        let next = fixture.node.submit(Job(2, Step::Compute));
        block_on(fixture.probe.signal.cancelled());
        blocker.cancel();
        assert_eq!(*block_on(blocker).unwrap_err().cause(), Cause::Cancelled);
        assert_eq!(block_on(next), Ok(2));
        assert_eq!(fixture.finish(), [1, 2]);
    });
}

#[test]
fn each_body_that_begins_is_counted_once_while_a_slot_goes_through_a_batch_that_is_dropped() {
    explore(|| {
        let fixture = Fixture::with_slots(1);
        let job = |id| if id == 8 { Job(id, Step::Hang) } else { quick(id) };
        let map = fixture.node.executor().map((1..=12).map(job));
        fixture.probe.wait_for(6);
        drop(map);
        settle();
        let started = fixture.node.stats().started as usize;
        assert_eq!(fixture.finish().len(), started);
    });
}
