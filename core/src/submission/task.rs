//! One task, as its owner keeps it from submission to resolution.

use super::aggregators::Standing;
use super::backlog::{Need, Rank};
use super::trees::Root;
use crate::effects::Effects;
use crate::policy::TaskView;
use crate::wire::{Layout, Ticket};
use crate::{Bug, Checkpoint, ForkOf, Identity, NodeId, Phase, TaskId, TaskKey, Time};
use crate::{FailedAttempt, Keys, Kind, LinkId, Member, Options, Payload, RunId, Started};
use std::cmp::Reverse;
use std::sync::Arc;

/// How many failed attempts a task remembers.
const MAX_REMEMBERED: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Between two other states, within one call.
    Moving,
    /// In this line of the backlog.
    Waiting(usize),
    /// No node can take it, and it fails at this time unless one comes.
    Stranded(Time),
    /// Its live attempt is on a worker, and times out at this time.
    Flying(LinkId, Ticket, Time),
    /// Its retry is due at this time.
    Delayed(Time),
    /// It is a job, and its steps do the work.
    Leading,
    /// It is a map that has returned, and its output is or was behind this link.
    Kept(LinkId),
    /// It is a fork that waits for word from its root's owner: that this thief is forgiven, or else
    /// which nodes the tree has.
    Asking(Option<NodeId>),
}

/// What makes a task one of a job's steps.
#[derive(Clone)]
pub(super) struct StepOf {
    pub job: TaskKey,
    pub phase: Phase,
    pub what: Payload,
    /// While it is kept: its holder and its value.
    pub output: Option<(Member, Payload)>,
}

#[derive(Clone)]
pub(super) struct Task {
    pub key: TaskKey,
    pub id: TaskId,
    pub kind: &'static Kind,
    pub payload: Payload,
    pub options: Arc<Options>,
    pub state: State,
    pub submitted: Time,
    pub deadline: Time,
    /// Its entry among the timers.
    pub wake: Time,
    /// The number of its latest attempt.
    pub number: u32,
    pub started: Started,
    /// How many drains had been announced when it was submitted. It may fall back on a node that
    /// announced later, so that a drain fails nothing, while new work cannot prolong one.
    pub era: u32,
    /// The view in which it was bound to a node.
    pub view: u32,
    /// The mapping policy has selected the node that it waits for.
    pub selected: bool,
    pub steals: u8,
    rare: Option<Box<Rare>>,
}

/// What most tasks do without.
#[derive(Clone)]
pub(super) struct Rare {
    pub keys: Keys,
    /// Where those are among the keys that were submitted, once they have been split.
    pub places: Option<Arc<[u32]>>,
    pub broadcast: bool,
    /// The node of a broadcast's part, or the one that the failover policy named.
    pub target: Option<Member>,
    /// Only a node that would otherwise be spared has its keys.
    pub wide: bool,
    /// When it fails for want of a node, if it has been without one since it last had one.
    pub patience: Option<Time>,
    /// The view and the attempt number at which it found a node just as its patience ended. While
    /// both stand it gets no more, or a predicate that wavered could keep it waiting for ever.
    pub reprieve: Option<(u32, u32)>,
    pub attempts: Vec<FailedAttempt>,
    pub failures: u32,
    /// How many nodes were lost while they had it.
    pub losses: u32,
    pub checkpoint: Option<Checkpoint>,
    /// The ids that its body is shown, unless they are the task's own.
    pub identity: Option<Identity>,
    pub parent: Option<RunId>,
    pub lineage: Vec<u32>,
    pub reruns: Vec<u32>,
    pub step: Option<StepOf>,
    /// Those of a job that is about to resolve.
    pub results: Vec<Payload>,
    pub fork: Option<ForkOf>,
    pub comes_home: bool,
    pub root: Option<Root>,
    pub standing: Option<Standing>,
}

static ORDINARY: Rare = Rare {
    keys: Keys::NONE,
    places: None,
    broadcast: false,
    target: None,
    wide: false,
    patience: None,
    reprieve: None,
    attempts: Vec::new(),
    failures: 0,
    losses: 0,
    checkpoint: None,
    parent: None,
    identity: None,
    lineage: Vec::new(),
    reruns: Vec::new(),
    step: None,
    results: Vec::new(),
    fork: None,
    comes_home: false,
    root: None,
    standing: None,
};

