//! The core's inputs and outputs as data. `driver` turns them into calls.

use crate::event::Event;
use crate::forks::{Joined, Survey};
use crate::identity::Checkpoint;
use crate::ids::{AttemptId, ConnId, RunId, TaskId, TaskKey};
use crate::kept::Piece;
use crate::member::Member;
use crate::outcome::{Exit, Progress, Resolution};
use crate::payload::Payload;
use crate::ready_batch::ReadyBatch;
use crate::steps::{JobProgress, Segment};
use crate::store::Op;
use crate::store::api::DurableError;
use crate::store::api::{CallId, Reply, RequestId};
use crate::streams::{Feed, StreamEvent, StreamInput};
use crate::task::Ready;
use std::sync::Arc;
use std::time::Duration;

/// Something that happened. Late and repeated inputs are harmless.
#[derive(Debug)]
pub(crate) enum Input<'a> {
    /// A dial succeeded.
    Connected(ConnId),
    /// A dial failed.
    DialFailed(ConnId, DialError),
    /// Bytes arrived, cut anywhere.
    Received(ConnId, &'a [u8]),
    /// A connection ended, cleanly or not.
    Closed(ConnId),
    /// A connection ended for this reason, which is worth a log line if it carried no link yet.
    Rejected(ConnId, String),
    /// The user no longer wants a task.
    Cancel(TaskKey),
    /// The user waits for this task's outcome, or will drop it.
    Await(TaskKey),
    /// Whether so many results are unread that only awaited tasks are to run.
    Congested(bool),
    /// As [`SlotPool::pulls_while_starting`](crate::worker::SlotPool::pulls_while_starting).
    Pulls(Option<u64>),
    /// As `Slots::polls_while_asleep`.
    Polls(Option<u64>),
    /// A report on an attempt that was offered to the slots.
    Run(RunId, Report),
    /// The bytes for an [`Output::Read`], unless they cannot be read back as they were written.
    Read(ReadId, Option<Payload>),
    /// The user wants an aggregator to write what is left, and end.
    Close(TaskKey),
    /// Something for this node's stream to an aggregator.
    Stream(TaskId, StreamInput),
    /// The user wants the node to drain and leave, within this grace period.
    Leave(Duration),
    /// The user listens for [`Event::DrainAsked`], and will answer it with [`Input::Leave`].
    HeedDrain,
    /// [`Core::next_deadline`](crate::node::Core::next_deadline) has come.
    DeadlineReached,
}

/// A report on one attempt from the slots.
#[derive(Debug)]
pub enum Report {
    /// In answer to `Slots::take_back`: no slot had pulled it, and now none will.
    Returned,
    /// In answer to `Slots::take_back`: a slot had pulled it already.
    Kept,
    /// It heads the ready list, and is too old to start.
    Stale,
    /// Its body was entered.
    Entered,
    /// It waits for tasks that it submitted, and has given up its slot.
    Parked,
    /// It is parked, and has asked for a slot.
    Woken,
    /// It has a slot again.
    Resumed,
    /// It has come this far.
    Progress(Progress),
    /// It wants its owner to keep this.
    Checkpoint(Box<Checkpoint>),
    /// It is a map, and the driver holds its output until `Jobs::discard`.
    Holds,
    /// The driver holds its value, of this many bytes, in the same way. It then exits with an empty one.
    Keeps(u64),
    /// It is a reduce, and wants one of a segment's chunks. `Jobs::fetched` repeats the number.
    Fetch(u64, Box<Segment>),
    /// It has forks, as [`ForkDeque::push`](crate::forks::ForkDeque::push) said.
    Forked,
    /// In answer to `Forks::survey`.
    Surveyed(Survey),
    /// It is an aggregator whose owner holds a checkpoint with these watermarks, by stream.
    Committed(Vec<(u32, u64)>),
    /// It is an aggregator that no longer holds records of this weight.
    Freed(usize),
    /// It has ended, and holds no slot.
    Exited(Exit),
    /// `Entered`, and at once `Exited`.
    Ran(Exit),
}

