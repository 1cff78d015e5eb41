//! Encoding: bincode's serializer, or JSON's, behind the guard.

use crate::rng::mix;
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use serde::ser::{self, Error as _, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::CodecError;
use super::bytes::{is_byte, to_byte};
use super::guard::{Fault, Flag, Guard, Guarded, Level, Output, items_fit};
use super::json;
use super::names::Name;
use super::trace::{Collection, Kind};

/// Appends `value` to `out`, which grows by no more than `room`, and returns the length of the whole
/// encoding.
#[inline(always)]
pub(super) fn encode<T: Serialize + ?Sized>(
    value: &T,
    room: usize,
    depth: usize,
    guard: &Guard,
    out: &mut Vec<u8>,
) -> Result<usize, CodecError> {
    let start = out.len();
    guard.output.end.set(start.saturating_add(room));
    guard.output.bytes.replace(std::mem::take(out));
    let lent = Lent(out, &guard.output);
    write(value, depth, guard, &guard.output)?;
    drop(lent);
    let size = (out.len() - start).saturating_add(guard.output.dropped.get());
    if !items_fit(guard.items(), size) {
        return Err(Fault::TooManyEmptyItems.into_error(depth));
    }
    Ok(size)
}

/// A hash of the encoding of `value`, in which the order of a map's entries does not count.
pub(super) fn digest<T: Serialize + ?Sized>(value: &T, depth: usize) -> Result<u64, CodecError> {
    let guard = Guard { is_digesting: true, ..Guard::default() };
    write(value, depth, &guard, Digesting(&guard))?;
    Ok(guard.digest.get())
}

#[inline(always)]
fn write<T: Serialize + ?Sized>(
    value: &T,
    depth: usize,
    guard: &Guard,
    writer: impl Writer,
) -> Result<(), CodecError> {
    let value = guard.wrap(value, depth);
    match bincode::serde::encode_into_writer(value, writer, bincode::config::standard()) {
        Ok(()) if guard.fault.get().is_none() => Ok(()),
        written => Err(explain(written.err(), guard, depth)),
    }
}

/// The guard's fault goes first, since a user's impl may have reworded or swallowed its error.
#[cold]
fn explain(error: Option<EncodeError>, guard: &Guard, depth: usize) -> CodecError {
    guard.check(depth).err().unwrap_or_else(|| {
        CodecError::Invalid(match error.expect("there is an error or a fault") {
            EncodeError::OtherString(message) => message,
            other => other.to_string(),
        })
    })
}

impl Writer for &Output {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.append(bytes.len(), |out| out.extend_from_slice(bytes));
        Ok(())
    }
}

/// A buffer that is lent to an output, and comes back even if a user's impl panics.
struct Lent<'a>(&'a mut Vec<u8>, &'a Output);

impl Drop for Lent<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.0 = self.1.bytes.take();
    }
}

/// Keeps nothing of what is written but the guard's digest.
pub(super) struct Digesting<'a>(&'a Guard);

impl Writer for Digesting<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.0.digest.set(xxh3_64_with_seed(bytes, self.0.digest.get()));
        Ok(())
    }
}

impl<T: Serialize + ?Sized> Serialize for Guarded<'_, &T> {
    #[inline(always)]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.inner.serialize(self.level.wrap(serializer))
    }
}

/// Methods that write a primitive of this kind.
macro_rules! primitives {
    ($($method:ident($ty:ty) $kind:ident $(, $is_finite:ident)?;)*) => {$(
        #[inline]
        fn $method(self, value: $ty) -> Result<S::Ok, S::Error> {
            $(if self.level.guard.is_json && !value.$is_finite() {
                return Err(self.level.guard.refuse(Fault::NotFinite, S::Error::custom));
            })?
            self.level.guard.trace.primitive(Kind::$kind);
            self.inner.$method(value)
        }
    )*};
}

impl<'a> Level<'a> {
    /// JSON writes this value as `null`.
    #[inline]
    fn note_null(self) {
        if self.is(Flag::InSome) && self.guard.is_json {
            self.guard.trace.note_some_as_null();
        }
    }

