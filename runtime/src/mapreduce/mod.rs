//! MapReduce jobs, which stay exact when nodes die.
//!
//! Implement [`MapReduce`], register it on the workers with
//! [`register_job`](crate::NodeBuilder::register_job), and start it with
//! [`Executor::map_reduce`](crate::Executor::map_reduce).

mod emitter;
mod merge;
mod partition;
mod reducer;
mod submit;
mod text;
mod version;

pub use emitter::Emitter;
pub use submit::{JobBuilder, JobHandle, JobOutput};
pub use tasklane_core::{JobProgress, Partition, Phase};
pub use text::TextSplit;

use crate::codec::encoding::Decoder;
use crate::state::attempt::Attempt;
use crate::state::registration::{Prepared, Registration};
use crate::task::Halt;
use crate::task::context::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::hash::Hash;
use std::sync::Arc;
use tasklane_core::internals::{Fault, Kind, Step};

/// A job: each input is mapped to keys and values, and each key's values are reduced to one output.
///
/// The value holds the job's parameters, and travels with each of its maps and reduces. Either may
/// run more than once, so neither should have side effects.
///
/// ```
/// use tasklane::{Context, Emitter, MapReduce, NoError};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Words;
///
/// impl MapReduce for Words {
///     const NAME: &'static str = "words";
///     type Input = String;
///     type Key = String;
///     type Value = u64;
///     type Output = u64;
///     type Error = NoError;
///     const COMBINE: Option<fn(&Self, &mut u64, u64)> = Some(|_, sum, count| *sum += count);
///
///     async fn map(&self, text: String, out: &mut Emitter<Self>, _: &Context) -> Result<(), NoError> {
///         text.split_whitespace().for_each(|word| out.emit(word, 1));
///         Ok(())
///     }
///
///     fn reduce(&self, _: &String, counts: impl Iterator<Item = u64>) -> Result<u64, NoError> {
///         Ok(counts.sum())
///     }
/// }
/// ```
pub trait MapReduce: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Names the job across the cluster. No task may have the same name.
    const NAME: &'static str;
    /// As [`Task::VERSION`](crate::Task::VERSION), for all the types here.
    const VERSION: u32 = 0;
    /// A split or a key of the input.
    type Input: Serialize + DeserializeOwned + Send + 'static;
    /// What values are grouped by. Its `Hash` picks the partition, so equal keys must hash alike.
    type Key: Ord + Hash + Serialize + DeserializeOwned + Send + 'static;
    /// What the mapper emits.
    type Value: Serialize + DeserializeOwned + Send + 'static;
    /// What the reducer makes of one key's values.
    type Output: Serialize + DeserializeOwned + Send + 'static;
    /// How the mapper, the reducer or the writer fails.
    type Error: Serialize + DeserializeOwned + Send + 'static;

    /// Folds a value into an earlier one of the same key, within one map. It may be applied to any
    /// of them or to none, so the reducer's output must not depend on that.
    #[allow(clippy::type_complexity, reason = "implementors have to spell it out")]
    const COMBINE: Option<fn(&Self, &mut Self::Value, Self::Value)> = None;

    /// Emits the keys and values of one input. It need not be deterministic.
    fn map(
        &self,
        input: Self::Input,
        out: &mut Emitter<Self>,
        cx: &Context,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Reduces one key's values, which come in no promised order and need not fit in memory. Within
    /// a partition, keys come in order. It runs on a thread that may block.
    ///
    /// If the attempt is stopped or its spill file fails, `values` ends early and the output is dropped.
    ///
    /// # Errors
    /// Any error fails the attempt.
    fn reduce(
        &self,
        key: &Self::Key,
        values: impl Iterator<Item = Self::Value>,
    ) -> Result<Self::Output, Self::Error>;

    /// Where one partition's outputs go in a job that is ended by [`write`](JobBuilder::write).
    ///
    /// # Errors
    /// Any error fails the attempt.
    ///
    /// # Panics
    /// Unless it is overridden, which fails such a job rather than lose its output.
    fn writer(
        &self,
        partition: Partition,
        cx: &Context,
    ) -> Result<Box<dyn OutputWriter<Self> + '_>, Self::Error> {
        let _ = (partition, cx);
        panic!("the job {:?} cannot `write`, as it has no `MapReduce::writer`", Self::NAME)
    }
}

/// Takes one partition's outputs, in key order, on a thread that may block.
///
/// A partition may be written more than once, and by two nodes at a time, and each run of a job
/// starts its epochs and fencing tokens afresh. So give each run an id in a field of the job, and
/// have `commit` file the partition in one step under that id, its [`epoch`](Partition::epoch) and
/// its index. When the job has succeeded, point readers to that id and [`JobOutput::epoch`].
pub trait OutputWriter<J: MapReduce> {
    /// Takes one key's output.
    ///
    /// # Errors
    /// Any error fails the attempt.
    fn write(&mut self, key: J::Key, output: J::Output) -> Result<(), J::Error>;

    /// The partition is whole. A writer that is dropped without this call has only a part.
    ///
    /// # Errors
    /// Any error fails the attempt.
    fn commit(self: Box<Self>) -> Result<(), J::Error>;
}

fn kind<J: MapReduce>() -> &'static Kind {
    const {
        &Kind {
            error_as_json: crate::task::error_as_json::<J::Error>,
            ..Kind::new(J::NAME, J::VERSION)
        }
    }
}

fn decoder<J: MapReduce>(depth: usize) -> Decoder {
    Decoder { kind: kind::<J>(), depth }
}

pub(crate) fn registration<J: MapReduce>() -> Registration {
    Registration { kind: kind::<J>(), prepare: prepare::<J> }
}

fn prepare<J: MapReduce>(bytes: &[u8], attempt: Arc<Attempt>) -> Prepared {
    let cx = Context::new(attempt);
    let (limits, extras) = (cx.limits(), cx.attempt.extras());
    let step = extras.and_then(|extras| Step::decode(&extras.step));
    let step =
        step.ok_or_else(|| Fault::Undecodable(format!("the task: {:?} is a job here", J::NAME)))?;
    let decoder = decoder::<J>(limits.depth);
    let job = Arc::new(decoder.decode::<J>("the job", bytes).map_err(Fault::Undecodable)?);
    let inputs = match &step {
        Step::Map { split: Some(split), .. } => decoder.decode("a split", split).map(|it| vec![it]),
        _ => extras.map_or(Ok(Vec::new()), |extras| decoder.serializable_keys(&extras.keys)),
    };
    let inputs = inputs.map_err(Fault::Undecodable)?;
    Ok(Box::pin(async move {
        let value = match step {
            Step::Map { partitions, .. } => emitter::map(job, inputs, partitions, &cx).await,
            Step::Reduce { partition, writes, runs } => {
                reducer::reduce(job, partition, writes, runs, &cx).await
            }
        };
        Halt::exit(value, limits)
    }))
}
