//! The tasks that one job has created, from the command that creates each to its end.

use super::super::{Cx, JOBS};
use crate::identity::Identity;
use crate::ids::TaskKey;
use crate::keys::Keys;
use crate::outcome::Started;
use crate::owner::{
    Command, Happened, NewTask, Owner, Provenance, RetryCounts, Spec, Start, Target,
};
use crate::steps::{Phase, Step};
use crate::task::{Options, Spread};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A map or a reduce that is to be created.
pub(super) struct NewStep<'a> {
    pub step: Step,
    pub keys: Keys,
    /// Tells it from the job's other steps, for its id.
    pub path: &'a [u64],
    /// Goes between the job's lineage and the step's attempt number, in its fencing token.
    pub token: &'a [u32],
    pub counts: RetryCounts,
    /// The job is given this with the step's key.
    pub tag: u32,
}

pub(super) struct Steps {
    job: TaskKey,
    /// The job's, but for its timeout: the job's own timer ends its steps.
    options: Arc<Options>,
    /// Those that have not ended, each with whether the job still wants it.
    live: BTreeMap<TaskKey, bool>,
    uncreated: usize,
    /// Whether any of those that have ended had started.
    started: Started,
}

impl Steps {
    /// Those of a job, unless the owner has refused it.
    pub fn of(job: TaskKey, owner: &Owner) -> Option<Self> {
        let options = Arc::new(Options { timeout: None, ..(**owner.task(job)?.options).clone() });
        Some(Self { job, options, live: BTreeMap::new(), uncreated: 0, started: Started::No })
    }

    pub fn create(&mut self, new: NewStep<'_>, cx: &mut Cx) {
        let NewStep { step, keys, path, token, counts, tag } = new;
        let job = cx.owner.task(self.job).expect("a job outlives its steps");
        let (phase, role) = match step {
            Step::Map { .. } => (Phase::Map, " (map)"),
            Step::Reduce { .. } => (Phase::Reduce, " (reduce)"),
        };
        let provenance = cx.io.fx.recording.then(|| {
            let spread = if keys.is_empty() { Spread::One } else { Spread::Keys(keys.clone()) };
            Box::new(Provenance { spread, step: Some((job.id, phase)), ..Provenance::default() })
        });
        let mut spec = Spec::controlled(JOBS, Target::of_keys(keys));
        spec.ties.leader = Some(self.job);
        spec.retains_output = phase == Phase::Map;
        spec.role = role;
        spec.not_before = job.spec.not_before;
        spec.briefing.inherited.clone_from(&job.spec.briefing.inherited);
        spec.briefing.step = step.encode();
        spec.briefing.lineage = [&job.spec.briefing.lineage, token].concat();
        spec.briefing.token_length = token.len();
        spec.briefing.inherited_deadline = job.due;
        let task = job.identity.task.piece(path.iter().copied());
        spec.briefing.identity = Some(Identity { task, ..job.identity });
        let new = NewTask {
            kind: job.kind,
            payload: job.payload.clone(),
            options: self.options.clone(),
            spec: Some(spec),
            counts,
            start: Start::Schedule,
            provenance,
        };
        self.uncreated += 1;
        cx.command(Command::Create(Box::new(new), tag));
    }

    pub fn created(&mut self, step: TaskKey) {
        self.uncreated -= 1;
        self.live.insert(step, true);
    }

    pub fn are_all_created(&self) -> bool {
        self.uncreated == 0
    }

    /// Keeps track of a step's parts and of its end. Returns whether the job still wants the step.
    pub fn note(&mut self, step: TaskKey, what: &Happened, cx: &mut Cx) -> bool {
        let is_wanted = self.live.get(&step) == Some(&true);
        match what {
            Happened::Split(parts) => {
                for (part, _) in parts.iter().filter(|(part, _)| *part != step) {
                    self.live.insert(*part, true);
                    if !is_wanted {
                        self.dismiss(*part, cx);
                    }
                }
            }
            Happened::Resolved(result, _) => {
                let started =
                    result.as_ref().map_or_else(|failed| failed.started, |_| Started::Yes);
                self.started = self.started.max(started);
                self.live.remove(&step);
            }
            _ => {}
        }
        is_wanted
    }

    /// Ends a step that the job no longer needs.
    pub fn dismiss(&mut self, step: TaskKey, cx: &mut Cx) {
        if self.live.get_mut(&step).is_some_and(std::mem::take) {
            cx.command(Command::Dismiss(step));
        }
    }

    pub fn dismiss_all(&mut self, cx: &mut Cx) {
        self.keys().collect::<Vec<_>>().into_iter().for_each(|step| self.dismiss(step, cx));
    }

    pub fn have_all_ended(&self) -> bool {
        self.live.is_empty() && self.are_all_created()
    }

    pub fn started(&self) -> Started {
        self.started
    }

    pub fn keys(&self) -> impl Iterator<Item = TaskKey> {
        self.live.keys().copied()
    }
}
