//! What users' code said in a run, and where two runs part ways.

use super::{Entry, History};
use crate::Violation;
use std::fmt;
use tasklane_core::internals::{Event, Exit, stable_hash};
use tracing::Level;

/// The name of the rule that one plan gives one history.
pub(crate) const DETERMINISTIC: &str = "deterministic";

/// One thing that a node has said.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub node: usize,
    pub kind: LineKind,
    /// The id of the task whose body said it.
    pub task: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LineKind {
    Event(Level),
    Panic,
    /// The simulator's, of a service or a call.
    Note,
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            LineKind::Event(level) => write!(f, "{level} {}", self.text),
            LineKind::Panic => write!(f, "panics: {}", self.text),
            LineKind::Note => f.write_str(&self.text),
        }
    }
}

impl History {
    pub(crate) fn add_line(&mut self, line: Line) {
        let life = self.lives.iter().rposition(|life| life.node == line.node);
        self.entries.push((self.now, Entry::Line(life, Box::new(line))));
    }

    pub(crate) fn lines(&self) -> impl DoubleEndedIterator<Item = (std::time::Duration, &Line)> {
        self.entries.iter().filter_map(|(at, entry)| match entry {
            Entry::Line(_, line) => Some((*at, &**line)),
            _ => None,
        })
    }

    /// Whether your code has logged a `tracing` event whose message or fields contain `text`.
    pub fn logged(&self, text: &str) -> bool {
        self.lines().any(|(_, it)| matches!(it.kind, LineKind::Event(_)) && it.text.contains(text))
    }

    /// Each entry in words, with a hash of the task or value in it, which words leave out.
    fn fingerprints(&self) -> impl Iterator<Item = (String, u64)> {
        let entries = self.entries.iter().map(|(at, entry)| {
            let bytes = match entry {
                Entry::Event(_, Event::Submitted(it)) => &it.payload[..],
                Entry::Event(_, Event::Exited(_, Exit::Value(it) | Exit::Error(it))) => it,
                _ => &[],
            };
            (self.sentence(*at, entry).trim().to_owned(), stable_hash(bytes))
        });
        entries.chain([("the end of the run".into(), 0)])
    }

    /// The first entry in which another run of the same plan differs from this one.
    pub(crate) fn difference(&self, other: &Self) -> Option<Violation> {
        let mut pairs = self.fingerprints().zip(other.fingerprints()).enumerate();
        let (place, ((one, _), (other, _))) = pairs.find(|(_, (one, other))| one != other)?;
        let other = if one == other { "the same, with other bytes in it".into() } else { other };
        Some(Violation {
            promise: DETERMINISTIC.into(),
            message: format!(
                "two runs of one plan parted ways. The first event that differs:\n    one run:   \
                 {one}\n    the other: {other}"
            ),
            at: self.entries.get(place).map_or(self.now, |(at, _)| *at),
            task: None,
        })
    }
}
