//! One attempt's forks, from its deque to a task and back to their joins.

use super::{ForkDeque, Joined, Promotion, Survey};
use crate::ids::TaskKey;
use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::{Failed, Fault};
use crate::payload::Payload;
use crate::place::{Place, Reruns};
use crate::task::Kind;
use crate::time::Time;
use std::collections::BTreeMap;
use std::time::Duration;

/// A fork that has not started, as a driver keeps it.
pub trait Fork {
    /// Where it is in its tree.
    fn place(&self) -> Place;

    /// Changes that, for a rerun.
    fn set_place(&mut self, place: Place);

    /// Its task type, or `None` if it cannot leave the node.
    fn kind(&self) -> Option<&'static Kind>;
}

/// Whether `thief` has registered the fork's type. No thief means a slot of this node, which can
/// run any fork.
fn suits(fork: &impl Fork, thief: Option<&Member>) -> bool {
    thief.is_none_or(|thief| fork.kind().is_some_and(|it| thief.runs(it.name, it.version)))
}

/// A fork that has left the deque to run somewhere other than in its join.
#[derive(Debug)]
pub struct Taken<F, J> {
    /// It is kept while another node runs it, as it may have to run here after all.
    pub fork: Option<F>,
    /// The task that runs it.
    pub task: Option<TaskKey>,
    /// What the driver keeps for the fork's join.
    pub join: J,
    key: Option<Keys>,
}

impl<F, J> Taken<F, J> {
    /// Whether it goes to a key. Such a fork runs on a congested node only once it is awaited.
    pub fn has_key(&self) -> bool {
        self.key.is_some()
    }
}

/// A fork on its way to the core. It is out of its table, so that no lock is held while it is
/// encoded. [`ForkTable::promoted`] puts it back.
#[derive(Debug)]
pub struct Promoting<F> {
    /// The fork.
    pub fork: F,
    key: Option<Keys>,
    reruns: Vec<u32>,
}

impl<F: Fork> Promoting<F> {
    /// Where it goes. One with a key goes to the key's node. Any other is encoded only if a `thief`
    /// on another node takes it.
    ///
    /// # Errors
    /// Those of `encode`.
    pub fn describe(
        &self,
        thief: Option<&Member>,
        encode: impl FnOnce(&F) -> Result<Payload, Fault>,
    ) -> Result<Promotion, Fault> {
        Ok(match (self.fork.kind(), &self.key, thief) {
            (Some(kind), Some(key), _) => Promotion::Keyed(kind, encode(&self.fork)?, key.clone()),
            (Some(kind), None, Some(thief)) => {
                Promotion::Stolen(kind, encode(&self.fork)?, thief.clone())
            }
            (None, ..) | (_, None, None) => Promotion::Resident,
        })
    }

    /// Its place and its reruns, for [`Core::promote`](crate::node::Core::promote).
    pub fn place(&self) -> (Place, Vec<u32>) {
        (self.fork.place(), self.reruns.clone())
    }
}

/// What becomes of a fork that is a task no more.
#[derive(Debug)]
pub enum Rejoin<J> {
    /// Its join is to have this outcome.
    Ended(Result<Payload, Box<Failed>>),
    /// It has a key, and is to be promoted again.
    Promote,
    /// It is on the deque again, and its join is to look there.
    Requeued {
        /// What was kept for the join.
        join: J,
        /// As [`ForkDeque::push`] returns.
        must_report: bool,
    },
    /// Nobody waits for it.
    Abandoned,
}

/// One attempt's forks, each under the serial that its deque gave it.
#[derive(Debug)]
pub struct ForkTable<F, J> {
    /// Those that wait.
    pub deque: ForkDeque<F>,
    /// The others, until they are joined.
    pub taken: BTreeMap<u64, Taken<F, J>>,
    reruns: Reruns,
}

impl<F, J> Default for ForkTable<F, J> {
    fn default() -> Self {
        Self { deque: ForkDeque::default(), taken: BTreeMap::new(), reruns: Reruns::default() }
    }
}

impl<F: Fork, J: Default> ForkTable<F, J> {
    /// Enters a fork that is not on the deque. With a key, it goes to where that lives.
    pub fn insert(&mut self, serial: u64, fork: Option<F>, key: Option<Keys>) -> &mut J {
        let taken = Taken { fork, task: None, join: J::default(), key };
        &mut self.taken.entry(serial).insert_entry(taken).into_mut().join
    }

    /// What the deque has for `thief`.
    pub fn survey(&mut self, now: Time, age: Duration, thief: Option<&Member>) -> Survey {
        self.deque.survey(now, age, |fork| suits(fork, thief))
    }

