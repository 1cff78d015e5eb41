//! Who waits for each of the core's tasks, and what each counts for in the quota.

use super::batches::{Batch, Batches, Gathering, Item};
use crate::state::mailbox::{Delivery, Live, Mail, Mailbox, wake_watchers};
use crate::state::shared::{Command, Likeness, Shared};
use metrics::Histogram;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use tasklane_core::internals::{
    Bug, Core, Failed, Options, Resolution, TICK, Table, TaskKey, Values,
};
use tasklane_core::{Cause, JobProgress, Member, Progress, Started, Stats, TaskId, Time};
use tracing::Span;

/// A turn and its messages cost as much as dozens of tasks. While results come in, and workers have this
/// many tasks more than they have slots, a few more would only wait there. So they wait in the inbox
/// instead, and travel together.
const FLOOD: usize = 256;
const MAY_WAIT: usize = 127;

/// The bytes of a submission. Its parts share them, and the last to end releases them.
pub(super) enum Bytes {
    Own(usize),
    Shared(Arc<usize>),
}

pub(super) struct Waiter {
    pub task: TaskKey,
    pub mailbox: Arc<Mailbox>,
    /// The task's key in the mailbox's `live` slab, and its index in the order of submission.
    pub live: usize,
    pub index: usize,
    pub bytes: Bytes,
    pub submitted: Time,
    /// Open from the submission to the outcome, if a subscriber wants it.
    pub span: Option<Box<Span>>,
}

/// Where the next few of the resolved tasks go.
struct Addressee {
    mailbox: Arc<Mailbox>,
    count: usize,
    /// What is then no longer among its live tasks.
    live: Option<usize>,
}

/// Dropping it ends every task that is left, and marks the node as stopped.
pub(super) struct Waiters {
    pub(super) shared: Arc<Shared>,
    table: Table<Waiter>,
    /// Waiters whose place in `table` was taken. The core reuses a task's index as soon as the task
    /// ends, which is before the driver gets its outcome.
    displaced: BTreeMap<TaskKey, Waiter>,
    /// The tasks that have no waiter yet, since the core has not named them by a key.
    pub(super) batches: Batches,
    pub(super) gathering: Option<Gathering>,
    /// What the last task was like, if others like it may be gathered and the core has had no other input
    /// since. Its options are kept, so that no others get their address.
    pub(super) leader: Option<(Arc<Options>, Likeness)>,
    /// Empty between turns, and kept for their memory.
    resolved: Vec<Delivery>,
    addressees: Vec<Addressee>,
    wakers: Vec<Waker>,
    /// When to wake the callers that no other has.
    relay_due: Time,
    /// The latest time of the next turn, for that and for the tasks that may wait in the inbox.
    pub next_turn: Time,
    /// Changes to the quota that have not been made yet.
    new_parts: usize,
    released_bytes: usize,
    task_seconds: Histogram,
}

/// The keys of the tasks that the core has of a mailbox.
pub(super) fn live_tasks(mailbox: &Mailbox, core: &mut Core) -> Vec<TaskKey> {
    let live: Vec<_> = mailbox.lock().live.values().cloned().collect();
    let mut keys = Vec::new();
    for tasks in live {
        match tasks {
            Live::Task(key) => keys.push(key),
            Live::Items(serials) => keys.extend(core.unbatch(serials)),
        }
    }
    // The last goes first, or a worker would start what follows each attempt that it gives up.
    keys.sort_unstable_by(|a, b| b.cmp(a));
    keys.dedup();
    keys
}

impl Waiters {
    pub fn new(shared: Arc<Shared>, task_seconds: Histogram) -> Self {
        let (table, displaced, batches, resolved, addressees, wakers) = Default::default();
        Self {
            shared,
            table,
            displaced,
            batches,
            gathering: None,
            leader: None,
            resolved,
            addressees,
            wakers,
            relay_due: Time::NEVER,
            next_turn: Time::NEVER,
            new_parts: 0,
            released_bytes: 0,
            task_seconds,
        }
    }

