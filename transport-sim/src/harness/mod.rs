//! What all engines share: it keeps the history, checks it, and says what is to happen when.

mod clock;
mod conditions;
mod durable;
mod faults;
mod ids;
mod observation;
mod oracle;
mod review;
mod runs;
mod store;

pub(crate) use clock::Clock;
pub(crate) use conditions::{Conditions, Power, SICK, SICK_POLL, Sickness, wait_while};
pub(crate) use ids::Work;
pub(crate) use observation::Observation;
pub(crate) use oracle::{Oracle, partition};
pub(crate) use runs::Share;
pub(crate) use store::{Call, EPOCH};
#[cfg(feature = "processes")]
pub(crate) use store::{Course, Probe};

use crate::check::{self, Rules};
use crate::plan::Cue;
use crate::script::Role;
use crate::{Fault, FaultPlan, History, Promise, TaskRecord, Violation, Who};
use review::Phase;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tasklane::{Member, Stats, TaskId};
use tasklane_core::internals::Event;

/// Something for the engine to do.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) enum Order {
    Start(usize),
    /// Whether its peers are told depends on the power that it has now.
    Kill(usize),
    Leave(usize, Duration),
    /// An operator asks the node to leave.
    Drain(usize, Duration),
    Reset(usize, usize),
    Damage(usize),
    /// Whatever waits for the conditions to change should look again.
    ConditionsChanged,
    /// The `nth` task of one of the plan's groups.
    Submit {
        group: usize,
        nth: u32,
    },
    Cancel {
        group: usize,
        nth: u32,
    },
}

enum Item {
    /// With its place in the plan, if it is one of that.
    Strike(Fault, Option<usize>),
    Heal(usize),
    Order(Order),
    /// It was due while this node was starting.
    Deferred(usize, Order),
}

/// What an engine counts for the review.
#[derive(Default)]
pub(crate) struct Counts {
    /// For each node, the submissions whose outcomes have not been delivered.
    pub handles: Vec<usize>,
    /// The ends of connections that living nodes hold.
    pub connections: usize,
    pub writes: u64,
    pub bytes: u64,
    /// The user's own future has not ended.
    pub test_runs: bool,
    /// The services whose processes have not ended.
    pub services: usize,
}

pub(crate) struct Harness {
    pub plan: Arc<FaultPlan>,
    pub history: History,
    pub conditions: Conditions,
    pub counts: Counts,
    pub oracle: Oracle,
    pub store: store::Store,
    books: durable::Books,
    ids: ids::Ids,
    runs: runs::Runs,
    pub violation: Option<Violation>,
    /// How long the work may take once faults and submissions have stopped.
    pub time_limit: Duration,
    /// It runs a user's test, whose first node never dies.
    is_test: bool,
    pub rules: Rules,
    /// The nodes whose services have been told to shut down, and have not exited.
    pub stopping: BTreeSet<usize>,
    /// The engine's clock, and its reading when the cluster had formed.
    now: Duration,
    origin: Option<Duration>,
    /// Each node's present life.
    lives: Vec<Option<usize>>,
    /// How often each node has been started.
    starts: Vec<u32>,
    /// What the user of each node will do once its `start` has returned.
    deferred: BTreeMap<usize, Vec<Order>>,
    /// When the user of each node was last told to have it leave.
    told_to_leave: BTreeMap<usize, Duration>,
    agenda: BTreeMap<(Duration, u64), Item>,
    serial: u64,
    /// The plan's steps that wait for an event, each with how many more it lets pass.
    cues: Vec<(usize, u32)>,
    /// Faults that began while their nodes were down, by their places in the plan and the history.
    unfelt: Vec<(usize, usize)>,
    phase: Phase,
    next_review: Duration,
    /// When faults and submissions stopped, or will have, and the time, writes and bytes at the last.
    calm: Duration,
    traffic: (Duration, u64, u64),
}

impl Harness {
    pub fn new(
        plan: Arc<FaultPlan>,
        nodes: usize,
        rules: Rules,
        time_limit: Option<Duration>,
    ) -> Self {
        let bandwidth = plan.nodes.iter().map(|node| node.bandwidth).enumerate();
        let bandwidth = bandwidth.filter(|(_, limit)| *limit > 0).collect();
        let mut harness = Self {
            history: History::for_tasks(plan.task_count()),
            conditions: Conditions {
                power: vec![Power::Idle; nodes],
                bandwidth,
                active: Vec::new(),
            },
            counts: Counts {
                handles: vec![0; nodes],
                test_runs: time_limit.is_some(),
                ..Counts::default()
            },
            oracle: Oracle::default(),
            store: store::Store::default(),
            books: durable::Books::default(),
            ids: ids::Ids::default(),
            runs: runs::Runs::default(),
            violation: None,
            time_limit: time_limit.unwrap_or_default() + plan.time_limit(),
            is_test: time_limit.is_some(),
            rules,
            stopping: BTreeSet::new(),
            now: Duration::ZERO,
            origin: None,
            lives: vec![None; nodes],
            starts: vec![0; nodes],
            deferred: BTreeMap::new(),
            told_to_leave: BTreeMap::new(),
            agenda: BTreeMap::new(),
            serial: 0,
            cues: Vec::new(),
            unfelt: Vec::new(),
            phase: Phase::Forming,
            next_review: Duration::ZERO,
            calm: Duration::ZERO,
            traffic: Default::default(),
            plan,
        };
        for node in (0..nodes)
            .filter(|node| harness.is_immortal(*node) || !harness.plan.joins_later(*node))
            .collect::<Vec<_>>()
        {
            (harness.conditions.power[node], harness.starts[node]) = (Power::Running, 1);
            harness.schedule(Duration::ZERO, Item::Order(Order::Start(node)));
        }
        harness
    }

