//! What the machines above a link say to each other. Each message is followed by a payload, which
//! is empty unless its variant says otherwise.

use super::{PermitMessage, Question, StreamMessage, ValueMessage};
use crate::identity::Identity;
use crate::ids::{AttemptId, NodeId};
use crate::outcome::{Fault, Progress};
use crate::payload::Payload;
use crate::place::ForkOf;
use crate::steps::Segment;
use crate::tenant::Tenant;
use crate::terms::Provisions;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// An attempt's number on its link, chosen by the owner.
///
/// Every attempt is answered by exactly one [`Message::Ended`], and only then is its ticket used
/// again. As a link keeps order, a late message finds the ticket vacant, never another's. An item of a
/// batch has [one of its own](crate::batch::ticket_of), and may be answered by [`Message::Values`].
pub(crate) type Ticket = u64;

/// Its tag is a whole word, or each move would copy from an odd byte and stall the processor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(strum::EnumCount))]
#[repr(u64)]
pub(crate) enum Message {
    /// To a worker: run this. The payload is the task, its inputs, its step, its keys, its checkpoint, and
    /// the children that had finished by that.
    Attempt(Attempt),
    /// To a worker: stop it, or never start it.
    Cancel(Ticket),
    /// To a worker: give it back, unless it has started.
    Recall(Ticket),
    /// To a worker: the checkpoint has arrived.
    Saved(Ticket),
    /// To a draining worker: this owner has nothing on it, and will send nothing more.
    NoMore,

    /// To an owner: the last word on an attempt. The payload is its value or error.
    Ended(Ticket, Ending),
    /// To an owner: the body was entered.
    Started(Ticket),
    /// To an owner: the attempt has waited for children, and no longer counts against credit.
    Parked(Ticket),
    /// To an owner: how far the attempt has come.
    Progress(Ticket, Progress),
    /// To an owner: keep the payload for the next attempt. It ends in `finished` bytes that list
    /// children, which go on top of those listed before if it `adds`.
    Checkpoint {
        ticket: Ticket,
        finished: u32,
        adds: bool,
    },
    /// To an owner: how many attempts it may have here, how many others have, and how many bytes of
    /// payloads it may have here without announcing them.
    Credit {
        attempts: u32,
        others: u32,
        bytes: u32,
    },
    /// To an owner: this worker is leaving.
    Draining,

    /// The sum of the listening nodes in the sender's view. Answered by `Peers` if ours differs.
    Digest(u64),
    /// Some listening nodes in the sender's view, with their addresses.
    Peers(Vec<(NodeId, String)>),
    /// The last message of a leaver. Attempts that it has not answered never started.
    Goodbye,

    /// To a worker: the output of this attempt, if there is one, is no longer wanted.
    Release(AttemptId),
    /// Send these bytes, or get them from their holder. Answered by `Fetched` with the same number,
    /// at this priority.
    Fetch(u64, Box<Segment>, i32),
    /// The payload is the bytes, or empty if they are not to be had.
    Fetched(u64),

    /// The sender has work that the receiver may steal, until it says otherwise.
    Surplus,
    /// The sender has this many free slots. Answered by `Stolen`.
    Steal {
        id: u64,
        slots: u32,
    },
    /// What was given has been sent or recalled. Without `more`, the sender has no surplus.
    Stolen {
        id: u64,
        more: bool,
    },
    /// To an owner: the attempt has forked, and wants its tree now and whenever that changes.
    WantTree(Ticket),
    /// To a worker: the payload is the attempt's [`Tree`].
    Tree(Ticket, AttemptId),
    /// To an owner: a fork under the attempt was lost with this node.
    ThiefLost(Ticket, NodeId),

    /// Between an aggregator's owner, its host and its producers.
    Aggregation(Box<StreamMessage>),

    /// An operator's question. Answered by `Answer` with the same number.
    Ask(u64, Box<Question>),
    /// The payload is an encoded [`Answer`](crate::operator::Answer).
    Answer(u64),

    /// From a node that has just started. Answered by `Members`.
    AskMembers,
    /// Some nodes of the sender's cluster, with their addresses. Those without one have been told
    /// to dial the receiver.
    Members {
        members: Vec<(NodeId, Option<String>)>,
        more: bool,
    },

