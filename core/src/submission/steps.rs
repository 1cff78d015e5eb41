//! A job's maps and reduces among the owner's tasks, and the news of them for the job's machine.
//!
//! A map that has returned stays a task, *kept*, until its job ends. So when its output is lost, it
//! fails over as any task does, on its own budget.

use super::task::{State, StepOf, Task};
use super::{Io, Submissions};
use crate::wire::Message;
use crate::{AttemptId, Bug, Cause, Event, Failed, JobPlan, Keys, LinkId, Mark, NodeId, Payload};
use crate::{Identity, Phase, Spread, Started, Step, TaskKey};
use std::sync::Arc;

/// Jobs hear of their steps only after the call that caused it, since a job's end takes all its
/// steps away.
pub(crate) enum JobNews {
    Began(Arc<JobPlan>),
    Kept {
        map: TaskKey,
        attempt: AttemptId,
        holder: NodeId,
        value: Payload,
    },
    Lost(TaskKey),
    Split {
        from: TaskKey,
        part: TaskKey,
    },
    Reduced {
        reduce: TaskKey,
        value: Payload,
        past: Past,
    },
    /// A step has failed for good.
    Failed(Box<Failed>),
    Ended,
}

/// What a reduce that is submitted again carries over, so that its retries are not renewed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Past {
    pub failures: u32,
    pub losses: u32,
}

impl Submissions {
    pub fn pop_job_news(&mut self) -> Option<(TaskKey, JobNews)> {
        self.job_news.pop_front()
    }

    pub fn is_live(&self, key: TaskKey) -> bool {
        self.live(key).is_some()
    }

    /// The slots of all the nodes in view, and those of the one that has most.
    pub fn slots_in_view(&self) -> (usize, usize) {
        let slots = self.workers.iter().map(|worker| worker.member.slots());
        slots.fold((0, 0), |(sum, most), slots| (sum + slots, most.max(slots)))
    }

    pub(super) fn lead(&mut self, key: TaskKey, plan: Arc<JobPlan>) {
        // The job's own timer ends its steps, which take their options from it.
        Arc::make_mut(&mut self.tasks[key.index()].options).timeout = None;
        self.set_state(key, State::Leading);
        self.job_news.push_back((key, JobNews::Began(plan)));
    }

    /// `path` tells the step from the job's others. `token` goes between the job's lineage and the
    /// step's attempt number.
    pub fn submit_step(
        &mut self,
        job: TaskKey,
        step: &Step,
        keys: Keys,
        (path, token): (&[u64], &[u32]),
        past: Past,
        io: &mut Io,
    ) -> TaskKey {
        let phase = if let Step::Map { .. } = step { Phase::Map } else { Phase::Reduce };
        let (ids @ (key, id), of) = (self.next_ids(io.fx), &self.tasks[job.index()]);
        io.fx.record(|| Event::Submitted {
            task: id,
            name: of.kind.name,
            version: of.kind.version,
            payload: of.payload.clone(),
            options: of.options.clone(),
            spread: if keys.is_empty() { Spread::One } else { Spread::Keys(keys.clone()) },
            parent: None,
            step: Some((of.id, phase)),
            root: None,
        });
        let mut task =
            Task::new(ids, of.kind, of.payload.clone(), of.options.clone(), io.fx.now, of.era);
        let rare = task.rare_mut();
        let piece = of.identity().task.piece(path.iter().copied());
        rare.identity = Some(Identity { task: piece, ..of.identity() });
        rare.lineage = [&of.rare().lineage, token].concat();
        (rare.keys, rare.failures, rare.losses) = (keys, past.failures, past.losses);
        rare.step = Some(StepOf { job, phase, what: step.encode(), output: None });
        self.tasks.insert(task);
        self.steps.insert((job, key));
        self.admit(key, io);
        key
    }

