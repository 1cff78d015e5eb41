//! A fuzzer's bytes, read as a series of choices. Past their end, every choice is zero.

use crate::rng::Rng;
use crate::wire;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Choices<'a>(pub &'a [u8]);

impl<'a> Choices<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        usize::from(self.byte()) % bound
    }

    pub fn pick<T: Copy, const N: usize>(&mut self, items: [T; N]) -> T {
        items[self.below(N)]
    }

    /// Up to `most` bytes, as they are.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let (len, bytes) = (self.below(most + 1), self.0);
        let taken;
        (taken, self.0) = bytes.split_at(len.min(bytes.len()));
        taken
    }

    /// A generator for one step, so that a change to the choices leaves the other steps as they were.
    pub fn rng(&mut self) -> Rng {
        Rng::new(u16::from_le_bytes([self.byte(), self.byte()]).into())
    }

    /// Half of the time, makes a few edits near the start, where headers and messages are.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        for _ in 0..self.pick([0, 0, 0, 1, 1, 3]) {
            let at = self.below(bytes.len() + 1);
            let one = at..bytes.len().min(at + 1);
            match self.below(8) {
                0 => bytes.truncate(at),
                1 => drop(bytes.splice(one, self.bytes(16).iter().copied())),
                // An integer grows by several bytes, which single edits would seldom hit on.
                2 | 3 => {
                    let limit = self.pick([1 << 16, 1 << 31, 1 << 32, 1 << 63, 0_u64]);
                    bytes.splice(one, wire::encoded(&limit.wrapping_sub(self.pick([1, 0, 2]))));
                }
                _ => drop(bytes.splice(one, [self.byte()])),
            }
        }
    }

    /// What `value` decodes as after damage, or else `value`.
    pub fn vary<T: Serialize + DeserializeOwned>(&mut self, value: T) -> T {
        let mut bytes = wire::encoded(&value);
        self.damage(&mut bytes);
        wire::take(&bytes).map_or(value, |(varied, _)| varied)
    }
}
