//! A task's keys, each with the description of its shape that its reader will check.
//!
//! Only a key's own bytes decide where it lives, so the two are kept apart, and policies are shown
//! the bytes alone.

use crate::payload::Payload;
use crate::rng::stable_hash;
use std::cell::RefCell;
use std::ops::Range;

/// Set in a key's length if a shape follows the key. Otherwise it has the shape of the one before.
const NEW_SHAPE: u32 = 1 << 31;

/// A task's encoded keys, in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub struct Keys(pub(crate) Payload);

/// One encoded key.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    /// The key itself.
    pub bytes: &'a [u8],
    /// What the codec said of its shape. It is empty for a key that the codec did not write.
    pub shape: &'a [u8],
}

impl Keys {
    /// No keys.
    pub const NONE: Self = Self(Payload::EMPTY);

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes that the keys take up in an attempt.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Each key's bytes.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.with_shapes().map(|key| key.bytes)
    }

    /// Each key, with its shape.
    #[doc(hidden)]
    pub fn with_shapes(&self) -> impl Iterator<Item = Key<'_>> + Clone {
        fn take<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], bool)> {
            let (header, tail) = rest.split_first_chunk()?;
            let header = u32::from_le_bytes(*header);
            let (bytes, tail) = tail.split_at_checked((header & !NEW_SHAPE) as usize)?;
            *rest = tail;
            Some((bytes, header & NEW_SHAPE != 0))
        }
        let (mut rest, mut shape) = (&self.0[..], &[][..]);
        std::iter::from_fn(move || {
            let (bytes, has_new_shape) = take(&mut rest)?;
            if has_new_shape {
                shape = take(&mut rest)?.0;
            }
            Some(Key { bytes, shape })
        })
    }

    /// A hash of the keys, in which their order does not count.
    #[doc(hidden)]
    pub fn digest(&self) -> u64 {
        self.iter().map(stable_hash).fold(0, u64::wrapping_add)
    }

    pub(crate) fn of<'a>(keys: impl IntoIterator<Item = Key<'a>>) -> Self {
        let mut builder = KeysBuilder::default();
        keys.into_iter().for_each(|key| builder.push(key));
        builder.finish()
    }

    /// Runs a policy that is shown the bytes of these keys, and may ask [`shape_of`] about them.
    pub(crate) fn show<T>(&self, ask: impl FnOnce() -> T) -> T {
        let mut shapes: Vec<(usize, Payload)> = Vec::new();
        for Key { bytes, shape } in self.with_shapes() {
            if shapes.last().is_none_or(|(_, last)| **last != *shape) {
                shapes.push((bytes.as_ptr().addr(), shape.into()));
            }
        }
        let Range { start, end } = self.0.as_ptr_range();
        let outer = SHOWN.replace(Shown { addresses: start.addr()..end.addr() + 1, shapes });
        let answer = ask();
        SHOWN.set(outer);
        answer
    }
}

impl<K: AsRef<[u8]>> FromIterator<K> for Keys {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut builder = KeysBuilder::default();
        keys.into_iter().for_each(|key| builder.push(Key { bytes: key.as_ref(), shape: &[] }));
        builder.finish()
    }
}

/// Packs [`Keys`].
#[derive(Debug, Default)]
pub struct KeysBuilder {
    packed: Vec<u8>,
    /// Where the latest shape lies.
    shape: Range<usize>,
}

impl KeysBuilder {
    /// Adds a key.
    pub fn push(&mut self, Key { bytes, shape }: Key<'_>) {
        let is_new = self.packed[self.shape.clone()] != *shape;
        let header = bytes.len() as u32 | if is_new { NEW_SHAPE } else { 0 };
        self.packed.extend_from_slice(&header.to_le_bytes());
        self.packed.extend_from_slice(bytes);
        if is_new {
            self.packed.extend_from_slice(&(shape.len() as u32).to_le_bytes());
            self.shape = self.packed.len()..self.packed.len() + shape.len();
            self.packed.extend_from_slice(shape);
        }
    }

    /// The bytes that the keys so far take up.
    pub fn size(&self) -> usize {
        self.packed.len()
    }

    /// The keys.
    pub fn finish(self) -> Keys {
        Keys(self.packed.into())
    }
}

/// The keys that a mapping policy on this thread is being asked about.
#[derive(Default)]
struct Shown {
    addresses: Range<usize>,
    /// Each shape, under the address of the first of the keys in a row that have it.
    shapes: Vec<(usize, Payload)>,
}

thread_local!(static SHOWN: RefCell<Shown> = RefCell::default());

/// The shape of a key that a mapping policy has been shown, or nothing for any other bytes.
///
/// A locator is a function of a key's bytes, so the shape cannot be passed to it. The key is
/// recognised by its address instead.
pub fn shape_of(key: &[u8]) -> Payload {
    let address = key.as_ptr().addr();
    SHOWN.with_borrow(|Shown { addresses, shapes }| {
        let earlier = &shapes[..shapes.partition_point(|(first, _)| *first <= address)];
        let found = earlier.last().filter(|_| addresses.contains(&address));
        found.map(|(_, shape)| shape.clone()).unwrap_or_default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&[u8], &[u8]); 4] = [(b"a", b"x"), (b"", b"x"), (b"bc", b"yy"), (b"", b"x")];

    fn keys() -> Keys {
        Keys::of(KEYS.map(|(bytes, shape)| Key { bytes, shape }))
    }

    #[test]
    fn keys_keep_their_shapes_and_share_them_with_their_neighbours() {
        let keys = keys();
        assert!(keys.with_shapes().map(|key| (key.bytes, key.shape)).eq(KEYS));
        assert_eq!(keys.size(), 4 * 4 + 3 + 3 * 4 + 4);
    }

    #[test]
    fn a_shown_key_has_its_shape_and_a_copy_has_none() {
        let keys = keys();
        keys.show(|| {
            assert!(keys.iter().map(|key| shape_of(key).to_vec()).eq(KEYS.map(|key| key.1)));
            assert!(shape_of(b"a").is_empty());
        });
        assert!(keys.iter().all(|key| shape_of(key).is_empty()));
    }
}
