//! The tasks that wait at their owner, arranged so that finding the next never scans them.
//!
//! A *line* holds the tasks that wait for one node, or for any that one route admits. A *pool*
//! holds the lines that wait for the same nodes. When a pool's first task finds no room, the whole
//! pool is blocked until something changes, however many lines and tasks it has.

use super::route::{Candidates, Route, RouteKey};
use crate::ids::{LinkId, TaskKey};
use crate::ordered::Ordered;
use slab::Slab;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Empty lines are kept, as a cache of candidates, until this many more exist than are in use.
const SPARE_LINES: usize = 64;

/// The order of placement: the least goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub priority: Reverse<i32>,
    pub depth: Reverse<u8>,
    pub task: TaskKey,
}

/// What a task needs of a node before it is sent there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// It takes no slot, and so waits for none.
    Nothing,
    Credit,
    FreeSlot,
    /// A free slot, and none of the owner's other tasks with this need.
    Apart,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LineKey {
    Route(RouteKey),
    /// With whether its tasks may be stolen.
    Node(LinkId, Need, bool),
}

pub(super) struct Line {
    pub key: LineKey,
    /// Keeps alive what the key points at. A line for one node has none.
    pub route: Option<Route>,
    pub candidates: Arc<Candidates>,
    tasks: Ordered<Rank, ()>,
    /// Its pool, and its entry there, which is no later than its first task.
    listed: Option<(usize, Rank)>,
}

impl Line {
    fn need(&self) -> Need {
        match self.key {
            LineKey::Route(route) => route.need,
            LineKey::Node(_, need, _) => need,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }
}

type PoolKey = (Arc<[LinkId]>, Need);

struct Pool {
    key: PoolKey,
    lines: BTreeSet<(Rank, usize)>,
    /// Its entry in `open`, which is no later than its first task.
    listed: Option<Rank>,
}

#[derive(Default)]
pub(super) struct Backlog {
    lines: Slab<Line>,
    by_key: BTreeMap<LineKey, usize>,
    lines_in_use: usize,
    pools: Slab<Pool>,
    by_nodes: BTreeMap<PoolKey, usize>,
    open: BTreeSet<(Rank, usize)>,
    blocked: BTreeSet<usize>,
    /// The lines that have tasks which may be stolen, with the node that they wait for.
    stealable: BTreeMap<usize, LinkId>,
}

impl Backlog {
    pub fn line(&self, line: usize) -> &Line {
        &self.lines[line]
    }

    pub fn lines(&self) -> Vec<usize> {
        self.lines.iter().map(|(line, _)| line).collect()
    }

    pub fn find(&self, key: &LineKey) -> Option<usize> {
        self.by_key.get(key).copied()
    }

    /// Adds an empty line. Indices of other empty lines do not outlive this call.
    pub fn add(&mut self, key: LineKey, route: Option<Route>, candidates: Candidates) -> usize {
        if self.lines.len() >= 2 * self.lines_in_use + SPARE_LINES {
            self.drop_empty_lines();
        }
        let candidates = Arc::new(candidates);
        let line = Line { key, route, candidates, tasks: Ordered::default(), listed: None };
        let line = self.lines.insert(line);
        self.by_key.insert(key, line);
        line
    }

    pub fn drop_empty_lines(&mut self) {
        self.lines.retain(|_, line| !line.is_empty() || self.by_key.remove(&line.key).is_none());
        crate::table::release(&mut self.lines);
    }

    pub fn set_candidates(&mut self, line: usize, candidates: Candidates) {
        self.unlist(line);
        self.lines[line].candidates = Arc::new(candidates);
        self.list(line);
    }

    pub fn push(&mut self, line: usize, rank: Rank) {
        let entry = &mut self.lines[line];
        entry.tasks.insert(rank, ());
        if entry.listed.is_none_or(|(_, listed)| rank < listed) {
            self.unlist(line);
            self.list(line);
        }
    }

    pub fn remove(&mut self, line: usize, rank: Rank) {
        let tasks = &mut self.lines[line].tasks;
        tasks.remove(&rank);
        if tasks.is_empty() {
            self.unlist(line);
        }
    }

    pub fn tasks_of(&self, line: usize) -> Vec<TaskKey> {
        self.lines[line].tasks.keys().map(|rank| rank.task).collect()
    }

    /// Enters a line that has tasks in its pool, and opens that.
    fn list(&mut self, line: usize) {
        let entry = &mut self.lines[line];
        let Some(&first) = entry.tasks.first() else { return };
        let key = (entry.candidates.links.clone(), entry.need());
        let pool = *self.by_nodes.entry(key).or_insert_with_key(|key| {
            self.pools.insert(Pool { key: key.clone(), lines: BTreeSet::new(), listed: None })
        });
        entry.listed = Some((pool, first));
        if let LineKey::Node(node, _, true) = entry.key {
            self.stealable.insert(line, node);
        }
        self.lines_in_use += 1;
        self.pools[pool].lines.insert((first, line));
        self.reopen(pool);
    }

    fn unlist(&mut self, line: usize) {
        let Some((pool, listed)) = self.lines[line].listed.take() else { return };
        self.lines_in_use -= 1;
        self.stealable.remove(&line);
        self.pools[pool].lines.remove(&(listed, line));
        if self.pools[pool].lines.is_empty() {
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
        let &(first, _) = self.pools[pool].lines.first().expect("a pool has lines");
        self.pools[pool].listed = Some(first);
        self.open.insert((first, pool));
    }

    /// Sets aside the pool of a line that has tasks.
    pub fn block(&mut self, line: usize) {
        let (pool, _) = self.lines[line].listed.expect("the line has tasks");
        self.close(pool);
        self.blocked.insert(pool);
    }

    pub fn unblock_all(&mut self) {
        while let Some(&pool) = self.blocked.first() {
            self.reopen(pool);
        }
    }

    /// The first task of the pools that are not blocked, with its line.
    ///
    /// Entries are corrected only here, and only when there is another to compare with.
    pub fn first(&mut self) -> Option<(TaskKey, usize)> {
        loop {
            let &(pool_entry, pool) = self.open.first()?;
            let lines = &mut self.pools[pool].lines;
            let &(line_entry, line) = lines.first().expect("a pool has lines");
            let &first = self.lines[line].tasks.first().expect("a listed line has tasks");
            let alone = lines.len() == 1 && self.open.len() == 1;
            if alone || (first == line_entry && first == pool_entry) {
                return Some((first.task, line));
            }
            lines.pop_first();
            lines.insert((first, line));
            self.lines[line].listed = Some((pool, first));
            self.reopen(pool);
        }
    }

    pub fn has_stealable(&self) -> bool {
        !self.stealable.is_empty()
    }

    /// The first tasks that wait for each node and may be stolen.
    pub fn stealable(&self, per_line: usize) -> impl Iterator<Item = (Rank, LinkId)> {
        self.stealable.iter().flat_map(move |(line, node)| {
            self.lines[*line].tasks.keys().take(per_line).map(|rank| (*rank, *node))
        })
    }

    pub fn waits_for(&self, node: LinkId) -> bool {
        self.by_nodes.keys().any(|(nodes, _)| nodes.binary_search(&node).is_ok())
    }

    /// Checks the arrangement, and returns the number of tasks.
    pub fn validate(&self) -> usize {
        assert_eq!(self.open.len() + self.blocked.len(), self.pools.len(), "open or blocked");
        let sizes = self.lines.iter().map(|(_, line)| {
            assert_eq!(line.listed.is_none(), line.is_empty(), "a line with tasks is in a pool");
            line.tasks.len()
        });
        sizes.sum()
    }
}
