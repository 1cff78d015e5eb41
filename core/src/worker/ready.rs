//! The short list of attempts that slots pull from, so that none waits for the driver.

use crate::ids::RunId;
use crate::task::Ready;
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

/// The attempts that the core has offered, in its order.
#[derive(Debug, Default)]
pub(crate) struct ReadyList {
    offered: VecDeque<Ready>,
    woken: VecDeque<RunId>,
    /// The head was reported stale, and will be taken back.
    stalled: bool,
}

impl ReadyList {
    /// Carries out [`Output::Offer`](crate::io::Output::Offer).
    pub fn offer(&mut self, ready: Ready) {
        self.offered.push_back(ready);
    }

    /// Carries out [`Output::TakeBack`](crate::io::Output::TakeBack). False if a slot was quicker.
    pub fn take_back(&mut self, run: RunId) -> bool {
        let place = self.offered.iter().rposition(|ready| ready.run == run);
        self.stalled &= place != Some(0);
        place.and_then(|place| self.offered.remove(place)).is_some()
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
        let place = self.offered.iter().position(|ready| ready.run == run)?;
        if self.offered[place].until <= now {
            return Some(Pull::Stale(run));
        }
        self.offered.remove(place).map(Pull::Start)
    }

    /// Takes the next piece of work for a free slot.
    pub fn pull(&mut self, now: Time) -> Pull {
        if let Some(run) = self.woken.pop_front() {
            return Pull::Resume(run);
        }
        match self.offered.front() {
            Some(_) if self.stalled => Pull::Empty,
            Some(head) if head.until <= now => {
                self.stalled = true;
                Pull::Stale(head.run)
            }
            Some(_) | None => self.offered.pop_front().map_or(Pull::Empty, Pull::Start),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.offered.is_empty() && self.woken.is_empty()
    }

    /// How many slots could find work.
    pub fn available(&self) -> usize {
        self.woken.len() + if self.stalled { 0 } else { self.offered.len() }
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