    fn is_immortal(&self, node: usize) -> bool {
        node == 0 && self.is_test
    }

    /// Whether the node that was last started with this number is of another cluster.
    fn is_stranger(&self, node: usize) -> bool {
        let is_reused = self.plan.nodes.get(node).is_some_and(|spec| spec.reused);
        is_reused && self.starts[node].is_multiple_of(2)
    }

    /// The configured peers of the node that was last started with this number.
    pub fn peers_of(&self, node: usize) -> Vec<String> {
        if self.is_stranger(node) { Vec::new() } else { self.plan.peers_of(node, self.lives.len()) }
    }

    fn is_starting(&self, node: usize) -> bool {
        let has_started = self.lives[node].is_some_and(|life| self.history.lives[life].has_started);
        self.conditions.power[node] == Power::Running && !has_started
    }

    /// Has the user of `node` do something, as soon as it has a node to do it with.
    fn order(&mut self, node: usize, order: Order, orders: &mut Vec<Order>) {
        if self.is_starting(node) {
            return self.deferred.entry(node).or_default().push(order);
        }
        if let Order::Leave(..) | Order::Drain(..) = order {
            self.told_to_leave.insert(node, self.now);
        }
        orders.push(order);
    }

    /// The `start` of a node has returned.
    fn started(&mut self, node: usize) {
        for order in self.deferred.remove(&node).unwrap_or_default() {
            self.schedule(Duration::ZERO, Item::Deferred(node, order));
        }
        let plan = self.plan.clone();
        for (group, spec) in plan.tasks.iter().enumerate() {
            if spec.at_start && spec.owner.0 == node && self.has_begun() {
                self.schedule(Duration::ZERO, Item::Order(Order::Submit { group, nth: 0 }));
            }
        }
    }

    fn begin_life(&mut self, node: usize, member: &Member) {
        let life = self.history.begin(node, member);
        self.lives[node] = Some(life);
        self.history.lives[life].is_stranger = self.is_stranger(node);
        if !self.has_begun() {
            return;
        }
        // More peers would only list the same nodes again.
        let peers =
            self.peers_of(node).into_iter().take(3).filter_map(|peer| match peer.try_into() {
                Ok(Who::Node(peer)) => self.lives[peer],
                _ => None,
            });
        let known = |peer: usize| {
            let views = self.history.lives[peer].peers.iter().filter(|(_, view)| view.linked);
            views.map(|(known, _)| *known).chain([peer]).map(move |known| (peer, known))
        };
        self.history.lives[life].known_at_start = peers.flat_map(known).collect();
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    #[inline]
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
        self.commit_until(now);
        self.history.now = self.origin.map_or(Duration::ZERO, |origin| now.saturating_sub(origin));
    }

    pub fn has_begun(&self) -> bool {
        self.origin.is_some()
    }

    /// Whether nothing is planned any more, so that a review will look at the counts.
    pub fn is_quiet(&self) -> bool {
        self.agenda.is_empty()
    }

    pub fn is_over(&self) -> bool {
        self.violation.is_some() || self.phase == Phase::Done
    }

    /// Records nothing more.
    pub fn close(&mut self) {
        self.lives.fill(None);
    }

    #[inline]
    pub fn next_due(&self) -> Duration {
        self.agenda
            .first_key_value()
            .map_or(self.next_review, |((at, _), _)| self.next_review.min(*at))
    }

    fn schedule(&mut self, delay: Duration, item: Item) {
        self.schedule_at(self.now + delay, item);
    }

    fn schedule_at(&mut self, time: Duration, item: Item) {
        self.serial += 1;
        self.agenda.insert((time, self.serial), item);
    }

    /// Ends the run, unless something else has.
    pub fn violate(&mut self, promise: impl ToString, message: String, task: Option<TaskId>) {
        let (promise, at) = (promise.to_string(), self.history.now);
        self.violation.get_or_insert(Violation { promise, message, at, task });
    }

