//! The traits through which users change what the core decides.
//!
//! Policies are synchronous and deterministic: time and randomness are passed in. They run on the
//! driver's thread, so they must be quick. They choose, and the core checks the choice. One that
//! panics or chooses what it was not offered fails the task concerned with
//! [`Cause::Policy`](crate::outcome::Cause::Policy), and the node lives on.

mod boxed;
mod failover;
mod feedback;
pub(crate) mod fixture;
pub(crate) mod guard;
pub(crate) mod mapping;
mod order;
mod queue;
pub(crate) mod shared;
mod steal;

pub use crate::ordered::Ordered;
pub use crate::tenant::Tenant;
pub use failover::{FailoverPolicy, Failure, Verdict};
pub use feedback::{AttemptOutcome, AttemptView};
pub(crate) use guard::{Contained, guarded};
pub(crate) use mapping::{Choice, Loads, Wait, homes};
pub use mapping::{KeyMapping, Load, MappingPolicy, Placement, Reason, Selection};
pub use order::{BacklogOrder, Position};
pub use queue::{QueuePolicy, Turn, Waiting};
pub(crate) use shared::SharedPolicy;
pub use steal::{StealPolicy, Theft, Victims};

use crate::ids::TaskId;
use crate::keys::Keys;
use crate::payload::Payload;
use crate::task::{Kind, Options};
use crate::time::Time;

/// The task that a policy is asked about.
#[derive(Clone, Copy, Debug)]
pub struct TaskView<'a> {
    pub(crate) id: TaskId,
    pub(crate) kind: &'static Kind,
    pub(crate) payload: &'a Payload,
    pub(crate) keys: &'a Keys,
    pub(crate) options: &'a Options,
    pub(crate) submitted: Time,
    pub(crate) deadline: Time,
}

impl<'a> TaskView<'a> {
    /// Its id.
    pub fn id(self) -> TaskId {
        self.id
    }

    /// Its type's name.
    pub fn name(self) -> &'static str {
        self.kind.name
    }

    /// Its type's version.
    pub fn version(self) -> u32 {
        self.kind.version
    }

    /// Its priority.
    pub fn priority(self) -> i32 {
        self.options.priority
    }

    /// Whom it runs for, if it was given a tenant.
    pub fn tenant(self) -> Option<Tenant> {
        self.options.tenant
    }

    /// When it was submitted, by its owner's clock.
    pub fn submitted(self) -> Time {
        self.submitted
    }

    /// When its timeout ends it, if it has one.
    pub fn deadline(self) -> Option<Time> {
        (self.deadline != Time::NEVER).then_some(self.deadline)
    }

    /// The encoded task.
    pub fn payload(self) -> &'a [u8] {
        self.payload
    }

    /// Its encoded keys.
    pub fn keys(self) -> &'a Keys {
        self.keys
    }

    /// How deeply its values may nest.
    pub fn max_value_depth(self) -> usize {
        self.options.max_value_depth
    }
}
