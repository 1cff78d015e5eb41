//! A task as it is handed to the core, and an attempt as it is handed to a slot.

use crate::filter::Filter;
use crate::identity::Identity;
use crate::ids::{AttemptId, NodeId, RunId, TaskId};
use crate::kept::Edges;
use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::in_words;
use crate::payload::Payload;
use crate::place::ForkOf;
use crate::policy::{FailoverPolicy, MappingPolicy, SharedPolicy, Tenant, guarded};
use crate::steps::JobPlan;
use crate::terms::{Holding, Provisions, Terms};
use crate::time::Time;
use crate::wire::TraceContext;
use std::sync::Arc;
use std::time::Duration;

/// How deeply values may nest, unless a node is told otherwise.
pub const DEFAULT_DEPTH: usize = 128;

/// The most bytes of an error's text that are passed on.
pub(crate) const MAX_MESSAGE: usize = 1000;
const MAX_DESCRIPTION: usize = 200;
/// The largest value that the core has decoded. That takes the driver's thread from its heartbeats.
pub(crate) const MAX_DECODED: usize = 256 << 10;

/// The first `most` bytes of a text, or a few less.
pub(crate) fn shortened(mut text: String, most: usize) -> String {
    text.truncate(text.floor_char_boundary(most));
    text.shrink_to_fit();
    text
}

/// How much deeper a child is than its parent. The depths between are those of the parent's forks.
pub(crate) const CHILD_DEPTH: u16 = 16;

#[inline]
pub(crate) fn depth(lineage: &[u32], fork: Option<ForkOf>) -> u16 {
    let in_tree = fork.map_or(0, |fork| fork.place.depth().clamp(1, usize::from(CHILD_DEPTH) - 1));
    CHILD_DEPTH * lineage.len().min(1 << 10) as u16 + in_tree as u16
}

/// A task's own line for operators.
#[derive(Clone, Debug)]
pub struct Description(pub(crate) Box<str>);

impl Description {
    /// The start of `line`.
    pub fn new(line: String) -> Self {
        Self(shortened(line, MAX_DESCRIPTION).into())
    }

    /// What it counts for in the quota.
    pub fn size(&self) -> usize {
        self.0.len()
    }
}

/// A type of task.
#[derive(Debug)]
pub struct Kind {
    /// With the version, what a worker must have registered.
    pub name: &'static str,
    /// Raised whenever the encoded shape changes.
    pub version: u32,
    /// Says why a value cannot be decoded. The owner asks only about one of at most 256 KiB whose
    /// task has a failover policy, which may then retry it.
    #[doc(hidden)]
    pub check_value: fn(&[u8], &Options) -> Result<(), String>,
    /// Gives an error of the task's own as JSON.
    #[doc(hidden)]
    pub error_as_json: fn(&[u8], &Options) -> Option<String>,
    /// Gives the line for operators of a task that is stored as JSON.
    #[doc(hidden)]
    pub describe_stored: fn(&[u8]) -> Option<String>,
}

impl Kind {
    /// The type that ordinary nodes know by this `Task::NAME` and `Task::VERSION`.
    pub const fn new(name: &'static str, version: u32) -> Self {
        Self {
            name,
            version,
            check_value: |_, _| Ok(()),
            error_as_json: |_, _| None,
            describe_stored: |_| None,
        }
    }

    /// The start of the error that a task has returned, in words.
    pub(crate) fn message_of(&self, error: &[u8], options: &Options) -> Option<String> {
        let is_small = (1..=MAX_DECODED).contains(&error.len());
        let json = guarded(|| is_small.then(|| (self.error_as_json)(error, options))?);
        Some(shortened(in_words(json.ok()??), MAX_MESSAGE))
    }

    /// What a stored task says of itself, unless it panics.
    pub(crate) fn description_of_stored(&self, task: &[u8]) -> Option<Description> {
        let line = guarded(|| (task.len() <= MAX_DECODED).then(|| (self.describe_stored)(task))?);
        line.ok()?.map(Description::new)
    }
}

/// How tasks are to be run. Many tasks share one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Higher runs first.
    pub priority: i32,
    /// For the whole task, from its submission. Final.
    pub timeout: Option<Duration>,
    /// For each attempt, from when its owner hears that it has started. A failure.
    pub attempt_timeout: Option<Duration>,
    /// The nodes that may run it.
    pub filter: Filter,
    /// Chooses among them.
    pub mapping: SharedPolicy<dyn MappingPolicy>,
    /// Decides on retries. Without one there are none.
    pub failover: Option<SharedPolicy<dyn FailoverPolicy>>,
    /// Whether an idle node may take it though its keys live elsewhere.
    pub stealable: bool,
    /// Whom it runs for. Its children and forks inherit that.
    pub tenant: Option<Tenant>,
    /// How deeply values may nest. The core only passes it to whoever decodes them.
    pub max_value_depth: usize,
    /// What it needs beside a slot, if anything.
    #[doc(hidden)]
    pub terms: Option<Arc<Terms>>,
}

