//! One simulated node: its core, and a driver that does for it what the real one does.

use super::Outside;
use super::caller::Caller;
use super::durable::{self, Askers, ERRAND};
use super::duties::Duties;
use super::graphs::Graphs;
use super::net::{EndId, Segment};
use super::producers::Producers;
use super::slots::Slots;
use super::steps::Outputs;
use super::timeline::{Boot, Due, Job, Timeline};
use crate::Who;
use crate::harness::{Clock, Conditions, Order};
use crate::plan::{Build, GPU, LABEL};
use crate::script::Script;
use crate::script::build::Current;
use crate::script::graph::Stage;
use crate::script::sink::Store;
use crate::script::tree::Branch;
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane::{DialError, Member, Sink, Stats, Task};
use tasklane_core::Time;
use tasklane_core::driver::{Config, ConnEvent, ConnId, Core, Kind, NextTurn, Profile, Settings};
use tasklane_core::internals::operator::{Inquiry, Question};
use tasklane_core::internals::{Event, Report, RunId, SLOTLESS};

pub(super) static KIND: Kind = Kind::new(Script::<Current>::NAME, 0);
pub(super) static NEXT: Kind = Kind::new(KIND.name, 1);
pub(super) static JOB: Kind = Kind::new("job", 0);
pub(super) static TREE: Kind = Kind::new(Branch::NAME, 0);
pub(super) static STAGE: Kind = Kind::new(Stage::NAME, 0);
pub(super) static SINK: Kind = Kind::new(Store::NAME, 0);

/// All of a node but its core.
pub(super) struct Machine {
    pub boot: Boot,
    pub me: Member,
    pub settings: Settings,
    pub caller: Caller,
    pub askers: Askers,
    pub slots: Slots,
    pub outputs: Outputs,
    pub graphs: Graphs,
    pub producers: Producers,
    pub ends: BTreeMap<ConnId, EndId>,
    /// What came up while it was paused.
    pub deferred: Vec<Job>,
    pub has_left: bool,
    /// A fault has been set off, which strikes before the driver hears from the slots again.
    pub struck: bool,
    /// How many more turns pass before its core is validated.
    unchecked_turns: usize,
    /// Those that the driver has taken from the slots. Empty between turns.
    reports: Vec<(RunId, Report)>,
    clock: Clock,
    /// What the clock showed as its present job began.
    pub now: Time,
    /// The earliest deadline on the timeline.
    armed: Duration,
}

