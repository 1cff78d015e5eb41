//! What a node tells about itself: a few events for logs, and many more for a simulator.

use crate::ids::{AttemptId, TaskId};
use crate::member::Member;
use crate::operator::Entry;
use crate::outcome::{Cause, Exit, Failed};
use crate::payload::Payload;
use crate::steps::Phase;
use crate::task::{Options, Spread};
use std::sync::Arc;
use std::time::Duration;

/// Under another name, serde does not try to borrow it from its input.
type Name = &'static str;

/// Something that a node did or learnt.
///
/// Those before `Began` are always given. The rest are given only to a driver that asks for a record.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Event {
    /// A peer came into view.
    LinkUp(Member),
    /// A peer went out of view.
    LinkDown(Member, DownReason),
    /// A member, which may be this node, began to drain.
    Draining(Member),
    /// A connection was dropped before it carried a link.
    Dropped {
        /// Where it came from or went to.
        address: String,
        /// What was wrong.
        problem: String,
    },
    /// The node's steal policy misbehaved, and is asked no more.
    StealingOff(Cause),
    /// A policy panicked in its feedback or its backlog order, which are called no more.
    PolicyIgnored(Cause),
    /// A call to the store has failed for this reason, and the last one had not.
    StoreFailed(String),
    /// A write has succeeded after that.
    StoreBack,
    /// A schedule in the store cannot be used, for this reason.
    BadSchedule(String),
    /// The node has finished looking for its cluster, and may be used. These addresses and nodes
    /// did not answer in time.
    Discovered(Vec<String>),
    /// These live nodes, of which this may be one, have one name or one address.
    Twins(Shared, Vec<Member>),
    /// An operator asked this node to leave within this grace period.
    DrainAsked(Duration),
    /// Whether the slots of a member, which may be this node, start nothing.
    Stalled(Member, bool),
    /// A task has failed for good.
    TaskFailed(Box<Entry>),
    /// Further tasks have failed so, too many to be told of one by one.
    MoreFailed {
        /// Their type's name.
        name: String,
        /// The name of their cause.
        cause: String,
        /// How many.
        count: u64,
    },

    /// This node began its life.
    Began {
        /// The name of its queue policy.
        #[cfg_attr(feature = "transcripts", serde(deserialize_with = "crate::transcript::name"))]
        queue: Name,
        /// Its `failure_timeout`.
        failure_timeout: Duration,
        /// Its limits that checkers must know.
        budgets: Budgets,
    },
    /// This node took a task to own.
    Submitted(Box<Submitted>),
    /// A task gave some of its nodes or keys to a new part.
    Split {
        /// The task that goes on with the rest.
        task: TaskId,
        /// The new part.
        part: TaskId,
    },
    /// The owner sent an attempt to a node.
    Placed(AttemptId, Member),
    /// The body of the first task is shown the second id as its own.
    Shown(TaskId, TaskId),
    /// The first task makes a kept value again, which the second had made.
    Remade(TaskId, TaskId),
    /// The task has all its inputs, or lacks one.
    HasInputs(TaskId, bool),
    /// The task is the claim with this epoch of the durable task with this id.
    Claimed(TaskId, String, u32),
    /// The owner took an attempt off its link before all of it was sent.
    Withdrawn(AttemptId),
    /// The owner told a worker to stop an attempt.
    StopSent(AttemptId),
    /// The owner heard that an attempt's body was entered.
    StartHeard(AttemptId),
    /// The owner heard that an attempt was given back unstarted.
    HandedBack(AttemptId),
    /// The owner found that an attempt failed.
    AttemptFailed(AttemptId, Cause),
    /// The failover policy granted a retry.
    RetryGranted(TaskId),
    /// The failover policy asked for a second attempt beside the one that runs, and it is being sent.
    SecondAttempt(TaskId),
    /// The failover policy granted none, or there is no such policy.
    GaveUp(TaskId),
    /// A waiting task was moved to this idle node.
    Stolen(TaskId, Member),
    /// A task that had waited long was moved to this idle node by its owner.
    Rescued(TaskId, Member),
    /// The owner of a tree's root heard that a fork has failed on this node.
    ThiefFailed(TaskId, Member),
    /// A promoted fork is its parent's to run after all.
    CameHome(TaskId),
    /// The owner of a tree's root heard that a fork was lost with this node.
    ThiefLost(TaskId, Member),
    /// The root's failover policy let that node's forks run again.
    Forgiven(TaskId, Member),
    /// An aggregator's attempt stopped as asked, so that its node could leave.
    HandedOver(AttemptId),
    /// The owner was asked to cancel a task.
    CancelAsked(TaskId),
    /// A task ended.
    Resolved(TaskId, Result<Payload, Box<Failed>>),

    /// An attempt reached its worker, and waits for a slot with this priority and depth.
    Queued(AttemptId, i32, u16),
    /// A waiting or parked attempt may run though no slot is free.
    Overdrawn(AttemptId),
    /// A waiting attempt may not start, for now, because its owner's lease has lapsed, earlier
    /// results have not been sent, or it lacks resources.
    Held(AttemptId),
    /// A held attempt may start again.
    Released(AttemptId),
    /// A waiting attempt is no longer wanted here.
    Dequeued(AttemptId),
    /// The worker told a slot to stop an attempt.
    Stopping(AttemptId),

    /// A slot took an attempt: the decision to start it. This and the next four come from the
    /// driver's slots, not from the core.
    Pulled(AttemptId),
    /// An attempt's body was entered.
    Entered(AttemptId),
    /// An attempt gave up its slot to wait for its children.
    Parked(AttemptId),
    /// An attempt got a slot back.
    Resumed(AttemptId),
    /// An attempt ended.
    Exited(AttemptId, Exit),

    /// This node was asked to leave within this grace period.
    LeaveAsked(Duration),
    /// The grace period ran out with work unfinished.
    GraceEnded,
    /// This node has left.
    Left,
    /// A rare branch was taken.
    Mark(Mark),
}

