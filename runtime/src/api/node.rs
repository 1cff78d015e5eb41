//! The user's hold on a running node.

use super::builder::NodeBuilder;
use super::executor::{Broadcast, Executor};
use super::handle::TaskHandle;
use super::view::ViewChanges;
use crate::aggregate::{AggregatorId, Sink, Writer};
use crate::durable::Durable;
use crate::state::mailbox::Origin;
use crate::state::shared::{Command, KeepAlive, MissingState, Shared};
use crate::task::Task;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::{FactError, Member, Stats};

/// One member of a cluster, living in this process.
///
/// Clones refer to the same node. When the last of them, and of its executors and handles, is
/// dropped, it stops as if killed; call [`leave`](Self::leave) first to fail nothing.
#[derive(Clone)]
pub struct Node(Executor);

impl Node {
    /// Describes a node to start.
    pub fn builder() -> NodeBuilder {
        NodeBuilder::new()
    }

    pub(crate) fn new(keep_alive: KeepAlive) -> Self {
        Self(Executor::new(Origin::Outside(Arc::new(keep_alive))))
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        self.0.submitter.origin.shared()
    }

    /// This node, as others see it.
    pub fn member(&self) -> &Member {
        &self.shared().me
    }

    /// As [`Context::state`](crate::Context::state).
    ///
    /// # Errors
    /// If the node was given no `S`.
    pub fn state<S: Send + Sync + 'static>(&self) -> Result<&S, MissingState> {
        self.shared().state()
    }

    /// Runs `task` on one node, with the default settings.
    pub fn submit<T: Task>(&self, task: T) -> TaskHandle<T> {
        self.0.submit(task)
    }

    /// An executor with the default settings: any node, priority 0, no timeout, no failover.
    pub fn executor(&self) -> Executor {
        self.0.clone()
    }

    /// Durable tasks and schedules, with the default settings. The node needs a
    /// [`store`](NodeBuilder::store).
    pub fn durable(&self) -> Durable {
        Durable::new(self.shared().clone(), self.0.submitter.origin.keep_alive())
    }

    /// Runs tasks on every node.
    pub fn broadcast(&self) -> Broadcast {
        self.0.broadcast()
    }

    /// As [`Context::attach`](crate::Context::attach), outside a task.
    pub fn attach<S: Sink>(&self, id: &AggregatorId<S>) -> Writer<S> {
        Writer::new(id, self.shared(), self.0.submitter.origin.keep_alive())
    }

    /// This node and those it has a link to, by name. Other nodes may see otherwise.
    pub fn members(&self) -> Vec<Member> {
        let view = self.shared().view.lock();
        let mut members: Vec<_> = view.members.values().map(|(it, _)| it.clone()).collect();
        members.sort_by(|a, b| a.name().cmp(b.name()));
        members
    }

    /// A [`Joined`](crate::ViewChange::Joined) for each present member, and then the changes.
    pub fn view_changes(&self) -> ViewChanges {
        ViewChanges::new(self.shared().clone())
    }

    /// Waits until `count` members are in view, this node included, or until this node stops.
    /// Wrap it in a timeout if they may never come.
    pub async fn wait_for_members(&self, count: usize) {
        self.shared()
            .watch(|view| (view.stopped || view.members.len() >= count).then_some(()))
            .await;
    }

    /// Sets a live fact about this node, such as its free memory, which mapping policies on every
    /// node read with [`Placement::fact`](crate::policies::Placement::fact).
    ///
    /// Call it as often as you like. Other nodes hear of a change at once, but of at most one in
    /// each heartbeat, and they always get the latest values.
    ///
    /// # Errors
    /// If the name is empty or above 64 bytes, the value is not finite, or there are 32 other facts.
    pub fn publish(&self, name: &str, value: f64) -> Result<(), FactError> {
        let mut published = self.shared().published.lock();
        published.facts.set(name, value)?;
        if !std::mem::replace(&mut published.is_unread, true) {
            drop(published);
            self.shared().command(Command::Publish);
        }
        Ok(())
    }

    /// The node's counters. They include every outcome that a handle has given.
    pub fn stats(&self) -> Stats {
        let mut stats = self.shared().inbox.lock().stats;
        self.shared().spill_store.count(&mut stats);
        stats
    }

    /// Drains the node, says goodbye and stops it.
    ///
    /// From this call on it refuses new submissions, other than those of its running tasks. It
    /// finishes what it runs and what it owns, and its queued attempts move to other nodes for free.
    /// What is unfinished after `grace` fails, as `NodeLeft` at its owner or as `OwnerLeft` here.
    /// The future ends at most `failure_timeout` after that.
    ///
    /// # Cancel safety
    /// The node goes on leaving if the future is dropped, as long as the node itself is not.
    pub fn leave(&self, grace: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.shared().command(Command::Leave(grace));
        let node = self.clone();
        async move { node.stopped().await }
    }

    /// Waits until an operator asks this node to drain, and gives the grace period. If the node
    /// stops for another reason, it never ends.
    ///
    /// Once this has been called, the node goes on as before for half of that period, so that you
    /// can stop submitting and call [`leave`](Self::leave). Otherwise it begins to leave at once.
    /// Either way the operator's grace period holds.
    pub fn drain_asked(&self) -> impl Future<Output = Duration> + Send + use<> {
        let shared = self.shared().clone();
        shared.command(Command::HeedDrain);
        async move { shared.watch(|view| view.drain_asked).await }
    }

    /// Waits until the node has stopped.
    pub async fn stopped(&self) {
        self.shared().watch(|view| view.stopped.then_some(())).await;
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(self.member()).finish()
    }
}
