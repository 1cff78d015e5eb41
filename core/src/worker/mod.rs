//! A node as a worker: it runs the attempts that owners send, or gives them back unstarted.
//!
//! Every attempt is answered exactly once while its link lives, and is stopped when the link ends.

mod batches;
pub(crate) mod credit;
mod intake;
mod listing;
mod memory;
pub(crate) mod own_slots;
mod parents;
mod queue;
mod ready;
mod reports;
mod resources;
mod run;
mod slots;
mod stall;

pub(crate) use own_slots::OwnSlots;
pub use ready::Offer;
#[cfg(any(test, fuzzing))]
pub(crate) use ready::{Pull, ReadyList};
pub use reports::TICK;
pub use slots::{Next, SlotPool, Waits};

use crate::bug::Bug;
use crate::census::census;
use crate::effects::Effects;
use crate::event::{Event, Mark};
use crate::ids::{AttemptId, LinkId, RunId};
use crate::io::Output;
use crate::link::{Links, MAX_INLINE, Tag};
use crate::member::Member;
use crate::payload::Payload;
use crate::policy::{Contained, QueuePolicy, Waiting};
use crate::stats::Stats;
use crate::table::{Indices, Table};
use crate::task::{Assignment, Kind};
use crate::terms::{PoolId, Provisions};
use crate::time::Time;
use crate::wire::{Attempt, Ending, Message, Ticket, Violation};
use batches::Batches;
use intake::Intake;
use memory::Unsent;
use parents::Parents;
use resources::Resources;
use run::{Intent, RemoteOwner, Run, State};
use stall::Stall;
use std::collections::VecDeque;

pub(crate) struct Worker {
    kinds: Vec<&'static Kind>,
    policy: Contained<dyn QueuePolicy>,
    runs: Table<Run>,
    /// The attempts that are items, and so are not among those.
    batches: Batches,
    /// For the ids of both.
    indices: Indices,
    owners: Table<RemoteOwner>,
    parents: Parents,
    resources: Resources,
    intake: Intake,
    unsent: Unsent,
    /// Of the slots' pulls, while a runner has not arrived.
    stall: Stall<3>,
    /// The attempts on the ready list, in its order.
    offered: VecDeque<RunId>,
    /// How many attempts are `Queued`, and how many claim a slot.
    queued: usize,
    claims: usize,
    /// Answers that the driver owes. Nothing is offered meanwhile, to keep the order.
    taking_back: usize,
    /// Attempts that the driver has yet to be told to stop.
    to_stop: Vec<RunId>,
    /// Owners with held attempts.
    lapsed: Vec<LinkId>,
    /// Owners whose credit may have changed.
    touched: Vec<LinkId>,
    /// Attempts with a start or progress to tell, if they still run at the next tick.
    untold: Vec<RunId>,
    next_tick: Time,
    next_review: Time,
    next_load: Time,
    serial: u64,
    started: u64,
    /// Attempts whose bodies were entered and have not exited.
    running: usize,
    draining: bool,
    abandoned: bool,
}

census!(Worker {
    empty: runs batches parents resources intake offered queued claims taking_back to_stop lapsed untold running;
    each: owners;
    lasting: indices kinds policy unsent stall touched next_tick next_review next_load serial started draining abandoned;
});

/// An attempt that is here, as the queue policy sees it.
#[inline]
fn waiting(runs: &Table<Run>, batches: &Batches, id: RunId) -> Waiting {
    batches.waiting(id).unwrap_or_else(|| runs[id.index()].waiting)
}

