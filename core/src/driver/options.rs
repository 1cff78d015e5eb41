//! What a driver may do beyond plain tasks. The `tasklane` crate's driver does all of it.
//!
//! To take an option, implement its trait and return it from the method of
//! [`Driver`](super::Driver) that has its name. These traits speak in types of the hidden module
//! `internals`, and change as features are added. Pin this crate's exact version if you use them.

use super::Core;
use crate::forks::{Joined, Survey};
use crate::ids::{AttemptId, RunId, TaskId, TaskKey};
use crate::io::ReadId;
use crate::kept::Piece;
use crate::member::Member;
use crate::payload::Payload;
use crate::steps::{JobProgress, Segment};
use crate::store::Op;
use crate::store::api::DurableError;
use crate::store::api::{CallId, Reply, RequestId};
use crate::streams::{Feed, StreamEvent, StreamInput};
use crate::worker::Offer;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

/// Slots on other threads, which share an `internals::SlotPool` under the driver's lock. Before
/// each turn, the driver gives the pool's reports to `Core::report`.
pub trait Slots {
    /// Offer this to the pool, at the latest when the turn ends.
    fn offer(&mut self, offer: Offer);

    /// Take an offer back. Returns false if a slot was quicker.
    fn take_back(&mut self, run: RunId) -> bool;

    /// As `SlotPool::lend`, after this turn's offers.
    fn lend(&mut self, slots: usize);

    /// As `SlotPool::overdraw`, after this turn's offers.
    fn overdraw(&mut self, run: RunId);

    /// As `SlotPool::pulls_while_starting`.
    fn pulls_while_starting(&mut self) -> Option<u64>;

    /// While every slot has a body and none is computing: a number that changes whenever one of them is
    /// polled, and whenever a slot changes hands.
    fn polls_while_asleep(&mut self) -> Option<u64>;

    /// The owner holds the oldest checkpoint of this attempt that was not yet confirmed.
    fn saved(&mut self, run: RunId);
}

/// Forks, which wait in an `internals::ForkTable` for each attempt. A `thief` of `None` is another
/// slot of this node.
pub trait Forks {
    /// What an attempt has for `thief` that is at least `age` old.
    fn survey(&mut self, run: RunId, thief: Option<&Member>, age: Duration) -> Survey;

    /// Give up to `count` of the forks just surveyed to `Core::promote`.
    fn give(&mut self, run: RunId, thief: Option<&Member>, count: usize, core: &mut Core);

    /// A promoted fork is a task no more.
    fn joined(&mut self, task: TaskKey, joined: Joined, core: &mut Core);
}

/// The outputs of maps and kept values, which the driver holds.
pub trait Jobs {
    /// The bytes of an output, unless they are damaged or gone. If they are pending, give them to
    /// `Core::on_read` later.
    fn read(&mut self, id: ReadId, chunk: Segment) -> Poll<Option<Payload>>;

    /// The bytes that a reduce asked for under this number, unless the output is gone.
    fn fetched(&mut self, run: RunId, number: u64, bytes: Option<Payload>);

    /// The next piece for `Core::read_value` with this number.
    fn piece(&mut self, reader: u64, piece: Piece);

    /// Hold these bytes as the output of this attempt, and say whether that worked. If that is
    /// pending, tell `Core::on_copied` later.
    fn copy(&mut self, output: AttemptId, pieces: Vec<Payload>) -> Poll<bool>;

    /// Drop the output of this attempt.
    fn discard(&mut self, output: AttemptId);

    /// A job has come this far.
    fn job_progress(&mut self, job: TaskKey, progress: Box<JobProgress>);
}

/// Aggregators, and this node's `internals::Outbox` for each that it writes to.
pub trait Aggregators {
    /// An aggregator that this node owns has begun to take records, under this id.
    fn serving(&mut self, task: TaskKey, id: TaskId);

    /// Give this to an aggregator that runs here.
    fn feed(&mut self, run: RunId, feed: Feed);

    /// Apply this to an outbox, and return its answer.
    fn stream(&mut self, aggregator: TaskId, event: StreamEvent) -> Vec<StreamInput>;
}

/// A store for durable tasks, and the users who ask about those through `Core::ask_durable`.
pub trait Durables {
    /// Have the store apply these, and give its answers to `Core::on_stored`.
    fn call(&mut self, call: CallId, ops: Arc<[Op]>);

    /// No answer to this call is wanted any more.
    fn abandon(&mut self, call: CallId);

    /// The one answer to a request.
    fn reply(&mut self, request: RequestId, reply: Result<Reply, DurableError>);
}
