//! What has happened to one task, as an operator is told.
//!
//! A task that ends at its first attempt, before its start is heard of, has nothing here and costs nothing.

use super::attempts::InFlight;
use super::task::Task;
use crate::member::Member;
use crate::operator::Moment;
use crate::outcome::{Cause, in_words};
use crate::task::{MAX_MESSAGE, shortened};
use crate::time::Time;

/// The oldest are dropped past this many.
const MAX_INCIDENTS: usize = 24;

#[derive(Clone)]
pub(super) enum Incident {
    /// Each with the attempt's number and its node.
    Sent(u32, Member),
    Started(u32, Member),
    Failed(u32, Member, String),
    /// It has moved to this node while it waited.
    Stolen(Member),
    Rescued(Member),
    CancelledByOperator,
}

impl Incident {
    fn in_words(&self) -> String {
        match self {
            Self::Sent(number, node) => format!("attempt {number} was sent to {node}"),
            Self::Started(number, node) => format!("attempt {number} started on {node}"),
            Self::Failed(number, node, why) => format!("attempt {number} failed on {node}: {why}"),
            Self::Stolen(node) => format!("{node} was idle, and stole it"),
            Self::Rescued(node) => format!("it was moved to {node}, which had room"),
            Self::CancelledByOperator => "an operator cancelled it".into(),
        }
    }

    /// The node of the attempt that it is about.
    pub fn node(&self) -> Option<&Member> {
        match self {
            Self::Sent(_, node) | Self::Started(_, node) | Self::Failed(_, node, _) => Some(node),
            Self::Stolen(_) | Self::Rescued(_) | Self::CancelledByOperator => None,
        }
    }

    /// Those of an attempt up to its start.
    pub fn of(flight: &InFlight, node: &Member) -> impl Iterator<Item = (Time, Self)> + use<> {
        let number = flight.sent.number;
        let started =
            flight.started.then(|| (flight.start_heard, Self::Started(number, node.clone())));
        [(flight.placed, Self::Sent(number, node.clone()))].into_iter().chain(started)
    }
}

impl Task {
    pub(super) fn note(&mut self, at: Time, incident: Incident) {
        let story = &mut self.history_mut().story;
        if story.len() == MAX_INCIDENTS {
            story.remove(0);
        }
        story.insert(story.partition_point(|(earlier, _)| *earlier <= at), (at, incident));
    }

    /// Whether it has moved since its last failure.
    pub(super) fn was_stolen(&self) -> bool {
        let story = self.history().story.iter().rev();
        let mut since = story.take_while(|(_, it)| !matches!(it, Incident::Failed(..)));
        since.any(|(_, it)| matches!(it, Incident::Stolen(_) | Incident::Rescued(_)))
    }

    /// The message of the task's own error, or else the cause.
    pub(super) fn put_in_words(&self, cause: &Cause, error: &[u8]) -> String {
        let message = match cause {
            Cause::Task if self.is_durable() => {
                str::from_utf8(error).ok().map(|it| in_words(it.into()))
            }
            Cause::Task => self.kind.message_of(error, &self.options),
            _ => None,
        };
        shortened(message.unwrap_or_else(|| cause.to_string()), MAX_MESSAGE)
    }

    /// With the incidents of its `live` attempt.
    pub(super) fn story(&self, live: &[(Time, Incident)], owner: &Member) -> Story {
        Story {
            owner: owner.clone(),
            is_claim: self.is_durable(),
            submitted: self.submitted,
            incidents: [&self.history().story, live].concat(),
        }
    }
}

/// It is put in words only when an operator asks, as most are never read.
pub(super) struct Story {
    owner: Member,
    is_claim: bool,
    submitted: Time,
    incidents: Vec<(Time, Incident)>,
}

impl Story {
    pub fn moments(&self) -> Vec<Moment> {
        let moment = |(at, it): &(Time, Incident)| Moment {
            at: at.since(self.submitted),
            what: it.in_words(),
        };
        let verb = if self.is_claim { "claimed" } else { "submitted" };
        let first = Moment { at: Default::default(), what: format!("{} {verb} it", self.owner) };
        [first].into_iter().chain(self.incidents.iter().map(moment)).collect()
    }
}
