//! The processes engine: each node is a process of its own, on loopback and in real time.
//!
//! The engine only directs. Nodes send their events to it over one socket that they all share, and
//! send each before anything that follows from it, so it hears causes before their effects.

// This engine is the one that does see the clock and the system.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod director;
mod footprint;
mod host;
mod node;
mod process;
mod store;
mod talk;
mod transport;

pub(crate) use director::run;
pub use node::be_node;
pub use store::{Database, MakeDatabase, OpenStore};

/// The argument with which the program for a node is started.
pub const NODE_FLAG: &str = "--be-node";
