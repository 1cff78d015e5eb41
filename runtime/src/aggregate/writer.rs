//! A producer's hold on an aggregator.

use super::body::decoder;
use super::{AggregatorId, Sink};
use crate::codec::encoding::{Decoder, OwnError};
use crate::codec::record::put_record;
use crate::codec::{Limits, footprint};
use crate::state::producer_buffer::ProducerBuffer;
use crate::state::shared::{KeepAlive, Shared};
use crate::task::context::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use tasklane_core::Cause;
use tasklane_core::internals::{Entry, MAX_RECORD, MAX_WEIGHT, StreamEnd};

/// What an aggregator takes to remember the partition of a key that it holds.
const ROUTE: usize = 32;

/// Why a record is not acknowledged. `E` is the sink's own error type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteError<E> {
    cause: Box<Cause>,
    may_be_written: bool,
    sink_error: Option<OwnError<E>>,
}

impl<E> WriteError<E> {
    /// What went wrong. It is [`Cause::Task`] for an error of the sink's own.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// If false, the record has not been written and never will be, so it is safe to send again.
    pub fn may_be_written(&self) -> bool {
        self.may_be_written
    }

    /// The error that the sink returned, if that is the cause. One above `max_payload` is shortened
    /// as for [`Error::task_error`](crate::Error::task_error).
    pub fn sink_error(&self) -> Option<&E> {
        self.sink_error.as_ref()?.typed()
    }
}

impl<E: Serialize + DeserializeOwned> WriteError<E> {
    fn refusal(cause: impl Into<Cause>) -> Self {
        Self { cause: Box::new(cause.into()), may_be_written: false, sink_error: None }
    }

    /// The error of the record with this number, in a buffer that has ended.
    fn of(StreamEnd { cause, error, sent }: StreamEnd, number: u64, decoder: Decoder) -> Self {
        let decoded = (cause == Cause::Task).then(|| decoder.error(&error));
        let (cause, sink_error) = match decoded.transpose() {
            Ok(sink_error) => (cause, sink_error),
            Err(problem) => (Cause::Undecodable(problem), None),
        };
        Self { cause: Box::new(cause), may_be_written: number < sent, sink_error }
    }
}

impl<E: fmt::Display> fmt::Display for WriteError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sink_error {
            Some(error) => error.fmt(f)?,
            None => self.cause.fmt(f)?,
        }
        f.write_str(if self.may_be_written {
            " (it may have been written)"
        } else {
            " (it was not written)"
        })
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for WriteError<E> {}

/// Sends records to an aggregator, or to the right one of several. Cheap to clone.
///
/// All the writers of one node share a buffer, so many small producers still send large chunks. Once
/// one has failed with its aggregator or that one's owner, it stays failed.
pub struct Writer<S>(Arc<Inner<S>>);

tasklane_core::opaque_debug!(Writer<S>);

struct Inner<S> {
    shared: Arc<Shared>,
    buffers: Vec<Arc<ProducerBuffer>>,
    /// With several aggregators, the sink whose `partition` picks one for each record. An error
    /// says why no record can be sent at all.
    router: Option<Result<(S, Context), String>>,
    _keep_alive: Option<Arc<KeepAlive>>,
}

impl<S> Clone for Writer<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Context {
    /// A writer to an aggregator, whose id may have come inside this task.
    ///
    /// What it has sent is still written if this attempt is stopped. A retry's records are new ones.
    pub fn attach<S: Sink>(&self, id: &AggregatorId<S>) -> Writer<S> {
        Writer::new(id, &self.attempt.shared, None)
    }
}

impl<S: Sink> Writer<S> {
    pub(crate) fn new(
        id: &AggregatorId<S>,
        shared: &Arc<Shared>,
        keep_alive: Option<Arc<KeepAlive>>,
    ) -> Self {
        let buffers: Vec<_> =
            id.tasks.iter().map(|task| ProducerBuffer::to(*task, id.tasks.len(), shared)).collect();
        let sink = || decoder::<S>(shared.limits.depth).decode("the sink", &id.sink);
        let ((name, version), (own, own_version)) = (&id.made_for, (S::NAME, S::VERSION));
        let router = match (name.as_str(), *version) == (own, own_version) {
            true => (buffers.len() != 1)
                .then(|| sink().map(|sink| (sink, Context::outside(shared.clone())))),
            false => Some(Err(format!(
                "records for version {own_version} of the sink {own:?}, as the aggregator writes \
                 to version {version} of {name:?}"
            ))),
        };
        Self(Arc::new(Inner { shared: shared.clone(), buffers, router, _keep_alive: keep_alive }))
    }

