//! What the nodes of a turmoil run share with the engine that steps them.

use super::disk::Disk;
use crate::FaultPlan;
use crate::harness::{Clock, EPOCH, Harness, Observation};
use crate::script::Hooks;
use crate::service::Port;
use crate::watchdog::{Overdue, REAL_TIME};
use parking_lot::{Mutex, MutexGuard};
use slab::Slab;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};
use std::time::Duration;
use tasklane::Rng;
use tasklane_core::internals::Bug;

pub(crate) struct World {
    pub harness: Harness,
    pub rng: Rng,
    pub bug: Option<Bug>,
    /// How often each node has been started, and the starts that ended in a loss of power.
    pub boots: Vec<u32>,
    pub dark: BTreeSet<(usize, u32)>,
    /// How often the connections of each pair have been reset.
    resets: Vec<u32>,
    /// The readers of open streams, and whatever else waits for the conditions to change.
    pub readers: Slab<Option<Waker>>,
    pub sleepers: Vec<Waker>,
    /// Nodes that have set off a fault, and do nothing more until it has struck.
    pub frozen: Vec<usize>,
    pub blocking_takes: Option<Duration>,
    /// Where to tell each node's operator to drain it.
    pub operators: BTreeMap<usize, tokio::sync::mpsc::UnboundedSender<Duration>>,
    /// The process of each node's service, while it lives.
    pub ports: BTreeMap<usize, Arc<Port>>,
    wall_clocks: Vec<Clock>,
    overdue: Overdue,
    /// The latest spill file of each node.
    pub(super) disks: BTreeMap<usize, Weak<Disk>>,
}

impl World {
    pub fn new(mut harness: Harness, bug: Option<Bug>, overdue: Overdue) -> Self {
        harness.store.bug = bug;
        let (rng, boots) = (Rng::new(harness.plan.seed), vec![0; harness.conditions.power.len()]);
        let resets = vec![0; boots.len() * boots.len()];
        let (dark, readers, sleepers, frozen, blocking_takes, disks) = Default::default();
        Self {
            wall_clocks: vec![Clock::new(Duration::ZERO, EPOCH); boots.len()],
            ports: BTreeMap::new(),
            overdue,
            harness,
            rng,
            bug,
            boots,
            dark,
            resets,
            readers,
            sleepers,
            frozen,
            blocking_takes,
            disks,
            operators: BTreeMap::new(),
        }
    }

    pub fn resets(&mut self, a: usize, b: usize) -> &mut u32 {
        &mut self.resets[a.min(b) * self.boots.len() + a.max(b)]
    }

    /// What a node's wall clock shows, since the Unix epoch.
    pub fn wall_clock(&self, node: usize) -> Duration {
        self.harness.conditions.skewed(node, self.wall_clocks[node].read(self.harness.now()))
    }

    /// Ends the run if it has taken too much real time, while this node ran if that is known.
    pub fn stop_if_overdue(&mut self, node: Option<usize>) -> bool {
        if self.overdue.is_set() {
            let place = node.map(|node| format!(", and was stopped in code on n{node}"));
            let what = format!(
                "the run has used up its real time{}. Look for a loop that never sleeps, or raise \
                 `real_time_limit`",
                place.unwrap_or_default()
            );
            self.harness.violate(REAL_TIME, what, None);
        }
        self.overdue.is_set()
    }

    /// The conditions have changed. Wakes all that waits, in a seeded order.
    pub fn wake_all(&mut self) {
        for (node, clock) in self.wall_clocks.iter_mut().enumerate() {
            clock.set_percent(self.harness.now(), self.harness.conditions.clock_percent(node));
        }
        self.sleepers.extend(self.readers.iter_mut().filter_map(|(_, reader)| reader.take()));
        while !self.sleepers.is_empty() {
            self.sleepers.swap_remove(self.rng.below(self.sleepers.len())).wake();
        }
    }
}

/// One node's hold on the world.
#[derive(Clone)]
pub(crate) struct NodeState {
    pub(super) world: Arc<Mutex<World>>,
    pub node: usize,
}

impl NodeState {
    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// Polls `future` only while the node is not paused. A panic in it breaks `promise`.
    pub async fn gated(self, promise: &str, future: impl Future<Output = ()>) {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let mut world = self.lock();
            if world.stop_if_overdue(Some(self.node)) {
                return Poll::Pending;
            } else if world.frozen.contains(&self.node)
                || world.harness.conditions.is_paused(self.node)
            {
                world.sleepers.push(cx.waker().clone());
                return Poll::Pending;
            }
            drop(world);
            crate::panics::catch(|| future.as_mut().poll(cx)).unwrap_or_else(|panic| {
                self.lock().harness.violate(
                    promise,
                    format!("n{} panicked: {panic}", self.node),
                    None,
                );
                Poll::Ready(())
            })
        })
        .await;
    }
}

impl Hooks for NodeState {
    fn plan(&self) -> Arc<FaultPlan> {
        self.lock().harness.plan.clone()
    }

    fn crash(&self) {
        let mut world = self.lock();
        world.harness.crash_host(self.node);
        world.frozen.push(self.node);
    }

    fn blocking_work(&self, time: Duration) -> Box<dyn FnOnce() + Send> {
        self.lock().blocking_takes = Some(time);
        Box::new(|| ())
    }

    fn draw(&self, draw: &mut dyn FnMut(&mut Rng)) {
        draw(&mut self.lock().rng);
    }

    fn open_book(&self) -> u64 {
        self.lock().harness.oracle.open()
    }

    fn issue(&self, book: u64) -> u64 {
        self.lock().harness.oracle.issue(book)
    }

    fn moves(&self, book: u64) -> u32 {
        self.lock().harness.oracle.moves(book)
    }

    fn move_partitions(&self, book: u64) {
        self.lock().harness.oracle.move_partitions(book);
    }

    fn observe(&self, observation: Observation) {
        self.lock().harness.observe(observation);
    }
}
