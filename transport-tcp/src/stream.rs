//! A connection, in the clear or under TLS.

use crate::Tls;
use crate::tls::{Trust, explained};
use crate::user::{self, Claim};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{Accept, Connect, TlsStream};

/// Whom a node talks to.
#[derive(Clone, Debug)]
pub(crate) enum Access {
    /// The processes of its own user, on loopback.
    ThisUser,
    Anyone,
    /// Those who have a certificate of the cluster.
    Members(Tls),
}

/// What [`Tcp`](crate::Tcp) accepts connections from.
#[derive(Debug)]
pub struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) access: Access,
}

/// A connection of [`Tcp`](crate::Tcp).
pub struct Stream {
    /// Held until the other end has checked this one's user. It is dropped before the socket.
    claim: Option<Claim>,
    trust: Option<Trust>,
    state: State,
}

enum State {
    Plain(TcpStream),
    /// The handshake goes on in the first reads and writes. So a slow client holds up nobody else,
    /// and a connection that is dropped unused costs neither end a signature.
    Accepting(Box<Accept<TcpStream>>),
    Connecting(Box<Connect<TcpStream>>),
    /// Like a handshake, it goes on in the first reads and writes.
    CheckingUser(Pin<Box<dyn Future<Output = io::Result<TcpStream>> + Send + Sync>>),
    Secure(Box<TlsStream<TcpStream>>),
    /// Why the handshake failed, for a read to find even if a write met it first.
    Failed(io::ErrorKind, String),
}

impl Stream {
    pub(crate) fn accepted(socket: TcpStream, access: &Access) -> Self {
        Self::new(socket, access, |tls, socket| State::Accepting(Box::new(tls.accept(socket))))
    }

    pub(crate) fn dialled(socket: TcpStream, access: &Access) -> Self {
        Self::new(socket, access, |tls, socket| State::Connecting(Box::new(tls.connect(socket))))
    }

    fn new(socket: TcpStream, access: &Access, secure: fn(&Tls, TcpStream) -> State) -> Self {
        // Whatever its own access, since the other end may check before it can say what else is wrong.
        let claim = Claim::new(&socket);
        let trust = if let Access::Members(tls) = access { Some(tls.trust()) } else { None };
        let state = match access {
            Access::ThisUser => State::CheckingUser(Box::pin(user::admit(socket))),
            Access::Anyone => State::Plain(socket),
            Access::Members(tls) => secure(tls, socket),
        };
        Self { claim, trust, state }
    }

    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Pin<&mut dyn Socket>>> {
        if self.trust.as_ref().is_some_and(|trust| !trust.holds()) {
            // A member dials again at no cost, and shows its certificate anew.
            return Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()));
        }
        let secure = |stream: TlsStream<TcpStream>| State::Secure(Box::new(stream));
        let shaken = match &mut self.state {
            State::CheckingUser(it) => Some(ready!(it.as_mut().poll(cx)).map(State::Plain)),
            State::Accepting(it) => Some(ready!(Pin::new(it).poll(cx)).map(|it| secure(it.into()))),
            State::Connecting(it) => {
                Some(ready!(Pin::new(it).poll(cx)).map(|it| secure(it.into())))
            }
            State::Plain(_) | State::Secure(_) | State::Failed(..) => None,
        };
        if let Some(shaken) = shaken {
            self.state = shaken.map_err(explained).unwrap_or_else(|error| {
                self.claim = None;
                State::Failed(error.kind(), error.to_string())
            });
        }
        match &mut self.state {
            State::Plain(socket) => Poll::Ready(Ok(Pin::new(socket))),
            State::Secure(stream) => Poll::Ready(Ok(Pin::new(&mut **stream))),
            State::Failed(kind, why) => Poll::Ready(Err(io::Error::new(*kind, why.clone()))),
            State::CheckingUser(_) | State::Accepting(_) | State::Connecting(_) => Poll::Pending,
        }
    }
}

trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<S: AsyncRead + AsyncWrite + Unpin> Socket for S {}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = ready!(ready!(self.poll_open(cx))?.poll_read(cx, buffer));
        // The other end writes or closes only after its check.
        self.claim = None;
        Poll::Ready(read.map_err(explained))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_open(cx))?.poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.state {
            // Nothing has been written, so this is no reason to begin a handshake.
            State::CheckingUser(_) | State::Accepting(_) | State::Connecting(_) => {
                Poll::Ready(Ok(()))
            }
            _ => ready!(self.poll_open(cx))?.poll_flush(cx),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_open(cx))?.poll_shutdown(cx)
    }
}
