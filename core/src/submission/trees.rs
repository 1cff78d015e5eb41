//! Fork/join trees: promoted forks as their victim's tasks, and what the root's owner tells them.
//!
//! The root's owner alone says which nodes may steal, and which lost thieves are forgiven. Its word
//! goes down the chain of attempts and pleas go up it, so no node needs a link to the root's owner.
//! A fork that is not to run where it was sent *comes home*, to its parent's deque.

use super::task::{State, Task};
use super::{Io, Submissions};
use crate::effects::Effects;
use crate::policy::MappingPolicy;
use crate::wire::{Message, Ticket, Tree, Violation};
use crate::{Assignment, Bug, Cause, Event, FailedAttempt, Filter, ForkOf, Kind, Limit, LinkId};
use crate::{
    Mark, Member, NodeId, Options, Payload, Place, Promotion, RunId, Spread, Started, TaskKey,
};
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

/// A root's mapping policy cannot travel, so keys live where their hash puts them.
struct ByHash;

impl MappingPolicy for ByHash {}

/// What a task's owner keeps once an attempt at it has forked.
#[derive(Clone, Default)]
pub(super) struct Root {
    tree: Tree,
    /// Every node that has been in the tree, since any of them may be reported lost.
    members: BTreeMap<NodeId, Member>,
}

/// What has to go to the owner of an attempt that runs here.
pub(crate) enum Errand {
    WantTree,
    ThiefLost(NodeId),
    /// Not to its owner: one of its forks could not be placed.
    Rest,
}

pub(super) struct Trees {
    /// For each attempt here that has forked: what its owner has said, if it has yet.
    known: BTreeMap<RunId, Option<Arc<Tree>>>,
    /// The tasks whose live attempts want to hear, with those attempts' numbers.
    watched: BTreeMap<TaskKey, u32>,
    errands: Vec<(RunId, Errand)>,
    options: Options,
}

impl Default for Trees {
    fn default() -> Self {
        let (known, watched, errands) = Default::default();
        Self { known, watched, errands, options: Options::new(ByHash) }
    }
}

impl Trees {
    pub fn forget_run(&mut self, run: RunId) {
        self.known.remove(&run);
    }

    pub fn forget_task(&mut self, key: TaskKey) {
        self.watched.remove(&key);
    }

    fn of(&self, run: RunId) -> Option<&Arc<Tree>> {
        self.known.get(&run)?.as_ref()
    }
}

impl Submissions {
    pub fn pop_errand(&mut self) -> Option<(RunId, Errand)> {
        self.trees.errands.pop()
    }

    pub(super) fn has_errands(&self) -> bool {
        !self.trees.errands.is_empty()
    }

    pub fn want_tree(&mut self, run: RunId) {
        if let Entry::Vacant(unknown) = self.trees.known.entry(run) {
            unknown.insert(None);
            self.trees.errands.push((run, Errand::WantTree));
        }
    }

    /// Whether a node may have forks of an attempt that runs here, and has room for one.
    pub fn may_share(&self, run: RunId, thief: LinkId, fx: &Effects) -> bool {
        let is_in = |tree: &Arc<Tree>| {
            let listed = self.member_at(thief).is_some_and(|it| tree.nodes.contains(&it.id()));
            listed || fx.planted(Bug::ForkIgnoresFilter)
        };
        self.room_at(thief) > 0 && (thief == LinkId::LOCAL || self.trees.of(run).is_some_and(is_in))
    }

