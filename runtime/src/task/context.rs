//! What a running task is given.

use crate::codec::encoding::{Decoder, TaskCheckpoint};
use crate::codec::{Limits, stored};
use crate::state::attempt::Attempt;
use crate::state::mailbox::{Origin, Within};
use crate::state::shared::{MissingState, Shared};
use crate::sync::atomic::{AtomicU64, Ordering};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;
use tasklane_core::internals::{Checkpoint, Extras, Kind, Place, Ready, stable_hash};
use tasklane_core::{Cause, Member, Progress, Rng, TaskId};
use tokio_util::sync::CancellationToken;

/// What errors call the task of a context that has no node.
static STANDALONE: Kind = Kind::new("test", 0);

/// One attempt's view of its node, its task and its owner. Cheap to clone.
pub struct Context {
    pub(crate) attempt: Arc<Attempt>,
    place: Place,
    /// In a fork, the counter that numbers its own forks and generators. Sharing it with clones of
    /// this context would cost an allocation, so each clone starts its own far from the others'.
    ordinal: AtomicU64,
}

impl Clone for Context {
    fn clone(&self) -> Self {
        let ordinal = if self.is_root() { 0 } else { self.next_place().path() };
        Self { attempt: self.attempt.clone(), place: self.place, ordinal: ordinal.into() }
    }
}

impl Context {
    #[inline]
    pub(crate) fn new(attempt: Arc<Attempt>) -> Self {
        let place = attempt.place();
        Self::at(attempt, place)
    }

    #[inline]
    pub(crate) fn at(attempt: Arc<Attempt>, place: Place) -> Self {
        Self { attempt, place, ordinal: AtomicU64::new(0) }
    }

    #[inline]
    pub(crate) fn next_place(&self) -> Place {
        self.next_below(&self.attempt.forks)
    }

    /// The next place below this one. A tree's root counts with `of_root`, and a fork with
    /// `ordinal`.
    #[inline]
    fn next_below(&self, of_root: &AtomicU64) -> Place {
        let counter = if self.is_root() { of_root } else { &self.ordinal };
        self.place.child(counter.fetch_add(1, Ordering::Relaxed))
    }

    fn decoder(&self) -> Decoder {
        let Attempt { shared, assignment, .. } = &*self.attempt;
        let kind = shared.tasks.get(assignment.kind()).map_or(&STANDALONE, |task| task.kind);
        Decoder { kind, depth: self.limits().depth }
    }

    pub(crate) fn limits(&self) -> Limits {
        self.attempt.limits()
    }

    /// Whether this is a fork that runs within its parent's attempt. That attempt's keys are not
    /// the fork's.
    fn is_unpromoted_fork(&self) -> bool {
        self.place != self.attempt.place()
    }

    /// Only a tree's root speaks to the task's owner.
    pub(crate) fn is_root(&self) -> bool {
        self.place.depth() == 0
    }

    /// Whether users' checkpoints are kept. An aggregator needs its checkpoint for its own ledger,
    /// so its sink has none.
    fn has_checkpoints(&self) -> bool {
        self.is_root() && !self.attempt.assignment.is_aggregator()
    }

    /// The node that runs this attempt.
    pub fn node(&self) -> &Member {
        &self.attempt.shared.me
    }

    /// The same whenever this work is done again, and for no other work. So it serves as an
    /// idempotency key.
    ///
    /// - A child has the same id when a retried parent submits an equal one, in whatever order.
    ///   That holds for a task's first million children.
    /// - A fork has the same id wherever it runs, if its parent forks in the same order each time.
    /// - A retried part of [`submit_keys`](crate::Executor::submit_keys) may scatter into several, which
    ///   all keep its id. So record each key by itself, under [`submission_id`](Self::submission_id).
    pub fn task_id(&self) -> TaskId {
        self.attempt.assignment.identity().at(self.place)
    }

    /// As [`task_id`](Self::task_id), but shared by all the parts of one `submit_keys`, broadcast or
    /// job, and by their forks. Together with a key it names that key's work, however the keys are
    /// shared out.
    pub fn submission_id(&self) -> TaskId {
        self.attempt.assignment.identity().submission
    }

    /// This attempt's number. It starts at 1, and also rises when an attempt is handed back
    /// unstarted; [`failures`](Self::failures) counts retries. A fork has its root's.
    pub fn attempt(&self) -> u32 {
        self.attempt.assignment.root_number()
    }

