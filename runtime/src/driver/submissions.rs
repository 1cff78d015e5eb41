//! Gives callers' tasks to the core: one by one, or as a batch while they are alike.

use super::batches::Gathering;
use super::waiters::{Bytes, Waiter, Waiters};
use crate::state::mailbox::{Encoded, Live, Mailbox, wake_watchers};
use crate::state::shared::{Like, Likeness, Plain, Submitted, likeness};
use crate::state::trace;
use std::borrow::Cow;
use std::sync::Arc;
use tasklane_core::internals::{Core, Description, MAX_ITEM, Payload, Submission};
use tasklane_core::{TaskId, Time};
use tracing::{Span, field::Empty};

/// How many tasks that were submitted one by one a batch has room for at first.
const USUAL_RUN: usize = 128;

impl Waiters {
    /// [`end_batch`](Self::end_batch) must follow, before the core gets any other input.
    pub fn submit(&mut self, core: &mut Core, now: Time, submitted: Submitted) {
        let Submitted { mailbox, template, mut tasks, span } = submitted;
        let like = likeness(template.kind, &template.options);
        let (takes_batch, count) = (core.takes_batch(&template), tasks.len());
        for task in &mut tasks {
            let is_plain = task.links.is_none() && task.description.is_none();
            if takes_batch && is_plain && self.may_gather(like, &task.payload) {
                let gathering = self.gathering.get_or_insert_with(|| {
                    Gathering::new(
                        (template.kind, template.options.clone()),
                        count,
                        task.payload.len(),
                    )
                });
                gathering.add(Cow::Borrowed(&mailbox), task.index, &task.payload);
                self.submit_if_full(core, now);
            } else {
                self.end_batch(core, now);
                let is_traced = self.submit_one(core, now, (&mailbox, &span), &template, task);
                self.leader = (takes_batch && !is_traced).then(|| (template.options.clone(), like));
            }
        }
    }

    /// The same for one task. `last` is what the one before it was like.
    #[inline]
    pub fn submit_plain(
        &mut self,
        core: &mut Core,
        now: Time,
        plain: Plain,
        last: &mut Option<Like>,
    ) {
        let Plain { mailbox, like, payload, span } = plain;
        like.into_iter().for_each(|like| *last = Some(like));
        let &(kind, ref options) = last.as_ref().expect("the first of a run says what it is like");
        if self.may_gather(likeness(kind, options), &payload) {
            let gathering = self.gathering.get_or_insert_with(|| {
                Gathering::new((kind, options.clone()), USUAL_RUN, payload.len())
            });
            gathering.add(Cow::Owned(mailbox), 0, &payload);
            return self.submit_if_full(core, now);
        }
        self.end_batch(core, now);
        let (like, template) =
            (likeness(kind, options), Submission::new(kind, Payload::EMPTY, options.clone()));
        let mut task = Encoded { payload, ..Encoded::blank(0) };
        let parent = span.map_or_else(Span::none, |span| *span);
        let is_traced = self.submit_one(core, now, (&mailbox, &parent), &template, &mut task);
        self.leader =
            (!is_traced && core.takes_batch(&template)).then_some((template.options, like));
    }

    /// The first of a run of tasks goes by itself, and shows whether a subscriber wants its span.
    #[inline]
    fn may_gather(&self, like: Likeness, payload: &[u8]) -> bool {
        payload.len() <= MAX_ITEM && self.leader.as_ref().is_some_and(|leader| leader.1 == like)
    }

    #[inline]
    fn submit_if_full(&mut self, core: &mut Core, now: Time) {
        if self.gathering.as_ref().is_some_and(Gathering::is_full) {
            self.end_batch(core, now);
        }
    }

    /// Returns whether the task has a span.
    fn submit_one(
        &mut self,
        core: &mut Core,
        now: Time,
        (mailbox, parent): (&Arc<Mailbox>, &Span),
        template: &Submission,
        Encoded { index, payload, branch, links, description }: &mut Encoded,
    ) -> bool {
        let mut submission = template.for_task(std::mem::take(payload), *branch);
        submission.edges = links.as_mut().map(|it| Box::new(std::mem::take(&mut it.edges)));
        let bytes = submission.size() + description.as_ref().map_or(0, Description::size);
        let (node, name) = (&self.shared.me, template.kind.name);
        let span = tracing::info_span!(
            parent: parent, "task", task = %core.next_id(), name, %node, outcome = Empty
        );
        let span = (!span.is_disabled()).then(|| Box::new(span));
        let (trace, is_traced) = (span.as_deref().and_then(trace::context_of), span.is_some());
        // The core asks users' policies, so no lock is held meanwhile.
        let task = core.submit_with(now, submission, description.take(), trace);
        // Its reader may have begun to wait, or have let go, before the congestion began.
        if self.shared.is_congested() && mailbox.lock().is_read_at_once() {
            core.await_task(now, task);
        }
        let live = note_live(mailbox, Live::Task(task), || core.shown_id(task));
        let (mailbox, index, bytes) = (mailbox.clone(), *index, Bytes::Own(bytes));
        self.insert(Waiter { task, mailbox, live, index, bytes, submitted: now, span });
        is_traced
    }

    /// Gives the core the tasks that have been gathered, and has the next begin a new run.
    pub fn end_batch(&mut self, core: &mut Core, now: Time) {
        self.leader = None;
        let Some(gathering) = self.gathering.take() else { return };
        let before = core.next_id();
        self.batches.add(
            gathering,
            now,
            |like, payloads| core.submit_batch(now, like, payloads),
            |mailbox, serials| {
                let id = before.with_serial(serials.start);
                note_live(mailbox, Live::Items(serials), || id)
            },
        );
    }
}

/// Tells a mailbox that the core has some of its tasks, and returns their key there.
#[inline]
fn note_live(mailbox: &Mailbox, tasks: Live, id: impl FnOnce() -> TaskId) -> usize {
    let mut mail = mailbox.lock();
    let live = mail.live.insert(tasks);
    mail.id.get_or_insert_with(id);
    wake_watchers(mail);
    live
}