impl Worker {
    pub fn new(kinds: Vec<&'static Kind>, policy: Box<dyn QueuePolicy>) -> Self {
        Self {
            kinds,
            policy: Contained::new(policy),
            runs: Table::default(),
            batches: Batches::default(),
            indices: Indices::default(),
            owners: Table::default(),
            parents: Parents::default(),
            resources: Resources::default(),
            intake: Intake::default(),
            unsent: Unsent::None,
            stall: Stall::default(),
            offered: VecDeque::new(),
            queued: 0,
            claims: 0,
            taking_back: 0,
            to_stop: Vec::new(),
            lapsed: Vec::new(),
            touched: Vec::new(),
            untold: Vec::new(),
            next_tick: Time::NEVER,
            next_review: Time::NEVER,
            next_load: Time::ZERO,
            serial: 0,
            started: 0,
            running: 0,
            draining: false,
            abandoned: false,
        }
    }

    fn run(&mut self, id: RunId) -> Option<&mut Run> {
        self.runs.get_mut(id.index()).filter(|run| run.waiting.run == id)
    }

    fn owner(&mut self, link: LinkId) -> Option<&mut RemoteOwner> {
        self.owners.get_mut(link.index()).filter(|owner| owner.link == link)
    }

    fn by_ticket(&mut self, link: LinkId, ticket: Ticket) -> Option<RunId> {
        self.owner(link)?.tickets.get(ticket).copied()
    }

    /// The attempt with this ticket, if it waits for children or forks.
    pub fn parked(&mut self, link: LinkId, ticket: Ticket) -> Option<RunId> {
        self.by_ticket(link, ticket).filter(|id| self.runs[id.index()].state == State::Parked)
    }

    /// The assignment of an attempt that may still submit children.
    pub fn parent(&self, id: RunId) -> Option<&Assignment> {
        let run = self.runs.get(id.index()).filter(|run| run.waiting.run == id)?;
        (run.intent != Intent::Stop).then_some(&run.assignment)
    }

    /// The deadline under which an attempt that is here has waited.
    pub fn deadline_of(&self, id: RunId) -> Time {
        self.runs.get(id.index()).map_or(Time::NEVER, |run| run.waiting.deadline)
    }

    /// Which attempt this is, and the link to its owner while that waits for its answer.
    pub fn origin(&self, id: RunId) -> Option<(AttemptId, Option<LinkId>)> {
        let run = self.runs.get(id.index()).filter(|run| run.waiting.run == id)?;
        Some((run.assignment.attempt, run.owner.map(|(link, _)| link)))
    }

