//! The one future that feeds a node's core and carries out what it says. Where and when tasks
//! run is the core's to decide.
//!
//! Each turn takes all the inputs that are there, up to a cap, and then all the outputs. So a busy
//! node works in batches with one write for each link, and an idle one answers at once.

mod events;
mod forks;
mod meters;
mod outputs;
mod sockets;
mod spin;
mod waiters;

use crate::slots;
use crate::state::alarm::Alarm;
use crate::state::producer_buffer::ProducerBuffer;
use crate::state::shared::{Command, Shared};
use crate::transport::Transport;
use forks::Forks;
use meters::Meters;
use sockets::Sockets;
use spin::Spinner;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use tasklane_core::internals::{Core, Event, Input, Output, Ready, Report, RunId};
use tasklane_core::internals::{StreamEvent, StreamInput};
use tasklane_core::{TaskId, Time};
use tokio::sync::oneshot;
use waiters::Waiters;

/// A turn takes about this many submissions at most, so that sockets and heartbeats get theirs.
const SUBMISSIONS_PER_TURN: usize = 4096;

/// Returns once the driver listens.
pub(crate) async fn start<T: Transport>(
    core: Core,
    shared: Arc<Shared>,
    transport: T,
) -> io::Result<()> {
    let (started, listening) = oneshot::channel();
    let host = shared.host.clone();
    host.drive(Box::pin(async move {
        match Sockets::new(transport) {
            Ok(sockets) => {
                let _ = started.send(Ok(()));
                let mut driver = Driver::new(core, shared, sockets);
                std::future::poll_fn(|cx| driver.turn(cx)).await;
            }
            Err(error) => drop(started.send(Err(error))),
        }
    }))?;
    listening.await.map_err(|_| io::Error::other("the node's driver ended before it listened"))?
}

struct Driver<T: Transport> {
    core: Core,
    shared: Arc<Shared>,
    /// Dropped before `waiters` says that the node has stopped, so that its address is free by then.
    sockets: Sockets<T>,
    waiters: Waiters,
    meters: Meters,
    commands: VecDeque<Command>,
    reports: Vec<(RunId, Report)>,
    offers: Vec<Ready>,
    alarm: Alarm,
    spinner: Spinner,
}

impl<T: Transport> Driver<T> {
    fn new(core: Core, shared: Arc<Shared>, sockets: Sockets<T>) -> Self {
        let meters = Meters::new(shared.me.name(), shared.me.slots());
        Self {
            core,
            waiters: Waiters::new(shared.clone(), meters.task_seconds.clone()),
            meters,
            shared,
            sockets,
            commands: VecDeque::new(),
            reports: Vec::new(),
            offers: Vec::new(),
            alarm: Alarm::new(),
            spinner: Spinner::default(),
        }
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.shared.driver.register(cx.waker());
        self.sockets.poll(cx, &mut self.core, &self.shared);
        // Read after the inputs were taken, the clock is never earlier than they happened.
        self.shared.slots.lock().swap_reports(&mut self.reports);
        if self.commands.is_empty() {
            self.commands = std::mem::take(&mut self.shared.inbox.lock().commands).into();
        }
        let now = self.shared.now();
        if !self.take_commands(now) {
            return Poll::Ready(());
        }
        self.take_reports(now);
        if now >= self.core.next_deadline() {
            self.core.handle(now, Input::DeadlineReached);
        }
        let left = self.apply_outputs(now);
        let mut stats = self.core.stats();
        self.shared.spill_store.count(&mut stats);
        self.meters.publish(stats);
        self.waiters.deliver(stats);
        if left {
            return Poll::Ready(());
        }
        let (deadline, awaited) = (self.core.next_deadline(), self.spinner.awaited(stats));
        self.shared.slots.lock().expect_driver(deadline);
        if self.alarm.poll(deadline, &self.shared, cx).is_ready() || !self.commands.is_empty() {
            cx.waker().wake_by_ref();
        } else if let Some(backoff) = awaited {
            let Shared { host, driver, .. } = &*self.shared;
            backoff.try_spinning(|| host.spin(&|| driver.was_woken()));
        }
        Poll::Pending
    }

    /// Returns whether the node is to go on.
    fn take_commands(&mut self, now: Time) -> bool {
        let (mut taken, backlog) = (0, self.commands.len());
        while taken < SUBMISSIONS_PER_TURN
            && let Some(command) = self.commands.pop_front()
        {
            taken += 1;
            match command {
                Command::Submit { mailbox, template, tasks, span } => {
                    taken += tasks.len();
                    self.waiters.submit(&mut self.core, now, (&mailbox, &span), &template, tasks);
                }
                Command::Cancel(mailbox) => {
                    let live: Vec<_> = mailbox.lock().live.iter().map(|(_, key)| *key).collect();
                    live.into_iter().for_each(|task| self.core.handle(now, Input::Cancel(task)));
                }
                Command::Read(id, bytes) => self.core.handle(now, Input::Read(id, bytes)),
                Command::Promote(attempt, serial) => {
                    let me = self.shared.me.clone();
                    self.forks(now).promote(&attempt, serial, Some(&me));
                }
                Command::CancelFork(task) => self.core.handle(now, Input::Cancel(task)),
                Command::ProducerBuffer(buffer) => self.drain_producer_buffer(&buffer, now),
                Command::Close(mailbox) => {
                    let live: Vec<_> = mailbox.lock().live.iter().map(|(_, key)| *key).collect();
                    live.into_iter().for_each(|task| self.core.handle(now, Input::Close(task)));
                }
                Command::Leave(grace) => self.core.handle(now, Input::Leave(grace)),
                Command::HeedDrain => self.core.handle(now, Input::HeedDrain),
                Command::Stop => return false,
            }
        }
        // Commands that arrived while older ones were queued here have already spent their wake-up,
        // so fetch them now.
        if backlog > 0 && self.commands.is_empty() {
            self.commands = std::mem::take(&mut self.shared.inbox.lock().commands).into();
        }
        true
    }