impl Task {
    pub fn new(
        (key, id): (TaskKey, TaskId),
        kind: &'static Kind,
        payload: Payload,
        options: Arc<Options>,
        now: Time,
        era: u32,
    ) -> Self {
        Self {
            key,
            id,
            kind,
            payload,
            submitted: now,
            deadline: now.after(options.timeout),
            options,
            state: State::Moving,
            wake: Time::NEVER,
            number: 0,
            started: Started::No,
            era,
            view: 0,
            selected: false,
            steals: 0,
            rare: None,
        }
    }

    pub fn rare(&self) -> &Rare {
        self.rare.as_deref().unwrap_or(&ORDINARY)
    }

    pub fn rare_mut(&mut self) -> &mut Rare {
        self.rare.get_or_insert_with(|| Box::new(ORDINARY.clone()))
    }

    pub fn take_rare(&mut self) -> Option<Box<Rare>> {
        self.rare.take()
    }

    pub fn rank(&self) -> Rank {
        // Children go before their parents' peers, or every parent would start before any ended.
        let depth = Reverse(self.rare().lineage.len() as u8);
        Rank { priority: Reverse(self.options.priority), depth, task: self.key }
    }

    /// A task that has lost nodes may be what crashed them.
    pub fn need(&self) -> Need {
        match self.rare().losses {
            _ if self.rare().standing.is_some() => Need::Nothing,
            0 => Need::Credit,
            1 => Need::FreeSlot,
            _ => Need::Apart,
        }
    }

    pub fn as_view(&self) -> TaskView<'_> {
        let Self { id, kind, ref payload, ref options, .. } = *self;
        TaskView { id, kind, payload, keys: &self.rare().keys, options }
    }

    pub fn checkpoint_size(&self) -> usize {
        self.rare().checkpoint.as_ref().map_or(0, Checkpoint::size)
    }

    pub fn identity(&self) -> Identity {
        self.rare().identity.unwrap_or(Identity::whole(self.id))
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
        self.rare_mut().identity = Some(Identity { task, share, ..whole });
    }

    pub fn note_failure(&mut self, attempt: FailedAttempt) {
        self.started = self.started.max(attempt.started);
        let rare = self.rare_mut();
        if rare.attempts.len() == MAX_REMEMBERED {
            rare.attempts.remove(0);
        }
        rare.attempts.push(attempt);
        rare.failures += 1;
    }

    pub fn is_map(&self) -> bool {
        self.rare().step.as_ref().is_some_and(|step| step.phase == Phase::Map)
    }

    fn step_bytes(&self) -> &[u8] {
        self.rare().step.as_ref().map_or(&[], |step| &step.what)
    }

    /// The larger of the two things in an attempt that `max_payload` bounds.
    pub fn size(&self) -> usize {
        let task = self.payload.len() + self.step_bytes().len() + self.rare().keys.size();
        task.max(self.rare().checkpoint.as_ref().map_or(0, |it| it.state.len()))
    }

    /// The payload of an attempt, and how to take it apart.
    pub fn pack(&self) -> (Payload, Option<Box<Layout>>) {
        let Some(rare) = &self.rare else { return (self.payload.clone(), None) };
        let (state, finished) = match &rare.checkpoint {
            Some(checkpoint) => (&checkpoint.state[..], &checkpoint.finished.branches[..]),
            None => Default::default(),
        };
        let layout = Layout {
            step: self.step_bytes().len() as u32,
            keys: rare.keys.size() as u32,
            checkpoint: rare.checkpoint.as_ref().map(|_| state.len() as u32),
            finished: finished.len() as u32,
            identity: rare.identity,
            reruns: rare.reruns.clone(),
            lineage: rare.lineage.clone(),
            failures: rare.failures,
            fork: rare.fork,
            slotless: rare.standing.is_some(),
        };
        let payload = match [&self.payload, self.step_bytes(), &rare.keys.0, state, finished] {
            [_, [], [], [], []] => self.payload.clone(),
            parts => parts.concat().into(),
        };
        (payload, Some(Box::new(layout)))
    }
}
