//! The one future that feeds a node's core and carries out what it says. Where and when tasks
//! run is the core's to decide.
//!
//! Each turn takes all the inputs that are there, up to a cap, and then all the outputs. So a busy
//! node works in batches with one write for each link, and an idle one answers at once.

mod batches;
mod duties;
mod events;
mod forks;
mod meters;
mod outputs;
mod sockets;
mod spin;
mod store;
mod submissions;
mod waiters;

use crate::state::alarm::Alarm;
use crate::state::shared::{Command, Like, Shared};
use crate::transport::Transport;
use duties::Duties;
use sockets::Sockets;
use spin::Spinner;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use tasklane_core::driver::{Core, NextTurn, RunId};
use tasklane_core::internals::Report;
use tasklane_core::internals::operator::Holdings;
use tasklane_core::{Stats, Time};
use tokio::sync::oneshot;
use waiters::live_tasks;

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
                let mut driver = Loop::new(core, shared, sockets);
                std::future::poll_fn(|cx| driver.turn(cx)).await;
            }
            Err(error) => drop(started.send(Err(error))),
        }
    }))?;
    listening.await.map_err(|_| io::Error::other("the node's driver ended before it listened"))?
}

struct Loop<T: Transport> {
    core: Core,
    shared: Arc<Shared>,
    duties: Duties<T>,
    commands: VecDeque<Command>,
    /// What the last plain task among those was like.
    last_like: Option<Like>,
    reports: Vec<(RunId, Report)>,
    alarm: Alarm,
    spinner: Spinner,
}

impl<T: Transport> Loop<T> {
    fn new(mut core: Core, shared: Arc<Shared>, sockets: Sockets<T>) -> Self {
        // From this first call on, the core keeps them.
        core.samples();
        Self {
            core,
            duties: Duties::new(shared.clone(), sockets),
            shared,
            commands: VecDeque::new(),
            last_like: None,
            reports: Vec::new(),
            alarm: Alarm::new(),
            spinner: Spinner::default(),
        }
    }