impl Options {
    /// Any node, priority 0, no timeouts and no failover.
    pub fn new(mapping: impl MappingPolicy) -> Self {
        Self::with_mapping(SharedPolicy::mapping(mapping))
    }

    pub(crate) fn with_mapping(mapping: SharedPolicy<dyn MappingPolicy>) -> Self {
        Self {
            priority: 0,
            timeout: None,
            attempt_timeout: None,
            filter: Filter::default(),
            mapping,
            failover: None,
            stealable: false,
            tenant: None,
            max_value_depth: DEFAULT_DEPTH,
            terms: None,
        }
    }

    /// Its terms, which are empty if it has none.
    #[doc(hidden)]
    #[inline]
    pub fn terms(&self) -> &Terms {
        static NONE: Terms = Terms::NONE;
        self.terms.as_deref().unwrap_or(&NONE)
    }

    /// Its terms, to be changed.
    #[doc(hidden)]
    pub fn terms_mut(&mut self) -> &mut Terms {
        Arc::make_mut(self.terms.get_or_insert_default())
    }
}

/// Where the copies of a submission go.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "transcripts", derive(serde::Serialize, serde::Deserialize))]
pub enum Spread {
    /// To one node.
    #[default]
    One,
    /// To each node that has some of these keys.
    Keys(Keys),
    /// To every eligible node, with no failover.
    Broadcast,
    /// It is a MapReduce job, and a copy goes with each of its steps.
    Job(Arc<JobPlan>),
    /// It is an aggregator, and goes to one node without taking a slot there.
    Aggregator {
        /// If it must stay on the node that it first goes to: how long it waits for that one's name.
        pinned: Option<Duration>,
    },
}

/// A task for this node to own.
#[derive(Clone, Debug)]
pub struct Submission {
    /// Its type.
    pub kind: &'static Kind,
    /// The encoded task.
    pub payload: Payload,
    /// How to run it.
    pub options: Arc<Options>,
    /// Where to run it.
    #[doc(hidden)]
    pub spread: Spread,
    /// The attempt on this node that submitted it, and with which it ends.
    #[doc(hidden)]
    pub parent: Option<Parent>,
    /// The kept values that it makes or reads.
    #[doc(hidden)]
    pub edges: Option<Box<Edges>>,
}

/// The attempt that submits a task.
#[derive(Clone, Debug)]
pub struct Parent {
    /// Which one it is.
    pub run: RunId,
    /// What [`ChildNames`](crate::identity::ChildNames) gave the task. Without it, the task is shown its
    /// owner's id for it, which no retry of the parent will find again.
    pub branch: Option<u64>,
    /// The [`Reruns`](crate::place::Reruns) of the fork that submits it, if it is one.
    pub reruns: Vec<u32>,
}

impl From<RunId> for Parent {
    fn from(run: RunId) -> Self {
        Self { run, branch: None, reruns: Vec::new() }
    }
}

impl Submission {
    /// A task that runs on one node.
    pub fn new(kind: &'static Kind, payload: Payload, options: Arc<Options>) -> Self {
        Self { kind, payload, options, spread: Spread::One, parent: None, edges: None }
    }

    /// This one with another payload and, if it is a child, with this [`Parent::branch`].
    #[inline(always)]
    #[doc(hidden)]
    pub fn for_task(&self, payload: Payload, branch: Option<u64>) -> Self {
        let parent = self.parent.as_ref().map(|parent| Parent { branch, ..parent.clone() });
        let spread = if let Spread::One = self.spread { Spread::One } else { self.spread.clone() };
        let (kind, options) = (self.kind, self.options.clone());
        Self { kind, payload, options, spread, parent, edges: None }
    }

    /// The bytes that count against the owner's quota.
    #[doc(hidden)]
    pub fn size(&self) -> usize {
        let own = self.payload.len();
        match &self.spread {
            Spread::Keys(keys) => own + keys.size(),
            Spread::Job(plan) => own + plan.inputs.size(),
            Spread::One | Spread::Broadcast | Spread::Aggregator { .. } => own,
        }
    }
}

/// All that a slot needs to run an attempt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Assignment {
    /// Which attempt this is.
    pub attempt: AttemptId,
    /// The task's place in this node's [`Config::kinds`](crate::node::Config::kinds).
    pub kind: u32,
    /// The task's priority.
    pub priority: i32,
    /// The encoded task.
    pub payload: Payload,
    /// The largest result or checkpoint that the owner takes, in bytes.
    pub max_payload: usize,
    /// What only some attempts have.
    pub extras: Option<Arc<Extras>>,
}

