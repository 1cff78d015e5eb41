//! A map: its records are combined, and sorted into runs in a spill buffer that its worker keeps.

use super::{MapReduce, partition};
use crate::codec::record::{ends, put_record};
use crate::codec::{Limits, footprint};
use crate::state::attempt::Attempt;
use crate::state::spill::SpillBuffer;
use crate::task::Halt;
use crate::task::context::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::borrow::Borrow;
use std::hash::Hash;
use std::mem::needs_drop;
use std::sync::Arc;
use tasklane_core::internals::{Fault, Mapped, Payload, Report};
use xxhash_rust::xxh3::xxh3_64;

/// Takes a mapper's keys and values.
///
/// A value that cannot be encoded, or a full disk, fails the attempt when the mapper returns. From
/// then on all is dropped, and [`is_closed`](Self::is_closed) says so.
pub struct Emitter<J: MapReduce> {
    attempt: Arc<Attempt>,
    /// `None` while `blocking` has moved the sorter to another thread, and for good if that call is
    /// dropped half-way.
    sorter: Option<Box<Sorter<J>>>,
}

tasklane_core::opaque_debug!(Emitter<J: MapReduce>);

/// An encoded record that waits to be sorted.
struct Entry<K> {
    partition: u32,
    key: K,
    start: u32,
}

struct Sorter<J: MapReduce> {
    job: Arc<J>,
    limits: Limits,
    partitions: u32,
    table: foldhash::HashMap<J::Key, J::Value>,
    entries: Vec<Entry<J::Key>>,
    records: Vec<u8>,
    /// An estimate of the memory that `table`, `entries` and `records` take, and the limit on it.
    weight: usize,
    space: usize,
    spill_buffer: SpillBuffer,
    mapped: Mapped,
    fault: Option<Fault>,
}

impl<J: MapReduce> Emitter<J> {
    /// Emits one value. A key that the combiner has seen costs no allocation.
    ///
    /// When the attempt's share of the memory budget is full, this sorts and may write to disk, so
    /// a mapper that emits much should do it in [`blocking`](Self::blocking).
    #[inline]
    pub fn emit<Q>(&mut self, key: &Q, value: J::Value)
    where
        J::Key: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = J::Key> + ?Sized,
    {
        let Some(sorter) = &mut self.sorter else { return };
        if let Some(combine) = J::COMBINE
            && !needs_drop::<J::Value>()
            && let Some(earlier) = sorter.table.get_mut(key)
        {
            return combine(&sorter.job, earlier, value);
        }
        if sorter.fault.is_none() {
            sorter.fault = sorter.add(key, value).err();
        }
    }

    /// Whether the attempt has failed or was told to stop, so that a long mapper may as well return.
    pub fn is_closed(&self) -> bool {
        self.attempt.is_stopped() || self.sorter.as_ref().is_none_or(|it| it.fault.is_some())
    }

    /// As [`Context::blocking`], for code that emits.
    ///
    /// # Cancel safety
    /// If the future is dropped before its end, the attempt fails.
    pub async fn blocking<R: Send + 'static>(
        &mut self,
        code: impl FnOnce(&mut Self) -> R + Send + 'static,
    ) -> R {
        let mut lent = Self { attempt: self.attempt.clone(), sorter: self.sorter.take() };
        let result;
        (result, *self) = self.attempt.blocking(move || (code(&mut lent), lent)).await;
        result
    }
}

