//! Random clusters and tasks.

use super::{
    Dice, Faults, Targets, batches, deploy, durable, jobs, limits, ordinary, policies, rack, solo,
};
use crate::plan::{Ending, Failover, Mapping, NodeSpec, Owner, Queue, TaskSpec, Where};
use crate::{FaultKind, FaultPlan};
use std::time::Duration;
use strum::VariantArray;

/// A family of plans, one for each seed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[cfg_attr(test, derive(strum::VariantArray))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Workload {
    /// Every feature, policy and fault. Two seeds in five have one situation with nothing else in its
    /// way, and the others some of each.
    #[default]
    Mixed,
    /// Large tasks and results over links that are cut, reset and slowed.
    Links,
    /// Few slots and long queues, with priorities, timeouts and cancels.
    Queues,
    /// Nodes that leave, join and restart, mostly with failover off.
    Drain,
    /// MapReduce jobs, with faults aimed at each phase.
    #[strum(serialize = "mapreduce")]
    MapReduce,
    /// Lopsided queues of tasks that may be stolen.
    Stealing,
    /// Trees of forks, balanced and very unbalanced.
    #[strum(serialize = "forkjoin")]
    ForkJoin,
    /// Aggregators and their producers.
    Aggregate,
    /// Ten racks, of which one is lost at once. The tasks number the square of the nodes.
    Rack,
    /// Five nodes and fifty plain tasks a second for a minute, for measuring the simulator.
    Steady,
    /// Mixed builds, clients that submit as they start, addresses that go to other clusters, and
    /// nodes with one name and address.
    Deploy,
    /// Sick nodes, nested tasks that hold locks, slow readers, and mixed priorities and sizes. In
    /// most seeds no node dies and no link breaks.
    Ordinary,
    /// Queues by deadline, age and tenant, mappings that learn or wait, and second attempts.
    Policies,
    /// Durable tasks and schedules, while the store fails and all nodes die at once or are replaced.
    Durable,
    /// Resources, limits, rates and delays on tasks of every kind, and parents that hold what their
    /// children need. In half of the seeds nodes only die, leave and join.
    Limits,
    /// Random graphs of kept values, whose holders die, drain and spill.
    Pipelines,
    /// Maps of many small tasks at several priorities, which travel as batches.
    Batches,
}

/// Turns some groups of plain tasks into `map`s, and gives some nodes small quotas and payloads.
fn add_maps_and_quotas(plan: &mut FaultPlan, dice: &mut Dice) {
    for spec in &mut plan.tasks {
        let is_whole = spec.job.is_none()
            && spec.tree.is_none()
            && spec.aggregator.is_none()
            && spec.graph.is_none();
        if is_whole && spec.keys == 0 && !spec.broadcast && spec.count <= 8 && dice.chance(0.25) {
            spec.map = dice.pick(&[2, 5, 12]);
            if dice.chance(0.5) {
                plan.nodes[spec.owner.0].max_tasks = dice.pick(&[1, 3, 8]);
            }
        }
        if spec.size.max(spec.result_size) > 0 && dice.chance(0.1) {
            let node = dice.number(0..=plan.nodes.len() - 1);
            plan.nodes[node].max_payload = dice.pick(&[2_000, 20_000]);
        }
    }
}

/// How likely a group of tasks is to have each feature.
struct Odds {
    failover: f64,
    large: f64,
    priority: f64,
    limits: f64,
    misbehaviour: f64,
    placement: f64,
    keys: f64,
    extras: f64,
}

