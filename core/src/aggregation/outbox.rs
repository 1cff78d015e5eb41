//! The buffer in which all of a node's writers to one aggregator put their records.
//!
//! It holds a bounded *weight*: an estimate of the memory that the records will take at the
//! aggregator. It stands apart from the core, so that writers can use it on their own threads.

use crate::outcome::Cause;
use crate::payload::Payload;
use crate::settings::Settings;
use crate::streams::{StreamEvent, StreamInput};
use crate::wire::{Chunk, End};
use std::collections::BTreeMap;

const CHUNK_WEIGHT: usize = 256 << 10;

/// Why records are not written.
#[derive(Clone, Debug)]
pub struct StreamEnd {
    /// The cause.
    pub cause: Cause,
    /// The sink's encoded error.
    pub error: Payload,
    /// How many records may have left the node. Those with this number or a higher one never did.
    pub sent: u64,
}

impl StreamEnd {
    /// One for which the sink is not to blame.
    pub fn new(cause: Cause, sent: u64) -> Self {
        Self { cause, error: Payload::EMPTY, sent }
    }
}

/// One node's unacknowledged records for one aggregator.
#[derive(Debug, Default)]
pub struct Outbox {
    /// The most weight that it holds, unless a single record is heavier.
    window: usize,
    attached: bool,
    open: bool,
    closing: bool,
    end: Option<StreamEnd>,
    /// The full chunks that the core has not had. The next three fields are the chunk being filled.
    full: Vec<Chunk>,
    bytes: Vec<u8>,
    count: u32,
    chunk_weight: usize,
    flush_requested: bool,
    /// How many records writers have put in, and how many of those are acknowledged.
    taken: u64,
    acked: u64,
    /// The weight of the records that the core has not freed yet.
    weight: usize,
    /// The weights of the records that wait for room, by their order of arrival.
    queue: BTreeMap<u64, usize>,
    turns: u64,
}

impl Outbox {
    /// That for one of a sink's `siblings` aggregators.
    pub fn new(settings: &Settings, siblings: usize) -> Self {
        Self { window: settings.aggregator_memory / 4 / siblings, ..Self::default() }
    }

    fn seal_chunk(&mut self) {
        if self.count > 0 {
            let count = std::mem::take(&mut self.count);
            let weight = std::mem::take(&mut self.chunk_weight) as u32;
            self.full.push(Chunk { count, weight, bytes: self.bytes[..].into() });
            self.bytes.clear();
            self.bytes.shrink_to(CHUNK_WEIGHT);
        }
    }

    /// Takes a record and gives its number, or gives `None` while it must wait. Room is reserved
    /// for the record that has waited longest, or small ones would starve a large one.
    ///
    /// # Errors
    /// If no more records are taken.
    #[inline]
    pub fn put(
        &mut self,
        record: &[u8],
        weight: usize,
        turn: Option<u64>,
    ) -> Result<Option<u64>, StreamEnd> {
        let first = self.queue.first_key_value().filter(|(first, _)| turn != Some(**first));
        let reserved = self.weight + first.map_or(0, |(_, weight)| *weight);
        if self.end.is_some() || self.closing {
            return Err(self.end.clone().unwrap_or(StreamEnd::new(Cause::Closed, 0)));
        } else if !self.open {
            return Ok(None);
        } else if reserved > 0 && reserved + weight > self.window {
            self.flush_requested = true;
            return Ok(None);
        }
        if self.chunk_weight + weight > CHUNK_WEIGHT.min(self.window / 4) {
            self.seal_chunk();
        }
        self.bytes.extend_from_slice(record);
        self.count += 1;
        self.taken += 1;
        self.chunk_weight += weight;
        self.weight += weight;
        Ok(Some(self.taken - 1))
    }

    /// Gives a turn to a record that must wait.
    pub fn join_queue(&mut self, weight: usize) -> u64 {
        self.turns += 1;
        self.queue.insert(self.turns, weight);
        self.turns
    }

    /// A record waits no more. Returns whether that has freed room for the others.
    pub fn leave_queue(&mut self, turn: u64) -> bool {
        let was_first = self.queue.keys().next() == Some(&turn);
        self.queue.remove(&turn);
        was_first
    }

    /// Asks for the records to be written without delay. Returns how many it has taken so far.
    pub fn request_flush(&mut self) -> u64 {
        self.flush_requested = true;
        self.taken
    }

    /// Whether the records below `count` are acknowledged, once that is decided.
    pub fn verdict(&self, count: u64) -> Option<Result<(), StreamEnd>> {
        // An outbox that never opened reports no success, even for zero records: an earlier one of
        // this node may have lost some.
        if self.open && self.acked >= count { Some(Ok(())) } else { self.end.clone().map(Err) }
    }

    /// Takes all that the core has yet to be given.
    pub fn take(&mut self) -> Vec<StreamInput> {
        self.seal_chunk();
        let attach = (!std::mem::replace(&mut self.attached, true)).then_some(StreamInput::Attach);
        let records = std::mem::take(&mut self.full).into_iter().map(StreamInput::Records);
        let flush = std::mem::take(&mut self.flush_requested).then_some(StreamInput::Urge);
        attach.into_iter().chain(records).chain(flush).filter(|_| self.end.is_none()).collect()
    }

    /// Applies what the core says of the stream, and returns the answer.
    pub fn apply(&mut self, event: StreamEvent) -> Vec<StreamInput> {
        match event {
            StreamEvent::Open => self.open = true,
            StreamEvent::Closing => {
                self.closing = true;
                return self.take().into_iter().chain([StreamInput::Sealed]).collect();
            }
            StreamEvent::Acked { upto, freed } => {
                self.acked = upto;
                self.weight -= freed;
            }
            StreamEvent::Ended { end, error, sent } => {
                let cause = match end {
                    End::Closed => Cause::Closed,
                    End::Sink => Cause::Task,
                    End::Failed(why) => Cause::AggregatorGone(why),
                    End::OwnerLost => Cause::AggregatorGone("its owner is out of reach".into()),
                };
                self.end(StreamEnd { cause, error, sent });
            }
        }
        Vec::new()
    }

    /// Fails every record that is not acknowledged.
    pub fn end(&mut self, end: StreamEnd) {
        self.end = Some(end);
        (self.full, self.bytes, self.count) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(window: usize) -> Outbox {
        Outbox { window, open: true, attached: true, ..Outbox::default() }
    }

    #[test]
    fn small_records_cannot_starve_a_large_one_that_waits() {
        let mut outbox = open(100);
        assert_eq!(outbox.put(b"a", 30, None).unwrap(), Some(0));
        assert_eq!(outbox.put(b"b", 90, None).unwrap(), None);
        let turn = outbox.join_queue(90);
        assert_eq!(outbox.put(b"c", 30, None).unwrap(), None);
        outbox.apply(StreamEvent::Acked { upto: 1, freed: 30 });
        assert_eq!(outbox.put(b"c", 30, None).unwrap(), None);
        assert_eq!(outbox.put(b"b", 90, Some(turn)).unwrap(), Some(1));
        assert!(outbox.leave_queue(turn));
    }

    #[test]
    fn closing_sends_the_last_records_before_the_seal_and_takes_no_more() {
        let mut outbox = open(100);
        outbox.put(b"a", 1, None).unwrap();
        let answer = outbox.apply(StreamEvent::Closing);
        assert!(matches!(answer[..], [StreamInput::Records(_), StreamInput::Sealed]));
        assert_eq!(outbox.put(b"b", 1, None).unwrap_err().cause, Cause::Closed);
        assert!(outbox.verdict(1).is_none());
    }
}
