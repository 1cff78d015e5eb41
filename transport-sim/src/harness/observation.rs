//! What bodies and callers tell the harness. Checks of these owe nothing to a node's own events.

use super::{Harness, Share, Work};
use crate::Promise;
use crate::script::durable::Sighting;
use serde::{Deserialize, Serialize};
use tasklane::{FencingToken, NodeId, TaskId};

/// What a body or a caller has seen.
#[derive(Serialize, Deserialize)]
pub(crate) enum Observation {
    /// A record with this number is about to be sent to the aggregator with this book.
    Issued {
        book: u64,
        number: u64,
    },
    /// The sink of this aggregator has accepted a batch.
    Accepted(TaskId, Vec<u64>),
    /// The sink of this aggregator was given a batch that it should not have been.
    Unsound(TaskId),
    Acked(u64),
    /// The record's producer was told that it was not written.
    Refused(u64),
    /// The aggregator with this book has been closed with this summary.
    Summed(u64, Vec<u64>),
    /// What is wrong with a value that was read.
    Untrue(String),
    /// This work, or this key's share of it, was done under this id.
    Named(Work, Option<u32>, TaskId),
    /// A body began under this id and token, with this key among others.
    Began(TaskId, Option<u32>, FencingToken),
    /// The caller got a value that a body under this id and token had a part in.
    Delivered(TaskId, FencingToken),
    /// A body began on this share of a submission, which may run this often.
    Entered(Share, u32),
    /// The caller was told that no body began on this share.
    NeverStarted(Share),
    /// The caller got an error that a body of this share is said to have returned.
    Erred(Share),
    /// The caller got a value that was returned for other work.
    Misdelivered,
    /// The caller dropped its handles on these submissions before they had ended.
    Dropped(Vec<Work>),
    /// A body of this submission has done all its work.
    Worked(Work),
    /// The future of a body exists on this node, or does no more.
    BodyMade(NodeId),
    BodyDropped(NodeId),
    /// A body on this node that needs so many GPUs has been given these, or has done with them.
    UnitsTaken(NodeId, u8, Vec<u32>),
    UnitsFreed(NodeId, Vec<u32>),
    /// Something about the durable task, or the schedule, with this id.
    Durable(String, Sighting),
}

impl Harness {
    pub fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Durable(id, sighting) => self.note_sighting(id, sighting),
            Observation::Untrue(problem) => self.violate(Promise::ValueIsTrue, problem, None),
            Observation::Named(work, key, id) => self.note_id(work, key, id),
            Observation::Began(id, key, token) => self.note_token(id, key, token),
            Observation::Delivered(id, token) => self.note_delivered(id, &token),
            Observation::Entered(share, most) => self.note_run(share, most),
            Observation::NeverStarted(share) => self.note_never_started(share),
            Observation::Erred(share) => self.note_error(share),
            Observation::Dropped(works) => self.note_dropped(works),
            Observation::Worked(work) => self.note_worked(work),
            Observation::BodyMade(node) => *self.runs.bodies.entry(node).or_default() += 1,
            Observation::BodyDropped(node) => *self.runs.bodies.entry(node).or_default() -= 1,
            Observation::UnitsTaken(node, need, units) => self.note_units(node, need, units),
            Observation::UnitsFreed(node, units) => {
                units.into_iter().for_each(|unit| _ = self.runs.units.remove(&(node, unit)))
            }
            Observation::Misdelivered => {
                let what = "a caller got the value of another task or part";
                self.violate(Promise::HonestOutcome, what.into(), None);
            }
            Observation::Issued { book, number } => self.oracle.issue_as(book, number),
            Observation::Accepted(task, numbers) => self.note_accepted(task, numbers),
            Observation::Unsound(task) => {
                let what = "a batch is unsorted, too large or at another's shard";
                self.violate(Promise::AckIsWritten, what.into(), Some(task));
            }
            Observation::Acked(number) => self.note_acked(number),
            Observation::Refused(number) => self.note_refused(number),
            Observation::Summed(book, summary) => self.note_summary(book, &summary),
        }
    }
}
