//! A simulated node's slots, which come from the real pool and act out the plan's tasks.

use super::Outside;
use super::aggregators::AggregatorBody;
use super::durable::Claim;
use super::graphs::StageBody;
use super::machine::Machine;
use super::steps::StepBody;
use super::timeline::{Due, Job};
use super::trees::TreeBody;
use crate::harness::{Observation, SICK_POLL, Sickness};
use crate::plan::{Ending, GPU, NodeSpec, TaskSpec};
use crate::script::{self, Role};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use tasklane::{AttemptId, Progress};
use tasklane_core::internals::{
    Bug, Event, Exit, Fault, Next, Ready, Report, RunId, SlotPool, Waits,
};

const LONGEST_STALL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doing {
    /// All of a task that has nothing to do halfway.
    Whole,
    FirstHalf,
    Saving,
    /// It waits in its slot for a permit.
    Locking,
    /// For its children or its forks.
    Waiting,
    SecondHalf,
    Hanging,
}

pub(super) struct Body {
    pub attempt: AttemptId,
    role: Role,
    pub spec: TaskSpec,
    pub step: Option<StepBody>,
    pub tree: Option<Box<TreeBody>>,
    pub aggregator: Option<Box<AggregatorBody>>,
    pub stage: Option<Box<StageBody>>,
    claim: Option<Claim>,
    units: Vec<u32>,
    failures: u32,
    pub doing: Doing,
    waits: Waits,
    is_slotless: bool,
    stopped: bool,
    /// Its node's sickness keeps it from beginning.
    is_delayed: bool,
    /// How many children it has yet to await before it locks, and whether it waits for one of those.
    prelude: u8,
    is_in_prelude: bool,
}

impl Body {
    pub fn is_asleep(&self) -> bool {
        match self.doing {
            Doing::Waiting => self.waits.blocking == 0,
            Doing::Whole | Doing::FirstHalf | Doing::SecondHalf => !self.spec.blocking,
            Doing::Saving | Doing::Locking | Doing::Hanging => true,
        }
    }
}

pub(super) struct Slots {
    pub pool: SlotPool,
    pub bodies: BTreeMap<RunId, Box<Body>>,
    /// The parents and serials of the forks that the driver is to send to their keys, and of those
    /// that have become tasks, under the tasks' serials.
    pub keyed: Vec<(RunId, u64)>,
    pub promoted: BTreeMap<u64, (RunId, u64)>,
    /// The bodies without a slot whose wait is over.
    woken: Vec<RunId>,
    /// The runners that have been spawned and have yet to run, and those between two attempts.
    spawned: usize,
    free: usize,
    /// Until then, those wait for the system to run their threads.
    stalled_until: Duration,
    /// When each core is next free.
    cores: Vec<Duration>,
    /// The bodies that hold the permits, and then those that wait for one.
    lockers: VecDeque<RunId>,
    permits: usize,
}

impl Slots {
    pub fn new(node: &NodeSpec) -> Self {
        let (bodies, keyed, promoted, spawned, free, stalled_until, lockers) = Default::default();
        let (pool, permits) = (SlotPool::new(node.slots.into()), node.permits.max(1).into());
        let cores = vec![Duration::ZERO; node.cores.into()];
        Self {
            pool,
            bodies,
            keyed,
            promoted,
            woken: Vec::new(),
            spawned,
            free,
            stalled_until,
            cores,
            lockers,
            permits,
        }
    }

    /// When a body that asks now has had a core for this long.
    fn spend(&mut self, cpu: Duration, now: Duration) -> Duration {
        let Some(core) = self.cores.iter_mut().min().filter(|_| !cpu.is_zero()) else {
            return now + cpu;
        };
        *core = now.max(*core) + cpu;
        *core
    }
}

impl Machine {
    /// Has the free runners look for work: at once, in a moment, or as late as on a busy machine.
    pub fn rouse_slots(&mut self, out: &mut Outside) {
        while let Some(run) = self.slots.woken.pop() {
            if self.slots.bodies.get(&run).is_some_and(|body| body.doing == Doing::Waiting) {
                self.go_on(run, out);
            }
        }
        let time = &mut out.time;
        self.slots.spawned += self.slots.pool.claim_runners();
        if self.slots.spawned + self.slots.free == 0 || time.now < self.slots.stalled_until {
            return;
        }
        match time.rng.below(16) {
            0 => {
                self.slots.stalled_until =
                    time.now + time.rng.between(Duration::ZERO, LONGEST_STALL);
                time.at(self.slots.stalled_until, Due::On(self.boot, Job::Pull));
            }
            1..4 => time.soon(self.boot, Job::Pull),
            _ => self.pull(out),
        }
    }

