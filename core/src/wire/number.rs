//! Numbers in the bytes that bincode gives them, for what is written and read by hand.

/// bincode's marks for a number of two, four and eight bytes. Smaller numbers stand for themselves.
const TWO: u8 = 251;
const FOUR: u8 = 252;
const EIGHT: u8 = 253;

#[inline(always)]
pub(super) fn put_number(number: u64, out: &mut Vec<u8>) {
    let [a, b, c, d, e, f, g, h] = number.to_le_bytes();
    match number {
        0..=250 => out.push(a),
        251..=0xffff => out.extend_from_slice(&[TWO, a, b]),
        0x1_0000..=0xffff_ffff => out.extend_from_slice(&[FOUR, a, b, c, d]),
        _ => out.extend_from_slice(&[EIGHT, a, b, c, d, e, f, g, h]),
    }
}

#[inline(always)]
pub(super) fn take_number<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Option<T> {
    let number;
    (number, *bytes) = match **bytes {
        [small @ ..TWO, ref rest @ ..] => (small.into(), rest),
        [TWO, a, b, ref rest @ ..] => (u16::from_le_bytes([a, b]).into(), rest),
        [FOUR, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]).into(), rest),
        // bincode takes eight bytes only for a type of that width.
        [EIGHT, ref rest @ ..] if size_of::<T>() == 8 => {
            rest.split_first_chunk().map(|(it, rest)| (u64::from_le_bytes(*it), rest))?
        }
        _ => return None,
    };
    number.try_into().ok()
}
