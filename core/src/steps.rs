//! What a job is given, and what its owner and its steps tell each other.

use crate::ids::{AttemptId, NodeId};
use crate::keys::Keys;
use crate::outcome::{Cause, Limit, Progress};
use crate::payload::Payload;
use crate::wire;
use serde::{Deserialize, Serialize};

/// The most splits in one job, and the most partitions.
pub const MAX_SPLITS: usize = 100_000;
/// The most bytes that one fetch brings.
pub(crate) const MAX_FETCH: u64 = 256 << 10;

/// What a job is to work on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct JobPlan {
    /// The encoded splits or keys.
    pub inputs: Keys,
    /// They are keys, and are mapped in groups where they live.
    pub by_key: bool,
    /// How many reduces there are, unless the core is to choose.
    pub partitions: Option<u32>,
    /// The reducers write the output themselves, so even an empty partition is run.
    pub writes: bool,
}

impl JobPlan {
    pub(crate) fn check(&self) -> Result<(), Cause> {
        let splits = if self.by_key { 0 } else { self.inputs.iter().count() };
        let partitions = self.partitions.unwrap_or(1) as usize;
        let fits = splits <= MAX_SPLITS && (1..=MAX_SPLITS).contains(&partitions);
        fits.then_some(()).ok_or(Cause::LimitReached(Limit::Splits(MAX_SPLITS)))
    }
}

/// Which part of a job is under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Phase {
    /// Splits are being mapped.
    #[default]
    Map,
    /// Partitions are being fetched and reduced.
    Reduce,
}

/// How far a job has come. Counts fall when a lost output must be made again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobProgress {
    /// The phase.
    pub phase: Phase,
    /// The splits that are mapped.
    pub maps: Progress,
    /// The partitions that are reduced.
    pub reduces: Progress,
    /// How many finished maps were lost and run again.
    pub reruns: u64,
    /// Counts from 0, and rises whenever the reduces all start again.
    pub epoch: u32,
}

/// A range of bytes in a map's output, which its worker holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// The worker.
    pub holder: NodeId,
    /// The attempt that wrote it.
    pub output: AttemptId,
    /// Where the range begins.
    pub offset: u64,
    /// Its length.
    pub len: u64,
}

impl Segment {
    /// The fetches that bring it.
    pub fn chunks(self) -> impl Iterator<Item = Self> {
        (0..self.len).step_by(MAX_FETCH as usize).map(move |done| Self {
            offset: self.offset.saturating_add(done),
            len: MAX_FETCH.min(self.len - done),
            ..self
        })
    }
}

/// One of a job's reduces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub(crate) index: u32,
    pub(crate) count: u32,
    pub(crate) epoch: u32,
}

impl Partition {
    /// Its number, from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    /// How many the job has.
    pub fn count(self) -> u32 {
        self.count
    }

    /// Partitions of one epoch belong together. Those of an earlier epoch are void.
    pub fn epoch(self) -> u32 {
        self.epoch
    }
}

/// What one of a job's tasks is to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Map this split, or else the attempt's keys. Report [`Holds`](crate::io::Report::Holds), and
    /// return a [`Mapped`].
    Map {
        /// How many partitions its output has.
        partitions: u32,
        /// The encoded split.
        split: Option<Payload>,
    },
    /// Fetch these sorted runs and reduce them. Return a [`Reduced`].
    Reduce {
        /// Which reduce this is.
        partition: Partition,
        /// As [`JobPlan::writes`].
        writes: bool,
        /// The runs, none of them empty.
        runs: Vec<Segment>,
    },
}

#[derive(Serialize, Deserialize)]
enum Head {
    Split(u32),
    Keys(u32),
    Reduce(Partition, bool),
}

impl Step {
    pub(crate) fn encode(&self) -> Payload {
        let mut out = wire::encoded(&match *self {
            Self::Map { partitions, split: Some(_) } => Head::Split(partitions),
            Self::Map { partitions, split: None } => Head::Keys(partitions),
            Self::Reduce { partition, writes, .. } => Head::Reduce(partition, writes),
        });
        match self {
            Self::Map { split, .. } => out.extend_from_slice(split.as_deref().unwrap_or_default()),
            Self::Reduce { runs, .. } => runs.iter().for_each(|run| wire::put(run, &mut out)),
        }
        out.into()
    }

    /// Reads [`Extras::step`](crate::task::Extras::step), or returns `None` if that is no step.
    pub fn decode(bytes: &Payload) -> Option<Self> {
        let (head, rest) = wire::take(bytes).ok()?;
        Some(match head {
            Head::Split(count) | Head::Keys(count) if !(1..=MAX_SPLITS as u32).contains(&count) => {
                None?
            }
            Head::Split(partitions) => {
                let split = Some(bytes.slice(bytes.len() - rest.len()..bytes.len()));
                Self::Map { partitions, split }
            }
            Head::Keys(partitions) => Self::Map { partitions, split: None },
            Head::Reduce(partition, writes) => {
                Self::Reduce { partition, writes, runs: wire::take_all(rest).ok()? }
            }
        })
    }
}

/// The value of a map.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapped {
    /// Equal for outputs that have the same records, in any order.
    pub digest: u64,
    /// The output is runs, one after another, each with one segment for each partition. These are
    /// the segments' lengths.
    pub lengths: Vec<u64>,
}

impl Mapped {
    /// The attempt's value.
    pub fn encode(&self) -> Payload {
        let mut out = wire::encoded(&self.digest);
        self.lengths.iter().for_each(|length| wire::put(length, &mut out));
        out.into()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (digest, rest) = wire::take(bytes).ok()?;
        Some(Self { digest, lengths: wire::take_all(rest).ok()? })
    }
}

/// The value of a reduce.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reduced<B = Vec<u8>> {
    /// The partition's encoded results.
    Done(B),
    /// This output could not be fetched.
    Missing(AttemptId),
}

impl Reduced {
    /// The attempt's value. Its tag comes last, so that large results are not moved.
    pub fn encode(self) -> Payload {
        let (mut out, tag) = match self {
            Self::Done(results) => (results, 0),
            Self::Missing(output) => (wire::encoded(&output), 1),
        };
        out.push(tag);
        out.into()
    }

    pub(crate) fn decode(bytes: &Payload) -> Option<Reduced<Payload>> {
        match bytes.split_last()? {
            (0, results) => Some(Reduced::Done(bytes.slice(0..results.len()))),
            (1, output) => Some(Reduced::Missing(wire::take(output).ok()?.0)),
            _ => None,
        }
    }
}
