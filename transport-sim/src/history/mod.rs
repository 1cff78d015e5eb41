//! All that happened in a run: the entries in order, and what they add up to.

mod lines;
mod records;
mod slots;
pub(crate) mod story;

pub(crate) use lines::{DETERMINISTIC, Line, LineKind};
pub use records::{AttemptRecord, FaultRecord, Footprint, Life, LinkCounts, TaskRecord};
pub(crate) use records::{Miss, PeerView, Queued};

use crate::plan::Action;
use crate::{Fault, Who};
use std::any::{Any, type_name};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tasklane::{AttemptId, Member, NodeId, Task, TaskId};
use tasklane_core::internals::Event;
use tasklane_core::internals::Mark;

/// One thing that happened.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every entry is an event")]
pub(crate) enum Entry {
    /// On the node with this life.
    Event(usize, Event),
    Struck(usize),
    Healed(usize),
    /// With the latest life of its node, if that has had one.
    Line(Option<usize>, Box<Line>),
}

/// The record of one run. Times count from when the cluster had formed.
///
/// Its [`Display`](std::fmt::Display) gives every event, one to a line.
#[derive(Clone, Default)]
pub struct History {
    pub(crate) entries: Vec<(Duration, Entry)>,
    pub(crate) lives: Vec<Life>,
    pub(crate) tasks: Vec<TaskRecord>,
    pub(crate) faults: Vec<FaultRecord>,
    by_id: BTreeMap<NodeId, usize>,
    /// The latest task whose body was shown each id that is not a task's own.
    by_shown_id: BTreeMap<TaskId, TaskId>,
    marks: BTreeMap<Mark, u64>,
    pub(crate) now: Duration,
    /// The attempts with needs, limits or rates that have been entered, in order. A fork has none.
    pub(crate) starts: Vec<AttemptId>,
    pub(crate) acks: u64,
    pub(crate) durable_tasks: Vec<tasklane::durable::Status>,
    /// The calls that clients had answered.
    pub(crate) answers: usize,
    /// When the first service that outstayed its last shutdown signal was stopped, and its node.
    pub(crate) hung_service: Option<(Duration, usize)>,
    /// The plan's faults, by their places in it, that struck and that came up but missed.
    pub(crate) struck: BTreeSet<usize>,
    pub(crate) missed: BTreeMap<usize, Miss>,
    /// When a user's own future ended.
    pub(crate) test_ended: Option<Duration>,
    pub(crate) has_read_wall_clock: bool,
    pub(crate) worlds: Vec<Arc<dyn Any + Send + Sync>>,
}

impl History {
    /// With room for about this many tasks, as growing would copy all that it has several times.
    pub(crate) fn for_tasks(count: usize) -> Self {
        const ENTRIES_OF_A_TASK: usize = 9;
        let count = count.min(1 << 16);
        let (entries, tasks) =
            (Vec::with_capacity(count * ENTRIES_OF_A_TASK), Vec::with_capacity(count));
        Self { entries, tasks, ..Self::default() }
    }

    /// Every task, in order of submission.
    pub fn tasks(&self) -> &[TaskRecord] {
        &self.tasks
    }

    /// The tasks of one type.
    pub fn tasks_of<T: Task>(&self) -> impl Iterator<Item = &TaskRecord> {
        self.tasks.iter().filter(|task| task.name == T::NAME)
    }

    /// The maps and reduces of a job, or the promoted forks of a tree.
    pub fn steps_of(&self, job: TaskId) -> impl Iterator<Item = &TaskRecord> {
        self.tasks.iter().filter(move |task| task.whole() == Some(job))
    }

    /// One task. For the [`task_id`](tasklane::Context::task_id) of a child or a step, it is the
    /// latest that ran under that id.
    pub fn task(&self, id: TaskId) -> Option<&TaskRecord> {
        Some(&self.tasks[self.place_of(id)?])
    }

    /// What the [store](crate::Sim::store) held when the run ended, by id.
    pub fn durable_tasks(&self) -> &[tasklane::durable::Status] {
        &self.durable_tasks
    }

    /// The task that a node made of each claim of a durable task.
    pub fn claims_of<'a>(&'a self, durable_id: &'a str) -> impl Iterator<Item = &'a TaskRecord> {
        self.tasks.iter().filter(move |task| task.durable_id.as_deref() == Some(durable_id))
    }