/// Something for the driver to do, in the order given.
#[derive(Debug)]
pub(crate) enum Output {
    /// Dial this address, and answer with [`Input::Connected`] or [`Input::DialFailed`].
    Dial(ConnId, String),
    /// Write these bytes.
    Transmit(ConnId, Vec<u8>),
    /// Stop dialling, or write what can be written and close. No answer is needed.
    Close(ConnId),
    /// Append this to the [`ReadyList`](crate::worker::ReadyList).
    Offer(Ready),
    /// Append all of these.
    OfferBatch(ReadyBatch),
    /// Start this at once, without a slot.
    Launch(Ready),
    /// Remove this from the ready list, and answer with [`Report::Returned`] or [`Report::Kept`].
    TakeBack(RunId),
    /// Give out the slots of this many attempts that have parked.
    Lend(usize),
    /// Let this attempt, which is on the ready list, have a slot beyond the node's own.
    Overdraw(RunId),
    /// Answer with [`Input::Pulls`].
    CountPulls,
    /// Answer with [`Input::Polls`].
    CountPolls,
    /// Stop this attempt, which a slot has pulled. It reports [`Report::Exited`] when it has.
    Stop(RunId),
    /// The owner holds the oldest checkpoint of this attempt that was not yet confirmed.
    Saved(RunId),
    /// A task has given some of its nodes or keys to a new part, which resolves by itself.
    Split {
        /// The task that goes on with the rest.
        from: TaskKey,
        /// The new part.
        part: TaskKey,
    },
    /// A task has come this far.
    Progress(TaskKey, Progress),
    /// An attempt at a task has started on this node, or has failed.
    Running(TaskKey, Option<Member>),
    /// For the driver's request of a value with this number.
    Piece(u64, Box<Piece>),
    /// Hold these bytes as the output of this attempt, and answer with `Core::on_copied`.
    Copy(Box<(AttemptId, Vec<Payload>)>),
    /// A job has come this far.
    JobProgress(TaskKey, Box<JobProgress>),
    /// Read from a map's output, and answer with [`Input::Read`].
    Read(ReadId, Segment),
    /// The bytes for a [`Report::Fetch`], unless the output is gone.
    Fetched(RunId, u64, Option<Payload>),
    /// Drop the output of this map.
    Discard(AttemptId),
    /// Look at an attempt's forks, and answer with [`Report::Surveyed`] before the next poll.
    Survey {
        /// The attempt.
        run: RunId,
        /// Who wants some, unless it is a slot of this node.
        thief: Option<Member>,
        /// How old they must be.
        age: Duration,
    },
    /// Give up to `count` of the forks just surveyed to [`Core::promote`](crate::node::Core::promote).
    Promote {
        /// The attempt.
        run: RunId,
        /// Who gets them, unless it is a slot of this node.
        thief: Option<Member>,
        /// How many.
        count: usize,
    },
    /// A promoted fork is a task no more.
    Joined(TaskKey, Joined),
    /// An aggregator has begun to take records, under this id.
    Serving(TaskKey, TaskId),
    /// Give this to an aggregator that runs here.
    Feed(RunId, Box<Feed>),
    /// A report on this node's stream to an aggregator.
    Stream(TaskId, Box<StreamEvent>),
    /// Have the store apply these, and answer with [`Core::on_stored`](crate::node::Core::on_stored).
    CallStore(CallId, Arc<[Op]>),
    /// No answer to this call is wanted any more.
    AbandonCall(CallId),
    /// The answer to a request about durable tasks.
    Reply(RequestId, Box<Result<Reply, DurableError>>),
    /// The encoded answer to the driver's question with this number.
    Answered(u64, Payload),
    /// A task has ended.
    Resolved(TaskKey, Resolution),
    /// Items of a batch have ended in these [`Values`](crate::batch::Values), whose places count from
    /// this serial.
    Values(u64, Payload),
    /// Something to log or record.
    Event(Box<Event>),
}

/// Why a dial failed. The difference decides how quickly a peer counts as dead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DialError {
    /// The host answered that nothing listens there.
    #[error("nothing listens there")]
    Gone,
    /// There was no answer, or no route. The peer may well be alive.
    #[error("unreachable: {0}")]
    Unreachable(String),
    /// One side will not talk to the other, and trying again is unlikely to help.
    #[error("rejected: {0}")]
    Rejected(String),
}

impl From<std::io::Error> for DialError {
    /// A refused connection is [`Gone`](Self::Gone); all else is unreachable.
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::ConnectionRefused => Self::Gone,
            _ => Self::Unreachable(error.to_string()),
        }
    }
}

/// A driver's handle on one `Jobs::read`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadId(pub(crate) u64);
