//! Where shuffled bytes and kept values are: in memory while the node's budget lasts, and then on disk.
//!
//! A node has one spill file, of equal blocks, for as long as any block is in use. It has no name,
//! so the system removes it however the process ends.

use crate::host::{Host, SpillFile};
use crate::sync::Mutex;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use tasklane_core::internals::{Fault, Payload};
use tasklane_core::{AttemptId, Stats};
use xxhash_rust::xxh3::xxh3_64;

pub(crate) const BLOCK: usize = 64 << 10;
/// What a checksum covers, and so the least that is read.
const PAGE: usize = 4 << 10;

/// A node's budget for shuffles.
#[derive(Clone)]
pub(crate) struct Budget {
    pub memory: usize,
    /// Unless the user has given one, the host chooses it at the first spill.
    pub folder: OnceLock<PathBuf>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { memory: 256 << 20, folder: OnceLock::new() }
    }
}

#[derive(Default)]
struct Disk {
    file: Option<Arc<dyn SpillFile>>,
    /// How many blocks the file has, and those that are not in use.
    blocks: u64,
    free: Vec<u64>,
}

pub(crate) struct SpillStore {
    host: Arc<dyn Host>,
    budget: Budget,
    slots: usize,
    in_memory: AtomicUsize,
    on_disk: AtomicUsize,
    disk: Mutex<Disk>,
}

/// The outputs of finished maps, and kept values.
pub(crate) type Outputs = Mutex<BTreeMap<AttemptId, Arc<SpillBuffer>>>;

impl SpillStore {
    pub fn new(host: Arc<dyn Host>, budget: Budget, slots: usize) -> Self {
        let (in_memory, on_disk, disk) = Default::default();
        Self { host, budget, slots, in_memory, on_disk, disk }
    }

    /// The memory in which one attempt may sort or merge. The slots share half of the budget for
    /// that, and spill buffers have the other half.
    pub fn work_space(&self) -> usize {
        (self.budget.memory / 2 / self.slots.max(1)).min(1 << 30)
    }

    pub fn count(&self, stats: &mut Stats) {
        (stats.shuffle_bytes, stats.spilled_bytes) =
            (self.in_memory.load(Relaxed), self.on_disk.load(Relaxed));
    }

    pub fn budget(&self) -> usize {
        self.budget.memory
    }

    fn folder(&self) -> &Path {
        self.budget.folder.get_or_init(|| self.host.default_spill_folder())
    }

    fn fault(&self, error: io::Error) -> Fault {
        Fault::Spill(format!("in {}, the node's `spill_folder`: {error}", self.folder().display()))
    }

    /// Counts bytes in as being in memory, if they fit.
    fn admits(&self, bytes: usize) -> bool {
        let fits = |used: usize| Some(used + bytes).filter(|it| *it <= self.budget.memory / 2);
        self.in_memory.fetch_update(Relaxed, Relaxed, fits).is_ok()
    }

    fn put(&self, bytes: &[u8]) -> io::Result<Block> {
        if self.admits(bytes.len()) {
            return Ok(Block::Memory(bytes.into()));
        }
        let mut disk = self.disk.lock();
        let file = match disk.file.clone() {
            Some(file) => file,
            None => disk.file.insert(self.host.spill_file(self.folder())?).clone(),
        };
        let place = disk.free.pop().unwrap_or_else(|| (disk.blocks, disk.blocks += 1).0);
        drop(disk);
        self.on_disk.fetch_add(bytes.len(), Relaxed);
        let written = file.write_at(place * BLOCK as u64, bytes);
        let block =
            Block::Disk { file, place, len: bytes.len(), checksums: checksums(bytes).collect() };
        match written {
            Ok(()) => Ok(block),
            Err(error) => Err((self.free(block), error).1),
        }
    }

    fn free(&self, block: Block) {
        match block {
            Block::Memory(bytes) => drop(self.in_memory.fetch_sub(bytes.len(), Relaxed)),
            Block::Disk { place, len, .. } => {
                let mut disk = self.disk.lock();
                disk.free.push(place);
                if disk.free.len() as u64 == disk.blocks {
                    *disk = Disk::default();
                }
                self.on_disk.fetch_sub(len, Relaxed);
            }
        }
    }
}

fn checksums(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.chunks(PAGE).map(|page| xxh3_64(page) as u32)
}

