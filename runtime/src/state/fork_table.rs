//! One attempt's forks: those that wait on its deque, and those that have been taken from it.
//!
//! A fork's *join* is the future that awaits it. A *strand* is a fork that the attempt's runner
//! polls beside the body.

use super::attempt::Attempt;
use super::shared::Command;
use super::unread::Unread;
use crate::codec::Limits;
use crate::host::Work;
use crate::sync::thread_local;
use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use std::any::Any;
use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use tasklane_core::internals::{self, Failed, Fault, Fork, Kind, Payload, Place, Report, Taken};

/// The outcome of a fork that ran as a task.
pub(crate) type EncodedOutcome = Result<Payload, Box<Failed>>;

/// A fork with its type erased, as the deque and the driver hold it.
pub(crate) trait Child: Any + Send {
    fn place(&self) -> Place;

    fn place_mut(&mut self) -> &mut Place;

    /// The fork's task type, or `None` for a local fork, which cannot leave the node.
    fn kind(&self) -> Option<&'static Kind>;

    fn encode(&self, limits: Limits) -> Result<Payload, Fault>;

    /// Runs the fork somewhere other than in its join. The boxed result is for the join to
    /// downcast.
    fn run(self: Box<Self>, attempt: Arc<Attempt>, place: Place) -> BoxFuture<'static, Settled>;
}

/// The outcome of a fork that ran somewhere other than in its join.
pub(crate) enum Settled {
    /// With the memory that it takes.
    Here(Box<dyn Any + Send>, usize),
    Encoded(EncodedOutcome),
}

impl Settled {
    fn size(&self) -> usize {
        match self {
            Self::Here(_, size) => *size,
            Self::Encoded(Ok(value)) => value.len(),
            Self::Encoded(Err(failed)) => failed.error.len(),
        }
    }
}

impl Fork for Box<dyn Child> {
    fn place(&self) -> Place {
        Child::place(&**self)
    }

    fn set_place(&mut self, place: Place) {
        *self.place_mut() = place;
    }

    fn kind(&self) -> Option<&'static Kind> {
        Child::kind(&**self)
    }
}

/// What is kept for the join of a fork that runs somewhere else.
#[derive(Default)]
pub(crate) struct Join {
    /// The strand that runs the fork, to stop if that is abandoned.
    strand: Option<AbortHandle>,
    pub settled: Option<Settled>,
    unread: Option<Unread>,
    pub waker: Option<Waker>,
}

/// An attempt's forks. A fork is a user's value, whose destructor may drop further forks and so
/// lock this table. So no fork is dropped under the lock.
pub(crate) type ForkTable = internals::ForkTable<Box<dyn Child>, Join>;

/// Drops a child without recursion, as it may hold a fork whose child holds another, and so on.
pub(crate) fn discard(child: Box<dyn Child>) {
    thread_local!(static TO_DROP: RefCell<Option<Vec<Box<dyn Child>>>> = const { RefCell::new(None) });
    let is_outermost = TO_DROP.with_borrow_mut(|to_drop| {
        let is_new = to_drop.is_none();
        to_drop.get_or_insert_default().push(child);
        is_new
    });
    if is_outermost {
        while let Some(child) = TO_DROP.with_borrow_mut(|to_drop| to_drop.as_mut()?.pop()) {
            let _ = catch_unwind(AssertUnwindSafe(|| drop(child)));
        }
        TO_DROP.set(None);
    }
}

impl Attempt {
    pub fn note_forked(&self) {
        if !self.is_standalone() {
            self.shared.report(self.run(), Report::Forked);
        }
    }

    /// Stores a fork's outcome and wakes its join. Any later outcome is ignored.
    pub fn settle(&self, serial: u64, settled: Settled) {
        let unread = self.shared.charge(settled.size());
        let mut fork_table = self.fork_table.lock();
        let taken = fork_table.taken.get_mut(&serial).filter(|it| it.join.settled.is_none());
        let Some(taken) = taken else { return drop(fork_table) };
        (taken.join.settled, taken.task) = (Some(settled), None);
        taken.join.unread = unread;
        let waker = taken.join.waker.take();
        drop(fork_table);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn own_reruns(&self) -> &[u32] {
        self.extras().map_or(&[], |extras| &extras.reruns)
    }

    /// What the fork at `place` adds to its root's fencing token.
    pub fn reruns(&self, place: Place) -> Vec<u32> {
        self.fork_table.lock().reruns(place, self.own_reruns())
    }

    /// Forgets a fork that nobody will join, and stops it if it is running.
    pub fn abandon_fork(&self, serial: u64) {
        let mut fork_table = self.fork_table.lock();
        let (waiting, taken) = (fork_table.deque.take(serial), fork_table.taken.remove(&serial));
        drop(fork_table);
        waiting.into_iter().for_each(discard);
        let Some(Taken { task, join, fork, .. }) = taken else { return };
        fork.into_iter().for_each(discard);
        join.strand.inspect(|strand| strand.abort());
        task.into_iter().for_each(|task| self.shared.command(Command::CancelFork(task)));
    }

    /// A strand that runs the newest fork, for a slot that would otherwise be given up. There is
    /// none while too many results wait to be read. It asks the quota itself, as a driver that is short of
    /// a core would hear of that late.
    pub fn helper(self: &Arc<Self>) -> Option<Work> {
        if self.is_helping.load(Relaxed) || self.shared.inbox.lock().quota.congestion() > 0 {
            return None;
        }
        let mut fork_table = self.fork_table.lock();
        let (serial, child) = fork_table.deque.pop()?;
        let (strand, registration) = AbortHandle::new_pair();
        fork_table.insert(serial, None, None).strand = Some(strand);
        self.is_helping.store(true, Relaxed);
        let (this, place) = (self.clone(), child.place());
        Some(Box::pin(async move {
            let result = Abortable::new(child.run(this.clone(), place), registration).await;
            this.is_helping.store(false, Relaxed);
            result.into_iter().for_each(|it| this.settle(serial, it));
        }))
    }
}
