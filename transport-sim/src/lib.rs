//! Tasklane's deterministic simulator, and the test kit that is built on it.
//!
//! - [`Sim`] runs your own tasks, policies and whole services under faults.
//! - [`Policies`] holds your policies to their contracts, and a [`Comparison`] ranks them.
//! - [`Simulator`] runs a [`Workload`]'s synthetic tasks, on any [`Engine`].
//!
//! All take a [`FaultPlan`], give a [`History`], and check every [`Promise`] at every step. A
//! [`Failure`] comes shrunk to the faults that matter.

#![warn(missing_debug_implementations)]

mod bare;
mod check;
mod failure;
mod generate;
mod harness;
mod history;
mod hosted;
mod kit;
mod logs;
mod lookup;
mod panics;
mod plan;
mod policies;
#[cfg(feature = "processes")]
mod processes;
mod script;
mod service;
mod shrink;
mod simulator;
mod timeline;
mod watchdog;

pub use check::{Promise, Violation};
pub use failure::Failure;
pub use generate::{Faults, Workload};
pub use history::{AttemptRecord, FaultRecord, Footprint, History, Life, LinkCounts, TaskRecord};
pub use kit::{FaultSource, Sim, Summary};
pub use plan::{Fault, FaultKind, FaultPlan, PlanError, When, Who};
pub use policies::{Comparison, Policies, Score};
#[cfg(feature = "processes")]
#[doc(hidden)]
pub use processes::{Database, MakeDatabase, NODE_FLAG, OpenStore, be_node};
pub use service::{CallError, Clients, Host, WallClock};
pub use simulator::{Engine, Run, Simulator};
pub use tasklane_core::Phase;
#[cfg(feature = "planted-bugs")]
#[doc(hidden)]
pub use tasklane_core::internals::Bug;
#[doc(hidden)]
pub use tasklane_core::internals::Mark;

/// Strum's trait would pin its version in the public API, so it only checks the lists.
#[test]
fn each_list_of_variants_is_whole() {
    use strum::VariantArray;
    assert_eq!((Engine::ALL, FaultKind::ALL), (Engine::VARIANTS, FaultKind::VARIANTS));
    assert_eq!((Promise::ALL, Workload::ALL), (Promise::VARIANTS, Workload::VARIANTS));
}
