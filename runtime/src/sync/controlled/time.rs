//! A clock that moves only when it is told to, behind the API of `tokio::time`.

use slab::Slab;
use std::cell::RefCell;
use std::ops::Add;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

#[derive(Default)]
struct Clock {
    now: Duration,
    timers: Slab<Timer>,
}

struct Timer {
    deadline: Duration,
    waker: Option<Waker>,
}

thread_local!(static CLOCK: RefCell<Clock> = RefCell::default());

/// Begins a schedule, at zero and with no timers.
pub(crate) fn restart() {
    CLOCK.take();
}

pub(crate) fn now() -> Duration {
    CLOCK.with_borrow(|clock| clock.now)
}

/// When the first timer that somebody waits for is due.
pub(crate) fn next_deadline() -> Option<Duration> {
    CLOCK.with_borrow(|clock| {
        let awaited = clock.timers.iter().filter(|(_, timer)| timer.waker.is_some());
        awaited.map(|(_, timer)| timer.deadline).min()
    })
}

/// Sets the clock forward, and fires the timers that are then due.
pub(crate) fn advance_to(time: Duration) {
    let wakers: Vec<_> = CLOCK.with_borrow_mut(|clock| {
        clock.now = clock.now.max(time);
        let due = clock.timers.iter_mut().filter(|(_, timer)| timer.deadline <= time);
        due.filter_map(|(_, timer)| timer.waker.take()).collect()
    });
    wakers.into_iter().for_each(Waker::wake);
}

pub(crate) struct Instant(Duration);

impl Instant {
    pub fn now() -> Self {
        Self(now())
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, wait: Duration) -> Self {
        Self(self.0 + wait)
    }
}

/// The key of a timer, which stays until the schedule ends.
pub(crate) struct Sleep(usize);

pub(crate) fn sleep(wait: Duration) -> Sleep {
    let timer = Timer { deadline: now() + wait, waker: None };
    Sleep(CLOCK.with_borrow_mut(|clock| clock.timers.insert(timer)))
}

impl Sleep {
    pub fn is_elapsed(&self) -> bool {
        CLOCK.with_borrow(|clock| clock.timers[self.0].deadline <= clock.now)
    }

    pub fn reset(self: Pin<&mut Self>, deadline: Instant) {
        CLOCK.with_borrow_mut(|clock| clock.timers[self.0].deadline = deadline.0);
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.is_elapsed() {
            return Poll::Ready(());
        }
        CLOCK.with_borrow_mut(|clock| clock.timers[self.0].waker = Some(cx.waker().clone()));
        Poll::Pending
    }
}
