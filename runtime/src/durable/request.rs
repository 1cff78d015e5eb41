//! A request's way to the driver, and its reply's way back.

use super::{Durable, DurableError};
use crate::state::shared::{Asked, Command, Shared};
use tasklane_core::internals::durable::{Reply, Request, RequestId};
use tokio::sync::oneshot;

/// Has the core forget a request whose future is dropped.
struct Unanswered<'a>(&'a Shared, Option<RequestId>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|id| self.0.command(Command::ForgetRequest(id)));
    }
}

impl Durable {
    pub(super) async fn ask(&self, request: Request) -> Result<Reply, DurableError> {
        if self.shared.store.is_none() {
            return Err(DurableError::NoStore);
        }
        let (id, (reply_to, reply)) = (RequestId(self.shared.next_serial()), oneshot::channel());
        let mut unanswered = Unanswered(&self.shared, Some(id));
        self.shared.command(Command::Durable(Box::new(Asked { id, request, reply_to })));
        let reply = reply.await;
        unanswered.1 = None;
        let stopped = || DurableError::Store {
            problem: "this node has stopped".into(),
            may_have_committed: true,
        };
        reply.unwrap_or_else(|_| Err(stopped()))
    }
}
