//! A turn: each output of the core becomes a call of its driver, and each answer an input.

use super::{Attempt, ConnEvent, Core, Driver, NextTurn};
use crate::batch::Values;
use crate::forks::Survey;
use crate::ids::{ConnId, RunId, TaskId, TaskKey};
use crate::io::{Input, Output, ReadId, Report};
use crate::outcome::{Exit, Fault};
use crate::payload::Payload;
use crate::streams::StreamInput;
use crate::task::Ready;
use crate::time::Time;
use crate::worker::Offer;
use std::task::Poll;
use std::time::Duration;

impl Core {
    /// Takes in something that happened to a connection.
    #[inline]
    pub fn on_connection(&mut self, now: Time, conn: ConnId, event: ConnEvent<'_>) {
        let input = match event {
            ConnEvent::Connected => Input::Connected(conn),
            ConnEvent::DialFailed(error) => Input::DialFailed(conn, error),
            ConnEvent::Received(bytes) => Input::Received(conn, bytes),
            ConnEvent::Closed => Input::Closed(conn),
            ConnEvent::Rejected(problem) => Input::Rejected(conn, problem),
        };
        self.handle(now, input);
    }

    /// Ends a task as cancelled, unless it has ended. It resolves at the next turn, without waiting
    /// for its attempt to stop.
    pub fn cancel(&mut self, now: Time, task: TaskKey) {
        self.handle(now, Input::Cancel(task));
    }

    /// An attempt that [`Driver::start`] was given has ended, and its slot is free.
    pub fn finish(&mut self, now: Time, attempt: Attempt, mut exit: Exit) {
        if matches!(exit, Exit::Stopped) && self.is_wanted(attempt.run()) {
            exit = Exit::Fault(Box::new(Fault::Panicked("its driver stopped it unasked".into())));
        }
        self.own_slots.exit(attempt.run(), exit);
        self.take_own_reports(now);
    }

    /// Drains the node. Work may finish within `grace`. After that its attempts are stopped and fail
    /// as `NodeLeft`, and its own tasks resolve as `OwnerLeft`.
    ///
    /// Within `grace`, and a failure timeout more, a turn gives [`NextTurn::Left`].
    pub fn leave(&mut self, now: Time, grace: Duration) {
        self.handle(now, Input::Leave(grace));
    }

    /// Has `driver` do all that the inputs since the last turn, and the time, call for.
    ///
    /// Give the core every input that is at hand first: a turn writes once to each link.
    #[inline]
    pub fn turn(&mut self, now: Time, driver: &mut impl Driver) -> NextTurn {
        if self.own_slots.has_running() {
            self.own_slots.fail_dropped();
        }
        self.take_own_reports(now);
        if now >= self.next_deadline() {
            self.handle(now, Input::DeadlineReached);
        }
        loop {
            while let Some(output) = self.poll() {
                self.carry_out(output, now, driver);
            }
            if driver.slots().is_some() || !self.fill_own_slots(now, driver) {
                break;
            }
        }
        if self.has_left() { NextTurn::Left } else { NextTurn::Until(self.next_deadline()) }
    }

    /// Returns whether the core has heard anything new.
    fn fill_own_slots(&mut self, now: Time, driver: &mut impl Driver) -> bool {
        while let Some(ready) = self.own_slots.next(now) {
            self.start(ready, driver);
        }
        self.take_own_reports(now)
    }

    #[inline]
    fn take_own_reports(&mut self, now: Time) -> bool {
        let has_any = self.own_slots.pool.report_count() > 0;
        if has_any {
            let mut reports = Vec::new();
            self.own_slots.pool.swap_reports(&mut reports);
            reports.into_iter().for_each(|(run, report)| self.report(now, run, report));
        }
        has_any
    }

    fn start(&mut self, ready: Ready, driver: &mut impl Driver) {
        let (run, assignment) = (ready.run, &ready.assignment);
        let kind = self.kind_of(assignment);
        let is_step = assignment.extras.as_ref().is_some_and(|extras| !extras.step.is_empty());
        if driver.slots().is_some() {
            driver.start(Attempt::new(ready, kind).0);
        } else if is_step || assignment.is_aggregator() {
            let problem = format!("the job or sink: {:?} is a task here", kind.name);
            self.own_slots.exit(run, Exit::Fault(Box::new(Fault::Undecodable(problem))));
        } else {
            let (attempt, watch) = Attempt::new(ready, kind);
            self.own_slots.enter(run, watch);
            driver.start(attempt);
        }
    }

    #[inline(always)]
    fn carry_out(&mut self, output: Output, now: Time, driver: &mut impl Driver) {
        match output {
            Output::Offer(ready) => self.offer(ready.into(), driver),
            Output::Resolved(task, resolution) => driver.resolve(task, resolution),
            Output::Event(event) => driver.event(*event),
            output => self.carry_out_rarer(output, now, driver),
        }
    }

    #[inline(always)]
    fn offer(&mut self, offer: Offer, driver: &mut impl Driver) {
        match driver.slots() {
            Some(slots) => slots.offer(offer),
            None => self.own_slots.pool.offer(offer),
        }
    }

