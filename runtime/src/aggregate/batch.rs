//! What a sink is handed, and what it answers.

use super::{RecordId, Sink, duplicates};
use crate::state::attempt::Attempt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use tasklane_core::internals::Entry;
use tokio::sync::oneshot;

pub(super) type Entries<S> = Vec<Entry<(<S as Sink>::Key, <S as Sink>::Value)>>;

/// Records of one partition, sorted by key. Those of one producer with equal keys are in the order
/// in which it sent them, and each key's last record is never left out as a duplicate.
///
/// It is lent: drop it before `write` returns, so that it can be split again if it has moved.
pub struct Batch<S: Sink> {
    entries: Entries<S>,
    /// The indices of the entries that are not left out as duplicates.
    kept: Vec<u32>,
    partition: u32,
    epoch: u32,
    back: Option<oneshot::Sender<Entries<S>>>,
}

tasklane_core::opaque_debug!(Batch<S: Sink>);

impl<S: Sink> Batch<S> {
    /// Makes a batch, and a receiver that gets its entries back, duplicates included, when the
    /// batch is dropped.
    pub(super) fn lend(
        sink: &S,
        mut entries: Entries<S>,
        partition: u32,
        epoch: u32,
    ) -> (Self, oneshot::Receiver<Entries<S>>) {
        entries.sort_by(|a, b| a.record.0.cmp(&b.record.0));
        let value = |place: u32| &entries[place as usize].record.1;
        let is_duplicate = |kept, next| sink.is_duplicate(value(kept), value(next));
        let (mut kept, mut start) = (Vec::with_capacity(entries.len()), 0);
        for of_key in entries.chunk_by(|a, b| a.record.0 == b.record.0) {
            let end = start + of_key.len() as u32;
            duplicates::keep(start..end, is_duplicate, &mut kept);
            start = end;
        }
        let (back, returned) = oneshot::channel();
        (Self { entries, kept, partition, epoch, back: Some(back) }, returned)
    }

    fn entries(&self) -> impl ExactSizeIterator<Item = &Entry<(S::Key, S::Value)>> {
        self.kept.iter().map(|place| &self.entries[*place as usize])
    }

    /// The keys and values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&S::Key, &S::Value)> {
        self.entries().map(|entry| (&entry.record.0, &entry.record.1))
    }

    /// Their ids, in the same order. With the context's `task_id`, an id names one record for good.
    ///
    /// Records that were left out as [duplicates](Sink::is_duplicate) are not among them, and one of
    /// those may be written when it comes again in another batch.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = RecordId> {
        self.entries().map(|entry| entry.id)
    }

    /// How many records there are.
    pub fn len(&self) -> usize {
        self.kept.len()
    }

    /// Never true.
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// The partition.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Higher than that of every attempt at this aggregator which this one replaces. Each aggregator
    /// counts from 1, so compare epochs only under the same [`task_id`](crate::Context::task_id).
    ///
    /// Refusing a lower epoch keeps out a replaced attempt that still writes. It does not keep out a
    /// repeat: a batch that was written but not acknowledged comes again under a higher epoch.
    pub fn epoch(&self) -> u32 {
        self.epoch
    }
}

impl<S: Sink> Drop for Batch<S> {
    fn drop(&mut self) {
        self.back.take().map(|back| back.send(std::mem::take(&mut self.entries)));
    }
}

/// A sink's answer to a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Written<T> {
    /// All of it is written, as durably as its acknowledgement is to mean. This is its summary.
    Done(T),
    /// None of it is written, since the partition is elsewhere now. The shard is closed, and the
    /// records go where [`Sink::partition`] then says.
    Moved,
}

/// An open shard, which derefs to it.
pub struct Held<T> {
    /// `None` while `blocking` has moved the shard to another thread.
    pub(super) shard: Option<T>,
    pub(super) attempt: Arc<Attempt>,
}

tasklane_core::opaque_debug!(Held<T>);

const AWAY: &str = "the shard went with a `blocking` call that was dropped before its end";

impl<T: Send + 'static> Held<T> {
    /// As [`Context::blocking`](crate::Context::blocking), for code that uses the shard.
    ///
    /// # Cancel safety
    /// If the future is dropped before its end, the shard goes with it, and its next use panics.
    pub async fn blocking<R: Send + 'static>(
        &mut self,
        code: impl FnOnce(&mut T) -> R + Send + 'static,
    ) -> R {
        let mut shard = self.shard.take().expect(AWAY);
        let result;
        (result, self.shard) = self.attempt.blocking(move || (code(&mut shard), Some(shard))).await;
        result
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.shard.as_ref().expect(AWAY)
    }
}

impl<T> DerefMut for Held<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.shard.as_mut().expect(AWAY)
    }
}
