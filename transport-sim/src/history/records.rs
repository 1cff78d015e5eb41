//! What a history knows of each node's life, task, attempt and fault.

use crate::Fault;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tasklane::policies::Tenant;
use tasklane::{AttemptId, Cause, Member, Started, TaskId};
use tasklane_core::Phase;
use tasklane_core::internals::{
    Budgets, DownReason, Exit, Failed, Options, Payload, Spread, Terms,
};

/// One incarnation of a node.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Life {
    /// The node's number, which a restart keeps.
    pub node: usize,
    /// How it introduced itself.
    pub member: Member,
    /// When it started.
    pub began: Duration,
    /// When it died or left.
    pub ended: Option<Duration>,
    /// Whether it ended with a goodbye.
    pub left: bool,
    /// What it took of the machine, about once a second, if it was a real process.
    pub footprints: Vec<Footprint>,
    /// It is of another cluster, and has a former member's address.
    pub(crate) is_stranger: bool,
    /// It has finished looking for its cluster.
    pub(crate) has_started: bool,
    pub(crate) started_at: Duration,
    /// Lives that its configured peers were linked to as it began, each after such a peer's.
    pub(crate) known_at_start: Vec<(usize, usize)>,
    pub(crate) queue: &'static str,
    pub(crate) failure_timeout: Duration,
    /// When its earliest grace period runs out.
    pub(crate) leave_by: Option<(Duration, Duration)>,
    /// The same, as an operator first asked. That holds whatever the node's host asks later.
    pub(crate) drain_by: Option<(Duration, Duration)>,
    /// Its tasks that have failed, less those that it has logged or counted.
    pub(crate) unlogged: u64,
    pub(crate) grace_ended: bool,
    /// Its tasks' places in the history, by serial.
    pub(crate) tasks: Vec<usize>,
    /// So many of the first of those have all ended.
    pub(crate) settled_tasks: usize,
    /// What it has seen of other lives.
    pub(crate) peers: BTreeMap<usize, PeerView>,
    /// The attempts that wait on it, in order of arrival.
    pub(crate) waiting: Vec<Queued>,
    /// The attempts that hold its slots.
    pub(crate) slot_holders: Vec<AttemptId>,
    pub(crate) slots_changed: Duration,
    /// When it last overdrew its slots after they had long stood still.
    pub(crate) standstill: Option<Duration>,
    /// Since when it has had a slot that no attempt has or waits for.
    pub(crate) idle_since: Option<Duration>,
    /// When an attempt came for a free slot, if no slot has changed hands since.
    pub(crate) stuck_since: Option<Duration>,
    pub(crate) parents: Vec<Parent>,
    pub(crate) budgets: Budgets,
}

/// An attempt that has had a child, and has not ended.
#[derive(Clone, Debug)]
pub(crate) struct Parent {
    pub attempt: AttemptId,
    pub since: Duration,
    pub first_parked: Option<Duration>,
    /// Since when it has been parked, if it is.
    pub parked: Option<Duration>,
}

/// What a node's process held at one moment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// When.
    pub at: Duration,
    /// Its resident bytes.
    pub memory: usize,
    /// Its open file descriptors.
    pub descriptors: usize,
}

