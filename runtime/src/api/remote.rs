//! Results that stay on their workers.

use super::executor::Executor;
use super::node::Node;
use crate::codec;
use crate::state::references::{Handle, Reference};
use crate::state::shared::Shared;
use crate::task::context::Context;
use crate::task::{Task, kind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use tasklane_core::internals::{Payload, ValueId, Wanted, stable_hash};
use tasklane_core::{Cause, FailedInput};

/// The result of a task, which stays on the worker that made it. [`Executor::keep`] gives one.
///
/// Put it anywhere in the fields of another task. That task starts once the value exists, and reads it
/// with [`Context::fetch`]. It is cheap to clone. The value lives until the last clone is dropped and
/// the last task that carries one has ended, and no longer than the node that kept it.
///
/// A fork and a job can carry one too. A result, a checkpoint, a key, a split and a durable task
/// cannot, and fail to encode.
#[must_use = "dropping the last `Remote` frees its value, or cancels its task"]
pub struct Remote<T>(Reference, PhantomData<fn() -> T>);

impl<T> Clone for Remote<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> fmt::Debug for Remote<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Remote({}/{})", self.0.id.owner, self.0.id.serial)
    }
}

impl<T> Serialize for Remote<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(to)
    }
}

impl<'de, T> Deserialize<'de> for Remote<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Reference::deserialize(from).map(|reference| Self(reference, PhantomData))
    }
}

/// To give this many bytes back to the system takes a while, so another thread does it.
const SLOW_TO_FREE: usize = 8 << 20;

fn decode<T: Serialize + DeserializeOwned>(bytes: Payload, shared: &Shared) -> Result<T, Cause> {
    let value = codec::decode(&bytes, shared.limits.depth);
    if bytes.len() >= SLOW_TO_FREE {
        shared.host.blocking(Box::new(move || drop(bytes)));
    }
    value.map_err(|error| Cause::Undecodable(format!("a kept value: {error}")))
}

impl Executor {
    /// Runs `task` on one node, and leaves its result there for other tasks to read.
    ///
    /// If the task fails, so does every task that carries the [`Remote`], as [`Cause::InputFailed`]. If
    /// the value is lost with its node, the task runs again only if its failover policy says so.
    pub fn keep<T: Task>(&self, task: T) -> Remote<T::Output> {
        let shared = self.submitter.origin.shared();
        let id = ValueId { owner: shared.me.id(), serial: shared.next_serial() };
        let what = self.describe(self.spread.clone(), &task).map(|mut described| {
            described.links.get_or_insert_default().edges.keeps = Some(id.serial);
            described
        });
        let digest = self.submitter.origin.digest(&task);
        let mut receiver = self.submitter.send_encoded(kind::<T>(), what, Some(digest));
        let name = receiver
            .branch()
            .unwrap_or_else(|| stable_hash(format!("{}/{}", id.owner, id.serial).as_bytes()));
        let refusal = receiver.refusal().map(|cause| FailedInput::blame(T::NAME, cause, None));
        receiver.detached = true;
        let handle = Handle { shared: Arc::downgrade(shared), serial: id.serial, refusal };
        Remote(Reference { id, name, handle: Some(Arc::new(handle)) }, PhantomData)
    }
}

impl Node {
    /// As [`Executor::keep`], with the default settings.
    pub fn keep<T: Task>(&self, task: T) -> Remote<T::Output> {
        self.executor().keep(task)
    }

    /// Waits until a value that this node has kept exists, and gets a copy of it.
    ///
    /// # Errors
    /// [`Cause::InputFailed`] if its task, or one that it depends on, has failed or cannot make a lost
    /// value again; and [`Cause::Invalid`] if another node kept it.
    pub async fn fetch<T>(&self, remote: &Remote<T>) -> Result<T, Cause>
    where
        T: Serialize + DeserializeOwned,
    {
        let (shared, Remote(reference, _)) = (self.shared(), remote);
        reference.check()?;
        if reference.id.owner != shared.me.id() {
            return Err(reference.refusal_elsewhere());
        }
        let wanted = Wanted { value: reference.id, hint: None, is_patient: true, priority: 0 };
        decode(shared.read_value(wanted, None).await?, shared)
    }
}

impl Context {
    /// Gets a copy of a kept value, straight from the node that holds it.
    ///
    /// If the value was lost since this attempt was sent, and is being made again, the attempt waits
    /// for it without its slot.
    ///
    /// # Errors
    /// [`Cause::InputLost`] if the value is gone and cannot be made again, or if this attempt holds a
    /// resource or a permit that the making of it might need. Return an error then: the attempt fails
    /// with that cause, and [`Remap`](crate::policies::Remap) retries it once the value is back.
    pub async fn fetch<T>(&self, remote: &Remote<T>) -> Result<T, Cause>
    where
        T: Serialize + DeserializeOwned,
    {
        remote.0.check()?;
        if self.attempt.is_standalone() {
            return Err(Cause::InputLost("this context belongs to no running task".into()));
        }
        decode(self.attempt.read_value(remote.0.id).await?, &self.attempt.shared)
    }
}
