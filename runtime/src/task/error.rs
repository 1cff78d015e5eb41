//! What callers get instead of a value, and instead of a node.

use super::{Task, kind};
use crate::codec::encoding::{Decoder, OwnError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::{fmt, io};
use tasklane_core::internals::{Failed, Payload};
use tasklane_core::{Cause, FailedAttempt, SettingError, Started};

/// What a submission of `T` ends in.
pub type Outcome<T> = Result<<T as Task>::Output, Error<<T as Task>::Error>>;

/// Why a task has no value. `E` is the task's own error type.
#[derive(Clone, PartialEq, Eq)]
pub struct Error<E> {
    failed: Box<Failed>,
    task_error: Option<OwnError<E>>,
}

impl<E> Error<E> {
    pub(crate) fn new(cause: Cause, started: Started) -> Self {
        Self::of(Failed::new(cause, started))
    }

    /// For a failure that is not the task's own.
    pub(crate) fn of(failed: Box<Failed>) -> Self {
        Self { failed, task_error: None }
    }

    /// For an error that was returned on this node.
    pub(crate) fn of_task(error: E) -> Self {
        Self {
            failed: Failed::new(Cause::Task, Started::Yes),
            task_error: Some(OwnError::Typed(error)),
        }
    }

    /// What ended the task.
    pub fn cause(&self) -> &Cause {
        &self.failed.cause
    }

    /// Whether the task's body began, in any attempt. After [`Started::No`] it is always safe to
    /// submit the task again.
    pub fn started(&self) -> Started {
        self.failed.started
    }

    /// The attempts that failed, oldest first; of more than 32, the latest.
    pub fn attempts(&self) -> &[FailedAttempt] {
        &self.failed.attempts
    }

    /// The error that the task returned, if that is the cause.
    ///
    /// If it was above `max_payload`, its long strings are cut, and each says so. If that was not
    /// enough there is none, and this error's message has the start of it.
    pub fn task_error(&self) -> Option<&E> {
        self.task_error.as_ref()?.typed()
    }

    /// Takes the error that the task returned.
    ///
    /// # Errors
    /// `self`, if [`task_error`](Self::task_error) has none.
    pub fn into_task_error(mut self) -> Result<E, Self> {
        match self.task_error.take() {
            Some(OwnError::Typed(error)) => Ok(error),
            task_error => Err(Self { task_error, ..self }),
        }
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.task_error {
            Some(error) => error.fmt(f)?,
            None => self.cause().fmt(f)?,
        }
        if self.attempts().len() > 1 {
            let nodes: Vec<_> = self.attempts().iter().map(|it| it.node().name()).collect();
            write!(f, " (after attempts on {})", nodes.join(", "))?;
        }
        Ok(())
    }
}

/// It leads with the cause in words, since this is what `unwrap` and `main` print.
impl<E: fmt::Debug> fmt::Debug for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Error");
        match &self.task_error {
            Some(OwnError::Typed(error)) => fields.field("task_error", error),
            Some(OwnError::Excerpt(excerpt)) => fields.field("task_error", excerpt),
            None => fields.field("cause", &self.cause().to_string()),
        };
        fields.field("started", &self.started()).field("attempts", &self.attempts()).finish()
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for Error<E> {}

#[inline(always)]
pub(crate) fn outcome<T: Task>(result: Result<Payload, Box<Failed>>, depth: usize) -> Outcome<T> {
    match result {
        Ok(ref bytes) => {
            let mut value = None;
            decode_value::<T>(bytes, depth, &mut value)?;
            Ok(value.expect("it has been decoded"))
        }
        Err(failed) => Err(typed(failed, Decoder { kind: kind::<T>(), depth })),
    }
}

/// Decodes what a task has returned. Unless it fails, there is a `value`.
#[inline(always)]
pub(crate) fn decode_value<T: Task>(
    bytes: &[u8],
    depth: usize,
    value: &mut Option<T::Output>,
) -> Result<(), Error<T::Error>> {
    let decoded = Decoder { kind: kind::<T>(), depth }.decode_into("the result", bytes, value);
    decoded.map_err(|problem| Error::new(Cause::Undecodable(problem), Started::Yes))
}

/// Decodes the task's own error, if that is the cause.
#[inline(never)]
pub(crate) fn typed<E>(mut failed: Box<Failed>, decoder: Decoder) -> Error<E>
where
    E: Serialize + DeserializeOwned,
{
    let (error, mut task_error) = (std::mem::take(&mut failed.error), None);
    if failed.cause == Cause::Task {
        match decoder.error(&error) {
            Ok(error) => task_error = Some(error),
            Err(problem) => failed.cause = Cause::Undecodable(problem),
        }
    }
    Error { failed, task_error }
}

/// Why a node did not start.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting cannot work.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// The transport could not listen, or the driver could not be started.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The message, since this is what `unwrap` and `main` print.
impl fmt::Debug for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
