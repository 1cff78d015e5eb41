//! A node as an owner: it keeps each task that it submitted, and alone makes attempts at it.
//!
//! A task has at most one live attempt, beside a rival in `race`, and resolves exactly once. The owner knows no kinds of
//! task: it does what a task's [`Spec`] says, and leaves the rest to the task's controller, through
//! `commands`. This file holds a task's beginning and end. `admission` finds where it waits,
//! `scheduler` sends it, `reports` takes the worker's answer, and `failures` decides on a retry.

mod activity;
mod admission;
mod attempts;
mod backlog;
mod batches;
mod claim;
mod commands;
mod congestion;
mod deferral;
mod failures;
mod feedback;
mod gates;
mod journal;
mod listing;
mod order;
mod probation;
mod race;
mod records;
mod reports;
mod rescue;
mod retry;
mod route;
mod scheduler;
mod search;
mod spec;
mod steals;
mod stock;
mod story;
mod task;
mod tasks;
mod view;
mod workers;

pub use activity::Samples;
pub(crate) use commands::{Command, Created, Happened, Share, TaskEvent};
pub(crate) use gates::{Pass, PassNews};
pub(crate) use retry::RetryCounts;
pub(crate) use spec::{Briefing, ControllerId, Demand, NewTask, Provenance, Recovery, Spec, Start};
pub(crate) use spec::{Inputs, LostOutput, Target};
pub(crate) use view::{LiveAttempt, TaskInfo};

use crate::bug::Bug;
use crate::census::census;
use crate::effects::Effects;
use crate::event::{Event, Mark, Submitted};
use crate::ids::{AttemptId, LinkId, TaskId, TaskKey};
use crate::io::Output;
use crate::link::{Io, Tag};
use crate::member::Member;
use crate::outcome::{Cause, Failed, Resolution, Started};
use crate::payload::Payload;
use crate::policy::{AttemptOutcome, QueuePolicy};
use crate::stats::Stats;
use crate::task::Description;
use crate::time::Time;
use crate::wire::{Message, Ticket};
use attempts::{InFlight, Service};
use backlog::Backlog;
use batches::Batches;
use order::Order;
use probation::Probation;
use race::Races;
use records::Records;
use rescue::Rescue;
use std::collections::{BTreeSet, VecDeque};
use task::{Hold, State, Task};
use tasks::Tasks;
use workers::Workers;

#[derive(Default)]
pub(crate) struct Owner {
    tasks: Tasks,
    workers: Workers,
    backlog: Backlog,
    batches: Batches,
    order: Order,
    /// Deferred tasks that their mapping policies are to be asked about again.
    nudged: BTreeSet<TaskKey>,
    races: Races,
    probation: Probation,
    rescue: Rescue,
    /// So many results are unread that only the tasks which are awaited are sent.
    is_congested: bool,
    events: VecDeque<TaskEvent>,
    /// Workers that wait to hear that this owner will send them nothing more.
    draining: Vec<LinkId>,
    /// Workers that hold something for a controller, and so are not told that yet.
    pinned: BTreeSet<LinkId>,
    /// How many drains have been announced.
    drain_epoch: u32,
    /// How often the view has changed.
    view: u32,
    /// Something has happened that may let a waiting task be placed.
    dirty: bool,
    /// Something has happened that may let a task be stolen.
    may_steal: bool,
    /// No attempt in flight that could be recalled has a lower priority.
    floor: i32,
    stats: Stats,
    records: Records,
}

census!(Owner {
    empty: tasks workers backlog batches nudged races events pinned records;
    lasting: order probation rescue is_congested draining drain_epoch view dirty may_steal floor stats;
});

impl Owner {
    pub fn new(queue: &dyn QueuePolicy) -> Self {
        Self { order: Order::of(queue), ..Self::default() }
    }

    pub fn next_serial(&self) -> u64 {
        self.stats.submitted + 1
    }

    fn next_ids(&mut self, fx: &Effects) -> (TaskKey, TaskId) {
        self.stats.submitted += 1;
        let serial = self.stats.submitted;
        (self.tasks.next_key(serial), TaskId::new(fx.me.id(), serial))
    }

