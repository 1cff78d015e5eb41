//! Results that wait to be read, which count in the owner's quota.

use super::shared::Shared;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

/// The result of a fork counts from this size on. `max_tasks` bounds the smaller ones.
const MIN_CHARGED: usize = 256;

/// A fork's result, from its arrival to its join.
pub(crate) struct Unread(Arc<Shared>, usize);

impl Drop for Unread {
    fn drop(&mut self) {
        self.0.release(0, self.1);
    }
}

impl Shared {
    /// Whether the core has been told that only awaited tasks are to run.
    #[inline]
    pub fn is_congested(&self) -> bool {
        self.congestion() > 0
    }

    #[inline]
    pub fn congestion(&self) -> u64 {
        self.congestion.load(SeqCst)
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Option<Unread> {
        if bytes < MIN_CHARGED {
            return None;
        }
        let mut inbox = self.inbox.lock();
        inbox.quota.charge_results(bytes);
        let congestion = inbox.quota.congestion();
        drop(inbox);
        self.note_congestion(congestion);
        Some(Unread(self.clone(), bytes))
    }

    /// Gives back the quota of results that were read, or never will be.
    pub fn release(&self, tasks: usize, bytes: usize) {
        if tasks + bytes > 0 {
            let mut inbox = self.inbox.lock();
            inbox.quota.release_results(tasks, bytes);
            let (starved, congestion) =
                (std::mem::take(&mut inbox.starved), inbox.quota.congestion());
            drop(inbox);
            starved.into_iter().for_each(Waker::wake);
            self.note_congestion(congestion);
        }
    }

    /// The driver looks at the quota in each turn.
    fn note_congestion(&self, congestion: u64) {
        if congestion != self.congestion() {
            self.driver.wake();
        }
    }
}
