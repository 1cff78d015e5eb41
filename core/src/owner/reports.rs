//! What workers say of attempts: starts, values, hand-backs and failures.

use super::attempts::InFlight;
use super::claim::Need;
use super::task::{Hold, State};
use super::{Happened, Owner, PassNews};
use crate::bug::Bug;
use crate::event::{DownReason, Event, Mark};
use crate::identity::Checkpoint;
use crate::ids::{LinkId, TaskId, TaskKey};
use crate::io::Output;
use crate::kept::MAX_VALUE;
use crate::link::Io;
use crate::member::Member;
use crate::outcome::{Cause, Fault, Progress, Started};
use crate::payload::Payload;
use crate::policy::{AttemptOutcome, guarded};
use crate::steps::Segment;
use crate::task::MAX_DECODED;
use crate::wire::{Ending, Message, Ticket, Violation};

impl Owner {
    pub(super) fn flight(&self, link: LinkId, ticket: Ticket) -> Result<&InFlight, Violation> {
        let flight = self.workers.get(link).and_then(|worker| worker.attempt(ticket));
        flight.ok_or("a report on an attempt that it does not have")
    }

    /// The task of an attempt, which may have been given up. The task may have ended.
    pub fn task_of(&mut self, link: LinkId, ticket: Ticket) -> Result<TaskKey, Violation> {
        self.unbatch_ticket(ticket);
        Ok(self.flight(link, ticket)?.sent.rank.task)
    }

    /// Notes that an attempt's body was entered. Returns its task, unless that has given it up.
    pub fn on_started(
        &mut self,
        link: LinkId,
        ticket: Ticket,
        io: &mut Io,
    ) -> Result<Option<TaskKey>, Violation> {
        self.unbatch_ticket(ticket);
        let &InFlight { sent, started, recalled, abandoned, .. } = self.flight(link, ticket)?;
        let rank = sent.rank;
        self.workers.update(link, |worker| worker.start(ticket, io.fx.now));
        if recalled {
            io.fx.mark(Mark::RecallRefused);
            self.dirty = true;
        }
        if let Some(pass) = sent.pass.filter(|_| !started) {
            self.tell_of_pass(rank.task, PassNews::Used(pass));
        }
        if !abandoned && !started {
            let task = &self.tasks[rank.task];
            io.fx.record(|| Event::StartHeard(task.id.attempt(task.number)));
            let until = io.fx.now.after(task.options.attempt_timeout);
            self.set_state(rank.task, State::InFlight(link, ticket, until));
            self.note_start(rank.task, io.fx.now);
            self.tasks[rank.task].describe_if_durable();
            self.tell_running(rank.task, Some(link), io);
            self.watch(rank.task, io);
        }
        Ok((!abandoned).then_some(rank.task))
    }

    /// As [`on_started`](Self::on_started), for news that an attempt has state at its owner.
    pub fn on_engaged(
        &mut self,
        link: LinkId,
        ticket: Ticket,
        io: &mut Io,
    ) -> Result<Option<TaskKey>, Violation> {
        let key = self.on_started(link, ticket, io)?;
        Ok(key.inspect(|key| self.make_sole(*key, (link, ticket), io)))
    }

    pub fn on_parked(&mut self, link: LinkId, at: Ticket, io: &mut Io) -> Result<(), Violation> {
        self.on_engaged(link, at, io)?;
        self.dirty = true;
        let full = self.workers.update(link, |worker| worker.park(at));
        full.iter().for_each(|_| self.unbatch_at(link));
        if let Some((family, worker)) = full.zip(self.workers.get(link)) {
            io.fx.mark(Mark::ParentsLimited);
            let mut unstarted = worker.unstarted();
            unstarted
                .retain(|it| worker.attempt(*it).is_some_and(|it| it.sent.claim.family == family));
            unstarted.into_iter().for_each(|ticket| self.recall(link, ticket, io));
        }
        Ok(())
    }

    /// Tells a task's handle where it runs, or that its attempt is over.
    pub(super) fn tell_running(&mut self, key: TaskKey, link: Option<LinkId>, io: &mut Io) {
        let node = link.and_then(|link| self.member_at(link)).cloned();
        match self.tasks[key].ties() {
            Some(_) => self.emit(key, Happened::Running(node)),
            None => io.fx.push(Output::Running(key, node)),
        }
    }

    pub fn on_progress(
        &mut self,
        (link, ticket): (LinkId, Ticket),
        progress: Progress,
        io: &mut Io,
    ) -> Result<(), Violation> {
        let Some(key) = self.on_started(link, ticket, io)? else { return Ok(()) };
        if self.races.is_rival(key, link) {
            return Ok(());
        }
        self.tasks[key].history_mut().progress = Some(progress);
        match self.tasks[key].ties() {
            Some(_) => self.emit(key, Happened::Progress(progress)),
            None => io.fx.push(Output::Progress(key, progress)),
        }
        Ok(())
    }

