//! Decoding: a reader of bincode's standard format, which trusts neither its input nor users' impls.
//!
//! bincode's own reader bounds neither time nor depth, and lets a few bytes allocate all of its limit.
//! Its large error also makes each result slow to move.

use std::cell::RefCell;
use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error as _, IntoDeserializer,
    MapAccess, SeqAccess, VariantAccess, Visitor,
};

use super::CodecError;
use super::bytes::{builds_byte_array, builds_byte_vector, byte_vector};
use super::guard::{Fault, Guard, VariantsBy, items_fit};
use super::json;
use super::names::{Name, Names};
use super::trace::{Collection, Kind};

/// Decodes the whole of `bytes` as a `T`.
pub(super) fn decode<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    depth: usize,
    guard: &Guard,
) -> Result<T, CodecError> {
    let mut input = Input { rest: bytes, guard };
    let result = T::deserialize(Reader { input: &mut input, depth });
    guard.check(depth)?;
    match (result, bytes.len() - input.rest.len()) {
        (Ok(value), read) if read == bytes.len() => Ok(value),
        (Ok(_), read) => {
            Err(CodecError::OtherShape(format!("it ends after {read} of {} bytes", bytes.len())))
        }
        (Err(error), _) => Err(CodecError::OtherShape(error.to_string())),
    }
}

/// The same, at less cost, for a caller that need not know what is wrong.
#[inline(always)]
pub(super) fn try_decode<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    depth: usize,
    guard: &Guard,
) -> Option<T> {
    let mut input = Input { rest: bytes, guard };
    let value = T::deserialize(Reader { input: &mut input, depth }).ok();
    value.filter(|_| guard.fault.get().is_none() && input.rest.is_empty())
}

thread_local! {
    /// What the latest [`Error`] on this thread says.
    static PROBLEM: RefCell<String> = const { RefCell::new(String::new()) };
}

/// It takes no room, so that a result is no more than its value.
#[derive(Debug)]
struct Error;

impl std::error::Error for Error {}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&PROBLEM.try_with(|problem| problem.borrow().clone()).unwrap_or_default())
    }
}

impl de::Error for Error {
    #[cold]
    fn custom<T: fmt::Display>(problem: T) -> Self {
        let problem = problem.to_string();
        let _ = PROBLEM.try_with(|latest| latest.replace(problem));
        Self
    }
}

#[cold]
fn cut_short() -> Error {
    Error::custom("the input ends before the value does")
}

#[cold]
fn invalid(what: &str) -> Error {
    Error::custom(format_args!("the input is not an encoding of this type: it has {what}"))
}

struct Input<'de, 'g> {
    rest: &'de [u8],
    guard: &'g Guard,
}

impl<'de> Input<'de, '_> {
    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let bytes;
        (bytes, self.rest) = self.rest.split_first_chunk().ok_or_else(cut_short)?;
        Ok(*bytes)
    }

    #[inline(always)]
    fn byte(&mut self) -> Result<u8, Error> {
        self.array().map(|[byte]| byte)
    }

    #[inline(always)]
    fn flag(&mut self, otherwise: &str) -> Result<bool, Error> {
        match self.byte()? {
            flag @ (0 | 1) => Ok(flag == 1),
            _ => Err(invalid(otherwise)),
        }
    }

    /// A number of at most `width` bytes. One up to 250 stands for itself, and the next four say that
    /// 2, 4, 8 or 16 bytes follow.
    #[inline(always)]
    fn number(&mut self, width: usize) -> Result<u128, Error> {
        Ok(match self.byte()? {
            small @ ..=250 => small.into(),
            251 => u16::from_le_bytes(self.array()?).into(),
            252 if width >= 4 => u32::from_le_bytes(self.array()?).into(),
            253 if width >= 8 => u64::from_le_bytes(self.array()?).into(),
            254 if width >= 16 => u128::from_le_bytes(self.array()?),
            _ => return Err(invalid("a number that is too wide")),
        })
    }

    #[inline(always)]
    fn length(&mut self) -> Result<usize, Error> {
        Ok(self.number(size_of::<u64>())?.try_into().unwrap_or(usize::MAX))
    }

    #[inline]
    fn bytes(&mut self) -> Result<&'de [u8], Error> {
        let (len, bytes) = (self.length()?, &mut self.rest);
        bytes.split_off(..len).ok_or_else(cut_short)
    }

    #[inline]
    fn text(&mut self) -> Result<&'de str, Error> {
        str::from_utf8(self.bytes()?).map_err(|_| invalid("text that is not UTF-8"))
    }

    fn character(&mut self) -> Result<char, Error> {
        let start = self.rest[..self.rest.len().min(size_of::<char>())].utf8_chunks().next();
        let first = start.ok_or_else(cut_short)?.valid().chars().next();
        let first = first.ok_or_else(|| invalid("a character that is not UTF-8"))?;
        self.rest = &self.rest[first.len_utf8()..];
        Ok(first)
    }

    #[cold]
    fn refuse(&self, fault: Fault) -> Error {
        self.guard.refuse(fault, Error::custom)
    }

    /// Charges a length to the whole value, so that nesting cannot multiply what the input allows.
    #[inline]
    fn claim(&self, len: usize) -> Result<(), Error> {
        self.guard.add_items(len);
        let fits = items_fit(self.guard.items(), self.guard.input);
        fits.then_some(()).ok_or_else(|| self.refuse(Fault::FalseLength))
    }

    /// Collections reserve room by the hint, so it is withheld once items outnumber the input's bytes.
    #[inline]
    fn credible(&self, hint: usize) -> Option<usize> {
        (self.guard.items() <= self.guard.input).then_some(hint)
    }
}

