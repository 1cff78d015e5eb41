//! A plan's own nodes and tasks, under turmoil.

use super::{NodeState, Scenario, TICK, World};
use crate::harness::{Harness, Order};
use crate::script::user::{Outcome, aggregate, describe, submit};
use crate::script::{self, durable};
use crate::{FaultPlan, Run, Simulator};
use futures_util::future::{Either, LocalBoxFuture, select};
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
    /// For what has to run on a node, as it waits for that node's clock or for its quota.
    local_tasks: RefCell<BTreeMap<usize, mpsc::UnboundedSender<LocalBoxFuture<'static, ()>>>>,
}

pub(crate) fn run(simulator: &Simulator, plan: &FaultPlan) -> Run {
    let plan = Arc::new(plan.clone());
    let harness = Harness::new(
        plan.clone(),
        plan.nodes.len(),
        script::rules(plan.clone(), 2 * TICK, (true, true)),
        None,
    );
    super::run(
        &Planned { plan, held: RefCell::default(), local_tasks: RefCell::default() },
        harness,
        simulator.bug,
        &Default::default(),
    )
}

impl Scenario for Planned {
    fn describe(
        &self,
        node: usize,
        builder: NodeBuilder,
        node_state: &NodeState,
    ) -> (NodeBuilder, bool) {
        let builder =
            if self.plan.nodes[node].store { builder.store(node_state.clone()) } else { builder };
        (describe(node, builder, Arc::new(node_state.clone())), !self.plan.nodes[node].dial_only)
    }

    fn obey(&self, order: Order, nodes: &[Option<Node>]) {
        let mut held = self.held.borrow_mut();
        match order {
            Order::Start(node) | Order::Kill(node) => drop(held.remove(&node)),
            Order::Submit { group, nth } | Order::Cancel { group, nth }
                if self.plan.tasks[group].durable.is_some() =>
            {
                let (owner, cancels) =
                    (self.plan.tasks[group].owner.0, matches!(order, Order::Cancel { .. }));
                let Some(node) = nodes[owner].clone() else { return };
                let done = self
                    .on_node(owner, durable::act(node, group, nth, cancels).map(Ok).boxed_local());
                // The cancel has a handle of its own.
                held.entry(owner)
                    .or_default()
                    .handles
                    .insert((group, if cancels { !nth } else { nth }), done);
            }
            Order::Submit { group, nth } => {
                let spec = &self.plan.tasks[group];
                let Some(node) = &nodes[spec.owner.0] else { return };
                let held = held.entry(spec.owner.0).or_default();
                let executor = held
                    .executors
                    .entry(group)
                    .or_insert_with(|| script::configure(&node.executor(), spec));
                let outcome = match spec.aggregator {
                    Some(_) => {
                        let closed = aggregate(node.clone(), executor.clone(), group);
                        self.on_node(spec.owner.0, closed.map(Ok).boxed_local())
                    }
                    None if spec.map > 0 || spec.read_after.is_some() => {
                        self.on_node(spec.owner.0, submit(node, executor, group, nth))
                    }
                    None => submit(node, executor, group, nth),
                };
                held.handles.insert((group, nth), outcome);
            }
            Order::Cancel { group, nth } => {
                held.get_mut(&self.plan.tasks[group].owner.0)
                    .and_then(|held| held.handles.remove(&(group, nth)));
            }
            Order::Leave(..)
            | Order::Drain(..)
            | Order::Reset(..)
            | Order::Damage(_)
            | Order::ConditionsChanged => {}
        }
    }

    fn user(&self, node: usize) -> LocalBoxFuture<'static, ()> {
        let (sender, mut local_tasks) = mpsc::unbounded_channel();
        self.local_tasks.borrow_mut().insert(node, sender);
        let local_tasks = futures_util::stream::poll_fn(move |cx| local_tasks.poll_recv(cx));
        local_tasks.for_each_concurrent(None, |local_task| local_task).boxed_local()
    }

    fn review(&self, world: &Mutex<World>) {
        world.lock().harness.counts.handles.fill(0);
        for (node, held) in &mut *self.held.borrow_mut() {
            held.handles.retain(|(group, _), outcome| {
                let Some(checked) = outcome.now_or_never() else { return true };
                world.lock().harness.judge(*group, checked);
                false
            });
            world.lock().harness.counts.handles[*node] = held.handles.len();
        }
    }
}

impl Planned {
    /// Has `node` drive `outcome` for as long as the returned one is held.
    fn on_node(&self, node: usize, outcome: Outcome) -> Outcome {
        let (mut ends, ended) = oneshot::channel();
        let local_task = async move {
            let first = match select(outcome, pin!(ends.closed())).await {
                Either::Left((verdict, _)) => verdict,
                Either::Right(_) => return,
            };
            let _ = ends.send(first);
        };
        // A node that has just been killed takes none.
        let _ = self.local_tasks.borrow()[&node].send(local_task.boxed_local());
        ended.map(|verdict| verdict.unwrap_or(Ok(()))).boxed_local()
    }
}
