//! When a worker's probation begins and ends.

use super::probation::{Pair, Probation};
use crate::ids::LinkId;
use crate::time::Time;

const WORKER: Pair = (1, LinkId::LOCAL);

#[test]
fn routes_are_worked_out_again_at_the_failure_that_begins_a_probation() {
    let mut probation = Probation::default();
    let after_each = [(); 4].map(|()| {
        probation.failed(WORKER, 1, Time::ZERO);
        (probation.is_sound(WORKER), probation.take_changed())
    });
    assert_eq!(after_each, [(true, false), (true, false), (false, true), (false, false)]);
}

#[test]
fn failures_that_turn_out_to_be_the_tasks_own_leave_no_record() {
    let mut probation = Probation::default();
    (0..3).for_each(|_| probation.failed(WORKER, 1, Time::ZERO));
    probation.excuse(WORKER);
    assert!(probation.is_sound(WORKER));
    (0..2).for_each(|_| probation.excuse(WORKER));
    assert!(probation.is_empty());
}