    #[inline(always)]
    pub fn create(
        &mut self,
        new: NewTask,
        description: Option<Description>,
        io: &mut Io,
    ) -> TaskKey {
        let NewTask { kind, payload, options, mut spec, counts, start, provenance } = new;
        let checkpoint = spec.as_mut().and_then(|spec| spec.briefing.checkpoint.take());
        let ids @ (key, id) = self.next_ids(io.fx);
        if let Some(provenance) = provenance {
            let Provenance { spread, parent, step, root } = *provenance;
            let (name, version) = (kind.name, kind.version);
            let (task, payload, options) = (id, payload.clone(), options.clone());
            let submitted =
                Submitted { task, name, version, payload, options, spread, parent, step, root };
            io.fx.announce(Event::Submitted(Box::new(submitted)));
        }
        if let Some(spec) = &mut spec
            && let Some(leader) = spec.ties.leader.and_then(|leader| self.tasks.get(leader))
        {
            spec.parent = Some(leader.id);
            spec.briefing.trace.clone_from(&leader.spec().briefing.trace);
        }
        let mut task = Task::new(ids, kind, payload, options, spec, io.fx.now);
        task.description = description;
        let ties = task.spec().ties;
        task.drain_epoch = match ties.leader.and_then(|leader| self.tasks.get(leader)) {
            Some(leader) => leader.drain_epoch,
            // Running work must be able to finish, so its children may use any draining node.
            None if ties.parent.is_some() => 0,
            None => self.drain_epoch,
        };
        if counts != RetryCounts::default() {
            task.history_mut().failures.counts = counts;
        }
        if let Some(checkpoint) = checkpoint {
            self.stats.checkpoint_bytes += checkpoint.size();
            task.history_mut().checkpoint = Some(checkpoint);
        }
        // What a leader's tasks are sent with is judged at each attempt, by the worker's limit.
        let (size, limit) = (task.size(), io.fx.settings.max_payload);
        let is_too_large = size > limit && ties.leader.is_none();
        if self.order.is_some() {
            self.order.enter(&mut task, io.fx);
        }
        self.tasks.insert(task);
        match start {
            Start::Refuse(cause) => self.resolve(key, Err((cause, Payload::EMPTY)), io),
            _ if is_too_large => {
                self.resolve(key, Err((Cause::TooLarge { size, limit }, Payload::EMPTY)), io)
            }
            Start::Hold => self.set_state(key, State::Held(Hold::ForController)),
            Start::Schedule => self.admit(key, io),
            Start::Again(lost, earlier) => self.begin_again(key, *lost, earlier, io),
        }
        key
    }

    /// Adds a copy of a task that is between states, to take over some of its nodes or keys.
    fn copy(&mut self, from: TaskKey, fx: &mut Effects) -> TaskKey {
        let (key, id) = self.next_ids(fx);
        let mut part = self.tasks[from].clone();
        fx.record(|| Event::Split { task: part.id, part: id });
        (part.key, part.id, part.wake) = (key, id, Time::NEVER);
        part.is_ordered = false;
        self.tasks.insert(part);
        key
    }

    /// The only place where a task changes state: it keeps the backlog in step.
    #[inline(always)]
    fn set_state(&mut self, key: TaskKey, state: State) {
        match self.tasks.set_state(key, state) {
            State::Waiting(class) => {
                self.backlog.remove(class, self.tasks[key].rank());
                if self.tasks[key].leads {
                    self.pass_lead(key, class);
                }
            }
            // A draining worker may have been waiting for this.
            State::Held(Hold::WithOutput(_)) => self.dirty = true,
            State::Moving | State::Unschedulable(_) | State::InFlight(..) | State::Delayed(_) => {}
            State::Deferred(_) | State::Held(_) => {}
        }
        if let State::Waiting(class) = state {
            self.backlog.push(class, self.tasks[key].rank());
            self.dirty = true;
        }
    }

