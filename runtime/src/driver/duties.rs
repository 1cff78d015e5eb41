//! What the core has this node do, on its sockets, its slots and its users' handles.

use super::meters::Meters;
use super::sockets::Sockets;
use super::store::StoreCalls;
use super::waiters::Waiters;
use super::{events, outputs};
use crate::slots;
use crate::state::shared::{AnswerTo, Shared};
use crate::transport::Transport;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use tasklane_core::driver::options::{Aggregators, Durables, Forks, Jobs, Slots};
use tasklane_core::driver::{Attempt, ConnId, Driver, Payload, Resolution, RunId, TaskKey};
use tasklane_core::internals::{
    Event, Feed, Offer, Piece, ReadId, Segment, StreamEvent, StreamInput, Values, mix,
};
use tasklane_core::{AttemptId, JobProgress, Member, Progress, TaskId, Time};
use tokio::sync::mpsc::UnboundedSender;

pub(super) struct Duties<T: Transport> {
    pub shared: Arc<Shared>,
    /// Dropped before `waiters` says that the node has stopped, so that its address is free by then.
    pub sockets: Sockets<T>,
    pub waiters: Waiters,
    pub meters: Meters,
    pub store: StoreCalls,
    /// Those who read a kept value, under their numbers.
    pub readers: BTreeMap<u64, UnboundedSender<Piece>>,
    /// Those who wait for the answer to a question, under their numbers.
    pub askers: BTreeMap<u64, AnswerTo>,
    /// The time of the present turn.
    pub now: Time,
    /// This turn's offers, which go to the slots under one hold of their lock.
    offers: Vec<Offer>,
    took_back: bool,
    lent: usize,
    overdrawn: Vec<RunId>,
    /// A node with slots has come into view.
    has_more_slots: bool,
}

impl<T: Transport> Duties<T> {
    pub fn new(shared: Arc<Shared>, sockets: Sockets<T>) -> Self {
        let meters = Meters::new(shared.me.name(), shared.me.slots());
        let waiters = Waiters::new(shared.clone(), meters.task_seconds.clone());
        let (now, offers, took_back, lent, overdrawn, has_more_slots) = Default::default();
        Self {
            store: StoreCalls::new(shared.store.clone()),
            readers: BTreeMap::new(),
            askers: BTreeMap::new(),
            shared,
            sockets,
            waiters,
            meters,
            now,
            offers,
            took_back,
            lent,
            overdrawn,
            has_more_slots,
        }
    }

    pub fn end_turn(&mut self) {
        let has_slots = self.lent > 0 || !self.overdrawn.is_empty();
        if std::mem::take(&mut self.took_back) || !self.offers.is_empty() || has_slots {
            slots::update(&self.shared, |pool| {
                self.offers.drain(..).for_each(|offer| pool.offer(offer));
                self.overdrawn.drain(..).for_each(|run| pool.overdraw(run));
                pool.lend(std::mem::take(&mut self.lent));
            });
        }
        if std::mem::take(&mut self.has_more_slots) {
            self.waiters.wake_maps();
        }
    }
}

impl<T: Transport> Driver for Duties<T> {
    fn dial(&mut self, conn: ConnId, address: String) {
        self.sockets.dial(conn, address);
    }

    fn transmit(&mut self, conn: ConnId, bytes: Vec<u8>) {
        self.sockets.transmit(conn, bytes);
    }

    fn close(&mut self, conn: ConnId) {
        self.sockets.close(conn);
    }

    fn start(&mut self, attempt: Attempt) {
        slots::launch(&self.shared, attempt.into_ready());
    }

    fn stop(&mut self, run: RunId) {
        self.shared.attempt(run).inspect(|attempt| attempt.stop());
    }

    #[inline]
    fn resolve(&mut self, task: TaskKey, outcome: Resolution) {
        self.waiters.resolve(task, outcome, self.now);
    }

    fn resolve_items(&mut self, first: u64, values: Values<'_>) {
        self.waiters.resolve_items(first, values, self.now);
    }

    fn progress(&mut self, task: TaskKey, progress: Progress) {
        self.waiters.progress(task, progress);
    }

    fn running(&mut self, task: TaskKey, node: Option<Member>) {
        self.waiters.running(task, node);
    }

