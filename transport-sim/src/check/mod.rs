//! The promises, each as a test of one event against the history before it.
//!
//! The parts of them that say what happens in the end are in the harness's review.

mod idleness;
mod limits;
mod links;
mod membership;
mod memory;
mod nesting;
mod outcomes;
mod queues;
mod resources;
mod retries;
mod scheduling;

use crate::history::{AttemptRecord, History, TaskRecord, story};
use parking_lot::Mutex;
use std::any::type_name;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tasklane::policies::Collocate;
use tasklane::{AttemptId, TaskId};
use tasklane_core::internals::Event;

/// What a run must keep to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantArray))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Promise {
    /// Every submission ends exactly once, and within a bound once faults have stopped.
    ResolvesOnce,
    /// A body starts once, and once more for each retry that was granted.
    AtMostOnce,
    /// An outcome is that of the latest attempt, and is right about whether the body started.
    HonestOutcome,
    /// A lost node does not reach the caller while retries and eligible nodes are left.
    FailoverSucceeds,
    /// No attempt starts after its owner has timed its link out.
    NoLateStart,
    /// A reset or a short outage ends no link.
    BlipIsFree,
    /// A graceful leave fails only what outlasts its grace period.
    DrainIsFree,
    /// No attempt goes outside its filter or to a vetoed node.
    PlacementHolds,
    /// A free slot goes to the queue policy's first choice, and slots are never overdrawn.
    QueueOrder,
    /// A cancelled task gets no new attempt, and the one it has is stopped in its own slot.
    CancelSticks,
    /// In the end no node holds anything of a task, and all that can link have.
    NothingLeaks,
    /// A job that succeeds gives the result of some run without faults.
    JobIsExact,
    /// An acknowledged record was in a batch that its sink accepted, and counts exactly once.
    AckIsWritten,
    /// No node panics, and its tables agree with each other and keep their bounds.
    NodeSurvives,
    /// What a body or a caller reads is what was written, whatever builds the nodes run.
    ValueIsTrue,
    /// Work that is done again has its earlier id, and a fencing token of its own.
    IdsHold,
    /// What a node submits as it starts sees the cluster that its peers know.
    ViewIsWhole,
    /// An address that was only learned links to no node of another cluster.
    NoStrangers,
    /// No task waits long while a sound node that may run it has a free slot.
    NoIdleSlot,
    /// A node that fails tasks gets neither their retries nor more than its share.
    RetriesMoveOn,
    /// Children get slots, parents are bounded, and a priority holds through a tree.
    NestingIsSafe,
    /// Unread results and waiting tasks stay within their budgets.
    MemoryIsBounded,
    /// A policy is told once of each attempt's placement and once of its end, and only true facts.
    FeedbackIsWhole,
    /// A durable task that was acknowledged is known, and so is a checkpoint of it that returned.
    AckIsKept,
    /// An id names one durable task: the same again is a success, and another is a conflict.
    OnePerId,
    /// A durable task has one outcome on every node, which came from its current claim.
    OneOutcome,
    /// A durable task ends while some node reaches the store and a worker, and never starts early.
    DurableEnds,
    /// Each instant of a schedule makes one task, unless it was missed or the last one still ran.
    TickOnce,
    /// Replacing nodes by `leave` costs a durable task no retry, and no rerun if it has time to end.
    RollIsFree,
    /// A node's resources are never overdrawn, no demand is starved, and only a deadlock is called one.
    ResourcesHold,
    /// While the living nodes see each other, limits and rates hold. No task starts before its delay.
    LimitsHold,
    /// Each task that fails is logged once, or counted among those that were not, and no other is.
    FailuresAreSeen,
}

