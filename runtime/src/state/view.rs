//! The members that a node sees, as the driver last published them.

use super::shared::Shared;
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane_core::{Member, NodeId};

#[derive(Clone, Default)]
pub(crate) struct View {
    /// Each member, and whether it is draining.
    pub members: BTreeMap<NodeId, (Member, bool)>,
    /// The node has finished looking for its cluster.
    pub discovered: bool,
    pub stopped: bool,
    /// The grace period that an operator gave.
    pub drain_asked: Option<Duration>,
}

impl View {
    pub fn alone(me: &Member) -> Self {
        Self { members: [(me.id(), (me.clone(), false))].into(), ..Self::default() }
    }
}

impl Shared {
    /// Waits until `test` finds something in the view.
    pub async fn watch<T>(&self, mut test: impl FnMut(&View) -> Option<T>) -> T {
        super::until::until(&self.view_changed, || test(&self.view.lock())).await
    }
}
