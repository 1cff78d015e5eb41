//! The core's `Outbox` for one aggregator, as a node's writers and its driver share it.

use super::shared::{Command, Shared};
use crate::sync::{Mutex, MutexGuard};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use tasklane_core::internals::{Outbox, StreamEnd, StreamEvent, StreamInput};
use tasklane_core::{Cause, TaskId};
use tokio::sync::Notify;

struct State {
    outbox: Outbox,
    /// A command that tells the driver to drain this buffer is on its way.
    notified: bool,
    /// For each count of acknowledged records, the `Ack` that waits for it.
    waiters: BTreeMap<u64, Waker>,
}

pub(crate) struct ProducerBuffer {
    pub aggregator: TaskId,
    state: Mutex<State>,
    /// Notified when the buffer opens, gains room, has records acknowledged, or ends.
    changed: Notify,
}

/// A node's producer buffers that have not ended.
pub(crate) type ProducerBuffers = Mutex<BTreeMap<TaskId, Arc<ProducerBuffer>>>;

impl ProducerBuffer {
    /// The node's producer buffer to an aggregator, which is one of `siblings`.
    pub fn to(aggregator: TaskId, siblings: usize, shared: &Shared) -> Arc<Self> {
        let mut buffers = shared.producer_buffers.lock();
        if let Some(buffer) = buffers.get(&aggregator) {
            return buffer.clone();
        }
        let outbox = Outbox::new(&shared.settings, siblings);
        let state = Mutex::new(State { outbox, notified: false, waiters: BTreeMap::new() });
        let buffer = Arc::new(Self { aggregator, state, changed: Notify::new() });
        if shared.inbox.lock().stopped {
            buffer.end(StreamEnd::new(Cause::Leaving, 0));
        } else {
            buffers.insert(aggregator, buffer.clone());
            drop(buffers);
            shared.command(Command::ProducerBuffer(buffer.clone()));
        }
        buffer
    }

    fn notify(self: &Arc<Self>, mut state: MutexGuard<'_, State>, shared: &Shared) {
        if !std::mem::replace(&mut state.notified, true) {
            drop(state);
            shared.command(Command::ProducerBuffer(self.clone()));
        }
    }

    /// Waits until the buffer is open and has room, then does as [`put`](Self::put).
    pub async fn put_later(
        self: &Arc<Self>,
        record: &[u8],
        weight: usize,
        shared: &Shared,
    ) -> Result<u64, StreamEnd> {
        struct Queued<'a>(&'a ProducerBuffer, u64);
        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                let was_first = self.0.state.lock().outbox.leave_queue(self.1);
                was_first.then(|| self.0.changed.notify_waiters());
            }
        }
        let queued = Queued(self, self.state.lock().outbox.join_queue(weight));
        self.until(|| self.put(record, weight, Some(queued.1), shared)).await
    }

    /// As [`Outbox::put`].
    #[inline]
    pub fn put(
        self: &Arc<Self>,
        record: &[u8],
        weight: usize,
        turn: Option<u64>,
        shared: &Shared,
    ) -> Poll<Result<u64, StreamEnd>> {
        let mut state = self.state.lock();
        let number = state.outbox.put(record, weight, turn)?;
        self.notify(state, shared);
        number.map_or(Poll::Pending, |number| Poll::Ready(Ok(number)))
    }

    /// Asks for the buffered records to be written without delay. Returns how many records the
    /// buffer has taken so far.
    pub fn request_flush(self: &Arc<Self>, shared: &Shared) -> u64 {
        let mut state = self.state.lock();
        let taken = state.outbox.request_flush();
        self.notify(state, shared);
        taken
    }

    /// Whether the records below `count` are acknowledged. While that is undecided, `waker` is
    /// registered.
    pub fn poll_acked(&self, count: u64, waker: Option<&Waker>) -> Poll<Result<(), StreamEnd>> {
        let mut state = self.state.lock();
        match state.outbox.verdict(count) {
            Some(verdict) => Poll::Ready(verdict),
            None => {
                waker.map(|waker| state.waiters.insert(count, waker.clone()));
                Poll::Pending
            }
        }
    }

    /// Waits until `test` is ready, asking again at each change.
    pub async fn until<T>(&self, mut test: impl FnMut() -> Poll<T>) -> T {
        let found = || if let Poll::Ready(found) = test() { Some(found) } else { None };
        super::until::until(&self.changed, found).await
    }

    pub fn forget_waiter(&self, count: u64) {
        self.state.lock().waiters.remove(&count);
    }

    /// Takes all that the driver has yet to give to the core.
    pub fn take(&self) -> Vec<StreamInput> {
        let mut state = self.state.lock();
        state.notified = false;
        state.outbox.take()
    }

    /// Applies what the core says about the stream to the aggregator, and returns the answer.
    pub fn apply(&self, event: StreamEvent) -> Vec<StreamInput> {
        let decided = match event {
            StreamEvent::Acked { upto, .. } => upto,
            StreamEvent::Ended { .. } => u64::MAX,
            StreamEvent::Open | StreamEvent::Closing => 0,
        };
        self.change(decided, |outbox| outbox.apply(event))
    }

    /// Fails every record that is not acknowledged, because the node has stopped.
    pub fn abandon(&self) {
        self.end(StreamEnd::new(Cause::Leaving, u64::MAX));
    }

    fn end(&self, end: StreamEnd) {
        self.change(u64::MAX, |outbox| outbox.end(end));
    }

    /// Changes the outbox, and wakes the writers and those who wait for up to `decided` records.
    fn change<T>(&self, decided: u64, change: impl FnOnce(&mut Outbox) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state.outbox);
        let woken: Vec<_> = state.waiters.extract_if(..=decided, |_, _| true).collect();
        drop(state);
        woken.into_iter().for_each(|(_, waker)| waker.wake());
        self.changed.notify_waiters();
        result
    }
}
