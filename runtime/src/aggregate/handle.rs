//! Starting aggregators, and their creator's hold on them.

use super::body::{decoder, kind};
use super::{Sink, Writer};
use crate::codec::encoding::encode;
use crate::state::mailbox::Receiver;
use crate::task::error::{Error, typed};
use crate::task::submitter::{Described, Submitter};
use bytes::Bytes;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;
use std::time::Duration;
use tasklane_core::internals::{Batching, Spread, panic_message};
use tasklane_core::{Cause, Limit, Started, TaskId};

const MAX_AGGREGATORS: usize = 1024;
const PINNED_WAIT: Duration = Duration::from_secs(300);

/// Describes an aggregator.
#[must_use = "an aggregator does nothing until it is started"]
pub struct AggregatorBuilder<S> {
    submitter: Submitter,
    sink: S,
    batching: Batching,
    count: usize,
    pinned: Option<Duration>,
}

tasklane_core::opaque_debug!(AggregatorBuilder<S>);

impl<S: Sink> AggregatorBuilder<S> {
    pub(crate) fn new(submitter: Submitter, sink: S) -> Self {
        Self { submitter, sink, batching: Batching::default(), count: 1, pinned: None }
    }

    /// A partition's batch is written when it has `size` records, or its oldest has waited for `age`.
    /// The defaults are 1,000 and 5 ms. A size of 0 counts as 1.
    pub fn batch(mut self, size: usize, age: Duration) -> Self {
        (self.batching.size, self.batching.age) = (size.min(u32::MAX as usize), age);
        self
    }

    /// How many partitions one aggregator writes at once. The default is 16, and 0 counts as 1.
    pub fn concurrency(mut self, writes: usize) -> Self {
        self.batching.concurrency = writes;
        self
    }

    /// How many shards one aggregator keeps open, and how long one that is not used. The defaults
    /// are 256 and 30 seconds.
    pub fn open_shards(mut self, count: usize, idle: Duration) -> Self {
        (self.batching.max_open, self.batching.idle) = (count, idle);
        self
    }

