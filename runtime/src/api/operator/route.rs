//! The two ways to a node: over a connection of one's own, and over the links of a member.

use super::{Answer, Question};
use crate::api::node::Node;
use crate::state::shared::{Command, Shared};
use crate::transport::Transport;
use futures_util::future::BoxFuture;
use tasklane_core::NodeId;
use tasklane_core::internals::operator::Inquiry;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

/// An answer, or why there is none. That may hold the other end's words, unchecked.
pub(super) type Asked<'a> = BoxFuture<'a, Result<Answer, String>>;

pub(super) trait Route: Send + Sync {
    /// Asks the node at `address`, or through it one of its peers.
    fn ask<'a>(
        &'a self,
        address: &'a str,
        peer: Option<NodeId>,
        question: &'a Question,
    ) -> Asked<'a>;
}

/// With the cluster's name.
pub(super) struct Dialler<T>(pub T, pub String);

impl<T: Transport> Route for Dialler<T> {
    fn ask<'a>(
        &'a self,
        address: &'a str,
        peer: Option<NodeId>,
        question: &'a Question,
    ) -> Asked<'a> {
        Box::pin(ask(&self.0, (address, &self.1), peer, question))
    }
}

/// Asks the node at `address`, or through it one of its peers. The caller bounds the wait.
///
/// # Errors
/// Why there is no answer. It may hold the other end's words, unchecked.
pub async fn ask(
    transport: &impl Transport,
    (address, cluster): (&str, &str),
    peer: Option<NodeId>,
    question: &Question,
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

/// Has the driver forget a question that is no longer waited for.
struct Open<'a>(&'a Shared, u64);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.command(Command::ForgetQuestion(self.1));
    }
}

/// A member needs no address, and reaches only its own peers.
impl Route for Node {
    fn ask<'a>(&'a self, _: &'a str, peer: Option<NodeId>, question: &'a Question) -> Asked<'a> {
        Box::pin(async move {
            let (shared, (answer_to, answer)) = (self.shared(), oneshot::channel());
            let open = Open(shared, shared.next_serial());
            shared.command(Command::Ask(open.1, peer, Box::new(question.clone()), answer_to));
            Answer::decode(&answer.await.unwrap_or(Err("this node has stopped"))?)
        })
    }
}
