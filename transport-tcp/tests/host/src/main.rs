//! A host's own use of rustls works beside a cluster under TLS, whichever provider the host chose.

use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::error::Error;
use std::time::Duration;
use tasklane::Node;
use tasklane_tcp::{Tcp, Tls};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let keys = tempfile::tempdir()?;
    Tls::generate(&keys)?;
    let tls = Tls::from_folder(&keys)?;
    let first = Node::builder().start(Tcp::bind("127.0.0.1:0").await?.tls(tls.clone())).await?;
    let second = Node::builder().peers(first.member().address());
    let second = second.start(Tcp::dial_only().tls(tls)).await?;
    tokio::time::timeout(Duration::from_secs(60), second.wait_for_members(2)).await?;
    assert!(CryptoProvider::get_default().is_none(), "the default is the host's to install");

    // These panic unless exactly one of rustls's provider features is on.
    #[allow(deprecated)]
    let (client, _server) = (ClientConfig::builder(), ServerConfig::builder());
    client.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    Ok(())
}
