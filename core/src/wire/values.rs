//! Between the owner of a kept value and the nodes that read it or take it over.

use crate::ids::AttemptId;
use crate::steps::Segment;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ValueMessage {
    /// To an owner. Answered by `Located` with the same id, once the value exists or cannot.
    Locate(Inquiry),
    Located(u64, Found),
    /// From an owner: fetch this value and hold it. Answered by `Copied`.
    Copy(Segment),
    Copied(AttemptId, CopyEnd),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inquiry {
    pub id: u64,
    pub serial: u64,
    /// Where the sender has looked in vain.
    pub missed: Option<Segment>,
    /// As in [`Wanted`](crate::kept::Wanted).
    pub is_patient: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Found {
    /// The payload is the value.
    Inline,
    At(Segment),
    /// Why it is not to be had.
    Lost(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum CopyEnd {
    Held,
    /// Its holder does not have it.
    Missing,
    /// The sender could not store it.
    Refused,
}