    /// Every incarnation of every node, in order of their starts.
    pub fn lives(&self) -> &[Life] {
        &self.lives
    }

    /// The faults that struck.
    pub fn faults(&self) -> &[FaultRecord] {
        &self.faults
    }

    /// The links that any life of `node` has had to any life of `peer`.
    pub fn links_between(&self, node: usize, peer: usize) -> LinkCounts {
        let views = self.lives.iter().filter(|life| life.node == node).flat_map(|life| &life.peers);
        let mut counts = LinkCounts { opened: 0, ended: 0 };
        for (_, view) in views.filter(|(life, _)| self.lives[**life].node == peer) {
            counts.opened += view.ends.len() + usize::from(view.linked);
            counts.ended += view.ends.len();
        }
        counts
    }

    /// How often each rare branch was taken.
    #[doc(hidden)]
    pub fn marks(&self) -> &BTreeMap<Mark, u64> {
        &self.marks
    }

    /// How often one rare branch was taken.
    #[doc(hidden)]
    pub fn hits(&self, mark: Mark) -> u64 {
        self.marks.get(&mark).copied().unwrap_or(0)
    }

    /// How many records of a plan's own producers were acknowledged.
    pub fn acks(&self) -> u64 {
        self.acks
    }

    /// The simulated time that the run took.
    pub fn duration(&self) -> Duration {
        self.now
    }

