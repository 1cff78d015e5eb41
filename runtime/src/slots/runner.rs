//! The future that holds a slot: it pulls an attempt, runs it to its end, and pulls again.

use super::spawn_runners;
use super::strands::{Strands, in_turn};
use crate::host::{Symptom, Work};
use crate::state::attempt::{Attempt, RUNNER_AND_POOL};
use crate::state::references::lending;
use crate::state::registration::{Body, Prepared};
use crate::state::shared::{Command, Shared};
use crate::state::slot_pool::Slots;
use crate::state::trace;
use crate::sync::atomic::Ordering::Release;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use tasklane_core::Time;
use tasklane_core::internals::{Event, Exit, Fault, Next, Payload, panic_message};
use tracing::{Instrument, Level, Span, level_filters::LevelFilter};

/// Tasks that never wait would keep the runtime's thread for as long as there are more of them.
const RUNS_PER_YIELD: usize = 256;

struct Runner {
    shared: Arc<Shared>,
    /// The runner has ended in order: it gave its slot back, passed it on or never had one.
    retired: bool,
    /// When its attempt began.
    began: Time,
    passage: Passage,
}

/// What goes into an attempt and comes out. It stays in one place, as each move would stall the processor.
struct Passage {
    payload: Payload,
    /// As [`Slots::expect_entry`] has answered.
    is_quiet: bool,
    /// `Stopped`, until the attempt has another.
    exit: Exit,
}

impl Drop for Runner {
    /// A runner is dropped early only when the runtime that runs the node's tasks shuts down. The
    /// node can then run nothing, so it stops.
    fn drop(&mut self) {
        if !self.retired {
            self.shared.command(Command::Stop);
        }
    }
}

/// Makes a runner. Given a `launched` attempt, the runner has no slot and runs only that attempt.
pub(super) fn new(shared: Arc<Shared>, launched: Option<(Arc<Attempt>, Payload)>) -> Work {
    let (mut current, payload) = launched.unzip();
    let passage =
        Passage { payload: payload.unwrap_or_default(), is_quiet: false, exit: Exit::Stopped };
    let mut runner = Runner { shared, retired: false, began: Time::ZERO, passage };
    Box::pin(async move {
        let mut runs = 0;
        match current {
            Some(_) => runner.began = runner.shared.now(),
            None => runner.next(&mut current),
        }
        while let Some(attempt) = &current {
            pin!(run(attempt, &mut runner.passage)).instrument(span_of(attempt)).await;
            runs += 1;
            if runs % RUNS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
            runner.next(&mut current);
        }
    })
}

#[inline]
fn span_of(Attempt { shared, assignment, .. }: &Attempt) -> Span {
    if LevelFilter::current() < Level::INFO {
        return Span::none();
    }
    let span = tracing::info_span!(
        parent: None,
        "attempt",
        task = %assignment.id().task(),
        attempt = assignment.id().number(),
        name = shared.tasks[assignment.kind()].kind.name,
        node = %shared.me,
    );
    if let Some(parent) = assignment.extras().and_then(|extras| extras.trace.as_ref()) {
        trace::set_parent(&span, parent);
    }
    span
}

impl Runner {
    /// Reports the `current` attempt, if there is one, and puts the next in its place. Both happen under
    /// one hold of the lock. Without a next attempt, the runner retires.
    fn next(&mut self, current: &mut Option<Arc<Attempt>>) {
        let (shared, kind) = (&self.shared, current.as_ref().map(|it| it.assignment.kind()));
        let Passage { payload, is_quiet, exit } = &mut self.passage;
        let mut slots = shared.slots.lock();
        let (has_slot, mut in_table) = match current {
            Some(attempt) => {
                let has_slot = report_exit(&mut slots, attempt, exit);
                (has_slot, slots.pulled.remove(attempt.run().index()))
            }
            None => {
                slots.pool.arrive();
                (true, None)
            }
        };
        let now = shared.now();
        slots.pulled_at = if has_slot { now } else { slots.pulled_at };
        let (mut ended, mut parked) = (None, None);
        let spent = in_table.as_ref().filter(|_| has_slot);
        let is_reused = spent.is_some_and(|attempt| attempt.reuse(&mut slots.pool, now, payload));
        if !is_reused {
            (in_table, ended) = (None, current.take());
            match if has_slot { slots.pool.next(now) } else { Next::Retire } {
                Next::Start(ready) => {
                    let attempt;
                    (attempt, *payload) = Attempt::new(shared.clone(), ready, false);
                    (in_table, *current) = (Some(attempt.clone()), Some(attempt));
                }
                Next::HandOver(run) => {
                    let attempt =
                        slots.attempt(run).expect("the pool and the table change together");
                    shared.record(|| Event::Resumed(attempt.assignment.id()));
                    parked = Some(attempt);
                }
                Next::Retire => {}
            }
        }
        if let Some(attempt) = in_table {
            shared.record(|| Event::Pulled(attempt.assignment.id()));
            // One that is not reused is likely to wait, and the driver's look at it would cost a cache miss.
            *is_quiet = is_reused && slots.expect_entry(attempt.run());
            slots.pulled.insert(attempt.run().index(), attempt);
        }
        if current.is_some() && slots.can_reports_wait() {
            drop(slots);
        } else {
            shared.wake_driver(slots);
        }
        parked.iter().for_each(|attempt| attempt.wake());
        kind.into_iter().for_each(|kind| shared.run_seconds[kind].record(now.since(self.began)));
        ended.into_iter().for_each(Attempt::finish);
        (self.began, self.retired) = (now, current.is_none());
    }
}

