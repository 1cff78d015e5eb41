//! A worker's batches, which go past the queue policy to the ready list while nothing waits there.

use super::Worker;
use super::run::{Run, State};
use crate::batch::{
    MAX_ITEM, MAX_SENT_BYTES, Payloads, Values, put_value, serial_of, size_of_value, ticket_of,
};
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, RunId, TaskId};
use crate::io::{Output, Report};
use crate::link::Links;
use crate::outcome::Exit;
use crate::payload::Payload;
use crate::policy::{Waiting, guarded};
use crate::ready_batch::{Items, ReadyBatch};
use crate::time::Time;
use crate::wire::{Attempt, BatchHead, Message, Ticket, Violation};
use std::collections::VecDeque;
use std::sync::Arc;

/// With batches, this many attempts beyond the slots' own may be on the ready list.
const MAX_OFFERED: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Offered,
    Entered,
    /// It has run through a tick. At the next, its owner is to hear that it has started.
    Lingering,
    /// It has returned, or has been unbatched.
    Gone,
}

struct Batch {
    items: Arc<Items>,
    name: &'static str,
    link: LinkId,
    since: Time,
    stages: Vec<Stage>,
    /// How many are not gone.
    open: usize,
    /// Those that have yet to be sent.
    values: Vec<u8>,
}

impl Batch {
    fn waiting(&self, place: usize) -> Waiting {
        let Items { first, priority, .. } = *self.items;
        Waiting {
            run: self.items.run(place),
            attempt: TaskId::new(first.owner, first.serial + place as u64).attempt(1),
            name: self.name,
            priority,
            depth: 0,
            since: self.since,
            deadline: Time::NEVER,
            age: 0,
            key: None,
            tenant: None,
        }
    }

    /// What an item counts for in `worker_memory` until it starts.
    #[inline]
    fn queued_bytes(&self, place: usize) -> usize {
        if self.link == LinkId::LOCAL { 0 } else { self.items.payloads.get(place).len() }
    }
}

#[derive(Default)]
pub(super) struct Batches {
    /// In the order of arrival.
    all: VecDeque<Batch>,
    /// How many items are not gone.
    open: usize,
    /// Some batch has values to send, or has no item left.
    has_news: bool,
    /// Where the batch of the last report was, which is most likely that of the next.
    recent: usize,
}

crate::census::census!(Batches {
    empty: all open;
    lasting: has_news recent;
});

impl Batches {
    /// How many attempts are items.
    #[inline]
    pub fn len(&self) -> usize {
        self.open
    }

    /// How many of those have begun.
    pub fn count_entered(&self) -> usize {
        let stages = self.all.iter().flat_map(|batch| &batch.stages);
        stages.filter(|stage| matches!(stage, Stage::Entered | Stage::Lingering)).count()
    }

    /// The places of an item's batch here, and of the item in that.
    #[inline]
    fn find(&self, id: RunId) -> Option<(usize, usize)> {
        let within = |at: usize| {
            let batch = self.all.get(at)?;
            let place = usize::try_from(id.serial.checked_sub(batch.items.arrival)?).ok()?;
            Some((at, place, *batch.stages.get(place)?))
        };
        let search = || self.all.partition_point(|batch| batch.items.arrival <= id.serial);
        let (at, place, stage) =
            within(self.recent).or_else(|| within(search().checked_sub(1)?))?;
        (stage != Stage::Gone).then_some((at, place))
    }

    /// As the queue policy would have seen it.
    pub fn waiting(&self, id: RunId) -> Option<Waiting> {
        self.find(id).map(|(at, place)| self.all[at].waiting(place))
    }
}

impl Worker {
    pub fn on_batch(
        &mut self,
        link: LinkId,
        BatchHead { kind, serial, priority }: BatchHead,
        payload: &[u8],
        links: &mut Links,
        fx: &mut Effects,
    ) -> Result<(), Violation> {
        let payloads = Payloads::parse(payload).ok_or("a garbled batch")?;
        let (name, count) = (self.name_of(kind, fx)?, payloads.len());
        let end = serial.checked_add(count as u64).filter(|end| serial_of(*end).is_none());
        let tickets = ticket_of(serial)..ticket_of(end.ok_or("a batch with impossible serials")?);
        let abandoned = self.abandoned;
        let Some(owner) = self.owner(link).filter(|_| !abandoned) else { return Ok(()) };
        if !owner.could_use_all(tickets.clone()) {
            return Err("a batch with tickets that are in use");
        }
        let (first, max_payload) =
            (TaskId::new(owner.member.id(), serial), owner.member.introduction().max_payload);
        let (arrival, indices) = (self.serial + 1, self.indices.take_many(count));
        let items = Items { first, kind, priority, max_payload, payloads, arrival, indices };
        let (stages, values) = (vec![Stage::Offered; count], Vec::new());
        let batch = Batch {
            items: Arc::new(items),
            name,
            link,
            since: fx.now,
            stages,
            open: count,
            values,
        };
        if self.may_offer(&batch, links, fx) {
            self.offer_batch(batch, links, fx);
            return Ok(());
        }
        batch.items.indices.iter().for_each(|index| self.indices.give_back(*index as usize));
        (0..).zip(tickets).try_for_each(|(place, ticket)| {
            let (serial, time_left, layout) = (serial + place as u64, None, None);
            let attempt = Attempt { ticket, kind, serial, number: 1, priority, time_left, layout };
            self.accept(link, attempt, batch.items.payloads.get(place).into(), links, fx)
        })
    }