    /// A map's attempt has returned, and its worker holds the output.
    pub(super) fn keep(&mut self, map: TaskKey, link: LinkId, value: Payload) {
        let holder = self.workers.get(link).expect("it has just answered").member.clone();
        let task = &mut self.tasks[map.index()];
        let attempt = task.id.attempt(task.number);
        let step = task.rare_mut().step.as_mut().expect("it is a map");
        let news = JobNews::Kept { map, attempt, holder: holder.id(), value: value.clone() };
        step.output = Some((holder, value));
        self.job_news.push_back((step.job, news));
        self.set_state(map, State::Kept(link));
    }

    pub(super) fn kept_on(&self, link: LinkId) -> impl Iterator<Item = TaskKey> {
        let from = self.kept.range((link, TaskKey::FIRST)..);
        from.take_while(move |(holder, _)| *holder == link).map(|(_, map)| *map)
    }

    pub(super) fn lose_outputs(&mut self, link: LinkId) {
        for map in self.kept_on(link).collect::<Vec<_>>() {
            let job = self.tasks[map.index()].rare().step.as_ref().expect("it is a map").job;
            self.job_news.push_back((job, JobNews::Lost(map)));
        }
    }

    /// Lets go of a map's output, if it is kept, and returns what was known of that.
    fn release(&mut self, map: TaskKey, io: &mut Io) -> Option<(crate::Member, Payload)> {
        let task = &mut self.tasks[map.index()];
        let State::Kept(link) = task.state else { return None };
        if !io.fx.planted(Bug::OutputsNotReleased) {
            io.links.tell(link, Message::Release(task.id.attempt(task.number)));
        }
        let output = task.rare_mut().step.as_mut()?.output.take();
        self.set_state(map, State::Moving);
        output
    }

    /// Counts a kept map's attempt as failed after all.
    pub fn rerun(&mut self, map: TaskKey, io: &mut Io) {
        let Some((holder, _)) = self.release(map, io) else { return };
        io.fx.mark(Mark::MapRerun);
        let cause = Cause::OutputLost(holder.clone());
        self.attempt_failed(map, holder, (cause, Payload::EMPTY), Started::Yes, io);
    }

    /// Ends a step that its job no longer needs.
    pub fn dismiss(&mut self, step: TaskKey, io: &mut Io) {
        let Some(of) = self.live(step).and_then(|task| task.rare().step.as_ref()) else { return };
        self.steps.remove(&(of.job, step));
        match self.release(step, io) {
            Some((_, value)) => self.resolve(step, Ok(value), io),
            None => {
                io.fx.record(|| Event::CancelAsked(self.tasks[step.index()].id));
                self.fail(step, Cause::Cancelled, io);
            }
        }
    }

    pub(super) fn end_steps(&mut self, job: TaskKey, io: &mut Io) {
        while let Some(&(_, step)) =
            self.steps.range((job, TaskKey::FIRST)..).next().filter(|(of, _)| *of == job)
        {
            self.dismiss(step, io);
        }
        self.job_news.push_back((job, JobNews::Ended));
    }

    pub(super) fn step_ended(
        &mut self,
        (job, step): (TaskKey, TaskKey),
        result: Result<Payload, Box<Failed>>,
        past: Past,
    ) {
        let started = result.as_ref().map_or_else(|failed| failed.started, |_| Started::Yes);
        let so_far = &mut self.tasks[job.index()].started;
        *so_far = started.max(*so_far);
        if self.steps.remove(&(job, step)) {
            let reduced = |value| JobNews::Reduced { reduce: step, value, past };
            self.job_news.push_back((job, result.map_or_else(JobNews::Failed, reduced)));
        }
    }

    /// Ends a job as one of its steps has ended.
    pub fn fail_job(&mut self, job: TaskKey, step: Failed, io: &mut Io) {
        self.tasks[job.index()].rare_mut().attempts = step.attempts;
        self.resolve(job, Err((step.cause, step.error)), io);
    }

    pub fn finish_job(&mut self, job: TaskKey, results: Vec<Payload>, io: &mut Io) {
        self.tasks[job.index()].rare_mut().results = results;
        self.resolve(job, Ok(Payload::EMPTY), io);
    }
}
