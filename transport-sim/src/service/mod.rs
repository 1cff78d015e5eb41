//! Users' whole services: a `main` beside each node, which starts, pauses and dies with it.

mod clients;
mod clock;
mod host;
mod process;

pub use clients::{CallError, Clients};
pub use clock::WallClock;
pub use host::Host;
pub(crate) use host::Port;

use crate::harness::Order;
use crate::hosted::NodeState;
use crate::logs;
use futures_util::future::LocalBoxFuture;
use process::Process;
use std::rc::Rc;
use std::time::Duration;
use tasklane::Node;

/// How long a service has to exit once the test has ended.
const LAST_GRACE: Duration = Duration::from_secs(30);

pub(crate) type Main = Rc<dyn Fn(Node, Host) -> LocalBoxFuture<'static, Result<(), String>>>;

/// A shutdown that has been asked for.
#[derive(Clone, Copy)]
struct Shutdown {
    by: Duration,
    /// The test has ended. That is no fault, so the node is spared if the process must be stopped.
    is_last: bool,
    was_paused: bool,
}

/// Runs the service of one node, as a process supervisor would.
pub(crate) struct Supervisor {
    main: Main,
    starts: u32,
    /// The node has been started, and the service has not.
    is_due: bool,
    process: Option<Process>,
    shutdown: Option<Shutdown>,
    /// A killed process runs no destructors, so these are kept until the run has been judged.
    killed: Vec<Process>,
}

impl Supervisor {
    pub fn new(main: Main) -> Self {
        Self { main, starts: 0, is_due: false, process: None, shutdown: None, killed: Vec::new() }
    }

    /// Takes an order for its node. Returns whether that is done with.
    pub fn obey(&mut self, order: Order, state: &NodeState) -> bool {
        match order {
            Order::Start(_) | Order::Kill(_) => {
                let process = self.close(state);
                self.killed.extend(process);
                self.is_due = matches!(order, Order::Start(_));
                false
            }
            Order::Leave(_, grace) => {
                if !self.is_due && self.process.is_none() {
                    return false;
                }
                let harness = &mut state.lock().harness;
                let by = self.shutdown.map_or(Duration::MAX, |it| it.by).min(harness.now() + grace);
                self.shutdown = Some(Shutdown { by, is_last: false, was_paused: false });
                harness.stopping.insert(state.node);
                true
            }
            _ => false,
        }
    }

    fn close(&mut self, state: &NodeState) -> Option<Process> {
        let mut world = state.lock();
        world.harness.stopping.remove(&state.node);
        world.ports.remove(&state.node);
        world.harness.counts.services -= usize::from(self.process.is_some());
        drop(world);
        self.shutdown = None;
        self.process.take().inspect(|process| process.host.port.ended.cancel())
    }

    fn start(&mut self, node: Node, state: &NodeState) {
        let host = Host { state: state.clone(), port: Default::default(), restarts: self.starts };
        let mut world = state.lock();
        world.ports.insert(state.node, host.port.clone());
        world.harness.counts.services += 1;
        drop(world);
        let main = self.main.clone();
        self.process = Some(Process::start(host, move |host| main(node, host)));
        self.starts += 1;
        self.is_due = false;
    }

    /// Lets one tick pass. `node` is there once its `start` has returned.
    pub fn tick(&mut self, node: Option<&Node>, state: &NodeState) {
        let (now, has_begun, is_paused, is_test_over) = {
            let harness = &state.lock().harness;
            let is_test_over = !harness.counts.test_runs && harness.is_quiet();
            (
                harness.now(),
                harness.has_begun(),
                harness.conditions.is_paused(state.node),
                is_test_over,
            )
        };
        if let Some(node) = node.filter(|_| self.is_due && has_begun) {
            self.start(node.clone(), state);
        }
        let Some(process) = &mut self.process else { return };
        process.tick(is_paused);
        if is_test_over && self.shutdown.is_none() {
            self.shutdown =
                Some(Shutdown { by: now + LAST_GRACE, is_last: true, was_paused: false });
            state.lock().harness.unsettle(LAST_GRACE);
        }
        self.shutdown.iter_mut().for_each(|shutdown| shutdown.was_paused |= is_paused);
        let end = match self.shutdown {
            _ if process.has_returned() => End::Returned,
            Some(Shutdown { by, .. }) if by <= now => End::Overdue,
            Some(Shutdown { by, .. }) if !is_paused && !process.signal(by - now) => End::Unheard,
            Some(_) | None => return,
        };
        self.end(end, state);
    }

    fn end(&mut self, end: End, state: &NodeState) {
        let last = self.shutdown.filter(|it| it.is_last);
        let process = self.close(state);
        if let Some(last) = last {
            if end == End::Overdue && !last.was_paused {
                let history = &mut state.lock().harness.history;
                history.hung_service.get_or_insert((last.by, state.node));
            }
            return;
        }
        let words = match end {
            End::Returned => "exits, as its `main` has returned",
            End::Overdue => "is killed, as its grace period is over",
            End::Unheard => "is ended by a shutdown signal that it does not listen for",
        };
        logs::note(state.node, words.into());
        self.killed.extend(process.filter(|_| end != End::Returned));
        state.lock().harness.end_process(state.node);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Returned,
    Overdue,
    Unheard,
}
