//! The part of `nothing-leaks` that only a real process can show: memory and descriptors.

use crate::harness::Harness;
use crate::{Footprint, Promise};
use std::time::Duration;

/// A shorter life has not seen enough work to tell growth from warming up.
const LONG_LIFE: Duration = Duration::from_secs(300);
/// What the allocator may come to keep, beyond a quarter more than before.
const MEMORY_SLACK: usize = 2 << 20;

pub(super) fn measure() -> Option<(usize, usize)> {
    Some((memory_stats::memory_stats()?.physical_mem, std::fs::read_dir("/dev/fd").ok()?.count()))
}

fn median(footprints: &[Footprint], of: fn(&Footprint) -> usize) -> usize {
    let mut values: Vec<_> = footprints.iter().map(of).collect();
    values.sort_unstable();
    values[values.len() / 2]
}

/// Compares the second quarter of a long life with its last.
fn growth(footprints: &[Footprint], nodes: usize) -> Option<String> {
    let quarter = footprints.len() / 4;
    if footprints.last()?.at.saturating_sub(footprints[0].at) < LONG_LIFE || quarter == 0 {
        return None;
    }
    let parts = [&footprints[quarter..2 * quarter], &footprints[3 * quarter..]];
    match [|it: &Footprint| it.memory, |it: &Footprint| it.descriptors]
        .map(|of| parts.map(|part| median(part, of)))
    {
        [[early, late], _] if late > early + early / 4 + MEMORY_SLACK => {
            Some(format!("grew from {early} to {late} bytes"))
        }
        [_, [early, late]] if late > early + nodes => {
            Some(format!("went from {early} to {late} descriptors"))
        }
        _ => None,
    }
}

pub(super) fn review(harness: &mut Harness) {
    for life in 0..harness.history.lives.len() {
        if let Some(grew) =
            growth(&harness.history.lives[life].footprints, harness.plan.nodes.len())
        {
            let what = format!("{} {grew}", harness.history.life_name(life));
            harness.violate(Promise::NothingLeaks, what, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn life(memory: fn(usize) -> usize, descriptors: fn(usize) -> usize) -> Option<String> {
        let at = |second| Footprint {
            at: Duration::from_secs(second as u64),
            memory: (10 << 20) + memory(second),
            descriptors: descriptors(second),
        };
        growth(&(0..600).map(at).collect::<Vec<_>>(), 5)
    }

    #[test]
    fn steady_growth_is_a_leak_and_warming_up_or_a_burst_is_not() {
        assert!(life(|second| second << 15, |_| 20).unwrap().contains("bytes"));
        assert!(life(|_| 0, |second| second / 20).unwrap().contains("descriptors"));
        assert_eq!(life(|second| second.min(100) << 20, |second| 20 + second % 7), None);
        assert_eq!(life(|second| usize::from(second > 590) << 30, |_| 20), None);
    }
}
