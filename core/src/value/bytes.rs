//! Short cuts for arrays and vectors of `u8`, which serde shows one byte at a time.
//!
//! Types are told by their names, which the compiler compares. Should a name change, only speed is lost.

use serde::Serialize;
use serde::de::value::SeqDeserializer;
use serde::de::{Error, Visitor};
use std::any::type_name;

/// Whether `T` is `u8`, or a reference to one.
#[inline(always)]
pub(super) fn is_byte<T: ?Sized>() -> bool {
    type_name::<T>() == type_name::<u8>() || type_name::<T>() == type_name::<&u8>()
}

/// The byte that a value is, if its type [`is_byte`].
#[inline(always)]
pub(super) fn to_byte<T: Serialize + ?Sized>(value: &T) -> u8 {
    let mut byte = [0];
    let _ = bincode::serde::encode_into_slice(value, &mut byte, bincode::config::standard());
    byte[0]
}

/// Another crate's visitor, such as `serde_with`'s, may read each byte in a form of its own.
#[inline(always)]
fn is_serdes_own(name: &str) -> bool {
    name.starts_with("serde_core::") || name.starts_with("serde::")
}

/// Whether `V` is serde's own visitor for a `Vec<u8>`.
#[inline(always)]
pub(super) fn builds_byte_vector<V>() -> bool {
    is_serdes_own(type_name::<V>()) && type_name::<V>().ends_with("::VecVisitor<u8>")
}

/// Whether `V` is serde's own visitor for an array of `u8`.
#[inline(always)]
pub(super) fn builds_byte_array<'de, V: Visitor<'de>>() -> bool {
    is_serdes_own(type_name::<V>()) && type_name::<V::Value>().starts_with("[u8; ")
}

/// What serde's visitor for a `Vec<u8>` would make of these bytes.
#[inline]
pub(super) fn byte_vector<'de, V: Visitor<'de>, E: Error>(
    visitor: V,
    bytes: &[u8],
) -> Result<V::Value, E> {
    let mut value = visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<u8>()))?;
    let vector = castaway::cast!(&mut value, &mut Vec<u8>);
    *vector.map_err(|_| E::custom("a vector of bytes is read as another type"))? = bytes.to_vec();
    Ok(value)
}

#[test]
fn the_types_that_have_short_cuts_are_known_by_their_names() {
    use serde::de::{Deserialize, Deserializer, value};

    /// Fails with its verdict on the visitor.
    struct Judge;
    impl<'de> Deserializer<'de> for Judge {
        type Error = value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, value::Error> {
            Err(Error::custom(builds_byte_vector::<V>() || builds_byte_array::<V>()))
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
        }
    }
    assert_eq!(Vec::<u8>::deserialize(Judge).unwrap_err().to_string(), "true");
    assert_eq!(<[u8; 3]>::deserialize(Judge).unwrap_err().to_string(), "true");
    assert_eq!(<[[u8; 3]; 2]>::deserialize(Judge).unwrap_err().to_string(), "false");
    assert_eq!(Vec::<i8>::deserialize(Judge).unwrap_err().to_string(), "false");
    assert_eq!(Vec::<Vec<u8>>::deserialize(Judge).unwrap_err().to_string(), "false");
    assert_eq!([is_byte::<u8>(), is_byte::<&u8>(), is_byte::<i8>()], [true, true, false]);
    assert!(!is_serdes_own("serde_with::de::impls::ArrayVisitor<u8, 4>"));
    assert_eq!(to_byte(&&255_u8), 255);
}
