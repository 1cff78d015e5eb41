//! Whose a task is.

use crate::rng::stable_hash;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;

/// The customer, team or user for whom a task runs. Only policies look at it.
///
/// It is a hash of a name, so it can be compared but does not give the name back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Tenant(NonZeroU64);

impl Tenant {
    /// The tenant with this name, which is the same on every node.
    pub fn named(name: &str) -> Self {
        Self(NonZeroU64::new(stable_hash(name.as_bytes())).unwrap_or(NonZeroU64::MIN))
    }
}
