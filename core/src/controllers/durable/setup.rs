//! What a node is told about its store as it starts.

use crate::policy::{MappingPolicy, SharedPolicy};
use crate::store::Calendar;
use crate::task::Kind;
use std::collections::BTreeMap;
use std::time::Duration;

/// How a node uses its store.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The store's.
    pub calendar: Calendar,
    /// It only does what its user asks: it claims nothing, makes no ticks and prunes nothing.
    pub is_passive: bool,
    /// How long a row is kept that has ended otherwise than by failing, and one that has failed.
    pub retention: [Duration; 2],
    /// The mapping policy for each name that has its own, and for the rest.
    pub mappings: BTreeMap<&'static str, SharedPolicy<dyn MappingPolicy>>,
    /// The types that the node has registered.
    pub kinds: Vec<&'static Kind>,
    /// See `mappings`.
    pub default_mapping: SharedPolicy<dyn MappingPolicy>,
}

/// The retention of a node that was given none.
pub const DEFAULT_RETENTION: [Duration; 2] =
    [Duration::from_hours(24), Duration::from_hours(14 * 24)];
