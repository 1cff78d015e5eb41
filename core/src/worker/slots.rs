//! A node's slots: who has one, who gets the next, and what the core is to hear of that.
//!
//! A *runner* is a thread or a future that holds one slot, and runs one attempt after another in it.
//! Runners call the pool themselves, under the driver's lock, so no start waits for the driver.

use super::ready::{Offer, Pull, ReadyList};
use crate::ids::RunId;
use crate::io::Report;
use crate::outcome::Exit;
use crate::payload::Payload;
use crate::table::Table;
use crate::task::{Assignment, Ready};
use crate::time::Time;
use std::collections::VecDeque;

/// Whether an attempt that has begun has a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Permit {
    Held,
    /// The attempt is *parked*: it has given up its slot while it waits for its children.
    Released,
    /// The attempt is parked, and is on the ready list to get a slot again.
    Requested,
}

/// What a runner with a free slot is to do.
#[derive(Debug)]
pub enum Next {
    /// Run this attempt.
    Start(Ready),
    /// End, and wake this parked attempt, which has the slot now.
    HandOver(RunId),
    /// End. The slot is back in the pool.
    Retire,
}

/// What one attempt waits for, and so whether it gives up its slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Waits {
    /// How many of its children and forks are being awaited.
    pub children: usize,
    /// How many of its calls of blocking code have not returned.
    pub blocking: usize,
    /// Its body has paused only to share its thread.
    pub yielded: bool,
}

impl Waits {
    /// Whether an attempt whose body cannot go on is to park.
    pub fn parks(self) -> bool {
        self.children > 0 && self.blocking == 0 && !self.yielded
    }
}

/// The slots of one node. No more runners hold a slot than the node has slots, but for the
/// core's [overdrafts](Self::overdraw).
#[derive(Debug, Default)]
pub struct SlotPool {
    slots: usize,
    ready: ReadyList,
    /// An attempt that takes no slot has no entry.
    permits: Table<(RunId, Permit)>,
    /// The slots that runners hold, and those of parked attempts that have yet to be lent.
    held: usize,
    /// The runners that have been spawned and have not arrived.
    starting: usize,
    pulls: u64,
    /// The attempts that may run beyond the slots, and how many of them no runner was spawned for.
    overdrawn: VecDeque<RunId>,
    overdrafts_due: usize,
    reports: Vec<(RunId, Report)>,
}

impl SlotPool {
    /// This many free slots.
    pub fn new(slots: usize) -> Self {
        Self { slots, ..Self::default() }
    }

    /// Adds to the ready list. [`claim_runners`](Self::claim_runners) must follow.
    #[inline]
    pub fn offer(&mut self, offer: impl Into<Offer>) {
        self.ready.offer(offer);
    }

    /// Takes an attempt off the ready list. Returns false if a runner was quicker.
    pub fn take_back(&mut self, run: RunId) -> bool {
        self.ready.take_back(run)
    }

    /// Whether a free slot would find work.
    #[inline]
    pub fn has_work(&self) -> bool {
        self.ready.available() > 0
    }

    /// Gives out the free slots that would find work. The caller spawns a runner for each, which
    /// begins with [`arrive`](Self::arrive).
    #[inline]
    #[must_use]
    pub fn claim_runners(&mut self) -> usize {
        let unclaimed = self.ready.available().saturating_sub(self.starting);
        let free = unclaimed.min(self.slots.saturating_sub(self.held));
        let count = free + std::mem::take(&mut self.overdrafts_due);
        self.held += count;
        self.starting += count;
        count
    }

    /// A new runner is about to call [`next`](Self::next).
    #[inline]
    pub fn arrive(&mut self) {
        self.starting -= 1;
    }

