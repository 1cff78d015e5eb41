//! Asks a node what the `tasklane` command shows. It is not part of the stable API.

use crate::transport::Transport;
use tasklane_core::NodeId;
use tasklane_core::internals::operator::Inquiry;
pub use tasklane_core::internals::operator::{Answer, Entry, MAX_LISTED, Peer, Question};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Asks the node at `address`, or through it one of its peers. The caller bounds the wait.
///
/// # Errors
/// Why there is no answer. It may hold the other end's words, unchecked.
pub async fn ask(
    transport: &impl Transport,
    (address, cluster): (&str, &str),
    peer: Option<NodeId>,
    question: Question,
) -> Result<Answer, String> {
    let mut stream = transport.dial(address).await.map_err(|error| error.to_string())?;
    // If the write fails, the reason is among what there is to read.
    if stream.write_all(&Inquiry::ask(cluster, peer, question)).await.is_ok() {
        let _ = stream.flush().await;
    }
    let (mut inquiry, mut buffer) = (Inquiry::default(), vec![0; 16 << 10]);
    loop {
        match stream.read(&mut buffer).await.map_err(|error| error.to_string())? {
            0 => return Err("it closed the connection without an answer".into()),
            read if let Some(answer) = inquiry.read(&buffer[..read])? => return Ok(answer),
            _ => {}
        }
    }
}

/// The cluster of a node that was given none.
pub fn default_cluster() -> String {
    tasklane_core::internals::Settings::default().cluster
}
