//! Turmoil's sockets, made to fail as TCP does.
//!
//! Turmoil's own partitions lose bytes in mid-stream and refuse dials at once, which would pass for
//! a dead process. So its network is never cut: each stream holds back what the conditions stop.

use super::host::SimHost;
use super::node_state::NodeState;
use crate::Who;
use crate::harness::Power;
use std::io;
use std::net::Ipv4Addr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tasklane::host::Host;
use tasklane::{DialError, Transport};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};
use turmoil::net::{TcpListener, TcpStream};

const PORT: u16 = 7401;
const SYN_RETRY: Duration = Duration::from_secs(1);

pub(super) struct SimTransport {
    pub node_state: NodeState,
    /// Bound by the caller, since turmoil does that asynchronously.
    listener: Option<TcpListener>,
    listens: bool,
}

impl SimTransport {
    pub async fn new(node_state: NodeState, listens: bool) -> io::Result<Self> {
        let listener = if listens {
            Some(TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?)
        } else {
            None
        };
        Ok(Self { node_state, listener, listens })
    }
}

fn number(name: String) -> Option<usize> {
    if let Ok(Who::Node(node)) = name.try_into() { Some(node) } else { None }
}

impl Transport for SimTransport {
    type Stream = Stream;
    type Listener = (TcpListener, NodeState);

    fn address(&self) -> Option<String> {
        self.listens.then(|| self.node_state.lock().harness.plan.name_of(self.node_state.node))
    }

    fn listen(&mut self) -> io::Result<Self::Listener> {
        Ok((self.listener.take().ok_or(io::ErrorKind::NotConnected)?, self.node_state.clone()))
    }

    async fn accept((listener, node_state): &mut Self::Listener) -> io::Result<(Stream, String)> {
        let (stream, from) = listener.accept().await?;
        let remote =
            turmoil::reverse_lookup(from.ip()).and_then(number).ok_or(io::ErrorKind::NotFound)?;
        Ok((Stream::new(stream, node_state.clone(), remote), Who::Node(remote).to_string()))
    }

    async fn dial(&self, address: &str) -> Result<Stream, DialError> {
        let remote =
            number(address.into()).filter(|node| *node < self.node_state.lock().boots.len());
        let remote =
            remote.ok_or_else(|| DialError::Unreachable("no such simulated node".into()))?;
        while !self.node_state.lock().harness.conditions.answers(self.node_state.node, remote) {
            sleep(SYN_RETRY).await;
        }
        let stream = TcpStream::connect((address, PORT)).await?;
        Ok(Stream::new(stream, self.node_state.clone(), remote))
    }

    fn host(&self) -> io::Result<Arc<dyn Host>> {
        Ok(Arc::new(SimHost::new(self.node_state.clone())))
    }
}

pub(super) struct Stream {
    inner: TcpStream,
    node_state: NodeState,
    /// The other node, and which of its starts this connection is to.
    remote: (usize, u32),
    /// Its place among the world's readers.
    reader: usize,
    /// The pair's resets when it was opened, or `None` once it has been reset by itself.
    resets: Option<u32>,
    cut_since: Option<Instant>,
    /// Nothing is read before this: TCP's backoff after a cut, or a slow link's pace.
    delay: Option<Pin<Box<Sleep>>>,
}

impl Stream {
    fn new(inner: TcpStream, node_state: NodeState, remote: usize) -> Self {
        let mut world = node_state.lock();
        world.harness.counts.connections += 1;
        let (reader, resets) =
            (world.readers.insert(None), Some(*world.resets(node_state.node, remote)));
        let remote = (remote, world.boots[remote]);
        drop(world);
        Self { inner, node_state, remote, reader, resets, cut_since: None, delay: None }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut world = self.node_state.lock();
        world.harness.counts.connections -= 1;
        world.readers.remove(self.reader);
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let (mut world, node, remote) =
            (this.node_state.lock(), this.node_state.node, this.remote.0);
        world.readers[this.reader].get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
        if this.resets != Some(*world.resets(node, remote)) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        } else if world.dark.contains(&this.remote) {
            return Poll::Pending;
        } else if world.harness.conditions.is_cut(remote, node) {
            this.cut_since.get_or_insert_with(Instant::now);
            return Poll::Pending;
        } else if let Some(since) = this.cut_since.take() {
            this.delay = Some(Box::pin(sleep(world.rng.between(Duration::ZERO, since.elapsed()))));
        }
        let rate = world.harness.conditions.rate(node, remote);
        drop(world);
        if let Some(delay) = &mut this.delay {
            ready!(delay.as_mut().poll(cx));
            this.delay = None;
        }
        let Some(rate) = rate else { return Pin::new(&mut this.inner).poll_read(cx, buf) };
        let mut packet =
            ReadBuf::new(buf.initialize_unfilled_to(buf.remaining().min(rate as usize / 100 + 1)));
        ready!(Pin::new(&mut this.inner).poll_read(cx, &mut packet))?;
        let read = packet.filled().len();
        buf.advance(read);
        this.delay = Some(Box::pin(sleep(Duration::from_secs(1) * read as u32 / rate)));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let (mut world, node, remote) =
            (this.node_state.lock(), this.node_state.node, this.remote.0);
        world.harness.counts.writes += 1;
        world.harness.counts.bytes += bytes.len() as u64;
        let is_dark = world.dark.contains(&this.remote);
        // A machine that has come back does not know the connection.
        if is_dark
            && world.harness.conditions.power[remote] != Power::Off
            && world.harness.conditions.answers(node, remote)
        {
            this.resets = None;
        }
        if this.resets != Some(*world.resets(node, remote)) {
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        drop(world);
        if is_dark {
            Poll::Ready(Ok(bytes.len()))
        } else {
            Pin::new(&mut this.inner).poll_write(cx, bytes)
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(cx)
    }
}