    /// Whether the queue would put all of a batch at the end of the ready list, and do no more.
    fn may_offer(&mut self, batch: &Batch, links: &mut Links, fx: &mut Effects) -> bool {
        let may_pass = guarded(|| self.policy.takes_batches() && self.policy.can_look_ahead());
        if may_pass != Ok(true) || !self.parents.is_empty() || self.taking_back > 0 {
            return false;
        }
        let room = (fx.me.slots() + MAX_OFFERED).saturating_sub(batch.open);
        self.offer_queued(room, links, fx);
        let last = self.offered.back().map(|id| super::waiting(&self.runs, &self.batches, *id));
        let overtakes = || last.is_some_and(|last| self.policy.overtakes(&batch.waiting(0), &last));
        self.queued == 0
            && self.claims <= room
            && self.lapsed.is_empty()
            && super::queue::lease(batch.link, links, fx) > fx.now
            && !self.is_backed_up(batch.link, batch.items.priority, links)
            && (guarded(overtakes) == Ok(false) || fx.planted(Bug::BatchNotReordered))
    }

    fn offer_batch(&mut self, batch: Batch, links: &Links, fx: &mut Effects) {
        let (items, count) = (batch.items.clone(), batch.open);
        if fx.recording {
            let queued = |place| Event::Queued(batch.waiting(place).attempt, items.priority, 0);
            (0..count).for_each(|place| fx.announce(queued(place)));
        }
        let owner = self.owner(batch.link).expect("it has just sent this");
        owner.batches.insert(ticket_of(items.first.serial), (items.arrival, count));
        owner.items += count;
        if batch.link != LinkId::LOCAL {
            self.intake.queued += items.payloads.size(0..count);
        }
        self.offered.extend((0..count).map(|place| items.run(place)));
        self.serial += count as u64;
        self.claims += count;
        self.batches.open += count;
        let until = super::queue::lease(batch.link, links, fx);
        self.batches.all.push_back(batch);
        fx.push(Output::OfferBatch(ReadyBatch::new(items, until)));
        self.next_review = self.next_review.min(fx.now + fx.settings.heartbeat());
        self.tick_soon(fx);
    }

    /// Takes the report that an item has begun, or has returned a small value. Returns false for any
    /// other.
    #[inline]
    pub fn on_item_report(&mut self, id: RunId, report: &Report, fx: &Effects) -> bool {
        let Some((at, place)) = self.batches.find(id) else { return false };
        let batch = &mut self.batches.all[at];
        let (enters, value) = match (report, batch.stages[place]) {
            (Report::Entered, Stage::Offered) => (true, None),
            (Report::Ran(Exit::Value(value)), Stage::Offered) => (true, Some(&**value)),
            (Report::Exited(Exit::Value(value)), Stage::Entered | Stage::Lingering) => {
                (false, Some(&**value))
            }
            _ => return false,
        };
        if value.is_some_and(|value| value.len() > MAX_ITEM.min(batch.items.max_payload)) {
            return false;
        }
        if enters {
            batch.stages[place] = Stage::Entered;
            self.intake.queued -= batch.queued_bytes(place);
            self.started += 1;
            self.running += 1;
        }
        if let Some(value) = value {
            if batch.values.is_empty() {
                batch.values.reserve(MAX_SENT_BYTES.min(batch.open * size_of_value(value)));
            }
            put_value(place, value, &mut batch.values);
            batch.stages[place] = Stage::Gone;
            batch.open -= 1;
            (self.batches.open, self.batches.has_news) = (self.batches.open - 1, true);
            self.running -= 1;
            self.claims -= 1;
            self.indices.give_back(id.index());
        }
        if enters {
            self.forget_offer(id);
        }
        if value.is_none() || !self.offered.is_empty() {
            self.tick_soon(fx);
        }
        self.batches.recent = at;
        true
    }

