//! Turns users' task, result and error types into bytes and back.
//!
//! The format is bincode's standard one, with variable-length integers. Bare bincode trusts both
//! its input and the type's serde impls, so it writes behind wrappers, and the reader is our own. These hold:
//!
//! - Bad input is an error. It cannot overflow the stack, spin, or reserve memory on the word of
//!   a length alone.
//! - Both directions count nesting and items alike, so a value that encodes within the limits is
//!   not refused by them when it is decoded.
//! - A serde attribute that the format cannot carry is an error that names it, wherever serde
//!   lets us see it. `Json` is the way round, and lists the cases we cannot see.
//! - A panic in a user's impl is an error.
//!
//! The format has no field names or type tags, so bytes written for one shape of a type would
//! decode as wrong values of another. Each value therefore goes with a checksum of its shape: see
//! `trace` and `shape`.

mod bytes;
mod de;
mod footprint;
mod guard;
mod json;
mod names;
mod ser;
mod shape;
mod trace;

pub use footprint::footprint;

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::keys::Key;
use crate::policy::guard::panic_message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use guard::Guard;
pub use guard::SPARE_ITEMS;
pub use json::{MAX_DEPTH as MAX_JSON_DEPTH, deserialize_json, serialize_json, to_json};
use trace::Trace;

/// The bytes that the checksum of a shape takes up.
pub const CHECKSUM: usize = 4;

/// What one encoded value may take up.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The longest encoding allowed.
    pub bytes: usize,
    /// The most levels of nesting allowed, counted as [`CodecError::TooDeep`] describes.
    pub depth: usize,
}

/// Why a task, result or error could not be encoded or decoded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CodecError {
    /// The encoding is too long. Send less, or raise the limit.
    #[error("the value encodes to {size} bytes, over the limit of {limit}")]
    TooLarge {
        /// The length of the whole encoding, in bytes.
        size: usize,
        /// The longest encoding allowed, in bytes.
        limit: usize,
    },
    /// The value nests too deeply to be handled without risk to the stack.
    ///
    /// Each struct, tuple, array, sequence, map, `Some` and enum variant with data is one level.
    /// A `Box` is none, so a list linked by `Option<Box<Node>>` takes two levels for each node.
    #[error(
        "the value nests more than {limit} levels deep: keep recursive data in a flat list, or \
         wrap part of it in `Json<T>`, which allows {} levels of its own",
        json::MAX_DEPTH
    )]
    TooDeep {
        /// The most levels allowed.
        limit: usize,
    },
    /// The type uses something the format cannot carry, or its serde impl failed or panicked. The
    /// text says which.
    #[error("{0}")]
    Invalid(String),
    /// The bytes are not an encoding of this type. The text says how that showed.
    #[error(
        "{0}. It was probably written as another type, or by a build in which this type differs: \
         use one type at both ends, and raise `VERSION` when it changes"
    )]
    OtherShape(String),
}

/// Appends `value` to `out`, and then what `seal` makes of its trace.
#[inline(always)]
fn encode_with<T: Serialize + ?Sized>(
    value: &T,
    limits: Limits,
    mut guard: Guard,
    out: &mut Vec<u8>,
    seal: impl FnOnce(&mut Trace, &mut Vec<u8>),
) -> Result<usize, CodecError> {
    let start = out.len();
    let encode = || {
        let len = ser::encode(value, limits.bytes, limits.depth, &guard, out)?;
        if len > limits.bytes {
            out.truncate(start);
        }
        let end = out.len();
        seal(&mut guard.trace, out);
        match len.saturating_add(out.len() - end) {
            size if size > limits.bytes => Err(CodecError::TooLarge { size, limit: limits.bytes }),
            _ => Ok(len),
        }
    };
    catching("Serialize", encode).inspect_err(|_| out.truncate(start))
}

#[inline]
fn append_checksum(trace: &mut Trace, out: &mut Vec<u8>) {
    out.extend_from_slice(&trace.checksum().to_le_bytes());
}