    #[inline]
    fn open_items<C, E: ser::Error>(
        self,
        len: Option<usize>,
        open: impl FnOnce() -> Result<C, E>,
    ) -> Result<Items<'a, C>, E> {
        let level = self.descend(E::custom)?;
        match len {
            Some(len) => self.guard.add_items(len),
            None if self.guard.is_json => {}
            None => return Err(self.guard.refuse(Fault::UnknownLength, E::custom)),
        }
        let (inner, collection) = (open()?, self.guard.trace.open_collection());
        Ok(Items { inner, level, collection, digest: self.guard.digest.get() })
    }

    #[inline]
    fn open_fields<C>(self, type_name: Name, inner: C) -> Fields<'a, C> {
        Fields { inner, level: self, type_name, start: self.guard.trace.position(), count: 0 }
    }

    #[inline]
    fn note_variant(self, type_name: Name, index: u32, variant: Name) {
        self.guard.trace.variant(type_name, index, variant, &[]);
    }
}

#[cold]
fn cut(text: &str, longest: usize) -> String {
    let kept = &text[..text.floor_char_boundary(longest)];
    format!("{kept}… ({} more bytes)", text.len() - kept.len())
}

impl<'a, S: Serializer> Serializer for Guarded<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Items<'a, S::SerializeSeq>;
    type SerializeMap = Items<'a, S::SerializeMap>;
    type SerializeTuple = Tuple<'a, S::SerializeTuple>;
    type SerializeTupleStruct = Guarded<'a, S::SerializeTupleStruct>;
    type SerializeTupleVariant = Guarded<'a, S::SerializeTupleVariant>;
    type SerializeStruct = Fields<'a, S::SerializeStruct>;
    type SerializeStructVariant = Fields<'a, S::SerializeStructVariant>;

    primitives! {
        serialize_bool(bool) Bool;
        serialize_i8(i8) I8;
        serialize_i16(i16) Signed;
        serialize_i32(i32) Signed;
        serialize_i64(i64) Signed;
        serialize_i128(i128) Signed;
        serialize_u16(u16) Unsigned;
        serialize_u32(u32) Unsigned;
        serialize_u64(u64) Unsigned;
        serialize_u128(u128) Unsigned;
        serialize_f32(f32) F32, is_finite;
        serialize_f64(f64) F64, is_finite;
        serialize_char(char) Char;
    }

    #[inline(always)]
    fn serialize_u8(self, value: u8) -> Result<S::Ok, S::Error> {
        self.level.guard.trace.bytes(1);
        self.inner.serialize_u8(value)
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<S::Ok, S::Error> {
        self.level.guard.trace.primitive(Kind::Collection);
        let is_hashed = self.level.is(Flag::JsonText) && self.level.guard.is_digesting;
        match is_hashed.then(|| json::digest(value)).flatten() {
            Some(digest) => self.inner.serialize_u64(digest),
            None => self.inner.serialize_bytes(value),
        }
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<S::Ok, S::Error> {
        self.level.guard.trace.primitive(Kind::Collection);
        match self.level.guard.longest_text {
            Some(longest) if value.len() > longest => {
                self.inner.serialize_str(&cut(value, longest))
            }
            Some(_) | None => self.inner.serialize_str(value),
        }
    }

    #[inline]
    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.level.note_null();
        self.level.guard.trace.primitive(Kind::Option);
        self.inner.serialize_none()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<S::Ok, S::Error> {
        let level = self.level.descend(S::Error::custom)?.with(Flag::InSome);
        level.guard.trace.primitive(Kind::Option);
        self.inner.serialize_some(&level.wrap(value))
    }

    #[inline]
    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        self.level.note_null();
        self.inner.serialize_unit()
    }

    #[inline]
    fn serialize_unit_struct(self, name: Name) -> Result<S::Ok, S::Error> {
        self.level.note_null();
        self.inner.serialize_unit_struct(name)
    }

    #[inline]
    fn serialize_newtype_struct<T>(self, name: Name, value: &T) -> Result<S::Ok, S::Error>
    where
        T: Serialize + ?Sized,
    {
        if name == json::NAME || name == json::WITH_SOME_AS_NULL {
            let trace = &self.level.guard.trace;
            if name != json::NAME {
                trace.note_some_as_null();
            }
            trace.primitive(Kind::Json);
            return value.serialize(self.level.with(Flag::JsonText).wrap(self.inner));
        }
        let level = self.level.descend(S::Error::custom)?;
        let level = if self.level.is(Flag::InSome) { level.with(Flag::InSome) } else { level };
        self.inner.serialize_newtype_struct(name, &level.wrap(value))
    }

    #[inline]
    fn serialize_unit_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
    ) -> Result<S::Ok, S::Error> {
        self.level.note_variant(name, index, variant);
        self.inner.serialize_unit_variant(name, index, variant)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        let level = self.level.descend(S::Error::custom)?;
        level.note_variant(name, index, variant);
        self.inner.serialize_newtype_variant(name, index, variant, &level.wrap(value))
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Self::SerializeSeq, S::Error> {
        self.level.open_items(len, || self.inner.serialize_seq(len))
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Self::SerializeMap, S::Error> {
        self.level.open_items(len, || self.inner.serialize_map(len))
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Result<S::Ok, S::Error> {
        let (mut items, guard) = (items.into_iter(), self.level.guard);
        let (least, most) = items.size_hint();
        let mut seq = self.serialize_seq(most.filter(|most| *most == least))?;
        if is_byte::<I::Item>() && guard.has_output() {
            guard.output.append(least, |out| out.extend(items.map(|item| to_byte(&item))));
        } else {
            items.try_for_each(|item| ser::SerializeSeq::serialize_element(&mut seq, &item))?;
        }
        ser::SerializeSeq::end(seq)
    }

    #[inline(always)]
    fn serialize_tuple(self, len: usize) -> Result<Self::SerializeTuple, S::Error> {
        let level = self.level.descend(S::Error::custom)?;
        Ok(Tuple {
            inner: self.inner.serialize_tuple(len)?,
            level,
            held: [0; HELD],
            start: 0,
            end: 0,
        })
    }

    #[inline]
    fn serialize_tuple_struct(
        self,
        name: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleStruct, S::Error> {
        let level = self.level.descend(S::Error::custom)?;
        Ok(level.wrap(self.inner.serialize_tuple_struct(name, len)?))
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeTupleVariant, S::Error> {
        let level = self.level.descend(S::Error::custom)?;
        level.note_variant(name, index, variant);
        Ok(level.wrap(self.inner.serialize_tuple_variant(name, index, variant, len)?))
    }

    #[inline]
    fn serialize_struct(self, name: Name, len: usize) -> Result<Self::SerializeStruct, S::Error> {
        let level = self.level.descend(S::Error::custom)?;
        Ok(level.open_fields(name, self.inner.serialize_struct(name, len)?))
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
        len: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        let level = self.level.descend(S::Error::custom)?;
        level.note_variant(name, index, variant);
        Ok(level.open_fields("", self.inner.serialize_struct_variant(name, index, variant, len)?))
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.level.guard.is_json
    }
}

/// An open sequence or map.
pub(super) struct Items<'a, C> {
    inner: C,
    level: Level<'a>,
    collection: Collection,
    /// For a map: the digest before it, plus that of each of its entries so far.
    digest: u64,
}

impl<C: ser::SerializeSeq> ser::SerializeSeq for Items<'_, C> {
    type Ok = C::Ok;
    type Error = C::Error;

    #[inline]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), C::Error> {
        self.level.guard.trace.begin_item(self.collection);
        self.inner.serialize_element(&self.level.wrap(value))
    }

    #[inline]
    fn end(self) -> Result<C::Ok, C::Error> {
        self.level.guard.trace.close_collection(self.collection);
        self.inner.end()
    }
}

impl<C: ser::SerializeMap> ser::SerializeMap for Items<'_, C> {
    type Ok = C::Ok;
    type Error = C::Error;

    #[inline]
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), C::Error> {
        self.level.guard.trace.begin_item(self.collection);
        self.level.guard.digest.set(0);
        self.inner.serialize_key(&self.level.wrap(key))
    }

    #[inline]
    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), C::Error> {
        self.inner.serialize_value(&self.level.wrap(value))?;
        self.digest = self.digest.wrapping_add(self.level.guard.digest.get());
        Ok(())
    }

    #[inline]
    fn end(self) -> Result<C::Ok, C::Error> {
        self.level.guard.trace.close_collection(self.collection);
        self.level.guard.digest.set(mix(self.digest));
        self.inner.end()
    }
}

