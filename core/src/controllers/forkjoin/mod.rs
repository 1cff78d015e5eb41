//! Fork/join trees: promoted forks as their victim's tasks, and what the root's owner tells them.
//!
//! The root's owner alone says which nodes may steal, and which lost thieves are forgiven. When a
//! node that stole a fork is lost, the request to retry travels up through the parent attempts to
//! the root's owner, and its answer comes back the same way. So no node needs a link to the root's
//! owner. A fork that is not to run where it was sent is requeued on its parent's deque.

mod blame;

use super::{Controller, Cx, FORKS};
use crate::bug::Bug;
use crate::census::census;
use crate::effects::Effects;
use crate::event::{Event, Mark};
use crate::filter::Filter;
use crate::forks::{Joined, Promotion};
use crate::ids::{LinkId, NodeId, RunId, TaskKey};
use crate::io::Output;
use crate::keys::Keys;
use crate::member::Member;
use crate::outcome::{Cause, Limit};
use crate::owner::{
    Briefing, Command, Happened, NewTask, Owner, Provenance, Recovery, Spec, Start,
};
use crate::owner::{Target, TaskEvent};
use crate::payload::Payload;
use crate::place::{ForkOf, Place};
use crate::policy::MappingPolicy;
use crate::task::{Assignment, Kind, Options, Spread};
use crate::wire::{Message, Tree, Violation};
use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

/// A root's mapping policy cannot travel, so keys live where their hash puts them.
struct ByHash;

impl MappingPolicy for ByHash {
    fn wants_feedback(&self) -> bool {
        false
    }
}

/// What a task's owner keeps once an attempt at it has forked.
#[derive(Clone, Default)]
struct Root {
    tree: Tree,
    /// Every node that has been in the tree, since any of them may be reported lost.
    members: BTreeMap<NodeId, Member>,
    /// The nodes that the present attempt's forks are kept off.
    shunned: Vec<NodeId>,
}

/// A fork that has become a task.
struct Fork {
    parent: RunId,
    stage: Stage,
    /// A fork below it has failed elsewhere, so its own failure says nothing of its node.
    is_excused: bool,
}

enum Stage {
    /// It goes to one thief.
    Stolen,
    /// It goes to where its key lives among the tree's nodes, once those are known.
    Keyed,
    /// It was lost with this thief, and waits to hear whether it may run again.
    Lost(NodeId, Cause),
    /// Its task is being ended, so that its parent can run it.
    Requeued,
}

/// What an attempt that runs here needs another machine to do.
pub(crate) enum Request {
    /// Ask its owner for its tree.
    WantTree,
    /// Ask its owner whether the forks that were lost with this node may run again.
    ThiefLost(NodeId),
    /// Tell its owner that a fork has failed on this node.
    ThiefFailed(NodeId),
    /// Leave its forks alone for a while, as one of them could not be placed.
    Rest,
}

pub(crate) struct ForkJoin {
    /// For each attempt here that has forked: what its owner has said, if it has yet.
    known: BTreeMap<RunId, Option<Arc<Tree>>>,
    forks: BTreeMap<TaskKey, Fork>,
    by_parent: BTreeSet<(RunId, TaskKey)>,
    /// The nodes on which each attempt's forks have failed, with whether they cannot read them.
    failed_on: BTreeMap<(RunId, NodeId), bool>,
    roots: BTreeMap<TaskKey, Root>,
    /// The tasks whose attempts want to hear of their trees, with those attempts' numbers.
    listeners: BTreeMap<TaskKey, u32>,
    requests: Vec<(RunId, Request)>,
    /// A tree has changed, so that other nodes may now take forks.
    has_changed: bool,
    /// The owner's view when the roots' nodes were last worked out.
    view: u32,
    stolen: u64,
    options: Options,
}

census!(ForkJoin {
    empty: known forks by_parent failed_on roots listeners requests;
    lasting: has_changed view stolen options;
});

impl Default for ForkJoin {
    fn default() -> Self {
        let (known, forks, by_parent, failed_on, roots, listeners, requests) = Default::default();
        let (has_changed, view, stolen, options) = (false, 0, 0, Options::new(ByHash));
        Self {
            known,
            forks,
            by_parent,
            failed_on,
            roots,
            listeners,
            requests,
            has_changed,
            view,
            stolen,
            options,
        }
    }
}

