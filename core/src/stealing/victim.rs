//! A node with work to spare: whom it tells, and what it gives to those who ask.

use super::Policy;
use crate::census::census;
use crate::controllers::ForkJoin;
use crate::forks::Survey;
use crate::ids::{LinkId, RunId, TaskKey};
use crate::io::Output;
use crate::link::Io;
use crate::member::Member;
use crate::owner::Owner;
use crate::policy::Theft;
use crate::time::Time;
use crate::wire::{Message, Violation};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// The least time that a fork stays with its parent, and between two looks for surplus.
const LEAST_AGE: Duration = Duration::from_millis(1);
/// How long after a change the tasks are looked at, so that a busy owner seldom does.
const LOOK_DELAY: Duration = Duration::from_millis(5);
/// A thief has one request open, and gives up on one only when its link is in doubt.
const MAX_OPEN: usize = 64;

struct Request {
    link: LinkId,
    id: u64,
    slots: usize,
    /// The attempts whose forks do not suit this thief.
    passed_over: Vec<RunId>,
}

#[derive(Default)]
pub(crate) struct Victim {
    /// The nodes that know of no surplus here, each with when it may be told.
    uninformed: BTreeMap<LinkId, Time>,
    /// The task for whose sake a node was told, until it asks.
    grounds: BTreeMap<LinkId, TaskKey>,
    /// The attempts that have forks, each with when it may be asked for them.
    forking: BTreeMap<RunId, Time>,
    requests: VecDeque<Request>,
    /// The attempt whose survey the first request waits for.
    surveying: Option<RunId>,
    /// Those that were given something, and are answered once that has been sent.
    served: Vec<(LinkId, u64)>,
    next_look: Option<Time>,
}

census!(Victim {
    empty: forking requests served;
    lasting: uninformed grounds surveying next_look;
});

fn age_for(thief: LinkId, io: &Io) -> Duration {
    io.links.round_trip(thief).max(LEAST_AGE)
}

fn share(policy: &mut Policy, thief: &Member, waiting: usize, io: &mut Io) -> usize {
    let given = policy.ask(io.fx, |policy, fx| {
        Ok(policy.give(&mut Theft {
            thief,
            victim: &fx.me,
            waiting,
            now: fx.now,
            rng: &mut fx.rng,
        }))
    });
    given.unwrap_or(0).min(waiting)
}

