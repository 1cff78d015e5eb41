//! Records in sorted runs, and the merge that reads several runs as one.

use crate::codec::encoding::Decoder;
use crate::codec::record::{HEADER, ends};
use crate::state::spill::{BLOCK, SpillBuffer};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use tasklane_core::internals::Fault;

/// Reads one run.
pub(super) struct Cursor<'a> {
    /// The part of the run that has not been read into `buffer` yet.
    unread: Option<(&'a SpillBuffer, Range<u64>)>,
    buffer: Vec<u8>,
    record: Range<usize>,
    key_len: usize,
}

impl<'a> Cursor<'a> {
    pub fn on_spill_buffer(spill: &'a SpillBuffer, run: Range<u64>) -> Self {
        Self { unread: Some((spill, run)), ..Self::on_bytes(Vec::new()) }
    }

    pub fn on_bytes(buffer: Vec<u8>) -> Self {
        Self { unread: None, buffer, record: 0..0, key_len: 0 }
    }

    /// Has the buffer hold `len` bytes from the record's start, and returns false if there are fewer.
    #[inline]
    fn fill(&mut self, len: usize) -> Result<bool, Fault> {
        while self.buffer.len() - self.record.start < len {
            let Some((spill, unread)) = self.unread.as_mut().filter(|(_, it)| !it.is_empty())
            else {
                return Ok(false);
            };
            self.buffer.drain(..self.record.start);
            self.record = 0..self.record.len();
            let end = (unread.start + 1).next_multiple_of(BLOCK as u64).min(unread.end);
            spill.read(std::mem::replace(&mut unread.start, end)..end, &mut self.buffer)?;
        }
        Ok(true)
    }

    fn require(&mut self, len: usize) -> Result<(), Fault> {
        let cut = || Fault::Undecodable("a run of records: it is cut short".into());
        self.fill(len)?.then_some(()).ok_or_else(cut)
    }

    /// Moves to the next record, if there is one, and reads its key. Only the cursor whose turn it
    /// is holds a value, so many runs of large values need little memory.
    fn advance(&mut self) -> Result<bool, Fault> {
        if self.unread.is_some() && self.record.len() > BLOCK {
            (self.buffer, self.record) = (self.buffer[self.record.end..].to_vec(), 0..0);
        }
        self.record.start = self.record.end;
        if !self.fill(1)? {
            return Ok(false);
        }
        self.require(HEADER)?;
        let (key_end, end) = ends(&self.buffer[self.record.start..]).expect("the header is there");
        (self.record.end, self.key_len) = (self.record.start + end, key_end - HEADER);
        self.require(key_end).map(|()| true)
    }

    pub fn record(&self) -> &[u8] {
        &self.buffer[self.record.clone()]
    }

    fn key(&self) -> &[u8] {
        &self.buffer[self.record.start + HEADER..][..self.key_len]
    }

    pub fn value(&self) -> &[u8] {
        &self.record()[HEADER + self.key_len..]
    }
}

/// Gives the keys of several runs in order, and each key's records.
pub(super) struct Merge<'a, K> {
    cursors: Vec<Cursor<'a>>,
    /// The cursors that are at a record, but for the one in `current`.
    heap: BinaryHeap<Reverse<(K, usize)>>,
    /// The cursor that is at a record of the present key, and whether that has been given out.
    current: Option<(usize, bool)>,
    key_bytes: Vec<u8>,
    decoder: Decoder,
}

impl<'a, K: Ord + Serialize + DeserializeOwned> Merge<'a, K> {
    pub fn new(cursors: impl Iterator<Item = Cursor<'a>>, decoder: Decoder) -> Result<Self, Fault> {
        let (cursors, heap) = (cursors.collect(), BinaryHeap::new());
        let mut merge = Self { cursors, heap, current: None, key_bytes: Vec::new(), decoder };
        for place in 0..merge.cursors.len() {
            if merge.cursors[place].advance()? {
                merge.enter(place)?;
            }
        }
        Ok(merge)
    }

    fn enter(&mut self, place: usize) -> Result<(), Fault> {
        let key = self.decoder.decode("a key", self.cursors[place].key());
        self.heap.push(Reverse((key.map_err(Fault::Undecodable)?, place)));
        Ok(())
    }

    /// The next key. All records of the one before must have been taken.
    pub fn next_key(&mut self) -> Option<K> {
        let Reverse((key, place)) = self.heap.pop()?;
        self.current = Some((place, false));
        self.cursors[place].key().clone_into(&mut self.key_bytes);
        Some(key)
    }

    /// A cursor at the next record of the present key.
    pub fn next_record(&mut self, key: &K) -> Result<Option<&Cursor<'a>>, Fault> {
        let Some((mut place, given)) = self.current.take() else { return Ok(None) };
        if given {
            let goes_on = self.cursors[place].advance()?;
            // Within a run, a key's further records need no decoding and no turn in the heap.
            if !goes_on || self.cursors[place].key() != self.key_bytes {
                if goes_on {
                    self.enter(place)?;
                }
                let Some(next) = self.heap.peek_mut().filter(|next| next.0.0 == *key) else {
                    return Ok(None);
                };
                place = std::collections::binary_heap::PeekMut::pop(next).0.1;
            }
        }
        self.current = Some((place, true));
        let cursor = &mut self.cursors[place];
        cursor.require(cursor.record.len())?;
        Ok(Some(cursor))
    }
}
