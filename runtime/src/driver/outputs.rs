//! The outputs of finished maps and kept values, stored, read and dropped without blocking the driver.

use crate::state::shared::{Command, Shared};
use crate::state::spill::SpillBuffer;
use std::sync::Arc;
use std::task::Poll;
use tasklane_core::AttemptId;
use tasklane_core::internals::{Payload, ReadId, Segment};

fn read_now(shared: &Shared, spill_buffer: &SpillBuffer, chunk: Segment) -> Option<Payload> {
    let read = spill_buffer.slice(chunk.offset..chunk.offset.saturating_add(chunk.len));
    read.inspect_err(
        |problem| tracing::warn!(node = shared.me.name(), %problem, "an output is lost"),
    )
    .ok()
}

/// Stores a value that is moved here. Whether that worked comes later as a command.
pub(super) fn copy(shared: &Arc<Shared>, output: AttemptId, pieces: Vec<Payload>) {
    let lent = shared.clone();
    shared.host.blocking(Box::new(move || {
        let stored = SpillBuffer::of(lent.spill_store.clone(), &pieces);
        let stored = stored.map(|buffer| lent.outputs.lock().insert(output, Arc::new(buffer)));
        if let Err(problem) = &stored {
            tracing::warn!(node = lent.me.name(), %problem, "cannot take over a kept value");
        }
        lent.command(Command::Copied(output, stored.is_ok()));
    }));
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
