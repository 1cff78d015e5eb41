//! The harness's model, as one node's store.

use super::NodeState;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use tasklane_core::store::{Answers, Calendar, Op, Store};

impl Store for NodeState {
    fn apply(&self, ops: Arc<[Op]>) -> BoxFuture<'static, Answers> {
        let world = &mut *self.lock();
        let (course, state) =
            (world.harness.call_store(self.node, ops, &mut world.rng), self.clone());
        Box::pin(async move {
            let Some((after, call)) = course else { return std::future::pending().await };
            tokio::time::sleep(after).await;
            state.lock().harness.take_answers(call)
        })
    }

    fn calendar(&self) -> Calendar {
        tasklane_store::next_instant
    }
}
