//! Which of a key's records in a batch are written.
//!
//! The last one always is, so a store that overwrites ends with the same value wherever the batches
//! were cut. Every other is written, or is a duplicate of one that is. Nothing more is assumed of
//! the sink's relation: it need not be symmetric or transitive.

use std::ops::Range;

/// How many kept values of its key a value is held against. All of them would take quadratic time.
const MAX_COMPARED: usize = 64;

/// Appends to `kept` those of one key's `places` that are to be written, in order.
///
/// `is_duplicate` is given the places of a record that is written and of one that might not be.
pub(super) fn keep(
    places: Range<u32>,
    is_duplicate: impl Fn(u32, u32) -> bool,
    kept: &mut Vec<u32>,
) {
    let (of_key, last) = (kept.len(), places.end - 1);
    let repeats = |earlier: &[u32], place| {
        earlier.iter().rev().take(MAX_COMPARED).any(|it| is_duplicate(*it, place))
    };
    for place in places.start..last {
        if !repeats(&kept[of_key..], place) {
            kept.push(place);
        }
    }
    // The last record replaces the kept one before it if it can stand for that one, and for all that
    // were left out on that one's account.
    if let Some((&previous, earlier)) = kept[of_key..].split_last()
        && is_duplicate(previous, last)
        && is_duplicate(last, previous)
        && (previous + 1..last).all(|place| is_duplicate(last, place) || repeats(earlier, place))
    {
        kept.pop();
    }
    kept.push(last);
}
