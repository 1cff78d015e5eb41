//! The stream of changes to the members that a node sees.

use crate::state::shared::Shared;
use crate::state::view::View;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tasklane_core::Member;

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
            let event = shared.watch(|view| match changes(&seen, view) {
                changes if !changes.is_empty() => Some(Some((changes, view.clone()))),
                _ => view.stopped.then_some(None),
            });
            let (changes, seen) = event.await?;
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

fn changes(seen: &View, next: &View) -> Vec<ViewChange> {
    let gone = seen.members.iter().filter(|(id, _)| !next.members.contains_key(id));
    let mut changes: Vec<_> = gone.map(|(_, (it, _))| ViewChange::Gone(it.clone())).collect();
    for (id, (member, draining)) in &next.members {
        let was_draining = seen.members.get(id).map(|(_, draining)| *draining);
        if was_draining.is_none() {
            changes.push(ViewChange::Joined(member.clone()));
        }
        if *draining && was_draining != Some(true) {
            changes.push(ViewChange::Draining(member.clone()));
        }
    }
    changes
}
