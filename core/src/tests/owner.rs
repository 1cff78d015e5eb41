//! What an owner sends, holds back and takes back, as its workers hear it.

use super::arbitrary::KIND;
use super::stage::{Generous, PeerId, Stage, heartbeat, options, task};
use crate::batch::{Payloads, put_value};
use crate::ids::TaskId;
use crate::internals::MAX_VALUE;
use crate::io::{Input, Output};
use crate::outcome::{Cause, RuledOut, Started};
use crate::policy::{FailoverPolicy, Failure, KeyMapping, MappingPolicy, SharedPolicy, Verdict};
use crate::policy::{Placement, Reason, Selection};
use crate::settings::Settings;
use crate::task::{Kind, Options, Spread, Submission};
use crate::wire::{Ending, Message};
use std::sync::Arc;

struct Always;

impl FailoverPolicy for Always {
    fn on_failure(&mut self, _: &mut Failure<'_>) -> Verdict {
        Verdict::retry().with_retries_left(9)
    }
}

/// Chooses the node of this name, and lets a task be moved from there.
pub struct Prefers(pub &'static str);

impl MappingPolicy for Prefers {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let named = cx.candidates().iter().find(|it| it.name() == self.0);
        named.filter(|_| cx.reason() != Reason::Steal).into()
    }
}

pub fn retried() -> Options {
    Options { failover: Some(SharedPolicy::failover(Always)), ..options() }
}

fn keyed(options: Options) -> Submission {
    Submission { spread: Spread::Keys([[1]].into_iter().collect()), ..task(options) }
}

fn large() -> Submission {
    Submission { payload: vec![0; 1 << 20].into(), ..task(options()) }
}

#[test]
fn a_task_that_is_cancelled_while_half_sent_never_arrives_and_is_known_not_to_have_started() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 1);
    stage.peers[worker].is_deaf = true;
    let task = stage.submit(large());
    stage.input(Input::Cancel(task));
    stage.peers[worker].is_deaf = false;
    stage.settle();
    let failed = stage.outcome(task).and_then(|it| it.result.clone().err()).expect("it has failed");
    assert_eq!((failed.cause, failed.started), (Cause::Cancelled, Started::No));
    assert_eq!(stage.sent(worker), []);
}

#[test]
fn a_payload_that_is_slow_to_arrive_is_not_moved_to_an_idle_node() {
    let mut stage = Stage::new(0);
    let slow = stage.worker("slow", 1, 1);
    stage.peers[slow].is_deaf = true;
    stage.submit(large());
    let idle = stage.worker("idle", 1, 1);
    stage.pass(8 * heartbeat());
    assert_eq!(stage.sent(idle), []);
    stage.peers[slow].is_deaf = false;
    stage.settle();
    assert_eq!(stage.sent(slow).len(), 1);
}

#[test]
fn a_cancelled_attempt_is_in_flight_until_it_is_answered() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 1);
    let task = stage.submit(task(options()));
    let ticket = stage.sent(worker)[0].ticket;
    stage.input(Input::Cancel(task));
    assert_eq!((stage.core.stats().unresolved, stage.core.stats().in_flight), (0, 1));
    stage.say(worker, Message::Ended(ticket, Ending::Unstarted));
    assert!(stage.core.stats().is_idle());
}

#[test]
fn every_retry_is_counted_and_each_task_that_fails_over_once() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 1);
    stage.submit(task(retried()));
    for ending in [Ending::Error, Ending::Error, Ending::Value] {
        let ticket = stage.sent(worker)[0].ticket;
        stage.say(worker, Message::Ended(ticket, ending));
    }
    let stats = stage.core.stats();
    assert_eq!((stats.retries, stats.failed_over, stats.succeeded), (2, 1, 1));
}

#[test]
fn a_congested_owner_sends_an_awaited_task_past_others_with_its_key() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 2, 2);
    stage.input(Input::Congested(true));
    let [_, second] = [(); 2].map(|()| stage.submit(keyed(options())));
    assert_eq!(stage.sent(worker), []);
    stage.input(Input::Await(second));
    assert!(stage.sent(worker).iter().map(|it| it.serial).eq([second.serial()]));
}

