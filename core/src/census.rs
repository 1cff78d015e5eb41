//! What a machine still holds once all work has ended, for the simulator's check of leaks.

use crate::table::Table;
use crate::tickets::ByTicket;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub(crate) trait Census {
    /// The name of a table that is not empty. A bare table does not know its name, and gives `""`.
    fn leftover(&self) -> Option<&'static str>;
}

macro_rules! tables {
    ($([$($param:ident),*] $table:ty;)*) => {$(
        impl<$($param),*> Census for $table {
            fn leftover(&self) -> Option<&'static str> {
                (!self.is_empty()).then_some("")
            }
        }
    )*};
}

tables! {
    [T] Vec<T>; [T] VecDeque<T>; [T] BTreeSet<T>; [K, V] BTreeMap<K, V>; [T] slab::Slab<T>;
    [T] Table<T>; [T] ByTicket<T>;
}

impl Census for usize {
    fn leftover(&self) -> Option<&'static str> {
        (*self > 0).then_some("")
    }
}

/// Implements [`Census`] from a list of all a struct's fields, so a new field that is not
/// accounted for fails to compile. Those under `each` have one machine for each peer, and those
/// under `lasting` may hold something in an idle node.
macro_rules! census {
    ($name:ident { empty: $($table:ident)*; $(each: $($map:ident)*;)? lasting: $($rest:ident)*; }) => {
        impl $crate::census::Census for $name {
            fn leftover(&self) -> Option<&'static str> {
                let Self { $($table,)* $($($map,)*)? $($rest: _,)* } = self;
                $(match $crate::census::Census::leftover($table) {
                    Some("") => return Some(concat!(stringify!($name), "::", stringify!($table))),
                    Some(inner) => return Some(inner),
                    None => {}
                })*
                None $($(.or_else(|| $map.values().find_map($crate::census::Census::leftover)))*)?
            }
        }
    };
}
pub(crate) use census;

#[test]
fn a_leftover_is_named_by_its_innermost_table() {
    struct Inner {
        queue: Vec<u8>,
    }
    struct Outer {
        count: usize,
        peers: BTreeMap<u8, Inner>,
    }
    census!(Inner { empty: queue; lasting: ; });
    census!(Outer { empty: count; each: peers; lasting: ; });
    let with = |count, queue| Outer { count, peers: [(0, Inner { queue })].into() }.leftover();
    assert_eq!(with(0, vec![]), None);
    assert_eq!(with(1, vec![]), Some("Outer::count"));
    assert_eq!(with(0, vec![1]), Some("Inner::queue"));
}