    /// Gives a runner's free slot to the first entry of the ready list that can use it.
    #[inline]
    pub fn next(&mut self, now: Time) -> Next {
        self.pulls += 1;
        loop {
            let pulled = match self.overdrawn.pop_front() {
                Some(run) => self.ready.pull_out_of_turn(run, now),
                None if self.held > self.slots => Some(Pull::Empty),
                None => Some(self.ready.pull(now)),
            };
            let Some(pulled) = pulled else { continue };
            match pulled {
                Pull::Start(ready) => {
                    self.permits.insert(ready.run.index(), (ready.run, Permit::Held));
                    return Next::Start(ready);
                }
                Pull::Resume(run) => {
                    // The attempt may have ended while it waited for a slot.
                    let Some(permit) = self.permit(run) else { continue };
                    *permit = Permit::Held;
                    self.report(run, Report::Resumed);
                    return Next::HandOver(run);
                }
                Pull::Stale(run) => self.report(run, Report::Stale),
                Pull::Empty => {
                    self.held -= 1;
                    return Next::Retire;
                }
            }
        }
    }

    /// As [`next`](Self::next), if that would start an item of a batch whose assignment is `like` one that
    /// the runner has. It writes the item's payload, and returns its run and its task's serial. That is far
    /// quicker than to make the assignment.
    #[inline(always)]
    #[must_use]
    pub fn next_item(
        &mut self,
        now: Time,
        like: &Assignment,
        payload: &mut Payload,
    ) -> Option<(RunId, u64)> {
        if !self.overdrawn.is_empty() || self.held > self.slots {
            return None;
        }
        let (run, serial) = self.ready.pull_item(now, like, payload)?;
        self.pulls += 1;
        self.permits.insert(run.index(), (run, Permit::Held));
        Some((run, serial))
    }

    fn permit(&mut self, run: RunId) -> Option<&mut Permit> {
        let (holder, permit) = self.permits.get_mut(run.index())?;
        (*holder == run).then_some(permit)
    }

    /// An attempt has ended. Returns whether its runner has a slot, and so calls
    /// [`next`](Self::next).
    #[inline(always)]
    #[must_use]
    pub fn exit(&mut self, run: RunId, exit: Exit) -> bool {
        match self.reports.last_mut() {
            Some((last, report @ Report::Entered)) if *last == run => *report = Report::Ran(exit),
            _ => self.report(run, Report::Exited(exit)),
        }
        self.permits.remove(run.index()).is_some_and(|(_, permit)| permit == Permit::Held)
    }

    /// Takes the slot of an attempt that [waits](Waits::parks), and returns whether it had one.
    /// Nothing else gets that until the core has heard of it, and [lends](Self::lend) it.
    pub fn park(&mut self, run: RunId) -> bool {
        let Some(permit @ Permit::Held) = self.permit(run) else { return false };
        *permit = Permit::Released;
        self.report(run, Report::Parked);
        true
    }

    /// Frees the slots of this many parked attempts. [`claim_runners`](Self::claim_runners) must
    /// follow.
    pub fn lend(&mut self, slots: usize) {
        self.held -= slots;
    }

    /// Has an attempt that was offered or woken run next, whether or not a slot is free.
    /// [`claim_runners`](Self::claim_runners) must follow.
    pub fn overdraw(&mut self, run: RunId) {
        self.overdrawn.push_back(run);
        self.overdrafts_due += 1;
    }

    /// While every slot is held by a runner that has arrived: how often one has asked for work.
    pub fn pulls_while_full(&self) -> Option<u64> {
        (self.starting == 0 && self.held >= self.slots).then_some(self.pulls)
    }

    /// While a runner that was spawned has not arrived: a number that rises when any asks for work.
    pub fn pulls_while_starting(&self) -> Option<u64> {
        (self.starting > 0).then_some(self.pulls)
    }

    /// Asks for a slot for a parked attempt, and returns whether it has one. If not,
    /// [`claim_runners`](Self::claim_runners) must follow, and a runner will hand one over.
    pub fn resume(&mut self, run: RunId) -> bool {
        match self.permit(run) {
            Some(Permit::Held) => return true,
            Some(permit @ Permit::Released) => {
                *permit = Permit::Requested;
                self.ready.wake(run);
                self.report(run, Report::Woken);
            }
            Some(Permit::Requested) | None => {}
        }
        false
    }

