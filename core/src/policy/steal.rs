//! Whom an idle node asks for work, and how much a busy one gives.

use crate::member::Member;
use crate::rng::Rng;
use crate::time::Time;

/// Moves waiting work to idle nodes. Whatever it says, filters and vetoes hold.
///
/// One that panics or names a stranger is logged, and from then on its node neither asks nor gives.
pub trait StealPolicy: Send + 'static {
    /// The name that logs give this policy.
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// This node has a free slot: whom to ask, if anyone. It asks one node at a time.
    fn choose(&mut self, cx: &mut Victims<'_>) -> Option<Member>;

    /// An idle node asks for some of the tasks that this node owns, or of the forks that it has:
    /// how many to give. No more are given than the thief has room for.
    fn give(&mut self, cx: &mut Theft<'_>) -> usize;
}

/// The question to [`StealPolicy::choose`].
#[derive(Debug)]
pub struct Victims<'a> {
    pub(crate) thief: &'a Member,
    pub(crate) candidates: &'a [Member],
    pub(crate) now: Time,
    pub(crate) rng: &'a mut Rng,
}

/// The question to [`StealPolicy::give`].
#[derive(Debug)]
pub struct Theft<'a> {
    pub(crate) thief: &'a Member,
    pub(crate) victim: &'a Member,
    pub(crate) waiting: usize,
    pub(crate) now: Time,
    pub(crate) rng: &'a mut Rng,
}

impl<'a> Victims<'a> {
    /// This node.
    pub fn thief(&self) -> &'a Member {
        self.thief
    }

    /// The nodes that have said they have work for this one. Never empty.
    pub fn candidates(&self) -> &'a [Member] {
        self.candidates
    }

    /// This node's clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The only randomness that a policy may use.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }
}

impl<'a> Theft<'a> {
    /// The node that asks, which may be this one.
    pub fn thief(&self) -> &'a Member {
        self.thief
    }

    /// This node.
    pub fn victim(&self) -> &'a Member {
        self.victim
    }

    /// How many tasks or forks wait that the thief may have. Never zero; a long queue is counted
    /// only in part.
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    /// This node's clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The only randomness that a policy may use.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }
}
