//! A node's threads, clock and disk under turmoil.

use super::disk::Disk;
use super::node_state::NodeState;
use crate::harness::{Clock, wait_while};
use crate::{Promise, Who, logs};
use futures_util::FutureExt;
use parking_lot::Mutex;
use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tasklane::Member;
use tasklane::host::{Facts, Host, SpillFile, Symptom, Work};
use tasklane_core::internals::Event;
use tokio::runtime::{Handle, Id};
use tokio::time::Instant;

/// How long blocking code takes, at most.
const BLOCKING: Duration = Duration::from_millis(20);
const CORES: usize = 2;

thread_local! {
    /// The runtime of the host whose work is being polled, and its time once that has been read.
    /// Simulated time stands still during a poll, and tokio's paused clock is slow to read.
    static POLLED: Cell<Option<(Id, Option<Duration>)>> = const { Cell::new(None) };
}

/// A machine on which everything runs on one thread, in an order that the seed decides.
pub(super) struct SimHost {
    node_state: NodeState,
    /// Whose clock is read, even while the node is torn down outside it.
    runtime: Handle,
    origin: Instant,
    clock: Mutex<Clock>,
}

impl SimHost {
    pub fn new(node_state: NodeState) -> Self {
        Self {
            node_state,
            runtime: Handle::current(),
            origin: Instant::now(),
            clock: Mutex::new(Clock::new(Duration::ZERO, Duration::ZERO)),
        }
    }

    /// Local tasks are dropped in a stable order when their host crashes. Others are not.
    fn run(&self, work: impl Future<Output = ()> + 'static) {
        let (id, state) = (self.runtime.id(), self.node_state.clone());
        tokio::task::spawn_local(async move {
            let mut work = pin!(state.gated(Promise::NodeSurvives.name(), work));
            let poll = |cx: &mut std::task::Context| {
                POLLED.set(Some((id, None)));
                (work.as_mut().poll(cx), POLLED.set(None)).0
            };
            poll_fn(poll).await
        });
    }

    /// The present runtime must be its own.
    fn read_clock(&self) -> Duration {
        let percent = self.node_state.lock().harness.conditions.clock_percent(self.node_state.node);
        let (real, mut clock) = (self.origin.elapsed(), self.clock.lock());
        clock.set_percent(real, percent);
        clock.read(real)
    }
}

impl Host for SimHost {
    fn drive(&self, driver: Work) -> io::Result<()> {
        self.run(driver);
        Ok(())
    }

    fn spawn(&self, slot: Work) {
        let state = self.node_state.clone();
        let is_wedged = move || state.lock().harness.conditions.is_wedged(state.node);
        self.run(wait_while(is_wedged).then(|()| slot));
    }

    /// A real thread would race the simulated clock.
    fn blocking(&self, code: Box<dyn FnOnce() + Send>) {
        let mut world = self.node_state.lock();
        let takes = world
            .blocking_takes
            .take()
            .unwrap_or_else(|| world.rng.between(Duration::ZERO, BLOCKING));
        drop(world);
        self.run(async move {
            tokio::time::sleep(takes).await;
            code();
        });
    }

    fn default_spill_folder(&self) -> std::path::PathBuf {
        "/simulated".into()
    }

    fn check_spill_folder(&self, folder: &std::path::Path) -> io::Result<std::path::PathBuf> {
        Ok(folder.into())
    }

    fn spill_file(&self, _: &std::path::Path) -> io::Result<Arc<dyn SpillFile>> {
        let disk = Arc::new(Disk::new(self.node_state.clone()));
        self.node_state.lock().disks.insert(self.node_state.node, Arc::downgrade(&disk));
        Ok(disk)
    }

    fn now(&self) -> Duration {
        let Some((id, read)) = POLLED.get().filter(|(id, _)| *id == self.runtime.id()) else {
            let _entered = self.runtime.enter();
            return self.read_clock();
        };
        let now = read.unwrap_or_else(|| self.read_clock());
        POLLED.set(Some((id, Some(now))));
        now
    }

    fn facts(&self) -> Facts {
        let (mut world, mut facts) = (self.node_state.lock(), Facts::default());
        (facts.entropy, facts.wall_clock, facts.bug) =
            (world.rng.next_u64(), world.harness.now(), world.bug);
        (facts.machine, facts.cores) = (Who::Node(self.node_state.node).to_string(), CORES);
        facts
    }

    fn is_recording(&self) -> bool {
        true
    }

    fn hiccup(&self) -> Option<Work> {
        let happens = self.node_state.lock().rng.chance(0.05);
        happens.then(|| Box::pin(tokio::time::sleep(super::TICK)) as Work)
    }

    fn symptom(&self) -> Option<Symptom> {
        let sickness = self.node_state.lock().harness.conditions.sickness(self.node_state.node)?;
        let state = self.node_state.clone();
        Some(sickness.symptom(move || state.lock().harness.conditions.is_hanging(state.node)))
    }

    fn promotes(&self) -> bool {
        self.node_state.lock().rng.chance(0.05)
    }

    fn record(&self, member: &Member, event: Event) {
        let (mut world, node) = (self.node_state.lock(), self.node_state.node);
        logs::flush(&mut world.harness.history);
        if world.harness.record(node, member, event) {
            world.frozen.push(node);
        }
    }
}
