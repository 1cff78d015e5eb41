//! The core engine: bare cores that pass real bytes, on a clock that jumps to the next event.

mod aggregators;
mod caller;
mod durable;
mod duties;
mod graphs;
mod machine;
mod net;
mod producers;
mod slots;
mod steps;
mod timeline;
mod trees;

use crate::harness::{Harness, Order, Power};
use crate::{FaultPlan, Promise, Run, Simulator, script};
use machine::Machine;
use net::Net;
use std::sync::Arc;
use std::time::Duration;
use tasklane_core::driver::Core;
use timeline::{Boot, Due, Job, Timeline};

/// All that is not one machine's own.
struct Outside<'a> {
    simulator: &'a Simulator,
    harness: Harness,
    net: Net,
    time: Timeline,
}

struct Engine<'a> {
    machines: Vec<Option<Box<(Machine, Core)>>>,
    boots: u64,
    outside: Outside<'a>,
}

pub(crate) fn run(simulator: &Simulator, plan: &FaultPlan) -> Run {
    let (plan, nodes) = (Arc::new(plan.clone()), plan.nodes.len());
    let stock = (simulator.policies.failover.is_none(), simulator.policies.mapping.is_none());
    let rules = script::rules(plan.clone(), Duration::ZERO, stock);
    let (net, time) = (Net::new(plan.latency, plan.seed % 2 == 1), Timeline::new(plan.seed));
    let mut harness = Harness::new(plan, nodes, rules, None);
    harness.time_limit += simulator.policies.time_limit();
    harness.store.bug = simulator.bug;
    let outside = Outside { simulator, harness, net, time };
    let mut engine = Engine { machines: (0..nodes).map(|_| None).collect(), boots: 0, outside };
    if let Err(panic) = crate::panics::catch(|| engine.run()) {
        engine.outside.harness.violate(
            Promise::NodeSurvives,
            format!("a node panicked: {panic}"),
            None,
        );
    }
    let Harness { history, violation, .. } = engine.outside.harness;
    Run { history, violation }
}

impl Engine<'_> {
    fn run(&mut self) {
        let mut orders = Vec::new();
        while !self.outside.harness.is_over() {
            let Outside { harness, net, time, .. } = &mut self.outside;
            let due = time.next(harness.next_due());
            harness.set_time(time.now);
            let machines = &self.machines;
            match due {
                Some(Due::On(boot, job)) => self.work(boot, job),
                Some(Due::Wherever(node, job)) => {
                    machines[node]
                        .as_ref()
                        .map(|it| it.0.boot)
                        .into_iter()
                        .for_each(|it| self.work(it, job));
                }
                Some(Due::Syn(end)) => {
                    let listening = |node: usize| {
                        machines[node].as_ref().filter(|it| it.0.me.address().is_some())
                    };
                    net.syn(
                        end,
                        |node| listening(node).map(|it| it.0.boot),
                        &harness.conditions,
                        time,
                    );
                }
                None => {
                    if harness.is_quiet() {
                        harness.counts.connections = net.connections();
                    }
                    harness.advance(
                        |node| machines[node].as_ref().map(|it| it.0.stats(&it.1)),
                        &mut orders,
                    );
                    orders.drain(..).for_each(|order| self.obey(order));
                }
            }
        }
    }

    fn work(&mut self, boot: Boot, job: Job) {
        let life = self.machines[boot.0].as_deref_mut().filter(|it| it.0.boot == boot);
        let Some((machine, core)) = life else { return };
        if self.outside.harness.conditions.is_paused(boot.0) {
            return machine.deferred.push(job);
        }
        machine.work(job, core, &mut self.outside);
        if machine.has_left {
            self.stop(boot.0);
        }
    }

    fn stop(&mut self, node: usize) {
        let Outside { harness, net, time, .. } = &mut self.outside;
        self.machines[node] = None;
        harness.counts.handles[node] = 0;
        net.close_all(node, harness.conditions.power[node] != Power::Off, time);
    }

    fn obey(&mut self, order: Order) {
        let Outside { harness, net, time, .. } = &mut self.outside;
        let node = match order {
            Order::Start(node) => {
                self.boots += 1;
                let machine = Machine::new(Boot(node, self.boots), &mut self.outside);
                let boot = self.machines[node].insert(Box::new(machine)).0.boot;
                return self.work(boot, Job::Drive);
            }
            Order::Kill(node) => return self.stop(node),
            Order::Reset(a, b) => return net.reset(a, b, time),
            Order::Damage(node) => {
                let spills = harness.plan.nodes[node].shuffle_memory > 0;
                return self.machines[node]
                    .iter_mut()
                    .filter(|_| spills)
                    .for_each(|it| it.0.outputs.damage());
            }
            Order::ConditionsChanged => {
                net.speed_up(&harness.conditions, time);
                net.resend(&harness.conditions, time);
                return self
                    .machines
                    .iter_mut()
                    .flatten()
                    .for_each(|it| it.0.feel(&harness.conditions, time));
            }
            Order::Leave(node, _) | Order::Drain(node, _) => node,
            Order::Submit { group, .. } | Order::Cancel { group, .. } => {
                harness.plan.tasks[group].owner.0
            }
        };
        if let Some(boot) = self.machines[node].as_ref().map(|it| it.0.boot) {
            self.work(boot, Job::Order(order));
        }
    }
}
