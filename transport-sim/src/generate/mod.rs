//! From a seed to a plan.
//!
//! The seed also picks which kinds of fault and which features are on at all. With everything on,
//! faults mask each other: frequent crashes never let a queue fill.

mod batches;
mod deploy;
mod durable;
mod faults;
mod jobs;
mod limits;
mod ordinary;
mod policies;
mod rack;
mod soak;
mod solo;
mod workload;

pub use faults::Faults;
pub(crate) use faults::Targets;
pub use workload::Workload;

use std::ops::RangeInclusive;
use std::time::Duration;
use tasklane::Rng;

/// Draws round numbers, so that plans are easy to read.
pub(crate) struct Dice(Rng);

impl Dice {
    /// Apart from the generator that an engine makes of the same seed.
    pub fn new(seed: u64) -> Self {
        Self(Rng::new(!seed))
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.0.chance(probability)
    }

    fn number(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.0.below(range.end() - range.start() + 1)
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        *self.0.pick(items).expect("there is something to pick")
    }

    /// Whole milliseconds, between two multiples of `unit`.
    fn time(&mut self, unit: Duration, low: f64, high: f64) -> Duration {
        Duration::from_millis(
            self.0.between(unit.mul_f64(low), unit.mul_f64(high)).as_millis() as u64
        )
    }
}