    pub fn kind_of(&self, assignment: &Assignment) -> &'static Kind {
        self.kinds[assignment.kind as usize]
    }

    /// The attempt that has this ticket, if it is the one meant.
    pub fn find(&mut self, link: LinkId, ticket: Ticket, attempt: AttemptId) -> Option<RunId> {
        self.by_ticket(link, ticket)
            .filter(|id| self.runs[id.index()].assignment.attempt == attempt)
    }

    pub fn tell_owner(
        &mut self,
        id: RunId,
        message: impl FnOnce(Ticket) -> Message,
        links: &mut Links,
    ) {
        if let Some((link, ticket)) = self.run(id).and_then(|run| run.owner) {
            links.tell(link, message(ticket));
        }
    }

    /// The slots that no attempt has or waits for.
    pub fn free_slots(&self, fx: &Effects) -> usize {
        if self.abandoned { 0 } else { fx.me.slots().saturating_sub(self.claims + self.queued) }
    }

    fn set_state(&mut self, id: RunId, state: State) {
        let old = std::mem::replace(&mut self.runs[id.index()].state, state);
        self.queued += usize::from(state == State::Queued);
        self.queued -= usize::from(old == State::Queued);
        self.claims += usize::from(state.claims_slot());
        self.claims -= usize::from(old.claims_slot());
        if old == State::Offered {
            self.forget_offer(id);
        }
    }

    /// Slots take from the front, and we take back from the back.
    #[inline]
    fn forget_offer(&mut self, id: RunId) {
        if self.offered.front() == Some(&id) {
            self.offered.pop_front();
        } else if self.offered.back() == Some(&id) {
            self.offered.pop_back();
        } else if let Some(place) = self.offered.iter().position(|offered| *offered == id) {
            self.offered.remove(place);
        }
    }

    fn touch(&mut self, link: LinkId) {
        if self.owner(link).is_some_and(|owner| !std::mem::replace(&mut owner.touched, true)) {
            self.touched.push(link);
        }
    }

    pub fn up(&mut self, link: LinkId, member: &Member, links: &mut Links) {
        let owner = RemoteOwner {
            link,
            member: member.clone(),
            tickets: Default::default(),
            batches: Default::default(),
            items: 0,
            most_tickets: 0,
            held: Vec::new(),
            meter: credit::Meter::default(),
            told: (0, 0, 0),
            touched: false,
            said_no_more: false,
        };
        self.owners.insert(link.index(), owner);
        if self.draining {
            links.tell(link, Message::Draining);
        }
        if self.stall.is_stalled() {
            links.tell(link, Message::Stalled(true));
        }
        self.touch(link);
        if (self.owners.len() - 1).is_power_of_two() {
            // Every owner's allowance may have halved.
            let others: Vec<_> = self.owners.values().map(|owner| owner.link).collect();
            others.into_iter().for_each(|link| self.touch(link));
        }
    }

    /// The attempts of one owner that have permits, each with the limits that those are of.
    pub fn permits_of(&mut self, link: LinkId) -> Vec<(RunId, Vec<PoolId>)> {
        let ids: Vec<_> =
            self.owner(link).iter().flat_map(|it| it.tickets.values()).copied().collect();
        let permits = |id: RunId| {
            let run = &self.runs[id.index()];
            let may_run = run.state.claims_slot() || run.state == State::Parked;
            let permits = &run.assignment.provisions().filter(|_| may_run)?.permits;
            (!permits.is_empty()).then(|| (id, permits.clone()))
        };
        ids.into_iter().filter_map(permits).collect()
    }

    pub fn down(&mut self, link: LinkId, links: &mut Links, fx: &mut Effects) {
        self.unbatch_all(Some(link), fx);
        let owner = self.owners.remove(link.index()).expect("a link goes up before it goes down");
        self.intake.down(link);
        self.resources.down(link);
        for &id in owner.tickets.values() {
            let run = &mut self.runs[id.index()];
            if run.entered {
                fx.mark(Mark::OrphanStopped);
            } else if fx.planted(Bug::OrphansKept) {
                continue;
            }
            run.owner = None;
            self.demand(id, Intent::Stop, links, fx);
        }
    }

    pub fn on_attempt(
        &mut self,
        link: LinkId,
        attempt: Attempt,
        payload: Payload,
        links: &mut Links,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        if payload.len() > MAX_INLINE {
            self.intake.forget(link, attempt.ticket);
        }
        if self.abandoned {
            // The goodbye that is on its way says that this never started.
            return Ok(());
        }
        if self.owner(link).is_some_and(|owner| !owner.could_use(attempt.ticket)) {
            return Err("an attempt with an impossible ticket");
        }
        self.accept(link, attempt, payload, links, fx)
    }

    fn name_of(&self, kind: u32, fx: &Effects) -> Result<&'static str, Violation> {
        let kind = self.kinds.get(kind as usize).filter(|_| fx.me.slots() > 0);
        Ok(kind.ok_or("an attempt at a task that this node does not run")?.name)
    }

    /// Takes an attempt whose ticket is vacant.
    #[inline]
    fn accept(
        &mut self,
        link: LinkId,
        attempt: Attempt,
        payload: Payload,
        links: &mut Links,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let name = self.name_of(attempt.kind, fx)?;
        let (ticket, expires) = (attempt.ticket, fx.now.after(attempt.time_left));
        let inherited = fx.now.after(attempt.layout.as_ref().and_then(|it| it.inherited_time));
        let owner = self.owners.get_mut(link.index()).filter(|owner| owner.link == link);
        let Some(owner) = owner else { return Ok(()) };
        let queued_bytes = if link == LinkId::LOCAL { 0 } else { payload.len() };
        let assignment =
            run::unpack(&owner.member, attempt, payload).ok_or("a truncated attempt")?;
        let is_possible =
            |it: &Provisions| it.is_within_bounds() && fx.me.lacks(&it.needs).is_none();
        if !assignment.provisions().is_none_or(is_possible) {
            return Err("an attempt that needs more than this node has");
        }
        self.serial += 1;
        let id = RunId::new(self.indices.take(), self.serial);
        owner.tickets.insert(ticket, id);
        owner.most_tickets = owner.most_tickets.max(owner.tickets.len());
        let (attempt, priority, depth) =
            (assignment.attempt, assignment.priority, assignment.depth());
        fx.record(|| Event::Queued(attempt, priority, depth));
        self.intake.queued += queued_bytes;
        let extras = assignment.extras.as_deref();
        let waiting = Waiting {
            run: id,
            attempt,
            name,
            priority,
            depth,
            since: fx.now,
            deadline: expires.min(inherited),
            age: extras.map_or(0, |it| (Time::ZERO + it.age).stamp()),
            key: extras.and_then(|it| Waiting::digest_of(&it.keys)),
            tenant: extras.and_then(|it| it.tenant),
        };
        let run = Run::new(waiting, assignment, (link, ticket), fx.now);
        self.runs.insert(id.index(), Run { expires, queued_bytes, ..run });
        self.next_review = self.next_review.min(fx.now + fx.settings.heartbeat());
        self.enqueue(id, links, fx);
        Ok(())
    }

    pub fn on_cancel(&mut self, link: LinkId, ticket: Ticket, links: &mut Links, fx: &mut Effects) {
        self.intake.forget(link, ticket);
        self.unbatch_ticket(link, ticket, fx);
        if let Some(id) = self.by_ticket(link, ticket) {
            self.demand(id, Intent::Stop, links, fx);
        }
    }

    pub fn on_recall(&mut self, link: LinkId, ticket: Ticket, links: &mut Links, fx: &mut Effects) {
        self.unbatch_ticket(link, ticket, fx);
        if let Some(id) = self.by_ticket(link, ticket) {
            self.demand(id, Intent::HandBack, links, fx);
        }
    }

    pub fn on_saved(&mut self, link: LinkId, ticket: Ticket, fx: &mut Effects) {
        if let Some(id) = self.by_ticket(link, ticket) {
            fx.push(Output::Saved(id));
        }
    }

    pub fn on_no_more(&mut self, link: LinkId) {
        if let Some(owner) = self.owner(link) {
            owner.said_no_more = true;
        }
    }

    fn demand(&mut self, id: RunId, intent: Intent, links: &mut Links, fx: &mut Effects) {
        let run = &mut self.runs[id.index()];
        if run.intent >= intent {
            return;
        }
        run.intent = intent;
        let attempt = run.assignment.attempt;
        if !run.entered {
            fx.record(|| Event::Dequeued(attempt));
        }
        match run.state {
            State::Queued | State::Held | State::Lacking => {
                self.dequeue(id);
                self.finish(id, Ending::Unstarted, Payload::EMPTY, links, fx);
            }
            State::Offered => self.take_back(id, fx),
            State::TakingBack => {}
            State::Running | State::Parked => self.stop_if_wanted(id, links, fx),
        }
    }

    fn stop_if_wanted(&mut self, id: RunId, links: &mut Links, fx: &mut Effects) {
        let run = &self.runs[id.index()];
        if run.intent == Intent::Stop {
            fx.record(|| Event::Stopping(run.assignment.attempt));
            self.to_stop.push(id);
        }
        if self.abandoned && run.owner.is_some() {
            fx.mark(Mark::RunInterrupted);
            let ending = Ending::Stopped { entered: run.entered };
            self.answer(id, ending, Payload::EMPTY, links, fx);
        }
    }

    /// Stops come after a batch's take-backs, or a freed slot would pull an unwanted attempt.
    /// Slots are lent after its offers, so that a parent's child is among those.
    #[inline]
    pub fn end_batch(&mut self, fx: &mut Effects) {
        self.parents.lend(fx);
        if !self.to_stop.is_empty() {
            self.to_stop.drain(..).for_each(|id| fx.push(Output::Stop(id)));
        }
    }

    /// Gives the owner the last word on an attempt, unless it has had it or is gone.
    fn answer(&mut self, id: RunId, end: Ending, value: Payload, links: &mut Links, fx: &Effects) {
        let run = &mut self.runs[id.index()];
        let Some((link, ticket)) = run.owner.take() else { return };
        // Arriving after the answer, a checkpoint could be taken for that of the ticket's next user.
        while run.announced && links.withdraw(link, Tag::Checkpoint(ticket), fx.now) {}
        if value.len() > MAX_INLINE && self.unsent == Unsent::None {
            self.unsent = Unsent::Some;
        }
        links.send_at(run.waiting.priority, link, Message::Ended(ticket, end), value);
        if let Some(owner) = self.owner(link) {
            owner.tickets.remove(ticket);
        }
    }

    fn finish(&mut self, id: RunId, end: Ending, value: Payload, links: &mut Links, fx: &Effects) {
        self.answer(id, end, value, links, fx);
        self.set_state(id, State::Held);
        let run = &self.runs[id.index()];
        self.running -= usize::from(run.entered);
        self.intake.queued -= run.queued_bytes;
        if !self.parents.is_empty() {
            self.parents.on_ended(id, run, fx);
        }
        if run.has_needs() {
            self.release_units(id);
        }
        self.runs.remove(id.index());
        self.indices.give_back(id.index());
    }

    /// Tells every owner that this node is leaving. Its queue goes on running.
    pub fn drain(&mut self, links: &mut Links) {
        self.draining = true;
        self.owners.values().for_each(|owner| links.tell(owner.link, Message::Draining));
    }

    /// Whether nothing is left to run, and no other node will send more.
    pub fn is_drained(&self) -> bool {
        self.runs.is_empty()
            && self.batches.len() == 0
            && self.owners.values().all(|owner| owner.said_no_more || owner.link == LinkId::LOCAL)
    }

    /// The grace period is over: gives back what has not started, and stops the rest.
    pub fn abandon(&mut self, links: &mut Links, fx: &mut Effects) {
        self.abandoned = true;
        self.unbatch_all(None, fx);
        let ids: Vec<_> = self.runs.iter().map(|(_, run)| run.waiting.run).collect();
        for id in ids {
            let run = &self.runs[id.index()];
            if run.intent == Intent::Stop && run.state != State::TakingBack {
                self.stop_if_wanted(id, links, fx);
            } else {
                self.demand(id, Intent::Stop, links, fx);
            }
        }
    }

    /// Whether the driver has answered for all that `abandon` took back.
    pub fn is_settled(&self) -> bool {
        self.taking_back == 0
    }

    pub fn count(&self, stats: &mut Stats) {
        stats.started = self.started;
        stats.running = self.running;
        stats.queued = self.runs.len() + self.batches.len() - self.running;
    }

    pub fn validate(&self) {
        let (mut claims, mut running) = (self.batches.len(), self.batches.count_entered());
        let (mut queued, mut offered) = (0, claims - running);
        for run in self.runs.values() {
            queued += usize::from(run.state == State::Queued);
            claims += usize::from(run.state.claims_slot());
            offered += usize::from(run.state == State::Offered);
            running += usize::from(run.entered);
        }
        assert_eq!(self.queued, queued, "queued attempts");
        assert_eq!(self.claims, claims, "claims on slots");
        assert_eq!(self.offered.len(), offered, "offers");
        assert_eq!(self.running, running, "running attempts");
        for owner in self.owners.values().filter(|it| !it.tickets.is_empty()) {
            for id in owner.tickets.values() {
                let link = self.runs[id.index()].owner.map(|(link, _)| link);
                assert_eq!(link, Some(owner.link), "the owner of {id:?}");
            }
        }
    }
}
