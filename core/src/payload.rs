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
