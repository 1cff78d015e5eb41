//! A worker's resources: which attempt has which units, and which is next.
//!
//! Attempts get their units by priority and then by arrival, before they queue for a slot. One that
//! must wait keeps what it needs from those behind it, so small demands cannot starve a large one.
//!
//! So an attempt may hold units while it waits for a slot, which a parent keeps until its child has had
//! those units. Nested work that is *overdue* for an overdraft therefore passes all such attempts, and
//! those that wait behind them.

use super::Worker;
use super::run::{Run, State};
use crate::bug::Bug;
use crate::census::census;
use crate::effects::Effects;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, RunId};
use crate::link::Links;
use crate::member::Member;
use crate::terms::{Needs, Provisions, Units};
use crate::wire::Message;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

/// A number of units for each resource.
type Amounts = BTreeMap<String, u64>;

#[derive(Default)]
pub(super) struct Resources {
    /// The units that no attempt has, of each resource that has ever been asked for.
    free: Units,
    waiting: BTreeSet<(Reverse<i32>, RunId)>,
    /// The waiting attempts whose owners know that they wait.
    told: BTreeSet<RunId>,
    holders: BTreeSet<RunId>,
    /// The holders that have had a child.
    parents: BTreeSet<RunId>,
    /// The owners that have ever sent an attempt with needs, each with what it was last told of the
    /// others' demands.
    audience: BTreeMap<LinkId, Vec<(String, u64)>>,
    pub has_changed: bool,
}

census!(Resources {
    empty: waiting told holders parents;
    lasting: free audience has_changed;
});

/// Takes the lowest `amount` units of `free`, or all that it has.
fn take(free: &mut Vec<Range<u32>>, mut amount: u32) -> Vec<Range<u32>> {
    let mut taken = Vec::new();
    free.retain_mut(|range| {
        let count = amount.min(range.end - range.start);
        taken.extend((count > 0).then_some(range.start..range.start + count));
        (amount, range.start) = (amount - count, range.start + count);
        range.start < range.end
    });
    taken
}

fn give_back(free: &mut Vec<Range<u32>>, units: &[Range<u32>]) {
    free.extend_from_slice(units);
    free.sort_unstable_by_key(|range| range.start);
    free.dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
}

fn add(sum: &mut Amounts, needs: &Needs) {
    needs.iter().for_each(|(name, it)| *sum.entry(name.clone()).or_default() += u64::from(*it));
}

fn amount(amounts: &Amounts, name: &str) -> u64 {
    amounts.get(name).copied().unwrap_or(0)
}

impl Run {
    fn provisions(&self) -> &Provisions {
        self.assignment.provisions().expect("only an attempt with needs is here")
    }

    fn needs(&self) -> &Needs {
        &self.provisions().needs
    }

    #[inline]
    pub(super) fn has_needs(&self) -> bool {
        self.assignment.provisions().is_some_and(|it| !it.needs.is_empty())
    }

    fn is_unstarted(&self) -> bool {
        !matches!(self.state, State::Running | State::Parked)
    }

    fn set_units(&mut self, units: Units) -> Units {
        let extras = Arc::make_mut(self.assignment.extras.as_mut().expect("it has needs"));
        std::mem::replace(&mut extras.provisions.as_mut().expect("it has needs").units, units)
    }
}

impl Resources {
    pub fn down(&mut self, link: LinkId) {
        self.audience.remove(&link);
    }

    pub fn note_parent(&mut self, id: RunId) {
        self.has_changed |= self.holders.contains(&id) && self.parents.insert(id);
    }

    /// Time has passed, so an attempt that waits may have become overdue.
    pub fn look_again(&mut self) {
        self.has_changed |= !self.waiting.is_empty();
    }

    fn free_of(&self, name: &str, me: &Member) -> u64 {
        let count = |free: &Vec<Range<u32>>| free.iter().map(|it| it.end - it.start).sum();
        self.free.get(name).map_or(me.resource(name), count).into()
    }
}

