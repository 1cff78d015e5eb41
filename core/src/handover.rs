//! Lists that one thread fills under a lock, and another reads and gives back.

use std::mem::MaybeUninit;

/// How many places are claimed at once, and how long a list is when that begins.
const STRIDE: usize = 64;
const SHORT: usize = 8;

/// As `push`, but the value is made in its place rather than moved there.
///
/// The list's memory was last in the reader's cache, and letting go of a lock waits for every write.
/// So a long list has its next places written all at once, and their cache misses overlap.
#[inline(always)]
pub(crate) fn append<T>(list: &mut Vec<T>, value: impl FnOnce() -> T) {
    if list.len() % STRIDE == SHORT {
        claim(list);
    }
    list.extend(std::iter::once_with(value));
}

#[inline(never)]
fn claim<T>(list: &mut Vec<T>) {
    list.reserve(STRIDE);
    list.spare_capacity_mut()[..STRIDE].fill_with(MaybeUninit::zeroed);
}
