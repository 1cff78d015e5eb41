//! Which nodes a task may run on.

use crate::ids::NodeId;
use crate::member::Member;
use crate::policy::Contained;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

/// A set of nodes, by where they stand relative to the task's owner.
///
/// The whole site/rack/machine path is compared, so racks of one name in two sites differ. Unset
/// parts equal each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Scope {
    /// Every node.
    #[default]
    All,
    /// The nodes on the owner's machine, the owner included.
    SameMachine,
    /// The nodes in the owner's rack.
    SameRack,
    /// The nodes at the owner's site.
    SameSite,
    /// The nodes on any other machine.
    DifferentMachine,
    /// The nodes in any other rack.
    DifferentRack,
    /// The nodes at any other site.
    DifferentSite,
}

impl Scope {
    /// Whether `node` is in this scope, seen from `owner`.
    pub fn contains(self, owner: &Member, node: &Member) -> bool {
        let site = owner.site() == node.site();
        let rack = site && owner.rack() == node.rack();
        let machine = rack && owner.machine() == node.machine();
        match self {
            Self::All => true,
            Self::SameMachine => machine,
            Self::SameRack => rack,
            Self::SameSite => site,
            Self::DifferentMachine => !machine,
            Self::DifferentRack => !rack,
            Self::DifferentSite => !site,
        }
    }

    /// The nodes in this scope for which `predicate` holds.
    ///
    /// It is asked on the owner, again at each placement, and must be quick.
    pub fn and(self, predicate: impl Fn(&Member) -> bool + Send + Sync + 'static) -> Filter {
        let test = Test::Predicate(Contained::new(Box::new(predicate)));
        Filter { scope: self, test: Some(Arc::new(test)) }
    }
}

/// A [`Scope`], a scope with a predicate, or a list of nodes.
#[derive(Clone, Default)]
pub struct Filter {
    scope: Scope,
    test: Option<Arc<Test>>,
}

enum Test {
    Predicate(Contained<dyn Fn(&Member) -> bool + Send + Sync>),
    Names(BTreeSet<String>),
    Members(BTreeSet<NodeId>),
    /// The nodes that have all of these.
    Labels(BTreeMap<String, String>),
    /// The node of this name, if another filter admits it.
    Only(String, Filter),
}

impl Filter {
    /// The nodes with these names, now and after a restart.
    pub fn names(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::listed(Test::Names(names.into_iter().map(Into::into).collect()))
    }

    /// Exactly these incarnations.
    pub fn members<'a>(members: impl IntoIterator<Item = &'a Member>) -> Self {
        Self::ids(members.into_iter().map(Member::id))
    }

    pub(crate) fn ids(ids: impl Iterator<Item = NodeId>) -> Self {
        Self::listed(Test::Members(ids.collect()))
    }

    pub(crate) fn labelled(labels: BTreeMap<String, String>) -> Self {
        if labels.is_empty() { Self::default() } else { Self::listed(Test::Labels(labels)) }
    }

    pub(crate) fn only(&self, name: &str) -> Self {
        Self::listed(Test::Only(name.into(), self.clone()))
    }

    fn listed(test: Test) -> Self {
        Self { scope: Scope::All, test: Some(Arc::new(test)) }
    }

    /// Whether a task of `owner` may run on `node`.
    pub fn admits(&self, owner: &Member, node: &Member) -> bool {
        self.scope.contains(owner, node)
            && match self.test.as_deref() {
                None => true,
                Some(Test::Predicate(predicate)) => predicate(node),
                Some(Test::Names(names)) => names.contains(node.name()),
                Some(Test::Members(ids)) => ids.contains(&node.id()),
                Some(Test::Labels(all)) => all.iter().all(|(key, it)| node.label(key) == Some(it)),
                Some(Test::Only(name, filter)) => node.name() == name && filter.admits(owner, node),
            }
    }

    /// Whether the answer may change while the view does not.
    pub(crate) fn is_volatile(&self) -> bool {
        match self.test.as_deref() {
            Some(Test::Only(_, filter)) => filter.is_volatile(),
            test => matches!(test, Some(Test::Predicate(_))),
        }
    }

    /// Equal for clones of one filter, for as long as one of them lives.
    pub(crate) fn identity(&self) -> (Scope, usize) {
        (self.scope, self.test.as_ref().map_or(0, |test| Arc::as_ptr(test).addr()))
    }
}

impl From<Scope> for Filter {
    fn from(scope: Scope) -> Self {
        Self { scope, test: None }
    }
}

impl From<&Member> for Filter {
    fn from(member: &Member) -> Self {
        Self::members([member])
    }
}

impl From<&[Member]> for Filter {
    fn from(members: &[Member]) -> Self {
        Self::members(members)
    }
}

impl From<Vec<Member>> for Filter {
    fn from(members: Vec<Member>) -> Self {
        Self::members(&members)
    }
}

impl<const N: usize> From<[&str; N]> for Filter {
    fn from(names: [&str; N]) -> Self {
        Self::names(names)
    }
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.test.as_deref() {
            None => self.scope.fmt(f),
            Some(Test::Predicate(_)) => write!(f, "{:?} and a predicate", self.scope),
            Some(Test::Names(names)) => names.fmt(f),
            Some(Test::Members(ids)) => ids.fmt(f),
            Some(Test::Labels(labels)) => labels.fmt(f),
            Some(Test::Only(name, filter)) => write!(f, "{name:?} within {filter:?}"),
        }
    }
}
