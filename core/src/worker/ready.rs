//! The short list of attempts that slots pull from, so that none waits for the driver.

use crate::ids::RunId;
use crate::payload::Payload;
use crate::ready_batch::ReadyBatch;
use crate::task::{Assignment, Ready};
use crate::time::Time;
use std::collections::VecDeque;

/// What a free slot finds.
#[derive(Debug)]
pub(crate) enum Pull {
    /// Run this.
    Start(Ready),
    /// Give the slot to this parked attempt.
    Resume(RunId),
    /// Report [`Stale`](crate::io::Report::Stale) under this handle, and wait: starting the entry
    /// behind it instead would break the queue's order.
    Stale(RunId),
    /// Wait.
    Empty,
}

/// What the core has cleared to start.
#[derive(Debug)]
pub enum Offer {
    /// An attempt.
    One(Ready),
    /// At least one item of a batch.
    Batch(ReadyBatch),
}

impl From<Ready> for Offer {
    #[inline]
    fn from(ready: Ready) -> Self {
        Self::One(ready)
    }
}

impl Offer {
    /// Until when it may start.
    #[inline]
    fn until(&self) -> Time {
        match self {
            Self::One(ready) => ready.until,
            Self::Batch(batch) => batch.until,
        }
    }

    fn first_run(&self) -> RunId {
        match self {
            Self::One(ready) => ready.run,
            Self::Batch(batch) => batch.first_run(),
        }
    }

    fn contains(&self, run: RunId) -> bool {
        match self {
            Self::One(ready) => ready.run == run,
            Self::Batch(batch) => batch.contains(run),
        }
    }
}

/// The attempts that the core has offered, in its order.
#[derive(Debug, Default)]
pub(crate) struct ReadyList {
    offered: VecDeque<Offer>,
    /// How many attempts those come to.
    attempts: usize,
    woken: VecDeque<RunId>,
    /// The head was reported stale, and will be taken back.
    stalled: bool,
}

impl ReadyList {
    /// Carries out [`Output::Offer`](crate::io::Output::Offer).
    #[inline]
    pub fn offer(&mut self, offer: impl Into<Offer>) {
        let offer = offer.into();
        self.attempts += if let Offer::Batch(batch) = &offer { batch.len() } else { 1 };
        self.offered.push_back(offer);
    }

    /// The place of an attempt, which is given one of its own if it shares one.
    fn place_of(&mut self, run: RunId) -> Option<usize> {
        let place = self.offered.iter().rposition(|offer| offer.contains(run))?;
        let Offer::Batch(batch) = &mut self.offered[place] else { return Some(place) };
        let (items, mut behind): (Vec<_>, _) = (batch.collect(), self.offered.split_off(place + 1));
        let within = items.iter().position(|ready| ready.run == run);
        self.offered.pop_back();
        self.offered.extend(items.into_iter().map(Offer::One));
        self.offered.append(&mut behind);
        Some(place + within?)
    }

    /// Takes the first attempt at a place.
    #[inline]
    fn take(&mut self, place: usize) -> Option<Ready> {
        let ready = match self.offered.get_mut(place)? {
            Offer::Batch(batch) if batch.len() > 1 => batch.next(),
            _ => match self.offered.remove(place)? {
                Offer::One(ready) => Some(ready),
                Offer::Batch(mut batch) => batch.next(),
            },
        };
        self.attempts -= 1;
        ready
    }

    /// Carries out [`Output::TakeBack`](crate::io::Output::TakeBack). False if a slot was quicker.
    pub fn take_back(&mut self, run: RunId) -> bool {
        let place = self.place_of(run);
        self.stalled &= place != Some(0);
        place.and_then(|place| self.take(place)).is_some()
    }

    /// A parked attempt wants a slot again. It goes before any that has not started.
    pub fn wake(&mut self, run: RunId) {
        self.woken.push_back(run);
    }

    /// Takes one piece of work out of turn, if it is still here.
    pub fn pull_out_of_turn(&mut self, run: RunId, now: Time) -> Option<Pull> {
        if let Some(place) = self.woken.iter().position(|woken| *woken == run) {
            return self.woken.remove(place).map(Pull::Resume);
        }
        let place = self.place_of(run)?;
        if self.offered[place].until() <= now {
            return Some(Pull::Stale(run));
        }
        self.take(place).map(Pull::Start)
    }

    /// Takes the next piece of work for a free slot.
    #[inline]
    pub fn pull(&mut self, now: Time) -> Pull {
        if let Some(run) = self.woken.pop_front() {
            return Pull::Resume(run);
        }
        match self.offered.front() {
            Some(_) if self.stalled => Pull::Empty,
            Some(head) if head.until() <= now => {
                self.stalled = true;
                Pull::Stale(head.first_run())
            }
            Some(_) | None => self.take(0).map_or(Pull::Empty, Pull::Start),
        }
    }

    /// As [`SlotPool::next_item`](super::SlotPool::next_item).
    #[inline(always)]
    pub fn pull_item(
        &mut self,
        now: Time,
        like: &Assignment,
        payload: &mut Payload,
    ) -> Option<(RunId, u64)> {
        let Some(Offer::Batch(batch)) = self.offered.front_mut() else { return None };
        if batch.until <= now || self.stalled || !self.woken.is_empty() || !batch.is_like(like) {
            return None;
        }
        let item = batch.next_item(payload);
        if batch.len() == 0 {
            self.offered.pop_front();
        }
        self.attempts -= 1;
        Some(item)
    }

    pub fn is_empty(&self) -> bool {
        self.offered.is_empty() && self.woken.is_empty()
    }

    /// How many slots could find work.
    #[inline]
    pub fn available(&self) -> usize {
        self.woken.len() + if self.stalled { 0 } else { self.attempts }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::member::{Member, Profile};
    use crate::task::Extras;

    pub fn run(serial: u64) -> RunId {
        RunId::new(serial as usize, serial)
    }

    pub fn ready(serial: u64, until: Time) -> Ready {
        let node = Member::unlinked(Profile::default());
        Ready { run: run(serial), until, ..Ready::unowned(&node, Extras::default()) }
    }

    #[test]
    fn nothing_starts_behind_a_stale_entry_until_that_is_taken_back() {
        let mut list = ReadyList::default();
        list.offer(ready(0, Time::ZERO));
        list.offer(ready(1, Time::NEVER));
        assert!(matches!(list.pull(Time::ZERO), Pull::Stale(it) if it == run(0)));
        assert!(matches!(list.pull(Time::ZERO), Pull::Empty));
        assert!(list.take_back(run(0)));
        assert!(matches!(list.pull(Time::ZERO), Pull::Start(it) if it.run == run(1)));
        assert!(!list.take_back(run(1)));
    }
}
