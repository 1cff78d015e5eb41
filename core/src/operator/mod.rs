//! What an operator asks a node, and what it answers.
//!
//! An operator is no member: it would count towards `min_members`. It opens a connection, asks one
//! question in place of a hello, and reads the answer. The node passes a question for one of its
//! peers over their link, so a node that does not listen can be asked too.

mod client;

pub use crate::wire::Question;
pub use client::Inquiry;

use crate::ids::{NodeId, TaskId};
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
    /// The oldest tasks that it owns.
    pub tasks: Vec<Entry>,
    /// The oldest attempts that it was given to run.
    pub attempts: Vec<Entry>,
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

/// A task at its owner, or an attempt at its worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The task.
    pub task: TaskId,
    /// Its type's name.
    pub name: String,
    /// The number of its latest attempt, or 0.
    pub attempt: u32,
    /// Its priority.
    pub priority: i32,
    /// The time since the task was submitted, or since the attempt arrived.
    pub age: Duration,
    /// The time since its body was entered, which only its worker knows.
    pub running: Option<Duration>,
    /// The node that has its live attempt.
    pub worker: Option<NodeId>,
    /// What it does or waits for, in words.
    pub state: String,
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
