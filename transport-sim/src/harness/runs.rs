//! Checks from outside: what callers did and were told, against what bodies did.

use super::{Harness, Work};
use crate::Promise;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tasklane::NodeId;

/// A task, one node's part of a broadcast, or one key's share of a task with keys.
pub(crate) type Share = (Work, Option<u32>);

#[derive(Default)]
pub(super) struct Runs {
    counts: BTreeMap<Share, u32>,
    never_started: BTreeSet<Share>,
    /// When each submission's handle was dropped.
    dropped: BTreeMap<Work, Duration>,
    /// How many bodies' futures exist on each node.
    pub bodies: BTreeMap<NodeId, usize>,
}

impl Harness {
    pub(super) fn note_run(&mut self, share: Share, most: u32) {
        let count = self.runs.counts.entry(share).or_default();
        *count += 1;
        if *count > most {
            let what = format!("a body ran {count} times, and its policy allows {most}");
            self.violate(Promise::AtMostOnce, what, None);
        } else if self.runs.never_started.contains(&share) {
            let what = "a body began after its caller was told that it never started";
            self.violate(Promise::HonestOutcome, what.into(), None);
        }
    }

    pub(super) fn note_never_started(&mut self, share: Share) {
        self.runs.never_started.insert(share);
        if self.runs.counts.contains_key(&share) {
            let what = "a caller was told that a body never started, and it had";
            self.violate(Promise::HonestOutcome, what.into(), None);
        }
    }

    pub(super) fn note_dropped(&mut self, works: Vec<Work>) {
        self.runs.dropped.extend(works.into_iter().map(|work| (work, self.history.now)));
    }

    pub(super) fn note_worked(&mut self, work: Work) {
        let Some(&dropped) = self.runs.dropped.get(&work) else { return };
        if self.history.is_stop_overdue(dropped, self.plan.failure_timeout) {
            let what = "a body did all its work long after its caller had dropped the handle";
            self.violate(Promise::CancelSticks, what.into(), None);
        }
    }

    pub(super) fn note_error(&mut self, share: Share) {
        if !self.runs.counts.contains_key(&share) {
            let what = "a caller got a task's own error, and its body never began";
            self.violate(Promise::HonestOutcome, what.into(), None);
        }
    }
}
