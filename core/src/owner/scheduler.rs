//! From the backlog to a worker: in order of rank, within credit, where the mapping policy says.

use super::Owner;
use super::Target;
use super::attempts::{RemoteWorker, Sent, Service};
use super::backlog::ClassKey;
use super::claim::{Claim, Need};
use super::route::{Candidates, RouteKey, passes_filter};
use super::task::State;
use super::workers::LoadsFor;
use crate::bug::Bug;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, TaskKey};
use crate::link::Io;
use crate::member::Member;
use crate::outcome::{Cause, Started};
use crate::payload::Payload;
use crate::policy::{AttemptOutcome, Choice, Placement, Reason, Wait};
use crate::time::Time;
use crate::wire::{Announcement, Attempt, Message, Ticket};
use crate::worker::credit;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Nodes that are kept free, in this round, for a task that needs a free slot.
type Reserved = BTreeSet<LinkId>;

/// A mapping policy's answer, once it has been checked.
#[derive(PartialEq, Eq)]
pub(super) enum Selected {
    On(LinkId),
    Later(Wait),
}

enum Room {
    On(LinkId),
    /// The reserve is spent, but this attempt is outranked and has not started.
    AfterRecall(LinkId, Ticket),
    None,
}

fn fits(worker: &RemoteWorker, claim: Claim, reserved: &Reserved) -> bool {
    let ignores_reserve = || claim.need == Need::Nothing || worker.takes_deeper(claim);
    worker.has_room(claim) && (!reserved.contains(&worker.link) || ignores_reserve())
}

/// Keeps an attempt on its link until its worker has memory for it.
fn announce(link: LinkId, ticket: Ticket, sent: &Sent, priority: i32, io: &mut Io) {
    let depth = sent.rank.depth.0;
    let bytes = sent.bytes.try_into().unwrap_or(u32::MAX);
    io.fx.mark(Mark::AttemptAnnounced);
    io.links.withhold(link, ticket);
    io.links.tell(link, Message::Announce(Announcement { ticket, bytes, priority, depth }));
}

impl Owner {
    /// Sends all that can be sent, which is nothing unless it [is dirty](Self::is_dirty).
    pub fn place(&mut self, io: &mut Io) {
        self.may_steal = true;
        self.backlog.unblock_all();
        let mut reserved = Reserved::new();
        loop {
            if self.probation.take_changed() {
                self.refresh_routes(io.fx);
            }
            self.admit_nudged(io);
            let Some((key, class)) = self.backlog.first() else { break };
            if let Err(cause) = self.place_one(key, class, &mut reserved, io) {
                self.fail(key, cause, io);
            }
        }
        self.dirty = false;
        self.rescue.on_change(io.fx.now, io.fx.settings.heartbeat());
        if self.workers.in_flight() == 0 {
            self.floor = i32::MAX;
        }
        if !self.draining.is_empty() {
            self.release_drained(io);
        }
    }

    pub fn is_dirty(&self) -> bool {
        self.dirty
    }

    /// Sends the first task of a class, moves it, or blocks the class's pool.
    fn place_one(
        &mut self,
        key: TaskKey,
        class: usize,
        reserved: &mut Reserved,
        io: &mut Io,
    ) -> Result<(), Cause> {
        if self.tasks[key].deadline <= io.fx.now {
            return Err(Cause::TimedOut);
        }
        self.ask_again(class, io.fx)?;
        if self.has_lost_its_place(key, class, io)? {
            self.admit(key, io);
            return Ok(());
        }
        if self.tasks[key].lacks_pass() && !self.is_held_back(self.tasks[key].claim()) {
            self.ask_for_pass(key);
            return Ok(());
        }
        let suggested = match self.find_room(key, class, reserved) {
            Room::On(link) => link,
            Room::AfterRecall(link, ticket) => {
                self.recall(link, ticket, io);
                return Ok(());
            }
            Room::None => {
                self.backlog.block(class);
                return Ok(());
            }
        };
        let link = match self.select(key, class, suggested, io) {
            Ok(Selected::On(link)) => link,
            Ok(Selected::Later(wait)) => return self.defer(key, wait, io),
            Err(cause) => return self.widen(key, io).then_some(()).ok_or(cause),
        };
        let task = &mut self.tasks[key];
        let (claim, priority) = (task.claim(), task.rank().priority.0);
        let worker = self.workers.get(link).expect("a candidate is in view");
        if fits(worker, claim, reserved) {
            if task.leads { self.send_led(key, class, link, io) } else { self.send(key, link, io) }
        } else if link != suggested {
            task.selected = true;
            self.bind(key, &worker.member.clone(), io.fx);
        } else {
            io.fx.mark(Mark::ReserveUsed);
            let lowest = self.workers.update(link, |worker| worker.outranked_by(priority));
            self.send(key, link, io);
            lowest.into_iter().for_each(|ticket| self.recall(link, ticket, io));
        }
        Ok(())
    }

