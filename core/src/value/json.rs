//! The way round the binary format, for types that need one that describes itself.

use std::marker::PhantomData;
use std::{fmt, io};

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, Serialize, Serializer, ser};
use serde_json::ser::Formatter;

use super::guard::Guard;

/// The name under which JSON text is written and read, so that it is no string to the codec.
pub(super) const NAME: &str = "$tasklane::Json";
/// The name under which it is written if it has a `Some` as `null`.
pub(super) const WITH_SOME_AS_NULL: &str = "$tasklane::Json::WithSomeAsNull";

/// The most nested arrays and objects that serde_json will read back.
pub const MAX_DEPTH: usize = 127;

/// Writes the inside of a `tasklane::Json`.
pub fn serialize_json<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
    // This also keeps a `Json` within a `Json` from starting its depth count afresh.
    if to.is_human_readable() {
        return value.serialize(to);
    }
    let (text, has_some_as_null) =
        write(value).map_err(|error| ser::Error::custom(within_json(&error)))?;
    let name = if has_some_as_null { WITH_SOME_AS_NULL } else { NAME };
    to.serialize_newtype_struct(name, &::bytes::Bytes::from(text))
}

/// The text, and whether it has a `Some` as `null`.
fn write<T: Serialize + ?Sized>(value: &T) -> Result<(Vec<u8>, bool), String> {
    let mut text = Vec::new();
    let mut json = serde_json::Serializer::with_formatter(&mut text, DepthLimit { depth: 0 });
    let guard = Guard { is_json: true, ..Guard::default() };
    let written = guard.wrap(value, usize::MAX).serialize(&mut json);
    guard.check(usize::MAX).map_err(|error| error.to_string())?;
    written.map_err(|error| error.to_string())?;
    Ok((text, guard.trace.has_some_as_null()))
}

/// A value as JSON text.
///
/// # Errors
/// If JSON cannot hold it, as with NaN or a `Some(None)`.
pub fn to_json<T: Serialize + ?Sized>(value: &T) -> Result<String, String> {
    match write(value)? {
        (_, true) => {
            Err("it has a `Some` that JSON writes as `null`, and so reads as `None`".into())
        }
        (text, false) => String::from_utf8(text).map_err(|error| error.to_string()),
    }
}

/// Reads what [`serialize_json`] wrote.
pub fn deserialize_json<'de, T, D>(from: D) -> Result<T, D::Error>
where
    T: DeserializeOwned,
    D: Deserializer<'de>,
{
    if from.is_human_readable() {
        T::deserialize(from)
    } else {
        from.deserialize_newtype_struct(NAME, Text(PhantomData))
    }
}

/// A hash of JSON text in which the order of an object's entries does not count.
pub(super) fn digest(text: &[u8]) -> Option<u64> {
    super::digest(&serde_json::from_slice::<serde_json::Value>(text).ok()?, usize::MAX).ok()
}

fn within_json(error: &dyn fmt::Display) -> String {
    format!("inside `Json<T>`: {error}")
}

/// Parses JSON text where it lies in the input.
struct Text<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for Text<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON text")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, text: D) -> Result<T, D::Error> {
        text.deserialize_bytes(self)
    }

    fn visit_bytes<E: de::Error>(self, text: &[u8]) -> Result<T, E> {
        serde_json::from_slice(text).map_err(|error| E::custom(within_json(&error)))
    }
}

/// Writes compact JSON no deeper than can be read back: serde_json limits only its reader.
struct DepthLimit {
    depth: usize,
}

impl DepthLimit {
    fn open<W: io::Write + ?Sized>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        if self.depth == MAX_DEPTH {
            let message = format!("arrays and objects nest more than {MAX_DEPTH} levels deep");
            return Err(io::Error::other(message));
        }
        self.depth += 1;
        writer.write_all(bracket)
    }

    fn close<W: io::Write + ?Sized>(&mut self, writer: &mut W, bracket: &[u8]) -> io::Result<()> {
        self.depth -= 1;
        writer.write_all(bracket)
    }
}

impl Formatter for DepthLimit {
    fn begin_array<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"[")
    }

    fn end_array<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"]")
    }

    fn begin_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.open(writer, b"{")
    }

    fn end_object<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        self.close(writer, b"}")
    }
}
