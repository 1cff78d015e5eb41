//! A node as an owner: it keeps each task it submitted, and alone makes attempts at it.
//!
//! A task has at most one live attempt, and resolves exactly once. This file holds its beginning
//! and end; `mapping` finds where it waits, `placement` sends it, and `failover` takes the answer.

mod aggregators;
mod backlog;
mod failover;
mod listing;
mod mapping;
mod placement;
mod route;
mod steals;
mod steps;
mod task;
mod trees;
mod workers;

pub(crate) use steps::{JobNews, Past};
pub(crate) use trees::Errand;

use crate::effects::Effects;
use crate::link::{Links, Tag};
use crate::wire::Message;
use crate::{
    Assignment, Bug, Cause, Event, Failed, Limit, LinkId, Mark, Member, Output, Part, Payload,
};
use crate::{Identity, Joined, Parent};
use crate::{Resolution, RunId, Spread, Started, Stats, Submission, TaskId, TaskKey, Time, table};
use backlog::{Backlog, Rank};
use slab::Slab;
use std::collections::{BTreeSet, VecDeque};
use task::{State, Task};
use workers::{Service, Workers};

/// How deeply tasks may submit tasks.
const MAX_NESTING: usize = 128;

/// What the owner's machines are lent.
pub(crate) struct Io<'a> {
    pub links: &'a mut Links,
    pub fx: &'a mut Effects,
}

#[derive(Default)]
pub(crate) struct Submissions {
    tasks: Slab<Task>,
    workers: Workers,
    backlog: Backlog,
    stranded: BTreeSet<Rank>,
    timers: BTreeSet<(Time, TaskKey)>,
    children: BTreeSet<(RunId, TaskKey)>,
    /// Each job with its steps, and each link with the maps whose outputs are behind it.
    steps: BTreeSet<(TaskKey, TaskKey)>,
    kept: BTreeSet<(LinkId, TaskKey)>,
    job_news: VecDeque<(TaskKey, JobNews)>,
    trees: trees::Trees,
    /// With why each failed, if it did.
    ended_aggregators: Vec<(TaskId, Option<Box<Failed>>)>,
    /// Workers that wait to hear that we will send them nothing more.
    draining: Vec<LinkId>,
    /// How many drains have been announced, and how often the view has changed.
    era: u32,
    view: u32,
    /// Something has happened that may let a waiting task be placed.
    dirty: bool,
    /// The same for a steal.
    stirred: bool,
    /// No attempt of ours that could be recalled has a lower priority.
    floor: i32,
    flying: usize,
    flights: usize,
    stats: Stats,
}

impl Submissions {
    fn live(&self, key: TaskKey) -> Option<&Task> {
        self.tasks.get(key.index()).filter(|task| task.key == key)
    }

    fn next_ids(&mut self, fx: &Effects) -> (TaskKey, TaskId) {
        self.stats.submitted += 1;
        let serial = self.stats.submitted;
        (TaskKey::new(self.tasks.vacant_key(), serial), TaskId::new(fx.me.id(), serial))
    }

    /// `parent` is the assignment of the submitting attempt, if there is one and it is still wanted.
    pub fn submit(
        &mut self,
        submission: Submission,
        parent: Option<&Assignment>,
        refusal: Option<Cause>,
        io: &mut Io,
    ) -> TaskKey {
        let Submission { kind, payload, options, spread, parent: submitter } = submission;
        let run = submitter.as_ref().map(|it| it.run);
        let (key, id) = self.next_ids(io.fx);
        io.fx.record(|| Event::Submitted {
            task: id,
            name: kind.name,
            version: kind.version,
            payload: payload.clone(),
            options: options.clone(),
            spread: spread.clone(),
            parent: parent.map(|assignment| assignment.attempt),
            step: None,
            root: None,
        });
        // Running work must be able to finish, so its children may use any draining node.
        let era = if run.is_some() { 0 } else { self.era };
        let mut task = Task::new((key, id), kind, payload, options, io.fx.now, era);
        let mut plan = None;
        match spread {
            Spread::One => {}
            Spread::Aggregator { pinned } => {
                task.rare_mut().standing =
                    Some(aggregators::Standing { pinned, handing_over: false });
            }
            Spread::Job(job) => plan = Some(job),
            Spread::Keys(keys) => task.rare_mut().keys = keys,
            Spread::Broadcast => task.rare_mut().broadcast = true,
        }
        if let (Some(Parent { run, branch, reruns }), Some(assignment)) = (submitter, parent) {
            let above = assignment.extras.iter().flat_map(|extras| &extras.lineage).copied();
            let rare = task.rare_mut();
            rare.lineage = above.chain([assignment.origin().number]).chain(reruns).collect();
            rare.identity = branch.map(|branch| Identity::whole(assignment.child_id(branch)));
            rare.parent = Some(run);
            self.children.insert((run, key));
        }
        let (size, limit) = (task.size(), io.fx.settings.max_payload);
        let refusal = refusal
            .or((run.is_some() && parent.is_none()).then_some(Cause::Cancelled))
            .or(plan.as_ref().and_then(|plan| plan.check().err()))
            .or((size > limit).then_some(Cause::TooLarge { size, limit }))
            .or((task.rare().lineage.len() > MAX_NESTING)
                .then_some(Cause::LimitReached(Limit::Nesting(MAX_NESTING))));
        self.tasks.insert(task);
        match (refusal, plan) {
            (Some(cause), _) => self.fail(key, cause, io),
            (None, Some(plan)) => self.lead(key, plan),
            (None, None) => self.admit(key, io),
        }
        key
    }

