//! Which records an aggregator has counted.

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};

/// Names a record among all those of one aggregator. A record that is written twice keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RecordId {
    pub(super) stream: u32,
    pub(super) sequence: u64,
}

impl RecordId {
    /// The stream that it came on. Each node that writes has one.
    pub fn stream(self) -> u32 {
        self.stream
    }

    /// Its place in that stream, from 0.
    pub fn sequence(self) -> u64 {
        self.sequence
    }
}

/// All records below `64 * full`, and a bit for each after those.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Done {
    full: u64,
    words: VecDeque<u64>,
}

/// The records that are done. It goes into each checkpoint, beside the summary that counts them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<u32, Done>);

impl Ledger {
    /// Its size, in words of 64 records.
    pub(super) fn words(&self) -> usize {
        self.0.values().map(|done| done.words.len()).sum()
    }

    pub(super) fn open(&mut self, stream: u32) {
        self.0.entry(stream).or_default();
    }

    pub(super) fn has(&self, RecordId { stream, sequence }: RecordId) -> bool {
        let Some(done) = self.0.get(&stream) else { return false };
        let word =
            (sequence / 64).checked_sub(done.full).map(|place| done.words.get(place as usize));
        word.is_none_or(|word| word.is_some_and(|word| word >> (sequence % 64) & 1 == 1))
    }

    /// A stream that has been forgotten will not send the record again.
    pub(super) fn add(&mut self, RecordId { stream, sequence }: RecordId) {
        let Some(done) = self.0.get_mut(&stream) else { return };
        let Some(place) = (sequence / 64).checked_sub(done.full).map(|it| it as usize) else {
            return;
        };
        if done.words.len() <= place {
            done.words.resize(place + 1, 0);
        }
        done.words[place] |= 1 << (sequence % 64);
        while done.words.front() == Some(&u64::MAX) {
            done.words.pop_front();
            done.full += 1;
        }
    }

    pub(super) fn forget_all_but(&mut self, live: &[u32], below: u32) {
        self.0.retain(|stream, _| *stream >= below || live.binary_search(stream).is_ok());
    }

    /// For each stream, the first record that is not done.
    pub(super) fn watermarks(&self) -> Vec<(u32, u64)> {
        let mark = |it: &Done| {
            it.full.saturating_mul(64)
                | u64::from(it.words.front().map_or(0, |word| word.trailing_ones() % 64))
        };
        self.0.iter().map(|(stream, done)| (*stream, mark(done))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(stream: u32, sequence: u64) -> RecordId {
        RecordId { stream, sequence }
    }

    #[test]
    fn the_watermark_stops_at_the_first_gap_and_full_words_are_dropped() {
        let mut ledger = Ledger::default();
        ledger.open(0);
        (0..200).filter(|it| *it != 70).for_each(|it| ledger.add(id(0, it)));
        assert_eq!((ledger.watermarks(), ledger.words()), (vec![(0, 70)], 3));
        assert_eq!([3, 70, 71, 200].map(|it| ledger.has(id(0, it))), [true, false, true, false]);
        ledger.add(id(0, 70));
        assert_eq!((ledger.watermarks(), ledger.words()), (vec![(0, 200)], 1));
    }

    #[test]
    fn only_ended_streams_are_forgotten() {
        let mut ledger = Ledger::default();
        (0..4).for_each(|stream| ledger.open(stream));
        ledger.forget_all_but(&[1], 3);
        ledger.add(id(0, 0));
        assert_eq!(ledger.watermarks(), [(1, 0), (3, 0)]);
    }
}
