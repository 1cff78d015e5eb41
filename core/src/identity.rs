//! The ids that a body is shown, which stay the same when its work is done again.
//!
//! An owner's own id for a task will not do as an idempotency key: a retried parent submits its
//! children anew, and a retried part may scatter into new ones. So these ids are derived from what
//! the work is, and the owner only carries them.

use crate::ids::TaskId;
use crate::payload::Payload;
use crate::place::Place;
use crate::rng::mix;
use crate::wire::Violation;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// How many of one task's children get ids that a retry finds again.
pub const MAX_NAMED_CHILDREN: usize = 1_000_000;
/// The most bytes that the ids of finished children add to a checkpoint.
pub(crate) const MAX_FINISHED_BYTES: usize = 8 * MAX_NAMED_CHILDREN;

/// The ids of a task's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// That of this part.
    pub task: TaskId,
    /// That of the whole submission, which all its parts share.
    pub submission: TaskId,
    /// Tells the forks of this part from those of other parts that have inherited the same id.
    pub(crate) share: u64,
}

impl Identity {
    /// That of a submission which is in one piece.
    pub fn whole(id: TaskId) -> Self {
        Self { task: id, submission: id, share: 0 }
    }

    /// The id of the fork at `place`, which for the root is the task's own.
    pub fn at(self, place: Place) -> TaskId {
        let path = if place.depth() == 0 { 0 } else { place.path() ^ self.share };
        TaskId { branch: self.task.branch ^ path, ..self.task }
    }
}

/// What an attempt asks its owner to keep for the next.
#[derive(Clone, Debug, Default)]
pub struct Checkpoint {
    /// The encoded state.
    pub state: Payload,
    /// The children that the state accounts for, and that the owner has not been told of.
    pub finished: Finished,
}

impl Checkpoint {
    pub(crate) fn unpack(payload: Payload, finished: usize, adds: bool) -> Result<Self, Violation> {
        let end = payload.len().checked_sub(finished).ok_or("a checkpoint that is cut short")?;
        let finished = Finished { branches: payload[end..].to_vec(), adds };
        Ok(Self { state: payload.slice(0..end), finished })
    }

    /// Takes the place of `earlier`, the checkpoint that the owner has kept so far.
    pub(crate) fn succeed(&mut self, earlier: Option<Self>) {
        if let Some(earlier) = earlier.filter(|_| self.finished.adds) {
            let newer = std::mem::replace(&mut self.finished.branches, earlier.finished.branches);
            self.finished.branches.extend(newer);
        }
        self.finished.branches.truncate(MAX_FINISHED_BYTES);
    }

    pub(crate) fn size(&self) -> usize {
        self.state.len() + self.finished.branches.len()
    }
}

impl From<Payload> for Checkpoint {
    fn from(state: Payload) -> Self {
        Self { state, finished: Finished::default() }
    }
}

/// Children whose outcomes their parent has read, or will never read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finished {
    /// Their branches, in eight bytes each.
    pub(crate) branches: Vec<u8>,
    /// They come on top of those in the owner's present checkpoint, and do not replace them.
    pub(crate) adds: bool,
}

/// Gives the children of one attempt their [branches](TaskId::branch).
///
/// A child's branch follows from a digest of what it is, and from how many equal children came
/// before it. So a retry finds the same branches in whatever order it submits, and different
/// children never share one. A retry that resumes from a checkpoint does not submit again what had
/// finished by then, so it skips those children's branches.
#[derive(Debug, Default)]
pub struct ChildNames {
    /// How many branches each digest has been given, skipped ones included.
    given: BTreeMap<u64, u64>,
    /// Those that had finished before the checkpoint that this attempt resumed from.
    skipped: BTreeSet<u64>,
    named: usize,
    finished: Vec<u64>,
    /// How many of `finished` the owner has been told of.
    told: usize,
    /// The owner's list of finished children is one that this attempt builds on.
    continues: bool,
}

impl ChildNames {
    /// The branch of the next child with this digest, unless the task has had too many.
    pub fn next(&mut self, digest: u64) -> Option<u64> {
        if self.named + self.skipped.len() >= MAX_NAMED_CHILDREN {
            return None;
        }
        self.named += 1;
        let given = self.given.entry(digest).or_default();
        loop {
            *given += 1;
            let branch = mix(digest ^ mix(*given)).max(1);
            if !self.skipped.contains(&branch) {
                return Some(branch);
            }
        }
    }

    /// Whether more than one child has had this digest.
    pub fn has_equals(&self, digest: u64) -> bool {
        self.given.get(&digest).is_some_and(|given| *given > 1)
    }

    /// The parent is done with this child, so an equal one after its next checkpoint is new work.
    pub fn finish(&mut self, branch: u64) {
        self.finished.push(branch);
    }

    /// How many children have finished so far, for [`tell`](Self::tell).
    pub fn finished(&self) -> usize {
        self.finished.len()
    }

    /// The attempt has read the checkpoint that came with these finished children.
    pub fn resume(&mut self, finished: &[u8]) {
        if !std::mem::replace(&mut self.continues, true) {
            self.skipped =
                finished.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
        }
    }

    /// What goes with a checkpoint whose state was taken when `count` children had finished.
    pub fn tell(&mut self, count: usize) -> Finished {
        let untold = self.finished.get(self.told..count).unwrap_or_default();
        let untold = untold.iter().filter(|branch| !self.skipped.contains(branch));
        let branches = untold.flat_map(|branch| branch.to_le_bytes()).collect();
        self.told = self.told.max(count);
        Finished { branches, adds: std::mem::replace(&mut self.continues, true) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(names: &mut ChildNames, digests: &[u64]) -> Vec<u64> {
        digests.iter().map(|digest| names.next(*digest).unwrap()).collect()
    }

    #[test]
    fn a_retry_finds_the_same_branches_in_any_order_and_equal_children_differ() {
        let first = name(&mut ChildNames::default(), &[7, 8, 7]);
        assert_eq!(first.iter().collect::<BTreeSet<_>>().len(), 3);
        assert_eq!(name(&mut ChildNames::default(), &[8, 7, 7]), [first[1], first[0], first[2]]);
    }

    #[test]
    fn a_retry_that_resumes_skips_what_had_finished_when_the_state_was_taken() {
        let mut names = ChildNames::default();
        let first = name(&mut names, &[7, 7, 7, 8]);
        names.finish(first[1]);
        let count = names.finished();
        names.finish(first[0]);
        let told = names.tell(count);
        assert!(!told.adds);

        let mut retry = ChildNames::default();
        retry.resume(&told.branches);
        assert_eq!(name(&mut retry, &[7, 7, 8]), [first[0], first[2], first[3]]);
        retry.finish(first[0]);
        assert_eq!(retry.tell(1), Finished { branches: first[0].to_le_bytes().into(), adds: true });
        assert!(retry.tell(1).branches.is_empty());
    }

    #[test]
    fn no_more_are_named_than_a_checkpoint_can_list() {
        let mut names = ChildNames { named: MAX_NAMED_CHILDREN - 2, ..ChildNames::default() };
        names.resume(&9u64.to_le_bytes());
        assert!(names.next(1).is_some());
        assert_eq!(names.next(2), None);
    }
}
