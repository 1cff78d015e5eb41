//! Connects to one of a name's addresses.

use crate::resolver::Resolver;
use futures_util::future::FusedFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tasklane::DialError;
use tokio::net::TcpStream;

/// How long an address may stay silent before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(100);

/// How long the resolver may stay silent before a name's last addresses are tried.
const RESOLVER_HEAD_START: Duration = Duration::from_millis(25);

/// Has `connect` dial what `name` resolves to, or failing that what it last resolved to.
///
/// The last addresses can only make a dial succeed. The node may have moved, so their refusal is no
/// sign that it is gone.
pub(crate) async fn named<T, F: Future<Output = Result<T, DialError>>>(
    resolver: &Resolver,
    name: &str,
    connect: impl Fn(Vec<SocketAddr>) -> F,
) -> Result<T, DialError> {
    let (remembered, lookup) = (resolver.remembered(name), resolver.look_up(name));
    let mut fallback = std::pin::pin!(
        async {
            let _ = tokio::time::timeout(RESOLVER_HEAD_START, lookup.answer()).await;
            connect(remembered).await.ok()
        }
        .fuse()
    );
    let answer = tokio::select! {
        biased;
        answer = lookup.answer() => answer,
        Some(connection) = &mut fallback => return Ok(connection),
    };
    match answer {
        Ok(targets) => connect(targets).await,
        Err(_)
            if !fallback.is_terminated()
                && let Some(connection) = fallback.await =>
        {
            Ok(connection)
        }
        Err(error) => Err(DialError::Rejected(format!("its name does not resolve: {error}"))),
    }
}

/// It begins at a random one, so that dials to a name for many nodes come to reach them all.
pub(crate) async fn any(mut targets: Vec<SocketAddr>) -> Result<TcpStream, DialError> {
    let order = RandomState::new();
    targets.sort_by_key(|target| order.hash_one(target));
    let (mut dials, mut failure) = (FuturesUnordered::new(), None);
    loop {
        dials.extend(targets.pop().map(connect));
        let ended = match targets.is_empty() {
            true => Ok(dials.next().await),
            false => tokio::time::timeout(HEAD_START, dials.next()).await,
        };
        match ended {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => {
                failure = failure.filter(|it| *it != DialError::Gone).or(Some(error.into()));
            }
            Ok(None) => break,
            Err(_silent) => {}
        }
    }
    Err(failure.unwrap_or_else(|| DialError::Unreachable("the name has no address".into())))
}

async fn connect(target: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(target).await?;
    // Dialling a free port on this machine can, rarely, be given that very port to dial from.
    if stream.local_addr()? == target {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;
    use std::sync::{Mutex, mpsc};
    use tokio::net::TcpSocket;
    use tokio::sync::watch;

    #[tokio::test]
    async fn every_live_address_is_reached_in_time_and_only_refusals_by_all_mean_gone() {
        let sockets = [(); 4].map(|()| TcpSocket::new_v4().unwrap());
        sockets.iter().for_each(|socket| socket.bind(([127, 0, 0, 1], 0).into()).unwrap());
        let addresses: Vec<_> = sockets.iter().map(|it| it.local_addr().unwrap()).collect();
        let [a, b, _closed, _also_closed] = sockets;
        let _listeners = [a, b].map(|socket| socket.listen(128).unwrap());
        let mut reached = BTreeSet::new();
        for _ in 0..64 {
            reached.insert(any(addresses.clone()).await.unwrap().peer_addr().unwrap());
        }
        assert_eq!(reached, addresses[..2].iter().copied().collect());
        assert_eq!(any(addresses[2..].to_vec()).await.unwrap_err(), DialError::Gone);
    }

    const LIVE: u16 = 1;
    const DEAD: u16 = 2;
    const SILENT: u16 = 3;

    /// A name whose lookups hang until the test gives a port, or `None` for a failure.
    struct Scripted {
        resolver: Resolver,
        answers: mpsc::Sender<Option<u16>>,
        dialled: watch::Sender<u16>,
    }

    impl Scripted {
        async fn last_at(port: u16) -> Self {
            let (answers, given) = mpsc::channel();
            let given = Mutex::new(given);
            let resolver = Resolver::new(move |_| match given.lock().unwrap().recv() {
                Ok(Some(port)) => Ok(vec![([127, 0, 0, 1], port).into()]),
                Ok(None) | Err(_) => Err(io::Error::other("out")),
            });
            answers.send(Some(port)).unwrap();
            resolver.look_up("name").answer().await.unwrap();
            Self { resolver, answers, dialled: watch::Sender::new(0) }
        }

        async fn dial(&self) -> Result<u16, DialError> {
            let connect = async |targets: Vec<SocketAddr>| {
                self.dialled.send_replace(targets[0].port());
                match targets[0].port() {
                    DEAD => Err(DialError::Gone),
                    SILENT => std::future::pending().await,
                    port => Ok(port),
                }
            };
            let dial = named(&self.resolver, "name", connect);
            tokio::time::timeout(Duration::from_secs(45), dial).await.expect("the dial ends")
        }

        /// The lookup ends only after the last address has been dialled.
        async fn dial_with_late(&self, answer: Option<u16>) -> Result<u16, DialError> {
            let mut dialled = self.dialled.subscribe();
            let late = async {
                dialled.changed().await.unwrap();
                self.answers.send(answer).unwrap();
            };
            tokio::join!(self.dial(), late).0
        }
    }

    #[tokio::test]
    async fn the_last_address_serves_while_lookups_fail_or_hang() {
        let name = Scripted::last_at(LIVE).await;
        name.answers.send(None).unwrap();
        for _ in 0..3 {
            assert_eq!(name.dial().await, Ok(LIVE));
        }
    }

    #[tokio::test]
    async fn a_node_that_moved_is_found_whether_its_last_address_refuses_or_is_silent() {
        for last in [DEAD, SILENT] {
            let name = Scripted::last_at(last).await;
            assert_eq!(name.dial_with_late(Some(LIVE)).await, Ok(LIVE));
        }
    }

    #[tokio::test]
    async fn a_refusal_means_gone_only_at_an_address_that_the_resolver_confirms() {
        let name = Scripted::last_at(DEAD).await;
        assert!(matches!(name.dial_with_late(None).await, Err(DialError::Rejected(_))));
        assert_eq!(name.dial_with_late(Some(DEAD)).await, Err(DialError::Gone));
    }
}
