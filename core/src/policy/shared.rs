//! A policy as the core holds and asks it, safe from its panics.

use super::{Contained, FailoverPolicy, MappingPolicy, guarded};
use crate::outcome::Cause;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// One instance of a policy, shared by all the tasks of the executors that it was set on.
pub struct SharedPolicy<P: ?Sized> {
    name: &'static str,
    policy: Arc<Mutex<Contained<P>>>,
}

impl SharedPolicy<dyn MappingPolicy> {
    /// Shares a mapping policy.
    pub fn mapping(policy: impl MappingPolicy) -> Self {
        Self::new(policy.name(), Box::new(policy))
    }
}

impl SharedPolicy<dyn FailoverPolicy> {
    /// Shares a failover policy.
    pub fn failover(policy: impl FailoverPolicy) -> Self {
        Self::new(policy.name(), Box::new(policy))
    }
}

impl<P: ?Sized> SharedPolicy<P> {
    fn new(name: &'static str, policy: Box<P>) -> Self {
        Self { name, policy: Arc::new(Mutex::new(Contained::new(policy))) }
    }

    /// The name that errors give the policy.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Puts a question to the policy.
    ///
    /// # Errors
    /// [`Cause::Policy`] if it panics.
    pub fn ask<T>(&self, question: impl FnOnce(&mut P) -> T) -> Result<T, Cause> {
        let mut policy = self.policy.lock().unwrap_or_else(PoisonError::into_inner);
        guarded(|| question(&mut policy)).map_err(|problem| self.blame(problem))
    }

    pub(crate) fn blame(&self, problem: String) -> Cause {
        Cause::Policy { policy: self.name.into(), problem }
    }

    /// Equal for clones, for as long as one of them lives.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.policy).addr()
    }
}

impl<P: ?Sized> Clone for SharedPolicy<P> {
    fn clone(&self) -> Self {
        Self { name: self.name, policy: self.policy.clone() }
    }
}

impl<P: ?Sized> fmt::Debug for SharedPolicy<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
