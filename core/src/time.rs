//! Time as the core sees it: a number that the driver passes in.

use std::ops::Add;
use std::time::Duration;

/// A reading of one node's monotonic clock. Readings of different nodes are not comparable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);
    /// Later than every reading. Sums that overflow end here.
    pub const NEVER: Self = Self(u64::MAX);

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// The time since the clock's origin.
    #[inline]
    pub fn elapsed(self) -> Duration {
        self.since(Self::ZERO)
    }

    pub(crate) fn after(self, span: Option<Duration>) -> Self {
        span.map_or(Self::NEVER, |span| self + span)
    }

    pub(crate) fn stamp(self) -> u64 {
        self.0
    }

    pub(crate) fn from_stamp(stamp: u64) -> Self {
        Self(stamp)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}
