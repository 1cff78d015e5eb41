//! The outputs of finished maps, read and dropped without blocking the driver.

use crate::state::shared::{Command, Shared};
use crate::state::spill::SpillBuffer;
use std::sync::Arc;
use std::task::Poll;
use tasklane_core::internals::{Payload, ReadId, Segment};
use tasklane_core::{AttemptId, Cause};

fn read_now(shared: &Shared, spill_buffer: &SpillBuffer, chunk: Segment) -> Option<Payload> {
    let mut bytes = Vec::with_capacity(chunk.len as usize);
    let read = spill_buffer.read(chunk.offset..chunk.offset.saturating_add(chunk.len), &mut bytes);
    if let Err(problem) = read.map_err(Cause::from) {
        tracing::warn!(node = shared.me.name(), %problem, "a map's output is lost");
        return None;
    }
    Some(bytes.into())
}

/// If the bytes are on disk, they come later as a command.
pub(super) fn read(shared: &Arc<Shared>, id: ReadId, chunk: Segment) -> Poll<Option<Payload>> {
    let spill_buffer = shared.outputs.lock().get(&chunk.output).cloned();
    match spill_buffer {
        Some(spill_buffer) if spill_buffer.is_spilled() => {
            let lent = shared.clone();
            let read =
                move || lent.command(Command::Read(id, read_now(&lent, &spill_buffer, chunk)));
            shared.host.blocking(Box::new(read));
            Poll::Pending
        }
        spill_buffer => Poll::Ready(
            spill_buffer.and_then(|spill_buffer| read_now(shared, &spill_buffer, chunk)),
        ),
    }
}

pub(super) fn discard(shared: &Shared, output: AttemptId) {
    let spill_buffer = shared.outputs.lock().remove(&output);
    if let Some(spill_buffer) = spill_buffer.filter(|spill_buffer| spill_buffer.is_spilled()) {
        shared.host.blocking(Box::new(move || drop(spill_buffer)));
    }
}
