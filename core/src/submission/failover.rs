//! What becomes of attempts: values, hand-backs, and failures, which go to the failover policy.

use super::task::{Rare, State};
use super::workers::Flight;
use super::{Io, Submissions};
use crate::policy::{Failure, Verdict, guarded};
use crate::wire::{Ending, Message, Ticket, Violation};
use crate::{Bug, Cause, DownReason, Event, FailedAttempt, Fault, LinkId, Mark, Member, Output};
use crate::{Checkpoint, Payload, Progress, Started, TaskId, TaskKey};
use std::time::Duration;

/// The least wait after an attempt that never started. Such a failure may need no round trip, so a
/// policy that never gave up would otherwise keep the core from all its other work.
const MIN_DELAY: Duration = Duration::from_millis(1);
/// The largest value that is decoded on trial. That takes the driver's thread from its heartbeats.
const MAX_CHECKED: usize = 256 << 10;

impl Submissions {
    fn flight(&self, link: LinkId, ticket: Ticket) -> Result<&Flight, Violation> {
        let flight = self.workers.get(link).and_then(|worker| worker.flights.get(ticket as usize));
        flight.ok_or("news of an attempt that it does not have")
    }

    /// Notes that an attempt's body was entered. Returns its task, unless that has given it up.
    pub fn on_started(
        &mut self,
        link: LinkId,
        ticket: Ticket,
        io: &mut Io,
    ) -> Result<Option<TaskKey>, Violation> {
        let &Flight { rank, started, recalled, orphan, .. } = self.flight(link, ticket)?;
        self.workers.update(link, |worker| {
            let flight = &mut worker.flights[ticket as usize];
            flight.started = true;
            worker.recalling -= usize::from(std::mem::take(&mut flight.recalled));
        });
        if recalled {
            io.fx.mark(Mark::RecallRefused);
            self.dirty = true;
        }
        if !orphan && !started {
            let task = &self.tasks[rank.task.index()];
            io.fx.record(|| Event::StartHeard(task.id.attempt(task.number)));
            let until = io.fx.now.after(task.options.attempt_timeout);
            self.set_state(rank.task, State::Flying(link, ticket, until));
        }
        Ok((!orphan).then_some(rank.task))
    }

    pub fn on_parked(&mut self, link: LinkId, at: Ticket, io: &mut Io) -> Result<(), Violation> {
        self.on_started(link, at, io)?;
        self.workers.update(link, |worker| worker.discount(at));
        self.dirty = true;
        Ok(())
    }

    pub fn on_progress(
        &mut self,
        (link, ticket): (LinkId, Ticket),
        progress: Progress,
        io: &mut Io,
    ) -> Result<(), Violation> {
        let task = self.on_started(link, ticket, io)?;
        // Nobody holds a handle to a step or a fork.
        let has_handle = |rare: &Rare| rare.step.is_none() && rare.fork.is_none();
        if let Some(key) = task.filter(|key| has_handle(self.tasks[key.index()].rare())) {
            io.fx.push(Output::Progress(key, progress));
        }
        Ok(())
    }

    pub fn on_checkpoint(
        &mut self,
        (link, ticket): (LinkId, Ticket),
        mut checkpoint: Checkpoint,
        io: &mut Io,
    ) -> Result<(), Violation> {
        if let Some(key) = self.on_started(link, ticket, io)? {
            let task = &mut self.tasks[key.index()];
            // What a map had emitted by then is lost with its attempt, so a retry starts afresh.
            if !task.is_map() {
                self.stats.checkpoint_bytes -= task.checkpoint_size();
                checkpoint.succeed(task.rare_mut().checkpoint.take());
                self.stats.checkpoint_bytes += checkpoint.size();
                task.rare_mut().checkpoint = Some(checkpoint);
            }
            io.links.tell(link, Message::Saved(ticket));
        }
        Ok(())
    }