/// How many links one node has had to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkCounts {
    /// Those that came up.
    pub opened: usize,
    /// Those that the node saw end.
    pub ended: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PeerView {
    pub linked: bool,
    pub draining: bool,
    pub is_stalled: bool,
    /// How each earlier link ended, and when.
    pub ends: Vec<DownReason>,
    pub ended_at: Vec<Duration>,
    /// When each link came up.
    pub began_at: Vec<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Queued {
    pub attempt: AttemptId,
    pub priority: i32,
    pub depth: u16,
    /// Since when it has been free to start, unless it is held.
    pub free_since: Option<Duration>,
}

/// One task, or one part of a broadcast or of a task with keys.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskRecord {
    /// Its id.
    pub id: TaskId,
    /// Its type's name.
    pub name: &'static str,
    /// When it was submitted.
    pub submitted: Duration,
    /// Its attempts, in order.
    pub attempts: Vec<AttemptRecord>,
    /// The retries that its failover policy granted.
    pub retries: u32,
    /// The place among its attempts of the one that was sent beside a straggler, if there is one.
    pub second_attempt: Option<usize>,
    /// When it ended.
    pub resolved: Option<Duration>,
    /// The attempt that submitted it.
    pub parent: Option<AttemptId>,
    /// The job that it is a map or a reduce of.
    pub step: Option<(TaskId, Phase)>,
    /// The root of the tree that it is a promoted fork of.
    pub root: Option<TaskId>,
    /// The durable task that it is one claim of.
    pub durable_id: Option<String>,
    pub(crate) is_first_claim: bool,
    /// How often it was moved to an idle node.
    pub steals: u32,
    /// How many of those moves its owner made unasked.
    pub(crate) rescues: u32,
    /// For a root: the nodes with which forks were lost, each with whether it was forgiven.
    pub(crate) lost_thieves: Vec<(Member, bool)>,
    /// For a root: the lives on which its forks have failed.
    pub(crate) failed_thieves: Vec<usize>,
    pub(crate) version: u32,
    pub(crate) owner: usize,
    pub(crate) payload: Payload,
    pub(crate) options: Arc<Options>,
    pub(crate) spread: Spread,
    /// The task that it was split from, and how many attempts that had by then.
    pub(crate) source: Option<(TaskId, usize)>,
    /// It makes a kept value again, which its source had made.
    pub(crate) is_remake: bool,
    /// Since when its time has come and its inputs exist, if they do.
    pub(crate) ready: Option<Duration>,
    /// The failures so far, its source's included.
    pub(crate) failures: u32,
    /// The failover policy's latest word was to give up.
    pub(crate) gave_up: bool,
    pub(crate) is_logged: bool,
    pub(crate) cancel_asked: bool,
    pub(crate) outcome: Option<Result<Payload, Box<Failed>>>,
}

impl TaskRecord {
    /// How many times its body was entered, whatever its owner knows of that.
    pub fn runs(&self) -> usize {
        self.attempts.iter().filter(|attempt| attempt.entered.is_some()).count()
    }

    /// Its priority.
    pub fn priority(&self) -> i32 {
        self.options.priority
    }

    /// Whom it ran for, if it was given a tenant.
    pub fn tenant(&self) -> Option<Tenant> {
        self.options.tenant
    }

    /// The time from its submission to its end, if it has ended.
    pub fn latency(&self) -> Option<Duration> {
        Some(self.resolved? - self.submitted)
    }

    /// Whether it ended in a value.
    pub fn succeeded(&self) -> bool {
        matches!(self.outcome, Some(Ok(_)))
    }

    /// The cause of its error, if it ended in one.
    pub fn cause(&self) -> Option<&Cause> {
        self.failed().map(|failed| &failed.cause)
    }

    /// What its error says of whether it started.
    pub fn started(&self) -> Option<Started> {
        self.failed().map(|failed| failed.started)
    }

    /// Whether it is a MapReduce job, which has no attempts of its own.
    pub fn is_job(&self) -> bool {
        matches!(self.spread, Spread::Job(_))
    }

    /// Whether it has failed, and is no step or fork of another.
    pub(crate) fn deserves_a_log_line(&self) -> bool {
        self.cause().is_some_and(|cause| *cause != Cause::Cancelled) && self.whole().is_none()
    }

    /// Whether it is an aggregator, which takes no slot.
    pub fn is_aggregator(&self) -> bool {
        matches!(self.spread, Spread::Aggregator { .. })
    }

    pub(crate) fn attempt(&self, id: AttemptId) -> Option<&AttemptRecord> {
        self.attempts.iter().rfind(|attempt| attempt.id == id)
    }

