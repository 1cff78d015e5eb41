//! The core engine: bare cores that pass real bytes, on a clock that jumps to the next event.

mod aggregators;
mod machine;
mod net;
mod producers;
mod slots;
mod steps;
mod timeline;
mod trees;

use crate::stage::{Order, Power, Stage};
use crate::{FaultPlan, Promise, Run, Simulator, script};
use machine::Machine;
use net::Net;
use std::sync::Arc;
use std::time::Duration;
use timeline::{Boot, Due, Job, Timeline};

/// All that is not one machine's own.
struct Outside<'a> {
    simulator: &'a Simulator,
    stage: Stage,
    net: Net,
    time: Timeline,
}

struct Engine<'a> {
    machines: Vec<Option<Box<Machine>>>,
    boots: u64,
    outside: Outside<'a>,
}

pub(crate) fn run(simulator: &Simulator, plan: &FaultPlan) -> Run {
    let (plan, nodes) = (Arc::new(plan.clone()), plan.nodes.len());
    let rules = script::rules(plan.clone(), Duration::ZERO, simulator.policies.failover.is_none());
    let (net, time) = (Net::new(plan.latency, plan.seed % 2 == 1), Timeline::new(plan.seed));
    let mut stage = Stage::new(plan, nodes, rules, None);
    stage.patience += simulator.policies.patience();
    let outside = Outside { simulator, stage, net, time };
    let mut engine = Engine { machines: (0..nodes).map(|_| None).collect(), boots: 0, outside };
    if let Err(panic) = crate::panics::catch(|| engine.run()) {
        engine.outside.stage.violate(
            Promise::NodeSurvives,
            format!("a node panicked: {panic}"),
            None,
        );
    }
    let Stage { history, violation, .. } = engine.outside.stage;
    Run { history, violation }
}

impl Engine<'_> {
    fn run(&mut self) {
        let mut orders = Vec::new();
        while !self.outside.stage.is_over() {
            let Outside { stage, net, time, .. } = &mut self.outside;
            let due = time.next(stage.next_due());
            stage.set_time(time.now);
            let machines = &self.machines;
            match due {
                Some(Due::On(boot, job)) => self.work(boot, job),
                Some(Due::Wherever(node, job)) => {
                    machines[node]
                        .as_ref()
                        .map(|it| it.boot)
                        .into_iter()
                        .for_each(|it| self.work(it, job));
                }
                Some(Due::Syn(end)) => {
                    let listening = |node: usize| {
                        machines[node].as_ref().filter(|it| it.core.me().address().is_some())
                    };
                    net.syn(end, |node| listening(node).map(|it| it.boot), &stage.weather, time);
                }
                None => {
                    if stage.is_quiet() {
                        stage.counts.connections = net.connections();
                    }
                    stage.advance(|node| machines[node].as_ref().map(|it| it.stats()), &mut orders);
                    orders.drain(..).for_each(|order| self.obey(order));
                }
            }
        }
    }

    fn work(&mut self, boot: Boot, job: Job) {
        let Some(machine) = self.machines[boot.0].as_mut().filter(|it| it.boot == boot) else {
            return;
        };
        if self.outside.stage.weather.is_paused(boot.0) {
            return machine.deferred.push(job);
        }
        machine.work(job, &mut self.outside);
        if machine.has_left {
            self.stop(boot.0);
        }
    }

    fn stop(&mut self, node: usize) {
        let Outside { stage, net, time, .. } = &mut self.outside;
        self.machines[node] = None;
        stage.counts.handles[node] = 0;
        net.close_all(node, stage.weather.power[node] != Power::Off, time);
    }

    fn obey(&mut self, order: Order) {
        let Outside { stage, net, time, .. } = &mut self.outside;
        let node = match order {
            Order::Start(node) => {
                self.boots += 1;
                let machine = Machine::new(Boot(node, self.boots), &mut self.outside);
                let boot = self.machines[node].insert(Box::new(machine)).boot;
                return self.work(boot, Job::Drive);
            }
            Order::Kill(node) => return self.stop(node),
            Order::Reset(a, b) => return net.reset(a, b, time),
            Order::Damage(node) => {
                let spills = stage.plan.nodes[node].shuffle_memory > 0;
                return self.machines[node]
                    .iter_mut()
                    .filter(|_| spills)
                    .for_each(|it| it.outputs.damage());
            }
            Order::Weather => {
                net.resend(&stage.weather, time);
                return self
                    .machines
                    .iter_mut()
                    .flatten()
                    .for_each(|it| it.feel(&stage.weather, time));
            }
            Order::Leave(node, _) => node,
            Order::Submit { group, .. } | Order::Cancel { group, .. } => {
                stage.plan.tasks[group].owner.0
            }
        };
        if let Some(boot) = self.machines[node].as_ref().map(|machine| machine.boot) {
            self.work(boot, Job::Order(order));
        }
    }
}
