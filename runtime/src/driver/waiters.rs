//! Who waits for each of the core's tasks, and what each counts for in the quota.

use crate::state::mailbox::{Delivery, Encoded, Mail, Mailbox, wake_watchers};
use crate::state::shared::{Command, Shared};
use crate::state::trace;
use metrics::Histogram;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use tasklane_core::internals::{
    Bug, Core, Description, Failed, Resolution, Submission, Table, TaskKey,
};
use tasklane_core::{Cause, JobProgress, Member, Progress, Started, Stats, TaskId, Time};
use tracing::{Span, field::Empty};

/// The bytes of a submission. Its parts share them, and the last to end releases them.
enum Bytes {
    Own(usize),
    Shared(Arc<usize>),
}

struct Waiter {
    task: TaskKey,
    mailbox: Arc<Mailbox>,
    /// The task's key in the mailbox's `live` slab, and its index in the order of submission.
    live: usize,
    index: usize,
    bytes: Bytes,
    submitted: Time,
    /// Open from the submission to the outcome, if a subscriber wants it.
    span: Option<Box<Span>>,
}

/// Dropping it ends every task that is left, and marks the node as stopped.
pub(super) struct Waiters {
    shared: Arc<Shared>,
    table: Table<Waiter>,
    /// Waiters whose place in `table` was taken. The core reuses a task's index as soon as the task
    /// ends, which is before the driver gets its outcome.
    displaced: BTreeMap<TaskKey, Waiter>,
    /// Empty between calls, and kept for its memory.
    admitted: Vec<(usize, Bytes, TaskKey, Option<Box<Span>>)>,
    resolved: Vec<(Arc<Mailbox>, usize, Delivery)>,
    /// Changes to the quota that have not been made yet.
    new_parts: usize,
    released_bytes: usize,
    task_seconds: Histogram,
}

impl Waiters {
    pub fn new(shared: Arc<Shared>, task_seconds: Histogram) -> Self {
        let (table, displaced, admitted, resolved) = Default::default();
        Self {
            shared,
            table,
            displaced,
            admitted,
            resolved,
            new_parts: 0,
            released_bytes: 0,
            task_seconds,
        }
    }