    pub fn on_checkpoint(
        &mut self,
        (link, ticket): (LinkId, Ticket),
        mut checkpoint: Checkpoint,
        io: &mut Io,
    ) -> Result<(), Violation> {
        if let Some(key) = self.on_engaged(link, ticket, io)? {
            let task = &mut self.tasks[key];
            // The output so far is lost with its attempt, so a retry starts afresh.
            if !task.spec().retains_output {
                self.stats.checkpoint_bytes -= task.checkpoint_size();
                checkpoint.succeed(task.history_mut().checkpoint.take());
                self.stats.checkpoint_bytes += checkpoint.size();
                task.history_mut().checkpoint = Some(checkpoint);
            }
            match task.spec().briefing.durable_id {
                Some(_) => self.emit(key, Happened::Checkpointed(self.tasks[key].number)),
                None => io.links.tell(link, Message::Saved(ticket)),
            }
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
        self.unbatch_ticket(ticket);
        let flight = self.flight(link, ticket)?;
        let key = flight.sent.rank.task;
        if let Ending::Kept(len) = ending
            && (len > MAX_VALUE as u64
                || !(flight.abandoned || self.tasks[key].spec().briefing.keeps))
        {
            return Err("a value that was not to be kept");
        }
        let flight = self.complete(link, ticket);
        match ending {
            Ending::Unstarted if !flight.abandoned => self.restore_pass(key, flight.sent.pass),
            Ending::Unstarted | Ending::Expired => self.return_pass(key, flight.sent.pass, false),
            _ => self.return_pass(key, flight.sent.pass, true),
        }
        let has_returned = || matches!(ending, Ending::Value | Ending::Kept(_));
        if flight.sent.retains_output && (flight.abandoned || !has_returned()) {
            let task = TaskId::new(io.fx.me.id(), key.serial);
            io.links.tell(link, Message::Release(task.attempt(flight.sent.number)));
        }
        if flight.abandoned {
            if ending == Ending::Value {
                io.fx.mark(Mark::StaleResultIgnored);
                if io.fx.planted(Bug::StaleResultAccepted)
                    && self.is_live(key)
                    && !flight.sent.retains_output
                {
                    self.resolve(key, Ok(payload), io);
                }
            }
            return Ok(());
        }
        if !flight.started && matches!(ending, Ending::Value | Ending::Error | Ending::Kept(_)) {
            self.note_start(key, io.fx.now);
        }
        self.focus(key, link);
        self.set_state(key, State::Moving);
        let node = || self.workers.get(link).expect("it has just answered").member.clone();
        let task = &self.tasks[key];
        let attempt = task.id.attempt(flight.sent.number);
        let (cause, started) = match ending {
            Ending::Kept(len) => {
                let holder = node();
                self.probation.succeeded((flight.sent.claim.family.kind, link));
                self.note_end(link, &flight, AttemptOutcome::Succeeded, io.fx);
                let value = Segment { holder: holder.id(), output: attempt, offset: 0, len };
                let failed = self.tasks[key].take_failed_attempts();
                self.emit(key, Happened::Kept(link, holder, value, failed));
                self.resolve(key, Ok(Payload::EMPTY), io);
                return Ok(());
            }
            Ending::Value if flight.sent.retains_output && task.spec().retains_output => {
                self.probation.succeeded((flight.sent.claim.family.kind, link));
                self.note_end(link, &flight, AttemptOutcome::Succeeded, io.fx);
                self.retain_output(key, link, payload);
                return Ok(());
            }
            Ending::Value => {
                let check = || (task.kind.check_value)(&payload, &task.options);
                let may_retry = task.options.failover.is_some() && payload.len() <= MAX_DECODED;
                match may_retry.then(|| guarded(check).flatten()) {
                    Some(Err(problem)) => (Cause::Undecodable(problem), Started::Yes),
                    Some(Ok(())) | None => {
                        if !self.probation.is_empty() {
                            self.probation.succeeded((flight.sent.claim.family.kind, link));
                        }
                        self.note_end(link, &flight, AttemptOutcome::Succeeded, io.fx);
                        self.resolve(key, Ok(payload), io);
                        return Ok(());
                    }
                }
            }
            Ending::Unstarted => {
                io.fx.record(|| Event::HandedBack(attempt));
                self.note_end(link, &flight, AttemptOutcome::HandedBack, io.fx);
                self.readmit(key, flight.thief, io);
                return Ok(());
            }
            Ending::Expired => {
                io.fx.record(|| Event::HandedBack(attempt));
                self.note_end(link, &flight, AttemptOutcome::HandedBack, io.fx);
                self.fail(key, Cause::TimedOut, io);
                return Ok(());
            }
            Ending::Stopped { .. } if flight.expects_stop => {
                self.note_end(link, &flight, AttemptOutcome::Stopped, io.fx);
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
        let node = node();
        if cause == Cause::Task {
            self.tasks[key].describe_if_durable();
        }
        self.note_end_on(&node, &flight, AttemptOutcome::Failed(&cause), io.fx);
        self.attempt_failed(key, node, (cause, payload), started, io);
        Ok(())
    }

    pub(super) fn time_attempt_out(&mut self, key: TaskKey, link: LinkId, io: &mut Io) {
        let node = self.workers.get(link).expect("it has the attempt").member.clone();
        let cause = Cause::AttemptTimedOut;
        let started = self.abandon_attempt(key, AttemptOutcome::Failed(&cause), io);
        self.attempt_failed(key, node, (cause, Payload::EMPTY), started, io);
    }

    pub fn down(&mut self, link: LinkId, reason: &DownReason, unsent: &[Ticket], io: &mut Io) {
        self.unbatch_at(link);
        let worker = self.workers.remove(link);
        self.probation.down(link);
        self.pinned.remove(&link);
        for (ticket, InFlight { sent, .. }) in worker.attempts() {
            self.return_pass(sent.rank.task, sent.pass, !unsent.contains(&ticket));
        }
        for key in self.tasks.with_outputs_on(link).collect::<Vec<_>>() {
            self.emit(key, Happened::OutputLost);
        }
        let mut flights: Vec<_> = worker.attempts().filter(|(_, it)| !it.abandoned).collect();
        flights.sort_unstable_by_key(|(_, flight)| flight.sent.rank);
        for (_, flight) in &flights {
            self.focus(flight.sent.rank.task, link);
            self.set_state(flight.sent.rank.task, State::Moving);
        }
        self.view_changed(io);
        // Halving finds a task that kills its host, while the others still run many at a time.
        let suspects = flights.iter().filter(|(_, it)| it.sent.claim.need > Need::Credit).count();
        let group_size = suspects.div_ceil(2).next_power_of_two().min(1 << 15) as u16;
        for (ticket, flight) in flights {
            let key = flight.sent.rank.task;
            let attempt = self.tasks[key].id.attempt(flight.sent.number);
            if unsent.contains(&ticket) {
                io.fx.mark(Mark::UnsentAttemptReplaced);
                io.fx.record(|| Event::Withdrawn(attempt));
                self.note_end_on(&worker.member, flight, AttemptOutcome::HandedBack, io.fx);
                self.admit(key, io);
            } else if *reason == DownReason::Goodbye && !flight.started {
                io.fx.mark(Mark::GoodbyeCrossed);
                io.fx.record(|| Event::HandedBack(attempt));
                self.note_end_on(&worker.member, flight, AttemptOutcome::HandedBack, io.fx);
                self.admit(key, io);
            } else if io.fx.planted(Bug::LostMeansHandedBack) {
                self.admit(key, io);
            } else {
                let started = match flight.started {
                    true => Started::Yes,
                    false if io.fx.planted(Bug::LostMeansUnstarted) => Started::No,
                    false => Started::Maybe,
                };
                self.tasks[key].history_mut().group_size = group_size;
                let cause = Cause::NodeLost(worker.member.clone());
                if !io.fx.planted(Bug::LossNotFedBack) {
                    self.note_end_on(&worker.member, flight, AttemptOutcome::Failed(&cause), io.fx);
                }
                let failure = (cause, Payload::EMPTY);
                self.attempt_failed(key, worker.member.clone(), failure, started, io);
            }
        }
    }

    /// An attempt has returned, and its worker holds its output.
    fn retain_output(&mut self, key: TaskKey, link: LinkId, value: Payload) {
        let holder = self.workers.get(link).expect("it has just answered").member.clone();
        let task = &mut self.tasks[key];
        let attempt = task.id.attempt(task.number);
        let returned = Happened::Returned { attempt, holder: holder.id(), value: value.clone() };
        task.history_mut().output = Some((holder, value));
        self.set_state(key, State::Held(Hold::WithOutput(link)));
        self.emit(key, returned);
    }

    /// Lets go of a task's output, if it has one, and returns its holder and the attempt's value.
    pub(super) fn release_output(
        &mut self,
        key: TaskKey,
        io: &mut Io,
    ) -> Option<(Member, Payload)> {
        let task = &mut self.tasks[key];
        let State::Held(Hold::WithOutput(link)) = task.state else { return None };
        if !io.fx.planted(Bug::OutputsNotReleased) {
            io.links.tell(link, Message::Release(task.id.attempt(task.number)));
        }
        let output = task.history_mut().output.take();
        self.set_state(key, State::Moving);
        output
    }

    /// Counts the attempt that left a task's output as failed after all.
    pub(super) fn retry_lost_output(&mut self, key: TaskKey, io: &mut Io) {
        let Some((holder, _)) = self.release_output(key, io) else { return };
        let cause = Cause::OutputLost(holder.clone());
        self.attempt_failed(key, holder, (cause, Payload::EMPTY), Started::Yes, io);
    }

    /// An attempt has stopped as its task's controller had asked it to.
    fn hand_over(&mut self, key: TaskKey, io: &mut Io) {
        let task = &mut self.tasks[key];
        io.fx.mark(Mark::AggregatorHandedOver);
        io.fx.record(|| Event::HandedOver(task.id.attempt(task.number)));
        task.drain_epoch = self.drain_epoch;
        task.started = Started::Yes;
        self.admit(key, io);
    }
}
