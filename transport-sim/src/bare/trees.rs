//! A tree of forks on a simulated node, worked depth first from the real fork table.

use super::Outside;
use super::machine::{Machine, TREE};
use super::slots::Doing;
use crate::script::tree::Branch;
use crate::script::{encode, take};
use tasklane_core::driver::{Core, Exit, Kind, Payload, RunId, TaskKey};
use tasklane_core::internals::{self, Assignment, ForkTable, Joined, Place, Rejoin, Report};
use tasklane_core::{Keys, Member};

pub(super) struct Fork(Branch, Place);

impl internals::Fork for Fork {
    fn place(&self) -> Place {
        self.1
    }

    fn set_place(&mut self, place: Place) {
        self.1 = place;
    }

    fn kind(&self) -> Option<&'static Kind> {
        Some(&TREE)
    }
}

pub(super) struct TreeBody {
    pub forks: ForkTable<Fork, ()>,
    /// What is to be worked on before the deque.
    next: Option<Fork>,
    /// The sum so far, unless a leaf or a fork has failed.
    total: Option<u64>,
}

impl TreeBody {
    pub fn new(task: &[u8], assignment: &Assignment) -> Box<Self> {
        let branch = take(&mut &*task).expect("the core delivers what was submitted");
        let place =
            assignment.extras.as_ref().and_then(|extras| extras.fork).map(|fork| fork.place);
        let next = Some(Fork(branch, place.unwrap_or_default()));
        Box::new(Self { forks: ForkTable::default(), next, total: Some(0) })
    }

    fn add(&mut self, value: Option<u64>) {
        self.total = self.total.zip(value).map(|(total, value)| total.wrapping_add(value));
    }
}

impl Machine {
    pub fn tree(&mut self, run: RunId) -> Option<&mut TreeBody> {
        self.slots.bodies.get_mut(&run)?.tree.as_deref_mut()
    }

    /// An attempt's task. That of a fork which another slot of this node took is still with its
    /// parent, unless that has ended.
    pub fn task_of(&mut self, assignment: &Assignment) -> Option<Payload> {
        let fork = assignment.extras.as_ref().and_then(|extras| extras.fork);
        if !fork.is_some_and(|fork| fork.resident) {
            return Some(assignment.payload.clone());
        }
        let (run, serial) = *self.slots.promoted.get(&assignment.attempt.task().serial())?;
        Some(encode(&self.tree(run)?.forks.taken.get(&serial)?.fork.as_ref()?.0))
    }

    /// Goes down to the next leaf and works on it; or, without one, waits or ends.
    pub fn climb(&mut self, run: RunId, out: &mut Outside) {
        let body = self.slots.bodies.get_mut(&run).expect("the caller has found it");
        let (tree, spec) = body.tree.as_mut().zip(body.spec.tree.as_ref()).expect("it is a tree");
        let next = tree.next.take().or_else(|| Some(tree.forks.deque.pop()?.1));
        let Fork(mut branch, mut place) = match (tree.total, next) {
            (None, _) => return self.exit(run, Exit::Error(encode(&"as planned")), out),
            (Some(total), None) if tree.forks.taken.is_empty() => {
                return self.exit(run, Exit::Value(encode(&total)), out);
            }
            (_, None) => {
                let away = tree.forks.taken.len();
                return self.wait_for(run, away, out);
            }
            (_, Some(fork)) => fork,
        };
        while let Some([forked, inline]) = branch.split(spec) {
            let (serial, key) = (tree.forks.deque.next_serial(), forked.key(spec));
            let fork = Fork(forked, place.child(0));
            if let Some(key) = key {
                tree.forks.insert(serial, Some(fork), Some(Keys::from_iter([encode(&key)])));
                self.slots.keyed.push((run, serial));
            } else if tree.forks.deque.push(serial, fork) {
                self.slots.pool.report(run, Report::Forked);
            }
            (branch, place) = (inline, place.child(1));
        }
        tree.add(branch.value(spec, place.path()));
        self.work_on(run, Doing::Whole, out);
    }

    pub fn promote(
        &mut self,
        (run, serial): (RunId, u64),
        thief: Option<&Member>,
        core: &mut Core,
    ) {
        let now = self.now;
        let Some(tree) = self.tree(run) else { return };
        let promoting = tree.forks.promote(serial, &[]).expect("no fork is abandoned");
        let promotion = promoting.describe(thief, |fork| Ok(encode(&fork.0))).expect("it encodes");
        // A parent that the core refuses is being stopped.
        let Some(task) = core.promote(now, run, promoting.place(), promotion) else { return };
        assert!(tree.forks.promoted(serial, promoting.fork, task).is_ok(), "no fork is abandoned");
        self.slots.promoted.insert(task.serial(), (run, serial));
        core.await_task(now, task);
    }

    pub fn joined(&mut self, task: TaskKey, joined: Joined, core: &mut Core) {
        let promoted = self.slots.promoted.remove(&task.serial());
        let (run, serial) = promoted.expect("a fork is joined once");
        let Some(tree) = self.tree(run) else { return };
        match tree.forks.rejoin(serial, joined, &[]) {
            Rejoin::Ended(result) => {
                tree.forks.taken.remove(&serial);
                tree.add(result.ok().and_then(|value| take(&mut &value[..])));
                if !tree.forks.taken.is_empty() && tree.total.is_some() {
                    return;
                }
            }
            Rejoin::Promote => return self.promote((run, serial), None, core),
            Rejoin::Requeued { must_report: true, .. } => {
                self.slots.pool.report(run, Report::Forked)
            }
            Rejoin::Requeued { .. } | Rejoin::Abandoned => {}
        }
        self.wake(run);
    }
}
