//! Mutual TLS: a node's keys, as its files have them now.

mod keys;
mod members;
mod provider;
mod refusal;
mod renewal;

pub(crate) use refusal::explained;

use keys::{Files, Keys};
use renewal::Current;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fmt, io};
use tokio::net::TcpStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::{Accept, Connect};

/// The files of a key folder: the trusted CAs, the certificate chain and its key.
pub(crate) const FILES: [&str; 3] = ["ca.pem", "node.pem", "node.key"];
pub(crate) const DEFAULT_NAME: &str = "tasklane";

/// The keys for mutual TLS 1.3.
///
/// Each end must show a certificate from a trusted CA, for the one DNS name that the whole cluster
/// shares. That proves membership, and not which member it is. A node does not start if its own
/// certificate would fail that test.
///
/// A running node takes up changed files within a second or two, and keeps its old keys while the new
/// would not do.
#[derive(Clone)]
pub struct Tls {
    current: Arc<Current>,
    is_watched: Arc<AtomicBool>,
}

/// Says whether all CAs that were trusted when a connection was made still are.
pub(crate) struct Trust(Arc<Current>, u64);

impl Trust {
    #[inline]
    pub fn holds(&self) -> bool {
        self.0.distrusts.load(Relaxed) == self.1
    }
}

impl Tls {
    /// Reads a folder that `tasklane keygen` wrote: `ca.pem`, `node.pem` and `node.key`.
    ///
    /// # Errors
    /// As [`from_pem_files`](Self::from_pem_files).
    pub fn from_folder(folder: impl AsRef<Path>) -> io::Result<Self> {
        let [ca, cert, key] = FILES.map(|file| folder.as_ref().join(file));
        Self::from_pem_files(ca, cert, key, DEFAULT_NAME)
    }

    /// Reads your own files: every CA to trust, this node's certificate followed by any
    /// intermediates, and its key. Every member's certificate must have the DNS name `name`
    /// itself, not a wildcard for it, and be valid both as a server and as a client.
    ///
    /// # Errors
    /// If a file cannot be read, lacks what it should hold, or the key is not the certificate's.
    /// The message names the file.
    pub fn from_pem_files(
        ca: impl AsRef<Path>,
        cert: impl AsRef<Path>,
        key: impl AsRef<Path>,
        name: &str,
    ) -> io::Result<Self> {
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("{name:?} is no DNS name"))
        })?;
        let files =
            Files { paths: [ca.as_ref(), cert.as_ref(), key.as_ref()].map(Into::into), name };
        let keys = Arc::new(Keys::new(&files, files.read()?)?).into();
        let current = Arc::new(Current { files, keys, distrusts: 0.into() });
        Ok(Self { current, is_watched: Arc::default() })
    }

    fn keys(&self) -> Arc<Keys> {
        self.current.keys.lock().clone()
    }

    /// Checks this node's certificate, as a server's too if the node `listens`, and from then on watches
    /// its files.
    pub(crate) fn put_to_use(&self, listens: bool) -> io::Result<()> {
        self.keys().check_own(&self.current.files, listens)?;
        match self.is_watched.swap(true, Relaxed) {
            true => Ok(()),
            false => renewal::watch(Arc::downgrade(&self.current), listens),
        }
    }

    /// To be taken before the handshake begins.
    pub(crate) fn trust(&self) -> Trust {
        Trust(self.current.clone(), self.current.distrusts.load(Relaxed))
    }

    pub(crate) fn accept(&self, socket: TcpStream) -> Accept<TcpStream> {
        self.keys().accept(socket)
    }

    pub(crate) fn connect(&self, socket: TcpStream) -> Connect<TcpStream> {
        self.keys().connect(socket)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("name", &self.current.files.name).finish_non_exhaustive()
    }
}
