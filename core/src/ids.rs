//! The names of nodes, tasks and attempts, and the handles that a driver holds for them.

use crate::rng::mix;
use serde::{Deserialize, Serialize};
use std::fmt;

/// One incarnation of a node. A restart gives a new id under the same name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub(crate) u64);

/// A task, unique across the cluster and the same for all its attempts.
///
/// The id that a child or a fork is shown is a *branch* of its outermost task's: it has that one's
/// owner and serial, and is written with a further number after a dot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub(crate) owner: NodeId,
    pub(crate) serial: u64,
    /// 0 unless it is a branch.
    #[serde(default)]
    pub(crate) branch: u64,
}

impl TaskId {
    pub(crate) fn new(owner: NodeId, serial: u64) -> Self {
        Self { owner, serial, branch: 0 }
    }

    /// What tells this id from the others under its outermost task, whose own is 0.
    #[doc(hidden)]
    pub fn branch(self) -> u64 {
        self.branch
    }

    /// The id of another task of its owner.
    #[doc(hidden)]
    pub fn with_serial(self, serial: u64) -> Self {
        Self::new(self.owner, serial)
    }

    /// The id of a piece of this task's work. The `path` tells it from the other pieces.
    pub(crate) fn piece(self, path: impl IntoIterator<Item = u64>) -> Self {
        let step = |branch: u64, number: u64| mix(branch.rotate_left(1) ^ mix(!number));
        Self { branch: path.into_iter().fold(self.branch, step).max(1), ..self }
    }

    /// The node that submitted the task.
    pub fn owner(self) -> NodeId {
        self.owner
    }

    /// The task's place among its owner's submissions, from 1.
    pub fn serial(self) -> u64 {
        self.serial
    }

    /// The attempt at this task with the given number.
    pub fn attempt(self, number: u32) -> AttemptId {
        AttemptId { task: self, number }
    }
}

/// One try at a task.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub(crate) task: TaskId,
    pub(crate) number: u32,
}

impl AttemptId {
    /// The task that this is an attempt at.
    pub fn task(self) -> TaskId {
        self.task
    }

    /// Counts from 1 and rises with every attempt, those handed back unstarted included.
    pub fn number(self) -> u32 {
        self.number
    }
}

struct Branch(u64);

impl fmt::Display for Branch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { Ok(()) } else { write!(f, ".{:016x}", self.0) }
    }
}

macro_rules! show {
    ($($name:ty: |$id:ident| ($($format:tt)*);)*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $id = self;
                write!(f, $($format)*)
            }
        }
        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    )*};
}

show! {
    NodeId: |id| ("{:016x}", id.0);
    TaskId: |id| ("{}-{}{}", id.owner, id.serial, Branch(id.branch));
    AttemptId: |id| ("{}#{}", id.task, id.number);
}

/// A text that is no id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is no id of a task, such as 5c1d0e7a9b3f4c62-41")]
pub struct ParseIdError(String);

impl std::str::FromStr for TaskId {
    type Err = ParseIdError;

    /// Reads what `Display` writes.
    fn from_str(text: &str) -> Result<Self, ParseIdError> {
        let hex = |part: &str| u64::from_str_radix(part, 16).ok().filter(|_| part.len() == 16);
        let parse = || {
            let (owner, rest) = text.trim().split_once('-')?;
            let (serial, branch) =
                rest.split_once('.').map_or((rest, Some(0)), |it| (it.0, hex(it.1)));
            Some(Self { owner: NodeId(hex(owner)?), serial: serial.parse().ok()?, branch: branch? })
        };
        parse().ok_or_else(|| ParseIdError(text.into()))
    }
}

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            pub(crate) serial: u64,
            pub(crate) index: u32,
        }

        impl $name {
            pub(crate) fn new(index: usize, serial: u64) -> Self {
                Self { serial, index: index as u32 }
            }

            /// A small number, unique among the live handles of this kind, to index a table with.
            pub fn index(self) -> usize {
                self.index as usize
            }
        }
    };
}

handle! {
    /// A driver's handle on a task that this node owns. It goes stale when the task resolves.
    TaskKey
}
handle! {
    /// A driver's handle on an attempt that this node was given to run.
    RunId
}
handle! {
    /// One link. A later link to the same peer has another id.
    LinkId
}

impl TaskKey {
    /// As [`TaskId::serial`].
    pub fn serial(self) -> u64 {
        self.serial
    }

    /// Sorts before every other.
    pub(crate) const FIRST: Self = Self { serial: 0, index: 0 };
    /// Sorts after every other.
    pub(crate) const LAST: Self = Self { serial: u64::MAX, index: u32::MAX };
}

#[doc(hidden)]
impl RunId {
    /// For keeping it in atomics.
    #[inline]
    pub fn to_parts(self) -> (u64, u32) {
        (self.serial, self.index)
    }

    /// Undoes [`to_parts`](Self::to_parts).
    #[inline]
    pub fn from_parts(serial: u64, index: u32) -> Self {
        Self { serial, index }
    }
}

impl LinkId {
    /// The node's link to itself, which needs no connection and never ends.
    pub(crate) const LOCAL: Self = Self { serial: 0, index: 0 };
}

/// One connection, dialled or accepted. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub(crate) u64);
