//! The public API over real TCP, with several nodes in one process.
//!
//! Dropping the last clone of a node, and its executors and handles, kills it.

mod aggregators;
mod alone;
mod backpressure;
mod bad_policies;
mod bad_tasks;
mod batches;
mod broadcast;
mod cancel;
mod context;
mod duplicates;
mod failover;
mod feedback;
mod filters;
mod forks;
mod handles;
mod ids;
mod keys;
mod limits;
mod mapping;
mod mapreduce;
mod nesting;
mod pipelines;
mod queues;
mod resources;
mod scheduling;
mod shapes;
mod spill_folder;
mod stealing;
mod support;
mod text_files;
mod timeouts;
