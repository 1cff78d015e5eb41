//! The way round the binary format, for types that need one that describes itself.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::ops::{Deref, DerefMut};
use tasklane_core::internals::value::{deserialize_json, serialize_json};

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
        serialize_json(&self.0, serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Json<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_json(deserializer).map(Self)
    }
}
