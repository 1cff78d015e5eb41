//! What an operator asks a node, and what it answers.
//!
//! An operator is no member: it would count towards `min_members`. It opens a connection, asks one
//! question in place of a hello, and reads the answer. The node passes a question for one of its
//! peers over their link, so a node that does not listen can be asked too.

mod client;
mod entry;
mod views;

pub use crate::wire::{Among, Query, Question};
pub use client::Inquiry;
pub use entry::{Entry, Moment, Reason, Standing};
pub use views::{Cancellation, FailureGroup, LimitUse, Second, Span, Values, Work};

use crate::ids::NodeId;
use crate::member::Profile;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The most tasks, and the most attempts, that one answer lists.
pub const MAX_LISTED: usize = 1000;

/// How one node is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    /// Its incarnation.
    pub id: NodeId,
    /// How it introduces itself.
    pub profile: Profile,
    /// For how long it has run.
    pub uptime: Duration,
    /// Whether it has been asked to leave.
    pub draining: bool,
    /// Its [`Stats`](crate::stats::Stats), by name, so that a later version can add some.
    pub stats: Vec<(String, u64)>,
    /// The other nodes in its view.
    pub peers: Vec<Peer>,
    /// How many of its slots are taken, or about to be.
    pub slots_in_use: usize,
    /// How many units of each resource its attempts have.
    pub units_in_use: Vec<(String, u32)>,
    /// Its memory.
    pub budgets: Vec<Budget>,
    /// What the question asked for beside this.
    pub detail: Detail,
}

impl Answer {
    /// One of its stats.
    pub fn stat(&self, name: &str) -> u64 {
        self.stats.iter().find(|(known, _)| known == name).map_or(0, |(_, value)| *value)
    }
}

/// One of a node's bounds on memory, in bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// The name of its setting.
    pub name: String,
    /// How much counts against it now.
    pub used: usize,
    /// The setting.
    pub size: usize,
}

/// The memory that a driver counts, and the core does not see.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    /// What counts against `max_task_bytes`.
    pub task_bytes: usize,
    /// As in [`Stats`](crate::stats::Stats).
    pub shuffle_bytes: usize,
    /// The same.
    pub spilled_bytes: usize,
    /// The budget for shuffles.
    pub shuffle_memory: usize,
}

/// The parts of an answer that only some questions get.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detail {
    /// The tasks that it owns, oldest first, and then those that have ended, latest first.
    pub tasks: Vec<Entry>,
    /// How many matched, listed or not.
    pub matched: u64,
    /// The oldest attempts that it was given to run.
    pub attempts: Vec<Entry>,
    /// What became of a cancel, if it has the task.
    pub cancellation: Option<Cancellation>,
    /// The seconds in which anything happened, oldest first.
    pub seconds: Vec<Second>,
    /// Attempts at its tasks.
    pub spans: Vec<Span>,
    /// Its tasks' failures.
    pub failures: Vec<FailureGroup>,
    /// Its jobs and aggregators.
    pub work: Vec<Work>,
    /// Its kept values.
    pub values: Vec<Values>,
    /// Its tasks' limits, those with most waiters first.
    pub limits: Vec<LimitUse>,
}

/// One node as another sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// Its incarnation.
    pub id: NodeId,
    /// Its name.
    pub name: String,
    /// Where it listens.
    pub address: Option<String>,
    /// Whether it has been silent for two heartbeats, or has no connection.
    pub silent: bool,
    /// The protocol version of their link.
    pub protocol: u16,
}

/// The `count` items with the lowest keys, in order, in memory that does not grow with the rest.
pub(crate) fn lowest<K: Ord>(keys: impl Iterator<Item = K>, count: usize) -> Vec<K> {
    let mut kept = std::collections::BinaryHeap::new();
    for key in keys.take(if count == 0 { 0 } else { usize::MAX }) {
        if kept.len() < count {
            kept.push(key);
        } else if let Some(mut highest) = kept.peek_mut().filter(|highest| key < **highest) {
            *highest = key;
        }
    }
    kept.into_sorted_vec()
}
