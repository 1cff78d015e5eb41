//! Batches: runs of small plain tasks that differ only in their payloads.
//!
//! A batch is only a cheaper way to write its *items* down. While they wait, are sent, start and
//! return a small value, they share one record and one message. An item to which anything else
//! happens is first *unbatched*: it becomes the ordinary task or attempt that it stood for. The owner
//! and the worker each do that by themselves, since an item's ticket follows from its serial.

use crate::wire::Ticket;
use std::ops::Range;

/// The most bytes of an item's payload, and of its value.
pub const MAX_ITEM: usize = 2 << 10;
/// The most items in one message. It ends with the item that takes it past the bytes.
pub(crate) const MAX_SENT_ITEMS: usize = u128::BITS as usize;
pub(crate) const MAX_SENT_BYTES: usize = 16 << 10;

/// An item's ticket is its task's serial with this bit set.
const BATCHED: Ticket = 1 << 63;
const LENGTH: usize = size_of::<u16>();

pub(crate) fn ticket_of(serial: u64) -> Ticket {
    serial | BATCHED
}

/// The serial of the task, if this is an item's ticket.
#[inline]
pub(crate) fn serial_of(ticket: Ticket) -> Option<u64> {
    ticket.checked_sub(BATCHED)
}

#[inline]
fn put(item: &[u8], out: &mut Vec<u8>) {
    assert!(item.len() <= MAX_ITEM, "an item of {} bytes", item.len());
    out.extend_from_slice(&(item.len() as u16).to_le_bytes());
    out.extend_from_slice(item);
}

#[inline]
fn take(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_le_bytes(*len).into()).filter(|it| it.0.len() <= MAX_ITEM)
}

/// The encoded tasks of a batch, each after its length, as they are sent.
#[derive(Debug, Default)]
pub struct Payloads {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    largest: usize,
}

impl Payloads {
    /// With room for this many items of this size.
    pub fn with_capacity(items: usize, size: usize) -> Self {
        let (bytes, ends) =
            (Vec::with_capacity(items * (LENGTH + size)), Vec::with_capacity(items));
        Self { bytes, ends, largest: 0 }
    }

    /// Unless these are not the bytes of one message.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let (mut rest, mut ends, mut largest) = (bytes, Vec::with_capacity(MAX_SENT_ITEMS), 0);
        while !rest.is_empty() && ends.len() < MAX_SENT_ITEMS {
            let item;
            (item, rest) = take(rest)?;
            ends.push(bytes.len() - rest.len());
            largest = largest.max(item.len());
        }
        (rest.is_empty() && !ends.is_empty()).then(|| Self { bytes: bytes.to_vec(), ends, largest })
    }

    /// Adds an item.
    ///
    /// # Panics
    /// If it has more than [`MAX_ITEM`] bytes.
    #[inline]
    pub fn push(&mut self, payload: &[u8]) {
        put(payload, &mut self.bytes);
        self.ends.push(self.bytes.len());
        self.largest = self.largest.max(payload.len());
    }

    /// Gives back the room that was not needed.
    pub fn shrink_to_fit(&mut self) {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    /// How many items there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub(crate) fn largest(&self) -> usize {
        self.largest
    }

    #[inline]
    fn start(&self, place: usize) -> usize {
        place.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    #[inline]
    pub(crate) fn get(&self, place: usize) -> &[u8] {
        &self.bytes[self.start(place) + LENGTH..self.ends[place]]
    }

    /// The bytes of the payloads at these places.
    pub(crate) fn size(&self, places: Range<usize>) -> usize {
        self.start(places.end) - self.start(places.start) - LENGTH * places.len()
    }

    /// As many of these items as go in one message: their number, and its payload.
    pub(crate) fn cut(&self, places: Range<usize>) -> (usize, &[u8]) {
        let (start, ends) = (self.start(places.start), &self.ends[places]);
        let ends = &ends[..ends.len().min(MAX_SENT_ITEMS)];
        let count = ends.len().min(1 + ends.partition_point(|end| end - start < MAX_SENT_BYTES));
        (count, &self.bytes[start..ends[count - 1]])
    }
}

/// Adds the value of the item at this place in its message.
#[inline]
pub(crate) fn put_value(place: usize, value: &[u8], out: &mut Vec<u8>) {
    out.push(place as u8);
    put(value, out);
}

/// How many bytes that adds.
pub(crate) fn size_of_value(value: &[u8]) -> usize {
    1 + LENGTH + value.len()
}

/// The values of some items, each with how far its serial is past the first of their message.
#[derive(Clone, Debug)]
pub struct Values<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for Values<'a> {
    type Item = (usize, &'a [u8]);

    /// It ends early, with bytes left, at one that is garbled.
    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (&place, rest) = self.0.split_first()?;
        let value;
        (value, self.0) = take(rest).filter(|_| usize::from(place) < MAX_SENT_ITEMS)?;
        Some((place.into(), value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_of_any_size_come_through_messages_of_bounded_size_in_their_order() {
        for sizes in [[0, 1, 20], [0, 700, MAX_ITEM]] {
            let items: Vec<_> = (0..300).map(|nth| vec![nth as u8; sizes[nth % 3]]).collect();
            let (mut payloads, mut arrived) = (Payloads::default(), Vec::new());
            items.iter().for_each(|item| payloads.push(item));
            assert_eq!(payloads.size(1..3), sizes[1] + sizes[2]);
            while arrived.len() < items.len() {
                let (count, bytes) = payloads.cut(arrived.len()..items.len());
                assert!(bytes.len() <= MAX_SENT_BYTES + LENGTH + MAX_ITEM);
                let parsed = Payloads::parse(bytes).unwrap();
                assert_eq!((parsed.len(), parsed.largest()), (count, sizes[2]));
                arrived.extend((0..count).map(|place| parsed.get(place).to_vec()));
            }
            assert_eq!(arrived, items);
        }
    }

    #[test]
    fn a_message_with_no_item_a_cut_one_or_too_many_is_refused() {
        let too_large = [&[1, 8][..], &[0; MAX_ITEM + 1]].concat();
        for bytes in [&[][..], &[1], &[2, 0, 9], &[0; 2 * MAX_SENT_ITEMS + 2], &too_large] {
            assert!(Payloads::parse(bytes).is_none(), "{bytes:?}");
        }
    }

    #[test]
    fn values_end_at_the_first_that_is_garbled() {
        let mut bytes = Vec::new();
        [3, 0, MAX_SENT_ITEMS].into_iter().for_each(|place| put_value(place, b"v", &mut bytes));
        let mut values = Values(&bytes);
        assert!(values.by_ref().eq([(3, &b"v"[..]), (0, b"v")]));
        assert_eq!(values.0.len(), 4);
        assert_eq!(size_of_value(b"v"), 4);
    }
}
