//! Checks from outside: what callers did and were told, against what bodies did.

use super::{Harness, Work};
use crate::Promise;
use crate::lookup::Lookup;
use crate::plan::GPU;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tasklane::NodeId;

/// A task, one node's part of a broadcast, or one key's share of a task with keys.
pub(crate) type Share = (Work, Option<u32>);

#[derive(Default)]
pub(super) struct Runs {
    counts: Lookup<Share, u32>,
    never_started: BTreeSet<Share>,
    /// When each submission's handle was dropped.
    dropped: BTreeMap<Work, Duration>,
    /// How many bodies' futures exist on each node.
    pub bodies: BTreeMap<NodeId, usize>,
    /// The GPUs that bodies are using.
    pub units: BTreeSet<(NodeId, u32)>,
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
        if self.runs.counts.get(&share).is_some() {
            let what = "a caller was told that a body never started, and it had";
            self.violate(Promise::HonestOutcome, what.into(), None);
        }
    }

    pub(super) fn note_units(&mut self, node: NodeId, need: u8, units: Vec<u32>) {
        let Some(life) = self.history.life_of(node) else { return };
        let has = self.history.lives[life].member.resource(GPU);
        let is_free = |unit: &u32| *unit < has && self.runs.units.insert((node, *unit));
        if units.len() != usize::from(need) || !units.iter().all(is_free) {
            let name = self.history.life_name(life);
            let what =
                format!("a body on {name} needs {need} free GPUs of {has}, and got {units:?}");
            self.violate(Promise::ResourcesHold, what, None);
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
        if self.runs.counts.get(&share).is_none() {
            let what = "a caller got a task's own error, and its body never began";
            self.violate(Promise::HonestOutcome, what.into(), None);
        }
    }
}