impl ForkJoin {
    pub fn pop_request(&mut self) -> Option<(RunId, Request)> {
        self.requests.pop()
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    /// Whether any tree has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    pub fn want_tree(&mut self, run: RunId) {
        if let Entry::Vacant(unknown) = self.known.entry(run) {
            unknown.insert(None);
            self.requests.push((run, Request::WantTree));
        }
    }

    #[inline]
    pub fn run_ended(&mut self, run: RunId) {
        self.known.remove(&run);
        if !self.failed_on.is_empty() {
            self.failed_on.retain(|(of, _), _| *of != run);
        }
    }

    fn tree_of(&self, run: RunId) -> Option<&Arc<Tree>> {
        self.known.get(&run)?.as_ref()
    }

    /// Whether a node may have forks of an attempt that runs here, and has room for one.
    pub fn may_share(&self, run: RunId, thief: LinkId, owner: &Owner, fx: &Effects) -> bool {
        let is_in = |tree: &Arc<Tree>| {
            let can_read = |node: &NodeId| self.failed_on.get(&(run, *node)) != Some(&true);
            let node = owner.member_at(thief).map(Member::id).filter(can_read);
            let is_listed = node.is_some_and(|node| tree.nodes.contains(&node));
            is_listed || fx.planted(Bug::ForkIgnoresFilter)
        };
        owner.takes_forks(thief) && (thief == LinkId::LOCAL || self.tree_of(run).is_some_and(is_in))
    }

