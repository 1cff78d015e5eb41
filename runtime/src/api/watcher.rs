//! Watching a task from beside its handle.

use crate::state::attempt::Wait;
use crate::state::mailbox::{Mail, Mailbox, Origin, cancel};
use futures_util::Stream;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tasklane_core::{Member, Progress, TaskId};

/// Where a task stands, as its owner knows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TaskState {
    /// For its time, its inputs, a permit, resources, a slot or a retry.
    Waiting,
    /// An attempt has started on this node. The owner hears of that within a few milliseconds.
    Running(Member),
    /// It has ended in a value.
    Succeeded,
    /// It has ended in an error, which a cancel is too.
    Failed,
}

/// Watches a task, and can cancel it, while someone else awaits its [`TaskHandle`](crate::TaskHandle).
///
/// It is cheap to clone, and dropping it does not cancel the task. Like a handle, it keeps its node alive.
#[derive(Clone)]
pub struct TaskWatcher {
    pub(super) origin: Origin,
    pub(super) mailbox: Arc<Mailbox>,
}

tasklane_core::opaque_debug!(TaskWatcher);

impl TaskWatcher {
    /// Gives what `look` finds in the mail, or has the caller woken when that changes.
    fn poll<T>(&self, cx: &Context<'_>, look: impl FnOnce(&Mail) -> Option<T>) -> Poll<T> {
        let mut mail = self.mailbox.lock();
        if let Some(found) = look(&mail) {
            return Poll::Ready(found);
        }
        let wakers = &mut mail.watch.get_or_insert_default().wakers;
        if !wakers.iter().any(|waker| waker.will_wake(cx.waker())) {
            wakers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// A parent that waits for news of its child gives up its slot.
    fn begin_wait(&self) -> Option<Wait> {
        let Origin::Within(parent) = &self.origin else { return None };
        Some(parent.attempt.begin_wait())
    }

    /// The [`task_id`](crate::Context::task_id) that its body is shown, or `None` if it was refused
    /// before it got one. This waits only until the node has taken the task.
    pub async fn id(&self) -> Option<TaskId> {
        let look = |mail: &Mail| (mail.id.is_some() || mail.unresolved == 0).then_some(mail.id);
        poll_fn(|cx| self.poll(cx, look)).await
    }

    /// Where it stands now.
    pub fn state(&self) -> TaskState {
        let mail = self.mailbox.lock();
        match mail.watch.as_ref().and_then(|watch| watch.node.clone()) {
            _ if mail.unresolved == 0 && mail.has_succeeded => TaskState::Succeeded,
            _ if mail.unresolved == 0 => TaskState::Failed,
            Some(node) => TaskState::Running(node),
            None => TaskState::Waiting,
        }
    }

    /// The latest that its present attempt has said through
    /// [`Context::progress`](crate::Context::progress).
    pub fn progress(&self) -> Option<Progress> {
        self.mailbox.lock().progress()
    }

    /// Its progress whenever that has changed, until the task ends.
    pub fn progress_updates(&self) -> ProgressUpdates {
        ProgressUpdates { watcher: self.clone(), last: None, wait: None }
    }

    /// Waits until it has ended.
    pub async fn ended(&self) {
        let _wait = self.begin_wait();
        poll_fn(|cx| self.poll(cx, |mail| (mail.unresolved == 0).then_some(()))).await;
    }

    /// As [`TaskHandle::cancel`](crate::TaskHandle::cancel).
    pub fn cancel(&self) {
        cancel(&self.mailbox, self.origin.shared());
    }
}

/// A task's progress as it changes. A slow reader gets only the latest. When an attempt fails and its
/// task goes on, the next item has nothing done. The stream ends with the task.
#[must_use = "a stream does nothing unless it is polled"]
pub struct ProgressUpdates {
    watcher: TaskWatcher,
    last: Option<Progress>,
    wait: Option<Wait>,
}

tasklane_core::opaque_debug!(ProgressUpdates);

impl Stream for ProgressUpdates {
    type Item = Progress;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Progress>> {
        let last = self.last;
        let polled = self.watcher.poll(cx, |mail| {
            let reset = last.filter(|_| mail.unresolved > 0).map(|it| Progress::new(0, it.total()));
            let changed = mail.progress().or(reset).filter(|now| Some(*now) != last);
            (changed.is_some() || mail.unresolved == 0).then_some(changed)
        });
        match polled {
            Poll::Ready(progress) => (self.last, self.wait) = (progress.or(last), None),
            Poll::Pending if self.wait.is_none() => self.wait = self.watcher.begin_wait(),
            Poll::Pending => {}
        }
        polled
    }
}
