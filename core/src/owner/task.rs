//! One task, as its owner keeps it from submission to resolution.

use super::backlog::Rank;
use super::claim::{Claim, Family, Need};
use super::gates::Pass;
use super::retry::Failures;
use super::spec::{Briefing, Demand, Spec, Target, Ties};
use super::story::Incident;
use crate::bug::Bug;
use crate::effects::Effects;
use crate::identity::{Checkpoint, Identity};
use crate::ids::{LinkId, RunId, TaskId, TaskKey};
use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::{FailedAttempt, Progress, Started};
use crate::payload::Payload;
use crate::policy::{Position, TaskView, Waiting};
use crate::rng::mix;
use crate::task::{Description, Kind, Options};
use crate::terms::Provisions;
use crate::time::Time;
use crate::wire::{Layout, Ticket};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Between two other states, within one call.
    Moving,
    /// In this class of the backlog.
    Waiting(usize),
    /// No node can take it, and it fails at this time unless one comes.
    Unschedulable(Time),
    /// Its live attempt is on a worker, and times out at this time.
    InFlight(LinkId, Ticket, Time),
    /// It, or its retry, is due at this time.
    Delayed(Time),
    /// Its mapping policy has said to wait, and is asked again by this time.
    Deferred(Time),
    /// It waits for a command of its controller.
    Held(Hold),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    ForController,
    ForInputs,
    ForPass,
    /// Its last attempt has left an output, which is or was behind this link.
    WithOutput(LinkId),
}

impl State {
    /// When the owner must look at a task in this state.
    #[inline(always)]
    pub fn due(self) -> Time {
        match self {
            Self::Unschedulable(due) | Self::InFlight(_, _, due) => due,
            Self::Delayed(due) | Self::Deferred(due) => due,
            Self::Moving | Self::Waiting(_) | Self::Held(_) => Time::NEVER,
        }
    }
}

#[derive(Clone)]
pub(super) struct Task {
    pub key: TaskKey,
    pub id: TaskId,
    pub kind: &'static Kind,
    pub payload: Payload,
    pub description: Option<Description>,
    pub options: Arc<Options>,
    pub state: State,
    pub submitted: Time,
    pub deadline: Time,
    /// Its entry among the timers.
    pub wake: Time,
    pub position: Position,
    /// The backlog's order has given it that position, and has not heard that it has left.
    pub is_ordered: bool,
    /// The number of its live attempt, or else of the last that was.
    pub number: u32,
    pub started: Started,
    /// How many drains had been announced when it was submitted. It may fall back on a node that
    /// announced later, so that a drain fails nothing, while new work cannot prolong one.
    pub drain_epoch: u32,
    /// Its candidates include the nodes that are otherwise spared, such as those that drain.
    pub with_fallback: bool,
    /// None of the sound nodes will do for its next attempt.
    pub takes_sick: bool,
    /// The view in which it was bound to a node.
    pub view: u32,
    /// The mapping policy has selected the node that it waits for.
    pub selected: bool,
    pub steals: u8,
    /// Its mapping policy has refused to let it move.
    pub stays: bool,
    /// Its result will be read, or dropped, as soon as it comes.
    pub is_awaited: bool,
    /// It was an item of a batch, and whether the items after it wait behind it.
    pub was_batched: bool,
    pub leads: bool,
    spec: Option<Box<Spec>>,
    history: Option<Box<History>>,
}

/// What has befallen a task. One that succeeds at its first attempt has none of it.
#[derive(Clone)]
pub(super) struct History {
    pub failures: Failures,
    /// The node that the failover policy named for its next attempt.
    pub named_node: Option<Member>,
    /// The policy only prefers that node.
    pub may_move: bool,
    /// Once it has lost two nodes: how many such tasks may share one, itself included.
    pub group_size: u16,
    /// When it fails for want of a node, if it has been without one since it last had one.
    pub placement_deadline: Option<Time>,
    /// The view and the attempt number at which it found a node just as that deadline passed. While
    /// both stand it gets no new deadline, or a predicate that wavered could keep it waiting for ever.
    pub extension: Option<(u32, u32)>,
    /// When its mapping policy first had its next attempt wait.
    pub deferred_since: Option<Time>,
    /// Once it has had two attempts at a time, the higher of their numbers. Otherwise 0.
    pub highest_number: u32,
    pub checkpoint: Option<Checkpoint>,
    /// What operators are told: its incidents in order of time, and its live attempt's progress.
    pub story: Vec<(Time, Incident)>,
    pub progress: Option<Progress>,
    /// The permits for its next attempt.
    pub pass: Option<Pass>,
    /// Those of its live attempt are to be given back if that returns unstarted.
    pub yields_pass: bool,
    /// While it is held with an output: the holder of that, and the attempt's value.
    pub output: Option<(Member, Payload)>,
}

static PLAIN: Spec = Spec::PLAIN;
static UNEVENTFUL: History = History {
    failures: Failures::NONE,
    named_node: None,
    may_move: false,
    group_size: 1,
    placement_deadline: None,
    extension: None,
    deferred_since: None,
    highest_number: 0,
    checkpoint: None,
    story: Vec::new(),
    progress: None,
    pass: None,
    yields_pass: false,
    output: None,
};

