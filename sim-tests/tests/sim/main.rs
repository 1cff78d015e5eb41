//! Tests that run in the simulator, and tests of the simulator itself.

mod aggregators;
mod chaos;
mod contracts;
mod determinism;
mod kit;
mod lifecycle;
mod links;
mod mapreduce;
mod ordinary;
mod plan_files;
mod properties;
mod recipes;
mod saved_plans;
mod stealing;
mod support;
mod timeline;
