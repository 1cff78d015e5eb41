//! One run of a user's test: its nodes and services, and the verdict on it.

use super::report::replay_command;
use super::tally::Tally;
use super::{FaultSource, Sim};
use crate::check::Rules;
use crate::generate::{Dice, Targets};
use crate::harness::{Harness, Order};
use crate::hosted::{self, MIN_TIMEOUT, NodeState, Scenario, TICK, Test};
use crate::service::Supervisor;
use crate::watchdog::{Overdue, Watchdog};
use crate::{FaultPlan, History, Run, Violation, WallClock, logs, panics};
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use tasklane::{Node, NodeBuilder};

pub(crate) struct Runner {
    pub sim: Sim,
    test: Test,
    watchdog: Watchdog,
    targets: OnceCell<Targets>,
}

impl Runner {
    #[track_caller]
    pub fn new(sim: Sim, test: Test) -> Self {
        assert!(sim.count() > 1, "the simulation has no nodes; add some with `Sim::nodes`");
        if let FaultSource::Planned(plan) = &sim.faults {
            plan.check_faults(sim.count()).unwrap_or_else(|error| panic!("{error}"));
        }
        Self { watchdog: Watchdog::new(sim.real_time_limit), sim, test, targets: OnceCell::new() }
    }

    pub fn plan(&self, seed: u64) -> FaultPlan {
        match &self.sim.faults {
            FaultSource::Planned(plan) => plan.clone().with_seed(seed),
            FaultSource::Drawn(faults) if faults.is_none() => self.with_faults(seed, Vec::new()),
            FaultSource::Drawn(faults) => {
                let targets = self.targets.get_or_init(|| self.measure(seed));
                self.with_faults(seed, faults.draw(&mut Dice::new(seed), targets))
            }
        }
    }

    fn with_faults(&self, seed: u64, faults: Vec<crate::plan::Step>) -> FaultPlan {
        FaultPlan { seed, latency: 2 * TICK, faults, ..FaultPlan::new() }
    }

    /// Runs the test without faults or checks, to see where faults can be aimed.
    fn measure(&self, seed: u64) -> Targets {
        let name =
            format!("the run without faults before seed {seed}\nreplay: {}", replay_command(seed));
        let run = self
            .watchdog
            .watch(name, |overdue| self.simulate(&FaultPlan::new(), overdue, |_| None));
        let History { tasks, lives, test_ended, has_read_wall_clock, .. } = run.history;
        let has_services = !self.sim.replicas().is_empty();
        let last_task = tasks.iter().filter_map(|task| task.resolved).max();
        let timeouts = lives.iter().map(|life| life.failure_timeout);
        Targets {
            nodes: self.sim.count(),
            span: test_ended.filter(|_| has_services).or(last_task).unwrap_or_default(),
            attempts: tasks.iter().map(|task| task.attempts.len()).sum(),
            steps: tasks.iter().filter(|task| task.step.is_some()).count(),
            has_wall_clock: has_services || has_read_wall_clock,
            has_store: self.sim.has_store,
            failure_timeout: timeouts.min().unwrap_or(MIN_TIMEOUT),
        }
    }

    /// Runs a plan, and then the test's checks.
    pub fn once(&self, plan: &FaultPlan) -> Run {
        let name = format!("seed {}\nreplay: {}", plan.seed, replay_command(plan.seed));
        let check = |history: &History| {
            self.sim.checks.iter().find_map(|(name, check)| {
                let message = panics::catch(|| check(history)).err()?;
                Some(Violation { promise: name.clone(), message, at: history.now, task: None })
            })
        };
        self.watchdog.watch(name, |overdue| self.simulate(plan, overdue, check))
    }

    fn simulate(
        &self,
        plan: &FaultPlan,
        overdue: &Overdue,
        check: impl FnOnce(&History) -> Option<Violation>,
    ) -> Run {
        let (sim, test) = (&self.sim, &self.test);
        let mains = sim.replicas().into_iter().map(|node| (node, sim.group_of(node).main.clone()));
        let supervisors = mains.filter_map(|(node, main)| Some((node, Supervisor::new(main?))));
        let worlds = sim.worlds.iter().map(|make| make()).collect();
        let scenario =
            Users { sim, test, worlds, supervisors: RefCell::new(supervisors.collect()) };
        let has_stores = (0..sim.count()).map(|node| sim.has_store && node > 0).collect();
        let rules = Rules { has_stores, ..Rules::new(2 * TICK) };
        let harness =
            Harness::new(Arc::new(plan.clone()), sim.count(), rules, Some(sim.time_limit));
        let Run { mut history, violation } =
            logs::capture(|| hosted::run(&scenario, harness, None, overdue));
        let hasty = history.lives.iter().find(|life| life.failure_timeout < MIN_TIMEOUT);
        assert!(
            hasty.is_none(),
            "a simulated node's `failure_timeout` must be at least {MIN_TIMEOUT:?}"
        );
        history.worlds = scenario.worlds.iter().map(|(world, _)| world.clone()).collect();
        // A panic comes first, as it is likely to be the cause of whatever else went wrong.
        let violation = sim.allowed.judge(&history).or(violation).or_else(|| check(&history));
        let violation = violation
            .map(|it| Violation { task: it.task.or_else(|| history.likeliest_culprit()), ..it });
        // What the destructors of killed services do has no bearing any more.
        let _ = panics::catch(|| logs::capture(|| drop(scenario)));
        Run { history, violation }
    }

    pub(super) fn tally(&self, plan: &FaultPlan, history: &History) -> Tally {
        let marks = self.sim.marks.iter().map(|(_, is_hit)| u64::from(is_hit(history))).collect();
        let planned =
            if let FaultSource::Planned(_) = self.sim.faults { plan.faults.len() } else { 0 };
        let strikes =
            (0..planned).map(|place| u64::from(history.struck.contains(&place))).collect();
        let mut tally = Tally { marks, strikes, ..Tally::default() };
        tally.summary.add(history);
        tally
    }
}

struct Users<'a> {
    sim: &'a Sim,
    test: &'a Test,
    worlds: Vec<super::World>,
    supervisors: RefCell<BTreeMap<usize, Supervisor>>,
}

impl Scenario for Users<'_> {
    fn describe(
        &self,
        node: usize,
        builder: NodeBuilder,
        state: &NodeState,
    ) -> (NodeBuilder, bool) {
        let builder = builder.state(WallClock(state.clone()));
        let builder = self.worlds.iter().fold(builder, |builder, (_, give)| give(builder));
        let builder = (self.sim.group_of(node.max(1)).describe)(builder);
        let builder =
            if node == 0 { (self.sim.client)(builder.name("n0").slots(0)) } else { builder };
        let builder = match (self.sim.has_store, node) {
            (false, _) => builder,
            (true, 0) => builder.passive_store(state.clone()),
            (true, _) => builder.store(state.clone()),
        };
        (self.sim.policies.apply(builder), true)
    }

    fn test(&self) -> Option<Test> {
        Some(self.test.clone())
    }

    fn intercept(&self, order: Order, state: &NodeState) -> bool {
        let mut supervisors = self.supervisors.borrow_mut();
        supervisors.get_mut(&state.node).is_some_and(|supervisor| supervisor.obey(order, state))
    }

    fn tick(&self, states: &[NodeState], nodes: &[Option<Node>]) {
        for (node, supervisor) in &mut *self.supervisors.borrow_mut() {
            supervisor.tick(nodes[*node].as_ref(), &states[*node]);
        }
    }
}