    pub fn on_ended(
        &mut self,
        (link, ticket): (LinkId, Ticket),
        ending: Ending,
        payload: Payload,
        io: &mut Io,
    ) -> Result<(), Violation> {
        self.flight(link, ticket)?;
        let flight = self.land(link, ticket);
        let key = flight.rank.task;
        if flight.is_map && (flight.orphan || ending != Ending::Value) {
            let task = TaskId::new(io.fx.me.id(), key.serial);
            io.links.tell(link, Message::Release(task.attempt(flight.number)));
        }
        if flight.orphan {
            if ending == Ending::Value {
                io.fx.mark(Mark::StaleResultIgnored);
                if io.fx.planted(Bug::StaleResultAccepted) && self.is_live(key) && !flight.is_map {
                    self.resolve(key, Ok(payload), io);
                }
            }
            return Ok(());
        }
        self.set_state(key, State::Moving);
        let node = || self.workers.get(link).expect("it has just answered").member.clone();
        let task = &self.tasks[key.index()];
        let attempt = task.id.attempt(flight.number);
        let (cause, started) = match ending {
            Ending::Value if flight.is_map => {
                self.keep(key, link, payload);
                return Ok(());
            }
            Ending::Value => {
                let check = || (task.kind.check_value)(&payload, &task.options);
                let may_retry = task.options.failover.is_some() && payload.len() <= MAX_CHECKED;
                match may_retry.then(|| guarded(check).flatten()) {
                    Some(Err(problem)) => (Cause::Undecodable(problem), Started::Yes),
                    Some(Ok(())) | None => {
                        self.resolve(key, Ok(payload), io);
                        return Ok(());
                    }
                }
            }
            Ending::Unstarted => {
                io.fx.record(|| Event::HandedBack(attempt));
                self.readmit(key, flight.thief, io);
                return Ok(());
            }
            Ending::Expired => {
                io.fx.record(|| Event::HandedBack(attempt));
                self.fail(key, Cause::TimedOut, io);
                return Ok(());
            }
            Ending::Stopped { .. } if task.rare().standing.is_some_and(|it| it.handing_over) => {
                self.hand_over(key, io);
                return Ok(());
            }
            Ending::Error => (Cause::Task, Started::Yes),
            Ending::Fault(fault) => match *fault {
                Fault::Undecodable(_) | Fault::Policy { .. } => ((*fault).into(), Started::No),
                fault => (fault.into(), Started::Yes),
            },
            Ending::Stopped { entered: true } => (Cause::NodeLeft(node()), Started::Yes),
            // A slot had it, and may have entered the body before it saw the order to stop.
            Ending::Stopped { entered: false } => (Cause::NodeLeft(node()), Started::Maybe),
        };
        let started = if flight.started { Started::Yes } else { started };
        self.attempt_failed(key, node(), (cause, payload), started, io);
        Ok(())
    }

    pub(super) fn time_attempt_out(&mut self, key: TaskKey, link: LinkId, io: &mut Io) {
        let node = self.workers.get(link).expect("it has the attempt").member.clone();
        let started = self.disown(key, io);
        self.attempt_failed(key, node, (Cause::AttemptTimedOut, Payload::EMPTY), started, io);
    }

    pub fn down(&mut self, link: LinkId, reason: &DownReason, unsent: &[Ticket], io: &mut Io) {
        let worker = self.workers.remove(link);
        self.flights -= worker.flights.len();
        self.lose_outputs(link);
        let mut flights: Vec<_> = worker.flights.into_iter().filter(|(_, it)| !it.orphan).collect();
        flights.sort_unstable_by_key(|(_, flight)| flight.rank);
        flights.iter().for_each(|(_, flight)| self.set_state(flight.rank.task, State::Moving));
        self.view_changed(io);
        for (ticket, flight) in flights {
            let key = flight.rank.task;
            let attempt = self.tasks[key.index()].id.attempt(flight.number);
            if unsent.contains(&(ticket as Ticket)) {
                io.fx.mark(Mark::UnsentAttemptReplaced);
                io.fx.record(|| Event::Withdrawn(attempt));
                self.admit(key, io);
            } else if *reason == DownReason::Goodbye && !flight.started {
                io.fx.mark(Mark::GoodbyeCrossed);
                io.fx.record(|| Event::HandedBack(attempt));
                self.admit(key, io);
            } else if io.fx.planted(Bug::LostMeansHandedBack) {
                self.admit(key, io);
            } else {
                let started = match flight.started {
                    true => Started::Yes,
                    false if io.fx.planted(Bug::LostMeansUnstarted) => Started::No,
                    false => Started::Maybe,
                };
                let failure = (Cause::NodeLost(worker.member.clone()), Payload::EMPTY);
                self.attempt_failed(key, worker.member.clone(), failure, started, io);
            }
        }
    }

