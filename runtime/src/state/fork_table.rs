//! One attempt's forks: those that wait on its deque, and those that have been taken from it.
//!
//! A fork's *join* is the future that awaits it. A *strand* is a fork that the attempt's runner
//! polls beside the body.

use super::attempt::Attempt;
use super::shared::Command;
use crate::codec::Limits;
use crate::host::Work;
use futures_util::future::{AbortHandle, Abortable, BoxFuture};
use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;
use tasklane_core::Keys;
use tasklane_core::internals::{
    Failed, Fault, ForkDeque, Kind, Payload, Place, Report, Reruns, TaskKey,
};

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
    fn run(
        self: Box<Self>,
        attempt: Arc<Attempt>,
        place: Place,
    ) -> BoxFuture<'static, Box<dyn Any + Send>>;
}

/// The outcome of a fork that ran somewhere other than in its join.
pub(crate) enum Settled {
    Here(Box<dyn Any + Send>),
    Encoded(EncodedOutcome),
}

/// A fork that has left the deque to run somewhere other than in its join.
#[derive(Default)]
pub(crate) struct Taken {
    /// The fork itself. It is kept while another node runs it, as it may have to run here after
    /// all.
    pub child: Option<Box<dyn Child>>,
    pub key: Option<Keys>,
    /// What to stop if the fork is abandoned: the task or the strand that runs it.
    pub task: Option<TaskKey>,
    strand: Option<AbortHandle>,
    pub settled: Option<Settled>,
    pub waker: Option<Waker>,
}

/// An attempt's forks. A fork is a user's value, whose destructor may drop further forks and so
/// lock this table. So no fork is dropped under the lock.
#[derive(Default)]
pub(crate) struct ForkTable {
    pub deque: ForkDeque<Box<dyn Child>>,
    pub taken: BTreeMap<u64, Taken>,
    reruns: Reruns,
    /// A strand runs one of the forks while the body waits for another.
    helping: bool,
}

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
            self.shared.report(self.run, Report::Forked);
        }
    }

    /// Stores a fork's outcome and wakes its join. Any later outcome is ignored.
    pub fn settle(&self, serial: u64, settled: Settled) {
        let mut fork_table = self.fork_table.lock();
        let Some(taken) = fork_table.taken.get_mut(&serial).filter(|it| it.settled.is_none())
        else {
            return drop(fork_table);
        };
        (taken.settled, taken.task) = (Some(settled), None);
        let waker = taken.waker.take();
        drop(fork_table);
        waker.into_iter().for_each(Waker::wake);
    }

    fn own_reruns(&self) -> &[u32] {
        self.extras().map_or(&[], |extras| &extras.reruns)
    }

    /// What the fork at `place` adds to its root's fencing token.
    pub fn reruns(&self, place: Place) -> Vec<u32> {
        self.fork_table.lock().reruns.of(place, self.own_reruns()).to_vec()
    }

    /// Notes that the node which stole a fork was lost, so the fork's next run needs a higher
    /// fencing token.
    pub fn note_lost(&self, serial: u64) {
        let ForkTable { taken, reruns, .. } = &mut *self.fork_table.lock();
        if let Some(child) = taken.get_mut(&serial).and_then(|taken| taken.child.as_mut()) {
            *child.place_mut() = reruns.lost(child.place(), self.own_reruns());
        }
    }

    /// Puts a fork back on the deque, after its thief returned it or was lost.
    pub fn take_back(&self, serial: u64) {
        let mut fork_table = self.fork_table.lock();
        let Some(child) = fork_table.taken.get_mut(&serial).and_then(|it| it.child.take()) else {
            return;
        };
        let waker = fork_table.taken.remove(&serial).and_then(|taken| taken.waker);
        let needs_report = fork_table.deque.push(serial, child);
        drop(fork_table);
        if needs_report {
            self.note_forked();
        }
        waker.into_iter().for_each(Waker::wake);
    }

    /// Forgets a fork that nobody will join, and stops it if it is running.
    pub fn abandon_fork(&self, serial: u64) {
        let mut fork_table = self.fork_table.lock();
        let (waiting, taken) = (fork_table.deque.take(serial), fork_table.taken.remove(&serial));
        drop(fork_table);
        waiting.into_iter().for_each(discard);
        let Some(Taken { task, strand, child, .. }) = taken else { return };
        child.into_iter().for_each(discard);
        strand.inspect(|strand| strand.abort());
        task.into_iter().for_each(|task| self.shared.command(Command::CancelFork(task)));
    }

    /// A strand that runs the newest fork, for a slot that would otherwise be given up.
    pub fn helper(self: &Arc<Self>) -> Option<Work> {
        let mut fork_table = self.fork_table.lock();
        let (serial, child) = if fork_table.helping { None } else { fork_table.deque.pop() }?;
        let (strand, registration) = AbortHandle::new_pair();
        fork_table.taken.insert(serial, Taken { strand: Some(strand), ..Taken::default() });
        fork_table.helping = true;
        let (this, place) = (self.clone(), child.place());
        Some(Box::pin(async move {
            let result = Abortable::new(child.run(this.clone(), place), registration).await;
            this.fork_table.lock().helping = false;
            result.into_iter().for_each(|it| this.settle(serial, Settled::Here(it)));
        }))
    }
}
