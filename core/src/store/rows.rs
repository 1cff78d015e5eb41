//! What a store holds.

use super::{Gate, Rate};
use serde::{Deserialize, Serialize};
use std::ops::Add;
use std::time::{Duration, UNIX_EPOCH};

/// A reading of a store's clock, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub i64);

impl Stamp {
    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

impl Add<Duration> for Stamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

#[expect(clippy::disallowed_types, reason = "it reads no clock")]
impl From<std::time::SystemTime> for Stamp {
    fn from(time: std::time::SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

/// A time before 1970, or after 9999, becomes the nearest that is not.
#[expect(clippy::disallowed_types, reason = "it reads no clock")]
impl From<Stamp> for std::time::SystemTime {
    fn from(stamp: Stamp) -> Self {
        UNIX_EPOCH + stamp.since(Stamp(0)).min(Duration::from_secs(253_402_300_799))
    }
}

/// One incarnation of a node, as the claimant of rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Session(pub i64);

impl From<crate::ids::NodeId> for Session {
    fn from(node: crate::ids::NodeId) -> Self {
        Self(node.0.cast_signed())
    }
}

/// Where a durable task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum State {
    /// For its time, for a retry, or for a node to claim it.
    Waiting,
    /// A node has claimed it. It runs, or is about to.
    Running,
    /// It has ended in a value.
    Succeeded,
    /// It has given up.
    Failed,
    /// It was cancelled before it had ended.
    Cancelled,
}

impl State {
    /// Every one.
    pub const ALL: &[Self] =
        &[Self::Waiting, Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled];

    /// The word for it in the store, such as `waiting`.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The state with this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|state| state.name() == name)
    }

    /// Whether only a retry can change it.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

/// A task's type and settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    /// Its type's name.
    pub name: String,
    /// Its type's version.
    pub version: u32,
    /// The labels that its worker must have, as a JSON object.
    pub labels: String,
    /// Higher goes first.
    pub priority: i32,
    /// How much of each resource it needs, as a JSON object.
    pub needs: String,
    /// The key and the size of its limit.
    pub limit: Option<(String, u32)>,
    /// Its rate.
    pub rate: Option<Rate>,
    /// How many of its own failures are retried.
    pub retries: u32,
    /// The wait before the first of those retries, in whole milliseconds.
    pub backoff: Duration,
    /// For each attempt, in whole milliseconds.
    pub timeout: Option<Duration>,
    /// It fails when it has lost this many nodes.
    pub max_losses: u32,
}

impl Template {
    /// With the settings that a row has unless it is given others.
    pub fn new(name: &str, version: u32) -> Self {
        let (name, labels, backoff) = (name.into(), "{}".into(), Duration::from_secs(1));
        Self {
            name,
            version,
            labels,
            priority: 0,
            needs: "{}".into(),
            limit: None,
            rate: None,
            retries: 0,
            backoff,
            timeout: None,
            max_losses: 5,
        }
    }

    /// The class of a row of this template.
    pub fn class(&self, is_suspect: bool) -> Class {
        let Self { name, version, labels, priority, needs, .. } = self.clone();
        Class { name, version, labels, priority, needs, is_suspect }
    }

    /// Where a row of this template waits once it has no predecessors left.
    pub fn first_gate(&self) -> Option<Gate> {
        let limit = self.limit.as_ref().map(|(key, _)| Gate::Limit(key.clone()));
        limit.or_else(|| Some(Gate::Rate(self.rate.as_ref()?.name.clone())))
    }

    /// Whether a row that has lost this many nodes has at most one more to lose.
    pub fn suspects(&self, losses: u32) -> bool {
        losses > 0 && losses.saturating_add(1) >= self.max_losses
    }
}

/// Waiting rows that are at no gate and go to the same workers, in the order of their due times. Stores sort classes by
/// these fields, and text by its bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    /// As in [`Template`].
    pub name: String,
    /// As in [`Template`].
    pub version: u32,
    /// As in [`Template`].
    pub labels: String,
    /// As in [`Template`].
    pub priority: i32,
    /// As in [`Template`].
    pub needs: String,
    /// As [`Template::suspects`].
    pub is_suspect: bool,
}

/// A durable task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Its id.
    pub id: String,
    /// Its type and settings.
    pub template: Template,
    /// The task, as JSON. A listing leaves it empty.
    pub task: String,
    /// Where it stands.
    pub state: State,
    /// What it must pass before it can be claimed.
    pub gate: Option<Gate>,
    /// When it was submitted.
    pub created: Stamp,
    /// When it may start, or might.
    pub due: Stamp,
    /// When it ended.
    pub ended: Option<Stamp>,
    /// How often it has been claimed.
    pub epoch: u32,
    /// How often it has been retried after it had ended.
    pub round: u32,
    /// Its own failures in this round.
    pub failures: u32,
    /// The nodes that it has lost in this round.
    pub losses: u32,
    /// What is done, and the total.
    pub progress: Option<(u64, u64)>,
    /// Its state as JSON, with what else a retry needs to resume there. A listing leaves it out.
    pub checkpoint: Option<(String, Vec<u8>)>,
    /// Its value, or its own last error if it failed with one, as JSON. A listing leaves it out.
    pub result: Option<String>,
    /// Its latest failed attempts, as a JSON array.
    pub errors: String,
}

impl Row {
    /// One that has just been submitted.
    pub fn new(id: String, template: Template, task: String, now: Stamp) -> Self {
        Self {
            id,
            gate: template.first_gate(),
            template,
            task,
            state: State::Waiting,
            created: now,
            due: now,
            ended: None,
            epoch: 0,
            round: 0,
            failures: 0,
            losses: 0,
            progress: None,
            checkpoint: None,
            result: None,
            errors: "[]".into(),
        }
    }
}

/// The instants of a schedule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// The multiples of this many milliseconds since the Unix epoch.
    EveryMs(u64),
    /// Those that a cron line names in a time zone.
    Cron {
        /// The line.
        line: String,
        /// The zone's name.
        zone: String,
    },
}

/// When a schedule makes a task. A store has it as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cadence {
    /// Its instants.
    #[serde(flatten)]
    pub timing: Timing,
    /// It makes a task though its last has not ended.
    #[serde(default)]
    pub overlaps: bool,
}

/// A schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduleRow {
    /// Its name.
    pub name: String,
    /// Its [`Cadence`].
    pub cadence: String,
    /// That of its tasks.
    pub template: Template,
    /// Its task, as JSON. Only a declaration has it.
    pub task: String,
    /// Its next instant.
    pub next: Stamp,
    /// Whether it makes no tasks for now.
    pub is_paused: bool,
    /// The id of its last task, and where that stands unless it has been pruned.
    pub last: Option<(String, Option<State>)>,
}
