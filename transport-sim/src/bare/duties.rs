//! What a core has its simulated node do.

use super::Outside;
use super::caller::Named;
use super::machine::Machine;
use crate::Who;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use tasklane_core::driver::options::{Aggregators, Durables, Forks, Jobs, Slots};
use tasklane_core::driver::{Attempt, ConnId, Core, Driver, Payload, Resolution, RunId, TaskKey};
use tasklane_core::internals::durable::{CallId, Reply, RequestId};
use tasklane_core::internals::{Event, Feed, Joined, Offer, Piece, ReadId, Segment, Survey};
use tasklane_core::internals::{StreamEvent, StreamInput, Values};
use tasklane_core::store::Op;
use tasklane_core::{AttemptId, DurableError, JobProgress, Member, TaskId};

pub(super) struct Duties<'a, 'b>(pub &'a mut Machine, pub &'a mut Outside<'b>);

impl Driver for Duties<'_, '_> {
    fn dial(&mut self, conn: ConnId, address: String) {
        let Self(machine, out) = self;
        let Ok(Who::Node(to)) = address.try_into() else { unreachable!("addresses are names") };
        machine.ends.insert(conn, out.net.dial(machine.boot, conn, to, &mut out.time));
    }

    fn transmit(&mut self, conn: ConnId, bytes: Vec<u8>) {
        let Self(machine, out) = self;
        out.harness.counts.writes += 1;
        out.harness.counts.bytes += bytes.len() as u64;
        if let Some(end) = machine.ends.get(&conn) {
            out.net.transmit(*end, bytes, &out.harness.conditions, &mut out.time);
        }
    }

    fn close(&mut self, conn: ConnId) {
        if let Some(end) = self.0.ends.remove(&conn) {
            self.1.net.close(end, true, &mut self.1.time);
        }
    }

    fn start(&mut self, attempt: Attempt) {
        self.0.start(attempt.into_ready(), self.1);
    }

    fn stop(&mut self, run: RunId) {
        self.0.stop(run, self.1);
    }

    fn resolve(&mut self, task: TaskKey, outcome: Resolution) {
        self.0.resolve(Named::Key(task), outcome, self.1);
    }

    fn resolve_items(&mut self, first: u64, values: Values<'_>) {
        for (place, value) in values {
            self.0.resolve(Named::Item(first + place as u64), Resolution::of(value), self.1);
        }
    }

    fn split(&mut self, from: TaskKey, part: TaskKey) -> bool {
        self.0.caller.split(from, part);
        true
    }

    fn event(&mut self, event: Event) {
        self.0.record(event, self.1);
    }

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
        Some(self)
    }
}

impl Durables for Duties<'_, '_> {
    fn call(&mut self, call: CallId, ops: Arc<[Op]>) {
        self.0.call_store(call, ops, self.1);
    }

    /// Its answers may come even so, as from a driver that had them already.
    fn abandon(&mut self, _: CallId) {}

    fn reply(&mut self, request: RequestId, reply: Result<Reply, DurableError>) {
        self.0.hear_reply(request, reply, self.1);
    }
}

impl Slots for Duties<'_, '_> {
    fn offer(&mut self, offer: Offer) {
        self.0.slots.pool.offer(offer);
    }

    /// A runner on another thread may be quicker.
    fn take_back(&mut self, run: RunId) -> bool {
        if self.1.time.rng.below(4) == 0 {
            self.0.pull(self.1);
        }
        self.0.slots.pool.take_back(run)
    }

    fn lend(&mut self, slots: usize) {
        self.0.slots.pool.lend(slots);
    }

    fn overdraw(&mut self, run: RunId) {
        self.0.slots.pool.overdraw(run);
    }

    fn pulls_while_starting(&mut self) -> Option<u64> {
        self.0.slots.pool.pulls_while_starting()
    }

    /// Work that is not blocking is a sleep.
    fn polls_while_asleep(&mut self) -> Option<u64> {
        let slots = &self.0.slots;
        slots.pool.pulls_while_full().filter(|_| slots.bodies.values().all(|it| it.is_asleep()))
    }

    fn saved(&mut self, run: RunId) {
        self.0.saved(run, self.1);
    }
}

impl Forks for Duties<'_, '_> {
    fn survey(&mut self, run: RunId, thief: Option<&Member>, age: Duration) -> Survey {
        let now = self.0.now;
        self.0.tree(run).map_or(Survey::Empty, |tree| tree.forks.survey(now, age, thief))
    }

    fn give(&mut self, run: RunId, thief: Option<&Member>, count: usize, core: &mut Core) {
        for _ in 0..count {
            let Some(serial) = self.0.tree(run).and_then(|it| it.forks.steal(thief)) else {
                return;
            };
            self.0.promote((run, serial), thief, core);
        }
    }

    fn joined(&mut self, task: TaskKey, joined: Joined, core: &mut Core) {
        self.0.joined(task, joined, core);
    }
}

impl Jobs for Duties<'_, '_> {
    fn read(&mut self, _: ReadId, chunk: Segment) -> Poll<Option<Payload>> {
        Poll::Ready(self.0.outputs.read(chunk))
    }

    fn fetched(&mut self, run: RunId, number: u64, bytes: Option<Payload>) {
        self.0.fetched(run, number, bytes, self.1);
    }

    fn piece(&mut self, reader: u64, piece: Piece) {
        self.0.hear_piece(reader, piece, self.1);
    }

    fn copy(&mut self, output: AttemptId, pieces: Vec<Payload>) -> Poll<bool> {
        let is_held = !self.0.cannot_spill(self.1);
        if is_held {
            self.0
                .outputs
                .hold(output, pieces.iter().map(|it| &it[..]).collect::<Vec<_>>().concat());
        }
        Poll::Ready(is_held)
    }

    fn discard(&mut self, output: AttemptId) {
        self.0.outputs.discard(output);
    }

    fn job_progress(&mut self, _: TaskKey, _: Box<JobProgress>) {}
}

impl Aggregators for Duties<'_, '_> {
    fn serving(&mut self, task: TaskKey, id: TaskId) {
        self.0.start_producers(task, id, self.1);
    }

    fn feed(&mut self, run: RunId, feed: Feed) {
        self.0.feed(run, feed, self.1);
    }

    fn stream(&mut self, aggregator: TaskId, event: StreamEvent) -> Vec<StreamInput> {
        self.0.hear(aggregator, event, self.1)
    }
}