    /// Takes the oldest fork that suits `thief` off the deque, to be promoted.
    pub fn steal(&mut self, thief: Option<&Member>) -> Option<u64> {
        let (serial, fork) = self.deque.steal(|fork| suits(fork, thief))?;
        self.insert(serial, Some(fork), None);
        Some(serial)
    }

    /// What the fork at `place` adds to its root's fencing token. The attempt's `own` numbers came
    /// with its assignment.
    pub fn reruns(&self, place: Place, own: &[u32]) -> Vec<u32> {
        self.reruns.of(place, own).to_vec()
    }

    /// Takes a fork out to be promoted, unless it has been abandoned.
    pub fn promote(&mut self, serial: u64, own: &[u32]) -> Option<Promoting<F>> {
        let taken = self.taken.get_mut(&serial)?;
        let (fork, key) = (taken.fork.take()?, taken.key.clone());
        Some(Promoting { reruns: self.reruns(fork.place(), own), fork, key })
    }

    /// The core has made this task of a fork.
    ///
    /// # Errors
    /// The fork, if it was abandoned meanwhile. Its task is then to be cancelled.
    pub fn promoted(&mut self, serial: u64, fork: F, task: TaskKey) -> Result<(), F> {
        let Some(taken) = self.taken.get_mut(&serial) else { return Err(fork) };
        taken.fork = Some(fork);
        taken.task = Some(task);
        Ok(())
    }

    /// A fork's task has ended.
    pub fn rejoin(&mut self, serial: u64, joined: Joined, own: &[u32]) -> Rejoin<J> {
        let Some(taken) = self.taken.get_mut(&serial) else { return Rejoin::Abandoned };
        taken.task = None;
        match (joined, &mut taken.fork) {
            (Joined::Ended(result), _) => return Rejoin::Ended(result),
            (_, None) => return Rejoin::Abandoned,
            // The lost run may go on, so the next needs a higher fencing token.
            (Joined::Lost, Some(fork)) => fork.set_place(self.reruns.lost(fork.place(), own)),
            (Joined::Unstarted, Some(_)) => {}
        }
        if taken.key.is_some() {
            return Rejoin::Promote;
        }
        let Taken { fork, join, .. } = self.taken.remove(&serial).expect("found above");
        Rejoin::Requeued { join, must_report: self.deque.push(serial, fork.expect("found above")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::member::Profile;

    static KIND: Kind = Kind::new("fork", 0);

    impl Fork for Place {
        fn place(&self) -> Place {
            *self
        }

        fn set_place(&mut self, place: Place) {
            *self = place;
        }

        fn kind(&self) -> Option<&'static Kind> {
            Some(&KIND)
        }
    }

    fn with_one_fork() -> ForkTable<Place, ()> {
        let mut table = ForkTable::default();
        let serial = table.deque.next_serial();
        table.deque.push(serial, Place::default().child(0));
        table
    }

    #[test]
    fn only_a_node_that_has_the_type_may_steal_a_fork() {
        let (mut table, stranger) = (with_one_fork(), Member::unlinked(Profile::default()));
        assert_eq!(table.survey(Time::ZERO, Duration::ZERO, Some(&stranger)), Survey::Unsuitable);
        assert_eq!(table.steal(Some(&stranger)), None);
        assert_eq!(table.steal(None), Some(0));
    }

    #[test]
    fn a_lost_fork_returns_to_the_deque_with_a_higher_token() {
        let mut table = with_one_fork();
        table.survey(Time::ZERO, Duration::ZERO, None);
        let serial = table.steal(None).unwrap();
        let promoting = table.promote(serial, &[]).unwrap();
        assert!(promoting.place().1.is_empty());
        table.promoted(serial, promoting.fork, TaskKey::FIRST).unwrap();
        assert!(matches!(table.rejoin(serial, Joined::Lost, &[]), Rejoin::Requeued { .. }));
        let again = table.deque.take(serial).unwrap();
        assert!(!table.reruns(again, &[]).is_empty());
    }

    #[test]
    fn a_fork_with_a_key_is_promoted_again_unless_it_was_abandoned() {
        let mut table = ForkTable::<_, ()>::default();
        table.insert(7, Some(Place::default()), Some([b"key"].into_iter().collect()));
        assert!(matches!(table.rejoin(7, Joined::Unstarted, &[]), Rejoin::Promote));
        let promoting = table.promote(7, &[]).unwrap();
        table.taken.clear();
        assert!(table.promoted(7, promoting.fork, TaskKey::FIRST).is_err());
    }
}
