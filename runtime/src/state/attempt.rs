//! One pulled attempt: what its runner, its context and the driver share.

use super::assigned::Assigned;
use super::cancellation::Tokens;
use super::fork_table::ForkTable;
use super::shared::Shared;
use super::watched::WatchedMutex;
use crate::codec::Limits;
use crate::host::Work;
use crate::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use crate::sync::thread_local;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::fence;
use std::task::Waker;
use tasklane_core::internals::{
    Checkpoint, ChildNames, Extras, Feed, Payload, Place, Ready, Report, RunId, Segment, SlotPool,
    Waits,
};
use tasklane_core::internals::{Location, ValueId};
use tasklane_core::{Progress, Time};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

/// The references that every attempt has while it runs.
pub(crate) const RUNNER_AND_POOL: usize = 2;

thread_local! {
    /// The attempt that this thread is polling, if that runs a fork of another attempt.
    static SLOT_HOLDER: RefCell<Option<Arc<Attempt>>> = const { RefCell::new(None) };
}

pub(crate) struct Attempt {
    pub shared: Arc<Shared>,
    pub assignment: Assigned,
    pub fork_table: WatchedMutex<ForkTable>,
    /// Counters that number the forks and the random generators of a tree's root.
    pub forks: AtomicU64,
    pub generators: AtomicU64,
    child_names: WatchedMutex<Option<Box<ChildNames>>>,
    pub joins: AtomicU32,
    /// A strand runs one of its forks while the body waits for another. Only its runner uses this.
    pub is_helping: AtomicBool,
    /// Its body has begun [quietly](super::slot_pool::Slots::expect_entry), and the pool has yet to hear of that.
    pub has_entered: AtomicBool,
    /// The attempt has no owner, so nobody keeps its checkpoints or reads its progress.
    standalone: bool,
    stopped: AtomicBool,
    pub control: WatchedMutex<Control>,
    /// Notified when the attempt is stopped, and when a checkpoint is confirmed.
    changed: Notify,
}

#[derive(Default)]
pub(crate) struct Control {
    /// The runner's waker, while the runner is not polling the body.
    pub waker: Option<Waker>,
    pub waits: Waits,
    pub parked: bool,
    /// How often its body has been polled without ending.
    pub polls: u64,
    /// Strands that the runner has not seen yet.
    pub new_strands: Vec<Work>,
    /// Progress that the driver has not fetched.
    progress: Option<Progress>,
    /// A checkpoint is on its way to the owner.
    saving: bool,
    saved: u64,
    /// How many chunks of map output a reduce has asked for, and the waiter for each that has not
    /// come.
    fetched: u64,
    fetches: BTreeMap<u64, oneshot::Sender<Option<Payload>>>,
    /// The input that an aggregator has yet to take, and the waker of its body. The credit that the
    /// aggregator gives its producers bounds the queue.
    feeds: VecDeque<Feed>,
    feed_waker: Option<Waker>,
    tokens: Tokens,
    /// Where its inputs were, once it has asked.
    pub inputs: Option<BTreeMap<ValueId, Location>>,
    /// Why one of them could not be fetched.
    pub lost_input: Option<Box<str>>,
}

/// Lets the attempt give up its slot while it waits for a child.
pub(crate) struct Wait(Arc<Attempt>);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.control.lock().waits.children -= 1;
    }
}

/// Keeps the attempt's slot taken while blocking code runs.
struct Blocking(Arc<Attempt>);

impl Drop for Blocking {
    fn drop(&mut self) {
        self.0.update(|control| control.waits.blocking -= 1);
    }
}

impl Attempt {
    /// Also returns the payload.
    pub fn new(shared: Arc<Shared>, ready: Ready, standalone: bool) -> (Arc<Self>, Payload) {
        let (assignment, payload) = Assigned::new(ready.run, ready.assignment);
        let (fork_table, generators, child_names, joins, stopped, control, changed) =
            Default::default();
        // An aggregator's successor goes on with other records, so its forks are other work.
        let first_fork = if assignment.is_aggregator() { assignment.id().number() } else { 0 };
        let attempt = Arc::new(Self {
            shared,
            assignment,
            fork_table,
            forks: (u64::from(first_fork) << 40).into(),
            generators,
            child_names,
            joins,
            is_helping: AtomicBool::new(false),
            has_entered: AtomicBool::new(false),
            standalone,
            stopped,
            control,
            changed,
        });
        (attempt, payload)
    }

