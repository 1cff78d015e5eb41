//! A spill file in memory, which faults can fill up or cut short.

use super::NodeState;
use parking_lot::Mutex;
use std::io;
use tasklane::host::SpillFile;

pub(super) struct Disk {
    node_state: NodeState,
    bytes: Mutex<Vec<u8>>,
}

impl Disk {
    pub fn new(node_state: NodeState) -> Self {
        Self { node_state, bytes: Mutex::default() }
    }

    pub fn damage(&self) {
        let mut bytes = self.bytes.lock();
        let half = bytes.len() / 2;
        bytes.truncate(half);
    }
}

impl SpillFile for Disk {
    fn write_at(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        if self.node_state.lock().harness.conditions.is_disk_full(self.node_state.node) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let (mut bytes, end) = (self.bytes.lock(), offset as usize + new.len());
        if bytes.len() < end {
            bytes.resize(end, 0);
        }
        bytes[offset as usize..end].copy_from_slice(new);
        Ok(())
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut self.bytes.lock().get(offset as usize..).unwrap_or_default(), out)
    }
}