impl Promise {
    /// Every one.
    pub const ALL: &[Self] = &[
        Self::ResolvesOnce,
        Self::AtMostOnce,
        Self::HonestOutcome,
        Self::FailoverSucceeds,
        Self::NoLateStart,
        Self::BlipIsFree,
        Self::DrainIsFree,
        Self::PlacementHolds,
        Self::QueueOrder,
        Self::CancelSticks,
        Self::NothingLeaks,
        Self::JobIsExact,
        Self::AckIsWritten,
        Self::NodeSurvives,
        Self::ValueIsTrue,
        Self::IdsHold,
        Self::ViewIsWhole,
        Self::NoStrangers,
        Self::NoIdleSlot,
        Self::RetriesMoveOn,
        Self::NestingIsSafe,
        Self::MemoryIsBounded,
        Self::FeedbackIsWhole,
        Self::AckIsKept,
        Self::OnePerId,
        Self::OneOutcome,
        Self::DurableEnds,
        Self::TickOnce,
        Self::RollIsFree,
        Self::ResourcesHold,
        Self::LimitsHold,
        Self::FailuresAreSeen,
    ];

    /// Its name, such as `resolves-once`.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A promise, or a check of the user's, that a run broke.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// The name of the [`Promise`] or of the check.
    pub promise: String,
    /// What went against it.
    pub message: String,
    /// When.
    pub at: Duration,
    /// The task concerned.
    pub task: Option<TaskId>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A user's check may be named by a whole phrase.
        let quote = if self.promise.contains(' ') { "\"" } else { "" };
        let Self { promise, message, at, .. } = self;
        write!(f, "{quote}{promise}{quote} is broken at {:.3}s: {message}", at.as_secs_f64())
    }
}

type OfTask<T> = Box<dyn Fn(&TaskRecord) -> T + Send>;

/// What the checkers must know of a run beyond its history.
pub(crate) struct Rules {
    /// How far an event may be from the time that it is recorded at.
    pub grain: Duration,
    /// How many lost nodes a task's failover policy is sure to forgive, where that is known.
    pub retries: OfTask<Option<u32>>,
    /// Whether its mapping policy is sure to let it move, and whether that goes by load.
    pub has_stock_mapping: OfTask<bool>,
    pub follows_load: OfTask<bool>,
    /// Whether its failover policy may ask for a second attempt.
    pub may_race: OfTask<bool>,
    /// How long after its submission nobody waits for it.
    pub read_after: OfTask<Option<Duration>>,
    /// Whether a long stay in its slot is a wait for a lock.
    pub locks: OfTask<bool>,
    /// Payloads may take long to arrive, though there is no fault.
    pub has_slow_links: bool,
    /// Which nodes claim durable tasks.
    pub has_stores: Vec<bool>,
    /// The event came from a slot's thread while its node's driver was in the middle of a turn.
    pub races_driver: bool,
    /// What each node's queue policy has said, where its order is not known.
    pub queues: BTreeMap<usize, Arc<Mutex<queues::Notes>>>,
}

impl Rules {
    /// For tasks of which only the history tells anything.
    pub fn new(grain: Duration) -> Self {
        let is_stock =
            |task: &TaskRecord| task.options.mapping.name().starts_with("tasklane_policies::");
        Self {
            grain,
            retries: Box::new(|_| None),
            has_stock_mapping: Box::new(is_stock),
            follows_load: Box::new(|task| task.options.mapping.name() == type_name::<Collocate>()),
            may_race: Box::new(|task| task.options.failover.is_some()),
            read_after: Box::new(|_| None),
            locks: Box::new(|_| false),
            has_slow_links: false,
            has_stores: Vec::new(),
            races_driver: false,
            queues: BTreeMap::new(),
        }
    }
}

/// One event, about to be added to the history.
struct Step<'a> {
    history: &'a History,
    rules: &'a Rules,
    life: usize,
    event: &'a Event,
    /// The task that it is about.
    task: Option<&'a TaskRecord>,
}