    #[inline(never)]
    fn carry_out_rarer(&mut self, output: Output, now: Time, driver: &mut impl Driver) {
        match output {
            Output::Offer(_) | Output::Resolved(..) | Output::Event(_) => {
                unreachable!("the caller takes these")
            }
            Output::OfferBatch(batch) => self.offer(Offer::Batch(batch), driver),
            Output::Values(first, values) => driver.resolve_items(first, Values(&values)),
            Output::Dial(conn, address) => driver.dial(conn, address),
            Output::Transmit(conn, bytes) => driver.transmit(conn, bytes),
            Output::Close(conn) => driver.close(conn),
            Output::Launch(ready) => self.start(ready, driver),
            Output::TakeBack(run) => {
                let is_returned = match driver.slots() {
                    Some(slots) => slots.take_back(run),
                    None => self.own_slots.pool.take_back(run),
                };
                self.report(now, run, if is_returned { Report::Returned } else { Report::Kept });
            }
            Output::Lend(slots) => _ = driver.slots().map(|it| it.lend(slots)),
            Output::Overdraw(run) => match driver.slots() {
                Some(slots) => slots.overdraw(run),
                None => self.own_slots.pool.overdraw(run),
            },
            Output::CountPulls => {
                let pulls = driver.slots().and_then(|it| it.pulls_while_starting());
                self.handle(now, Input::Pulls(pulls));
            }
            Output::CountPolls => {
                let polls = driver.slots().and_then(|it| it.polls_while_asleep());
                self.handle(now, Input::Polls(polls));
            }
            Output::Stop(run) => driver.stop(run),
            Output::Split { from, part } => {
                if !driver.split(from, part) {
                    self.cancel(now, part);
                }
            }
            Output::Progress(task, progress) => driver.progress(task, progress),
            Output::Answered(number, answer) => driver.answered(number, answer),

            Output::Saved(run) => _ = driver.slots().map(|it| it.saved(run)),

            Output::Survey { run, thief, age } => {
                let survey = driver.forks().map(|it| it.survey(run, thief.as_ref(), age));
                self.report(now, run, Report::Surveyed(survey.unwrap_or(Survey::Empty)));
            }
            Output::Promote { run, thief, count } => {
                _ = driver.forks().map(|it| it.give(run, thief.as_ref(), count, self))
            }
            Output::Joined(task, how) => _ = driver.forks().map(|it| it.joined(task, how, self)),

            Output::Read(id, chunk) => {
                let read = driver.jobs().map_or(Poll::Ready(None), |it| it.read(id, chunk));
                if let Poll::Ready(bytes) = read {
                    self.on_read(now, id, bytes);
                }
            }
            Output::Fetched(run, number, bytes) => {
                _ = driver.jobs().map(|it| it.fetched(run, number, bytes))
            }
            Output::Running(task, node) => driver.running(task, node),
            Output::Piece(reader, piece) => _ = driver.jobs().map(|it| it.piece(reader, *piece)),
            Output::Copy(copy) => {
                let (output, pieces) = *copy;
                let held = driver.jobs().map_or(Poll::Ready(false), |it| it.copy(output, pieces));
                if let Poll::Ready(is_held) = held {
                    self.on_copied(now, output, is_held);
                }
            }
            Output::Discard(output) => _ = driver.jobs().map(|it| it.discard(output)),
            Output::JobProgress(job, progress) => {
                _ = driver.jobs().map(|it| it.job_progress(job, progress))
            }

            Output::CallStore(call, ops) => _ = driver.durables().map(|it| it.call(call, ops)),
            Output::AbandonCall(call) => _ = driver.durables().map(|it| it.abandon(call)),
            Output::Reply(request, reply) => {
                _ = driver.durables().map(|it| it.reply(request, *reply))
            }

            Output::Serving(task, id) => _ = driver.aggregators().map(|it| it.serving(task, id)),
            Output::Feed(run, feed) => _ = driver.aggregators().map(|it| it.feed(run, *feed)),
            Output::Stream(aggregator, event) => {
                let answer = driver.aggregators().map(|it| it.stream(aggregator, *event));
                self.on_stream(now, aggregator, answer.unwrap_or_default());
            }
        }
    }
}

/// The inputs that go with the options.
#[doc(hidden)]
impl Core {
    /// Takes in a report from the driver's own slots.
    #[inline]
    pub fn report(&mut self, now: Time, run: RunId, report: Report) {
        if !self.report_on_item(now, run, &report) {
            self.handle(now, Input::Run(run, report));
        }
    }

    /// `Quota::congestion` has changed. While there is any, a task is sent only once
    /// [`await_task`](Self::await_task) has been called for it anew.
    pub fn set_congested(&mut self, now: Time, is_congested: bool) {
        self.handle(now, Input::Congested(is_congested));
    }

    /// The user waits for this task's outcome, or will drop it.
    pub fn await_task(&mut self, now: Time, task: TaskKey) {
        self.handle(now, Input::Await(task));
    }

    /// The bytes of a read that was pending.
    pub fn on_read(&mut self, now: Time, id: ReadId, bytes: Option<Payload>) {
        self.handle(now, Input::Read(id, bytes));
    }

    /// What an outbox has for its aggregator.
    pub fn on_stream(&mut self, now: Time, aggregator: TaskId, inputs: Vec<StreamInput>) {
        inputs.into_iter().for_each(|input| self.handle(now, Input::Stream(aggregator, input)));
    }

    /// Has an aggregator write what is left, and end.
    pub fn close_aggregator(&mut self, now: Time, task: TaskKey) {
        self.handle(now, Input::Close(task));
    }

    /// The user listens for an operator's drain, and will answer it with a leave.
    pub fn heed_drain(&mut self, now: Time) {
        self.handle(now, Input::HeedDrain);
    }
}
