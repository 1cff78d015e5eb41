//! An owner's tasks that wait for each limit. The keeper hears only of the first few.

use crate::census::Census;
use crate::ids::TaskKey;
use crate::terms::PoolId;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The keeper knows of as many tasks as could start at once, and at most of this many.
const MAX_ASKED: usize = 1024;

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// As in [`Want`](crate::wire::Want).
    pub urgency: Reverse<(u8, i32)>,
    pub position: i64,
    pub task: TaskKey,
}

/// The tasks of all lines are in one table, as most lines are short and brief.
#[derive(Default)]
pub(super) struct Lines {
    unasked: BTreeMap<(PoolId, Place), usize>,
    asked: BTreeMap<(PoolId, Place), usize>,
    counts: BTreeMap<PoolId, usize>,
}

impl Census for Lines {
    fn leftover(&self) -> Option<&'static str> {
        self.unasked.leftover().or(self.asked.leftover()).or(self.counts.leftover())
    }
}

const FIRST: Place =
    Place { urgency: Reverse((u8::MAX, i32::MAX)), position: i64::MIN, task: TaskKey::FIRST };
const LAST: Place =
    Place { urgency: Reverse((0, i32::MIN)), position: i64::MAX, task: TaskKey::LAST };

impl Lines {
    pub fn join(&mut self, pool: PoolId, place: Place, pass: usize) {
        self.unasked.insert((pool, place), pass);
    }

    pub fn leave(&mut self, pool: PoolId, place: Place) {
        if self.asked.remove(&(pool, place)).is_none() {
            self.unasked.remove(&(pool, place));
        } else if let Some(count) = self.counts.get_mut(&pool).filter(|count| **count > 1) {
            *count -= 1;
        } else {
            self.counts.remove(&pool);
        }
    }

    /// The next pass to ask for, and one whose request is to make way for it.
    pub fn next(
        &mut self,
        pool: PoolId,
        size_of: impl Fn(usize) -> u32,
    ) -> Option<(usize, Option<usize>)> {
        let line = (pool, FIRST)..=(pool, LAST);
        let (&first, &pass) = self.unasked.range(line.clone()).next()?;
        let count = self.counts.entry(pool).or_default();
        let mut displaced = None;
        if *count < MAX_ASKED.min(size_of(pass) as usize) {
            *count += 1;
        } else {
            let (&last, &other) = self.asked.range(line).next_back().filter(|it| first < *it.0)?;
            self.asked.remove(&last);
            self.unasked.insert(last, other);
            displaced = Some(other);
        }
        self.unasked.remove(&first);
        self.asked.insert(first, pass);
        Some((pass, displaced))
    }
}

#[test]
fn only_the_first_of_a_line_are_asked_for_and_an_urgent_one_displaces_the_last() {
    let (mut lines, pool) = (Lines::default(), PoolId(7));
    let place = |priority, serial| Place {
        urgency: Reverse((0, priority)),
        position: 0,
        task: TaskKey::new(0, serial),
    };
    (0..3).for_each(|pass| lines.join(pool, place(0, pass as u64), pass));
    let asked = [(); 3].map(|()| lines.next(pool, |_| 2));
    assert_eq!(asked, [Some((0, None)), Some((1, None)), None]);
    lines.join(pool, place(5, 3), 3);
    assert_eq!(lines.next(pool, |_| 2), Some((3, Some(1))));
    lines.leave(pool, place(5, 3));
    assert_eq!(lines.next(pool, |_| 2), Some((1, None)));
}
