//! What a node tells the cluster about itself.

use crate::ids::NodeId;
use crate::rng::stable_hash;
use crate::settings::Settings;
use crate::terms::{DEFAULT_SLOTLESS, Needs, SLOTLESS};
use crate::wire::PROTOCOL;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The part of a node's identity that its user chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// Stays the same across restarts, and decides which keys the node has.
    pub name: String,
    /// The name was given, and is not just the address.
    pub is_named: bool,
    /// Where others dial it, if it listens.
    pub address: Option<String>,
    /// Its data centre or zone. Empty if unset.
    pub site: String,
    /// Its rack within the site. Empty if unset.
    pub rack: String,
    /// Its machine within the rack. Empty if unset.
    pub machine: String,
    /// Free-form facts for filters and policies.
    pub labels: BTreeMap<String, String>,
    /// How many units it has of each resource.
    pub resources: BTreeMap<String, u32>,
    /// How many attempts it runs at once.
    pub slots: u32,
    /// The name and version of each task it can run. Attempts name a task by its place here.
    pub(crate) tasks: Vec<(String, u32)>,
}

impl Profile {
    /// That of a node which only dials, until it is given an [`address`](Self::address).
    pub fn new(name: impl Into<String>, slots: u32) -> Self {
        Self { name: name.into(), is_named: true, slots, ..Self::default() }
    }

    /// The name and version of each task that the node can run.
    pub fn tasks(&self) -> impl Iterator<Item = (&str, u32)> {
        self.tasks.iter().map(|(name, version)| (name.as_str(), *version))
    }
}

/// All that a hello says about its sender.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub id: NodeId,
    /// The wall clock at its start, which only breaks ties between live nodes of one name.
    pub born: Duration,
    pub profile: Profile,
    pub failure_timeout: Duration,
    pub max_payload: usize,
    /// A hash of its configured peers, if it has any. A restart has the same.
    pub peers: Option<u64>,
}

/// What a hello says about its sender that changes over time.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub uptime: Duration,
    /// It has finished looking for its cluster, and has no link.
    pub is_alone: bool,
}

impl Introduction {
    pub fn new(id: NodeId, born: Duration, profile: Profile, settings: &Settings) -> Self {
        let Settings { failure_timeout, max_payload, .. } = *settings;
        let peers: BTreeSet<_> =
            settings.peers.iter().map(|it| stable_hash(it.as_bytes())).collect();
        let peers = peers.into_iter().reduce(u64::wrapping_add);
        Self { id, born, profile, failure_timeout, max_payload, peers }
    }
}

/// One incarnation of a node, as it introduced itself. Cheap to clone; equal when the ids are.
#[derive(Clone)]
pub struct Member(Arc<Known>);

struct Known {
    introduction: Introduction,
    name_hash: u64,
    protocol: u16,
}

impl Member {
    pub(crate) fn new(introduction: Introduction) -> Self {
        Self::speaking(introduction, PROTOCOL.1)
    }

    pub(crate) fn speaking(introduction: Introduction, protocol: u16) -> Self {
        let name_hash = stable_hash(introduction.profile.name.as_bytes());
        Self(Arc::new(Known { introduction, name_hash, protocol }))
    }

    /// The newest protocol version that it has in common with this node.
    pub(crate) fn protocol(&self) -> u16 {
        self.0.protocol
    }

    /// A member of no cluster, for tests of tasks, filters and policies. Its id follows from its name.
    #[doc(hidden)]
    pub fn unlinked(profile: Profile) -> Self {
        let id = NodeId(stable_hash(profile.name.as_bytes()));
        Self::new(Introduction::new(id, Duration::ZERO, profile, &Settings::default()))
    }

    pub(crate) fn introduction(&self) -> &Introduction {
        &self.0.introduction
    }

    pub(crate) fn name_hash(&self) -> u64 {
        self.0.name_hash
    }

    fn profile(&self) -> &Profile {
        &self.introduction().profile
    }

    /// This incarnation's id.
    pub fn id(&self) -> NodeId {
        self.introduction().id
    }

    /// The name, which a restart keeps.
    pub fn name(&self) -> &str {
        &self.profile().name
    }

    /// Where it listens, unless it only dials.
    pub fn address(&self) -> Option<&str> {
        self.profile().address.as_deref()
    }

    /// Its site, or `""`.
    pub fn site(&self) -> &str {
        &self.profile().site
    }

    /// Its rack within the site, or `""`.
    pub fn rack(&self) -> &str {
        &self.profile().rack
    }

    /// Its machine within the rack, or `""`.
    pub fn machine(&self) -> &str {
        &self.profile().machine
    }

    /// The value of one of its labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.profile().labels.get(key).map(String::as_str)
    }

    /// All its labels, by key.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.profile().labels.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// How many units it has of a resource, in use or not.
    pub fn resource(&self, name: &str) -> u32 {
        let undeclared = if name == SLOTLESS { DEFAULT_SLOTLESS } else { 0 };
        self.profile().resources.get(name).copied().unwrap_or(undeclared)
    }

    /// The resources that it has declared, by name.
    pub fn resources(&self) -> impl Iterator<Item = (&str, u32)> {
        self.profile().resources.iter().map(|(name, units)| (name.as_str(), *units))
    }

    /// The first resource of which it has less than is needed.
    pub(crate) fn lacks<'a>(&self, needs: &'a Needs) -> Option<(&'a String, &'a u32)> {
        needs.iter().find(|(name, need)| self.resource(name) < **need)
    }

    /// How many attempts it runs at once. With none it only submits.
    pub fn slots(&self) -> usize {
        self.profile().slots as usize
    }

    /// The name and version of each task it can run.
    pub fn tasks(&self) -> impl Iterator<Item = (&str, u32)> {
        self.profile().tasks()
    }

    /// Whether it has registered this version of a task.
    pub(crate) fn runs(&self, name: &str, version: u32) -> bool {
        self.tasks().any(|task| task == (name, version))
    }
}

impl PartialEq for Member {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Member {}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name(), self.id())
    }
}
