//! Which of the waiting children of a cluster can never start, and which must fail for the rest to.

use crate::ids::{NodeId, TaskId};
use crate::member::Member;
use crate::terms::{Holding, Needs, PoolId};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A child that has not started.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wait {
    pub task: TaskId,
    pub nesting: u8,
    pub holdings: Vec<Holding>,
    /// The limits and rates that it has no permit of, each with its size.
    pub limits: Vec<(PoolId, u32)>,
    /// What it needs on any one of these nodes.
    pub needs: Needs,
    pub nodes: Vec<Host>,
}

/// A node, with how much it has of each resource that a wait needs. Whoever hears of the wait may
/// not have that node in view, and must come to the same verdict.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Host {
    pub id: NodeId,
    has: Vec<u32>,
}

impl Host {
    pub fn new(member: &Member, needs: &Needs) -> Self {
        Self { id: member.id(), has: needs.keys().map(|name| member.resource(name)).collect() }
    }
}

impl Wait {
    fn sizes(&self) -> impl Iterator<Item = (PoolId, u32, TaskId)> {
        self.limits.iter().map(|(pool, size)| (*pool, *size, self.task))
    }
}

/// The waits that are left, and what they keep taken.
pub(super) struct Tangle<'a> {
    waits: BTreeMap<TaskId, &'a Wait>,
    /// With the waits that each holding lasts for.
    holdings: BTreeMap<Holding, BTreeSet<TaskId>>,
    taken: BTreeMap<PoolId, u64>,
    /// The waits that want each pool.
    wanting: BTreeMap<PoolId, Vec<TaskId>>,
    /// The sizes that the waits state for each limit.
    sizes: BTreeSet<(PoolId, u32, TaskId)>,
}

impl<'a> Tangle<'a> {
    pub fn of(waits: impl Iterator<Item = &'a Wait>) -> Self {
        let waits: BTreeMap<_, _> = waits.map(|wait| (wait.task, wait)).collect();
        let (mut holdings, mut taken, mut wanting) =
            (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for wait in waits.values() {
            wait.holdings
                .iter()
                .for_each(|it| _ = holdings.entry(*it).or_default().insert(wait.task));
            pools_of(wait).for_each(|pool| wanting.entry(pool).or_default().push(wait.task));
        }
        holdings.keys().for_each(|it| *taken.entry(it.pool).or_default() += u64::from(it.amount));
        let sizes = waits.values().flat_map(|wait| wait.sizes()).collect();
        Self { waits, holdings, taken, wanting, sizes }
    }

    /// The smallest size that is stated for a limit, and by whom. That wait may hold up all others.
    fn strictest(&self, pool: PoolId) -> (u32, TaskId) {
        let first = self.sizes.range((pool, 0, TaskId::new(NodeId(0), 0))..).next();
        first.map(|it| (it.1, it.2)).expect("a wait wants it")
    }

    fn is_short(&self, pool: PoolId, need: u32, size: u32) -> bool {
        self.taken
            .get(&pool)
            .is_some_and(|taken| *taken > 0 && taken + u64::from(need) > size.into())
    }

    /// A resource that a node will not have enough of.
    pub fn shortage_on(&self, node: &Host, needs: &'a Needs) -> Option<&'a str> {
        let is_short = |((name, need), has): &((&String, &u32), &u32)| {
            self.is_short(PoolId::of_resource(node.id, name), **need, **has)
        };
        needs.iter().zip(&node.has).find(is_short).map(|((name, _), _)| name.as_str())
    }

    /// A pool for want of which a wait cannot end, and its name if it is a resource.
    fn shortage(&self, wait: &'a Wait) -> Option<(PoolId, Option<&'a str>)> {
        let mut pools = wait.limits.iter().map(|it| it.0);
        if let Some(pool) = pools.find(|pool| self.is_short(*pool, 1, self.strictest(*pool).0)) {
            return Some((pool, None));
        }
        let mut short = wait.nodes.iter().map(|node| {
            let name = self.shortage_on(node, &wait.needs)?;
            Some((PoolId::of_resource(node.id, name), Some(name)))
        });
        let first = short.next()??;
        short.all(|it| it.is_some()).then_some(first)
    }

    /// Takes a wait out, and returns those that may end because of that.
    fn remove(&mut self, task: TaskId) -> Vec<TaskId> {
        let mut relieved = Vec::new();
        let Some(wait) = self.waits.remove(&task) else { return relieved };
        for stated @ (pool, size, _) in wait.sizes() {
            self.sizes.remove(&stated);
            let next = self.sizes.range((pool, 0, TaskId::new(NodeId(0), 0))..).next();
            if next.is_some_and(|it| it.0 == pool && it.1 > size) {
                relieved.extend(&self.wanting[&pool]);
            }
        }
        for holding in &wait.holdings {
            let Some(waits) = self.holdings.get_mut(holding) else { continue };
            if waits.remove(&task) && waits.is_empty() {
                self.holdings.remove(holding);
                *self.taken.get_mut(&holding.pool).expect("it was added") -=
                    u64::from(holding.amount);
                relieved.extend(self.wanting.get(&holding.pool).into_iter().flatten());
            }
        }
        relieved
    }

    /// Takes out each of these that can end, and all that can then.
    fn reduce(&mut self, tasks: impl IntoIterator<Item = TaskId>) {
        let mut open = BTreeSet::from_iter(tasks);
        while let Some(task) = open.pop_first() {
            if self.waits.get(&task).is_some_and(|wait| self.shortage(wait).is_none()) {
                open.extend(self.remove(task));
            }
        }
    }

    /// The waits that must fail for all others to end, each with what it is short of.
    pub fn victims(mut self) -> BTreeMap<TaskId, (PoolId, Option<&'a str>)> {
        let mut victims = BTreeMap::new();
        self.reduce(self.waits.keys().copied().collect::<Vec<_>>());
        let mut pinners = BTreeMap::<_, Vec<_>>::new();
        self.holdings
            .iter()
            .for_each(|(it, waits)| pinners.entry(it.pool).or_default().extend(waits));
        while let Some(&first) = self.waits.keys().next() {
            let (mut path, mut next) = (Vec::new(), first);
            while !path.iter().any(|(task, _)| *task == next) {
                let shortage = self.shortage(self.waits[&next]).expect("it cannot end");
                path.push((next, shortage));
                let pinners = pinners.get_mut(&shortage.0).expect("something keeps it taken");
                pinners.retain(|task| self.waits.contains_key(task));
                next = pinners[0];
            }
            let cycle = path.into_iter().skip_while(|(task, _)| *task != next);
            let youngest = cycle.max_by_key(|(task, _)| task.serial);
            let (mut victim, shortage) = youngest.expect("a cycle has a task");
            let stated = self.waits[&victim].limits.iter().find(|it| it.0 == shortage.0);
            if stated.is_some_and(|(pool, size)| !self.is_short(*pool, 1, *size)) {
                victim = self.strictest(shortage.0).1;
            }
            victims.insert(victim, shortage);
            let relieved = self.remove(victim);
            self.reduce(relieved);
        }
        victims
    }
}

fn pools_of(wait: &Wait) -> impl Iterator<Item = PoolId> {
    let on =
        |node: &Host| wait.needs.keys().map(|name| PoolId::of_resource(node.id, name)).collect();
    wait.limits.iter().map(|(pool, _)| *pool).chain(wait.nodes.iter().flat_map::<Vec<_>, _>(on))
}
