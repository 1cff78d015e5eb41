//! All that happened in a run: the entries in order, and what they add up to.

mod lines;
mod records;
mod slots;
pub(crate) mod story;
mod tasks;

pub(crate) use lines::{DETERMINISTIC, Line, LineKind};
pub use records::{AttemptRecord, FaultRecord, Footprint, Life, LinkCounts, TaskRecord};
pub(crate) use records::{Miss, PeerView, Queued};

use crate::lookup::Lookup;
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
    by_id: Lookup<NodeId, usize>,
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

    /// The place of the task that an event is about, if that is in the history already.
    pub(crate) fn place_of_subject(&self, event: &Event) -> Option<usize> {
        self.place_of(story::subject(event)?)
    }

    /// An owner's tasks that have not ended.
    pub(crate) fn open_tasks<'a>(
        &'a self,
        owner: &'a Life,
    ) -> impl Iterator<Item = &'a TaskRecord> {
        let recent = owner.tasks[owner.settled_tasks..].iter().map(|place| &self.tasks[*place]);
        recent.filter(|task| task.resolved.is_none())
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> Option<(&TaskRecord, &AttemptRecord)> {
        let task = self.task(id.task())?;
        Some((task, task.attempt(id)?))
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
        self.by_id.entry(member.id()).insert_entry(self.lives.len());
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
            settled_tasks: 0,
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

    fn see(&mut self, life: usize, peer: &Member, change: impl FnOnce(&mut PeerView)) {
        if let Some(peer) = self.life_of(peer.id()) {
            change(self.lives[life].peers.entry(peer).or_default());
        }
    }

    /// Adds an event of a life, with the [place of its subject](Self::place_of_subject).
    #[inline]
    pub(crate) fn record(&mut self, (life, task): (usize, Option<usize>), event: Event) {
        self.note_slots(life, task, &event);
        self.note_node(life, &event);
        match task {
            Some(place) => self.note_task(life, place, &event),
            None => self.note_without_task(life, &event),
        }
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
}
