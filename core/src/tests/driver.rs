//! A whole core with a driver that checks it after every input, and remembers every handle.

use super::arbitrary::{self, Fickle, KIND};
use super::net::{End, profile};
use crate::batch::Values;
use crate::event::{Event, Mark};
use crate::ids::{ConnId, RunId, TaskKey};
use crate::io::{Input, Output, Report};
use crate::node::{Config, Core};
use crate::policy::{QueuePolicy, Turn, Waiting};
use crate::rng::Rng;
use crate::time::Time;
use crate::worker::{Offer, Pull, ReadyList};
use std::collections::BTreeSet;

struct HighestFirst {
    waiting: Vec<Waiting>,
    looks_ahead: bool,
}

impl QueuePolicy for HighestFirst {
    fn push(&mut self, attempt: Waiting) {
        self.waiting.push(attempt);
        self.waiting.sort_by_key(Waiting::priority);
    }

    fn pop(&mut self, _: &mut Turn<'_>) -> Option<Waiting> {
        self.waiting.pop()
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.waiting.retain(|other| other != attempt);
    }

    fn can_look_ahead(&self) -> bool {
        self.looks_ahead
    }

    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        !self.looks_ahead || newcomer.priority() > popped.priority()
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

pub struct Driver {
    pub core: Core,
    pub now: Time,
    /// All the handles that the core has given out, stale ones included.
    pub conns: Vec<ConnId>,
    pub tasks: Vec<TaskKey>,
    pub runs: Vec<RunId>,
    pub attempts: Vec<crate::ids::AttemptId>,
    pub reads: Vec<crate::io::ReadId>,
    pub unresolved: BTreeSet<TaskKey>,
    /// The serials of the items that have not ended.
    pub items: BTreeSet<u64>,
    /// Those of them that are forks.
    forks: BTreeSet<TaskKey>,
    pub marks: BTreeSet<Mark>,
    pub has_left: bool,
    ready: ReadyList,
    pulled: Vec<RunId>,
    fickle: Fickle,
    rng: Rng,
}

impl Driver {
    pub fn new(rng: &mut Rng) -> Self {
        let queue = HighestFirst { waiting: Vec::new(), looks_ahead: rng.chance(0.5) };
        let mut config = Config::new(profile(0), Box::new(queue), rng.next_u64());
        (config.kinds, config.record) = (vec![&KIND], true);
        config.steal = Some(Box::new(arbitrary::Whim));
        config.settings.peers = vec!["right".into()];
        config.settings.min_members = 1 + usize::from(rng.chance(0.2));
        config.settings.max_payload = if rng.chance(0.2) { 30_000 } else { 1 << 20 };
        let core = Core::new(config, Time::ZERO).expect("the settings work");
        let (now, conns, tasks, runs, unresolved, marks, ready, pulled) = Default::default();
        Self {
            core,
            now,
            conns,
            tasks,
            runs,
            unresolved,
            marks,
            items: BTreeSet::new(),
            forks: BTreeSet::new(),
            attempts: Vec::new(),
            reads: Vec::new(),
            has_left: false,
            ready,
            pulled,
            fickle: Fickle::default(),
            rng: rng.clone(),
        }
    }

    pub fn submit(&mut self, rng: &mut Rng) {
        let recent = &self.runs[self.runs.len().saturating_sub(4)..];
        let task = self.core.submit(self.now, arbitrary::submission(recent, &self.fickle, rng));
        self.check();
        self.adopt(task);
    }

    pub fn submit_batch(&mut self, rng: &mut Rng) {
        let like = arbitrary::item(rng);
        if self.core.takes_batch(&like) {
            let payloads = arbitrary::payloads(rng);
            self.items.extend(self.core.submit_batch(
                self.now,
                (like.kind, like.options),
                payloads,
            ));
            self.check();
        }
    }

    /// Gets the key of an item.
    pub fn unbatch(&mut self, rng: &mut Rng) {
        if let Some(&serial) = self.items.iter().nth(rng.below(2 * self.items.len())) {
            self.tasks.extend(self.core.unbatch(serial..serial + 1));
            self.check();
        }
    }

    fn check(&mut self) {
        self.core.validate();
        self.fickle.assert_left_in_peace();
    }