    /// Adds a copy of a task that is between states, to take over some of its nodes or keys.
    fn split(&mut self, from: TaskKey, fx: &mut Effects) -> TaskKey {
        let (key, id) = self.next_ids(fx);
        let mut part = self.tasks[from.index()].clone();
        fx.record(|| Event::Split { task: part.id, part: id });
        (part.key, part.id, part.wake) = (key, id, Time::NEVER);
        self.children.extend(part.rare().parent.map(|run| (run, key)));
        match part.rare().step.as_ref().map(|step| step.job) {
            Some(job) => {
                self.steps.insert((job, key));
                self.job_news.push_back((job, JobNews::Split { from, part: key }));
            }
            None => fx.push(Output::Split { from, part: key }),
        }
        self.tasks.insert(part);
        key
    }

    /// The only place where a task changes state: it keeps the backlog and the timers in step.
    /// Each caller knows the new state, so little of this is left where it is inlined.
    #[inline(always)]
    fn set_state(&mut self, key: TaskKey, state: State) {
        let task = &mut self.tasks[key.index()];
        match task.state {
            State::Waiting(line) => self.backlog.remove(line, task.rank()),
            State::Stranded(_) => drop(self.stranded.remove(&task.rank())),
            State::Flying(..) => self.flying -= 1,
            State::Kept(link) => {
                self.kept.remove(&(link, key));
                // A draining worker may have been waiting for this.
                self.dirty = true;
            }
            State::Moving | State::Delayed(_) | State::Leading | State::Asking(_) => {}
        }
        task.state = state;
        let due = match state {
            State::Waiting(line) => {
                self.backlog.push(line, task.rank());
                self.dirty = true;
                Time::NEVER
            }
            State::Stranded(until) => {
                self.stranded.insert(task.rank());
                until
            }
            State::Flying(_, _, until) => {
                self.flying += 1;
                until
            }
            State::Delayed(until) => until,
            State::Kept(link) => {
                self.kept.insert((link, key));
                Time::NEVER
            }
            State::Moving | State::Leading | State::Asking(_) => Time::NEVER,
        };
        let wake = due.min(task.deadline);
        if wake != task.wake {
            self.timers.remove(&(std::mem::replace(&mut task.wake, wake), key));
            self.timers.extend((wake != Time::NEVER).then_some((wake, key)));
        }
    }

    /// Gives up on a task's live attempt, if it has one. Returns whether that may have started.
    fn disown(&mut self, key: TaskKey, io: &mut Io) -> Started {
        let task = &self.tasks[key.index()];
        let State::Flying(link, ticket, _) = task.state else { return Started::No };
        let attempt = task.id.attempt(task.number);
        self.set_state(key, State::Moving);
        if self.withdraw(link, ticket, attempt, io) {
            return Started::No;
        }
        if !io.fx.planted(Bug::CancelNotSent) {
            io.fx.record(|| Event::StopSent(attempt));
            io.links.tell(link, Message::Cancel(ticket));
        }
        self.workers.update(link, |worker| {
            let flight = &mut worker.flights[ticket as usize];
            flight.orphan = true;
            if flight.started { Started::Yes } else { Started::Maybe }
        })
    }