    pub fn pull(&mut self, out: &mut Outside) {
        loop {
            self.slots.spawned += self.slots.pool.claim_runners();
            while self.slots.spawned > 0 && !out.harness.conditions.is_wedged(self.boot.0) {
                self.slots.spawned -= 1;
                self.slots.pool.arrive();
                self.slots.free += 1;
            }
            let Some(others) = self.slots.free.checked_sub(1) else { return };
            self.slots.free = others;
            match self.slots.pool.next(self.now) {
                Next::Start(ready) => self.start(ready, out),
                Next::HandOver(run) => {
                    let attempt = self.body(run).attempt;
                    self.record(Event::Resumed(attempt), out);
                    self.go_on(run, out);
                }
                Next::Retire => {}
            }
        }
    }

    /// A body's wait is over. It goes on when it has a slot again, if it takes one.
    pub fn wake(&mut self, run: RunId) {
        if !self.body(run).is_slotless {
            self.slots.pool.resume(run);
        } else if !self.slots.woken.contains(&run) {
            self.slots.woken.push(run);
        }
    }

    fn go_on(&mut self, run: RunId, out: &mut Outside) {
        match self.body(run).tree {
            Some(_) => self.climb(run, out),
            None => self.after_children(run, out),
        }
    }

    pub fn start(&mut self, Ready { run, assignment, .. }: Ready, out: &mut Outside) {
        let (attempt, is_slotless) = (assignment.attempt, assignment.is_slotless());
        self.record(Event::Pulled(attempt), out);
        let Some(task) = self.task_of(&assignment) else {
            let fault = Fault::Undecodable("a fork that this node does not have".into());
            return self.end(run, attempt, Exit::Fault(Box::new(fault)), out);
        };
        let claim = Claim::of(&assignment);
        let role = claim
            .as_ref()
            .map(|it| Role { group: it.group, child: false })
            .or_else(|| Role::of(&task));
        let role = role.expect("the core delivers what was submitted");
        let mut spec = role.spec(&out.harness.plan);
        let step = assignment.extras.as_deref().and_then(|extras| StepBody::new(extras, &mut spec));
        let tree = spec.tree.is_some().then(|| TreeBody::new(&task, &assignment));
        let aggregator = AggregatorBody::new(&assignment, &spec);
        let stage = spec.graph.is_some().then(|| StageBody::new(&assignment));
        let is_script = step.is_none()
            && tree.is_none()
            && aggregator.is_none()
            && claim.is_none()
            && stage.is_none();
        let mut units = Vec::new();
        // A fork has the units of its root.
        if assignment.extras.as_ref().is_none_or(|it| it.fork.is_none()) {
            let ranges = assignment.provisions().and_then(|it| it.units.get(GPU));
            units.extend(ranges.into_iter().flatten().cloned().flatten());
            out.harness.observe(Observation::UnitsTaken(self.me.id(), spec.gpus, units.clone()));
        }
        let registered = self.me.tasks().nth(assignment.kind as usize).filter(|_| is_script);
        if let Some(Err(problem)) = registered.map(|it| script::verify(&assignment.payload, it.1)) {
            out.harness.observe(Observation::Untrue(problem));
        }
        let is_resident =
            assignment.extras.as_ref().and_then(|it| it.fork).is_some_and(|it| it.resident);
        let sickness = out.harness.conditions.sickness(self.boot.0).filter(|_| !is_resident);
        let (failures, ends) = (assignment.extras.map_or(0, |extras| extras.failures), spec.ends);
        let doing = if spec.checkpoint || spec.children > 0 || spec.blocking {
            Doing::FirstHalf
        } else {
            Doing::Whole
        };
        self.slots.bodies.insert(
            run,
            Box::new(Body {
                attempt,
                role,
                prelude: spec.prelude,
                is_in_prelude: false,
                spec,
                step,
                tree,
                aggregator,
                stage,
                claim,
                units,
                failures,
                doing,
                waits: Waits::default(),
                is_slotless,
                stopped: false,
                is_delayed: false,
            }),
        );
        if ends == Ending::Undecodable {
            return self.exit(
                run,
                Exit::Fault(Box::new(Fault::Undecodable("the task: it is garbled".into()))),
                out,
            );
        }
        if let Some(Sickness::Refuses(fault)) = sickness {
            return self.exit(run, Exit::Fault(Box::new(fault)), out);
        }
        self.record(Event::Entered(attempt), out);
        self.slots.pool.report(run, Report::Entered);
        let delay = match sickness {
            Some(Sickness::Fails(fault)) => {
                return self.exit(run, Exit::Fault(Box::new(fault)), out);
            }
            // An aggregator here takes its records as they come.
            _ if self.body(run).aggregator.is_some() => return self.begin(run, out),
            Some(Sickness::Hangs) => SICK_POLL,
            Some(Sickness::Delays(delay)) => delay,
            Some(Sickness::Refuses(_)) | None => return self.begin(run, out),
        };
        self.body(run).is_delayed = true;
        out.time.at(out.time.now + delay, Due::On(self.boot, Job::Recovered(run)));
    }