    pub fn leftover(&self) -> Option<&'static str> {
        (!self.table.is_empty() || !self.displaced.is_empty()).then_some("Waiters")
    }

    fn insert(&mut self, waiter: Waiter) {
        if let Some(old) = self.table.insert(waiter.task.index(), waiter) {
            self.displaced.insert(old.task, old);
        }
    }

    fn get(&mut self, task: TaskKey) -> &mut Waiter {
        let waiter = self.table.get_mut(task.index()).filter(|waiter| waiter.task == task);
        waiter.or_else(|| self.displaced.get_mut(&task)).expect("every task has a waiter")
    }

    pub fn submit(
        &mut self,
        core: &mut Core,
        now: Time,
        (mailbox, parent): (&Arc<Mailbox>, &Span),
        template: &Submission,
        tasks: Vec<Encoded>,
    ) {
        // The core asks users' policies, so no lock is held meanwhile.
        self.admitted.extend(tasks.into_iter().map(
            |Encoded { index, payload, branch, mut links, description }| {
                let mut submission = template.for_task(payload, branch);
                submission.edges = links.as_mut().map(|it| Box::new(std::mem::take(&mut it.edges)));
                let bytes = Bytes::Own(
                    submission.size() + description.as_ref().map_or(0, Description::size),
                );
                let (node, name) = (&self.shared.me, template.kind.name);
                let span = tracing::info_span!(
                    parent: parent, "task", task = %core.next_id(), name, %node, outcome = Empty
                );
                let span = (!span.is_disabled()).then(|| Box::new(span));
                let trace = span.as_deref().and_then(trace::context_of);
                (index, bytes, core.submit_with(now, submission, description, trace), span)
            },
        ));
        // Its reader may have begun to wait, or have let go, before the congestion began.
        if self.shared.is_congested() && mailbox.lock().is_read_at_once() {
            self.admitted.iter().for_each(|(_, _, task, _)| core.await_task(now, *task));
        }
        let (mut admitted, mut mail) = (std::mem::take(&mut self.admitted), mailbox.lock());
        for (index, bytes, task, span) in admitted.drain(..) {
            let live = mail.live.insert(task);
            mail.id.get_or_insert_with(|| core.shown_id(task));
            let mailbox = mailbox.clone();
            self.insert(Waiter { task, mailbox, live, index, bytes, submitted: now, span });
        }
        self.admitted = admitted;
        wake_watchers(mail);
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
            (mail.live.insert(task), !mail.cancelled)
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
    fn wake_readers(&self, mut picks: impl FnMut(&Mail, TaskKey) -> bool) {
        for waiter in self.table.values().chain(self.displaced.values()) {
            let mut mail = waiter.mailbox.lock();
            let waker = if picks(&mail, waiter.task) { mail.waker.take() } else { None };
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
        let mut unwanted = Vec::new();
        self.wake_readers(|mail, task| {
            unwanted.extend(mail.closed.then_some(task));
            true
        });
        unwanted.into_iter().for_each(|task| core.await_task(now, task));
    }

    pub fn progress(&mut self, task: TaskKey, progress: Progress) {
        let mut mail = self.get(task).mailbox.lock();
        mail.progress = Some(progress);
        wake_watchers(mail);
    }

    pub fn running(&mut self, task: TaskKey, node: Option<Member>) {
        let mut mail = self.get(task).mailbox.lock();
        mail.progress.take_if(|_| node.is_none());
        mail.watch.get_or_insert_default().node = node;
        wake_watchers(mail);
    }

    pub fn job_progress(&mut self, job: TaskKey, progress: Box<JobProgress>) {
        self.get(job).mailbox.lock().job_progress = Some(progress);
    }

    pub fn serving(&mut self, aggregator: TaskKey, id: TaskId) {
        let mut mail = self.get(aggregator).mailbox.lock();
        mail.serving = Some(id);
        let waker = mail.waker.take();
        drop(mail);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn resolve(&mut self, task: TaskKey, resolution: Resolution, now: Time) {
        let waiter = self.displaced.remove(&task).or_else(|| self.table.remove(task.index()));
        let Waiter { mailbox, live, index, bytes, submitted, span, .. } =
            waiter.expect("every task has a waiter");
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
        self.resolved.push((mailbox, live, Delivery { index, resolution }));
    }

    /// Publishes the counters, and then the results that they count. Returns the quota's congestion
    /// and its bytes.
    pub fn deliver(&mut self, stats: Stats) -> (u64, usize) {
        if Bug::ResultsSwapped.is(self.shared.bug)
            && let [(.., first), (.., second), ..] = &mut self.resolved[..]
        {
            std::mem::swap(&mut first.resolution.result, &mut second.resolution.result);
        }
        let results: usize = self.resolved.iter().map(|(_, _, delivery)| delivery.size()).sum();
        let mut inbox = self.shared.inbox.lock();
        let held = |stats: &Stats| stats.checkpoint_bytes + stats.kept_bytes;
        let charged = results + held(&stats);
        inbox.quota.charge_results(results);
        let released = std::mem::take(&mut self.released_bytes) + held(&inbox.stats);
        inbox.quota.charge(std::mem::take(&mut self.new_parts), held(&stats));
        inbox.quota.release(0, released);
        inbox.stats = stats;
        let starved = if released > charged { std::mem::take(&mut inbox.starved) } else { vec![] };
        let quota = (inbox.quota.congestion(), inbox.quota.bytes());
        drop(inbox);
        starved.into_iter().for_each(Waker::wake);

        let (mut unwanted, mut unwanted_bytes) = (0, 0);
        let mut resolved = self.resolved.drain(..).peekable();
        while let Some(mailbox) = resolved.peek().map(|(mailbox, ..)| mailbox.clone()) {
            let mut mail = mailbox.lock();
            while let Some((_, live, delivery)) =
                resolved.next_if(|it| Arc::ptr_eq(&it.0, &mailbox))
            {
                mail.live.try_remove(live);
                mail.unresolved -= 1;
                mail.has_succeeded = delivery.resolution.result.is_ok();
                if mail.closed {
                    (unwanted, unwanted_bytes) = (unwanted + 1, unwanted_bytes + delivery.size());
                } else {
                    mail.deliveries.push_back(delivery);
                }
            }
            let waker = mail.waker.take();
            wake_watchers(mail);
            waker.into_iter().for_each(Waker::wake);
        }
        self.shared.release(unwanted, unwanted_bytes);
        quota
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
        for task in live.collect::<Vec<_>>() {
            self.resolve(task, Failed::new(Cause::OwnerLeft, Started::Maybe).into(), now);
        }
        for command in commands {
            let Command::Submit { mailbox, tasks, .. } = command else { continue };
            self.resolved.extend(tasks.into_iter().map(|Encoded { index, .. }| {
                let resolution = Failed::new(Cause::Leaving, Started::No).into();
                (mailbox.clone(), usize::MAX, Delivery { index, resolution })
            }));
        }
        self.deliver(stats);
        starved.into_iter().for_each(Waker::wake);
        self.shared.view.lock().stopped = true;
        self.shared.view_changed.notify_waiters();
    }
}
