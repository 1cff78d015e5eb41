//! A context with no cluster behind it, for unit tests of tasks.

use crate::codec::Limits;
use crate::codec::encoding::{KeyEncoder, TaskCheckpoint};
use crate::host::System;
use crate::state::shared::{Shared, States};
use crate::task::context::Context;
use serde::Serialize;
use std::any::TypeId;
use std::sync::Arc;
use tasklane_core::internals::DEFAULT_DEPTH;
use tasklane_core::internals::{Extras, Fault, Profile, Settings};
use tasklane_core::{Cause, Member};

/// Describes a [`Context`] for calling a task's `run` directly.
///
/// Its checkpoints and progress go nowhere, and its executor refuses every task.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let cx = tasklane::Context::builder().state(7u32).keys(["a"]).attempt(2).build();
/// assert_eq!(cx.state::<u32>(), Ok(&7));
/// assert_eq!(cx.keys::<String>().unwrap(), ["a"]);
/// assert_eq!(cx.fencing_token().path(), [2]);
/// assert_eq!(cx.blocking(|| 1 + 1).await, 2);
/// # }
/// ```
#[derive(Default)]
#[must_use = "a builder does nothing until it is built"]
pub struct ContextBuilder {
    name: Option<String>,
    states: States,
    extras: Extras,
    cancelled: bool,
}

tasklane_core::opaque_debug!(ContextBuilder);

fn limits() -> Limits {
    Limits { bytes: Settings::default().max_payload, depth: DEFAULT_DEPTH }
}

fn expect<T>(encoded: Result<T, Fault>) -> T {
    encoded.unwrap_or_else(|fault| panic!("{}", Cause::from(fault)))
}

impl ContextBuilder {
    /// The node's name. The default is `test`.
    pub fn node(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// As [`NodeBuilder::state`](crate::NodeBuilder::state).
    pub fn state<S: Send + Sync + 'static>(mut self, state: S) -> Self {
        self.states.insert(TypeId::of::<S>(), Arc::new(state));
        self
    }

    /// The attempt's number, with all earlier ones failed. The default is 1.
    pub fn attempt(mut self, number: u32) -> Self {
        self.extras.failures = number.saturating_sub(1);
        self
    }

    /// The attempt's keys.
    ///
    /// # Panics
    /// If one cannot be encoded.
    pub fn keys<K: Serialize>(mut self, keys: impl IntoIterator<Item = K>) -> Self {
        let mut encoder = KeyEncoder::new(limits());
        keys.into_iter().for_each(|key| expect(encoder.push(&key)));
        self.extras.keys = encoder.keys.finish();
        self
    }

    /// The checkpoint that an earlier attempt left.
    ///
    /// # Panics
    /// If it cannot be encoded.
    pub fn checkpoint<S: Serialize + ?Sized>(mut self, state: &S) -> Self {
        self.extras.checkpoint = Some(expect(TaskCheckpoint::encode(state, 0, limits())));
        self
    }

    /// Makes it an attempt that has been told to stop.
    pub fn cancelled(mut self) -> Self {
        self.cancelled = true;
        self
    }

    /// Makes the context.
    pub fn build(self) -> Context {
        let mut profile = Profile::default();
        (profile.name, profile.slots) = (self.name.unwrap_or_else(|| "test".into()), 1);
        let me = Member::unlinked(profile);
        let (host, settings) = (Arc::new(System::unbound()), Settings::default());
        let shared = Shared::new(
            me,
            host,
            (&settings, DEFAULT_DEPTH, Default::default()),
            Vec::new(),
            self.states,
        );
        shared.inbox.lock().stopped = true;
        let cx = Context::unowned(Arc::new(shared), self.extras);
        if self.cancelled {
            cx.attempt.stop();
        }
        cx
    }
}

impl Context {
    /// Describes a context for a unit test, which needs no cluster.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }
}
