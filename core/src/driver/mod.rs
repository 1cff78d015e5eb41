//! Run a node on sockets, threads and a clock of your own.
//!
//! A [`Core`] makes every decision and does no I/O. A *driver* is the loop around it. The driver
//! tells the core what has happened, and then calls [`Core::turn`]. That calls the methods of
//! [`Driver`] for whatever is to be done, and says when the next turn is due.
//!
//! This is the whole loop, for a node that runs its own task and has no peers:
//!
//! ```
//! use std::hash::{BuildHasher, RandomState};
//! use std::sync::mpsc::{Sender, channel};
//! use std::sync::Arc;
//! use std::time::Instant;
//! use tasklane_core::driver::{self, *};
//! use tasklane_core::{DialError, Time};
//! use tasklane_policies::{LeastLoaded, Priority};
//!
//! static DOUBLE: Kind = Kind::new("double", 0);
//!
//! /// What other threads tell the loop.
//! enum Message {
//!     Connection(ConnId, ConnEvent<'static>),
//!     Finished(Attempt, Exit),
//! }
//!
//! struct Threads {
//!     messages: Sender<Message>,
//!     outcome: Option<Resolution>,
//! }
//!
//! impl Driver for Threads {
//!     fn dial(&mut self, conn: ConnId, _address: String) {
//!         let failed = ConnEvent::DialFailed(DialError::Unreachable("no network".into()));
//!         self.messages.send(Message::Connection(conn, failed)).unwrap();
//!     }
//!
//!     fn transmit(&mut self, _: ConnId, _bytes: Vec<u8>) {}
//!
//!     fn close(&mut self, _: ConnId) {}
//!
//!     fn start(&mut self, attempt: Attempt) {
//!         let messages = self.messages.clone();
//!         std::thread::spawn(move || {
//!             let value = driver::decode(attempt.task()).and_then(|n: u64| driver::encode(&(2 * n)));
//!             messages.send(Message::Finished(attempt, value.into()))
//!         });
//!     }
//!
//!     fn stop(&mut self, _: RunId) {}
//!
//!     fn resolve(&mut self, _: TaskKey, outcome: Resolution) {
//!         self.outcome = Some(outcome);
//!     }
//! }
//!
//! let origin = Instant::now();
//! let now = || Time::ZERO + origin.elapsed();
//! let seed = RandomState::new().hash_one(0); // Two nodes with one seed never link.
//! let mut config = Config::new(Profile::new("solo", 2), Box::new(Priority::new()), seed);
//! config.kinds.push(&DOUBLE);
//! let mut core = Core::new(config, now())?;
//! let options = Arc::new(Options::new(LeastLoaded));
//! core.submit(now(), Submission::new(&DOUBLE, driver::encode(&21u64)?, options));
//!
//! let (messages, inbox) = channel();
//! let mut threads = Threads { messages, outcome: None };
//! while let NextTurn::Until(deadline) = core.turn(now(), &mut threads) {
//!     if let Some(outcome) = threads.outcome.take() {
//!         assert_eq!(driver::decode::<u64>(&outcome.result.unwrap())?, 42);
//!         core.leave(now(), std::time::Duration::ZERO);
//!         continue;
//!     }
//!     match inbox.recv_timeout(deadline.since(now())) {
//!         Ok(Message::Connection(conn, event)) => core.on_connection(now(), conn, event),
//!         Ok(Message::Finished(attempt, exit)) => core.finish(now(), attempt, exit),
//!         Err(_) => {}
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A task's own error is `Exit::Error(driver::encode(&error)?)`. Its owner sees `Cause::Task`, and
//! decodes [`Failed::error`].
//!
//! # Peers
//!
//! - To join a cluster, put addresses in [`Settings::peers`].
//! - To be dialled, listen, set [`Profile::address`], and give each accepted socket to
//!   [`Core::accept`]. It needs no `Connected`. Without an address, peers keep dialling the node.
//! - Pass on all that you read as [`ConnEvent::Received`].
//! - Submit once [`Core::has_joined`].
//!
//! The repository's `embedded` example adds `std::net`. It joins a cluster of ordinary nodes, owns
//! and runs tasks, and fails over when a node is killed.
//!
//! # If you forget something
//!
//! | Forgotten | What follows |
//! |---|---|
//! | A method of [`Driver`] | It does not compile |
//! | The answer to a dial, or that a connection has closed | The core gives up on it after its failure timeout |
//! | [`Core::finish`] | The attempt fails once its [`Attempt`] is dropped, as by a panic |
//! | To stop an attempt | It keeps its slot until it ends, and its result is dropped |
//! | A turn after an input | The input waits for the next turn, which is due within a heartbeat |
//!
//! # Options
//!
//! Such a node runs plain tasks, and forks that it steals. It fails a map, a reduce or an aggregator
//! that is sent to it, with an error that says so. The traits in [`options`] add those.

pub mod options;
mod turn;

pub use crate::ids::{ConnId, RunId, TaskKey};
pub use crate::member::Profile;
pub use crate::node::{Config, Core};
pub use crate::outcome::{Exit, Failed, Fault, Resolution};
pub use crate::payload::Payload;
pub use crate::policy::shared::SharedPolicy;
pub use crate::settings::Settings;
pub use crate::task::{Kind, Options, Submission};
pub use crate::worker::own_slots::Attempt;