impl Worker {
    pub fn units_in_use(&self, me: &Member) -> Vec<(String, u32)> {
        let used = |name: &String| me.resource(name) - self.resources.free_of(name, me) as u32;
        self.resources.free.keys().map(|name| (name.clone(), used(name))).collect()
    }

    /// Returns whether an attempt with needs has its units. If not, it waits for them.
    pub(super) fn is_provided(&mut self, id: RunId) -> bool {
        self.resources.has_changed = true;
        if self.resources.holders.contains(&id) {
            return true;
        }
        let run = &self.runs[id.index()];
        run.owner
            .iter()
            .for_each(|(link, _)| _ = self.resources.audience.entry(*link).or_default());
        self.resources.waiting.insert((Reverse(run.waiting.priority), id));
        self.set_state(id, State::Lacking);
        false
    }

    /// An attempt with needs has ended, or is to give up its units.
    pub(super) fn release_units(&mut self, id: RunId) {
        let (run, resources) = (&mut self.runs[id.index()], &mut self.resources);
        resources.has_changed = true;
        resources.waiting.remove(&(Reverse(run.waiting.priority), id));
        resources.told.remove(&id);
        resources.parents.remove(&id);
        if resources.holders.remove(&id) {
            for (name, units) in run.set_units(Units::new()) {
                give_back(resources.free.entry(name).or_default(), &units);
            }
        }
    }

    /// Gives units to all that can have them.
    #[inline]
    pub(super) fn provide(&mut self, links: &mut Links, fx: &mut Effects) {
        if self.resources.has_changed {
            while std::mem::take(&mut self.resources.has_changed) {
                self.provide_waiting(links, fx);
            }
            self.tell_demands(links);
        }
    }

    fn provide_waiting(&mut self, links: &mut Links, fx: &mut Effects) {
        let mut pinned = Amounts::new();
        self.resources
            .parents
            .iter()
            .for_each(|id| add(&mut pinned, self.runs[id.index()].needs()));
        // A parent's descendants pass an attempt that cannot start before some parent has ended,
        // be that for its own needs or for those of one ahead of it. So does nested work with a
        // permit, since a descendant may be waiting for that.
        let (mut kept, mut kept_from_descendants) = (Amounts::new(), Amounts::new());
        let (is_overdue, nothing) = (self.is_overdue(fx), Amounts::new());
        let mut holders = self.resources.holders.iter().map(|id| &self.runs[id.index()]);
        let may_be_stuck = holders.any(|run| run.is_unstarted() && !is_overdue(run));
        for (_, id) in self.resources.waiting.clone() {
            let run = &self.runs[id.index()];
            let Provisions { inherited, permits, .. } = run.provisions();
            let may_pass = !inherited.is_empty() || (run.waiting.depth > 0 && !permits.is_empty());
            let ahead = if may_pass { &kept_from_descendants } else { &kept };
            let heeded = if may_be_stuck && is_overdue(run) { &nothing } else { ahead };
            let mut short = Amounts::new();
            for (name, need) in run.needs() {
                let wanted = u64::from(*need) + amount(heeded, name);
                let missing = wanted.saturating_sub(self.resources.free_of(name, &fx.me));
                short.extend((missing > 0).then(|| (name.clone(), missing)));
            }
            let is_careless =
                fx.planted(Bug::ResourcesOverdrawn) && !self.resources.told.is_empty();
            if short.is_empty() || is_careless {
                self.give_units(id, links, fx);
                continue;
            } else if self.preempt_for(id, short, &is_overdue, fx) {
                // Those that have lost their units wait again, so the round begins anew.
                return self.give_units(id, links, fx);
            }
            let run = &self.runs[id.index()];
            let waits_for_parents = run.needs().iter().any(|(name, need)| {
                let stuck = amount(ahead, name) - amount(&kept_from_descendants, name);
                u64::from(*need) + stuck + amount(&pinned, name) > fx.me.resource(name).into()
            });
            if !fx.planted(Bug::LargeDemandPassed) {
                add(&mut kept, run.needs());
                if !waits_for_parents {
                    add(&mut kept_from_descendants, run.needs());
                }
            }
            if self.resources.told.insert(id) {
                fx.mark(Mark::ResourcesAwaited);
                fx.record(|| Event::Held(run.assignment.attempt));
                self.tell_owner(id, Message::Lacking, links);
            }
        }
    }

