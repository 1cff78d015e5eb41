//! What a node's handles, slots and driver have in common, and the inbox that leads to the driver.

use super::attempt::Attempt;
use super::mailbox::{Encoded, Mailbox};
use super::producer_buffer::{ProducerBuffer, ProducerBuffers};
use super::refusals::Refusals;
use super::registration::Registration;
use super::relay::Relay;
use super::slot_pool::Slots;
use super::spill::{Budget, Outputs, SpillStore};
use super::view::View;
use super::waker::DriverWaker;
use crate::codec::Limits;
use crate::host::Host;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use metrics::Histogram;
use std::any::{Any, TypeId, type_name};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use tasklane_core::internals::durable::{Reply, Request, RequestId};
use tasklane_core::internals::operator::Question;
use tasklane_core::internals::{Bug, Kind, Piece, SlotPool, TaskKey, Wanted};
use tasklane_core::internals::{Event, Options, Payload, Quota, ReadId, Settings, Submission};
use tasklane_core::store::Store;
use tasklane_core::{AttemptId, Cause, DurableError, Facts, Member, NodeId, Stats, Time};
use tokio::sync::{Notify, mpsc, oneshot};

/// The values that tasks can ask their node for, one of each type.
pub(crate) type States = BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>;

pub(crate) type ReplyTo = oneshot::Sender<Result<Reply, DurableError>>;

/// Gets an encoded answer, or why there will be none.
pub(crate) type AnswerTo = oneshot::Sender<Result<Payload, &'static str>>;

/// A request about durable tasks.
pub(crate) struct Asked {
    pub id: RequestId,
    pub request: Request,
    pub reply_to: ReplyTo,
}

/// Tasks that differ only in their payloads and branches.
pub(crate) struct Submitted {
    pub mailbox: Arc<Mailbox>,
    pub template: Submission,
    pub tasks: Vec<Encoded>,
    /// The submitter's span.
    pub span: tracing::Span,
}

