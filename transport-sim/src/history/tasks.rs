//! What a history knows of each task and its attempts.

use super::{AttemptRecord, History, TaskRecord};
use std::time::Duration;
use tasklane::{AttemptId, Member};
use tasklane_core::internals::{Event, Submitted};

impl TaskRecord {
    fn new(submitted: &Submitted, owner: usize, now: Duration) -> Self {
        Self {
            id: submitted.task,
            name: submitted.name,
            submitted: now,
            attempts: Vec::with_capacity(1),
            retries: 0,
            second_attempt: None,
            resolved: None,
            parent: submitted.parent,
            step: submitted.step,
            root: submitted.root,
            durable_id: None,
            is_first_claim: false,
            steals: 0,
            rescues: 0,
            lost_thieves: Vec::new(),
            failed_thieves: Vec::new(),
            version: submitted.version,
            owner,
            payload: submitted.payload.clone(),
            options: submitted.options.clone(),
            spread: submitted.spread.clone(),
            source: None,
            is_remake: false,
            ready: Some(now.saturating_add(submitted.options.terms().delay)),
            failures: 0,
            gave_up: false,
            is_logged: false,
            cancel_asked: false,
            outcome: None,
        }
    }

    fn change(&mut self, id: AttemptId, change: impl FnOnce(&mut AttemptRecord)) {
        self.attempts.iter_mut().rfind(|attempt| attempt.id == id).map(change);
    }
}

impl History {
    /// Takes an event that has no subject, or whose subject is new.
    pub(super) fn note_without_task(&mut self, life: usize, event: &Event) {
        match event {
            Event::Submitted(it) => self.add_task(TaskRecord::new(it, life, self.now)),
            Event::Split { task, part } => {
                let Some(whole) = self.task(*task).cloned() else { return };
                let source = Some((*task, whole.attempts.len()));
                self.add_task(TaskRecord {
                    id: *part,
                    attempts: Vec::new(),
                    retries: 0,
                    second_attempt: None,
                    source,
                    ..whole
                });
            }
            Event::Shown(task, shown) => _ = self.by_shown_id.insert(*shown, *task),
            Event::TaskFailed(it) if let Some(place) = it.id().and_then(|id| self.place_of(id)) => {
                self.tasks[place].is_logged = true
            }
            _ => {}
        }
    }

    fn add_task(&mut self, task: TaskRecord) {
        self.lives[task.owner].tasks.push(self.tasks.len());
        self.tasks.push(task);
    }

    /// Takes an event about the task with this place.
    pub(super) fn note_task(&mut self, life: usize, place: usize, event: &Event) {
        let (now, task) = (self.now, &mut self.tasks[place]);
        match event {
            Event::Placed(id, worker) => self.add_attempt(life, place, *id, worker),
            Event::Claimed(_, id, epoch) => {
                (task.durable_id, task.is_first_claim) = (Some(id.clone()), *epoch == 1)
            }
            Event::Remade(_, earlier) => {
                let Some(old) = self.task(*earlier) else { return };
                let (source, failures) = (Some((*earlier, old.attempts.len())), old.failures + 1);
                let task = &mut self.tasks[place];
                (task.source, task.failures, task.is_remake) = (source, failures, true);
            }
            Event::HasInputs(_, has_all) => {
                task.ready =
                    has_all.then(|| now.max(task.submitted.saturating_add(task.terms().delay)))
            }
            Event::Withdrawn(id) | Event::HandedBack(id) => {
                task.change(*id, |it| (it.handed_back, it.settled) = (true, Some(now)))
            }
            Event::Queued(id, _, depth) => {
                let ended = self.peer_view(life, self.tasks[place].owner).ends.len();
                self.tasks[place].change(*id, |it| (it.link_at_worker, it.depth) = (ended, *depth));
            }
            Event::HandedOver(id) => {
                task.change(*id, |it| (it.handed_over, it.settled) = (true, Some(now)))
            }
            Event::StopSent(id) => task.change(*id, |it| _ = it.stop_sent.get_or_insert(now)),
            Event::StartHeard(id) => task.change(*id, |it| it.start_heard = true),
            Event::Stopping(id) => task.change(*id, |it| it.stopping = true),
            Event::Pulled(id) => task.change(*id, |it| it.pulled = Some(now)),
            Event::Overdrawn(id) => task.change(*id, |it| it.is_overdrawn = true),
            Event::Parked(id) => task.change(*id, |it| it.is_overdrawn = false),
            Event::Resumed(id) => task.change(*id, |it| it.resumes = it.resumes.saturating_add(1)),
            Event::ThiefFailed(_, thief) => {
                let thief = self.life_of(thief.id());
                self.tasks[place].failed_thieves.extend(thief);
            }
            Event::Entered(id) => {
                if task.options.terms.is_some() && task.root.is_none() {
                    self.starts.push(*id);
                }
                task.change(*id, |it| it.entered = Some(now));
            }
            Event::Exited(id, exit) => {
                task.change(*id, |it| (it.exited, it.exit) = (Some(now), Some(exit.clone())));
            }
            Event::AttemptFailed(id, cause) => {
                task.change(*id, |it| (it.failure, it.settled) = (Some(cause.clone()), Some(now)));
                task.failures += 1;
            }
            Event::RetryGranted(_) => task.retries += 1,
            Event::SecondAttempt(_) => task.second_attempt = Some(task.attempts.len()),
            Event::Stolen(..) => task.steals += 1,
            Event::Rescued(..) => (task.steals, task.rescues) = (task.steals + 1, task.rescues + 1),
            Event::ThiefLost(_, thief) => {
                task.failures += 1;
                task.lost_thieves.push((thief.clone(), false));
            }
            Event::Forgiven(..) if let Some((_, forgiven)) = task.lost_thieves.last_mut() => {
                *forgiven = true
            }
            Event::GaveUp(_) => task.gave_up = true,
            Event::CancelAsked(_) => task.cancel_asked = true,
            Event::Resolved(_, outcome) => {
                (task.resolved, task.outcome) = (Some(now), Some(outcome.clone()));
                let owner = &mut self.lives[task.owner];
                // Whether a claim's failure is the last is for the store to say.
                owner.unlogged +=
                    u64::from(task.deserves_a_log_line() && task.durable_id.is_none());
                let recent = owner.tasks[owner.settled_tasks..].iter();
                owner.settled_tasks +=
                    recent.take_while(|it| self.tasks[**it].resolved.is_some()).count();
            }
            _ => {}
        }
    }

    fn add_attempt(&mut self, owner: usize, place: usize, id: AttemptId, worker: &Member) {
        let Some(life) = self.life_of(worker.id()) else { return };
        let attempt = AttemptRecord {
            id,
            worker: worker.clone(),
            placed: self.now,
            pulled: None,
            entered: None,
            exited: None,
            failure: None,
            handed_back: false,
            handed_over: false,
            settled: None,
            life,
            link: self.peer_view(owner, life).ends.len(),
            link_at_worker: 0,
            exit: None,
            start_heard: false,
            stop_sent: None,
            stopping: false,
            depth: 0,
            resumes: 0,
            is_overdrawn: false,
        };
        self.tasks[place].attempts.push(attempt);
    }
}
