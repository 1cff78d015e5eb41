//! The limits and the counters of jobs, forks and aggregators.

use super::arbitrary::KIND;
use super::stage::{Generous, Stage, heartbeat, options, task};
use crate::event::Mark;
use crate::forks::{Joined, Promotion, Survey};
use crate::ids::{RunId, TaskKey};
use crate::io::{Output, Report};
use crate::outcome::{Cause, Limit};
use crate::payload::Payload;
use crate::steps::{JobPlan, Mapped, Reduced};
use crate::task::{Kind, Spread, Submission};
use crate::wire::{Ending, Message, StreamMessage};
use std::sync::Arc;
use std::time::Duration;

fn fork(stage: &mut Stage, parent: RunId, promotion: Promotion) -> TaskKey {
    let fork = stage.core.promote(stage.now, parent, Default::default(), promotion);
    stage.settle();
    fork.expect("its parent runs")
}

#[test]
fn only_forks_that_another_node_takes_count_as_stolen() {
    let mut stage = Stage::new(2);
    stage.submit(task(options()));
    let root = stage.start();
    let thief = stage.worker("thief", 1, 1);
    fork(&mut stage, root, Promotion::Resident);
    assert_eq!(stage.core.stats().forks_stolen, 0);
    let thief = stage.peers[thief].bare.fx.me.clone();
    fork(&mut stage, root, Promotion::Stolen(&KIND, Payload::EMPTY, thief));
    assert_eq!(stage.core.stats().forks_stolen, 1);
}

#[test]
fn forks_with_keys_are_refused_beyond_max_tasks() {
    let mut stage = Stage::with(1, |config| config.settings.max_tasks = 3);
    stage.submit(task(options()));
    let root = stage.start();
    let keyed = Promotion::Keyed(&KIND, Payload::EMPTY, [[1]].into_iter().collect());
    let forks = [(); 3].map(|()| fork(&mut stage, root, keyed.clone()));
    let refused = stage.outputs.iter().filter_map(|output| match output {
        Output::Joined(fork, Joined::Ended(Err(failed))) => Some((*fork, failed.cause.clone())),
        _ => None,
    });
    assert_eq!(Vec::from_iter(refused), [(forks[2], Cause::LimitReached(Limit::Tasks(3)))]);
}

#[test]
fn a_job_fails_once_its_results_outgrow_max_task_bytes() {
    let mut stage = Stage::with(0, |config| config.settings.max_task_bytes = 1500);
    let worker = stage.worker("worker", 4, 4);
    let plan =
        JobPlan { inputs: [[0]].into_iter().collect(), partitions: Some(3), ..JobPlan::default() };
    let job = stage.submit(Submission { spread: Spread::Job(Arc::new(plan)), ..task(options()) });
    let map = stage.sent(worker).remove(0);
    let mapped = Mapped { digest: 0, lengths: vec![1; 3] }.encode();
    stage.say_with(worker, Message::Ended(map.ticket, Ending::Value), mapped);

    let (reduces, result) = (stage.sent(worker), Reduced::Done(vec![0; 1000]).encode());
    stage.say_with(worker, Message::Ended(reduces[0].ticket, Ending::Value), result.clone());
    assert!((1000..1500).contains(&stage.core.stats().job_bytes));
    stage.say_with(worker, Message::Ended(reduces[1].ticket, Ending::Value), result);
    assert_eq!(stage.cause(job), Some(&Cause::LimitReached(Limit::TaskBytes(1500))));
    assert_eq!(stage.core.stats().job_bytes, 0);
}

#[test]
fn an_owner_counts_the_streams_of_other_nodes_to_its_aggregators() {
    let mut stage = Stage::new(0);
    let producers = [stage.worker("a", 1, 1), stage.worker("b", 1, 1)];
    let spread = Spread::Aggregator { pinned: None };
    let aggregator = stage.submit(Submission { spread, ..task(options()) });
    let attach = StreamMessage::Attach { aggregator: stage.core.id_of(aggregator), nonce: 0 };
    let streams = producers.map(|producer| {
        stage.say(producer, Message::Aggregation(Box::new(attach.clone())));
        stage.core.stats().streams
    });
    assert_eq!(streams, [1, 2]);
}

