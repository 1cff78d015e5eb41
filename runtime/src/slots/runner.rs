//! The future that holds a slot: it pulls an attempt, runs it to its end, and pulls again.

use super::spawn_runners;
use super::strands::{Strands, in_turn};
use crate::host::{Symptom, Work};
use crate::state::attempt::Attempt;
use crate::state::references::lending;
use crate::state::registration::{Body, Prepared};
use crate::state::shared::{Command, Shared};
use crate::state::slot_pool::Slots;
use crate::state::trace;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use tasklane_core::Time;
use tasklane_core::internals::{Event, Exit, Fault, Next, Payload, Ready, panic_message};
use tracing::{Instrument, Level, Span, level_filters::LevelFilter};

/// Tasks that never wait would keep the runtime's thread for as long as there are more of them.
const RUNS_PER_YIELD: usize = 256;

struct Runner {
    shared: Arc<Shared>,
    /// The runner has ended in order: it gave its slot back, passed it on or never had one.
    retired: bool,
    /// When its attempt began.
    began: Time,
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
pub(super) fn new(shared: Arc<Shared>, launched: Option<Arc<Attempt>>) -> Work {
    let mut runner = Runner { shared, retired: false, began: Time::ZERO };
    Box::pin(async move {
        // An exit stays in this one place, as each move of it would stall the processor.
        let (mut current, mut exit, mut runs) = (launched, Exit::Stopped, 0);
        match current {
            Some(_) => runner.began = runner.shared.now(),
            None => runner.next(&mut current, &mut exit),
        }
        while let Some(attempt) = &current {
            pin!(run(attempt, &mut exit)).instrument(span_of(attempt)).await;
            runs += 1;
            if runs % RUNS_PER_YIELD == 0 {
                tokio::task::yield_now().await;
            }
            runner.next(&mut current, &mut exit);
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
        task = %assignment.attempt.task(),
        attempt = assignment.attempt.number(),
        name = shared.tasks[assignment.kind as usize].kind.name,
        node = %shared.me,
    );
    if let Some(parent) = assignment.extras.as_ref().and_then(|extras| extras.trace.as_ref()) {
        trace::set_parent(&span, parent);
    }
    span
}

impl Runner {
    /// Reports the `current` attempt, if there is one, and puts the next in its place. Both happen under
    /// one hold of the lock. Without a next attempt, the runner retires.
    fn next(&mut self, current: &mut Option<Arc<Attempt>>, exit: &mut Exit) {
        let (shared, kind) = (&self.shared, current.as_ref().map(|it| it.assignment.kind as usize));
        let mut slots = shared.slots.lock();
        let has_slot = match current {
            Some(attempt) => report_exit(&mut slots, attempt, exit),
            None => {
                slots.pool.arrive();
                true
            }
        };
        let now = shared.now();
        slots.pulled_at = if has_slot { now } else { slots.pulled_at };
        let unshared = current.as_mut().filter(|_| has_slot).and_then(Arc::get_mut);
        let spent = unshared.filter(|it| it.is_reusable());
        let (mut ended, mut parked) = (None, None);
        if !spent.is_some_and(|it| it.reuse(|run, over| slots.pool.next_item(now, run, over))) {
            ended = current.take();
            match if has_slot { slots.pool.next(now) } else { Next::Retire } {
                Next::Start(Ready { run, assignment, .. }) => {
                    *current = Some(Arc::new(Attempt::new(shared.clone(), run, assignment, false)));
                }
                Next::HandOver(run) => {
                    let attempt =
                        slots.attempt(run).expect("the pool and the table change together");
                    shared.record(|| Event::Resumed(attempt.assignment.attempt));
                    parked = Some(attempt);
                }
                Next::Retire => {}
            }
        }
        if let Some(attempt) = current {
            shared.record(|| Event::Pulled(attempt.assignment.attempt));
            slots.pulled.insert(attempt.run.index(), attempt.clone());
        }
        // While the runner has work, its reports can wait for a driver that is about to take a turn.
        if current.is_some() && slots.is_driver_due() {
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
    slots.pulled.remove(attempt.run.index());
    attempt.shared.record(|| Event::Exited(attempt.assignment.attempt, exit.clone()));
    slots.pool.exit(attempt.run, std::mem::replace(exit, Exit::Stopped))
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
    let (task, shared) = (attempt.assignment.attempt.task(), &attempt.shared);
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

/// `exit` is `Stopped` until the attempt has another.
async fn run(attempt: &Arc<Attempt>, exit: &mut Exit) {
    let Attempt { shared, assignment, .. } = &**attempt;
    let prepare = shared.tasks[assignment.kind as usize].prepare;
    let is_resident =
        attempt.extras().and_then(|extras| extras.fork).is_some_and(|fork| fork.resident);
    let prepare = || {
        if is_resident {
            resident(attempt.clone())
        } else if let Some(symptom) = shared.recording.then(|| shared.host.symptom()).flatten() {
            sick(symptom, prepare(&assignment.payload, attempt.clone()))
        } else {
            prepare(&assignment.payload, attempt.clone())
        }
    };
    let mut running = match guarded(|| lending(prepare)).flatten() {
        Ok(body) => Running { body, strands: Strands::default(), is_resident },
        Err(fault) => return *exit = Exit::Fault(fault),
    };
    if let Some(delay) = shared.recording.then(|| shared.host.hiccup()).flatten() {
        delay.await;
    }
    if !attempt.is_stopped() {
        shared.record(|| Event::Entered(assignment.attempt));
        shared.report_entry(attempt.run);
        let mut first = true;
        poll_fn(|cx| poll_body(attempt, &mut running, exit, std::mem::take(&mut first), cx)).await;
    }
    attempt.explain(exit);
    // How the body ended matters more than a panic in its destructors.
    let _ = guarded(|| drop(running));
    if attempt.is_reusable() {
        return;
    } else if Arc::strong_count(attempt) > 2 {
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
    if slots.pool.park(attempt.run) {
        shared.record(|| Event::Parked(attempt.assignment.attempt));
        drop(slots);
        shared.driver.wake();
    }
}

/// Asks for a slot for a parked attempt, and returns whether it has one. If not, the attempt is
/// woken when it gets one.
fn try_resume(attempt: &Attempt) -> bool {
    let mut slots = attempt.shared.slots.lock();
    if !slots.pool.resume(attempt.run) {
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