    /// Takes an attempt off its link, unless it is wholly sent.
    fn withdraw(
        &mut self,
        link: LinkId,
        ticket: u32,
        attempt: crate::AttemptId,
        io: &mut Io,
    ) -> bool {
        let withdrawn = io.links.withdraw(link, Tag::Attempt(ticket), io.fx.now);
        if withdrawn {
            io.fx.mark(Mark::AttemptWithdrawn);
            io.fx.record(|| Event::Withdrawn(attempt));
            self.land(link, ticket);
        }
        withdrawn
    }

    fn land(&mut self, link: LinkId, ticket: u32) -> workers::Flight {
        self.flights -= 1;
        self.dirty = true;
        self.workers.update(link, |worker| worker.land(ticket))
    }

    pub fn fail(&mut self, key: TaskKey, cause: Cause, io: &mut Io) {
        self.resolve(key, Err((cause, Payload::EMPTY)), io);
    }

    fn resolve(&mut self, key: TaskKey, result: Result<Payload, (Cause, Payload)>, io: &mut Io) {
        if self.tasks[key.index()].state == State::Leading {
            self.end_steps(key, io);
        }
        let last = self.disown(key, io);
        // A suspect that waited may have been holding others back.
        self.dirty |= self.tasks[key.index()].rare().losses > 0;
        self.tasks[key.index()].deadline = Time::NEVER;
        self.set_state(key, State::Moving);
        let mut task = self.tasks.remove(key.index());
        table::release(&mut self.tasks);
        self.stats.checkpoint_bytes -= task.checkpoint_size();
        let (mut attempts, mut part, mut step_of) = (Vec::new(), None, None);
        let (mut comes_home, is_aggregator) = (None, task.rare().standing.is_some());
        if let Some(rare) = task.take_rare() {
            self.trees.forget_task(key);
            comes_home = rare.fork.map(|_| rare.comes_home);
            let past = Past { failures: rare.failures, losses: rare.losses };
            step_of = rare.step.as_ref().map(|step| (step.job, past));
            let task::Rare { parent, target, broadcast, places, attempts: failed, results, .. } =
                *rare;
            if let Some(run) = parent {
                self.children.remove(&(run, key));
            }
            let node = target.filter(|_| broadcast);
            let is_part = node.is_some() || places.is_some() || !results.is_empty();
            part = is_part.then(|| Box::new(Part { node, places, results }));
            attempts = failed;
        }
        *match &result {
            Ok(_) => &mut self.stats.succeeded,
            Err((Cause::Cancelled, _)) => &mut self.stats.cancelled,
            Err(_) => &mut self.stats.failed,
        } += 1;
        let started = task.started.max(last);
        let result =
            result.map_err(|(cause, error)| Box::new(Failed { cause, started, attempts, error }));
        io.fx.record(|| Event::Resolved(task.id, result.clone()));
        if is_aggregator {
            self.ended_aggregators.push((task.id, result.clone().err()));
        }
        match (step_of, comes_home) {
            (Some((job, past)), _) => self.step_ended((job, key), result, past),
            (None, Some(false)) => io.fx.push(Output::Joined(key, Joined::Ended(result))),
            (None, Some(true)) if started == Started::No || io.fx.planted(Bug::RerunKeepsToken) => {
                io.fx.push(Output::Joined(key, Joined::Unstarted))
            }
            (None, Some(true)) => io.fx.push(Output::Joined(key, Joined::Lost)),
            (None, None) => io.fx.push(Output::Resolved(key, Resolution { result, part })),
        }
    }

    pub fn cancel(&mut self, key: TaskKey, io: &mut Io) {
        let Some(task) = self.live(key) else { return };
        io.fx.record(|| Event::CancelAsked(task.id));
        if !(matches!(task.state, State::Delayed(_)) && io.fx.planted(Bug::CancelMissesBackoff)) {
            self.fail(key, Cause::Cancelled, io);
        }
    }

    /// Children end with the attempt that submitted them.
    pub fn parent_ended(&mut self, run: RunId, io: &mut Io) {
        self.trees.forget_run(run);
        if self.children.is_empty() {
            return;
        }
        for key in self.children_of(run) {
            io.fx.mark(Mark::ChildCancelled);
            self.cancel(key, io);
        }
    }

