//! A transport of one's own: nodes that talk over Unix sockets, with paths for addresses.
//!
//! ```text
//! cargo run --example unix_transport
//! ```

use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use tasklane::{Context, DialError, NoError, Node, Task, Transport};
use tokio::net::{UnixListener, UnixStream};

/// Listens at this path, where no file may be yet.
struct Unix(String);

/// A node trusts whoever the transport lets in, and another user may hold a socket at either end.
fn of_this_user(stream: UnixStream) -> io::Result<UnixStream> {
    match stream.peer_cred()?.uid() {
        uid if uid == rustix::process::geteuid().as_raw() => Ok(stream),
        uid => Err(io::Error::other(format!("it belongs to another user (uid {uid})"))),
    }
}

impl Transport for Unix {
    type Stream = UnixStream;
    type Listener = UnixListener;

    fn address(&self) -> Option<String> {
        Some(self.0.clone())
    }

    fn listen(&mut self) -> io::Result<UnixListener> {
        UnixListener::bind(&self.0).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot listen on {}: {error}", self.0))
        })
    }

    async fn accept(listener: &mut UnixListener) -> io::Result<(UnixStream, String)> {
        let (stream, from) = listener.accept().await?;
        Ok((of_this_user(stream)?, format!("{from:?}")))
    }

    /// A dead process's socket refuses, which `?` turns into [`DialError::Gone`].
    async fn dial(&self, address: &str) -> Result<UnixStream, DialError> {
        let stream = UnixStream::connect(address).await?;
        of_this_user(stream).map_err(|error| DialError::Rejected(error.to_string()))
    }
}

#[derive(Serialize, Deserialize)]
struct Greet;

impl Task for Greet {
    const NAME: &'static str = "greet";
    type Output = String;
    type Error = NoError;

    async fn run(self, cx: Context) -> Result<String, NoError> {
        Ok(format!("hello from {}", cx.node()))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Other users cannot even connect to a socket in a folder that they cannot enter.
    let dir = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir()?;
    let path = |name| dir.path().join(name).display().to_string();
    let mut nodes = Vec::new();
    for name in ["a", "b", "c"] {
        let node = Node::builder().name(name).register::<Greet>().peers([path("a")]);
        nodes.push(node.start(Unix(path(name))).await?);
    }
    // `c` was told only of `a`, and hears of `b` by gossip.
    nodes[2].wait_for_members(3).await;

    let mut replies = nodes[2].broadcast().submit(Greet);
    while let Some((_, greeting)) = replies.next().await {
        println!("{}", greeting?);
    }
    Ok(())
}
