//! What an aggregator's body does next: which batch to write, which shard to close, when to commit.
//!
//! It is apart from [`Core`](crate::node::Core), and generic, because records are decoded by the body.

use super::routes::Routes;
use super::{Ledger, RecordId};
use crate::io::Report;
use crate::outcome::Fault;
use crate::streams::Feed;
use crate::time::Time;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// After this many "moved" in a row, which take about a minute, the attempt fails.
const MAX_MOVES: u32 = 70;
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// The wait between commits for each word of the ledger. A commit copies all of that, and it grows
/// with the partitions, as do the batches: a commit after each would take quadratic time.
const COMMIT_PACE: Duration = Duration::from_micros(1);

/// How an aggregator makes batches, and keeps shards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Batching {
    /// The most records in a batch.
    pub size: usize,
    /// How long a record waits for a fuller one.
    pub age: Duration,
    /// How many partitions are written or closed at once.
    pub concurrency: usize,
    /// How many shards stay open.
    pub max_open: usize,
    /// How long one stays open unused.
    pub idle: Duration,
}

impl Default for Batching {
    fn default() -> Self {
        let (age, idle) = (Duration::from_millis(5), Duration::from_secs(30));
        Self { size: 1000, age, concurrency: 16, max_open: 256, idle }
    }
}

/// A record as the body has decoded it.
#[derive(Debug)]
pub struct Decoded<R> {
    /// Where the sink says that it belongs.
    pub partition: u32,
    /// A well-mixed hash of its key.
    pub key: u64,
    /// The record.
    pub record: R,
}

/// One buffered record.
#[derive(Debug)]
pub struct Entry<R> {
    /// Its id.
    pub id: RecordId,
    /// The record.
    pub record: R,
    key: u64,
    weight: u32,
    arrived: Time,
}

/// Something for the body to do. It says when it has, and goes on asking meanwhile.
#[derive(Debug)]
pub enum BatchAction<R> {
    /// Write these, opening the partition's shard if need be. Then call
    /// [`written`](Batcher::written) or [`moved`](Batcher::moved).
    Write(u32, Vec<Entry<R>>),
    /// Call [`relocate`](Batcher::relocate) for this partition.
    Relocate(u32),
    /// Close the partition's shard. Then call [`closed`](Batcher::closed).
    Close(u32),
    /// Save the [`ledger`](Batcher::ledger) and the summary as they are now, as one checkpoint. When
    /// the owner has it, call [`committed`](Batcher::committed).
    Commit,
    /// Give this to the core.
    Report(Report),
    /// Return the summary.
    Finish,
    /// Exit as stopped.
    HandOver,
}

struct Buffer<R> {
    records: VecDeque<Entry<R>>,
    /// It is being written or closed.
    busy: bool,
    /// When its shard was last used, if that is open.
    used: Option<Time>,
    /// How often its oldest records have been moved in a row, and when they may be tried again.
    moves: u32,
    not_before: Time,
    /// The sink has named another partition for one of its keys.
    is_stale: bool,
    /// Its entry in `due` (true) or in `young`.
    listed: Option<(bool, Time)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Serve,
    Finish,
    HandOver,
}

/// Buffers records by partition, with one batch in flight for each.
pub struct Batcher<R> {
    limits: Batching,
    buffers: BTreeMap<u32, Buffer<R>>,
    routes: Routes,
    /// The buffers that are not busy: those to write from a time on, those that wait for more since
    /// a time, and those whose shards are open since a time.
    due: BTreeSet<(Time, u32)>,
    young: BTreeSet<(Time, u32)>,
    unused: BTreeSet<(Time, u32)>,
    /// Records that had arrived by then wait no longer.
    flushed: Option<Time>,
    busy: usize,
    open: usize,
    goal: Goal,
    ledger: Ledger,
    uncommitted: bool,
    commit_not_before: Time,
    /// The watermarks of the checkpoint that is on its way, and of the one that has arrived.
    committing: Option<Vec<(u32, u64)>>,
    committed: Option<Vec<(u32, u64)>>,
    freed: usize,
}