    fn children_of(&self, run: RunId) -> Vec<TaskKey> {
        let from = self.children.range((run, TaskKey::FIRST)..);
        from.take_while(|(of, _)| *of == run).map(|(_, key)| *key).collect()
    }

    /// The node is about to say goodbye.
    pub fn abandon(&mut self, io: &mut Io) {
        let asked_for = self.tasks.iter().filter(|(_, task)| task.rare().step.is_none());
        for key in asked_for.map(|(_, task)| task.key).collect::<Vec<_>>() {
            self.fail(key, Cause::OwnerLeft, io);
        }
    }

    pub fn next_deadline(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    pub fn tick(&mut self, io: &mut Io) {
        while let Some(&(_, key)) = self.timers.first().filter(|(at, _)| *at <= io.fx.now) {
            let task = &self.tasks[key.index()];
            match task.state {
                _ if task.deadline <= io.fx.now => self.fail(key, Cause::TimedOut, io),
                State::Stranded(_) | State::Delayed(_) => self.admit(key, io),
                State::Flying(link, ..) => self.time_attempt_out(key, link, io),
                State::Moving
                | State::Waiting(_)
                | State::Leading
                | State::Kept(_)
                | State::Asking(_) => {
                    unreachable!("{} has no timer", task.id)
                }
            }
        }
    }

    pub fn up(&mut self, link: LinkId, member: &Member, io: &mut Io) {
        self.workers.add(link, member.clone());
        self.view_changed(io);
    }

    pub fn set_fit(&mut self, link: LinkId, fit: bool) {
        self.workers.update(link, |worker| worker.fit = fit);
        self.dirty = true;
    }

    pub fn on_draining(&mut self, link: LinkId, io: &mut Io) {
        let Some(worker) = self.workers.get(link).filter(|it| it.service == Service::Open) else {
            return;
        };
        io.fx.announce(Event::Draining(worker.member.clone()));
        let unstarted = worker.unstarted();
        self.era += 1;
        self.workers.update(link, |worker| worker.service = Service::Draining(self.era));
        self.draining.extend((link != LinkId::LOCAL).then_some(link));
        self.view_changed(io);
        // Those with nowhere else to go are sent back to it.
        unstarted.into_iter().for_each(|ticket| self.recall(link, ticket, io));
    }

    /// Tells each draining worker that we no longer need.
    fn release_drained(&mut self, io: &mut Io) {
        for link in std::mem::take(&mut self.draining) {
            let Some(worker) = self.workers.get(link) else { continue };
            let holds =
                self.kept_on(link).next().is_some() && !io.fx.planted(Bug::DrainIgnoresOutputs);
            if holds || !worker.flights.is_empty() || self.backlog.waits_for(link) {
                self.draining.push(link);
            } else {
                self.workers.update(link, |worker| worker.service = Service::Released);
                io.links.tell(link, Message::NoMore);
                self.view_changed(io);
            }
        }
    }

    /// Whether there is anything for the other machines to pop.
    pub fn has_news(&self) -> bool {
        !(self.job_news.is_empty() && self.ended_aggregators.is_empty()) || self.has_errands()
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn stats(&self) -> Stats {
        Stats {
            unresolved: self.tasks.len(),
            waiting: self.tasks.len() - self.flying - self.kept.len(),
            in_flight: self.flights,
            members: self.workers.len(),
            ..self.stats
        }
    }

    pub fn validate(&self) {
        self.workers.validate();
        let count = |test: fn(&Task) -> bool| self.tasks.iter().filter(|(_, it)| test(it)).count();
        assert_eq!(count(|task| task.state == State::Moving), 0, "tasks between states");
        assert_eq!(count(|task| matches!(task.state, State::Waiting(_))), self.backlog.validate());
        assert_eq!(count(|task| matches!(task.state, State::Stranded(_))), self.stranded.len());
        assert_eq!(count(|task| matches!(task.state, State::Flying(..))), self.flying);
        assert_eq!(count(|task| matches!(task.state, State::Kept(_))), self.kept.len());
        assert_eq!(count(|task| task.rare().step.is_some()), self.steps.len(), "steps");
        assert_eq!(count(|task| task.wake != Time::NEVER), self.timers.len(), "timers");
        assert_eq!(count(|task| task.rare().parent.is_some()), self.children.len(), "children");
        assert_eq!(self.workers.iter().map(|it| it.flights.len()).sum::<usize>(), self.flights);
    }
}
