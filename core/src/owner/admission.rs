//! Where a task waits: for any of its candidates, for one of them, or for there to be any.

use super::Owner;
use super::attempts::Service;
use super::backlog::ClassKey;
use super::route::{Candidates, Route, RouteKey};
use super::task::{State, Task};
use super::workers::Workers;
use super::{Happened, Inputs, Share, Target};
use crate::effects::Effects;
use crate::event::Mark;
use crate::ids::TaskKey;
use crate::keys::Keys;
use crate::link::Io;
use crate::member::Member;
use crate::outcome::Cause;
use crate::policy::homes;
use crate::rng::stable_hash;
use std::collections::{BTreeMap, BTreeSet};

/// Those of a task's keys that one node has, or that none has.
struct Group {
    home: Option<Member>,
    keys: Keys,
    /// Where they are among the task's.
    places: Vec<u32>,
}

/// `homes` has, for each key, the place of its node among the `candidates`.
fn group_keys(keys: &Keys, homes: Vec<Option<usize>>, candidates: &[Member]) -> Vec<Group> {
    let keys: Vec<_> = keys.with_shapes().collect();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    (0..).zip(homes).for_each(|(place, home)| groups.entry(home).or_default().push(place));
    let group = |(home, places): (Option<usize>, Vec<u32>)| Group {
        home: home.map(|place| candidates[place].clone()),
        keys: Keys::of(places.iter().map(|place| keys[*place as usize])),
        places,
    };
    groups.into_iter().map(group).collect()
}

/// Where a task is to wait.
enum Destination {
    Node(Member),
    AnyCandidate,
    HomesOfKeys,
    EveryCandidate,
    BackToController,
    /// For a node to become eligible.
    NoneYet,
    /// The one node that it may run on is gone.
    Lost(Member),
}

#[inline]
fn destination(task: &Task, candidates: &[Member], workers: &Workers) -> Destination {
    let named = task.history().named_node.as_ref();
    match &task.spec().target {
        Target::Offered(node) if task.number == 0 && candidates.contains(node) => {
            Destination::Node(node.clone())
        }
        Target::Offered(_) | Target::Nowhere => Destination::BackToController,
        Target::Pinned(node) if candidates.contains(node) => Destination::Node(node.clone()),
        Target::Pinned(node) if workers.link_of(node).is_none() => Destination::Lost(node.clone()),
        Target::Pinned(_) => Destination::NoneYet,
        _ if let Some(node) = named => Destination::Node(node.clone()),
        _ if candidates.is_empty() => Destination::NoneYet,
        Target::Every => Destination::EveryCandidate,
        Target::Keys(_) => Destination::HomesOfKeys,
        Target::Any
            if let Inputs::Ready(Some(near)) = task.spec().inputs
                && let Some(node) = candidates.iter().find(|node| node.id() == near) =>
        {
            Destination::Node(node.clone())
        }
        Target::Any | Target::Sticky(_) => Destination::AnyCandidate,
    }
}

impl Owner {
    /// The class of a task's route, which knows its candidates.
    pub(super) fn route_class(&mut self, key: TaskKey, fx: &mut Effects) -> Result<usize, Cause> {
        self.class_of(key, RouteKey::of(&self.tasks[key]), fx)
    }

    #[inline]
    pub(super) fn class_of(
        &mut self,
        key: TaskKey,
        route: RouteKey,
        fx: &mut Effects,
    ) -> Result<usize, Cause> {
        let class_key = ClassKey::Route(route);
        if let Some(class) = self.backlog.find(&class_key) {
            self.ask_again(class, fx)?;
            return Ok(class);
        }
        let route = Route::new(&self.tasks[key], route);
        let candidates = route.candidates(&self.workers, &self.probation, fx)?;
        Ok(self.backlog.add(class_key, Some(route), candidates))
    }

    /// A predicate may change its mind while the view stays the same.
    pub(super) fn ask_again(&mut self, class: usize, fx: &mut Effects) -> Result<(), Cause> {
        let entry = self.backlog.class(class);
        if let Some(route) = entry.route.as_ref().filter(|route| route.is_volatile()) {
            let candidates = route.candidates(&self.workers, &self.probation, fx)?;
            if candidates != *entry.candidates {
                self.backlog.set_candidates(class, candidates);
                self.dirty = true;
            }
        }
        Ok(())
    }

    /// Finds a place to wait for a task that has no live attempt, unless it has a rival for that.
    pub(super) fn admit(&mut self, key: TaskKey, io: &mut Io) {
        if self.fall_back(key) {
            return;
        }
        self.set_state(key, State::Moving);
        if self.is_congested && !self.tasks[key].is_awaited {
            self.drop_pass(key);
        }
        self.tasks[key].selected = false;
        if let Err(cause) = self.try_admit(key, io) {
            self.fail(key, cause, io);
        }
    }

