//! Keeps a worker within `worker_memory`: half for payloads that wait, and half for unsent results.

use super::Worker;
use super::intake::Urgency;
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Mark;
use crate::ids::LinkId;
use crate::link::{Links, MAX_INLINE};
use crate::wire::{Announcement, Message, Violation};

/// The results that the links have yet to send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unsent {
    None,
    Some,
    /// Attempts whose results would wait behind these do not start.
    TooMany,
}

impl Worker {
    pub fn on_announce(&mut self, link: LinkId, it: Announcement) -> Result<(), Violation> {
        match self.owner(link) {
            Some(owner) if owner.could_use(it.ticket) => self.intake.announce(link, it),
            Some(_) => Err("an announcement with an impossible ticket"),
            None => Ok(()),
        }
    }

    /// Lets owners send the attempts that there is room for.
    #[inline]
    pub(super) fn clear_announced(&mut self, links: &mut Links, fx: &Effects) {
        let is_unbounded = fx.planted(Bug::IntakeUnbounded);
        let budget = if is_unbounded { usize::MAX } else { fx.settings.worker_memory };
        let queued = || -> Urgency {
            let large = self.runs.iter().filter(|(_, run)| run.queued_bytes > MAX_INLINE);
            large.fold((i32::MIN, 0), |(priority, depth), (_, run)| {
                (priority.max(run.waiting.priority), depth.max(run.waiting.depth))
            })
        };
        while let Some((link, ticket)) = self.intake.clear(budget, queued) {
            links.tell(link, Message::Clear(ticket));
        }
    }

    #[inline]
    pub(super) fn weigh_unsent(&mut self, links: &Links, fx: &mut Effects) {
        if self.unsent == Unsent::None {
            return;
        }
        let unsent = match links.unsent_results() {
            0 => Unsent::None,
            bytes if bytes <= fx.settings.worker_memory / 2 => Unsent::Some,
            _ => Unsent::TooMany,
        };
        if std::mem::replace(&mut self.unsent, unsent) != unsent && unsent == Unsent::TooMany {
            fx.mark(Mark::ResultsBackedUp);
            self.take_back_all(fx);
        }
    }

    /// Whether an attempt is to wait until earlier results have been sent to its owner.
    #[inline]
    pub(super) fn is_backed_up(&self, link: LinkId, priority: i32, links: &Links) -> bool {
        self.unsent == Unsent::TooMany && links.has_unsent_result(link, priority)
    }
}
