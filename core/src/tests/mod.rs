//! Tests that reach below the public API: to the wire's bytes, the links alone, and a peer that
//! follows no rules. The harness is also compiled for the fuzzer.

mod arbitrary;
mod choices;
#[cfg(test)]
mod controllers;
mod driver;
#[cfg(test)]
mod durable;
pub mod fuzz;
#[cfg(test)]
mod fuzz_seeded;
#[cfg(test)]
mod golden;
#[cfg(test)]
mod handshake;
#[cfg(test)]
mod links;
mod net;
#[cfg(test)]
mod operators;
#[cfg(test)]
mod owner;
#[cfg(test)]
mod resources;
#[cfg(test)]
mod robustness;
#[cfg(test)]
pub(crate) mod stage;
#[cfg(test)]
mod worker;
mod world;

/// Runs `test` on each seed, and names the one that fails. `CORE_SEEDS` overrides how many.
#[cfg(test)]
fn for_seeds(default: u64, mut test: impl FnMut(u64)) {
    let count = std::env::var("CORE_SEEDS").map_or(default, |it| it.parse().expect("a count"));
    (0..count).for_each(|seed| naming(|| format!("seed {seed}"), || test(seed)));
}

#[cfg(test)]
fn naming<T>(case: impl FnOnce() -> String, test: impl FnOnce() -> T) -> T {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
    outcome.unwrap_or_else(|_| panic!("{} failed", case()))
}
