//! The transport, and its rule that nothing goes beyond loopback in the clear unless asked.

use crate::resolver::Resolver;
use crate::stream::Access;
use crate::{Listener, Stream, Tls, dial, listen};
use std::fmt::Display;
use std::io;
use std::net::{IpAddr, SocketAddr};
use tasklane::{DialError, Transport};
use tokio::net::{TcpListener, TcpStream};

const NEEDS_TLS: &str = "is beyond loopback, where anyone could read or submit tasks; give the \
    transport keys with `.tls(..)`, or call `.insecure()` if the network is trusted (in a \
    config, `tls` or `insecure`)";

/// TCP. It listens and dials on loopback only, and talks only to processes of the same user, unless
/// it has [`tls`](Self::tls) or is told to be [`insecure`](Self::insecure).
#[derive(Debug)]
pub struct Tcp {
    listener: Option<std::net::TcpListener>,
    local: Option<SocketAddr>,
    advertised: Option<String>,
    access: Access,
    resolver: Resolver,
}

fn refusal(problem: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}

impl Tcp {
    /// Takes `address`, a `host:port`, to listen on. With port 0 the system picks a free one.
    ///
    /// # Errors
    /// If the address is malformed, in use or not this machine's. The message names it.
    pub async fn bind(address: impl Display) -> io::Result<Self> {
        let address = address.to_string();
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {address}: {error}"))
        };
        let listener = listen::on(&address).await.map_err(named)?;
        let local = Some(listener.local_addr()?);
        Ok(Self { local, listener: Some(listener), ..Self::dial_only() })
    }

    /// For a node that does not listen. It links to every node that does, but not to its like.
    pub fn dial_only() -> Self {
        Self {
            listener: None,
            local: None,
            advertised: None,
            access: Access::ThisUser,
            resolver: Resolver::system(),
        }
    }

    /// The address that it is bound to.
    ///
    /// # Panics
    /// If it only dials.
    pub fn local_addr(&self) -> SocketAddr {
        self.local.expect("a transport that only dials has no local address")
    }

    /// The `host:port` that other nodes are told to dial, if not the one it is bound to. A node
    /// bound to `0.0.0.0` or `[::]` needs one.
    #[must_use]
    pub fn advertise(self, address: impl Display) -> Self {
        Self { advertised: Some(address.to_string()), ..self }
    }

    /// Encrypts every connection, and talks only to those who have a certificate of the cluster.
    #[must_use]
    pub fn tls(self, tls: Tls) -> Self {
        Self { access: Access::Members(tls), ..self }
    }

    /// Allows other users, and addresses beyond loopback, without TLS. Traffic is then neither
    /// encrypted nor authenticated: whoever can reach the port can run any registered task. With
    /// [`tls`](Self::tls) it changes nothing.
    #[must_use]
    pub fn insecure(self) -> Self {
        match self.access {
            Access::ThisUser => Self { access: Access::Anyone, ..self },
            Access::Anyone | Access::Members(_) => self,
        }
    }

    fn allows(&self, host: IpAddr) -> bool {
        !matches!(self.access, Access::ThisUser) || host.to_canonical().is_loopback()
    }

    /// Connects to one of the `targets` that it may dial.
    async fn connect(&self, targets: Vec<SocketAddr>) -> Result<TcpStream, DialError> {
        let (allowed, barred): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(|it| self.allows(it.ip()));
        if let (true, Some(target)) = (allowed.is_empty(), barred.iter().min()) {
            return Err(DialError::Rejected(format!("{target} {NEEDS_TLS}")));
        }
        dial::any(allowed).await
    }
}

impl Transport for Tcp {
    type Stream = Stream;
    type Listener = Listener;

    fn address(&self) -> Option<String> {
        self.local.map(|local| self.advertised.clone().unwrap_or_else(|| local.to_string()))
    }

    fn listen(&mut self) -> io::Result<Listener> {
        let listener = self.listener.take().ok_or(io::ErrorKind::NotConnected)?;
        let local = listener.local_addr()?;
        match &self.advertised {
            _ if !self.allows(local.ip()) => return Err(refusal(format!("{local} {NEEDS_TLS}"))),
            Some(advertised) => self.check(advertised)?,
            None if local.ip().is_unspecified() => {
                let advice = "name the node with `.advertise(..)` (in a config, `advertise`)";
                return Err(refusal(format!("others cannot dial {local}; {advice}")));
            }
            None => {}
        }
        Ok(Listener { socket: TcpListener::from_std(listener)?, access: self.access.clone() })
    }

    async fn accept(listener: &mut Listener) -> io::Result<(Stream, String)> {
        let (socket, from) = listener.socket.accept().await?;
        // It fails on a connection that is closed already, as the first read will say.
        let _ = socket.set_nodelay(true);
        Ok((Stream::accepted(socket, &listener.access), from.to_string()))
    }

    /// A name is resolved at each dial, and is gone only if all of its addresses refuse. While the
    /// resolver fails or is slow, the name's last addresses are dialled, and it is never gone.
    async fn dial(&self, address: &str) -> Result<Stream, DialError> {
        self.check(address).map_err(|error| DialError::Rejected(error.to_string()))?;
        let socket = match address.parse() {
            Ok(target) => self.connect(vec![target]).await,
            Err(_) => dial::named(&self.resolver, address, |targets| self.connect(targets)).await,
        };
        Ok(Stream::dialled(socket?, &self.access))
    }

    /// Resolves a name now, so that its addresses are known if the resolver is out at a redial.
    fn linked(&self, address: &str) {
        if address.parse::<SocketAddr>().is_err() && self.check(address).is_ok() {
            self.resolver.look_up(address);
        }
    }

    /// With TLS, checks the dates, the name and the issuer of this node's own certificate, and begins to
    /// watch the key files.
    fn preflight(&self) -> io::Result<()> {
        match &self.access {
            Access::Members(tls) => tls.put_to_use(self.local.is_some()),
            Access::ThisUser | Access::Anyone => Ok(()),
        }
    }

    /// Where a name leads is checked at each dial.
    fn check(&self, address: &str) -> io::Result<()> {
        let is_name = |(host, port): (&str, &str)| {
            let is_plain = |letter: char| letter.is_alphanumeric() || "-._".contains(letter);
            !host.is_empty() && host.chars().all(is_plain) && port.parse::<u16>().is_ok()
        };
        match address.parse::<SocketAddr>() {
            Ok(target) if !self.allows(target.ip()) => {
                Err(refusal(format!("{target} {NEEDS_TLS}")))
            }
            Err(_) if !address.rsplit_once(':').is_some_and(is_name) => Err(refusal(format!(
                "{address:?} is not an address such as db-1:7401, 10.0.0.1:7401 or [::1]:7401"
            ))),
            Ok(_) | Err(_) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;
    use std::time::Duration;

    #[tokio::test]
    async fn a_linked_peers_name_is_known_before_its_first_dial() {
        let peer = Tcp::bind("127.0.0.1:0").await.unwrap();
        let only_answer = Mutex::new(Some(vec![peer.local_addr()]));
        let resolver = Resolver::new(move |_| {
            only_answer.lock().unwrap().take().ok_or_else(|| io::Error::other("out"))
        });
        let tcp = Tcp { resolver, ..Tcp::dial_only() };
        tcp.linked("peer:1");
        let resolved = async {
            while tcp.resolver.remembered("peer:1").is_empty() {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(Duration::from_secs(45), resolved).await.unwrap();
        tcp.dial("peer:1").await.unwrap();
    }
}
