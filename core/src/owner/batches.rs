//! An owner's batches, from their submission to their values.
//!
//! The first item that waits is a task too, and *leads* the others: it stands for them in the backlog,
//! and they go with it where its mapping policy says. If it leaves its place in any other way, the
//! next item takes the lead.

use super::Owner;
use super::attempts::{Sent, Service};
use super::backlog::ClassKey;
use super::task::{State, Task};
use crate::batch::{Payloads, Values, serial_of, ticket_of};
use crate::census::census;
use crate::event::{Event, Mark, Submitted};
use crate::ids::{LinkId, NodeId, TaskId, TaskKey};
use crate::io::Output;
use crate::link::Io;
use crate::payload::Payload;
use crate::policy::guarded;
use crate::task::{Kind, Options, Spread};
use crate::time::Time;
use crate::wire::{BatchHead, Ending, Message, Ticket, Violation};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// No batch is taken while this many items wait, so that unbatching them all holds up no heartbeat.
const MAX_FOLLOWERS: usize = 1 << 16;

struct Batch {
    owner: NodeId,
    serials: Range<u64>,
    kind: &'static Kind,
    options: Arc<Options>,
    payloads: Payloads,
    submitted: Time,
    drain_epoch: u32,
}

impl Batch {
    fn id(&self, serial: u64) -> TaskId {
        TaskId::new(self.owner, serial)
    }

    #[inline]
    fn place(&self, serial: u64) -> usize {
        (serial - self.serials.start) as usize
    }

    #[inline]
    fn payload(&self, serial: u64) -> &[u8] {
        self.payloads.get(self.place(serial))
    }
}

/// The items that went in one message.
struct SentBatch {
    batch: Arc<Batch>,
    link: LinkId,
    at: Time,
    /// A bit for each that has neither returned nor been unbatched.
    open: u128,
}

#[derive(Default)]
pub(super) struct Batches {
    /// Under the serials of their leaders.
    waiting: BTreeMap<u64, Arc<Batch>>,
    followers: usize,
    /// Under the serials of their first items.
    sent: BTreeMap<u64, SentBatch>,
    in_flight: usize,
    /// The items that are tasks now. The driver knows them only by their serials.
    pub unbatched: BTreeMap<u64, TaskKey>,
}

census!(Batches {
    empty: waiting followers sent in_flight unbatched;
    lasting: ;
});

impl Batches {
    /// How many items wait, and are no tasks.
    pub fn followers(&self) -> usize {
        self.followers
    }

    /// How many items are no tasks.
    pub fn len(&self) -> usize {
        self.followers + self.in_flight
    }

    #[inline]
    pub fn validate(&self) {
        let followers = self.waiting.iter().map(|(leader, it)| it.serials.end - leader - 1);
        assert_eq!(followers.sum::<u64>(), self.followers as u64, "items that wait");
        let open = self.sent.values().map(|it| it.open.count_ones() as usize);
        assert_eq!(open.sum::<usize>(), self.in_flight, "items in flight");
    }
}

impl Owner {
    /// Whether plain tasks with these options may be submitted as a batch now.
    pub fn takes_batch(&self, options: &Options) -> bool {
        let Options { mapping, failover, filter, timeout, attempt_timeout, tenant, terms, .. } =
            options;
        let is_plain =
            timeout.or(*attempt_timeout).is_none() && tenant.is_none() && terms.is_none();
        let wants_feedback =
            mapping.wants_feedback() || failover.iter().any(|it| it.wants_feedback());
        is_plain
            && mapping.takes_batches()
            && !(wants_feedback
                || filter.is_volatile()
                || self.is_congested
                || self.order.is_some())
            && self.batches.followers < MAX_FOLLOWERS
    }

