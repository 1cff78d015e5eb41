//! Keeps other users of this host out of a connection that has no TLS.
//!
//! Each end finds out for itself who holds the other socket, before it reads or writes a byte. So
//! there is no secret to store, steal or relay, and an `insecure` end has nothing to answer.

#[cfg(any(test, not(target_os = "linux")))]
mod claims;
#[cfg(target_os = "linux")]
mod linux;

#[cfg(not(target_os = "linux"))]
use claims as system;
#[cfg(target_os = "linux")]
use linux as system;
pub(crate) use system::Claim;

use futures_util::FutureExt;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

/// How long an owner may stay unknown, and how long a refused end has to make its own check.
const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

const ADVICE: &str = "without TLS a node talks only to its own user, so run both ends as one user, \
    or give both keys or `insecure`";

/// A connection's two addresses, as one of its sockets has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Ends {
    local: SocketAddr,
    remote: SocketAddr,
}

impl Ends {
    /// # Errors
    /// If the connection has been reset.
    fn of(socket: &TcpStream) -> io::Result<Self> {
        Ok(Self::new(socket.local_addr()?, socket.peer_addr()?))
    }

    /// One socket may have an IPv4 address in the form of IPv6, and the other not.
    fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let plain = |it: SocketAddr| SocketAddr::new(it.ip().to_canonical(), it.port());
        Self { local: plain(local), remote: plain(remote) }
    }

    /// As the socket at the other end has them.
    fn reversed(self) -> Self {
        Self { local: self.remote, remote: self.local }
    }
}

/// Who holds the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
enum Owner {
    ThisUser,
    OtherUser(u32),
    /// It is in a listener's queue, and belongs to nobody yet.
    Unaccepted,
    /// Its holder has closed it.
    Closed,
    Unknown,
}

/// Gives `socket` back once its other end is known to be this user's. The caller bounds the wait
/// for a listener that does not accept.
///
/// # Errors
/// `InvalidData` with the cause of a refusal, or another kind if the connection was lost.
pub(crate) async fn admit(socket: TcpStream) -> io::Result<TcpStream> {
    admit_by(socket, system::other_end).await
}

async fn admit_by(
    mut socket: TcpStream,
    other_end: impl Fn(Ends) -> io::Result<Owner>,
) -> io::Result<TcpStream> {
    let (ends, deadline) = (Ends::of(&socket)?, Instant::now() + PATIENCE);
    let mut pause = FIRST_PAUSE;
    let problem = loop {
        let owner = other_end(ends);
        // A reset frees the two addresses, and the answer may then be about another connection.
        socket.peer_addr()?;
        let is_late = Instant::now() >= deadline;
        match owner {
            Ok(Owner::ThisUser) => return Ok(socket),
            Ok(Owner::OtherUser(uid)) => break format!("it belongs to another user (uid {uid})"),
            Ok(Owner::Closed) => return Err(io::ErrorKind::ConnectionAborted.into()),
            Ok(Owner::Unknown) if has_ended(&socket) => {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            Ok(Owner::Unknown) if is_late => {
                break "it is not known to belong to this user of this host".into();
            }
            Err(error) if is_late => break format!("its user cannot be told: {error}"),
            Ok(Owner::Unaccepted | Owner::Unknown) | Err(_) => sleep(pause).await,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    };
    // A closed socket has no owner. This one stays open until the other end has written or shut
    // down, which it does after its own check, so that it too can name the cause.
    let _ = socket.shutdown().await;
    let _ = timeout(PATIENCE, socket.peek(&mut [0])).await;
    Err(io::Error::new(io::ErrorKind::InvalidData, format!("{problem}; {ADVICE}")))
}

/// Whether the other end has closed without sending anything.
fn has_ended(socket: &TcpStream) -> bool {
    matches!(socket.peek(&mut [0]).now_or_never(), Some(Ok(0) | Err(_)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Mutex;
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let dialled = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (dialled, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn whoever_is_not_known_to_be_this_user_is_refused_with_the_cause_and_sent_nothing() {
        let refused = async |answer: fn(Ends) -> io::Result<Owner>, cause: &str| {
            let (ours, mut theirs) = pair().await;
            theirs.write_all(b"hello").await.unwrap();
            let error = admit_by(ours, answer).await.unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
            assert!(error.to_string().contains(cause), "{error}");
            assert_eq!(theirs.read(&mut [0]).await.unwrap_or(0), 0);
        };
        tokio::join!(
            refused(|_| Ok(Owner::OtherUser(7)), "another user (uid 7)"),
            refused(|_| Ok(Owner::Unknown), "not known to belong to this user"),
            refused(|_| Err(io::Error::other("no table")), "cannot be told: no table"),
        );
    }

    #[tokio::test]
    async fn an_owner_that_is_not_known_at_first_is_waited_for() {
        let answers = Mutex::new(vec![Owner::ThisUser, Owner::Unaccepted, Owner::Unknown]);
        let (ours, _theirs) = pair().await;
        admit_by(ours, |_| Ok(answers.lock().unwrap().pop().unwrap())).await.unwrap();
    }

    #[tokio::test]
    async fn an_answer_that_comes_after_a_reset_admits_nobody() {
        let (ours, theirs) = pair().await;
        let watcher = ours.into_std().unwrap();
        let ours = TcpStream::from_std(watcher.try_clone().unwrap()).unwrap();
        theirs.set_zero_linger().unwrap();
        let theirs = Mutex::new(Some(theirs));
        let answer = |_| {
            theirs.lock().unwrap().take();
            watcher.set_nonblocking(false)?;
            watcher.set_read_timeout(Some(Duration::from_secs(45)))?;
            watcher.peek(&mut [0]).expect_err("it is reset");
            Ok(Owner::ThisUser)
        };
        admit_by(ours, answer).await.unwrap_err();
    }
}
