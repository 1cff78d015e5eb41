//! Users' values as the core carries them: opaque bytes.

use bytes::Bytes;
use std::fmt;
use std::ops::{Deref, Range};

const INLINE: usize = 31;

/// Immutable bytes that are cheap to clone. Short ones live inline and cost no allocation.
#[derive(Clone)]
pub struct Payload(Repr);

#[derive(Clone)]
enum Repr {
    Inline(Inline),
    Shared(Bytes),
}

/// The bytes, and last their number. Aligned, it moves as whole words: a copy that begins at an odd
/// byte stalls the processor each time that it is read back.
#[derive(Clone)]
#[repr(align(8))]
struct Inline([u8; INLINE + 1]);

impl Payload {
    /// No bytes.
    pub const EMPTY: Self = Self(Repr::Inline(Inline([0; INLINE + 1])));

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        match &self.0 {
            Repr::Shared(bytes) if range.len() > INLINE => Self(Repr::Shared(bytes.slice(range))),
            Repr::Shared(_) | Repr::Inline(_) => Self::from(&self[range]),
        }
    }
}

impl Default for Payload {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl From<&[u8]> for Payload {
    #[inline]
    fn from(source: &[u8]) -> Self {
        if source.len() > INLINE {
            return Self(Repr::Shared(Bytes::copy_from_slice(source)));
        }
        let mut bytes = [0; INLINE + 1];
        bytes[..source.len()].copy_from_slice(source);
        bytes[INLINE] = source.len() as u8;
        Self(Repr::Inline(Inline(bytes)))
    }
}

impl From<Vec<u8>> for Payload {
    fn from(source: Vec<u8>) -> Self {
        if source.len() > INLINE { Self(Repr::Shared(source.into())) } else { source[..].into() }
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(Inline(bytes)) => &bytes[..usize::from(bytes[INLINE])],
            Repr::Shared(bytes) => bytes,
        }
    }
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Payload {}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes {:02x?}", self.len(), &self[..self.len().min(16)])
    }
}

/// A task's encoded keys, in the order given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub struct Keys(pub(crate) Payload);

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
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (len, tail) = rest.split_first_chunk()?;
            let key;
            (key, rest) = tail.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            Some(key)
        })
    }
}

impl<K: AsRef<[u8]>> FromIterator<K> for Keys {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut packed = Vec::new();
        for key in keys {
            packed.extend_from_slice(&(key.as_ref().len() as u32).to_le_bytes());
            packed.extend_from_slice(key.as_ref());
        }
        Self(packed.into())
    }
}
