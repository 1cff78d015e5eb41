//! What a task waits for before it waits for a worker: its time, its inputs and its permits.
//!
//! Controllers provide the last two. A task's permits come as one *pass*, which goes with its attempt
//! and comes back when the worker has answered that, however long ago the task ended.

use super::backlog::ClassKey;
use super::probation::Probation;
use super::route::Route;
use super::spec::{Inputs, Ties};
use super::steals::{Mobility, Mover};
use super::task::{Hold, State, Task};
use super::{Happened, Owner, TaskEvent};
use crate::effects::Effects;
use crate::ids::{LinkId, NodeId, TaskKey};
use crate::link::Io;
use crate::outcome::Cause;
use std::num::NonZeroU32;

/// A controller's number for the permits of one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pass(pub NonZeroU32);

pub(crate) enum PassNews {
    /// The task is held until it is given one.
    Wanted,
    /// Its attempt has started.
    Used(Pass),
    /// It is done with. Its attempt may have started, or has not and never will.
    Returned { pass: Pass, may_have_started: bool },
}

/// Where a task that has not started could.
pub(crate) struct Prospects {
    pub nodes: Vec<NodeId>,
    /// The one that it waits for.
    pub at: Option<NodeId>,
}

impl Task {
    #[inline]
    pub(super) fn lacks_pass(&self) -> bool {
        self.options.terms.as_ref().is_some_and(|terms| !terms.caps().is_empty())
            && self.history().pass.is_none()
    }
}

impl Owner {
    /// Sets aside a task whose time or inputs have not come, and returns whether it has.
    ///
    /// # Errors
    /// If one of its inputs has failed.
    #[inline]
    pub(super) fn is_set_aside(&mut self, key: TaskKey, fx: &Effects) -> Result<bool, Cause> {
        let spec = self.tasks[key].spec();
        let state = match &spec.inputs {
            Inputs::Failed(cause) => return Err((**cause).clone()),
            _ if spec.not_before > fx.now => State::Delayed(spec.not_before),
            Inputs::Pending => State::Held(Hold::ForInputs),
            Inputs::Ready(_) => return Ok(false),
        };
        self.drop_pass(key);
        self.set_state(key, state);
        if let State::Held(_) = state {
            self.emit(key, Happened::AwaitsInputs);
        }
        Ok(true)
    }

    pub(super) fn set_inputs(&mut self, key: TaskKey, inputs: Inputs, io: &mut Io) {
        let is_ready = matches!(inputs, Inputs::Ready(_));
        let has_failed = matches!(inputs, Inputs::Failed(_));
        self.tasks[key].spec_mut().inputs = inputs;
        match self.tasks[key].state {
            State::InFlight(link, ticket, _) => {
                if !is_ready && self.flight(link, ticket).is_ok_and(|it| it.can_be_recalled()) {
                    self.recall(link, ticket, io);
                }
            }
            State::Held(Hold::ForInputs) if is_ready || has_failed => self.admit(key, io),
            State::Held(Hold::ForPass) | State::Delayed(_) if has_failed => self.admit(key, io),
            State::Waiting(_) | State::Unschedulable(_) | State::Deferred(_) => self.admit(key, io),
            State::Held(_) | State::Delayed(_) | State::Moving => {}
        }
    }

    pub(super) fn ask_for_pass(&mut self, key: TaskKey) {
        self.set_state(key, State::Held(Hold::ForPass));
        self.tell_of_pass(key, PassNews::Wanted);
    }

    /// A task that has gone on meanwhile gives it back.
    pub(super) fn give_pass(&mut self, key: TaskKey, pass: Pass, io: &mut Io) {
        if self.tasks.get(key).is_some_and(|task| task.state == State::Held(Hold::ForPass)) {
            self.tasks[key].history_mut().pass = Some(pass);
            self.admit(key, io);
        } else {
            self.return_pass(key, Some(pass), false);
        }
    }

