//! The bytes between nodes: frames on a connection, and messages on a link.
//!
//! Both are bincode, which numbers variants by their place: add new ones last. No type here is
//! recursive or holds a sequence of empty values, so decoding takes bounded stack and time.

mod aggregation;
mod entry;
mod frame;
mod message;
mod number;
mod permits;
mod question;
mod values;

pub use aggregation::{Chunk, End, MAX_RECORD, MAX_WEIGHT};
pub(crate) use aggregation::{Flow, StreamMessage, What};
pub(crate) use entry::{put_entry, take_entry};
pub(crate) use frame::{Deframer, Frame, Heartbeat, Lane, MAX_CHUNK, PROTOCOL, Signal, TLS};
pub(crate) use frame::{put_chunk, put_heartbeat, put_signal};
pub use message::TraceContext;
pub(crate) use message::{Announcement, Attempt, BatchHead, Ending, Layout, Message};
pub(crate) use message::{StoreNews, Ticket, Tree};
pub(crate) use permits::{PermitId, PermitMessage, Want};
pub(crate) use question::MAX_QUESTION;
pub use question::{Among, Query, Question};
pub(crate) use values::{CopyEnd, Found, Inquiry, ValueMessage};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most that a node may say about itself in a hello.
pub(crate) const MAX_INTRODUCTION: usize = 60 << 10;

/// What a false length can make the decoder allocate. It counts integers at full width, so it is
/// well above a frame's size.
const DECODE_LIMIT: usize = 16 * MAX_CHUNK;

/// What a peer did wrong.
pub(crate) type Violation = &'static str;

pub(crate) fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, bincode::config::standard())
        .expect("our own types encode into memory");
}

pub(crate) fn encoded(value: &impl Serialize) -> Vec<u8> {
    let mut out = Vec::new();
    put(value, &mut out);
    out
}

/// Decodes a list that was put item by item, as it may be longer than one decoding allows.
pub(crate) fn take_all<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<Vec<T>, Violation> {
    let mut items = Vec::new();
    while !bytes.is_empty() {
        let item;
        (item, bytes) = take(bytes)?;
        items.push(item);
    }
    Ok(items)
}

/// Decodes a value from the front of `bytes`, and returns the rest.
pub(crate) fn take<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Violation> {
    take_within::<T, DECODE_LIMIT>(bytes)
}

pub(crate) fn take_within<T: DeserializeOwned, const LIMIT: usize>(
    bytes: &[u8],
) -> Result<(T, &[u8]), Violation> {
    let config = bincode::config::standard().with_limit::<LIMIT>();
    let (value, used) =
        bincode::serde::decode_from_slice(bytes, config).map_err(|_| "an undecodable frame")?;
    Ok((value, &bytes[used..]))
}