    /// The value that [`Sim::world`](crate::Sim::world) made for this run.
    ///
    /// # Panics
    /// If it made no `W`.
    pub fn world<W: Send + Sync + 'static>(&self) -> &W {
        let world = self.worlds.iter().find_map(|world| world.downcast_ref());
        world.unwrap_or_else(|| panic!("`Sim::world` was given no `{}`", type_name::<W>()))
    }

    /// Whether an order to stop that was given at `asked` must have arrived, as no fault was near.
    pub(crate) fn is_stop_overdue(&self, asked: Duration, timeout: Duration) -> bool {
        let is_past = |it: &FaultRecord| it.ended.is_some_and(|ended| ended + timeout < asked);
        self.faults.iter().all(is_past) && self.now.saturating_sub(asked) > timeout / 2
    }

    /// Whether a fault other than a sickness has been in force since `since`, or shortly before.
    pub(crate) fn was_disturbed(&self, since: Duration, timeout: Duration) -> bool {
        let is_recent =
            |it: &&FaultRecord| it.ended.is_none_or(|ended| ended + 2 * timeout >= since);
        self.faults.iter().filter(is_recent).any(|it| !it.fault.kind().is_sickness())
    }

    pub(crate) fn was_sick(&self, node: usize, since: Duration) -> bool {
        let recent = self.faults.iter().filter(|it| it.ended.is_none_or(|ended| ended >= since));
        recent.into_iter().any(|it| it.fault.action.sickens(node))
    }

    pub(crate) fn is_wedged_since(&self, node: usize, since: Duration) -> bool {
        let lasting = self.faults.iter().filter(|it| it.began < since && it.ended.is_none());
        lasting.into_iter().any(|it| it.fault.action == Action::Wedged(Who::Node(node)))
    }

    /// The tasks of one's owner and type, itself included.
    pub(crate) fn tasks_like<'a>(
        &'a self,
        task: &'a TaskRecord,
    ) -> impl Iterator<Item = &'a TaskRecord> {
        let owned = self.lives[task.owner].tasks.iter().map(|place| &self.tasks[*place]);
        owned.filter(|it| (it.name, it.version) == (task.name, task.version))
    }

    /// How often a task, or a fork of it, has failed on a node that was not lost.
    pub(crate) fn strikes(&self, task: &TaskRecord, life: usize) -> usize {
        let own = self.ancestry(task).filter(|it| it.life == life && it.is_nodes_fault());
        own.count() + task.failed_thieves.iter().filter(|thief| **thief == life).count()
    }

    /// Whether a task, or one whose work it does a part of, has had a second attempt.
    pub(crate) fn has_raced(&self, task: &TaskRecord) -> bool {
        let above = |it: &&TaskRecord| self.task(it.root.or(it.parent.map(AttemptId::task))?);
        std::iter::successors(Some(task), above).any(|it| it.second_attempt.is_some())
    }

    /// The attempts in [`starts`](Self::starts), latest first.
    pub(crate) fn started(&self) -> impl Iterator<Item = (&TaskRecord, &AttemptRecord)> {
        self.starts.iter().rev().filter_map(|id| self.attempt(*id))
    }

    /// Those of them whose bodies run.
    pub(crate) fn holders(&self) -> impl Iterator<Item = (&TaskRecord, &AttemptRecord)> {
        self.started().filter(|(_, it)| it.exited.is_none() && self.lives[it.life].ended.is_none())
    }

    pub(crate) fn life_of(&self, node: NodeId) -> Option<usize> {
        self.by_id.get(&node).copied()
    }

    fn place_of(&self, id: TaskId) -> Option<usize> {
        let id = if id.branch() == 0 { id } else { *self.by_shown_id.get(&id)? };
        let owner = &self.lives[self.life_of(id.owner())?];
        owner.tasks.get(id.serial() as usize - 1).copied()
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> Option<(&TaskRecord, &AttemptRecord)> {
        let task = self.task(id.task())?;
        Some((task, task.attempts.iter().rfind(|attempt| attempt.id == id)?))
    }

    /// A task's attempts, and those of the task that it was split from up to then.
    pub(crate) fn ancestry<'a>(
        &'a self,
        task: &'a TaskRecord,
    ) -> impl Iterator<Item = &'a AttemptRecord> {
        let source = |(task, _): &(&TaskRecord, usize)| {
            task.source.and_then(|(id, attempts)| Some((self.task(id)?, attempts)))
        };
        let line = std::iter::successors(Some((task, task.attempts.len())), source);
        line.flat_map(|(task, attempts)| &task.attempts[..attempts])
    }

    pub(crate) fn peer_view(&self, from: usize, of: usize) -> &PeerView {
        static NEVER_MET: PeerView = PeerView {
            linked: false,
            draining: false,
            is_stalled: false,
            ends: Vec::new(),
            ended_at: Vec::new(),
            began_at: Vec::new(),
        };
        self.lives[from].peers.get(&of).unwrap_or(&NEVER_MET)
    }

    /// Adds a life. Its first event says more about it.
    pub(crate) fn begin(&mut self, node: usize, member: &Member) -> usize {
        self.by_id.insert(member.id(), self.lives.len());
        self.lives.push(Life {
            node,
            member: member.clone(),
            began: self.now,
            ended: None,
            left: false,
            footprints: Vec::new(),
            is_stranger: false,
            has_started: false,
            started_at: Duration::MAX,
            known_at_start: Vec::new(),
            queue: "",
            failure_timeout: Duration::ZERO,
            leave_by: None,
            drain_by: None,
            unlogged: 0,
            grace_ended: false,
            tasks: Vec::new(),
            peers: BTreeMap::new(),
            waiting: Vec::new(),
            slot_holders: Vec::new(),
            slots_changed: self.now,
            standstill: None,
            idle_since: None,
            stuck_since: None,
            parents: Vec::new(),
            budgets: Default::default(),
        });
        self.lives.len() - 1
    }

    pub(crate) fn strike(&mut self, fault: Fault) -> usize {
        self.entries.push((self.now, Entry::Struck(self.faults.len())));
        self.faults.push(FaultRecord { fault, began: self.now, ended: None });
        self.faults.len() - 1
    }

    pub(crate) fn heal(&mut self, fault: usize) {
        self.faults[fault].ended = Some(self.now);
        self.entries.push((self.now, Entry::Healed(fault)));
    }

    fn change_task(&mut self, id: TaskId, change: impl FnOnce(&mut TaskRecord)) {
        if let Some(place) = self.place_of(id) {
            change(&mut self.tasks[place]);
        }
    }

    fn change(&mut self, id: AttemptId, change: impl FnOnce(&mut AttemptRecord)) {
        self.change_task(id.task(), |task| {
            task.attempts.iter_mut().rfind(|attempt| attempt.id == id).map(change);
        });
    }

    fn see(&mut self, life: usize, peer: &Member, change: impl FnOnce(&mut PeerView)) {
        if let Some(peer) = self.life_of(peer.id()) {
            change(self.lives[life].peers.entry(peer).or_default());
        }
    }

    fn add_task(&mut self, task: TaskRecord) {
        self.lives[task.owner].tasks.push(self.tasks.len());
        self.tasks.push(task);
    }

    pub(crate) fn record(&mut self, life: usize, event: Event) {
        self.note_slots(life, &event);
        self.note_node(life, &event);
        self.note_task(life, &event);
        self.entries.push((self.now, Entry::Event(life, event)));
    }

    fn note_node(&mut self, life: usize, event: &Event) {
        let (now, node) = (self.now, &mut self.lives[life]);
        match event {
            Event::Began { queue, failure_timeout, budgets } => {
                (node.queue, node.failure_timeout, node.budgets) =
                    (queue, *failure_timeout, *budgets);
            }
            Event::DrainAsked(grace) => node.drain_by = Some((now, *grace)),
            Event::TaskFailed(it) if it.id().is_some() && it.durable_id.is_none() => {
                node.unlogged = node.unlogged.saturating_sub(1)
            }
            Event::MoreFailed { count, .. } => node.unlogged = node.unlogged.saturating_sub(*count),
            Event::LeaveAsked(grace) => {
                node.leave_by = node
                    .leave_by
                    .filter(|(at, old)| *at + *old <= now + *grace)
                    .or(Some((now, *grace)));
            }
            Event::Discovered(_) => (node.has_started, node.started_at) = (true, now),
            Event::GraceEnded => node.grace_ended = true,
            Event::Left => (node.ended, node.left) = (Some(now), true),
            Event::LinkUp(peer) => self.see(life, peer, |it| {
                (it.linked, it.draining, it.is_stalled) = (true, false, false);
                it.began_at.push(now);
            }),
            Event::Draining(peer) => self.see(life, peer, |view| view.draining = true),
            Event::Stalled(peer, is_stalled) => {
                self.see(life, peer, |it| it.is_stalled = *is_stalled)
            }
            Event::LinkDown(peer, reason) => self.see(life, peer, |view| {
                view.linked = false;
                view.ends.push(reason.clone());
                view.ended_at.push(now);
            }),
            Event::Mark(mark) => *self.marks.entry(*mark).or_default() += 1,
            _ => {}
        }
    }

    fn note_task(&mut self, life: usize, event: &Event) {
        let now = self.now;
        match event {
            Event::Submitted {
                task,
                name,
                version,
                payload,
                options,
                spread,
                parent,
                step,
                root,
            } => {
                self.add_task(TaskRecord {
                    id: *task,
                    name,
                    submitted: now,
                    attempts: Vec::new(),
                    retries: 0,
                    second_attempt: None,
                    resolved: None,
                    parent: *parent,
                    step: *step,
                    root: *root,
                    durable_id: None,
                    is_first_claim: false,
                    steals: 0,
                    rescues: 0,
                    lost_thieves: Vec::new(),
                    failed_thieves: Vec::new(),
                    version: *version,
                    owner: life,
                    payload: payload.clone(),
                    options: options.clone(),
                    spread: spread.clone(),
                    source: None,
                    is_remake: false,
                    ready: Some(now.saturating_add(options.terms().delay)),
                    failures: 0,
                    gave_up: false,
                    is_logged: false,
                    cancel_asked: false,
                    outcome: None,
                });
            }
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
            Event::Placed(id, worker) => {
                let Some(worker_life) = self.life_of(worker.id()) else { return };
                let attempt = AttemptRecord {
                    id: *id,
                    worker: worker.clone(),
                    placed: now,
                    pulled: None,
                    entered: None,
                    exited: None,
                    failure: None,
                    handed_back: false,
                    handed_over: false,
                    settled: None,
                    life: worker_life,
                    link: self.peer_view(life, worker_life).ends.len(),
                    link_at_worker: 0,
                    exit: None,
                    start_heard: false,
                    stop_sent: None,
                    stopping: false,
                    depth: 0,
                    resumes: 0,
                    is_overdrawn: false,
                };
                self.change_task(id.task(), |task| task.attempts.push(attempt));
            }
            Event::Claimed(task, id, epoch) => self.change_task(*task, |it| {
                (it.durable_id, it.is_first_claim) = (Some(id.clone()), *epoch == 1)
            }),
            Event::Remade(id, earlier) => {
                let Some(old) = self.task(*earlier) else { return };
                let (source, failures) = (Some((*earlier, old.attempts.len())), old.failures + 1);
                self.change_task(*id, |it| {
                    (it.source, it.failures, it.is_remake) = (source, failures, true)
                });
            }
            Event::HasInputs(id, has_all) => self.change_task(*id, |it| {
                it.ready = has_all.then(|| now.max(it.submitted.saturating_add(it.terms().delay)))
            }),
            Event::Shown(task, shown) => _ = self.by_shown_id.insert(*shown, *task),
            Event::Withdrawn(id) | Event::HandedBack(id) => {
                self.change(*id, |it| (it.handed_back, it.settled) = (true, Some(now)))
            }
            Event::Queued(id, _, depth) => {
                let owner = self.task(id.task()).map_or(life, |task| task.owner);
                let ended = self.peer_view(life, owner).ends.len();
                self.change(*id, |it| (it.link_at_worker, it.depth) = (ended, *depth));
            }
            Event::HandedOver(id) => {
                self.change(*id, |it| (it.handed_over, it.settled) = (true, Some(now)))
            }
            Event::StopSent(id) => self.change(*id, |it| _ = it.stop_sent.get_or_insert(now)),
            Event::StartHeard(id) => self.change(*id, |it| it.start_heard = true),
            Event::Stopping(id) => self.change(*id, |it| it.stopping = true),
            Event::Pulled(id) => self.change(*id, |it| it.pulled = Some(now)),
            Event::Overdrawn(id) => self.change(*id, |it| it.is_overdrawn = true),
            Event::Parked(id) => self.change(*id, |it| it.is_overdrawn = false),
            Event::Resumed(id) => self.change(*id, |it| it.resumes = it.resumes.saturating_add(1)),
            Event::ThiefFailed(id, thief) => {
                let thief = self.life_of(thief.id());
                self.change_task(*id, |task| task.failed_thieves.extend(thief));
            }
            Event::Entered(id) => {
                let has_terms = |it: &TaskRecord| it.options.terms.is_some() && it.root.is_none();
                self.starts.extend(self.task(id.task()).is_some_and(has_terms).then_some(*id));
                self.change(*id, |it| it.entered = Some(now));
            }
            Event::Exited(id, exit) => {
                self.change(*id, |it| (it.exited, it.exit) = (Some(now), Some(exit.clone())));
            }
            Event::AttemptFailed(id, cause) => {
                self.change(*id, |it| (it.failure, it.settled) = (Some(cause.clone()), Some(now)));
                self.change_task(id.task(), |task| task.failures += 1);
            }
            Event::RetryGranted(id) => self.change_task(*id, |task| task.retries += 1),
            Event::SecondAttempt(id) => {
                self.change_task(*id, |task| task.second_attempt = Some(task.attempts.len()))
            }
            Event::Stolen(id, _) => self.change_task(*id, |task| task.steals += 1),
            Event::Rescued(id, _) => self.change_task(*id, |task| {
                task.steals += 1;
                task.rescues += 1;
            }),
            Event::ThiefLost(id, thief) => self.change_task(*id, |task| {
                task.failures += 1;
                task.lost_thieves.push((thief.clone(), false));
            }),
            Event::Forgiven(id, _) => self.change_task(*id, |task| {
                task.lost_thieves.last_mut().into_iter().for_each(|(_, forgiven)| *forgiven = true);
            }),
            Event::GaveUp(id) => self.change_task(*id, |task| task.gave_up = true),
            Event::CancelAsked(id) => self.change_task(*id, |task| task.cancel_asked = true),
            Event::Resolved(id, outcome) => {
                self.change_task(*id, |it| {
                    (it.resolved, it.outcome) = (Some(now), Some(outcome.clone()))
                });
                // Whether a claim's failure is the last is for the store to say.
                let due =
                    self.task(*id).filter(|it| it.deserves_a_log_line() && it.durable_id.is_none());
                if let Some(owner) = due.map(|it| it.owner) {
                    self.lives[owner].unlogged += 1;
                }
            }
            Event::TaskFailed(it) if it.id().is_some() => {
                self.change_task(it.task, |it| it.is_logged = true)
            }
            _ => {}
        }
    }
}
