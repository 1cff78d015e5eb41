//! The tasks that wait at their owner, arranged so that finding the next never scans them.
//!
//! A scheduling *class* holds the tasks that wait for one node, or for any that one route admits. A *pool*
//! holds the classes that wait for the same room on the same nodes. When a pool's first task finds no room, the whole
//! pool is blocked until something changes, however many classes and tasks it has.

use super::claim::Claim;
use super::route::{Candidates, Route, RouteKey};
use super::steals::Mobility;
use crate::census::census;
use crate::ids::{LinkId, TaskKey};
use crate::ordered::Ordered;
use slab::Slab;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Empty classes are kept, as a cache of candidates, until this many more exist than are in use.
const SPARE_CLASSES: usize = 64;

/// The order of placement: the least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// What the task's priority counts as in its position.
    pub priority: Reverse<i32>,
    pub depth: Reverse<u16>,
    pub position: i64,
    pub task: TaskKey,
}

impl Rank {
    pub const FIRST: Self = Self {
        priority: Reverse(i32::MAX),
        depth: Reverse(u16::MAX),
        position: i64::MIN,
        task: TaskKey::FIRST,
    };
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ClassKey {
    Route(RouteKey),
    Node(LinkId, Claim, Mobility),
}

pub(super) struct Class {
    pub key: ClassKey,
    /// Keeps alive what the key points at. A class for one node has none.
    pub route: Option<Route>,
    pub candidates: Arc<Candidates>,
    tasks: Ordered<Rank, ()>,
    /// Its pool, and its entry there, which is no later than its first task.
    listed: Option<(usize, Rank)>,
}

impl Class {
    fn claim(&self) -> Claim {
        match self.key {
            ClassKey::Route(route) => route.claim,
            ClassKey::Node(_, claim, _) => claim,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }
}

type PoolKey = (Arc<[LinkId]>, Claim);

struct Pool {
    key: PoolKey,
    classes: BTreeSet<(Rank, usize)>,
    /// Its entry in `open`, which is no later than its first task.
    listed: Option<Rank>,
}

#[derive(Default)]
pub(super) struct Backlog {
    classes: Slab<Class>,
    by_key: BTreeMap<ClassKey, usize>,
    classes_in_use: usize,
    pools: Slab<Pool>,
    by_nodes: BTreeMap<PoolKey, usize>,
    open: BTreeSet<(Rank, usize)>,
    blocked: BTreeSet<usize>,
    /// The classes that have tasks which may go to another node, with the one that they wait for; and
    /// those of them whose tasks may be stolen.
    movable: BTreeMap<usize, LinkId>,
    stealable: BTreeMap<usize, LinkId>,
}

census!(Backlog {
    empty: classes_in_use pools by_nodes open blocked movable stealable;
    lasting: classes by_key;
});

impl Backlog {
    pub fn class(&self, class: usize) -> &Class {
        &self.classes[class]
    }

    pub fn classes(&self) -> Vec<usize> {
        self.classes.iter().map(|(class, _)| class).collect()
    }

    pub fn find(&self, key: &ClassKey) -> Option<usize> {
        self.by_key.get(key).copied()
    }

    /// Adds an empty class. Indices of other empty classes do not outlive this call.
    pub fn add(&mut self, key: ClassKey, route: Option<Route>, candidates: Candidates) -> usize {
        if self.classes.len() >= 2 * self.classes_in_use + SPARE_CLASSES {
            self.drop_empty_classes();
        }
        let candidates = Arc::new(candidates);
        let class = Class { key, route, candidates, tasks: Ordered::default(), listed: None };
        let class = self.classes.insert(class);
        self.by_key.insert(key, class);
        class
    }

    pub fn drop_empty_classes(&mut self) {
        for (_, class) in self
            .by_key
            .extract_if(.., |_, class| self.classes[*class].is_empty())
            .collect::<Vec<_>>()
        {
            self.classes.remove(class);
        }
        crate::table::release(&mut self.classes);
    }

    pub fn set_candidates(&mut self, class: usize, candidates: Candidates) {
        self.unlist(class);
        self.classes[class].candidates = Arc::new(candidates);
        self.list(class);
    }

    pub fn push(&mut self, class: usize, rank: Rank) {
        let entry = &mut self.classes[class];
        entry.tasks.insert(rank, ());
        if entry.listed.is_none_or(|(_, listed)| rank < listed) {
            self.unlist(class);
            self.list(class);
        }
    }

    pub fn remove(&mut self, class: usize, rank: Rank) {
        let tasks = &mut self.classes[class].tasks;
        tasks.remove(&rank);
        if tasks.is_empty() {
            self.unlist(class);
        }
    }

    pub fn tasks_of(&self, class: usize) -> Vec<TaskKey> {
        self.classes[class].tasks.keys().map(|rank| rank.task).collect()
    }

    /// Enters a class that has tasks in its pool, and opens that.
    fn list(&mut self, class: usize) {
        let entry = &mut self.classes[class];
        let Some(&first) = entry.tasks.first() else { return };
        let key = (entry.candidates.links.clone(), entry.claim());
        let pool = *self.by_nodes.entry(key).or_insert_with_key(|key| {
            self.pools.insert(Pool { key: key.clone(), classes: BTreeSet::new(), listed: None })
        });
        entry.listed = Some((pool, first));
        if let ClassKey::Node(node, _, mobility) = entry.key {
            self.movable.extend((mobility > Mobility::Fixed).then_some((class, node)));
            self.stealable.extend((mobility == Mobility::Stealable).then_some((class, node)));
        }
        self.classes_in_use += 1;
        self.pools[pool].classes.insert((first, class));
        self.reopen(pool);
    }

