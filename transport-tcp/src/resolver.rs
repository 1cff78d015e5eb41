//! Looks names up, and remembers what each last resolved to for when the system's resolver is out.
//!
//! A lookup blocks a thread and cannot be cancelled. So the dials to one name share one lookup, and
//! only a few threads look names up at once.

use futures_util::FutureExt;
use futures_util::future::Shared;
use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, io, thread};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

const MAX_THREADS: usize = 32;
/// Past this many names, the one that was asked for longest ago is forgotten.
const MAX_NAMES: usize = 4096;
/// A name that has failed for this long was probably removed, and its addresses may be another's.
const MAX_OUTAGE: Duration = Duration::from_secs(3600);
/// Failures further apart than this count as separate outages.
const OUTAGE_GAP: Duration = Duration::from_secs(600);

/// A name's addresses, or why it has none.
type Answer = Result<Vec<SocketAddr>, String>;
type Source = dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Resolver {
    source: Arc<Source>,
    threads: Arc<Semaphore>,
    names: Arc<Mutex<HashMap<String, Name>>>,
}

/// A lookup that is under way. It goes on, and its answer is remembered, if this is dropped.
#[derive(Clone)]
pub(crate) struct Lookup(Shared<oneshot::Receiver<Answer>>);

impl Lookup {
    pub(crate) async fn answer(&self) -> Answer {
        self.0.clone().await.unwrap_or_else(|_| Err("the lookup could not run".into()))
    }
}

struct Name {
    asked_at: Instant,
    lookup: Option<Lookup>,
    addresses: Vec<SocketAddr>,
    outage: Option<Outage>,
}

/// A run of failed lookups.
#[derive(Clone, Copy)]
struct Outage {
    first: Instant,
    last: Instant,
}

impl Name {
    fn new(now: Instant) -> Self {
        Self { asked_at: now, lookup: None, addresses: Vec::new(), outage: None }
    }

    fn record(&mut self, answer: &Answer, now: Instant) {
        self.lookup = None;
        if let Ok(addresses) = answer {
            self.addresses.clone_from(addresses);
            self.outage = None;
            return;
        }
        let ongoing = self.outage.filter(|outage| now - outage.last <= OUTAGE_GAP);
        let first = ongoing.map_or(now, |outage| outage.first);
        self.outage = Some(Outage { first, last: now });
        if now - first >= MAX_OUTAGE {
            self.addresses.clear();
        }
    }
}

impl Resolver {
    pub(crate) fn system() -> Self {
        Self::new(|name| Ok(name.to_socket_addrs()?.collect()))
    }

    pub(crate) fn new(
        source: impl Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync + 'static,
    ) -> Self {
        let threads = Arc::new(Semaphore::new(MAX_THREADS));
        Self { source: Arc::new(source), threads, names: Arc::default() }
    }

    fn names(&self) -> MutexGuard<'_, HashMap<String, Name>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What `name`, a `host:port`, last resolved to. It is empty if nothing is remembered.
    pub(crate) fn remembered(&self, name: &str) -> Vec<SocketAddr> {
        self.names().get(name).map(|known| known.addresses.clone()).unwrap_or_default()
    }

    /// Begins a lookup of `name`, or joins the one that is under way.
    pub(crate) fn look_up(&self, name: &str) -> Lookup {
        let (mut names, now) = (self.names(), Instant::now());
        if names.len() >= MAX_NAMES && !names.contains_key(name) {
            let oldest = names.iter().min_by_key(|(_, known)| known.asked_at);
            let oldest = oldest.map(|(name, _)| name.clone()).unwrap_or_default();
            names.remove(&oldest);
        }
        let known = names.entry(name.into()).or_insert_with(|| Name::new(now));
        known.asked_at = now;
        let under_way = known.lookup.take().filter(|it| it.answer().now_or_never().is_none());
        known.lookup.insert(under_way.unwrap_or_else(|| self.begin(name.into()))).clone()
    }

    fn begin(&self, name: String) -> Lookup {
        let (this, (mut tell, told)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move {
            let permit = tokio::select! {
                biased;
                // The name was forgotten while it waited its turn, and no dial waits for it.
                () = tell.closed() => return,
                permit = this.threads.clone().acquire_owned() => permit,
            };
            // Not on tokio's blocking pool, since a runtime waits for that when it is dropped.
            let _ = thread::Builder::new().name("tasklane-lookup".into()).spawn(move || {
                let answer = (this.source)(&name).map_err(|error| error.to_string());
                if let Some(known) = this.names().get_mut(&name) {
                    known.record(&answer, Instant::now());
                }
                let _ = tell.send(answer);
                drop(permit);
            });
        });
        Lookup(told.shared())
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::RwLock;
    use tokio::sync::mpsc;

    #[test]
    fn addresses_outlast_failures_far_apart_but_not_one_long_outage() {
        let (mut now, failure) = (Instant::now(), Err("out".into()));
        let mut name = Name::new(now);
        name.record(&Ok(vec![([127, 0, 0, 1], 1).into()]), now);
        for (gap, remembered) in [(2 * OUTAGE_GAP, 1), (OUTAGE_GAP, 0)] {
            for _ in 0..7 {
                now += gap;
                name.record(&failure, now);
            }
            assert_eq!(name.addresses.len(), remembered);
        }
    }

    #[tokio::test]
    #[allow(clippy::await_holding_lock)]
    async fn lookups_that_hang_take_one_thread_for_a_name_and_few_in_all() {
        static GATE: RwLock<()> = RwLock::new(());
        let (closed, (enter, mut entered)) = (GATE.write(), mpsc::unbounded_channel());
        let resolver = Resolver::new(move |name| {
            let _ = enter.send(name.to_owned());
            drop(GATE.read());
            Ok(Vec::new())
        });
        let names = (0..2 * MAX_THREADS).flat_map(|number| vec![number.to_string(); 3]);
        let lookups: Vec<_> = names.map(|name| resolver.look_up(&name)).collect();
        for _ in 0..MAX_THREADS {
            entered.recv().await.unwrap();
        }
        assert_eq!((entered.len(), resolver.threads.available_permits()), (0, 0));
        drop(closed);
        for lookup in lookups {
            lookup.answer().await.unwrap();
        }
        assert_eq!(entered.len(), MAX_THREADS);
    }

    #[tokio::test]
    async fn only_so_many_names_are_kept() {
        let resolver = Resolver::new(|_| Ok(Vec::new()));
        (0..MAX_NAMES + 9).for_each(|number| drop(resolver.look_up(&number.to_string())));
        assert_eq!(resolver.names().len(), MAX_NAMES);
    }
}