#[test]
fn an_attempt_whose_fork_could_not_be_sent_is_left_alone_for_a_while() {
    static UNKNOWN: Kind = Kind::new("unknown to the thief", 0);
    let mut stage = Stage::with(1, |config| config.steal = Some(Box::new(Generous)));
    stage.submit(task(options()));
    let root = stage.start();
    let thief = stage.worker("thief", 1, 1);
    stage.report(root, Report::Forked);
    let is_surveyed = |stage: &mut Stage, wait| {
        stage.pass(wait);
        stage.say(thief, Message::Steal { id: 0, slots: 1 });
        stage.outputs.drain(..).any(|it| matches!(it, Output::Survey { .. }))
    };
    assert!(is_surveyed(&mut stage, heartbeat() / 10));
    stage.report(root, Report::Surveyed(Survey::Ripe(1)));
    let member = stage.peers[thief].bare.fx.me.clone();
    fork(&mut stage, root, Promotion::Stolen(&UNKNOWN, Payload::EMPTY, member));
    assert!(stage.outputs.iter().any(|it| matches!(it, Output::Joined(_, Joined::Unstarted))));
    assert!(!is_surveyed(&mut stage, heartbeat() / 10));
    assert!(is_surveyed(&mut stage, heartbeat()));
}

#[test]
fn an_attempt_whose_fork_a_thief_hands_back_may_be_robbed_again_without_a_rest() {
    let mut stage = Stage::with(1, |config| config.steal = Some(Box::new(Generous)));
    stage.submit(task(options()));
    let root = stage.start();
    let thief = stage.worker("thief", 1, 1);
    stage.report(root, Report::Forked);
    let member = stage.peers[thief].bare.fx.me.clone();
    fork(&mut stage, root, Promotion::Stolen(&KIND, Payload::EMPTY, member));
    let ticket = stage.sent(thief)[0].ticket;
    stage.say(thief, Message::Ended(ticket, Ending::Unstarted));
    stage.pass(heartbeat() / 10);
    stage.say(thief, Message::Steal { id: 0, slots: 1 });
    assert!(stage.outputs.iter().any(|it| matches!(it, Output::Survey { .. })));
}

#[test]
fn a_job_that_lost_no_output_does_not_mark_that_it_did_without_one() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 1);
    let plan =
        JobPlan { inputs: [[0]].into_iter().collect(), partitions: Some(1), ..JobPlan::default() };
    let job = stage.submit(Submission { spread: Spread::Job(Arc::new(plan)), ..task(options()) });
    for value in [Mapped { digest: 0, lengths: vec![1] }.encode(), Reduced::Done(vec![]).encode()] {
        let ticket = stage.sent(worker)[0].ticket;
        stage.say_with(worker, Message::Ended(ticket, Ending::Value), value);
    }
    assert!(stage.outcome(job).is_some_and(|it| it.result.is_ok()));
    assert!(!stage.has_marked(Mark::LostOutputUnneeded));
}

#[test]
fn an_aggregator_with_nowhere_to_go_is_asked_off_a_draining_node_only_if_it_will_wait_for_that() {
    let is_asked = |pinned| {
        let mut stage = Stage::new(0);
        let host = stage.worker("host", 1, 1);
        let key =
            stage.submit(Submission { spread: Spread::Aggregator { pinned }, ..task(options()) });
        let attempt = stage.core.id_of(key).attempt(1);
        stage.say(host, Message::Aggregation(Box::new(StreamMessage::Serving(attempt))));
        stage.say(host, Message::Draining);
        stage
            .heard(host)
            .contains(&Message::Aggregation(Box::new(StreamMessage::HandOver(attempt))))
    };
    assert_eq!([Some(Duration::from_secs(60)), None].map(is_asked), [true, false]);
}
