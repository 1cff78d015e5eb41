//! Real TCP, cut, reset and slowed at the end that dialled, which knows whom it talks to.

use super::host::WatchedHost;
use super::node::ChildNode;
use crate::Who;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tasklane::host::Host;
use tasklane::{DialError, Transport};
use tasklane_tcp::Tcp;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

pub(super) struct FaultyTcp {
    pub tcp: Tcp,
    pub child_node: Arc<ChildNode>,
}

impl Transport for FaultyTcp {
    type Stream = Stream;
    type Listener = (tasklane_tcp::Listener, Arc<ChildNode>);

    fn address(&self) -> Option<String> {
        self.tcp.address().map(|_| self.child_node.plan.name_of(self.child_node.setup.node))
    }

    fn listen(&mut self) -> io::Result<Self::Listener> {
        Ok((self.tcp.listen()?, self.child_node.clone()))
    }

    async fn accept((listener, child_node): &mut Self::Listener) -> io::Result<(Stream, String)> {
        let (inner, from) = Tcp::accept(listener).await?;
        Ok((Stream::new(inner, child_node.clone(), None), from))
    }

    async fn dial(&self, address: &str) -> Result<Stream, DialError> {
        let Ok(Who::Node(remote)) = address.to_owned().try_into() else {
            return Err(DialError::Unreachable("no such node".into()));
        };
        let setup = &self.child_node.setup;
        poll_fn(|cx| {
            let mut state = self.child_node.lock();
            state.wake_on_change(cx);
            if state.conditions.answers(setup.node, remote) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        let inner = self.tcp.dial(&setup.addresses[remote].to_string()).await?;
        Ok(Stream::new(inner, self.child_node.clone(), Some(remote)))
    }

    fn host(&self) -> io::Result<Arc<dyn Host>> {
        Ok(Arc::new(WatchedHost { real: self.tcp.host()?, child_node: self.child_node.clone() }))
    }
}

pub(super) struct Stream {
    inner: tasklane_tcp::Stream,
    child_node: Arc<ChildNode>,
    /// Whom it was dialled to, and how often connections to that node had been reset by then.
    dialled: Option<(usize, u32)>,
    /// On a slow link, nothing is read, or written, before this.
    pauses: [Option<Pin<Box<Sleep>>>; 2],
}

#[derive(Clone, Copy)]
enum Way {
    In,
    Out,
}

impl Stream {
    fn new(inner: tasklane_tcp::Stream, child_node: Arc<ChildNode>, remote: Option<usize>) -> Self {
        let mut state = child_node.lock();
        state.status.connections += 1;
        let dialled = remote.map(|remote| (remote, state.resets[remote]));
        drop(state);
        Self { inner, child_node, dialled, pauses: [None, None] }
    }

    /// Lets `transfer` move as many bytes as the conditions allow.
    fn pass(
        &mut self,
        way: Way,
        cx: &mut Context<'_>,
        transfer: impl FnOnce(&mut Self, &mut Context<'_>, usize) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let Some((remote, resets)) = self.dialled else { return transfer(self, cx, usize::MAX) };
        let (mut state, node) = (self.child_node.lock(), self.child_node.setup.node);
        state.wake_on_change(cx);
        let (from, to) = match way {
            Way::In => (remote, node),
            Way::Out => (node, remote),
        };
        if state.resets[remote] != resets {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        } else if state.conditions.is_cut(from, to) {
            return Poll::Pending;
        }
        let rate = state.conditions.rate(node, remote);
        drop(state);
        let Some(rate) = rate else { return transfer(self, cx, usize::MAX) };
        if let Some(pause) = &mut self.pauses[way as usize] {
            ready!(pause.as_mut().poll(cx));
        }
        let moved = ready!(transfer(self, cx, rate as usize / 50 + 1))?;
        let pause = sleep(Duration::from_secs(1) * moved as u32 / rate);
        self.pauses[way as usize] = Some(Box::pin(pause));
        Poll::Ready(Ok(moved))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.child_node.lock().status.connections -= 1;
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = self.get_mut().pass(Way::In, cx, |this, cx, most| {
            let mut part =
                ReadBuf::new(buffer.initialize_unfilled_to(buffer.remaining().min(most)));
            Pin::new(&mut this.inner).poll_read(cx, &mut part).map_ok(|()| part.filled().len())
        });
        read.map_ok(|read| buffer.advance(read))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().pass(Way::Out, cx, |this, cx, most| {
            let part = &bytes[..bytes.len().min(most)];
            let written = ready!(Pin::new(&mut this.inner).poll_write(cx, part))?;
            let status = &mut this.child_node.lock().status;
            status.writes += u64::from(written == bytes.len());
            status.bytes += written as u64;
            Poll::Ready(Ok(written))
        })
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