    /// A body that a sickness has delayed begins, unless its node hangs.
    pub fn recover(&mut self, run: RunId, out: &mut Outside) {
        let Some(body) = self.slots.bodies.get_mut(&run) else { return };
        if out.harness.conditions.is_hanging(self.boot.0) {
            return out.time.at(out.time.now + SICK_POLL, Due::On(self.boot, Job::Recovered(run)));
        }
        body.is_delayed = false;
        self.begin(run, out);
    }

    fn begin(&mut self, run: RunId, out: &mut Outside) {
        let doing = self.body(run).doing;
        self.body(run).claim.iter().for_each(|claim| out.harness.observe(claim.began()));
        if self.body(run).aggregator.is_some() {
            self.run_batcher(run, out);
        } else if self.body(run).tree.is_some() {
            self.climb(run, out);
        } else if !self.fetch(run) && !self.read_inputs(run) {
            self.work_on(run, doing, out);
        }
    }

    pub fn body(&mut self, run: RunId) -> &mut Body {
        self.slots.bodies.get_mut(&run).expect("the caller has found it")
    }

    pub fn work_on(&mut self, run: RunId, doing: Doing, out: &mut Outside) {
        let body = self.body(run);
        body.doing = doing;
        let work = if doing == Doing::Whole { body.spec.work } else { body.spec.work / 2 };
        let cpu = if doing == Doing::SecondHalf { Duration::ZERO } else { body.spec.cpu };
        let ends = self.slots.spend(cpu, out.time.now) + work;
        out.time.at(ends, Due::On(self.boot, Job::Worked(run)));
    }

    pub fn worked(&mut self, run: RunId, out: &mut Outside) {
        let Some(body) = self.slots.bodies.get_mut(&run) else { return };
        if body.aggregator.is_some() {
            return self.run_batcher(run, out);
        } else if body.tree.is_some() {
            self.climb(run, out);
            return self.pull(out);
        }
        let value = || match &body.claim {
            Some(claim) => claim.value(),
            None => {
                script::encode(&(body.attempt.number(), script::padding(body.spec.result_size)))
            }
        };
        let exit = match (body.doing, body.spec.ending(body.failures)) {
            _ if body.stopped => Exit::Stopped,
            (Doing::FirstHalf, _) if body.spec.checkpoint => {
                let reports = [
                    Report::Progress(Progress::new(1, 2)),
                    Report::Checkpoint(Box::new(
                        body.claim.as_ref().map_or_else(|| value().into(), Claim::checkpoint),
                    )),
                ];
                body.doing = Doing::Saving;
                return reports.into_iter().for_each(|it| self.slots.pool.report(run, it));
            }
            (Doing::FirstHalf, _) => return self.fork(run, out),
            (_, Ending::Value) if body.step.is_some() => self.finish_step(run, out),
            (_, Ending::Value) if body.stage.is_some() => self.finish_stage(run, out),
            (_, Ending::Value | Ending::Undecodable) => Exit::Value(value()),
            (_, Ending::Error) if body.claim.is_some() => Exit::Error(b"\"as planned\""[..].into()),
            (_, Ending::Error) => Exit::Error(script::encode(&"as planned")),
            (_, Ending::Panic) => Exit::Fault(Box::new(Fault::Panicked("as planned".into()))),
            (_, ending @ (Ending::Hang | Ending::Crash)) => {
                body.doing = Doing::Hanging;
                if ending == Ending::Crash {
                    self.struck = true;
                    out.harness.crash_host(self.boot.0);
                }
                return;
            }
        };
        self.exit(run, exit, out);
        self.pull(out);
    }

