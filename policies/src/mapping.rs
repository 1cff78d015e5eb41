//! Where tasks run. All of these send a task with keys to where its keys live, and let a waiting
//! one be stolen.

use tasklane_core::policy::{KeyMapping, MappingPolicy, Placement, Reason, Selection};
use tasklane_core::{Member, Scope};

/// Up to this many candidates are all compared; of more, this many are drawn.
pub(crate) const COMPARED: usize = 8;

/// Whether the suggested node is the home of the task's keys, or an idle thief.
pub(crate) fn is_settled(cx: &Placement<'_>) -> bool {
    !cx.task().keys().is_empty() || cx.reason() == Reason::Steal
}

/// The least loaded of `nodes` that has room. The first of equals wins.
fn least_loaded<'a>(
    cx: &Placement<'_>,
    nodes: impl Iterator<Item = &'a Member>,
) -> Option<&'a Member> {
    let loads = nodes.map(|node| (node, cx.load(node))).filter(|(_, load)| load.has_room());
    loads.min_by(|(_, a), (_, b)| a.per_slot().total_cmp(&b.per_slot())).map(|(node, _)| node)
}

/// The node with the fewest attempts per slot. The default.
///
/// In a cluster of more than eight candidates it compares a random eight, which balances almost as
/// well and costs the same at any size.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeastLoaded;

impl MappingPolicy for LeastLoaded {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let (candidates, suggested) = (cx.candidates(), [cx.suggested()].into_iter());
        if candidates.len() == 1 || is_settled(cx) {
            Selection::accept()
        } else if candidates.len() <= COMPARED {
            least_loaded(cx, suggested.chain(candidates)).into()
        } else {
            let drawn: [_; COMPARED] = std::array::from_fn(|_| cx.rng().pick(candidates));
            least_loaded(cx, suggested.chain(drawn.into_iter().flatten())).into()
        }
    }

    fn wants_feedback(&self) -> bool {
        false
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

/// Each candidate in turn, by name, however busy it is.
#[derive(Clone, Debug, Default)]
pub struct RoundRobin {
    last: Option<Member>,
}

impl RoundRobin {
    /// Starts with the first candidate.
    pub fn new() -> Self {
        Self::default()
    }
}

impl MappingPolicy for RoundRobin {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let candidates = cx.candidates();
        if candidates.len() == 1 || is_settled(cx) {
            return Selection::accept();
        }
        let last = self.last.as_ref().map(|last| (last.name(), last.id()));
        let next = candidates.partition_point(|node| Some((node.name(), node.id())) <= last);
        Selection::on(self.last.insert(candidates[next % candidates.len()].clone()))
    }

    fn wants_feedback(&self) -> bool {
        false
    }
}

/// Any candidate, however busy it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Random;

impl MappingPolicy for Random {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let candidates = cx.candidates();
        if is_settled(cx) { Selection::accept() } else { cx.rng().pick(candidates).into() }
    }

    fn wants_feedback(&self) -> bool {
        false
    }
}

/// The nearest node that has a free slot: on the owner's machine, in its rack, at its site, or
/// anywhere. When none has, the nearest with room to queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct PreferNearby;

impl MappingPolicy for PreferNearby {
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        if is_settled(cx) {
            return Selection::accept();
        }
        let rings = [Scope::SameMachine, Scope::SameRack, Scope::SameSite, Scope::All];
        let best = rings.map(|ring| {
            least_loaded(cx, cx.candidates().iter().filter(|node| ring.contains(cx.owner(), node)))
        });
        let mut best = best.into_iter().flatten();
        best.clone().find(|node| cx.load(node).per_slot() <= 1.0).or(best.next()).into()
    }

    fn wants_feedback(&self) -> bool {
        false
    }
}

/// Only nodes that carry a label, the least loaded of them. No retry ever leaves them.
#[derive(Clone, Debug)]
pub struct Dedicated {
    key: String,
    value: String,
}

impl Dedicated {
    /// The nodes whose label `key` is `value`.
    pub fn to(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into() }
    }
}

impl MappingPolicy for Dedicated {
    fn allows(&self, member: &Member) -> bool {
        member.label(&self.key) == Some(&self.value)
    }

    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        LeastLoaded.select(cx)
    }

    fn wants_feedback(&self) -> bool {
        false
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

type Locator = Box<dyn FnMut(&[u8]) -> Vec<String> + Send>;

/// Runs a task where its keys live. A task without keys goes to the least loaded node.
#[derive(Default)]
pub struct Collocate {
    locator: Option<Locator>,
}

impl std::fmt::Debug for Collocate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Collocate").field("has_locator", &self.locator.is_some()).finish()
    }
}

