//! Moves tasks that have waited long for one node to another that is idle.
//!
//! Stealing does this sooner, but a policy may turn it off, and it gives up on a task that has moved
//! twice or lost a node. A rescue asks only the task's mapping policy.

use super::attempts::{RemoteWorker, Service};
use super::backlog::Rank;
use super::steals::{Mobility, Mover};
use super::task::{State, Task};
use super::{Owner, Target};
use crate::bug::Bug;
use crate::event::Event;
use crate::ids::LinkId;
use crate::link::{Io, Tag};
use crate::time::Time;
use std::collections::BTreeMap;
use std::time::Duration;

/// A task is overdue after this many heartbeats.
const OVERDUE: u32 = 2;
/// While tasks may be overdue, they are looked at this soon after each change.
const LOOK_DELAY: Duration = Duration::from_millis(5);
/// How many tasks of each class in the backlog are looked at.
const LOOK_AHEAD: usize = 1024;

#[derive(Default)]
pub(super) struct Rescue {
    next_look: Option<Time>,
    may_have_overdue: bool,
}

impl Rescue {
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.next_look.unwrap_or(Time::NEVER)
    }

    /// The next change is to be looked at without the usual wait.
    pub fn look_soon(&mut self) {
        self.may_have_overdue = true;
    }

    /// Tasks or workers have changed.
    #[inline]
    pub fn on_change(&mut self, now: Time, heartbeat: Duration) {
        let delay = if self.may_have_overdue { LOOK_DELAY.min(heartbeat) } else { heartbeat };
        self.next_look = Some(self.next_deadline().min(now + delay));
    }
}

/// Whether an attempt that has not started may be taken from its worker. One that was only offered to
/// that node goes back to its controller.
fn may_leave(task: &Task, worker: LinkId) -> bool {
    let is_offered = matches!(task.spec().target, Target::Offered(_)) && worker != LinkId::LOCAL;
    is_offered || task.mobility() > Mobility::Fixed
}

impl Owner {
    pub(super) fn rescue_if_due(&mut self, io: &mut Io) {
        if self.rescue.next_look.take_if(|at| *at <= io.fx.now).is_none() {
            return;
        }
        self.rescue.may_have_overdue = false;
        if self.task_count() > 0 && self.workers.len() > 1 && !io.fx.planted(Bug::NoRescue) {
            self.rescue.next_look = Some(io.fx.now + io.fx.settings.heartbeat());
            self.rescue.may_have_overdue = self.move_lacking(io) | self.rescue_overdue(io);
        }
    }

    /// Returns whether any task may be overdue.
    fn rescue_overdue(&mut self, io: &mut Io) -> bool {
        let mut idle = self.idle_workers();
        if idle.is_empty() {
            return true;
        }
        let overdue = self.overdue(io);
        for &(Rank { task: key, .. }, at) in &overdue {
            let (task, is_at_idle) = (&self.tasks[key], idle.contains_key(&at));
            if let (Target::Offered(_), State::InFlight(link, ticket, _)) =
                (&task.spec().target, task.state)
            {
                self.recall(link, ticket, io);
                continue;
            }
            let (claim, is_unsent) = (task.claim(), matches!(task.state, State::Waiting(_)));
            if idle.is_empty() {
                break;
            } else if self.is_held_back(claim) || (is_unsent && is_at_idle) {
                continue;
            }
            let candidates = self.candidates_of(key, io);
            let suits = |link: &LinkId| {
                let has_room = self.workers.get(*link).is_some_and(|it| it.has_room(claim));
                let has_room = has_room && self.has_free_for(*link, key);
                *link != at && has_room && candidates.binary_search(link).is_ok()
            };
            // The one with most room, so that tasks spread over the free slots first.
            let suited = idle.iter_mut().filter(|(link, _)| suits(link));
            let Some((&to, room)) = suited.max_by_key(|(_, room)| **room) else { continue };
            if self.move_to(key, to, Mover::Owner, io) {
                *room = if self.takes_one_at_a_time(to, key) { 0 } else { *room - 1 };
                idle.retain(|_, room| *room > 0);
            }
        }
        !overdue.is_empty()
    }

    /// The workers that have a free slot, each with how many tasks it may be given.
    fn idle_workers(&self) -> BTreeMap<LinkId, usize> {
        let giving = self.workers.iter().filter(|it| it.is_healthy);
        let mut expected = BTreeMap::<_, usize>::new();
        giving.flat_map(RemoteWorker::thieves).for_each(|it| *expected.entry(it).or_default() += 1);
        let room = |worker: &RemoteWorker| {
            let expected = expected.get(&worker.link).copied().unwrap_or(0);
            let takes_work = worker.service == Service::Open && !worker.is_stalled;
            let is_idle = takes_work && worker.free_slots() > expected && worker.room() > expected;
            is_idle.then(|| (worker.link, worker.room() - expected))
        };
        self.workers.iter().filter_map(room).collect()
    }

    /// The tasks that may move and have waited long, each with its node, in the order of placement.
    fn overdue(&mut self, io: &Io) -> Vec<(Rank, LinkId)> {
        let (now, patience) = (io.fx.now, OVERDUE * io.fx.settings.heartbeat());
        self.unbatch_messages(|_, sent| now.since(sent) >= patience);
        let mut overdue: Vec<_> = self.backlog.movable(LOOK_AHEAD).collect();
        overdue.retain(|(rank, _)| now.since(self.tasks[rank.task].submitted) >= patience);
        let mut in_transit = Vec::new();
        for worker in self.workers.iter().filter(|worker| worker.is_healthy) {
            let patience = patience + 2 * io.links.round_trip(worker.link);
            for (ticket, flight) in worker.attempts().filter(|(_, it)| it.can_be_recalled()) {
                let rank = flight.sent.rank;
                if flight.sent.is_bulk() && io.links.unsent(worker.link, Tag::Attempt(ticket)) > 0 {
                    in_transit.push((worker.link, ticket));
                } else if now.since(flight.sent.at) >= patience
                    && may_leave(&self.tasks[rank.task], worker.link)
                {
                    overdue.push((rank, worker.link));
                }
            }
        }
        // On slow links, a payload that was moved for being late would never arrive anywhere.
        for (link, ticket) in in_transit {
            self.workers.update(link, |worker| worker.restart_wait(ticket, now));
        }
        overdue.sort_unstable();
        overdue
    }

    /// A worker has said that its slots start nothing, or that they do again.
    pub fn on_stalled(&mut self, link: LinkId, is_stalled: bool, io: &mut Io) {
        self.unbatch_at(link);
        let Some(worker) = self.workers.get(link).filter(|it| it.is_stalled != is_stalled) else {
            return;
        };
        io.fx.announce(Event::Stalled(worker.member.clone(), is_stalled));
        if io.fx.planted(Bug::StallIgnored) {
            return;
        }
        let may_move = |ticket: &_| {
            let task = worker.attempt(*ticket).map(|flight| &self.tasks[flight.sent.rank.task]);
            is_stalled && task.is_some_and(|task| may_leave(task, link))
        };
        let unstarted: Vec<_> = worker.unstarted().into_iter().filter(may_move).collect();
        self.workers.update(link, |worker| worker.is_stalled = is_stalled);
        self.view_changed(io);
        // Those with nowhere else to go are sent back to it.
        unstarted.into_iter().for_each(|ticket| self.recall(link, ticket, io));
    }
}
