//! Our provider for rustls against rustls's own, so that two of our ends cannot share a mistake.

use crate::support::*;
use std::path::Path;
use std::sync::Arc;
use tasklane::Transport;
use tasklane_tcp::{Tcp, Tls};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const KINDS: [&str; 7] = [
    "p256-pkcs8",
    "p256-sec1",
    "p384-pkcs8",
    "p384-sec1",
    "ed25519-pkcs8",
    "rsa-pkcs8",
    "rsa-pkcs1",
];

/// `file` is the CA, the certificate and the key.
fn stock(file: &Path) -> (TlsConnector, TlsAcceptor) {
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chain = vec![CertificateDer::from_pem_file(file).unwrap()];
    let (key, mut roots) = (PrivateKeyDer::from_pem_file(file).unwrap(), RootCertStore::empty());
    roots.add(chain[0].clone()).unwrap();
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone());
    let server = ServerConfig::builder_with_provider(provider.clone());
    let server = server.with_safe_default_protocol_versions().unwrap();
    let server = server.with_client_cert_verifier(clients.build().unwrap());
    let server = server.with_single_cert(chain.clone(), key.clone_key()).unwrap();
    let client = ClientConfig::builder_with_provider(provider);
    let client = client.with_safe_default_protocol_versions().unwrap();
    let client = client.with_root_certificates(roots).with_client_auth_cert(chain, key).unwrap();
    (Arc::new(client).into(), Arc::new(server).into())
}

/// Sends a few records' worth, and expects the same.
async fn exchange(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
    let sent: Vec<_> = (0..10_000_u32).flat_map(u32::to_le_bytes).collect();
    stream.write_all(&sent).await.unwrap();
    stream.shutdown().await.unwrap();
    let mut received = Vec::new();
    stream.read_to_end(&mut received).await.unwrap();
    assert!(received == sent);
}

#[tokio::test]
async fn every_kind_of_key_talks_to_stock_rustls_as_server_and_as_client() {
    for kind in KINDS {
        let file = format!("{}/tests/key-kinds/{kind}.pem", env!("CARGO_MANIFEST_DIR"));
        let (connector, acceptor) = stock(file.as_ref());
        let tls = Tls::from_pem_files(&file, &file, &file, "tasklane").expect(kind);
        let mut tcp = loopback().await.tls(tls);
        tcp.preflight().expect(kind);

        let socket = TcpStream::connect(tcp.local_addr()).soon().await.unwrap();
        let (ours, _) = Tcp::accept(&mut tcp.listen().unwrap()).soon().await.unwrap();
        let theirs = connector.connect("tasklane".try_into().unwrap(), socket);
        let theirs = async { exchange(theirs.await.expect(kind)).await };
        tokio::join!(exchange(ours).soon(), theirs.soon());

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ours = tcp.dial(&listener.local_addr().unwrap().to_string()).soon().await.unwrap();
        let theirs = acceptor.accept(listener.accept().soon().await.unwrap().0);
        let theirs = async { exchange(theirs.await.expect(kind)).await };
        tokio::join!(exchange(ours).soon(), theirs.soon());
    }
}
