//! Many tasks from one iterator, in bounded memory.

use super::handle::Typed;
use crate::state::mailbox::Encoded;
use crate::task::error::Outcome;
use crate::task::{Task, kind};
use futures_util::Stream;
use std::pin::Pin;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Waker};
use tasklane_core::Cause;
use tasklane_core::internals::{MapWindow, Submission};

/// Tasks go to the driver in batches of up to this many, or bytes, so that it can start on them.
const BATCH: usize = 512;
const BATCH_BYTES: usize = 256 << 10;

/// The outcomes of [`map`](crate::Executor::map) as they arrive, each with its task's index.
///
/// It takes tasks from the iterator only while it is polled, a window ahead of what has been read.
/// Dropping it cancels the tasks under way.
#[must_use = "dropping the stream cancels its tasks"]
pub struct Map<'a, T> {
    receiver: Typed<T>,
    template: Result<Submission, Cause>,
    tasks: Option<Box<dyn Iterator<Item = T> + Send + 'a>>,
    /// Encoded, and waiting for room in the owner's quota.
    encoded: Vec<Encoded>,
    window: MapWindow,
}

tasklane_core::opaque_debug!(Map<'a, T>);

impl<'a, T: Task> Map<'a, T> {
    pub(crate) fn new(
        receiver: Typed<T>,
        template: Result<Submission, Cause>,
        tasks: Box<dyn Iterator<Item = T> + Send + 'a>,
    ) -> Self {
        let (tasks, encoded) = (Some(tasks), Vec::new());
        let mut map = Self { receiver, template, tasks, encoded, window: MapWindow::default() };
        map.receiver.0.follow_slots();
        map.fill(Waker::noop());
        map
    }

    #[inline(never)]
    fn fill(&mut self, waker: &Waker) {
        loop {
            if let Ok(template) = &self.template {
                self.receiver.0.submit_many(template, &mut self.encoded, waker);
            }
            if !self.encoded.is_empty() || !self.take_batch() {
                return;
            }
        }
    }

    fn slots(&self) -> usize {
        self.receiver.0.shared().cluster_slots.load(SeqCst)
    }

    /// Returns whether there was any task to take.
    fn take_batch(&mut self) -> bool {
        let (first, mut bytes, slots) = (self.window.taken(), 0, self.slots());
        if self.tasks.is_some() && self.window.has_room(slots) {
            self.encoded.reserve(first.min(BATCH));
        }
        while self.window.taken() - first < BATCH
            && bytes < BATCH_BYTES
            && self.window.has_room(slots)
        {
            let Some(task) = self.tasks.as_mut().and_then(Iterator::next) else {
                self.tasks = None;
                break;
            };
            let index = self.window.taken();
            let size = self.encode(index, &task).unwrap_or_else(|cause| {
                self.receiver.0.refuse(kind::<T>(), index, *cause);
                0
            });
            self.window.take(size);
            bytes += size;
        }
        self.window.taken() > first
    }

    /// Adds a task to those that are encoded, and returns its size.
    #[inline(always)]
    fn encode(&mut self, index: usize, task: &T) -> Result<usize, Box<Cause>> {
        /// Takes the last away again if the task's own code panics, or it cannot be encoded.
        struct Unfinished<'a>(&'a mut Vec<Encoded>);
        impl Drop for Unfinished<'_> {
            fn drop(&mut self) {
                self.0.pop();
            }
        }
        let (template, receiver) =
            (self.template.as_ref().map_err(Cause::clone)?, &mut self.receiver.0);
        self.encoded.extend(std::iter::once_with(|| Encoded::blank(index)));
        let unfinished = Unfinished(&mut self.encoded);
        let encoded = unfinished.0.last_mut().expect("it has just been added");
        receiver.origin.encode_into(task, encoded)?;
        encoded.branch = receiver.name(index, template, receiver.origin.digest(task));
        let size = encoded.payload.len();
        std::mem::forget(unfinished);
        Ok(size)
    }
}

impl<T: Task> Stream for Map<'_, T> {
    type Item = (usize, Outcome<T>);

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if !self.receiver.0.has_buffered() {
            let slots = self.slots();
            self.fill(cx.waker());
            if self.receiver.0.poll_ready(cx).is_pending() {
                if self.slots() > slots {
                    // A node has joined before our waker was there for the driver to find.
                    cx.waker().wake_by_ref();
                }
                return Poll::Pending;
            }
        }
        let Self { receiver, window, .. } = &mut *self;
        let Some(next) = receiver.0.front() else {
            return if self.encoded.is_empty() { Poll::Ready(None) } else { Poll::Pending };
        };
        let index = next.index;
        window.read(next.size());
        Poll::Ready(Some((index, receiver.take_outcome())))
    }
}
