//! Submitting, awaiting, cancelling and dropping, from several threads.

use super::fixture::Fixture;
use super::search::{explore, pass_time_until, settle};
use super::tasks::{Job, Step, quick};
use crate::sync::controlled::time;
use crate::{Cause, Started};
use shuttle::future::block_on;
use tasklane_core::internals::TICK;

pub(super) fn three_callers() {
    let fixture = Fixture::with_slots(2);
    let callers = [10, 20, 30].map(|id| {
        fixture.caller(async move |node| {
            assert_eq!(node.submit(quick(id)).await, Ok(id));
            assert_eq!(node.submit(quick(id + 1)).await, Ok(id + 1));
            assert!(node.stats().succeeded >= 2, "the counters lag behind an outcome");
        })
    });
    callers.into_iter().for_each(|caller| caller.join().unwrap());
    assert_eq!(fixture.finish().len(), 6);
}

#[test]
fn callers_that_submit_at_once_each_get_their_own_values() {
    explore(three_callers);
}

#[test]
fn a_cancel_that_races_with_its_task_gives_the_value_or_the_truth_about_the_start() {
    let endings = explore(|| {
        let fixture = Fixture::with_slots(1);
        let [first, second, third] = [1, 2, 3].map(|id| fixture.node.submit(quick(id)));
        // The slot is about to go on to the second.
        fixture.probe.wait_for(1);
        second.cancel();
        let outcome = block_on(second);
        assert_eq!((block_on(first), block_on(third)), (Ok(1), Ok(3)));
        let has_run = fixture.finish().contains(&2);
        match outcome {
            Ok(value) => assert_eq!((value, has_run), (2, true)),
            Err(error) => {
                assert_eq!(*error.cause(), Cause::Cancelled);
                assert_ne!(error.started(), if has_run { Started::No } else { Started::Yes });
            }
        }
        has_run
    });
    assert_eq!(endings, [false, true].into());
}

#[test]
fn dropping_a_handle_stops_its_task_however_far_that_has_got() {
    let endings = explore(|| {
        let fixture = Fixture::with_slots(1);
        let first = fixture.node.submit(quick(1));
        let (ending, hanging) =
            (fixture.node.submit(quick(2)), fixture.node.submit(Job(3, Step::Hang)));
        fixture.probe.wait_for(1);
        let dropper = fixture.caller(async |_| drop(hanging));
        drop(ending);
        assert_eq!(block_on(fixture.node.submit(quick(4))), Ok(4));
        assert_eq!(block_on(first), Ok(1));
        dropper.join().unwrap();
        fixture.finish().contains(&3)
    });
    assert_eq!(endings, [false, true].into());
}

/// A node whose first two tasks have earned the credit for its slot to have several more ready.
fn one_slot_with_credit() -> Fixture {
    let fixture = Fixture::with_slots(1);
    assert_eq!([8, 9].map(|id| block_on(fixture.node.submit(quick(id)))), [Ok(8), Ok(9)]);
    fixture
}

#[test]
fn a_busy_slot_wakes_a_driver_that_has_no_tick_to_come() {
    explore(|| {
        let fixture = one_slot_with_credit();
        let handles = [Job(1, Step::Gate), Job(2, Step::Hang), quick(3)];
        let handles = handles.map(|job| fixture.node.submit(job));
        settle();
        time::advance_to(time::now() + TICK);
        fixture.probe.gate.cancel();
        pass_time_until(TICK, || fixture.node.stats().succeeded == 3);
        drop(handles);
        fixture.finish();
    });
}

#[test]
fn a_result_that_a_busy_slot_leaves_for_the_driver_arrives_within_a_tick() {
    let endings = explore(|| {
        let fixture = one_slot_with_credit();
        let handles = [quick(1), quick(2), Job(3, Step::Gate), quick(4)];
        let handles = handles.map(|job| fixture.node.submit(job));
        settle();
        let was_left = fixture.node.stats().succeeded < 4;
        pass_time_until(TICK, || fixture.node.stats().succeeded == 4);
        fixture.probe.gate.cancel();
        assert_eq!(handles.map(block_on), [1, 2, 3, 4].map(Ok));
        fixture.finish();
        was_left
    });
    assert_eq!(endings, [false, true].into());
}
