//! Mutual TLS: a node's keys, and the handshakes that they make.

mod members;
mod provider;
mod refusal;

pub(crate) use refusal::explained;

use members::Members;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};
use tokio::net::TcpStream;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::NoServerSessionStorage;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{Accept, Connect, TlsAcceptor, TlsConnector};

/// The files of a key folder: the trusted CAs, the certificate chain and its key.
pub(crate) const FILES: [&str; 3] = ["ca.pem", "node.pem", "node.key"];
pub(crate) const DEFAULT_NAME: &str = "tasklane";

/// The keys for mutual TLS 1.3.
///
/// Each end must show a certificate from a trusted CA, for the one DNS name that the whole cluster
/// shares. That proves membership, and not which member it is. A node does not start if its own
/// certificate would fail that test.
#[derive(Clone)]
pub struct Tls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    members: Arc<Members>,
    own: Arc<OwnCertificate>,
}

/// What the check at a node's start needs.
struct OwnCertificate {
    chain: Vec<CertificateDer<'static>>,
    file: PathBuf,
    ca_file: PathBuf,
}

fn invalid(path: &Path, problem: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{}: {problem}", path.display()))
}

/// At least one.
fn read<T: PemObject>(path: &Path, what: &str) -> io::Result<Vec<T>> {
    let text = std::fs::read_to_string(path).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot read {} as PEM: {error}", path.display()))
    })?;
    // Files that were joined may have a byte-order mark, or no line end, between their parts.
    let text = text.replace("-----BEGIN ", "\n-----BEGIN ");
    let text: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(items) if items.is_empty() => {
            Err(invalid(path, format!("it has no {what} in PEM form")))
        }
        Ok(items) => Ok(items),
        Err(pem::Error::MissingSectionEnd { .. }) => Err(invalid(path, "it is cut short")),
        Err(error) => Err(invalid(path, error)),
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
        let (ca, cert, key_file) = (ca.as_ref(), cert.as_ref(), key.as_ref());
        let name = ServerName::try_from(name.to_owned()).map_err(|_| {
            io::Error::new(io::ErrorKind::InvalidInput, format!("{name:?} is no DNS name"))
        })?;
        let mut roots = RootCertStore::empty();
        for root in read::<CertificateDer>(ca, "certificate")? {
            roots.add(root).map_err(|error| invalid(ca, error))?;
        }
        let chain = read::<CertificateDer>(cert, "certificate")?;
        let key = read::<PrivateKeyDer>(key_file, "unencrypted private key")?.swap_remove(0);
        let misfit =
            |error| invalid(key_file, format!("does not go with {}: {error}", cert.display()));

        let (provider, versions) = (Arc::new(provider::provider()), &[&rustls::version::TLS13]);
        let members = Members::new(roots, name, &provider).map_err(|error| invalid(ca, error))?;
        let members = Arc::new(members);
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(io::Error::other)?
            .with_client_cert_verifier(members.clone())
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(misfit)?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(members.clone())
            .with_client_auth_cert(chain.clone(), key)
            .map_err(misfit)?;
        // A resumed session would skip the certificate, which may have expired since.
        (server.session_storage, server.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        client.resumption = Resumption::disabled();
        let own = Arc::new(OwnCertificate { chain, file: cert.into(), ca_file: ca.into() });
        Ok(Self {
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
            members,
            own,
        })
    }

    /// Checks this node's certificate as a peer with the same CAs would now: as a client's, and as a
    /// server's too if the node `listens`.
    pub(crate) fn check_own(&self, listens: bool) -> io::Result<()> {
        let OwnCertificate { chain, file, ca_file } = &*self.own;
        let (cert, intermediates) = chain.split_first().expect("`read` gives at least one");
        let (members, now) = (&self.members, UnixTime::now());
        let named = |error| invalid(file, refusal::own_flaw(&error, ca_file));
        members.verify_client_cert(cert, intermediates, now).map_err(named)?;
        if listens {
            members
                .verify_server_cert(cert, intermediates, &members.name, &[], now)
                .map_err(named)?;
        }
        Ok(())
    }

    pub(crate) fn accept(&self, socket: TcpStream) -> Accept<TcpStream> {
        self.acceptor.accept_with(socket, |session| session.set_buffer_limit(Some(WRITE_BUFFER)))
    }

    pub(crate) fn connect(&self, socket: TcpStream) -> Connect<TcpStream> {
        let limit =
            |session: &mut rustls::ClientConnection| session.set_buffer_limit(Some(WRITE_BUFFER));
        self.connector.connect_with(self.members.name.clone(), socket, limit)
    }
}

/// What is encrypted before it is written. More saves system calls.
const WRITE_BUFFER: usize = 256 << 10;

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("name", &self.members.name).finish_non_exhaustive()
    }
}
