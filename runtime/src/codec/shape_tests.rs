//! A reader gets the value that was written or an error, and an unchanged type is never refused.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::{self, Debug};

use bytes::Bytes;
use serde::de::{DeserializeOwned, EnumAccess, VariantAccess, Visitor};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use tasklane_core::internals::Key;

use super::{CodecError, Json, Limits, decode, decode_described, digest, encode, encode_described};

const LIMITS: Limits = Limits { bytes: usize::MAX, depth: 128 };

/// As a task, a result or a record is read.
fn as_value<R: Serialize + DeserializeOwned>(written: &impl Serialize) -> Result<R, CodecError> {
    let mut bytes = Vec::new();
    encode(written, LIMITS, &mut bytes)?;
    decode(&bytes, LIMITS.depth)
}

/// As a key or a checkpoint is read.
fn as_key<R: DeserializeOwned>(written: &impl Serialize) -> Result<R, CodecError> {
    let mut bytes = Vec::new();
    let len = encode_described(written, LIMITS, &mut bytes)?;
    let (bytes, shape) = bytes.split_at(len);
    decode_described(Key { bytes, shape }, LIMITS.depth)
}

#[track_caller]
fn assert_refused<R: Debug + Serialize + DeserializeOwned>(written: impl Serialize) {
    for read in [as_value::<R>(&written), as_key::<R>(&written)] {
        assert!(matches!(read, Err(CodecError::OtherShape(_))), "{read:?}");
    }
}

#[track_caller]
fn assert_read<R: Debug + PartialEq + Serialize + DeserializeOwned>(
    written: impl Serialize,
    read: R,
) {
    assert_eq!(as_value::<R>(&written).as_ref(), Ok(&read));
    assert_eq!(as_key::<R>(&written), Ok(read));
}

#[track_caller]
fn assert_comes_back<T: Clone + Debug + PartialEq + Serialize + DeserializeOwned>(value: T) {
    assert_read(value.clone(), value);
}

