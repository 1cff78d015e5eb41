//! Users' values to payloads and back, with errors that say which value of which task it was.

use crate::codec::{self, CodecError, Limits};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::fmt;
use tasklane_core::Keys;
use tasklane_core::internals::{Fault, Key, KeysBuilder, Kind, Payload};

/// The most bytes of each string that are kept of an error which is too large to send.
const LONGEST_EXCERPT: usize = 4 << 10;

/// Decodes the values of one type of task, job or sink.
#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    pub kind: &'static Kind,
    pub depth: usize,
}

impl Decoder {
    /// The problem reads on from "could not decode".
    #[cold]
    fn problem(self, what: &str, error: CodecError) -> String {
        format!("{what} of {:?} (version {}): {error}", self.kind.name, self.kind.version)
    }

    #[inline]
    pub fn decode<T>(self, what: &str, bytes: &[u8]) -> Result<T, String>
    where
        T: Serialize + DeserializeOwned,
    {
        codec::decode(bytes, self.depth).map_err(|error| self.problem(what, error))
    }

    /// The same, where every nanosecond counts. Unless it fails, there is a `value`.
    #[inline]
    pub fn decode_into<T>(
        self,
        what: &str,
        bytes: &[u8],
        value: &mut Option<T>,
    ) -> Result<(), String>
    where
        T: Serialize + DeserializeOwned,
    {
        codec::decode_into(bytes, self.depth, value).map_err(|error| self.problem(what, error))
    }

    /// Decodes a key or a checkpoint.
    pub fn described<T: DeserializeOwned>(self, what: &str, value: Key<'_>) -> Result<T, String> {
        codec::decode_described(value, self.depth).map_err(|error| self.problem(what, error))
    }

    pub fn keys<K: DeserializeOwned>(self, keys: &Keys) -> Result<Vec<K>, String> {
        keys.with_shapes().map(|key| self.described("a key", key)).collect()
    }

    /// As [`keys`](Self::keys), which a type that can be written again passes in more cases.
    pub fn serializable_keys<K>(self, keys: &Keys) -> Result<Vec<K>, String>
    where
        K: Serialize + DeserializeOwned,
    {
        let decode = |key: Key<'_>| {
            let checksum = key.shape.get(..codec::CHECKSUM).unwrap_or_default();
            self.described("a key", key)
                .or_else(|_| self.decode("a key", &[key.bytes, checksum].concat()))
        };
        keys.with_shapes().map(decode).collect()
    }

    /// Decodes what [`encode_error`] gave.
    pub fn error<E: Serialize + DeserializeOwned>(
        self,
        bytes: &[u8],
    ) -> Result<OwnError<E>, String> {
        self.decode("the error", bytes).map(OwnError::Typed).or_else(|problem| {
            let excerpt =
                if bytes.is_empty() { Ok(Excerpt::default()) } else { self.decode("", bytes) };
            excerpt.map(OwnError::Excerpt).map_err(|_| problem)
        })
    }
}

/// An error that a task, a job or a sink returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OwnError<E> {
    Typed(E),
    Excerpt(Excerpt),
}

impl<E> OwnError<E> {
    pub fn typed(&self) -> Option<&E> {
        if let Self::Typed(error) = self { Some(error) } else { None }
    }
}

impl<E: fmt::Display> fmt::Display for OwnError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Typed(error) => error.fmt(f),
            Self::Excerpt(Excerpt { start_of_oversized_error: start }) => {
                write!(f, "an error above `max_payload`, which begins {start}")
            }
        }
    }
}

/// Stands in for an error that is too large even with its strings cut. Its shape tells it from the
/// error's own type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Excerpt {
    /// As JSON.
    start_of_oversized_error: String,
}

#[cold]
pub(crate) fn unencodable(what: &str, error: CodecError) -> Fault {
    match error {
        CodecError::TooLarge { size, limit } => Fault::TooLarge { size, limit },
        error => Fault::Unencodable(format!("{what}: {error}")),
    }
}

/// Encodes `what`, with no allocation if it is short.
#[inline(always)]
pub(crate) fn encode<T>(what: &str, value: &T, limits: Limits) -> Result<Payload, Fault>
where
    T: Serialize + ?Sized,
{
    let mut payload = Payload::EMPTY;
    encode_into(what, value, limits, &mut payload).map(|()| payload).map_err(|fault| *fault)
}

