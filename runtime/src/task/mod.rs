//! The trait that users implement, and its erasure into what the core and the slots handle.

pub(crate) mod context;
pub(crate) mod error;
pub(crate) mod submitter;

use crate::codec::encoding::{Decoder, encode, encode_error};
use crate::codec::{CHECKSUM, Limits, stored};
use crate::state::attempt::Attempt;
use crate::state::registration::{Body, Registration};
use context::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use tasklane_core::internals::{Bug, Exit, Fault, Key, Kind, Options, Payload};

/// Work that can be sent to another node.
///
/// The value is the task's input. It is encoded when submitted and decoded in the slot that runs
/// it, even on the same node.
///
/// ```
/// use tasklane::{Context, Task, TaskError};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Size { path: String }
///
/// impl Task for Size {
///     const NAME: &'static str = "size";
///     type Output = u64;
///     type Error = TaskError;
///
///     async fn run(self, cx: Context) -> Result<u64, TaskError> {
///         Ok(cx.blocking(move || std::fs::metadata(self.path)).await?.len())
///     }
/// }
/// ```
pub trait Task: Serialize + DeserializeOwned + Send + 'static {
    /// Names the task across the cluster.
    const NAME: &'static str;
    /// A task runs only on nodes that have the same version. Raise it whenever the shape of the
    /// task, its output or its error changes, or tasks fail as `Undecodable` between the builds. A
    /// node may register several versions of one name.
    const VERSION: u32 = 0;
    /// What it returns.
    type Output: Serialize + DeserializeOwned + Send + 'static;
    /// How it fails: [`TaskError`], [`NoError`], or a type of your own.
    type Error: Serialize + DeserializeOwned + Send + 'static;

    /// The body. It is dropped at an `await` when the task is cancelled, times out or loses its
    /// owner. Put work that blocks or computes for long in [`Context::blocking`].
    fn run(self, cx: Context) -> impl Future<Output = Result<Self::Output, Self::Error>> + Send;
}

/// Any error, as its message and those of its sources. `?` converts into it.
///
/// For that to work it cannot be a [`std::error::Error`] itself. The [`Error`](crate::Error) that
/// its submitter gets is one.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskError {
    message: String,
}

impl TaskError {
    /// One that says this.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into() }
    }

    /// The messages, outermost first, joined by colons.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for TaskError {
    fn from(error: E) -> Self {
        let error = error.into();
        let sources = std::iter::successors(error.source(), |error| error.source());
        let message = sources.fold(error.to_string(), |text, source| format!("{text}: {source}"));
        Self { message }
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

/// The error of a task that has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum NoError {}

/// Why a job's step or an aggregator ends without a value.
pub(crate) enum Halt<E> {
    Error(E),
    Fault(Fault),
    Stopped,
}

impl<E> From<Fault> for Halt<E> {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl<E: Serialize + DeserializeOwned> Halt<E> {
    pub fn exit(result: Result<Payload, Self>, limits: Limits) -> Exit {
        let exit = match result {
            Ok(value) => Ok(Exit::Value(value)),
            Err(Self::Error(error)) => encode_error(&error, limits).map(Exit::Error),
            Err(Self::Fault(fault)) => Err(fault),
            Err(Self::Stopped) => Ok(Exit::Stopped),
        };
        exit.unwrap_or_else(|fault| Exit::Fault(Box::new(fault)))
    }
}

pub(crate) fn registration<T: Task>() -> Registration {
    Registration { kind: kind::<T>(), prepare: prepare::<T> }
}

pub(crate) fn kind<T: Task>() -> &'static Kind {
    const { &Kind { name: T::NAME, version: T::VERSION, check_value: check_value::<T> } }
}

fn check_value<T: Task>(bytes: &[u8], options: &Options) -> Result<(), String> {
    let decoder = Decoder { kind: kind::<T>(), depth: options.max_value_depth };
    decoder.decode::<T::Output>("the result", bytes).map(drop)
}

fn prepare<T: Task>(bytes: &[u8], attempt: Arc<Attempt>) -> Result<Body, Fault> {
    let cx = Context::new(attempt);
    let limits = cx.limits();
    if cx.attempt.extras().is_some_and(|extras| extras.slotless || !extras.step.is_empty()) {
        return Err(Fault::Undecodable(format!("the job or sink: {:?} is a task here", T::NAME)));
    }
    let decoder = Decoder { kind: kind::<T>(), depth: limits.depth };
    let is_durable = cx.attempt.assignment.durable_id().is_some();
    let task = if is_durable {
        stored::decode("the task", kind::<T>(), bytes)
    } else if Bug::ShapeIgnored.is(cx.attempt.shared.bug) {
        decoder.described("the task", Key { bytes: &bytes[..bytes.len() - CHECKSUM], shape: &[] })
    } else {
        decoder.decode("the task", bytes)
    };
    let task: T = task.map_err(Fault::Undecodable)?;
    Ok(Box::pin(async move {
        let exit = match task.run(cx).await {
            outcome if is_durable => durable_exit::<T>(outcome, limits),
            Ok(value) => encode("the result", &value, limits).map(Exit::Value),
            Err(error) => encode_error(&error, limits).map(Exit::Error),
        };
        exit.unwrap_or_else(|fault| Exit::Fault(Box::new(fault)))
    }))
}

#[inline(never)]
fn durable_exit<T: Task>(
    outcome: Result<T::Output, T::Error>,
    limits: Limits,
) -> Result<Exit, Fault> {
    Ok(match outcome {
        Ok(value) => Exit::Value(stored::encode("the result", &value, limits)?.into_bytes().into()),
        Err(error) => Exit::Error(stored::encode("the error", &error, limits)?.into_bytes().into()),
    })
}