macro_rules! types {
    ($($item:item)*) => {$(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*};
}

types! {
    struct Pay { from: u64, to: u64 }
    struct Swapped { to: u64, from: u64 }
    enum Order { Keep, Archive, Delete }
    enum Longer { Keep, Tag, Archive, Delete }
}

const PAY: Pay = Pay { from: 1, to: 2 };

#[test]
fn a_primitive_is_not_read_as_another_kind() {
    assert_refused::<u64>(3i32);
    assert_refused::<i64>(100u64);
    assert_refused::<i8>(200u8);
    assert_refused::<i16>(3i8);
    assert_refused::<u64>(7u8);
    assert_refused::<(u32, u8)>((1u8, 2u32));
    assert_refused::<bool>(1u8);
    assert_refused::<char>(65u8);
    assert_refused::<u64>(None::<u64>);
    assert_refused::<u32>(Order::Archive);
    assert_refused::<[f32; 2]>(1.5f64);
    assert_refused::<(u8, u8, u8)>(300u64);
    assert_refused::<u64>((251u8, 44u8, 1u8));
    assert_refused::<(i32, u64)>((1u64, 2i32));
    assert_refused::<(u64, i64, i64, u64)>((1i64, 2u64, 3u64, 4i64));
    assert_refused::<String>(vec![104u64, 105]);
    assert_refused::<Vec<i64>>(vec![1u64, 2]);
    assert_refused::<BTreeMap<i64, u64>>(BTreeMap::from([(2u64, 4i64)]));
}

#[test]
fn a_primitive_is_read_as_any_type_that_gives_its_true_value() {
    assert_read(7u16, 7u64);
    assert_read(70_000u32, 70_000u64);
    assert_read(-7i16, -7i128);
    assert_read("ab", "ab".to_owned());
    assert_read("ab", Bytes::from("ab"));
    assert_read(Bytes::from(vec![1, 255]), vec![1u8, 255]);
    assert_read(&[1u32, 2][..], vec![1u64, 2]);
    assert_refused::<u16>(70_000u32);
}

#[test]
fn moved_or_replaced_fields_are_refused_at_any_depth() {
    types! {
        struct Replaced { from: u64, amount: u64 }
        enum Wrapped { Pay { from: u64, to: u64 } }
        enum WrappedSwapped { Pay { to: u64, from: u64 } }
    }
    assert_refused::<Swapped>(PAY);
    assert_refused::<Replaced>(PAY);
    assert_refused::<Vec<Option<Swapped>>>(vec![None, Some(PAY)]);
    assert_refused::<(Pay, Swapped)>((PAY, PAY));
    assert_refused::<HashMap<u8, Swapped>>(HashMap::from([(0u8, PAY)]));
    assert_refused::<WrappedSwapped>(Wrapped::Pay { from: 1, to: 2 });
}

#[test]
fn a_variant_is_never_read_as_another() {
    types! {
        enum Shorter { Keep, Delete }
        enum Turned { Archive, Keep }
        // Its list of names has "Archive" at index 2, where it has `Delete`.
        enum Aliased { #[serde(alias = "Old")] Keep, Archive, Delete }
    }
    assert!(as_value::<Longer>(&Order::Archive).is_err());
    assert_eq!(as_key(&Order::Archive), Ok(Longer::Archive));
    assert_refused::<Shorter>(Order::Archive);
    assert!(as_value::<Vec<Turned>>(&vec![Order::Keep, Order::Archive]).is_err());
    assert_read(Longer::Archive, Aliased::Archive);
    assert_read(Order::Keep, Longer::Keep);
}

#[test]
fn a_renamed_type_has_the_same_shape() {
    types! {
        struct Payment { from: u64, to: u64 }
        struct User(u64);
    }
    assert_read(PAY, Payment { from: 1, to: 2 });
    assert_read(User(7), 7u64);
}

#[test]
fn aliases_and_one_way_renames_come_back() {
    types! {
        struct Fields { #[serde(alias = "a", alias = "z")] from: u64, to: Variants }
        enum Variants { #[serde(alias = "A", alias = "Z")] Keep, Archive(u8), Delete { #[serde(alias = "a")] b: u8 } }
        #[serde(rename_all(serialize = "camelCase"))]
        struct Cased { first_name: String, kind: CasedKind }
        #[serde(rename_all(serialize = "kebab-case"))]
        enum CasedKind { FirstKind, SecondKind }
        struct OneWay { #[serde(rename(serialize = "out", deserialize = "in"))] field: u8 }
    }
    for to in [Variants::Keep, Variants::Archive(1), Variants::Delete { b: 2 }] {
        assert_comes_back(Fields { from: 1, to });
    }
    let many = (0..50).map(|it| (it, Fields { from: it, to: Variants::Archive(it as u8) }));
    assert_comes_back(many.collect::<HashMap<_, _>>());
    assert_comes_back(Cased { first_name: "a".into(), kind: CasedKind::SecondKind });
    assert_eq!(as_value(&OneWay { field: 7 }), Ok(OneWay { field: 7 }));
}

#[test]
fn a_reader_may_tidy_what_it_reads() {
    fn trimmed<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        Ok(text.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()))
    }
    types! {
        struct Plain { #[serde(deserialize_with = "trimmed")] name: Option<String> }
        struct Aliased { #[serde(alias = "nick", deserialize_with = "trimmed")] name: Option<String> }
    }
    assert_read(Plain { name: Some(" ".into()) }, Plain { name: None });
    assert_read(Aliased { name: Some(" a ".into()) }, Aliased { name: Some("a".into()) });
    assert_read(Aliased { name: Some(" ".into()) }, Aliased { name: None });
    assert_read(vec![1u32, 1], HashSet::from([1u32]));
    types! {
        enum Kind { #[serde(alias = "Old")] First, Second }
        struct Renamed { #[serde(alias = "z", deserialize_with = "trimmed")] title: Option<String> }
    }
    let named = |name: Option<&str>| (Kind::Second, Plain { name: name.map(Into::into) });
    assert_read(named(Some(" ")), named(None));
    assert_refused::<(Kind, Renamed)>(named(Some(" ")));
}

#[test]
fn hand_written_impls_that_are_no_mirror_images_come_back() {
    #[derive(Clone, Debug, PartialEq)]
    struct Point(u32, u32);

    impl Serialize for Point {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            let mut fields = to.serialize_struct("Point", 2)?;
            fields.serialize_field("x", &self.0)?;
            fields.serialize_field("y", &self.1)?;
            fields.end()
        }
    }

    impl<'de> Deserialize<'de> for Point {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            <(u64, u64)>::deserialize(from).map(|(x, y)| Self(x as u32, y as u32))
        }
    }

    /// Takes a variant only by its index.
    #[derive(Clone, Debug, PartialEq)]
    struct Switch(u32);

    impl Serialize for Switch {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            to.serialize_unit_variant("Switch", self.0, ["Off", "On"][self.0 as usize])
        }
    }

    impl<'de> Visitor<'de> for Switch {
        type Value = Self;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a switch")
        }

        fn visit_enum<A: EnumAccess<'de>>(self, access: A) -> Result<Self, A::Error> {
            let (index, variant) = access.variant()?;
            variant.unit_variant().map(|()| Self(index))
        }
    }

    impl<'de> Deserialize<'de> for Switch {
        fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
            from.deserialize_enum("Switch", &["Off", "On"], Self(0))
        }
    }

    /// Written as a number, and read as an enum.
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    enum Level {
        Low,
        High,
    }

    impl Serialize for Level {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            to.serialize_u32(self.clone() as u32)
        }
    }

    assert_comes_back(vec![(Point(1, 300), PAY)]);
    assert_comes_back(Switch(1));
    assert_comes_back((Switch(1), Point(1, 2)));
    assert_eq!(as_value(&[Level::Low, Level::High]), Ok([Level::Low, Level::High]));
}