    /// How many earlier attempts at this task failed. In a fork, 0.
    pub fn failures(&self) -> u32 {
        self.attempt.extras().filter(|_| self.is_root()).map_or(0, |extras| extras.failures)
    }

    /// Greater than that of every earlier run with this [`task_id`](Self::task_id). Storage that
    /// refuses a lower token than it has seen for that id is safe from a replaced run that goes on.
    ///
    /// It does not keep a retry from repeating what the replaced run had done.
    pub fn fencing_token(&self) -> FencingToken {
        let lineage = self.attempt.extras().into_iter().flat_map(|extras| &extras.lineage).copied();
        let reruns = self.attempt.reruns(self.place);
        FencingToken(lineage.chain([self.attempt()]).chain(reruns).collect())
    }

    /// The keys that this attempt is to work on.
    ///
    /// # Errors
    /// [`Cause::Undecodable`] if they are no `K`s.
    pub fn keys<K: DeserializeOwned>(&self) -> Result<Vec<K>, Cause> {
        if self.is_unpromoted_fork() {
            return Ok(Vec::new());
        }
        let keys = self.attempt.extras().map(|extras| self.decoder().keys(&extras.keys));
        keys.unwrap_or(Ok(Vec::new())).map_err(Cause::Undecodable)
    }

    /// The numbers of the units of a resource that this attempt holds, in rising order. There are as
    /// many as it [needs](crate::Executor::needs), and no other attempt on this node has them. A fork
    /// has those of its root.
    pub fn units(&self, resource: &str) -> impl Iterator<Item = u32> + use<'_> {
        let units =
            self.attempt.extras().and_then(|it| it.provisions.as_ref()?.units.get(resource));
        units.into_iter().flatten().cloned().flatten()
    }

    /// The value of type `S` that the node was given by [`state`](crate::NodeBuilder::state).
    ///
    /// # Errors
    /// If it was given none. The error names the type.
    pub fn state<S: Send + Sync + 'static>(&self) -> Result<&S, MissingState> {
        self.attempt.shared.state()
    }

    /// Whether this attempt has been told to stop, or has ended. Long
    /// [`blocking`](Self::blocking) code should ask now and then, since nothing can interrupt it.
    pub fn is_cancelled(&self) -> bool {
        self.attempt.is_cancelled()
    }

    /// Waits until [`is_cancelled`](Self::is_cancelled). The body itself is simply dropped, so this
    /// is for futures that it has spawned.
    pub async fn cancelled(&self) {
        self.attempt.until(|_| false).await;
    }

    /// A `tokio-util` token that is cancelled when [`is_cancelled`](Self::is_cancelled) becomes
    /// true: when this attempt is told to stop, or ends in any way. Pass it to code that the body
    /// spawns, or to a library that takes one. It may outlive the context.
    ///
    /// Each call gives a new token. Cancelling one yourself affects only its clones and children:
    /// the attempt goes on, and so do the tokens of other calls.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() {
    /// # let cx = tasklane::Context::builder().cancelled().build();
    /// let token = cx.cancellation_token();
    /// let renewal = tokio::spawn(token.run_until_cancelled_owned(async {
    ///     // Renew a lease for as long as the attempt runs.
    ///     # std::future::pending::<()>().await
    /// }));
    /// # assert_eq!(renewal.await.unwrap(), None);
    /// # }
    /// ```
    pub fn cancellation_token(&self) -> CancellationToken {
        self.attempt.cancellation_token()
    }

    /// A new generator, seeded from the task's id and this context's earlier calls. So a retry draws
    /// the same numbers, as does a fork wherever it runs, and a simulation replays.
    pub fn rng(&self) -> Rng {
        let ordinal = self.next_below(&self.attempt.generators).path();
        Rng::new(stable_hash(self.task_id().to_string().as_bytes()) ^ ordinal)
    }

    /// Runs code that blocks or computes for long, off the async threads.
    ///
    /// # Panics
    /// If `code` does, which fails the attempt like any other panic.
    ///
    /// # Cancel safety
    /// Once polled, `code` runs to its end even if the future is dropped, and the attempt keeps its
    /// slot until then.
    pub async fn blocking<R: Send + 'static>(
        &self,
        code: impl FnOnce() -> R + Send + 'static,
    ) -> R {
        self.attempt.blocking(code).await
    }

    /// Tells the task's handle that `done` of `total` units are finished. It is cheap enough for a
    /// tight loop: the owner gets the latest value every few milliseconds. In a fork it does nothing.
    pub fn progress(&self, done: u64, total: u64) {
        if self.is_root() {
            self.attempt.set_progress(Progress::new(done, total));
        }
    }

    /// Has the owner keep `state` for the next attempt, and waits until it does. In a fork, a
    /// job's mapper or a sink, nothing is kept. A durable task's is in its store by then, as JSON.
    ///
    /// # Errors
    /// If `state` cannot be encoded or is above `max_payload`; [`Cause::Cancelled`] if the attempt
    /// was stopped first.
    ///
    /// # Cancel safety
    /// If the future is dropped, the owner may have either this checkpoint or the one before.
    pub fn checkpoint<S: Serialize + ?Sized>(
        &self,
        state: &S,
    ) -> impl Future<Output = Result<(), Cause>> + Send + use<S> {
        let (attempt, is_kept) = (self.attempt.clone(), self.has_checkpoints());
        let forks = attempt.forks.load(Ordering::Relaxed);
        let encoded = match attempt.assignment.durable_id() {
            Some(_) => stored::encode_checkpoint(state, forks, self.limits()),
            None => TaskCheckpoint::encode(state, forks, self.limits()),
        };
        let finished = attempt.child_names(|names| names.finished());
        async move {
            if !is_kept {
                return Ok(());
            }
            let state = encoded?;
            let checkpoint = || Checkpoint {
                state,
                finished: attempt.child_names(|names| names.tell(finished)),
            };
            attempt.save(checkpoint).await.then_some(()).ok_or(Cause::Cancelled)
        }
    }

    /// The latest checkpoint that the owner has from earlier attempts. There is none for a part of
    /// `submit_keys` whose keys have been split since.
    ///
    /// Reading it says that the task resumes there. Its further children and forks then get the ids
    /// that they had after that checkpoint, and not those of the ones before it.
    ///
    /// # Errors
    /// [`Cause::Undecodable`] if it is no `S`.
    pub fn last_checkpoint<S: DeserializeOwned>(&self) -> Result<Option<S>, Cause> {
        let Some(extras) = self.attempt.extras().filter(|_| self.has_checkpoints()) else {
            return Ok(None);
        };
        let Some(bytes) = &extras.checkpoint else { return Ok(None) };
        let damaged = || Cause::Undecodable("the checkpoint: it is cut short".into());
        let (state, forks) = if extras.durable_id.is_some() {
            let (state, forks) = stored::parse_checkpoint(bytes).ok_or_else(damaged)?;
            (stored::decode("the checkpoint", self.decoder().kind, state), forks)
        } else {
            let TaskCheckpoint { state, forks } =
                TaskCheckpoint::parse(bytes).ok_or_else(damaged)?;
            (self.decoder().described("the checkpoint", state), forks)
        };
        let state = state.map_err(Cause::Undecodable)?;
        self.attempt.forks.fetch_max(forks, Ordering::Relaxed);
        self.attempt.child_names(|names| names.resume(&extras.finished));
        Ok(Some(state))
    }

    /// The origin of the tasks that this context submits.
    pub(crate) fn origin(&self) -> Origin {
        let (attempt, reruns) = (self.attempt.clone(), self.attempt.reruns(self.place));
        Origin::Within(Arc::new(Within { attempt, id: self.task_id(), reruns }))
    }

    /// A context for users' code that runs on a node, but in no task.
    pub(crate) fn outside(shared: Arc<Shared>) -> Self {
        Self::unowned(shared, Extras::default())
    }

    pub(crate) fn unowned(shared: Arc<Shared>, extras: Extras) -> Self {
        let ready = Ready::unowned(&shared.me, extras);
        Self::new(Attempt::new(shared, ready, true).0)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({} on {})", self.attempt.assignment.id(), self.node())
    }
}

/// Orders the attempts at one piece of work: the attempt numbers from the outermost task down to
/// this one, compared in that order. Only tokens with one [`task_id`](Context::task_id) say
/// anything about each other.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FencingToken(Vec<u32>);

impl FencingToken {
    /// The attempt numbers, outermost first. A task that no task submitted has one. A fork that
    /// runs again after its thief was lost adds two numbers of its own.
    pub fn path(&self) -> &[u32] {
        &self.0
    }
}

impl fmt::Display for FencingToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.iter().map(u32::to_string).collect::<Vec<_>>().join("."))
    }
}
