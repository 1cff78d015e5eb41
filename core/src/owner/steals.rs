//! Which of an owner's tasks an idle node may take, and their move.
//!
//! A task that was sent moves only when its worker has let go of it, so a steal costs no retry.

use super::attempts::{RemoteWorker, Service};
use super::backlog::Rank;
use super::claim::Need;
use super::scheduler::Selected;
use super::story::Incident;
use super::task::{State, Task};
use super::{Inputs, Owner, Target};
use crate::bug::Bug;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, TaskKey};
use crate::link::Io;
use crate::policy::Reason;
use crate::task::Kind;
use crate::time::Time;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const MAX_STEALS: u8 = 2;
/// Unless ours fill its worker's slots, an attempt counts as queued only if it has not been heard to
/// start this long after two round trips.
const START_DELAY: Duration = Duration::from_millis(5);
/// How many tasks of each class are looked at, beyond what the thief could take twice over.
const LOOK_AHEAD: usize = 32;

/// What may take a task from the node that it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mobility {
    Fixed,
    Rescuable,
    Stealable,
}

/// Who wanted a task moved.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mover {
    Thief,
    Owner,
}

impl Task {
    pub(super) fn mobility(&self) -> Mobility {
        let is_preferred = self.history().named_node.is_some();
        let may_move = match self.spec().target {
            Target::Any => true,
            Target::Keys(_) => self.options.stealable || is_preferred,
            Target::Every | Target::Pinned(_) | Target::Offered(_) => false,
            Target::Sticky(_) | Target::Nowhere => false,
        };
        if !may_move || self.stays || self.is_named() || self.spec().briefing.is_aggregator {
            Mobility::Fixed
        } else if is_preferred || self.need() != Need::Credit || self.steals >= MAX_STEALS {
            Mobility::Rescuable
        } else {
            Mobility::Stealable
        }
    }

    fn is_stealable(&self) -> bool {
        self.mobility() == Mobility::Stealable
    }
}

