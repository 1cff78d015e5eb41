//! Users' tasks, results, errors and records as payloads. The format itself is the core's.

pub(crate) mod encoding;
mod json;
pub(crate) mod record;
#[cfg(test)]
mod shape_tests;
pub(crate) mod stored;
#[cfg(test)]
mod tests;

pub use json::Json;
pub(crate) use tasklane_core::internals::value::{CHECKSUM, CodecError, Limits, digest, footprint};
pub(crate) use tasklane_core::internals::value::{decode, decode_described, decode_into};
pub(crate) use tasklane_core::internals::value::{encode, encode_abridged, encode_described};
