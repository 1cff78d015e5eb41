//! Second attempts at stragglers.
//!
//! A task whose failover policy asks for one gets a second attempt while its first still runs. The
//! two then *race*: one is the task's live attempt, and the other its *rival*. Before the owner acts
//! on news of either, it makes that one the live attempt. If that ends without a value, the rival
//! takes its place. So the rest of the owner only ever deals with one attempt.

use super::attempts::{RemoteWorker, Service};
use super::retry;
use super::route::Candidates;
use super::scheduler::Selected;
use super::steals::Mobility;
use super::task::{State, Task};
use super::{Inputs, Owner};
use crate::bug::Bug;
use crate::census::census;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, TaskKey};
use crate::link::Io;
use crate::outcome::Started;
use crate::policy::{AttemptOutcome, Reason};
use crate::time::Time;
use crate::wire::Ticket;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A straggler is looked at again after this long at the soonest, and after this part of its run
/// so far.
const MIN_DELAY: Duration = Duration::from_millis(2);
const GROWTH: u32 = 8;

#[derive(Clone, Copy)]
enum Race {
    /// The attempt with this number runs, and may become a straggler.
    Watched(u32),
    Against(Rival),
}

#[derive(Clone, Copy)]
struct Rival {
    link: LinkId,
    ticket: Ticket,
    number: u32,
}

/// Each race has a time: when to look at a watched attempt, or when a rival times out.
#[derive(Default)]
pub(super) struct Races {
    by_task: BTreeMap<TaskKey, (Race, Time)>,
    timers: BTreeSet<(Time, TaskKey)>,
}

census!(Races {
    empty: by_task timers;
    lasting: ;
});

impl Races {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_task.is_empty()
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    fn set(&mut self, key: TaskKey, race: Race, at: Time) {
        self.take(key);
        self.by_task.insert(key, (race, at));
        self.timers.insert((at, key));
    }

    fn take(&mut self, key: TaskKey) -> Option<(Race, Time)> {
        self.by_task.remove(&key).inspect(|(_, at)| _ = self.timers.remove(&(*at, key)))
    }

    fn rival(&self, key: TaskKey) -> Option<(Rival, Time)> {
        match self.by_task.get(&key)? {
            (Race::Against(rival), until) => Some((*rival, *until)),
            (Race::Watched(_), _) => None,
        }
    }

    /// Whether the attempt behind this link is the task's rival. The two are never on one node.
    pub fn is_rival(&self, key: TaskKey, link: LinkId) -> bool {
        self.rival(key).is_some_and(|(rival, _)| rival.link == link)
    }
}

/// A job's steps are left out, as their controller counts on one attempt at a time. So are tasks
/// whose second attempt would need permits, or inputs that are gone.
fn may_race(task: &Task) -> bool {
    retry::may_retry(task)
        && task.history().highest_number == 0
        && task.spec().ties.leader.is_none()
        && task.options.terms().caps().is_empty()
        && matches!(task.spec().inputs, Inputs::Ready(_))
        && task.mobility() > Mobility::Fixed
}

impl Owner {
    /// Asks how long a task's running attempt may take, and acts once it has taken that long.
    pub(super) fn watch(&mut self, key: TaskKey, io: &mut Io) {
        let (task, now) = (&self.tasks[key], io.fx.now);
        let (State::InFlight(link, ticket, _), true) = (task.state, may_race(task)) else { return };
        let worker = self.workers.get(link).expect("it has the attempt");
        let flight = worker.attempt(ticket).expect("it is in flight");
        let Some(policy) = task.options.failover.as_ref().filter(|_| !flight.is_sole) else {
            return;
        };
        let attempt = task.view_of(flight, &worker.member, now);
        let Some(limit) =
            policy.tell(io.fx.ignoring(), |it| it.second_attempt_after(attempt)).flatten()
        else {
            return;
        };
        let (number, started) = (task.number, flight.start_heard);
        // It is never raced within the call that tells of its start.
        if now == started || now < started + limit || !self.begin_race(key, io) {
            let soonest = now + MIN_DELAY.max(now.since(started) / GROWTH);
            self.races.set(key, Race::Watched(number), soonest.max(started + limit));
        }
    }