    /// Whether it has left nothing behind but counts.
    #[inline]
    pub fn is_reusable(&self) -> bool {
        self.control.is_untouched()
            && self.fork_table.is_untouched()
            && self.child_names.is_untouched()
    }

    /// Makes the pool's next item of one that has ended, which costs far less than another. Returns whether
    /// it could. The caller is its runner, and holds the slots' lock.
    #[inline(always)]
    pub fn reuse(self: &Arc<Self>, pool: &mut SlotPool, now: Time, payload: &mut Payload) -> bool {
        let is_unshared = Arc::strong_count(self) <= RUNNER_AND_POOL;
        // As in `Arc::get_mut`, this shows all that was done through the references that are gone.
        fence(Ordering::Acquire);
        if !(is_unshared && self.is_reusable() && self.assignment.move_on(pool, now, payload)) {
            return false;
        }
        // Its exit has cleared `has_entered`. It has not been stopped, as `stop` locks `control`.
        let Self {
            shared: _,
            assignment: _,
            fork_table: _,
            forks,
            generators,
            child_names: _,
            joins,
            is_helping,
            has_entered: _,
            standalone: _,
            stopped: _,
            control: _,
            changed: _,
        } = &**self;
        forks.store(0, Ordering::Relaxed);
        generators.store(0, Ordering::Relaxed);
        joins.store(0, Ordering::Relaxed);
        is_helping.store(false, Ordering::Relaxed);
        true
    }

    #[inline]
    pub fn run(&self) -> RunId {
        self.assignment.run()
    }

    #[inline]
    pub fn extras(&self) -> Option<&Extras> {
        self.assignment.extras()
    }

    /// Its place in its tree of forks, which is the root unless it runs a promoted fork.
    #[inline]
    pub fn place(&self) -> Place {
        self.extras().and_then(|extras| extras.fork).map(|fork| fork.place).unwrap_or_default()
    }

    pub fn child_names<T>(&self, with: impl FnOnce(&mut ChildNames) -> T) -> T {
        with(self.child_names.lock().get_or_insert_default())
    }

    /// The limits on encoded values that both this node and the task's owner accept.
    #[inline]
    pub fn limits(&self) -> Limits {
        let own = self.shared.limits;
        Limits { bytes: own.bytes.min(self.assignment.max_payload()), depth: own.depth }
    }

    /// Changes the counts that decide whether the attempt parks, and wakes the runner to decide
    /// again.
    fn update(&self, change: impl FnOnce(&mut Control)) {
        let mut control = self.control.lock();
        change(&mut control);
        let waker = if control.parked { None } else { control.waker.take() };
        drop(control);
        waker.into_iter().for_each(Waker::wake);
    }

    /// How often its body has been polled, unless that is computing now. It is 0 without a slot.
    pub fn polls_while_asleep(&self) -> Option<u64> {
        let control = self.control.lock();
        if control.parked || self.assignment.is_slotless() {
            return Some(0);
        }
        (control.waker.is_some() && control.waits.blocking == 0).then_some(control.polls)
    }

    pub fn wake(&self) {
        let waker = self.control.lock().waker.take();
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        let mut control = self.control.lock();
        let (waker, tokens) = (control.waker.take(), control.tokens.parent());
        drop(control);
        if let Some(tokens) = tokens {
            tokens.cancel();
        }
        waker.into_iter().for_each(Waker::wake);
        self.changed.notify_waiters();
    }

    pub fn cancellation_token(&self) -> CancellationToken {
        let token = self.control.lock().tokens.child();
        // `stop` sets its flag before it takes the lock, so it sees this token or we see the flag.
        if self.is_stopped() {
            token.cancel();
        }
        token
    }

    /// As [`is_stopped`](Self::is_stopped), but true only once the tokens are cancelled too. `stop`
    /// may still be on its way to them on another thread.
    pub fn is_cancelled(&self) -> bool {
        if !self.is_stopped() {
            return false;
        }
        let tokens = self.control.lock().tokens.parent();
        if let Some(tokens) = tokens {
            tokens.cancel();
        }
        true
    }