/// An open tuple or array. Bytes in a row are gathered, so that the compiler turns the loop
/// over a short array into one copy.
pub(super) struct Tuple<'a, C> {
    inner: C,
    level: Level<'a>,
    /// The elements from `start` to `end` are bytes that have not been written. Each lies in `held` at its
    /// index modulo [`HELD`]. The compiler can follow `end`, as a flush does not change it.
    held: [u8; HELD],
    start: usize,
    end: usize,
}

/// The longest array that serde itself writes.
const HELD: usize = 32;

impl<C: ser::SerializeTuple> Tuple<'_, C> {
    #[inline(always)]
    fn flush(&mut self) -> Result<(), C::Error> {
        let start = std::mem::replace(&mut self.start, self.end);
        let (bytes, guard) = (&self.held[start % HELD..][..self.end - start], self.level.guard);
        if !bytes.is_empty() && guard.has_output() {
            guard.trace.bytes(bytes.len() as u32);
            guard.output.append(bytes.len(), |out| out.extend_from_slice(bytes));
            return Ok(());
        }
        for byte in bytes {
            self.inner.serialize_element(&self.level.wrap(byte))?;
        }
        Ok(())
    }
}

impl<C: ser::SerializeTuple> ser::SerializeTuple for Tuple<'_, C> {
    type Ok = C::Ok;
    type Error = C::Error;

    #[inline(always)]
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), C::Error> {
        if !is_byte::<T>() {
            self.flush()?;
            (self.start, self.end) = (0, 0);
            return self.inner.serialize_element(&self.level.wrap(value));
        }
        if self.end >= HELD && self.end.is_multiple_of(HELD) {
            self.flush()?;
        }
        self.held[self.end % HELD] = to_byte(value);
        self.end += 1;
        Ok(())
    }

    #[inline(always)]
    fn end(mut self) -> Result<C::Ok, C::Error> {
        self.flush()?;
        self.inner.end()
    }
}

