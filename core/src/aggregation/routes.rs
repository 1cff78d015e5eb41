//! Which buffer holds each key's unwritten records.
//!
//! A sink may name a new partition for a key while older records of that key still wait in the old
//! one. Were a newer record to go there at once, it could be written first and then overwritten. So
//! it joins the older ones, and they move together.

use std::hash::{BuildHasherDefault, Hasher};

/// A key's hash needs no hashing.
#[derive(Default)]
struct AsItIs(u64);

impl Hasher for AsItIs {
    fn write(&mut self, _: &[u8]) {
        unreachable!("only a `u64` is hashed");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

struct Route {
    partition: u32,
    records: u32,
}

/// Under the hashes of the keys.
#[derive(Default)]
pub(super) struct Routes(
    #[expect(clippy::disallowed_types, reason = "it is never iterated, so it has no order")]
    std::collections::HashMap<u64, Route, BuildHasherDefault<AsItIs>>,
);

impl Routes {
    /// Counts a record of `key`. Returns the partition of the key's earlier records, or else `named`.
    #[inline]
    pub fn add(&mut self, key: u64, named: u32) -> u32 {
        let route = self.0.entry(key).or_insert(Route { partition: named, records: 0 });
        route.records += 1;
        route.partition
    }

    /// These records have left their buffer.
    pub fn remove(&mut self, keys: impl Iterator<Item = u64>) {
        for key in keys {
            let Some(route) = self.0.get_mut(&key) else { continue };
            route.records -= 1;
            if route.records == 0 {
                self.0.remove(&key);
            }
        }
        if self.0.capacity() > 4096.max(8 * self.0.len()) {
            self.0.shrink_to(2 * self.0.len());
        }
    }
}

#[test]
fn a_key_keeps_its_partition_until_its_last_record_has_left() {
    let mut routes = Routes::default();
    assert_eq!([routes.add(7, 1), routes.add(7, 2), routes.add(8, 2)], [1, 1, 2]);
    routes.remove([7].into_iter());
    assert_eq!(routes.add(7, 2), 1);
    routes.remove([7, 7].into_iter());
    assert_eq!(routes.add(7, 2), 2);
}