    fn unlist(&mut self, class: usize) {
        let Some((pool, listed)) = self.classes[class].listed.take() else { return };
        self.classes_in_use -= 1;
        self.movable.remove(&class);
        self.stealable.remove(&class);
        self.pools[pool].classes.remove(&(listed, class));
        if self.pools[pool].classes.is_empty() {
            self.close(pool);
            self.by_nodes.remove(&self.pools.remove(pool).key);
        }
    }

    fn close(&mut self, pool: usize) {
        match self.pools[pool].listed.take() {
            Some(listed) => self.open.remove(&(listed, pool)),
            None => self.blocked.remove(&pool),
        };
    }

    fn reopen(&mut self, pool: usize) {
        self.close(pool);
        let &(first, _) = self.pools[pool].classes.first().expect("a pool has classes");
        self.pools[pool].listed = Some(first);
        self.open.insert((first, pool));
    }

    /// Sets aside the pool of a class that has tasks.
    pub fn block(&mut self, class: usize) {
        let (pool, _) = self.classes[class].listed.expect("the class has tasks");
        self.close(pool);
        self.blocked.insert(pool);
    }

    pub fn unblock_all(&mut self) {
        while let Some(&pool) = self.blocked.first() {
            self.reopen(pool);
        }
    }

    /// The first task of the pools that are not blocked, with its class.
    ///
    /// Entries are corrected only here, and only when there is another to compare with.
    pub fn first(&mut self) -> Option<(TaskKey, usize)> {
        loop {
            let &(pool_entry, pool) = self.open.first()?;
            let classes = &mut self.pools[pool].classes;
            let &(class_entry, class) = classes.first().expect("a pool has classes");
            let &first = self.classes[class].tasks.first().expect("a listed class has tasks");
            let alone = classes.len() == 1 && self.open.len() == 1;
            if alone || (first == class_entry && first == pool_entry) {
                return Some((first.task, class));
            }
            classes.pop_first();
            classes.insert((first, class));
            self.classes[class].listed = Some((pool, first));
            self.reopen(pool);
        }
    }

    pub fn has_stealable(&self) -> bool {
        !self.stealable.is_empty()
    }

    fn firsts<'a>(
        &'a self,
        classes: &'a BTreeMap<usize, LinkId>,
        per_class: usize,
    ) -> impl Iterator<Item = (Rank, LinkId)> {
        classes.iter().flat_map(move |(class, node)| {
            self.classes[*class].tasks.keys().take(per_class).map(|rank| (*rank, *node))
        })
    }

    /// The first tasks that wait for each node and may be stolen.
    pub fn stealable(&self, per_class: usize) -> impl Iterator<Item = (Rank, LinkId)> {
        self.firsts(&self.stealable, per_class)
    }

    /// The first tasks that wait for each node and may go to another.
    pub fn movable(&self, per_class: usize) -> impl Iterator<Item = (Rank, LinkId)> {
        self.firsts(&self.movable, per_class)
    }

    pub fn waits_for(&self, node: LinkId) -> bool {
        self.by_nodes.keys().any(|(nodes, _)| nodes.binary_search(&node).is_ok())
    }

    /// Checks the arrangement, and returns the number of tasks.
    #[inline]
    pub fn validate(&self) -> usize {
        assert_eq!(self.open.len() + self.blocked.len(), self.pools.len(), "open or blocked");
        let sizes = self.classes.iter().map(|(_, class)| {
            assert_eq!(class.listed.is_none(), class.is_empty(), "a class with tasks is in a pool");
            class.tasks.len()
        });
        sizes.sum()
    }
}

#[cfg(test)]
mod tests {
    use super::super::claim::{Family, Need};
    use super::*;

    fn rank(priority: i32, serial: u64) -> Rank {
        let task = TaskKey::new(0, serial);
        Rank { priority: Reverse(priority), depth: Reverse(0), position: 0, task }
    }

    /// Two classes in one pool, and a third in another.
    fn classes(backlog: &mut Backlog) -> [usize; 3] {
        [(0, Mobility::Fixed), (0, Mobility::Stealable), (1, Mobility::Fixed)].map(
            |(kind, mobility)| {
                let family = Family { kind, depth: 0 };
                let claim = Claim { need: Need::Credit, family, needs: 0, is_awaited: false };
                backlog.add(
                    ClassKey::Node(LinkId::LOCAL, claim, mobility),
                    None,
                    Candidates::default(),
                )
            },
        )
    }

    #[test]
    fn tasks_come_by_rank_across_classes_and_pools() {
        let mut backlog = Backlog::default();
        let classes = classes(&mut backlog);
        let ranks: Vec<_> = (0..9).map(|serial| rank(serial as i32 / 4, serial)).collect();
        ranks.iter().zip(classes.iter().cycle()).for_each(|(it, class)| backlog.push(*class, *it));
        let order = std::iter::from_fn(|| {
            let (task, class) = backlog.first()?;
            backlog.remove(class, ranks[task.serial as usize]);
            Some(task.serial)
        });
        assert!(order.eq([8, 4, 5, 6, 7, 0, 1, 2, 3]));
    }

    #[test]
    fn blocking_a_class_sets_its_whole_pool_aside() {
        let mut backlog = Backlog::default();
        let classes = classes(&mut backlog);
        (0..).zip(classes).for_each(|(serial, class)| backlog.push(class, rank(0, serial)));
        backlog.block(classes[0]);
        assert_eq!(backlog.first().map(|(_, class)| class), Some(classes[2]));
        backlog.unblock_all();
        assert_eq!(
            (backlog.first().map(|(_, class)| class), backlog.validate()),
            (Some(classes[0]), 3)
        );
    }
}