impl<J: MapReduce> Sorter<J> {
    #[inline(never)]
    fn add<Q>(&mut self, key: &Q, value: J::Value) -> Result<(), Fault>
    where
        J::Key: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned = J::Key> + ?Sized,
    {
        let Some(combine) = J::COMBINE else {
            self.weight += self.enter(key.to_owned(), &value)?;
            return if self.weight > self.space { self.flush() } else { Ok(()) };
        };
        // For values that need no drop, `emit` has already looked the key up.
        if needs_drop::<J::Value>()
            && let Some(earlier) = self.table.get_mut(key)
        {
            // Assume that the combined value grows by the whole of this one, until the table is
            // weighed again.
            self.weight += weigh(&(), &value, self.limits, &mut self.records)?;
            combine(&self.job, earlier, value);
        } else {
            let key = key.to_owned();
            self.weight += weigh(&key, &value, self.limits, &mut self.records)?;
            self.table.insert(key, value);
        }
        if self.weight > self.space {
            let weights =
                self.table.iter().map(|(k, v)| weigh(k, v, self.limits, &mut self.records));
            self.weight = weights.sum::<Result<_, _>>()?;
            if self.weight > self.space / 2 {
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Encodes a record, and returns the memory that it takes until it is sorted.
    fn enter(&mut self, key: J::Key, value: &J::Value) -> Result<usize, Fault> {
        let start = self.records.len();
        put_record(&key, value, self.limits, &mut self.records)?;
        let heap = footprint(&key, self.limits.depth);
        let partition = partition::of(&key, self.partitions);
        let limit = u32::MAX as usize;
        let at = start.try_into().map_err(|_| Fault::TooLarge { size: start, limit })?;
        self.entries.push(Entry { partition, key, start: at });
        Ok(size_of::<Entry<J::Key>>() + heap + self.records.len() - start)
    }

    /// Sorts all that has been emitted since the last run into a new one.
    fn flush(&mut self) -> Result<(), Fault> {
        for (key, value) in std::mem::take(&mut self.table) {
            self.enter(key, &value)?;
        }
        if self.entries.is_empty() {
            return Ok(());
        }
        self.entries.sort_unstable_by(|a, b| {
            (a.partition, &a.key, a.start).cmp(&(b.partition, &b.key, b.start))
        });
        let Mapped { digest, lengths } = &mut self.mapped;
        let first = lengths.len();
        lengths.resize(first + self.partitions as usize, 0);
        for Entry { partition, start, .. } in self.entries.drain(..) {
            let rest = &self.records[start as usize..];
            let record = &rest[..ends(rest).expect("it was put there whole").1];
            *digest = digest.wrapping_add(xxh3_64(record));
            lengths[first + partition as usize] += record.len() as u64;
            self.spill_buffer.append(record)?;
        }
        self.records.clear();
        self.weight = 0;
        Ok(())
    }

    fn finish(mut self) -> Result<(SpillBuffer, Mapped), Fault> {
        self.fault.take().map_or_else(|| self.flush(), Err)?;
        Ok((self.spill_buffer.seal()?, self.mapped))
    }
}

/// The memory that a pair takes in the table, and again when it is encoded and sorted.
fn weigh<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned>(
    key: &K,
    value: &V,
    limits: Limits,
    scratch: &mut Vec<u8>,
) -> Result<usize, Fault> {
    put_record(key, value, limits, scratch)?;
    let encoded = scratch.drain(..).len();
    let heap = footprint(key, limits.depth) + footprint(value, limits.depth);
    Ok(2 * size_of::<(K, V)>() + heap + encoded + size_of::<Entry<K>>())
}

pub(super) async fn map<J: MapReduce>(
    job: Arc<J>,
    inputs: Vec<J::Input>,
    partitions: u32,
    cx: &Context,
) -> Result<Payload, Halt<J::Error>> {
    let (attempt, shared) = (&cx.attempt, &cx.attempt.shared);
    let sorter = Sorter {
        job: job.clone(),
        limits: cx.limits(),
        partitions,
        table: Default::default(),
        entries: Vec::new(),
        records: Vec::new(),
        weight: 0,
        space: shared.spill_store.work_space(),
        spill_buffer: SpillBuffer::new(shared.spill_store.clone()),
        mapped: Mapped::default(),
        fault: None,
    };
    let mut out = Emitter { attempt: attempt.clone(), sorter: Some(Box::new(sorter)) };
    for input in inputs {
        if !out.is_closed() {
            job.map(input, &mut out, cx).await.map_err(Halt::Error)?;
        }
    }
    let dropped =
        || Fault::Panicked("the mapper dropped `Emitter::blocking` before its end".into());
    let sorter = out.sorter.ok_or_else(dropped)?;
    let (spill_buffer, mapped) = attempt.blocking(move || sorter.finish()).await?;
    // A mapper that saw the order to stop may have returned early.
    if attempt.is_stopped() {
        return Err(Halt::Stopped);
    }
    shared.outputs.lock().insert(attempt.assignment.id(), Arc::new(spill_buffer));
    shared.report(attempt.run(), Report::Holds);
    Ok(mapped.encode())
}
