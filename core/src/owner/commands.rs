//! All that passes between the owner and the controllers: events one way, and commands the other.
//!
//! Events are read after the call that caused them, so a task may have ended by then. A command for
//! a task that has ended does nothing.

use super::gates::{Pass, PassNews};
use super::spec::{Inputs, NewTask, Ties};
use super::task::{Hold, State};
use super::{Owner, RetryCounts};
use crate::event::{Event, Mark};
use crate::filter::Filter;
use crate::ids::{AttemptId, LinkId, NodeId, TaskKey};
use crate::link::Io;
use crate::member::Member;
use crate::operator::Entry;
use crate::outcome::{Cause, Failed, FailedAttempt, Progress};
use crate::payload::Payload;
use crate::steps::Segment;
use crate::wire::Message;
use std::sync::Arc;

/// Something that happened to a task which has ties, or is watched.
pub(crate) struct TaskEvent {
    pub task: TaskKey,
    pub ties: Ties,
    pub what: Happened,
}

pub(crate) enum Happened {
    /// It was split into these parts, of which it is the first.
    Split(Vec<(TaskKey, Share)>),
    Progress(Progress),
    /// An attempt has started on this node, or has failed.
    Running(Option<Member>),
    /// The task may have ended, and the event has no ties.
    Pass(PassNews),
    /// It is held until [`Command::Supply`].
    AwaitsInputs,
    /// Its value stays on the worker behind this link, until a controller releases it. It resolves next.
    /// With the attempts that had failed before.
    Kept(LinkId, Member, Segment, Vec<FailedAttempt>),
    /// The attempt with this number has a new checkpoint, and waits for [`Command::ConfirmSaved`].
    Checkpointed(u32),
    /// An attempt has left an output with this node. The task is held.
    Returned {
        attempt: AttemptId,
        holder: NodeId,
        value: Payload,
    },
    /// The link to the holder of its output has ended. It stays held.
    OutputLost,
    /// It will not start on the node that it was offered to. It is held.
    HandedBack {
        was_sent: bool,
    },
    /// An attempt was lost with this node, and its controller is to decide. It is held.
    Lost {
        node: NodeId,
        cause: Cause,
    },
    /// Its failover policy has granted the retry that [`Command::Charge`] asked for.
    Excused(Member),
    /// It goes nowhere, and has been cancelled or has timed out. Its controller must resolve it.
    MustEnd(Cause),
    Resolved(Result<Payload, Box<Failed>>, RetryCounts),
}

/// What a part has of the task that was split.
pub(crate) enum Share {
    Node(Member),
    /// The places of its keys among that task's.
    Keys(Vec<u32>),
}

pub(crate) enum Command {
    /// The task's controller is then told its key, with this tag.
    Create(Box<NewTask>, u32),
    /// Gives a task a new filter and, unless it has an attempt in flight, schedules it again.
    Retarget(TaskKey, Filter),
    /// Gives up the output that a task has left, and counts that as a failure of its last attempt.
    Retry(TaskKey),
    /// Counts the loss of this node as a failure of the task, whose attempt goes on if it is excused.
    Charge(TaskKey, Member),
    /// Has the task's retries avoid this node, on which a part of its work has failed.
    Blame(TaskKey, Member),
    /// The task's attempt has been asked to stop. When it has, the task is placed again for free.
    ExpectStop(TaskKey),
    /// Tells the attempt with this number, if it is still live, that its checkpoint is kept.
    ConfirmSaved(TaskKey, u32),
    /// Has events given for a task that has no ties.
    Watch(TaskKey),
    /// Answers [`PassNews::Wanted`].
    Pass(TaskKey, Pass),
    /// Says whether a task's inputs exist and, for its attempts, where. One that has started goes on.
    Supply(TaskKey, Inputs, Payload),
    /// Whether a worker is kept from leaving, as it holds something.
    Pin(LinkId, bool),
    /// Moves a task that has not started to this worker, if its policies allow that.
    Relocate(TaskKey, LinkId),
    /// Has a task that has not started give back its pass, and ask for another.
    YieldPass(TaskKey),
    Cancel(TaskKey),
    /// Ends a task that is no longer needed: in its value if it has left an output, or else cancelled.
    Dismiss(TaskKey),
    Fail(TaskKey, Cause),
    /// Says whether the end of this claim is the durable task's failure for good.
    Conclude(TaskKey, bool),
    /// Work of this name has failed for this cause, and had no task here.
    NoteFailure(&'static str, &'static str, Box<Entry>),
    /// Ends a task that goes nowhere.
    Resolve(TaskKey, Result<Payload, Box<Failed>>),
}

