//! The settings of an executor that say what its tasks need beside a slot.

use super::executor::Executor;
use crate::codec::stored::key_text;
use serde::Serialize;
use std::time::Duration;
use tasklane_core::Cause;
use tasklane_core::internals::SLOTLESS;

impl Executor {
    /// Gives each attempt this many units of a [resource](crate::NodeBuilder::resource) of its node, from
    /// its start to its end. It replaces any earlier amount of that resource.
    ///
    /// A task that no node has enough for fails as [`Cause::NoEligibleNode`].
    pub fn needs(&self, resource: impl Into<String>, amount: u32) -> Self {
        self.with(|options| options.terms_mut().need(resource.into(), amount))
    }

    /// Starts tasks though no slot is free, up to the node's
    /// [`max_slotless`](crate::NodeBuilder::max_slotless). It is for quick ones, such as a status call.
    /// The maps and reduces of a job take slots even so.
    pub fn slotless(&self) -> Self {
        self.needs(SLOTLESS, 1)
    }

    /// Starts an attempt only while fewer than `size` with this key run, on all nodes and for all owners.
    /// Each further key adds a limit.
    ///
    /// A key is its text: a string as it is, and anything else as JSON, in up to 255 bytes.
    pub fn limit<K: Serialize + ?Sized>(&self, key: &K, size: u32) -> Self {
        match key_text(key) {
            Ok(key) => self.with(|options| options.terms_mut().cap(key, size, None)),
            Err(problem) => self.refusing(Cause::Invalid(problem)),
        }
    }

    /// Starts at most `count` attempts under this name within any `period`, on all nodes and for all
    /// owners. Each further name adds a rate, so a rate for each second and one for each minute need two names.
    pub fn rate(&self, name: impl Into<String>, count: u32, period: Duration) -> Self {
        let (name, mut earlier) = (name.into(), self.submitter.options.terms().caps().iter());
        if earlier.any(|it| it.key == name && it.period.is_some_and(|other| other != period)) {
            let problem = format!("the rate {name:?} has two periods; give each a name of its own");
            return self.refusing(Cause::Invalid(problem));
        }
        self.with(|options| options.terms_mut().cap(name, count, Some(period)))
    }

    /// Starts each task no sooner than this long after its submission. Its
    /// [`timeout`](Self::timeout) counts from the submission even so.
    pub fn after(&self, delay: Duration) -> Self {
        self.with(|options| options.terms_mut().delay = delay)
    }

    /// How long a task waits while no node can take it, as when its only node restarts. The default is
    /// the node's [`placement_timeout`](crate::NodeBuilder::placement_timeout).
    pub fn placement_timeout(&self, timeout: Duration) -> Self {
        self.with(|options| options.terms_mut().placement_timeout = Some(timeout))
    }
}
