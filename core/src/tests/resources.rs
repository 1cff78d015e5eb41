//! Where tasks that need resources and permits go, and when.

use super::owner::Prefers;
use super::stage::{PeerId, Stage, heartbeat, options, task};
use crate::event::Mark;
use crate::io::Report;
use crate::member::Profile;
use crate::settings::Settings;
use crate::task::{Options, Submission};
use crate::terms::{MAX_RESOURCES, SLOTLESS, Terms};
use crate::wire::{Ending, Message, PermitMessage};
use std::sync::Arc;

fn needing(resource: &str, options: Options) -> Submission {
    let mut terms = Terms::default();
    terms.need(resource.into(), 1);
    task(Options { terms: Some(Arc::new(terms)), ..options })
}

/// A worker with one GPU, which has given no credit yet.
fn with_gpu(stage: &mut Stage, name: &str) -> PeerId {
    stage.join_as(Profile { resources: [("gpu".into(), 1)].into(), ..Profile::new(name, 2) })
}

fn others_want(gpus: u64) -> Message {
    Message::Demands(vec![("gpu".into(), gpus)])
}

#[test]
fn an_attempt_that_lacks_a_resource_moves_once_another_worker_has_that_free_though_no_slot() {
    let mut stage = Stage::new(0);
    let [first, second] = ["first", "second"].map(|name| with_gpu(&mut stage, name));
    stage.credit(first, 2);
    stage.submit(needing("gpu", options()));
    let ticket = stage.sent(first)[0].ticket;
    stage.say(second, others_want(1));
    stage.say(second, Message::Credit { attempts: 2, others: 2, bytes: u32::MAX });
    stage.say(first, others_want(1));
    stage.say(first, Message::Lacking(ticket));
    stage.pass(4 * heartbeat());
    assert!(!stage.heard(first).contains(&Message::Recall(ticket)));

    stage.say(second, others_want(0));
    stage.pass(heartbeat());
    assert!(stage.heard(first).contains(&Message::Recall(ticket)));
    stage.say(first, Message::Ended(ticket, Ending::Unstarted));
    assert_eq!(stage.sent(second).len(), 1);
}

#[test]
fn a_child_leaves_the_node_whose_only_gpu_its_parent_holds_for_a_busy_one() {
    let mut stage = Stage::with(2, |config| config.profile.resources = [("gpu".into(), 1)].into());
    stage.submit(needing("gpu", options()));
    let parent = stage.start();
    let [without, busy] = [stage.worker("without", 1, 1), with_gpu(&mut stage, "busy")];
    stage.say(busy, others_want(1));
    stage.submit(Submission {
        parent: Some(parent.into()),
        ..needing("gpu", Options::new(Prefers("left")))
    });
    stage.report(parent, Report::Parked);
    stage.credit(busy, 2);
    assert_eq!(stage.sent(busy), []);
    stage.pass(2 * heartbeat());
    assert_eq!([without, busy].map(|peer| stage.sent(peer).len()), [0, 1]);
    assert!(stage.has_marked(Mark::DeadlockAvoided));
}

#[test]
fn a_slotless_task_waits_for_a_workers_first_credit_and_no_more() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 0);
    (0..3).for_each(|_| _ = stage.submit(needing(SLOTLESS, options())));
    assert_eq!(stage.sent(worker), []);
    stage.credit(worker, 1);
    assert_eq!(stage.sent(worker).len(), 3);
}

#[test]
fn a_worker_may_tell_of_demands_on_all_its_resources_and_on_slotless_tasks() {
    let stays = |count: usize| {
        let mut stage = Stage::new(0);
        let worker = stage.worker("worker", 1, 1);
        stage.say(worker, Message::Demands((0..count).map(|it| (it.to_string(), 1)).collect()));
        stage.is_linked(worker)
    };
    assert_eq!([MAX_RESOURCES + 1, MAX_RESOURCES + 2].map(stays), [true, false]);
}

#[test]
fn a_keeper_goes_ahead_in_the_end_without_a_peer_that_does_not_follow_it() {
    let mut terms = Terms::default();
    terms.cap("key".into(), 1, None);
    let limited = task(Options { terms: Some(Arc::new(terms)), ..options() });
    let as_keeper = |seed| {
        let mut stage = Stage::with(1, |config| config.seed = seed);
        let peer = stage.join("peer", 0);
        stage.submit(limited.clone());
        stage.heard(peer).contains(&Message::Permit(PermitMessage::Rally)).then_some(stage)
    };
    let mut stage = (0..64).find_map(as_keeper).expect("it is the keeper under some id");
    let is_granted = [1, 8].map(|timeouts| {
        stage.pass(timeouts * Settings::default().failure_timeout / 2);
        stage.ready.available() > 0
    });
    assert_eq!(is_granted, [false, true]);
}