    /// Keeps a report for the core, in order with the pool's own.
    #[inline(always)]
    pub fn report(&mut self, run: RunId, report: Report) {
        self.reports.push((run, report));
    }

    /// The same for [`Report::Entered`], which nearly every attempt makes.
    #[inline(always)]
    pub fn report_entry(&mut self, run: RunId) {
        crate::handover::append(&mut self.reports, || (run, Report::Entered));
    }

    /// How many reports wait.
    #[inline]
    pub fn report_count(&self) -> usize {
        self.reports.len()
    }

    /// Gives all reports in exchange for an empty list.
    pub fn swap_reports(&mut self, empty: &mut Vec<(RunId, Report)>) {
        std::mem::swap(&mut self.reports, empty);
    }

    /// Starts nothing more.
    pub fn close(&mut self) {
        self.ready = ReadyList::default();
        self.permits = Table::default();
    }

    /// Whether it holds nothing of any attempt.
    pub fn is_idle(&self) -> bool {
        self.permits.is_empty() && self.held == 0 && self.ready.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::worker::ready::tests::{ready, run};

    fn with_offers(slots: usize, offers: u64) -> SlotPool {
        let mut pool = SlotPool::new(slots);
        (0..offers).for_each(|serial| pool.offer(ready(serial, Time::NEVER)));
        pool
    }

    fn one_runner(pool: &mut SlotPool) -> Next {
        assert_eq!(pool.claim_runners(), 1);
        pool.arrive();
        pool.next(Time::ZERO)
    }

    #[test]
    fn runners_are_as_many_as_the_slots_or_the_work() {
        assert_eq!(with_offers(2, 5).claim_runners(), 2);
        let mut pool = with_offers(8, 3);
        assert_eq!((pool.claim_runners(), pool.claim_runners()), (3, 0));
    }

    #[test]
    fn a_woken_parent_gets_its_childs_slot_before_new_work() {
        let mut pool = with_offers(1, 3);
        assert!(matches!(one_runner(&mut pool), Next::Start(it) if it.run == run(0)));
        assert!(pool.park(run(0)));
        assert_eq!(pool.claim_runners(), 0);
        pool.lend(1);
        assert!(matches!(one_runner(&mut pool), Next::Start(it) if it.run == run(1)));
        assert!(!pool.resume(run(0)));
        assert_eq!(pool.claim_runners(), 0);
        assert!(pool.exit(run(1), Exit::Stopped));
        assert!(matches!(pool.next(Time::ZERO), Next::HandOver(it) if it == run(0)));
        assert!(pool.resume(run(0)));
    }

    #[test]
    fn an_attempt_that_ends_while_parked_frees_no_slot_and_is_handed_none() {
        let mut pool = with_offers(1, 1);
        one_runner(&mut pool);
        pool.park(run(0));
        pool.lend(1);
        pool.resume(run(0));
        assert!(!pool.exit(run(0), Exit::Stopped));
        assert!(matches!(one_runner(&mut pool), Next::Retire));
        assert!(pool.is_idle());
    }

    #[test]
    fn an_overdraft_runs_one_attempt_out_of_turn_and_is_then_gone() {
        let mut pool = with_offers(1, 3);
        one_runner(&mut pool);
        pool.overdraw(run(2));
        assert!(matches!(one_runner(&mut pool), Next::Start(it) if it.run == run(2)));
        assert!(pool.exit(run(2), Exit::Stopped));
        assert!(matches!(pool.next(Time::ZERO), Next::Retire));
        assert_eq!(pool.claim_runners(), 0);
    }

    #[test]
    fn blocking_code_or_a_yield_keeps_the_slot() {
        let waiting = Waits { children: 1, ..Waits::default() };
        assert!(waiting.parks() && !Waits::default().parks());
        assert!(!Waits { blocking: 1, ..waiting }.parks());
        assert!(!Waits { yielded: true, ..waiting }.parks());
    }
}