    pub fn leftover(&self) -> Option<&'static str> {
        let is_empty =
            self.table.is_empty() && self.displaced.is_empty() && self.batches.is_empty();
        (!is_empty).then_some("Waiters")
    }

    #[inline]
    pub(super) fn insert(&mut self, waiter: Waiter) {
        if let Some(old) = self.table.insert(waiter.task.index(), waiter) {
            self.displaced.insert(old.task, old);
        }
    }

    #[inline]
    fn is_in_table(&self, task: TaskKey) -> bool {
        self.table.get(task.index()).is_some_and(|waiter| waiter.task == task)
    }

    /// An item that the core names by a key gets a waiter here.
    fn get(&mut self, task: TaskKey) -> &mut Waiter {
        if !self.is_in_table(task) && !self.displaced.contains_key(&task) {
            let (item, submitted, (mailbox, emptied)) =
                self.batches.with(task.serial(), |batch, place| {
                    let item = batch.take(place);
                    (item, batch.submitted, batch.count_out(item, 1))
                });
            let mut mail = mailbox.lock();
            emptied.into_iter().for_each(|key| _ = mail.live.remove(key));
            let live = mail.live.insert(Live::Task(task));
            drop(mail);
            let (index, bytes) = (item.index, Bytes::Own(item.bytes as usize));
            self.insert(Waiter { task, mailbox, live, index, bytes, submitted, span: None });
        }
        let waiter = self.table.get_mut(task.index()).filter(|waiter| waiter.task == task);
        waiter.or_else(|| self.displaced.get_mut(&task)).expect("it has just been found or made")
    }

    /// Adds a waiter for a part that was split off `from`, and returns whether the part is still
    /// wanted. An earlier cancel reached only the parts that existed then.
    pub fn split(&mut self, from: TaskKey, task: TaskKey) -> bool {
        let from = self.get(from);
        let bytes = match &from.bytes {
            Bytes::Own(bytes) => Arc::new(*bytes),
            Bytes::Shared(bytes) => bytes.clone(),
        };
        from.bytes = Bytes::Shared(bytes.clone());
        let (mailbox, index) = (from.mailbox.clone(), from.index);
        let (submitted, span) = (from.submitted, from.span.clone());
        let (live, wanted) = {
            let mut mail = mailbox.lock();
            mail.unresolved += 1;
            (mail.live.insert(Live::Task(task)), !mail.cancelled)
        };
        self.new_parts += 1;
        self.insert(Waiter {
            task,
            mailbox,
            live,
            index,
            bytes: Bytes::Shared(bytes),
            submitted,
            span,
        });
        wanted
    }

    /// Wakes the readers of the mailboxes that `picks` is true of.
    fn wake_readers(&self, mut picks: impl FnMut(&Mail, &Arc<Mailbox>) -> bool) {
        let waiters = self.table.values().chain(self.displaced.values());
        for mailbox in waiters.map(|waiter| &waiter.mailbox).chain(self.batches.mailboxes()) {
            let mut mail = mailbox.lock();
            let waker = if picks(&mail, mailbox) { mail.waker.take() } else { None };
            drop(mail);
            waker.into_iter().for_each(Waker::wake);
        }
    }

    /// Has each `map` look at its window again.
    pub fn wake_maps(&self) {
        self.wake_readers(|mail, _| mail.follows_slots);
    }

    /// Finds out which tasks are awaited. A waker may be left over from a wait that was given up, so
    /// each reader is woken, and one that still waits says so.
    pub fn ask_readers(&self, core: &mut Core, now: Time) {
        let (mut unwanted, mut seen) = (Vec::new(), BTreeSet::new());
        self.wake_readers(|mail, mailbox| {
            if mail.closed && seen.insert(Arc::as_ptr(mailbox)) {
                unwanted.push(mailbox.clone());
            }
            true
        });
        for mailbox in unwanted {
            live_tasks(&mailbox, core)
                .into_iter()
                .rev()
                .for_each(|task| core.await_task(now, task));
        }
    }

    pub fn progress(&mut self, task: TaskKey, progress: Progress) {
        let mut mail = self.get(task).mailbox.lock();
        mail.watch.get_or_insert_default().progress = Some(progress);
        wake_watchers(mail);
    }

    pub fn running(&mut self, task: TaskKey, node: Option<Member>) {
        let mut mail = self.get(task).mailbox.lock();
        let watch = mail.watch.get_or_insert_default();
        watch.progress.take_if(|_| node.is_none());
        watch.node = node;
        wake_watchers(mail);
    }

    pub fn job_progress(&mut self, job: TaskKey, progress: Box<JobProgress>) {
        self.get(job).mailbox.lock().watch.get_or_insert_default().job_progress = Some(progress);
    }

    pub fn serving(&mut self, aggregator: TaskKey, id: TaskId) {
        let mut mail = self.get(aggregator).mailbox.lock();
        mail.watch.get_or_insert_default().serving = Some(id);
        let waker = mail.waker.take();
        drop(mail);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn resolve(&mut self, task: TaskKey, resolution: Resolution, now: Time) {
        let waiter = match self.is_in_table(task) {
            true => self.table.remove(task.index()),
            false => self.displaced.remove(&task),
        };
        let Some(Waiter { mailbox, live, index, bytes, submitted, span, .. }) = waiter else {
            return self.resolve_item(task.serial(), resolution, now);
        };
        self.task_seconds.record(now.since(submitted));
        match (span, &resolution.result) {
            (Some(span), Ok(_)) => _ = span.record("outcome", "ok"),
            (Some(span), Err(failed)) => _ = span.record("outcome", failed.cause.to_string()),
            (None, _) => {}
        }
        self.released_bytes += match bytes {
            Bytes::Own(bytes) => bytes,
            Bytes::Shared(bytes) => Arc::into_inner(bytes).unwrap_or(0),
        };
        self.resolved.push(Delivery { index, resolution });
        self.addressees.push(Addressee { mailbox, count: 1, live: Some(live) });
    }

    fn resolve_item(&mut self, serial: u64, resolution: Resolution, now: Time) {
        self.resolve_in_batch(serial, [(0, resolution)].into_iter(), now, |it, place| *place = it);
    }

    pub fn resolve_items(&mut self, first: u64, values: Values<'_>, now: Time) {
        // The first of their message may have ended, but its batch has not.
        self.resolve_in_batch(first, values, now, |value, empty| {
            empty.result.iter_mut().for_each(|payload| payload.set(value));
        });
    }

    /// Each comes with how far its serial is past `first`, and is written over an empty value.
    #[inline]
    fn resolve_in_batch<T>(
        &mut self,
        first: u64,
        endings: impl Iterator<Item = (usize, T)>,
        now: Time,
        write: impl Fn(T, &mut Resolution),
    ) {
        self.batches.with(first, |batch, start| {
            let (before, mut run) = (self.resolved.len(), None::<(Item, usize)>);
            let mut end_run = |batch: &mut Batch, (item, count)| {
                let (mailbox, live) = batch.count_out(item, count);
                self.addressees.push(Addressee { mailbox, count, live });
            };
            for (place, ending) in endings {
                let item = batch.take(start + place);
                self.released_bytes += item.bytes as usize;
                let empty = || Delivery { index: item.index, resolution: Resolution::of(&[]) };
                self.resolved.extend(std::iter::once_with(empty));
                write(ending, &mut self.resolved.last_mut().expect("it has one").resolution);
                match &mut run {
                    Some((other, count)) if item.has_reader_of(*other) => *count += 1,
                    _ => run.replace((item, 1)).into_iter().for_each(|run| end_run(batch, run)),
                }
            }
            run.into_iter().for_each(|run| end_run(batch, run));
            self.task_seconds.record_many(now.since(batch.submitted), self.resolved.len() - before);
        });
    }

    /// Publishes the counters, and then the results that they count. Returns the quota's congestion
    /// and its bytes.
    pub fn deliver(&mut self, stats: &Stats, now: Time) -> (u64, usize) {
        if Bug::ResultsSwapped.is(self.shared.bug)
            && let [first, second, ..] = &mut self.resolved[..]
        {
            std::mem::swap(&mut first.resolution.result, &mut second.resolution.result);
        }
        let is_flood = !self.resolved.is_empty()
            && stats.in_flight >= self.shared.cluster_slots.load(Relaxed) + FLOOD;
        let results: usize = self.resolved.iter().map(Delivery::size).sum();
        let mut inbox = self.shared.inbox.lock();
        let held = |stats: &Stats| stats.checkpoint_bytes + stats.kept_bytes;
        let charged = results + held(stats);
        inbox.quota.charge_results(results);
        let released = std::mem::take(&mut self.released_bytes) + held(&inbox.stats);
        inbox.quota.charge(std::mem::take(&mut self.new_parts), held(stats));
        inbox.quota.release(0, released);
        inbox.stats = *stats;
        inbox.may_wait = if is_flood { MAY_WAIT } else { 0 };
        let is_overdue = inbox.commands.len() > inbox.may_wait && !inbox.is_driver_woken;
        let starved = (released > charged).then(|| std::mem::take(&mut inbox.starved));
        let quota = (inbox.quota.congestion(), inbox.quota.bytes());
        drop(inbox);
        if let Some(starved) = starved {
            starved.into_iter().for_each(Waker::wake);
        }

        let (unwanted, unwanted_bytes) =
            if self.addressees.is_empty() { (0, 0) } else { self.post() };
        if now >= self.relay_due {
            self.relay_due = Time::NEVER;
            self.shared.relay.finish();
        }
        if !self.wakers.is_empty() && self.shared.relay.begin(&mut self.wakers) {
            self.relay_due = now + TICK;
        }
        let inbox_due = if is_overdue {
            now
        } else if is_flood {
            now + TICK
        } else {
            Time::NEVER
        };
        self.next_turn = self.relay_due.min(inbox_due);
        self.shared.release(unwanted, unwanted_bytes);
        quota
    }

    /// Puts the results in their mailboxes. Returns how many had none to go to, and their bytes.
    fn post(&mut self) -> (usize, usize) {
        let (mut unwanted, mut unwanted_bytes) = (0, 0);
        let (mut resolved, mut addressees) =
            (self.resolved.drain(..), self.addressees.drain(..).peekable());
        while let Some(Addressee { mailbox, mut count, live }) = addressees.next() {
            let mut mail = mailbox.lock();
            live.into_iter().for_each(|key| _ = mail.live.remove(key));
            while let Some(same) = addressees.next_if(|it| Arc::ptr_eq(&it.mailbox, &mailbox)) {
                same.live.into_iter().for_each(|key| _ = mail.live.remove(key));
                count += same.count;
            }
            mail.unresolved -= count;
            mail.has_succeeded = resolved.as_slice()[count - 1].resolution.result.is_ok();
            let deliveries = resolved.by_ref().take(count);
            if mail.closed {
                unwanted += count;
                unwanted_bytes += deliveries.map(|delivery| delivery.size()).sum::<usize>();
            } else {
                mail.deliveries.extend(deliveries);
            }
            self.wakers.extend(mail.waker.take());
            wake_watchers(mail);
        }
        (unwanted, unwanted_bytes)
    }
}

