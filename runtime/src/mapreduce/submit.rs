//! Describing a job, and collating its results on its owner.

use super::merge::{Cursor, Merge};
use super::{JobProgress, MapReduce, decoder, kind};
use crate::codec::encoding::{KeyEncoder, encode};
use crate::state::mailbox::Receiver;
use crate::state::references::Links;
use crate::task::error::{Error, typed};
use crate::task::submitter::{Described, Submitter};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use tasklane_core::internals::{Fault, JobPlan, Key, MAX_SPLITS, Payload, Spread, panic_message};
use tasklane_core::{Cause, Limit, Started};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Describes a job. It starts at [`collect`](Self::collect), [`collate`](Self::collate) or
/// [`write`](Self::write).
#[must_use = "a job does not start until it is collected, collated or written"]
pub struct JobBuilder<J> {
    submitter: Submitter,
    /// The encoded job and its plan, or why it will be refused.
    described: Result<(Job, JobPlan), Cause>,
    /// The digests of the job and of its inputs, which give it its id if a task submits it.
    digests: [u64; 2],
    job: PhantomData<fn() -> J>,
}

tasklane_core::opaque_debug!(JobBuilder<J>);

/// What a job that wrote its own output ends in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobOutput {
    /// The epoch whose partitions were all committed. What was written in earlier ones is void.
    pub epoch: u32,
    /// How many partitions there are.
    pub partitions: u32,
}

impl<J: MapReduce> JobBuilder<J> {
    pub(crate) fn new(submitter: Submitter, job: J) -> Self {
        let origin = &submitter.origin;
        let encoded = origin.linking(|| encode("the job", &job, origin.shared().limits));
        let described = encoded.map(|job| (job, JobPlan::default()));
        let digests = [submitter.origin.digest(&job), 0];
        Self { submitter, described, digests, job: PhantomData }
    }

    /// The inputs, each mapped by a task of its own on any node. They replace any given before.
    ///
    /// Values are combined only within one task, so a few large splits for each slot do best.
    pub fn splits(self, splits: impl IntoIterator<Item = J::Input>) -> Self {
        // One too many is enough for the refusal.
        self.inputs(splits.into_iter().take(MAX_SPLITS + 1), false)
    }

    /// The inputs, mapped in groups on the nodes where the mapping policy says they live. They
    /// replace any given before.
    pub fn keys(self, keys: impl IntoIterator<Item = J::Input>) -> Self {
        self.inputs(keys.into_iter(), true)
    }

    fn inputs(mut self, inputs: impl Iterator<Item = J::Input>, by_key: bool) -> Self {
        let shared = self.submitter.origin.shared();
        let (mut encoder, limit) = (KeyEncoder::new(shared.limits), shared.settings.max_task_bytes);
        let mut digest = u64::from(by_key);
        let encoded = { inputs }.try_for_each(|input| {
            if by_key {
                encoder.push(&input)?;
            } else {
                let bytes = &encode("a split", &input, shared.limits)?;
                encoder.keys.push(Key { bytes, shape: &[] });
            }
            digest = xxh3_64_with_seed(&self.submitter.origin.digest(&input).to_le_bytes(), digest);
            let fits = encoder.keys.size() <= limit;
            fits.then_some(()).ok_or(Cause::LimitReached(Limit::TaskBytes(limit)))
        });
        self.digests[1] = digest;
        self.described = self.described.and_then(|(job, mut plan)| {
            (plan.inputs, plan.by_key) = (encoded.map(|()| encoder.keys.finish())?, by_key);
            Ok((job, plan))
        });
        self
    }

    /// How many reduces there are. The default is two for each slot in view, from 4 to 1,024. The
    /// outputs of one must fit in `max_payload`, unless they are written.
    pub fn partitions(mut self, count: u32) -> Self {
        self.described.iter_mut().for_each(|(_, plan)| plan.partitions = Some(count));
        self
    }

    /// Starts the job, and collects its keys and outputs in key order.
    pub fn collect<'a, C: FromIterator<(J::Key, J::Output)>>(self) -> JobHandle<'a, J, C> {
        self.start(false, |results, _| Ok(results.collect()))
    }

