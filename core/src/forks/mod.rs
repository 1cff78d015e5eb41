//! Forks as a driver keeps them, and as it shows them to the core.
//!
//! A fork is no task. It waits, unencoded, on its attempt's deque, and the core hears of it only
//! when a slot or a node is idle. One that is given away is *promoted* to a task of this node.

mod table;

pub use table::{Fork, ForkTable, Rejoin, Taken};

use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::Failed;
use crate::payload::Payload;
use crate::task::Kind;
use crate::time::Time;
use std::collections::VecDeque;
use std::time::Duration;

/// How many of the oldest forks are looked at for a thief.
const SURVEYED: usize = 64;

/// How a promoted fork has ceased to be a task.
#[derive(Debug)]
pub enum Joined {
    /// It has ended like this.
    Ended(Result<Payload, Box<Failed>>),
    /// It never started, and is its parent's to run after all.
    Unstarted,
    /// It was lost with its thief, where it may still be running, and is its parent's to run again.
    Lost,
}

/// Where a fork is to go. One call of `Forks::joined` follows.
#[derive(Clone, Debug)]
pub enum Promotion {
    /// To another slot of this node. The driver keeps the fork unencoded.
    Resident,
    /// To this thief.
    Stolen(&'static Kind, Payload, Member),
    /// To where this key lives, among the tree's nodes.
    Keyed(&'static Kind, Payload, Keys),
}

/// What a deque has for one thief.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Survey {
    /// Nothing. The next fork is reported again.
    Empty,
    /// Only forks whose parents may yet join them sooner than they could travel.
    Young,
    /// Only forks that this thief cannot run.
    Unsuitable,
    /// This many forks.
    Ripe(usize),
}

/// One attempt's waiting forks, oldest first, under rising serial numbers.
#[derive(Debug)]
pub struct ForkDeque<F> {
    forks: VecDeque<(u64, F)>,
    next: u64,
    /// The core knows that there are forks here.
    reported: bool,
    /// Ages are told by serials, since reading the clock would double the cost of a fork. Those
    /// below `ripe` are old enough, and those below the mark were there at its time.
    ripe: u64,
    mark: (u64, Time),
}

impl<F> Default for ForkDeque<F> {
    fn default() -> Self {
        Self { forks: VecDeque::new(), next: 0, reported: false, ripe: 0, mark: (0, Time::ZERO) }
    }
}

impl<F> ForkDeque<F> {
    /// A serial for a new fork.
    #[inline]
    pub fn next_serial(&mut self) -> u64 {
        self.next += 1;
        self.next - 1
    }

    /// Adds a new fork, or one that has come back. Returns whether the driver must report
    /// [`Forked`](crate::io::Report::Forked).
    #[inline]
    pub fn push(&mut self, serial: u64, fork: F) -> bool {
        match self.forks.back() {
            Some((newest, _)) if *newest > serial => {
                self.forks.insert(self.forks.partition_point(|it| it.0 < serial), (serial, fork));
            }
            _ => self.forks.push_back((serial, fork)),
        }
        if self.reported {
            return false;
        }
        // The core waits out the age after the report, before it first asks.
        (self.reported, self.mark) = (true, (self.next, Time::ZERO));
        true
    }

    /// Takes a fork for its join, unless it has been given away.
    #[inline]
    pub fn take(&mut self, serial: u64) -> Option<F> {
        if self.forks.back()?.0 == serial {
            return Some(self.forks.pop_back()?.1);
        }
        let place = self.forks.binary_search_by_key(&serial, |it| it.0).ok()?;
        Some(self.forks.remove(place)?.1)
    }

    /// Takes the newest fork.
    pub fn pop(&mut self) -> Option<(u64, F)> {
        self.forks.pop_back()
    }

    /// How many forks wait.
    pub fn len(&self) -> usize {
        self.forks.len()
    }

    /// Whether none does.
    pub fn is_empty(&self) -> bool {
        self.forks.is_empty()
    }

    fn oldest(&self) -> impl Iterator<Item = &(u64, F)> {
        self.forks.iter().take(SURVEYED).take_while(|(serial, _)| *serial < self.ripe)
    }

    /// Answers `Forks::survey`.
    pub fn survey(&mut self, now: Time, age: Duration, suits: impl Fn(&F) -> bool) -> Survey {
        if self.mark.1 == Time::ZERO || now.since(self.mark.1) >= age {
            self.ripe = std::mem::replace(&mut self.mark, (self.next, now)).0;
        }
        self.reported = !self.forks.is_empty();
        match self.oldest().filter(|(_, fork)| suits(fork)).count() {
            0 if self.forks.is_empty() => Survey::Empty,
            0 if self.oldest().next().is_none() => Survey::Young,
            0 => Survey::Unsuitable,
            count => Survey::Ripe(count),
        }
    }

    /// Takes the oldest fork that suits, for `Forks::give`.
    pub fn steal(&mut self, suits: impl Fn(&F) -> bool) -> Option<(u64, F)> {
        let place = self.oldest().position(|(_, fork)| suits(fork))?;
        self.forks.remove(place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AGE: Duration = Duration::from_millis(1);

    fn fork(deque: &mut ForkDeque<char>, name: char) -> bool {
        let serial = deque.next_serial();
        deque.push(serial, name)
    }

    #[test]
    fn forks_are_reported_once_until_a_survey_finds_none() {
        let mut deque = ForkDeque::default();
        assert_eq!([fork(&mut deque, 'a'), fork(&mut deque, 'b')], [true, false]);
        assert_eq!([deque.take(0), deque.take(0), deque.take(1)], [Some('a'), None, Some('b')]);
        assert_eq!(deque.survey(Time::ZERO + AGE, AGE, |_| true), Survey::Empty);
        assert!(fork(&mut deque, 'c'));
    }

    #[test]
    fn a_thief_gets_the_oldest_fork_that_suits_it_and_is_ripe() {
        let (mut deque, now) = (ForkDeque::default(), Time::ZERO + AGE);
        "abc".chars().for_each(|name| _ = fork(&mut deque, name));
        assert_eq!(deque.survey(now, AGE, |_| true), Survey::Ripe(1));
        assert_eq!(deque.steal(|name| *name != 'a'), None);
        assert_eq!(deque.survey(now + AGE, AGE, |_| true), Survey::Ripe(3));
        assert_eq!(deque.steal(|name| *name != 'a'), Some((1, 'b')));
    }
}
