//! A connection, in the clear or under TLS.

use crate::Tls;
use crate::tls::explained;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{Accept, Connect, TlsStream};

/// What [`Tcp`](crate::Tcp) accepts connections from.
#[derive(Debug)]
pub struct Listener {
    pub(crate) socket: TcpListener,
    pub(crate) tls: Option<Tls>,
}

/// A connection of [`Tcp`](crate::Tcp).
pub struct Stream(State);

enum State {
    Plain(TcpStream),
    /// The handshake goes on in the first reads and writes. So a slow client holds up nobody else,
    /// and a connection that is dropped unused costs neither end a signature.
    Accepting(Box<Accept<TcpStream>>),
    Connecting(Box<Connect<TcpStream>>),
    Secure(Box<TlsStream<TcpStream>>),
    /// Why the handshake failed, for a read to find even if a write met it first.
    Failed(io::ErrorKind, String),
}

impl Stream {
    pub(crate) fn accepted(socket: TcpStream, tls: Option<&Tls>) -> Self {
        Self(match tls {
            Some(tls) => State::Accepting(Box::new(tls.accept(socket))),
            None => State::Plain(socket),
        })
    }

    pub(crate) fn dialled(socket: TcpStream, tls: Option<&Tls>) -> Self {
        Self(match tls {
            Some(tls) => State::Connecting(Box::new(tls.connect(socket))),
            None => State::Plain(socket),
        })
    }

    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Pin<&mut dyn Socket>>> {
        let shaken = match &mut self.0 {
            State::Accepting(it) => Some(ready!(Pin::new(it).poll(cx)).map(TlsStream::from)),
            State::Connecting(it) => Some(ready!(Pin::new(it).poll(cx)).map(TlsStream::from)),
            State::Plain(_) | State::Secure(_) | State::Failed(..) => None,
        };
        if let Some(shaken) = shaken {
            self.0 = match shaken.map_err(explained) {
                Ok(stream) => State::Secure(Box::new(stream)),
                Err(error) => State::Failed(error.kind(), error.to_string()),
            };
        }
        match &mut self.0 {
            State::Plain(socket) => Poll::Ready(Ok(Pin::new(socket))),
            State::Secure(stream) => Poll::Ready(Ok(Pin::new(&mut **stream))),
            State::Failed(kind, why) => Poll::Ready(Err(io::Error::new(*kind, why.clone()))),
            State::Accepting(_) | State::Connecting(_) => Poll::Pending,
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
        ready!(self.poll_open(cx))?.poll_read(cx, buffer).map_err(explained)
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
        match self.0 {
            // Nothing has been written, so this is no reason to begin a handshake.
            State::Accepting(_) | State::Connecting(_) => Poll::Ready(Ok(())),
            _ => ready!(self.poll_open(cx))?.poll_flush(cx),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_open(cx))?.poll_shutdown(cx)
    }
}
