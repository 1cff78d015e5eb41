//! What the other machines may read of the owner. Controllers get nothing more.

use super::Owner;
use super::attempts::{RemoteWorker, Service};
use super::route::Route;
use super::spec::Spec;
use super::stock::copies;
use super::task::{Hold, State};
use crate::effects::Effects;
use crate::identity::{Checkpoint, Identity};
use crate::ids::{AttemptId, LinkId, NodeId, TaskId, TaskKey};
use crate::member::Member;
use crate::payload::Payload;
use crate::policy::guarded;
use crate::task::{Kind, Options};
use crate::terms::Needs;
use crate::time::Time;
use crate::wire::Ticket;
use std::sync::Arc;

/// A task that has not ended.
pub(crate) struct TaskInfo<'a> {
    pub id: TaskId,
    pub identity: Identity,
    pub kind: &'static Kind,
    pub payload: &'a Payload,
    pub options: &'a Arc<Options>,
    pub spec: &'a Spec,
    /// Its deadline, or the one that it inherits if that is sooner.
    pub due: Time,
    /// Its priority and its position, as the backlog's order has them.
    pub order: (i32, i64),
    /// It is held with the output of its last attempt.
    pub has_output: bool,
}

/// A task's attempt that is in flight.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LiveAttempt {
    pub link: LinkId,
    pub ticket: Ticket,
    pub id: AttemptId,
}

impl Owner {
    pub fn is_live(&self, key: TaskKey) -> bool {
        self.tasks.get(key).is_some()
    }

    pub fn task(&self, key: TaskKey) -> Option<TaskInfo<'_>> {
        let task = self.tasks.get(key)?;
        Some(TaskInfo {
            id: task.id,
            identity: task.identity(),
            kind: task.kind,
            payload: &task.payload,
            options: &task.options,
            spec: task.spec(),
            due: task.due(),
            order: (task.rank().priority.0, task.position.number()),
            has_output: matches!(task.state, State::Held(Hold::WithOutput(_))),
        })
    }

    pub fn live_attempt(&self, key: TaskKey) -> Option<LiveAttempt> {
        let task = self.tasks.get(key)?;
        let State::InFlight(link, ticket, _) = task.state else { return None };
        Some(LiveAttempt { link, ticket, id: task.id.attempt(task.number) })
    }

    pub fn checkpoint_of(&self, key: TaskKey) -> Option<&Checkpoint> {
        self.tasks.get(key)?.history().checkpoint.as_ref()
    }

    /// The nodes that do not drain and could take a new task of this type and these options.
    pub fn open_to(&self, kind: &Kind, options: &Options, fx: &Effects) -> Vec<LinkId> {
        let is_eligible = |node: &Member| {
            node.slots() > 0
                && node.runs(kind.name, kind.version)
                && node.lacks(options.terms().needs()).is_none()
                && guarded(|| options.filter.admits(&fx.me, node)) == Ok(true)
                && options.mapping.ask(|policy| policy.allows(node)) == Ok(true)
        };
        let is_quorate = self.workers.len() >= fx.settings.min_members;
        let open = self.workers.iter().filter(|it| is_quorate && it.service == Service::Open);
        open.filter(|worker| is_eligible(&worker.member)).map(|worker| worker.link).collect()
    }

    /// How many tasks with these needs a node has slots and resources for, less the slots in which
    /// other owners have attempts.
    pub fn places_left_by_others(&self, link: LinkId, needs: &Needs) -> usize {
        let places =
            |it: &RemoteWorker| it.slots_left_by_others().min(copies(needs, &it.member) as usize);
        self.workers.get(link).map_or(0, places)
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len() + self.batches.len()
    }

    /// A number that changes whenever a node joins, begins to drain, or goes.
    pub fn view(&self) -> u32 {
        self.view
    }

    /// The nodes in view, this one included.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.workers.iter().map(|worker| &worker.member)
    }

    /// The links to the nodes in view, each with its node.
    pub fn links(&self) -> impl Iterator<Item = (LinkId, &Member)> {
        self.workers.iter().map(|worker| (worker.link, &worker.member))
    }

    pub fn member_at(&self, link: LinkId) -> Option<&Member> {
        Some(&self.workers.get(link)?.member)
    }

    /// Whether a node is in view and does not drain.
    pub fn is_open(&self, link: LinkId) -> bool {
        self.workers.get(link).is_some_and(|worker| worker.service == Service::Open)
    }

    /// How many attempts could be sent to a node at once.
    pub fn room_at(&self, link: LinkId) -> usize {
        self.workers.get(link).map_or(0, RemoteWorker::room)
    }

    /// Whether a fork may be sent to a node now. Its result would wait to be joined.
    pub fn takes_forks(&self, link: LinkId) -> bool {
        !self.is_congested
            && self.workers.get(link).is_some_and(|it| it.room() > 0 && !it.is_stalled)
    }

    /// The nodes that are blamed for a task's failures, and that of its latest failure.
    pub fn doubted(&self, key: TaskKey) -> impl Iterator<Item = NodeId> {
        self.tasks.get(key).into_iter().flat_map(|task| {
            let failures = &task.history().failures;
            let latest = failures.attempts.last().filter(|attempt| !attempt.is_loss());
            failures.blamed.iter().copied().chain(latest.map(|attempt| attempt.node.id()))
        })
    }

    /// Whether some node that does not drain could take a task.
    pub fn has_open_candidate(&self, key: TaskKey, fx: &mut Effects) -> bool {
        let candidates = self
            .tasks
            .get(key)
            .map(|it| Route::of(it).candidates(&self.workers, &self.probation, fx));
        matches!(candidates, Some(Ok(found)) if found.links.iter().any(|link| self.is_open(*link)))
    }
}
