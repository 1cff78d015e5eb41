//! The way round the binary format, for types that need one that describes itself.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::{fmt, io};

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};
use serde_json::ser::Formatter;

use super::guard::Guard;

/// The name under which JSON text is written and read, so that it is no string to the codec.
pub(super) const NAME: &str = "$tasklane::Json";
/// The name under which it is written if it has a `Some` as `null`.
pub(super) const WITH_SOME_AS_NULL: &str = "$tasklane::Json::WithSomeAsNull";

/// The most nested arrays and objects that serde_json will read back.
pub(super) const MAX_DEPTH: usize = 127;

/// Carries a value as JSON text inside a task, result or error.
///
/// Values travel in a compact binary format that has no field names or type tags. It cannot carry
/// `serde_json::Value`, or serde's `untagged`, `tag`, `flatten` and `skip_serializing_if`, and the
/// error says so. Wrap a type that needs them in `Json`. In a format that is already
/// human-readable, the wrapper leaves no trace.
///
/// Wrap these too. serde hides them from the format, so the error only says that the value is not
/// read as it was written:
///
/// - `skip_serializing_if` on a field of a tuple struct or tuple variant;
/// - `skip_serializing` or `skip_deserializing` on a field, one without the other;
/// - `skip` or `skip_deserializing` on an enum variant that is not the last;
/// - `tag` on a struct.
///
/// # Limits
///
/// JSON's own rules apply inside, in place of the check of shapes: fields are matched by name, and
/// one that the reader lacks is dropped unless it has `deny_unknown_fields`. Map keys must be strings, numbers or the like. NaN and the
/// infinities are refused, as is a `Some(None)` that would come back as `None`. Arrays and objects
/// may nest 127 deep; a type that recurses through neither, such as `struct A(Option<Box<A>>)`,
/// has no limit on its use of the stack and must not be wrapped.
///
/// # Examples
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use tasklane::Json;
///
/// #[derive(Serialize, Deserialize)]
/// struct Render {
///     page: u32,
///     options: Json<serde_json::Value>,
/// }
///
/// let task = Render { page: 1, options: Json(serde_json::json!({ "dpi": 300 })) };
/// assert_eq!(task.options["dpi"], 300);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Json<T>(pub T);

impl<T> Deref for Json<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Json<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> From<T> for Json<T> {
    fn from(value: T) -> Self {
        Self(value)
    }
}

impl<T: Serialize> Serialize for Json<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // This also keeps a `Json` within a `Json` from starting its depth count afresh.
        if serializer.is_human_readable() {
            return self.0.serialize(serializer);
        }
        let mut text = Vec::new();
        let mut json = serde_json::Serializer::with_formatter(&mut text, DepthLimit { depth: 0 });
        let guard = Guard { is_json: true, ..Guard::default() };
        let written = guard.wrap(&self.0, usize::MAX).serialize(&mut json);
        guard.check(usize::MAX).map_err(|error| ser::Error::custom(within_json(&error)))?;
        written.map_err(|error| ser::Error::custom(within_json(&error)))?;
        let name = if guard.trace.has_some_as_null.get() { WITH_SOME_AS_NULL } else { NAME };
        serializer.serialize_newtype_struct(name, &bytes::Bytes::from(text))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            T::deserialize(deserializer).map(Self)
        } else {
            deserializer.deserialize_newtype_struct(NAME, Text(PhantomData)).map(Self)
        }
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
