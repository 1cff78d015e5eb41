//! The time of day on a simulated node.

#![expect(clippy::disallowed_types, reason = "these times are simulated")]

use crate::hosted::NodeState;
use std::time::{SystemTime, UNIX_EPOCH};

/// A simulated node's wall clock, to use in the place of `SystemTime::now`.
///
/// It starts in November 2023 and moves in steps of 10 ms. [`Fault::clock_ahead`](crate::Fault::clock_ahead)
/// and [`clock_behind`](crate::Fault::clock_behind) step it, and [`drift`](crate::Fault::drift)
/// changes its rate. A service gets it from [`Host::clock`](crate::Host::clock), and any task from
/// `cx.state::<WallClock>()`.
#[derive(Clone)]
pub struct WallClock(pub(crate) NodeState);

tasklane_core::opaque_debug!(WallClock);

impl WallClock {
    /// What it shows now, which may be earlier than what it showed before.
    pub fn now(&self) -> SystemTime {
        let mut world = self.0.lock();
        world.harness.history.has_read_wall_clock = true;
        UNIX_EPOCH + world.wall_clock(self.0.node)
    }
}
