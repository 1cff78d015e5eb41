//! A policy as the core holds and asks it, safe from its panics.

use super::{Contained, FailoverPolicy, MappingPolicy, guarded};
use crate::outcome::Cause;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// One instance of a policy, shared by all the tasks of the executors that it was set on.
pub struct SharedPolicy<P: ?Sized> {
    name: &'static str,
    wants_feedback: bool,
    takes_batches: bool,
    policy: Arc<Mutex<Held<P>>>,
}

struct Held<P: ?Sized> {
    policy: Contained<P>,
    /// It has panicked in a call that no task's fate hangs on, and gets no more of those.
    is_ignored: bool,
}

impl SharedPolicy<dyn MappingPolicy> {
    /// Shares a mapping policy.
    pub fn mapping(policy: impl MappingPolicy) -> Self {
        let takes_batches = policy.takes_batches();
        Self {
            takes_batches,
            ..Self::new(policy.name(), policy.wants_feedback(), Box::new(policy))
        }
    }

    #[inline]
    pub(crate) fn takes_batches(&self) -> bool {
        self.takes_batches
    }
}

impl SharedPolicy<dyn FailoverPolicy> {
    /// Shares a failover policy.
    pub fn failover(policy: impl FailoverPolicy) -> Self {
        Self::new(policy.name(), policy.wants_feedback(), Box::new(policy))
    }
}

impl<P: ?Sized> SharedPolicy<P> {
    fn new(name: &'static str, wants_feedback: bool, policy: Box<P>) -> Self {
        let held = Held { policy: Contained::new(policy), is_ignored: false };
        Self { name, wants_feedback, takes_batches: false, policy: Arc::new(Mutex::new(held)) }
    }

    #[inline]
    pub(crate) fn wants_feedback(&self) -> bool {
        self.wants_feedback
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
        let mut held = self.policy.lock().unwrap_or_else(PoisonError::into_inner);
        guarded(|| question(&mut held.policy)).map_err(|problem| self.blame(problem))
    }

    /// Makes a call that a task can do without. A panic in it must not cost a result that has
    /// been computed, so it is reported, and ends such calls.
    pub(crate) fn tell<T>(
        &self,
        report: impl FnOnce(Cause),
        call: impl FnOnce(&mut P) -> T,
    ) -> Option<T> {
        let mut held = self.policy.lock().unwrap_or_else(PoisonError::into_inner);
        if held.is_ignored {
            return None;
        }
        let answer = guarded(|| call(&mut held.policy));
        held.is_ignored = answer.is_err();
        answer.map_err(|problem| report(self.blame(problem))).ok()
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
        Self { policy: self.policy.clone(), ..*self }
    }
}

impl<P: ?Sized> fmt::Debug for SharedPolicy<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
