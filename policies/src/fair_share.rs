//! Turns for owners or for tenants.

use crate::Priority;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Bound::{Excluded, Unbounded};
use tasklane_core::NodeId;
use tasklane_core::policy::{BacklogOrder, Position, QueuePolicy, Tenant, Turn, Waiting};

/// Who takes a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Party {
    Owner(NodeId),
    Tenant(Option<Tenant>),
}

/// The owners, or the tenants, take turns, one start each, so that none can starve another.
/// Priorities count only among the attempts of one of them.
#[derive(Clone, Debug, Default)]
pub struct FairShare {
    is_by_tenant: bool,
    parties: BTreeMap<Party, Priority>,
    last: Option<Party>,
}

impl FairShare {
    /// An empty queue, in which owners take turns.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty queue, in which tenants take turns. The tasks without a tenant share one turn.
    ///
    /// It orders its node's backlog too, so set it on owners as well as on workers. An owner still
    /// sends its highest priority first, and gives turns among equals.
    pub fn by_tenant() -> Self {
        Self { is_by_tenant: true, ..Self::default() }
    }

    fn party(&self, attempt: &Waiting) -> Party {
        match self.is_by_tenant {
            true => Party::Tenant(attempt.tenant()),
            false => Party::Owner(attempt.owner()),
        }
    }

    fn with<T>(&mut self, party: Party, change: impl FnOnce(&mut Priority) -> T) -> T {
        let queue = self.parties.entry(party).or_default();
        let result = change(queue);
        if queue.is_empty() {
            self.parties.remove(&party);
        }
        result
    }
}

impl QueuePolicy for FairShare {
    fn name(&self) -> &'static str {
        if self.is_by_tenant {
            "tasklane_policies::FairShare::by_tenant"
        } else {
            std::any::type_name::<Self>()
        }
    }

    fn push(&mut self, attempt: Waiting) {
        self.with(self.party(&attempt), |queue| queue.push(attempt));
    }

    fn pop(&mut self, cx: &mut Turn<'_>) -> Option<Waiting> {
        let after = self.parties.range((self.last.map_or(Unbounded, Excluded), Unbounded));
        let party = *after.chain(&self.parties).next()?.0;
        self.last = Some(party);
        self.with(party, |queue| queue.pop(cx))
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.with(self.party(attempt), |queue| queue.remove(attempt));
    }

    /// Taking back a popped attempt would cost its party a turn. So none is popped early, and one
    /// that was popped for a free slot yields only to its own party's.
    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        self.party(newcomer) == self.party(popped)
            && Priority::rank(newcomer) < Priority::rank(popped)
    }

    fn backlog_order(&self) -> Option<Box<dyn BacklogOrder>> {
        self.is_by_tenant.then(|| Box::new(Rounds::default()) as _)
    }
}

/// Start-time fair queueing. A task's position is a round: the one after its tenant's previous task,
/// or the present one if that is later. The present moves on as tasks end, not as they are sent: a
/// worker may take thousands and hand them back.
#[derive(Default)]
struct Rounds {
    present: i64,
    /// Only those with tasks that have not ended.
    tenants: BTreeMap<Option<Tenant>, Backlog>,
}

#[derive(Default)]
struct Backlog {
    next_round: i64,
    tasks: usize,
}

impl BacklogOrder for Rounds {
    fn position(&mut self, task: &Waiting) -> Position {
        let tenant = self.tenants.entry(task.tenant()).or_default();
        let round = tenant.next_round.max(self.present + 1);
        tenant.next_round = round + 1;
        tenant.tasks += 1;
        Position::new(round)
    }

    fn on_ended(&mut self, task: &Waiting, position: Position, has_run: bool) {
        // By one at most: a task may go long before its round, by its priority or to other nodes.
        self.present += i64::from(has_run && position.number() > self.present);
        if let Entry::Occupied(mut tenant) = self.tenants.entry(task.tenant()) {
            tenant.get_mut().tasks -= 1;
            if tenant.get().tasks == 0 {
                tenant.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tasklane_core::internals::Fixture;

    fn task(tenant: &str) -> Waiting {
        Fixture::of_tenant(Fixture::waiting(0, 0, 0), tenant)
    }

    #[test]
    fn a_late_tenant_joins_the_present_round_and_gains_nothing_for_its_absence() {
        let mut rounds = Rounds::default();
        let flood: Vec<_> = (0..100).map(|_| rounds.position(&task("flood"))).collect();
        flood[..40].iter().for_each(|it| rounds.on_ended(&task("flood"), *it, true));
        assert_eq!([(); 2].map(|()| rounds.position(&task("late"))), flood[40..42]);
    }

    #[test]
    fn a_flood_that_was_cancelled_is_forgotten() {
        let mut rounds = Rounds::default();
        let flood: Vec<_> = (0..100).map(|_| rounds.position(&task("flood"))).collect();
        flood.iter().for_each(|it| rounds.on_ended(&task("flood"), *it, false));
        assert!(rounds.tenants.is_empty());
        assert_eq!(rounds.position(&task("flood")), flood[0]);
    }

    #[test]
    fn the_tenants_of_one_owner_take_turns_on_a_worker() {
        let (mut queue, mut fixture) = (FairShare::by_tenant(), Fixture::new(1, |_, _| {}));
        for (arrival, tenant) in (0..).zip(["a", "a", "a", "b", "b"]) {
            queue.push(Fixture::of_tenant(Fixture::waiting(arrival, 0, 0), tenant));
        }
        let starts: Vec<_> = (0..4).map(|_| fixture.pop(&mut queue).unwrap().tenant()).collect();
        assert!(starts.windows(2).all(|pair| pair[0] != pair[1]));
    }
}
