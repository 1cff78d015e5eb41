//! Ways to submit, and the settings that they carry.

use super::handle::{Parts, Replies, TaskHandle, Typed};
use super::map::Map;
use super::policies::{FailoverPolicy, MappingPolicy, Remap, Tenant};
use crate::aggregate::{AggregatorBuilder, Sink};
use crate::codec::encoding::{KeyEncoder, encode_key};
use crate::mapreduce::{JobBuilder, MapReduce};
use crate::state::mailbox::{Origin, Receiver};
use crate::task::context::Context;
use crate::task::submitter::{Described, Submitter};
use crate::task::{Task, kind};
use serde::Serialize;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::internals::{Options, SharedPolicy, Spread, locate};
use tasklane_core::{Cause, Filter, Member};

/// Submits tasks with certain settings.
///
/// It is immutable and cheap to clone: each setting returns a new executor. Submitting never waits
/// and never fails by itself. A refusal is the task's outcome, with [`Started::No`](crate::Started).
#[derive(Clone)]
#[must_use = "settings return a new executor, and leave this one as it was"]
pub struct Executor {
    pub(super) submitter: Submitter,
    pub(super) spread: Result<Spread, Cause>,
}

tasklane_core::opaque_debug!(Executor);

impl Executor {
    pub(crate) fn new(origin: Origin) -> Self {
        let submitter =
            Submitter { options: origin.shared().options.clone(), origin, refusal: None };
        Self { submitter, spread: Ok(Spread::One) }
    }

    pub(super) fn with(&self, change: impl FnOnce(&mut Options)) -> Self {
        let mut changed = self.clone();
        change(Arc::make_mut(&mut changed.submitter.options));
        changed
    }

    /// One whose every submission fails, as one of its settings cannot work.
    pub(super) fn refusing(&self, cause: Cause) -> Self {
        let mut changed = self.clone();
        changed.submitter.refusal = Some(Arc::new(cause));
        changed
    }

    /// Runs tasks only on these nodes, retries included. It replaces any earlier filter.
    pub fn filter(&self, filter: impl Into<Filter>) -> Self {
        self.with(|options| options.filter = filter.into())
    }

    /// Higher runs first, at the owner and on the worker; 0 unless given. Nothing that is running
    /// is disturbed.
    pub fn priority(&self, priority: i32) -> Self {
        self.with(|options| options.priority = priority)
    }

    /// Says whom tasks run for, so that [`FairShare::by_tenant`](crate::policies::FairShare::by_tenant)
    /// or a policy of your own can tell. Their children and forks inherit it.
    pub fn tenant(&self, name: &str) -> Self {
        self.with(|options| options.tenant = Some(Tenant::named(name)))
    }

    /// Ends a task as [`Cause::TimedOut`] this long after its submission, whatever retries are left.
    pub fn timeout(&self, timeout: Duration) -> Self {
        self.with(|options| options.timeout = Some(timeout))
    }

    /// Fails an attempt that has run this long. The failover policy may then try again.
    pub fn attempt_timeout(&self, timeout: Duration) -> Self {
        self.with(|options| options.attempt_timeout = Some(timeout))
    }

    /// Decides on retries. Without a policy there are none, and a body starts at most once.
    pub fn failover(&self, policy: impl FailoverPolicy) -> Self {
        self.with(|options| options.failover = Some(SharedPolicy::failover(policy)))
    }

    /// Chooses each attempt's node. The default is where the keys live, or else the least loaded.
    pub fn mapping(&self, policy: impl MappingPolicy) -> Self {
        self.with(|options| options.mapping = SharedPolicy::mapping(policy))
    }

    /// Runs tasks where `key` lives, waiting for that node if it is busy.
    ///
    /// This is affinity, not mutual exclusion: tasks of one key may run at the same time.
    pub fn key<K: Serialize + ?Sized>(&self, key: &K) -> Self {
        let spread = encode_key(key, self.submitter.origin.shared().limits).map(Spread::Keys);
        Self { spread: spread.map_err(Cause::from), ..self.clone() }
    }

    /// Lets an idle node take a task with keys that waits for their node. Tasks without keys may
    /// always be taken.
    pub fn stealable(&self) -> Self {
        self.with(|options| options.stealable = true)
    }

    /// Where `key` lives now, among the nodes that run any task and that these settings admit. If not
    /// all of those have registered your task, use [`locate_task`](Self::locate_task).
    pub fn locate<K: Serialize + ?Sized>(&self, key: &K) -> Option<Member> {
        self.locate_among(key, |node| node.tasks().next().is_some())
    }

    /// Where a `T` with this key would go now: the key's home among the nodes that have registered `T`
    /// and that these settings admit.
    pub fn locate_task<T: Task>(&self, key: &(impl Serialize + ?Sized)) -> Option<Member> {
        self.locate_among(key, |node| node.tasks().any(|task| task == (T::NAME, T::VERSION)))
    }

    fn locate_among<K>(&self, key: &K, has_task: impl Fn(&Member) -> bool) -> Option<Member>
    where
        K: Serialize + ?Sized,
    {
        let shared = self.submitter.origin.shared();
        let key = encode_key(key, shared.limits).ok()?;
        let members: Vec<_> = shared.view.lock().members.values().cloned().collect();
        let serving = members.iter().filter(|(node, is_draining)| !is_draining && has_task(node));
        locate(&self.submitter.options, &shared.me, serving.map(|(node, _)| node), &key)
    }