    fn try_admit(&mut self, key: TaskKey, io: &mut Io) -> Result<(), Cause> {
        if self.is_set_aside(key, io.fx)? {
            return Ok(());
        }
        let task = &mut self.tasks[key];
        task.with_fallback = matches!(task.spec().target, Target::Pinned(_) | Target::Offered(_));
        let class = self.route_class(key, io.fx)?;
        let (task, candidates) =
            (&mut self.tasks[key], &self.backlog.class(class).candidates.members);
        if task.history().named_node.as_ref().is_some_and(|node| !candidates.contains(node)) {
            task.history_mut().named_node = None;
            return self.try_admit(key, io);
        }
        match destination(task, candidates, &self.workers) {
            Destination::Node(node) => self.bind(key, &node, io.fx),
            Destination::AnyCandidate => self.settle_in(key, class, io.fx),
            Destination::HomesOfKeys => return self.map_keys(key, class, io),
            Destination::EveryCandidate => self.fan_out(key, candidates.clone(), io.fx),
            Destination::BackToController => {
                let was_sent = task.number > 0;
                self.hold(key, Happened::HandedBack { was_sent });
            }
            Destination::NoneYet => return self.wait_for_a_node(key, io),
            Destination::Lost(node) => return Err(Cause::NodeLost(node)),
        }
        Ok(())
    }

    fn settle_in(&mut self, key: TaskKey, class: usize, fx: &mut Effects) {
        let task = &mut self.tasks[key];
        task.view = self.view;
        if let Some(deadline) = task.history().placement_deadline {
            fx.mark(Mark::StrandedTaskPlaced);
            task.history_mut().placement_deadline = None;
            task.history_mut().extension = (deadline <= fx.now).then_some((self.view, task.number));
        }
        self.set_state(key, State::Waiting(class));
    }

    /// Has a task wait for one of its candidates.
    pub(super) fn bind(&mut self, key: TaskKey, node: &Member, fx: &mut Effects) {
        let link = self.workers.link_of(node).expect("a candidate is in view");
        let task = &self.tasks[key];
        let class_key = ClassKey::Node(link, task.claim(), task.mobility());
        let class = self.backlog.find(&class_key).unwrap_or_else(|| {
            let worker = self.workers.get(link).expect("a candidate is in view");
            self.backlog.add(class_key, None, Candidates::of(&[worker]))
        });
        self.settle_in(key, class, fx);
    }

    /// Moves a task that waits for one node to the class that it now belongs in.
    pub(super) fn rebind(&mut self, key: TaskKey, fx: &mut Effects) {
        let Task { state: State::Waiting(class), view, .. } = self.tasks[key] else {
            return;
        };
        self.bind(key, &self.backlog.class(class).candidates.members[0].clone(), fx);
        self.tasks[key].view = view;
    }

    fn wait_for_a_node(&mut self, key: TaskKey, io: &mut Io) -> Result<(), Cause> {
        self.drop_pass(key);
        let task = &mut self.tasks[key];
        let wait = match task.spec().target {
            Target::Sticky(wait) if task.number > 0 => wait,
            _ => task.placement_timeout(io.fx),
        };
        let limit = io.fx.now + wait;
        let deadline = *task.history_mut().placement_deadline.get_or_insert(limit);
        if deadline <= io.fx.now || task.history().extension == Some((self.view, task.number)) {
            return Err(Route::of(task).explain(&self.workers, io.fx));
        }
        self.set_state(key, State::Unschedulable(deadline));
        Ok(())
    }

    /// Splits a task into one part for each share, of which it is the first itself.
    fn split(&mut self, key: TaskKey, shares: Vec<Share>, fx: &mut Effects) -> Vec<TaskKey> {
        self.drop_pass(key);
        let copies = (1..shares.len()).map(|_| self.copy(key, fx));
        let parts: Vec<_> = [key].into_iter().chain(copies).collect();
        self.emit(key, Happened::Split(parts.iter().copied().zip(shares).collect()));
        parts
    }

    fn fan_out(&mut self, key: TaskKey, nodes: Vec<Member>, fx: &mut Effects) {
        let parts = self.split(key, nodes.iter().cloned().map(Share::Node).collect(), fx);
        let (whole, mut earlier) = (self.tasks[key].identity(), BTreeSet::new());
        for (part, node) in parts.into_iter().zip(&nodes) {
            // A restart keeps a node's name, but two live nodes may have one too.
            let is_twin = !earlier.insert(node.name());
            let share = if is_twin { node.id().0 } else { stable_hash(node.name().as_bytes()) };
            let task = &mut self.tasks[part];
            task.become_part(whole, share, fx);
            task.spec_mut().target = Target::Pinned(node.clone());
            task.with_fallback = true;
            self.bind(part, node, fx);
        }
    }

