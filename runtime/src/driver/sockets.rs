//! The driver's listener and connections. Only those that were woken are polled.

use crate::state::shared::Shared;
use crate::transport::Transport;
use bytes::{Buf, Bytes};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;
use tasklane_core::DialError;
use tasklane_core::driver::{ConnEvent, ConnId, Core};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const READ_BYTES: usize = 128 << 10;
/// Caps for one turn, so that no peer starves the others.
const READS_PER_TURN: usize = 4;
const ACCEPTS_PER_TURN: usize = 64;
/// Out of file descriptors, `accept` fails at once every time.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Woken {
    /// In order, and each once.
    connections: Mutex<Vec<ConnId>>,
    listener: AtomicBool,
    driver: AtomicWaker,
}

/// It is the listener's waker.
impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.listener.store(true, SeqCst);
        self.driver.wake();
    }
}

struct ConnectionWaker(ConnId, Arc<Woken>);

impl Wake for ConnectionWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.1.connections.lock();
        if let Err(place) = woken.binary_search(&self.0) {
            woken.insert(place, self.0);
        }
        drop(woken);
        self.1.driver.wake();
    }
}

enum State<S> {
    Dialling(BoxFuture<'static, Result<S, DialError>>),
    Open(S),
}

struct Connection<S> {
    state: State<S>,
    /// Bounded by the core, which limits what is unacknowledged.
    outbox: VecDeque<Bytes>,
    /// A write failed. What the peer had sent is still read.
    broken: bool,
    waker: Waker,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    fn write(&mut self) {
        let State::Open(stream) = &mut self.state else { return };
        let (cx, outbox) = (&mut Context::from_waker(&self.waker), &mut self.outbox);
        let mut write_all = || {
            while let Some(bytes) = outbox.front_mut() {
                match ready!(Pin::new(&mut *stream).poll_write(cx, bytes))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written if written < bytes.len() => bytes.advance(written),
                    _ => drop(outbox.pop_front()),
                }
            }
            Pin::new(&mut *stream).poll_flush(cx)
        };
        if !self.broken && matches!(write_all(), Poll::Ready(Err(_))) {
            self.broken = true;
            self.waker.wake_by_ref();
        }
    }

    /// Tells `input` what has happened, and returns whether the connection lives on.
    fn poll(&mut self, buffer: &mut [u8], mut input: impl FnMut(ConnEvent<'_>)) -> bool {
        if let State::Dialling(dial) = &mut self.state {
            match dial.as_mut().poll(&mut Context::from_waker(&self.waker)) {
                Poll::Pending => return true,
                Poll::Ready(Err(error)) => {
                    input(ConnEvent::DialFailed(error));
                    return false;
                }
                Poll::Ready(Ok(stream)) => self.state = State::Open(stream),
            }
            input(ConnEvent::Connected);
            // The first read may begin a handshake, so the core gets its chance to close first.
            self.waker.wake_by_ref();
            return true;
        }
        self.write();
        let State::Open(stream) = &mut self.state else { return true };
        for _ in 0..READS_PER_TURN {
            let (cx, mut read) = (&mut Context::from_waker(&self.waker), ReadBuf::new(buffer));
            match Pin::new(&mut *stream).poll_read(cx, &mut read) {
                Poll::Pending if !self.broken => return true,
                Poll::Ready(Ok(())) if !read.filled().is_empty() => {
                    input(ConnEvent::Received(read.filled()));
                }
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    input(ConnEvent::Rejected(error.to_string()));
                    return false;
                }
                Poll::Pending | Poll::Ready(_) => {
                    input(ConnEvent::Closed);
                    return false;
                }
            }
        }
        self.waker.wake_by_ref();
        true
    }
}

pub(super) struct Sockets<T: Transport> {
    transport: Arc<T>,
    incoming: BoxStream<'static, (T::Stream, String)>,
    connections: BTreeMap<ConnId, Connection<T::Stream>>,
    woken: Arc<Woken>,
    /// The connections that this turn polls. Empty between turns.
    due: Vec<ConnId>,
    buffer: Box<[u8]>,
}

fn incoming<T: Transport>(listener: T::Listener) -> BoxStream<'static, (T::Stream, String)> {
    let next = |mut listener| async move {
        let mut reported = false;
        loop {
            match T::accept(&mut listener).await {
                Ok(accepted) => return Some((accepted, listener)),
                Err(_) if std::mem::replace(&mut reported, true) => {}
                Err(error) => tracing::warn!(%error, "could not accept a connection"),
            }
            tokio::time::sleep(ACCEPT_PAUSE).await;
        }
    };
    stream::unfold(listener, next).boxed()
}

impl<T: Transport> Sockets<T> {
    pub fn new(mut transport: T) -> io::Result<Self> {
        let incoming = match transport.address() {
            Some(_) => incoming::<T>(transport.listen()?),
            None => stream::pending().boxed(),
        };
        let (transport, buffer) = (Arc::new(transport), vec![0; READ_BYTES].into());
        Ok(Self {
            transport,
            incoming,
            connections: BTreeMap::new(),
            woken: Arc::new(Woken { listener: AtomicBool::new(true), ..Woken::default() }),
            due: Vec::new(),
            buffer,
        })
    }

    fn add(&mut self, id: ConnId, state: State<T::Stream>) {
        let waker = Waker::from(Arc::new(ConnectionWaker(id, self.woken.clone())));
        waker.wake_by_ref();
        self.connections
            .insert(id, Connection { state, outbox: VecDeque::new(), broken: false, waker });
    }

    /// Gives the core all that has happened. The clock is read after each read: were the process
    /// stopped in between, a peer would seem to have been silent for longer than it was.
    pub fn poll(&mut self, cx: &mut Context<'_>, core: &mut Core, shared: &Shared) {
        self.woken.driver.register(cx.waker());
        if self.woken.listener.load(SeqCst) {
            self.accept(core, shared);
        }
        std::mem::swap(&mut self.due, &mut self.woken.connections.lock());
        for &id in &self.due {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            if !connection.poll(&mut self.buffer, |it| core.on_connection(shared.now(), id, it)) {
                self.connections.remove(&id);
            }
        }
        self.due.clear();
    }

    fn accept(&mut self, core: &mut Core, shared: &Shared) {
        self.woken.listener.store(false, SeqCst);
        let waker = Waker::from(self.woken.clone());
        for _ in 0..ACCEPTS_PER_TURN {
            let polled = self.incoming.poll_next_unpin(&mut Context::from_waker(&waker));
            let Poll::Ready(Some((stream, from))) = polled else { return };
            self.add(core.accept(shared.now(), from), State::Open(stream));
        }
        waker.wake();
    }

    pub fn dial(&mut self, id: ConnId, address: String) {
        let transport = self.transport.clone();
        self.add(id, State::Dialling(Box::pin(async move { transport.dial(&address).await })));
    }

    pub fn linked(&self, address: &str) {
        self.transport.linked(address);
    }

    pub fn transmit(&mut self, id: ConnId, bytes: Vec<u8>) {
        if let Some(connection) = self.connections.get_mut(&id).filter(|_| !bytes.is_empty()) {
            connection.outbox.push_back(bytes.into());
            connection.write();
        }
    }

    pub fn close(&mut self, id: ConnId) {
        if let Some(mut connection) = self.connections.remove(&id) {
            connection.write();
        }
    }
}
