//! The turmoil engine: the driver, framing and codec that ship, with real async tasks.

mod disk;
mod host;
mod node_state;
mod planned;
mod store;
mod transport;

pub(crate) use node_state::NodeState;
pub(crate) use planned::run as run_plan;

use crate::harness::{EPOCH, Harness, Order, Power};
use crate::script::user::ask_to_drain;
use crate::watchdog::Overdue;
use crate::{Promise, Run, Who, logs};
use futures_util::future::LocalBoxFuture;
use node_state::World;
use parking_lot::{Mutex, MutexGuard};
use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, UNIX_EPOCH};
use tasklane::{Node, NodeBuilder};
use tasklane_core::internals::Bug;
use tokio::sync::mpsc;
use transport::SimTransport;

/// Turmoil moves messages, and we strike faults, once in this time.
pub(crate) const TICK: Duration = Duration::from_millis(10);
/// Under a shorter failure timeout, ticks would take up a blip's whole margin.
pub(crate) const MIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The name under which a failure of the user's own future is reported.
pub(crate) const TEST: &str = "the test";

/// A user's future, given the first node.
pub(crate) type Test = Rc<dyn Fn(Node, NodeState) -> LocalBoxFuture<'static, Result<(), String>>>;

/// The nodes of a run and what they are given to do.
pub(crate) trait Scenario {
    /// Describes a node, each time that it starts. Also says whether it listens.
    fn describe(
        &self,
        node: usize,
        builder: NodeBuilder,
        node_state: &NodeState,
    ) -> (NodeBuilder, bool);

    fn test(&self) -> Option<Test> {
        None
    }

    /// Takes the orders that are about the plan's tasks, and each kill.
    fn obey(&self, _order: Order, _nodes: &[Option<Node>]) {}

    /// Sees the start, kill or leave of a node first. Returns whether it has carried that out.
    fn intercept(&self, _order: Order, _node_state: &NodeState) -> bool {
        false
    }

    /// Lets what runs beside the nodes have one tick.
    fn tick(&self, _states: &[NodeState], _nodes: &[Option<Node>]) {}

    /// What a node's user runs beside it, for as long as it lives.
    fn user(&self, _node: usize) -> LocalBoxFuture<'static, ()> {
        Box::pin(pending())
    }

    /// Reads the outcomes that have come, and counts the handles that have none yet.
    fn review(&self, _scene: &Mutex<World>) {}
}

type Nodes = Rc<RefCell<Vec<Option<Node>>>>;

