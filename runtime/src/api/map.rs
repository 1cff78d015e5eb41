//! Many tasks from one iterator, in bounded memory.

use super::handle::Typed;
use crate::state::mailbox::Encoded;
use crate::task::error::{Outcome, outcome, value_of};
use crate::task::{Task, kind};
use futures_util::Stream;
use std::cell::Cell;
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
            let (index, before) = (self.window.taken(), bytes);
            match (&self.template, self.receiver.0.origin.encode(&task)) {
                (Err(cause), _) => self.receiver.0.refuse(kind::<T>(), index, cause.clone()),
                (_, Err(cause)) => self.receiver.0.refuse(kind::<T>(), index, cause),
                (Ok(template), Ok((payload, links, description))) => {
                    bytes += payload.len();
                    let digest = self.receiver.0.origin.digest(&task);
                    let branch = self.receiver.0.name(index, template, digest);
                    self.encoded.push(Encoded { index, payload, branch, links, description });
                }
            }
            self.window.take(bytes - before);
        }
        self.window.taken() > first
    }
}

impl<T: Task> Stream for Map<'_, T> {
    type Item = (usize, Outcome<T>);

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let slots = self.slots();
        if !self.receiver.0.has_buffered() {
            self.fill(cx.waker());
        }
        let Self { receiver, window, .. } = &mut *self;
        let (depth, size) = (receiver.0.shared().limits.depth, Cell::new(0));
        let polled = receiver.0.poll_outcome(
            cx,
            |index, value| (size.set(value.len()), (index, value_of::<T>(value, depth))).1,
            |other| {
                (
                    size.set(other.size()),
                    (other.index, outcome::<T>(other.resolution.result, depth)),
                )
                    .1
            },
        );
        if let Poll::Ready(Some(_)) = polled {
            window.read(size.get());
            return polled;
        }
        if polled.is_pending() && self.slots() > slots {
            // A node has joined before our waker was there for the driver to find.
            cx.waker().wake_by_ref();
        }
        if polled.is_ready() && self.encoded.is_empty() { Poll::Ready(None) } else { Poll::Pending }
    }
}
