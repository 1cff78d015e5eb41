//! What the owner notes for operators as attempts and tasks end, and which failures it has logged.

use super::Owner;
use super::activity::{Activity, Samples};
use super::attempts::InFlight;
use super::journal::{Ended, Journal, Key, Notice};
use super::story::Incident;
use super::task::Task;
use crate::bug::Bug;
use crate::census::census;
use crate::effects::Effects;
use crate::event::Event;
use crate::ids::{TaskId, TaskKey};
use crate::member::Member;
use crate::operator::{Entry, FailureGroup, Second, Span, Standing};
use crate::outcome::{Cause, Failed};
use crate::policy::AttemptOutcome;
use crate::task::Kind;
use crate::time::Time;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// How many attempts that have ended are remembered, and how many that run are listed.
const MAX_SPANS: usize = 2000;

/// An attempt that ran.
struct Ran {
    task: TaskId,
    kind: &'static Kind,
    attempt: u32,
    node: Member,
    began: Time,
    ended: Option<Time>,
    has_failed: bool,
    is_retry: bool,
    is_stolen: bool,
}

impl Ran {
    fn of(task: &Task, flight: &InFlight, node: &Member, now: Time) -> Self {
        Self {
            task: task.id,
            kind: task.kind,
            attempt: flight.sent.number,
            node: node.clone(),
            began: flight.start_heard.min(now),
            ended: None,
            has_failed: false,
            is_retry: task.history().failures.counts.failures > 0,
            is_stolen: task.was_stolen(),
        }
    }

    fn as_of(&self, now: Time) -> Span {
        let Self { task, attempt, has_failed, is_retry, is_stolen, .. } = *self;
        let (name, node) = (self.kind.name.into(), (self.node.id(), self.node.name().into()));
        let (began, ended) = (now.since(self.began), self.ended.map(|at| now.since(at)));
        Span { task, name, attempt, node, began, ended, has_failed, is_retry, is_stolen }
    }
}

#[derive(Default)]
pub(super) struct Records {
    /// The failures that are the end of their work.
    failures: Journal,
    /// Any other task that has ended and has a story.
    others: Journal,
    /// The failed claims of durable tasks, until their controller says whether they get another.
    undecided: BTreeMap<TaskKey, (Key, Ended)>,
    ran: VecDeque<Ran>,
    activity: Activity,
}

census!(Records {
    empty: undecided;
    lasting: failures others ran activity;
});

impl Records {
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.failures.next_deadline()
    }

    pub fn entries(&self, now: Time) -> impl Iterator<Item = Entry> {
        self.failures.entries(now).chain(self.others.entries(now))
    }

    /// Items of a batch have ended in values before their starts were heard of.
    pub fn note_returned(&mut self, kind: &'static Kind, count: usize, submitted: Time, now: Time) {
        self.activity.started(kind, count, now.since(submitted), now);
        self.activity.succeeded(kind, count, now);
    }

    /// Says how many failures were not logged, if that is due by `now`.
    pub fn count_unlogged(&mut self, now: Time, fx: &mut Effects) {
        for ((name, cause), count) in self.failures.close_window(now) {
            if !fx.planted(Bug::FailuresUncounted) {
                fx.announce(Event::MoreFailed { name: name.into(), cause: cause.into(), count });
            }
        }
    }

    fn note_failures(
        &mut self,
        key: Key,
        count: u64,
        ended: impl FnOnce(&mut Effects) -> Ended,
        fx: &mut Effects,
    ) {
        self.count_unlogged(fx.now, fx);
        let notice = self.failures.count(key, count, fx.now, fx.settings.failure_timeout);
        if notice >= Notice::Keep {
            let ended = ended(fx);
            if notice == Notice::KeepAndLog {
                fx.announce(Event::TaskFailed(Box::new(ended.entry.clone())));
            }
            self.failures.keep(key, ended, fx.now);
        }
    }

    fn note_other(
        &mut self,
        key: Key,
        ended: impl FnOnce(&mut Effects) -> Ended,
        fx: &mut Effects,
    ) {
        self.others.close_window(fx.now);
        if self.others.count(key, 1, fx.now, Duration::from_secs(1)) >= Notice::Keep {
            self.others.keep(key, ended(fx), fx.now);
        }
    }
}

/// What is kept of a task that has just ended.
fn record_of(task: &Task, failed: Option<&Failed>, fx: &Effects) -> Ended {
    let (standing, state) = match failed {
        None => (Standing::Succeeded, "it has succeeded".into()),
        Some(Failed { cause: Cause::Cancelled, .. }) => {
            (Standing::Cancelled, "it was cancelled".into())
        }
        Some(Failed { cause, error, .. }) => {
            (Standing::Failed(cause.name().into()), task.put_in_words(cause, error))
        }
    };
    let mut entry = task.entry(standing, state, &[], fx.now);
    // The failed attempts of a job are those of one of its steps.
    if entry.nodes.is_empty() {
        let attempts = failed.iter().flat_map(|failed| &failed.attempts);
        entry.nodes = attempts.map(|attempt| attempt.node.name().into()).collect();
    }
    Ended { entry, story: Some(task.story(&[], &fx.me)) }
}

