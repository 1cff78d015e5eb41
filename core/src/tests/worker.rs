//! What a worker grants, clears and starts, as its owners and its slots see it.

use super::stage::{Stage, config, heartbeat, options, task};
use crate::driver::{Attempt, ConnId, Core, Driver, Exit, Resolution, RunId, TaskKey};
use crate::io::{Output, Report};
use crate::task::{Options, Submission};
use crate::time::Time;
use crate::wire::{Announcement, Message, Ticket};

/// What an owner sends for a plain task, as a real one would.
fn attempt(ticket: Ticket) -> Message {
    let mut owner = Stage::new(0);
    let worker = owner.worker("worker", 1, ticket as u32 + 1);
    (0..=ticket).for_each(|_| _ = owner.submit(task(options())));
    Message::Attempt(owner.sent(worker).remove(ticket as usize))
}

#[test]
fn the_allowances_of_all_owners_stay_within_a_quarter_of_the_memory_as_more_join() {
    let mut stage = Stage::with(1, |config| config.settings.worker_memory = 4 << 20);
    let mut allowances = Vec::new();
    for owner in 0..10 {
        stage.join(&format!("owner {owner}"), 0);
        allowances.push(0);
        for (owner, allowance) in allowances.iter_mut().enumerate() {
            for message in stage.heard(owner) {
                if let Message::Credit { bytes, .. } = message {
                    *allowance = bytes;
                }
            }
        }
        assert!(!allowances.contains(&0), "{allowances:?}");
        assert!(allowances.iter().sum::<u32>() <= 1 << 20, "{allowances:?}");
    }
}

#[test]
fn an_announcement_is_cleared_unless_no_owner_could_have_its_ticket() {
    let mut stage = Stage::new(1);
    let owner = stage.join("owner", 0);
    let announce =
        |ticket| Message::Announce(Announcement { ticket, bytes: 9000, priority: 0, depth: 0 });
    stage.say(owner, announce(0));
    assert!(stage.heard(owner).contains(&Message::Clear(0)));
    stage.say(owner, announce(Ticket::MAX));
    assert!(!stage.is_linked(owner));
}

#[test]
fn nothing_more_starts_for_an_owner_while_its_results_back_up() {
    let mut stage = Stage::with(2, |config| config.settings.worker_memory = 1 << 20);
    let owner = stage.join("owner", 0);
    for ticket in 0..2 {
        stage.say(owner, attempt(ticket));
    }
    let first = stage.start();
    assert_eq!(stage.ready.available(), 1);
    stage.peers[owner].is_deaf = true;
    stage.report(first, Report::Exited(Exit::Value(vec![0; 1 << 20].into())));
    assert_eq!(stage.ready.available(), 0);
    stage.peers[owner].is_deaf = false;
    stage.settle();
    assert_eq!(stage.ready.available(), 1);
}

fn child(parent: RunId, options: Options) -> Submission {
    Submission { parent: Some(parent.into()), ..task(options) }
}

#[test]
fn a_child_gets_a_slot_beyond_the_nodes_own_only_after_two_heartbeats() {
    let mut stage = Stage::new(1);
    stage.submit(task(options()));
    let parent = stage.start();
    stage.submit(child(parent, options()));
    let is_overdrawn = [(); 3].map(|()| {
        stage.pass(heartbeat() * 9 / 10);
        stage.outputs.iter().any(|it| matches!(it, Output::Overdraw(_)))
    });
    assert_eq!(is_overdrawn, [false, false, true]);
}

#[test]
fn an_urgent_parent_and_its_child_keep_one_slot_between_them() {
    let (mut stage, urgent) = (Stage::new(2), Options { priority: 9, ..options() });
    stage.submit(task(urgent.clone()));
    let parent = stage.start();
    stage.submit(child(parent, urgent));
    stage.report(parent, Report::Parked);
    stage.start();
    stage.submit(task(options()));
    assert_eq!(stage.ready.available(), 1, "the other slot is for anyone");
}

#[test]
fn a_woken_parent_gets_a_slot_beyond_the_nodes_own_while_a_task_that_never_waited_has_that() {
    let mut stage = Stage::new(1);
    stage.submit(task(options()));
    let parent = stage.start();
    stage.report(parent, Report::Parked);
    stage.submit(task(options()));
    stage.start();
    stage.report(parent, Report::Woken);
    stage.pass(3 * heartbeat());
    assert!(stage.outputs.iter().any(|it| matches!(it, Output::Overdraw(run) if *run == parent)));
}

/// A driver that has no slots of its own, and no network.
#[derive(Default)]
struct Plain(Vec<Attempt>);

impl Driver for Plain {
    fn dial(&mut self, _: ConnId, _: String) {}
    fn transmit(&mut self, _: ConnId, _: Vec<u8>) {}
    fn close(&mut self, _: ConnId) {}
    fn stop(&mut self, _: RunId) {}
    fn resolve(&mut self, _: TaskKey, _: Resolution) {}

    fn start(&mut self, attempt: Attempt) {
        self.0.push(attempt);
    }
}

#[test]
fn a_driver_without_slots_is_given_each_task_as_one_of_the_cores_comes_free() {
    let (now, mut driver) = (Time::ZERO, Plain::default());
    let mut core = Core::new(config(2), now).expect("the settings work");
    for name in ["a", "b", "c"] {
        core.submit(now, Submission { payload: name.as_bytes().into(), ..task(options()) });
    }
    let _ = core.turn(now, &mut driver);
    assert!(driver.0.iter().map(Attempt::task).eq([b"a", b"b"]));
    core.finish(now, driver.0.remove(0), Exit::Value(Vec::new().into()));
    let _ = core.turn(now, &mut driver);
    assert!(driver.0.iter().map(Attempt::task).eq([b"b", b"c"]));
}
