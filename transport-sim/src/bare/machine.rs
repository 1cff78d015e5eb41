//! One simulated node: its core, and a driver that does for it what the real one does.

use super::Outside;
use super::net::{EndId, Segment};
use super::producers::Producers;
use super::slots::Slots;
use super::steps::{self, Outputs};
use super::timeline::{Boot, Due, Job, Timeline};
use crate::harness::Observation;
use crate::harness::{Clock, Conditions, Order};
use crate::plan::{Build, LABEL, TaskSpec};
use crate::script::build::{Current, Next};
use crate::script::sink::Store;
use crate::script::tree::Branch;
use crate::script::{self, Role, Script};
use crate::{Promise, Who};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tasklane::{DialError, Sink, Stats, Task};
use tasklane_core::Time;
use tasklane_core::internals::TaskKey;
use tasklane_core::internals::{Config, ConnId, Core, Event, Input, Kind, Options, Output};
use tasklane_core::internals::{Profile, Report, RunId, SharedPolicy, Spread, Submission};

static KIND: Kind = Kind { name: Script::<Current>::NAME, version: 0, check_value: |_, _| Ok(()) };
static NEXT: Kind = Kind { version: 1, ..KIND };
static JOB: Kind = Kind { name: "job", ..KIND };
pub(super) static TREE: Kind = Kind { name: Branch::NAME, ..KIND };
static SINK: Kind = Kind { name: Store::NAME, ..KIND };

/// Who waits for a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiter {
    /// With the task's group, and its place in that.
    Plan(usize, u32),
    Parent(RunId),
}

pub(super) struct Machine {
    pub boot: Boot,
    pub core: Core,
    pub slots: Slots,
    pub outputs: Outputs,
    pub producers: Producers,
    /// What came up while it was paused.
    pub deferred: Vec<Job>,
    pub has_left: bool,
    /// A fault has been set off, which strikes before the driver hears from the slots again.
    pub struck: bool,
    /// How many more turns pass before its core is validated.
    unchecked_turns: usize,
    clock: Clock,
    /// The earliest deadline on the timeline.
    armed: Duration,
    ends: BTreeMap<ConnId, EndId>,
    /// What each group's tasks have in common, as one executor would give them.
    templates: BTreeMap<Role, Submission>,
    waiters: BTreeMap<TaskKey, Waiter>,
}

impl Machine {
    pub fn new(boot: Boot, out: &mut Outside) -> Self {
        let (plan, node) = (&out.harness.plan, boot.0);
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
        let queue = out
            .simulator
            .policies
            .queue
            .as_ref()
            .map_or_else(|| spec.queue.policy(), |make| make());
        let mut config = Config::new(profile, queue, out.time.rng.next_u64());
        let versions: &[_] = match spec.build {
            // Shapes are the codec's business, which this engine does not run.
            Build::Current | Build::SwappedFields | Build::InsertedVariant => &[&KIND],
            Build::NextVersion => &[&NEXT],
            Build::BothVersions => &[&KIND, &NEXT],
        };
        let kinds = versions.iter().copied().chain([&JOB, &TREE, &SINK]);
        config.kinds.extend(kinds.filter(|_| !spec.unregistered));
        config.steal =
            Some(out.simulator.policies.steal.as_ref().map_or_else(|| spec.steal(), |make| make()));
        if spec.aggregator_memory > 0 {
            config.settings.aggregator_memory = spec.aggregator_memory as usize;
        }
        config.settings.peers = out.harness.peers_of(node);
        config.settings.failure_timeout = plan.failure_timeout;
        config.settings.placement_timeout = plan.placement_timeout();
        config.settings.min_members = spec.min_members.max(1).into();
        (config.born, config.record, config.bug) = (out.time.now, true, out.simulator.bug);
        let mut clock =
            Clock::new(out.time.now, Duration::from_millis(out.time.rng.below(100_000) as u64));
        clock.set_percent(out.time.now, out.harness.conditions.clock_percent(node));
        let core = Core::new(config, Time::ZERO + clock.read(out.time.now));
        let (slots, deferred, ends, templates, waiters) = Default::default();
        let core = core.expect("a plan's settings are checked when it is made");
        Self {
            boot,
            core,
            slots,
            outputs: Outputs::default(),
            producers: Producers::default(),
            deferred,
            has_left: false,
            struck: false,
            unchecked_turns: 0,
            clock,
            armed: Duration::MAX,
            ends,
            templates,
            waiters,
        }
    }

    pub fn now(&self, out: &Outside) -> Time {
        Time::ZERO + self.clock.read(out.time.now)
    }

    pub fn stats(&self) -> Stats {
        let mut stats = self.core.stats();
        stats.shuffle_bytes = self.outputs.bytes();
        stats
    }

