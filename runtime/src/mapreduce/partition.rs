//! Which partition a key belongs to.
//!
//! It follows from the key's `Hash` and not from its encoding, because equal keys may encode
//! differently, as the paths `a` and `a/` do. Two builds may hash a key differently, so each reduce
//! checks that its keys are its own: see [`check`].

use super::Partition;
use std::hash::{Hash, Hasher};
use tasklane_core::internals::Fault;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The same on every machine, whatever its byte order and word size.
struct Portable(u64);

macro_rules! integers {
    ($($method:ident($ty:ty);)*) => {$(
        #[inline]
        fn $method(&mut self, value: $ty) {
            self.write(&(value as u64).to_le_bytes());
        }
    )*};
}

impl Hasher for Portable {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    integers! {
        write_u16(u16); write_u32(u32); write_u64(u64); write_usize(usize); write_isize(isize);
    }

    fn write_u128(&mut self, value: u128) {
        self.write(&value.to_le_bytes());
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[inline]
pub(super) fn of(key: &impl Hash, partitions: u32) -> u32 {
    let mut hasher = Portable(0);
    key.hash(&mut hasher);
    (hasher.finish() % u64::from(partitions)) as u32
}

/// Fails for a key that a map has put in `partition`, where this build would not. Its other values
/// might then be in another partition.
pub(super) fn check(key: &impl Hash, partition: Partition, job: &str) -> Result<(), Fault> {
    if of(key, partition.count()) == partition.index() {
        return Ok(());
    }
    Err(Fault::Undecodable(format!(
        "a key of {job:?}: it hashes otherwise here than in the map that emitted it. Either its \
         `Hash` covers what is not encoded, or the two builds differ: then raise `VERSION`"
    )))
}
