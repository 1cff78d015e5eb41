//! A batch as a worker hands it to its slots.

use crate::batch::Payloads;
use crate::ids::{RunId, TaskId};
use crate::payload::Payload;
use crate::task::{Assignment, Ready};
use crate::time::Time;
use std::sync::Arc;

/// What a worker and its slots both know of a batch.
#[derive(Debug)]
pub(crate) struct Items {
    pub first: TaskId,
    pub kind: u32,
    pub priority: i32,
    pub max_payload: usize,
    pub payloads: Payloads,
    /// What their runs' ids are made of.
    pub arrival: u64,
    pub indices: Vec<u32>,
}

impl Items {
    #[inline]
    pub fn run(&self, place: usize) -> RunId {
        RunId { serial: self.arrival + place as u64, index: self.indices[place] }
    }

    #[inline(always)]
    pub fn assignment(&self, place: usize) -> Assignment {
        let Self { first, kind, priority, max_payload, .. } = *self;
        let attempt = TaskId::new(first.owner, first.serial + place as u64).attempt(1);
        let payload = self.payloads.get(place).into();
        Assignment { attempt, kind, priority, payload, max_payload, extras: None }
    }
}

/// The items of a batch that are cleared to start, in their order.
#[derive(Debug)]
pub struct ReadyBatch {
    items: Arc<Items>,
    next: usize,
    pub(crate) until: Time,
}

impl ReadyBatch {
    pub(crate) fn new(items: Arc<Items>, until: Time) -> Self {
        Self { items, next: 0, until }
    }

    /// The next one's, which there must be.
    pub(crate) fn first_run(&self) -> RunId {
        self.items.run(self.next)
    }

    /// Whether its assignments differ from this one only in their payloads and their tasks' serials.
    #[inline(always)]
    pub(crate) fn is_like(&self, other: &Assignment) -> bool {
        let Assignment { attempt, kind, priority, payload: _, max_payload, extras } = other;
        let items = &*self.items;
        (attempt.task.owner, attempt.number) == (items.first.owner, 1)
            && (*kind, *priority, *max_payload) == (items.kind, items.priority, items.max_payload)
            && extras.is_none()
    }

    /// As `next`, which there must be, but only what tells one item from another: its payload, its run
    /// and its task's serial.
    #[inline(always)]
    pub(crate) fn next_item(&mut self, payload: &mut Payload) -> (RunId, u64) {
        let place = self.next;
        self.next += 1;
        payload.set(self.items.payloads.get(place));
        (self.items.run(place), self.items.first.serial + place as u64)
    }

    pub(crate) fn contains(&self, run: RunId) -> bool {
        let place = run.serial.wrapping_sub(self.items.arrival);
        (self.next as u64..self.items.indices.len() as u64).contains(&place)
    }
}

impl Iterator for ReadyBatch {
    type Item = Ready;

    #[inline]
    fn next(&mut self) -> Option<Ready> {
        let place = (self.len() > 0).then_some(self.next)?;
        self.next += 1;
        let (run, assignment) = (self.items.run(place), self.items.assignment(place));
        Some(Ready { run, until: self.until, assignment })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.items.indices.len() - self.next;
        (left, Some(left))
    }
}

impl ExactSizeIterator for ReadyBatch {}