#[test]
fn a_task_whose_key_has_no_home_waits_for_one_and_then_says_so() {
    struct Homeless;
    impl MappingPolicy for Homeless {
        fn map_keys(&mut self, _: &mut KeyMapping<'_>) {}
    }
    let mut stage = Stage::new(1);
    let task = stage.submit(keyed(Options::new(Homeless)));
    assert_eq!(stage.outcome(task), None);
    stage.pass(Settings::default().placement_timeout);
    let reasons = vec![(stage.core.me().clone(), RuledOut::NotHome)];
    assert_eq!(stage.cause(task), Some(&Cause::NoEligibleNode(reasons)));
}

#[test]
fn a_draining_worker_is_not_released_while_an_earlier_task_has_nowhere_else_to_go() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 0);
    stage.submit(task(options()));
    stage.say(worker, Message::Draining);
    assert!(!stage.heard(worker).contains(&Message::NoMore));
    stage.credit(worker, 1);
    let ticket = stage.sent(worker)[0].ticket;
    stage.say(worker, Message::Ended(ticket, Ending::Value));
    assert!(stage.heard(worker).contains(&Message::NoMore));
}

#[test]
fn a_value_is_decoded_on_trial_only_if_it_is_small_and_could_be_retried() {
    static GARBLED: Kind = Kind { check_value: |_, _| Err("no".into()), ..Kind::new("garbled", 0) };
    let is_passed_on = |options, size| {
        let mut stage = Stage::with(0, |config| config.kinds = vec![&GARBLED]);
        let worker = stage.worker("worker", 1, 1);
        let task = stage.submit(Submission { kind: &GARBLED, ..task(options) });
        let ticket = stage.sent(worker)[0].ticket;
        stage.say_with(worker, Message::Ended(ticket, Ending::Value), vec![0; size].into());
        stage.outcome(task).is_some_and(|outcome| outcome.result.is_ok())
    };
    assert!(!is_passed_on(retried(), 256 << 10));
    assert!(is_passed_on(retried(), (256 << 10) + 1));
    assert!(is_passed_on(options(), 1));
}

#[test]
fn tasks_that_wait_long_for_a_busy_node_go_to_an_idle_one_as_far_as_it_has_credit() {
    let mut stage = Stage::new(0);
    let (busy, idle) = (stage.worker("busy", 1, 0), stage.worker("idle", 1, 3));
    let submission = task(Options::new(Prefers("busy")));
    (0..5).for_each(|_| _ = stage.submit(submission.clone()));
    stage.pass(heartbeat());
    assert_eq!(stage.sent(idle), []);
    stage.pass(heartbeat());
    assert_eq!(stage.sent(idle).len(), 3);
    stage.credit(busy, 9);
    assert_eq!(stage.sent(busy).len(), 2);
}

#[test]
fn the_retry_of_a_task_with_a_key_leaves_the_home_that_failed_it() {
    let mut stage = Stage::new(0);
    let workers = [stage.worker("a", 1, 1), stage.worker("b", 1, 1)];
    stage.submit(keyed(retried()));
    let sent = workers.map(|worker| stage.sent(worker));
    let home = sent.iter().position(|it| !it.is_empty()).expect("it was sent");
    stage.say(workers[home], Message::Ended(sent[home][0].ticket, Ending::Error));
    assert_eq!([home, 1 - home].map(|it| stage.sent(workers[it]).len()), [0, 1]);
}

#[test]
fn an_aggregator_waits_neither_for_credit_nor_for_results_to_be_read() {
    for (credit, is_congested) in [(0, false), (1, true)] {
        let mut stage = Stage::new(0);
        let worker = stage.worker("worker", 1, credit);
        stage.input(Input::Congested(is_congested));
        stage.submit(Submission { spread: Spread::Aggregator { pinned: None }, ..task(options()) });
        assert_eq!(stage.sent(worker).len(), 1, "with a credit of {credit}");
    }
}

#[test]
fn a_task_above_max_payload_is_refused_with_its_size() {
    let mut stage = Stage::with(1, |config| config.settings.max_payload = 1000);
    let task = stage.submit(large());
    assert_eq!(stage.cause(task), Some(&Cause::TooLarge { size: 1 << 20, limit: 1000 }));
}

#[test]
fn each_part_of_a_broadcast_is_shown_the_id_that_its_owner_has_for_it() {
    let mut stage = Stage::new(0);
    let workers = [stage.worker("a", 1, 1), stage.worker("b", 1, 1)];
    stage.submit(Submission { spread: Spread::Broadcast, ..task(options()) });
    for worker in workers {
        let attempt = stage.sent(worker).remove(0);
        let shown = attempt.layout.and_then(|it| it.identity).map(|it| it.task);
        assert_eq!(shown, Some(TaskId::new(stage.core.me().id(), attempt.serial)));
    }
}

