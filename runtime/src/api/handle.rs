//! The futures and streams that submissions return.

use super::watcher::{ProgressUpdates, TaskState, TaskWatcher};
use crate::state::mailbox::{Delivery, Receiver};
use crate::task::Task;
use crate::task::error::{Outcome, decode_value, outcome};
use futures_util::Stream;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tasklane_core::{Member, Progress, TaskId};

/// A receiver that knows the type of its results.
pub(crate) struct Typed<T>(pub Receiver, PhantomData<fn() -> T>);

impl<T: Task> Typed<T> {
    pub fn new(receiver: Receiver) -> Self {
        Self(receiver, PhantomData)
    }

    #[inline(always)]
    pub fn decode(&self, delivery: Delivery) -> Outcome<T> {
        outcome::<T>(delivery.resolution.result, self.0.shared().limits.depth)
    }

    /// The next result, which must be in the buffer. A value is decoded where it lies, as moving it
    /// would cost as much again.
    #[inline(always)]
    pub fn take_outcome(&mut self) -> Outcome<T> {
        let (depth, mut value) = (self.0.shared().limits.depth, None);
        if let Some(bytes) = self.0.plain_value() {
            let decoded = decode_value::<T>(bytes, depth, &mut value);
            self.0.drop_plain_value();
            return decoded.map(|()| value.expect("it has been decoded"));
        }
        let delivery = self.0.pop().expect("a handle was polled after its end");
        self.decode(delivery)
    }
}

/// A task that has been submitted, and the future of its outcome.
///
/// The task runs whether or not this is polled. Dropping it cancels the task.
#[must_use = "dropping a handle cancels its task; call `detach` to let it run on"]
pub struct TaskHandle<T>(pub(crate) Typed<T>);

tasklane_core::opaque_debug!(TaskHandle<T>);

impl<T: Task> TaskHandle<T> {
    /// Rules out further attempts, and tells the one under way to stop.
    ///
    /// The handle then gives [`Cause::Cancelled`](crate::Cause::Cancelled) without waiting for
    /// that attempt, or the outcome that had already arrived.
    pub fn cancel(&self) {
        self.0.0.cancel();
    }

    /// Lets the task run on with nobody to read its outcome. It still ends with its owner, and with
    /// the task that submitted it.
    pub fn detach(mut self) {
        self.0.0.detached = true;
    }

    /// Something to watch and cancel the task with, while this is awaited elsewhere.
    pub fn watcher(&self) -> TaskWatcher {
        TaskWatcher { origin: self.0.0.origin.clone(), mailbox: self.0.0.mailbox.clone() }
    }

    /// As [`TaskWatcher::id`].
    pub fn id(&self) -> impl Future<Output = Option<TaskId>> + Send + use<T> {
        let watcher = self.watcher();
        async move { watcher.id().await }
    }

    /// As [`TaskWatcher::state`].
    pub fn state(&self) -> TaskState {
        self.watcher().state()
    }

    /// As [`TaskWatcher::progress`].
    pub fn progress(&self) -> Option<Progress> {
        self.0.0.progress()
    }

    /// As [`TaskWatcher::progress_updates`].
    pub fn progress_updates(&self) -> ProgressUpdates {
        self.watcher().progress_updates()
    }
}

impl<T: Task> Future for TaskHandle<T> {
    type Output = Outcome<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Outcome<T>> {
        ready!(self.0.0.poll_ready(cx));
        Poll::Ready(self.0.take_outcome())
    }
}

/// The outcomes of a broadcast, each with its node, as they arrive.
///
/// If the broadcast was refused or found no node, there is one error, given with the submitting
/// node. Dropping the stream cancels the rest.
#[must_use = "dropping the stream cancels the broadcast"]
pub struct Replies<T>(pub(crate) Typed<T>);

tasklane_core::opaque_debug!(Replies<T>);

impl<T: Task> Replies<T> {
    /// Cancels the task on each node that has not answered.
    pub fn cancel(&self) {
        self.0.0.cancel();
    }

    /// Lets the tasks run on with nobody to read their outcomes.
    pub fn detach(mut self) {
        self.0.0.detached = true;
    }
}

impl<T: Task> Stream for Replies<T> {
    type Item = (Member, Outcome<T>);

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(ready!(self.0.0.poll_next(cx)).map(|mut delivery| {
            let node = delivery.resolution.part.take().and_then(|part| part.node);
            (node.unwrap_or_else(|| self.0.0.shared().me.clone()), self.0.decode(delivery))
        }))
    }
}

/// The outcomes of [`submit_keys`](crate::Executor::submit_keys), each with the keys that it is
/// for. Every key is in exactly one. Dropping the stream cancels the rest.
#[must_use = "dropping the stream cancels its tasks"]
pub struct Parts<T, K> {
    pub(crate) receiver: Typed<T>,
    /// In the order given, and taken once they are in an outcome.
    pub(crate) keys: Vec<Option<K>>,
}

tasklane_core::opaque_debug!(Parts<T, K>);

impl<T, K> Unpin for Parts<T, K> {}

impl<T: Task, K> Parts<T, K> {
    /// Cancels the parts that have not ended.
    pub fn cancel(&self) {
        self.receiver.0.cancel();
    }

    /// Lets the parts run on with nobody to read their outcomes.
    pub fn detach(mut self) {
        self.receiver.0.detached = true;
    }
}

impl<T: Task, K> Stream for Parts<T, K> {
    type Item = (Vec<K>, Outcome<T>);

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(ready!(self.receiver.0.poll_next(cx)).map(|mut delivery| {
            let keys = match delivery.resolution.part.take().and_then(|part| part.places) {
                Some(places) => {
                    places.iter().filter_map(|it| self.keys.get_mut(*it as usize)?.take()).collect()
                }
                None => std::mem::take(&mut self.keys).into_iter().flatten().collect(),
            };
            (keys, self.receiver.decode(delivery))
        }))
    }
}
