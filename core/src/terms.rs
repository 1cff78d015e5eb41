//! What a task needs beside a slot: resources, permits of limits, and its time.

use crate::ids::{AttemptId, NodeId};
use crate::rng::{mix, stable_hash};
use crate::settings::text_problem;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

/// The resource of which each slotless task needs one unit.
pub const SLOTLESS: &str = "slotless";
/// How much of it a node has unless it says otherwise.
pub(crate) const DEFAULT_SLOTLESS: u32 = 256;
/// The most resources that a node has or a task needs.
pub(crate) const MAX_RESOURCES: usize = 64;
/// The most limits and rates of one task.
pub(crate) const MAX_LIMITS: usize = 8;
/// The largest limit, and the most starts in a period.
pub(crate) const MAX_PERMITS: u32 = 1_000_000;
/// The most holdings that a task inherits. Those of further ancestors go unseen in a deadlock.
pub(crate) const MAX_HOLDINGS: usize = 256;

/// How many units of each resource.
pub type Needs = BTreeMap<String, u32>;

/// Which units of each resource.
pub type Units = BTreeMap<String, Vec<Range<u32>>>;

/// Names something counted: a limit, a rate, or one resource of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolId(pub(crate) u64);

impl PoolId {
    pub(crate) fn of_resource(node: NodeId, name: &str) -> Self {
        Self(mix(node.0 ^ stable_hash(name.as_bytes())))
    }
}

/// At most `size` attempts at once or, with a `period`, at most `size` starts in that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cap {
    /// What it is counted under.
    pub key: String,
    /// How many.
    pub size: u32,
    /// That of a rate.
    pub period: Option<Duration>,
    pub(crate) pool: PoolId,
}

/// A task's demands. All but the delay hold for each of its attempts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    needs: Needs,
    /// A hash of the needs, or 0 without any.
    digest: u64,
    /// In the order in which permits are taken. It is the same for all tasks, so no two can each
    /// have what the other waits for. Rates come last, so that none is used up by a wait.
    caps: Vec<Cap>,
    /// How long after its submission it may start.
    pub delay: Duration,
    /// In place of the node's setting.
    pub placement_timeout: Option<Duration>,
}

impl Terms {
    pub(crate) const NONE: Self = Self {
        needs: Needs::new(),
        digest: 0,
        caps: Vec::new(),
        delay: Duration::ZERO,
        placement_timeout: None,
    };

    /// Replaces what it needs of one resource.
    pub fn need(&mut self, resource: String, amount: u32) {
        self.needs.insert(resource, amount);
        self.needs.retain(|_, amount| *amount > 0);
        let add = |sum: u64, (name, amount): (&String, &u32)| {
            mix(sum ^ stable_hash(name.as_bytes()) ^ mix((*amount).into())) | 1
        };
        self.digest = self.needs.iter().fold(0, add);
    }

    /// Adds a limit or a rate, in place of one with the same key.
    pub fn cap(&mut self, key: String, size: u32, period: Option<Duration>) {
        let pool = PoolId(stable_hash(key.as_bytes()) ^ u64::from(period.is_some()));
        let cap = Cap { key, size, period, pool };
        let order = |cap: &Cap| (cap.period.is_some(), cap.pool);
        match self.caps.binary_search_by_key(&order(&cap), order) {
            Ok(place) => self.caps[place] = cap,
            Err(place) => self.caps.insert(place, cap),
        }
    }

    /// The resources that it needs.
    pub fn needs(&self) -> &Needs {
        &self.needs
    }

    /// Its limits, and then its rates.
    pub fn caps(&self) -> &[Cap] {
        &self.caps
    }

    /// Whether it takes no slot.
    pub fn is_slotless(&self) -> bool {
        self.needs.contains_key(SLOTLESS)
    }

    pub(crate) fn digest(&self) -> u64 {
        self.digest
    }

    /// Its limits that are no rates.
    pub(crate) fn limits(&self) -> impl Iterator<Item = &Cap> {
        self.caps.iter().filter(|cap| cap.period.is_none())
    }

    /// # Errors
    /// What cannot work, in words.
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.needs.len() > MAX_RESOURCES {
            return Err(format!("a task may need at most {MAX_RESOURCES} resources"));
        } else if self.caps.len() > MAX_LIMITS {
            return Err(format!("a task may have at most {MAX_LIMITS} limits and rates"));
        } else if self.placement_timeout == Some(Duration::ZERO) {
            return Err("its `placement_timeout` is zero".into());
        } else if self.needs.keys().any(|name| name.trim().is_empty()) {
            return Err("the name of a resource is empty".into());
        } else if let Some(problem) = self.needs.keys().find_map(|name| text_problem(name)) {
            return Err(format!("the name of a resource {problem}"));
        }
        self.caps.iter().try_for_each(|Cap { key, size, period, .. }| {
            let what = if period.is_some() { "rate" } else { "limit" };
            match text_problem(key) {
                Some(problem) => Err(format!("the key of a {what} {problem}")),
                None if !(1..=MAX_PERMITS).contains(size) => {
                    Err(format!("the {what} {key:?} is {size}, and must be 1 to {MAX_PERMITS}"))
                }
                None if *period == Some(Duration::ZERO) => {
                    Err(format!("the period of the rate {key:?} is zero"))
                }
                None => Ok(()),
            }
        })
    }
}

/// A part of a pool that an attempt keeps until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Holding {
    /// A hash of the attempt's id.
    pub holder: u64,
    pub pool: PoolId,
    pub amount: u32,
}

impl Holding {
    pub fn new(AttemptId { task, number }: AttemptId, pool: PoolId, amount: u32) -> Self {
        Self { holder: mix(task.owner.0 ^ mix(task.serial ^ mix(number.into()))), pool, amount }
    }
}

/// What an attempt holds, or is to be given, beside its slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provisions {
    pub(crate) needs: Needs,
    /// The limits that it has a permit of.
    pub(crate) permits: Vec<PoolId>,
    /// What the attempts that it works for hold.
    pub(crate) inherited: Vec<Holding>,
    /// Its worker fills these in. A fork has those of its root.
    pub units: Units,
}

impl Provisions {
    /// All that stays taken while the attempt on `node` waits for a child.
    pub(crate) fn holdings(&self, attempt: AttemptId, node: NodeId) -> Vec<Holding> {
        let resources = self.needs.iter().map(|(name, it)| (PoolId::of_resource(node, name), *it));
        let own = resources.chain(self.permits.iter().map(|pool| (*pool, 1)));
        let own = own.map(|(pool, amount)| Holding::new(attempt, pool, amount));
        own.chain(self.inherited.iter().copied()).take(MAX_HOLDINGS).collect()
    }

    pub(crate) fn is_within_bounds(&self) -> bool {
        self.permits.len() <= MAX_LIMITS && self.inherited.len() <= MAX_HOLDINGS
    }
}