impl Collocate {
    /// Keys live where a rendezvous hash of the nodes' names puts them, as they do by default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keys live where your own store has them. `locator` gives the names of the nodes that hold an
    /// encoded key, best first; `tasklane::policies::locator` makes one from a function of the
    /// typed key. The task runs on the first that is a candidate, and waits if none is.
    pub fn by(locator: impl FnMut(&[u8]) -> Vec<String> + Send + 'static) -> Self {
        Self { locator: Some(Box::new(locator)) }
    }
}

impl MappingPolicy for Collocate {
    fn map_keys(&mut self, cx: &mut KeyMapping<'_>) {
        let Some(locator) = &mut self.locator else { return cx.assign_by_hash() };
        for (index, key) in cx.keys().iter().enumerate() {
            if let Some(node) = locator(key).iter().find_map(|name| cx.named(name)) {
                cx.assign(index, node);
            }
        }
    }

    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        LeastLoaded.select(cx)
    }

    fn wants_feedback(&self) -> bool {
        false
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;
    use tasklane_core::internals::Fixture;

    fn first(fixture: &mut Fixture, policy: &mut impl MappingPolicy) -> usize {
        fixture.select(policy, Reason::First, 0).unwrap()
    }

    #[test]
    fn least_loaded_weighs_attempts_by_slots() {
        let mut fixture = Fixture::new(3, |place, node| node.slots = [1, 8, 2][place]);
        fixture.attempts = vec![0, 4, 1];
        assert_eq!(first(&mut fixture, &mut LeastLoaded), 1);
    }

    #[test]
    fn least_loaded_finds_the_idle_half_of_a_large_cluster() {
        let mut fixture = Fixture::new(100, |_, _| {});
        fixture.attempts[..50].fill(1);
        assert!((0..100).filter(|_| first(&mut fixture, &mut LeastLoaded) >= 50).count() > 95);
    }

    #[test]
    fn round_robin_and_random_ignore_loads() {
        let (mut fixture, mut policy) = (Fixture::new(3, |_, _| {}), RoundRobin::new());
        fixture.attempts[1] = 9;
        assert_eq!([(); 4].map(|()| first(&mut fixture, &mut policy)), [0, 1, 2, 0]);
        assert_eq!(
            (0..50).map(|_| first(&mut fixture, &mut Random)).collect::<BTreeSet<_>>().len(),
            3
        );
    }

    #[test]
    fn prefer_nearby_goes_further_only_for_a_free_slot() {
        let mut fixture = Fixture::new(3, |place, node| node.site = ["a", "b", "a"][place].into());
        for (attempts, chosen) in [([1, 0, 0], 2), ([1, 0, 1], 1), ([2, 1, 1], 2)] {
            fixture.attempts = attempts.into();
            assert_eq!(first(&mut fixture, &mut PreferNearby), chosen);
        }
    }

    #[test]
    fn dedicated_allows_only_its_label() {
        let fixture = Fixture::new(3, |place, node| {
            node.labels.extend(
                [None, Some("cpu"), Some("gpu")][place].map(|it| ("pool".into(), it.into())),
            )
        });
        let allowed = fixture.nodes.iter().map(|node| Dedicated::to("pool", "gpu").allows(node));
        assert!(allowed.eq([false, false, true]));
    }

    #[test]
    fn collocate_takes_the_first_holder_that_is_a_candidate() {
        let mut fixture = Fixture::new(3, |_, _| {});
        fixture.keys = [b"key"].into_iter().collect();
        let held_by = |names: &'static [&str]| {
            Collocate::by(|_| names.iter().map(|it| it.to_string()).collect())
        };
        assert_eq!(fixture.home(held_by(&["gone", "n2", "n1"])).unwrap().name(), "n2");
        assert_eq!(fixture.home(held_by(&["gone"])), None);
    }

    #[test]
    fn each_policy_leaves_a_task_with_its_thief_or_its_keys() {
        fn check(mut policy: impl MappingPolicy) {
            let mut fixture = Fixture::new(3, |_, _| {});
            fixture.attempts[2] = 1;
            assert_eq!(fixture.select(&mut policy, Reason::Steal, 2), Some(2));
            fixture.keys = [b"key"].into_iter().collect();
            assert!((0..9).all(|_| fixture.select(&mut policy, Reason::First, 2) == Some(2)));
        }
        check(LeastLoaded);
        check(RoundRobin::new());
        check(Random);
        check(PreferNearby);
        check(Dedicated::to("pool", "gpu"));
        check(Collocate::new());
    }
}