impl Workload {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::Mixed,
        Self::Links,
        Self::Queues,
        Self::Drain,
        Self::MapReduce,
        Self::Stealing,
        Self::ForkJoin,
        Self::Aggregate,
        Self::Rack,
        Self::Steady,
        Self::Deploy,
        Self::Ordinary,
        Self::Policies,
        Self::Durable,
        Self::Limits,
        Self::Pipelines,
        Self::Batches,
    ];

    /// The plan for `seed`, with as many nodes as that picks.
    pub fn plan(self, seed: u64) -> FaultPlan {
        self.plan_for(seed, None)
    }

    /// The plan for `seed` on a cluster of `nodes`, if that is given.
    ///
    /// # Panics
    /// If `nodes` is zero.
    pub fn plan_for(self, seed: u64, nodes: Option<usize>) -> FaultPlan {
        assert_ne!(nodes, Some(0), "a cluster needs a node");
        let (mut plan, dice) = (self.draw(seed, nodes), &mut Dice::new(seed.rotate_left(16)));
        match self {
            Self::Limits => limits::add(&mut plan, dice, 0.6),
            Self::Durable | Self::Pipelines if dice.chance(0.4) => {
                limits::add(&mut plan, dice, 0.5)
            }
            Self::Mixed if dice.chance(0.2) => limits::add(&mut plan, dice, 0.6),
            Self::Batches if dice.chance(0.1) => batches::add_flood(&mut plan, dice),
            _ => {}
        }
        plan
    }

    fn draw(self, seed: u64, nodes: Option<usize>) -> FaultPlan {
        let dice = &mut Dice::new(seed);
        let mut plan = FaultPlan::new().with_seed(seed);
        let (span, faults) = match self {
            Self::Rack => return rack::plan(plan, dice, nodes),
            Self::Mixed if nodes.is_none() && Dice::new(seed.reverse_bits()).chance(0.42) => {
                return solo::plan(plan, dice);
            }
            Self::Durable => return durable::plan(plan, dice, nodes),
            Self::Mixed if nodes.is_none() && Dice::new(seed.rotate_left(32)).chance(0.15) => {
                return durable::plan(plan, dice, nodes);
            }
            Self::Mixed if Dice::new(seed.rotate_left(48)).chance(0.1) => {
                return Self::Pipelines.draw(seed, nodes);
            }
            Self::Mixed if Dice::new(seed.rotate_left(40)).chance(0.1) => {
                return Self::Batches.draw(seed, nodes);
            }
            Self::Steady => (steady(&mut plan, nodes.unwrap_or(5)), Faults::all().count(3..=3)),
            _ => (self.swarm(&mut plan, dice, nodes), self.faults(dice)),
        };
        let jobs = plan.tasks.iter().filter_map(|spec| spec.job.as_ref());
        let steps = jobs.map(|job| usize::from(job.splits + job.partitions.max(4))).sum();
        let trees = plan.tasks.iter().filter(|spec| spec.tree.is_some()).count();
        let stages =
            plan.tasks.iter().filter_map(|it| Some(it.graph.as_ref()?.steps as u32 * it.count));
        let attempts = plan.task_count() + steps + 8 * trees + stages.sum::<u32>() as usize;
        let nodes = plan.nodes.len();
        let (failure_timeout, has_wall_clock, has_store) = (plan.failure_timeout, false, false);
        let targets =
            Targets { nodes, span, attempts, steps, failure_timeout, has_wall_clock, has_store };
        plan.faults = faults.draw(dice, &targets);
        for parent in plan.tasks.iter_mut().filter(|spec| spec.children > 0) {
            parent.resumes = dice.chance(0.5);
        }
        match self {
            Self::Deploy => deploy::add(&mut plan, dice, &targets, 0.7),
            Self::Mixed => deploy::add(&mut plan, dice, &targets, 0.15),
            _ => {}
        }
        if !matches!(self, Self::Steady | Self::Batches) {
            add_maps_and_quotas(&mut plan, dice);
        }
        match self {
            Self::Ordinary => {
                if dice.chance(0.75) {
                    plan.faults.clear();
                }
                ordinary::add(&mut plan, dice, &targets, 0.3);
            }
            Self::Policies => {
                if dice.chance(0.3) {
                    plan.faults.clear();
                }
                ordinary::add(&mut plan, dice, &targets, 0.1);
                policies::add(&mut plan, dice, &targets, 0.4);
            }
            Self::Mixed => {
                ordinary::add(&mut plan, dice, &targets, 0.05);
                policies::add(&mut plan, dice, &targets, 0.05);
            }
            _ => {}
        }
        plan
    }

    fn faults(self, dice: &mut Dice) -> Faults {
        use FaultKind::*;
        match self {
            Self::Links => {
                Faults::only([Reset, Blip, Slow, Cut, Sever, Partition, Pause, Drift, Restart])
            }
            Self::Drain => Faults::only([Leave, Leave, Leave, Join, Restart, Blip, Reset]),
            Self::Limits if dice.chance(0.5) => {
                Faults::only([Crash, PowerLoss, Restart, Leave, Join, Reset])
            }
            Self::Pipelines if dice.chance(0.3) => Faults::only([Leave, Leave, Leave, Join]),
            _ => Faults::all(),
        }
    }

    /// Fills in the cluster and the tasks, and returns about how long they are submitted for.
    fn swarm(self, plan: &mut FaultPlan, dice: &mut Dice, nodes: Option<usize>) -> Duration {
        let timeout = Duration::from_secs(dice.pick(&[1, 1, 2, 5]));
        (plan.failure_timeout, plan.gossip) = (timeout, dice.chance(0.5));
        plan.latency = Duration::from_micros(dice.pick(&[100, 1_000, 5_000, 20_000]));
        let nodes = nodes.unwrap_or(dice.pick(&[2, 3, 3, 4, 5, 5, 7]));
        let (varied, queue) = (
            dice.chance(0.6),
            dice.pick(&[Queue::Priority, Queue::Priority, Queue::Fifo, Queue::FairShare]),
        );
        let quorum = if dice.chance(0.1) { nodes / 2 + 1 } else { 0 };
        plan.nodes.extend((0..nodes).map(|node| NodeSpec {
            slots: match self {
                _ if node == 0 && nodes > 1 && dice.chance(0.4) => 0,
                Self::Queues => 1,
                _ => dice.pick(&[1, 1, 2, 4]),
            },
            site: u8::from(varied && dice.chance(0.4)),
            rack: u8::from(varied && dice.chance(0.4)),
            labelled: varied && dice.chance(0.5),
            queue,
            dial_only: varied && node > 0 && dice.chance(0.1),
            unregistered: varied && node > 1 && dice.chance(0.1),
            min_members: quorum as u16,
            no_stealing: varied && dice.chance(0.1),
            ..NodeSpec::default()
        }));
        let mut on = |odds: f64| if dice.chance(0.6) { odds } else { 0.0 };
        let mut odds = Odds {
            failover: 0.3 + on(0.5),
            large: on(0.2),
            priority: on(0.7),
            limits: on(0.3),
            misbehaviour: on(0.3),
            placement: on(0.4),
            keys: on(0.3),
            extras: on(0.2),
        };
        match self {
            Self::Links => odds.large = 0.6,
            Self::Queues => (odds.priority, odds.limits) = (0.9, 0.4),
            Self::Drain => (odds.failover, odds.misbehaviour) = (0.2, 0.0),
            Self::Stealing => (odds.keys, odds.extras) = (0.8, odds.extras / 2.0),
            Self::Limits => (odds.limits, odds.extras) = (0.3, 0.25),
            _ => {}
        }
        let span = dice.time(timeout, 1.0, 4.0);
        let owner =
            |dice: &mut Dice| Owner(if dice.chance(0.6) { 0 } else { dice.number(0..=nodes - 1) });
        for _ in 0..dice.number(
            if matches!(
                self,
                Self::MapReduce
                    | Self::ForkJoin
                    | Self::Aggregate
                    | Self::Ordinary
                    | Self::Pipelines
                    | Self::Batches
            ) {
                0..=2
            } else {
                4..=12
            },
        ) {
            plan.tasks.push(TaskSpec { owner: owner(dice), ..group(dice, &odds, timeout, span) });
        }
        let has_all_kinds =
            matches!(self, Self::Mixed | Self::Ordinary | Self::Policies | Self::Limits);
        if self == Self::MapReduce || (has_all_kinds && dice.chance(0.25)) {
            for _ in 0..dice.number(1..=3) {
                plan.tasks.push(TaskSpec { owner: owner(dice), ..jobs::job(dice, timeout, span) });
            }
            let memory = dice.pick(&[0, 1024, 1024, 200_000]);
            plan.nodes.iter_mut().for_each(|node| node.shuffle_memory = memory);
        }
        if self == Self::ForkJoin || (has_all_kinds && dice.chance(0.25)) {
            for _ in 0..dice.number(1..=2) {
                plan.tasks.push(TaskSpec { owner: owner(dice), ..jobs::tree(dice, timeout, span) });
            }
        }
        if self == Self::Aggregate || (has_all_kinds && dice.chance(0.25)) {
            for _ in 0..dice.number(1..=2) {
                plan.tasks
                    .push(TaskSpec { owner: owner(dice), ..jobs::aggregator(dice, timeout, span) });
            }
            let memory = dice.pick(&[0, 1024, 30_000]);
            plan.nodes.iter_mut().for_each(|node| node.aggregator_memory = memory);
        }
        if self == Self::Pipelines {
            for _ in 0..dice.number(1..=3) {
                plan.tasks
                    .push(TaskSpec { owner: owner(dice), ..jobs::graph(dice, timeout, span) });
            }
            let memory = dice.pick(&[0, 0, 1024, 200_000]);
            plan.nodes.iter_mut().for_each(|node| node.shuffle_memory = memory);
        }
        if self == Self::Batches {
            batches::add(plan, dice, span);
        }
        plan.tasks.sort_by_key(|spec| spec.at);
        span
    }
}

