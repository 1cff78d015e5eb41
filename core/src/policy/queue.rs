//! Which waiting attempt gets a free slot.

use super::{BacklogOrder, Tenant};
use crate::ids::{AttemptId, NodeId, RunId};
use crate::keys::Keys;
use crate::rng::Rng;
use crate::time::Time;
use std::num::NonZeroU64;
use std::time::Duration;

/// Orders the attempts that wait on one node.
///
/// An attempt that was popped but could not start, because another overtook it or its owner fell
/// silent, is pushed again with the same [`arrival`](Waiting::arrival).
pub trait QueuePolicy: Send + 'static {
    /// The name that errors give this policy.
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// Adds an attempt.
    fn push(&mut self, attempt: Waiting);

    /// Removes the attempt that is to run next. Called only while some wait, and must return one.
    fn pop(&mut self, cx: &mut Turn<'_>) -> Option<Waiting>;

    /// Removes an attempt that was cancelled or handed back.
    fn remove(&mut self, attempt: &Waiting);

    /// Whether attempts may now be popped before there are slots for them. That spares very short
    /// tasks a wait between each other, and suits an order that does not change with time.
    fn can_look_ahead(&self) -> bool {
        false
    }

    /// Whether `newcomer` might go before `popped`, which has not yet started. If so, all such are
    /// pushed again. A policy that can look ahead is asked only about the last that it popped.
    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        let _ = (newcomer, popped);
        true
    }

    /// Whether a batch of small tasks, which finds no attempt waiting and overtakes none, may skip
    /// `push` and `pop`. That is several times as fast. It suits a policy that can look ahead, counts
    /// nothing, and starts tasks of one owner, type and priority in the order of their arrival.
    fn takes_batches(&self) -> bool {
        false
    }

    /// The order in which this node sends the tasks that it owns. It is asked once, as the node
    /// starts. Without one, the highest priority goes first, then the deepest, then the oldest.
    fn backlog_order(&self) -> Option<Box<dyn BacklogOrder>> {
        None
    }
}

/// An attempt that waits for a slot or, for a [`BacklogOrder`], a task that waits to be sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub(crate) run: RunId,
    pub(crate) attempt: AttemptId,
    pub(crate) name: &'static str,
    pub(crate) priority: i32,
    pub(crate) depth: u16,
    pub(crate) since: Time,
    pub(crate) deadline: Time,
    /// In nanoseconds.
    pub(crate) age: u64,
    pub(crate) key: Option<NonZeroU64>,
    pub(crate) tenant: Option<Tenant>,
}

impl Waiting {
    pub(crate) fn digest_of(keys: &Keys) -> Option<NonZeroU64> {
        (!keys.is_empty()).then(|| NonZeroU64::new(keys.digest()).unwrap_or(NonZeroU64::MIN))
    }

    /// Its place in the order in which attempts reached this node. No two share one.
    pub fn arrival(&self) -> u64 {
        self.run.serial
    }

    /// When it arrived.
    pub fn since(&self) -> Time {
        self.since
    }

    /// How old its task was when it arrived. An owner that has no [`BacklogOrder`] may say zero.
    pub fn age_on_arrival(&self) -> Duration {
        Duration::from_nanos(self.age)
    }

    /// When a timeout ends its task, by this node's clock: the task's own, or that of a parent or a
    /// job that it works for.
    pub fn deadline(&self) -> Option<Time> {
        (self.deadline != Time::NEVER).then_some(self.deadline)
    }

    /// A hash of its task's keys, if it has any. Tasks with the same keys have the same.
    pub fn key(&self) -> Option<u64> {
        self.key.map(u64::from)
    }

    /// Whom its task runs for, if that was given a tenant.
    pub fn tenant(&self) -> Option<Tenant> {
        self.tenant
    }

    /// Which attempt it is.
    pub fn attempt_id(&self) -> AttemptId {
        self.attempt
    }

    /// The node that submitted its task.
    pub fn owner(&self) -> NodeId {
        self.attempt.task.owner
    }

    /// The name of its task's type.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Its task's priority.
    pub fn priority(&self) -> i32 {
        self.priority
    }

    /// 0 for a task that no task submitted. A child's is greater than its parent's, and a fork's
    /// than its root's. Starting the deepest first lets waiting parents end before new ones begin.
    pub fn depth(&self) -> u16 {
        self.depth
    }
}

/// The question to [`QueuePolicy::pop`].
#[derive(Debug)]
pub struct Turn<'a> {
    pub(crate) now: Time,
    pub(crate) rng: &'a mut Rng,
}

impl Turn<'_> {
    /// The node's clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The only randomness that a policy may use.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }
}
