//! The public API over real TCP, with several nodes in one process.
//!
//! Dropping the last clone of a node, and its executors and handles, kills it.

mod addresses;
mod aggregators;
mod alone;
mod backpressure;
mod bad_policies;
mod bad_tasks;
mod broadcast;
mod cancel;
mod config;
mod context;
mod discovery;
mod duplicates;
mod failover;
mod filters;
mod forks;
mod ids;
mod interop;
mod keys;
mod mapping;
mod mapreduce;
mod membership;
mod nesting;
mod operator;
mod outage;
mod panic_strategy;
mod queues;
mod shapes;
mod spill_folder;
mod starting;
mod stealing;
mod support;
mod text_files;
mod timeouts;
mod tls;
mod tour;
mod users;
