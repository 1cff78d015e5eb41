//! An estimate of the heap that a decoded value takes, which can be many times its encoding.
//!
//! It walks the value as serde shows it. That gives the true size of a struct's fields, but not of
//! a collection's items. An item is therefore taken to be the sum of its parts. If one is an enum,
//! whose other variants may be far larger, the value is also decoded, which shows the items' types.

use super::guard::Guard;
use super::{de, json, ser as encoder};
use serde::de::DeserializeOwned;
use serde::ser::{self, Serialize, Serializer};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// What an allocator adds to an allocation, and the least that it hands out.
const ALLOCATION: usize = 16;
const MIN_ALLOCATION: usize = 32;
/// A `String`, a `Vec` or a map, without what it points to.
const HANDLE: usize = 24;
/// What an enum counts for at least.
pub(super) const VARIANT: usize = 32;
/// A `BTreeMap`'s node has room for this many entries, and is about half full.
const NODE_ENTRIES: usize = 11;
/// The sizes of a `serde_json::Value`, and of an entry in one of its objects.
const JSON_VALUE: usize = 32;
const JSON_ENTRY: usize = HANDLE + JSON_VALUE;

/// The bytes of heap that `value` holds. What lies more than `depth` levels deep is left out.
#[inline]
pub fn footprint<T: Serialize + DeserializeOwned>(value: &T, depth: usize) -> usize {
    if !std::mem::needs_drop::<T>() {
        return 0;
    }
    let mut scale =
        Scale { heap: 0, depth, is_json: false, is_at_item: false, has_enum_item: false };
    // A value that cannot be serialized counts as far as it got.
    let _ = catch_unwind(AssertUnwindSafe(|| value.serialize(&mut scale)));
    scale.heap + if scale.has_enum_item { large_items(value, depth).unwrap_or(0) } else { 0 }
}

#[inline(never)]
fn large_items<T: Serialize + DeserializeOwned>(value: &T, depth: usize) -> Option<usize> {
    let measure = || {
        let mut bytes = Vec::new();
        encoder::encode(value, usize::MAX, depth, &Guard::default(), &mut bytes).ok()?;
        let guard = Guard::for_input(&bytes);
        let _ = de::decode::<T>(&bytes, depth, &guard);
        Some(guard.large_items.get())
    };
    catch_unwind(AssertUnwindSafe(measure)).ok()?
}

fn allocation(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { MIN_ALLOCATION.max(bytes + ALLOCATION) }
}

/// As if the text were parsed into a `serde_json::Value`, which no other type much exceeds.
fn parsed(text: &[u8]) -> usize {
    let (mut heap, mut in_string, mut is_escaped) = (text.len(), false, false);
    for &byte in text {
        heap += match byte {
            b'"' if !is_escaped => {
                in_string = !in_string;
                MIN_ALLOCATION / 2
            }
            _ if in_string => 0,
            b'{' => allocation(NODE_ENTRIES * JSON_ENTRY),
            b'[' => allocation(4 * JSON_VALUE),
            b':' | b',' => JSON_VALUE * 3 / 2,
            _ => 0,
        };
        is_escaped = byte == b'\\' && !is_escaped;
    }
    heap
}

#[derive(Debug, thiserror::Error)]
#[error("the value cannot be weighed further")]
struct Stop;

impl ser::Error for Stop {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self
    }
}

/// Each of its methods adds to `heap`, and returns the bytes that the value takes in place.
struct Scale {
    heap: usize,
    depth: usize,
    is_json: bool,
    /// The value at hand is an item of a sequence or a map.
    is_at_item: bool,
    has_enum_item: bool,
}

impl Scale {
    #[inline]
    fn below<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<usize, Stop> {
        self.depth = self.depth.checked_sub(1).ok_or(Stop)?;
        let size = value.serialize(&mut *self)?;
        self.depth += 1;
        Ok(size)
    }

    fn variant(&mut self) -> usize {
        self.has_enum_item |= self.is_at_item;
        VARIANT
    }

    fn parts(&mut self, layout: Layout) -> Result<Parts<'_>, Stop> {
        if let Layout::Variant = layout {
            self.variant();
        }
        Ok(Parts { scale: self, layout, count: 0, sum: 0, largest: 0 })
    }
}

#[derive(Clone, Copy)]
enum Layout {
    InPlace,
    Variant,
    Seq,
    Map,
}

struct Parts<'a> {
    scale: &'a mut Scale,
    layout: Layout,
    count: usize,
    sum: usize,
    largest: usize,
}

impl Parts<'_> {
    #[inline]
    fn add<T: Serialize + ?Sized>(&mut self, part: &T) -> Result<(), Stop> {
        let is_item = matches!(self.layout, Layout::Seq | Layout::Map);
        self.scale.is_at_item = is_item;
        let seen = self.scale.below(part)?;
        // A collection hands over references to its items.
        let size = if is_item { 0 } else { size_of_val(part) };
        self.count += 1;
        self.sum += seen.max(size);
        self.largest = self.largest.max(seen);
        Ok(())
    }

    fn end(self) -> Result<usize, Stop> {
        self.scale.heap += allocation(match self.layout {
            Layout::InPlace => return Ok(self.sum),
            Layout::Variant => return Ok(VARIANT.max(self.sum)),
            Layout::Seq => self.count * self.largest,
            // Keys and values are counted apart.
            Layout::Map if self.count == 0 => 0,
            Layout::Map => 2 * self.sum * self.count.max(NODE_ENTRIES) / self.count,
        });
        Ok(HANDLE)
    }
}

