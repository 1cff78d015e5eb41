//! What the engine and a node's process say to each other.

use crate::harness::{Conditions, Observation, Order};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use tasklane::{Member, Stats};
use tasklane_core::internals::Event;

/// The clock that all processes of this machine share.
pub(super) fn machine_time() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().expect("it is not negative")
}

/// The first thing on a node's stdin. [`Direction`]s follow.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Setup {
    pub node: usize,
    /// How many processes the run has started before this one.
    pub boot: u64,
    pub plan: String,
    pub peers: Vec<String>,
    pub addresses: Vec<SocketAddr>,
    pub keys: Option<PathBuf>,
    /// The address of the run's database.
    pub store: Option<String>,
    pub bug: Option<String>,
    pub conditions: Conditions,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Direction {
    Order(Order),
    Conditions(Conditions),
}

/// One datagram on a node's stdout.
#[derive(Serialize, Deserialize)]
pub(super) struct Datagram {
    pub node: usize,
    pub boot: u64,
    /// For an event, the reading of the clock on which it was decided.
    pub at: Duration,
    pub message: ChildMessage,
}

#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "one is made, written and dropped at a time")]
pub(super) enum ChildMessage {
    Began(Member, Event),
    Event {
        event: Event,
        races_driver: bool,
    },
    Observation(Observation),
    /// What is wrong with the result of one of a group's jobs.
    WrongResult(usize, String),
    Crash,
    Broken(String),
    Status(Status),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Status {
    pub stats: Stats,
    /// The directions carried out so far.
    pub obeyed: usize,
    pub handles: usize,
    pub connections: usize,
    /// Since the last status.
    pub writes: u64,
    pub bytes: u64,
    /// Resident bytes and open descriptors, now and then.
    pub footprint: Option<(usize, usize)>,
}
