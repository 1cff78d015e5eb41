//! The synthetic job of a plan, and the check of its result.
//!
//! Each split emits a note of itself to most keys, and each key's output is its notes. So a lost,
//! doubled or torn map shows in the result.

use super::SharedHooks;
use super::{Role, end, padding, work};
use crate::harness::Observation;
use crate::plan::JobSpec;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use tasklane::{Context, Emitter, Executor, MapReduce, TaskError};

/// A key, the split that emitted to it, and what that run of the split drew.
pub(crate) type Note = (u8, u8, u32);

impl JobSpec {
    pub fn notes(&self, split: u8, attempt: u32) -> impl Iterator<Item = Note> + use<> {
        let drawn = if self.unstable { attempt } else { 0 };
        let keys = (0..self.keys).filter(move |key| key.wrapping_add(split) % 4 != 3);
        keys.map(move |key| (key, split, drawn))
    }

    /// The `job-is-exact` check.
    pub fn verify(&self, mut notes: Vec<Note>) -> Result<(), String> {
        let mut draws = BTreeMap::new();
        if let Some((_, split, _)) =
            notes.iter().find(|(_, split, it)| *draws.entry(split).or_insert(it) != it)
        {
            return Err(format!("the result has values from two runs of split {split}"));
        }
        notes.iter_mut().for_each(|note| note.2 = 0);
        let mut expected: Vec<_> =
            (0..self.splits).flat_map(|split| self.notes(split, 0)).collect();
        [&mut notes, &mut expected].into_iter().for_each(|it| it.sort_unstable());
        let counts = (notes.len(), expected.len());
        let wrong = || {
            format!("the result has {} values, which are not the {} emitted", counts.0, counts.1)
        };
        (notes == expected).then_some(()).ok_or_else(wrong)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Tally<const COMBINES: bool> {
    role: Role,
    bad_reducer: bool,
}

impl<const COMBINES: bool> Tally<COMBINES> {
    /// Starts the job. The future has its notes, if it succeeds.
    pub fn start(
        role: Role,
        job: &JobSpec,
        executor: &Executor,
    ) -> impl Future<Output = Option<Vec<Note>>> + use<COMBINES> {
        let builder = executor.map_reduce(Self { role, bad_reducer: job.bad_reducer });
        let mut builder =
            if job.by_key { builder.keys(0..job.splits) } else { builder.splits(0..job.splits) };
        if job.partitions > 0 {
            builder = builder.partitions(job.partitions.into());
        }
        let handle = builder.collate(Vec::new(), |all, _, notes| all.extend(notes));
        async { handle.await.ok() }
    }
}

impl<const COMBINES: bool> MapReduce for Tally<COMBINES> {
    const NAME: &'static str = if COMBINES { "combining-job" } else { "job" };
    type Input = u8;
    type Key = u8;
    type Value = Vec<(Note, Bytes)>;
    type Output = Vec<Note>;
    type Error = TaskError;
    const COMBINE: Option<fn(&Self, &mut Self::Value, Self::Value)> =
        if COMBINES { Some(|_, notes, more| notes.extend(more)) } else { None };

    async fn map(&self, split: u8, out: &mut Emitter<Self>, cx: &Context) -> Result<(), TaskError> {
        let hooks = cx.state::<SharedHooks>()?;
        let (spec, job) = (self.role.spec(&hooks.plan()), cx.submission_id());
        let is_by_key = spec.job.as_ref().is_some_and(|job| job.by_key);
        let name = if is_by_key { work(&("map", job)) } else { work(&("split", job, split)) };
        hooks.observe(Observation::Named(name, Some(split.into()), cx.task_id()));
        hooks.observe(Observation::Began(cx.task_id(), Some(split.into()), cx.fencing_token()));
        for note in spec.job.iter().flat_map(|job| job.notes(split, cx.attempt())) {
            out.emit(&note.0, vec![(note, padding(spec.size))]);
        }
        tokio::time::sleep(spec.work).await;
        if split == 0 { end(&spec, cx).await } else { Ok(()) }
    }

    fn reduce(
        &self,
        key: &u8,
        values: impl Iterator<Item = Self::Value>,
    ) -> Result<Vec<Note>, TaskError> {
        let notes = values.flatten().map(|(note, _)| note).filter(|note| note.0 == *key);
        if self.bad_reducer { Err("as planned".into()) } else { Ok(notes.collect()) }
    }
}
