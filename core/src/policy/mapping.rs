//! Where a task runs.

use super::{AttemptOutcome, AttemptView, SharedPolicy, TaskView, guarded};
use crate::ids::NodeId;
use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::{Cause, FailedAttempt};
use crate::rng::{Rng, mix, stable_hash};
use crate::task::Options;
use crate::time::Time;
use std::time::Duration;

/// Chooses the node for each attempt. Every method has a default: veto nothing, hash keys over
/// the candidates' names, and accept the suggested node.
pub trait MappingPolicy: Send + 'static {
    /// The name that errors give this policy.
    fn name(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// Whether `member` may run these tasks at all. The answer must depend on nothing else, since
    /// it is kept until the view changes.
    fn allows(&self, member: &Member) -> bool {
        let _ = member;
        true
    }

    /// Says where each key lives. Called before [`select`](Self::select), only for a task with
    /// keys, and again for a retry or after the view has changed.
    fn map_keys(&mut self, cx: &mut KeyMapping<'_>) {
        cx.assign_by_hash();
    }

    /// Chooses the node for one attempt. It is called when some candidate has room. If the chosen
    /// one has none, the task waits for it.
    fn select(&mut self, cx: &mut Placement<'_>) -> Selection {
        let _ = cx;
        Selection::accept()
    }

    /// An attempt is being sent. Count this, and not an answer of [`select`](Self::select), which may
    /// go unused: the chosen node may leave first, or the task may be stolen or cancelled.
    fn on_placed(&mut self, attempt: AttemptView<'_>) {
        let _ = attempt;
    }

    /// An attempt has ended. This follows each [`on_placed`](Self::on_placed) once.
    fn on_ended(&mut self, attempt: AttemptView<'_>, outcome: AttemptOutcome<'_>) {
        let _ = (attempt, outcome);
    }

    /// Whether to call `on_placed` and `on_ended`. It is asked once. Only a policy that says no can
    /// [take batches](Self::takes_batches).
    fn wants_feedback(&self) -> bool {
        true
    }

    /// Whether one answer of [`select`](Self::select) may stand for a run of small tasks that differ only
    /// in their fields. Such batches are several times as fast, if the policy wants no feedback. A node
    /// gets no more of one than its share of the candidates' slots. It is asked once.
    fn takes_batches(&self) -> bool {
        false
    }
}

/// The question to [`MappingPolicy::map_keys`], and the place for its answer.
#[derive(Debug)]
pub struct KeyMapping<'a> {
    task: Option<TaskView<'a>>,
    keys: &'a [&'a [u8]],
    candidates: &'a [Member],
    max_value_depth: usize,
    homes: Vec<Option<usize>>,
    stranger: Option<Member>,
}

impl<'a> KeyMapping<'a> {
    /// The task, or `None` when the question comes from `locate`.
    pub fn task(&self) -> Option<TaskView<'a>> {
        self.task
    }

    /// The encoded keys.
    pub fn keys(&self) -> &'a [&'a [u8]] {
        self.keys
    }

    /// The nodes that may take them. Never empty.
    pub fn candidates(&self) -> &'a [Member] {
        self.candidates
    }

    /// How deeply a key may nest.
    pub fn max_value_depth(&self) -> usize {
        self.max_value_depth
    }

    /// The candidate called `name`: of two, the one that started later.
    pub fn named(&self, name: &str) -> Option<&'a Member> {
        let namesakes = self.candidates.iter().filter(|member| member.name() == name);
        namesakes.max_by_key(|member| seniority(member))
    }

    /// Says that the key at `index` lives on `node`. A key that is given no node waits for one,
    /// and fails as `NoEligibleNode` if none comes.
    ///
    /// # Panics
    /// If there is no key at `index`.
    pub fn assign(&mut self, index: usize, node: &Member) {
        self.homes[index] = self.candidates.iter().position(|member| member == node);
        if self.homes[index].is_none() {
            self.stranger = Some(node.clone());
        }
    }

    /// Assigns every key by rendezvous hashing of the candidates' names. All nodes with the same
    /// candidates agree, and when a candidate goes only its keys move.
    pub fn assign_by_hash(&mut self) {
        for (key, home) in self.keys.iter().zip(&mut self.homes) {
            let hash = stable_hash(key);
            let weight = |member: &Member| (mix(hash ^ member.name_hash()), seniority(member));
            *home = (0..self.candidates.len()).max_by_key(|at| weight(&self.candidates[*at]));
        }
    }
}

fn seniority(member: &Member) -> impl Ord + use<> {
    (member.introduction().born, member.id())
}

/// For each key, the place among `candidates` of the node where the policy says it lives.
pub(crate) fn homes(
    options: &Options,
    task: Option<TaskView<'_>>,
    shown: &Keys,
    candidates: &[Member],
) -> Result<Vec<Option<usize>>, Cause> {
    let keys = &shown.iter().collect::<Vec<_>>();
    let (homes, max_value_depth) = (vec![None; keys.len()], options.max_value_depth);
    let mut cx = KeyMapping { task, keys, candidates, max_value_depth, homes, stranger: None };
    shown.show(|| options.mapping.ask(|policy| policy.map_keys(&mut cx)))?;
    cx.stranger.map_or(Ok(cx.homes), |stranger| Err(options.mapping.named_a_stranger(&stranger)))
}

