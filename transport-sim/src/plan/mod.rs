//! A run as plain data: it replays on any later version, and a person can edit it.

mod fault;
mod file;
mod spec;
mod time_limit;

pub(crate) use fault::{Action, Cue, Trouble};
pub use fault::{Fault, FaultKind, When, Who};
pub use file::PlanError;
pub(crate) use spec::*;

use serde::{Deserialize, Serialize};
use std::time::Duration;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn one() -> u32 {
    1
}

fn is_one(value: &u32) -> bool {
    *value == 1
}

/// One fault and its moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Step {
    #[serde(default, skip_serializing_if = "is_default")]
    pub on: Option<Cue>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task: Option<String>,
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub nth: u32,
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde")]
    pub after: Duration,
    pub fault: Action,
    #[serde(default, skip_serializing_if = "is_default", with = "humantime_serde", rename = "for")]
    pub lasting: Option<Duration>,
}

/// The faults of one run, with the seed of all that they leave open.
///
/// The plans that a [`Workload`](crate::Workload) expands also bring their own nodes and tasks.
/// [`Display`](std::fmt::Display) and [`FromStr`](std::str::FromStr) give the saved form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FaultPlan {
    pub(crate) seed: u64,
    pub(crate) failure_timeout: Duration,
    /// The longest that a packet takes one way.
    pub(crate) latency: Duration,
    /// Nodes are told only the first node's address.
    pub(crate) gossip: bool,
    pub(crate) nodes: Vec<NodeSpec>,
    pub(crate) tasks: Vec<TaskSpec>,
    pub(crate) faults: Vec<Step>,
}

impl Default for FaultPlan {
    fn default() -> Self {
        Self {
            seed: 0,
            failure_timeout: Duration::from_secs(5),
            latency: Duration::from_millis(1),
            gossip: false,
            nodes: Vec::new(),
            tasks: Vec::new(),
            faults: Vec::new(),
        }
    }
}

impl FaultPlan {
    /// A plan with no faults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a fault.
    #[must_use]
    pub fn on(mut self, when: When, fault: Fault) -> Self {
        let (When { cue, task, nth, after }, Fault { action, lasting }) = (when, fault);
        self.faults.push(Step { on: cue, task, nth, after, fault: action, lasting });
        self
    }

    /// Sets the seed, which decides latencies, node ids and every race.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The seed.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The faults, in the plan's order.
    pub fn faults(&self) -> impl ExactSizeIterator<Item = Fault> {
        self.faults.iter().map(|step| Fault { action: step.fault.clone(), lasting: step.lasting })
    }

    /// How many nodes it brings.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// How many tasks it submits.
    pub fn task_count(&self) -> usize {
        self.tasks.iter().map(|spec| spec.count as usize).sum()
    }

    /// Whether this node is absent until a fault has it join.
    pub(crate) fn joins_later(&self, node: usize) -> bool {
        self.faults.iter().any(|step| step.fault == Action::Join(Who::Node(node)))
    }

    pub(crate) fn peers_of(&self, node: usize, nodes: usize) -> Vec<String> {
        let has_address = |spec: &NodeSpec| !spec.dial_only && spec.twin_of.is_none();
        let listens = |peer: &usize| self.nodes.get(*peer).is_none_or(has_address);
        let known = (0..if self.gossip { 1 } else { nodes }).filter(listens);
        known.filter(|peer| *peer != node).map(|peer| Who::Node(peer).to_string()).collect()
    }

    /// The name that a node goes by, which is also the address that it advertises.
    pub(crate) fn name_of(&self, node: usize) -> String {
        let original = self.nodes.get(node).and_then(|spec| spec.twin_of);
        Who::Node(original.map_or(node, |it| it.0)).to_string()
    }

    pub(crate) fn placement_timeout(&self) -> Duration {
        self.failure_timeout
    }

    pub(crate) fn pinned_wait(&self) -> Duration {
        4 * self.failure_timeout
    }
}
