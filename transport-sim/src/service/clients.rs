//! The clients of a service, and their calls.

use super::host::{Call, Message};
use crate::harness::wait_while;
use crate::hosted::{NodeState, TICK};
use crate::logs;
use futures_util::future::{Either, select};
use std::any::type_name;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tasklane::{Node, Rng};
use tokio::sync::oneshot;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Where the clients are.
const CLIENT: usize = 0;

/// Why a call got no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// Nothing listens there, so the request was not seen.
    #[error("the connection was refused")]
    Refused,
    /// The replica died or the connection broke. The request may have been carried out.
    #[error("the connection was reset")]
    Reset,
    /// No answer came in time. The request may have been carried out.
    #[error("the call timed out")]
    TimedOut,
}

/// Calls the replicas of a simulated [service](crate::Sim::service), from `n0`.
///
/// Calls cross the simulated network, so partitions, resets, pauses and crashes all reach them.
/// Clones are cheap.
#[derive(Clone)]
pub struct Clients {
    state: NodeState,
    node: Node,
    replicas: Arc<[usize]>,
    timeout: Duration,
}

tasklane_core::opaque_debug!(Clients);

impl Clients {
    pub(crate) fn new(state: NodeState, node: Node, replicas: Arc<[usize]>) -> Self {
        Self { state, node, replicas, timeout: DEFAULT_TIMEOUT }
    }

    /// The numbers of the nodes that run a service, whether or not they are up.
    pub fn replicas(&self) -> &[usize] {
        &self.replicas
    }

    /// The node `n0`, which has the worlds as its [state](Node::state).
    pub fn node(&self) -> &Node {
        &self.node
    }

    /// A new generator, which the seed decides.
    pub fn rng(&self) -> Rng {
        Rng::new(self.state.lock().rng.next_u64())
    }

    /// Clients that give up on a call after this long. The default is 30 seconds.
    #[must_use]
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Sends `request` to the handler that a replica [serves](crate::Host::serve), and waits for its
    /// response. Both appear in the story. To drop the future is to hang up.
    ///
    /// # Errors
    /// If the replica does not listen, dies, or cannot be reached in time.
    ///
    /// # Panics
    /// If that node runs no service, or its handler returns something other than a `Response`.
    pub async fn call<Request, Response>(
        &self,
        replica: usize,
        request: Request,
    ) -> Result<Response, CallError>
    where
        Request: Debug + Send + 'static,
        Response: Debug + 'static,
    {
        assert!(self.replicas.contains(&replica), "n{replica} runs no service");
        logs::note(CLIENT, format!("calls n{replica}: {request:?}"));
        let answer = tokio::time::timeout(self.timeout, self.exchange(replica, Box::new(request)));
        let answer = answer.await.unwrap_or(Err(CallError::TimedOut)).map(|response| {
            *response.downcast::<Response>().unwrap_or_else(|_| {
                panic!(
                    "n{replica}'s response is no `{}`, which `call` was to give",
                    type_name::<Response>()
                )
            })
        });
        self.state.lock().harness.history.answers += usize::from(answer.is_ok());
        match &answer {
            Ok(response) => logs::note(CLIENT, format!("hears from n{replica}: {response:?}")),
            Err(error) => logs::note(CLIENT, format!("fails to call n{replica}: {error}")),
        }
        answer
    }

    async fn travel(&self) {
        let latency = self.state.lock().rng.between(Duration::from_millis(1), 2 * TICK);
        tokio::time::sleep(latency).await;
    }

    async fn exchange(&self, replica: usize, request: Message) -> Result<Message, CallError> {
        let is_silent = || !self.state.lock().harness.conditions.answers(CLIENT, replica);
        let resets = || *self.state.lock().resets(CLIENT, replica);
        self.travel().await;
        wait_while(is_silent).await;
        let port = self.state.lock().ports.get(&replica).cloned().ok_or(CallError::Refused)?;
        let ((reply, response), resets_before) = (oneshot::channel(), resets());
        let listener = port.listener.lock().clone().ok_or(CallError::Refused)?;
        listener.send(Call { request, reply }).map_err(|_| CallError::Refused)?;
        let is_open = || !port.ended.is_cancelled() && resets() == resets_before;
        let Either::Left((Ok(response), _)) = select(response, pin!(wait_while(is_open))).await
        else {
            // A machine without power says nothing until it is back.
            wait_while(is_silent).await;
            return Err(CallError::Reset);
        };
        self.travel().await;
        wait_while(|| self.state.lock().harness.conditions.is_cut(replica, CLIENT)).await;
        if resets() == resets_before { Ok(response) } else { Err(CallError::Reset) }
    }
}
