//! The submissions that were refused before they reached the core, until the driver has told it.

use tasklane_core::Cause;
use tasklane_core::internals::Kind;

/// One example and a count for each type and cause, so a flood takes no more room than one.
#[derive(Default)]
pub(crate) struct Refusals(Vec<(&'static Kind, Cause, u64)>);

impl Refusals {
    pub fn add(&mut self, kind: &'static Kind, cause: &Cause) {
        match self.0.iter_mut().find(|it| it.0.name == kind.name && it.1.name() == cause.name()) {
            Some((.., count)) => *count += 1,
            None => self.0.push((kind, cause.clone(), 1)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self) -> Vec<(&'static Kind, Cause, u64)> {
        std::mem::take(&mut self.0)
    }
}
