//! Bounds the payloads that wait on a worker, however many owners send them.
//!
//! Each owner may send a share of `worker_memory` unasked. Beyond that it *announces* an attempt,
//! and sends it once the worker has *cleared* it.

use crate::census::census;
use crate::ids::LinkId;
use crate::wire::{Announcement, Ticket, Violation};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A priority and a depth. The higher is cleared first.
pub(super) type Urgency = (i32, u16);
type Order = (Reverse<Urgency>, u64);
type Key = (LinkId, Ticket);

/// The payload bytes that each of this many owners may send unasked. It seldom changes.
pub(super) fn allowance(budget: usize, owners: usize) -> u32 {
    (budget / 4 / owners.next_power_of_two().max(4)).try_into().unwrap_or(u32::MAX)
}

#[derive(Default)]
pub(super) struct Intake {
    /// Each with its bytes, and with its place in `waiting` until it is cleared.
    announced: BTreeMap<Key, (usize, Option<Order>)>,
    waiting: BTreeMap<Order, Key>,
    /// The bytes of the attempts that were cleared and have not arrived.
    cleared: usize,
    /// The bytes of other nodes' attempts that have arrived and have not started.
    pub queued: usize,
    serial: u64,
}

census!(Intake {
    empty: announced waiting cleared queued;
    lasting: serial;
});

impl Intake {
    pub fn announce(&mut self, link: LinkId, it: Announcement) -> Result<(), Violation> {
        self.serial += 1;
        let (key, order) = ((link, it.ticket), (Reverse((it.priority, it.depth)), self.serial));
        if self.announced.contains_key(&key) {
            return Err("an attempt that was announced twice");
        }
        self.announced.insert(key, (it.bytes as usize, Some(order)));
        self.waiting.insert(order, key);
        Ok(())
    }

    /// The attempt has arrived, or will not.
    #[inline]
    pub fn forget(&mut self, link: LinkId, ticket: Ticket) {
        match self.announced.remove(&(link, ticket)) {
            Some((_, Some(order))) => _ = self.waiting.remove(&order),
            Some((bytes, None)) => self.cleared -= bytes,
            None => {}
        }
    }

    pub fn down(&mut self, link: LinkId) {
        let of_link = self.announced.range((link, 0)..=(link, Ticket::MAX));
        let tickets: Vec<_> = of_link.map(|((_, ticket), _)| *ticket).collect();
        tickets.into_iter().for_each(|ticket| self.forget(link, ticket));
    }

    /// Clears the next attempt that there is room for. `queued` gives the highest priority and the
    /// greatest depth among the large attempts that have arrived and have not started.
    #[inline]
    pub fn clear(&mut self, budget: usize, queued: impl FnOnce() -> Urgency) -> Option<Key> {
        let (&first, _) = self.waiting.first_key_value()?;
        let held = self.queued + self.cleared;
        let order = if held < budget / 2 {
            first
        } else if self.cleared > 0 {
            return None;
        } else {
            // What fills the queue may be waiting for a deeper attempt, so that is never kept out.
            let (priority, depth) = queued();
            let goes_first =
                |(Reverse(it), _): &Order| it.1 > depth || (it.0 > priority && held < budget);
            self.waiting.keys().copied().find(goes_first)?
        };
        let key = self.waiting.remove(&order)?;
        let (bytes, order) = self.announced.get_mut(&key)?;
        *order = None;
        self.cleared += *bytes;
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(attempts: &[Urgency]) -> Intake {
        let mut intake = Intake::default();
        for (ticket, &(priority, depth)) in (0..).zip(attempts) {
            let announcement = Announcement { ticket, bytes: 30, priority, depth };
            intake.announce(LinkId::LOCAL, announcement).unwrap();
        }
        intake
    }

    fn cleared(intake: &mut Intake) -> Vec<Ticket> {
        std::iter::from_fn(|| intake.clear(100, || (0, 0))).map(|(_, ticket)| ticket).collect()
    }

    #[test]
    fn the_most_urgent_are_cleared_until_half_of_the_budget_is_held() {
        let mut intake = with(&[(0, 0), (0, 0), (5, 0), (0, 0)]);
        assert_eq!(cleared(&mut intake), [2, 0]);
        intake.forget(LinkId::LOCAL, 2);
        assert_eq!(cleared(&mut intake), [1]);
        intake.down(LinkId::LOCAL);
        assert_eq!(crate::census::Census::leftover(&intake), None);
    }

    #[test]
    fn a_full_queue_lets_in_only_a_deeper_attempt() {
        let mut intake = with(&[(5, 0), (-1, 2), (-1, 2)]);
        intake.queued = 100;
        assert_eq!(cleared(&mut intake), [1]);
    }
}
