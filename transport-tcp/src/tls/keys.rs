//! One reading of a node's key files, and the handshakes that it makes.

use super::members::Members;
use super::{provider, refusal};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;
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
use x509_cert::der::Decode;

/// What is encrypted before it is written. More saves system calls.
const WRITE_BUFFER: usize = 256 << 10;

/// Where a node's keys are, and the name that every member's certificate has.
pub(super) struct Files {
    /// The trusted CAs, the certificate chain and its key.
    pub paths: [PathBuf; 3],
    pub name: ServerName<'static>,
}

/// What those three files hold.
pub(super) type Texts = [String; 3];

impl Files {
    pub fn read(&self) -> io::Result<Texts> {
        let [ca, cert, key] = self.paths.each_ref().map(|path| {
            std::fs::read_to_string(path).map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("cannot read {} as PEM: {error}", path.display()),
                )
            })
        });
        Ok([ca?, cert?, key?])
    }
}

pub(super) struct Keys {
    pub texts: Texts,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    members: Arc<Members>,
    trusted: Vec<CertificateDer<'static>>,
    chain: Vec<CertificateDer<'static>>,
}

fn invalid(path: &Path, problem: impl fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{}: {problem}", path.display()))
}

/// At least one.
fn parse<T: PemObject>(path: &Path, text: &str, what: &str) -> io::Result<Vec<T>> {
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

impl Keys {
    pub fn new(
        Files { paths: [ca, cert, key_file], name }: &Files,
        texts: Texts,
    ) -> io::Result<Self> {
        let mut roots = RootCertStore::empty();
        let trusted = parse::<CertificateDer>(ca, &texts[0], "certificate")?;
        for root in &trusted {
            roots.add(root.clone()).map_err(|error| invalid(ca, error))?;
        }
        let chain = parse::<CertificateDer>(cert, &texts[1], "certificate")?;
        let key =
            parse::<PrivateKeyDer>(key_file, &texts[2], "unencrypted private key")?.swap_remove(0);
        let misfit =
            |error| invalid(key_file, format!("does not go with {}: {error}", cert.display()));

        let (provider, versions) = (Arc::new(provider::provider()), &[&rustls::version::TLS13]);
        let members =
            Members::new(roots, name.clone(), &provider).map_err(|error| invalid(ca, error))?;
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
        let (connector, acceptor) = (Arc::new(client).into(), Arc::new(server).into());
        Ok(Self { texts, connector, acceptor, members, trusted, chain })
    }

    /// Checks this node's certificate as a peer with the same CAs would now: as a client's, and as a
    /// server's too if the node `listens`.
    pub fn check_own(&self, files: &Files, listens: bool) -> io::Result<()> {
        let [ca_file, file, _] = &files.paths;
        let (cert, intermediates) = self.chain.split_first().expect("`parse` gives at least one");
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

    /// Whether it trusts every CA that `earlier` does.
    pub fn trusts_all_of(&self, earlier: &Self) -> bool {
        earlier.trusted.iter().all(|ca| self.trusted.contains(ca))
    }

    /// The dates of that certificate of its chain which expires first.
    pub fn validity(&self) -> Option<Range<SystemTime>> {
        let dates = |der: &CertificateDer<'_>| {
            let certificate = x509_cert::Certificate::from_der(der).ok()?;
            let it = certificate.tbs_certificate().validity();
            let [from, until] = [it.not_before, it.not_after]
                .map(|at| SystemTime::UNIX_EPOCH + at.to_unix_duration());
            Some(from..until)
        };
        self.chain.iter().filter_map(dates).min_by_key(|dates| dates.end)
    }

    pub fn accept(&self, socket: TcpStream) -> Accept<TcpStream> {
        self.acceptor.accept_with(socket, |session| session.set_buffer_limit(Some(WRITE_BUFFER)))
    }

    pub fn connect(&self, socket: TcpStream) -> Connect<TcpStream> {
        let limit =
            |session: &mut rustls::ClientConnection| session.set_buffer_limit(Some(WRITE_BUFFER));
        self.connector.connect_with(self.members.name.clone(), socket, limit)
    }
}