    /// Starts the job, and folds its keys and outputs into `total`, in key order.
    pub fn collate<'a, T: Send + 'a>(
        self,
        total: T,
        mut fold: impl FnMut(&mut T, J::Key, J::Output) + Send + 'a,
    ) -> JobHandle<'a, J, T> {
        self.try_collate(total, move |total, key, output| {
            fold(total, key, output);
            Ok(())
        })
    }

    /// As [`collate`](Self::collate), where an error of `fold` is the job's.
    pub fn try_collate<'a, T: Send + 'a>(
        self,
        mut total: T,
        mut fold: impl FnMut(&mut T, J::Key, J::Output) -> Result<(), J::Error> + Send + 'a,
    ) -> JobHandle<'a, J, T> {
        self.start(false, move |results, _| {
            for (key, output) in results {
                fold(&mut total, key, output)?;
            }
            Ok(total)
        })
    }

    /// Starts the job, with each reduce giving its outputs to the job's [`writer`](MapReduce::writer).
    /// Nothing comes back to the owner, so they may be of any size.
    pub fn write<'a>(self) -> JobHandle<'a, J, JobOutput> {
        self.start(true, |_, JobProgress { epoch, reduces, .. }| {
            Ok(JobOutput { epoch, partitions: reduces.total() as u32 })
        })
    }

    fn start<'a, T>(
        self,
        writes: bool,
        collator: impl FnOnce(Results<'_, J>, JobProgress) -> Result<T, J::Error> + Send + 'a,
    ) -> JobHandle<'a, J, T> {
        let digest = self.digests[0].rotate_left(1) ^ self.digests[1] ^ u64::from(writes);
        let described = self.described.map(|((payload, links), mut plan)| {
            plan.writes = writes;
            Described { spread: Spread::Job(Arc::new(plan)), payload, links, description: None }
        });
        let receiver = self.submitter.send_encoded(kind::<J>(), described, Some(digest));
        JobHandle { receiver, collator: Some(Box::new(collator)) }
    }
}

/// An encoded job, and its inputs.
type Job = (Payload, Option<Box<Links>>);

type Results<'r, J> =
    &'r mut dyn Iterator<Item = (<J as MapReduce>::Key, <J as MapReduce>::Output)>;
type Collator<'a, J, T> =
    Box<dyn FnOnce(Results<'_, J>, JobProgress) -> Result<T, <J as MapReduce>::Error> + Send + 'a>;

/// A job that has been started, and the future of its result.
///
/// The job runs whether or not this is polled. The collator runs in the poll that finds it finished,
/// and never sees a part of a job that fails. Dropping the handle cancels the job.
#[must_use = "dropping a handle cancels its job"]
pub struct JobHandle<'a, J: MapReduce, T> {
    receiver: Receiver,
    collator: Option<Collator<'a, J, T>>,
}

tasklane_core::opaque_debug!(JobHandle<'a, J: MapReduce, T>);

impl<J: MapReduce, T> JobHandle<'_, J, T> {
    /// Stops the job's maps and reduces, and frees their outputs.
    pub fn cancel(&self) {
        self.receiver.cancel();
    }

    /// Lets the job run on with nobody to read its result, which suits one that writes its output.
    pub fn detach(mut self) {
        self.receiver.detached = true;
    }

    /// How far each phase has come.
    pub fn progress(&self) -> JobProgress {
        self.receiver.job_progress()
    }

    fn collate(&mut self, partitions: Vec<Payload>) -> Result<Result<T, J::Error>, Fault> {
        let decoder = decoder::<J>(self.receiver.shared().limits.depth);
        let collator = self.collator.take().expect("a job has one result");
        let cursors = partitions.into_iter().map(|bytes| Cursor::on_bytes(bytes.to_vec()));
        let (mut merge, mut fault) = (Merge::new(cursors, decoder)?, None);
        let mut next = || {
            let Some(key) = merge.next_key() else { return Ok(None) };
            let record = merge.next_record(&key)?.expect("a key has a record");
            let output = decoder.decode("an output", record.value()).map_err(Fault::Undecodable)?;
            let twice =
                || Fault::Undecodable("the outputs: two equal keys hash differently".into());
            merge.next_record(&key)?.is_none().then_some(Some((key, output))).ok_or_else(twice)
        };
        let results = std::iter::from_fn(|| next().unwrap_or_else(|it| (fault = Some(it), None).1));
        let total = collator(&mut results.fuse(), self.progress());
        fault.map_or(Ok(total), Err)
    }
}

impl<J: MapReduce, T> Future for JobHandle<'_, J, T> {
    type Output = Result<T, Error<J::Error>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let delivery =
            ready!(self.receiver.poll_next(cx)).expect("a handle was polled after its end");
        let (depth, resolution) = (self.receiver.shared().limits.depth, delivery.resolution);
        resolution.result.map_err(|failed| typed(failed, decoder::<J>(depth)))?;
        let partitions = resolution.part.map(|part| part.results).unwrap_or_default();
        let total = catch_unwind(AssertUnwindSafe(|| self.collate(partitions)));
        Poll::Ready(match total.unwrap_or_else(|it| Err(Fault::Panicked(panic_message(&*it)))) {
            Ok(total) => total.map_err(Error::of_task),
            Err(fault) => Err(Error::new(fault.into(), Started::Yes)),
        })
    }
}
