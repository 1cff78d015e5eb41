//! Where a fork is in its tree, from which its id and its fencing token follow.

use crate::ids::AttemptId;
use crate::rng::mix;
use serde::{Deserialize, Serialize};

/// Where a fork is in its tree. It is the same wherever and however often the fork runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    path: u64,
    depth: u32,
    /// Its entry among its attempt's [`Reruns`], which means nothing to any other attempt.
    #[serde(skip)]
    rerun: u32,
}

impl Place {
    /// The place of a child, by a number that tells it from its siblings. The default is the root's.
    #[inline]
    #[must_use]
    pub fn child(self, ordinal: u64) -> Self {
        let path = mix(self.path ^ ordinal.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        Self { path, depth: self.depth.saturating_add(1), ..self }
    }

    /// How many forks lie between the root and this one, this one included.
    pub fn depth(self) -> usize {
        self.depth as usize
    }

    /// A hash of the way from the root, whose own is 0.
    pub fn path(self) -> u64 {
        self.path
    }

    /// This place as the fork's own attempt has it.
    pub(crate) fn promoted(self) -> Self {
        Self { rerun: 0, ..self }
    }
}

/// What follows the root's attempt number in the fencing tokens of one attempt's forks.
///
/// A fork that runs again after its thief was lost adds two numbers, for itself and for all below
/// it: one that is higher the nearer the fork is to the root, and how often it has been lost. So
/// the rerun outranks all of the lost run, even forks that had been run again within that.
#[derive(Debug, Default)]
pub struct Reruns(Vec<Vec<u32>>);

impl Reruns {
    /// The numbers of the fork at `place`. The attempt's `own` came with its assignment.
    pub fn of<'a>(&'a self, place: Place, own: &'a [u32]) -> &'a [u32] {
        let entry = (place.rerun as usize).checked_sub(1).and_then(|index| self.0.get(index));
        entry.map_or(own, Vec::as_slice)
    }

    /// The fork at `place` was lost. Returns its place for the rerun.
    pub fn lost(&mut self, place: Place, own: &[u32]) -> Place {
        let (mut numbers, height) = (self.of(place, own).to_vec(), u32::MAX - place.depth);
        match &mut numbers[..] {
            [.., last, losses] if *last == height => *losses += 1,
            _ => numbers.extend([height, 1]),
        }
        self.0.push(numbers);
        Place { rerun: self.0.len() as u32, ..place }
    }
}

/// What an attempt at a promoted fork knows of its tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ForkOf {
    /// The attempt at the tree's root.
    pub root: AttemptId,
    /// Its place under that.
    pub place: Place,
    /// It is a [`Promotion::Resident`](crate::forks::Promotion::Resident).
    pub resident: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rerun_outranks_all_that_the_lost_run_did() {
        let (mut victim, mut thief) = (Reruns::default(), Reruns::default());
        let fork = Place::default().child(0);
        let below = thief.lost(fork.promoted().child(0), &[]);
        let below = thief.lost(below, &[]);
        assert_eq!(thief.of(below, &[]), [u32::MAX - 2, 2]);

        let again = victim.lost(fork, &[]);
        assert!(victim.of(again.child(0), &[]) > thief.of(below, &[]));
        let third = victim.lost(again, &[]);
        assert!(victim.of(third, &[]) > victim.of(again, &[]));
        assert!(victim.of(Place::default().child(1), &[]).is_empty(), "a sibling is untouched");
    }
}
