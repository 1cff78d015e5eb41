//! Tests that run in the simulator, and tests of the simulator itself.

mod aggregators;
mod chaos;
mod contracts;
mod determinism;
mod durable;
mod false_greens;
mod floods;
mod kit;
mod lifecycle;
mod links;
mod long_runs;
mod mapreduce;
mod ordinary;
mod plan_files;
mod policies;
mod properties;
mod recipes;
mod saved_plans;
mod services;
mod stealing;
mod support;
mod timeline;
