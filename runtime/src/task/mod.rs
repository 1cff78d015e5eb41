//! The trait that users implement, and its erasure into what the core and the slots handle.

pub(crate) mod context;
pub(crate) mod error;
pub(crate) mod submitter;

use crate::codec::encoding::{Decoder, encode, encode_error};
use crate::codec::{self, CHECKSUM, Limits, stored};
use crate::state::attempt::Attempt;
use crate::state::registration::{Body, Prepared, Registration};
use context::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use tasklane_core::internals::{Bug, Exit, Fault, Key, Kind, MAX_VALUE, Options, Payload};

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

    /// A line that tells operators which task this is, such as `report 7 for acme`. It appears in the
    /// log if the task fails, in the `tasklane` command and in the dashboard, which show nothing else
    /// of a task's fields. Its first 200 bytes are used.
    ///
    /// It is called at each submission, and the line stays with the task's owner. That of a durable task
    /// is made by its claimant once it has started, if the claimant has registered its type.
    fn describe(&self) -> Option<String> {
        None
    }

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
    const {
        let (check_value, error_as_json) = (check_value::<T>, error_as_json::<T::Error>);
        &Kind {
            name: T::NAME,
            version: T::VERSION,
            check_value,
            error_as_json,
            describe_stored: describe_stored::<T>,
        }
    }
}

pub(crate) fn error_as_json<E>(bytes: &[u8], options: &Options) -> Option<String>
where
    E: Serialize + DeserializeOwned,
{
    serde_json::to_string(&codec::decode::<E>(bytes, options.max_value_depth).ok()?).ok()
}

fn describe_stored<T: Task>(json: &[u8]) -> Option<String> {
    serde_json::from_slice::<T>(json).ok()?.describe()
}

fn check_value<T: Task>(bytes: &[u8], options: &Options) -> Result<(), String> {
    let decoder = Decoder { kind: kind::<T>(), depth: options.max_value_depth };
    decoder.decode::<T::Output>("the result", bytes).map(drop)
}

fn prepare<T: Task>(bytes: &[u8], attempt: Arc<Attempt>) -> Prepared {
    if attempt.extras().is_some_and(|extras| extras.is_aggregator || !extras.step.is_empty()) {
        return Err(
            Fault::Undecodable(format!("the job or sink: {:?} is a task here", T::NAME)).into()
        );
    }
    let decoder = Decoder { kind: kind::<T>(), depth: attempt.limits().depth };
    let mut task = None;
    let decoded = if attempt.assignment.durable_id().is_some() {
        stored::decode("the task", kind::<T>(), bytes).map(|it| task = Some(it))
    } else if Bug::ShapeIgnored.is(attempt.shared.bug) {
        let bare = Key { bytes: &bytes[..bytes.len() - CHECKSUM], shape: &[] };
        decoder.described("the task", bare).map(|it| task = Some(it))
    } else {
        decoder.decode_into("the task", bytes, &mut task)
    };
    decoded.map_err(Fault::Undecodable)?;
    let task: T = task.expect("it has been decoded");
    if attempt.extras().is_some_and(|extras| extras.keeps) {
        return Ok(kept_body(task, Context::new(attempt)));
    }
    // Allocated first, the body is made in its place rather than moved there.
    let (place, cx) = (Box::new_uninit(), Context::new(attempt));
    let body = Box::write(place, async move {
        let (limits, is_durable) = (cx.limits(), cx.attempt.assignment.durable_id().is_some());
        let exit = match task.run(cx).await {
            outcome if is_durable => durable_exit::<T>(outcome, limits),
            Ok(ref value) => match encode("the result", value, limits) {
                Ok(value) => return Exit::Value(value),
                Err(fault) => Err(fault),
            },
            Err(error) => encode_error(&error, limits).map(Exit::Error),
        };
        exit.unwrap_or_else(|fault| Exit::Fault(Box::new(fault)))
    });
    Ok(Box::into_pin(body))
}

/// The body of a task whose value stays here, and so is no message that `max_payload` would bound.
#[inline(never)]
fn kept_body<T: Task>(task: T, cx: Context) -> Body {
    Box::pin(async move {
        let (attempt, limits) = (cx.attempt.clone(), cx.limits());
        let encoded = match task.run(cx).await {
            Ok(value) => {
                encode("the result", &value, Limits { bytes: MAX_VALUE, ..limits }).map(Ok)
            }
            Err(error) => encode_error(&error, limits).map(Err),
        };
        let exit = match encoded {
            Ok(Ok(value)) => attempt.keep(value).await,
            Ok(Err(error)) => Ok(Exit::Error(error)),
            Err(Fault::TooLarge { size, .. }) => Err(Fault::Unencodable(format!(
                "the result: {size} bytes are more than can be kept"
            ))),
            Err(fault) => Err(fault),
        };
        exit.unwrap_or_else(|fault| Exit::Fault(Box::new(fault)))
    })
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
