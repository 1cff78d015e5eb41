//! The faults in force, as an engine asks about them.

use crate::Who;
use crate::plan::Action;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane::host::Symptom;
use tasklane_core::internals::Fault;

/// How often whatever waits for a sickness to end looks again.
pub(crate) const SICK_POLL: Duration = Duration::from_millis(20);

/// The message with which a failing node fails each body.
pub(crate) const SICK: &str = "its node is sick";

/// What a sick node does to a body.
pub(crate) enum Sickness {
    Refuses(Fault),
    Fails(Fault),
    Hangs,
    Delays(Duration),
}

impl Sickness {
    /// For an engine that runs real bodies.
    pub fn symptom(self, is_hanging: impl Fn() -> bool + Send + 'static) -> Symptom {
        match self {
            Self::Refuses(fault) => Symptom::Refuses(fault),
            Self::Fails(fault) => Symptom::Fails(fault),
            Self::Hangs => Symptom::Waits(Box::pin(wait_while(is_hanging))),
            Self::Delays(delay) => Symptom::Waits(Box::pin(tokio::time::sleep(delay))),
        }
    }
}

pub(crate) async fn wait_while(holds: impl Fn() -> bool) {
    while holds() {
        tokio::time::sleep(SICK_POLL).await;
    }
}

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
    /// For each node that has a limit, the bytes a second that each of its connections carries.
    pub(super) bandwidth: BTreeMap<usize, u32>,
    /// Cuts, pauses, drifts, slow links, full disks and sicknesses, each with its place in the history.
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

    pub fn is_slowed(&self, a: usize, b: usize) -> bool {
        self.actions().any(|action| action.slows(a, b).is_some())
    }

    pub fn rate(&self, a: usize, b: usize) -> Option<u32> {
        let limits = [a, b].into_iter().filter_map(|node| self.bandwidth.get(&node).copied());
        self.actions().filter_map(|action| action.slows(a, b)).chain(limits).min()
    }

    pub fn is_wedged(&self, node: usize) -> bool {
        self.actions().any(|action| *action == Action::Wedged(Who::Node(node)))
    }

    /// What happens to a body that the node starts now.
    pub fn sickness(&self, node: usize) -> Option<Sickness> {
        self.actions().filter(|action| action.sickens(node)).find_map(|action| match action {
            Action::Failing(_) => Some(Sickness::Fails(Fault::Panicked(SICK.into()))),
            Action::OtherBuild(_) => Some(Sickness::Refuses(Fault::Undecodable(
                "the task: its node runs another build".into(),
            ))),
            Action::Hanging(_) => Some(Sickness::Hangs),
            Action::Sluggish { delay, .. } => Some(Sickness::Delays(*delay)),
            _ => None,
        })
    }

    pub fn is_hanging(&self, node: usize) -> bool {
        self.actions().any(|action| *action == Action::Hanging(Who::Node(node)))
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

    /// What the node's wall clock shows when it should show `time`.
    pub fn skewed(&self, node: usize, time: Duration) -> Duration {
        self.actions().fold(time, |time, action| match *action {
            Action::Skew { node: who, ahead, behind } if who == Who::Node(node) => {
                (time + ahead).saturating_sub(behind)
            }
            _ => time,
        })
    }

    pub fn is_awake(&self, node: usize) -> bool {
        self.power[node] == Power::Running && !self.is_paused(node)
    }
}