/// An owner with three tasks that wait for a busy node, and a thief with this many slots.
fn with_thief(slots: u32) -> (Stage, PeerId) {
    let mut stage = Stage::with(0, |config| config.steal = Some(Box::new(Generous)));
    stage.worker("busy", 1, 0);
    let thief = stage.worker("thief", slots, 2 * slots);
    (0..3).for_each(|_| _ = stage.submit(task(Options::new(Prefers("busy")))));
    (stage, thief)
}

/// How many tasks a thief gets when it asks.
fn steal(stage: &mut Stage, thief: PeerId) -> usize {
    stage.say(thief, Message::Steal { id: 0, slots: 4 });
    stage.sent(thief).len()
}

#[test]
fn a_thief_is_given_tasks_that_were_never_sent() {
    let (mut stage, thief) = with_thief(4);
    assert_eq!((steal(&mut stage, thief), stage.core.stats().stolen), (3, 3));
}

#[test]
fn a_thief_whose_slots_have_been_filled_since_it_asked_is_given_nothing() {
    let (mut stage, thief) = with_thief(1);
    stage.submit(task(Options::new(Prefers("thief"))));
    assert_eq!(stage.sent(thief).len(), 1);
    assert_eq!(steal(&mut stage, thief), 0);
}

#[test]
fn a_thief_on_probation_is_given_one_task_at_a_time() {
    let (mut stage, thief) = with_thief(4);
    for _ in 0..3 {
        stage.submit(task(Options::new(Prefers("thief"))));
        let ticket = stage.sent(thief)[0].ticket;
        stage.say(thief, Message::Ended(ticket, Ending::Error));
    }
    assert_eq!((steal(&mut stage, thief), stage.core.stats().stolen), (1, 1));
}

#[test]
fn each_slot_gets_a_task_however_large_and_no_more_follow() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 3, 9);
    stage.peers[worker].is_deaf = true;
    let huge = Submission { payload: vec![0; 16 << 20].into(), ..task(options()) };
    (0..4).for_each(|_| _ = stage.submit(huge.clone()));
    assert_eq!(stage.core.stats().in_flight, 3);
}

#[test]
fn only_two_urgent_tasks_go_beyond_a_workers_credit() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 6);
    for priority in [0, 1] {
        (0..6).for_each(|_| _ = stage.submit(task(Options { priority, ..options() })));
    }
    assert_eq!(stage.sent(worker).iter().filter(|it| it.priority == 1).count(), 2);
}

#[test]
fn a_worker_that_says_it_keeps_more_than_any_value_can_be_is_dropped() {
    let stays = |len: usize| {
        let mut stage = Stage::new(0);
        let worker = stage.worker("worker", 1, 1);
        let task = stage.submit(task(options()));
        let ticket = stage.sent(worker)[0].ticket;
        stage.input(Input::Cancel(task));
        stage.say(worker, Message::Ended(ticket, Ending::Kept(len as u64)));
        stage.is_linked(worker)
    };
    assert_eq!([MAX_VALUE, MAX_VALUE + 1].map(stays), [true, false]);
}

#[test]
fn the_values_of_a_batch_count_for_a_worker_against_its_failures() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 4, 4);
    for _ in 0..3 {
        for _ in 0..2 {
            stage.submit(task(options()));
            let ticket = stage.sent(worker)[0].ticket;
            stage.say(worker, Message::Ended(ticket, Ending::Error));
        }
        let (mut payloads, mut values) = (Payloads::default(), Vec::new());
        for place in 0..4 {
            payloads.push(&[]);
            put_value(place, &[], &mut values);
        }
        let first =
            stage.core.submit_batch(stage.now, (&KIND, Arc::new(options())), payloads).start;
        stage.settle();
        assert!(matches!(stage.heard(worker)[..], [Message::Batch(_)]), "it is on probation");
        stage.say_with(worker, Message::Values(first), values.into());
    }
    let together = stage.outputs.iter().filter(|it| matches!(it, Output::Values(..)));
    assert_eq!(together.count(), 3, "each batch's values reach the driver together");
}