    #[inline]
    fn buffer(&self, key: &S::Key) -> Result<&Arc<ProducerBuffer>, Cause> {
        let Inner { buffers, router, .. } = &*self.0;
        let place = match router {
            None => 0,
            Some(Ok((sink, cx))) => sink.partition(key, cx) as usize % buffers.len().max(1),
            Some(Err(problem)) => return Err(Cause::Undecodable(problem.clone())),
        };
        buffers.get(place).ok_or(Cause::Closed)
    }

    /// Takes a record, waiting while this node's buffer is full. The record then goes to the sink
    /// whether or not the [`Ack`] is awaited.
    ///
    /// # Errors
    /// If it cannot be encoded, is too large, or the aggregator is closed or gone. It is not written then.
    ///
    /// # Cancel safety
    /// If the future is dropped, the record is not written.
    pub async fn send(
        &self,
        key: S::Key,
        value: S::Value,
    ) -> Result<Ack<S::Error>, WriteError<S::Error>> {
        thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let (shared, mut record) = (&*self.0.shared, SCRATCH.take());
        let (buffer, depth) =
            (self.buffer(&key).map_err(WriteError::refusal)?, shared.limits.depth);
        let limits = Limits { bytes: shared.limits.bytes.min(MAX_RECORD), depth };
        record.clear();
        put_record(&key, &value, limits, &mut record).map_err(WriteError::refusal)?;
        if record.len() > limits.bytes {
            return Err(WriteError::refusal(Cause::TooLarge {
                size: record.len(),
                limit: limits.bytes,
            }));
        }
        // Buffers have up to twice the room that they use.
        let in_place = 2 * size_of::<Entry<(S::Key, S::Value)>>() + ROUTE;
        let heap = footprint(&key, depth) + footprint(&value, depth);
        let weight = MAX_WEIGHT.min(in_place + heap.max(record.len()));
        let number = match buffer.put(&record, weight, None, shared) {
            Poll::Ready(number) => number,
            Poll::Pending => buffer.put_later(&record, weight, shared).await,
        };
        record.shrink_to(64 << 10);
        SCRATCH.set(record);
        let decoder = decoder::<S>(depth);
        let number = number.map_err(|ending| WriteError::of(ending, u64::MAX, decoder))?;
        Ok(Ack { buffer: buffer.clone(), number, decoder, polled: false, error: PhantomData })
    }

    /// Has all that this node has sent written now, in batches however small, and waits until it is
    /// acknowledged.
    ///
    /// # Errors
    /// Why some of it is not, or that the aggregator had ended before this writer was made. Only the
    /// records' own [`Ack`]s say which were not written.
    pub async fn flush(&self) -> Result<(), WriteError<S::Error>> {
        let Inner { shared, buffers, .. } = &*self.0;
        let counts: Vec<_> = buffers.iter().map(|buffer| buffer.request_flush(shared)).collect();
        for (buffer, count) in buffers.iter().zip(counts) {
            let acked = buffer.until(|| buffer.poll_acked(count, None)).await;
            // A flush covers many records, so some of them may have been written.
            let error = |ending| WriteError {
                may_be_written: true,
                ..WriteError::of(ending, 0, decoder::<S>(shared.limits.depth))
            };
            acked.map_err(error)?;
        }
        Ok(())
    }
}

/// The future of one record's acknowledgement: it was in a batch that the sink accepted, and counts
/// exactly once in the summary. Dropping it cancels nothing.
pub struct Ack<E> {
    buffer: Arc<ProducerBuffer>,
    number: u64,
    decoder: Decoder,
    polled: bool,
    error: PhantomData<fn() -> E>,
}

impl<E: Serialize + DeserializeOwned> Future for Ack<E> {
    type Output = Result<(), WriteError<E>>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.polled = true;
        let acked = ready!(self.buffer.poll_acked(self.number + 1, Some(cx.waker())));
        self.polled = false;
        Poll::Ready(acked.map_err(|ending| WriteError::of(ending, self.number, self.decoder)))
    }
}

impl<E> Drop for Ack<E> {
    fn drop(&mut self) {
        if self.polled {
            self.buffer.forget_waiter(self.number + 1);
        }
    }
}

impl<E> fmt::Debug for Ack<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ack(record {} to {})", self.number, self.buffer.aggregator)
    }
}