impl<R> Batcher<R> {
    /// One that goes on from a checkpoint's ledger, or from an empty one.
    pub fn new(limits: Batching, ledger: Ledger) -> Self {
        let (buffers, due, young, unused) = Default::default();
        let Batching { size, concurrency, max_open, .. } = limits;
        let max_open = max_open.max(1);
        Self {
            limits: Batching {
                size: size.max(1),
                concurrency: concurrency.clamp(1, max_open),
                max_open,
                ..limits
            },
            buffers,
            routes: Routes::default(),
            due,
            young,
            unused,
            flushed: None,
            busy: 0,
            open: 0,
            goal: Goal::Serve,
            committed: Some(ledger.watermarks()),
            ledger,
            uncommitted: false,
            commit_not_before: Time::ZERO,
            committing: None,
            freed: 0,
        }
    }

    /// The records that are done.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Takes what the core has given. `decode` takes the next record off the front of a chunk's
    /// bytes.
    ///
    /// # Errors
    /// Those of `decode`.
    pub fn feed<E>(
        &mut self,
        now: Time,
        feed: Feed,
        mut decode: impl FnMut(&mut &[u8]) -> Result<Decoded<R>, E>,
    ) -> Result<(), E> {
        match feed {
            Feed::Flush => self.flushed = Some(now),
            Feed::Roster(live, below) => self.ledger.forget_all_but(&live, below),
            Feed::Finish => self.goal = Goal::Finish,
            Feed::HandOver if self.goal == Goal::Serve => self.goal = Goal::HandOver,
            Feed::HandOver => {}
            Feed::Records { stream, first, chunk } => {
                self.ledger.open(stream);
                let (mut bytes, mut weight) =
                    (&chunk.bytes[..], chunk.weight / chunk.count + chunk.weight % chunk.count);
                for sequence in first..first + u64::from(chunk.count) {
                    let Decoded { partition, key, record } = decode(&mut bytes)?;
                    let id = RecordId { stream, sequence };
                    match self.ledger.has(id) {
                        true => self.freed += weight as usize,
                        false => {
                            self.push(partition, Entry { id, record, key, weight, arrived: now })
                        }
                    }
                    weight = chunk.weight / chunk.count;
                }
            }
        }
        Ok(())
    }

    fn buffer(&mut self, partition: u32) -> &mut Buffer<R> {
        self.buffers.entry(partition).or_insert_with(|| Buffer {
            records: VecDeque::new(),
            busy: false,
            used: None,
            moves: 0,
            not_before: Time::ZERO,
            is_stale: false,
            listed: None,
        })
    }

    #[inline]
    fn push(&mut self, named: u32, entry: Entry<R>) {
        let partition = self.routes.add(entry.key, named);
        let Buffer { records, is_stale, .. } = self.buffer(partition);
        *is_stale |= partition != named;
        records.push_back(entry);
        let len = records.len();
        if len == 1 || len == self.limits.size {
            self.change(partition, |_| {});
        }
    }

    /// Changes a buffer, and keeps the lists in step.
    fn change<T>(&mut self, partition: u32, change: impl FnOnce(&mut Buffer<R>) -> T) -> T {
        self.buffer(partition);
        let buffer = self.buffers.get_mut(&partition).expect("made above");
        if let Some((is_due, since)) = buffer.listed.take() {
            (if is_due { &mut self.due } else { &mut self.young }).remove(&(since, partition));
        }
        buffer.used.inspect(|used| _ = self.unused.remove(&(*used, partition)));
        (self.busy, self.open) =
            (self.busy - usize::from(buffer.busy), self.open - usize::from(buffer.used.is_some()));
        let result = change(buffer);
        (self.busy, self.open) =
            (self.busy + usize::from(buffer.busy), self.open + usize::from(buffer.used.is_some()));
        if buffer.busy {
            return result;
        }
        self.unused.extend(buffer.used.map(|used| (used, partition)));
        match buffer.records.front() {
            Some(oldest) => {
                let is_due = buffer.moves > 0 || buffer.records.len() >= self.limits.size;
                let since = oldest.arrived.max(buffer.not_before);
                (if is_due { &mut self.due } else { &mut self.young }).insert((since, partition));
                buffer.listed = Some((is_due, since));
            }
            None if buffer.used.is_none() => drop(self.buffers.remove(&partition)),
            // A buffer that once grew large would otherwise keep its memory.
            None => buffer.records.shrink_to(16),
        }
        result
    }

    /// When the next batch is to be written, and of which partition.
    fn next_write(&self) -> Option<(Time, u32)> {
        let waits = |since: Time| self.goal == Goal::Serve && self.flushed < Some(since);
        let young = self
            .young
            .first()
            .map(|&(since, it)| (if waits(since) { since + self.limits.age } else { since }, it));
        [self.due.first().copied(), young]
            .into_iter()
            .flatten()
            .min()
            .filter(|_| self.goal != Goal::HandOver)
    }