impl Owner {
    /// A task's body has started, or has ended before its start was heard of.
    #[inline]
    pub(super) fn note_start(&mut self, key: TaskKey, now: Time) {
        let task = &self.tasks[key];
        if task.history().failures.counts.failures == 0 {
            let due = task.submitted.max(task.spec().not_before);
            self.records.activity.started(task.kind, 1, now.since(due), now);
        }
    }

    /// An attempt has ended.
    pub(super) fn note_attempt(
        &mut self,
        node: &Member,
        flight: &InFlight,
        outcome: AttemptOutcome,
        now: Time,
    ) {
        let cause = if let AttemptOutcome::Failed(cause) = outcome { Some(cause) } else { None };
        let task = &mut self.tasks[flight.sent.rank.task];
        if flight.started
            || cause.is_some_and(|it| !matches!(it, Cause::NodeLost(_) | Cause::NodeLeft(_)))
        {
            let ran = &mut self.records.ran;
            if ran.len() == MAX_SPANS {
                ran.pop_front();
            }
            ran.push_back(Ran {
                ended: Some(now),
                has_failed: cause.is_some(),
                ..Ran::of(task, flight, node, now)
            });
        }
        if flight.started || cause.is_some() {
            Incident::of(flight, node).for_each(|(at, incident)| task.note(at, incident));
        }
    }

    /// A task has ended, in a value unless it has `failed`.
    #[inline]
    pub(super) fn note_outcome(&mut self, task: &Task, failed: Option<&Failed>, fx: &mut Effects) {
        if failed.is_none() {
            self.records.activity.succeeded(task.kind, 1, fx.now);
        }
        if failed.is_some() || !task.history().story.is_empty() || task.is_job() {
            self.keep_outcome(task, failed, fx);
        }
    }

    #[inline(never)]
    fn keep_outcome(&mut self, task: &Task, failed: Option<&Failed>, fx: &mut Effects) {
        let (records, ended) = (&mut self.records, |fx: &mut Effects| record_of(task, failed, fx));
        let key = (task.kind.name, failed.map_or("ok", |failed| failed.cause.name()));
        let Some(failed) = failed else {
            // So that plain successes do not crowd these out.
            let is_retried = task.history().failures.counts.failures > 0;
            return records.note_other(
                if is_retried { (key.0, "retried") } else { key },
                ended,
                fx,
            );
        };
        if failed.cause == Cause::Cancelled {
            records.activity.sample(task.kind, key.1, 1);
            return records.note_other(key, ended, fx);
        }
        records.activity.failed(task.kind, key.1, 1, fx.now);
        if task.is_durable() {
            records.undecided.insert(task.key, (key, ended(fx)));
        } else if task.is_a_part() {
            // Its job or its parent fails in its stead.
            records.note_other(key, ended, fx);
        } else {
            records.note_failures(key, 1, ended, fx);
        }
    }

    /// Says whether a durable task whose claim has ended has failed for good.
    pub(super) fn conclude(&mut self, claim: TaskKey, is_final: bool, fx: &mut Effects) {
        match self.records.undecided.remove(&claim) {
            Some((key, ended)) if is_final => self.records.note_failures(key, 1, |_| ended, fx),
            Some((key, ended)) => self.records.note_other(key, |_| ended, fx),
            None => {}
        }
    }

    /// Work has failed that had no task here.
    pub(super) fn note_failure(&mut self, key: Key, entry: Entry, fx: &mut Effects) {
        self.records.note_failures(key, 1, |_| entry.into(), fx);
    }

    pub fn note_refused(
        &mut self,
        kind: &'static Kind,
        cause: &Cause,
        count: u64,
        fx: &mut Effects,
    ) {
        self.records.activity.failed(kind, cause.name(), count, fx.now);
        let entry = |fx: &mut Effects| {
            let standing = Standing::Failed(cause.name().into());
            Entry::new(TaskId::new(fx.me.id(), 0), kind.name, standing, cause.to_string()).into()
        };
        self.records.note_failures((kind.name, cause.name()), count, entry, fx);
    }

    /// Says now how many failures were not logged, as the node is about to stop.
    pub fn count_unlogged(&mut self, fx: &mut Effects) {
        self.records.count_unlogged(Time::NEVER, fx);
    }

    pub fn samples(&mut self) -> &mut Samples {
        self.records.activity.samples.get_or_insert_default()
    }

    pub fn seconds(&self, now: Time) -> Vec<Second> {
        self.records.activity.seconds(now)
    }

    pub fn failure_groups(&self, now: Time) -> Vec<FailureGroup> {
        self.records.failures.groups(now)
    }

    /// The attempts that have ended within `span`, and those that run.
    pub fn spans(&self, span: Duration, now: Time) -> Vec<Span> {
        let running = self.workers.iter().flat_map(|worker| {
            let flights = worker.attempts().filter(|(_, it)| it.started && !it.abandoned);
            flights.map(move |(_, it)| {
                Ran::of(&self.tasks[it.sent.rank.task], it, &worker.member, now)
            })
        });
        let ended =
            self.records.ran.iter().filter(|it| it.ended.is_some_and(|at| at + span >= now));
        let running = running.take(MAX_SPANS).map(|it| it.as_of(now));
        ended.map(|it| it.as_of(now)).chain(running).collect()
    }
}
