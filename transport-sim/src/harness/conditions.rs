//! The faults in force, as an engine asks about them.

use crate::Who;
use crate::plan::Action;
use serde::{Deserialize, Serialize};

/// What is at a node's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Power {
    /// A machine that refuses connections.
    Idle,
    /// Silence.
    Off,
    Running,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Conditions {
    pub power: Vec<Power>,
    /// Cuts, pauses, drifts, slow links and full disks, each with its place in the history.
    pub(super) active: Vec<(usize, Action)>,
}

impl Conditions {
    fn actions(&self) -> impl Iterator<Item = &Action> {
        self.active.iter().map(|(_, action)| action)
    }

    pub fn is_cut(&self, from: usize, to: usize) -> bool {
        self.actions().any(|action| action.cuts(from, to))
    }

    /// Whether a dial gets any answer.
    pub fn answers(&self, from: usize, to: usize) -> bool {
        self.power[to] != Power::Off && !self.is_cut(from, to) && !self.is_cut(to, from)
    }

    pub fn rate(&self, a: usize, b: usize) -> Option<u32> {
        self.actions().filter_map(|action| action.slows(a, b)).min()
    }

    pub fn is_paused(&self, node: usize) -> bool {
        self.actions().any(|action| *action == Action::Pause(Who::Node(node)))
    }

    pub fn is_disk_full(&self, node: usize) -> bool {
        self.actions().any(|action| *action == Action::FullDisk(Who::Node(node)))
    }

    /// A hundred, unless the node's clock drifts.
    pub fn clock_percent(&self, node: usize) -> u32 {
        let drifts = self.actions().filter_map(|action| match *action {
            Action::Drift { node: who, percent } if who == Who::Node(node) => Some(percent),
            _ => None,
        });
        100u32.saturating_add_signed(drifts.last().unwrap_or(0).into())
    }

    pub fn is_awake(&self, node: usize) -> bool {
        self.power[node] == Power::Running && !self.is_paused(node)
    }
}