enum Block {
    Memory(Box<[u8]>),
    Disk { file: Arc<dyn SpillFile>, place: u64, len: usize, checksums: Box<[u32]> },
}

/// Bytes that are appended, sealed, and then read in any order.
pub(crate) struct SpillBuffer {
    store: Arc<SpillStore>,
    /// All its bytes, if they came as one piece and fit in memory. It then has no blocks.
    whole: Payload,
    blocks: Vec<Block>,
    tail: Vec<u8>,
    len: u64,
    spilled: bool,
}

impl SpillBuffer {
    pub fn new(store: Arc<SpillStore>) -> Self {
        let (whole, blocks, tail) = Default::default();
        Self { store, whole, blocks, tail, len: 0, spilled: false }
    }

    /// One that shares the memory of `bytes`, if the budget has room for them.
    pub fn in_memory(store: &Arc<SpillStore>, bytes: &Payload) -> Option<Self> {
        let mut buffer = store.admits(bytes.len()).then(|| Self::new(store.clone()))?;
        (buffer.whole, buffer.len) = (bytes.clone(), bytes.len() as u64);
        Some(buffer)
    }

    /// A sealed one with a copy of these bytes. This may block.
    pub fn of(store: Arc<SpillStore>, pieces: &[Payload]) -> Result<Self, Fault> {
        let mut buffer = Self::new(store);
        pieces.iter().try_for_each(|piece| buffer.append(piece))?;
        buffer.seal()
    }

    /// A range of its bytes, without a copy if it can.
    pub fn slice(&self, range: Range<u64>) -> Result<Payload, Fault> {
        if self.whole.get(range.start as usize..range.end as usize).is_some() {
            return Ok(self.whole.slice(range.start as usize..range.end as usize));
        }
        let mut bytes =
            Vec::with_capacity((range.end.min(self.len).saturating_sub(range.start)) as usize);
        self.read(range, &mut bytes).map(|()| bytes.into())
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether reading or dropping it may block.
    pub fn is_spilled(&self) -> bool {
        self.spilled
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        self.len += bytes.len() as u64;
        while let Some((filling, rest)) = bytes.split_at_checked(BLOCK - self.tail.len()) {
            self.tail.extend_from_slice(filling);
            self.store_tail()?;
            bytes = rest;
        }
        self.tail.extend_from_slice(bytes);
        Ok(())
    }

    fn store_tail(&mut self) -> Result<(), Fault> {
        let block = self.store.put(&self.tail).map_err(|error| self.store.fault(error))?;
        self.spilled |= matches!(block, Block::Disk { .. });
        self.blocks.push(block);
        self.tail.clear();
        Ok(())
    }

    pub fn seal(mut self) -> Result<Self, Fault> {
        if !self.tail.is_empty() {
            self.store_tail()?;
        }
        self.tail = Vec::new();
        Ok(self)
    }

    /// Appends a range of its bytes to `out`.
    pub fn read(&self, range: Range<u64>, out: &mut Vec<u8>) -> Result<(), Fault> {
        self.try_read(range, out).map_err(|error| self.store.fault(error))
    }

    fn try_read(&self, Range { mut start, end }: Range<u64>, out: &mut Vec<u8>) -> io::Result<()> {
        if end > self.len {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        while start < end {
            let (base, from) = (out.len(), (start % BLOCK as u64) as usize);
            let to = (from as u64 + end - start).min(BLOCK as u64) as usize;
            match &self.blocks[(start / BLOCK as u64) as usize] {
                Block::Memory(bytes) => out.extend_from_slice(&bytes[from..to]),
                Block::Disk { file, place, len, checksums: known } => {
                    let pages = from / PAGE..to.div_ceil(PAGE);
                    let first = pages.start * PAGE;
                    out.resize(base + (pages.end * PAGE).min(*len) - first, 0);
                    file.read_at(place * BLOCK as u64 + first as u64, &mut out[base..])?;
                    if !checksums(&out[base..]).eq(known[pages].iter().copied()) {
                        return Err(io::Error::other("a block does not match its checksum"));
                    }
                    out.truncate(base + to - first);
                    out.drain(base..base + from - first);
                }
            }
            start += (to - from) as u64;
        }
        Ok(())
    }
}

impl Drop for SpillBuffer {
    fn drop(&mut self) {
        self.store.in_memory.fetch_sub(self.whole.len(), Relaxed);
        self.blocks.drain(..).for_each(|block| self.store.free(block));
    }
}