    pub(crate) fn terms(&self) -> &Terms {
        self.options.terms()
    }

    pub(crate) fn takes_slot(&self) -> bool {
        !self.is_aggregator() && !self.terms().is_slotless()
    }

    /// What stories call it.
    pub(crate) fn role(&self) -> String {
        let name = if self.root.is_some() { "fork" } else { self.name };
        self.step.map_or(name.into(), |(_, phase)| phase.to_string())
    }

    /// The job or the root that it is a part of.
    pub(crate) fn whole(&self) -> Option<TaskId> {
        self.step.map(|(job, _)| job).or(self.root)
    }

    /// The attempts that may decide it: its latest and, if that is a second attempt, the straggler.
    pub(crate) fn contenders(&self) -> &[AttemptRecord] {
        let is_race = self.second_attempt.is_some_and(|second| second + 1 == self.attempts.len());
        &self.attempts[self.attempts.len().saturating_sub(1 + usize::from(is_race))..]
    }

    pub(crate) fn has_returned(&self) -> bool {
        self.attempts.last().is_some_and(|it| it.exited.is_some() && it.failure.is_none())
    }

    pub(crate) fn failed(&self) -> Option<&Failed> {
        self.outcome.as_ref()?.as_ref().err().map(|failed| &**failed)
    }
}

/// One attempt, as it really went. Its owner may know less.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttemptRecord {
    /// Its id.
    pub id: AttemptId,
    /// The node that it was sent to.
    pub worker: Member,
    /// When its owner sent it.
    pub placed: Duration,
    /// When a slot took it.
    pub pulled: Option<Duration>,
    /// When its body was entered.
    pub entered: Option<Duration>,
    /// When it gave up its slot for good. A node that dies does not get there.
    pub exited: Option<Duration>,
    /// Why its owner counted it as failed.
    pub failure: Option<Cause>,
    /// Whether its owner took it back, or got it back, unstarted.
    pub handed_back: bool,
    /// Whether it was an aggregator's, and stopped as asked so that its node could leave.
    pub handed_over: bool,
    /// When its owner was done with it, either way.
    pub(crate) settled: Option<Duration>,
    pub(crate) life: usize,
    /// How many links from its owner to its worker had ended before it was sent.
    pub(crate) link: usize,
    /// The same, as its worker had counted when it arrived.
    pub(crate) link_at_worker: usize,
    pub(crate) exit: Option<Exit>,
    pub(crate) start_heard: bool,
    /// When its owner said that it had told it to stop.
    pub(crate) stop_sent: Option<Duration>,
    pub(crate) stopping: bool,
    pub(crate) depth: u16,
    /// How often it has got a slot back.
    pub(crate) resumes: u8,
    /// It has been let run beyond its node's slots, and has not parked since.
    pub(crate) is_overdrawn: bool,
}

impl AttemptRecord {
    /// Whether it failed otherwise than by the loss of its node.
    pub(crate) fn is_nodes_fault(&self) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|it| !matches!(it, Cause::NodeLost(_) | Cause::NodeLeft(_)))
    }

    /// Whether its owner still counts on it.
    pub(crate) fn is_wanted(&self) -> bool {
        !(self.handed_back || self.handed_over)
            && self.failure.is_none()
            && self.stop_sent.is_none()
    }

    pub(crate) fn has_value(&self) -> bool {
        matches!(self.exit, Some(Exit::Value(_)))
    }
}

/// A fault that struck.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FaultRecord {
    /// The fault, with the nodes that it turned out to mean.
    pub fault: Fault,
    /// When it struck.
    pub began: Duration,
    /// When it ended.
    pub ended: Option<Duration>,
}

/// Why a planned fault did nothing when its moment came.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Miss {
    /// This node was in no state to be struck.
    Unfit(usize),
    /// It named no node, or one node as both ends of a link.
    NoTarget,
    /// All that it could have disturbed was over.
    TooLate,
}