/// The traits that write the values of a tuple with a name.
macro_rules! tuples {
    ($($state:ident: $method:ident;)*) => {$(
        impl<C: ser::$state> ser::$state for Guarded<'_, C> {
            type Ok = C::Ok;
            type Error = C::Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), C::Error> {
                self.inner.$method(&self.level.wrap(value))
            }

            #[inline]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.inner.end()
            }
        }
    )*};
}

tuples! {
    SerializeTupleStruct: serialize_field;
    SerializeTupleVariant: serialize_field;
}

/// An open struct, or a variant with named fields.
pub(super) struct Fields<'a, C> {
    inner: C,
    level: Level<'a>,
    type_name: Name,
    /// Its position in the trace.
    start: u64,
    count: usize,
}

/// The traits that write named fields.
macro_rules! structs {
    ($($state:ident)*) => {$(
        impl<C: ser::$state> ser::$state for Fields<'_, C> {
            type Ok = C::Ok;
            type Error = C::Error;

            #[inline]
            fn serialize_field<T>(&mut self, key: Name, value: &T) -> Result<(), C::Error>
            where
                T: Serialize + ?Sized,
            {
                self.level.guard.trace.write_field(self.start, self.count, key);
                self.count += 1;
                self.inner.serialize_field(key, &self.level.wrap(value))
            }

            // bincode knows fields only by position, so the reader would take the next field's
            // bytes for this one.
            fn skip_field(&mut self, key: Name) -> Result<(), C::Error> {
                if self.level.guard.is_json {
                    return self.inner.skip_field(key);
                }
                Err(self.level.guard.refuse(Fault::SkippedField(key), C::Error::custom))
            }

            #[inline]
            fn end(self) -> Result<C::Ok, C::Error> {
                self.level.guard.trace.close_struct(self.start, self.type_name, self.count);
                self.inner.end()
            }
        }
    )*};
}

structs!(SerializeStruct SerializeStructVariant);
