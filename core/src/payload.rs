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

impl Inline {
    /// `source` must fit.
    #[inline(always)]
    fn set(&mut self, source: &[u8]) {
        let (low, high) = match source.split_first_chunk() {
            Some((low, rest)) => (u128::from_le_bytes(*low), padded(rest)),
            None => (padded(source), 0),
        };
        self.0[..16].copy_from_slice(&low.to_le_bytes());
        self.0[16..].copy_from_slice(&(high | (source.len() as u128) << 120).to_le_bytes());
    }
}

impl Payload {
    /// No bytes.
    pub const EMPTY: Self = Self(Repr::Inline(Inline([0; INLINE + 1])));

    /// As assigning `source.into()`, but short bytes are written in place.
    #[doc(hidden)]
    #[inline(always)]
    pub fn set(&mut self, source: &[u8]) {
        match &mut self.0 {
            Repr::Inline(inline) if source.len() <= INLINE => inline.set(source),
            Repr::Inline(_) | Repr::Shared(_) => *self = source.into(),
        }
    }

    /// A part of it, which shares its memory.
    #[doc(hidden)]
    pub fn slice(&self, range: Range<usize>) -> Self {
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
    #[inline(always)]
    fn from(source: &[u8]) -> Self {
        if source.len() > INLINE {
            return Self(Repr::Shared(Bytes::copy_from_slice(source)));
        }
        let mut inline = Inline([0; INLINE + 1]);
        inline.set(source);
        Self(Repr::Inline(inline))
    }
}

/// Fewer than 16 bytes as a number. They are read by loads that overlap, since a `memcpy` of a
/// length that is not known would stall the next move of the payload.
#[inline]
fn padded(bytes: &[u8]) -> u128 {
    let join = |first: u64, last: u64, width: usize| {
        u128::from(first) | u128::from(last) << (8 * (bytes.len() - width))
    };
    if let Some((first, last)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        join(u64::from_le_bytes(*first), u64::from_le_bytes(*last), 8)
    } else if let Some((first, last)) = bytes.first_chunk().zip(bytes.last_chunk()) {
        join(u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into(), 4)
    } else {
        bytes.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte)).into()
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

#[test]
fn a_payload_of_any_length_has_its_bytes() {
    let bytes: Vec<u8> = (200..=255).collect();
    let mut reused = Payload::EMPTY;
    for len in (0..bytes.len()).chain((0..bytes.len()).rev()) {
        reused.set(&bytes[..len]);
        assert_eq!([&*Payload::from(&bytes[..len]), &*reused], [&bytes[..len]; 2]);
    }
}