impl Owner {
    /// Whether anything has changed that may bear on a steal, since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.may_steal)
    }

    /// Whether any task may be waiting for one node.
    pub fn is_crowded(&self) -> bool {
        self.workers.crowded() > 0 || self.backlog.has_stealable()
    }

    /// Whether a node has a slot that no task of ours has, or is on its way to.
    fn has_idle_slot(&self, link: LinkId) -> bool {
        let Some(thief) = self.workers.get(link) else { return false };
        let expected =
            || self.workers.iter().flat_map(RemoteWorker::thieves).filter(|it| *it == link).count();
        let slots = thief.member.slots();
        thief.service == Service::Open
            && !thief.is_stalled
            && thief.room() > 0
            && thief.load() < slots
            && thief.load() + expected() < slots
    }

    /// The tasks that wait for one node, each with that node; and when more will count as waiting.
    fn steal_candidates(&mut self, per_class: usize, io: &Io) -> (Vec<(Rank, LinkId)>, Time) {
        let delay_at = |worker: &RemoteWorker| {
            let running = worker.attempts().filter(|(_, it)| it.started && !it.parked).count();
            let doubt = 2 * io.links.round_trip(worker.link) + START_DELAY;
            (worker.link, if running >= worker.member.slots() { Duration::ZERO } else { doubt })
        };
        let crowded = self.workers.iter().filter(|worker| worker.is_crowded() && worker.is_healthy);
        let (delays, mut later): (Vec<_>, _) = (crowded.map(delay_at).collect(), Time::NEVER);
        let mut is_ripe = |at: Time| {
            later = if at > io.fx.now { later.min(at) } else { later };
            at <= io.fx.now
        };
        self.unbatch_messages(|link, sent| {
            let place = delays.binary_search_by_key(&link.index(), |(link, _)| link.index());
            place.is_ok_and(|place| is_ripe(sent + delays[place].1))
        });
        let mut waiting: Vec<_> = self.backlog.stealable(per_class).collect();
        for (link, delay) in delays {
            let flights = self.workers.get(link).into_iter().flat_map(RemoteWorker::attempts);
            let sent = flights.filter(|(_, it)| it.can_be_recalled()).map(|(_, it)| it.sent);
            let stealable = sent.filter(|it| self.tasks[it.rank.task].is_stealable());
            waiting.extend(stealable.filter(|it| is_ripe(it.at + delay)).map(|it| (it.rank, link)));
        }
        waiting.retain(|(rank, _)| {
            let task = &self.tasks[rank.task];
            task.is_stealable() && !self.is_held_back(task.claim())
        });
        (waiting, later)
    }

    pub(super) fn candidates_of(&mut self, key: TaskKey, io: &mut Io) -> std::sync::Arc<[LinkId]> {
        let class = self.route_class(key, io.fx);
        class.map(|class| self.backlog.class(class).candidates.links.clone()).unwrap_or_default()
    }

    /// Those of `nodes` that could steal something, each with such a task; and when to look again.
    pub fn takers(
        &mut self,
        nodes: impl Iterator<Item = LinkId>,
        io: &mut Io,
    ) -> (BTreeMap<LinkId, TaskKey>, Time) {
        let mut idle: BTreeSet<_> =
            nodes.filter(|it| self.is_crowded() && self.has_idle_slot(*it)).collect();
        if idle.is_empty() {
            return (BTreeMap::new(), Time::NEVER);
        }
        let (waiting, later) = self.steal_candidates(LOOK_AHEAD, io);
        let (mut takers, mut seen) = (BTreeMap::new(), BTreeSet::new());
        for (Rank { task, .. }, at) in waiting {
            if seen.insert((super::route::RouteKey::of(&self.tasks[task]), at)) {
                let candidates = self.candidates_of(task, io);
                let suited = |it: &LinkId| {
                    *it != at && candidates.binary_search(it).is_ok() && !self.is_barred(*it, task)
                };
                takers.extend(idle.extract_if(.., suited).map(|taker| (taker, task)));
            }
        }
        (takers, later)
    }

    /// Whether the predicate of a task that suited a taker has changed its mind.
    pub fn has_predicate_changed(&mut self, key: TaskKey, taker: LinkId, io: &mut Io) -> bool {
        self.tasks.get(key).is_some_and(|task| task.options.filter.is_volatile())
            && self.candidates_of(key, io).binary_search(&taker).is_err()
    }

    /// The tasks that a thief may have, in the order of placement.
    pub fn stealable_by(&mut self, thief: LinkId, io: &mut Io) -> Vec<TaskKey> {
        if !self.is_crowded() || !self.has_idle_slot(thief) {
            return Vec::new();
        }
        let (mut waiting, _) = self.steal_candidates(2 * self.room_at(thief) + LOOK_AHEAD, io);
        waiting.sort_unstable();
        let elsewhere =
            waiting.into_iter().filter(|(_, at)| *at != thief).map(|(rank, _)| rank.task);
        elsewhere
            .filter(|key| !self.is_barred(thief, *key) && self.is_candidate(thief, *key, io))
            .collect()
    }

    /// A node on probation rests after each task, and one may have the resources for no second.
    pub(super) fn takes_one_at_a_time(&self, node: LinkId, key: TaskKey) -> bool {
        let claim = self.tasks[key].claim();
        claim.needs != 0 || !self.probation.is_sound((claim.family.kind, node))
    }

    fn is_barred(&self, thief: LinkId, key: TaskKey) -> bool {
        self.workers.get(thief).is_none_or(|thief| thief.is_barred(self.tasks[key].claim()))
            || !self.has_free_for(thief, key)
    }

    fn is_candidate(&mut self, thief: LinkId, key: TaskKey, io: &mut Io) -> bool {
        if io.fx.planted(Bug::StealIgnoresFilter) {
            let Kind { name, version, .. } = *self.tasks[key].kind;
            return self.member_at(thief).is_some_and(|it| it.runs(name, version));
        }
        self.candidates_of(key, io).binary_search(&thief).is_ok()
    }

    /// Moves as many of `tasks` as the thief has room for and their policies allow. Returns whether
    /// that is any.
    pub fn give(&mut self, thief: LinkId, tasks: &[TaskKey], io: &mut Io) -> bool {
        let (mut given, mut recalled) = (false, false);
        for &key in tasks.iter().take(self.room_at(thief)) {
            // It would reach the thief before one that outranks it.
            if recalled && matches!(self.tasks[key].state, State::Waiting(_)) {
                break;
            }
            if given && self.takes_one_at_a_time(thief, key) {
                break;
            }
            let is_sent = matches!(self.tasks[key].state, State::InFlight(..));
            if self.move_to(key, thief, Mover::Thief, io) {
                (given, recalled) = (true, recalled || is_sent);
            }
        }
        given
    }

    /// Moves a task that waits, here or on a worker, unless its mapping policy objects.
    pub(super) fn move_to(&mut self, key: TaskKey, to: LinkId, mover: Mover, io: &mut Io) -> bool {
        let chosen = self.route_class(key, io.fx).and_then(|class| {
            self.ask_mapping(key, &self.backlog.class(class).candidates, to, Reason::Steal, io)
        });
        let task = &mut self.tasks[key];
        if chosen != Ok(Selected::On(to)) {
            task.stays = true;
            self.rebind(key, io.fx);
            return false;
        }
        task.steals += u8::from(mover == Mover::Thief);
        match task.state {
            State::InFlight(link, ticket, _) => {
                self.workers.update(link, |it| it.promise_to(ticket, to, mover));
                self.recall(link, ticket, io);
            }
            _ => self.readmit(key, Some((to, mover)), io),
        }
        true
    }

    /// Finds a place for a task that was handed back: with its thief, if that still stands.
    pub(super) fn readmit(&mut self, key: TaskKey, thief: Option<(LinkId, Mover)>, io: &mut Io) {
        if self.fall_back(key) {
            return;
        }
        let has_inputs = matches!(self.tasks[key].spec().inputs, Inputs::Ready(_));
        let thief = thief.filter(|(link, _)| has_inputs && self.is_candidate(*link, key, io));
        let Some((thief, mover)) =
            thief.and_then(|(link, mover)| Some((self.member_at(link)?.clone(), mover)))
        else {
            return self.admit(key, io);
        };
        if self.is_held_back(self.tasks[key].claim()) {
            self.drop_pass(key);
        }
        let task = &mut self.tasks[key];
        task.selected = true;
        if mover == Mover::Thief {
            self.stats.stolen += 1;
            task.note(io.fx.now, Incident::Stolen(thief.clone()));
            io.fx.record(|| Event::Stolen(task.id, thief.clone()));
            io.fx.mark(if task.number > 0 { Mark::SentTaskStolen } else { Mark::UnsentTaskStolen });
        } else {
            task.note(io.fx.now, Incident::Rescued(thief.clone()));
            io.fx.record(|| Event::Rescued(task.id, thief.clone()));
            io.fx.mark(Mark::TaskRescued);
        }
        self.bind(key, &thief, io.fx);
    }
}
