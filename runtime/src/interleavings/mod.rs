//! A real node on threads that shuttle schedules, to try the hand-offs between callers, the driver
//! and the slots in many orders.
//!
//! A *schedule* is one run of a scenario, with a choice of thread at each use of [`crate::sync`]. No
//! timer fires while all threads sleep, unless the scenario lets time pass. So a lost wake-up is a
//! deadlock, and no tick or heartbeat makes up for it.

mod fixture;
mod host;
mod search;
mod stalls;
mod tasks;

mod callers;
mod forks;
mod planted;
mod quota;
mod slots;
mod stopping;