impl Task {
    #[inline]
    pub fn new(
        (key, id): (TaskKey, TaskId),
        kind: &'static Kind,
        payload: Payload,
        options: Arc<Options>,
        spec: Option<Box<Spec>>,
        now: Time,
    ) -> Self {
        Self {
            key,
            id,
            kind,
            payload,
            description: None,
            submitted: now,
            deadline: now.after(options.timeout),
            options,
            state: State::Moving,
            wake: Time::NEVER,
            position: Position::default(),
            is_ordered: false,
            number: 0,
            started: Started::No,
            drain_epoch: 0,
            with_fallback: false,
            takes_sick: false,
            view: 0,
            selected: false,
            steals: 0,
            stays: false,
            is_awaited: spec.as_deref().is_some_and(Spec::is_always_awaited),
            was_batched: false,
            leads: false,
            spec,
            history: None,
        }
    }

    #[inline]
    pub fn spec(&self) -> &Spec {
        self.spec.as_deref().unwrap_or(&PLAIN)
    }

    /// A task with a spec of its own has events, even if that is a plain task's.
    pub fn spec_mut(&mut self) -> &mut Spec {
        self.spec.get_or_insert_with(|| Box::new(Spec::PLAIN))
    }

    /// What goes with its events, if it has any.
    #[inline]
    pub fn ties(&self) -> Option<Ties> {
        self.spec.as_ref().map(|spec| spec.ties)
    }

    #[inline]
    pub fn history(&self) -> &History {
        self.history.as_deref().unwrap_or(&UNEVENTFUL)
    }

    pub fn history_mut(&mut self) -> &mut History {
        self.history.get_or_insert_with(|| Box::new(UNEVENTFUL.clone()))
    }

    #[inline]
    pub fn take_pass(&mut self) -> Option<Pass> {
        self.history.as_mut()?.pass.take()
    }

    pub fn placement_timeout(&self, fx: &Effects) -> Duration {
        self.options.terms().placement_timeout.unwrap_or(fx.settings.placement_timeout)
    }

    pub fn take_failed_attempts(&mut self) -> Vec<FailedAttempt> {
        self.history
            .as_mut()
            .map(|it| std::mem::take(&mut it.failures.attempts))
            .unwrap_or_default()
    }

    #[inline]
    pub fn keys(&self) -> &Keys {
        static NONE: Keys = Keys::NONE;
        if let Target::Keys(keys) = &self.spec().target { keys } else { &NONE }
    }

    #[inline]
    pub fn rank(&self) -> Rank {
        // Children go before their parents' peers, or every parent would start before any ended.
        Rank {
            priority: Reverse(self.position.weigh(self.options.priority)),
            depth: Reverse(self.depth()),
            position: self.position.number(),
            task: self.key,
        }
    }

    #[inline]
    fn depth(&self) -> u16 {
        let briefing = self.spec.as_ref().map(|spec| &spec.briefing);
        briefing.map_or(0, |it| crate::task::depth(&it.lineage, it.fork))
    }

    #[inline]
    pub fn claim(&self) -> Claim {
        let family = Family { kind: std::ptr::from_ref(self.kind).addr(), depth: self.depth() };
        let needs = if self.options.terms.is_some() { self.digest_of_needs() } else { 0 };
        Claim { need: self.need(), family, needs, is_awaited: self.is_awaited }
    }

    /// Tasks that a worker would serve in another order do not wait for each other here.
    #[inline(never)]
    fn digest_of_needs(&self) -> u64 {
        let order = i64::from(self.options.priority).cast_unsigned() << 1
            | u64::from(self.spec().briefing.inherited.is_empty());
        match self.options.terms().digest() {
            0 => 0,
            digest => (digest ^ mix(order)) | 1,
        }
    }

    /// Whether its failover policy has named the one node for its next attempt.
    #[inline]
    pub fn is_named(&self) -> bool {
        self.history().named_node.is_some() && !self.history().may_move
    }

    /// A task that was on a node when that died may have caused the crash, so it needs more.
    #[inline]
    pub fn need(&self) -> Need {
        match (self.spec().demand, self.history().failures.counts.losses) {
            (Demand::Nothing, _) => Need::Nothing,
            (Demand::Slot, 0) => Need::Credit,
            (Demand::Slot, 1) => Need::FreeSlot,
            (Demand::Slot, _) => Need::Apart(self.history().group_size),
        }
    }