impl Machine {
    pub fn new(boot: Boot, out: &mut Outside) -> (Self, Core) {
        let (plan, node) = (&out.harness.plan.clone(), boot.0);
        let (spec, name) = (&plan.nodes[node], plan.name_of(node));
        let mut profile = Profile::default();
        profile.is_named = true;
        profile.address = (!spec.dial_only).then(|| name.clone());
        (profile.site, profile.rack) = (spec.site.to_string(), spec.rack.to_string());
        (profile.machine, profile.name, profile.slots) = (name.clone(), name, spec.slots.into());
        profile.labels.extend(spec.labelled.then(|| (LABEL.0.into(), LABEL.1.into())));
        profile
            .labels
            .extend(out.simulator.policies.labels.clone().into_iter().filter(|_| spec.labelled));
        let resources = [(GPU, spec.gpus), (SLOTLESS, spec.max_slotless)].into_iter();
        profile
            .resources
            .extend(resources.filter(|it| it.1 > 0).map(|it| (it.0.into(), it.1.into())));
        let queue = out
            .simulator
            .policies
            .queue
            .as_ref()
            .map_or_else(|| spec.queue.policy(), |make| make());
        let queue = out.harness.rules.watch_queue(node, queue);
        let mut config = Config::new(profile, queue, out.time.rng.next_u64());
        let versions: &[_] = match spec.build {
            // Shapes are the codec's business, which this engine does not run.
            Build::Current | Build::SwappedFields | Build::InsertedVariant => &[&KIND],
            Build::NextVersion => &[&NEXT],
            Build::BothVersions => &[&KIND, &NEXT],
        };
        let kinds = versions.iter().copied().chain([&JOB, &TREE, &SINK, &ERRAND, &STAGE]);
        config.kinds.extend(kinds.filter(|_| !spec.unregistered));
        config.steal =
            Some(out.simulator.policies.steal.as_ref().map_or_else(|| spec.steal(), |make| make()));
        if spec.aggregator_memory > 0 {
            config.settings.aggregator_memory = spec.aggregator_memory as usize;
        }
        if spec.max_tasks > 0 {
            config.settings.max_tasks = spec.max_tasks.into();
        }
        if spec.max_payload > 0 {
            config.settings.max_payload = spec.max_payload as usize;
        }
        if spec.max_task_bytes > 0 {
            config.settings.max_task_bytes = spec.max_task_bytes as usize;
        }
        if spec.worker_memory > 0 {
            config.settings.worker_memory = spec.worker_memory as usize;
        }
        config.durable = spec.store.then(durable::setup);
        let slots = Slots::new(spec);
        config.settings.peers = out.harness.peers_of(node);
        config.settings.failure_timeout = plan.failure_timeout;
        config.settings.placement_timeout = plan.placement_timeout();
        config.settings.min_members = spec.min_members.max(1).into();
        (config.born, config.record, config.bug) = (out.time.now, true, out.simulator.bug);
        let mut clock =
            Clock::new(out.time.now, Duration::from_millis(out.time.rng.below(100_000) as u64));
        clock.set_percent(out.time.now, out.harness.conditions.clock_percent(node));
        let settings = config.settings.clone();
        let now = Time::ZERO + clock.read(out.time.now);
        let core = Core::new(config, now);
        let core = core.expect("a plan's settings are checked when it is made");
        let machine = Self {
            boot,
            me: core.me().clone(),
            caller: Caller::new(&settings),
            askers: Askers::default(),
            settings,
            slots,
            outputs: Outputs::default(),
            graphs: Graphs::default(),
            producers: Producers::default(),
            ends: BTreeMap::new(),
            deferred: Vec::new(),
            has_left: false,
            struck: false,
            unchecked_turns: 0,
            reports: Vec::new(),
            clock,
            now,
            armed: Duration::MAX,
        };
        (machine, core)
    }

    pub fn stats(&self, core: &Core) -> Stats {
        let mut stats = core.stats();
        let is_idle = self.slots.pool.is_idle() && self.caller.is_idle();
        stats.leftover = stats.leftover.or((!is_idle).then_some("its slots or its quota"));
        // This engine has no spill store. All counts as spilled, so that no budget is judged.
        stats.spilled_bytes = self.outputs.bytes();
        stats
    }

    pub fn record(&mut self, event: Event, out: &mut Outside) {
        self.struck |= out.harness.record(self.boot.0, &self.me, event);
    }

    /// The conditions have changed. A node that goes on after a pause finds things in any order.
    pub fn feel(&mut self, conditions: &Conditions, time: &mut Timeline) {
        self.clock.set_percent(time.now, conditions.clock_percent(self.boot.0));
        if !conditions.is_paused(self.boot.0) {
            self.deferred.drain(..).for_each(|job| match job {
                Job::Order(_) => time.at(time.now, Due::On(self.boot, job)),
                _ => time.soon(self.boot, job),
            });
            self.armed = Duration::MAX;
            time.soon(self.boot, Job::Drive);
        }
    }

    pub fn work(&mut self, job: Job, core: &mut Core, out: &mut Outside) {
        let now = Time::ZERO + self.clock.read(out.time.now);
        (self.now, self.struck) = (now, false);
        match job {
            Job::Deadline(at) if at != self.armed => return,
            Job::Deadline(_) => self.armed = Duration::MAX,
            Job::Drive => {}
            Job::Pull => self.pull(out),
            Job::Worked(run) => self.worked(run, out),
            Job::Recovered(run) => self.recover(run, out),
            Job::Await(group, nth) => self.caller.begin_to_read(group, nth),
            Job::Written(run, partition) => self.written(run, partition, out),
            Job::Produce(production) => self.produce(production, core, out),
            Job::Close(task) => core.close_aggregator(now, task),
            Job::Read(end) => self.read(end, core, out),
            Job::Order(Order::Leave(_, grace)) => core.leave(now, grace),
            Job::Order(Order::Drain(_, grace)) => {
                let question = Inquiry::ask(&self.settings.cluster, None, &Question::Drain(grace));
                let conn = core.accept(now, "an operator".into());
                core.on_connection(now, conn, ConnEvent::Received(&question));
            }
            Job::Stored(id, call) => core.on_stored(now, id, out.harness.take_answers(call)),
            Job::Order(order @ (Order::Submit { group, nth } | Order::Cancel { group, nth }))
                if out.harness.plan.tasks[group].durable.is_some() =>
            {
                self.act(group, nth, matches!(order, Order::Cancel { .. }), out)
            }
            Job::Order(Order::Submit { group, nth }) => self.submit_planned(group, nth, core, out),
            Job::Order(Order::Cancel { group, nth }) => self.cancel(group, nth, core),
            Job::Order(order) => unreachable!("{order:?} is not for one node"),
        }
        // Slots have threads of their own, so the driver may hear from them a moment later.
        if self.struck || (matches!(job, Job::Pull | Job::Worked(_)) && out.time.rng.below(4) == 0)
        {
            return out.time.soon(self.boot, Job::Drive);
        }
        self.drive(core, out);
    }