/// A place within a value. It is two words, so that it travels in registers.
struct Reader<'a, 'de, 'g> {
    input: &'a mut Input<'de, 'g>,
    /// How many more levels are allowed.
    depth: usize,
}

impl<'a, 'de, 'g> Reader<'a, 'de, 'g> {
    #[inline(always)]
    fn again(&mut self) -> Reader<'_, 'de, 'g> {
        Reader { input: self.input, depth: self.depth }
    }

    #[inline(always)]
    fn descend(self) -> Result<Self, Error> {
        match self.depth.checked_sub(1) {
            Some(depth) => Ok(Self { depth, ..self }),
            None => Err(self.input.refuse(Fault::TooDeep)),
        }
    }

    /// Notes a primitive, which is then read from what this returns.
    #[inline(always)]
    fn primitive(self, kind: Kind) -> &'a mut Input<'de, 'g> {
        self.input.guard.trace.primitive(kind);
        self.input
    }

    /// Reads a sequence or a map, whose length is checked before any item is read.
    #[inline(always)]
    fn collection<T>(
        self,
        visit: impl FnOnce(Items<'a, 'de, 'g>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (left, trace) = (self.input.length()?, &self.input.guard.trace);
        self.input.claim(left)?;
        let (reader, collection) = (self.descend()?, trace.open_collection());
        let value = visit(Items { reader, left, collection });
        trace.close_collection(collection);
        value
    }
}

/// Methods that read an integer, each with its type and the visit. A signed one has its sign in the
/// lowest bit.
macro_rules! integers {
    ($($unsigned:ident $u:ty, $visit_u:ident; $signed:ident $i:ty, $visit_i:ident;)*) => {$(
        #[inline]
        fn $unsigned<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit_u(self.primitive(Kind::Unsigned).number(size_of::<$u>())? as $u)
        }

        #[inline]
        fn $signed<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let number = self.primitive(Kind::Signed).number(size_of::<$u>())? as $u;
            visitor.$visit_i((number >> 1) as $i ^ -((number & 1) as $i))
        }
    )*};
}

/// Methods that read another value with nothing inside it.
macro_rules! leaves {
    ($($method:ident $kind:ident, $visit:ident(|$input:ident| $read:expr);)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let $input = self.primitive(Kind::$kind);
            visitor.$visit($read)
        }
    )*};
}

/// Methods that need the input to say what comes next.
macro_rules! unsupported {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
            Err(self.input.refuse(Fault::NeedsSelfDescription))
        }
    )*};
}

