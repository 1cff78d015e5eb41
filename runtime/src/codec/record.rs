//! A key and a value as bytes, in shuffles and on their way to an aggregator.
//!
//! A record is the lengths of its key and its value, as two little-endian `u32`s, and then both.

use super::encoding::{Decoder, unencodable};
use crate::codec::{self, Limits};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ops::Range;
use tasklane_core::internals::Fault;

pub(crate) const HEADER: usize = 8;

/// Appends a record, and returns where its key lies.
pub(crate) fn put_record(
    key: &impl Serialize,
    value: &impl Serialize,
    limits: Limits,
    out: &mut Vec<u8>,
) -> Result<Range<usize>, Fault> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER]);
    codec::encode(key, limits, out).map_err(|error| unencodable("a key", error))?;
    let key = start + HEADER..out.len();
    codec::encode(value, limits, out).map_err(|error| unencodable("a value", error))?;
    let lengths = key.len() as u64 | ((out.len() - key.end) as u64) << 32;
    out[start..key.start].copy_from_slice(&lengths.to_le_bytes());
    Ok(key)
}

/// Where the key and the record end, of the record that `bytes` begin with.
pub(crate) fn ends(bytes: &[u8]) -> Option<(usize, usize)> {
    let lengths = u64::from_le_bytes(*bytes.first_chunk()?);
    let key_end = HEADER + lengths as u32 as usize;
    Some((key_end, key_end + (lengths >> 32) as usize))
}

/// A hash of the key of the record that `bytes` begin with.
pub(crate) fn key_hash(bytes: &[u8]) -> u64 {
    let key = ends(bytes).and_then(|(key_end, _)| bytes.get(HEADER..key_end));
    xxhash_rust::xxh3::xxh3_64(key.unwrap_or_default())
}

/// Decodes the record that `bytes` begin with, and moves past it.
pub(crate) fn take_record<K: Serialize + DeserializeOwned, V: Serialize + DeserializeOwned>(
    bytes: &mut &[u8],
    decoder: Decoder,
) -> Result<(K, V), Fault> {
    let whole = ends(bytes).filter(|(_, end)| *end <= bytes.len());
    let (key_end, end) =
        whole.ok_or_else(|| Fault::Undecodable("a record: it is cut short".into()))?;
    let key = decoder.decode("a key", &bytes[HEADER..key_end]).map_err(Fault::Undecodable)?;
    let value = decoder.decode("a value", &bytes[key_end..end]).map_err(Fault::Undecodable)?;
    *bytes = &bytes[end..];
    Ok((key, value))
}