    pub fn record(&mut self, event: Event, out: &mut Outside) {
        self.struck |= out.harness.record(self.boot.0, self.core.me(), event);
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

    pub fn work(&mut self, job: Job, out: &mut Outside) {
        let now = self.now(out);
        self.struck = false;
        match job {
            Job::Deadline(at) if at != self.armed => return,
            Job::Deadline(_) => self.armed = Duration::MAX,
            Job::Drive => {}
            Job::Pull => self.pull(out),
            Job::Worked(run) => self.worked(run, out),
            Job::Written(run, partition) => self.written(run, partition, out),
            Job::Produce(production) => self.produce(production, out),
            Job::Close(task) => self.core.handle(now, Input::Close(task)),
            Job::Read(end) => self.read(end, out),
            Job::Order(Order::Leave(_, grace)) => self.core.handle(now, Input::Leave(grace)),
            Job::Order(Order::Submit { group, nth }) => {
                self.submit(Role { group, child: false }, Waiter::Plan(group, nth), out);
            }
            Job::Order(Order::Cancel { group, nth }) => {
                let parts = self.waiters.iter().filter(|(_, it)| **it == Waiter::Plan(group, nth));
                parts.for_each(|(task, _)| self.core.handle(now, Input::Cancel(*task)));
            }
            Job::Order(order) => unreachable!("{order:?} is not for one node"),
        }
        // Slots have threads of their own, so the driver may hear from them a moment later.
        if self.struck || (matches!(job, Job::Pull | Job::Worked(_)) && out.time.rng.below(4) == 0)
        {
            return out.time.soon(self.boot, Job::Drive);
        }
        self.drive(out);
    }

    fn read(&mut self, id: EndId, out: &mut Outside) {
        let now = self.now(out);
        while let Some(segment) = out.net.read(id, &out.harness.conditions, &mut out.time) {
            let end = out.net.end(id).expect("it has just been read");
            if let Segment::Incoming(from) = segment {
                let conn = self.core.accept(now, Who::Node(from).to_string());
                self.ends.insert(*end.conn.insert(conn), id);
            }
            let conn = end.conn.expect("a connection is accepted before it is read");
            self.core.handle(
                now,
                match &segment {
                    Segment::Incoming(_) => continue,
                    Segment::Connected => Input::Connected(conn),
                    Segment::Data(bytes) => Input::Received(conn, bytes),
                    Segment::Refused => Input::DialFailed(conn, DialError::Gone),
                    Segment::Closed => Input::Closed(conn),
                },
            );
            if let Segment::Refused | Segment::Closed = segment {
                self.ends.remove(&conn);
                out.net.close(id, true, &mut out.time);
            }
        }
    }

    pub fn submit(&mut self, role: Role, waiter: Waiter, out: &mut Outside) {
        let (spec, policies) = (role.spec(&out.harness.plan), &out.simulator.policies);
        let template = self.templates.entry(role).or_insert_with(|| {
            let mut options = Options::new(
                policies.mapping.as_ref().map_or_else(|| spec.mapping(), |make| make()),
            );
            let failover =
                policies.failover.as_ref().map_or_else(|| spec.failover(), |make| Some(make()));
            options.failover = failover.filter(|_| !spec.broadcast).map(SharedPolicy::failover);
            (options.filter, options.priority) = (spec.filter(), spec.priority);
            options.stealable = spec.stealable;
            (options.timeout, options.attempt_timeout) = (spec.timeout, spec.attempt_timeout);
            let (kind, payload) = match out.harness.plan.nodes[self.boot.0].build.submits_next(role)
            {
                true => (&NEXT, script::encode(&Script::<Next>::new(role, 0, &spec))),
                false => (&KIND, script::encode(&Script::<Current>::new(role, 0, &spec))),
            };
            Submission {
                kind,
                payload,
                options: Arc::new(options),
                spread: Spread::One,
                parent: None,
            }
        });
        let mut submission = template.clone();
        let mut book = None;
        match waiter {
            _ if let Some(it) = &spec.aggregator => {
                let store = Store { role, book: *book.insert(out.harness.oracle.open()) };
                (submission.kind, submission.payload) = (&SINK, script::encode(&store));
                submission.spread = Spread::Aggregator {
                    pinned: it.pinned.then(|| out.harness.plan.pinned_wait()),
                };
            }
            _ if let Some(job) = &spec.job => {
                (submission.kind, submission.spread) = (&JOB, Spread::Job(steps::plan(job)));
            }
            _ if let Some(tree) = &spec.tree => {
                (submission.kind, submission.payload) =
                    (&TREE, script::encode(&Branch::root(role, tree)));
            }
            Waiter::Parent(run) => submission.parent = Some(run.into()),
            Waiter::Plan(..) if spec.broadcast => submission.spread = Spread::Broadcast,
            Waiter::Plan(_, nth) if spec.keys > 0 => {
                submission.spread = Spread::Keys(
                    spec.keys_of(nth).map(|key| script::encode(&key).to_vec()).collect(),
                );
            }
            Waiter::Plan(..) => {}
        }
        let task = self.core.submit(self.now(out), submission);
        self.waiters.insert(task, waiter);
        self.producers.created.extend(book.map(|book| (task, (role.group, book))));
    }

    fn drive(&mut self, out: &mut Outside) {
        let now = self.now(out);
        loop {
            for (run, report) in self.slots.reports.drain(..) {
                self.core.handle(now, Input::Run(run, report));
            }
            self.send_keyed_forks(now);
            if now >= self.core.next_deadline() {
                self.core.handle(now, Input::DeadlineReached);
            }
            while let Some(output) = self.core.poll() {
                self.carry_out(output, now, out);
            }
            if self.slots.ready.available() > 0 && !self.has_left {
                self.rouse_slots(out);
            }
            if (self.slots.reports.is_empty() && self.slots.keyed.is_empty()) || self.has_left {
                break;
            } else if self.struck {
                out.time.soon(self.boot, Job::Drive);
                break;
            }
        }
        // It takes time in proportion to the cluster, so from 32 nodes on it skips turns.
        self.unchecked_turns = self.unchecked_turns.checked_sub(1).unwrap_or_else(|| {
            self.core.validate();
            (out.harness.plan.nodes.len() / 32).pow(3)
        });
        out.harness.counts.handles[self.boot.0] =
            self.waiters.len() + self.producers.unacknowledged();
        let deadline = self.core.next_deadline();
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

    fn carry_out(&mut self, output: Output, now: Time, out: &mut Outside) {
        match output {
            Output::Dial(conn, address) => {
                let Ok(Who::Node(to)) = address.try_into() else {
                    unreachable!("addresses are names")
                };
                self.ends.insert(conn, out.net.dial(self.boot, conn, to, &mut out.time));
            }
            Output::Transmit(conn, bytes) => {
                out.harness.counts.writes += 1;
                out.harness.counts.bytes += bytes.len() as u64;
                if let Some(end) = self.ends.get(&conn) {
                    out.net.transmit(*end, bytes, &out.harness.conditions, &mut out.time);
                }
            }
            Output::Close(conn) => {
                self.ends
                    .remove(&conn)
                    .into_iter()
                    .for_each(|end| out.net.close(end, true, &mut out.time));
            }
            Output::Offer(ready) => self.slots.ready.offer(ready),
            Output::TakeBack(run) => {
                if out.time.rng.below(4) == 0 {
                    self.pull(out);
                }
                let answer =
                    if self.slots.ready.take_back(run) { Report::Returned } else { Report::Kept };
                self.core.handle(now, Input::Run(run, answer));
            }
            Output::Stop(run) => self.stop(run, out),
            Output::Saved(run) => self.saved(run, out),
            Output::Split { from, part } => drop(self.waiters.insert(part, self.waiters[&from])),
            Output::Progress(..) | Output::JobProgress(..) => {}
            Output::Read(id, chunk) => {
                self.core.handle(now, Input::Read(id, self.outputs.read(chunk)))
            }
            Output::Fetched(run, tag, bytes) => self.fetched(run, tag, bytes, out),
            Output::Survey { run, age, thief } => self.survey(run, thief.as_ref(), age, now),
            Output::Promote { run, thief, count } => self.give(run, thief, count, now),
            Output::Joined(task, result) => self.joined(task, result),
            Output::Launch(ready) => self.start(ready, out),
            Output::Feed(run, feed) => self.feed(run, *feed, out),
            Output::Serving(task, aggregator) => self.start_producers(task, aggregator, out),
            Output::Stream(aggregator, news) => self.hear(aggregator, *news, out),
            Output::Discard(output) => self.outputs.discard(output),
            Output::Resolved(task, resolution) => match self.waiters.remove(&task) {
                Some(Waiter::Parent(run)) => self.child_ended(run),
                Some(_) if let Some((_, book)) = self.producers.created.remove(&task) => {
                    let summary = resolution
                        .result
                        .ok()
                        .and_then(|it| script::take::<Vec<u64>>(&mut &it[..]));
                    summary
                        .into_iter()
                        .for_each(|it| out.harness.observe(Observation::Summed(book, it)));
                }
                Some(Waiter::Plan(group, _)) => {
                    let TaskSpec { job, tree, .. } = &out.harness.plan.tasks[group];
                    let verdict = match (&resolution.result, job, tree) {
                        (Ok(_), Some(job), _) => job.verify(steps::notes(resolution)),
                        (Ok(total), _, Some(tree)) => {
                            tree.verify(script::take(&mut &total[..]).unwrap_or(0))
                        }
                        _ => Ok(()),
                    };
                    out.harness.judge(group, verdict);
                }
                None => out.harness.violate(
                    Promise::ResolvesOnce,
                    "a handle got a second outcome".into(),
                    None,
                ),
            },
            Output::Event(event) => self.record(*event, out),
            Output::Left => self.has_left = true,
        }
    }
}
