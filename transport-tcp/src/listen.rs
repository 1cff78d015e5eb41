//! Binds a listening socket.

use std::io;
use std::net::{SocketAddr, TcpListener};
use tokio::net::{TcpSocket, lookup_host};

/// Every member dials at once when a node starts or an outage ends. A dial that finds the queue full
/// waits a second or more, or on Windows is refused, as if the node were dead. The system may lower
/// this to a limit of its own.
const BACKLOG: u32 = 4096;

/// Listens on the first of the addresses of `address` that can be bound.
pub(crate) async fn on(address: &str) -> io::Result<TcpListener> {
    let mut failure = io::Error::new(io::ErrorKind::InvalidInput, "the name has no address");
    for local in lookup_host(address).await? {
        match bind(local) {
            Ok(listener) => return Ok(listener),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn bind(local: SocketAddr) -> io::Result<TcpListener> {
    let socket = if local.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // A restarted node must get its port back at once. On Windows it does anyway, and the option
    // would let it take a port that is in use.
    socket.set_reuseaddr(!cfg!(windows))?;
    socket.bind(local)?;
    socket.listen(BACKLOG)?.into_std()
}
