//! A reduce: it fetches its partition's runs into a spill buffer, merges them and reduces each key.

use super::merge::{Cursor, Merge};
use super::{MapReduce, Partition, decoder, partition};
use crate::codec::record::put_record;
use crate::state::spill::{BLOCK, SpillBuffer};
use crate::task::Halt;
use crate::task::context::Context;
use futures_util::{StreamExt, stream};
use std::ops::Range;
use std::sync::Arc;
use tasklane_core::internals::{Fault, Payload, Reduced, Segment};

const FETCHES_AT_ONCE: usize = 16;
/// Fetched bytes go to the spill buffer, which may block, when there are this many.
const BATCH: usize = 1 << 20;

/// Where each sorted run lies on a spill buffer.
type Runs = Vec<Range<u64>>;

pub(super) async fn reduce<J: MapReduce>(
    job: Arc<J>,
    partition: Partition,
    writes: bool,
    segments: Vec<Segment>,
    cx: &Context,
) -> Result<Payload, Halt<J::Error>> {
    let mut spill_buffer = SpillBuffer::new(cx.attempt.shared.spill_store.clone());
    let (mut batch, mut batched) = (Vec::new(), 0);
    let chunks = stream::iter(segments.clone().into_iter().flat_map(Segment::chunks));
    let fetch = |chunk: Segment| async move { cx.attempt.fetch(chunk).await.ok_or(chunk.output) };
    let mut fetched = chunks.map(fetch).buffered(FETCHES_AT_ONCE);
    while let Some(chunk) = fetched.next().await {
        let chunk = match chunk {
            Ok(chunk) => chunk,
            Err(output) => return Ok(Reduced::Missing(output).encode()),
        };
        batched += chunk.len();
        batch.push(chunk);
        if batched >= BATCH {
            let full = std::mem::take(&mut batch);
            (spill_buffer, batched) = (cx.blocking(move || append(spill_buffer, full)).await?, 0);
        }
    }
    drop(fetched);
    let lent = cx.clone();
    let reduce = move || {
        let runs = segments.iter().scan(0, |end, it| Some(*end..(*end += it.len, *end).1));
        let (spill_buffer, runs) =
            narrow::<J>(append(spill_buffer, batch)?.seal()?, runs.collect(), &lent)?;
        fold(&*job, merge::<J>(&spill_buffer, &runs, &lent)?, partition, writes, &lent)
    };
    Ok(Reduced::Done(cx.blocking(reduce).await?).encode())
}

fn append(mut spill_buffer: SpillBuffer, chunks: Vec<Payload>) -> Result<SpillBuffer, Fault> {
    chunks.iter().try_for_each(|chunk| spill_buffer.append(chunk))?;
    Ok(spill_buffer)
}

fn merge<'a, J: MapReduce>(
    spill_buffer: &'a SpillBuffer,
    runs: &[Range<u64>],
    cx: &Context,
) -> Result<Merge<'a, J::Key>, Fault> {
    let cursors = runs.iter().map(|run| Cursor::on_spill_buffer(spill_buffer, run.clone()));
    Merge::new(cursors, decoder::<J>(cx.limits().depth))
}

/// Merges runs into longer ones until the attempt's memory has a buffer for each.
fn narrow<J: MapReduce>(
    mut spill_buffer: SpillBuffer,
    mut runs: Runs,
    cx: &Context,
) -> Result<(SpillBuffer, Runs), Halt<J::Error>> {
    let store = &cx.attempt.shared.spill_store;
    let (space, fan_in) = (store.work_space(), (store.work_space() / (2 * BLOCK)).max(4));
    let buffer = |run: &Range<u64>| (run.end - run.start).min(2 * BLOCK as u64) as usize + 128;
    while runs.len() > fan_in && runs.iter().map(buffer).sum::<usize>() > space {
        let (mut next, mut longer) = (SpillBuffer::new(store.clone()), Vec::new());
        for group in runs.chunks(fan_in) {
            let (start, mut merge) = (next.len(), merge::<J>(&spill_buffer, group, cx)?);
            while let Some(key) = merge.next_key() {
                while let Some(cursor) = merge.next_record(&key)? {
                    next.append(cursor.record())?;
                    check_cancelled(cx)?;
                }
            }
            longer.push(start..next.len());
        }
        (spill_buffer, runs) = (next.seal()?, longer);
    }
    Ok((spill_buffer, runs))
}

fn check_cancelled<E>(cx: &Context) -> Result<(), Halt<E>> {
    if cx.is_cancelled() { Err(Halt::Stopped) } else { Ok(()) }
}

/// Reduces every key. Returns the encoded outputs, unless the job `writes` them.
fn fold<J: MapReduce>(
    job: &J,
    mut merge: Merge<'_, J::Key>,
    partition: Partition,
    writes: bool,
    cx: &Context,
) -> Result<Vec<u8>, Halt<J::Error>> {
    let mut writer = writes.then(|| job.writer(partition, cx)).transpose().map_err(Halt::Error)?;
    let (limits, mut results) = (cx.limits(), Vec::new());
    let decoder = decoder::<J>(limits.depth);
    while let Some(key) = merge.next_key() {
        partition::check(&key, partition, J::NAME)?;
        let mut next = || -> Result<Option<J::Value>, Halt<J::Error>> {
            check_cancelled(cx)?;
            let value = merge.next_record(&key)?.map(|it| decoder.decode("a value", it.value()));
            Ok(value.transpose().map_err(Fault::Undecodable)?)
        };
        let mut halt = None;
        let values = std::iter::from_fn(|| next().unwrap_or_else(|it| (halt = Some(it), None).1));
        let output = job.reduce(&key, values.fuse());
        halt.map_or(Ok(()), Err)?;
        let output = output.map_err(Halt::Error)?;
        while merge.next_record(&key)?.is_some() {}
        check_cancelled(cx)?;
        match &mut writer {
            Some(writer) => writer.write(key, output).map_err(Halt::Error)?,
            None => _ = put_record(&key, &output, limits, &mut results)?,
        }
        if results.len() >= limits.bytes {
            Err(Fault::TooLarge { size: results.len() + 1, limit: limits.bytes })?;
        }
    }
    writer.map_or(Ok(()), |writer| writer.commit()).map_err(Halt::Error)?;
    Ok(results)
}
