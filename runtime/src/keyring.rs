//! The typed keys of one `submit_keys`, to be found again by their encodings.

use tasklane_core::internals::Payload;

/// It makes no allocation for a key whose encoding is short.
pub(crate) struct Keyring<K> {
    /// In the order given, each with the place of the one before it that encodes alike.
    keys: Vec<(Option<K>, Option<usize>)>,
    /// The place of each encoding's last key that has not been taken.
    last: foldhash::HashMap<Payload, usize>,
}

impl<K> Keyring<K> {
    pub fn new() -> Self {
        Self { keys: Vec::new(), last: Default::default() }
    }

    pub fn add(&mut self, encoded: Payload, key: K) {
        let earlier = self.last.insert(encoded, self.keys.len());
        self.keys.push((Some(key), earlier));
    }

    pub fn take(&mut self, encoded: &[u8]) -> Option<K> {
        let last = self.last.get_mut(encoded)?;
        let (key, earlier) = &mut self.keys[*last];
        *last = earlier.unwrap_or(*last);
        key.take()
    }

    pub fn take_rest(&mut self) -> Vec<K> {
        self.keys.iter_mut().filter_map(|(key, _)| key.take()).collect()
    }
}

#[test]
fn each_key_is_given_out_once_even_if_others_encode_alike() {
    let mut keys = Keyring::new();
    for (encoded, key) in [(b"a", 1), (b"b", 2), (b"a", 3), (b"c", 4)] {
        keys.add(encoded[..].into(), key);
    }
    assert_eq!([b"a", b"a", b"a", b"z"].map(|it| keys.take(it)), [Some(3), Some(1), None, None]);
    assert_eq!(keys.take_rest(), [2, 4]);
}
