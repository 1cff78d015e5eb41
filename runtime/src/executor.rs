//! Ways to submit, and the settings that they carry.

use crate::encoding::{KeyEncoder, encode, encode_key};
use crate::handle::{Parts, Replies, TaskHandle, Typed};
use crate::mailbox::{Encoded, Origin, Receiver};
use crate::policies::{FailoverPolicy, MappingPolicy, Remap};
use crate::task::kind;
use crate::{Cause, Filter, Map, Member, Task};
use serde::Serialize;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::internals::Parent;
use tasklane_core::internals::{Kind, Options, Payload, SharedPolicy, Spread, Submission, locate};

/// Submits tasks with certain settings.
///
/// It is immutable and cheap to clone: each setting returns a new executor. Submitting never waits
/// and never fails by itself. A refusal is the task's outcome, with [`Started::No`](crate::Started).
#[derive(Clone)]
#[must_use = "settings return a new executor, and leave this one as it was"]
pub struct Executor {
    pub(crate) origin: Origin,
    options: Arc<Options>,
    spread: Result<Spread, Cause>,
}

tasklane_core::opaque_debug!(Executor);

impl Executor {
    pub(crate) fn new(origin: Origin) -> Self {
        Self { options: origin.shared().options.clone(), origin, spread: Ok(Spread::One) }
    }

    fn with(&self, change: impl FnOnce(&mut Options)) -> Self {
        let mut changed = self.clone();
        change(Arc::make_mut(&mut changed.options));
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
        let spread = encode_key(key, self.origin.shared().limits).map(Spread::Keys);
        Self { spread: spread.map_err(Cause::from), ..self.clone() }
    }

    /// Lets an idle node take a task with keys that waits for their node. Tasks without keys may
    /// always be taken.
    pub fn stealable(&self) -> Self {
        self.with(|options| options.stealable = true)
    }

    /// Where `key` lives now, among the nodes with slots that the filter and the mapping policy
    /// admit. A task goes elsewhere if that node has not registered it.
    pub fn locate<K: Serialize + ?Sized>(&self, key: &K) -> Option<Member> {
        let shared = self.origin.shared();
        let key = encode_key(key, shared.limits).ok()?;
        let members: Vec<_> = shared.view.lock().members.values().cloned().collect();
        let serving = members.iter().filter(|(_, draining)| !draining).map(|(member, _)| member);
        locate(&self.options, &shared.me, serving, &key)
    }

    /// Runs `task` on one node. It starts now, whether or not the handle is polled.
    pub fn submit<T: Task>(&self, task: T) -> TaskHandle<T> {
        TaskHandle(self.send(self.spread.clone(), &task))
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
        let mut encoder = KeyEncoder::new(self.origin.shared().limits);
        let encoded = keys.iter().flatten().try_for_each(|key| encoder.push(key));
        let spread = encoded.map(|()| Spread::Keys(encoder.keys.finish())).map_err(Cause::from);
        let receiver = match keys.is_empty() {
            true => Typed::new(Receiver::new(self.origin.clone())),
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
        let receiver = Typed::new(Receiver::new(self.origin.clone()));
        let template = self.spread.clone().map(|spread| self.template(kind::<T>(), spread));
        Map::new(receiver, template, Box::new(tasks.into_iter()))
    }

    /// Runs tasks on every node that these settings admit. Keys and failover do not apply.
    pub fn broadcast(&self) -> Broadcast {
        Broadcast(self.with(|options| options.failover = None))
    }

    /// For work that is meant to outlast its nodes.
    pub(crate) fn with_default_failover(&self) -> Self {
        if self.options.failover.is_some() { self.clone() } else { self.failover(Remap::times(3)) }
    }

    fn template(&self, kind: &'static Kind, spread: Spread) -> Submission {
        let parent = match &self.origin {
            Origin::Outside(_) => None,
            Origin::Within(parent) => Some(Parent {
                run: parent.attempt.run,
                branch: None,
                reruns: parent.reruns.clone(),
            }),
        };
        Submission { kind, payload: Payload::EMPTY, options: self.options.clone(), spread, parent }
    }

    fn send<T: Task>(&self, spread: Result<Spread, Cause>, task: &T) -> Typed<T> {
        let payload = encode("the task", task, self.origin.shared().limits);
        let what = spread.and_then(|spread| Ok((spread, payload?)));
        Typed::new(self.send_encoded(kind::<T>(), what, Some(self.origin.digest(task))))
    }

    /// Without a `digest`, what a task submits has a new id in each of the task's attempts.
    pub(crate) fn send_encoded(
        &self,
        kind: &'static Kind,
        what: Result<(Spread, Payload), Cause>,
        digest: Option<u64>,
    ) -> Receiver {
        let mut receiver = Receiver::new(self.origin.clone());
        match what {
            Ok((spread, payload)) => {
                let template = self.template(kind, spread);
                let branch = digest.and_then(|digest| receiver.name(0, &template, digest));
                receiver.submit(&template, &mut vec![Encoded { index: 0, payload, branch }], None);
            }
            Err(cause) => receiver.refuse(0, cause),
        }
        receiver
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
