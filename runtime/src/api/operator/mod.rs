//! What the `tasklane` command and the dashboard ask of nodes. It is not part of the stable API.

mod client;
mod route;
mod tasks;

pub use client::{Client, Survey};
pub use route::ask;
pub use tasklane_core::internals::operator::{
    Among, Answer, Budget, Cancellation, Entry, FailureGroup,
};
pub use tasklane_core::internals::operator::{
    LimitUse, MAX_LISTED, Moment, Peer, Query, Question, Reason,
};
pub use tasklane_core::internals::operator::{Second, Span, Standing, Values, Work};
pub use tasks::{Found, Listing};

use std::time::Duration;

/// The cluster of a node that was given none.
pub fn default_cluster() -> String {
    tasklane_core::internals::Settings::default().cluster
}

/// A span of time in its two largest units, down to milliseconds.
pub fn in_words(span: Duration) -> String {
    let whole = Duration::new(span.as_secs(), span.subsec_millis() * 1_000_000);
    humantime::format_duration(whole).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}
