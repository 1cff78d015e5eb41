//! Addresses, discovery, TLS, configs and the command, with several nodes in one process.
//!
//! Dropping the last clone of a node, and its executors and handles, kills it.

mod addresses;
mod config;
mod discovery;
mod failures;
mod interop;
mod log;
mod membership;
mod operator;
mod outage;
mod panic_strategy;
mod renewal;
mod starting;
#[allow(dead_code, unused_imports, reason = "the runtime's own tests use all of it")]
#[path = "../../../runtime/tests/api/support/mod.rs"]
mod support;
mod tls;
mod tour;
mod users;
