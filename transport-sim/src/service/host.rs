//! What a service's `main` has of its machine.

use super::WallClock;
use crate::Who;
use crate::hosted::NodeState;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use std::any::{Any, type_name};
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use tasklane::Rng;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub(super) type Message = Box<dyn Any + Send>;

pub(super) struct Call {
    pub request: Message,
    pub reply: oneshot::Sender<Message>,
}

/// What the simulator and the clients can reach of one process.
#[derive(Default)]
pub(crate) struct Port {
    pub(super) listener: Mutex<Option<mpsc::UnboundedSender<Call>>>,
    /// Once it listens for the shutdown signal: the grace period that comes with that.
    pub(super) grace: Mutex<Option<Duration>>,
    pub(super) signalled: CancellationToken,
    pub(super) ended: CancellationToken,
}

/// One process of a simulated [service](crate::Sim::service): its clock, signal and port.
#[derive(Clone)]
pub struct Host {
    pub(super) state: NodeState,
    pub(super) port: Arc<Port>,
    pub(super) restarts: u32,
}

tasklane_core::opaque_debug!(Host);

impl Host {
    /// Its node's number, by which clients call it and faults name it.
    pub fn number(&self) -> usize {
        self.state.node
    }

    /// How often the service had been started on this node before.
    pub fn restarts(&self) -> u32 {
        self.restarts
    }

    /// Its wall clock.
    pub fn clock(&self) -> WallClock {
        WallClock(self.state.clone())
    }

    /// A new generator, which the seed decides.
    pub fn rng(&self) -> Rng {
        Rng::new(self.state.lock().rng.next_u64())
    }

    /// Waits for the shutdown signal, as for SIGTERM, and gives the time that is left to exit.
    ///
    /// [`Fault::leave`](crate::Fault::leave) sends it, and so does the end of the test. Until this
    /// has been called, the signal ends the process at once.
    pub fn shutdown(&self) -> impl Future<Output = Duration> + Send + use<> {
        let port = self.port.clone();
        port.grace.lock().get_or_insert_default();
        async move {
            port.signalled.cancelled().await;
            port.grace.lock().unwrap_or_default()
        }
    }

    /// Answers [clients' calls](crate::Clients::call) with `handler`, any number at a time, until
    /// `stop` ends. From then on calls are refused, and this returns once the open ones are answered.
    ///
    /// As in an HTTP server, a handler's future is dropped if its client hangs up, and a handler
    /// that panics resets only its own call.
    ///
    /// # Panics
    /// If a client sends something other than a `Request`, or this process serves already.
    pub async fn serve<Request: 'static, F>(
        &self,
        handler: impl Fn(Request) -> F,
        stop: impl Future,
    ) where
        F: Future<Output: Send + 'static>,
    {
        let (listener, mut calls) = mpsc::unbounded_channel();
        let earlier = self.port.listener.lock().replace(listener);
        assert!(
            earlier.is_none_or(|it| it.is_closed()),
            "{} serves twice",
            Who::Node(self.number())
        );
        let answer = |Call { request, mut reply }| {
            let request = request.downcast().unwrap_or_else(|_| {
                panic!("a client's request is no `{}`, which `serve` takes", type_name::<Request>())
            });
            let handler = &handler;
            async move {
                let response = AssertUnwindSafe(async { handler(*request).await }).catch_unwind();
                let response = match select(pin!(reply.closed()), pin!(response)).await {
                    Either::Right((Ok(response), _)) => response,
                    Either::Left(_) | Either::Right((Err(_), _)) => return,
                };
                let _ = reply.send(Box::new(response));
            }
        };
        let (mut open, mut stop) = (FuturesUnordered::new(), pin!(stop));
        poll_fn(|cx| {
            if stop.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            while let Poll::Ready(Some(call)) = calls.poll_recv(cx) {
                open.push(answer(call));
            }
            while let Poll::Ready(Some(())) = open.poll_next_unpin(cx) {}
            Poll::Pending
        })
        .await;
        // Those that had arrived are answered too.
        calls.close();
        while let Ok(call) = calls.try_recv() {
            open.push(answer(call));
        }
        while open.next().await.is_some() {}
    }
}
