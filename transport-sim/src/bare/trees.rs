//! A tree of forks on a simulated node, worked depth first from the real deque.

use super::Outside;
use super::machine::{Machine, TREE};
use super::slots::Doing;
use crate::script::tree::Branch;
use crate::script::{encode, take};
use std::time::Duration;
use tasklane_core::internals::{Assignment, Exit, ForkDeque, Input, Joined, Place};
use tasklane_core::internals::{Promotion, Report, RunId, Survey, TaskKey};
use tasklane_core::{Keys, Member, Time};

pub(super) type Fork = (Branch, Place);

pub(super) struct TreeBody {
    deque: ForkDeque<Fork>,
    /// What is to be worked on before the deque.
    next: Option<Fork>,
    /// The sum so far, unless a leaf or a fork has failed.
    total: Option<u64>,
    /// How many forks are tasks.
    away: usize,
    parked: bool,
}

impl TreeBody {
    pub fn new(assignment: &Assignment) -> Box<Self> {
        let branch =
            take(&mut &assignment.payload[..]).expect("the core delivers what was submitted");
        let place =
            assignment.extras.as_ref().and_then(|extras| extras.fork).map(|fork| fork.place);
        let next = Some((branch, place.unwrap_or_default()));
        Box::new(Self { deque: ForkDeque::default(), next, total: Some(0), away: 0, parked: false })
    }

    fn add(&mut self, value: Option<u64>) {
        self.total = self.total.zip(value).map(|(total, value)| total.wrapping_add(value));
    }
}

impl Machine {
    fn tree(&mut self, run: RunId) -> Option<&mut TreeBody> {
        self.slots.bodies.get_mut(&run)?.tree.as_deref_mut()
    }

    /// Goes down to the next leaf and works on it; or, without one, waits or ends.
    pub fn climb(&mut self, run: RunId, out: &mut Outside) {
        let body = self.slots.bodies.get_mut(&run).expect("the caller has found it");
        let (tree, spec) = body.tree.as_mut().zip(body.spec.tree.as_ref()).expect("it is a tree");
        let next = tree.next.take().or_else(|| Some(tree.deque.pop()?.1));
        let (mut branch, mut place) = match (tree.total, next) {
            (None, _) => return self.exit(run, Exit::Error(encode(&"as planned")), out),
            (Some(total), None) if tree.away == 0 => {
                return self.exit(run, Exit::Value(encode(&total)), out);
            }
            (_, None) => {
                tree.parked = true;
                return self.park(run, out);
            }
            (_, Some(fork)) => fork,
        };
        while let Some([forked, inline]) = branch.split(spec) {
            let serial = tree.deque.next_serial();
            if forked.key(spec).is_some() {
                tree.away += 1;
                self.slots.keyed.push((run, serial, (forked, place.child(0))));
            } else if tree.deque.push(serial, (forked, place.child(0))) {
                self.slots.reports.push((run, Report::Forked));
            }
            (branch, place) = (inline, place.child(1));
        }
        tree.add(branch.value(spec, place.path()));
        self.work_on(run, Doing::Whole, out);
    }

    pub fn survey(&mut self, run: RunId, thief: Option<&Member>, age: Duration, now: Time) {
        let suits = thief.is_none_or(|thief| thief.tasks().any(|(name, _)| name == TREE.name));
        let survey =
            self.tree(run).map_or(Survey::Empty, |it| it.deque.survey(now, age, |_| suits));
        self.core.handle(now, Input::Run(run, Report::Surveyed(survey)));
    }

    pub fn give(&mut self, run: RunId, thief: Option<Member>, count: usize, now: Time) {
        for _ in 0..count {
            let Some(tree) = self.tree(run) else { return };
            let Some((serial, fork)) = tree.deque.steal(|_| true) else { return };
            tree.away += 1;
            let promotion = match thief.clone() {
                Some(thief) => Promotion::Stolen(&TREE, encode(&fork.0), thief),
                None => Promotion::Resident(encode(&fork.0)),
            };
            self.promote((run, serial, fork), promotion, now);
        }
    }

    fn key_of(&self, run: RunId, branch: &Branch) -> Option<u32> {
        branch.key(self.slots.bodies.get(&run)?.spec.tree.as_ref()?)
    }

    pub fn send_keyed_forks(&mut self, now: Time) {
        for (run, serial, fork) in std::mem::take(&mut self.slots.keyed) {
            let Some(key) = self.key_of(run, &fork.0) else { continue };
            let promotion =
                Promotion::Keyed(&TREE, encode(&fork.0), Keys::from_iter([encode(&key)]));
            self.promote((run, serial, fork), promotion, now);
        }
    }

    fn promote(&mut self, entry: (RunId, u64, Fork), promotion: Promotion, now: Time) {
        // A parent that the core refuses is being stopped.
        let task = self.core.promote(now, entry.0, (entry.2.1, Vec::new()), promotion);
        self.slots.promoted.extend(task.map(|task| (task, entry)));
    }

    pub fn joined(&mut self, task: TaskKey, joined: Joined) {
        let result = match joined {
            Joined::Ended(result) => Some(result),
            Joined::Unstarted | Joined::Lost => None,
        };
        let (run, serial, fork) = self.slots.promoted.remove(&task).expect("a fork is joined once");
        if result.is_none() && self.key_of(run, &fork.0).is_some() {
            return self.slots.keyed.push((run, serial, fork));
        }
        let Some(tree) = self.slots.bodies.get_mut(&run).and_then(|it| it.tree.as_mut()) else {
            return;
        };
        tree.away -= 1;
        match result {
            Some(result) => tree.add(result.ok().and_then(|value| take(&mut &value[..]))),
            None if tree.deque.push(serial, fork) => self.slots.reports.push((run, Report::Forked)),
            None => {}
        }
        let has_work = tree.away == 0 || !tree.deque.is_empty() || tree.total.is_none();
        if has_work && std::mem::take(&mut tree.parked) {
            self.slots.ready.wake(run);
        }
    }
}
