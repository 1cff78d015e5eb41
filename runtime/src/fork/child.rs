//! A fork that has not started, with and without its type.

use crate::codec::encoding::encode;
use crate::codec::{Limits, footprint};
use crate::state::attempt::Attempt;
use crate::state::fork_table::{Child, EncodedOutcome, Settled};
use crate::state::references::lending;
use crate::task::context::Context;
use crate::task::error::{Error, outcome};
use crate::task::{NoError, Task, kind};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use tasklane_core::internals::{Failed, Fault, Kind, Payload, Place, panic_message};
use tasklane_core::{Cause, Started};

pub(super) type Body<O, E> = BoxFuture<'static, Result<O, E>>;

/// A fork with its type, as its join knows it.
pub(super) trait Forkable: Send + Sized + 'static {
    type Output: Send + 'static;
    type Error: Send + 'static;

    fn place(&self) -> Place;
    fn place_mut(&mut self) -> &mut Place;
    fn start(self, cx: Context) -> Body<Self::Output, Self::Error>;
    fn decode(result: EncodedOutcome, depth: usize) -> Result<Self::Output, Error<Self::Error>>;

    fn kind() -> Option<&'static Kind> {
        None
    }

    /// The heap that a result holds, as far as that can be seen.
    fn footprint(_: &Self::Output, _depth: usize) -> usize {
        0
    }

    fn encode(&self, _: Limits) -> Result<Payload, Fault> {
        Err(Fault::Unencodable("a local fork".into()))
    }
}

pub(super) struct Typed<T>(pub T, pub Place);

impl<T: Task> Forkable for Typed<T> {
    type Output = T::Output;
    type Error = T::Error;

    fn place(&self) -> Place {
        self.1
    }

    fn place_mut(&mut self) -> &mut Place {
        &mut self.1
    }

    #[inline]
    fn start(self, cx: Context) -> Body<T::Output, T::Error> {
        // A `run` that is no `async fn` may panic before it has a future.
        match catch_unwind(AssertUnwindSafe(|| Box::pin(self.0.run(cx)))) {
            Ok(body) => body,
            Err(panic) => Box::pin(async { resume_unwind(panic) }),
        }
    }

    fn decode(result: EncodedOutcome, depth: usize) -> Result<T::Output, Error<T::Error>> {
        outcome::<T>(result, depth)
    }

    fn kind() -> Option<&'static Kind> {
        Some(kind::<T>())
    }

    fn footprint(output: &T::Output, depth: usize) -> usize {
        footprint(output, depth)
    }

    fn encode(&self, limits: Limits) -> Result<Payload, Fault> {
        lending(|| encode("the fork", &self.0, limits))
    }
}

pub(super) struct Local<F>(pub F, pub Place);

impl<F: Future<Output: Send> + Send + 'static> Forkable for Local<F> {
    type Output = F::Output;
    type Error = NoError;

    fn place(&self) -> Place {
        self.1
    }

    fn place_mut(&mut self) -> &mut Place {
        &mut self.1
    }

    fn start(self, _: Context) -> Body<F::Output, NoError> {
        Box::pin(self.0.map(Ok))
    }

    /// A local fork's value is never encoded, so only a failure can arrive here.
    fn decode(result: EncodedOutcome, _: usize) -> Result<F::Output, Error<NoError>> {
        Err(Error::of(result.err().unwrap_or_else(|| Failed::new(Cause::Cancelled, Started::Yes))))
    }
}

pub(super) fn panicked<E>(panic: Box<dyn Any + Send>) -> Error<E> {
    Error::new(Cause::Panicked(panic_message(&*panic)), Started::Yes)
}

/// Runs a body to its end, and turns a panic into an error.
pub(super) async fn caught<O, E>(body: impl Future<Output = Result<O, E>>) -> Result<O, Error<E>> {
    AssertUnwindSafe(body).catch_unwind().await.map_err(panicked)?.map_err(Error::of_task)
}

impl<F: Forkable> Child for F {
    fn place(&self) -> Place {
        Forkable::place(self)
    }

    fn place_mut(&mut self) -> &mut Place {
        Forkable::place_mut(self)
    }

    fn kind(&self) -> Option<&'static Kind> {
        F::kind()
    }

    fn encode(&self, limits: Limits) -> Result<Payload, Fault> {
        Forkable::encode(self, limits)
    }

    fn run(self: Box<Self>, attempt: Arc<Attempt>, place: Place) -> BoxFuture<'static, Settled> {
        let (depth, cx) = (attempt.limits().depth, Context::at(attempt, place));
        Box::pin(async move {
            let result = caught(async { self.start(cx).await }).await;
            let heap = result.as_ref().map_or(0, |output| F::footprint(output, depth));
            Settled::Here(Box::new(result), size_of::<F::Output>() + heap)
        })
    }
}