impl Event {
    /// What has gone wrong, if that is what it tells.
    pub(crate) fn warning(&self) -> Option<String> {
        Some(match self {
            Self::LinkDown(_, DownReason::Goodbye | DownReason::Leaving) => return None,
            Self::LinkDown(peer, reason) => format!("lost {peer}: {reason}"),
            Self::Dropped { address, problem } => format!("dropped {address}: {problem}"),
            Self::Stalled(node, true) => format!("{node} starts no tasks"),
            Self::TaskFailed(it) => {
                format!("the task {:?} {} failed: {:?}", it.name, it.task, it.state)
            }
            Self::MoreFailed { name, cause, count } => {
                format!("{count} more of {name:?} failed: {cause}")
            }
            Self::StealingOff(cause) => format!("stealing is off: {cause}"),
            Self::PolicyIgnored(cause) => format!("a part of a policy is off: {cause}"),
            Self::StoreFailed(problem) => format!("the store failed: {problem}"),
            Self::BadSchedule(problem) => problem.clone(),
            Self::Discovered(awaited) if !awaited.is_empty() => {
                format!("starting without peers that have not answered: {awaited:?}")
            }
            Self::Twins(_, twins) => format!("live nodes share a name or an address: {twins:?}"),
            _ => return None,
        })
    }
}

/// A task as its owner took it. It is boxed, or it would double the size of every event.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub struct Submitted {
    /// The task.
    pub task: TaskId,
    /// Its type's name.
    #[cfg_attr(feature = "transcripts", serde(deserialize_with = "crate::transcript::name"))]
    pub name: Name,
    /// Its type's version.
    pub version: u32,
    /// The encoded task.
    pub payload: Payload,
    /// How it is to be run.
    #[cfg_attr(feature = "transcripts", serde(with = "crate::transcript::options"))]
    pub options: Arc<Options>,
    /// Where it is to be run.
    pub spread: Spread,
    /// The attempt that submitted it.
    pub parent: Option<AttemptId>,
    /// The job that it is a map or a reduce of.
    pub step: Option<(TaskId, Phase)>,
    /// The root of the tree that it is a fork of.
    pub root: Option<TaskId>,
}

/// Some of a node's settings.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub struct Budgets {
    /// Its `min_members`.
    pub min_members: usize,
    /// Its `max_task_bytes`.
    pub max_task_bytes: usize,
    /// Its `worker_memory`.
    pub worker_memory: usize,
}

