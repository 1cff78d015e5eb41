//! The buffer in which all of a node's writers to one aggregator put their records, for the driver
//! to take. It holds a bounded *weight*: an estimate of the memory that the records will take at
//! the aggregator.

use super::shared::{Command, Shared};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use tasklane_core::internals::{Chunk, End, Payload, StreamEvent, StreamInput};
use tasklane_core::{Cause, TaskId};
use tokio::sync::Notify;

const CHUNK_WEIGHT: usize = 256 << 10;

/// Why records are not written.
#[derive(Clone)]
pub(crate) struct Ending {
    pub cause: Cause,
    /// The sink's encoded error.
    pub error: Payload,
    /// How many records may have left the node. Those with this number or a higher one never did.
    pub sent: u64,
}

#[derive(Default)]
struct State {
    attached: bool,
    open: bool,
    closing: bool,
    ending: Option<Ending>,
    /// The full chunks that the driver has not taken. The next three fields are the chunk being
    /// filled.
    full: Vec<Chunk>,
    bytes: Vec<u8>,
    count: u32,
    chunk_weight: usize,
    flush_requested: bool,
    /// A command that tells the driver to drain this buffer is on its way.
    notified: bool,
    /// How many records writers have put in, and how many of those are acknowledged.
    taken: u64,
    acked: u64,
    /// The weight of the records that the core has not freed yet.
    weight: usize,
    /// For each count of acknowledged records, the `Ack` that waits for it.
    waiters: BTreeMap<u64, Waker>,
    /// The weights of the records that wait for room, by their order of arrival.
    queue: BTreeMap<u64, usize>,
    turns: u64,
}

impl State {
    fn seal_chunk(&mut self) {
        if self.count > 0 {
            let (count, weight) =
                (std::mem::take(&mut self.count), std::mem::take(&mut self.chunk_weight) as u32);
            self.full.push(Chunk { count, weight, bytes: self.bytes[..].into() });
            self.bytes.clear();
            self.bytes.shrink_to(CHUNK_WEIGHT);
        }
    }
}

pub(crate) struct ProducerBuffer {
    pub aggregator: TaskId,
    /// The most weight that the buffer holds, unless a single record is heavier.
    window: usize,
    state: Mutex<State>,
    /// Notified when the buffer opens, gains room, has records acknowledged, or ends.
    changed: Notify,
}

/// A node's producer buffers that have not ended.
pub(crate) type ProducerBuffers = Mutex<BTreeMap<TaskId, Arc<ProducerBuffer>>>;

impl ProducerBuffer {
    /// The node's producer buffer to an aggregator, which is one of `siblings`.
    pub fn to(aggregator: TaskId, siblings: usize, shared: &Shared) -> Arc<Self> {
        let window = shared.settings.aggregator_memory / 4 / siblings;
        let mut buffers = shared.producer_buffers.lock();
        if let Some(buffer) = buffers.get(&aggregator) {
            return buffer.clone();
        }
        let buffer =
            Arc::new(Self { aggregator, window, state: Mutex::default(), changed: Notify::new() });
        if shared.inbox.lock().stopped {
            buffer.end(Ending { cause: Cause::Leaving, error: Payload::EMPTY, sent: 0 });
        } else {
            buffers.insert(aggregator, buffer.clone());
            drop(buffers);
            shared.command(Command::ProducerBuffer(buffer.clone()));
        }
        buffer
    }