    fn adopt(&mut self, task: TaskKey) {
        assert!(self.unresolved.insert(task), "{task:?} was given out twice");
        self.tasks.push(task);
    }

    pub fn report(&mut self, run: RunId, report: Report) {
        self.core.report(self.now, run, report);
        self.check();
    }

    /// Does as a free slot does. Returns whether it found anything.
    pub fn pull(&mut self) -> bool {
        match self.ready.pull(self.now) {
            Pull::Start(ready) => {
                self.pulled.push(ready.run);
                self.report(ready.run, Report::Entered);
            }
            Pull::Stale(run) => self.report(run, Report::Stale),
            Pull::Resume(_) | Pull::Empty => return false,
        }
        true
    }

    /// Ends one of the attempts that were pulled. Returns whether there was any.
    pub fn finish(&mut self, rng: &mut Rng) -> bool {
        if self.pulled.is_empty() {
            return false;
        }
        let run = self.pulled.swap_remove(rng.below(self.pulled.len()));
        self.report(run, Report::Exited(arbitrary::exit(rng)));
        true
    }
}

impl End for Driver {
    fn accept(&mut self, now: Time) -> ConnId {
        self.now = now;
        let conn = self.core.accept(now, "somewhere".into());
        self.conns.push(conn);
        conn
    }

    fn handle(&mut self, now: Time, input: Input<'_>) {
        self.now = now;
        self.core.handle(now, input);
        self.check();
    }

    fn poll(&mut self) -> Option<Output> {
        while let Some(output) = self.core.poll() {
            match output {
                Output::Dial(conn, _) => {
                    self.conns.push(conn);
                    return Some(output);
                }
                Output::Transmit(..) | Output::Close(_) => return Some(output),
                Output::Offer(ready) => {
                    self.runs.push(ready.run);
                    self.ready.offer(ready);
                }
                Output::OfferBatch(batch) => {
                    self.runs.push(batch.first_run());
                    self.ready.offer(Offer::Batch(batch));
                }
                Output::Values(first, values) => {
                    let mut serials = Values(&values).map(|(place, _)| first + place as u64);
                    assert!(serials.all(|it| self.items.remove(&it)), "an item ended twice");
                }
                Output::Resolved(task, _) if self.items.remove(&task.serial) => {}
                Output::Launch(ready) => {
                    self.runs.push(ready.run);
                    self.pulled.push(ready.run);
                    self.attempts.push(ready.assignment.attempt);
                    self.report(ready.run, Report::Committed(Vec::new()));
                }
                Output::TakeBack(run) => match self.ready.take_back(run) {
                    true => self.report(run, Report::Returned),
                    false => self.report(run, Report::Kept),
                },
                Output::Read(id, _) => self.reads.push(id),
                Output::Split { from, part } => {
                    assert!(!self.forks.contains(&from), "a fork was split");
                    self.adopt(part);
                }
                Output::Survey { run, .. } => {
                    let survey = arbitrary::survey(&mut self.rng);
                    self.report(run, Report::Surveyed(survey));
                }
                Output::Promote { run, thief, .. } => {
                    let promotion = arbitrary::promotion(thief, &mut self.rng);
                    let task = self.core.promote(self.now, run, Default::default(), promotion);
                    self.forks.extend(task);
                    task.into_iter().for_each(|task| self.adopt(task));
                }
                Output::Resolved(task, _) | Output::Joined(task, _) => {
                    assert_eq!(self.forks.remove(&task), matches!(output, Output::Joined(..)));
                    assert!(self.unresolved.remove(&task), "{task:?} resolved twice");
                }
                Output::Progress(task, _) if self.items.contains(&task.serial) => {}
                Output::Progress(task, _)
                | Output::JobProgress(task, _)
                | Output::Serving(task, _) => {
                    assert!(
                        self.unresolved.contains(&task) && !self.forks.contains(&task),
                        "{output:?}"
                    );
                }
                Output::Event(event) => match *event {
                    Event::Mark(mark) => _ = self.marks.insert(mark),
                    Event::Placed(attempt, _) => self.attempts.push(attempt),
                    _ => {}
                },
                _ => {}
            }
        }
        self.has_left = self.core.has_left();
        self.check();
        None
    }
}