    fn read(&mut self, id: EndId, core: &mut Core, out: &mut Outside) {
        let now = self.now;
        while let Some(segment) = out.net.read(id, &out.harness.conditions, &mut out.time) {
            let end = out.net.end(id).expect("it has just been read");
            if let Segment::Incoming(from) = segment {
                let conn = core.accept(now, Who::Node(from).to_string());
                self.ends.insert(*end.conn.insert(conn), id);
            }
            let conn = end.conn.expect("a connection is accepted before it is read");
            let event = match &segment {
                Segment::Incoming(_) => continue,
                Segment::Connected => ConnEvent::Connected,
                Segment::Data(bytes) => ConnEvent::Received(bytes),
                Segment::Refused => ConnEvent::DialFailed(DialError::Gone),
                Segment::Closed => ConnEvent::Closed,
            };
            core.on_connection(now, conn, event);
            if let Segment::Refused | Segment::Closed = segment {
                self.ends.remove(&conn);
                out.net.close(id, true, &mut out.time);
            }
        }
    }

    /// Gives the core what callers and slots have for it. Returns whether that is anything.
    fn take_inputs(&mut self, core: &mut Core, out: &mut Outside) -> bool {
        let has_reports = self.slots.pool.report_count() > 0;
        if has_reports {
            self.slots.pool.swap_reports(&mut self.reports);
        }
        let keyed = std::mem::take(&mut self.slots.keyed);
        let mut has_any = self.caller.has_waiting() && self.submit_waiting(core, out);
        for &fork in &keyed {
            self.promote(fork, None, core);
        }
        has_any |= self.caller.knows_congestion() && self.tell_congestion(core);
        has_any |= self.askers.has_ready() && self.ask_durable(core, out);
        if has_reports {
            self.reports.drain(..).for_each(|(run, report)| core.report(self.now, run, report));
        }
        if self.graphs.has_requests() {
            self.make_requests(core);
            has_any = true;
        }
        has_any || has_reports || !keyed.is_empty()
    }

    fn drive(&mut self, core: &mut Core, out: &mut Outside) {
        self.take_inputs(core, out);
        let deadline = loop {
            let NextTurn::Until(deadline) = core.turn(self.now, &mut Duties(self, out)) else {
                self.has_left = true;
                return;
            };
            self.rouse_slots(out);
            if self.struck {
                out.time.soon(self.boot, Job::Drive);
                break deadline;
            } else if !self.take_inputs(core, out) {
                break deadline;
            }
        };
        // It takes time in proportion to the cluster, so from 32 nodes on it skips turns.
        self.unchecked_turns = self.unchecked_turns.checked_sub(1).unwrap_or_else(|| {
            core.validate();
            (out.harness.plan.nodes.len() / 32).pow(3)
        });
        out.harness.counts.handles[self.boot.0] = self.caller.open()
            + self.askers.open()
            + self.graphs.open()
            + self.producers.unacknowledged();
        if deadline != Time::NEVER {
            // Like a real timer it never fires within the same instant.
            let at =
                self.clock.when(deadline.elapsed()).max(out.time.now + Duration::from_micros(1));
            if at < self.armed {
                self.armed = at;
                out.time.at(at, Due::On(self.boot, Job::Deadline(at)));
            }
        }
    }
}
