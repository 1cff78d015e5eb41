//! What the slots report, and what of it the owners are told: starts, results and credit.

use super::run::{Intent, State};
use super::{Worker, credit, intake};
use crate::effects::Effects;
use crate::event::Mark;
use crate::identity::{Checkpoint, Finished};
use crate::ids::{LinkId, RunId};
use crate::io::{Output, Report};
use crate::link::Links;
use crate::outcome::{Exit, Fault};
use crate::payload::Payload;
use crate::time::Time;
use crate::wire::{Ending, Message};
use std::time::Duration;

/// A task that ends within this time costs no message but its result.
pub const TICK: Duration = Duration::from_millis(2);
/// The results of an owner's extra credit come to this part of `worker_memory` at most.
const RESULTS_AHEAD: usize = 16;

impl Worker {
    /// Slots need not wake the driver for a start, since it looks again this soon after anything
    /// that lets one happen.
    pub(super) fn tick_soon(&mut self, fx: &Effects) {
        if self.next_tick == Time::NEVER {
            self.next_tick = fx.now + TICK;
        }
    }

    pub fn on_report(&mut self, id: RunId, report: Report, links: &mut Links, fx: &mut Effects) {
        if matches!(report, Report::Returned | Report::Kept) {
            self.taking_back = self.taking_back.saturating_sub(1);
        }
        if matches!(report, Report::Parked) {
            self.parents.lend_later();
        }
        let Some(run) = self.run(id) else { return };
        match (report, run.state) {
            (_, State::Queued | State::Held | State::Lacking) => {}
            (Report::Returned, State::TakingBack) if run.entered => {}
            (Report::Returned, State::TakingBack) if run.intent == Intent::Run => {
                self.enqueue(id, links, fx);
            }
            (Report::Returned, State::TakingBack) => {
                self.finish(id, Ending::Unstarted, Payload::EMPTY, links, fx);
            }
            (Report::Kept, State::TakingBack) => {
                fx.mark(Mark::TakeBackLost);
                self.began(id, links, fx);
            }
            (Report::Stale, State::Offered) => self.take_back_all(fx),
            (Report::Entered, _) if !run.entered => {
                (run.entered, run.entered_at) = (true, fx.now);
                run.assignment.payload = Payload::EMPTY;
                let bytes = std::mem::take(&mut run.queued_bytes);
                self.intake.queued -= bytes;
                self.started += 1;
                self.running += 1;
                self.untold.push(id);
                self.tick_soon(fx);
                self.began(id, links, fx);
            }
            (Report::Parked, State::Running) => {
                let first = !std::mem::replace(&mut run.ever_parked, true);
                if let Some((link, ticket)) = run.owner.filter(|_| first) {
                    run.announced = true;
                    links.tell(link, Message::Parked(ticket));
                }
                run.is_overdrawn = false;
                let priority = run.waiting.priority;
                self.set_state(id, State::Parked);
                self.note_parent(id, fx);
                self.tick_soon(fx);
                if self.offered.iter().any(|it| self.runs[it.index()].waiting.priority < priority) {
                    fx.mark(Mark::SlotKept);
                    self.take_back_all(fx);
                }
            }
            (Report::Woken, State::Parked) => self.parents.on_woken(id, fx.now),
            (Report::Resumed, State::Parked) if !run.assignment.is_slotless() => {
                self.parents.on_resumed(id);
                self.set_state(id, State::Running)
            }
            (Report::Progress(progress), _) => {
                if run.progress.replace(progress).is_none() {
                    self.untold.push(id);
                    self.tick_soon(fx);
                }
            }
            (Report::Checkpoint(checkpoint), _) => {
                if let Some((link, ticket)) = run.owner {
                    run.announced = true;
                    let Checkpoint { state, finished: Finished { branches, adds } } = *checkpoint;
                    let finished = branches.len() as u32;
                    let payload =
                        if finished == 0 { state } else { [&state, &branches[..]].concat().into() };
                    let message = Message::Checkpoint { ticket, finished, adds };
                    links.send_at(run.waiting.priority, link, message, payload);
                }
            }
            (Report::Keeps(len), _) => run.kept = Some(len),
            (Report::Exited(exit), _) => self.on_exit(id, exit, links, fx),
            (Report::Ran(_), _) => unreachable!("the node takes it apart"),
            (Report::Returned | Report::Kept | Report::Stale, _) => {}
            (Report::Holds | Report::Fetch(..) | Report::Forked | Report::Surveyed(_), _) => {}
            (Report::Committed(_) | Report::Freed(_), _) => {}
            (Report::Entered | Report::Parked | Report::Woken | Report::Resumed, _) => {}
        }
    }

