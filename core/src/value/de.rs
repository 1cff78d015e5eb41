//! Decoding: bincode's borrowing deserializer behind the guard.
//!
//! bincode's own limit is not used. It is fixed at compile time, counts integers at full width,
//! bounds neither time nor depth, and still lets a few bytes allocate all of it.

use std::fmt;
use std::marker::PhantomData;

use bincode::error::DecodeError;
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, IntoDeserializer, MapAccess,
    SeqAccess, VariantAccess, Visitor,
};

use super::CodecError;
use super::guard::{Fault, Guard, Guarded, Level, VariantsBy, items_fit};
use super::json;
use super::names::{Name, Names};
use super::trace::{Collection, Kind};

/// Decodes the whole of `bytes` as a `T`.
#[inline(always)]
pub(super) fn decode<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    depth: usize,
    guard: &Guard,
) -> Result<T, CodecError> {
    let seed = guard.wrap(PhantomData::<T>, depth);
    let result = bincode::serde::seed_decode_from_slice(seed, bytes, bincode::config::standard());
    guard.check(depth)?;
    match result {
        Ok((value, read)) if read == bytes.len() => Ok(value),
        Ok((_, read)) => {
            Err(CodecError::OtherShape(format!("it ends after {read} of {} bytes", bytes.len())))
        }
        Err(error) => Err(describe(error)),
    }
}

#[cold]
fn describe(error: DecodeError) -> CodecError {
    CodecError::OtherShape(match error {
        DecodeError::OtherString(message) => message,
        DecodeError::UnexpectedEnd { .. } => "the input ends before the value does".to_owned(),
        other => format!("the input is not an encoding of this type: {other}"),
    })
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Guarded<'_, S> {
    type Value = S::Value;

    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(self.level.wrap(deserializer))
    }
}

/// Methods that read a value with nothing inside it, so the visitor needs no wrapper.
macro_rules! leaves {
    ($($method:ident($($arg:ident: $ty:ty),*) $($kind:ident)?;)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($arg: $ty,)* visitor: V) -> Result<V::Value, D::Error> {
            $(self.level.guard.trace.primitive(Kind::$kind);)?
            self.inner.$method($($arg,)* visitor)
        }
    )*};
}

/// Methods that read a value with others inside it. `Counted` marks a length taken from the input.
macro_rules! nested {
    ($($method:ident($($arg:ident: $ty:ty),*) $($counted:ident)?;)*) => {$(
        #[inline]
        fn $method<V>(self, $($arg: $ty,)* visitor: V) -> Result<V::Value, Self::Error>
        where
            V: Visitor<'de>,
        {
            let visitor = self.level.wrap(visitor);
            $(let visitor = $counted(visitor);)?
            self.inner.$method($($arg,)* visitor)
        }
    )*};
}

/// Methods that need the input to say what comes next.
macro_rules! unsupported {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, D::Error> {
            Err(self.level.guard.refuse(Fault::NeedsSelfDescription, Error::custom))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Guarded<'_, D> {
    type Error = D::Error;

    leaves! {
        deserialize_i8() I8; deserialize_i16() Signed; deserialize_i32() Signed;
        deserialize_i64() Signed; deserialize_i128() Signed;
        deserialize_u16() Unsigned; deserialize_u32() Unsigned;
        deserialize_u64() Unsigned; deserialize_u128() Unsigned;
        deserialize_f32() F32; deserialize_f64() F64;
        deserialize_bool() Bool; deserialize_char() Char;
        deserialize_str() Collection; deserialize_bytes() Collection;
        deserialize_unit(); deserialize_unit_struct(name: Name);
    }

    nested! {
        deserialize_seq() Counted;
        deserialize_map() Counted;
        deserialize_tuple(len: usize);
        deserialize_tuple_struct(name: Name, len: usize);
    }

    unsupported! { deserialize_any deserialize_identifier deserialize_ignored_any }

    #[inline(always)]
    fn deserialize_u8<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.level.guard.trace.byte();
        self.inner.deserialize_u8(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V>(self, name: Name, visitor: V) -> Result<V::Value, D::Error>
    where
        V: Visitor<'de>,
    {
        if name == json::NAME {
            self.level.guard.trace.primitive(Kind::Json);
            return visitor.visit_newtype_struct(self);
        }
        self.inner.deserialize_newtype_struct(name, self.level.wrap(visitor))
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.level.guard.trace.primitive(Kind::Option);
        self.inner.deserialize_option(self.level.wrap(visitor))
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Name,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.level.guard.trace.read_struct(name, fields);
        self.inner.deserialize_struct(name, fields, self.level.wrap(visitor))
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        listed: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let visitor = Enum { inner: visitor, level: self.level, name, listed };
        self.inner.deserialize_enum(name, listed, visitor)
    }

    // bincode's owned paths allocate the claimed length first. Borrowing checks it first.
    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.level.guard.trace.primitive(Kind::Collection);
        visitor.visit_string(<&str>::deserialize(self.inner)?.to_owned())
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.level.guard.trace.primitive(Kind::Collection);
        visitor.visit_byte_buf(<&[u8]>::deserialize(self.inner)?.to_vec())
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Visits that go one level down.
macro_rules! descents {
    ($($method:ident($source:ident);)*) => {$(
        #[inline]
        fn $method<A: $source<'de>>(self, source: A) -> Result<V::Value, A::Error> {
            let level = self.level.descend(A::Error::custom)?;
            self.inner.$method(level.wrap(source))
        }
    )*};
}

// These are all the visits that bincode makes for an option, a tuple or a struct.
impl<'de, V: Visitor<'de>> Visitor<'de> for Guarded<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    descents! {
        visit_some(Deserializer);
        visit_newtype_struct(Deserializer);
        visit_seq(SeqAccess);
    }

    #[inline]
    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }
}

