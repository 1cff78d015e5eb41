//! The future of a fork, which runs the child itself unless that was taken.

use super::child::{Body, Forkable, Typed, caught, panicked};
use crate::state::attempt::{Attempt, Wait};
use crate::state::fork_table::{Child, EncodedOutcome, Settled};
use crate::state::shared::Command;
use crate::sync::thread_local;
use crate::task::Task;
use crate::task::context::Context;
use crate::task::error::Error;
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, Abortable};
use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use tasklane_core::internals::Place;
use tasklane_core::{Cause, Keys, Limit, Started};
use tokio::sync::oneshot;

/// The most joins that are polled within each other. A deeper child runs as a strand of its own,
/// which the slot polls from the top of its stack.
const MAX_NESTED: u32 = 32;

thread_local! {
    static NESTED: Cell<u32> = const { Cell::new(0) };
    /// How many joins lie above the strand that is being polled.
    static BELOW: Cell<usize> = const { Cell::new(0) };
}

type Start<O, E> = fn(Box<dyn Child>, Arc<Attempt>) -> Body<O, E>;

/// The functions that a join needs of its child's type, once that type is erased.
struct Vtable<O, E> {
    start: Start<O, E>,
    decode: fn(EncodedOutcome, usize) -> Result<O, Error<E>>,
}

#[inline]
fn start<F: Forkable>(child: Box<dyn Child>, attempt: Arc<Attempt>) -> Body<F::Output, F::Error> {
    let child = *(child as Box<dyn Any>).downcast::<F>().expect("a serial names one fork");
    let cx = Context::at(attempt, Forkable::place(&child));
    child.start(cx)
}

enum State<O, E> {
    /// On the deque, or taken from it.
    Queued(Arc<Attempt>, u64, Vtable<O, E>, Option<Wait>),
    /// To run in the first poll.
    Inline(Arc<Attempt>, Body<O, E>),
    Running(Body<O, E>),
    Strand(oneshot::Receiver<Result<O, Error<E>>>, AbortHandle),
    Refused(Box<Cause>),
    Done,
}

/// A child of a running task, and the future of its outcome.
///
/// The child may not start until this is awaited. Dropping it cancels the child.
#[must_use = "dropping a fork cancels it"]
pub struct Fork<O, E>(State<O, E>);

tasklane_core::opaque_debug!(Fork<O, E>);

impl<O, E> Unpin for Fork<O, E> {}

impl<O: Send + 'static, E: Send + 'static> Fork<O, E> {
    fn refused(cause: Cause) -> Self {
        Self(State::Refused(Box::new(cause)))
    }

    #[inline]
    fn child_place(cx: &Context) -> Result<Place, Self> {
        let (place, limit) = (cx.next_place(), cx.attempt.shared.settings.max_fork_depth);
        if place.depth() <= limit {
            Ok(place)
        } else {
            Err(Self::refused(Cause::LimitReached(Limit::ForkDepth(limit))))
        }
    }

    #[inline]
    pub(super) fn inline<T: Task<Output = O, Error = E>>(cx: &Context, task: T) -> Self {
        let inline = |place| {
            let body = Typed(task, place).start(Context::at(cx.attempt.clone(), place));
            Self(State::Inline(cx.attempt.clone(), body))
        };
        Self::child_place(cx).map_or_else(|refused| refused, inline)
    }

    #[inline]
    pub(super) fn queue<F: Forkable<Output = O, Error = E>>(
        cx: &Context,
        child: impl FnOnce(Place) -> F,
        key: Result<Option<Keys>, Cause>,
    ) -> Self {
        let (child, key): (Box<dyn Child>, _) = match (Self::child_place(cx), key) {
            (Ok(place), Ok(key)) => (Box::new(child(place)), key),
            (Err(refused), _) => return refused,
            (_, Err(cause)) => return Self::refused(cause),
        };
        let (attempt, shared) = (&cx.attempt, &cx.attempt.shared);
        let travels =
            key.is_some() || (shared.recording && F::kind().is_some() && shared.host.promotes());
        let mut fork_table = attempt.fork_table.lock();
        if fork_table.deque.len() + fork_table.taken.len() >= shared.settings.max_tasks {
            drop(fork_table);
            return Self::refused(Cause::LimitReached(Limit::Tasks(shared.settings.max_tasks)));
        }
        let serial = fork_table.deque.next_serial();
        if travels && !attempt.is_standalone() {
            fork_table.insert(serial, Some(child), key);
            drop(fork_table);
            shared.command(Command::Promote(attempt.clone(), serial));
        } else if fork_table.deque.push(serial, child) {
            drop(fork_table);
            attempt.note_forked();
        }
        Self(State::Queued(
            attempt.clone(),
            serial,
            Vtable { start: start::<F>, decode: F::decode },
            None,
        ))
    }