    /// Gives up on a task's live attempt, if it has one. Returns whether that may have started.
    fn abandon_attempt(&mut self, key: TaskKey, outcome: AttemptOutcome, io: &mut Io) -> Started {
        let task = &self.tasks[key];
        let State::InFlight(link, ticket, _) = task.state else { return Started::No };
        let attempt = task.id.attempt(task.number);
        self.set_state(key, State::Moving);
        let flight = *self.flight(link, ticket).expect("it is in flight");
        self.note_end(link, &flight, outcome, io.fx);
        if self.withdraw(link, ticket, attempt, io) {
            return Started::No;
        }
        io.fx.record(|| Event::StopSent(attempt));
        if !io.fx.planted(Bug::CancelNotSent) {
            io.links.tell(link, Message::Cancel(ticket));
        }
        let has_started = self.workers.update(link, |worker| worker.abandon(ticket));
        if io.fx.planted(Bug::PermitFreedAtCancel) {
            let pass = self.workers.update(link, |worker| worker.take_pass(ticket));
            self.return_pass(key, pass, true);
        }
        if has_started { Started::Yes } else { Started::Maybe }
    }

    /// Takes an attempt off its link, unless it is wholly sent.
    fn withdraw(&mut self, link: LinkId, ticket: Ticket, attempt: AttemptId, io: &mut Io) -> bool {
        let withdrawn = io.links.withdraw(link, Tag::Attempt(ticket), io.fx.now);
        if withdrawn {
            io.fx.mark(Mark::AttemptWithdrawn);
            io.fx.record(|| Event::Withdrawn(attempt));
            let sent = self.complete(link, ticket).sent;
            if sent.is_announced {
                io.links.tell(link, Message::Cancel(ticket));
            }
            self.restore_pass(sent.rank.task, sent.pass);
        }
        withdrawn
    }

    fn complete(&mut self, link: LinkId, ticket: Ticket) -> InFlight {
        self.dirty = true;
        self.workers.update(link, |worker| worker.complete(ticket))
    }

    fn fail(&mut self, key: TaskKey, cause: Cause, io: &mut Io) {
        if let Target::Nowhere = self.tasks[key].spec().target {
            self.tasks.clear_deadline(key);
            self.emit(key, Happened::MustEnd(cause));
        } else {
            self.resolve(key, Err((cause, Payload::EMPTY)), io);
        }
    }

    /// Ends a task in a value, or in a cause and the task's own error.
    #[inline]
    fn resolve(&mut self, key: TaskKey, result: Result<Payload, (Cause, Payload)>, io: &mut Io) {
        let last = self.abandon_attempt(key, AttemptOutcome::Stopped, io);
        self.stop_rival(key, io);
        let task = &mut self.tasks[key];
        let result = result.map_err(|(cause, error)| {
            let (started, attempts) = (task.started.max(last), task.take_failed_attempts());
            Box::new(Failed { cause, started, attempts, error })
        });
        self.finish(key, result, io);
    }

    /// Ends a task that has no live attempt.
    #[inline]
    fn finish(&mut self, key: TaskKey, result: Result<Payload, Box<Failed>>, io: &mut Io) {
        self.set_state(key, State::Moving);
        self.drop_pass(key);
        let task = self.tasks.remove(key);
        if task.was_batched {
            self.batches.unbatched.remove(&key.serial);
        }
        if task.is_ordered {
            let never_ran = result.as_ref().is_err_and(|failed| failed.started == Started::No);
            self.order.end(&task, !never_ran, io.fx);
        }
        let counts = task.history().failures.counts;
        // A suspect that waited may have been holding others back.
        self.dirty |= counts.losses > 0;
        self.stats.checkpoint_bytes -= task.checkpoint_size();
        *match &result {
            Ok(_) => &mut self.stats.succeeded,
            Err(failed) if failed.cause == Cause::Cancelled => &mut self.stats.cancelled,
            Err(_) => &mut self.stats.failed,
        } += 1;
        io.fx.record(|| Event::Resolved(task.id, result.clone()));
        self.note_outcome(&task, result.as_ref().err().map(|failed| &**failed), io.fx);
        let Some(ties) = task.ties() else {
            return io.fx.push(Output::Resolved(key, Resolution { result, part: None }));
        };
        self.events.push_back(TaskEvent {
            task: key,
            ties,
            what: Happened::Resolved(result, counts),
        });
    }

