//! A worker's oldest attempts and what each does, as an operator is told.

use super::Worker;
use super::run::{Intent, Run, State};
use crate::effects::Effects;
use crate::operator::{Among, Entry, MAX_LISTED, Query, Reason, Standing, lowest};

impl Worker {
    /// Those that the query's id and name do not rule out. Only their owners can judge the rest.
    pub fn list(&self, query: &Query, fx: &Effects) -> Vec<Entry> {
        let matches = |run: &Run| {
            query.among.has_live()
                && (query.among != Among::Waiting || !run.entered)
                && query.id.is_none_or(|id| id == run.assignment.attempt.task)
                && query.name.as_ref().is_none_or(|name| name == run.waiting.name)
        };
        let entry = |run: &Run| {
            let (attempt, (standing, state)) = (run.assignment.attempt, explain(run));
            Entry {
                attempt: attempt.number,
                priority: run.assignment.priority,
                age: fx.now.since(run.waiting.since),
                running: run.entered.then(|| fx.now.since(run.entered_at)),
                worker: Some(fx.me.id()),
                nodes: vec![fx.me.name().into()],
                ..Entry::new(attempt.task, run.waiting.name, standing, state.into())
            }
        };
        let runs = self.runs.iter().filter(|(_, run)| matches(run));
        let keys = runs.map(|(_, run)| (!run.entered, run.waiting.run));
        let oldest = lowest(keys, MAX_LISTED.min(query.limit as usize));
        oldest.into_iter().map(|(_, id)| entry(&self.runs[id.index()])).collect()
    }

    /// What counts against `worker_memory` of the tasks that wait here.
    pub fn queued_bytes(&self) -> usize {
        self.intake.queued
    }
}

fn explain(run: &Run) -> (Standing, &'static str) {
    let waits = Standing::Waiting;
    match run.state {
        _ if run.intent == Intent::Stop => (Standing::Running, "was told to stop, and has not yet"),
        State::Queued | State::Offered | State::TakingBack => {
            (waits(Reason::Slot), "waits for a slot")
        }
        State::Lacking => (waits(Reason::Resource), "waits for resources"),
        State::Held => (waits(Reason::SilentNode), "may not start while its owner is silent"),
        State::Parked if !run.assignment.is_slotless() => {
            (Standing::Running, "waits for its children")
        }
        State::Running | State::Parked => (Standing::Running, "runs"),
    }
}
