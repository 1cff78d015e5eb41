//! A node's settings, their defaults, and the checks that refuse those that cannot work.

use crate::member::{Introduction, Profile};
use crate::terms::MAX_RESOURCES;
use crate::wire;
use std::time::Duration;

/// The longest name, address, or part of a location, in bytes.
pub(crate) const MAX_TEXT: usize = 255;
const MAX_SLOTS: u32 = 1 << 16;
const MAX_PAYLOAD: usize = 1 << 30;
const MIN_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// How a node behaves. Start from [`Default`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// Nodes link only to those that give the same name.
    pub cluster: String,
    /// Addresses to dial for as long as the node lives.
    pub peers: Vec<String>,
    /// The silence after which a link ends. Heartbeats go ten times as often.
    pub failure_timeout: Duration,
    /// Whether a refused redial proves that the peer's process is gone.
    pub trust_refusals: bool,
    /// With fewer members than this in view, itself included, the node makes no new attempt.
    pub min_members: usize,
    /// How long a task waits while no node can take it.
    pub placement_timeout: Duration,
    /// The largest encoded task with its keys, result or checkpoint, in bytes.
    pub max_payload: usize,
    /// The most tasks that may be unresolved, or resolved and unread.
    pub max_tasks: usize,
    /// The most bytes that those tasks, their checkpoints and their unread results may hold.
    pub max_task_bytes: usize,
    /// How deep a tree of forks may grow.
    pub max_fork_depth: usize,
    /// The memory for the records that all the aggregators on this node have buffered.
    pub aggregator_memory: usize,
    /// The memory for other nodes' tasks that wait on this one, and for their unsent results.
    pub worker_memory: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster: "tasklane".into(),
            peers: Vec::new(),
            failure_timeout: Duration::from_secs(5),
            trust_refusals: true,
            min_members: 1,
            placement_timeout: Duration::from_secs(5),
            max_payload: 64 << 20,
            max_tasks: 1_000_000,
            max_task_bytes: 1 << 30,
            max_fork_depth: 1_000_000,
            aggregator_memory: 256 << 20,
            worker_memory: 256 << 20,
        }
    }
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the setting `{setting}` {problem}")]
pub struct SettingError {
    setting: &'static str,
    problem: String,
}

impl SettingError {
    /// Says of `setting` that it has `problem`, which is worded to follow the name.
    pub fn new(setting: &'static str, problem: impl Into<String>) -> Self {
        Self { setting, problem: problem.into() }
    }

    /// The setting's name, as the builder spells it.
    pub fn setting(&self) -> &'static str {
        self.setting
    }
}

fn require(
    holds: bool,
    setting: &'static str,
    problem: impl FnOnce() -> String,
) -> Result<(), SettingError> {
    if holds { Ok(()) } else { Err(SettingError::new(setting, problem())) }
}

/// Names reach logs and terminals, so they are short and free of control characters.
pub(crate) fn text_problem(text: &str) -> Option<String> {
    match text.len() > MAX_TEXT {
        true => Some(format!("is longer than {MAX_TEXT} bytes")),
        false => {
            text.contains(char::is_control).then(|| format!("has a control character: {text:?}"))
        }
    }
}

pub(crate) fn check_text(setting: &'static str, text: &str) -> Result<(), SettingError> {
    text_problem(text).map_or(Ok(()), |problem| Err(SettingError::new(setting, problem)))
}

fn check_name(setting: &'static str, name: &str) -> Result<(), SettingError> {
    require(!name.trim().is_empty(), setting, || "has an empty name".into())?;
    check_text(setting, name)
}

impl Settings {
    pub(crate) fn heartbeat(&self) -> Duration {
        self.failure_timeout / 10
    }

    pub(crate) fn check(&self) -> Result<(), SettingError> {
        check_name("cluster", &self.cluster)?;
        self.peers.iter().try_for_each(|peer| check_name("peers", peer))?;
        require(!self.placement_timeout.is_zero(), "placement_timeout", || "is zero".into())?;
        require(self.min_members > 0, "min_members", || "is zero".into())?;
        require(self.max_fork_depth > 0, "max_fork_depth", || "is zero".into())?;
        require(self.aggregator_memory >= 1 << 10, "aggregator_memory", || {
            "is below 1 KiB".into()
        })?;
        require(self.worker_memory >= 1 << 10, "worker_memory", || "is below 1 KiB".into())?;
        require(self.max_tasks > 0, "max_tasks", || "is zero".into())?;
        require(self.max_task_bytes > 0, "max_task_bytes", || "is zero".into())
    }
}

impl Introduction {
    /// Holds a node to the same rules whether it is this one or a peer.
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        let Profile { name, address, site, rack, machine, labels, resources, slots, tasks, .. } =
            &self.profile;
        check_name("name", name)?;
        address.iter().try_for_each(|address| check_name("address", address))?;
        check_text("site", site)?;
        check_text("rack", rack)?;
        check_text("machine", machine)?;
        for (key, value) in labels {
            check_name("label", key)?;
            check_text("label", value)?;
        }
        resources.keys().try_for_each(|name| check_name("resource", name))?;
        require(resources.len() <= MAX_RESOURCES, "resource", || {
            format!("has more than {MAX_RESOURCES} names")
        })?;
        require(*slots <= MAX_SLOTS, "slots", || format!("is above {MAX_SLOTS}"))?;
        let mut names = std::collections::BTreeSet::new();
        for (task, version) in tasks {
            check_name("register", task)?;
            require(names.insert((task, version)), "register", || {
                format!("has two tasks named {task:?}, both of version {version}")
            })?;
        }
        let timeout = self.failure_timeout;
        require((MIN_TIMEOUT..=MAX_TIMEOUT).contains(&timeout), "failure_timeout", || {
            format!("is {timeout:?}, and must be between 10 ms and a day")
        })?;
        require((1..=MAX_PAYLOAD).contains(&self.max_payload), "max_payload", || {
            "must be between 1 byte and 1 GiB".into()
        })?;
        require(wire::encoded(self).len() <= wire::MAX_INTRODUCTION, "label", || {
            format!("and the task names together exceed {} bytes", wire::MAX_INTRODUCTION)
        })
    }
}