    pub fn cancel(&mut self, key: TaskKey, io: &mut Io) {
        let Some(task) = self.tasks.get(key) else { return };
        io.fx.record(|| Event::CancelAsked(task.id));
        if !(matches!(task.state, State::Delayed(_)) && io.fx.planted(Bug::CancelMissesBackoff)) {
            self.fail(key, Cause::Cancelled, io);
        }
    }

    /// The node is about to say goodbye. A task with a leader ends when that does.
    pub fn abandon(&mut self, io: &mut Io) {
        self.unbatch_all();
        let unled = self.tasks.iter().filter(|task| task.spec().ties.leader.is_none());
        for key in unled.map(|task| task.key).collect::<Vec<_>>() {
            self.fail(key, Cause::OwnerLeft, io);
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        let timer = self.tasks.next_timer().map_or(Time::NEVER, |(at, _)| at);
        let timer = timer.min(self.races.next_deadline()).min(self.records.next_deadline());
        timer.min(self.rescue.next_deadline()).min(self.probation.next_deadline())
    }

    pub fn tick(&mut self, io: &mut Io) {
        while let Some((_, key)) = self.tasks.next_timer().filter(|(at, _)| *at <= io.fx.now) {
            let task = &self.tasks[key];
            match task.state {
                _ if task.deadline <= io.fx.now => self.fail(key, Cause::TimedOut, io),
                State::Unschedulable(_) | State::Delayed(_) | State::Deferred(_) => {
                    self.admit(key, io)
                }
                State::InFlight(link, ..) => self.time_attempt_out(key, link, io),
                State::Moving | State::Waiting(_) | State::Held(_) => {
                    unreachable!("{} has no timer", task.id)
                }
            }
        }
        self.tick_races(io);
        self.records.count_unlogged(io.fx.now, io.fx);
        self.dirty |= self.probation.tick(io.fx.now);
        self.rescue_if_due(io);
    }

    pub fn up(&mut self, link: LinkId, member: &Member, io: &mut Io) {
        self.workers.add(link, member.clone());
        if io.fx.planted(Bug::ParentsUnbounded) {
            self.workers.set_slots_in_view(1 << 20);
        }
        self.view_changed(io);
    }

    pub fn set_healthy(&mut self, link: LinkId, is_healthy: bool) {
        self.workers.update(link, |worker| worker.is_healthy = is_healthy);
        self.dirty = true;
    }

    pub fn on_draining(&mut self, link: LinkId, io: &mut Io) {
        self.unbatch_at(link);
        let Some(worker) = self.workers.get(link).filter(|it| it.service == Service::Open) else {
            return;
        };
        io.fx.announce(Event::Draining(worker.member.clone()));
        let unstarted = worker.unstarted();
        self.drain_epoch += 1;
        self.workers.update(link, |worker| worker.service = Service::Draining(self.drain_epoch));
        self.draining.extend((link != LinkId::LOCAL).then_some(link));
        self.view_changed(io);
        // Those with nowhere else to go are sent back to it.
        unstarted.into_iter().for_each(|ticket| self.recall(link, ticket, io));
    }

    /// Tells each draining worker that this owner no longer needs.
    fn release_drained(&mut self, io: &mut Io) {
        for link in std::mem::take(&mut self.draining) {
            let Some(worker) = self.workers.get(link) else { continue };
            let has_outputs = self.pinned.contains(&link)
                || self.tasks.with_outputs_on(link).next().is_some()
                    && !io.fx.planted(Bug::DrainIgnoresOutputs);
            if has_outputs || worker.in_flight() > 0 || self.backlog.waits_for(link) {
                self.draining.push(link);
            } else {
                self.workers.update(link, |worker| worker.service = Service::Released);
                io.links.tell(link, Message::NoMore);
                self.view_changed(io);
            }
        }
    }

    pub fn stats(&self) -> Stats {
        Stats {
            unresolved: self.task_count(),
            waiting: self.tasks.waiting() + self.batches.followers(),
            in_flight: self.workers.in_flight(),
            members: self.workers.len(),
            ..self.stats
        }
    }

    pub fn validate(&mut self) {
        self.workers.validate();
        self.batches.validate();
        assert_eq!(self.tasks.validate(), self.backlog.validate(), "waiting tasks");
    }
}

#[cfg(test)]
mod tests;