    fn next_commit(&self) -> Time {
        let is_wanted = self.uncommitted && self.committing.is_none();
        if is_wanted { self.commit_not_before } else { Time::NEVER }
    }

    /// When [`next`](Self::next) has something, if nothing else happens.
    pub fn next_deadline(&self) -> Time {
        let close = self.unused.first().map(|(used, _)| *used + self.limits.idle);
        let next = [self.next_write().map(|(at, _)| at), close].into_iter().flatten().min();
        let next = next.filter(|_| self.busy < self.limits.concurrency);
        next.unwrap_or(Time::NEVER).min(self.next_commit())
    }

    /// The next action.
    pub fn next(&mut self, now: Time) -> Option<BatchAction<R>> {
        if let Some(marks) = self.committed.take() {
            return Some(BatchAction::Report(Report::Committed(marks)));
        } else if self.freed > 0 {
            return Some(BatchAction::Report(Report::Freed(std::mem::take(&mut self.freed))));
        } else if self.next_commit() <= now {
            self.uncommitted = false;
            self.commit_not_before = now + COMMIT_PACE * self.ledger.words() as u32;
            self.committing = Some(self.ledger.watermarks());
            return Some(BatchAction::Commit);
        } else if self.busy >= self.limits.concurrency {
            return None;
        }
        let write = self.next_write();
        let is_ending = self.goal != Goal::Serve && write.is_none();
        let write = write.filter(|(at, _)| *at <= now).map(|(_, partition)| partition);
        if let Some(partition) = write.filter(|it| self.buffers[it].is_stale) {
            return Some(BatchAction::Relocate(partition));
        }
        let needs_room = write.is_some_and(|it| self.buffers[&it].used.is_none())
            && self.open >= self.limits.max_open;
        let is_spent =
            |(used, _): &&(Time, u32)| needs_room || is_ending || *used + self.limits.idle <= now;
        if let Some(&(_, partition)) = self.unused.first().filter(is_spent) {
            self.change(partition, |buffer| (buffer.busy, buffer.used) = (true, None));
            return Some(BatchAction::Close(partition));
        }
        if let Some(partition) = write {
            let size = self.limits.size;
            return Some(BatchAction::Write(
                partition,
                self.change(partition, |buffer| {
                    (buffer.busy, buffer.used) = (true, Some(now));
                    buffer.records.drain(..size.min(buffer.records.len())).collect()
                }),
            ));
        }
        let is_over = is_ending && self.busy == 0 && self.committing.is_none() && !self.uncommitted;
        is_over.then(|| {
            if self.goal == Goal::Finish { BatchAction::Finish } else { BatchAction::HandOver }
        })
    }

    /// The sink has accepted a batch, and the summary counts it.
    pub fn written(&mut self, now: Time, partition: u32, batch: &[Entry<R>]) {
        for entry in batch {
            self.ledger.add(entry.id);
            self.freed += entry.weight as usize;
        }
        self.routes.remove(batch.iter().map(|entry| entry.key));
        self.uncommitted = true;
        self.change(partition, |it| (it.busy, it.used, it.moves) = (false, Some(now), 0));
    }

    /// The sink has said that a partition has moved, and its shard has been closed. The batch and
    /// the partition's buffer go where `locate` now says, ahead of what is there.
    ///
    /// # Errors
    /// If that has gone on for too long.
    pub fn moved(
        &mut self,
        now: Time,
        partition: u32,
        batch: Vec<Entry<R>>,
        locate: impl FnMut(&R) -> u32,
    ) -> Result<(), Fault> {
        let (rest, moves) = self.change(partition, |it| {
            (it.busy, it.used, it.is_stale) = (false, None, false);
            (std::mem::take(&mut it.records), std::mem::take(&mut it.moves) + 1)
        });
        if moves >= MAX_MOVES {
            return Err(Fault::KeptMoving(partition));
        }
        let wait =
            (Duration::from_micros(500) * (2u32.pow(moves.min(12)) - 2)).min(LONGEST_BACKOFF);
        for target in self.redistribute(batch.into_iter().chain(rest).collect(), locate) {
            self.change(target, |it| (it.moves, it.not_before) = (it.moves.max(moves), now + wait));
        }
        Ok(())
    }

