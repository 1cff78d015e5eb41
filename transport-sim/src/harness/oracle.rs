//! The `ack-is-written` check: what became of each record that a plan's producers sent.

use super::Harness;
use crate::Promise;
use std::collections::BTreeMap;
use tasklane::TaskId;

#[derive(Clone, Copy, Default)]
struct Record {
    book: u64,
    accepted: bool,
    acked: bool,
    refused: bool,
}

#[derive(Default)]
struct Book {
    /// How often its partitions have moved.
    moves: u32,
    records: Vec<u64>,
    /// How often its summary counts each record, once it is closed.
    counted: Option<BTreeMap<u64, u32>>,
    task: Option<TaskId>,
}

/// A book for each aggregator. Records are numbered across all of them.
#[derive(Default)]
pub(crate) struct Oracle {
    books: BTreeMap<u64, Book>,
    records: BTreeMap<u64, Record>,
}

pub(crate) fn partition(key: u8, moves: u32, partitions: u8) -> u32 {
    (u32::from(key) + moves) % u32::from(partitions.max(1))
}

impl Oracle {
    fn book(&mut self, book: u64) -> &mut Book {
        self.books.entry(book).or_default()
    }

    pub fn open(&mut self) -> u64 {
        let book = self.books.len() as u64;
        self.book(book);
        book
    }

    pub fn issue(&mut self, book: u64) -> u64 {
        let number = self.records.len() as u64;
        self.issue_as(book, number);
        number
    }

    pub(super) fn issue_as(&mut self, book: u64, number: u64) {
        self.records.insert(number, Record { book, ..Record::default() });
        self.book(book).records.push(number);
    }

    pub fn moves(&self, book: u64) -> u32 {
        self.books[&book].moves
    }

    pub fn partition(&self, book: u64, key: u8, partitions: u8) -> u32 {
        partition(key, self.moves(book), partitions)
    }

    pub fn move_partitions(&mut self, book: u64) {
        self.book(book).moves += 1;
    }

    fn problem(&self, number: u64) -> Option<&'static str> {
        let Record { book, accepted, acked, refused } = self.records[&number];
        let counted =
            self.books[&book].counted.as_ref().map(|it| it.get(&number).copied().unwrap_or(0));
        Some(match counted {
            _ if acked && !accepted => {
                "was acknowledged, and is in no batch that the sink accepted"
            }
            _ if refused && accepted => "was written, though its producer was told that it was not",
            Some(0) if acked => "was acknowledged, and the summary does not count it",
            Some(1) if !accepted => "is counted, and is in no batch that the sink accepted",
            Some(2..) => "is counted more than once",
            _ => return None,
        })
    }
}

impl Harness {
    fn enter(&mut self, number: u64, change: impl FnOnce(&mut Record, &mut Book)) {
        let record =
            self.oracle.records.get_mut(&number).expect("it was issued before it was sent");
        let book = self.oracle.books.entry(record.book).or_default();
        change(record, book);
        let task = book.task;
        if let Some(problem) = self.oracle.problem(number) {
            self.violate(Promise::AckIsWritten, format!("record {number} {problem}"), task);
        }
    }

    pub(super) fn note_accepted(&mut self, task: TaskId, numbers: Vec<u64>) {
        for number in numbers {
            self.enter(number, |record, book| (record.accepted, book.task) = (true, Some(task)));
        }
    }

    pub(super) fn note_acked(&mut self, number: u64) {
        self.history.acks += 1;
        self.enter(number, |record, _| record.acked = true);
    }

    pub(super) fn note_refused(&mut self, number: u64) {
        self.enter(number, |record, _| record.refused = true);
    }

    pub(super) fn note_summary(&mut self, book: u64, summary: &[u64]) {
        let book = self.oracle.book(book);
        let counted = book.counted.get_or_insert_default();
        summary.iter().for_each(|number| *counted.entry(*number).or_default() += 1);
        book.records.clone().into_iter().for_each(|number| self.enter(number, |_, _| {}));
    }
}