    /// Notes the failure of a task's latest attempt, and does as the failover policy says.
    pub(super) fn attempt_failed(
        &mut self,
        key: TaskKey,
        node: Member,
        (cause, error): (Cause, Payload),
        started: Started,
        io: &mut Io,
    ) {
        let task = &mut self.tasks[key.index()];
        let (id, number, lost) = (task.id, task.number, matches!(cause, Cause::NodeLost(_)));
        io.fx.record(|| Event::AttemptFailed(id.attempt(number), cause.clone()));
        let (thief, is_gone) = (node.id(), lost || matches!(cause, Cause::NodeLeft(_)));
        task.note_failure(FailedAttempt { number, node, cause: cause.clone(), started });
        task.rare_mut().losses += u32::from(lost);
        if task.rare().fork.is_some() && is_gone {
            return self.plead(key, thief, io);
        }
        let verdict = match self.judge(key, &error, io) {
            Ok(verdict) if verdict.is_retry() => verdict,
            given_up => {
                io.fx.record(|| Event::GaveUp(id));
                let failure =
                    given_up.map_or_else(|blame| (blame, Payload::EMPTY), |_| (cause, error));
                return self.resolve(key, Err(failure), io);
            }
        };
        io.fx.record(|| Event::RetryGranted(id));
        if lost && io.fx.planted(Bug::RetryDropped) {
            let cause =
                self.tasks[key.index()].rare().attempts.last().expect("pushed").cause.clone();
            return self.fail(key, cause, io);
        }
        self.count_retry(key);
        self.tasks[key.index()].rare_mut().target = verdict.node().cloned();
        match verdict.delay() {
            delay if delay.is_zero() && started != Started::No => self.admit(key, io),
            delay => self.set_state(key, State::Delayed(io.fx.now + delay.max(MIN_DELAY))),
        }
    }

    pub(super) fn count_retry(&mut self, key: TaskKey) {
        self.stats.retries += 1;
        self.stats.failed_over += u64::from(self.tasks[key.index()].rare().failures == 1);
    }

    pub(super) fn judge(
        &mut self,
        key: TaskKey,
        error: &[u8],
        io: &mut Io,
    ) -> Result<Verdict, Cause> {
        let task = &mut self.tasks[key.index()];
        let policy = task.options.failover.clone().filter(|_| !task.rare().broadcast);
        let Some(policy) = policy else { return Ok(Verdict::give_up()) };
        task.rare_mut().wide = false;
        let line = self.route_line(key, io.fx)?;
        let (task, candidates) = (&self.tasks[key.index()], &self.backlog.line(line).candidates);
        let attempts = &task.rare().attempts;
        let mut cx = Failure {
            task: task.as_view(),
            latest: attempts.last().expect("an attempt has failed"),
            attempts,
            failures: task.rare().failures,
            error,
            candidates: &candidates.members,
            now: io.fx.now,
            rng: &mut io.fx.rng,
        };
        let verdict = policy.ask(|policy| policy.on_failure(&mut cx))?;
        match verdict.node() {
            Some(node) if !candidates.members.contains(node) => Err(policy.named_a_stranger(node)),
            Some(_) | None => Ok(verdict),
        }
    }
}