    /// A slot has the attempt, by its own word or because it could not be taken back.
    fn began(&mut self, id: RunId, links: &mut Links, fx: &mut Effects) {
        if matches!(self.runs[id.index()].state, State::Offered | State::TakingBack) {
            self.set_state(id, State::Running);
            self.stop_if_wanted(id, links, fx);
        }
    }

    fn on_exit(&mut self, id: RunId, exit: Exit, links: &mut Links, fx: &mut Effects) {
        let run = &self.runs[id.index()];
        let (link, entered) = (run.owner.map(|(link, _)| link), run.entered);
        let (limit, kept) = (run.assignment.max_payload, run.kept);
        let fault = |fault: Fault| (Ending::Fault(Box::new(fault.shortened())), Payload::EMPTY);
        let (ending, value) = match exit {
            Exit::Value(value) | Exit::Error(value) if value.len() > limit => {
                fault(Fault::TooLarge { size: value.len(), limit })
            }
            Exit::Value(value) => (kept.map_or(Ending::Value, Ending::Kept), value),
            Exit::Error(error) => (Ending::Error, error),
            Exit::Fault(what) => fault(*what),
            Exit::Stopped => (Ending::Stopped { entered }, Payload::EMPTY),
        };
        if let Some(owner) = link.and_then(|link| self.owner(link)) {
            owner.meter.count(value.len());
        }
        self.finish(id, ending, value, links, fx);
        link.into_iter().for_each(|link| self.touch(link));
        if !self.offered.is_empty() {
            self.tick_soon(fx);
        }
    }

    /// Tells owners of changes in their credit.
    pub fn grant(&mut self, links: &mut Links, fx: &Effects) {
        while let Some(link) = self.touched.pop() {
            self.review(link, false, links, fx);
        }
    }

    fn review(&mut self, link: LinkId, with_load: bool, links: &mut Links, fx: &Effects) {
        let (load, budget) = (self.queued + self.claims, fx.settings.worker_memory);
        let bytes = intake::allowance(budget, self.owners.len());
        let uncounted = if with_load { self.count_once_parked(link) } else { 0 };
        let Some(owner) = self.owner(link) else { return };
        owner.touched = false;
        let (extra, mut again) =
            owner.meter.read(fx.now, links.round_trip(link), budget / RESULTS_AHEAD);
        let attempts = (credit::base(fx.me.slots()) + extra) as u32;
        let others = match with_load || owner.told == (0, 0, 0) {
            true => load
                .saturating_sub((owner.tickets.len() + owner.items).saturating_sub(uncounted))
                as u32,
            false => owner.told.1,
        };
        if std::mem::replace(&mut owner.told, (attempts, others, bytes))
            != (attempts, others, bytes)
        {
            links.tell(link, Message::Credit { attempts, others, bytes });
        }
        if load > 0 || others > 0 {
            again = again.min(fx.now + fx.settings.heartbeat());
        }
        self.next_review = self.next_review.min(again);
    }

    pub fn on_pulls(&mut self, pulls: Option<u64>, links: &mut Links, fx: &mut Effects) {
        if pulls.is_some() {
            self.next_review = self.next_review.min(self.next_load);
        }
        if self.stall.look(pulls) {
            let is_stalled = self.stall.is_stalled();
            if is_stalled {
                fx.mark(Mark::SlotsStalled);
            }
            self.owners.values().for_each(|it| links.tell(it.link, Message::Stalled(is_stalled)));
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.next_tick.min(self.next_review)
    }

    pub fn tick(&mut self, links: &mut Links, fx: &mut Effects) {
        if fx.now >= self.next_tick {
            self.next_tick = Time::NEVER;
            self.tick_batches(fx);
            while let Some(id) = self.untold.pop() {
                let Some(run) = self.run(id) else { continue };
                let Some((link, ticket)) = run.owner else { continue };
                if run.entered && !std::mem::replace(&mut run.announced, true) {
                    links.tell(link, Message::Started(ticket));
                }
                if let Some(progress) = run.progress.take() {
                    links.tell(link, Message::Progress(ticket, progress));
                }
            }
        }
        if fx.now >= self.next_review {
            self.next_review = Time::NEVER;
            // Others' load goes to every owner, so it goes at most once a heartbeat.
            let with_load = fx.now >= self.next_load;
            if with_load {
                self.next_load = fx.now + fx.settings.heartbeat();
                fx.push(Output::CountPulls);
            }
            let owners: Vec<_> = self.owners.values().map(|owner| owner.link).collect();
            owners.into_iter().for_each(|link| self.review(link, with_load, links, fx));
        }
    }
}