/// What twins have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub enum Shared {
    /// Their name.
    Name,
    /// The address that they advertise.
    Address,
}

/// Why a link ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum DownReason {
    /// Nothing came for `failure_timeout`.
    #[error("it was silent for the failure timeout")]
    Silent,
    /// Its connection closed and its address refuses new ones.
    #[error("its process is gone")]
    Gone,
    /// Another incarnation of its name answers at its address.
    #[error("it has restarted")]
    Restarted,
    /// The peer had ended the link already.
    #[error("it had given up on this node")]
    EndedByPeer,
    /// The peer left.
    #[error("it left the cluster")]
    Goodbye,
    /// This node left.
    #[error("this node left the cluster")]
    Leaving,
    /// The peer sent something that makes no sense.
    #[error("it broke the protocol: {0}")]
    Violation(
        #[cfg_attr(feature = "transcripts", serde(deserialize_with = "crate::transcript::name"))]
        Name,
    ),
}

/// A rare branch. Totals over many seeds show whether the faults ever get there.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Mark {
    /// A link went on over a new connection.
    LinkResumed,
    /// A chunk came twice.
    DuplicateChunkDropped,
    /// A handshake was overtaken by a newer one.
    StaleHandshake,
    /// A redial was given up before it had connected.
    RedialCalledOff,
    /// A link timed out.
    LinkTimedOut,
    /// A link ended because the peer had ended it.
    LinkEndedByPeer,
    /// A link ended on a refused redial.
    PeerGone,
    /// A link ended because its peer's successor answered.
    PeerRestarted,
    /// A node that had been paused waited before timing a link out.
    PauseExcused,
    /// The window for bulk data was cut on a slow link.
    BulkWindowCut,
    /// A peer was dialled on another's word.
    PeerLearnt,
    /// A learned address led to a node of another cluster.
    StrangerMet,
    /// Two live nodes had one name or one address.
    TwinsFound,
    /// A new node stopped waiting for an address or a member.
    DiscoveryTimedOut,
    /// An attempt was taken off a link before all of it was sent.
    AttemptWithdrawn,
    /// An attempt was placed again for free, as its node went before it was wholly sent.
    UnsentAttemptReplaced,
    /// A replaced or cancelled attempt's result came, and was dropped.
    StaleResultIgnored,
    /// A task used the reserve of credit to overtake others.
    ReserveUsed,
    /// A recall came too late.
    RecallRefused,
    /// Attempts were recalled because credit had shrunk.
    ExcessRecalled,
    /// A task that had lost nodes twice was run apart from others like it.
    SuspectIsolated,
    /// A part's keys were split again after it had been tried.
    KeysScattered,
    /// A task that had no eligible node found one.
    StrandedTaskPlaced,
    /// A draining node was given a task that had nowhere else to go.
    LastResortUsed,
    /// A checkpoint was handed to a later attempt.
    CheckpointHandedOn,
    /// A task was cancelled because the attempt that submitted it ended.
    ChildCancelled,
    /// An attempt was held back for a lapsed lease.
    LeaseLapsed,
    /// A held attempt was let go by a renewed lease.
    LeaseRenewed,
    /// An attempt ran out of time while it waited for a slot.
    ExpiredInQueue,
    /// The ready list was taken back for a newcomer.
    ReadyListReordered,
    /// A slot pulled an attempt just before it was to be taken back.
    TakeBackLost,
    /// An attempt was stopped because the link to its owner ended.
    OrphanStopped,
    /// An attempt was cut off by the end of a grace period.
    RunInterrupted,
    /// An attempt was placed again for free, as it had crossed a goodbye.
    GoodbyeCrossed,
    /// A finished map was failed after all, as a reduce needed its lost output.
    MapRerun,
    /// A job finished without an output that had been lost.
    LostOutputUnneeded,
    /// A reduce could not fetch an output.
    ReduceBlocked,
    /// A reduce was the first to find that an output was gone.
    OutputFoundGone,
    /// A rerun's output differed, so every reduce started again.
    EpochRaised,
    /// A fetch went through the job's owner.
    FetchRelayed,
    /// An output was dropped because the link to its owner ended.
    OrphanOutputDropped,
    /// A task was stolen from its owner's backlog.
    UnsentTaskStolen,
    /// A task was stolen from a worker's queue.
    SentTaskStolen,
    /// A fork went to another slot of its node.
    ForkShared,
    /// A fork went to another node.
    ForkStolen,
    /// A fork went to its key.
    ForkSentToKey,
    /// A promoted fork went back to its parent.
    ForkCameHome,
    /// A root's failover policy granted the rerun of a lost thief's forks.
    ThiefForgiven,
    /// The nodes of a running tree changed.
    TreeChanged,
    /// An aggregator moved off a draining node.
    AggregatorHandedOver,
    /// Records that had been sent were sent again.
    RecordsResent,
    /// A producer wrote through the aggregator's owner.
    RecordsRelayed,
    /// A small chunk of records arrived before a larger one.
    ChunkOvertook,
    /// An aggregator's budget was full.
    CreditWithheld,
    /// An owner's link to a producer ended.
    ProducerLost,
    /// A task that had waited long was moved to an idle node.
    TaskRescued,
    /// A worker found that its slots start nothing.
    SlotsStalled,
    /// A worker on probation began a rest.
    WorkerRested,
    /// A fork's failure was held against its thief.
    ThiefBlamed,
    /// Tasks that had lost nodes twice were run in a group.
    SuspectsGrouped,
    /// A worker had all the parents of one family that it may have.
    ParentsLimited,
    /// A parent's slot was kept from a lower priority.
    SlotKept,
    /// Nested work was let run beyond the slots.
    SlotOverdrawn,
    /// All parents were let resume, as every body in a slot had long been asleep.
    StandstillBroken,
    /// An owner held tasks back for its unread results.
    OwnerCongested,
    /// An attempt waited for its worker to have memory for it.
    AttemptAnnounced,
    /// A worker held attempts back for its unsent results.
    ResultsBackedUp,
    /// A payload was interrupted for a more urgent one.
    PayloadPreempted,
    /// Several tasks were sent as a batch.
    BatchSent,
    /// An item of a batch became an attempt of its own on its worker, before it had begun.
    WaitingItemUnbatched,
    /// The same, after it had begun.
    RunningItemUnbatched,
    /// A mapping policy had a task wait.
    TaskDeferred,
    /// A straggler got a second attempt.
    SecondAttemptMade,
    /// One of two attempts was stopped, as the other had saved a checkpoint, forked or parked.
    RaceCalledOff,
    /// One of two attempts failed, and the other went on.
    RivalWentOn,
    /// A node took back the claims of another.
    ClaimsRescued,
    /// A session had no beat for its whole lease.
    SessionLapsed,
    /// A node stopped a task because its claim was gone.
    ClaimFoundGone,
    /// A node gave back a claim that it had never heard of.
    ClaimFoundUnknown,
    /// The end of a claim came too late to count.
    SettlementStale,
    /// A submission found itself in the store already.
    SubmissionRepeated,
    /// A schedule's instant was skipped, as its last task had not ended.
    TickOverlapped,
    /// An attempt waited on its worker for resources.
    ResourcesAwaited,
    /// An attempt that had not started gave its units to a more urgent one.
    UnitsPreempted,
    /// A task was failed to end a deadlock.
    DeadlockBroken,
    /// A task was moved off a node on which waiting parents hold what it needs.
    DeadlockAvoided,
    /// A node told a new keeper of permits that it held.
    PermitsHandedOver,
    /// A keeper granted permits though some node in view followed another.
    KeeperWentAhead,
    /// A worker took over the permits of an attempt whose owner was lost.
    OrphanPermitsHeld,
    /// The permits of a lost node came back.
    PermitsReclaimed,
    /// A task that had not started gave its permits up to a child.
    PermitsYielded,
    /// A kept value was made again.
    ValueRemade,
    /// A kept value was moved off a draining node.
    ValueMoved,
    /// A reader did not find a value where it had been.
    ValueMissed,
    /// The store let a durable task through its limit, its rate or its predecessors.
    GateOpened,
}