/// What runs on a host: a node, or after a kill nothing, so that dials are refused.
async fn software(
    node_state: NodeState,
    node: Option<(NodeBuilder, bool)>,
    nodes: Nodes,
    (test, user): (Option<Test>, LocalBoxFuture<'static, ()>),
) -> turmoil::Result {
    let Some((builder, listens)) = node else { return pending().await };
    logs::claim_runtime(node_state.node);
    let transport = SimTransport::new(node_state.clone(), listens).await?;
    let (operator, drains) = mpsc::unbounded_channel();
    node_state.lock().operators.insert(node_state.node, operator);
    tokio::task::spawn_local(operate(node_state.clone(), drains));
    let node = builder
        .start(transport)
        .await
        .map_err(|error| format!("n{} did not start: {error}", node_state.node))?;
    nodes.borrow_mut()[node_state.node] = Some(node.clone());
    if let Some(test) = test {
        let begun = poll_fn(|cx| {
            let mut world = node_state.lock();
            world.sleepers.push(cx.waker().clone());
            if world.harness.has_begun() { Poll::Ready(()) } else { Poll::Pending }
        });
        let run = async {
            begun.await;
            let result = test(node, node_state.clone()).await;
            let harness = &mut node_state.lock().harness;
            harness.counts.test_runs = false;
            harness.history.test_ended = Some(harness.history.now);
            result.unwrap_or_else(|error| {
                harness.violate(TEST, format!("it returned an error: {error}"), None)
            });
        };
        node_state.clone().gated(TEST, run).await;
    }
    node_state.gated(Promise::NodeSurvives.name(), user).await;
    pending().await
}

/// An operator on a node's own machine, who asks it to drain within each grace period that comes.
async fn operate(node_state: NodeState, mut drains: mpsc::UnboundedReceiver<Duration>) {
    while let Some(grace) = drains.recv().await {
        let transport = SimTransport::new(node_state.clone(), false).await;
        let address = Who::Node(node_state.node).to_string();
        ask_to_drain(transport.expect("it binds nothing"), address, grace).await;
    }
}

pub(crate) fn run(
    scenario: &dyn Scenario,
    harness: Harness,
    bug: Option<Bug>,
    overdue: &Overdue,
) -> Run {
    let (plan, count) = (harness.plan.clone(), harness.conditions.power.len());
    let world = Arc::new(Mutex::new(World::new(harness, bug, overdue.clone())));
    let states: Vec<_> = (0..count).map(|node| NodeState { world: world.clone(), node }).collect();
    let nodes: Nodes = Rc::new(RefCell::new(vec![None; count]));
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .epoch(UNIX_EPOCH + EPOCH)
        .simulation_duration(Duration::MAX)
        .tick_duration(TICK)
        .min_message_latency(Duration::from_millis(1))
        .max_message_latency(plan.latency.clamp(Duration::from_millis(2), 2 * TICK))
        // Turmoil counts writes, not bytes, and a full window would hide a close.
        .tcp_capacity(1_000_000)
        // Each failed dial keeps its port.
        .ephemeral_ports(8192..=u16::MAX)
        .build();
    for (node, node_state) in states.iter().cloned().enumerate() {
        let nodes = nodes.clone();
        sim.host(Who::Node(node).to_string(), move || {
            let world = node_state.lock();
            let runs =
                world.boots[node] > 0 && world.harness.conditions.power[node] == Power::Running;
            let (name, peers) = (world.harness.plan.name_of(node), world.harness.peers_of(node));
            drop(world);
            let builder = || Node::builder().name(name).peers(peers);
            let described = runs.then(|| scenario.describe(node, builder(), &node_state));
            let watch = |queue| node_state.lock().harness.rules.watch_queue(node, queue);
            let described =
                described.map(|(builder, listens)| (builder.wrap_queue(watch), listens));
            software(
                node_state.clone(),
                described,
                nodes.clone(),
                (scenario.test().filter(|_| node == 0), scenario.user(node)),
            )
        });
    }
    let stepped = crate::panics::catch(|| {
        while !world.lock().harness.is_over() {
            direct(&mut sim, &states, &nodes, scenario);
            scenario.tick(&states, &nodes.borrow());
            sim.step().map_err(|error| error.to_string())?;
            let mut world = world.lock();
            logs::flush(&mut world.harness.history);
            world.stop_if_overdue(None);
        }
        Ok(())
    });
    let mut world = world.lock();
    if let Err(problem) = stepped.flatten() {
        world.harness.violate(Promise::NodeSurvives, problem, None);
    }
    let run = Run {
        history: std::mem::take(&mut world.harness.history),
        violation: world.harness.violation.clone(),
    };
    world.harness.close();
    drop(world);
    nodes.take();
    run
}

/// Carries out all that is due before the next tick.
fn direct(
    sim: &mut turmoil::Sim<'_>,
    states: &[NodeState],
    nodes: &Nodes,
    scenario: &dyn Scenario,
) {
    let world = &*states[0].world;
    let mut guard = world.lock();
    guard.harness.set_time(sim.elapsed());
    let (mut orders, mut changed) = (Vec::new(), !std::mem::take(&mut guard.frozen).is_empty());
    loop {
        // The last item of the agenda may be followed by a review at once.
        if guard.harness.is_quiet() && guard.harness.next_due() <= sim.elapsed() {
            MutexGuard::unlocked(&mut guard, || scenario.review(world));
        }
        let stats = |node: usize| nodes.borrow()[node].as_ref().map(Node::stats);
        if !guard.harness.advance(stats, &mut orders) {
            break;
        }
        for order in orders.drain(..) {
            MutexGuard::unlocked(&mut guard, || scenario.obey(order, &nodes.borrow()));
            if let Order::Start(node) | Order::Kill(node) | Order::Leave(node, _) = order
                && MutexGuard::unlocked(&mut guard, || scenario.intercept(order, &states[node]))
            {
                continue;
            }
            match order {
                Order::Start(node) | Order::Kill(node) => {
                    let boot = (node, guard.boots[node]);
                    if guard.harness.conditions.power[node] == Power::Off {
                        guard.dark.insert(boot);
                    }
                    guard.boots[node] += u32::from(matches!(order, Order::Start(_)));
                    nodes.borrow_mut()[node] = None;
                    MutexGuard::unlocked(&mut guard, || sim.bounce(Who::Node(node).to_string()));
                    logs::discard();
                }
                Order::Leave(node, grace) => {
                    nodes.borrow()[node].iter().for_each(|node| drop(node.leave(grace)))
                }
                Order::Drain(node, grace) => _ = guard.operators[&node].send(grace),
                Order::Reset(a, b) => *guard.resets(a, b) += 1,
                Order::Damage(node) => {
                    guard
                        .disks
                        .get(&node)
                        .and_then(|disk| disk.upgrade())
                        .inspect(|it| it.damage());
                }
                Order::ConditionsChanged => changed = true,
                Order::Submit { .. } | Order::Cancel { .. } => {}
            }
        }
    }
    if changed {
        guard.wake_all();
    }
}