    /// To an owner: whether this worker's slots start nothing.
    Stalled(bool),
    /// To a worker: this attempt waits to be sent. A `Cancel` takes that back.
    Announce(Announcement),
    /// To an owner: send the attempt that was announced with this ticket.
    Clear(Ticket),
    /// To an owner: a fork under the attempt has failed on this node, or was still there when the
    /// attempt was told to stop.
    ThiefFailed(Ticket, NodeId),
    /// All that the sender has published, each value as the bits of an `f64`.
    Facts(Vec<(String, u64)>),
    /// Between nodes that have a store. It only spares the receiver a wait for its next poll.
    Store(StoreNews),
    /// To an owner: the attempt waits for resources, and does not count against credit meanwhile.
    Lacking(Ticket),
    /// To an owner: how much of each resource other owners' attempts hold and wait for.
    Demands(Vec<(String, u64)>),
    Permit(PermitMessage),
    /// The payload lists the sender's tasks that wait while they or their ancestors hold something.
    Waits,
    Value(Box<ValueMessage>),
    /// To a worker: run these first attempts. The payload is their [`Payloads`](crate::batch::Payloads).
    Batch(BatchHead),
    /// To an owner: the payload is [`Values`](crate::batch::Values) of the batch that began with this
    /// serial.
    Values(u64),
}

/// What the items of a batch have in common, and the serial of the first. The others follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct BatchHead {
    pub kind: u32,
    pub serial: u64,
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StoreNews {
    HasStore,
    /// Some rows have begun to wait.
    Waiting,
    /// A row has been cancelled.
    Cancelled,
    /// The payload has a hash of the id of each row that has ended, in eight bytes.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub ticket: Ticket,
    pub bytes: u32,
    pub priority: i32,
    pub depth: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub ticket: Ticket,
    /// The task's place in the list that the worker's hello gave.
    pub kind: u32,
    pub serial: u64,
    pub number: u32,
    pub priority: i32,
    pub time_left: Option<Duration>,
    pub layout: Option<Box<Layout>>,
}

/// The rarer parts of an attempt, with the sizes of those at the end of its payload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub step: u32,
    pub keys: u32,
    pub checkpoint: Option<u32>,
    pub finished: u32,
    pub identity: Option<Identity>,
    pub lineage: Vec<u32>,
    pub reruns: Vec<u32>,
    pub failures: u32,
    pub fork: Option<ForkOf>,
    pub slotless: bool,
    pub tenant: Option<Tenant>,
    pub age: Duration,
    /// What is left of the time of the tasks that it works for.
    pub inherited_time: Option<Duration>,
    pub durable_id: Option<String>,
    pub is_aggregator: bool,
    pub provisions: Option<Box<Provisions>>,
    pub keeps: bool,
    pub inputs: u32,
    pub trace: Option<TraceContext>,
}

/// The span of a task in a distributed trace. The core only carries it to the task's attempts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext(Box<[u8]>);

impl TraceContext {
    /// Room for W3C's ids, flags and `tracestate`.
    const MAX_BYTES: usize = 600;

    /// Unless there are too many bytes.
    pub fn new(bytes: Vec<u8>) -> Option<Self> {
        Some(Self(bytes.into())).filter(Self::is_within_bounds)
    }

    /// What it was made of.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn is_within_bounds(&self) -> bool {
        self.0.len() <= Self::MAX_BYTES
    }
}

/// What the owner of a tree's root says to all its forks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tree {
    pub version: u64,
    /// Those that may run its forks.
    pub nodes: Vec<NodeId>,
    /// Those whose lost forks may run again.
    pub forgiven: Vec<NodeId>,
}

impl Tree {
    pub fn encode(&self) -> Payload {
        super::encoded(self).into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Ending {
    Value,
    Error,
    Fault(Box<Fault>),
    /// Recalled or cancelled before a slot took it.
    Unstarted,
    /// Its time ran out before a slot took it.
    Expired,
    /// Stopped, by a cancel or by the end of its worker's grace period.
    Stopped {
        entered: bool,
    },
    /// Its value has this many bytes, and stays on its worker.
    Kept(u64),
}
