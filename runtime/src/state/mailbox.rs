//! The way of results from the driver to a handle or a stream.

use super::attempt::{Attempt, Wait};
use super::few::{FewQueue, FewSlab};
use super::references::{Links, digesting};
use super::shared::{Command, Inbox, KeepAlive, Plain, Shared, Submitted, likeness};
use crate::codec;
use crate::sync::{Mutex, MutexGuard};
use serde::Serialize;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use tasklane_core::internals::{Admission, Description, Options, Submitter};
use tasklane_core::internals::{Failed, Kind, Payload, Resolution, Spread, Submission, TaskKey};
use tasklane_core::{Cause, JobProgress, Member, Progress, Started, TaskId};
use tracing::Span;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// A result, with its task's place in the order of submission.
pub(crate) struct Delivery {
    pub index: usize,
    pub resolution: Resolution,
}

impl Delivery {
    /// What it counts for in the quota until it is read.
    #[inline]
    pub fn size(&self) -> usize {
        let Resolution { result, part, .. } = &self.resolution;
        let partitions: usize = part.iter().flat_map(|part| &part.results).map(|it| it.len()).sum();
        partitions + result.as_ref().map_or_else(|failed| failed.error.len(), |value| value.len())
    }
}

pub(crate) type Mailbox = Mutex<Mail>;

/// Tasks as the core knows them.
#[derive(Clone)]
pub(crate) enum Live {
    Task(TaskKey),
    /// The serials of some items of one batch, of which some may have ended.
    Items(Range<u64>),
}

#[derive(Default)]
pub(crate) struct Mail {
    pub deliveries: FewQueue<Delivery>,
    /// The tasks that the core has, so that they can be cancelled.
    pub live: FewSlab<Live>,
    /// Those, and the ones still in the inbox.
    pub unresolved: usize,
    /// The id of its first task, and how its last has ended.
    pub id: Option<TaskId>,
    pub has_succeeded: bool,
    pub watch: Option<Box<Watch>>,
    pub waker: Option<Waker>,
    /// Nobody will read any more.
    pub closed: bool,
    pub cancelled: bool,
    /// The round of congestion in which the driver was told that all its tasks are awaited.
    awaited_in: u64,
    /// It is a `map`'s, whose window grows with the slots in view.
    pub follows_slots: bool,
}

/// What a quick task that nobody watches does not need. Two threads pass the rest back and forth, so
/// that is kept small.
#[derive(Default)]
pub(crate) struct Watch {
    pub progress: Option<Progress>,
    pub job_progress: Option<Box<JobProgress>>,
    /// The id of its aggregator, once that takes records.
    pub serving: Option<TaskId>,
    /// Where its task runs.
    pub node: Option<Member>,
    pub wakers: Vec<Waker>,
}