    /// A mapping policy has found no node for a task. If some were kept from it for having failed
    /// or stalled, it is asked again with those. Returns whether it will be.
    #[cold]
    fn widen(&mut self, key: TaskKey, io: &mut Io) -> bool {
        let (narrow, wide) =
            (RouteKey::of(&self.tasks[key]), RouteKey::for_failover(&self.tasks[key]));
        let mut count = |route| {
            let class = self.class_of(key, route, io.fx);
            class.map_or(0, |class| self.backlog.class(class).candidates.members.len())
        };
        let was_narrowed = count(narrow) < count(wide) && !self.tasks[key].takes_sick;
        if was_narrowed {
            self.tasks[key].takes_sick = true;
            self.admit(key, io);
        }
        was_narrowed
    }

    fn has_lost_its_place(&self, key: TaskKey, class: usize, io: &mut Io) -> Result<bool, Cause> {
        let (task, class) = (&self.tasks[key], self.backlog.class(class));
        Ok(match (class.key, class.candidates.members.first()) {
            (_, None) => true,
            (ClassKey::Route(_), Some(_)) => false,
            (ClassKey::Node(..), Some(node)) => {
                let asks = task.options.filter.is_volatile();
                task.view != self.view
                    || (asks && !passes_filter(&task.options, task.need(), node, io.fx)?)
            }
        })
    }

    /// A candidate that has room for the task, by its credit or by its reserve.
    fn find_room(&mut self, key: TaskKey, class: usize, reserved: &mut Reserved) -> Room {
        let task = &self.tasks[key];
        let (claim, priority) = (task.claim(), task.rank().priority.0);
        if self.is_held_back(claim) {
            return Room::None;
        }
        let nodes = &self.backlog.class(class).candidates.links;
        let is_free = |it: &RemoteWorker| fits(it, claim, reserved) && it.has_free(task.needs());
        let free =
            (claim.needs != 0).then(|| self.workers.suggest(nodes, claim, is_free)).flatten();
        let found =
            free.or_else(|| self.workers.suggest(nodes, claim, |it| fits(it, claim, reserved)));
        if let Some(link) = found {
            return Room::On(link);
        }
        if claim.need == Need::Nothing {
            return Room::None;
        } else if claim.need != Need::Credit {
            // Or lower ranks would take every slot as it came free.
            let workers = nodes.iter().filter_map(|link| self.workers.get(*link));
            reserved.extend(workers.filter(|it| !it.is_barred(claim)).map(|worker| worker.link));
            return Room::None;
        }
        if priority <= self.floor {
            return Room::None;
        }
        let mut room = Room::None;
        for &link in nodes.clone().iter().filter(|link| !reserved.contains(link)) {
            if self.workers.get(link).is_some_and(|worker| worker.may_be_outranked_by(priority)) {
                self.unbatch_at(link);
            }
            let (lowest, has_reserve, recalling) = self.workers.update(link, |worker| {
                let lowest = worker.outranked_by(priority).filter(|_| !worker.is_barred(claim));
                (lowest, worker.has_reserve(), worker.recalling())
            });
            match lowest {
                Some(_) if has_reserve => return Room::On(link),
                Some(ticket) if recalling == 0 => room = Room::AfterRecall(link, ticket),
                Some(_) | None => {}
            }
        }
        room
    }

