//! A plan's own nodes and tasks, under turmoil.

use super::{Backstage, Cast, Scene, TICK};
use crate::script;
use crate::script::user::{Outcome, aggregate, describe, submit};
use crate::stage::{Order, Stage};
use crate::{FaultPlan, Run, Simulator};
use futures_util::future::{LocalBoxFuture, select};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use tasklane::{Executor, Node, NodeBuilder};
use tokio::sync::{mpsc, oneshot};

/// What the user of one node holds.
#[derive(Default)]
struct Held {
    executors: BTreeMap<usize, Executor>,
    handles: BTreeMap<(usize, u32), Outcome>,
}

struct Planned {
    plan: Arc<FaultPlan>,
    held: RefCell<BTreeMap<usize, Held>>,
    /// For what has to run on a node, as it waits for that node's clock.
    errands: RefCell<BTreeMap<usize, mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>>>,
}

pub(crate) fn run(simulator: &Simulator, plan: &FaultPlan) -> Run {
    let plan = Arc::new(plan.clone());
    let stage = Stage::new(
        plan.clone(),
        plan.nodes.len(),
        script::rules(plan.clone(), 2 * TICK, true),
        None,
    );
    super::run(
        &Planned { plan, held: RefCell::default(), errands: RefCell::default() },
        stage,
        simulator.bug,
    )
}

impl Cast for Planned {
    fn describe(
        &self,
        node: usize,
        builder: NodeBuilder,
        backstage: &Backstage,
    ) -> (NodeBuilder, bool) {
        (describe(node, builder, Arc::new(backstage.clone())), !self.plan.nodes[node].dial_only)
    }

    fn obey(&self, order: Order, nodes: &[Option<Node>]) {
        let mut held = self.held.borrow_mut();
        match order {
            Order::Start(node) | Order::Kill(node) => drop(held.remove(&node)),
            Order::Submit { group, nth } => {
                let spec = &self.plan.tasks[group];
                let Some(node) = &nodes[spec.owner.0] else { return };
                let held = held.entry(spec.owner.0).or_default();
                let executor = held
                    .executors
                    .entry(group)
                    .or_insert_with(|| script::configure(&node.executor(), spec));
                let outcome = match spec.aggregator {
                    Some(_) => self.aggregate((node.clone(), executor.clone()), group),
                    None => submit(node, executor, group, nth),
                };
                held.handles.insert((group, nth), outcome);
            }
            Order::Cancel { group, nth } => {
                held.get_mut(&self.plan.tasks[group].owner.0)
                    .and_then(|held| held.handles.remove(&(group, nth)));
            }
            Order::Leave(..) | Order::Reset(..) | Order::Damage(_) | Order::Weather => {}
        }
    }

    fn user(&self, node: usize) -> LocalBoxFuture<'static, ()> {
        let (sender, mut errands) = mpsc::unbounded_channel();
        self.errands.borrow_mut().insert(node, sender);
        let errands = futures_util::stream::poll_fn(move |cx| errands.poll_recv(cx));
        errands.for_each_concurrent(None, |errand| errand).boxed_local()
    }

    fn review(&self, scene: &Mutex<Scene>) {
        scene.lock().stage.counts.handles.fill(0);
        for (node, held) in &mut *self.held.borrow_mut() {
            held.handles.retain(|(group, _), outcome| {
                let Some(checked) = outcome.now_or_never() else { return true };
                scene.lock().stage.judge(*group, checked);
                false
            });
            scene.lock().stage.counts.handles[*node] = held.handles.len();
        }
    }
}

impl Planned {
    fn aggregate(&self, (node, executor): (Node, Executor), group: usize) -> Outcome {
        let (mut ends, ended) = oneshot::channel::<()>();
        let errands = &self.errands.borrow()[&self.plan.tasks[group].owner.0];
        let errand = async move {
            select(pin!(aggregate(node, executor, group)), pin!(ends.closed())).await;
        };
        // A node that has just been killed takes none.
        let _ = errands.send(errand.boxed_local());
        ended.map(|_| Ok(())).boxed_local()
    }
}
