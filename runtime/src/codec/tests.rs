use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::net::Ipv4Addr;

use bytes::Bytes;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::{DeserializeOwned, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::{CHECKSUM, CodecError, Json, Limits, decode_described, encode};
use tasklane_core::internals::Key;
use tasklane_core::internals::value::{MAX_JSON_DEPTH, SPARE_ITEMS};

const DEPTH: usize = 128;

/// The value's own bytes, without the checksum of its shape.
fn encode_within<T: Serialize>(value: &T, depth: usize) -> Result<Vec<u8>, CodecError> {
    let mut out = Vec::new();
    encode(value, Limits { bytes: usize::MAX, depth }, &mut out)?;
    out.truncate(out.len() - CHECKSUM);
    Ok(out)
}

/// Decodes a value's own bytes, so that no check of its shape hides what the other guards do.
fn decode<T: DeserializeOwned>(bytes: &[u8], depth: usize) -> Result<T, CodecError> {
    decode_described(Key { bytes, shape: &[] }, depth)
}

fn bare<T: Serialize>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).unwrap()
}

fn round_trip<T: Serialize + DeserializeOwned>(value: &T) -> Result<T, CodecError> {
    let mut out = Vec::new();
    encode(value, Limits { bytes: usize::MAX, depth: DEPTH }, &mut out).unwrap();
    super::decode(&out, DEPTH)
}

#[track_caller]
fn assert_round_trips<T: Serialize + DeserializeOwned + PartialEq>(value: T) {
    // Not `assert_eq`, which would print values of many megabytes.
    assert!(round_trip(&value).unwrap() == value, "the value changed");
}

#[track_caller]
fn assert_invalid<T: Debug>(result: Result<T, CodecError>, phrases: &[&str]) {
    let Err(CodecError::Invalid(message) | CodecError::OtherShape(message)) = result else {
        panic!("not invalid: {result:?}")
    };
    for phrase in phrases {
        assert!(message.contains(phrase), "{message:?} lacks {phrase:?}");
    }
}