use crate::batch::Values;
use crate::event::Event;
use crate::io::DialError;
use crate::member::Member;
use crate::outcome::Progress;
use crate::task::DEFAULT_DEPTH;
use crate::time::Time;
use crate::value::{self, CodecError, Limits};
use options::{Aggregators, Durables, Forks, Jobs, Slots};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What a core has done for it. No method may block, or the node's heartbeats stop.
pub trait Driver {
    /// Open a connection, and then tell the core [`ConnEvent::Connected`] or
    /// [`ConnEvent::DialFailed`]. Make the [`DialError`] from the `io::Error`, so that a refusal
    /// shows a dead peer at once.
    fn dial(&mut self, conn: ConnId, address: String);

    /// Write these bytes after all earlier ones. The core bounds how many are unacknowledged, so
    /// they may be queued without a limit.
    fn transmit(&mut self, conn: ConnId, bytes: Vec<u8>);

    /// Stop dialling, or write what can be written and close. If the dial still succeeds, drop the
    /// socket. This is not called for a connection that you have reported as ended.
    fn close(&mut self, conn: ConnId);

    /// Run this attempt now, and then give it to [`Core::finish`]. The core counts the slots.
    /// To keep a panic's message, catch the panic and finish with [`Fault::Panicked`].
    fn start(&mut self, attempt: Attempt);

    /// The attempt with this [`Attempt::run`] is no longer wanted. End it early if you can, with
    /// [`Exit::Stopped`]. An attempt that ends so without being asked fails as by a panic.
    fn stop(&mut self, run: RunId);

    /// A task that was given to [`Core::submit`] has ended. This is called once for each.
    fn resolve(&mut self, task: TaskKey, outcome: Resolution);

    /// A task says how far it has come.
    fn progress(&mut self, task: TaskKey, progress: Progress) {
        let _ = (task, progress);
    }

    /// Something went wrong that belongs in a log, such as a failed task or a lost peer.
    fn warn(&mut self, problem: String) {
        let _ = problem;
    }

    /// Slots that start their next attempt without a turn.
    fn slots(&mut self) -> Option<&mut dyn Slots> {
        None
    }

    /// Lets idle slots and nodes take the forks of running attempts.
    fn forks(&mut self) -> Option<&mut dyn Forks> {
        None
    }

    /// Lets the node run and own MapReduce jobs.
    fn jobs(&mut self) -> Option<&mut dyn Jobs> {
        None
    }

    /// Lets the node run, own and write to aggregators.
    fn aggregators(&mut self) -> Option<&mut dyn Aggregators> {
        None
    }

    /// Lets the node use a store.
    fn durables(&mut self) -> Option<&mut dyn Durables> {
        None
    }

    /// An attempt at a task has started on this node or, without one, has failed.
    #[doc(hidden)]
    fn running(&mut self, task: TaskKey, node: Option<Member>) {
        let _ = (task, node);
    }

    /// A task has given some of its nodes or keys to a new part, which resolves by itself. Returns
    /// whether the part is still wanted.
    #[doc(hidden)]
    fn split(&mut self, from: TaskKey, part: TaskKey) -> bool {
        let _ = (from, part);
        true
    }

    /// Items of a batch that was given to `Core::submit_batch` have ended in values. Their places count
    /// from the serial `first`. Any other item ends in [`resolve`](Self::resolve), under a key that has
    /// its serial.
    #[doc(hidden)]
    fn resolve_items(&mut self, first: u64, values: Values<'_>) {
        let _ = (first, values);
    }

    /// The encoded answer to a question that was given to `Core::ask`.
    #[doc(hidden)]
    fn answered(&mut self, number: u64, answer: Payload) {
        let _ = (number, answer);
    }

    #[doc(hidden)]
    fn event(&mut self, event: Event) {
        if let Some(problem) = event.warning() {
            self.warn(problem);
        }
    }
}

/// Something that happened to a connection. A late or repeated one is harmless.
#[derive(Debug)]
#[non_exhaustive]
pub enum ConnEvent<'a> {
    /// A dial succeeded.
    Connected,
    /// A dial failed.
    DialFailed(DialError),
    /// Bytes arrived, cut anywhere.
    Received(&'a [u8]),
    /// It ended, cleanly or not.
    Closed,
    /// It ended for this reason, which is worth a warning if it carried no link yet.
    Rejected(String),
}

/// What follows a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the core needs another turn by this time"]
pub enum NextTurn {
    /// Take the next when something has happened, and by this time at the latest.
    Until(Time),
    /// The node has left the cluster, and needs no more. Close your listener: peers may dial it again.
    Left,
}

/// Encodes a task, a result or an error as ordinary nodes do.
///
/// # Errors
/// If serde fails, or the value nests more than 128 levels deep.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Payload, Fault> {
    let (limits, mut bytes) = (Limits { bytes: usize::MAX, depth: DEFAULT_DEPTH }, Vec::new());
    let encoded = value::encode(value, limits, &mut bytes);
    encoded.map_err(|error| Fault::Unencodable(describe(&error)))?;
    Ok(bytes.into())
}

/// Decodes what [`encode`] or an ordinary node has written.
///
/// # Errors
/// If it was not written with the shape of a `T`.
pub fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<T, Fault> {
    value::decode(bytes, DEFAULT_DEPTH).map_err(|error| Fault::Undecodable(describe(&error)))
}

fn describe(error: &CodecError) -> String {
    format!("a value: {error}")
}