    fn split(&mut self, from: TaskKey, part: TaskKey) -> bool {
        self.waiters.split(from, part)
    }

    fn answered(&mut self, number: u64, answer: Payload) {
        if let Some(asker) = self.askers.remove(&number) {
            let _ = asker.send(Ok(answer));
        }
    }

    fn event(&mut self, event: Event) {
        if let Event::LinkUp(peer) = &event {
            self.has_more_slots |= peer.slots() > 0;
            if let Some(address) = peer.address() {
                self.sockets.linked(address);
            }
        }
        events::note(&self.shared, &self.meters, event);
    }

    #[inline]
    fn slots(&mut self) -> Option<&mut dyn Slots> {
        Some(self)
    }

    fn forks(&mut self) -> Option<&mut dyn Forks> {
        Some(self)
    }

    fn jobs(&mut self) -> Option<&mut dyn Jobs> {
        Some(self)
    }

    fn aggregators(&mut self) -> Option<&mut dyn Aggregators> {
        Some(self)
    }

    fn durables(&mut self) -> Option<&mut dyn Durables> {
        Some(&mut self.store)
    }
}

impl<T: Transport> Slots for Duties<T> {
    #[inline]
    fn offer(&mut self, offer: Offer) {
        self.offers.push(offer);
    }

    fn take_back(&mut self, run: RunId) -> bool {
        self.took_back = true;
        let pool = &mut self.shared.slots.lock().pool;
        self.offers.drain(..).for_each(|offer| pool.offer(offer));
        pool.take_back(run)
    }

    fn lend(&mut self, slots: usize) {
        self.lent += slots;
    }

    fn overdraw(&mut self, run: RunId) {
        self.overdrawn.push(run);
    }

    fn pulls_while_starting(&mut self) -> Option<u64> {
        self.shared.slots.lock().pool.pulls_while_starting()
    }

    fn polls_while_asleep(&mut self) -> Option<u64> {
        let slots = self.shared.slots.lock();
        let (pulls, attempts): (_, Vec<_>) =
            (slots.pool.pulls_while_full()?, slots.pulled.values().cloned().collect());
        drop(slots);
        let polls: Option<u64> = attempts.iter().map(|it| it.polls_while_asleep()).sum();
        Some(mix(pulls).wrapping_add(polls?))
    }

    fn saved(&mut self, run: RunId) {
        self.shared.attempt(run).inspect(|attempt| attempt.confirm_saved());
    }
}

impl<T: Transport> Jobs for Duties<T> {
    fn read(&mut self, id: ReadId, chunk: Segment) -> Poll<Option<Payload>> {
        outputs::read(&self.shared, id, chunk)
    }

    fn fetched(&mut self, run: RunId, number: u64, bytes: Option<Payload>) {
        self.shared.attempt(run).inspect(|attempt| attempt.deliver_chunk(number, bytes));
    }

    fn piece(&mut self, reader: u64, piece: Piece) {
        let is_last = matches!(piece, Piece::End(_));
        self.readers.get(&reader).map(|sender| sender.send(piece));
        if is_last {
            self.readers.remove(&reader);
        }
    }

    fn copy(&mut self, output: AttemptId, pieces: Vec<Payload>) -> Poll<bool> {
        outputs::copy(&self.shared, output, pieces);
        Poll::Pending
    }

    fn discard(&mut self, output: AttemptId) {
        outputs::discard(&self.shared, output);
    }

    fn job_progress(&mut self, job: TaskKey, progress: Box<JobProgress>) {
        self.waiters.job_progress(job, progress);
    }
}

impl<T: Transport> Aggregators for Duties<T> {
    fn serving(&mut self, task: TaskKey, id: TaskId) {
        self.waiters.serving(task, id);
    }

    fn feed(&mut self, run: RunId, feed: Feed) {
        self.shared.attempt(run).inspect(|attempt| attempt.feed(feed));
    }

    fn stream(&mut self, aggregator: TaskId, event: StreamEvent) -> Vec<StreamInput> {
        let mut buffers = self.shared.producer_buffers.lock();
        let buffer = match event {
            StreamEvent::Ended { .. } => buffers.remove(&aggregator),
            _ => buffers.get(&aggregator).cloned(),
        };
        drop(buffers);
        buffer.map(|buffer| buffer.apply(event)).unwrap_or_default()
    }
}
