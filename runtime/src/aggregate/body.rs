//! A running aggregator. It decodes records for the core's `Batcher`, and carries out the batcher's
//! *actions*: writing a batch, closing a shard, committing.

use super::batch::Entries;
use super::{Batch, Held, Sink, Written};
use crate::codec::encoding::{Decoder, encode};
use crate::codec::record::{key_hash, take_record};
use crate::state::alarm::Alarm;
use crate::state::attempt::Attempt;
use crate::state::registration::{Prepared, Registration};
use crate::task::Halt;
use crate::task::context::Context;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll};
use tasklane_core::Progress;
use tasklane_core::internals::{
    BatchAction, Batcher, Batching, Decoded, Fault, Kind, Ledger, Payload,
};

/// The aggregator yields its thread after this many turns in a row.
const TURNS_PER_POLL: usize = 16;

pub(super) fn kind<S: Sink>() -> &'static Kind {
    const {
        &Kind {
            error_as_json: crate::task::error_as_json::<S::Error>,
            ..Kind::new(S::NAME, S::VERSION)
        }
    }
}

pub(super) fn decoder<S: Sink>(depth: usize) -> Decoder {
    Decoder { kind: kind::<S>(), depth }
}

pub(crate) fn registration<S: Sink>() -> Registration {
    Registration { kind: kind::<S>(), prepare: prepare::<S> }
}

fn prepare<S: Sink>(bytes: &[u8], attempt: Arc<Attempt>) -> Prepared {
    let cx = Context::new(attempt);
    let (limits, decoder) = (cx.limits(), decoder::<S>(cx.limits().depth));
    if !cx.attempt.assignment.is_aggregator() {
        return Err(Fault::Undecodable(format!("the task: {:?} is a sink here", S::NAME)).into());
    }
    let (sink, batching): (S, Batching) =
        decoder.decode("the sink", bytes).map_err(Fault::Undecodable)?;
    let saved = cx.attempt.extras().and_then(|extras| extras.checkpoint.as_ref());
    let saved =
        saved.map(|it| decoder.decode::<(S::Summary, Ledger)>("the summary", it)).transpose();
    let saved = saved.map_err(Fault::Undecodable)?;
    Ok(Box::pin(async move {
        let (summary, ledger) = saved.unwrap_or_default();
        let (batcher, shards, actions) =
            (Batcher::new(batching, ledger), BTreeMap::new(), FuturesUnordered::new());
        let mut running = Running {
            sink: &sink,
            cx: &cx,
            batcher,
            summary,
            shards,
            actions,
            alarm: Alarm::new(),
            received: 0,
            written: 0,
        };
        Halt::exit(poll_fn(|cx| running.poll(cx)).await, limits)
    }))
}

/// An action that has ended.
enum Done<S: Sink> {
    Written(u32, Held<S::Shard>, Entries<S>, S::Summary),
    Moved(u32, Entries<S>),
    Closed(u32),
    Committed,
}

type Outcome<T, S> = Result<T, Halt<<S as Sink>::Error>>;

struct Running<'a, S: Sink> {
    sink: &'a S,
    cx: &'a Context,
    batcher: Batcher<(S::Key, S::Value)>,
    summary: S::Summary,
    /// The shards that are open and not being written to.
    shards: BTreeMap<u32, Held<S::Shard>>,
    actions: FuturesUnordered<BoxFuture<'a, Outcome<Done<S>, S>>>,
    alarm: Alarm,
    /// How many records this attempt has received, and how many it has written.
    received: u64,
    written: u64,
}

async fn close<S: Sink>(sink: &S, held: Option<Held<S::Shard>>, cx: &Context) -> Outcome<(), S> {
    match held.and_then(|held| held.shard) {
        Some(shard) => sink.close(shard, cx).await.map_err(Halt::Error),
        None => Ok(()),
    }
}

async fn write<S: Sink>(
    sink: &S,
    partition: u32,
    held: Option<Held<S::Shard>>,
    entries: Entries<S>,
    cx: &Context,
) -> Outcome<Done<S>, S> {
    let mut held = match held {
        Some(held) => held,
        None => Held {
            shard: Some(sink.open(partition, cx).await.map_err(Halt::Error)?),
            attempt: cx.attempt.clone(),
        },
    };
    let (batch, mut returned) = Batch::lend(sink, entries, partition, cx.attempt());
    let written = sink.write(&mut held, batch, cx).await.map_err(Halt::Error)?;
    let kept = |_| Fault::Panicked("the sink kept a batch after its `write` had returned".into());
    let entries = returned.try_recv().map_err(kept)?;
    match written {
        Written::Done(summary) => Ok(Done::Written(partition, held, entries, summary)),
        Written::Moved => {
            close(sink, Some(held), cx).await?;
            Ok(Done::Moved(partition, entries))
        }
    }
}

