//! A simulated node's slots, which come from the real pool and act out the plan's tasks.

use super::Outside;
use super::aggregators::AggregatorBody;
use super::machine::Machine;
use super::steps::StepBody;
use super::timeline::{Due, Job};
use super::trees::TreeBody;
use crate::harness::Observation;
use crate::plan::{Ending, TaskSpec};
use crate::script::{self, Role};
use std::collections::BTreeMap;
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
    failures: u32,
    doing: Doing,
    waits: Waits,
    stopped: bool,
}

pub(super) struct Slots {
    pub pool: SlotPool,
    pub bodies: BTreeMap<RunId, Body>,
    /// The parents and serials of the forks that the driver is to send to their keys, and of those
    /// that have become tasks, under the tasks' serials.
    pub keyed: Vec<(RunId, u64)>,
    pub promoted: BTreeMap<u64, (RunId, u64)>,
    /// The runners that have been spawned and have yet to run, and those between two attempts.
    spawned: usize,
    free: usize,
    /// Until then, those wait for the system to run their threads.
    stalled_until: Duration,
}

impl Slots {
    pub fn new(slots: usize) -> Self {
        let (bodies, keyed, promoted, spawned, free, stalled_until) = Default::default();
        Self { pool: SlotPool::new(slots), bodies, keyed, promoted, spawned, free, stalled_until }
    }
}

impl Machine {
    /// Has the free runners look for work: at once, in a moment, or as late as on a busy machine.
    pub fn rouse_slots(&mut self, out: &mut Outside) {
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
            for _ in 0..std::mem::take(&mut self.slots.spawned) + self.slots.pool.claim_runners() {
                self.slots.pool.arrive();
                self.slots.free += 1;
            }
            let Some(others) = self.slots.free.checked_sub(1) else { return };
            self.slots.free = others;
            match self.slots.pool.next(self.now(out)) {
                Next::Start(ready) => self.start(ready, out),
                Next::HandOver(run) => {
                    let attempt = self.body(run).attempt;
                    self.record(Event::Resumed(attempt), out);
                    match self.body(run).tree {
                        Some(_) => self.climb(run, out),
                        None => self.work_on(run, Doing::SecondHalf, out),
                    }
                }
                Next::Retire => {}
            }
        }
    }

    pub fn start(&mut self, Ready { run, assignment, .. }: Ready, out: &mut Outside) {
        let attempt = assignment.attempt;
        self.record(Event::Pulled(attempt), out);
        let Some(task) = self.task_of(&assignment) else {
            let fault = Fault::Undecodable("a fork that this node does not have".into());
            return self.end(run, attempt, Exit::Fault(Box::new(fault)), out);
        };
        let role = Role::of(&task).expect("the core delivers what was submitted");
        let mut spec = role.spec(&out.harness.plan);
        let step = assignment.extras.as_deref().and_then(|extras| StepBody::new(extras, &mut spec));
        let tree = spec.tree.is_some().then(|| TreeBody::new(&task, &assignment));
        let aggregator = AggregatorBody::new(&assignment, &spec);
        let is_script = step.is_none() && tree.is_none() && aggregator.is_none();
        let registered = self.me.tasks().nth(assignment.kind as usize).filter(|_| is_script);
        if let Some(Err(problem)) = registered.map(|it| script::verify(&assignment.payload, it.1)) {
            out.harness.observe(Observation::Untrue(problem));
        }
        let (failures, ends) = (assignment.extras.map_or(0, |extras| extras.failures), spec.ends);
        let doing = if spec.checkpoint || spec.children > 0 || spec.blocking {
            Doing::FirstHalf
        } else {
            Doing::Whole
        };
        self.slots.bodies.insert(
            run,
            Body {
                attempt,
                role,
                spec,
                step,
                tree,
                aggregator,
                failures,
                doing,
                waits: Waits::default(),
                stopped: false,
            },
        );
        if ends == Ending::Undecodable {
            return self.exit(
                run,
                Exit::Fault(Box::new(Fault::Undecodable("the task: it is garbled".into()))),
                out,
            );
        }
        self.record(Event::Entered(attempt), out);
        self.slots.pool.report(run, Report::Entered);
        if self.body(run).aggregator.is_some() {
            self.run_batcher(run, out);
        } else if self.body(run).tree.is_some() {
            self.climb(run, out);
        } else if !self.fetch(run) {
            self.work_on(run, doing, out);
        }
    }

    fn body(&mut self, run: RunId) -> &mut Body {
        self.slots.bodies.get_mut(&run).expect("the caller has found it")
    }

    pub fn work_on(&mut self, run: RunId, doing: Doing, out: &mut Outside) {
        let body = self.body(run);
        body.doing = doing;
        let work = if doing == Doing::Whole { body.spec.work } else { body.spec.work / 2 };
        out.time.at(out.time.now + work, Due::On(self.boot, Job::Worked(run)));
    }

    pub fn worked(&mut self, run: RunId, out: &mut Outside) {
        let Some(body) = self.slots.bodies.get_mut(&run) else { return };
        if body.aggregator.is_some() {
            return self.run_batcher(run, out);
        } else if body.tree.is_some() {
            self.climb(run, out);
            return self.pull(out);
        }
        let value =
            || script::encode(&(body.attempt.number(), script::padding(body.spec.result_size)));
        let exit = match (body.doing, body.spec.ending(body.failures)) {
            _ if body.stopped => Exit::Stopped,
            (Doing::FirstHalf, _) if body.spec.checkpoint => {
                let reports = [
                    Report::Progress(Progress::new(1, 2)),
                    Report::Checkpoint(Box::new(value().into())),
                ];
                body.doing = Doing::Saving;
                return reports.into_iter().for_each(|it| self.slots.pool.report(run, it));
            }
            (Doing::FirstHalf, _) => return self.fork(run, out),
            (_, Ending::Value) if body.step.is_some() => self.finish_step(run, out),
            (_, Ending::Value | Ending::Undecodable) => Exit::Value(value()),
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
            self.fork(run, out);
        }
        self.committed(run, out);
    }

    fn fork(&mut self, run: RunId, out: &mut Outside) {
        let &mut Body { role, spec: TaskSpec { children, .. }, .. } = self.body(run);
        if children == 0 {
            return self.work_on(run, Doing::SecondHalf, out);
        }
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

    pub fn child_ended(&mut self, run: RunId) {
        if let Some(Body { doing: Doing::Waiting, waits, .. }) = self.slots.bodies.get_mut(&run) {
            waits.children -= 1;
            if waits.children == 0 {
                self.slots.pool.resume(run);
            }
        }
    }

    pub fn stop(&mut self, run: RunId, out: &mut Outside) {
        let Some(body) = self.slots.bodies.get_mut(&run) else { return };
        if !(body.spec.blocking && matches!(body.doing, Doing::FirstHalf | Doing::SecondHalf)) {
            return self.exit(run, Exit::Stopped, out);
        }
        body.stopped = true;
        if out.simulator.bug == Some(Bug::SlotFreedAtCancel) {
            self.slots.pool.park(run);
        }
    }

    pub fn exit(&mut self, run: RunId, exit: Exit, out: &mut Outside) {
        let body = self.slots.bodies.remove(&run).expect("the caller has found it");
        self.end(run, body.attempt, exit, out);
    }

    fn end(&mut self, run: RunId, attempt: AttemptId, exit: Exit, out: &mut Outside) {
        self.record(Event::Exited(attempt, exit.clone()), out);
        self.slots.free += usize::from(self.slots.pool.exit(run, exit));
    }
}
