//! What users call to start a node and to submit work. No other folder imports this one.

pub(crate) mod builder;
pub(crate) mod executor;
pub(crate) mod handle;
pub(crate) mod map;
pub(crate) mod node;
pub mod operator;
pub mod policies;
pub(crate) mod remote;
pub(crate) mod standalone;
mod terms;
pub(crate) mod view;
pub(crate) mod watcher;