/// A visitor that checks the length of a sequence or map before any item is read.
struct Counted<'a, V>(Guarded<'a, V>);

impl<'de, V: Visitor<'de>> Visitor<'de> for Counted<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(formatter)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let len = access.size_hint();
        self.visit(access, len, V::visit_seq)
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let len = access.size_hint();
        self.visit(access, len, V::visit_map)
    }
}

impl<'a, V> Counted<'a, V> {
    #[inline]
    fn visit<A, T, E: Error>(
        self,
        access: A,
        len: Option<usize>,
        visit: impl FnOnce(V, Items<'a, A>) -> Result<T, E>,
    ) -> Result<T, E> {
        let Guarded { inner: visitor, level } = self.0;
        claim(level, len)?;
        let level = level.descend(E::custom)?;
        let collection = level.guard.trace.open_collection();
        let value = visit(visitor, Items { inner: access, level, collection });
        level.guard.trace.close_collection(collection);
        value
    }
}

/// The items of an open sequence or map.
struct Items<'a, A> {
    inner: A,
    level: Level<'a>,
    collection: Collection,
}

/// Charges a length to the whole value, so that nesting cannot multiply what the input allows.
/// bincode's size hint is always the exact length it read.
#[inline]
fn claim<E: Error>(Level { guard, .. }: Level<'_>, len: Option<usize>) -> Result<(), E> {
    guard.add_items(len.unwrap_or(usize::MAX));
    if items_fit(guard.items(), guard.input) {
        Ok(())
    } else {
        Err(guard.refuse(Fault::FalseLength, E::custom))
    }
}

/// Collections reserve room by the hint, so it is withheld once items outnumber the input's bytes.
#[inline]
fn credible(Level { guard, .. }: Level<'_>, hint: Option<usize>) -> Option<usize> {
    hint.filter(|_| guard.items() <= guard.input)
}

/// Methods that read one value of an open compound. `begins` marks those that begin an item, and
/// `weighs` those whose value goes on the heap.
macro_rules! items {
    ($($method:ident -> $output:ty $(, begins $collection:ident)? $(=> weighs $level:ident)?;)*) => {
        $(
            #[inline]
            fn $method<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<$output, A::Error> {
                $(self.level.guard.trace.begin_item(self.$collection);)?
                $(self.$level.guard.weigh_item::<S::Value>();)?
                self.inner.$method(self.level.wrap(seed))
            }
        )*

        #[inline]
        fn size_hint(&self) -> Option<usize> {
            credible(self.level, self.inner.size_hint())
        }
    };
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Guarded<'_, A> {
    type Error = A::Error;

    items! { next_element_seed -> Option<S::Value>; }

    // A call for each byte of an array would cost more than reading it.
    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Result<Option<T>, A::Error> {
        self.inner.next_element_seed(self.level.wrap(PhantomData))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Items<'_, A> {
    type Error = A::Error;

    items! { next_element_seed -> Option<S::Value>, begins collection => weighs level; }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Items<'_, A> {
    type Error = A::Error;

    items! {
        next_key_seed -> Option<S::Value>, begins collection => weighs level;
        next_value_seed -> S::Value => weighs level;
    }
}

/// An enum's visitor, or the access that it is given, with what the reader says of its type.
struct Enum<'a, T> {
    inner: T,
    level: Level<'a>,
    name: Name,
    listed: Names,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Enum<'_, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    // As in encoding, the level belongs to the variant's data, and a unit variant has none.
    #[inline]
    fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<V::Value, A::Error> {
        let Self { inner: visitor, level, name, listed } = self;
        visitor.visit_enum(Enum { inner: access, level, name, listed })
    }
}

impl<'a, 'de, A: EnumAccess<'de>> EnumAccess<'de> for Enum<'a, A> {
    type Error = A::Error;
    type Variant = Guarded<'a, A::Variant>;

    #[inline]
    fn variant_seed<S>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error>
    where
        S: DeserializeSeed<'de>,
    {
        let Self { inner, level, name: type_name, listed } = self;
        let (index, variant) = inner.variant::<u32>()?;
        let listed_name = listed.get(index as usize).copied();
        let name = match &level.guard.variants_by {
            VariantsBy::ListedName => listed_name,
            VariantsBy::Index => None,
            VariantsBy::Chosen(choices) => choices.get(&(type_name, listed, index)).copied(),
        };
        match name.or(listed_name) {
            Some(name) => level.guard.trace.variant(type_name, index, name, listed),
            None if listed.is_empty() => level.guard.trace.primitive(Kind::Variant),
            None => level.guard.trace.variant(type_name, index, "", listed),
        }
        // The seed is never given the input, so it needs no wrapper.
        let identifier: Result<_, A::Error> = match name {
            Some(name) => seed.deserialize(name.into_deserializer()),
            None => seed.deserialize(index.into_deserializer()),
        };
        Ok((identifier?, level.wrap(variant)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Guarded<'_, A> {
    type Error = A::Error;

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        let level = self.level.descend(A::Error::custom)?;
        self.inner.newtype_variant_seed(level.wrap(seed))
    }

    nested! {
        tuple_variant(len: usize);
    }

    #[inline]
    fn struct_variant<V>(self, fields: Names, visitor: V) -> Result<V::Value, A::Error>
    where
        V: Visitor<'de>,
    {
        self.level.guard.trace.read_struct("", fields);
        self.inner.struct_variant(fields, self.level.wrap(visitor))
    }
}
