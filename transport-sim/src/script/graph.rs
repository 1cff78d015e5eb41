//! The synthetic pipeline of a plan, and the check of its results.
//!
//! A step's value is a hash of its number and of its inputs' values, followed by bytes that depend on
//! that hash. So an input that is missing, stale, misplaced or torn shows.

use super::{Role, SharedHooks, observe_units, work};
use crate::harness::{Observation, Work};
use crate::plan::GraphSpec;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use tasklane::{Context, Executor, Node, Remote, Task, TaskError};

/// One step. The last of a pipeline is its merge.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stage {
    role: Role,
    step: u8,
    pipeline: Work,
    inputs: Vec<Remote<Bytes>>,
}

/// A value with this hash, and this many more bytes.
pub(crate) fn value(hash: u64, size: u32) -> Vec<u8> {
    // A length that is prime shows chunks that have changed places.
    let pattern: Vec<u8> = (0..251).map(|at: u8| at ^ hash as u8).collect();
    let mut bytes = [&hash.to_le_bytes()[..], &pattern.repeat(size as usize / 251 + 1)].concat();
    bytes.truncate(8 + size as usize);
    bytes
}

/// The hash of a value, unless its bytes do not go with that.
pub(crate) fn hash_of(bytes: &[u8]) -> Option<u64> {
    let hash = u64::from_le_bytes(*bytes.first_chunk()?);
    (value(hash, bytes.len() as u32 - 8) == bytes).then_some(hash)
}

impl GraphSpec {
    pub fn inputs_of(&self, step: u8) -> Vec<u8> {
        let drawn = |nth: u8| work(&(self.shape, step, nth));
        if step == self.steps {
            let read: BTreeSet<_> = (0..step).flat_map(|it| self.inputs_of(it)).collect();
            (0..step).filter(|it| !read.contains(it)).collect()
        } else if step == 0 || self.fan == 0 {
            step.checked_sub(1).into_iter().collect()
        } else {
            let count = drawn(0) % (u64::from(self.fan) + 1);
            (1..=count as u8).map(|nth| (drawn(nth) % u64::from(step)) as u8).collect()
        }
    }

    /// The hash of a step with these inputs, unless it is the bad one.
    pub fn combine(&self, step: u8, inputs: &[Option<u64>]) -> Option<u64> {
        (!self.bad_step || step != self.steps / 2).then(|| work(&(step, inputs)))
    }

    /// The `job-is-exact` check, against a plain loop.
    pub fn verify(&self, step: u8, bytes: &[u8]) -> Result<(), String> {
        let mut hashes = Vec::<Option<u64>>::new();
        for step in 0..=step {
            let inputs: Vec<_> =
                self.inputs_of(step).iter().map(|it| hashes[*it as usize]).collect();
            hashes.push(self.combine(step, &inputs).filter(|_| !inputs.contains(&None)));
        }
        let is_exact = hash_of(bytes).is_some_and(|hash| hashes[step as usize] == Some(hash));
        is_exact
            .then_some(())
            .ok_or(format!("step {step} of a pipeline has not the value that a loop gives"))
    }

    /// Submits a pipeline, and holds on to its first step only. That is fetched once the merge has ended.
    pub fn start(
        &self,
        role: Role,
        pipeline: Work,
        node: Node,
        executor: &Executor,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let stage = |step, kept: &[Remote<Bytes>]| {
            let inputs = self.inputs_of(step).iter().map(|it| kept[*it as usize].clone()).collect();
            Stage { role, step, pipeline, inputs }
        };
        let mut kept = Vec::new();
        for step in 0..self.steps {
            kept.push(executor.keep(stage(step, &kept)));
        }
        let merge = executor.submit(stage(self.steps, &kept));
        let (graph, first) = (self.clone(), kept.swap_remove(0));
        async move {
            let Ok(merged) = merge.await else { return Ok(()) };
            graph.verify(graph.steps, &merged)?;
            node.fetch(&first).await.map_or(Ok(()), |bytes| graph.verify(0, &bytes))
        }
    }
}

impl Task for Stage {
    const NAME: &'static str = "stage";
    type Output = Bytes;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Bytes, TaskError> {
        let hooks = cx.state::<SharedHooks>()?;
        let spec = self.role.spec(&hooks.plan());
        let (graph, name) =
            (spec.graph.as_ref().ok_or("no graph")?, work(&(self.pipeline, self.step)));
        hooks.observe(Observation::Entered((name, None), spec.tries()));
        hooks.observe(Observation::Named(name, None, cx.task_id()));
        hooks.observe(Observation::Began(cx.task_id(), None, cx.fencing_token()));
        let (_units, mut inputs) = (observe_units(&spec, &cx)?, Vec::new());
        for input in &self.inputs {
            inputs.push(hash_of(&cx.fetch(input).await?));
        }
        tokio::time::sleep(spec.work).await;
        let hash = graph.combine(self.step, &inputs).ok_or("as planned")?;
        Ok(value(hash, if self.step == graph.steps { 0 } else { spec.result_size }).into())
    }
}