impl Assignment {
    /// As [`Extras::slotless`].
    pub fn is_slotless(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.slotless)
    }

    /// As [`Extras::is_aggregator`].
    pub fn is_aggregator(&self) -> bool {
        self.extras.as_ref().is_some_and(|extras| extras.is_aggregator)
    }

    /// As [`Extras::provisions`].
    #[inline]
    pub fn provisions(&self) -> Option<&Provisions> {
        self.extras.as_ref()?.provisions.as_deref()
    }

    /// Whether it, or an attempt that it works for, holds a resource or a permit.
    pub fn holds_anything(&self) -> bool {
        self.provisions().is_some()
    }

    /// What its children inherit, when it runs on `node`.
    pub(crate) fn holdings(&self, node: NodeId) -> Vec<Holding> {
        self.provisions().map(|it| it.holdings(self.attempt, node)).unwrap_or_default()
    }

    /// As [`Extras::durable_id`].
    pub fn durable_id(&self) -> Option<&str> {
        self.extras.as_ref()?.durable_id.as_deref()
    }

    /// As [`Options::tenant`].
    pub fn tenant(&self) -> Option<Tenant> {
        self.extras.as_ref()?.tenant
    }

    /// As [`Waiting::depth`](crate::policy::Waiting::depth).
    #[inline]
    pub fn depth(&self) -> u16 {
        self.extras.as_ref().map_or(0, |it| depth(&it.lineage, it.fork))
    }

    /// This attempt or, if it is at a fork, that at the root of its tree.
    pub fn origin(&self) -> AttemptId {
        self.extras.as_ref().and_then(|extras| extras.fork).map_or(self.attempt, |fork| fork.root)
    }

    /// The ids that its body is shown or, if it is at a fork, that the root of its tree is.
    pub fn identity(&self) -> Identity {
        let derived = self.extras.as_ref().and_then(|extras| extras.identity);
        derived.unwrap_or_else(|| Identity::whole(self.origin().task()))
    }

    pub(crate) fn child_id(&self, branch: u64) -> TaskId {
        TaskId { branch, ..self.identity().task }
    }
}

/// An attempt that the core has cleared to start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ready {
    /// The handle to report under.
    pub run: RunId,
    /// When its owner's lease or its task's time runs out.
    pub until: Time,
    /// What to run.
    pub assignment: Assignment,
}

impl Ready {
    /// An attempt that no core knows of, for running a body in a unit test. It follows
    /// `extras.failures` failed ones.
    pub fn unowned(node: &Member, extras: Extras) -> Self {
        let assignment = Assignment {
            attempt: TaskId::new(node.id(), 1).attempt(extras.failures + 1),
            kind: 0,
            priority: 0,
            payload: Payload::EMPTY,
            max_payload: node.introduction().max_payload,
            extras: Some(Arc::new(extras)),
        };
        Self { run: RunId::new(0, 0), until: Time::NEVER, assignment }
    }
}

/// The rarer parts of an [`Assignment`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Extras {
    /// The keys that this attempt is to work on.
    pub keys: Keys,
    /// The latest checkpoint of an earlier attempt.
    pub checkpoint: Option<Payload>,
    /// The children that had finished by that checkpoint, for [`ChildNames`](crate::identity::ChildNames).
    pub finished: Payload,
    /// The ids that the body is shown, unless they are the owner's id for the task.
    pub identity: Option<Identity>,
    /// For a promoted fork, its [`Reruns`](crate::place::Reruns).
    pub reruns: Vec<u32>,
    /// The attempt numbers of the tasks that it was submitted from, outermost first.
    pub lineage: Vec<u32>,
    /// How many earlier attempts failed.
    pub failures: u32,
    /// For one of a job's tasks, an encoded [`Step`](crate::steps::Step).
    pub step: Payload,
    /// For a promoted fork, where it belongs. The lineage is then its root's.
    pub fork: Option<ForkOf>,
    /// It takes no slot.
    pub slotless: bool,
    /// It is an aggregator's.
    pub is_aggregator: bool,
    /// The resources and permits that it has, or that the attempts which it works for have.
    pub provisions: Option<Box<Provisions>>,
    /// A large value of it is to stay here, as [`Report::Keeps`](crate::io::Report::Keeps) says.
    pub keeps: bool,
    /// Where its inputs were when it was sent, for [`Location::all_of`](crate::kept::Location::all_of).
    pub inputs: Payload,
    /// As [`Options::tenant`].
    pub tenant: Option<Tenant>,
    /// How old its task was when it was sent.
    pub age: Duration,
    /// The id of a durable task. Its task, result, error and checkpoints are then JSON.
    pub durable_id: Option<String>,
    /// Its task's span in a distributed trace.
    pub trace: Option<TraceContext>,
}
