//! The table of an owner's tasks, with the indices that follow from their states.

use super::backlog::Rank;
use super::task::{Hold, State, Task};
use crate::census::census;
use crate::ids::{LinkId, TaskKey};
use crate::table;
use crate::time::Time;
use slab::Slab;
use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

#[derive(Default)]
pub(super) struct Tasks {
    table: Slab<Task>,
    timers: BTreeSet<(Time, TaskKey)>,
    unschedulable: BTreeSet<Rank>,
    /// Each with the identity of its mapping policy.
    deferred: BTreeSet<(usize, Rank)>,
    /// Each link with the tasks whose outputs are behind it.
    outputs: BTreeSet<(LinkId, TaskKey)>,
    in_flight: usize,
}

census!(Tasks {
    empty: table timers unschedulable deferred outputs in_flight;
    lasting: ;
});

fn deferral(task: &Task) -> (usize, Rank) {
    (task.options.mapping.identity(), task.rank())
}

impl Index<TaskKey> for Tasks {
    type Output = Task;

    #[inline]
    fn index(&self, key: TaskKey) -> &Task {
        &self.table[key.index()]
    }
}

impl IndexMut<TaskKey> for Tasks {
    #[inline]
    fn index_mut(&mut self, key: TaskKey) -> &mut Task {
        &mut self.table[key.index()]
    }
}

impl Tasks {
    /// The task, unless it has ended.
    pub fn get(&self, key: TaskKey) -> Option<&Task> {
        self.table.get(key.index()).filter(|task| task.key == key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.table.iter().map(|(_, task)| task)
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// How many have neither an attempt in flight nor an output on a worker.
    pub fn waiting(&self) -> usize {
        self.len() - self.in_flight - self.outputs.len()
    }

    /// The key that the next task to be inserted must have.
    pub fn next_key(&self, serial: u64) -> TaskKey {
        TaskKey::new(self.table.vacant_key(), serial)
    }

    /// Adds a task that is between states and has no timer.
    #[inline]
    pub fn insert(&mut self, task: Task) {
        self.table.insert(task);
    }

    /// Takes out a task that is between states.
    #[inline]
    pub fn remove(&mut self, key: TaskKey) -> Task {
        self.clear_deadline(key);
        let task = self.table.remove(key.index());
        table::release(&mut self.table);
        task
    }

    /// The task can no longer time out.
    #[inline]
    pub fn clear_deadline(&mut self, key: TaskKey) {
        self[key].deadline = Time::NEVER;
        self.set_timer(key, self[key].state.due());
    }

    /// Changes a task's state, and returns the old one. Each caller knows the new state, so little
    /// of this is left where it is inlined.
    #[inline(always)]
    pub fn set_state(&mut self, key: TaskKey, state: State) -> State {
        let task = &mut self.table[key.index()];
        let old = std::mem::replace(&mut task.state, state);
        match old {
            State::Unschedulable(_) => _ = self.unschedulable.remove(&task.rank()),
            State::Deferred(_) => _ = self.deferred.remove(&deferral(task)),
            State::InFlight(..) => self.in_flight -= 1,
            State::Held(Hold::WithOutput(link)) => _ = self.outputs.remove(&(link, key)),
            State::Moving | State::Waiting(_) | State::Delayed(_) | State::Held(_) => {}
        }
        match state {
            State::Unschedulable(_) => _ = self.unschedulable.insert(task.rank()),
            State::Deferred(_) => _ = self.deferred.insert(deferral(task)),
            State::InFlight(..) => self.in_flight += 1,
            State::Held(Hold::WithOutput(link)) => _ = self.outputs.insert((link, key)),
            State::Moving | State::Waiting(_) | State::Delayed(_) | State::Held(_) => {}
        }
        let wake = state.due().min(task.deadline);
        self.set_timer(key, wake);
        old
    }

    #[inline(always)]
    fn set_timer(&mut self, key: TaskKey, wake: Time) {
        let task = &mut self.table[key.index()];
        if wake != task.wake {
            self.timers.remove(&(std::mem::replace(&mut task.wake, wake), key));
            self.timers.extend((wake != Time::NEVER).then_some((wake, key)));
        }
    }

    /// The earliest timer, and its task.
    #[inline]
    pub fn next_timer(&self) -> Option<(Time, TaskKey)> {
        self.timers.first().copied()
    }

    /// The tasks that no node can take, in the order of placement.
    pub fn unschedulable(&self) -> impl Iterator<Item = TaskKey> {
        self.unschedulable.iter().map(|rank| rank.task)
    }

    #[inline]
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    fn deferred_from(&self, policy: usize) -> Option<(usize, Rank)> {
        self.deferred.range((policy, Rank::FIRST)..).next().copied()
    }

    /// The first task that the mapping policy with this identity has had wait.
    pub fn first_deferred(&self, policy: usize) -> Option<TaskKey> {
        self.deferred_from(policy).filter(|(found, _)| *found == policy).map(|(_, rank)| rank.task)
    }

    /// The first deferred task of each mapping policy that has any.
    pub fn all_first_deferred(&self) -> impl Iterator<Item = TaskKey> {
        let firsts =
            std::iter::successors(self.deferred_from(0), |it| self.deferred_from(it.0 + 1));
        firsts.map(|(_, rank)| rank.task)
    }

    pub fn with_outputs_on(&self, link: LinkId) -> impl Iterator<Item = TaskKey> {
        let from = self.outputs.range((link, TaskKey::FIRST)..);
        from.take_while(move |(holder, _)| *holder == link).map(|(_, task)| *task)
    }

    /// Checks the indices, and returns how many tasks are in the backlog.
    pub fn validate(&self) -> usize {
        let [mut unschedulable, mut deferred, mut in_flight, mut outputs, mut timers, mut waiting] =
            [0; _];
        for task in self.iter() {
            timers += usize::from(task.wake != Time::NEVER);
            match task.state {
                State::Moving => panic!("a task is between states"),
                State::Unschedulable(_) => unschedulable += 1,
                State::Deferred(_) => deferred += 1,
                State::InFlight(..) => in_flight += 1,
                State::Held(Hold::WithOutput(_)) => outputs += 1,
                State::Waiting(_) => waiting += 1,
                _ => {}
            }
        }
        assert_eq!((unschedulable, deferred), (self.unschedulable.len(), self.deferred.len()));
        assert_eq!(
            (in_flight, outputs, timers),
            (self.in_flight, self.outputs.len(), self.timers.len())
        );
        waiting
    }
}
