//! Any bytes are an error or a value, and a value is written and read again as itself.

#![no_main]

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane_core::internals::Key;
use tasklane_core::internals::value::{Limits, decode, decode_described, encode, encode_described};

const LIMITS: Limits = Limits { bytes: 1 << 24, depth: 32 };

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Value {
    Unit,
    Small(bool, u8, i8, char),
    Wide { a: u16, b: i32, c: u64, d: i128 },
    Text(String),
    Bytes(Vec<u8>),
    Array([u8; 5]),
    Time(Duration),
    Maybe(Option<Box<Value>>),
    List(Vec<Value>),
    Units(Vec<()>),
    Map(BTreeMap<i16, Value>),
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&cut, input)) = input.split_first() else { return };
    let (bytes, shape) = input.split_at(input.len().min(cut.into()));
    let read = |bytes, shape| decode_described::<Value>(Key { bytes, shape }, LIMITS.depth);
    let results = [decode(input, LIMITS.depth), read(bytes, shape), read(input, &[])];
    for value in results.into_iter().flatten() {
        let (mut plain, mut described) = (Vec::new(), Vec::new());
        encode(&value, LIMITS, &mut plain).unwrap();
        assert_eq!(decode(&plain, LIMITS.depth).as_ref(), Ok(&value));
        let len = encode_described(&value, LIMITS, &mut described).unwrap();
        let (bytes, shape) = described.split_at(len);
        assert_eq!(decode_described(Key { bytes, shape }, LIMITS.depth), Ok(value));
    }
});
