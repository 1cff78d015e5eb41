//! Runs each example as its user would.

#![cfg(unix)]

mod checksum;
mod index;
mod jobs;
mod pipeline;
mod queens;
mod service;
mod short;
mod support;
mod wordcount;
