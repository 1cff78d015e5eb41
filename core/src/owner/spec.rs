//! What a task needs of its owner, as its submitter or its controller has said.

use super::RetryCounts;
use crate::identity::{Checkpoint, Identity};
use crate::ids::{AttemptId, NodeId, RunId, TaskId, TaskKey};
use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::{Cause, FailedAttempt};
use crate::payload::Payload;
use crate::place::ForkOf;
use crate::steps::Phase;
use crate::task::{Kind, Options, Spread};
use crate::terms::{Holding, Units};
use crate::time::Time;
use crate::wire::TraceContext;
use std::sync::Arc;
use std::time::Duration;

/// Names a controller. The owner only passes it back with each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ControllerId(pub u8);

/// Whom a task answers to. A plain task has none of these.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ties {
    /// It hears of the task's progress and end, in place of the driver.
    pub controller: Option<ControllerId>,
    /// The attempt on this node that submitted or forked it.
    pub parent: Option<RunId>,
    /// The task whose work it does a part of. The leader's controller ends it when the leader ends.
    pub leader: Option<TaskKey>,
}

/// Where a task's attempts go.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    /// To any eligible node.
    Any,
    /// To where these keys live. The task is split if they live on several nodes.
    Keys(Keys),
    /// To every eligible node. The task is split into parts that are `Pinned`.
    Every,
    /// To this node, even while it drains.
    Pinned(Member),
    /// To this node, once. If it cannot start there, it is handed back to its controller.
    Offered(Member),
    /// To any eligible node, and from then on to that node's name, waiting this long for it.
    Sticky(Duration),
    /// Nowhere: its controller does its work through other tasks, and resolves it.
    Nowhere,
}

impl Target {
    pub fn of_keys(keys: Keys) -> Self {
        if keys.is_empty() { Self::Any } else { Self::Keys(keys) }
    }
}

/// What an attempt takes up on its worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    Slot,
    Nothing,
}

/// Whether the kept values that a task reads exist. Its controller says.
#[derive(Clone, Debug)]
pub(crate) enum Inputs {
    /// With the node that holds most of them, if that is worth going to.
    Ready(Option<NodeId>),
    Pending,
    Failed(Box<Cause>),
}

/// Who decides what follows a failed attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovery {
    /// The task's failover policy.
    Policy,
    /// Nobody: the task fails.
    Never,
    /// Its controller, if the attempt's node was lost or has left. Otherwise the task fails.
    Controller,
}

/// What each attempt is told beside its task. The owner only carries it.
#[derive(Clone, Debug)]
pub(crate) struct Briefing {
    pub step: Payload,
    /// The ids that its body is shown, unless they are the task's own.
    pub identity: Option<Identity>,
    pub lineage: Vec<u32>,
    /// So many numbers at the end of that only tell the runs of a reduce apart.
    pub token_length: usize,
    pub reruns: Vec<u32>,
    pub fork: Option<ForkOf>,
    /// The deadline of the parent or the job that it works for. It orders queues and ends nothing.
    pub inherited_deadline: Time,
    /// If it has one, its controller stores its checkpoints, and says when it has.
    pub durable_id: Option<String>,
    /// Where its first attempt resumes. The owner takes it from here.
    pub checkpoint: Option<Checkpoint>,
    pub is_aggregator: bool,
    /// What the attempts that it works for hold.
    pub inherited: Vec<Holding>,
    /// Those of its root, if it is a fork.
    pub units: Units,
    /// A large value of it is to stay on its worker.
    pub keeps: bool,
    pub inputs: Payload,
    pub trace: Option<TraceContext>,
}