    fn notify(self: &Arc<Self>, mut state: parking_lot::MutexGuard<'_, State>, shared: &Shared) {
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
    ) -> Result<u64, Ending> {
        struct Queued<'a>(&'a ProducerBuffer, u64);
        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                let was_first = state.queue.keys().next() == Some(&self.1);
                state.queue.remove(&self.1);
                drop(state);
                was_first.then(|| self.0.changed.notify_waiters());
            }
        }
        let queued = {
            let State { queue, turns, .. } = &mut *self.state.lock();
            *turns += 1;
            queue.insert(*turns, weight);
            Queued(self, *turns)
        };
        self.until(|| self.put(record, weight, Some(queued.1), shared)).await
    }

    /// Takes a record if the buffer is open and has room, and returns the record's number. Room is
    /// reserved for the record that has waited longest, or small ones would starve a large one.
    #[inline]
    pub fn put(
        self: &Arc<Self>,
        record: &[u8],
        weight: usize,
        turn: Option<u64>,
        shared: &Shared,
    ) -> Poll<Result<u64, Ending>> {
        let mut state = self.state.lock();
        let first = state.queue.first_key_value().filter(|(first, _)| turn != Some(**first));
        let reserved = state.weight + first.map_or(0, |(_, weight)| *weight);
        if state.ending.is_some() || state.closing {
            let closed = Ending { cause: Cause::Closed, error: Payload::EMPTY, sent: 0 };
            return Poll::Ready(Err(state.ending.clone().unwrap_or(closed)));
        } else if !state.open {
            return Poll::Pending;
        } else if reserved > 0 && reserved + weight > self.window {
            state.flush_requested = true;
            self.notify(state, shared);
            return Poll::Pending;
        }
        if state.chunk_weight + weight > CHUNK_WEIGHT.min(self.window / 4) {
            state.seal_chunk();
        }
        state.bytes.extend_from_slice(record);
        (state.count, state.taken) = (state.count + 1, state.taken + 1);
        (state.chunk_weight, state.weight) = (state.chunk_weight + weight, state.weight + weight);
        let number = state.taken - 1;
        self.notify(state, shared);
        Poll::Ready(Ok(number))
    }

    /// Asks for the buffered records to be written without delay. Returns how many records the
    /// buffer has taken so far.
    pub fn request_flush(self: &Arc<Self>, shared: &Shared) -> u64 {
        let mut state = self.state.lock();
        state.flush_requested = true;
        let taken = state.taken;
        self.notify(state, shared);
        taken
    }

    /// Whether the records below `count` are acknowledged. While that is undecided, `waker` is
    /// registered.
    pub fn poll_acked(&self, count: u64, waker: Option<&Waker>) -> Poll<Result<(), Ending>> {
        let mut state = self.state.lock();
        match &state.ending {
            // A buffer that never opened reports no success, even for zero records: an earlier
            // buffer of this node may have lost some.
            _ if state.open && state.acked >= count => Poll::Ready(Ok(())),
            Some(ending) => Poll::Ready(Err(ending.clone())),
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
        state.seal_chunk();
        state.notified = false;
        let attach = (!std::mem::replace(&mut state.attached, true)).then_some(StreamInput::Attach);
        let records = std::mem::take(&mut state.full).into_iter().map(StreamInput::Records);
        let flush = std::mem::take(&mut state.flush_requested).then_some(StreamInput::Urge);
        let is_live = state.ending.is_none();
        attach.into_iter().chain(records).chain(flush).filter(|_| is_live).collect()
    }

    /// Applies what the core says about the stream to the aggregator.
    pub fn apply(&self, news: StreamEvent) {
        let mut state = self.state.lock();
        let mut woken = BTreeMap::new();
        match news {
            StreamEvent::Open => state.open = true,
            StreamEvent::Closing => state.closing = true,
            StreamEvent::Acked { upto, freed } => {
                (state.acked, state.weight) = (upto, state.weight - freed);
                woken = state.waiters.split_off(&(upto + 1));
                std::mem::swap(&mut woken, &mut state.waiters);
            }
            StreamEvent::Ended { end, error, sent } => {
                let cause = match end {
                    End::Closed => Cause::Closed,
                    End::Sink => Cause::Task,
                    End::Failed(why) => Cause::AggregatorGone(why),
                    End::OwnerLost => Cause::AggregatorGone("its owner is out of reach".into()),
                };
                drop(state);
                return self.end(Ending { cause, error, sent });
            }
        }
        drop(state);
        woken.into_values().for_each(Waker::wake);
        self.changed.notify_waiters();
    }

    /// Fails every record that is not acknowledged, because the node has stopped.
    pub fn abandon(&self) {
        self.end(Ending { cause: Cause::Leaving, error: Payload::EMPTY, sent: u64::MAX });
    }

    fn end(&self, ending: Ending) {
        let mut state = self.state.lock();
        (state.ending, state.full, state.bytes, state.count) =
            (Some(ending), Vec::new(), Vec::new(), 0);
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_values().for_each(Waker::wake);
        self.changed.notify_waiters();
    }
}
