//! The calls that the core has made to its store, and the users who wait for its replies.

use crate::state::shared::{Asked, ReplyTo};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::{Context, Poll};
use tasklane_core::driver::Core;
use tasklane_core::driver::options::Durables;
use tasklane_core::internals::durable::{CallId, Reply, RequestId};
use tasklane_core::store::{Answers, Op, Store, StoreError};
use tasklane_core::{DurableError, Time};

#[derive(Default)]
pub(super) struct StoreCalls {
    store: Option<Arc<dyn Store>>,
    open: Vec<(CallId, BoxFuture<'static, Answers>)>,
    askers: BTreeMap<RequestId, ReplyTo>,
    /// This turn's, which wait until the node's counters include them.
    replies: Vec<(ReplyTo, Result<Reply, DurableError>)>,
    /// A call has been made that has not been polled.
    has_new_call: bool,
}

impl StoreCalls {
    pub fn new(store: Option<Arc<dyn Store>>) -> Self {
        Self { store, ..Self::default() }
    }

    pub fn ask(&mut self, Asked { id, request, reply_to }: Asked, now: Time, core: &mut Core) {
        self.askers.insert(id, reply_to);
        core.ask_durable(now, id, request);
    }

    pub fn forget(&mut self, id: RequestId, core: &mut Core) {
        self.askers.remove(&id);
        core.forget_request(id);
    }

    /// Gives the core the answers that have come.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>, now: Time, core: &mut Core) {
        self.open.retain_mut(|(id, call)| match call.poll_unpin(cx) {
            Poll::Ready(answers) => {
                core.on_stored(now, *id, answers);
                false
            }
            Poll::Pending => true,
        });
    }

    /// Returns whether another turn must follow at once.
    #[inline]
    pub fn end_turn(&mut self) -> bool {
        if !self.replies.is_empty() {
            self.replies.drain(..).for_each(|(asker, reply)| _ = asker.send(reply));
        }
        std::mem::take(&mut self.has_new_call)
    }
}

impl Durables for StoreCalls {
    fn call(&mut self, id: CallId, ops: Arc<[Op]>) {
        let store = self.store.clone().expect("only a core that was told of a store calls it");
        let call = AssertUnwindSafe(async move { store.apply(ops).await }).catch_unwind();
        let panicked = || StoreError::Unavailable("its driver panicked".into());
        self.open.push((id, call.map(move |it| it.unwrap_or_else(|_| Err(panicked()))).boxed()));
        self.has_new_call = true;
    }

    fn abandon(&mut self, id: CallId) {
        self.open.retain(|(own, _)| *own != id);
    }

    fn reply(&mut self, id: RequestId, reply: Result<Reply, DurableError>) {
        self.replies.extend(self.askers.remove(&id).map(|asker| (asker, reply)));
    }
}