impl Drop for Waiters {
    fn drop(&mut self) {
        let mut inbox = self.shared.inbox.lock();
        inbox.stopped = true;
        let (commands, stats) = (std::mem::take(&mut inbox.commands), inbox.stats);
        let starved = std::mem::take(&mut inbox.starved);
        drop(inbox);
        self.shared.close_slots();
        self.shared.outputs.lock().clear();
        let promoted = std::mem::take(&mut *self.shared.promoted.lock());
        drop(promoted);
        let buffers = std::mem::take(&mut *self.shared.producer_buffers.lock());
        buffers.values().for_each(|buffer| buffer.abandon());
        let now = self.shared.now();
        let live = self.table.values().chain(self.displaced.values()).map(|waiter| waiter.task);
        let left = || Failed::new(Cause::OwnerLeft, Started::Maybe).into();
        for task in live.collect::<Vec<_>>() {
            self.resolve(task, left(), now);
        }
        for serial in self.batches.serials().collect::<Vec<_>>() {
            self.resolve_item(serial, left(), now);
        }
        // If a panic has ended the driver, it may have held some tasks that the core never saw.
        let gathered = self.gathering.take().into_iter().flat_map(Gathering::into_tasks);
        let mut unseen: Vec<_> = gathered.collect();
        for command in commands {
            match command {
                Command::Submit(it) => {
                    unseen.extend(it.tasks.iter().map(|task| (it.mailbox.clone(), task.index)))
                }
                Command::SubmitPlain(it) => unseen.push((it.mailbox, 0)),
                _ => {}
            }
        }
        for (mailbox, index) in unseen {
            let resolution = Failed::new(Cause::Leaving, Started::No).into();
            self.resolved.push(Delivery { index, resolution });
            self.addressees.push(Addressee { mailbox, count: 1, live: None });
        }
        self.deliver(&stats, now);
        self.shared.relay.finish();
        starved.into_iter().for_each(Waker::wake);
        self.shared.view.lock().stopped = true;
        self.shared.view_changed.notify_waiters();
    }
}
