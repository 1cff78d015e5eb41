//! How nodes reach each other.

use crate::host::{Host, System};
use std::io;
use std::sync::Arc;
use tasklane_core::DialError;
use tokio::io::{AsyncRead, AsyncWrite};

/// Listens for, accepts and dials byte streams between opaque addresses.
///
/// Nothing else is asked of it: Tasklane does its own framing, resending and timeouts. All but
/// `address`, `preflight` and `check` run on the driver's own runtime, which is not the caller's. A
/// socket that is registered with the caller's runtime stalls whenever that is busy, so hold a `std`
/// listener and convert it in [`listen`](Self::listen).
///
/// A node trusts whoever is at the other end of a stream, so it is for the transport to keep
/// strangers out. One that wraps another should pass on the methods that have defaults too.
pub trait Transport: Send + Sync + 'static {
    /// A connection. Any handshake of its own belongs in its first reads and writes: in
    /// `accept` one slow client would block the others, and many dials are dropped unused. A read
    /// error of the kind [`InvalidData`](io::ErrorKind::InvalidData) is logged as the reason for a
    /// refusal.
    type Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static;
    /// What `accept` takes connections from.
    type Listener: Send + 'static;

    /// The address at which others can dial this node, or `None` if it only dials.
    fn address(&self) -> Option<String>;

    /// Starts to listen. Called once, and only if there is an address.
    ///
    /// # Errors
    /// Whatever should keep the node from starting.
    fn listen(&mut self) -> io::Result<Self::Listener>;

    /// Waits for a connection, and says for the log where it came from. After an error it is called
    /// again a moment later.
    fn accept(
        listener: &mut Self::Listener,
    ) -> impl Future<Output = io::Result<(Self::Stream, String)>> + Send;

    /// Connects to another node. Give [`DialError::Gone`] only when the host says that nothing
    /// listens there: it may end a link at once.
    fn dial(&self, address: &str) -> impl Future<Output = Result<Self::Stream, DialError>> + Send;

    /// Hears that the node has linked to a peer that listens at `address`. The node will dial that
    /// if the connection breaks, even if it never has before. It must not block.
    fn linked(&self, address: &str) {
        let _ = address;
    }

    /// Looks at the transport's own settings before the node starts, whether or not it listens.
    ///
    /// # Errors
    /// Why it could link to nobody, such as a certificate that has expired.
    fn preflight(&self) -> io::Result<()> {
        Ok(())
    }

    /// Looks at each configured peer's address before the node starts.
    ///
    /// # Errors
    /// Why no dial to it could ever be made.
    fn check(&self, address: &str) -> io::Result<()> {
        let _ = address;
        Ok(())
    }

    /// The threads, clock and entropy that the node uses. Only a simulator overrides this.
    ///
    /// # Errors
    /// If the caller is not in a tokio runtime, or the system has no entropy.
    #[doc(hidden)]
    fn host(&self) -> io::Result<Arc<dyn Host>> {
        Ok(Arc::new(System::new()?))
    }
}