/// Recurses in every way that serde has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    Leaf,
    Scalars(i64, u128, char, String),
    Text(Json<Value>),
    Variant(Box<Tree>),
    TupleVariant(u8, Box<Tree>),
    StructVariant { child: Box<Tree> },
    Option(Option<Box<Tree>>),
    Seq(Vec<Tree>),
    Map(BTreeMap<u8, Tree>),
    Tuple((u8, Box<Tree>)),
    Newtype(Newtype),
    Pair(Pair),
    Struct(Struct),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Newtype(Box<Tree>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Pair(u8, Box<Tree>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Struct {
    child: Box<Tree>,
}

/// The levels that one step of recursion takes, and the step.
type Step = (usize, fn(Tree) -> Tree);

const STEPS: [Step; 10] = [
    (1, |tree| Tree::Variant(tree.into())),
    (1, |tree| Tree::TupleVariant(0, tree.into())),
    (1, |tree| Tree::StructVariant { child: tree.into() }),
    (2, |tree| Tree::Option(Some(tree.into()))),
    (2, |tree| Tree::Seq(vec![tree])),
    (2, |tree| Tree::Map([(0, tree)].into())),
    (2, |tree| Tree::Tuple((0, tree.into()))),
    (2, |tree| Tree::Newtype(Newtype(tree.into()))),
    (2, |tree| Tree::Pair(Pair(0, tree.into()))),
    (2, |tree| Tree::Struct(Struct { child: tree.into() })),
];

fn nest<T>(times: usize, core: T, step: impl Fn(T) -> T) -> T {
    (0..times).fold(core, |value, _| step(value))
}

fn on_a_2_mib_stack(test: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().stack_size(2 << 20).spawn(test).unwrap().join().unwrap();
}

#[test]
fn the_encoding_is_pinned_and_appended() {
    let mut out = vec![9];
    let value = (300u32, -3i8, Some("hi"), Json([1]));
    encode(&value, Limits { bytes: 16, depth: 2 }, &mut out).unwrap();
    assert_eq!(out, b"\x09\xfb\x2c\x01\xfd\x01\x02hi\x03[1]\x1c\x02\x9d\xd8");
}

#[test]
fn honest_values_round_trip() {
    assert_round_trips(());
    assert_round_trips([7u8; 16]);
    assert_round_trips(vec![1u64; 200]);
    assert_round_trips(vec![0, 1, u128::MAX]);
    assert_round_trips((i128::MIN, 0.1f32, 0.1f64, true, 'é', "é".to_owned()));
    assert_round_trips(vec![(); 1000]);
    assert_round_trips(BTreeMap::from([((), ())]));
    assert_round_trips(Bytes::from(vec![7; 64 << 20]));
}

#[test]
fn too_large_reports_the_true_size_and_stops_growing_the_output() {
    let value = (vec![1u8; 10_000], "x".repeat(10_000));
    let size = bare(&value).len() + CHECKSUM;
    let mut out = vec![1, 2, 3];
    for limit in [0, 100, size - 1] {
        let result = encode(&value, Limits { bytes: limit, depth: DEPTH }, &mut out);
        assert_eq!(result, Err(CodecError::TooLarge { size, limit }));
        assert_eq!(out, [1, 2, 3]);
        assert!(out.capacity() <= 2 * (3 + limit + CHECKSUM));
    }
    encode(&value, Limits { bytes: size, depth: DEPTH }, &mut out).unwrap();
    assert_eq!(out.len(), 3 + size);
}

#[test]
fn trailing_bytes_are_refused() {
    assert_invalid(decode::<u8>(&[1, 2], DEPTH), &["after 1 of 2 bytes"]);
}

#[test]
fn a_false_length_on_text_or_bytes_is_refused_before_it_is_allocated() {
    for length in [1 << 40, u64::MAX] {
        let input = bare(&length);
        assert_invalid(decode::<String>(&input, DEPTH), &["input ends"]);
        assert_invalid(decode::<Bytes>(&input, DEPTH), &["input ends"]);
        assert_invalid(decode::<Json<Value>>(&input, DEPTH), &["input ends"]);
    }
}

#[test]
fn a_length_beyond_the_input_is_not_offered_as_a_size_hint() {
    struct Hint(Option<usize>);

    impl<'de> Visitor<'de> for Hint {
        type Value = Self;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a sequence")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, access: A) -> Result<Self, A::Error> {
            Ok(Self(access.size_hint()))
        }
    }

    impl<'de> Deserialize<'de> for Hint {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_seq(Self(None))
        }
    }

    assert_eq!(decode::<(Hint, u8, u8)>(&[2, 0, 0], DEPTH).unwrap().0.0, Some(2));
    assert_eq!(decode::<(Hint, u8, u8)>(&[200, 0, 0], DEPTH).unwrap().0.0, None);
}

#[test]
fn a_false_count_of_empty_items_is_refused() {
    for length in [1 << 40, u64::MAX] {
        let input = bare(&length);
        assert_invalid(decode::<Vec<()>>(&input, DEPTH), &["claims more items"]);
        assert_invalid(decode::<BTreeMap<(), ()>>(&input, DEPTH), &["claims more items"]);
    }
}

#[test]
fn nesting_does_not_multiply_the_allowance_of_empty_items() {
    let input = bare(&vec![SPARE_ITEMS; 10_000]);
    assert_invalid(decode::<Vec<Vec<()>>>(&input, DEPTH), &["claims more items"]);
}

#[test]
fn both_directions_allow_the_same_number_of_empty_items() {
    let most = SPARE_ITEMS + bare(&SPARE_ITEMS).len();
    assert_round_trips(vec![(); most]);
    assert_invalid(encode_within(&vec![(); most + 1], DEPTH), &["encode to nothing"]);
    assert_invalid(decode::<Vec<()>>(&bare(&(most + 1)), DEPTH), &["claims more items"]);
}