/// Where a task of `owner` with these options and this encoded key would run, among `members`.
///
/// It cannot know which task that would be, so it takes every node with slots to have it.
pub fn locate<'a>(
    options: &Options,
    owner: &Member,
    members: impl IntoIterator<Item = &'a Member>,
    key: &Keys,
) -> Option<Member> {
    let eligible = |member: &&Member| {
        member.slots() > 0
            && member.lacks(options.terms().needs()).is_none()
            && guarded(|| options.filter.admits(owner, member)) == Ok(true)
            && options.mapping.ask(|policy| policy.allows(member)) == Ok(true)
    };
    let candidates: Vec<_> = members.into_iter().filter(eligible).cloned().collect();
    candidates.first()?;
    let home = (*homes(options, None, key, &candidates).ok()?.first()?)?;
    candidates.into_iter().nth(home)
}

impl<P: ?Sized> SharedPolicy<P> {
    pub(crate) fn named_a_stranger(&self, stranger: &Member) -> Cause {
        self.blame(format!("named {stranger}, which is no candidate"))
    }
}

/// Why an attempt is being made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// No attempt has failed, though some may have been handed back.
    First,
    /// The failover policy granted a retry.
    Retry,
    /// The suggested node is idle, and would take the task from where it waits. Any answer but that
    /// node leaves the task there.
    Steal,
    /// The task's attempt is a straggler, and the failover policy wants a second beside it. The
    /// candidates are the other nodes that have a free slot. To wait or refuse sends none for now.
    SecondAttempt,
}

/// How busy a node is, as far as the owner knows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub(crate) attempts: usize,
    pub(crate) slots: usize,
    pub(crate) has_room: bool,
}

impl Load {
    /// The attempts it runs or has queued: this owner's exactly, others' as of a heartbeat ago.
    pub fn attempts(self) -> usize {
        self.attempts
    }

    /// Attempts per slot, counting the one about to be placed.
    pub fn per_slot(self) -> f64 {
        (self.attempts + 1) as f64 / self.slots.max(1) as f64
    }

    /// Whether the task could be sent to it at once.
    pub fn has_room(self) -> bool {
        self.has_room
    }
}

pub(crate) trait Loads {
    fn load(&self, node: NodeId) -> Load;
    fn fact(&self, node: NodeId, name: &str) -> Option<f64>;
}

/// The question to [`MappingPolicy::select`].
pub struct Placement<'a> {
    pub(crate) task: TaskView<'a>,
    pub(crate) reason: Reason,
    pub(crate) failed: &'a [FailedAttempt],
    pub(crate) owner: &'a Member,
    pub(crate) candidates: &'a [Member],
    pub(crate) suggested: &'a Member,
    pub(crate) loads: &'a dyn Loads,
    pub(crate) waited: Duration,
    pub(crate) now: Time,
    pub(crate) rng: &'a mut Rng,
}

impl std::fmt::Debug for Placement<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Placement");
        fields.field("task", &self.task).field("reason", &self.reason);
        fields.field("candidates", &self.candidates).finish_non_exhaustive()
    }
}

impl<'a> Placement<'a> {
    /// The task to place.
    pub fn task(&self) -> TaskView<'a> {
        self.task
    }

    /// Why an attempt is being made.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The task's latest failed attempts, oldest first.
    pub fn attempts(&self) -> &'a [FailedAttempt] {
        self.failed
    }

    /// The node that is placing it.
    pub fn owner(&self) -> &'a Member {
        self.owner
    }

    /// The nodes that may be chosen, by name. Never empty. It is a single node for a broadcast's
    /// part, and when the failover policy named one.
    pub fn candidates(&self) -> &'a [Member] {
        self.candidates
    }

    /// The thief, or where the task's keys live, or else a candidate with room.
    pub fn suggested(&self) -> &'a Member {
        self.suggested
    }

    /// How busy a candidate is.
    pub fn load(&self, node: &Member) -> Load {
        self.loads.load(node.id())
    }

    /// The latest value that a candidate has published under `name`. It may be a heartbeat old,
    /// or older if the node is silent.
    pub fn fact(&self, node: &Member, name: &str) -> Option<f64> {
        self.loads.fact(node.id(), name)
    }

    /// The time since the policy first had this attempt [`wait`](Selection::wait), or else zero.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// The owner's clock.
    pub fn now(&self) -> Time {
        self.now
    }

    /// The only randomness that a policy may use.
    pub fn rng(&mut self) -> &mut Rng {
        self.rng
    }
}

/// The answer of [`MappingPolicy::select`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection(pub(crate) Choice);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    Accept,
    Node(Member),
    Wait(Wait),
    Refuse(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait {
    pub delay: Duration,
    pub bound: Option<Duration>,
}

impl Selection {
    /// Run it on the suggested node.
    pub fn accept() -> Self {
        Self(Choice::Accept)
    }

    /// Run it on this candidate.
    pub fn on(node: &Member) -> Self {
        Self(Choice::Node(node.clone()))
    }

    /// Run it nowhere yet, and ask again after `delay`, or after an eighth of its wait so far if that
    /// is longer. Other tasks go ahead meanwhile.
    ///
    /// The policy is asked sooner about the first of its waiting tasks when one of its attempts is
    /// sent or ends, a fact changes, or a node joins or goes. If it still says to wait after the
    /// node's `placement_timeout`, the task fails with [`Cause::Refused`].
    pub fn wait(delay: Duration) -> Self {
        Self(Choice::Wait(Wait { delay, bound: None }))
    }

    /// As [`wait`](Self::wait), but the task fails after `bound`, counted from its first wait.
    pub fn wait_up_to(delay: Duration, bound: Duration) -> Self {
        Self(Choice::Wait(Wait { delay, bound: Some(bound) }))
    }

    /// Fail the task with [`Cause::Refused`].
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self(Choice::Refuse(reason.into()))
    }
}

impl From<Option<&Member>> for Selection {
    /// That node, or with `None` the suggested one.
    fn from(node: Option<&Member>) -> Self {
        node.map_or(Self::accept(), Self::on)
    }
}