    /// Runs `task` on one node. It starts now, whether or not the handle is polled.
    pub fn submit<T: Task>(&self, task: T) -> TaskHandle<T> {
        let Submitter { origin, options, refusal } = &self.submitter;
        let (Origin::Outside(_), None, Ok(Spread::One)) = (origin, refusal, &self.spread) else {
            return TaskHandle(self.send(self.spread.clone(), &task));
        };
        let what = match origin.encode(&task) {
            Ok((payload, None, None)) => {
                let mut receiver = Receiver::of_one(origin.clone());
                receiver.submit_plain(kind::<T>(), options, payload);
                return TaskHandle(Typed::new(receiver));
            }
            encoded => encoded.map(|it| Described::new(Spread::One, it)),
        };
        TaskHandle(Typed::new(self.submitter.send_encoded(kind::<T>(), what, None)))
    }

    /// Runs `task` once on each node that has some of `keys`, where
    /// [`Context::keys`](crate::Context::keys) gives that node's. When a part is retried, its keys
    /// are mapped again and may scatter.
    pub fn submit_keys<T: Task, K: Serialize>(
        &self,
        keys: impl IntoIterator<Item = K>,
        task: T,
    ) -> Parts<T, K> {
        let keys: Vec<_> = keys.into_iter().map(Some).collect();
        let mut encoder = KeyEncoder::new(self.submitter.origin.shared().limits);
        let encoded = keys.iter().flatten().try_for_each(|key| encoder.push(key));
        let spread = encoded.map(|()| Spread::Keys(encoder.keys.finish())).map_err(Cause::from);
        let receiver = match keys.is_empty() {
            true => Typed::new(Receiver::new(self.submitter.origin.clone())),
            false => self.send(spread, &task),
        };
        Parts { receiver, keys }
    }

    /// Runs each of `tasks`, and yields outcomes as they arrive. The iterator may be endless: it
    /// is read only a bounded window ahead, and at the owner's limits this waits instead of refusing.
    pub fn map<'a, T: Task, I>(&self, tasks: I) -> Map<'a, T>
    where
        I: IntoIterator<Item = T, IntoIter: Send + 'a>,
    {
        let receiver = Typed::new(Receiver::new(self.submitter.origin.clone()));
        let template =
            self.spread.clone().and_then(|spread| self.submitter.template(kind::<T>(), spread));
        Map::new(receiver, template, Box::new(tasks.into_iter()))
    }

    /// Runs tasks on every node that these settings admit. Keys and failover do not apply.
    pub fn broadcast(&self) -> Broadcast {
        Broadcast(self.with(|options| options.failover = None))
    }

    /// Describes a run of `job` under this executor's settings, but for its key.
    ///
    /// The timeout is the whole job's. The failover policy is asked for each map and reduce by
    /// itself, and is `Remap::times(3)` unless one was given.
    pub fn map_reduce<J: MapReduce>(&self, job: J) -> JobBuilder<J> {
        JobBuilder::new(self.with_default_failover(), job)
    }

    /// Describes an aggregator that writes to `sink`, under this executor's filter, mapping policy and
    /// timeout. Its failover policy is `Remap::times(3)` unless one was given.
    pub fn aggregate<S: Sink>(&self, sink: S) -> AggregatorBuilder<S> {
        AggregatorBuilder::new(self.with_default_failover(), sink)
    }

    /// The settings for work that is meant to outlast the nodes that run it.
    fn with_default_failover(&self) -> Submitter {
        match self.submitter.options.failover {
            Some(_) => self.submitter.clone(),
            None => self.failover(Remap::times(3)).submitter,
        }
    }

    #[inline]
    pub(super) fn describe<T: Task>(
        &self,
        spread: Result<Spread, Cause>,
        task: &T,
    ) -> Result<Described, Cause> {
        Ok(Described::new(spread?, self.submitter.origin.encode(task)?))
    }

    fn send<T: Task>(&self, spread: Result<Spread, Cause>, task: &T) -> Typed<T> {
        let (what, digest) = (self.describe(spread, task), self.submitter.origin.digest(task));
        Typed::new(self.submitter.send_encoded(kind::<T>(), what, Some(digest)))
    }
}

impl Context {
    /// Submits tasks that this node owns and that end with this attempt. They inherit its priority
    /// and its tenant.
    ///
    /// While the attempt waits for them it gives up its slot, so nesting cannot deadlock.
    pub fn executor(&self) -> Executor {
        let executor = Executor::new(self.origin());
        match (self.attempt.assignment.priority(), self.attempt.extras().and_then(|it| it.tenant)) {
            (0, None) => executor,
            inherited => executor.with(|options| (options.priority, options.tenant) = inherited),
        }
    }
}

/// Submits a task to every node that matches at that moment, the submitter included.
#[derive(Clone)]
#[must_use = "settings return a new value, and leave this one as it was"]
pub struct Broadcast(Executor);

tasklane_core::opaque_debug!(Broadcast);

impl Broadcast {
    /// As [`Executor::filter`].
    pub fn filter(&self, filter: impl Into<Filter>) -> Self {
        Self(self.0.filter(filter))
    }

    /// As [`Executor::priority`].
    pub fn priority(&self, priority: i32) -> Self {
        Self(self.0.priority(priority))
    }

    /// As [`Executor::timeout`].
    pub fn timeout(&self, timeout: Duration) -> Self {
        Self(self.0.timeout(timeout))
    }

    /// Runs `task` once on each node that matches and can run it. One node's failure is that
    /// node's outcome, and is not retried.
    pub fn submit<T: Task>(&self, task: T) -> Replies<T> {
        Replies(self.0.send(Ok(Spread::Broadcast), &task))
    }
}