    #[inline]
    pub fn as_view(&self) -> TaskView<'_> {
        let Self { id, kind, ref payload, ref options, submitted, deadline, .. } = *self;
        TaskView { id, kind, payload, keys: self.keys(), options, submitted, deadline }
    }

    /// When its timeout ends it, or that of a task which it works for.
    pub fn due(&self) -> Time {
        self.submitted.after(self.options.timeout).min(self.spec().briefing.inherited_deadline)
    }

    /// How the backlog's order sees it.
    pub fn as_waiting(&self) -> Waiting {
        Waiting {
            run: RunId::new(0, self.key.serial),
            attempt: self.id.attempt(1),
            name: self.kind.name,
            priority: self.options.priority,
            depth: self.depth(),
            since: self.submitted,
            deadline: self.due(),
            age: 0,
            key: Waiting::digest_of(self.keys()),
            tenant: self.options.tenant,
        }
    }

    /// Numbers its next attempt.
    #[inline]
    pub fn begin_attempt(&mut self) {
        if let Some(history) = &mut self.history {
            self.number = self.number.max(history.highest_number);
            (history.deferred_since, history.yields_pass) = (None, false);
        }
        self.number += 1;
        self.takes_sick = false;
    }

    #[inline]
    pub fn checkpoint_size(&self) -> usize {
        self.history().checkpoint.as_ref().map_or(0, Checkpoint::size)
    }

    pub fn identity(&self) -> Identity {
        self.spec().briefing.identity.unwrap_or(Identity::whole(self.id))
    }

    /// Gives its ids to one of the parts that a task with the ids `whole` was split into. `share`
    /// is a hash of the keys or the node that the part got.
    pub fn become_part(&mut self, whole: Identity, share: u64, fx: &Effects) {
        let task = match self.started {
            _ if fx.planted(Bug::ScatterRenames) => self.id,
            // An earlier attempt may have done this part's work under that id.
            Started::Maybe | Started::Yes => whole.task,
            // Its parent may submit it again, and then the part must get the same id.
            Started::No if whole.task.branch != 0 => whole.task.piece([share]),
            Started::No => self.id,
        };
        self.spec_mut().briefing.identity = Some(Identity { task, share, ..whole });
    }

    pub fn note_failure(&mut self, attempt: FailedAttempt) {
        self.started = self.started.max(attempt.started);
        self.history_mut().failures.add(attempt);
    }

    /// The larger of the two things in an attempt that `max_payload` bounds.
    #[inline(always)]
    pub fn size(&self) -> usize {
        if self.is_plain() { self.payload.len() } else { self.size_with_extras() }
    }

    #[inline]
    fn is_plain(&self) -> bool {
        self.spec.is_none() && self.history.is_none()
    }

    #[inline(never)]
    fn size_with_extras(&self) -> usize {
        let Briefing { step, inputs, .. } = &self.spec().briefing;
        let task = self.payload.len() + step.len() + inputs.len() + self.keys().size();
        task.max(self.history().checkpoint.as_ref().map_or(0, |it| it.state.len()))
    }

    /// The payload of an attempt, and how to take it apart. A plain task is spared the layout,
    /// unless its worker is to hear its age.
    #[inline(always)]
    pub fn pack(&self, now: Time, tells_age: bool) -> (Payload, Option<Box<Layout>>) {
        match self.is_plain() && !tells_age && self.options.tenant.is_none() {
            true => (self.payload.clone(), None),
            false => self.pack_with_extras(now),
        }
    }

    #[inline(never)]
    fn pack_with_extras(&self, now: Time) -> (Payload, Option<Box<Layout>>) {
        let (Spec { briefing, demand, .. }, history) = (self.spec(), self.history());
        let (state, finished) = match &history.checkpoint {
            Some(checkpoint) => (&checkpoint.state[..], &checkpoint.finished.branches[..]),
            None => Default::default(),
        };
        let inherited = briefing.inherited_deadline;
        let layout = Layout {
            step: briefing.step.len() as u32,
            keys: self.keys().size() as u32,
            checkpoint: history.checkpoint.as_ref().map(|_| state.len() as u32),
            finished: finished.len() as u32,
            identity: briefing.identity,
            reruns: briefing.reruns.clone(),
            lineage: briefing.lineage.clone(),
            failures: history.failures.counts.failures,
            fork: briefing.fork,
            slotless: *demand == Demand::Nothing,
            tenant: self.options.tenant,
            age: now.since(self.submitted),
            inherited_time: (inherited != Time::NEVER).then(|| inherited.since(now)),
            durable_id: briefing.durable_id.clone(),
            is_aggregator: briefing.is_aggregator,
            provisions: self.provisions(),
            keeps: briefing.keeps,
            inputs: briefing.inputs.len() as u32,
            trace: briefing.trace.clone(),
        };
        let (inputs, step) = (&briefing.inputs, &briefing.step);
        let payload = match [&self.payload, inputs, step, &self.keys().0, state, finished] {
            [_, [], [], [], [], []] => self.payload.clone(),
            parts => parts.concat().into(),
        };
        (payload, Some(Box::new(layout)))
    }

    fn provisions(&self) -> Option<Box<Provisions>> {
        let Briefing { inherited, units, .. } = &self.spec().briefing;
        let provisions = Provisions {
            needs: self.needs().clone(),
            permits: self.options.terms().limits().map(|cap| cap.pool).collect(),
            inherited: inherited.clone(),
            units: units.clone(),
        };
        (provisions != Provisions::default()).then(|| Box::new(provisions))
    }
}