/// Appends the encoding of `value` to `out`, with the checksum of its shape.
///
/// # Errors
///
/// If it cannot be encoded within the limits. `out` then has the contents it had before the call.
#[inline(always)]
pub fn encode<T: Serialize + ?Sized>(
    value: &T,
    limits: Limits,
    out: &mut Vec<u8>,
) -> Result<(), CodecError> {
    encode_with(value, limits, Guard::default(), out, append_checksum).map(drop)
}

/// As [`encode`], with every string in the value cut to `longest` bytes and a note of the cut.
pub fn encode_abridged<T: Serialize + ?Sized>(
    value: &T,
    longest: usize,
    limits: Limits,
    out: &mut Vec<u8>,
) -> Result<(), CodecError> {
    let guard = Guard { longest_text: Some(longest), ..Guard::default() };
    encode_with(value, limits, guard, out, append_checksum).map(drop)
}

/// As [`encode`], for a key or a checkpoint, whose reader may be unable to serialize. Returns the
/// length of the value. The rest of what was appended describes its shape.
pub fn encode_described<T: Serialize + ?Sized>(
    value: &T,
    limits: Limits,
    out: &mut Vec<u8>,
) -> Result<usize, CodecError> {
    let guard = Guard { trace: Trace::with_table(), ..Guard::default() };
    encode_with(value, limits, guard, out, |trace, out| shape::describe(std::mem::take(trace), out))
}

/// A hash of `value` that is the same in every process, even if it holds a `HashMap`.
pub fn digest<T: Serialize + ?Sized>(value: &T, depth: usize) -> Result<u64, CodecError> {
    catching("Serialize", || ser::digest(value, depth))
}

/// Decodes what [`encode`] appended, as a `T` that nests at most `depth` levels.
///
/// # Errors
///
/// If it nests too deeply, or was not written with the shape of a `T`.
#[inline(always)]
pub fn decode<T>(bytes: &[u8], depth: usize) -> Result<T, CodecError>
where
    T: Serialize + DeserializeOwned,
{
    let mut value = None;
    decode_into(bytes, depth, &mut value)?;
    Ok(value.expect("there is a value or an error"))
}

/// As [`decode`], for the paths that every task takes. Moving a small value from one `Result` to the next
/// can cost more than decoding it.
///
/// # Errors
/// As for that. Otherwise there is a `value`.
#[inline(always)]
pub fn decode_into<T>(bytes: &[u8], depth: usize, value: &mut Option<T>) -> Result<(), CodecError>
where
    T: Serialize + DeserializeOwned,
{
    let short = || CodecError::OtherShape("the input ends before the value does".into());
    let (bytes, checksum) = bytes.split_last_chunk::<CHECKSUM>().ok_or_else(short)?;
    catching("Deserialize", || shape::read(bytes, u32::from_le_bytes(*checksum), depth, value))
}

/// As [`decode`], for the two parts of what [`encode_described`] appended. Bytes that come with no
/// shape at all were not written by this codec, and are taken at their word.
pub fn decode_described<T: DeserializeOwned>(
    Key { bytes, shape }: Key<'_>,
    depth: usize,
) -> Result<T, CodecError> {
    catching("Deserialize", || match shape {
        [] => shape::read_unchecked(bytes, depth),
        _ => shape::read_described(bytes, shape, depth),
    })
}

#[inline(always)]
fn catching<T>(
    trait_name: &str,
    run: impl FnOnce() -> Result<T, CodecError>,
) -> Result<T, CodecError> {
    let (mut value, mut error) = (None, None);
    // The only state of ours that outlives a panic is the output, which `encode` rolls back.
    let ran = catch_unwind(AssertUnwindSafe(|| match run() {
        Ok(it) => value = Some(it),
        Err(it) => error = Some(it),
    }));
    value.ok_or_else(|| {
        error.unwrap_or_else(|| {
            let message = ran.err().map(|payload| panic_message(&*payload)).unwrap_or_default();
            CodecError::Invalid(format!("a `{trait_name}` impl panicked: {message}"))
        })
    })
}
