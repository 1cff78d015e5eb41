//! The outputs of finished maps, read and dropped without blocking the driver.

use crate::state::shared::{Command, Shared};
use crate::state::spill::Tape;
use std::sync::Arc;
use std::task::Poll;
use tasklane_core::internals::{Payload, ReadId, Segment};
use tasklane_core::{AttemptId, Cause};

fn read_now(shared: &Shared, tape: &Tape, chunk: Segment) -> Option<Payload> {
    let mut bytes = Vec::with_capacity(chunk.len as usize);
    let read = tape.read(chunk.offset..chunk.offset.saturating_add(chunk.len), &mut bytes);
    if let Err(problem) = read.map_err(Cause::from) {
        tracing::warn!(node = shared.me.name(), %problem, "a map's output is lost");
        return None;
    }
    Some(bytes.into())
}

/// If the bytes are on disk, they come later as a command.
pub(super) fn read(shared: &Arc<Shared>, id: ReadId, chunk: Segment) -> Poll<Option<Payload>> {
    let tape = shared.outputs.lock().get(&chunk.output).cloned();
    match tape {
        Some(tape) if tape.is_spilled() => {
            let lent = shared.clone();
            let read = move || lent.command(Command::Read(id, read_now(&lent, &tape, chunk)));
            shared.host.blocking(Box::new(read));
            Poll::Pending
        }
        tape => Poll::Ready(tape.and_then(|tape| read_now(shared, &tape, chunk))),
    }
}

pub(super) fn discard(shared: &Shared, output: AttemptId) {
    let tape = shared.outputs.lock().remove(&output);
    if let Some(tape) = tape.filter(|tape| tape.is_spilled()) {
        shared.host.blocking(Box::new(move || drop(tape)));
    }
}
