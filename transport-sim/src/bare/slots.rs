//! A simulated node's slots, which pull from the real ready list and act out the plan's tasks.

use super::Outside;
use super::aggregators::AggregatorBody;
use super::machine::{Machine, Waiter};
use super::steps::StepBody;
use super::timeline::{Due, Job};
use super::trees::{Fork, TreeBody};
use crate::harness::Observation;
use crate::plan::{Ending, TaskSpec};
use crate::script::{self, Role};
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane::{AttemptId, Progress};
use tasklane_core::internals::{
    Bug, Event, Exit, Fault, Pull, Ready, ReadyList, Report, RunId, TaskKey,
};

const LONGEST_STALL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doing {
    /// All of a task that has nothing to do halfway.
    Whole,
    FirstHalf,
    Saving,
    /// Parked, for this many children.
    Waiting(u8),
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
    seated: bool,
    stopped: bool,
}

#[derive(Default)]
pub(super) struct Slots {
    pub ready: ReadyList,
    pub reports: Vec<(RunId, Report)>,
    pub bodies: BTreeMap<RunId, Body>,
    /// Forks that the driver is to send to their keys, and those that have become tasks.
    pub keyed: Vec<(RunId, u64, Fork)>,
    pub promoted: BTreeMap<TaskKey, (RunId, u64, Fork)>,
    held: usize,
    /// Until then, the free ones wait for the system to run their threads.
    stalled_until: Duration,
}

impl Slots {
    fn unseat(&mut self, run: RunId) {
        self.held -=
            usize::from(self.bodies.get_mut(&run).is_some_and(|it| std::mem::take(&mut it.seated)));
    }
}

impl Machine {
    /// Has the free slots look for work: at once, in a moment, or as late as on a busy machine.
    pub fn rouse_slots(&mut self, out: &mut Outside) {
        let time = &mut out.time;
        if time.now < self.slots.stalled_until {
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
        while self.slots.held < self.core.me().slots() {
            match self.slots.ready.pull(self.now(out)) {
                Pull::Start(ready) => self.start(ready, out),
                Pull::Resume(run) => {
                    let Some(body) = self.slots.bodies.get_mut(&run) else { continue };
                    let attempt = body.attempt;
                    (body.seated, self.slots.held) = (true, self.slots.held + 1);
                    self.tell(run, Report::Resumed, Event::Resumed(attempt), out);
                    match self.body(run).tree {
                        Some(_) => self.climb(run, out),
                        None => self.work_on(run, Doing::SecondHalf, out),
                    }
                }
                Pull::Stale(run) => self.slots.reports.push((run, Report::Stale)),
                Pull::Empty => return,
            }
        }
    }

    fn tell(&mut self, run: RunId, report: Report, event: Event, out: &mut Outside) {
        self.record(event, out);
        self.slots.reports.push((run, report));
    }

    pub fn start(&mut self, Ready { run, assignment, .. }: Ready, out: &mut Outside) {
        let role = Role::of(&assignment.payload).expect("the core delivers what was submitted");
        let (attempt, mut spec) = (assignment.attempt, role.spec(&out.harness.plan));
        let step = assignment.extras.as_deref().and_then(|extras| StepBody::new(extras, &mut spec));
        let tree = spec.tree.is_some().then(|| TreeBody::new(&assignment));
        let (aggregator, seated) =
            (AggregatorBody::new(&assignment, &spec), !assignment.is_slotless());
        let is_script = step.is_none() && tree.is_none() && aggregator.is_none();
        let registered = self.core.me().tasks().nth(assignment.kind as usize).filter(|_| is_script);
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
                seated,
                stopped: false,
            },
        );
        self.slots.held += usize::from(seated);
        self.record(Event::Pulled(attempt), out);
        if ends == Ending::Undecodable {
            return self.exit(
                run,
                Exit::Fault(Box::new(Fault::Undecodable("the task: it is garbled".into()))),
                out,
            );
        }
        self.tell(run, Report::Entered, Event::Entered(attempt), out);
        if !seated {
            self.do_chores(run, out);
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
            return self.do_chores(run, out);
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
                return self.slots.reports.extend(reports.map(|report| (run, report)));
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
        self.body(run).doing = Doing::Waiting(children);
        (0..children)
            .for_each(|_| self.submit(Role { child: true, ..role }, Waiter::Parent(run), out));
        self.park(run, out);
    }

    pub fn park(&mut self, run: RunId, out: &mut Outside) {
        let attempt = self.body(run).attempt;
        self.slots.unseat(run);
        self.tell(run, Report::Parked, Event::Parked(attempt), out);
    }

    pub fn child_ended(&mut self, run: RunId) {
        if let Some(Body { doing: Doing::Waiting(children), .. }) = self.slots.bodies.get_mut(&run)
        {
            *children -= 1;
            if *children == 0 {
                self.slots.ready.wake(run);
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
            self.slots.unseat(run);
        }
    }

    pub fn exit(&mut self, run: RunId, exit: Exit, out: &mut Outside) {
        self.slots.unseat(run);
        let body = self.slots.bodies.remove(&run).expect("the caller has found it");
        self.tell(run, Report::Exited(exit.clone()), Event::Exited(body.attempt, exit), out);
    }
}