#[test]
fn what_serde_hides_from_the_format_is_refused() {
    types! {
        enum Gap { A, #[serde(skip)] #[expect(dead_code)] B, C, D }
        struct Crossed { #[serde(skip_serializing)] a: u8, #[serde(skip_deserializing)] b: u8 }
        struct Sparse(#[serde(skip_serializing_if = "Option::is_none")] Option<u8>, u8);
        #[serde(tag = "type")]
        struct Tagged { a: u8 }
    }
    assert!(as_value::<Gap>(&Gap::C).is_err());
    assert_eq!(as_key(&Gap::C), Ok(Gap::C));
    assert_refused::<Crossed>(Crossed { a: 1, b: 2 });
    assert_refused::<Sparse>(Sparse(None, 0));
    assert_refused::<Tagged>(Tagged { a: 1 });
}

#[test]
fn json_refuses_what_would_not_come_back() {
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let refusal: Result<Json<Vec<Option<f64>>>, _> = Err(CodecError::Invalid(
            "inside `Json<T>`: JSON cannot carry NaN or an infinity".into(),
        ));
        assert_eq!(as_value(&Json(vec![Some(number)])), refusal);
        assert!(as_value::<Json<Option<f32>>>(&Json(Json(Some(number as f32)))).is_err());
    }
    assert!(as_value::<f64>(&f64::NAN).unwrap().is_nan());
    let lost = as_value::<Json<Option<Option<u8>>>>(&Json(Some(None::<u8>)));
    assert!(matches!(lost, Err(CodecError::Invalid(_))), "{lost:?}");
    assert!(as_key::<Json<Option<Value>>>(&Json(Some(Value::Null))).is_err());
    assert_comes_back(Json(Some((None::<u8>, vec![()]))));
}

#[test]
fn json_text_is_no_string() {
    assert_refused::<String>(Json("bob"));
    assert_refused::<Json<Value>>("123");
}

#[test]
fn json_takes_a_null_that_does_come_back_as_some() {
    fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
        Option::deserialize(from).map(Some)
    }
    types! {
        struct Patch {
            #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
            age: Option<Option<u8>>,
        }
    }
    let patch = Json(Patch { age: Some(None) });
    assert_eq!(as_value(&patch), Ok(patch));
}

#[test]
fn a_digest_heeds_every_value_and_the_order_of_all_but_a_maps_entries() {
    fn of(value: impl Serialize) -> u64 {
        digest(&value, LIMITS.depth).unwrap()
    }
    let map = |pairs: &[(u8, u8)]| pairs.iter().copied().collect::<HashMap<_, _>>();
    let many: Vec<_> = (0..50).map(|it| (it, it / 2)).collect();
    assert_eq!(of((1, map(&many), 2)), of((1, map(&many), 2)));
    assert_ne!(of((1, map(&many))), of((2, map(&many))));
    assert_ne!(of(map(&[(1, 2), (3, 4)])), of(map(&[(1, 4), (3, 2)])));
    assert_ne!(of(vec![1, 2]), of(vec![2, 1]));
    assert_eq!(of(Json(map(&many))), of(Json(map(&many))));
    assert_ne!(of(Json(map(&[(1, 2), (3, 4)]))), of(Json(map(&[(1, 4), (3, 2)]))));
}