    /// Sends a second attempt to a free slot, if there is one that the mapping policy agrees to.
    fn begin_race(&mut self, key: TaskKey, io: &mut Io) -> bool {
        let (links, task) = (self.candidates_of(key, io), &self.tasks[key]);
        let State::InFlight(link, ticket, until) = task.state else { return false };
        let is_idle = |it: &&RemoteWorker| {
            let takes_work = it.link != link && it.service == Service::Open && !it.is_stalled;
            takes_work
                && it.free_slots() > 0
                && it.has_room(task.claim())
                && it.has_free(task.needs())
        };
        let workers = links.iter().filter_map(|link| self.workers.get(*link));
        let idle = Candidates::of(&workers.filter(is_idle).collect::<Vec<_>>());
        let Some(&suggested) = io.fx.rng.pick(&idle.links) else { return false };
        if self.is_held_back(task.claim()) {
            return false;
        }
        let selected = self.ask_mapping(key, &idle, suggested, Reason::SecondAttempt, io);
        let Ok(Selected::On(second)) = selected else { return false };
        let task = &mut self.tasks[key];
        io.fx.record(|| Event::SecondAttempt(task.id));
        io.fx.mark(Mark::SecondAttemptMade);
        self.stats.retries += 1;
        task.started = Started::Yes;
        task.history_mut().highest_number = task.number;
        self.races.set(key, Race::Against(Rival { link, ticket, number: task.number }), until);
        self.send(key, second, io);
        true
    }

    /// Makes the attempt behind this link its task's live one, if it is the rival.
    #[inline]
    pub(super) fn focus(&mut self, key: TaskKey, link: LinkId) {
        if !self.races.is_empty() && self.races.is_rival(key, link) {
            self.swap(key);
        }
    }

    fn swap(&mut self, key: TaskKey) {
        let Task { state: State::InFlight(link, ticket, until), number, .. } = self.tasks[key]
        else {
            return;
        };
        if self.fall_back(key) {
            self.races.set(key, Race::Against(Rival { link, ticket, number }), until);
        }
    }

    /// A task's live attempt is over. Returns whether a rival has taken its place.
    #[inline]
    pub(super) fn fall_back(&mut self, key: TaskKey) -> bool {
        !self.races.is_empty() && self.promote_rival(key)
    }

    fn promote_rival(&mut self, key: TaskKey) -> bool {
        let Some((Race::Against(rival), until)) = self.races.take(key) else { return false };
        let task = &mut self.tasks[key];
        let replaced = std::mem::replace(&mut task.number, rival.number);
        task.history_mut().highest_number = replaced.max(rival.number);
        self.set_state(key, State::InFlight(rival.link, rival.ticket, until));
        true
    }

    /// Stops the rival of a task that is ending, if it has one.
    #[inline]
    pub(super) fn stop_rival(&mut self, key: TaskKey, io: &mut Io) {
        if self.fall_back(key) {
            match io.fx.planted(Bug::RivalNotStopped) {
                true => self.forget_attempt(key),
                false => _ = self.abandon_attempt(key, AttemptOutcome::Stopped, io),
            }
        }
    }

    fn forget_attempt(&mut self, key: TaskKey) {
        if let State::InFlight(link, ticket, _) = self.tasks[key].state {
            self.workers.update(link, |worker| worker.abandon(ticket));
        }
    }

    /// The attempt behind this link has saved a checkpoint, forked or waited for children. Its task
    /// has one checkpoint and one tree, so from now on it must be the only attempt.
    pub(super) fn make_sole(
        &mut self,
        key: TaskKey,
        (link, ticket): (LinkId, Ticket),
        io: &mut Io,
    ) {
        self.workers.update(link, |worker| worker.make_sole(ticket));
        if self.races.rival(key).is_some() {
            io.fx.mark(Mark::RaceCalledOff);
            if !self.races.is_rival(key, link) {
                self.swap(key);
            }
            self.abandon_attempt(key, AttemptOutcome::Stopped, io);
            self.fall_back(key);
        }
    }

    pub(super) fn tick_races(&mut self, io: &mut Io) {
        while let Some(&(_, key)) = self.races.timers.first().filter(|(at, _)| *at <= io.fx.now) {
            match self.races.by_task[&key].0 {
                Race::Watched(number) => {
                    self.races.take(key);
                    if self.tasks[key].number == number {
                        self.watch(key, io);
                    }
                }
                Race::Against(rival) => {
                    self.swap(key);
                    self.time_attempt_out(key, rival.link, io);
                }
            }
        }
    }
}