/// Removes an attempt that has ended from the pool. Returns whether it held a slot.
#[inline(always)]
fn report_exit(slots: &mut Slots, attempt: &Attempt, exit: &mut Exit) -> bool {
    slots.report_quiet_entry(attempt);
    attempt.shared.record(|| Event::Exited(attempt.assignment.id(), exit.clone()));
    slots.pool.exit(attempt.run(), std::mem::replace(exit, Exit::Stopped))
}

#[inline(always)]
fn guarded<T>(code: impl FnOnce() -> T) -> Result<T, Box<Fault>> {
    catch_unwind(AssertUnwindSafe(code))
        .map_err(|panic| Box::new(Fault::Panicked(panic_message(&*panic))))
}

struct Running {
    body: Body,
    strands: Strands,
    /// The attempt runs a *resident* fork: one that this slot took from another on this node.
    is_resident: bool,
}

impl Running {
    #[inline(always)]
    fn poll(
        &mut self,
        attempt: &Arc<Attempt>,
        exit: &mut Exit,
        cx: &mut task::Context,
    ) -> Poll<()> {
        let polled = in_turn(|| self.body.as_mut().poll(cx).map(|it| *exit = it));
        if polled.is_pending() && in_turn(|| self.strands.poll(attempt, cx)) {
            attempt.keep_slot();
        }
        polled
    }
}

/// The body of a resident fork. The fork is never encoded, and its value goes straight to its
/// parent.
fn resident(attempt: Arc<Attempt>) -> Prepared {
    let (task, shared) = (attempt.assignment.id().task(), &attempt.shared);
    let parent = shared.promoted.lock().get(&task.serial()).cloned();
    let gone = || Fault::Undecodable("a fork that this node does not have".into());
    let (parent, serial) = parent.filter(|_| task.owner() == shared.me.id()).ok_or_else(gone)?;
    Ok(Box::pin(async move {
        let child =
            parent.fork_table.lock().taken.get_mut(&serial).and_then(|taken| taken.fork.take());
        if let Some(child) = child {
            let place = attempt.place();
            parent.settle(serial, child.run(attempt, place).await);
        }
        Exit::Value(Payload::EMPTY)
    }))
}

/// What a simulated sickness makes of a body.
#[cold]
fn sick(symptom: Symptom, body: Prepared) -> Prepared {
    let body = body?;
    match symptom {
        Symptom::Refuses(fault) => Err(fault.into()),
        Symptom::Fails(fault) => Ok(Box::pin(async { Exit::Fault(Box::new(fault)) })),
        Symptom::Waits(wait) => Ok(Box::pin(async { (wait.await, body.await).1 })),
    }
}