/// A task's type and options.
pub(crate) type Like = (&'static Kind, Arc<Options>);

/// The addresses of those.
pub(crate) type Likeness = (usize, usize);

#[inline]
pub(crate) fn likeness(kind: &'static Kind, options: &Arc<Options>) -> Likeness {
    (std::ptr::from_ref(kind).addr(), Arc::as_ptr(options).addr())
}

/// The only task of a mailbox, for one node, with no parent, inputs or description.
pub(crate) struct Plain {
    pub mailbox: Arc<Mailbox>,
    /// None if they are those of the command before. Two threads would fight over the count of references.
    pub like: Option<Like>,
    pub payload: Payload,
    pub span: Option<Box<tracing::Span>>,
}

pub(crate) enum Command {
    Submit(Box<Submitted>),
    SubmitPlain(Plain),
    /// Cancel every unresolved task of this mailbox.
    Cancel(Arc<Mailbox>),
    /// Someone waits for the tasks of this mailbox, or will drop their outcomes.
    Await(Arc<Mailbox>),
    /// A join waits for the fork with this serial.
    AwaitFork(Arc<Attempt>, u64),
    /// What the core asked to have read from a spilled output.
    Read(ReadId, Option<Payload>),
    /// *Promote* the fork with this serial at once: make it a task that the core places.
    Promote(Arc<Attempt>, u64),
    CancelFork(TaskKey),
    /// This buffer is new, or has records or a request for the core.
    ProducerBuffer(Arc<ProducerBuffer>),
    /// Close the aggregator of this mailbox.
    Close(Arc<Mailbox>),
    /// The last handle on the kept value with this serial has gone.
    ForgetValue(u64),
    /// Under the reader's number.
    ReadValue(u64, Box<Wanted>, mpsc::UnboundedSender<Piece>),
    AbandonRead(u64),
    /// Whether the value that the core had copied here was stored.
    Copied(AttemptId, bool),
    Durable(Box<Asked>),
    ForgetRequest(RequestId),
    /// A question for this node or one of its peers, under its number.
    Ask(u64, Option<NodeId>, Box<Question>, AnswerTo),
    ForgetQuestion(u64),
    /// The inbox has refusals.
    Refused,
    Leave(Duration),
    HeedDrain,
    /// The node's facts have changed.
    Publish,
    /// Stop without a goodbye, as if killed.
    Stop,
}

/// What other threads pass to the driver, and the counters that it publishes. The quota bounds
/// `commands`, since each task brings at most one submit, one await and one cancel.
pub(crate) struct Inbox {
    pub commands: VecDeque<Command>,
    /// What the last [`Plain`] was like.
    pub last_like: Likeness,
    /// A submission among the commands has woken the driver for all.
    pub is_driver_woken: bool,
    /// This many submissions may wait for the driver's next turn, which is then within a tick.
    pub may_wait: usize,
    pub quota: Quota,
    /// Streams that wait for room in the quota.
    pub starved: Vec<Waker>,
    pub refusals: Refusals,
    pub stats: Stats,
    pub stopped: bool,
}

impl Inbox {
    /// Whether the submission that has just been added must wake the driver. Only one that is like an
    /// earlier one may wait, since any other may be urgent.
    #[inline]
    pub fn must_wake(&mut self, is_like_earlier: bool) -> bool {
        let may_wait = is_like_earlier && self.commands.len() <= self.may_wait;
        !may_wait && !std::mem::replace(&mut self.is_driver_woken, true)
    }
}

/// The node's live facts.
#[derive(Default)]
pub(crate) struct Published {
    pub facts: Facts,
    /// The inbox has a command to read them, and needs no second.
    pub is_unread: bool,
}

pub(crate) struct Shared {
    pub me: Member,
    pub host: Arc<dyn Host>,
    pub recording: bool,
    pub bug: Option<Bug>,
    pub limits: Limits,
    pub settings: Settings,
    /// The forks that run as tasks. A task's serial maps to the parent attempt, and to the fork's
    /// serial in that attempt.
    pub promoted: Mutex<BTreeMap<u64, (Arc<Attempt>, u64)>>,
    pub spill_store: Arc<SpillStore>,
    pub outputs: Outputs,
    pub producer_buffers: ProducerBuffers,
    pub tasks: Vec<Registration>,
    /// How long the attempts of each of those run.
    pub run_seconds: Vec<Histogram>,
    pub states: States,
    pub options: Arc<Options>,
    pub store: Option<Arc<dyn Store>>,
    serial: AtomicU64,
    pub inbox: Mutex<Inbox>,
    /// Only the driver changes these: the quota's congestion as the core has been told it, and the
    /// slots of all the nodes in view.
    pub congestion: AtomicU64,
    pub cluster_slots: AtomicUsize,
    pub slots: Mutex<Slots>,
    pub published: Mutex<Published>,
    pub view: Mutex<View>,
    pub view_changed: Notify,
    pub driver: DriverWaker,
    pub relay: Relay,
}

impl Shared {
    pub fn new(
        me: Member,
        host: Arc<dyn Host>,
        (settings, max_value_depth, budget): (&Settings, usize, Budget),
        tasks: Vec<Registration>,
        states: States,
    ) -> Self {
        let mut options = Options::new(tasklane_policies::Collocate::new());
        options.max_value_depth = max_value_depth;
        let mut stats = Stats::default();
        stats.members = 1;
        let run_seconds = |task: &Registration| metrics::histogram!("tasklane_run_seconds", "node" => me.name().to_owned(), "name" => task.kind.name);
        Self {
            recording: host.is_recording(),
            bug: None,
            settings: settings.clone(),
            promoted: Mutex::default(),
            spill_store: Arc::new(SpillStore::new(host.clone(), budget, me.slots())),
            outputs: Outputs::default(),
            producer_buffers: ProducerBuffers::default(),
            host,
            limits: Limits { bytes: settings.max_payload, depth: max_value_depth },
            run_seconds: tasks.iter().map(run_seconds).collect(),
            tasks,
            states,
            options: Arc::new(options),
            store: None,
            serial: AtomicU64::new(0),
            inbox: Mutex::new(Inbox {
                commands: VecDeque::new(),
                last_like: Likeness::default(),
                is_driver_woken: false,
                may_wait: 0,
                quota: Quota::new(settings),
                starved: Vec::new(),
                refusals: Refusals::default(),
                stats,
                stopped: false,
            }),
            congestion: AtomicU64::new(0),
            cluster_slots: me.slots().into(),
            slots: Mutex::new(Slots::new(SlotPool::new(me.slots()))),
            published: Mutex::default(),
            view: Mutex::new(View::alone(&me)),
            view_changed: Notify::new(),
            driver: DriverWaker::default(),
            relay: Relay::default(),
            me,
        }
    }

    pub fn state<S: Send + Sync + 'static>(&self) -> Result<&S, MissingState> {
        let state = self.states.get(&TypeId::of::<S>());
        state.and_then(|state| state.downcast_ref()).ok_or(MissingState(type_name::<S>()))
    }

    /// A table that is not empty, for the simulator's check of leaks.
    pub fn leftover(&self) -> Option<&'static str> {
        let is_idle = |slots: &Slots| slots.pool.is_idle() && slots.pulled.is_empty();
        // Each lock is released before the next is taken.
        let tables: [(_, &dyn Fn() -> bool); _] = [
            ("Shared::promoted", &|| self.promoted.lock().is_empty()),
            ("Shared::outputs", &|| self.outputs.lock().is_empty()),
            ("Shared::producer_buffers", &|| self.producer_buffers.lock().is_empty()),
            ("Inbox::quota", &|| self.inbox.lock().quota.is_unused()),
            ("Shared::slots", &|| is_idle(&self.slots.lock())),
        ];
        tables.into_iter().find(|(_, is_empty)| !is_empty()).map(|(name, _)| name)
    }

    /// For requests, kept values and the ids that are made up.
    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Ordering::Relaxed)
    }

    pub fn now(&self) -> Time {
        Time::ZERO + self.host.now()
    }

    #[inline]
    pub fn record(&self, event: impl FnOnce() -> Event) {
        if self.recording {
            self.host.record(&self.me, event());
        }
    }

    /// Has a task that never reached the core counted and logged as failed.
    pub fn note_refusal(&self, kind: &'static Kind, cause: &Cause) {
        let mut inbox = self.inbox.lock();
        let is_first = inbox.refusals.is_empty();
        inbox.refusals.add(kind, cause);
        drop(inbox);
        if is_first {
            self.command(Command::Refused);
        }
    }

    pub fn command(&self, command: Command) {
        let mut inbox = self.inbox.lock();
        if !inbox.stopped {
            inbox.commands.push_back(command);
            drop(inbox);
            self.driver.wake();
        }
    }
}

/// Stops the node when the last thing that could use it is dropped. Running tasks hold none.
pub(crate) struct KeepAlive(pub Arc<Shared>);

impl Drop for KeepAlive {
    fn drop(&mut self) {
        self.0.command(Command::Stop);
    }
}

/// A task asked for state that its node was not given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node has no state of type `{0}`; give it to the node's builder with `.state(..)`")]
pub struct MissingState(&'static str);
