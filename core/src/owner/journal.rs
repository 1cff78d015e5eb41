//! The tasks that have lately ended, in groups by name and outcome.
//!
//! A flood in one group must neither push out the others nor keep the driver busy. So each group
//! takes only so many in a *window* of time, and the largest group gives up its oldest.

use super::story::Story;
use crate::operator::{Entry, FailureGroup, Moment, Standing};
use crate::time::Time;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const MAX_KEPT: usize = 1000;
const MAX_GROUPS: usize = 128;
/// How many of a group are kept, and how many logged, in a window.
const KEPT_IN_WINDOW: u64 = 200;
const LOGGED_IN_WINDOW: u64 = 10;
/// How many of all groups are logged in one.
const MAX_LOGGED: u64 = 100;

/// A task's name, and its outcome.
pub(super) type Key = (&'static str, &'static str);
/// The group of those for which there is no room in a window.
const OTHERS: Key = ("other", "other");

/// What is to be done with a task that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Notice {
    Count,
    Keep,
    KeepAndLog,
}

/// A task that has ended.
pub(super) struct Ended {
    /// As of its end, and without the story.
    pub entry: Entry,
    /// Work that had no task here has none.
    pub story: Option<Story>,
}

impl From<Entry> for Ended {
    fn from(entry: Entry) -> Self {
        Self { entry, story: None }
    }
}

impl Ended {
    fn moments(&self) -> Vec<Moment> {
        let Self { entry, story: Some(story) } = self else { return Vec::new() };
        let what = match entry.standing {
            Standing::Failed(_) => format!("it has failed: {}", entry.state),
            _ => entry.state.clone(),
        };
        story.moments().into_iter().chain([Moment { at: entry.age, what }]).collect()
    }
}

#[derive(Default)]
struct Group {
    count: u64,
    last: Time,
    /// Each with the time of its end, oldest first.
    kept: VecDeque<(Time, Ended)>,
}

#[derive(Default)]
struct Tally {
    ended: u64,
    logged: u64,
}

#[derive(Default)]
pub(super) struct Journal {
    groups: BTreeMap<Key, Group>,
    window: BTreeMap<Key, Tally>,
    window_ends: Time,
    logged: u64,
    has_unlogged: bool,
}

/// The entry of a task that `ended` then, as of `now` and without its story.
fn aged((ended, Ended { entry, .. }): &(Time, Ended), now: Time) -> Entry {
    let ago = now.since(*ended);
    Entry { age: entry.age + ago, ended: Some(ago), ..entry.clone() }
}

impl Journal {
    /// Counts tasks that have ended alike, and says what is to be done with one of them. A window that
    /// is over must have been [closed](Self::close_window).
    pub fn count(&mut self, key: Key, count: u64, now: Time, window: Duration) -> Notice {
        if self.window.is_empty() {
            self.window_ends = now + window;
        }
        let has_room = self.window.len() < MAX_GROUPS || self.window.contains_key(&key);
        let tally = self.window.entry(if has_room { key } else { OTHERS }).or_default();
        let notice = match tally.ended {
            _ if !has_room => Notice::Count,
            _ if tally.logged < LOGGED_IN_WINDOW && self.logged < MAX_LOGGED => Notice::KeepAndLog,
            ..KEPT_IN_WINDOW => Notice::Keep,
            _ => Notice::Count,
        };
        tally.ended += count;
        tally.logged += u64::from(notice == Notice::KeepAndLog);
        self.logged += u64::from(notice == Notice::KeepAndLog);
        self.has_unlogged |= tally.ended > tally.logged;
        if has_room {
            let group = self.group(key);
            (group.count, group.last) = (group.count + count, now);
        }
        notice
    }

    fn group(&mut self, key: Key) -> &mut Group {
        if self.groups.len() >= MAX_GROUPS && !self.groups.contains_key(&key) {
            let stalest = self.groups.iter().min_by_key(|(_, group)| group.last);
            self.groups.remove(&stalest.map(|(key, _)| *key).expect("there are some"));
        }
        self.groups.entry(key).or_default()
    }