impl Command {
    fn subject(&self) -> Option<TaskKey> {
        match self {
            Self::Create(..) | Self::Pass(..) | Self::Pin(..) => None,
            Self::Conclude(..) | Self::NoteFailure(..) => None,
            Self::Supply(key, ..) | Self::Relocate(key, _) | Self::YieldPass(key) => Some(*key),
            Self::Retarget(key, _) | Self::Charge(key, _) | Self::Fail(key, _) => Some(*key),
            Self::Blame(key, _) | Self::ConfirmSaved(key, _) => Some(*key),
            Self::Retry(key) | Self::ExpectStop(key) | Self::Watch(key) => Some(*key),
            Self::Cancel(key) | Self::Dismiss(key) | Self::Resolve(key, _) => Some(*key),
        }
    }
}

/// A task that a command has created.
pub(crate) struct Created {
    pub task: TaskKey,
    pub ties: Ties,
    pub tag: u32,
}

impl Owner {
    pub fn pop_event(&mut self) -> Option<TaskEvent> {
        self.events.pop_front()
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub(super) fn emit(&mut self, task: TaskKey, what: Happened) {
        if let Some(ties) = self.tasks[task].ties() {
            self.events.push_back(TaskEvent { task, ties, what });
        }
    }

    pub fn apply(&mut self, command: Command, io: &mut Io) -> Option<Created> {
        if command.subject().is_some_and(|key| !self.is_live(key)) {
            return None;
        }
        match command {
            Command::Create(new, tag) => {
                let ties = new.spec.as_ref().map(|spec| spec.ties).unwrap_or_default();
                return Some(Created { task: self.create(*new, None, io), ties, tag });
            }
            Command::Retarget(key, filter) => {
                Arc::make_mut(&mut self.tasks[key].options).filter = filter;
                if !matches!(self.tasks[key].state, State::InFlight(..)) {
                    self.admit(key, io);
                }
            }
            Command::Retry(key) => self.retry_lost_output(key, io),
            Command::Charge(key, node) => self.charge(key, node, io),
            Command::Blame(key, node) => {
                io.fx.mark(Mark::ThiefBlamed);
                io.fx.record(|| Event::ThiefFailed(self.tasks[key].id, node.clone()));
                self.tasks[key].history_mut().failures.blame(node.id());
                if let State::Waiting(_) = self.tasks[key].state {
                    self.admit(key, io);
                }
            }
            Command::ExpectStop(key) => {
                if let State::InFlight(link, ticket, _) = self.tasks[key].state {
                    self.workers.update(link, |worker| worker.expect_stop(ticket));
                }
            }
            Command::ConfirmSaved(key, number) => {
                if let Some(live) = self.live_attempt(key).filter(|it| it.id.number == number) {
                    io.links.tell(live.link, Message::Saved(live.ticket));
                }
            }
            Command::Watch(key) => _ = self.tasks[key].spec_mut(),
            Command::Pass(key, pass) => self.give_pass(key, pass, io),
            Command::Supply(key, inputs, list) => {
                self.tasks[key].spec_mut().briefing.inputs = list;
                self.set_inputs(key, inputs, io);
            }
            Command::Pin(link, true) => _ = self.pinned.insert(link),
            Command::Pin(link, false) => self.dirty |= self.pinned.remove(&link),
            Command::Relocate(key, to) => self.relocate(key, to, io),
            Command::YieldPass(key) => self.yield_pass(key, io),
            Command::Cancel(key) => self.cancel(key, io),
            Command::Dismiss(key) => match self.release_output(key, io) {
                Some((_, value)) => self.resolve(key, Ok(value), io),
                None => {
                    io.fx.record(|| Event::CancelAsked(self.tasks[key].id));
                    self.fail(key, Cause::Cancelled, io);
                }
            },
            Command::Fail(key, cause) => self.fail(key, cause, io),
            Command::Conclude(key, is_final) => self.conclude(key, is_final, io.fx),
            Command::NoteFailure(name, cause, entry) => {
                self.note_failure((name, cause), *entry, io.fx)
            }
            Command::Resolve(key, result) => self.finish(key, result, io),
        }
        None
    }

    /// Has a task wait for a command of its controller, who is told why.
    pub(super) fn hold(&mut self, key: TaskKey, why: Happened) {
        self.set_state(key, State::Held(Hold::ForController));
        self.emit(key, why);
    }
}
