//! References to kept values, and how they are found wherever in a task they are.
//!
//! Serde visits every field, so a reference notes itself as it is encoded. A thread says what that is
//! for. Anywhere else it refuses, since nothing there would keep its value alive.

use super::mailbox::Origin;
use super::shared::{Command, Shared};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error};
use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};
use tasklane_core::Cause;
use tasklane_core::internals::{Edges, ValueId};

const REFUSAL: &str = "a `Remote` can be a field only of a task, a fork or a job, and not of a durable \
    task, a result, a checkpoint, a key or a split: its value ends with its owner";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    None,
    /// Whoever decodes it works for an attempt that keeps the value alive.
    Lend,
    /// A hash that is the same when a retried parent keeps the value anew.
    Digest,
    Submit,
    /// A submission, in which some have been found.
    Found,
}

thread_local! {
    static PURPOSE: Cell<Purpose> = const { Cell::new(Purpose::None) };
    static FOUND: RefCell<Vec<Reference>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a value alive.
pub(crate) struct Handle {
    pub shared: Weak<Shared>,
    pub serial: u64,
    /// Why its task never reached the core.
    pub refusal: Option<Cause>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade().filter(|_| self.refusal.is_none()) {
            shared.command(Command::ForgetValue(self.serial));
        }
    }
}

#[derive(Clone)]
pub(crate) struct Reference {
    pub id: ValueId,
    /// Stands for it in the ids of children.
    pub name: u64,
    /// One that was decoded has none.
    pub handle: Option<Arc<Handle>>,
}

impl Reference {
    /// # Errors
    /// If its task was refused.
    pub fn check(&self) -> Result<(), Cause> {
        self.handle.as_ref().and_then(|handle| handle.refusal.clone()).map_or(Ok(()), Err)
    }

    pub fn refusal_elsewhere(&self) -> Cause {
        Cause::Invalid(format!(
            "its `Remote` belongs to the node {}, and lasts only as long as that; this is another \
             node, or a restart of it",
            self.id.owner
        ))
    }
}

impl Serialize for Reference {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match PURPOSE.get() {
            Purpose::None => return Err(S::Error::custom(REFUSAL)),
            Purpose::Digest => return self.name.serialize(to),
            Purpose::Lend => {}
            purpose @ (Purpose::Submit | Purpose::Found) => FOUND.with_borrow_mut(|found| {
                // An encoding that panicked may have left some.
                found.truncate(if purpose == Purpose::Submit { 0 } else { found.len() });
                found.push(self.clone());
                PURPOSE.set(Purpose::Found);
            }),
        }
        (self.id, self.name).serialize(to)
    }
}

impl<'de> Deserialize<'de> for Reference {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(from).map(|(id, name)| Self { id, name, handle: None })
    }
}

struct Restore(Purpose);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        PURPOSE.set(self.0);
    }
}

#[inline(always)]
fn with<T>(purpose: Purpose, code: impl FnOnce() -> T) -> (T, Purpose) {
    let _restore = Restore(PURPOSE.replace(purpose));
    (code(), PURPOSE.get())
}

/// Runs code that encodes or decodes for an attempt, and so may pass on that attempt's inputs.
#[inline]
pub(crate) fn lending<T>(code: impl FnOnce() -> T) -> T {
    with(Purpose::Lend, code).0
}

pub(crate) fn digesting<T>(code: impl FnOnce() -> T) -> T {
    with(Purpose::Digest, code).0
}

/// A submission's place in a graph, with what keeps its inputs alive until the core has it.
#[derive(Default)]
pub(crate) struct Links {
    pub edges: Edges,
    handles: Vec<Arc<Handle>>,
}

impl Origin {
    /// Runs code that encodes a task to be submitted, and finds its inputs.
    ///
    /// # Errors
    /// If the code fails, or an input cannot be one.
    #[inline(always)]
    pub fn linking<T, E: Into<Cause>>(
        &self,
        encode: impl FnOnce() -> Result<T, E>,
    ) -> Result<(T, Option<Box<Links>>), Cause> {
        let (encoded, purpose) = with(Purpose::Submit, encode);
        if purpose != Purpose::Found {
            return encoded.map(|encoded| (encoded, None)).map_err(Into::into);
        }
        let links = self.link(FOUND.take());
        Ok((encoded.map_err(Into::into)?, Some(links?)))
    }

    #[inline(never)]
    fn link(&self, found: Vec<Reference>) -> Result<Box<Links>, Cause> {
        let mut links = Box::<Links>::default();
        for reference in found {
            reference.check()?;
            match self {
                _ if reference.id.owner == self.shared().me.id() => {
                    links.edges.inputs.push(reference.id.serial);
                    links.handles.extend(reference.handle);
                }
                Self::Within(parent) => {
                    let hint = parent.attempt.location_of(reference.id);
                    links.edges.borrowed.extend(hint.map(|hint| (reference.id, hint)));
                }
                Self::Outside(_) => return Err(reference.refusal_elsewhere()),
            }
        }
        Ok(links)
    }
}