    /// The task for a fork of `parent`, whose type is `own_kind`. [`adopt`](Self::adopt) follows.
    pub fn describe(
        &mut self,
        (run, parent, own_kind): (RunId, &Assignment, &'static Kind),
        (mut place, reruns): (Place, Vec<u32>),
        promotion: Promotion,
        cx: &mut Cx,
    ) -> NewTask {
        let (fx, resident) = (&mut *cx.io.fx, matches!(promotion, Promotion::Resident));
        let (kind, payload, thief, keys) = match promotion {
            Promotion::Resident => (own_kind, Payload::EMPTY, Some(fx.me.clone()), Keys::NONE),
            Promotion::Stolen(kind, payload, thief) => (kind, payload, Some(thief), Keys::NONE),
            Promotion::Keyed(kind, payload, keys) => (kind, payload, None, keys),
        };
        if fx.planted(Bug::ForkPlaceForgotten) && !resident {
            place = Place::default();
        }
        let (root, max_tasks) = (parent.origin(), fx.settings.max_tasks);
        let provenance = fx.recording.then(|| {
            let spread = if keys.is_empty() { Spread::One } else { Spread::Keys(keys.clone()) };
            let (parent, root) = (Some(parent.attempt), Some(root.task));
            Box::new(Provenance { spread, parent, step: None, root })
        });
        let (target, mark) = match thief {
            Some(thief) if thief == fx.me => (Target::Offered(thief), Mark::ForkShared),
            Some(thief) => (Target::Offered(thief), Mark::ForkStolen),
            None => (Target::of_keys(keys), Mark::ForkSentToKey),
        };
        fx.mark(mark);
        self.stolen += u64::from(mark == Mark::ForkStolen);
        let start = match target {
            Target::Offered(_) => Start::Schedule,
            _ if cx.owner.task_count() < max_tasks => Start::Hold,
            _ => Start::Refuse(Cause::LimitReached(Limit::Tasks(max_tasks))),
        };
        let extras = parent.extras.as_deref();
        let mut spec = Spec::controlled(FORKS, target);
        spec.ties.parent = Some(run);
        spec.parent = Some(parent.attempt.task);
        spec.role = " (fork)";
        spec.recovery = Recovery::Controller;
        spec.held_for = "word from the owner of its root";
        spec.briefing = Briefing {
            step: Payload::EMPTY,
            identity: extras.and_then(|it| it.identity),
            lineage: extras.map(|it| it.lineage.clone()).unwrap_or_default(),
            reruns,
            fork: Some(ForkOf { root, place: place.promoted(), resident }),
            inherited: parent.holdings(fx.me.id()),
            units: parent.provisions().map(|it| it.units.clone()).unwrap_or_default(),
            trace: extras.and_then(|it| it.trace.clone()),
            ..spec.briefing
        };
        let (priority, tenant) = (parent.priority, parent.tenant());
        let options = Arc::new(Options { priority, tenant, ..self.options.clone() });
        let (spec, counts) = (Some(spec), Default::default());
        NewTask { kind, payload, options, spec, counts, start, provenance }
    }

    /// The owner has taken the task for a fork of the attempt `parent`.
    pub fn adopt(&mut self, key: TaskKey, parent: RunId, cx: &mut Cx) {
        self.want_tree(parent);
        let Some(task) = cx.owner.task(key) else { return };
        let stage =
            if let Target::Offered(_) = task.spec.target { Stage::Stolen } else { Stage::Keyed };
        if let (Stage::Keyed, Some(tree)) = (&stage, self.tree_of(parent)) {
            cx.command(confine(key, tree));
        }
        self.forks.insert(key, Fork { parent, stage, is_excused: false });
        self.by_parent.insert((parent, key));
    }

    /// Ends a fork's task, so that its parent runs the fork after all.
    fn requeue(&mut self, key: TaskKey, cause: Cause, cx: &mut Cx) {
        let Some((fork, task)) = self.forks.get_mut(&key).zip(cx.owner.task(key)) else { return };
        fork.stage = Stage::Requeued;
        cx.io.fx.mark(Mark::ForkCameHome);
        cx.io.fx.record(|| Event::CameHome(task.id));
        cx.command(Command::Fail(key, cause));
    }

    /// A fork was lost with its thief, and may run again only if the root's policy says so.
    fn on_lost(&mut self, key: TaskKey, parent: RunId, thief: NodeId, cause: Cause, cx: &mut Cx) {
        let is_forgiven = self.tree_of(parent).is_some_and(|tree| tree.forgiven.contains(&thief));
        if is_forgiven || cx.io.fx.planted(Bug::ThiefLossUnasked) {
            self.requeue(key, cause, cx);
        } else if let Some(fork) = self.forks.get_mut(&key) {
            fork.stage = Stage::Lost(thief, cause);
            self.requests.push((parent, Request::ThiefLost(thief)));
        }
    }

    /// The owner of an attempt that runs here has spoken.
    pub fn on_tree(&mut self, run: RunId, tree: Tree, cx: &mut Cx) {
        let Some(known) = self.known.get_mut(&run) else { return };
        // A long one travels as bulk, and may be overtaken.
        if known.as_ref().is_some_and(|known| known.version >= tree.version) {
            return;
        }
        let tree = known.insert(Arc::new(tree)).clone();
        self.has_changed = true;
        let forks = self.by_parent.range((run, TaskKey::FIRST)..).take_while(|(of, _)| *of == run);
        for key in forks.map(|(_, key)| *key).collect::<Vec<_>>() {
            match &self.forks[&key].stage {
                _ if cx.owner.live_attempt(key).is_some() => self.tell_tree(key, &tree, cx),
                Stage::Lost(thief, cause) if tree.forgiven.contains(thief) => {
                    self.requeue(key, cause.clone(), cx)
                }
                Stage::Keyed => cx.command(confine(key, &tree)),
                Stage::Stolen | Stage::Lost(..) | Stage::Requeued => {}
            }
        }
    }

    fn tell_tree(&self, key: TaskKey, tree: &Tree, cx: &mut Cx) {
        let attempt = cx.owner.live_attempt(key);
        if let Some(it) = attempt.filter(|it| self.listeners.get(&key) == Some(&it.id.number)) {
            cx.io.links.send_at(i32::MAX, it.link, Message::Tree(it.ticket, it.id), tree.encode());
        }
    }

    /// The live attempt at a task of this node has forked.
    pub fn on_want_tree(&mut self, key: TaskKey, cx: &mut Cx) {
        let Some(attempt) = cx.owner.live_attempt(key) else { return };
        self.listeners.insert(key, attempt.id.number);
        match self.forks.get(&key).map(|fork| self.tree_of(fork.parent)) {
            Some(Some(tree)) => self.tell_tree(key, tree, cx),
            Some(None) => {}
            None => {
                cx.command(Command::Watch(key));
                let runner = cx.owner.member_at(attempt.link).map(Member::id);
                let shunned = cx.owner.doubted(key).filter(|node| Some(*node) != runner);
                self.roots.entry(key).or_default().shunned = shunned.collect();
                self.refresh(key, true, cx);
            }
        }
    }

    /// Works out a root's nodes, as its owner sees them, and tells its attempt if they have changed.
    fn refresh(&mut self, key: TaskKey, always: bool, cx: &mut Cx) {
        let (Some(task), fx) = (cx.owner.task(key), &mut *cx.io.fx) else { return };
        // Its forks share its resources, which are on one node.
        let home = cx.owner.live_attempt(key).and_then(|live| cx.owner.member_at(live.link));
        let is_allowed = |node: &&Member| {
            let has_units = task.options.terms().needs().is_empty() || home == Some(*node);
            let is_admitted =
                has_units && node.slots() > 0 && fx.admits(task.options, node) == Ok(true);
            is_admitted && fx.answers.allows(task.options, node) == Ok(true)
        };
        let root = self.roots.entry(key).or_default();
        let trusted = cx.owner.members().filter(|node| !root.shunned.contains(&node.id()));
        let members: Vec<_> = trusted.filter(is_allowed).collect();
        let nodes: Vec<_> = members.iter().map(|member| member.id()).collect();
        if always || nodes != root.tree.nodes {
            if !always {
                fx.mark(Mark::TreeChanged);
            }
            root.members.extend(members.into_iter().map(|it| (it.id(), it.clone())));
            root.tree.nodes = nodes;
            root.tree.version += 1;
            self.tell_tree(key, &self.roots[&key].tree, cx);
        }
    }

    #[inline]
    pub(super) fn review(&mut self, cx: &mut Cx) {
        if std::mem::replace(&mut self.view, cx.owner.view()) != cx.owner.view() {
            let roots: Vec<_> = self.roots.keys().copied().collect();
            roots.into_iter().for_each(|key| self.refresh(key, false, cx));
        }
    }

    /// A fork under the live attempt at a task of this node was lost with `thief`.
    pub fn on_thief_lost(
        &mut self,
        key: TaskKey,
        thief: NodeId,
        cx: &mut Cx,
    ) -> Result<(), Violation> {
        if let Some(fork) = self.forks.get(&key) {
            self.requests.push((fork.parent, Request::ThiefLost(thief)));
            return Ok(());
        }
        let root = self.roots.get(&key).ok_or("a lost thief of an attempt that has not forked")?;
        if let Some(task) = cx.owner.task(key).filter(|_| !root.tree.forgiven.contains(&thief)) {
            let node = root.members.get(&thief).ok_or("a lost thief that was none")?;
            cx.io.fx.record(|| Event::ThiefLost(task.id, node.clone()));
            cx.command(Command::Charge(key, node.clone()));
        }
        Ok(())
    }

    /// Follows the roots of trees, which are tasks of any kind.
    pub(super) fn observe(&mut self, event: &TaskEvent, cx: &mut Cx) {
        let key = event.task;
        match &event.what {
            Happened::Resolved(..) => {
                self.roots.remove(&key);
                self.listeners.remove(&key);
            }
            Happened::Split(parts) => {
                let Some(root) = self.roots.get(&key).cloned() else { return };
                self.roots.extend(parts.iter().map(|(part, _)| (*part, root.clone())));
            }
            Happened::Excused(thief) => {
                let Some((root, task)) = self.roots.get_mut(&key).zip(cx.owner.task(key)) else {
                    return;
                };
                cx.io.fx.mark(Mark::ThiefForgiven);
                cx.io.fx.record(|| Event::Forgiven(task.id, thief.clone()));
                root.tree.forgiven.push(thief.id());
                self.refresh(key, true, cx);
            }
            _ => {}
        }
    }

    pub(super) fn stolen(&self) -> u64 {
        self.stolen
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.by_parent.iter().all(|(_, key)| test(*key))
            && self.forks.keys().all(|key| test(*key))
            && self.roots.keys().all(|key| test(*key))
            && self.listeners.keys().all(|key| test(*key))
    }
}

/// Has a fork with a key scheduled among the tree's nodes.
fn confine(key: TaskKey, tree: &Tree) -> Command {
    Command::Retarget(key, Filter::ids(tree.nodes.iter().copied()))
}

impl Controller for ForkJoin {
    fn on_event(&mut self, TaskEvent { task: key, ties, what }: TaskEvent, cx: &mut Cx) {
        let parent = ties.parent.expect("a fork has a parent");
        match what {
            Happened::HandedBack { was_sent } => {
                let Some(task) = cx.owner.task(key) else { return };
                cx.io.fx.record(|| Event::CancelAsked(task.id));
                self.requests.extend((!was_sent).then_some((parent, Request::Rest)));
                self.requeue(key, Cause::Cancelled, cx);
            }
            Happened::Lost { node, cause } => self.on_lost(key, parent, node, cause, cx),
            Happened::Resolved(result, _) => {
                self.by_parent.remove(&(parent, key));
                let joined = match self.forks.remove(&key) {
                    Some(fork) => self.joined(fork, result, cx.io.fx),
                    None => Joined::Ended(result),
                };
                cx.io.fx.push(Output::Joined(key, joined));
            }
            _ => {}
        }
    }
}