    /// Shares the partitions among this many aggregators, by their numbers modulo the count. The
    /// default is 1, and the most 1,024.
    pub fn aggregators(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// For shards on a local disk: a lost aggregator does not move, but waits up to five minutes for
    /// its node's name to return, and then fails.
    pub fn pinned(self) -> Self {
        self.pinned_for(PINNED_WAIT)
    }

    /// As [`pinned`](Self::pinned), with this wait.
    pub fn pinned_for(self, wait: Duration) -> Self {
        Self { pinned: Some(wait), ..self }
    }

    /// Starts it, and waits until it takes records.
    ///
    /// # Errors
    /// As for a task that cannot be submitted or placed.
    pub async fn start(self) -> Result<Aggregator<S>, Error<S::Error>> {
        let Self { submitter, sink, batching, count, pinned } = self;
        let (shared, refused) = (submitter.origin.shared(), |cause| Error::new(cause, Started::No));
        if !(1..=MAX_AGGREGATORS).contains(&count) {
            return Err(refused(Cause::LimitReached(Limit::Aggregators(MAX_AGGREGATORS))));
        }
        let mut limits = submitter.options.terms().caps().iter().filter(|it| it.period.is_none());
        if let Some(limit) = limits.find(|limit| (limit.size as usize) < count) {
            let problem =
                format!("{count} aggregators run at once, and their limit is {}", limit.size);
            return Err(refused(Cause::Invalid(problem)));
        }
        let payload = encode("the sink", &(&sink, batching), shared.limits)
            .map_err(|it| refused(it.into()))?;
        let sink = match count {
            1 => Bytes::new(),
            _ => encode("the sink", &sink, shared.limits)
                .map_err(|it| refused(it.into()))?
                .to_vec()
                .into(),
        };
        let submit = |_| {
            submitter.send_encoded(
                kind::<S>(),
                Ok(Described {
                    description: None,
                    spread: Spread::Aggregator { pinned },
                    payload: payload.clone(),
                    links: None,
                }),
                None,
            )
        };
        let mut receivers: Vec<_> = (0..count).map(submit).collect();
        let tasks = try_join_all(receivers.iter_mut().map(serving::<S>)).await?;
        let id =
            AggregatorId { tasks, sink, made_for: (S::NAME.into(), S::VERSION), of: PhantomData };
        let writer = Writer::new(&id, shared, submitter.origin.keep_alive());
        Ok(Aggregator { id, writer, receivers })
    }
}

async fn serving<S: Sink>(receiver: &mut Receiver) -> Result<TaskId, Error<S::Error>> {
    poll_fn(|cx| match receiver.poll_serving(cx) {
        Some(id) => Poll::Ready(Ok(id)),
        None => receiver.poll_next(cx).map(|ended| match ended.map(|it| it.resolution.result) {
            Some(Err(failed)) => Err(typed(failed, decoder::<S>(receiver.shared().limits.depth))),
            _ => Err(Error::new(Cause::Closed, Started::Yes)),
        }),
    })
    .await
}

async fn summary<S: Sink>(mut receiver: Receiver) -> Result<S::Summary, Error<S::Error>> {
    let decoder = decoder::<S>(receiver.shared().limits.depth);
    let ended = poll_fn(|cx| receiver.poll_next(cx)).await.expect("an aggregator ends once");
    let value = ended.resolution.result.map_err(|failed| typed(failed, decoder))?;
    decoder
        .decode("the summary", &value)
        .map_err(|it| Error::new(Cause::Undecodable(it), Started::Yes))
}

/// Names a running aggregator, on any node. It can travel inside a task.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct AggregatorId<S> {
    pub(super) tasks: Vec<TaskId>,
    /// With several aggregators, the encoded sink, which picks among them.
    pub(super) sink: Bytes,
    /// The sink's name and version. Records of another shape could decode as wrong ones.
    pub(super) made_for: (String, u32),
    of: PhantomData<fn() -> S>,
}

impl<S> Clone for AggregatorId<S> {
    fn clone(&self) -> Self {
        Self {
            tasks: self.tasks.clone(),
            sink: self.sink.clone(),
            made_for: self.made_for.clone(),
            of: PhantomData,
        }
    }
}

impl<S> fmt::Debug for AggregatorId<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("AggregatorId").field(&self.tasks).finish()
    }
}

/// A running aggregator, or several that share the partitions.
///
/// Dropping it cancels them, and fails every record that is not acknowledged.
#[must_use = "dropping an aggregator cancels it; `close` writes what is left"]
pub struct Aggregator<S> {
    id: AggregatorId<S>,
    writer: Writer<S>,
    receivers: Vec<Receiver>,
}

tasklane_core::opaque_debug!(Aggregator<S>);

impl<S: Sink> Aggregator<S> {
    /// What producers on other nodes [`attach`](crate::Context::attach) to.
    pub fn id(&self) -> AggregatorId<S> {
        self.id.clone()
    }

    /// A writer on this node.
    pub fn writer(&self) -> Writer<S> {
        self.writer.clone()
    }

    /// Refuses further records, writes all that writers on any node in reach have taken, closes the
    /// shards, and returns the summary.
    ///
    /// # Errors
    /// If an aggregator has failed for good, now or earlier.
    ///
    /// # Cancel safety
    /// Dropping the future cancels the aggregator.
    pub async fn close(self) -> Result<S::Summary, Error<S::Error>> {
        self.receivers.iter().for_each(Receiver::close);
        let mut parts =
            try_join_all(self.receivers.into_iter().map(summary::<S>)).await?.into_iter();
        let mut total = parts.next().unwrap_or_default();
        let merge = AssertUnwindSafe(|| parts.for_each(|part| S::merge(&mut total, part)));
        let panicked = |panic: Box<dyn Any + Send>| Cause::Panicked(panic_message(&*panic));
        catch_unwind(merge).map_err(|panic| Error::new(panicked(panic), Started::Yes))?;
        Ok(total)
    }
}