    /// Takes what is `short` from attempts that have not started and would queue behind this one, if
    /// they have enough. Returns whether it is free now.
    fn preempt_for(
        &mut self,
        id: RunId,
        mut short: Amounts,
        is_overdue: impl Fn(&Run) -> bool,
        fx: &mut Effects,
    ) -> bool {
        let urgency = |id: RunId| {
            let run = &self.runs[id.index()];
            (is_overdue(run), run.waiting.priority, run.waiting.depth)
        };
        let mut victims = Vec::new();
        for &holder in self.resources.holders.iter().rev().filter(|it| urgency(**it) < urgency(id))
        {
            let run = &self.runs[holder.index()];
            if run.is_unstarted() && short.keys().any(|name| run.needs().contains_key(name)) {
                short.retain(|name, missing| {
                    let held = run.needs().get(name).copied().unwrap_or(0);
                    *missing = missing.saturating_sub(held.into());
                    *missing > 0
                });
                victims.push(holder);
            }
        }
        if !short.is_empty() {
            return false;
        } else if victims.iter().any(|it| self.runs[it.index()].state.claims_slot()) {
            self.take_back_all(fx);
            return false;
        }
        for victim in victims {
            fx.mark(Mark::UnitsPreempted);
            self.dequeue(victim);
            self.release_units(victim);
            self.is_provided(victim);
        }
        true
    }

    fn give_units(&mut self, id: RunId, links: &mut Links, fx: &mut Effects) {
        let (run, resources) = (&mut self.runs[id.index()], &mut self.resources);
        let units = run.needs().iter().map(|(name, need)| {
            let all = || std::iter::once(0..fx.me.resource(name)).collect();
            (name.clone(), take(resources.free.entry(name.clone()).or_insert_with(all), *need))
        });
        run.set_units(units.collect());
        resources.waiting.remove(&(Reverse(run.waiting.priority), id));
        resources.holders.insert(id);
        if resources.told.remove(&id) {
            fx.record(|| Event::Released(run.assignment.attempt));
        }
        self.enqueue(id, links, fx);
    }

    /// Tells each owner what the others hold and wait for, so that it can prefer a node that is free.
    fn tell_demands(&mut self, links: &mut Links) {
        let Resources { waiting, holders, audience, .. } = &mut self.resources;
        let ids = waiting.iter().map(|(_, id)| id).chain(holders.iter());
        for (link, told) in audience {
            let mut others = Amounts::new();
            for run in ids.clone().map(|id| &self.runs[id.index()]) {
                if run.owner.is_none_or(|(owner, _)| owner != *link) {
                    add(&mut others, run.needs());
                }
            }
            let others: Vec<_> = others.into_iter().collect();
            if others != *told {
                told.clone_from(&others);
                links.tell(*link, Message::Demands(others));
            }
        }
    }
}

#[test]
fn units_are_taken_from_the_lowest_and_join_up_again() {
    let mut free = vec![0..2, 4..8];
    let (first, second) = (take(&mut free, 3), take(&mut free, 2));
    assert_eq!(first, [0..2, 4..5]);
    assert_eq!((second[0].clone(), free[0].clone()), (5..7, 7..8));
    give_back(&mut free, &first);
    give_back(&mut free, &second);
    assert_eq!(free, [0..2, 4..8]);
}
