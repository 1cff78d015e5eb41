//! The nodes in an owner's view, and which of them have room.

use super::attempts::RemoteWorker;
use super::claim::{Claim, Need};
use crate::census::census;
use crate::ids::{LinkId, NodeId};
use crate::member::Member;
use crate::policy::{Load, Loads};
use crate::table::Table;
use crate::terms::Needs;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub(super) struct Workers {
    table: Table<RemoteWorker>,
    by_id: BTreeMap<NodeId, LinkId>,
    /// Those with credit to spare, as of the last `update` of each.
    roomy: BTreeSet<LinkId>,
    crowded: usize,
    in_flight: usize,
    /// The one last suggested, so that equals take turns.
    cursor: Option<LinkId>,
}

census!(Workers {
    empty: crowded in_flight;
    each: table;
    lasting: by_id roomy cursor;
});

impl Workers {
    pub fn add(&mut self, link: LinkId, member: Member) {
        self.by_id.insert(member.id(), link);
        let worker = RemoteWorker::new(link, member);
        self.table.insert(link.index(), worker);
        self.count_slots();
    }

    fn count_slots(&mut self) {
        self.set_slots_in_view(self.iter().map(|worker| worker.member.slots()).sum());
    }

    pub fn set_slots_in_view(&mut self, in_view: usize) {
        for worker in self.table.values_mut() {
            worker.set_slots_in_view(in_view);
            worker.is_validated = false;
        }
    }

    pub fn remove(&mut self, link: LinkId) -> RemoteWorker {
        let worker = self.table.remove(link.index()).expect("a link goes up before it goes down");
        self.by_id.remove(&worker.member.id());
        self.roomy.remove(&link);
        self.in_flight -= worker.in_flight();
        self.crowded -= usize::from(worker.is_crowded());
        self.count_slots();
        worker
    }

    pub fn get(&self, link: LinkId) -> Option<&RemoteWorker> {
        self.table.get(link.index()).filter(|worker| worker.link == link)
    }

    /// Changes a worker that is in view, and notes whether it has credit to spare afterwards.
    pub fn update<T>(&mut self, link: LinkId, change: impl FnOnce(&mut RemoteWorker) -> T) -> T {
        let worker = self.table.get_mut(link.index()).expect("the worker is in view");
        let had_credit = worker.has_credit();
        self.crowded -= usize::from(worker.is_crowded());
        self.in_flight -= worker.in_flight();
        let result = change(worker);
        worker.is_validated = false;
        self.in_flight += worker.in_flight();
        self.crowded += usize::from(worker.is_crowded());
        match (had_credit, worker.has_credit()) {
            (false, true) => drop(self.roomy.insert(link)),
            (true, false) => drop(self.roomy.remove(&link)),
            (false, false) | (true, true) => {}
        }
        result
    }

    pub fn link_of(&self, member: &Member) -> Option<LinkId> {
        self.by_id.get(&member.id()).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &RemoteWorker> {
        self.table.values()
    }

    /// How many attempts are in flight in all.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn crowded(&self) -> usize {
        self.crowded
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// The next of `nodes`, which are sorted, that has room. It walks the shorter of two lists.
    pub fn suggest(
        &mut self,
        nodes: &[LinkId],
        claim: Claim,
        fits: impl Fn(&RemoteWorker) -> bool,
    ) -> Option<LinkId> {
        let fits = |link: &&LinkId| self.get(**link).is_some_and(&fits);
        let needs_no_credit = claim.need == Need::Nothing || claim.family.depth > 0;
        let from = self.cursor.unwrap_or(LinkId::LOCAL);
        let found = if nodes.len() <= self.roomy.len() || needs_no_credit {
            let (before, after) = nodes.split_at(nodes.partition_point(|link| *link <= from));
            after.iter().chain(before).find(fits)
        } else {
            let after = self.roomy.range(from..).filter(|link| **link != from);
            let round = after.chain(self.roomy.range(..=from));
            round.filter(|link| nodes.binary_search(link).is_ok()).find(fits)
        };
        let found = *found?;
        self.cursor = Some(found);
        Some(found)
    }

    /// It need not look again inside a worker that no method here has changed.
    pub fn validate(&mut self) {
        let mut in_flight = 0;
        for worker in self.table.values_mut() {
            in_flight += worker.in_flight();
            if !std::mem::replace(&mut worker.is_validated, true) {
                worker.validate();
                assert_eq!(self.roomy.contains(&worker.link), worker.has_credit(), "room");
            }
        }
        assert_eq!(in_flight, self.in_flight, "attempts in flight");
    }
}

/// The workers as a task with this claim finds them. Only those that have these resources free have
/// room for it.
pub(super) struct LoadsFor<'a>(pub &'a Workers, pub Claim, pub Option<&'a Needs>);

impl Loads for LoadsFor<'_> {
    fn load(&self, node: NodeId) -> Load {
        let worker = self.0.by_id.get(&node).and_then(|link| self.0.get(*link));
        worker.map_or(Load::default(), |worker| Load {
            attempts: worker.load_for(self.1),
            slots: worker.member.slots(),
            has_room: worker.has_room(self.1) && self.2.is_none_or(|needs| worker.has_free(needs)),
        })
    }

    fn fact(&self, node: NodeId, name: &str) -> Option<f64> {
        self.0.get(*self.0.by_id.get(&node)?)?.facts.get(name)
    }
}