/// The same, where every nanosecond counts: moving a payload that has just been made stalls the processor.
#[inline(always)]
pub(crate) fn encode_into<T>(
    what: &str,
    value: &T,
    limits: Limits,
    payload: &mut Payload,
) -> Result<(), Box<Fault>>
where
    T: Serialize + ?Sized,
{
    const KEPT: usize = 4 << 10;
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut bytes = SCRATCH.take();
    bytes.clear();
    append(value, limits, &mut bytes).map_err(|error| unencodable(what, *error))?;
    if bytes.len() > KEPT {
        *payload = bytes.into();
    } else {
        payload.set(&bytes);
        SCRATCH.set(bytes);
    }
    Ok(())
}

/// The part of [`encode`] that is not to be inlined. Its result fits in a register.
#[inline(never)]
fn append<T>(value: &T, limits: Limits, bytes: &mut Vec<u8>) -> Result<(), Box<CodecError>>
where
    T: Serialize + ?Sized,
{
    codec::encode(value, limits, bytes).map_err(Box::new)
}

/// Encodes an error of a task's own. One that is too large is shortened, since a failure to send
/// it would be retried as a fault of the cluster's.
pub(crate) fn encode_error<E>(error: &E, limits: Limits) -> Result<Payload, Fault>
where
    E: Serialize + DeserializeOwned,
{
    match encode("the error", error, limits) {
        Err(Fault::TooLarge { .. }) => Ok(shorten(error, limits)),
        encoded => encoded,
    }
}

/// The error with its strings cut, if it is then small enough and still an `E`, or else an
/// [`Excerpt`].
#[cold]
fn shorten<E: Serialize + DeserializeOwned>(error: &E, limits: Limits) -> Payload {
    let most = LONGEST_EXCERPT.min(limits.bytes / 2);
    let mut bytes = Vec::new();
    let mut lengths = [most, most / 8, most / 64].into_iter();
    if lengths.any(|longest| codec::encode_abridged(error, longest, limits, &mut bytes).is_ok())
        && codec::decode::<E>(&bytes, limits.depth).is_ok()
    {
        return bytes.into();
    }
    let mut start = vec![0; most];
    let mut room = &mut start[..];
    // It fails when the room is used up.
    let _ = serde_json::to_writer(&mut room, error);
    let len = most - room.len();
    let start_of_oversized_error = String::from_utf8_lossy(&start[..len]).into_owned();
    encode("the error", &Excerpt { start_of_oversized_error }, limits).unwrap_or_default()
}

/// Encodes keys one by one.
pub(crate) struct KeyEncoder {
    limits: Limits,
    scratch: Vec<u8>,
    pub keys: KeysBuilder,
}

impl KeyEncoder {
    pub fn new(limits: Limits) -> Self {
        Self { limits, scratch: Vec::new(), keys: KeysBuilder::default() }
    }

    pub fn push<K: Serialize + ?Sized>(&mut self, key: &K) -> Result<(), Fault> {
        self.scratch.clear();
        let len = codec::encode_described(key, self.limits, &mut self.scratch);
        let (bytes, shape) = self.scratch.split_at(len.map_err(|it| unencodable("a key", it))?);
        self.keys.push(Key { bytes, shape });
        Ok(())
    }
}

pub(crate) fn encode_key<K: Serialize + ?Sized>(key: &K, limits: Limits) -> Result<Keys, Fault> {
    let mut encoder = KeyEncoder::new(limits);
    encoder.push(key).map(|()| encoder.keys.finish())
}

/// A checkpoint of a task's own: its state, the shape of that, the state's length in four bytes,
/// and the number of forks in eight.
pub(crate) struct TaskCheckpoint<'a> {
    pub state: Key<'a>,
    /// How many forks the task had made, so that those after it get the same places in a retry.
    pub forks: u64,
}

impl<'a> TaskCheckpoint<'a> {
    const TRAILER: usize = 12;

    pub fn encode<S>(state: &S, forks: u64, limits: Limits) -> Result<Payload, Fault>
    where
        S: Serialize + ?Sized,
    {
        let mut bytes = Vec::new();
        let len = codec::encode_described(state, limits, &mut bytes);
        let len = len.map_err(|error| unencodable("the checkpoint", error))? as u32;
        if bytes.len() + Self::TRAILER > limits.bytes {
            return Err(Fault::TooLarge { size: bytes.len() + Self::TRAILER, limit: limits.bytes });
        }
        bytes.extend(len.to_le_bytes().into_iter().chain(forks.to_le_bytes()));
        Ok(bytes.into())
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (bytes, forks) = bytes.split_last_chunk()?;
        let (bytes, len) = bytes.split_last_chunk()?;
        let (bytes, shape) = bytes.split_at_checked(u32::from_le_bytes(*len) as usize)?;
        Some(Self { state: Key { bytes, shape }, forks: u64::from_le_bytes(*forks) })
    }
}