    /// Asks the mapping policy, unless it has answered for this attempt.
    fn select(
        &mut self,
        key: TaskKey,
        class: usize,
        suggested: LinkId,
        io: &mut Io,
    ) -> Result<Selected, Cause> {
        let task = &self.tasks[key];
        if task.selected {
            return Ok(Selected::On(suggested));
        }
        // A task that waits for its keys' node may still be sent to any of its route's.
        let is_free = !task.keys().is_empty() && task.history().named_node.is_none();
        let class = if is_free { self.route_class(key, io.fx)? } else { class };
        let is_first = self.tasks[key].history().failures.attempts.is_empty();
        let reason = if is_first { Reason::First } else { Reason::Retry };
        self.ask_mapping(key, &self.backlog.class(class).candidates, suggested, reason, io)
    }

    pub(super) fn ask_mapping(
        &self,
        key: TaskKey,
        Candidates { members, links, .. }: &Candidates,
        suggested: LinkId,
        reason: Reason,
        io: &mut Io,
    ) -> Result<Selected, Cause> {
        let task = &self.tasks[key];
        let (worker, claim) = (self.workers.get(suggested).expect("it has room"), task.claim());
        let needs = (claim.needs != 0 && worker.has_free(task.needs())).then(|| task.needs());
        let node = &worker.member;
        let fallback = std::slice::from_ref(node);
        let candidates = if members.is_empty() { fallback } else { members };
        let mut cx = Placement {
            task: task.as_view(),
            reason,
            failed: &task.history().failures.attempts,
            owner: &io.fx.me,
            candidates,
            suggested: node,
            loads: &LoadsFor(&self.workers, claim, needs),
            waited: io.fx.now.since(task.history().deferred_since.unwrap_or(Time::NEVER)),
            now: io.fx.now,
            rng: &mut io.fx.rng,
        };
        let policy = &task.options.mapping;
        let chosen = |member: &Member| {
            let link = self.workers.link_of(member)?;
            links.binary_search(&link).ok().map(|_| Selected::On(link))
        };
        match policy.ask(|policy| policy.select(&mut cx))?.0 {
            Choice::Accept => Ok(Selected::On(suggested)),
            Choice::Node(member) if member == *node => Ok(Selected::On(suggested)),
            Choice::Node(member) => chosen(&member).ok_or_else(|| policy.named_a_stranger(&member)),
            Choice::Wait(wait) => Ok(Selected::Later(wait)),
            Choice::Refuse(reason) => Err(Cause::Refused { policy: policy.name().into(), reason }),
        }
    }

    pub(super) fn send(&mut self, key: TaskKey, link: LinkId, io: &mut Io) {
        io.fx.answers.forget();
        self.set_state(key, State::Moving);
        self.nudge_deferred(key);
        let task = &mut self.tasks[key];
        task.begin_attempt();
        let (id, rank, claim) = (task.id.attempt(task.number), task.rank(), task.claim());
        let worker = self.workers.get(link).expect("a candidate is in view");
        io.fx.record(|| Event::Placed(id, worker.member.clone()));
        let briefing = &task.spec().briefing;
        if let Some(identity) = briefing.identity.filter(|_| briefing.fork.is_none()) {
            io.fx.record(|| Event::Shown(id.task, identity.task));
        }
        if task.wants_feedback() {
            task.tell_placed(task.view_of_new(&worker.member, io.fx.now), io.fx);
        }
        let size = task.size();
        let limit = worker.member.introduction().max_payload;
        if size > limit {
            let (node, cause) = (worker.member.clone(), Cause::TooLarge { size, limit });
            task.tell_ended(
                task.view_of_new(&node, io.fx.now),
                AttemptOutcome::Failed(&cause),
                io.fx,
            );
            if !self.probation.is_sound((claim.family.kind, link)) {
                self.rest_worker(key, link, io);
            }
            return self.attempt_failed(key, node, (cause, Payload::EMPTY), Started::No, io);
        }
        if io.fx.recording {
            let marks = [
                (claim.need == Need::Apart(1), Mark::SuspectIsolated),
                (claim.need > Need::Apart(1), Mark::SuspectsGrouped),
                (worker.service != Service::Open, Mark::LastResortUsed),
                (task.history().checkpoint.is_some(), Mark::CheckpointHandedOn),
            ];
            marks.into_iter().filter(|(hit, _)| *hit).for_each(|(_, mark)| io.fx.mark(mark));
        }
        if claim.need == Need::Nothing && io.fx.planted(Bug::AggregateForgotten) {
            self.stats.checkpoint_bytes -=
                task.history_mut().checkpoint.take().map_or(0, |it| it.size());
        }
        let (payload, layout) = task.pack(io.fx.now, self.order.is_some());
        if let (Target::Sticky(_), 1) = (&task.spec().target, task.number)
            && !io.fx.planted(Bug::PinIgnored)
        {
            let options = Arc::make_mut(&mut task.options);
            options.filter = options.filter.only(worker.member.name());
        }
        let retains_output = task.spec().retains_output || task.spec().briefing.keeps;
        let (bytes, pass, number) = (payload.len(), task.take_pass(), id.number);
        let (is_announced, at) = (worker.needs_announcement(bytes), io.fx.now);
        let sent = Sent { rank, number, bytes, claim, is_announced, retains_output, pass, at };
        let (ticket, kind) = self.workers.update(link, |worker| {
            if let Some(terms) = task.options.terms.as_ref().filter(|_| claim.needs != 0) {
                worker.stock.add(claim, terms, &worker.member);
            }
            (worker.launch(sent), worker.number_of(task.kind))
        });
        let priority = task.options.priority;
        let attempt = Attempt {
            ticket,
            kind,
            serial: id.task.serial,
            number: id.number,
            priority,
            time_left: (task.deadline != Time::NEVER).then(|| task.deadline.since(io.fx.now)),
            layout,
        };
        io.links.send_at(priority, link, Message::Attempt(attempt), payload);
        if is_announced {
            announce(link, ticket, &sent, priority, io);
        }
        if !self.probation.is_empty() && !self.probation.is_sound((claim.family.kind, link)) {
            self.rest_worker(key, link, io);
        }
        self.floor = self.floor.min(rank.priority.0);
        self.set_state(key, State::InFlight(link, ticket, Time::NEVER));
    }

