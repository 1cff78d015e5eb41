//! Between the nodes that use limits and the one that keeps their counts.

use crate::ids::NodeId;
use crate::terms::PoolId;
use serde::{Deserialize, Serialize};

/// A follower's number for one permit. It never uses one twice.
pub(crate) type PermitId = u64;

/// A request for one permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Want {
    pub id: PermitId,
    pub pool: PoolId,
    /// It is granted while fewer than this many are taken.
    pub size: u32,
    /// That of a rate, in microseconds, or else 0.
    pub period: u64,
    /// How deeply its task is nested, and then its priority. The higher goes first.
    pub urgency: (u8, i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PermitMessage {
    /// From a keeper: limits are in use, so follow the keeper that you see.
    Rally,
    /// To a keeper: you are mine, and I have told you of all that I hold.
    Follow,
    /// To a keeper: you are mine no more, so forget all that I hold.
    Unfollow,
    Want(Want),
    Grant(PermitId),
    /// To a keeper: I have this permit already. A rate's comes with its period, as in a [`Want`].
    Hold(PermitId, PoolId, u64),
    /// To a keeper: I have no more use for this permit, or for my request of it.
    Return(PermitId),
    /// To a keeper: this permit of a rate was used, and is free after so many microseconds.
    Spent(PermitId, u64),
    /// From a keeper: say when you have no link to this node, after all that you hold for it.
    AskGone(NodeId),
    Gone(NodeId),
}