impl<'de> Deserializer<'de> for Reader<'_, 'de, '_> {
    type Error = Error;

    integers! {
        deserialize_u16 u16, visit_u16; deserialize_i16 i16, visit_i16;
        deserialize_u32 u32, visit_u32; deserialize_i32 i32, visit_i32;
        deserialize_u64 u64, visit_u64; deserialize_i64 i64, visit_i64;
        deserialize_u128 u128, visit_u128; deserialize_i128 i128, visit_i128;
    }

    leaves! {
        deserialize_i8 I8, visit_i8(|input| input.byte()?.cast_signed());
        deserialize_f32 F32, visit_f32(|input| f32::from_le_bytes(input.array()?));
        deserialize_f64 F64, visit_f64(|input| f64::from_le_bytes(input.array()?));
        deserialize_bool Bool, visit_bool(|input| input.flag("a `bool` that is neither 0 nor 1")?);
        deserialize_char Char, visit_char(|input| input.character()?);
        deserialize_str Collection, visit_borrowed_str(|input| input.text()?);
        deserialize_string Collection, visit_string(|input| input.text()?.to_owned());
        deserialize_bytes Collection, visit_borrowed_bytes(|input| input.bytes()?);
        deserialize_byte_buf Collection, visit_byte_buf(|input| input.bytes()?.to_vec());
    }

    unsupported! { deserialize_any deserialize_identifier deserialize_ignored_any }

    #[inline(always)]
    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.input.guard.trace.bytes(1);
        visitor.visit_u8(self.input.byte()?)
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_unit_struct<V>(self, _: Name, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Error> {
        match self.again().primitive(Kind::Option).flag("an `Option` that is neither 0 nor 1")? {
            true => visitor.visit_some(self.descend()?),
            false => visitor.visit_none(),
        }
    }

    #[inline(always)]
    fn deserialize_newtype_struct<V>(self, name: Name, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        if name == json::NAME {
            self.input.guard.trace.primitive(Kind::Json);
            return visitor.visit_newtype_struct(self);
        }
        visitor.visit_newtype_struct(self.descend()?)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !builds_byte_vector::<V>() {
            return self.collection(|items| visitor.visit_seq(items));
        }
        self.collection(|Items { reader, left, .. }| {
            byte_vector(visitor, reader.input.rest.split_off(..left).ok_or_else(cut_short)?)
        })
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.collection(|items| visitor.visit_map(items))
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        let reader = self.descend()?;
        if !builds_byte_array::<V>() {
            return visitor.visit_seq(Fields { reader, left: len });
        }
        let bytes = reader.input.rest.split_off(..len).ok_or_else(cut_short)?;
        reader.input.guard.trace.bytes(len as u32);
        visitor.visit_seq(Bytes(bytes))
    }

    #[inline(always)]
    fn deserialize_tuple_struct<V>(self, _: Name, len: usize, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        self.deserialize_tuple(len, visitor)
    }

    #[inline(always)]
    fn deserialize_struct<V>(self, name: Name, fields: Names, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        self.input.guard.trace.read_struct(name, fields);
        self.deserialize_tuple(fields.len(), visitor)
    }

    // As in encoding, the level belongs to the variant's data, and a unit variant has none.
    #[inline]
    fn deserialize_enum<V>(self, name: Name, listed: Names, visitor: V) -> Result<V::Value, Error>
    where
        V: Visitor<'de>,
    {
        visitor.visit_enum(Enum { reader: self, name, listed })
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// The values of an open tuple or struct.
struct Fields<'a, 'de, 'g> {
    reader: Reader<'a, 'de, 'g>,
    left: usize,
}

impl<'de> SeqAccess<'de> for Fields<'_, 'de, '_> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'de>,
    {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(self.reader.again()).map(Some)
    }

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, Error> {
        self.next_element_seed(std::marker::PhantomData)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.reader.input.credible(self.left)
    }
}

/// The rest of an array of bytes.
struct Bytes<'de>(&'de [u8]);

impl<'de> SeqAccess<'de> for Bytes<'de> {
    type Error = Error;

    #[inline(always)]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'de>,
    {
        self.0.split_off_first().map(|byte| seed.deserialize(byte.into_deserializer())).transpose()
    }
}

/// The items of an open sequence or map.
struct Items<'a, 'de, 'g> {
    reader: Reader<'a, 'de, 'g>,
    left: usize,
    collection: Collection,
}

impl<'de> SeqAccess<'de> for Items<'_, 'de, '_> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'de>,
    {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        self.reader.input.guard.trace.begin_item(self.collection);
        self.next_value_seed(seed).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.reader.input.credible(self.left)
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de, '_> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Error>
    where
        S: DeserializeSeed<'de>,
    {
        self.next_element_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.reader.input.guard.weigh_item::<S::Value>();
        seed.deserialize(self.reader.again())
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        SeqAccess::size_hint(self)
    }
}

/// An enum, with what the reader says of its type.
struct Enum<'a, 'de, 'g> {
    reader: Reader<'a, 'de, 'g>,
    name: Name,
    listed: Names,
}

impl<'a, 'de, 'g> EnumAccess<'de> for Enum<'a, 'de, 'g> {
    type Error = Error;
    type Variant = Reader<'a, 'de, 'g>;

    #[inline]
    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), Error>
    where
        S: DeserializeSeed<'de>,
    {
        let Self { reader, name: type_name, listed } = self;
        let (index, guard) = (reader.input.number(size_of::<u32>())? as u32, reader.input.guard);
        let listed_name = listed.get(index as usize).copied();
        let name = match &guard.variants_by {
            VariantsBy::ListedName => listed_name,
            VariantsBy::Index => None,
            VariantsBy::Chosen(choices) => choices.get(&(type_name, listed, index)).copied(),
        };
        match name.or(listed_name) {
            Some(name) => guard.trace.variant(type_name, index, name, listed),
            None if listed.is_empty() => guard.trace.primitive(Kind::Variant),
            None => guard.trace.variant(type_name, index, "", listed),
        }
        let identifier: Result<_, Error> = match name {
            Some(name) => seed.deserialize(name.into_deserializer()),
            None => seed.deserialize(index.into_deserializer()),
        };
        Ok((identifier?, reader))
    }
}

impl<'de> VariantAccess<'de> for Reader<'_, 'de, '_> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.descend()?)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(len, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_struct("", fields, visitor)
    }
}