impl Briefing {
    /// Exceeds that of every task which waits for this one. A durable task's lineage is only its claim.
    pub fn nesting(&self) -> u8 {
        let levels = self.lineage.len() - self.token_length;
        if self.durable_id.is_some() { 0 } else { levels.try_into().unwrap_or(u8::MAX) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub ties: Ties,
    pub target: Target,
    pub demand: Demand,
    pub recovery: Recovery,
    /// An attempt that succeeds leaves an output on its worker, and the task is then held.
    pub retains_output: bool,
    pub not_before: Time,
    pub inputs: Inputs,
    pub briefing: Briefing,
    /// For operators: the task that submitted or forked it, or whose work it does a part of.
    pub parent: Option<TaskId>,
    /// For operators: what follows the task's name, and what the task waits for while it is held.
    pub role: &'static str,
    pub held_for: &'static str,
}

impl Spec {
    /// That of a plain task.
    pub const PLAIN: Self = Self {
        ties: Ties { controller: None, parent: None, leader: None },
        target: Target::Any,
        demand: Demand::Slot,
        recovery: Recovery::Policy,
        retains_output: false,
        not_before: Time::ZERO,
        inputs: Inputs::Ready(None),
        briefing: Briefing {
            step: Payload::EMPTY,
            identity: None,
            lineage: Vec::new(),
            token_length: 0,
            reruns: Vec::new(),
            fork: None,
            inherited_deadline: Time::NEVER,
            durable_id: None,
            checkpoint: None,
            is_aggregator: false,
            inherited: Vec::new(),
            units: Units::new(),
            keeps: false,
            inputs: Payload::EMPTY,
            trace: None,
        },
        parent: None,
        role: "",
        held_for: "",
    };

    /// Whether its outcome never waits to be read, or is one that the owner has just made room for.
    pub fn is_always_awaited(&self) -> bool {
        let is_offered = matches!(self.target, Target::Offered(_));
        let Briefing { durable_id, is_aggregator, keeps, .. } = &self.briefing;
        durable_id.is_some() || self.ties.leader.is_some() || *is_aggregator || *keeps || is_offered
    }

    /// Has a child or a fork wait under its parent's deadline.
    pub fn inherit_deadline(&mut self, deadline_of: impl FnOnce(RunId) -> Time) {
        self.briefing.inherited_deadline = self.ties.parent.map_or(Time::NEVER, deadline_of);
    }

    /// Has a task that is one body go without a slot, if its options say so.
    pub fn fit_to(&mut self, options: &Options) {
        if options.terms().is_slotless() {
            self.demand = Demand::Nothing;
        }
    }

    /// That of a task which differs from a plain one only in its controller and its target.
    pub fn controlled(controller: ControllerId, target: Target) -> Box<Self> {
        let ties = Ties { controller: Some(controller), ..Ties::default() };
        Box::new(Self { ties, target, ..Self::PLAIN })
    }
}

/// What becomes of a new task.
pub(crate) enum Start {
    Schedule,
    /// It waits for a command of its controller.
    Hold,
    Refuse(Cause),
    /// It does the work of an earlier task again, if its failover policy says so.
    /// With the earlier task's failed attempts.
    Again(Box<LostOutput>, Vec<FailedAttempt>),
}

/// The output that an attempt had left with a node.
#[derive(Clone)]
pub(crate) struct LostOutput {
    pub attempt: AttemptId,
    pub holder: Member,
}

/// How a task came to be, for a simulator's history.
#[derive(Default)]
pub(crate) struct Provenance {
    pub spread: Spread,
    pub parent: Option<AttemptId>,
    pub step: Option<(TaskId, Phase)>,
    pub root: Option<TaskId>,
}

/// A task for the owner to take.
pub(crate) struct NewTask {
    pub kind: &'static Kind,
    pub payload: Payload,
    pub options: Arc<Options>,
    /// A plain task has none, and so costs no allocation.
    pub spec: Option<Box<Spec>>,
    /// The failures that it inherits from an earlier task for the same work.
    pub counts: RetryCounts,
    pub start: Start,
    /// It is wanted only while events are recorded.
    pub provenance: Option<Box<Provenance>>,
}