    fn map_keys(&mut self, key: TaskKey, class: usize, io: &mut Io) -> Result<(), Cause> {
        let (task, candidates) = (&self.tasks[key], &self.backlog.class(class).candidates.members);
        let homes = homes(&task.options, Some(task.as_view()), task.keys(), candidates)?;
        if homes.iter().any(|home| Some(home) != homes.first()) {
            self.split_by_keys(key, group_keys(task.keys(), homes, candidates), io);
        } else {
            let home = homes.first().copied().flatten().map(|place| candidates[place].clone());
            self.send_to_home(key, home, io);
        }
        Ok(())
    }

    fn split_by_keys(&mut self, key: TaskKey, mut groups: Vec<Group>, io: &mut Io) {
        let task = &mut self.tasks[key];
        let whole = task.identity();
        // A checkpoint speaks of all the keys together.
        if task.history().checkpoint.is_some() {
            self.stats.checkpoint_bytes -= task.checkpoint_size();
            task.history_mut().checkpoint = None;
        }
        if task.number > 0 {
            io.fx.mark(Mark::KeysScattered);
        }
        let shares =
            groups.iter_mut().map(|it| Share::Keys(std::mem::take(&mut it.places))).collect();
        for (part, Group { home, keys, .. }) in
            self.split(key, shares, io.fx).into_iter().zip(groups)
        {
            self.tasks[part].become_part(whole, keys.digest(), io.fx);
            self.tasks[part].spec_mut().target = Target::Keys(keys);
            self.send_to_home(part, home, io);
        }
    }

    fn send_to_home(&mut self, key: TaskKey, home: Option<Member>, io: &mut Io) {
        match home {
            Some(home) => self.bind(key, &home, io.fx),
            None => self.rehome(key, io).unwrap_or_else(|cause| self.fail(key, cause, io)),
        }
    }

    /// Tries keys that have no node among the nodes that are otherwise spared.
    fn rehome(&mut self, key: TaskKey, io: &mut Io) -> Result<(), Cause> {
        if std::mem::replace(&mut self.tasks[key].with_fallback, true) {
            return self.wait_for_a_node(key, io);
        }
        let class = self.route_class(key, io.fx)?;
        if self.backlog.class(class).candidates.members.is_empty() {
            return self.wait_for_a_node(key, io);
        }
        self.map_keys(key, class, io)
    }

    /// A worker has begun or ceased to rest. That takes no route's last candidate.
    pub(super) fn refresh_routes(&mut self, fx: &mut Effects) {
        for class in self.backlog.classes() {
            let entry = self.backlog.class(class);
            if let Some(route) = entry.route.as_ref().filter(|route| route.heeds_probation())
                && let Ok(candidates) = route.candidates(&self.workers, &self.probation, fx)
                && candidates != *entry.candidates
            {
                self.backlog.set_candidates(class, candidates);
            }
        }
    }

    /// Brings the classes up to date. Of the tasks that wait, only those that have lost their place
    /// are touched now; one that waits for a node is mapped again when its turn comes.
    pub(super) fn view_changed(&mut self, io: &mut Io) {
        self.unbatch_waiting();
        self.view = self.view.wrapping_add(1);
        self.dirty = true;
        self.nudge_all_deferred();
        let quorate = self.workers.len() >= io.fx.settings.min_members;
        let mut displaced: Vec<_> = self.tasks.unschedulable().collect();
        self.backlog.drop_empty_classes();
        for class in self.backlog.classes() {
            let entry = self.backlog.class(class);
            let stands = match (&entry.route, entry.key) {
                (Some(route), _) => match route.candidates(&self.workers, &self.probation, io.fx) {
                    Ok(candidates) if !candidates.members.is_empty() => {
                        self.backlog.set_candidates(class, candidates);
                        true
                    }
                    Ok(_) | Err(_) => false,
                },
                (None, ClassKey::Node(link, ..)) => {
                    quorate && self.workers.get(link).is_some_and(|it| it.service == Service::Open)
                }
                (None, ClassKey::Route(_)) => unreachable!("the class of a route has one"),
            };
            if !stands {
                displaced.extend(self.backlog.tasks_of(class));
            }
        }
        displaced.iter().for_each(|key| self.set_state(*key, State::Moving));
        self.backlog.drop_empty_classes();
        displaced.into_iter().for_each(|key| self.admit(key, io));
    }
}