    pub fn keep(&mut self, key: Key, task: Ended, now: Time) {
        self.group(key).kept.push_back((now, task));
        if self.groups.values().map(|group| group.kept.len()).sum::<usize>() > MAX_KEPT {
            let largest = self.groups.values_mut().max_by_key(|group| group.kept.len());
            let kept = &mut largest.expect("there are some").kept;
            kept.pop_front();
            kept.shrink_to(2 * kept.len());
        }
    }

    /// When the count of those that were not logged is due.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        if self.has_unlogged { self.window_ends } else { Time::NEVER }
    }

    /// Ends the window if it is over by `now`, and returns how many of each group were not logged.
    pub fn close_window(&mut self, now: Time) -> Vec<(Key, u64)> {
        if now < self.window_ends || self.window.is_empty() {
            return Vec::new();
        }
        (self.logged, self.has_unlogged) = (0, false);
        let window = std::mem::take(&mut self.window).into_iter();
        window.map(|(key, it)| (key, it.ended - it.logged)).filter(|it| it.1 > 0).collect()
    }

    pub fn entries(&self, now: Time) -> impl Iterator<Item = Entry> {
        let kept = self.groups.values().flat_map(|group| &group.kept);
        kept.map(move |it| Entry { story: it.1.moments(), ..aged(it, now) })
    }

    pub fn groups(&self, now: Time) -> Vec<FailureGroup> {
        let describe = |group: &Group| {
            let example = aged(group.kept.back()?, now);
            Some(FailureGroup { count: group.count, ago: now.since(group.last), example })
        };
        self.groups.values().filter_map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{NodeId, TaskId};

    const WINDOW: Duration = Duration::from_secs(5);

    /// Returns whether it is logged.
    fn end(journal: &mut Journal, name: &'static str, now: Time) -> bool {
        let notice = journal.count((name, "task"), 1, now, WINDOW);
        if notice >= Notice::Keep {
            let entry = Entry::new(TaskId::new(NodeId(0), 1), name, Standing::Cancelled, "".into());
            journal.keep((name, "task"), entry.into(), now);
        }
        notice == Notice::KeepAndLog
    }

    #[test]
    fn a_flood_is_counted_in_full_and_hides_no_other_failure() {
        let mut journal = Journal::default();
        for round in 0..10 {
            let now = Time::ZERO + round * WINDOW;
            assert_eq!((0..5000).filter(|_| end(&mut journal, "flood", now)).count(), 10);
            assert!(end(&mut journal, "rare", now));
            assert_eq!(journal.next_deadline(), now + WINDOW);
            assert_eq!(journal.close_window(now), []);
            assert_eq!(journal.close_window(now + WINDOW), [(("flood", "task"), 4990)]);
        }
        let kept = |name| journal.entries(Time::ZERO).filter(|it| it.name == name).count();
        assert_eq!([kept("flood"), kept("rare")], [990, 10]);
        assert_eq!(
            journal.groups(Time::ZERO).iter().map(|it| it.count).collect::<Vec<_>>(),
            [50_000, 10]
        );
        assert_eq!(journal.next_deadline(), Time::NEVER);
    }

    #[test]
    fn no_count_is_due_while_all_have_been_logged() {
        let mut journal = Journal::default();
        assert!(end(&mut journal, "rare", Time::ZERO));
        assert_eq!(journal.next_deadline(), Time::NEVER);
    }

    #[test]
    fn many_names_make_no_more_lines_or_groups_than_the_bounds() {
        let mut journal = Journal::default();
        let logged = (0..1000).filter(|nth| end(&mut journal, nth.to_string().leak(), Time::ZERO));
        assert_eq!(logged.count() as u64, MAX_LOGGED);
        let unlogged = journal.close_window(Time::NEVER);
        assert_eq!(unlogged.iter().map(|it| it.1).sum::<u64>(), 1000 - MAX_LOGGED);
        assert!(unlogged.len() <= MAX_GROUPS && journal.groups.len() <= MAX_GROUPS);
    }
}
