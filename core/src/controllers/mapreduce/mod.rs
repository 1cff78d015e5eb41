//! MapReduce jobs, at their owner.
//!
//! A job is a task that goes nowhere, so cancels, timeouts and nesting need nothing new. Its maps
//! and reduces, the *steps*, are ordinary tasks. A map that has returned is held until its job ends.
//! So when its output is lost, it fails over as any task does, on its own budget.

mod job;
mod steps;

use super::{Controller, Cx, JOBS};
use crate::census::census;
use crate::effects::Effects;
use crate::ids::TaskKey;
use crate::io::Output;
use crate::operator::Work;
use crate::outcome::{Cause, Failed, Limit, Part, Resolution, Started};
use crate::owner::{Command, Created, Happened, Owner, Spec, Target, TaskEvent};
use crate::payload::Payload;
use crate::steps::{JobPlan, JobProgress};
use job::Job;
use std::collections::BTreeMap;
use steps::Steps;

pub(super) fn spec() -> Box<Spec> {
    let mut spec = Spec::controlled(JOBS, Target::Nowhere);
    spec.held_for = "its maps and reduces";
    spec
}

enum Stage {
    Running(Box<Job>),
    /// Its steps have been dismissed. It resolves when they have ended, as only then is it known
    /// whether any of them started.
    Ending(Result<Vec<Payload>, Box<Failed>>),
}

struct Entry {
    stage: Stage,
    steps: Steps,
}

impl Entry {
    fn bytes(&self) -> usize {
        if let Stage::Running(job) = &self.stage { job.bytes() } else { 0 }
    }

    fn end(&mut self, outcome: Result<Vec<Payload>, Box<Failed>>, cx: &mut Cx) {
        if let Stage::Running(_) = self.stage {
            self.stage = Stage::Ending(outcome);
            self.steps.dismiss_all(cx);
        }
    }

    fn fail(&mut self, cause: Cause, cx: &mut Cx) {
        self.end(Err(Failed::new(cause, Started::No)), cx);
    }

    fn on_step(&mut self, TaskEvent { task, what, .. }: TaskEvent, cx: &mut Cx) {
        let is_wanted = self.steps.note(task, &what, cx);
        let (Stage::Running(job), true) = (&mut self.stage, is_wanted) else { return };
        let steps = &mut self.steps;
        let taken = match what {
            Happened::Returned { attempt, holder, value } => {
                job.on_mapped(task, (attempt, holder), &value, steps, cx)
            }
            Happened::Resolved(Ok(value), counts) => job.on_reduced(task, &value, counts, cx.io.fx),
            Happened::Resolved(Err(failed), _) => return self.end(Err(failed), cx),
            Happened::OutputLost => return job.lose(task),
            Happened::Split(parts) => return job.on_split(task, &parts, steps, cx),
            _ => return,
        };
        taken.unwrap_or_else(|cause| self.fail(cause, cx));
    }

    /// Submits what can be submitted, and ends the job if it is done.
    fn advance(&mut self, key: TaskKey, cx: &mut Cx) {
        if let Stage::Running(job) = &mut self.stage {
            job.advance(&mut self.steps, cx);
            if self.steps.are_all_created() {
                cx.io.fx.push(Output::JobProgress(key, Box::new(job.progress())));
                if let Some(results) = job.results(cx.io.fx) {
                    self.end(Ok(results), cx);
                }
            }
        }
        if let (Stage::Ending(outcome), true) = (&self.stage, self.steps.have_all_ended()) {
            let started = self.steps.started();
            let failed = |failed: &Failed| Box::new(Failed { started, ..failed.clone() });
            let result = outcome.as_ref().map(|_| Payload::EMPTY).map_err(|it| failed(it));
            cx.command(Command::Resolve(key, result));
        }
    }
}

/// The jobs that this node owns.
#[derive(Default)]
pub(crate) struct Jobs {
    jobs: BTreeMap<TaskKey, Entry>,
    /// The bytes of their manifests and results.
    bytes: usize,
}

census!(Jobs {
    empty: jobs bytes;
    lasting: ;
});

impl Jobs {
    pub(super) fn adopt(&mut self, key: TaskKey, plan: &JobPlan, cx: &mut Cx) {
        let Some(mut steps) = Steps::of(key, cx.owner) else { return };
        let stage = Stage::Running(Box::new(Job::new(plan, &mut steps, cx)));
        self.jobs.insert(key, Entry { stage, steps });
        self.update(key, cx, |_, _| {});
    }

    /// Changes a job, holds all jobs to the owner's budget, and lets that job go on.
    fn update(&mut self, key: TaskKey, cx: &mut Cx, change: impl FnOnce(&mut Entry, &mut Cx)) {
        let Some(entry) = self.jobs.get_mut(&key) else { return };
        let (others, limit) = (self.bytes - entry.bytes(), cx.io.fx.settings.max_task_bytes);
        change(entry, cx);
        if others + entry.bytes() > limit {
            entry.fail(Cause::LimitReached(Limit::TaskBytes(limit)), cx);
        }
        entry.advance(key, cx);
        self.bytes = others + entry.bytes();
    }

    /// The oldest, for operators.
    pub fn list(&self, owner: &Owner, fx: &mut Effects) -> Vec<Work> {
        let work = |(key, entry): (&TaskKey, &Entry)| {
            let Stage::Running(job) = &entry.stage else { return None };
            let JobProgress { maps, reduces, .. } = job.progress();
            Some(Work::Job(owner.entry(*key, fx)?, maps, reduces))
        };
        self.jobs.iter().filter_map(work).take(Work::MAX_LISTED).collect()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.jobs.iter().all(|(key, entry)| test(*key) && entry.steps.keys().all(&test))
    }
}

impl Controller for Jobs {
    fn on_event(&mut self, event: TaskEvent, cx: &mut Cx) {
        match (event.ties.leader, event.what) {
            (_, Happened::Progress(_) | Happened::Running(_) | Happened::AwaitsInputs) => {}
            (Some(job), what) => {
                self.update(job, cx, |it, cx| it.on_step(TaskEvent { what, ..event }, cx))
            }
            (None, Happened::MustEnd(cause)) => {
                self.update(event.task, cx, |it, cx| it.fail(cause, cx))
            }
            (None, Happened::Resolved(result, _)) => {
                let results = match self.jobs.remove(&event.task).map(|entry| entry.stage) {
                    Some(Stage::Ending(Ok(results))) => Some(results),
                    _ => None,
                };
                let part =
                    results.map(|results| Box::new(Part { node: None, places: None, results }));
                cx.io.fx.push(Output::Resolved(event.task, Resolution { result, part }));
            }
            (None, _) => {}
        }
    }

    fn on_created(&mut self, Created { task, ties, tag }: Created, cx: &mut Cx) {
        let Some(key) = ties.leader else { return };
        let Some(entry) = self.jobs.get_mut(&key) else { return };
        entry.steps.created(task);
        if let Stage::Running(job) = &mut entry.stage {
            job.on_created(task, tag);
        }
        if entry.steps.are_all_created() {
            self.update(key, cx, |_, _| {});
        }
    }
}