    fn turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.shared.driver.register(cx.waker());
        self.duties.sockets.poll(cx, &mut self.core, &self.shared);
        // Read after the inputs were taken, the clock is never earlier than they happened.
        self.shared.slots.lock().swap_reports(&mut self.reports);
        if self.commands.is_empty() {
            self.fetch_commands();
        }
        let now = self.shared.now();
        self.duties.now = now;
        if !self.take_commands(now) {
            return Poll::Ready(());
        }
        self.take_reports(now);
        self.duties.store.poll(cx, now, &mut self.core);
        let turn = self.core.turn(now, &mut self.duties);
        self.duties.end_turn();
        let stats = self.stats();
        self.duties.meters.publish(&stats);
        self.duties.meters.record(self.core.samples());
        let (congestion, task_bytes) = self.duties.waiters.deliver(&stats, now);
        let Stats { shuffle_bytes, spilled_bytes, .. } = stats;
        let shuffle_memory = self.shared.spill_store.budget();
        self.core.set_holdings(Holdings {
            task_bytes,
            shuffle_bytes,
            spilled_bytes,
            shuffle_memory,
        });
        if congestion != self.shared.congestion() {
            self.set_congestion(congestion, now);
            cx.waker().wake_by_ref();
        }
        let has_called = self.duties.store.end_turn();
        let NextTurn::Until(deadline) = turn else { return Poll::Ready(()) };
        let awaited = self.spinner.awaited(&stats);
        let deadline = deadline.min(self.duties.waiters.next_turn);
        let deadline = self.shared.slots.lock().expect_driver(deadline, now);
        let is_due = self.alarm.poll(deadline, &self.shared, cx).is_ready();
        if is_due || has_called || !self.commands.is_empty() {
            cx.waker().wake_by_ref();
        } else if let Some(backoff) = awaited {
            let Shared { host, driver, .. } = &*self.shared;
            backoff.try_spinning(|| host.spin(&|| driver.was_woken()));
        }
        Poll::Pending
    }

    fn set_congestion(&mut self, congestion: u64, now: Time) {
        self.shared.congestion.store(congestion, SeqCst);
        self.core.set_congested(now, congestion > 0);
        if congestion > 0 {
            self.duties.waiters.ask_readers(&mut self.core, now);
        }
    }

    fn stats(&self) -> Stats {
        let mut stats = self.core.stats();
        self.shared.spill_store.count(&mut stats);
        if self.shared.recording && stats.is_idle() {
            let own = || self.duties.waiters.leftover().or_else(|| self.shared.leftover());
            stats.leftover = stats.leftover.or_else(own);
        }
        stats
    }

    /// Returns whether the node is to go on.
    fn take_commands(&mut self, now: Time) -> bool {
        let (mut taken, backlog, core) = (0, self.commands.len(), &mut self.core);
        while taken < SUBMISSIONS_PER_TURN
            && let Some(command) = self.commands.pop_front()
        {
            taken += 1;
            if !matches!(command, Command::Submit(_) | Command::SubmitPlain(_)) {
                self.duties.waiters.end_batch(core, now);
            }
            match command {
                Command::Submit(submitted) => {
                    taken += submitted.tasks.len();
                    self.duties.waiters.submit(core, now, *submitted);
                }
                Command::SubmitPlain(plain) => {
                    self.duties.waiters.submit_plain(core, now, plain, &mut self.last_like)
                }
                Command::Cancel(mailbox) => {
                    live_tasks(&mailbox, core).into_iter().for_each(|task| core.cancel(now, task));
                }
                Command::Await(mailbox) => {
                    let live = live_tasks(&mailbox, core);
                    live.into_iter().rev().for_each(|task| core.await_task(now, task));
                }
                Command::AwaitFork(attempt, serial) => {
                    let task = attempt.fork_table.lock().taken.get(&serial).and_then(|it| it.task);
                    task.into_iter().for_each(|task| core.await_task(now, task));
                }
                Command::Read(id, bytes) => core.on_read(now, id, bytes),
                Command::Promote(attempt, serial) => {
                    self.duties.promote(&attempt, serial, Some(&self.shared.me), core);
                }
                Command::CancelFork(task) => core.cancel(now, task),
                Command::ProducerBuffer(it) => core.on_stream(now, it.aggregator, it.take()),
                Command::Close(mailbox) => {
                    let live = live_tasks(&mailbox, core);
                    live.into_iter().for_each(|task| core.close_aggregator(now, task));
                }
                Command::ForgetValue(serial) => core.forget_value(now, serial),
                Command::ReadValue(reader, wanted, sender) => {
                    self.duties.readers.insert(reader, sender);
                    core.read_value(now, reader, *wanted);
                }
                Command::AbandonRead(reader) => {
                    self.duties.readers.remove(&reader);
                    core.abandon_read(reader);
                }
                Command::Copied(output, is_held) => core.on_copied(now, output, is_held),
                Command::Durable(asked) => self.duties.store.ask(*asked, now, core),
                Command::ForgetRequest(id) => self.duties.store.forget(id, core),
                Command::Ask(number, peer, question, answer_to) => {
                    match core.ask(now, number, peer, *question) {
                        Ok(()) => _ = self.duties.askers.insert(number, answer_to),
                        Err(problem) => _ = answer_to.send(Err(problem)),
                    }
                }
                Command::ForgetQuestion(number) => _ = self.duties.askers.remove(&number),
                Command::Refused => {
                    let refusals = self.shared.inbox.lock().refusals.take();
                    for (kind, cause, count) in refusals {
                        core.note_refused(now, kind, &cause, count);
                    }
                }
                Command::Leave(grace) => core.leave(now, grace),
                Command::HeedDrain => core.heed_drain(now),
                Command::Publish => {
                    let mut published = self.shared.published.lock();
                    published.is_unread = false;
                    core.publish(now, published.facts.clone());
                }
                Command::Stop => return false,
            }
        }
        self.duties.waiters.end_batch(core, now);
        // Commands that arrived while older ones were queued here have already spent their wake-up,
        // so fetch them now.
        if backlog > 0 && self.commands.is_empty() {
            self.fetch_commands();
        }
        true
    }

    /// Exchanges the empty queue for the inbox's.
    fn fetch_commands(&mut self) {
        self.last_like = None;
        self.commands.shrink_to(SUBMISSIONS_PER_TURN);
        let mut inbox = self.shared.inbox.lock();
        std::mem::swap(&mut self.commands, &mut inbox.commands);
        inbox.is_driver_woken = false;
    }

    fn take_reports(&mut self, now: Time) {
        for (run, mut report) in self.reports.drain(..) {
            if let Report::Progress(progress) = &mut report {
                let latest = self.shared.attempt(run).and_then(|it| it.take_progress());
                *progress = latest.unwrap_or(*progress);
            }
            self.core.report(now, run, report);
        }
    }
}

impl<T: Transport> Drop for Loop<T> {
    /// Puts the commands that the core never saw back in the inbox, for the waiters to refuse.
    fn drop(&mut self) {
        self.shared.inbox.lock().commands.extend(self.commands.drain(..));
    }
}
