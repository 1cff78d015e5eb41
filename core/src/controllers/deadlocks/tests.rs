//! What a node makes of the waits that others tell it of.

use super::tangle::{Tangle, Wait};
use crate::ids::{NodeId, TaskId};
use crate::terms::{Holding, PoolId};
use crate::tests::stage::{Stage, heartbeat};
use crate::wire::{self, Message};

const POOL: PoolId = PoolId(1);

fn wait(task: TaskId, holds: bool, size: Option<u32>) -> Wait {
    let holdings = Vec::from_iter(holds.then(|| Holding::new(task.attempt(1), POOL, 1)));
    let (limits, needs, nodes) = (Vec::from_iter(size.map(|size| (POOL, size))), [].into(), vec![]);
    Wait { task, nesting: 1, holdings, limits, needs, nodes }
}

#[test]
fn a_wait_that_no_other_holds_up_is_no_victim_even_under_a_size_of_zero() {
    let task = |serial| TaskId::new(NodeId(1), serial);
    let waits = [wait(task(1), true, None), wait(task(2), false, Some(0))];
    assert!(Tangle::of(waits.iter()).victims().is_empty());
}

#[test]
fn a_child_is_a_victim_only_if_its_ancestors_hold_the_last_permit() {
    let is_victim = |size| {
        let waits = [wait(TaskId::new(NodeId(1), 1), true, Some(size))];
        !Tangle::of(waits.iter()).victims().is_empty()
    };
    assert_eq!([1, 2].map(is_victim), [true, false]);
}

#[test]
fn a_deadlock_that_its_owner_does_not_break_is_passed_on_for_as_long_as_it_lasts() {
    let mut stage = Stage::new(0);
    let [owner, other] = ["owner", "other"].map(|name| stage.join(name, 0));
    let task = TaskId::new(stage.peers[owner].bare.fx.me.id(), 1);
    let stuck = wire::encoded(&wait(task, true, Some(1)));
    let told_within = |stage: &mut Stage, heartbeats| {
        stage.pass(heartbeats * heartbeat());
        let heard = stage.heard_with_payloads(other).into_iter();
        Vec::from_iter(heard.filter(|it| it.0 == Message::Waits).map(|it| it.1.to_vec()))
    };
    stage.say_with(owner, Message::Waits, stuck.clone().into());
    assert!(told_within(&mut stage, 4).is_empty());
    assert_eq!(told_within(&mut stage, 8), [stuck]);
    stage.say(owner, Message::Waits);
    assert_eq!(told_within(&mut stage, 2), [b""]);
}