async fn run(attempt: &Arc<Attempt>, passage: &mut Passage) {
    let Passage { payload, is_quiet, exit } = passage;
    let Attempt { shared, assignment, .. } = &**attempt;
    let prepare = shared.tasks[assignment.kind()].prepare;
    let is_resident =
        attempt.extras().and_then(|extras| extras.fork).is_some_and(|fork| fork.resident);
    let prepare = || {
        if is_resident {
            resident(attempt.clone())
        } else if let Some(symptom) = shared.recording.then(|| shared.host.symptom()).flatten() {
            sick(symptom, prepare(payload, attempt.clone()))
        } else {
            prepare(payload, attempt.clone())
        }
    };
    let mut place = None;
    let begin = |body| place = Some(Running { body, strands: Strands::default(), is_resident });
    if let Err(fault) = guarded(|| lending(|| prepare().map(begin))).flatten() {
        *exit = Exit::Fault(fault);
    }
    *payload = Payload::EMPTY;
    let Some(running) = &mut place else { return };
    if let Some(delay) = shared.recording.then(|| shared.host.hiccup()).flatten() {
        delay.await;
    }
    if !attempt.is_stopped() {
        shared.record(|| Event::Entered(assignment.id()));
        match is_quiet {
            true => attempt.has_entered.store(true, Release),
            false => shared.report_entry(attempt.run()),
        }
        let mut first = true;
        poll_fn(|cx| poll_body(attempt, running, exit, std::mem::take(&mut first), cx)).await;
    }
    attempt.explain(exit);
    // How the body ended matters more than a panic in its destructors.
    let _ = guarded(|| place = None);
    if attempt.is_reusable() {
        return;
    } else if Arc::strong_count(attempt) > RUNNER_AND_POOL {
        // Beside the runner and the pool, a fork that was never joined may refer to the attempt
        // that stores it. Dropping such forks breaks that cycle.
        let left = (
            std::mem::take(&mut *attempt.fork_table.lock()),
            std::mem::take(&mut attempt.control.lock().new_strands),
        );
        let _ = guarded(|| drop(left));
    }
    if attempt.control.lock().waits.blocking > 0 {
        // Blocking code that outlives the body may run until it sees the attempt cancelled.
        attempt.stop();
    }
    poll_fn(|cx| {
        let mut control = attempt.control.lock();
        if control.waits.blocking == 0 {
            return Poll::Ready(());
        }
        (control.waker, control.parked) = (Some(cx.waker().clone()), false);
        Poll::Pending
    })
    .await;
}

#[inline(always)]
fn poll_body(
    attempt: &Arc<Attempt>,
    running: &mut Running,
    exit: &mut Exit,
    first: bool,
    cx: &mut task::Context,
) -> Poll<()> {
    if !first {
        let mut control = attempt.control.lock();
        control.waker = control.parked.then(|| cx.waker().clone());
        let parked = control.parked;
        drop(control);
        if attempt.is_stopped() {
            return Poll::Ready(());
        }
        if parked && !try_resume(attempt) {
            return Poll::Pending;
        }
    }
    let is_resident = running.is_resident;
    let mut poll = || guarded(|| running.poll(attempt, exit, cx));
    match if is_resident { attempt.as_slot_holder(poll) } else { poll() } {
        Ok(Poll::Pending) => {}
        Ok(Poll::Ready(())) => return Poll::Ready(()),
        Err(panicked) => {
            *exit = Exit::Fault(panicked);
            return Poll::Ready(());
        }
    }
    let mut control = attempt.control.lock();
    let parks = control.waits.parks() && !attempt.assignment.is_slotless();
    control.polls += 1;
    let yielded = std::mem::take(&mut control.waits.yielded);
    (control.waker, control.parked) = (Some(cx.waker().clone()), parks);
    drop(control);
    if attempt.is_stopped() {
        return Poll::Ready(());
    }
    if parks {
        park(attempt);
    } else if yielded {
        cx.waker().wake_by_ref();
    }
    Poll::Pending
}

/// Gives up the slot of an attempt that waits for its children.
fn park(attempt: &Attempt) {
    let shared = &attempt.shared;
    let mut slots = shared.slots.lock();
    slots.report_quiet_entries();
    if slots.pool.park(attempt.run()) {
        shared.record(|| Event::Parked(attempt.assignment.id()));
        drop(slots);
        shared.driver.wake();
    }
}

/// Asks for a slot for a parked attempt, and returns whether it has one. If not, the attempt is
/// woken when it gets one.
fn try_resume(attempt: &Attempt) -> bool {
    let mut slots = attempt.shared.slots.lock();
    if !slots.pool.resume(attempt.run()) {
        if spawn_runners(&attempt.shared, slots) == 0 {
            // No slot is free, and the core may owe it an overdraft.
            attempt.shared.driver.wake();
        }
        return false;
    }
    drop(slots);
    let mut control = attempt.control.lock();
    (control.waker, control.parked) = (None, false);
    true
}