    /// Returns the child if it is still on the deque, or else how it has ended, if it has.
    #[inline]
    fn claim(
        attempt: &Arc<Attempt>,
        serial: u64,
        cx: &task::Context<'_>,
    ) -> Result<Box<dyn Child>, Poll<Option<Settled>>> {
        let mut fork_table = attempt.fork_table.lock();
        if let Some(child) = fork_table.deque.take(serial) {
            return Ok(child);
        }
        Err(match fork_table.taken.get_mut(&serial) {
            Some(taken) if taken.join.settled.is_none() => {
                if taken.join.waker.replace(cx.waker().clone()).is_none() && taken.has_key() {
                    drop(fork_table);
                    attempt.shared.command(Command::AwaitFork(attempt.clone(), serial));
                }
                Poll::Pending
            }
            taken => Poll::Ready(taken.and_then(|taken| taken.join.settled.take())),
        })
    }

    #[cold]
    fn strand(attempt: &Arc<Attempt>, body: Body<O, E>) -> State<O, E> {
        // Local forks that share one context have no depth of their own.
        let (depth, limit) =
            (BELOW.get() + MAX_NESTED as usize, attempt.shared.settings.max_fork_depth);
        if depth > limit {
            return State::Refused(Box::new(Cause::LimitReached(Limit::ForkDepth(limit))));
        }
        let mut body = Box::pin(caught(body));
        let body = std::future::poll_fn(move |cx| {
            let outer = BELOW.replace(depth);
            (body.as_mut().poll(cx), BELOW.set(outer)).0
        });
        let ((sender, result), (abort, registration)) =
            (oneshot::channel(), AbortHandle::new_pair());
        let strand = Abortable::new(body.map(|it| drop(sender.send(it))), registration);
        attempt.slot_holder().add_strand(Box::pin(strand.map(drop)));
        State::Strand(result, abort)
    }
}

impl<O: Send + 'static, E: Send + 'static> Future for Fork<O, E> {
    type Output = Result<O, Error<E>>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        let cancelled = |started| Err(Error::new(Cause::Cancelled, started));
        if let State::Queued(attempt, ..) | State::Inline(attempt, _) = &self.0 {
            if attempt.is_stopped() {
                return Poll::Ready(cancelled(Started::Maybe));
            } else if attempt.count_join() {
                attempt.slot_holder().keep_slot();
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let nested = NESTED.get();
        let mut body = match std::mem::replace(&mut self.0, State::Done) {
            State::Queued(attempt, serial, vtable, wait) => {
                match Self::claim(&attempt, serial, cx) {
                    Ok(child) if nested < MAX_NESTED => (vtable.start)(child, attempt),
                    Ok(child) => {
                        self.0 = Self::strand(&attempt, (vtable.start)(child, attempt.clone()));
                        return self.poll(cx);
                    }
                    Err(Poll::Pending) => {
                        let wait = wait.unwrap_or_else(|| attempt.begin_wait());
                        self.0 = State::Queued(attempt, serial, vtable, Some(wait));
                        return Poll::Pending;
                    }
                    Err(Poll::Ready(settled)) => {
                        attempt.abandon_fork(serial);
                        return Poll::Ready(match settled {
                            Some(Settled::Here(result, _)) => {
                                *result.downcast().expect("a serial names one fork")
                            }
                            Some(Settled::Encoded(result)) => {
                                (vtable.decode)(result, attempt.limits().depth)
                            }
                            None => cancelled(Started::Maybe),
                        });
                    }
                }
            }
            State::Inline(attempt, body) if nested >= MAX_NESTED => {
                self.0 = Self::strand(&attempt, body);
                return self.poll(cx);
            }
            State::Inline(_, body) | State::Running(body) => body,
            State::Strand(mut result, abort) => {
                // Once tokio's cooperative budget is spent, each of many siblings would wake the
                // parent without making progress. So this poll is exempt from the budget.
                let polled = tokio::task::unconstrained(&mut result)
                    .poll_unpin(cx)
                    .map(|it| it.unwrap_or_else(|_| cancelled(Started::Maybe)));
                self.0 = if polled.is_ready() { State::Done } else { State::Strand(result, abort) };
                return polled;
            }
            State::Refused(cause) => return Poll::Ready(Err(Error::new(*cause, Started::No))),
            State::Done => panic!("a fork was polled after its end"),
        };
        NESTED.set(nested + 1);
        let polled = catch_unwind(AssertUnwindSafe(|| body.as_mut().poll(cx)));
        NESTED.set(nested);
        match polled {
            Ok(Poll::Ready(result)) => Poll::Ready(result.map_err(Error::of_task)),
            Ok(Poll::Pending) => {
                self.0 = State::Running(body);
                Poll::Pending
            }
            Err(panic) => Poll::Ready(Err(panicked(panic))),
        }
    }
}

impl<O, E> Drop for Fork<O, E> {
    #[inline]
    fn drop(&mut self) {
        match &self.0 {
            State::Queued(attempt, serial, ..) => attempt.abandon_fork(*serial),
            State::Strand(_, abort) => abort.abort(),
            State::Inline(..) | State::Running(_) | State::Refused(_) | State::Done => {}
        }
    }
}