    fn take_reports(&mut self, now: Time) {
        for (run, mut report) in self.reports.drain(..) {
            if let Report::Progress(progress) = &mut report {
                let attempt = self.shared.slots.lock().attempt(run);
                *progress = attempt.and_then(|it| it.take_progress()).unwrap_or(*progress);
            }
            self.core.handle(now, Input::Run(run, report));
        }
    }

    /// Returns whether the node has left.
    fn apply_outputs(&mut self, now: Time) -> bool {
        let (mut left, mut took_back) = (false, false);
        while let Some(output) = self.core.poll() {
            match output {
                Output::Dial(conn, address) => self.sockets.dial(conn, address),
                Output::Transmit(conn, bytes) => self.sockets.transmit(conn, bytes),
                Output::Close(conn) => self.sockets.close(conn),
                Output::Offer(ready) => self.offers.push(ready),
                Output::TakeBack(run) => {
                    let answer = match self.offers.iter().rposition(|ready| ready.run == run) {
                        Some(place) => (self.offers.remove(place), Report::Returned).1,
                        None => self.shared.slots.lock().take_back(run),
                    };
                    took_back = true;
                    self.core.handle(now, Input::Run(run, answer));
                }
                Output::Stop(run) => {
                    let attempt = self.shared.slots.lock().attempt(run);
                    attempt.inspect(|attempt| attempt.stop());
                }
                Output::Saved(run) => {
                    let attempt = self.shared.slots.lock().attempt(run);
                    attempt.inspect(|attempt| attempt.confirm_saved());
                }
                Output::Split { from, part } => {
                    if !self.waiters.split(from, part) {
                        self.core.handle(now, Input::Cancel(part));
                    }
                }
                Output::Progress(task, progress) => self.waiters.progress(task, progress),
                Output::JobProgress(job, progress) => self.waiters.job_progress(job, progress),
                Output::Read(id, chunk) => {
                    if let Poll::Ready(bytes) = outputs::read(&self.shared, id, chunk) {
                        self.core.handle(now, Input::Read(id, bytes));
                    }
                }
                Output::Fetched(run, tag, bytes) => {
                    let attempt = self.shared.slots.lock().attempt(run);
                    attempt.inspect(|attempt| attempt.deliver_chunk(tag, bytes));
                }
                Output::Discard(output) => outputs::discard(&self.shared, output),
                Output::Survey { run, thief, age } => {
                    self.forks(now).survey(run, thief.as_ref(), age)
                }
                Output::Promote { run, thief, count } => {
                    self.forks(now).give(run, thief.as_ref(), count)
                }
                Output::Joined(task, result) => self.forks(now).joined(task, result),
                Output::Launch(ready) => slots::launch(&self.shared, ready),
                Output::Serving(task, id) => self.waiters.serving(task, id),
                Output::Feed(run, feed) => {
                    let attempt = self.shared.slots.lock().attempt(run);
                    attempt.inspect(|attempt| attempt.feed(*feed));
                }
                Output::Stream(aggregator, news) => {
                    self.update_producer_buffer(aggregator, *news, now)
                }
                Output::Resolved(task, resolution) => self.waiters.resolve(task, resolution, now),
                Output::Event(event) => {
                    if let Event::LinkUp(peer) = &*event
                        && let Some(address) = peer.address()
                    {
                        self.sockets.linked(address);
                    }
                    events::note(&self.shared, &self.meters, *event);
                }
                Output::Left => left = true,
            }
        }
        if took_back || !self.offers.is_empty() {
            slots::offer(&self.shared, self.offers.drain(..));
        }
        left
    }

    fn drain_producer_buffer(&mut self, buffer: &ProducerBuffer, now: Time) {
        for input in buffer.take() {
            self.core.handle(now, Input::Stream(buffer.aggregator, input));
        }
    }

    fn update_producer_buffer(&mut self, aggregator: TaskId, news: StreamEvent, now: Time) {
        let mut buffers = self.shared.producer_buffers.lock();
        let buffer = match news {
            StreamEvent::Ended { .. } => buffers.remove(&aggregator),
            _ => buffers.get(&aggregator).cloned(),
        };
        drop(buffers);
        let (Some(buffer), is_closing) = (buffer, matches!(news, StreamEvent::Closing)) else {
            return;
        };
        buffer.apply(news);
        if is_closing {
            self.drain_producer_buffer(&buffer, now);
            self.core.handle(now, Input::Stream(aggregator, StreamInput::Sealed));
        }
    }

    fn forks(&mut self, now: Time) -> Forks<'_> {
        Forks { core: &mut self.core, shared: &self.shared, now }
    }
}

impl<T: Transport> Drop for Driver<T> {
    /// Puts the commands that the core never saw back in the inbox, for `waiters` to refuse.
    fn drop(&mut self) {
        self.shared.inbox.lock().commands.extend(self.commands.drain(..));
    }
}
