//! Values that stay on their workers: their names, where they are, and how a driver gets them.

use crate::ids::NodeId;
use crate::outcome::Cause;
use crate::payload::Payload;
use crate::steps::Segment;
use crate::wire;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A value of up to this many bytes goes to its owner, and from there with each task that reads it.
pub const MAX_INLINE_VALUE: usize = 512;
/// The largest value that can be kept.
pub const MAX_VALUE: usize = 1 << 30;

/// Names a kept value across the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ValueId {
    /// The node that submitted its task.
    pub owner: NodeId,
    /// That node's driver numbers its values.
    pub serial: u64,
}

/// Where a value is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// These are its bytes.
    Inline(Payload),
    /// With a worker.
    At(Segment),
}

#[derive(Serialize, Deserialize)]
enum Head {
    Inline(usize),
    At(Segment),
}

impl Location {
    /// Appends it to a list of inputs.
    pub(crate) fn put(&self, id: ValueId, out: &mut Vec<u8>) {
        match self {
            Self::Inline(bytes) => {
                wire::put(&(id, Head::Inline(bytes.len())), out);
                out.extend_from_slice(bytes);
            }
            Self::At(segment) => wire::put(&(id, Head::At(*segment)), out),
        }
    }

    /// Reads [`Extras::inputs`](crate::task::Extras::inputs), as far as that makes sense. These are
    /// only hints, since the owner of a value can always be asked.
    pub fn all_of(inputs: &Payload) -> BTreeMap<ValueId, Self> {
        let mut at = 0;
        let next = || {
            let ((id, head), rest) = wire::take(&inputs[at..]).ok()?;
            at = inputs.len() - rest.len();
            match head {
                Head::Inline(len) if len <= rest.len() => {
                    at += len;
                    Some((id, Self::Inline(inputs.slice(at - len..at))))
                }
                Head::At(segment) if segment.is_a_value() => Some((id, Self::At(segment))),
                Head::Inline(_) | Head::At(_) => None,
            }
        };
        std::iter::from_fn(next).collect()
    }
}

impl Segment {
    pub(crate) fn is_a_value(&self) -> bool {
        self.offset == 0 && self.len <= MAX_VALUE as u64
    }
}

/// A task's place in a graph.
#[derive(Clone, Debug, Default)]
pub struct Edges {
    /// Its value is kept, under this serial, until `Core::forget_value`.
    pub keeps: Option<u64>,
    /// The serials of this node's values that it reads.
    pub inputs: Vec<u64>,
    /// Values of other nodes that it reads, which an attempt that it works for keeps alive.
    pub borrowed: Vec<(ValueId, Location)>,
}

/// A driver's request for a whole value.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// Which.
    pub value: ValueId,
    /// Where it was last.
    pub hint: Option<Segment>,
    /// The reader holds no resource and no permit, so it may wait while a lost value is made again.
    pub is_patient: bool,
    /// That of the reader.
    pub priority: i32,
}

/// One step of the answer to a [`Wanted`].
#[derive(Clone, Debug)]
pub enum Piece {
    /// The value is to be waited for.
    Pending,
    /// It has this many bytes. Any that came before are void.
    Begin(usize),
    /// The next of them.
    Bytes(Payload),
    /// There are no more.
    End(Result<(), Cause>),
}