impl Step<'_> {
    /// An attempt at the task that the event is about.
    fn attempt(&self, id: AttemptId) -> Option<(&TaskRecord, &AttemptRecord)> {
        self.task.and_then(|task| Some((task, task.attempt(id)?)))
    }

    /// The least and the most real time in which the node's clock may have counted `span`.
    fn leeway(&self, span: Duration) -> (Duration, Duration) {
        let faults = self.history.faults.iter();
        let drift = faults.filter_map(|it| match it.fault.action {
            crate::plan::Action::Drift { percent, .. } => Some(f64::from(percent).abs() / 100.0),
            _ => None,
        });
        let drift = drift.fold(0.0, f64::max);
        let slack = self.rules.grain + Duration::from_micros(1);
        (
            span.mul_f64((1.0 - drift) / (1.0 + drift)).saturating_sub(slack),
            span.div_f64(1.0 - drift) + slack,
        )
    }
}

type Verdict = Result<(), String>;

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            std::hint::cold_path();
            return Err(format!($($message)*));
        }
    };
}
use ensure;

/// Holds an event of a life, about the task with this place in the history, against every promise.
pub(crate) fn check(
    history: &History,
    rules: &Rules,
    (life, task): (usize, Option<usize>),
    event: &Event,
) -> Result<(), Violation> {
    let step = Step { history, rules, life, event, task: task.map(|place| &history.tasks[place]) };
    keeps_all(&step).map_err(|(promise, message)| Violation {
        promise: promise.name().into(),
        message,
        at: history.now,
        task: story::subject(event),
    })
}

/// The checks are inlined, since most pass over most events and a call would cost more than that.
fn keeps_all(step: &Step) -> Result<(), (Promise, String)> {
    let breaks = |promise: Promise| move |message: String| (promise, message);
    outcomes::resolves_once(step).map_err(breaks(Promise::ResolvesOnce))?;
    membership::no_strangers(step).map_err(breaks(Promise::NoStrangers))?;
    membership::view_is_whole(step).map_err(breaks(Promise::ViewIsWhole))?;
    links::no_late_start(step).map_err(breaks(Promise::NoLateStart))?;
    outcomes::at_most_once(step).map_err(breaks(Promise::AtMostOnce))?;
    outcomes::honest_outcome(step).map_err(breaks(Promise::HonestOutcome))?;
    outcomes::failures_are_seen(step).map_err(breaks(Promise::FailuresAreSeen))?;
    outcomes::failover_succeeds(step).map_err(breaks(Promise::FailoverSucceeds))?;
    links::blip_is_free(step).map_err(breaks(Promise::BlipIsFree))?;
    links::drain_is_free(step).map_err(breaks(Promise::DrainIsFree))?;
    scheduling::placement_holds(step).map_err(breaks(Promise::PlacementHolds))?;
    scheduling::cancel_sticks(step).map_err(breaks(Promise::CancelSticks))?;
    scheduling::queue_order(step).map_err(breaks(Promise::QueueOrder))?;
    queues::keeps_to_the_policy(step).map_err(breaks(Promise::QueueOrder))?;
    scheduling::feedback_is_whole(step).map_err(breaks(Promise::FeedbackIsWhole))?;
    idleness::no_task_to_a_stalled_node(step).map_err(breaks(Promise::NoIdleSlot))?;
    retries::retries_move_on(step).map_err(breaks(Promise::RetriesMoveOn))?;
    nesting::nesting_is_safe(step).map_err(breaks(Promise::NestingIsSafe))?;
    resources::resources_hold(step).map_err(breaks(Promise::ResourcesHold))?;
    limits::limits_hold(step).map_err(breaks(Promise::LimitsHold))?;
    links::values_outlast_a_drain(step).map_err(breaks(Promise::DrainIsFree))?;
    memory::memory_is_bounded(step).map_err(breaks(Promise::MemoryIsBounded))
}

/// The promises that time alone can break.
pub(crate) fn check_waits(history: &History, rules: &Rules) -> Result<(), Violation> {
    let broken = |promise: Promise| {
        move |(message, task)| Violation {
            promise: promise.name().into(),
            message,
            at: history.now,
            task: Some(task),
        }
    };
    nesting::no_child_waits(history).map_err(broken(Promise::NestingIsSafe))?;
    nesting::no_parent_waits(history, rules).map_err(broken(Promise::NestingIsSafe))?;
    idleness::no_task_waits(history, rules).map_err(broken(Promise::NoIdleSlot))
}