impl Victim {
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.next_look.unwrap_or(Time::NEVER)
    }

    fn look_by(&mut self, time: Time) {
        self.next_look = Some(self.next_deadline().min(time));
    }

    pub(super) fn forget(&mut self, link: LinkId, until: Time) {
        self.uninformed.insert(link, until);
    }

    pub(super) fn down(&mut self, link: LinkId) {
        self.uninformed.remove(&link);
        self.grounds.remove(&link);
        self.served.retain(|(thief, _)| *thief != link);
    }

    /// An attempt has forks, which may be asked for from then on.
    pub fn forked(&mut self, run: RunId, now: Time) {
        self.forking.entry(run).or_insert(now + LEAST_AGE);
        self.look_by(now + LEAST_AGE);
    }

    /// A fork could not be given away after all, and trying again at once would not help.
    pub fn rest(&mut self, run: RunId, until: Time) {
        self.forking.insert(run, until);
        self.look_by(until);
    }

    pub fn run_ended(&mut self, run: RunId) {
        self.forking.remove(&run);
    }

    pub fn on_steal(&mut self, link: LinkId, id: u64, slots: u32) -> Result<(), Violation> {
        if self.requests.iter().filter(|request| request.link == link).count() >= MAX_OPEN {
            return Err("too many requests for work");
        }
        self.requests.push_back(Request {
            link,
            id,
            slots: slots as usize,
            passed_over: Vec::new(),
        });
        Ok(())
    }

    pub fn awaits_driver(&self) -> bool {
        self.surveying.is_some()
    }

    pub fn owes_answers(&self) -> bool {
        !self.served.is_empty()
    }

    /// Answers the requests whose work has been sent.
    pub fn answer(&mut self, io: &mut Io) {
        for (link, id) in self.served.drain(..) {
            io.links.tell(link, Message::Stolen { id, more: true });
        }
    }

    #[inline]
    pub(super) fn serve(
        &mut self,
        policy: &mut Policy,
        owner: &mut Owner,
        forks: &mut ForkJoin,
        io: &mut Io,
    ) {
        while self.surveying.is_none()
            && let Some(request) = self.requests.pop_front()
        {
            self.serve_one(request, policy, owner, forks, io);
        }
        if (owner.take_changed() | forks.take_changed()) && !self.uninformed.is_empty() {
            if !self.forking.is_empty() {
                self.look_by(io.fx.now + LEAST_AGE);
            } else if owner.is_crowded() {
                self.look_by(io.fx.now + LOOK_DELAY);
            }
        }
        if self.next_look.take_if(|at| *at <= io.fx.now).is_some() {
            self.look(owner, forks, io);
        }
    }

    #[inline(never)]
    fn serve_one(
        &mut self,
        request: Request,
        policy: &mut Policy,
        owner: &mut Owner,
        forks: &ForkJoin,
        io: &mut Io,
    ) {
        let Request { link, id, .. } = request;
        let Some(thief) = owner.member_at(link).cloned() else { return };
        let grounds = self.grounds.remove(&link);
        let mut unwilling = !request.passed_over.is_empty();
        let tasks = if unwilling { Vec::new() } else { owner.stealable_by(link, io) };
        if !tasks.is_empty() {
            let count = share(policy, &thief, tasks.len(), io);
            if owner.give(link, &tasks[..count], io) {
                return self.served.push((link, id));
            }
            unwilling = true;
        }
        // Told again at once, the thief would poll for as long as the predicate wavered.
        unwilling |= grounds.is_some_and(|task| owner.has_predicate_changed(task, link, io));
        let may_ask = |(run, from): &(&RunId, &Time)| {
            **from <= io.fx.now
                && !request.passed_over.contains(run)
                && forks.may_share(**run, link, owner, io.fx)
        };
        if let Some((&run, _)) = self.forking.iter().find(may_ask) {
            let (age, thief) = (age_for(link, io), (link != LinkId::LOCAL).then_some(thief));
            io.fx.push(Output::Survey { run, thief, age });
            self.surveying = Some(run);
            return self.requests.push_front(request);
        }
        io.links.tell(link, Message::Stolen { id, more: false });
        let pause = if unwilling { io.fx.settings.heartbeat() } else { LEAST_AGE };
        self.forget(link, io.fx.now + pause);
        if !self.forking.is_empty() || owner.is_crowded() {
            self.look_by(io.fx.now + pause);
        }
    }

    pub(super) fn on_survey(
        &mut self,
        run: RunId,
        survey: Survey,
        policy: &mut Policy,
        owner: &Owner,
        io: &mut Io,
    ) {
        if self.surveying.take_if(|asked| *asked == run).is_none() {
            return;
        }
        let request = self.requests.front_mut().expect("a survey is for the first request");
        let (link, id) = (request.link, request.id);
        let (count, thief) = match (survey, owner.member_at(link)) {
            (Survey::Empty, _) => return self.run_ended(run),
            (Survey::Young, _) if self.forking.contains_key(&run) => {
                return self.rest(run, io.fx.now + age_for(link, io));
            }
            (Survey::Ripe(ripe), Some(_)) if link == LinkId::LOCAL => (ripe, None),
            (Survey::Ripe(ripe @ 1..), Some(thief)) => {
                (share(policy, thief, ripe, io), Some(thief.clone()))
            }
            _ => (0, None),
        };
        // A fork that queued at its thief would be out of every other thief's reach.
        match count.min(request.slots).min(owner.room_at(link)) {
            0 => request.passed_over.push(run),
            count => {
                io.fx.push(Output::Promote { run, thief, count });
                self.requests.pop_front();
                self.served.push((link, id));
            }
        }
    }

    /// Tells the nodes that could use some of what waits here.
    fn look(&mut self, owner: &mut Owner, forks: &ForkJoin, io: &mut Io) {
        let now = io.fx.now;
        let (takers, mut again) = owner.takers(self.uninformed.keys().copied(), io);
        let warm: Vec<_> =
            self.forking.iter().filter(|(_, from)| **from <= now).map(|it| *it.0).collect();
        again = self.forking.values().filter(|from| **from > now).fold(again, |a, b| a.min(*b));
        self.uninformed.retain(|link, from| {
            let has_work = takers.contains_key(link)
                || warm.iter().any(|run| forks.may_share(*run, *link, owner, io.fx));
            if has_work && *from <= now {
                io.links.tell(*link, Message::Surplus);
                self.grounds.extend(takers.get_key_value(link));
                return false;
            }
            again = if has_work { again.min(*from) } else { again };
            true
        });
        if again != Time::NEVER {
            self.look_by(again.max(now + LEAST_AGE));
        }
    }
}
