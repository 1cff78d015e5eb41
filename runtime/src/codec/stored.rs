//! The values of durable tasks, which are JSON so that they outlive builds and SQL can read them.

use super::Limits;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tasklane_core::internals::value::to_json;
use tasklane_core::internals::{Fault, Kind, Payload};

/// The problem reads on from "could not decode".
pub(crate) fn decode<T: DeserializeOwned>(
    what: &str,
    kind: &Kind,
    text: &[u8],
) -> Result<T, String> {
    serde_json::from_slice(text)
        .map_err(|error| format!("{what} of {:?} (version {}): {error}", kind.name, kind.version))
}

/// Maps and sets may be written in any order, so only the bytes that two texts have are compared.
fn is_alike(one: &str, other: &str) -> bool {
    let counts = |text: &str| {
        let mut counts = [0_usize; 256];
        text.bytes().for_each(|byte| counts[usize::from(byte)] += 1);
        counts
    };
    one == other || counts(one) == counts(other)
}

fn unencodable(what: &str, problem: &str) -> Fault {
    Fault::Unencodable(format!("{what} as JSON: {problem}"))
}

fn check_size(size: usize, Limits { bytes: limit, .. }: Limits) -> Result<(), Fault> {
    if size > limit { Err(Fault::TooLarge { size, limit }) } else { Ok(()) }
}

/// Encodes a value that must come back the same.
pub(crate) fn encode<T>(what: &str, value: &T, limits: Limits) -> Result<String, Fault>
where
    T: Serialize + DeserializeOwned,
{
    let text = to_json(value).map_err(|problem| unencodable(what, &problem))?;
    check_size(text.len(), limits)?;
    let copy: T = serde_json::from_str(&text)
        .map_err(|error| unencodable(what, &format!("it cannot be read back: {error}")))?;
    match to_json(&copy).is_ok_and(|again| is_alike(&text, &again)) {
        true => Ok(text),
        false => Err(unencodable(what, "it is read back as another value")),
    }
}

/// A checkpoint is its state, and then the number of forks in eight bytes.
pub(crate) fn encode_checkpoint<S>(state: &S, forks: u64, limits: Limits) -> Result<Payload, Fault>
where
    S: Serialize + ?Sized,
{
    let text = to_json(state).map_err(|problem| unencodable("the checkpoint", &problem))?;
    let bytes = [text.as_bytes(), &forks.to_le_bytes()].concat();
    check_size(bytes.len(), limits).map(|()| bytes.into())
}

pub(crate) fn parse_checkpoint(bytes: &[u8]) -> Option<(&[u8], u64)> {
    bytes.split_last_chunk().map(|(state, forks)| (state, u64::from_le_bytes(*forks)))
}

/// The text that the key of a limit is counted under.
///
/// # Errors
/// Why it has none.
pub(crate) fn key_text<K: Serialize + ?Sized>(key: &K) -> Result<String, String> {
    match serde_json::to_value(key) {
        Ok(serde_json::Value::String(text)) => Ok(text),
        Ok(value) => Ok(value.to_string()),
        Err(error) => Err(format!("the key of a limit is no JSON: {error}")),
    }
}
