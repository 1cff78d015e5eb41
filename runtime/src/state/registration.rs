//! A registered task, job or sink, with its type erased.

use super::attempt::Attempt;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use tasklane_core::internals::{Exit, Fault, Kind};

/// A decoded task whose body has not begun. The first poll begins it.
pub(crate) type Body = BoxFuture<'static, Exit>;

/// It fits in two registers.
pub(crate) type Prepared = Result<Body, Box<Fault>>;

/// What a node needs to run one type of task, job or sink.
pub(crate) struct Registration {
    pub kind: &'static Kind,
    /// Decodes the attempt's payload into its body.
    pub prepare: fn(&[u8], Arc<Attempt>) -> Prepared,
}
