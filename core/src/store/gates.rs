//! What a row waits at before it can be claimed: its predecessors, then its limit, then its rate.
//!
//! A row that has passed counts against its limit until its claim ends, and against its rate until a
//! period after its claim. Each time that it waits anew, it must pass both again.

use super::Stamp;
use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

/// The most gates in one operation or answer.
pub const MAX_GATES: usize = 200;
/// The most rows that one look at a gate moves on.
pub const MAX_ADMITTED: usize = 1000;

/// A place where rows wait.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    /// The row with this id waits for its predecessors. It fails if one has failed, was cancelled, or
    /// does not exist.
    After(String),
    /// No row waits here. A look at it finds the successors that the end of this row bears on.
    Ended(String),
    /// The limit with this key.
    Limit(String),
    /// The rate with this name.
    Rate(String),
}

impl Gate {
    /// Reads what [`Display`](fmt::Display) writes, which is how stores have it.
    pub fn parse(text: &str) -> Option<Self> {
        let (kind, name) = text.split_once(':')?;
        let gate = match kind {
            "after" => Self::After,
            "ended" => Self::Ended,
            "limit" => Self::Limit,
            "rate" => Self::Rate,
            _ => return None,
        };
        Some(gate(name.into()))
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(id) => write!(f, "after:{id}"),
            Self::Ended(id) => write!(f, "ended:{id}"),
            Self::Limit(key) => write!(f, "limit:{key}"),
            Self::Rate(name) => write!(f, "rate:{name}"),
        }
    }
}

/// At most `count` claims under a name within any `period`, which is in whole milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rate {
    /// What it is counted under.
    pub name: String,
    /// How many.
    pub count: u32,
    /// In how long.
    pub period: Duration,
}

/// What a look at some gates has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Admitted {
    /// How many rows have passed their last gate.
    pub opened: usize,
    /// The gates that are worth a look because of it, each with when unless that is now.
    pub next: BTreeSet<(Option<Stamp>, Gate)>,
}

/// The `errors` of a row that fails for its predecessor, which is in this state or does not exist.
pub fn blame_predecessor(id: &str, state: Option<super::State>, now: Stamp) -> String {
    let fate = match state {
        Some(super::State::Failed) => "has failed",
        Some(_) => "was cancelled",
        None => "does not exist",
    };
    let message = format!("it comes after the task {id}, which {fate}");
    let error = super::api::StoredError { at: now.0, node: None, message };
    serde_json::to_string(&[error]).expect("it is plain data")
}
