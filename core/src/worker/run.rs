//! One attempt on its worker, and one owner as a worker sees it.

use super::credit::Meter;
use crate::census::census;
use crate::ids::{LinkId, RunId, TaskId};
use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::Progress;
use crate::payload::Payload;
use crate::policy::Waiting;
use crate::task::{Assignment, Extras};
use crate::tickets::ByTicket;
use crate::time::Time;
use crate::wire::{Attempt, Ticket, TraceContext};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// It waits for resources.
    Lacking,
    /// With the queue policy.
    Queued,
    /// Set aside until its owner's lease is renewed, or earlier results have been sent.
    Held,
    /// On the ready list, as far as we know.
    Offered,
    /// The driver will say whether it was still there.
    TakingBack,
    /// A slot has it.
    Running,
    /// It waits for children, and has no slot.
    Parked,
}

impl State {
    /// Whether it has a slot, or will take one without asking again.
    pub fn claims_slot(self) -> bool {
        match self {
            Self::Offered | Self::TakingBack | Self::Running => true,
            Self::Lacking | Self::Queued | Self::Held | Self::Parked => false,
        }
    }
}

/// What is wanted of an attempt, in rising order of force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Intent {
    Run,
    /// Give it back if it has not started.
    HandBack,
    /// Give it back, or stop it.
    Stop,
}

pub(super) struct Run {
    pub waiting: Waiting,
    pub assignment: Assignment,
    /// When its own timeout ends it.
    pub expires: Time,
    /// Whom to answer, until that has been done or the link has ended.
    pub owner: Option<(LinkId, Ticket)>,
    pub state: State,
    pub intent: Intent,
    pub entered: bool,
    pub entered_at: Time,
    /// The owner has been told that it started.
    pub announced: bool,
    pub ever_parked: bool,
    /// It has a slot beyond the node's own, or is about to.
    pub is_overdrawn: bool,
    /// What its payload counts for in `worker_memory`, until it starts.
    pub queued_bytes: usize,
    /// Progress that the owner has not been told.
    pub progress: Option<Progress>,
    /// The size of its value, if the driver holds that.
    pub kept: Option<u64>,
}

impl Run {
    /// One that is held, and has no timeout.
    #[inline(always)]
    pub fn new(
        waiting: Waiting,
        assignment: Assignment,
        owner: (LinkId, Ticket),
        now: Time,
    ) -> Self {
        Self {
            waiting,
            assignment,
            expires: Time::NEVER,
            owner: Some(owner),
            state: State::Held,
            intent: Intent::Run,
            entered: false,
            entered_at: now,
            announced: false,
            ever_parked: false,
            is_overdrawn: false,
            queued_bytes: 0,
            progress: None,
            kept: None,
        }
    }
}

pub(super) struct RemoteOwner {
    pub link: LinkId,
    pub member: Member,
    pub tickets: ByTicket<RunId>,
    /// Under the ticket of each batch's first item: that one's arrival, and the number of items.
    pub batches: BTreeMap<Ticket, (u64, usize)>,
    /// How many items have been neither answered nor unbatched.
    pub items: usize,
    /// The most attempts that it has had here at once.
    pub most_tickets: usize,
    pub held: Vec<RunId>,
    pub meter: Meter,
    /// The credit, the others' load and the allowance that it was last told.
    pub told: (u32, u32, u32),
    pub touched: bool,
    pub said_no_more: bool,
}

census!(RemoteOwner {
    empty: tickets batches items held;
    lasting: link member most_tickets meter told touched said_no_more;
});

/// How far a ticket may exceed the most attempts that its owner has had here at once. The owner
/// also counts those in transit, which credit bounds.
const MAX_TICKET_GAP: usize = 1 << 18;

impl RemoteOwner {
    pub fn could_use(&self, ticket: Ticket) -> bool {
        ticket <= (self.most_tickets + MAX_TICKET_GAP) as Ticket
            && self.tickets.get(ticket).is_none()
    }

    /// The same for the items of a batch.
    pub fn could_use_all(&self, tickets: Range<Ticket>) -> bool {
        let before = self.batches.range(..tickets.end).next_back();
        before.is_none_or(|(first, (_, count))| first + *count as Ticket <= tickets.start)
            && !self.tickets.has_item_among(tickets)
    }
}

/// Cuts an attempt's payload into its parts, or returns `None` if the sizes do not add up.
pub(super) fn unpack(owner: &Member, attempt: Attempt, mut payload: Payload) -> Option<Assignment> {
    let mut extras = None;
    if let Some(layout) = attempt.layout {
        let checkpoint_end = payload.len().checked_sub(layout.finished as usize)?;
        let keys_end = checkpoint_end.checked_sub(layout.checkpoint.unwrap_or(0) as usize)?;
        let step_end = keys_end.checked_sub(layout.keys as usize)?;
        let inputs_end = step_end.checked_sub(layout.step as usize)?;
        let task_end = inputs_end.checked_sub(layout.inputs as usize)?;
        extras = Some(Arc::new(Extras {
            inputs: payload.slice(task_end..inputs_end),
            step: payload.slice(inputs_end..step_end),
            keys: Keys(payload.slice(step_end..keys_end)),
            checkpoint: layout.checkpoint.map(|_| payload.slice(keys_end..checkpoint_end)),
            finished: payload.slice(checkpoint_end..payload.len()),
            identity: layout.identity,
            reruns: layout.reruns,
            lineage: layout.lineage,
            failures: layout.failures,
            fork: layout.fork,
            slotless: layout.slotless,
            is_aggregator: layout.is_aggregator,
            provisions: layout.provisions,
            keeps: layout.keeps,
            tenant: layout.tenant,
            age: layout.age,
            durable_id: layout.durable_id,
            trace: layout.trace.filter(TraceContext::is_within_bounds),
        }));
        payload = payload.slice(0..task_end);
    }
    let id = TaskId::new(owner.id(), attempt.serial).attempt(attempt.number);
    let Attempt { kind, priority, .. } = attempt;
    let max_payload = owner.introduction().max_payload;
    Some(Assignment { attempt: id, kind, priority, payload, max_payload, extras })
}
