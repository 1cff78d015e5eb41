//! A worker's oldest attempts and what each does, as an operator is told.

use super::Worker;
use super::run::{Intent, Run, State};
use crate::effects::Effects;
use crate::operator::{Entry, lowest};

impl Worker {
    pub fn oldest(&self, count: usize, fx: &Effects) -> Vec<Entry> {
        let entry = |run: &Run| Entry {
            task: run.assignment.attempt.task,
            name: run.waiting.name.into(),
            attempt: run.assignment.attempt.number,
            priority: run.assignment.priority,
            age: fx.now.since(run.waiting.since),
            running: run.entered.then(|| fx.now.since(run.entered_at)),
            worker: Some(fx.me.id()),
            state: explain(run).into(),
        };
        let keys = self.runs.iter().map(|(_, run)| (!run.entered, run.waiting.run));
        lowest(keys, count).into_iter().map(|(_, id)| entry(&self.runs[id.index()])).collect()
    }
}

fn explain(run: &Run) -> &'static str {
    match run.state {
        _ if run.intent == Intent::Stop => "was told to stop, and has not yet",
        State::Queued | State::Offered | State::TakingBack => "waits for a slot",
        State::Held => "may not start while its owner is silent",
        State::Parked if !run.assignment.is_slotless() => "waits for its children",
        State::Running | State::Parked => "runs",
    }
}