    /// Sends the values that items have returned. This comes before all else in a turn, so that no
    /// goodbye overtakes them.
    #[inline]
    pub fn send_values(&mut self, links: &mut Links) {
        if !std::mem::take(&mut self.batches.has_news) {
            return;
        }
        let mut all = std::mem::take(&mut self.batches.all);
        all.retain_mut(|batch| {
            if batch.open == 0 || !batch.values.is_empty() {
                self.send_values_of(batch, links);
            }
            batch.open > 0
        });
        self.batches.all = all;
    }

    fn send_values_of(&mut self, batch: &mut Batch, links: &mut Links) {
        let (values, first) = (std::mem::take(&mut batch.values), batch.items.first.serial);
        let Some(owner) = self.owner(batch.link) else { return };
        let (mut unsent, mut unread) = (&values[..], Values(&values));
        while let Some((_, value)) = unread.next() {
            owner.meter.count(value.len());
            owner.items -= 1;
            let read = unsent.len() - unread.0.len();
            if read >= MAX_SENT_BYTES || unread.0.is_empty() {
                links.send(batch.link, Message::Values(first), unsent[..read].into());
                unsent = unread.0;
            }
        }
        if batch.open == 0 {
            owner.batches.remove(&ticket_of(first));
        }
        self.touch(batch.link);
    }

    /// Makes an ordinary attempt of this one, if it is an item.
    #[inline]
    pub fn unbatch(&mut self, id: RunId, fx: &mut Effects) {
        if let Some((at, place)) = self.batches.find(id) {
            self.unbatch_at(at, place, fx);
        }
    }

    /// The same, for the attempt that has this ticket.
    pub(super) fn unbatch_ticket(&mut self, link: LinkId, ticket: Ticket, fx: &mut Effects) {
        let Some(owner) = self.owner(link) else { return };
        if let Some((&first, &(arrival, count))) = owner.batches.range(..=ticket).next_back()
            && ticket - first < count as u64
        {
            self.unbatch(RunId::new(0, arrival + (ticket - first)), fx);
        }
    }

    /// The same, for all the items of one owner, or else of every owner.
    pub fn unbatch_all(&mut self, of: Option<LinkId>, fx: &mut Effects) {
        for at in 0..self.batches.all.len() {
            let batch = &self.batches.all[at];
            if batch.open > 0 && of.is_none_or(|link| link == batch.link) {
                (0..batch.stages.len()).for_each(|place| self.unbatch_at(at, place, fx));
            }
        }
    }

    /// An item that goes on running becomes an attempt, whose start its owner is told.
    pub(super) fn tick_batches(&mut self, fx: &mut Effects) {
        for at in 0..if self.running > 0 { self.batches.all.len() } else { 0 } {
            for place in 0..self.batches.all[at].stages.len() {
                match &mut self.batches.all[at].stages[place] {
                    Stage::Offered | Stage::Gone => {}
                    Stage::Lingering => self.unbatch_at(at, place, fx),
                    stage @ Stage::Entered => {
                        *stage = Stage::Lingering;
                        self.tick_soon(fx);
                    }
                }
            }
        }
    }

    fn unbatch_at(&mut self, at: usize, place: usize, fx: &mut Effects) {
        let batch = &mut self.batches.all[at];
        let has_entered = match std::mem::replace(&mut batch.stages[place], Stage::Gone) {
            Stage::Gone => return,
            Stage::Offered => false,
            Stage::Entered | Stage::Lingering => true,
        };
        fx.mark(if has_entered { Mark::RunningItemUnbatched } else { Mark::WaitingItemUnbatched });
        batch.open -= 1;
        self.batches.open -= 1;
        self.batches.has_news |= batch.open == 0;
        let (waiting, link) = (batch.waiting(place), batch.link);
        let (id, ticket) = (waiting.run, ticket_of(waiting.attempt.task.serial));
        let mut run = Run::new(waiting, batch.items.assignment(place), (link, ticket), fx.now);
        if has_entered {
            (run.state, run.entered, run.assignment.payload) =
                (State::Running, true, Payload::EMPTY);
            self.untold.push(id);
            self.tick_soon(fx);
        } else {
            (run.state, run.queued_bytes) = (State::Offered, batch.queued_bytes(place));
        }
        self.runs.insert(id.index(), run);
        let owner = self.owner(link).expect("its items are unbatched before its link goes");
        owner.tickets.insert(ticket, id);
        owner.items -= 1;
    }
}