    pub fn saved(&mut self, run: RunId, out: &mut Outside) {
        if self.slots.bodies.get(&run).is_some_and(|body| body.doing == Doing::Saving) {
            self.body(run).claim.iter().for_each(|claim| out.harness.observe(claim.saved()));
            self.fork(run, out);
        }
        self.committed(run, out);
    }

    fn fork(&mut self, run: RunId, out: &mut Outside) {
        let TaskSpec { children, locks, .. } = self.body(run).spec;
        if children == 0 {
            return self.work_on(run, Doing::SecondHalf, out);
        }
        let body = self.body(run);
        body.is_in_prelude = body.prelude > 0;
        if body.is_in_prelude {
            body.prelude -= 1;
            let role = Role { child: true, ..body.role };
            self.caller.children.push((role, run));
            return self.wait_for(run, 1, out);
        }
        self.slots.lockers.extend(locks.then_some(run));
        if locks && self.slots.lockers.len() > self.slots.permits {
            self.body(run).doing = Doing::Locking;
        } else {
            self.submit_children(run, out);
        }
    }

    fn unlock(&mut self, run: RunId, out: &mut Outside) {
        let Slots { lockers, permits, .. } = &mut self.slots;
        let Some(place) = lockers.iter().position(|it| *it == run) else { return };
        lockers.remove(place);
        if let Some(&next) = lockers.get(*permits - 1).filter(|_| place < *permits) {
            self.submit_children(next, out);
        }
    }

    fn after_children(&mut self, run: RunId, out: &mut Outside) {
        if self.body(run).is_in_prelude {
            return self.fork(run, out);
        }
        self.work_on(run, Doing::SecondHalf, out);
        self.unlock(run, out);
    }

    fn submit_children(&mut self, run: RunId, out: &mut Outside) {
        let body = self.body(run);
        body.waits.blocking = body.spec.waits_blocking.into();
        let (role, children) = (body.role, body.spec.children);
        self.caller.children.extend((0..children).map(|_| (Role { child: true, ..role }, run)));
        self.wait_for(run, children.into(), out);
    }

    pub fn wait_for(&mut self, run: RunId, children: usize, out: &mut Outside) {
        let body = self.body(run);
        (body.doing, body.waits.children) = (Doing::Waiting, children);
        let attempt = body.attempt;
        if body.waits.parks() && self.slots.pool.park(run) {
            self.record(Event::Parked(attempt), out);
        }
    }

    pub fn child_ended(&mut self, run: RunId, out: &mut Outside) {
        if let Some(Body { doing: Doing::Waiting, waits, .. }) =
            self.slots.bodies.get_mut(&run).map(Box::as_mut)
        {
            waits.children -= 1;
            if waits.children == 0 && waits.blocking > 0 {
                self.after_children(run, out);
            } else if waits.children == 0 {
                self.wake(run);
            }
        }
    }

    pub fn stop(&mut self, run: RunId, out: &mut Outside) {
        let Some(body) = self.slots.bodies.get_mut(&run) else { return };
        if body.is_delayed
            || !(body.spec.blocking && matches!(body.doing, Doing::FirstHalf | Doing::SecondHalf))
        {
            return self.exit(run, Exit::Stopped, out);
        }
        body.stopped = true;
        if out.simulator.bug == Some(Bug::SlotFreedAtCancel) {
            self.slots.pool.park(run);
        }
    }

    pub fn exit(&mut self, run: RunId, exit: Exit, out: &mut Outside) {
        let body = self.slots.bodies.remove(&run).expect("the caller has found it");
        out.harness.observe(Observation::UnitsFreed(self.me.id(), body.units));
        self.graphs.abandon_reads(run);
        self.end(run, body.attempt, exit, out);
        self.unlock(run, out);
    }

    fn end(&mut self, run: RunId, attempt: AttemptId, exit: Exit, out: &mut Outside) {
        self.record(Event::Exited(attempt, exit.clone()), out);
        self.slots.free += usize::from(self.slots.pool.exit(run, exit));
    }
}
