//! The bytes of kept values: into the spill store, and back from wherever they are.

use super::attempt::Attempt;
use super::shared::{Command, Shared};
use super::spill::SpillBuffer;
use std::sync::Arc;
use tasklane_core::Cause;
use tasklane_core::internals::{Exit, Fault, Location, MAX_INLINE_VALUE, Payload, Piece, Report};
use tasklane_core::internals::{Segment, ValueId, Wanted};
use tokio::sync::mpsc;

/// Has the core stop a read whose future is dropped.
struct Reading<'a>(&'a Shared, Option<u64>);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|reader| self.0.command(Command::AbandonRead(reader)));
    }
}

impl Shared {
    /// Gets a value through the core. While that does not exist, `attempt` gives up its slot.
    pub async fn read_value(
        &self,
        wanted: Wanted,
        attempt: Option<&Arc<Attempt>>,
    ) -> Result<Payload, Cause> {
        // The size of the value bounds what waits here.
        let (reader, (sender, mut pieces)) = (self.next_serial(), mpsc::unbounded_channel());
        let mut reading = Reading(self, Some(reader));
        self.command(Command::ReadValue(reader, Box::new(wanted), sender));
        let (mut bytes, mut _wait) = (Vec::new(), None);
        loop {
            match pieces.recv().await.ok_or(Cause::OwnerLeft)? {
                Piece::Pending => _wait = attempt.map(Attempt::begin_wait),
                Piece::Begin(len) => (bytes, _wait) = (Vec::with_capacity(len), None),
                Piece::Bytes(piece) => bytes.extend_from_slice(&piece),
                Piece::End(end) => {
                    reading.1 = None;
                    return end.map(|()| bytes.into());
                }
            }
        }
    }
}

impl Attempt {
    /// Where one of its inputs was when it was sent.
    pub fn location_of(&self, value: ValueId) -> Option<Location> {
        let extras = self.extras().filter(|extras| !extras.inputs.is_empty())?;
        let mut control = self.control.lock();
        control.inputs.get_or_insert_with(|| Location::all_of(&extras.inputs)).get(&value).cloned()
    }

    /// The bytes of a kept value.
    pub async fn read_value(self: &Arc<Self>, value: ValueId) -> Result<Payload, Cause> {
        let hint = match self.location_of(value) {
            Some(Location::Inline(bytes)) => return Ok(bytes),
            Some(Location::At(segment)) => Some(segment),
            None => None,
        };
        if let Some(segment) = hint
            && let Some(bytes) = self.read_here(segment).await
        {
            return Ok(bytes);
        }
        let is_patient = !self.assignment.holds_anything();
        let priority = self.assignment.priority();
        let read =
            self.shared.read_value(Wanted { value, hint, is_patient, priority }, Some(self)).await;
        if let Err(Cause::InputLost(problem)) = &read {
            self.control.lock().lost_input = Some(problem.as_str().into());
        }
        read
    }

    async fn read_here(self: &Arc<Self>, Segment { output, len, .. }: Segment) -> Option<Payload> {
        let buffer = self.shared.outputs.lock().get(&output).cloned()?;
        match buffer.is_spilled() {
            true => self.blocking(move || buffer.slice(0..len)).await.ok(),
            false => buffer.slice(0..len).ok(),
        }
    }

    /// Ends an attempt whose value is to be kept.
    pub async fn keep(self: Arc<Self>, value: Payload) -> Result<Exit, Fault> {
        if value.len() <= MAX_INLINE_VALUE.min(self.limits().bytes) {
            return Ok(Exit::Value(value));
        }
        let store = self.shared.spill_store.clone();
        let buffer = match SpillBuffer::in_memory(&store, &value) {
            Some(buffer) => buffer,
            None => self.blocking(move || SpillBuffer::of(store, &[value])).await?,
        };
        let len = buffer.len();
        self.shared.outputs.lock().insert(self.assignment.id(), Arc::new(buffer));
        self.shared.report(self.run(), Report::Keeps(len));
        Ok(Exit::Value(Payload::EMPTY))
    }

    /// An error that follows a lost input is put down to that, so that a failover policy retries it.
    #[inline]
    pub fn explain(&self, exit: &mut Exit) {
        if let Exit::Error(_) = exit
            && let Some(problem) = self.control.lock().lost_input.take()
        {
            *exit = Exit::Fault(Box::new(Fault::InputLost(problem.into())));
        }
    }
}
