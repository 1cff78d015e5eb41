//! The members that a node sees, and the stream of changes to them.

use crate::shared::Shared;
use crate::{Member, NodeId};
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

#[derive(Clone, Default)]
pub(crate) struct View {
    /// With whether each is draining.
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

    fn changes_to(&self, next: &Self) -> Vec<ViewChange> {
        let gone = self.members.iter().filter(|(id, _)| !next.members.contains_key(id));
        let mut changes: Vec<_> = gone.map(|(_, (it, _))| ViewChange::Gone(it.clone())).collect();
        for (id, (member, draining)) in &next.members {
            let was_draining = self.members.get(id).map(|(_, draining)| *draining);
            if was_draining.is_none() {
                changes.push(ViewChange::Joined(member.clone()));
            }
            if *draining && was_draining != Some(true) {
                changes.push(ViewChange::Draining(member.clone()));
            }
        }
        changes
    }
}

impl Shared {
    /// Waits until `test` finds something in the view.
    pub async fn watch<T>(&self, mut test: impl FnMut(&View) -> Option<T>) -> T {
        crate::until::until(&self.view_changed, || test(&self.view.lock())).await
    }
}

/// A change in the members that one node sees. Other nodes may see otherwise.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ViewChange {
    /// It came into view.
    Joined(Member),
    /// It began to leave, and gets no new tasks.
    Draining(Member),
    /// It went out of view: it left, died or was cut off.
    Gone(Member),
}

/// The stream of [`Node::view_changes`](crate::Node::view_changes). It ends when the node stops.
///
/// It buffers nothing, so a slow reader misses a member that came and went between two reads.
#[must_use = "streams do nothing unless polled"]
pub struct ViewChanges(BoxStream<'static, ViewChange>);

tasklane_core::opaque_debug!(ViewChanges);

impl ViewChanges {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let batches = stream::unfold((shared, View::default()), |(shared, seen)| async move {
            let news = shared.watch(|view| match seen.changes_to(view) {
                changes if !changes.is_empty() => Some(Some((changes, view.clone()))),
                _ => view.stopped.then_some(None),
            });
            let (changes, seen) = news.await?;
            Some((stream::iter(changes), (shared, seen)))
        });
        Self(batches.flatten().fuse().boxed())
    }
}

impl Stream for ViewChanges {
    type Item = ViewChange;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<ViewChange>> {
        self.0.poll_next_unpin(cx)
    }
}