macro_rules! primitives {
    ($($method:ident $kind:ty,)*) => {$(
        #[inline]
        fn $method(self, _: $kind) -> Result<usize, Stop> {
            Ok(size_of::<$kind>())
        }
    )*};
}

macro_rules! compounds {
    ($($name:ident $method:ident($($arg:ty),*) $layout:ident,)*) => {$(
        type $name = Parts<'a>;

        fn $method(self, $(_: $arg),*) -> Result<Parts<'a>, Stop> {
            self.parts(Layout::$layout)
        }
    )*};
}

type Name = &'static str;

impl<'a> Serializer for &'a mut Scale {
    type Ok = usize;
    type Error = Stop;

    primitives! {
        serialize_bool bool, serialize_char char, serialize_f32 f32, serialize_f64 f64,
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128,
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128,
    }

    compounds! {
        SerializeSeq serialize_seq(Option<usize>) Seq,
        SerializeMap serialize_map(Option<usize>) Map,
        SerializeTuple serialize_tuple(usize) InPlace,
        SerializeStruct serialize_struct(Name, usize) InPlace,
        SerializeTupleStruct serialize_tuple_struct(Name, usize) InPlace,
        SerializeTupleVariant serialize_tuple_variant(Name, u32, Name, usize) Variant,
        SerializeStructVariant serialize_struct_variant(Name, u32, Name, usize) Variant,
    }

    fn serialize_str(self, text: &str) -> Result<usize, Stop> {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<usize, Stop> {
        let is_json = std::mem::take(&mut self.is_json);
        self.heap += if is_json { parsed(bytes) } else { allocation(bytes.len()) };
        Ok(HANDLE)
    }

    fn serialize_none(self) -> Result<usize, Stop> {
        Ok(self.variant())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<usize, Stop> {
        self.is_at_item = false;
        Ok(self.below(value)?.max(size_of_val(value)) + 8)
    }

    fn serialize_unit(self) -> Result<usize, Stop> {
        Ok(0)
    }

    fn serialize_unit_struct(self, _: Name) -> Result<usize, Stop> {
        Ok(0)
    }

    fn serialize_unit_variant(self, _: Name, _: u32, _: Name) -> Result<usize, Stop> {
        Ok(self.variant())
    }

    fn serialize_newtype_struct<T>(self, name: Name, value: &T) -> Result<usize, Stop>
    where
        T: Serialize + ?Sized,
    {
        self.is_at_item = false;
        self.is_json = [json::NAME, json::WITH_SOME_AS_NULL].contains(&name);
        Ok(self.below(value)?.max(size_of_val(value)))
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, it: &T) -> Result<usize, Stop>
    where
        T: Serialize + ?Sized,
    {
        Ok(self.variant().max(self.serialize_some(it)?))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

macro_rules! parts {
    ($($name:ident { $($method:ident($($arg:ty)?))* })*) => {$(
        impl ser::$name for Parts<'_> {
            type Ok = usize;
            type Error = Stop;

            $(#[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $arg,)? part: &T) -> Result<(), Stop> {
                self.add(part)
            })*

            fn end(self) -> Result<usize, Stop> {
                Parts::end(self)
            }
        }
    )*};
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
    SerializeMap { serialize_key() serialize_value() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    #[test]
    fn collections_weigh_their_items_in_place_and_what_those_hold() {
        assert_eq!(footprint(&(7_u64, [0_u8; 9]), 9), 0);
        assert_eq!(footprint(&vec![0_u64; 100], 9), 816);
        assert_eq!(footprint(&vec![String::from("a"); 100], 9), 2416 + 100 * 32);
        assert_eq!(footprint(&vec![Some([0_u64; 10]); 3], 9), 3 * 88 + 16);
        assert_eq!(footprint(&BTreeMap::from([(1_u64, 2_u64)]), 9), 2 * 8 * 11 + 16);
    }

    #[test]
    fn a_small_variant_weighs_as_much_as_its_type() {
        let sparse = vec![None::<[u64; 32]>; 100];
        assert!((26_400..33_000).contains(&footprint(&sparse, 9)));
    }

    #[test]
    fn json_weighs_its_objects_but_not_brackets_in_strings() {
        assert!(parsed(br#"{"a":{"b":1}}"#) > 2 * 632);
        assert!(parsed(br#""{{{\"{{{""#) < 64);
    }

    #[test]
    fn a_value_that_nests_too_deeply_counts_as_far_as_the_limit() {
        let deep = (String::from("a"), vec![vec![String::from("b")]]);
        assert_eq!(footprint(&deep, 2), 32);
    }
}
