//! The Rust blocks of the README and the manual, as doctests.

#[doc = include_str!("../../README.md")]
struct Readme;

#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[doc = include_str!("../../docs/durable.md")]
struct Durable;

#[doc = include_str!("../../docs/limits.md")]
struct Limits;

#[doc = include_str!("../../docs/pipelines.md")]
struct Pipelines;

#[doc = include_str!("../../docs/mapreduce.md")]
struct MapReduce;

#[doc = include_str!("../../docs/forkjoin.md")]
struct ForkJoin;

#[doc = include_str!("../../docs/aggregators.md")]
struct Aggregators;

#[doc = include_str!("../../docs/operations.md")]
struct Operations;

#[doc = include_str!("../../docs/dashboard.md")]
struct Dashboard;

#[doc = include_str!("../../docs/testing.md")]
struct Testing;

#[doc = include_str!("../../docs/policies.md")]
struct Policies;