fn steady(plan: &mut FaultPlan, nodes: usize) -> Duration {
    plan.nodes = vec![NodeSpec { slots: 2, ..NodeSpec::default() }; nodes];
    let (every, work, count) = (Duration::from_millis(20), Duration::from_millis(50), 3000);
    plan.tasks.push(TaskSpec {
        count,
        every,
        work,
        failover: Failover::Remap(3),
        ..TaskSpec::default()
    });
    every * count
}

fn group(dice: &mut Dice, odds: &Odds, timeout: Duration, span: Duration) -> TaskSpec {
    let mut spec = TaskSpec {
        count: dice.number(1..=16) as u32,
        at: dice.time(span, 0.0, 0.7),
        ..TaskSpec::default()
    };
    let longest = dice.pick(&[0.0, 0.01, 0.1, 0.1, 0.5, 1.5]);
    spec.work = dice.time(timeout, 0.0, longest);
    match longest {
        // Enough quick tasks at once earn their owner more credit.
        0.0 if dice.chance(0.5) => spec.count *= 6,
        _ if dice.chance(0.6) => spec.every = dice.time(span / spec.count, 0.0, 0.8),
        _ => {}
    }
    if dice.chance(odds.failover) {
        let retries = dice.number(1..=3) as u32;
        spec.failover =
            if dice.chance(0.6) { Failover::Remap(retries) } else { Failover::RandomNode(retries) };
        spec.backoff = dice.chance(0.3).then(|| dice.time(timeout, 0.01, 0.5));
    }
    if dice.chance(odds.large) {
        let sizes = [0, 1_000, 3_000, 30_000, 200_000];
        (spec.size, spec.result_size, spec.count) =
            (dice.pick(&sizes), dice.pick(&sizes), spec.count.min(8));
    }
    if dice.chance(odds.priority) {
        spec.priority = dice.number(0..=6) as i32 - 2;
    }
    if dice.chance(odds.misbehaviour) {
        spec.ends = dice.pick(&[
            Ending::Error,
            Ending::Error,
            Ending::Panic,
            Ending::Hang,
            Ending::Crash,
            Ending::Undecodable,
        ]);
        spec.recovers_after = dice.number(0..=2) as u32;
    }
    if dice.chance(odds.limits) || spec.ends == Ending::Hang {
        let limit = Some(dice.time(spec.work.max(timeout / 10), 0.05, 3.0));
        spec.blocking = dice.chance(0.4);
        match dice.number(0..=2) {
            0 => spec.timeout = limit,
            1 => spec.attempt_timeout = limit,
            _ => spec.cancel_after = limit,
        }
    }
    if dice.chance(odds.limits / 2.0) {
        race(dice, &mut spec, timeout);
    }
    if dice.chance(odds.placement) {
        spec.filter = dice.pick(Where::VARIANTS);
    }
    if dice.chance(odds.placement) {
        spec.mapping = dice.pick(Mapping::BY_LOAD_OR_PLACE);
    }
    if dice.chance(odds.keys) {
        spec.keys = dice.pick(&[1, 1, 4, 12]);
        spec.stealable = dice.chance(0.2 + odds.keys);
        spec.count = spec.count.min(48 / u32::from(spec.keys));
    }
    if spec.ends == Ending::Crash {
        (spec.count, spec.keys) = (1, spec.keys.min(1));
    } else if dice.chance(odds.extras) {
        (spec.broadcast, spec.keys, spec.count) = (true, 0, spec.count.min(3));
    }
    spec.checkpoint = dice.chance(odds.extras);
    if dice.chance(odds.extras) {
        (spec.children, spec.count) = (dice.number(1..=3) as u8, spec.count.min(6));
    }
    spec
}

/// Sets up a race that settings drawn one by one would hardly ever meet.
fn race(dice: &mut Dice, spec: &mut TaskSpec, timeout: Duration) {
    spec.work = dice.time(timeout, 0.02, 0.2);
    spec.failover = Failover::RandomNode(2);
    if dice.chance(0.5) {
        // The result crosses the order to stop.
        let early = Duration::from_millis(dice.pick(&[1, 3, 5, 12, 20]));
        spec.ends = Ending::Value;
        spec.attempt_timeout = Some(spec.work.saturating_sub(early).max(early));
    } else {
        // The cancel comes between two attempts.
        (spec.ends, spec.backoff) = (Ending::Error, Some(timeout / 2));
        spec.cancel_after = Some(spec.work + dice.time(timeout, 0.05, 0.4));
    }
}
