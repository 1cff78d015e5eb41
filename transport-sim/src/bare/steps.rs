//! A job's maps and reduces on a simulated node. Their bytes go through the real shuffle.

use super::Outside;
use super::machine::Machine;
use super::slots::Doing;
use crate::plan::{Ending, JobSpec, TaskSpec};
use crate::script::job::Note;
use crate::script::{encode, padding, take};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::sync::Arc;
use tasklane_core::AttemptId;
use tasklane_core::internals::{Exit, Extras, Fault, JobPlan, Mapped, Payload, Reduced, Report};
use tasklane_core::internals::{Resolution, RunId, Segment, Step, stable_hash};

/// The outputs of a node's finished maps, and its kept values.
#[derive(Default)]
pub(super) struct Outputs(BTreeMap<AttemptId, Vec<u8>>);

impl Outputs {
    pub fn read(&self, Segment { output, offset, len, .. }: Segment) -> Option<Payload> {
        Some(self.0.get(&output)?.get(offset as usize..(offset + len) as usize)?.into())
    }

    pub fn hold(&mut self, output: AttemptId, bytes: Vec<u8>) {
        self.0.insert(output, bytes);
    }

    pub fn discard(&mut self, output: AttemptId) {
        self.0.remove(&output);
    }

    pub fn damage(&mut self) {
        self.0.values_mut().for_each(|bytes| bytes.truncate(bytes.len() / 2));
    }

    /// Empty ones count too.
    pub fn bytes(&self) -> usize {
        self.0.values().map(|bytes| bytes.len().max(1)).sum()
    }
}

pub(super) enum StepBody {
    Map { partitions: usize, splits: Vec<u8> },
    Reduce { chunks: Vec<Segment>, fetched: BTreeMap<u64, Payload> },
}

impl StepBody {
    /// Also changes `spec` from the job's into this step's.
    pub fn new(extras: &Extras, spec: &mut TaskSpec) -> Option<Self> {
        let (step, job) = (Step::decode(&extras.step)?, spec.job.as_ref()?);
        (spec.checkpoint, spec.blocking) = (false, false);
        Some(match step {
            Step::Map { partitions, split } => {
                let inputs = split.as_deref().into_iter().chain(extras.keys.iter());
                let splits: Vec<_> = inputs.map(|input| input[0]).collect();
                spec.work *= splits.len() as u32;
                if !splits.contains(&0) || spec.ends == Ending::Undecodable {
                    spec.ends = Ending::Value;
                }
                Self::Map { partitions: partitions as usize, splits }
            }
            Step::Reduce { runs, .. } => {
                spec.ends = if job.bad_reducer { Ending::Error } else { Ending::Value };
                spec.recovers_after = 0;
                let chunks = runs.into_iter().flat_map(Segment::chunks).collect();
                Self::Reduce { chunks, fetched: BTreeMap::new() }
            }
        })
    }
}

pub(super) fn plan(job: &JobSpec) -> Arc<JobPlan> {
    let mut plan = JobPlan::default();
    (plan.inputs, plan.by_key) = ((0..job.splits).map(|split| [split]).collect(), job.by_key);
    plan.partitions = (job.partitions > 0).then_some(job.partitions.into());
    Arc::new(plan)
}

fn read_notes(mut bytes: &[u8]) -> Vec<Note> {
    std::iter::from_fn(|| take::<(Note, Bytes)>(&mut bytes)).map(|(note, _)| note).collect()
}

/// What a job has ended in.
pub(super) fn notes(job: Resolution) -> Vec<Note> {
    job.part.iter().flat_map(|part| &part.results).flat_map(|bytes| read_notes(bytes)).collect()
}

impl Machine {
    /// Asks for a reduce's chunks. Returns whether the body waits for them.
    pub fn fetch(&mut self, run: RunId) -> bool {
        let Some(StepBody::Reduce { chunks, .. }) = &self.slots.bodies[&run].step else {
            return false;
        };
        for (tag, chunk) in (0..).zip(chunks) {
            self.slots.pool.report(run, Report::Fetch(tag, Box::new(*chunk)));
        }
        !chunks.is_empty()
    }

    pub fn fetched(&mut self, run: RunId, tag: u64, bytes: Option<Payload>, out: &mut Outside) {
        let step = self.slots.bodies.get_mut(&run).and_then(|body| body.step.as_mut());
        let Some(StepBody::Reduce { chunks, fetched }) = step else { return };
        let Some(bytes) = bytes else {
            let missing = Reduced::Missing(chunks[tag as usize].output);
            return self.exit(run, Exit::Value(missing.encode()), out);
        };
        fetched.insert(tag, bytes);
        if fetched.len() == chunks.len() {
            self.work_on(run, Doing::Whole, out);
        }
    }

    pub fn cannot_spill(&self, out: &Outside) -> bool {
        let node = self.boot.0;
        out.harness.plan.nodes[node].shuffle_memory > 0 && out.harness.conditions.is_disk_full(node)
    }

    pub fn finish_step(&mut self, run: RunId, out: &Outside) -> Exit {
        let body = &self.slots.bodies[&run];
        if self.cannot_spill(out) {
            return Exit::Fault(Box::new(Fault::Spill("the disk is full".into())));
        }
        let (job, attempt) = (body.spec.job.as_ref().expect("a step has a job"), body.attempt);
        Exit::Value(match body.step.as_ref().expect("the caller has found it") {
            StepBody::Map { partitions, splits } => {
                let (mut output, mut mapped) = (Vec::new(), Mapped::default());
                for split in splits {
                    let mut run = vec![Vec::new(); *partitions];
                    for note in job.notes(*split, attempt.number()) {
                        mapped.digest = mapped.digest.wrapping_add(stable_hash(&encode(&note)));
                        let record = encode(&(note, padding(body.spec.size)));
                        run[usize::from(note.0) % partitions].extend_from_slice(&record);
                    }
                    mapped.lengths.extend(run.iter().map(|segment| segment.len() as u64));
                    output.extend(run.concat());
                }
                self.outputs.hold(attempt, output);
                self.slots.pool.report(run, Report::Holds);
                mapped.encode()
            }
            StepBody::Reduce { fetched, .. } => {
                let bytes: Vec<&[u8]> = fetched.values().map(|chunk| &**chunk).collect();
                let records =
                    read_notes(&bytes.concat()).into_iter().map(|it| encode(&(it, Bytes::new())));
                Reduced::Done(records.flat_map(|record| record.to_vec()).collect()).encode()
            }
        })
    }
}
