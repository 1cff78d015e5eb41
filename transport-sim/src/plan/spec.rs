//! The nodes and the synthetic tasks of a plan that brings its own.

use super::{Who, is_default, is_one, one};
use crate::script::choosy::Choosy;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tasklane::policies::{self, FailoverPolicy, MappingPolicy, QueuePolicy, StealPolicy};
use tasklane::{Filter, Scope};
use tasklane_core::internals::{SLOTLESS, Terms};

/// The label of the nodes that `dedicated` and `labelled` ask for.
pub(crate) const LABEL: (&str, &str) = ("pool", "special");

/// The resource that `gpus` counts.
pub(crate) const GPU: &str = "gpu";

/// Declares a struct of a plan whose fields are all optional, and left out when they are defaults.
macro_rules! spec {
    ($(#[$doc:meta])* $name:ident { $($fixed:tt)* } optional { $($(#[$attr:meta])* $field:ident: $kind:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(crate) struct $name {
            $($fixed)*
            $($(#[$attr])* #[serde(default, skip_serializing_if = "is_default")] pub $field: $kind,)*
        }
    };
}

spec! {
    NodeSpec {
        pub slots: u16,
    } optional {
        site: u8,
        rack: u8,
        labelled: bool,
        queue: Queue,
        dial_only: bool,
        /// It has not registered the task.
        unregistered: bool,
        min_members: u16,
        no_stealing: bool,
        /// If not 0, a budget small enough that jobs spill.
        shuffle_memory: u32,
        /// If not 0, a budget small enough that producers wait.
        aggregator_memory: u32,
        /// If not 0, a quota small enough that submissions wait or are refused.
        max_tasks: u16,
        /// If not 0, a limit that some tasks and results pass.
        max_payload: u32,
        /// If not 0, budgets small enough that unread results and large tasks hold work back.
        max_task_bytes: u32,
        worker_memory: u32,
        /// If not 0, how many bodies can spend `cpu` at once.
        cores: u8,
        /// If not 0, the bytes a second that each of its connections carries.
        bandwidth: u32,
        /// How many tasks that `locks` it admits at once. 0 counts as 1.
        permits: u8,
        build: Build,
        /// Its address is used again: each second start there is that of a node of another cluster.
        reused: bool,
        /// It has that node's config, and so its name and advertised address.
        twin_of: Option<Owner>,
        /// It has the run's store.
        store: bool,
        gpus: u8,
        /// If not 0, a bound that slotless tasks reach.
        max_slotless: u8,
    }
}

spec! {
    /// Tasks that one executor submits.
    TaskSpec {
        #[serde(default = "one", skip_serializing_if = "is_one")]
        pub count: u32,
    } optional {
        owner: Owner,
        /// They are submitted each time that their owner has started anew, and not `at` a time.
        at_start: bool,
        #[serde(with = "humantime_serde")]
        at: Duration,
        #[serde(with = "humantime_serde")]
        every: Duration,
        #[serde(with = "humantime_serde")]
        work: Duration,
        /// How long it needs one of its node's `cores`, before its work.
        #[serde(with = "humantime_serde")]
        cpu: Duration,
        /// The work cannot be interrupted.
        blocking: bool,
        /// The bytes of padding in the task, and in its result.
        size: u32,
        result_size: u32,
        ends: Ending,
        /// If not 0, it ends in a value once it has failed this often.
        recovers_after: u32,
        checkpoint: bool,
        children: u8,
        /// Each child's work, if not half of its parent's, and where it may run.
        #[serde(with = "humantime_serde")]
        child_work: Option<Duration>,
        child_filter: Where,
        /// It holds one of its node's `permits` while its children run, and waits for that in its slot.
        locks: bool,
        /// How many more children it awaits, one at a time, before it locks.
        prelude: u8,
        /// It waits for its children beside blocking code, and so keeps its slot.
        waits_blocking: bool,
        /// The children run one at a time, with a checkpoint after each that a retry resumes from.
        /// The core engine runs them all at once even so.
        resumes: bool,
        /// If not 0, each submission is a `map` of this many tasks.
        map: u8,
        keys: u8,
        broadcast: bool,
        priority: i32,
        /// If not 0, the number of their tenant.
        tenant: u8,
        #[serde(with = "humantime_serde")]
        timeout: Option<Duration>,
        #[serde(with = "humantime_serde")]
        attempt_timeout: Option<Duration>,
        #[serde(with = "humantime_serde")]
        cancel_after: Option<Duration>,
        /// How long after its submission its caller begins to wait for it.
        #[serde(with = "humantime_serde")]
        read_after: Option<Duration>,
        filter: Where,
        mapping: Mapping,
        failover: Failover,
        #[serde(with = "humantime_serde")]
        backoff: Option<Duration>,
        /// How long an attempt runs before its task gets a second one.
        #[serde(with = "humantime_serde")]
        second_after: Option<Duration>,
        stealable: bool,
        gpus: u8,
        slotless: bool,
        limit: Option<LimitSpec>,
        rate: Option<RateSpec>,
        #[serde(with = "humantime_serde")]
        after: Duration,
        child_gpus: u8,
        child_limit: Option<LimitSpec>,
        graph: Option<GraphSpec>,
        job: Option<JobSpec>,
        tree: Option<TreeSpec>,
        aggregator: Option<AggregatorSpec>,
        durable: Option<DurableSpec>,
    }
}

spec! {
    /// Makes each task of a group a durable one, whose submitter awaits its result. `failover` then
    /// gives the number of its retries.
    DurableSpec {} optional {
        /// If not 0, the groups with this number use the same ids.
        ids: u8,
        #[serde(with = "humantime_serde")]
        delay: Duration,
        /// It is submitted again once that has been answered.
        twice: bool,
        /// It is retried by hand once it has ended.
        retried: bool,
        /// Each submission declares the group's schedule, with this interval.
        #[serde(with = "humantime_serde")]
        schedule: Option<Duration>,
        overlaps: bool,
        /// Each task comes after the one before it.
        chained: bool,
    }
}

spec! {
    LimitSpec {
        pub size: u8,
    } optional {
        key: u8,
    }
}

spec! {
    RateSpec {
        pub count: u8,
        #[serde(with = "humantime_serde")]
        pub period: Duration,
    } optional {
        key: u8,
    }
}

spec! {
    /// Makes each task of a group a pipeline of kept steps, and a merge of those that no other reads.
    /// `work` and `result_size` are then each step's.
    GraphSpec {
        pub steps: u8,
    } optional {
        /// The most inputs of a step. With 0, each reads the one before it.
        fan: u8,
        /// Chooses the inputs.
        shape: u8,
        /// One step returns an error.
        bad_step: bool,
    }
}

spec! {
    /// Makes each task of a group an aggregator, which is closed as its producers end. `work` is then
    /// each write's, `size` each record's, and `every` the time between a producer's records.
    AggregatorSpec {
        pub producers: u8,
        pub records: u8,
    } optional {
        /// Each of these counts as 1 if it is 0. Only the turmoil engine has several aggregators.
        partitions: u8,
        batch: u8,
        aggregators: u8,
        pinned: bool,
        /// Partitions move now and then.
        moves: bool,
        /// Some writes fail.
        bad_sink: bool,
    }
}

spec! {
    /// Makes each task of a group the root of a tree of forks. `work` is then each leaf's.
    TreeSpec {
        pub leaves: u32,
    } optional {
        /// With 0 each fork takes half of the leaves. Otherwise one side's share is a random
        /// fraction to this power.
        skew: u8,
        /// Some forks go to a key.
        keyed: bool,
        /// One leaf returns an error.
        bad_leaf: bool,
    }
}

spec! {
    /// Makes each task of a group a MapReduce job. `work` and `size` are then each map's and each
    /// value's, and `ends` is the first split's.
    JobSpec {
        pub splits: u8,
        pub keys: u8,
    } optional {
        partitions: u8,
        by_key: bool,
        combine: bool,
        /// Each run of a map emits other values.
        unstable: bool,
        bad_reducer: bool,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Who", into = "Who")]
pub(crate) struct Owner(pub usize);

impl TryFrom<Who> for Owner {
    type Error = &'static str;

    fn try_from(who: Who) -> Result<Self, Self::Error> {
        if let Who::Node(node) = who { Ok(Self(node)) } else { Err("expected `n0`, `n1`, …") }
    }
}

impl From<Owner> for Who {
    fn from(owner: Owner) -> Self {
        Self::Node(owner.0)
    }
}

macro_rules! choices {
    ($($name:ident { $first:ident, $($rest:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray)]
        #[serde(rename_all = "kebab-case")]
        pub(crate) enum $name { #[default] $first, $($rest),* }
    )*};
}

choices! {
    Queue { Priority, Fifo, FairShare, EarliestDeadline, Ageing, Tenants }
    Build { Current, SwappedFields, InsertedVariant, NextVersion, BothVersions }
    Ending { Value, Error, Panic, Hang, Crash, Undecodable }
    Where { All, SameMachine, SameRack, SameSite, DifferentMachine, DifferentRack, DifferentSite, Labelled, Fickle }
    Mapping { LeastLoaded, RoundRobin, Random, PreferNearby, Dedicated, LatencyAware, Choosy }
}

impl Mapping {
    /// Those that need no feedback.
    pub const BY_LOAD_OR_PLACE: &[Self] =
        &[Self::LeastLoaded, Self::RoundRobin, Self::Random, Self::PreferNearby, Self::Dedicated];
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Failover {
    #[default]
    Never,
    Remap(u32),
    RandomNode(u32),
}

impl Failover {
    pub fn retries(self) -> u32 {
        match self {
            Self::Never => 0,
            Self::Remap(retries) | Self::RandomNode(retries) => retries,
        }
    }
}

impl NodeSpec {
    pub fn steal(&self) -> Box<dyn StealPolicy> {
        if self.no_stealing {
            Box::new(policies::NoStealing)
        } else {
            Box::new(policies::StealHalf)
        }
    }
}

impl Queue {
    pub fn policy(self) -> Box<dyn QueuePolicy> {
        match self {
            Self::Priority => Box::new(policies::Priority::new()),
            Self::Fifo => Box::new(policies::Fifo::new()),
            Self::FairShare => Box::new(policies::FairShare::new()),
            Self::EarliestDeadline => Box::new(policies::EarliestDeadline::new()),
            Self::Ageing => Box::new(policies::Ageing::every(Duration::from_millis(100))),
            Self::Tenants => Box::new(policies::FairShare::by_tenant()),
        }
    }
}

impl TaskSpec {
    pub fn filter(&self) -> Filter {
        match self.filter {
            Where::All => Scope::All.into(),
            Where::SameMachine => Scope::SameMachine.into(),
            Where::SameRack => Scope::SameRack.into(),
            Where::SameSite => Scope::SameSite.into(),
            Where::DifferentMachine => Scope::DifferentMachine.into(),
            Where::DifferentRack => Scope::DifferentRack.into(),
            Where::DifferentSite => Scope::DifferentSite.into(),
            Where::Labelled => Scope::All.and(|member| member.label(LABEL.0).is_some()),
            Where::Fickle => {
                let answer = AtomicBool::new(true);
                Scope::All.and(move |_| answer.fetch_not(Ordering::Relaxed))
            }
        }
    }

    pub fn mapping(&self) -> Box<dyn MappingPolicy> {
        match self.mapping {
            Mapping::LeastLoaded => Box::new(policies::LeastLoaded),
            Mapping::RoundRobin => Box::new(policies::RoundRobin::new()),
            Mapping::Random => Box::new(policies::Random),
            Mapping::PreferNearby => Box::new(policies::PreferNearby),
            Mapping::Dedicated => Box::new(policies::Dedicated::to(LABEL.0, LABEL.1)),
            Mapping::LatencyAware => Box::new(policies::LatencyAware::new()),
            Mapping::Choosy => Box::new(Choosy::new(self.second_after.is_some())),
        }
    }

    pub fn failover(&self) -> Option<Box<dyn FailoverPolicy>> {
        let needs_one =
            self.job.is_some() || self.aggregator.is_some() || self.second_after.is_some();
        let mut policy: Box<dyn FailoverPolicy> = match self.failover {
            Failover::Never if needs_one => Box::new(policies::Never),
            Failover::Never => return None,
            Failover::Remap(retries) => Box::new(policies::Remap::times(retries)),
            Failover::RandomNode(retries) => Box::new(policies::RandomNode::times(retries)),
        };
        if let Some(limit) = self.second_after {
            policy = Box::new(policies::SecondAttempt::new(policy).after(limit));
        }
        Some(match self.backoff {
            Some(first) => Box::new(policies::Backoff::new(policy, first).up_to(4 * first)),
            None => policy,
        })
    }

    /// How often one of its bodies may run.
    pub fn tries(&self) -> u32 {
        self.failover.retries() + 1 + u32::from(self.second_after.is_some())
    }

    pub fn tenant(&self) -> Option<String> {
        (self.tenant > 0).then(|| self.tenant.to_string())
    }

    /// How many records its producers send, if none is retried.
    pub fn records(&self) -> u32 {
        self.aggregator.as_ref().map_or(0, |it| u32::from(it.producers) * u32::from(it.records))
    }

    /// What the children of such a task do. They fail over as it does.
    pub fn child(&self) -> Self {
        let Self { work, priority, tenant, failover, .. } = *self;
        let (work, filter) = (self.child_work.unwrap_or(work / 2), self.child_filter);
        let (gpus, limit) = (self.child_gpus, self.child_limit.clone());
        Self { count: 1, work, priority, tenant, failover, filter, gpus, limit, ..Self::default() }
    }

    /// What its tasks need beside a slot, if anything.
    pub fn terms(&self) -> Option<Terms> {
        let mut terms = Terms::default();
        terms.need(GPU.into(), self.gpus.into());
        terms.need(SLOTLESS.into(), self.slotless.into());
        self.limit.iter().for_each(|it| terms.cap(it.key.to_string(), it.size.into(), None));
        self.rate
            .iter()
            .for_each(|it| terms.cap(it.key.to_string(), it.count.into(), Some(it.period)));
        terms.delay = self.after;
        (terms != Terms::default()).then_some(terms)
    }

    /// How an attempt ends that follows this many failed ones.
    pub fn ending(&self, failures: u32) -> Ending {
        let recovered = self.recovers_after > 0 && failures >= self.recovers_after;
        if recovered && self.ends != Ending::Undecodable { Ending::Value } else { self.ends }
    }

    /// The keys of the `nth` of these tasks. Tasks with one key share a few, so some nodes queue.
    pub fn keys_of(&self, nth: u32) -> impl Iterator<Item = u32> + use<> {
        let first = nth % 3;
        first..first + u32::from(self.keys)
    }
}