    /// The records in a partition's buffer go where `locate` now says.
    pub fn relocate(&mut self, partition: u32, locate: impl FnMut(&R) -> u32) {
        let records = self.change(partition, |it| {
            it.is_stale = false;
            std::mem::take(&mut it.records)
        });
        self.redistribute(records.into(), locate);
    }

    /// Puts all the unwritten records of some keys ahead of what waits in their partitions, and
    /// returns those partitions.
    fn redistribute(
        &mut self,
        entries: Vec<Entry<R>>,
        mut locate: impl FnMut(&R) -> u32,
    ) -> Vec<u32> {
        self.routes.remove(entries.iter().map(|entry| entry.key));
        let mut targets = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            targets
                .entry(self.routes.add(entry.key, locate(&entry.record)))
                .or_default()
                .push(entry);
        }
        let partitions = targets.keys().copied().collect();
        for (target, entries) in targets {
            self.change(target, |buffer| {
                entries.into_iter().rev().for_each(|entry| buffer.records.push_front(entry));
            });
        }
        partitions
    }

    /// A shard has been closed.
    pub fn closed(&mut self, partition: u32) {
        self.change(partition, |buffer| buffer.busy = false);
    }

    /// The owner has the checkpoint.
    pub fn committed(&mut self) {
        self.committed = self.committing.take();
    }
}

#[test]
fn a_large_ledger_is_committed_less_often_but_before_the_end() {
    const RECORDS: u32 = 64_000;
    let mut batcher = Batcher::new(Batching::default(), Ledger::default());
    let chunk = crate::wire::Chunk {
        count: RECORDS,
        weight: RECORDS,
        bytes: crate::payload::Payload::EMPTY,
    };
    let (mut now, mut partitions, mut commits) = (Time::ZERO, (0..1000).cycle(), 0);
    for feed in [Feed::Records { stream: 0, first: 0, chunk }, Feed::Finish] {
        batcher
            .feed(now, feed, |_| {
                partitions
                    .next()
                    .map(|it| Decoded { partition: it, key: it.into(), record: () })
                    .ok_or(())
            })
            .unwrap();
    }
    let mut saved = Vec::new();
    loop {
        match batcher.next(now) {
            Some(BatchAction::Write(partition, batch)) => batcher.written(now, partition, &batch),
            Some(BatchAction::Close(partition)) => batcher.closed(partition),
            Some(BatchAction::Commit) => {
                (commits, saved) = (commits + 1, batcher.ledger().watermarks());
                batcher.committed();
            }
            Some(BatchAction::Report(_) | BatchAction::Relocate(_)) => {}
            Some(BatchAction::Finish | BatchAction::HandOver) => break,
            None if now == Time::ZERO => now = batcher.next_deadline(),
            None => panic!("it waits twice"),
        }
    }
    assert_eq!((commits, saved), (2, vec![(0, u64::from(RECORDS))]));
}

#[test]
fn a_keys_records_are_written_in_order_when_its_partition_changes() {
    for is_refused in [false, true] {
        let mut batcher =
            Batcher::new(Batching { size: 1, ..Batching::default() }, Ledger::default());
        let send = |batcher: &mut Batcher<u64>, record: u64, partition| {
            let chunk =
                crate::wire::Chunk { count: 1, weight: 1, bytes: crate::payload::Payload::EMPTY };
            let decode = |_: &mut &[u8]| Ok::<_, ()>(Decoded { partition, key: 7, record });
            batcher
                .feed(Time::ZERO, Feed::Records { stream: 0, first: record, chunk }, decode)
                .unwrap();
        };
        let next_write = |batcher: &mut Batcher<u64>| loop {
            match batcher.next(Time::ZERO)? {
                BatchAction::Write(partition, batch) => return Some((partition, batch)),
                BatchAction::Relocate(partition) => batcher.relocate(partition, |_| 1),
                _ => {}
            }
        };
        send(&mut batcher, 0, 0);
        let (_, older) = next_write(&mut batcher).unwrap();
        send(&mut batcher, 1, 1);
        assert!(next_write(&mut batcher).is_none(), "the newer record waits for the older");
        match is_refused {
            true => batcher.moved(Time::ZERO, 0, older, |_| 1).unwrap(),
            false => batcher.written(Time::ZERO, 0, &older),
        }
        let mut written = Vec::new();
        while let Some((partition, batch)) = next_write(&mut batcher) {
            written.push((partition, batch[0].record));
            batcher.written(Time::ZERO, partition, &batch);
        }
        assert_eq!(written, [(1, 0), (1, 1)][usize::from(!is_refused)..]);
    }
}
