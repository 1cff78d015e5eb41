//! What operators and metrics are told of an owner's tasks.

use super::owner::retried;
use super::stage::{Stage, options, task};
use crate::operator::{Query, Question};
use crate::wire::{Ending, Message};
use std::time::Duration;

#[test]
fn an_operator_is_told_what_each_task_waits_for() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 2);
    (0..3).for_each(|_| _ = stage.submit(task(options())));
    let first = stage.sent(worker)[0].ticket;
    stage.say(worker, Message::Started(first));
    let detail = stage.ask(worker, Question::Tasks(Query { limit: 9, ..Query::default() }));
    let states = Vec::from_iter(detail.tasks.into_iter().map(|task| task.state));
    assert_eq!(states, ["runs on worker", "was sent to worker", "waits for room on worker"]);
}

#[test]
fn the_timeline_tells_a_failed_attempt_from_its_retry() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 1);
    stage.submit(task(retried()));
    for ending in [Ending::Error, Ending::Value] {
        let ticket = stage.sent(worker)[0].ticket;
        stage.say(worker, Message::Started(ticket));
        stage.say(worker, Message::Ended(ticket, ending));
    }
    let mut spans = stage.ask(worker, Question::Timeline(Duration::from_secs(1))).spans;
    spans.sort_by_key(|span| span.attempt);
    assert!(spans.iter().map(|it| (it.has_failed, it.is_retry)).eq([(true, false), (false, true)]));
}

#[test]
fn outcomes_are_counted_together_only_while_they_are_the_same() {
    let mut stage = Stage::new(0);
    let worker = stage.worker("worker", 1, 1);
    stage.core.samples();
    for ending in [Ending::Value, Ending::Value, Ending::Error] {
        stage.submit(task(options()));
        let ticket = stage.sent(worker)[0].ticket;
        stage.say(worker, Message::Ended(ticket, ending));
    }
    let outcomes = Vec::from_iter(stage.core.samples().outcomes.iter().map(|it| (it.1, it.2)));
    assert_eq!(outcomes, [("ok", 2), ("task", 1)]);
}
