//! Many tasks from one iterator, in bounded memory.

use super::handle::Typed;
use crate::codec::encoding::encode;
use crate::state::mailbox::Encoded;
use crate::task::Task;
use crate::task::error::Outcome;
use futures_util::Stream;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use tasklane_core::Cause;
use tasklane_core::internals::Submission;

/// The window starts here, plus two for each slot, and widens with each result that is read.
const MIN_WINDOW: usize = 16;
const MAX_WINDOW: usize = 8192;
/// It is narrowed so that its tasks and results come to about this many bytes.
const WINDOW_BYTES: usize = 64 << 20;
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
    taken: usize,
    read: usize,
    /// Decaying maxima of the sizes of tasks and of results.
    task_size: usize,
    result_size: usize,
}

tasklane_core::opaque_debug!(Map<'a, T>);

fn note(typical: &mut usize, size: usize) {
    *typical = size.max(*typical - *typical / 16);
}

impl<'a, T: Task> Map<'a, T> {
    pub(crate) fn new(
        receiver: Typed<T>,
        template: Result<Submission, Cause>,
        tasks: Box<dyn Iterator<Item = T> + Send + 'a>,
    ) -> Self {
        let (tasks, encoded) = (Some(tasks), Vec::new());
        let mut map = Self {
            receiver,
            template,
            tasks,
            encoded,
            taken: 0,
            read: 0,
            task_size: 0,
            result_size: 0,
        };
        map.fill(Waker::noop());
        map
    }

    fn has_room(&self) -> bool {
        let (open, busy) = (self.taken - self.read, 2 * self.receiver.0.cluster_slots);
        let light = open.saturating_mul(self.task_size + self.result_size) < WINDOW_BYTES;
        open <= busy || (light && open < busy + (MIN_WINDOW + self.read).min(MAX_WINDOW))
    }

    fn fill(&mut self, waker: &Waker) {
        loop {
            if let Ok(template) = &self.template {
                self.receiver.0.submit(template, &mut self.encoded, Some(waker));
            }
            if !self.encoded.is_empty() || !self.take_batch() {
                return;
            }
        }
    }

    /// Returns whether there was any task to take.
    fn take_batch(&mut self) -> bool {
        let (first, mut bytes) = (self.taken, 0);
        while self.taken - first < BATCH && bytes < BATCH_BYTES && self.has_room() {
            let Some(task) = self.tasks.as_mut().and_then(Iterator::next) else {
                self.tasks = None;
                break;
            };
            let limits = self.receiver.0.shared().limits;
            match (&self.template, encode("the task", &task, limits)) {
                (Err(cause), _) => self.receiver.0.refuse(self.taken, cause.clone()),
                (_, Err(fault)) => self.receiver.0.refuse(self.taken, fault.into()),
                (Ok(template), Ok(payload)) => {
                    bytes += payload.len();
                    note(&mut self.task_size, payload.len());
                    let (index, digest) = (self.taken, self.receiver.0.origin.digest(&task));
                    let branch = self.receiver.0.name(index, template, digest);
                    self.encoded.push(Encoded { index, payload, branch });
                }
            }
            self.taken += 1;
        }
        self.taken > first
    }
}

impl<T: Task> Stream for Map<'_, T> {
    type Item = (usize, Outcome<T>);

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if !self.receiver.0.has_buffered() {
            self.fill(cx.waker());
        }
        match ready!(self.receiver.0.poll_next(cx)) {
            Some(delivery) => {
                self.read += 1;
                note(&mut self.result_size, delivery.size());
                Poll::Ready(Some((delivery.index, self.receiver.decode(delivery))))
            }
            None if self.encoded.is_empty() => Poll::Ready(None),
            None => Poll::Pending,
        }
    }
}
