//! Gathers submissions into batches, and keeps who waits for each item.

use crate::state::mailbox::Mailbox;
use crate::state::shared::Like;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use tasklane_core::Time;
use tasklane_core::internals::Payloads;

/// A batch takes no more once it has this many items, or bytes.
const MAX_ITEMS: usize = 1024;
const MAX_BYTES: usize = 256 << 10;

/// A task that is in a batch.
#[derive(Clone, Copy)]
pub(super) struct Item {
    /// Its place in its mailbox's order, and what it counts for in the quota.
    pub index: usize,
    pub bytes: u32,
    reader: u32,
}

impl Item {
    #[inline]
    pub fn has_reader_of(self, other: Self) -> bool {
        self.reader == other.reader
    }
}

/// The mailbox of a run of items.
struct Reader {
    mailbox: Arc<Mailbox>,
    /// Their key among its live tasks.
    live: usize,
    left: usize,
}

pub(super) struct Batch {
    /// One is taken when it ends, or gets a waiter of its own.
    items: Vec<Option<Item>>,
    readers: Vec<Option<Reader>>,
    left: usize,
    pub submitted: Time,
}

impl Batch {
    /// [`count_out`](Self::count_out) must follow.
    #[inline]
    pub fn take(&mut self, place: usize) -> Item {
        self.items[place].take().expect("the core ends each item once")
    }

    /// This many items have been taken that have the same reader as `item`. Returns their mailbox and,
    /// if it has none left here, their key among its live tasks.
    #[inline]
    pub fn count_out(&mut self, item: Item, count: usize) -> (Arc<Mailbox>, Option<usize>) {
        self.left -= count;
        let reader = &mut self.readers[item.reader as usize];
        match reader.take_if(|it| (it.left -= count, it.left == 0).1) {
            Some(reader) => (reader.mailbox, Some(reader.live)),
            None => (reader.as_ref().expect("it has items").mailbox.clone(), None),
        }
    }
}

/// A batch that the core has yet to get.
pub(super) struct Gathering {
    like: Like,
    payloads: Payloads,
    bytes: usize,
    items: Vec<Option<Item>>,
    readers: Vec<Option<Reader>>,
}

impl Gathering {
    /// For about this many tasks of this size.
    pub fn new(like: Like, count: usize, size: usize) -> Self {
        let count = count.min(MAX_ITEMS).min(MAX_BYTES / size.max(1));
        Self {
            like,
            payloads: Payloads::with_capacity(count, size),
            bytes: 0,
            items: Vec::with_capacity(count),
            readers: Vec::new(),
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.items.len() >= MAX_ITEMS || self.bytes >= MAX_BYTES
    }

    #[inline]
    pub fn add(&mut self, mailbox: Cow<'_, Arc<Mailbox>>, index: usize, payload: &[u8]) {
        match self.readers.last_mut() {
            Some(Some(reader)) if Arc::ptr_eq(&reader.mailbox, &mailbox) => reader.left += 1,
            _ => {
                self.readers.push(Some(Reader { mailbox: mailbox.into_owned(), live: 0, left: 1 }))
            }
        }
        let (bytes, reader) = (payload.len() as u32, self.readers.len() as u32 - 1);
        self.items.push(Some(Item { index, bytes, reader }));
        self.payloads.push(payload);
        self.bytes += payload.len();
    }

    /// The mailbox and the index of each.
    pub fn into_tasks(self) -> impl Iterator<Item = (Arc<Mailbox>, usize)> {
        self.items.into_iter().flatten().filter_map(move |item| {
            Some((self.readers[item.reader as usize].as_ref()?.mailbox.clone(), item.index))
        })
    }
}

/// Under the serials of their first items.
#[derive(Default)]
pub(super) struct Batches(BTreeMap<u64, Batch>);

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Has `submit` give a batch to the core, and then `note` tell each mailbox the serials of its items.
    pub fn add(
        &mut self,
        Gathering { like, mut payloads, mut items, mut readers, .. }: Gathering,
        submitted: Time,
        submit: impl FnOnce(Like, Payloads) -> Range<u64>,
        mut note: impl FnMut(&Mailbox, Range<u64>) -> usize,
    ) {
        // A run that ended early would otherwise hold far more than it counts for in the quota.
        if items.len() < items.capacity() / 4 {
            payloads.shrink_to_fit();
            items.shrink_to_fit();
        }
        let first = submit(like, payloads).start;
        let mut next = first;
        for reader in readers.iter_mut().flatten() {
            reader.live = note(&reader.mailbox, next..next + reader.left as u64);
            next += reader.left as u64;
        }
        self.0.insert(first, Batch { left: items.len(), items, readers, submitted });
    }

    /// Lends `change` the batch of an item, with the item's place in it.
    #[inline]
    pub fn with<T>(&mut self, serial: u64, change: impl FnOnce(&mut Batch, usize) -> T) -> T {
        let found = self.0.range_mut(..=serial).next_back();
        let (&first, batch) = found.expect("every task has a waiter");
        let result = change(batch, (serial - first) as usize);
        if batch.left == 0 {
            self.0.remove(&first);
        }
        result
    }

    /// The serial of each item that is left.
    pub fn serials(&self) -> impl Iterator<Item = u64> {
        let left = |(first, batch): (&u64, &Batch)| {
            let items = (*first..).zip(&batch.items);
            items.filter_map(|(serial, item)| item.map(|_| serial)).collect::<Vec<_>>()
        };
        self.0.iter().flat_map(left)
    }

    pub fn mailboxes(&self) -> impl Iterator<Item = &Arc<Mailbox>> {
        self.0.values().flat_map(|batch| batch.readers.iter().flatten()).map(|it| &it.mailbox)
    }
}