/// Lets go of the mail, which has changed, and wakes its watchers.
#[inline]
pub(crate) fn wake_watchers(mut mail: MutexGuard<'_, Mail>) {
    if let Some(wakers) = mail.watch.as_mut().map(|watch| std::mem::take(&mut watch.wakers)) {
        drop(mail);
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// Cancels what is unresolved of a mailbox.
pub(crate) fn cancel(mailbox: &Arc<Mailbox>, shared: &Shared) {
    let mut mail = mailbox.lock();
    if mail.unresolved > 0 && !std::mem::replace(&mut mail.cancelled, true) {
        drop(mail);
        shared.command(Command::Cancel(mailbox.clone()));
    }
}

impl Mail {
    /// Returns whether the driver has yet to be told that its tasks are awaited.
    fn must_await(&mut self, shared: &Shared) -> bool {
        let round = shared.congestion();
        round > 0 && self.unresolved > 0 && std::mem::replace(&mut self.awaited_in, round) != round
    }

    pub fn progress(&self) -> Option<Progress> {
        self.watch.as_ref()?.progress
    }

    pub fn is_read_at_once(&self) -> bool {
        self.closed || self.waker.is_some()
    }
}

/// Who submits: a user, who keeps the node alive, or an attempt, which may wait without its slot.
#[derive(Clone)]
pub(crate) enum Origin {
    Outside(Arc<KeepAlive>),
    Within(Arc<Within>),
}

/// A task or a fork, as the parent of what it submits.
pub(crate) struct Within {
    pub attempt: Arc<Attempt>,
    pub id: TaskId,
    pub reruns: Vec<u32>,
}

/// An encoded task on its way to the driver.
pub(crate) struct Encoded {
    /// Its place in its mailbox's order.
    pub index: usize,
    pub payload: Payload,
    /// As [`Parent::branch`](tasklane_core::internals::Parent::branch).
    pub branch: Option<u64>,
    pub links: Option<Box<Links>>,
    pub description: Option<Description>,
}

impl Encoded {
    #[inline(always)]
    pub fn blank(index: usize) -> Self {
        Self { index, payload: Payload::EMPTY, branch: None, links: None, description: None }
    }

    /// What it counts for in the quota, beside its template.
    #[inline]
    fn size(&self) -> usize {
        self.payload.len() + self.description.as_ref().map_or(0, Description::size)
    }
}

impl Origin {
    pub fn keep_alive(&self) -> Option<Arc<KeepAlive>> {
        if let Self::Outside(keep_alive) = self { Some(keep_alive.clone()) } else { None }
    }

    /// A hash of what a task submits, from which the child's id follows. Others need none.
    #[inline]
    pub fn digest(&self, value: &impl Serialize) -> u64 {
        match self {
            Self::Outside(_) => 0,
            // What cannot be hashed cannot be encoded either, and is refused for that.
            Self::Within(_) => {
                digesting(|| codec::digest(value, self.shared().limits.depth)).unwrap_or_default()
            }
        }
    }

    pub fn shared(&self) -> &Arc<Shared> {
        match self {
            Self::Outside(keep_alive) => &keep_alive.0,
            Self::Within(parent) => &parent.attempt.shared,
        }
    }
}

/// A task that an attempt has submitted.
struct Child {
    digest: u64,
    branch: u64,
    is_read: bool,
}

/// The reading end of a mailbox. Dropping it cancels what is unresolved.
pub(crate) struct Receiver {
    pub origin: Origin,
    pub mailbox: Arc<Mailbox>,
    /// Taken from the mailbox, or refused before they got there.
    buffer: FewQueue<Delivery>,
    /// The attempt in `origin` waits for us.
    awaited: Option<Wait>,
    /// The children that a checkpoint would not cover yet, by index.
    open: BTreeMap<usize, Child>,
    /// False once the mailbox is known to be empty, with nothing to come.
    may_have_mail: bool,
    pub detached: bool,
}

impl Receiver {
    /// For the tasks of a `map`.
    pub fn new(origin: Origin) -> Self {
        Self::expecting(origin, 0)
    }

    /// For one task, which is to be submitted or [refused](Self::refuse_only).
    #[inline(always)]
    pub fn of_one(origin: Origin) -> Self {
        Self::expecting(origin, 1)
    }

    #[inline(always)]
    fn expecting(origin: Origin, unresolved: usize) -> Self {
        let mailbox = Arc::new(Mutex::new(Mail { unresolved, ..Mail::default() }));
        let (buffer, open) = (FewQueue::default(), BTreeMap::new());
        Self { origin, mailbox, buffer, open, awaited: None, may_have_mail: true, detached: false }
    }

    pub fn shared(&self) -> &Shared {
        self.origin.shared()
    }

    /// Gives the child with this index its branch, which follows from its submission and from a
    /// digest of its payload. A task that no task submits has none.
    #[inline]
    pub fn name(&mut self, index: usize, template: &Submission, digest: u64) -> Option<u64> {
        let Origin::Within(parent) = &self.origin else { return None };
        // An aggregator's successor goes on with other records, so its children are other work.
        if parent.attempt.assignment.is_aggregator() {
            return None;
        }
        let spread = match &template.spread {
            Spread::Keys(keys) => keys.digest(),
            Spread::Broadcast => 1,
            Spread::One | Spread::Job(_) | Spread::Aggregator { .. } => 0,
        };
        let parts = [parent.id.branch(), spread, digest].map(u64::to_le_bytes);
        let digest =
            xxh3_64_with_seed(parts.as_flattened(), xxh3_64(template.kind.name.as_bytes()));
        let branch = parent.attempt.child_names(|names| names.next(digest))?;
        self.open.insert(index, Child { digest, branch, is_read: false });
        Some(branch)
    }

    /// A child has finished when its last part has been read, and the children before it have too:
    /// a parent may checkpoint only how far it has got without a gap, and submit the rest again.
    /// Equal children are not told apart by their place, so each of those finishes by itself.
    fn note_read(&mut self, delivery: &Delivery) {
        let is_last = delivery.resolution.part.is_none() || {
            let mail = self.mailbox.lock();
            self.buffer.is_empty() && mail.deliveries.is_empty() && mail.unresolved == 0
        };
        let (Origin::Within(parent), true) = (&self.origin, is_last) else { return };
        let Entry::Occupied(mut child) = self.open.entry(delivery.index) else { return };
        child.get_mut().is_read = true;
        parent.attempt.child_names(|names| {
            if names.has_equals(child.get().digest) {
                names.finish(child.remove().branch);
            }
        });
        while let Some(first) = self.open.first_entry().filter(|it| it.get().is_read) {
            parent.attempt.child_names(|names| names.finish(first.remove().branch));
        }
    }

    /// The branch of its first task, if that is a child.
    pub fn branch(&self) -> Option<u64> {
        self.open.get(&0).map(|child| child.branch)
    }

    /// Why its first task never reached the driver, if it did not.
    pub fn refusal(&self) -> Option<Cause> {
        Some(self.buffer.front()?.resolution.result.as_ref().err()?.cause.clone())
    }

    pub fn refuse(&mut self, kind: &'static Kind, index: usize, cause: Cause) {
        self.shared().note_refusal(kind, &cause);
        let resolution = Failed::new(cause, Started::No).into();
        self.buffer.push_back(Delivery { index, resolution });
    }

    /// Submits its only task, or refuses it if the quota has no room.
    pub fn submit(&mut self, template: Submission, task: Encoded) {
        let (kind, bytes) = (template.kind, template.size() + task.size());
        let (mailbox, span) = (self.mailbox.clone(), Span::current());
        let submitted = Box::new(Submitted { mailbox, template, tasks: vec![task], span });
        self.submit_as(kind, bytes, |_| (Command::Submit(submitted), false));
    }

    /// The same at less cost, for a task that is no child and has nothing but its payload.
    #[inline]
    pub fn submit_plain(&mut self, kind: &'static Kind, options: &Arc<Options>, payload: Payload) {
        let (mailbox, span) = (self.mailbox.clone(), Span::current());
        let span = (!span.is_none()).then(|| Box::new(span));
        self.submit_as(kind, payload.len(), |inbox| {
            let like = likeness(kind, options);
            let is_like_last = std::mem::replace(&mut inbox.last_like, like) == like;
            let follows =
                is_like_last && matches!(inbox.commands.back(), Some(Command::SubmitPlain(_)));
            let like = (!follows).then(|| (kind, options.clone()));
            (Command::SubmitPlain(Plain { mailbox, like, payload, span }), is_like_last)
        });
    }

    /// `command` also says whether the task is plain, and like the last that was.
    #[inline(always)]
    fn submit_as(
        &mut self,
        kind: &'static Kind,
        bytes: usize,
        command: impl FnOnce(&mut Inbox) -> (Command, bool),
    ) {
        let shared = self.origin.shared();
        let mut inbox = shared.inbox.lock();
        let cause = match (!inbox.stopped).then(|| inbox.quota.admit(bytes, Submitter::Single)) {
            Some(Admission::Admitted) => {
                let (command, is_like_last) = command(&mut inbox);
                inbox.commands.push_back(command);
                let wakes = inbox.must_wake(is_like_last);
                drop(inbox);
                if wakes {
                    shared.driver.wake();
                }
                return;
            }
            Some(Admission::Refused(limit)) => Cause::LimitReached(limit),
            Some(Admission::Wait) => unreachable!("only a map waits"),
            None => Cause::Leaving,
        };
        drop(inbox);
        self.refuse_only(kind, cause);
    }

    /// Refuses its only task.
    pub fn refuse_only(&mut self, kind: &'static Kind, cause: Cause) {
        self.mailbox.lock().unresolved = 0;
        self.refuse(kind, 0, cause);
    }

    /// Submits the tasks of a `map` as far as the quota allows. Those that may fit later are left, and
    /// `waker` is woken when they might. All others are refused.
    pub fn submit_many(&mut self, template: &Submission, tasks: &mut Vec<Encoded>, waker: &Waker) {
        while !tasks.is_empty() {
            let span = Span::current();
            let shared = self.origin.shared();
            let mut inbox = shared.inbox.lock();
            let mut mail = self.mailbox.lock();
            let open = mail.unresolved + mail.deliveries.len();
            let (mut admitted, mut admission) = (0, Admission::Admitted);
            while !inbox.stopped && admitted < tasks.len() && admission == Admission::Admitted {
                let submitter = match &self.origin {
                    Origin::Outside(_) => Submitter::Map,
                    Origin::Within(_) => Submitter::NestedMap { open: open + admitted },
                };
                let bytes = template.size() + tasks[admitted].size();
                admission = inbox.quota.admit(bytes, submitter);
                admitted += usize::from(admission == Admission::Admitted);
            }
            mail.unresolved += admitted;
            self.may_have_mail = true;
            if admitted > 0 {
                mail.awaited_in = 0;
            }
            drop(mail);
            let refusal = match admission {
                Admission::Refused(limit) => Some(Cause::LimitReached(limit)),
                Admission::Admitted | Admission::Wait => inbox.stopped.then_some(Cause::Leaving),
            };
            let rest = tasks.split_off(admitted);
            let accepted = std::mem::replace(tasks, rest);
            if admitted > 0 {
                let (mailbox, template) = (self.mailbox.clone(), template.clone());
                let submitted = Submitted { mailbox, template, tasks: accepted, span };
                inbox.commands.push_back(Command::Submit(Box::new(submitted)));
            }
            if admission == Admission::Wait && !inbox.starved.iter().any(|it| it.will_wake(waker)) {
                inbox.starved.push(waker.clone());
            }
            let wakes = admitted > 0 && inbox.must_wake(open > 0);
            drop(inbox);
            if wakes {
                shared.driver.wake();
            }
            let Some(cause) = refusal else { return };
            self.refuse(template.kind, tasks.remove(0).index, cause);
        }
    }

    /// Has its reader woken when a node joins.
    pub fn follow_slots(&self) {
        self.mailbox.lock().follows_slots = true;
    }

    pub fn has_buffered(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// Ready when the buffer has a result, or all that were submitted have been read.
    #[inline]
    pub fn poll_ready(&mut self, cx: &Context<'_>) -> Poll<()> {
        if self.buffer.is_empty() { self.poll_mail(cx) } else { Poll::Ready(()) }
    }

    /// The next result, or `None` if all that were submitted have been read.
    #[inline]
    pub fn poll_next(&mut self, cx: &Context<'_>) -> Poll<Option<Delivery>> {
        self.poll_ready(cx).map(|()| self.pop())
    }

    #[inline]
    pub fn front(&self) -> Option<&Delivery> {
        self.buffer.front()
    }

    /// The next result in the buffer, if it is a value that no parent keeps track of.
    #[inline(always)]
    pub fn plain_value(&self) -> Option<&[u8]> {
        match &self.front().filter(|_| self.open.is_empty())?.resolution {
            Resolution { result: Ok(value), part: None, .. } => Some(value),
            Resolution { .. } => None,
        }
    }

    /// As [`pop`](Self::pop), where there is a [`plain_value`](Self::plain_value).
    #[inline(always)]
    pub fn drop_plain_value(&mut self) {
        self.buffer.drop_front();
    }

    pub fn pop(&mut self) -> Option<Delivery> {
        let delivery = self.buffer.pop_front();
        if let Some(delivery) = delivery.as_ref().filter(|_| !self.open.is_empty()) {
            self.note_read(delivery);
        }
        delivery
    }

    /// Fills the empty buffer with what has come, unless nothing has and something will.
    fn poll_mail(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.shared().relay.pass_on();
        let mut mail = self.mailbox.lock();
        if mail.deliveries.is_empty() && mail.unresolved > 0 {
            #[cfg(test)]
            if crate::sync::controlled::planted::LATE_WAKER.get() {
                drop(mail);
                mail = self.mailbox.lock();
            }
            mail.waker = Some(cx.waker().clone());
            let must_await = mail.must_await(self.shared());
            drop(mail);
            if must_await {
                self.shared().command(Command::Await(self.mailbox.clone()));
            }
            self.set_awaited(true);
            return Poll::Pending;
        }
        std::mem::swap(&mut self.buffer, &mut mail.deliveries);
        self.may_have_mail = mail.unresolved > 0;
        drop(mail);
        self.shared().release(self.buffer.len(), self.buffer.iter().map(Delivery::size).sum());
        self.set_awaited(false);
        Poll::Ready(())
    }

    fn set_awaited(&mut self, awaited: bool) {
        match &self.origin {
            Origin::Within(parent) if awaited => {
                _ = self.awaited.get_or_insert_with(|| parent.attempt.begin_wait())
            }
            Origin::Within(_) | Origin::Outside(_) => self.awaited = None,
        }
    }

    pub fn progress(&self) -> Option<Progress> {
        self.mailbox.lock().progress()
    }

    pub fn job_progress(&self) -> JobProgress {
        let mail = self.mailbox.lock();
        mail.watch.as_ref().and_then(|it| it.job_progress.as_deref().copied()).unwrap_or_default()
    }

    pub fn poll_serving(&mut self, cx: &Context<'_>) -> Option<TaskId> {
        let mut mail = self.mailbox.lock();
        mail.waker = Some(cx.waker().clone());
        let serving = mail.watch.as_ref().and_then(|watch| watch.serving);
        drop(mail);
        serving.inspect(|_| self.set_awaited(false))
    }

    pub fn close(&self) {
        self.shared().command(Command::Close(self.mailbox.clone()));
    }

    pub fn cancel(&self) {
        cancel(&self.mailbox, self.shared());
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if self.may_have_mail && !self.detached {
            self.cancel();
        }
        if let (Origin::Within(parent), false) = (&self.origin, self.open.is_empty()) {
            parent.attempt.child_names(|names| {
                // A retry is likely to submit again what was called off.
                for child in self.open.values() {
                    if self.detached || names.has_equals(child.digest) {
                        names.finish(child.branch);
                    }
                }
            });
        }
        if !self.may_have_mail {
            return;
        }
        let mut mail = self.mailbox.lock();
        mail.closed = true;
        let unread = std::mem::take(&mut mail.deliveries);
        let must_await = self.detached && mail.must_await(self.shared());
        drop(mail);
        if must_await {
            self.shared().command(Command::Await(self.mailbox.clone()));
        }
        self.shared().release(unread.len(), unread.iter().map(Delivery::size).sum());
    }
}
