//! The turmoil engine: the driver, framing and codec that ship, with real async tasks.

mod backstage;
mod disk;
mod planned;
mod transport;

pub(crate) use backstage::Backstage;
pub(crate) use planned::run as run_plan;

use crate::stage::{Order, Power, Stage};
use crate::{Promise, Run, Who};
use backstage::Scene;
use futures_util::future::LocalBoxFuture;
use parking_lot::{Mutex, MutexGuard};
use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, UNIX_EPOCH};
use tasklane::{Node, NodeBuilder};
use tasklane_core::internals::Bug;
use transport::SimTransport;

/// Turmoil moves messages, and we strike faults, once in this time.
pub(crate) const TICK: Duration = Duration::from_millis(10);
/// Under a shorter failure timeout, ticks would take up a blip's whole margin.
pub(crate) const MIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The name under which a failure of the user's own future is reported.
pub(crate) const TEST: &str = "the test";

/// A user's future, given the first node.
pub(crate) type Test = Rc<dyn Fn(Node) -> LocalBoxFuture<'static, Result<(), String>>>;

/// The nodes of a run and what they are given to do.
pub(crate) trait Cast {
    /// Describes a node, each time that it starts. Also says whether it listens.
    fn describe(
        &self,
        node: usize,
        builder: NodeBuilder,
        backstage: &Backstage,
    ) -> (NodeBuilder, bool);

    fn test(&self) -> Option<Test> {
        None
    }

    /// Takes the orders that are about the plan's tasks, and each kill.
    fn obey(&self, _order: Order, _nodes: &[Option<Node>]) {}

    /// What a node's user runs beside it, for as long as it lives.
    fn user(&self, _node: usize) -> LocalBoxFuture<'static, ()> {
        Box::pin(pending())
    }

    /// Reads the outcomes that have come, and counts the handles that have none yet.
    fn review(&self, _scene: &Mutex<Scene>) {}
}

type Nodes = Rc<RefCell<Vec<Option<Node>>>>;

/// What runs on a host: a node, or after a kill nothing, so that dials are refused.
async fn software(
    backstage: Backstage,
    node: Option<(NodeBuilder, bool)>,
    nodes: Nodes,
    (test, user): (Option<Test>, LocalBoxFuture<'static, ()>),
) -> turmoil::Result {
    let Some((builder, listens)) = node else { return pending().await };
    let transport = SimTransport::new(backstage.clone(), listens).await?;
    let node = builder
        .start(transport)
        .await
        .map_err(|error| format!("n{} did not start: {error}", backstage.node))?;
    nodes.borrow_mut()[backstage.node] = Some(node.clone());
    if let Some(test) = test {
        let begun = poll_fn(|cx| {
            let mut scene = backstage.lock();
            scene.sleepers.push(cx.waker().clone());
            if scene.stage.has_begun() { Poll::Ready(()) } else { Poll::Pending }
        });
        let run = async {
            begun.await;
            let result = test(node).await;
            let stage = &mut backstage.lock().stage;
            stage.counts.test_runs = false;
            result.unwrap_or_else(|error| {
                stage.violate(TEST, format!("it returned an error: {error}"), None)
            });
        };
        backstage.clone().gated(TEST, run).await;
    }
    backstage.gated(Promise::NodeSurvives.name(), user).await;
    pending().await
}

pub(crate) fn run(cast: &dyn Cast, stage: Stage, bug: Option<Bug>) -> Run {
    let (plan, count) = (stage.plan.clone(), stage.weather.power.len());
    let scene = Arc::new(Mutex::new(Scene::new(stage, bug)));
    let nodes: Nodes = Rc::new(RefCell::new(vec![None; count]));
    let mut sim = turmoil::Builder::new()
        .rng_seed(plan.seed)
        .epoch(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .simulation_duration(Duration::MAX)
        .tick_duration(TICK)
        .min_message_latency(Duration::from_millis(1))
        .max_message_latency(plan.latency.clamp(Duration::from_millis(2), 2 * TICK))
        // Turmoil counts writes, not bytes, and a full window would hide a close.
        .tcp_capacity(1_000_000)
        // Each failed dial keeps its port.
        .ephemeral_ports(8192..=u16::MAX)
        .build();
    for node in 0..count {
        let (backstage, nodes) = (Backstage { scene: scene.clone(), node }, nodes.clone());
        sim.host(Who::Node(node).to_string(), move || {
            let scene = backstage.lock();
            let runs = scene.boots[node] > 0 && scene.stage.weather.power[node] == Power::Running;
            let (name, peers) = (scene.stage.plan.name_of(node), scene.stage.peers_of(node));
            drop(scene);
            let builder = || Node::builder().name(name).peers(peers);
            let described = runs.then(|| cast.describe(node, builder(), &backstage));
            software(
                backstage.clone(),
                described,
                nodes.clone(),
                (cast.test().filter(|_| node == 0), cast.user(node)),
            )
        });
    }
    let stepped = crate::panics::catch(|| {
        while !scene.lock().stage.is_over() {
            direct(&mut sim, &scene, &nodes, cast);
            sim.step().map_err(|error| error.to_string())?;
        }
        Ok(())
    });
    let mut scene = scene.lock();
    if let Err(problem) = stepped.flatten() {
        scene.stage.violate(Promise::NodeSurvives, problem, None);
    }
    let run = Run {
        history: std::mem::take(&mut scene.stage.history),
        violation: scene.stage.violation.clone(),
    };
    scene.stage.close();
    drop(scene);
    nodes.take();
    run
}

/// Carries out all that is due before the next tick.
fn direct(sim: &mut turmoil::Sim<'_>, scene: &Mutex<Scene>, nodes: &Nodes, cast: &dyn Cast) {
    let mut guard = scene.lock();
    guard.stage.set_time(sim.elapsed());
    let (mut orders, mut changed) = (Vec::new(), !std::mem::take(&mut guard.frozen).is_empty());
    if guard.stage.is_quiet() && guard.stage.next_due() <= sim.elapsed() {
        MutexGuard::unlocked(&mut guard, || cast.review(scene));
    }
    while guard.stage.advance(|node| nodes.borrow()[node].as_ref().map(Node::stats), &mut orders) {
        for order in orders.drain(..) {
            MutexGuard::unlocked(&mut guard, || cast.obey(order, &nodes.borrow()));
            match order {
                Order::Start(node) | Order::Kill(node) => {
                    let boot = (node, guard.boots[node]);
                    if guard.stage.weather.power[node] == Power::Off {
                        guard.dark.insert(boot);
                    }
                    guard.boots[node] += u32::from(matches!(order, Order::Start(_)));
                    nodes.borrow_mut()[node] = None;
                    MutexGuard::unlocked(&mut guard, || sim.bounce(Who::Node(node).to_string()));
                }
                Order::Leave(node, grace) => {
                    nodes.borrow()[node].iter().for_each(|node| drop(node.leave(grace)))
                }
                Order::Reset(a, b) => *guard.resets(a, b) += 1,
                Order::Damage(node) => {
                    guard
                        .disks
                        .get(&node)
                        .and_then(|disk| disk.upgrade())
                        .inspect(|it| it.damage());
                }
                Order::Weather => changed = true,
                Order::Submit { .. } | Order::Cancel { .. } => {}
            }
        }
    }
    if changed {
        guard.wake_all();
    }
}
