//! The synthetic tree of a plan, and the check of its result.
//!
//! Each leaf adds a hash of its number and of the place that it finds itself at. So a leaf that is
//! lost, counted twice or run at the wrong place shows in the total.

use super::{Role, SharedHooks, work};
use crate::harness::Observation;
use crate::plan::TreeSpec;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use tasklane::{Context, FencingToken, Task, TaskError, TaskId};
use tasklane_core::internals::{Place, stable_hash};

/// A subtree.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Branch {
    pub role: Role,
    pub leaves: Range<u32>,
}

/// The value of a subtree.
#[derive(Serialize, Deserialize)]
pub(crate) struct Harvest {
    pub total: u64,
    /// The runs of some of its leaves that the total counts.
    pub leaves: Vec<(TaskId, FencingToken)>,
}

impl Harvest {
    /// Few enough that a value stays small.
    const LEAVES: usize = 16;

    fn and(mut self, other: Self) -> Self {
        self.leaves.extend(other.leaves);
        self.leaves.sort_unstable();
        self.leaves.truncate(Self::LEAVES);
        Self { total: self.total.wrapping_add(other.total), ..self }
    }
}

fn hash(a: u64, b: u64) -> u64 {
    stable_hash(&(u128::from(a) << 64 | u128::from(b)).to_le_bytes())
}

impl Branch {
    pub fn root(role: Role, tree: &TreeSpec) -> Self {
        Self { role, leaves: 0..tree.leaves }
    }

    /// The part that is forked and the part that is run inline, unless this is a leaf.
    pub fn split(&self, tree: &TreeSpec) -> Option<[Self; 2]> {
        let (Range { start, end }, count) = (self.leaves.clone(), self.leaves.len() as u32);
        let drawn = hash(start.into(), end.into());
        let fraction = (drawn >> 11) as f64 / (1u64 << 53) as f64;
        let share = if tree.skew == 0 { 0.5 } else { (0..tree.skew).map(|_| fraction).product() };
        let small = ((f64::from(count) * share) as u32).max(1);
        let middle =
            (count > 1).then(|| if drawn & 1 == 0 { start + small } else { end - small })?;
        Some([start..middle, middle..end].map(|leaves| Self { leaves, ..self.clone() }))
    }

    /// The key that it is forked to, if any.
    pub fn key(&self, tree: &TreeSpec) -> Option<u32> {
        (tree.keyed && self.leaves.len() > 2 && self.leaves.end.is_multiple_of(3))
            .then_some(self.leaves.end)
    }

    /// The value of a leaf, unless it is the bad one.
    pub fn value(&self, tree: &TreeSpec, path: u64) -> Option<u64> {
        let is_bad = tree.bad_leaf && self.leaves.start == tree.leaves / 3;
        (!is_bad).then(|| hash(self.leaves.start.into(), path))
    }
}

impl TreeSpec {
    /// The `job-is-exact` check.
    pub fn verify(&self, total: u64) -> Result<(), String> {
        let root = Branch::root(Role { group: 0, child: false }, self);
        let (mut open, mut sum) = (vec![(root, Place::default())], Some(0u64));
        while let Some((branch, place)) = open.pop() {
            match branch.split(self) {
                Some(parts) => open.extend(parts.into_iter().zip([place.child(0), place.child(1)])),
                None => {
                    sum = sum.zip(branch.value(self, place.path())).map(|(a, b)| a.wrapping_add(b))
                }
            }
        }
        let wrong =
            || "the tree's total is not that of its leaves, each once and at its place".into();
        (sum == Some(total)).then_some(()).ok_or_else(wrong)
    }
}

impl Task for Branch {
    const NAME: &'static str = "tree";
    type Output = Harvest;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<Harvest, TaskError> {
        let hooks = cx.state::<SharedHooks>()?;
        let (plan, id) = (hooks.plan(), cx.task_id());
        let spec = &plan.tasks[self.role.group];
        let tree = spec.tree.as_ref().ok_or("no tree")?;
        let Some([forked, inline]) = self.split(tree) else {
            hooks.observe(Observation::Named(
                work(&("leaf", id.owner(), id.serial(), self.leaves.start)),
                None,
                id,
            ));
            hooks.observe(Observation::Began(id, None, cx.fencing_token()));
            tokio::time::sleep(spec.work).await;
            let total = self.value(tree, id.branch()).ok_or("as planned")?;
            return Ok(Harvest { total, leaves: vec![(id, cx.fencing_token())] });
        };
        let fork = match forked.key(tree) {
            Some(key) => cx.fork_at(&key, forked),
            None => cx.fork(forked),
        };
        // Joining the older fork first leaves a waiting parent with forks of its own to run.
        if tree.keyed && inline.leaves.end.is_multiple_of(2) {
            let later = cx.fork(inline);
            return Ok(fork.await?.and(later.await?));
        }
        Ok(cx.inline(inline).await?.and(fork.await?))
    }
}