    /// `parent` is the attempt that forked, with its type, unless it is no longer wanted.
    pub fn promote(
        &mut self,
        (run, parent): (RunId, Option<(&Assignment, &'static Kind)>),
        (mut place, reruns): (Place, Vec<u32>),
        promotion: Promotion,
        io: &mut Io,
    ) -> Option<TaskKey> {
        let ((parent, own_kind), me) = (parent?, io.fx.me.clone());
        let resident = matches!(promotion, Promotion::Resident(_));
        let (kind, payload, target, keys) = match promotion {
            Promotion::Resident(payload) => (own_kind, payload, Some(me), Default::default()),
            Promotion::Stolen(kind, payload, thief) => {
                (kind, payload, Some(thief), Default::default())
            }
            Promotion::Keyed(kind, payload, keys) => (kind, payload, None, keys),
        };
        if io.fx.planted(Bug::ForkPlaceForgotten) && !resident {
            place = Place::default();
        }
        let options = Arc::new(Options { priority: parent.priority, ..self.trees.options.clone() });
        let (ids @ (key, id), root) = (self.next_ids(io.fx), parent.origin());
        io.fx.record(|| Event::Submitted {
            task: id,
            name: kind.name,
            version: kind.version,
            payload: payload.clone(),
            options: options.clone(),
            spread: if keys.is_empty() { Spread::One } else { Spread::Keys(keys.clone()) },
            parent: Some(parent.attempt),
            step: None,
            root: Some(root.task),
        });
        let is_abroad = target.as_ref().is_some_and(|it| *it != io.fx.me);
        self.stats.forks_stolen += u64::from(is_abroad);
        io.fx.mark(match target {
            None => Mark::ForkSentToKey,
            Some(_) if is_abroad => Mark::ForkStolen,
            Some(_) => Mark::ForkShared,
        });
        let mut task = Task::new(ids, kind, payload, options, io.fx.now, 0);
        let rare = task.rare_mut();
        (rare.target, rare.keys, rare.parent) = (target, keys, Some(run));
        rare.lineage = parent.extras.as_ref().map(|it| it.lineage.clone()).unwrap_or_default();
        (rare.identity, rare.reruns) = (parent.extras.as_ref().and_then(|it| it.identity), reruns);
        rare.fork = Some(ForkOf { root, place: place.promoted(), resident });
        let (size, is_keyed, settings) =
            (task.size(), task.rare().target.is_none(), &io.fx.settings);
        self.tasks.insert(task);
        self.children.insert((run, key));
        self.want_tree(run);
        if size > settings.max_payload {
            self.fail(key, Cause::TooLarge { size, limit: settings.max_payload }, io);
        } else if is_keyed && self.tasks.len() > settings.max_tasks {
            self.fail(key, Cause::LimitReached(Limit::Tasks(settings.max_tasks)), io);
        } else if is_keyed {
            self.place_by_key(key, run, io);
        } else {
            self.admit(key, io);
        }
        Some(key)
    }

    fn place_by_key(&mut self, key: TaskKey, parent: RunId, io: &mut Io) {
        let Some(tree) = self.trees.of(parent) else {
            return self.set_state(key, State::Asking(None));
        };
        let filter = Filter::ids(tree.nodes.iter().copied());
        Arc::make_mut(&mut self.tasks[key.index()].options).filter = filter;
        self.admit(key, io);
    }

    /// A stolen fork has lost its place, unstarted.
    pub(super) fn send_home(&mut self, key: TaskKey, io: &mut Io) {
        let task = &self.tasks[key.index()];
        io.fx.record(|| Event::CancelAsked(task.id));
        self.trees
            .errands
            .extend(task.rare().parent.filter(|_| task.number == 0).map(|run| (run, Errand::Rest)));
        self.come_home(key, Cause::Cancelled, io);
    }

    fn come_home(&mut self, key: TaskKey, cause: Cause, io: &mut Io) {
        let task = &mut self.tasks[key.index()];
        io.fx.mark(Mark::ForkCameHome);
        io.fx.record(|| Event::CameHome(task.id));
        task.rare_mut().comes_home = true;
        self.fail(key, cause, io);
    }

    /// A fork was lost with its thief, and may run again only if the root's policy says so.
    pub(super) fn plead(&mut self, key: TaskKey, thief: NodeId, io: &mut Io) {
        let run = self.tasks[key.index()].rare().parent.expect("a fork has a parent");
        self.set_state(key, State::Asking(Some(thief)));
        if self.trees.of(run).is_some_and(|it| it.forgiven.contains(&thief))
            || io.fx.planted(Bug::ThiefLossUnasked)
        {
            self.pardon(key, io);
        } else {
            self.trees.errands.push((run, Errand::ThiefLost(thief)));
        }
    }

    fn pardon(&mut self, key: TaskKey, io: &mut Io) {
        let lost = self.tasks[key.index()].rare().attempts.last().expect("it has pleaded");
        self.come_home(key, lost.cause.clone(), io);
    }

    /// The owner of an attempt that runs here has spoken.
    pub fn on_tree(&mut self, run: RunId, tree: Tree, io: &mut Io) {
        let Some(known) = self.trees.known.get_mut(&run) else { return };
        // A long one travels as bulk, and may be overtaken.
        if known.as_ref().is_some_and(|known| known.version >= tree.version) {
            return;
        }
        let tree = known.insert(Arc::new(tree)).clone();
        self.stirred = true;
        for key in self.children_of(run) {
            let Some(task) = self.live(key).filter(|task| task.rare().fork.is_some()) else {
                continue;
            };
            match task.state {
                State::Flying(..) => self.tell_tree(key, &tree, io),
                State::Asking(Some(thief)) if tree.forgiven.contains(&thief) => {
                    self.pardon(key, io)
                }
                State::Asking(Some(_)) => {}
                _ if task.rare().target.is_none() => self.place_by_key(key, run, io),
                _ => {}
            }
        }
    }

    fn tell_tree(&self, key: TaskKey, tree: &Tree, io: &mut Io) {
        let task = &self.tasks[key.index()];
        if let State::Flying(link, ticket, _) = task.state
            && self.trees.watched.get(&key) == Some(&task.number)
        {
            io.links.send(link, Message::Tree(ticket, task.id.attempt(task.number)), tree.encode());
        }
    }

    pub fn on_want_tree(
        &mut self,
        link: LinkId,
        ticket: Ticket,
        io: &mut Io,
    ) -> Result<(), Violation> {
        let Some(key) = self.on_started(link, ticket, io)? else { return Ok(()) };
        let task = &mut self.tasks[key.index()];
        self.trees.watched.insert(key, task.number);
        match (task.rare().fork, task.rare().parent) {
            (Some(_), Some(run)) => {
                self.trees.of(run).into_iter().for_each(|tree| self.tell_tree(key, tree, io))
            }
            _ => self.resolve_tree(key, true, io),
        }
        Ok(())
    }

    /// Works out a root's nodes, as its owner sees them, and tells its attempt if they have changed.
    fn resolve_tree(&mut self, key: TaskKey, always: bool, io: &mut Io) {
        let task = &mut self.tasks[key.index()];
        let allowed = |node: &&Member| {
            let admitted = node.slots() > 0 && io.fx.admits(&task.options, node) == Ok(true);
            admitted && io.fx.answers.allows(&task.options, node) == Ok(true)
        };
        let members: Vec<_> = self.workers.iter().map(|it| &it.member).filter(allowed).collect();
        let root = task.rare_mut().root.get_or_insert_default();
        let nodes: Vec<_> = members.iter().map(|member| member.id()).collect();
        if always || nodes != root.tree.nodes {
            if !always {
                io.fx.mark(Mark::TreeChanged);
            }
            root.members.extend(members.into_iter().map(|it| (it.id(), it.clone())));
            (root.tree.nodes, root.tree.version) = (nodes, root.tree.version + 1);
            let tree = root.tree.clone();
            self.tell_tree(key, &tree, io);
        }
    }

    pub(super) fn refresh_trees(&mut self, io: &mut Io) {
        let roots =
            self.trees.watched.keys().filter(|key| self.tasks[key.index()].rare().fork.is_none());
        roots
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|key| self.resolve_tree(key, false, io));
    }

    pub fn on_thief_lost(
        &mut self,
        (link, ticket): (LinkId, Ticket),
        thief: NodeId,
        io: &mut Io,
    ) -> Result<(), Violation> {
        let Some(key) = self.on_started(link, ticket, io)? else { return Ok(()) };
        let task = &mut self.tasks[key.index()];
        if let (Some(_), Some(run)) = (task.rare().fork, task.rare().parent) {
            self.trees.errands.push((run, Errand::ThiefLost(thief)));
            return Ok(());
        }
        let root =
            task.rare().root.as_ref().ok_or("a lost thief of an attempt that has not forked")?;
        if root.tree.forgiven.contains(&thief) {
            return Ok(());
        }
        let node = root.members.get(&thief).ok_or("a lost thief that was none")?.clone();
        let (id, cause) = (task.id, Cause::NodeLost(node.clone()));
        io.fx.record(|| Event::ThiefLost(id, node.clone()));
        task.note_failure(FailedAttempt {
            number: task.number,
            node: node.clone(),
            cause: cause.clone(),
            started: Started::Yes,
        });
        match self.judge(key, &Payload::EMPTY, io) {
            Ok(verdict) if verdict.is_retry() => {
                io.fx.mark(Mark::ThiefForgiven);
                io.fx.record(|| Event::Forgiven(id, node));
                self.count_retry(key);
                self.tasks[key.index()]
                    .rare_mut()
                    .root
                    .get_or_insert_default()
                    .tree
                    .forgiven
                    .push(thief);
                self.resolve_tree(key, true, io);
            }
            given_up => {
                io.fx.record(|| Event::GaveUp(id));
                self.fail(key, given_up.err().unwrap_or(cause), io);
            }
        }
        Ok(())
    }
}