    /// Returns the serials of the items.
    pub fn create_batch(
        &mut self,
        (kind, options): (&'static Kind, Arc<Options>),
        payloads: Payloads,
        io: &mut Io,
    ) -> Range<u64> {
        let serials = self.next_serial()..self.next_serial() + payloads.len() as u64;
        self.stats.submitted = serials.end - 1;
        let batch = Arc::new(Batch {
            owner: io.fx.me.id(),
            serials: serials.clone(),
            kind,
            options,
            payloads,
            submitted: io.fx.now,
            drain_epoch: self.drain_epoch,
        });
        for serial in if io.fx.recording { serials.clone() } else { 0..0 } {
            io.fx.announce(Event::Submitted(Box::new(Submitted {
                task: batch.id(serial),
                name: kind.name,
                version: kind.version,
                payload: batch.payload(serial).into(),
                options: batch.options.clone(),
                spread: Spread::One,
                parent: None,
                step: None,
                root: None,
            })));
        }
        // Only a task that waits for any of its candidates can speak for others.
        for serial in serials.clone() {
            let key = self.make_task(&batch, serial);
            self.admit(key, io);
            if let Some(&Task { state: State::Waiting(class), .. }) = self.tasks.get(key)
                && let ClassKey::Route(_) = self.backlog.class(class).key
            {
                self.appoint(key, batch);
                break;
            }
        }
        serials
    }

    /// The task is between states.
    fn make_task(&mut self, batch: &Batch, serial: u64) -> TaskKey {
        let ids @ (key, _) = (self.tasks.next_key(serial), batch.id(serial));
        let (payload, options) = (batch.payload(serial).into(), batch.options.clone());
        let mut task = Task::new(ids, batch.kind, payload, options, None, batch.submitted);
        (task.drain_epoch, task.was_batched) = (batch.drain_epoch, true);
        self.tasks.insert(task);
        self.batches.unbatched.insert(serial, key);
        key
    }

    /// Has a task lead the items after it, if there are any.
    fn appoint(&mut self, leader: TaskKey, batch: Arc<Batch>) {
        if let followers @ 1.. = (batch.serials.end - leader.serial - 1) as usize {
            self.tasks[leader].leads = true;
            self.batches.followers += followers;
            self.batches.waiting.insert(leader.serial, batch);
        }
    }

    fn dismiss(&mut self, leader: TaskKey) -> Arc<Batch> {
        self.tasks[leader].leads = false;
        let batch = self.batches.waiting.remove(&leader.serial).expect("it leads one");
        self.batches.followers -= (batch.serials.end - leader.serial - 1) as usize;
        batch
    }

    /// Has the items from this serial on wait in a class.
    fn wait_from(&mut self, serial: u64, batch: Arc<Batch>, class: usize) {
        if serial < batch.serials.end {
            let key = self.make_task(&batch, serial);
            self.set_state(key, State::Waiting(class));
            self.appoint(key, batch);
        }
    }

    /// A leader has left this class by itself.
    #[inline(never)]
    pub(super) fn pass_lead(&mut self, leader: TaskKey, class: usize) {
        let batch = self.dismiss(leader);
        self.wait_from(leader.serial + 1, batch, class);
    }

    /// How many items may go to a worker with their leader, which is one of them.
    fn sendable(&self, leader: TaskKey, class: usize, link: LinkId) -> usize {
        let (batch, candidates) =
            (&self.batches.waiting[&leader.serial], &self.backlog.class(class).candidates);
        let worker = self.workers.get(link).expect("a candidate is in view");
        let takes_many = worker.service == Service::Open
            && batch.payloads.largest() <= worker.member.introduction().max_payload
            && self.probation.is_sound((self.tasks[leader].claim().family.kind, link))
            && !self.tasks.has_deferred();
        // With a choice of nodes, a task that may be slow is worth a placement of its own.
        let has_choice = candidates.links.len() > 1 && !worker.has_earned_credit();
        if !takes_many || has_choice {
            return 1;
        }
        let share = (batch.payloads.len() * worker.member.slots()).div_ceil(candidates.slots);
        share.min(worker.room()).min((batch.serials.end - leader.serial) as usize)
    }

    /// Sends a leader, and with it as many of its followers as may go.
    pub(super) fn send_led(&mut self, leader: TaskKey, class: usize, link: LinkId, io: &mut Io) {
        let count = self.sendable(leader, class, link);
        if count < 2 {
            return self.send(leader, link, io);
        }
        let (batch, mut serial, end) =
            (self.dismiss(leader), leader.serial, leader.serial + count as u64);
        self.set_state(leader, State::Moving);
        self.tasks.remove(leader);
        self.batches.unbatched.remove(&serial);
        let priority = batch.options.priority;
        let bytes = batch.payloads.size(batch.place(serial)..batch.place(end));
        let (kind, node) = self.workers.update(link, |worker| {
            worker.launch_items(count, bytes, priority);
            (worker.number_of(batch.kind), io.fx.recording.then(|| worker.member.clone()))
        });
        if let Some(node) = node {
            io.fx.mark(Mark::BatchSent);
            let placed = |serial| Event::Placed(batch.id(serial).attempt(1), node.clone());
            (serial..end).for_each(|serial| io.fx.announce(placed(serial)));
        }
        while serial < end {
            let (items, payload) = batch.payloads.cut(batch.place(serial)..batch.place(end));
            io.links.send(
                link,
                Message::Batch(BatchHead { kind, serial, priority }),
                payload.into(),
            );
            let open = u128::MAX >> (u128::BITS as usize - items);
            let sent = SentBatch { batch: batch.clone(), link, at: io.fx.now, open };
            self.batches.sent.insert(serial, sent);
            serial += items as u64;
        }
        self.batches.in_flight += count;
        self.floor = self.floor.min(priority);
        self.wait_from(end, batch, class);
    }

    /// Takes the values of some items of the message that began with this serial.
    pub fn on_values(
        &mut self,
        (link, first): (LinkId, u64),
        payload: Payload,
        io: &mut Io,
    ) -> Result<(), Violation> {
        if !self.resolve_items((link, first), &payload, io) {
            let mut values = Values(&payload);
            for (place, value) in &mut values {
                let ticket = ticket_of(first.wrapping_add(place as u64));
                self.on_ended((link, ticket), Ending::Value, value.into(), io)?;
            }
            return values.0.is_empty().then_some(()).ok_or("garbled values");
        }
        io.fx.push(Output::Values(first, payload));
        Ok(())
    }

    /// Ends the items in their values, if all are still batched and none calls for more than that.
    fn resolve_items(&mut self, (link, first): (LinkId, u64), payload: &[u8], io: &mut Io) -> bool {
        let sent = self.batches.sent.get_mut(&first).filter(|sent| sent.link == link);
        let Some(SentBatch { batch, open, .. }) = sent.filter(|_| !self.tasks.has_deferred())
        else {
            return false;
        };
        let (mut values, mut left, mut bytes) = (Values(payload), *open, 0);
        for (place, _) in &mut values {
            if left & 1 << place == 0 {
                return false;
            }
            left ^= 1 << place;
            bytes += batch.payload(first + place as u64).len();
        }
        let Batch { kind, ref options, submitted, .. } = **batch;
        let are_decodable = || Values(payload).all(|it| (kind.check_value)(it.1, options).is_ok());
        if !values.0.is_empty()
            || (options.failover.is_some() && guarded(are_decodable) != Ok(true))
        {
            return false;
        }
        if io.fx.recording {
            let resolved = |place, value: &[u8]| {
                Event::Resolved(batch.id(first + place as u64), Ok(value.into()))
            };
            Values(payload).for_each(|(place, value)| io.fx.announce(resolved(place, value)));
        }
        let count = (std::mem::replace(open, left) ^ left).count_ones() as usize;
        if left == 0 {
            self.batches.sent.remove(&first);
        }
        if !self.probation.is_empty() {
            let pair = (std::ptr::from_ref(kind).addr(), link);
            (0..count).for_each(|_| self.probation.succeeded(pair));
        }
        self.workers.update(link, |worker| worker.complete_items(count, bytes));
        self.records.note_returned(kind, count, submitted, io.fx.now);
        self.batches.in_flight -= count;
        self.stats.succeeded += count as u64;
        self.dirty = true;
        true
    }

    /// Makes a task of the item with this ticket, if that is one and is still batched.
    #[inline]
    pub(super) fn unbatch_ticket(&mut self, ticket: Ticket) {
        serial_of(ticket).into_iter().for_each(|serial| self.unbatch_sent(serial));
    }

    fn unbatch_sent(&mut self, serial: u64) {
        let Some((&first, sent)) = self.batches.sent.range_mut(..=serial).next_back() else {
            return;
        };
        let bit = u32::try_from(serial - first).ok().and_then(|place| 1_u128.checked_shl(place));
        let Some(bit) = bit.filter(|bit| sent.open & bit != 0) else { return };
        sent.open ^= bit;
        let (batch, link, at) = (sent.batch.clone(), sent.link, sent.at);
        if sent.open == 0 {
            self.batches.sent.remove(&first);
        }
        self.batches.in_flight -= 1;
        let (key, ticket) = (self.make_task(&batch, serial), ticket_of(serial));
        let task = &mut self.tasks[key];
        task.begin_attempt();
        let sent = Sent {
            rank: task.rank(),
            number: task.number,
            bytes: task.payload.len(),
            claim: task.claim(),
            is_announced: false,
            retains_output: false,
            pass: None,
            at,
        };
        self.workers.update(link, |worker| worker.unbatch(ticket, sent));
        self.set_state(key, State::InFlight(link, ticket, Time::NEVER));
    }

    /// Unbatches all the items of the messages that `picks` is true of, given where and when they
    /// were sent.
    pub(super) fn unbatch_messages(&mut self, mut picks: impl FnMut(LinkId, Time) -> bool) {
        let picked = self.batches.sent.iter().filter(|(_, sent)| picks(sent.link, sent.at));
        for (first, open) in picked.map(|(first, sent)| (*first, sent.open)).collect::<Vec<_>>() {
            let places = (0..u128::BITS).filter(|place| open & 1 << place != 0);
            places.for_each(|place| self.unbatch_sent(first + u64::from(place)));
        }
    }

    /// Unbatches all that a worker has.
    pub(super) fn unbatch_at(&mut self, link: LinkId) {
        if self.workers.get(link).is_some_and(|worker| worker.has_items()) {
            self.unbatch_messages(|to, _| to == link);
        }
    }

    fn unbatch_followers(&mut self, leader: u64) {
        let leader = self.batches.unbatched[&leader];
        let (batch, state) = (self.dismiss(leader), self.tasks[leader].state);
        for serial in leader.serial + 1..batch.serials.end {
            let key = self.make_task(&batch, serial);
            self.set_state(key, state);
        }
    }

    pub(super) fn unbatch_waiting(&mut self) {
        while let Some((&leader, _)) = self.batches.waiting.first_key_value() {
            self.unbatch_followers(leader);
        }
    }

    pub fn unbatch_all(&mut self) {
        self.unbatch_waiting();
        self.unbatch_messages(|_, _| true);
    }

    /// The tasks of those items of one batch that have not ended, which are made if need be.
    pub fn unbatch(&mut self, serials: Range<u64>) -> Vec<TaskKey> {
        let leader = self.batches.waiting.range(..serials.end).next_back();
        if let Some((&leader, _)) = leader.filter(|(_, batch)| batch.serials.end > serials.start) {
            self.unbatch_followers(leader);
        }
        serials.clone().for_each(|serial| self.unbatch_sent(serial));
        self.batches.unbatched.range(serials).map(|(_, key)| *key).collect()
    }
}
