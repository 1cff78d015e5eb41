//! One node for one schedule, and what must hold of it at the end of every scenario.

use super::host::{Alone, spawn};
use super::search::settle;
use super::tasks::{Probe, quick, register};
use crate::state::shared::Shared;
use crate::{Node, NodeBuilder};
use shuttle::future::block_on;
use shuttle::thread::JoinHandle;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) struct Fixture {
    pub node: Node,
    pub probe: Arc<Probe>,
}

impl Fixture {
    pub fn with_slots(slots: usize) -> Self {
        Self::start(Node::builder().slots(slots))
    }

    pub fn start(builder: NodeBuilder) -> Self {
        let probe = Arc::<Probe>::default();
        let node = block_on(register(builder, probe.clone()).start(Alone)).unwrap();
        Self { node, probe }
    }

    /// Uses the node from a new thread.
    pub fn caller<T: Send + 'static>(
        &self,
        code: impl AsyncFnOnce(Node) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let node = self.node.clone();
        spawn("caller", move || block_on(code(node)))
    }

    pub fn shared(&self) -> Arc<Shared> {
        // Without keys nothing is submitted, and the stream is only a way to the node's state.
        let parts = self.node.executor().submit_keys([0; 0], quick(0));
        parts.receiver.0.origin.shared().clone()
    }

    /// Checks that the node becomes idle with no help from a timer, and then [stops](Self::stop) it.
    #[track_caller]
    pub fn finish(self) -> Vec<u32> {
        settle();
        let stats = self.node.stats();
        assert!(stats.is_idle(), "{stats:?}");
        assert_eq!(stats.submitted, stats.succeeded + stats.failed + stats.cancelled, "{stats:?}");
        assert_eq!(self.shared().leftover(), None);
        self.stop()
    }

    /// Drops the node, and checks that it is freed, that it kept to its slots, and that no body began
    /// twice. Returns the ids of those that began, in order.
    #[track_caller]
    pub fn stop(self) -> Vec<u32> {
        let (shared, slots) = (Arc::downgrade(&self.shared()), self.node.member().slots());
        drop(self.node);
        settle();
        assert_eq!(shared.strong_count(), 0, "something still holds the node's state");
        assert!(self.probe.most_busy() <= slots, "more bodies ran at once than there are slots");
        let entered = self.probe.entered();
        assert_eq!(entered.len(), BTreeSet::from_iter(&entered).len(), "{entered:?} has a repeat");
        entered
    }
}