    /// A task has been sent to a worker that is on probation for its type.
    fn rest_worker(&mut self, key: TaskKey, link: LinkId, io: &mut Io) {
        let task = &self.tasks[key];
        let others = self
            .workers
            .iter()
            .filter(|it| it.link != link && it.member.runs(task.kind.name, task.kind.version));
        let other_slots = others.map(|worker| worker.member.slots()).sum();
        let (pair, timeout) = ((task.claim().family.kind, link), io.fx.settings.failure_timeout);
        if !io.fx.planted(Bug::NoProbation)
            && self.probation.sent(pair, other_slots, io.fx.now, timeout)
        {
            io.fx.mark(Mark::WorkerRested);
        }
    }

    /// Asks for an unstarted attempt back. Its task moves only when the worker has let go.
    pub(super) fn recall(&mut self, link: LinkId, ticket: Ticket, io: &mut Io) {
        let flight = *self.flight(link, ticket).expect("it is in flight");
        let (key, thief) = (flight.sent.rank.task, flight.thief);
        let task = &self.tasks[key];
        if self.withdraw(link, ticket, task.id.attempt(task.number), io) {
            self.note_end(link, &flight, AttemptOutcome::HandedBack, io.fx);
            return self.readmit(key, thief, io);
        }
        io.links.tell(link, Message::Recall(ticket));
        self.workers.update(link, |worker| worker.recall(ticket));
        if io.fx.planted(Bug::RecallNotAwaited) {
            self.workers.update(link, |worker| worker.abandon(ticket));
            self.admit(key, io);
        }
    }

    pub fn on_credit(
        &mut self,
        link: LinkId,
        (attempts, others, bytes): (u32, u32, u32),
        io: &mut Io,
    ) {
        self.dirty = true;
        let is_overloaded = self.workers.update(link, |worker| {
            worker.set_allowance(bytes as usize);
            let most = credit::base(worker.member.slots()) + credit::MAX_EXTRA;
            worker.set_credit((attempts as usize).min(most), others as usize);
            worker.excess() > 0
        });
        if !is_overloaded {
            return;
        }
        self.unbatch_at(link);
        let excess = self.workers.get(link).map(RemoteWorker::in_excess).unwrap_or_default();
        for ticket in excess {
            io.fx.mark(Mark::ExcessRecalled);
            self.recall(link, ticket, io);
        }
    }
}