    /// An attempt has come back unstarted, so the next has its permits, unless those are to be yielded.
    #[inline]
    pub(super) fn restore_pass(&mut self, key: TaskKey, pass: Option<Pass>) {
        if self.tasks[key].history().yields_pass {
            self.return_pass(key, pass, false);
        } else if pass.is_some() {
            self.tasks[key].history_mut().pass = pass;
        }
    }

    /// Has a task that has not started give back its pass, and ask for another.
    pub(super) fn yield_pass(&mut self, key: TaskKey, io: &mut Io) {
        match self.tasks[key].state {
            State::InFlight(link, ticket, _) => {
                self.tasks[key].history_mut().yields_pass = true;
                if self.flight(link, ticket).is_ok_and(|it| it.can_be_recalled()) {
                    self.recall(link, ticket, io);
                }
            }
            _ => self.drop_pass(key),
        }
    }

    /// Gives back the pass of a task that will not be sent soon, if it has one.
    #[inline]
    pub(super) fn drop_pass(&mut self, key: TaskKey) {
        let pass = self.tasks[key].take_pass();
        self.return_pass(key, pass, false);
    }

    #[inline]
    pub(super) fn return_pass(&mut self, key: TaskKey, pass: Option<Pass>, may_have_started: bool) {
        if let Some(pass) = pass {
            self.tell_of_pass(key, PassNews::Returned { pass, may_have_started });
        }
    }

    /// The task may have ended.
    pub(super) fn tell_of_pass(&mut self, task: TaskKey, news: PassNews) {
        self.events.push_back(TaskEvent {
            task,
            ties: Ties::default(),
            what: Happened::Pass(news),
        });
    }

    /// Those of a task that has not started.
    pub fn prospects(&self, key: TaskKey, fx: &mut Effects) -> Option<Prospects> {
        let task = self.tasks.get(key)?;
        let at = match task.state {
            State::InFlight(link, ticket, _) if self.flight(link, ticket).ok()?.started => None?,
            State::InFlight(link, ..) => Some(link),
            State::Waiting(class) => match self.backlog.class(class).key {
                ClassKey::Node(link, ..) => Some(link),
                ClassKey::Route(_) => None,
            },
            State::Held(Hold::ForPass) => None,
            _ => None?,
        };
        let at = at.and_then(|link| Some(self.member_at(link)?.id()));
        let nodes = match at.filter(|_| task.mobility() == Mobility::Fixed) {
            Some(only) => vec![only],
            None => {
                // A rest on probation ends, so such a node is a prospect too.
                let found = Route::of(task).candidates(&self.workers, &Probation::default(), fx);
                let members = found.iter().flat_map(|found| found.members.iter());
                let mut nodes: Vec<_> = members.map(|member| member.id()).collect();
                // It may start where it has been sent, though no new attempt could go there.
                let is_sent = matches!(task.state, State::InFlight(..));
                nodes.extend(at.filter(|at| is_sent && !nodes.contains(at)));
                nodes
            }
        };
        Some(Prospects { nodes, at })
    }

    /// Moves a task that has not started and cannot start where it is, if it may move.
    pub(super) fn relocate(&mut self, key: TaskKey, to: LinkId, io: &mut Io) {
        let is_unstarted = match self.tasks[key].state {
            State::InFlight(link, ticket, _) => {
                self.flight(link, ticket).is_ok_and(|it| it.can_be_recalled())
            }
            state => matches!(state, State::Waiting(_)),
        };
        if !is_unstarted || self.workers.get(to).is_none() {
            return;
        }
        // It cannot wait for a rest to end, since the backlog would take each trial first.
        let task = &mut self.tasks[key];
        let rests = self.probation.is_resting((task.claim().family.kind, to));
        task.takes_sick |= rests && Route::of(task).heeds_probation();
        self.move_to(key, to, Mover::Owner, io);
    }
}