impl<S: Sink> Running<'_, S> {
    fn poll(&mut self, task: &mut task::Context<'_>) -> Poll<Outcome<Payload, S>> {
        let cx = self.cx;
        let attempt = &cx.attempt;
        for _ in 0..TURNS_PER_POLL {
            let (now, mut changed) = (attempt.shared.now(), self.take_feed()?);
            while let Some(action) = self.batcher.next(now) {
                if let Some(summary) = self.begin(action)? {
                    return Poll::Ready(Ok(summary));
                }
            }
            while let Poll::Ready(Some(done)) = self.actions.poll_next_unpin(task) {
                self.end(done?)?;
                changed = true;
            }
            if !changed
                && self.alarm.poll(self.batcher.next_deadline(), &attempt.shared, task).is_pending()
                && attempt.await_feed(task.waker())
            {
                return Poll::Pending;
            }
        }
        task.waker().wake_by_ref();
        Poll::Pending
    }

    /// Gives the batcher the next input from producers. Returns whether there was any.
    fn take_feed(&mut self) -> Result<bool, Fault> {
        let (sink, cx, depth) = (self.sink, self.cx, self.cx.limits().depth);
        let Some(feed) = cx.attempt.next_feed() else { return Ok(false) };
        self.batcher
            .feed(cx.attempt.shared.now(), feed, |bytes| {
                self.received += 1;
                let key = key_hash(bytes);
                let record: (S::Key, S::Value) = take_record(bytes, decoder::<S>(depth))?;
                Ok(Decoded { partition: sink.partition(&record.0, cx), key, record })
            })
            .map(|()| true)
    }

    /// Returns the encoded summary if this was the last action.
    fn begin(&mut self, action: BatchAction<(S::Key, S::Value)>) -> Outcome<Option<Payload>, S> {
        let (sink, cx) = (self.sink, self.cx);
        match action {
            BatchAction::Write(partition, entries) => {
                self.actions.push(
                    write(sink, partition, self.shards.remove(&partition), entries, cx).boxed(),
                );
            }
            BatchAction::Relocate(partition) => {
                self.batcher.relocate(partition, |(key, _)| sink.partition(key, cx));
            }
            BatchAction::Close(partition) => {
                let closed = close(sink, self.shards.remove(&partition), cx);
                self.actions
                    .push(closed.map(move |it| it.map(|()| Done::Closed(partition))).boxed());
            }
            BatchAction::Commit => {
                let state =
                    encode("the summary", &(&self.summary, self.batcher.ledger()), cx.limits())?;
                let saved = cx
                    .attempt
                    .save(|| state.into())
                    .map(|it| it.then_some(Done::Committed).ok_or(Halt::Stopped));
                self.actions.push(saved.boxed());
            }
            BatchAction::Report(report) => cx.attempt.shared.report(cx.attempt.run(), report),
            BatchAction::Finish => {
                return Ok(Some(encode("the summary", &self.summary, cx.limits())?));
            }
            BatchAction::HandOver => return Err(Halt::Stopped),
        }
        Ok(None)
    }

    fn end(&mut self, done: Done<S>) -> Result<(), Fault> {
        let (sink, cx, now) = (self.sink, self.cx, self.cx.attempt.shared.now());
        match done {
            Done::Written(partition, shard, entries, summary) => {
                S::merge(&mut self.summary, summary);
                self.batcher.written(now, partition, &entries);
                self.written += entries.len() as u64;
                cx.attempt.set_progress(Progress::new(self.written, self.received));
                self.shards.insert(partition, shard);
            }
            Done::Moved(partition, entries) => {
                self.batcher.moved(now, partition, entries, |(key, _)| sink.partition(key, cx))?;
            }
            Done::Closed(partition) => self.batcher.closed(partition),
            Done::Committed => self.batcher.committed(),
        }
        Ok(())
    }
}