    /// Drops the runner's reference to an attempt that has ended. A context that outlives the body
    /// must see it as cancelled. Usually none does, and then the locks of `stop` are saved.
    pub fn finish(self: Arc<Self>) {
        if Arc::strong_count(&self) > 1 {
            self.stop();
        }
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst)
    }

    /// Waits until `test` holds, and returns false if the attempt is stopped first.
    pub async fn until(&self, mut test: impl FnMut(&Self) -> bool) -> bool {
        let verdict = || if self.is_cancelled() { Some(false) } else { test(self).then_some(true) };
        super::until::until(&self.changed, verdict).await
    }

    pub fn is_standalone(&self) -> bool {
        self.standalone
    }

    /// The attempt whose slot the caller runs in. That may not be `self`, because a local fork
    /// takes its parent's context to whichever slot runs it.
    pub fn slot_holder(self: &Arc<Self>) -> Arc<Self> {
        SLOT_HOLDER.with_borrow(|guest| guest.as_ref().unwrap_or(self).clone())
    }

    /// Calls `poll` with `self` as this thread's [`slot_holder`](Self::slot_holder). `poll` must
    /// not panic.
    pub fn as_slot_holder<T>(self: &Arc<Self>, poll: impl FnOnce() -> T) -> T {
        let outer = SLOT_HOLDER.replace(Some(self.clone()));
        let result = poll();
        SLOT_HOLDER.set(outer);
        result
    }

    pub fn begin_wait(self: &Arc<Self>) -> Wait {
        let holder = self.slot_holder();
        holder.update(|control| control.waits.children += 1);
        Wait(holder)
    }

    pub async fn blocking<R: Send + 'static>(
        self: &Arc<Self>,
        code: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        let (sender, result) = oneshot::channel();
        let slot = Blocking(self.slot_holder());
        slot.0.update(|control| control.waits.blocking += 1);
        let span = tracing::Span::current();
        self.shared.host.blocking(Box::new(move || {
            let result = span.in_scope(|| catch_unwind(AssertUnwindSafe(code)));
            drop(slot);
            let _ = sender.send(result);
        }));
        match result.await {
            Ok(result) => result.unwrap_or_else(|panic| resume_unwind(panic)),
            // The runtime is shutting down, and is about to drop this future too.
            Err(_) => std::future::pending().await,
        }
    }

    /// One chunk of a map's output, unless that is gone.
    pub async fn fetch(&self, chunk: Segment) -> Option<Payload> {
        let (sender, bytes) = oneshot::channel();
        let tag = {
            let mut control = self.control.lock();
            control.fetched += 1;
            let tag = control.fetched;
            control.fetches.insert(tag, sender);
            tag
        };
        self.shared.report(self.run(), Report::Fetch(tag, Box::new(chunk)));
        bytes.await.ok()?
    }

    pub fn deliver_chunk(&self, tag: u64, bytes: Option<Payload>) {
        let waiter = self.control.lock().fetches.remove(&tag);
        waiter.map(|waiter| waiter.send(bytes));
    }

    pub fn feed(&self, feed: Feed) {
        let mut control = self.control.lock();
        control.feeds.push_back(feed);
        let waker = control.feed_waker.take();
        drop(control);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn next_feed(&self) -> Option<Feed> {
        self.control.lock().feeds.pop_front()
    }

    /// Has `waker` woken by the next feed. Returns false if one is there already.
    pub fn await_feed(&self, waker: &Waker) -> bool {
        let mut control = self.control.lock();
        control.feed_waker = Some(waker.clone());
        control.feeds.is_empty()
    }

    /// Keeps only the latest progress, so that a tight loop cannot flood the driver.
    pub fn set_progress(&self, progress: Progress) {
        if self.control.lock().progress.replace(progress).is_none() && !self.standalone {
            self.shared.report(self.run(), Report::Progress(progress));
        }
    }

    pub fn take_progress(&self) -> Option<Progress> {
        self.control.lock().progress.take()
    }

    /// Sends checkpoints one at a time. Returns whether the owner confirmed this one.
    pub async fn save(&self, checkpoint: impl FnOnce() -> Checkpoint) -> bool {
        if self.standalone {
            return !self.is_stopped();
        }
        let mut earlier = 0;
        let my_turn = self.until(|this| {
            let mut control = this.control.lock();
            earlier = control.saved;
            !std::mem::replace(&mut control.saving, true)
        });
        if !my_turn.await {
            return false;
        }
        self.shared.report(self.run(), Report::Checkpoint(Box::new(checkpoint())));
        self.until(|this| this.control.lock().saved > earlier).await
    }

    pub fn confirm_saved(&self) {
        let mut control = self.control.lock();
        (control.saving, control.saved) = (false, control.saved + 1);
        drop(control);
        self.changed.notify_waiters();
    }
}
