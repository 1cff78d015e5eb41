//! Forks that run in another slot than their parent's.

use super::fixture::Fixture;
use super::search::{explore, pass_time_until};
use super::tasks::{Job, Step, quick};
use shuttle::future::block_on;
use std::time::Duration;

/// A fork is given away only once it has waited, so that takes a timer. Its join needs none.
fn run_until_a_fork_is_taken(fixture: &Fixture) {
    pass_time_until(Duration::from_millis(20), || fixture.probe.signal.is_cancelled());
}

#[test]
fn each_fork_runs_once_whether_its_parent_or_another_slot_takes_it() {
    explore(|| {
        let fixture = Fixture::with_slots(2);
        let forks = vec![Job(2, Step::Signal), quick(4), quick(8)];
        let root = fixture.node.submit(Job(1, Step::Fork(forks)));
        run_until_a_fork_is_taken(&fixture);
        assert_eq!(block_on(root), Ok(15));
        assert_eq!(fixture.finish().len(), 4);
    });
}

#[test]
fn dropping_a_fork_stops_it_in_the_slot_that_took_it() {
    explore(|| {
        let fixture = Fixture::with_slots(2);
        let forks = vec![Job(2, Step::Hang), Job(3, Step::Hang)];
        let root = fixture.node.submit(Job(1, Step::Abandon(forks)));
        run_until_a_fork_is_taken(&fixture);
        assert_eq!(block_on(root), Ok(1));
        fixture.finish();
    });
}

#[test]
fn forks_with_keys_are_joined_whether_they_end_before_or_after_their_parent_waits() {
    explore(|| {
        let fixture = Fixture::with_slots(2);
        let root = fixture.node.submit(Job(1, Step::ForkAt(vec![quick(2), quick(4)])));
        assert_eq!(block_on(root), Ok(7));
        assert_eq!(fixture.finish().len(), 3);
    });
}