#[test]
fn every_kind_of_recursion_reaches_the_limit_and_no_further() {
    on_a_2_mib_stack(|| {
        for (levels, step) in STEPS {
            let deepest = nest(DEPTH / levels, Tree::Leaf, step);
            assert_round_trips(deepest.clone());
            let too_deep = Some(CodecError::TooDeep { limit: DEPTH - 1 });
            assert_eq!(encode_within(&deepest, DEPTH - 1).err(), too_deep);
            assert_eq!(decode::<Tree>(&bare(&deepest), DEPTH - 1).err(), too_deep);
        }
    });
}

#[test]
fn endless_recursion_is_stopped_before_the_stack_ends() {
    #[derive(Debug, Deserialize)]
    struct List(#[expect(dead_code)] Option<Box<List>>);

    struct Cycle;

    impl Serialize for Cycle {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.serialize_some(self)
        }
    }

    on_a_2_mib_stack(|| {
        let too_deep = CodecError::TooDeep { limit: DEPTH };
        assert_eq!(decode::<List>(&vec![1; 100_000], DEPTH).unwrap_err(), too_deep);
        assert_eq!(encode_within(&Cycle, DEPTH).unwrap_err(), too_deep);
    });
}

#[test]
fn a_refusal_stands_even_if_the_users_impl_swallows_it() {
    #[derive(Debug)]
    struct Lenient;

    impl<'de> Deserialize<'de> for Lenient {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let _ = Value::deserialize(deserializer);
            Ok(Self)
        }
    }

    assert_invalid(decode::<Lenient>(&[], DEPTH), &["serde_json::Value"]);
}

#[test]
fn a_skipped_field_is_refused_by_name() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<u8>,
    }

    #[derive(Serialize)]
    enum Variant {
        Sparse {
            #[serde(skip_serializing_if = "Option::is_none")]
            note: Option<u8>,
        },
    }

    let phrases = ["`note`", "skip_serializing_if", "Json<T>"];
    assert_invalid(encode_within(&[Sparse { note: None }], DEPTH), &phrases);
    assert_invalid(encode_within(&Variant::Sparse { note: None }, DEPTH), &phrases);
    assert_round_trips(Sparse { note: Some(1) });
    assert_round_trips(Json(Sparse { note: None }));
}

#[test]
fn flatten_is_refused_by_name() {
    #[derive(PartialEq, Serialize, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        rest: BTreeMap<String, u8>,
    }

    let flat = Flat { rest: [("a".to_owned(), 1)].into() };
    assert_invalid(encode_within(&flat, DEPTH), &["flatten", "Json<T>"]);
    assert_round_trips(Json(flat));
}

#[test]
fn types_that_need_self_description_are_refused_by_name() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        A(u8),
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Internal {
        A { x: u8 },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "data")]
    enum Adjacent {
        A(u8),
    }

    fn check<T: Debug + PartialEq + Serialize + DeserializeOwned>(value: T, cause: &str) {
        assert_invalid(round_trip(&value), &[cause, "Json<T>"]);
        assert_round_trips(Json(value));
    }

    check(Untagged::A(1), "serde(untagged)");
    check(Internal::A { x: 1 }, "serde(tag)");
    check(Adjacent::A(1), "serde(tag)");
    check(json!({ "a": [1, null] }), "serde_json::Value");
}

#[test]
fn json_writes_only_as_deep_as_it_reads() {
    on_a_2_mib_stack(|| {
        let steps: [fn(Value) -> Value; 2] = [|v| json!([[], v]), |v| json!({ "a": {}, "b": v })];
        for step in steps {
            // The empty sibling of the innermost value is one more level.
            let deepest = nest(MAX_JSON_DEPTH - 1, Value::Null, step);
            let text = Tree::Text(Json(deepest.clone()));
            assert_invalid(
                decode::<Json<Value>>(&bare(&step(deepest.clone()).to_string()), DEPTH),
                &["Json<T>", "recursion limit"],
            );
            assert_invalid(encode_within(&Json(step(deepest)), DEPTH), &["127 levels"]);
            // Both limits at once are the most that the stack has to hold.
            assert_round_trips(nest(DEPTH - 1, text, |t| Tree::StructVariant { child: t.into() }));
        }
    });
}