    /// Takes the verdict on the result of one of a group's jobs.
    pub fn judge(&mut self, group: usize, verdict: Result<(), String>) {
        if let Err(problem) = verdict {
            let is_root = |task: &&TaskRecord| task.step.is_none() && task.parent.is_none();
            let of_group =
                |task: &&TaskRecord| Role::of(&task.payload).is_some_and(|it| it.group == group);
            let job = self.history.tasks.iter().filter(is_root).rfind(of_group).map(|task| task.id);
            self.violate(Promise::JobIsExact, problem, job);
        }
    }

    /// The cluster has formed, so the plan's clock starts.
    fn begin(&mut self) {
        self.origin = Some(self.now);
        let plan = self.plan.clone();
        for (group, spec) in
            plan.tasks.iter().enumerate().filter(|(_, it)| it.count > 0 && !it.at_start)
        {
            self.schedule(spec.at, Item::Order(Order::Submit { group, nth: 0 }));
        }
        for (place, step) in plan.faults.iter().enumerate() {
            match step.on {
                Some(_) => self.cues.push((place, step.nth - 1)),
                None => {
                    let fault = Fault { action: step.fault.clone(), lasting: step.lasting };
                    self.schedule(step.after, Item::Strike(fault, Some(place)));
                }
            }
        }
    }

    /// Adds to `orders` some of what is due, which the engine must carry out before it asks again.
    /// Returns false if nothing was due.
    pub fn advance(
        &mut self,
        stats: impl Fn(usize) -> Option<Stats>,
        orders: &mut Vec<Order>,
    ) -> bool {
        if self.is_over() {
            return false;
        }
        let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.now)
        else {
            let is_due = self.next_review <= self.now;
            if is_due {
                self.review(&stats, orders);
            }
            return is_due;
        };
        let ((due, _), item) = entry.remove_entry();
        match item {
            Item::Strike(fault, step) => self.strike(fault, step, orders),
            Item::Heal(fault) => self.heal(fault, orders),
            Item::Order(order) => {
                if let Order::Submit { group, nth } = order {
                    let spec = &self.plan.tasks[group];
                    let (next, cancel) =
                        ((nth + 1 < spec.count).then_some(spec.every), spec.cancel_after);
                    cancel.into_iter().for_each(|after| {
                        self.schedule(after, Item::Order(Order::Cancel { group, nth }))
                    });
                    // An engine that comes only once in a tick must not slow the plan's rate.
                    next.into_iter().for_each(|after| {
                        self.schedule_at(
                            due + after,
                            Item::Order(Order::Submit { group, nth: nth + 1 }),
                        )
                    });
                }
                match order {
                    Order::Submit { group, .. } | Order::Cancel { group, .. } => {
                        self.order(self.plan.tasks[group].owner.0, order, orders)
                    }
                    _ => orders.push(order),
                }
            }
            Item::Deferred(node, order) => {
                if let Order::Leave(_, grace) | Order::Drain(_, grace) = order {
                    self.unsettle(grace);
                }
                self.order(node, order, orders);
            }
        }
        self.unsettle(Duration::ZERO);
        true
    }

    /// Adds an event to the history. Returns whether it has set off a fault that is due at once.
    #[inline]
    pub fn record(&mut self, node: usize, member: &Member, event: Event) -> bool {
        if matches!(event, Event::Began { .. }) {
            self.begin_life(node, member);
        }
        // The dead are silent, whatever their destructors do.
        let life = self.lives[node].filter(|life| self.history.lives[*life].member == *member);
        life.is_some_and(|life| self.record_of(life, event))
    }

    /// As [`record`](Self::record), also for the last words of a life that has been ended.
    #[inline]
    pub fn record_of(&mut self, life: usize, event: Event) -> bool {
        let node = self.history.lives[life].node;
        if self.violation.is_some() {
            return false;
        }
        let task = self.history.place_of_subject(&event);
        if let Err(violation) = check::check(&self.history, &self.rules, (life, task), &event) {
            self.violation = Some(violation);
        }
        let cue = match event {
            Event::Placed(id, _) => Some((Cue::Placed, id)),
            Event::Entered(id) => Some((Cue::Started, id)),
            Event::Exited(id, _) => Some((Cue::Finished, id)),
            Event::AttemptFailed(id, _) => Some((Cue::Failed, id)),
            Event::StopSent(id) => Some((Cue::Stopped, id)),
            Event::Discovered(_) if self.lives[node] == Some(life) => {
                self.started(node);
                None
            }
            Event::Left if self.lives[node] == Some(life) => {
                (self.conditions.power[node], self.lives[node]) = (Power::Idle, None);
                None
            }
            _ => None,
        };
        self.history.record((life, task), event);
        let is_awaited = |cue| self.cues.iter().any(|it| self.plan.faults[it.0].on == Some(cue));
        cue.filter(|it| is_awaited(it.0)).is_some_and(|(cue, attempt)| self.cue(cue, attempt))
    }
}