#[test]
fn json_leaves_no_trace_within_json() {
    assert_eq!(serde_json::to_string(&Json([1])).unwrap(), "[1]");
    assert_eq!(bare(&Json(Json([1]))), bare(&Json([1])));
    assert_round_trips(Json(Json([1])));
}

#[test]
fn a_panic_in_a_users_impl_becomes_an_error() {
    #[derive(Debug)]
    struct Bomb;

    impl Serialize for Bomb {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            panic!("a literal")
        }
    }

    impl<'de> Deserialize<'de> for Bomb {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            panic!("formatted {}", u8::deserialize(deserializer)?)
        }
    }

    let mut out = vec![9];
    let result = encode(&(1, Bomb), Limits { bytes: 100, depth: DEPTH }, &mut out);
    assert_invalid(result, &["`Serialize` impl panicked: a literal"]);
    assert_eq!(out, [9]);
    assert_invalid(decode::<Bomb>(&[7], DEPTH), &["`Deserialize` impl panicked: formatted 7"]);
}

#[test]
fn types_with_two_forms_take_the_compact_one() {
    let address = vec![Some(Ipv4Addr::new(10, 0, 0, 1))];
    assert_eq!(encode_within(&address, DEPTH).unwrap(), [1, 1, 10, 0, 0, 1]);
    assert_round_trips(address);
}

fn trees() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![
        Just(Tree::Leaf),
        Just(Tree::Option(None)),
        any::<(i64, u128, char, String)>().prop_map(|(a, b, c, d)| Tree::Scalars(a, b, c, d)),
    ];
    leaf.prop_recursive(6, 32, 3, |tree| {
        prop_oneof![
            4 => (0..STEPS.len(), tree.clone()).prop_map(|(step, tree)| STEPS[step].1(tree)),
            1 => vec(tree.clone(), 0..3).prop_map(Tree::Seq),
            1 => btree_map(any::<u8>(), tree, 0..3).prop_map(Tree::Map),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn both_directions_agree_with_bincode_and_on_depth(tree in trees(), depth in 0..10usize) {
        let bytes = bare(&tree);
        let expected = encode_within(&tree, depth).map(|encoded| (encoded, tree));
        prop_assert_eq!(decode(&bytes, depth).map(|decoded| (bytes, decoded)), expected);
    }

    #[test]
    fn damaged_input_never_panics(tree in trees(), place: usize, byte: u8) {
        let mut bytes = bare(&tree);
        let place = place % bytes.len();
        prop_assert!(decode::<Tree>(&bytes[..place], DEPTH).is_err());
        bytes[place] = byte;
        if let Err(error) = decode::<Tree>(&bytes, DEPTH) {
            prop_assert!(!error.to_string().contains("panicked"), "{error}");
        }
    }
}

#[test]
fn the_bytes_of_a_tuple_keep_their_places_however_many_come_in_a_row() {
    /// So many bytes, a number that takes three, and the bytes again.
    struct Runs(u8);
    impl Serialize for Runs {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            use serde::ser::SerializeTuple;
            let mut tuple = to.serialize_tuple(2 * usize::from(self.0) + 1)?;
            (0..self.0).try_for_each(|byte| tuple.serialize_element(&byte))?;
            tuple.serialize_element(&0x0102_u16)?;
            (0..self.0).try_for_each(|byte| tuple.serialize_element(&byte))?;
            tuple.end()
        }
    }
    for count in 0..=100 {
        let expected = Vec::from_iter((0..count).chain([251, 2, 1]).chain(0..count));
        assert_eq!(encode_within(&Runs(count), DEPTH), Ok(expected));
    }
}
