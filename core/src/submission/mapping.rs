//! Where a task waits: for any of its candidates, for one of them, or for there to be any.

use super::backlog::LineKey;
use super::route::{Candidates, Route, RouteKey};
use super::task::{State, Task};
use super::workers::Service;
use super::{Io, Submissions};
use crate::effects::Effects;
use crate::policy::homes;
use crate::rng::stable_hash;
use crate::{Cause, Keys, Mark, Member, TaskKey};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Those of a task's keys that one node has, or that none has.
struct Group {
    home: Option<Member>,
    keys: Keys,
    places: Option<Arc<[u32]>>,
}

impl Submissions {
    /// The line of a task's route, which knows its candidates.
    pub(super) fn route_line(&mut self, key: TaskKey, fx: &mut Effects) -> Result<usize, Cause> {
        let task = &self.tasks[key.index()];
        let line_key = LineKey::Route(RouteKey::of(task));
        if let Some(line) = self.backlog.find(&line_key) {
            self.ask_again(line, fx)?;
            return Ok(line);
        }
        let route = Route::of(task);
        let candidates = route.candidates(&self.workers, fx)?;
        Ok(self.backlog.add(line_key, Some(route), candidates))
    }

    /// A predicate may change its mind while the view stays the same.
    pub(super) fn ask_again(&mut self, line: usize, fx: &mut Effects) -> Result<(), Cause> {
        let entry = self.backlog.line(line);
        if let Some(route) = entry.route.as_ref().filter(|route| route.is_volatile()) {
            let candidates = route.candidates(&self.workers, fx)?;
            if candidates != *entry.candidates {
                self.backlog.set_candidates(line, candidates);
                self.dirty = true;
            }
        }
        Ok(())
    }

    /// Finds a place to wait for a task that has no live attempt.
    pub(super) fn admit(&mut self, key: TaskKey, io: &mut Io) {
        self.set_state(key, State::Moving);
        self.tasks[key.index()].selected = false;
        if let Err(cause) = self.try_admit(key, io) {
            self.fail(key, cause, io);
        }
    }

    fn try_admit(&mut self, key: TaskKey, io: &mut Io) -> Result<(), Cause> {
        let task = &mut self.tasks[key.index()];
        // A broadcast's part stays with its node even when that drains. A fork goes there or home.
        let is_fork = task.rare().fork.is_some();
        let pinned = (task.rare().broadcast || is_fork) && task.rare().target.is_some();
        if task.rare().wide != pinned {
            task.rare_mut().wide = pinned;
        }
        let line = self.route_line(key, io.fx)?;
        let candidates = &self.backlog.line(line).candidates;
        let task = &mut self.tasks[key.index()];
        if let Some(target) = task.rare().target.clone() {
            if is_fork && (task.number > 0 || !candidates.members.contains(&target)) {
                self.send_home(key, io);
                return Ok(());
            } else if candidates.members.contains(&target) {
                self.bind(key, &target, io.fx);
                return Ok(());
            } else if !pinned {
                task.rare_mut().target = None;
            } else if self.workers.link_of(&target).is_none() {
                return Err(Cause::NodeLost(target));
            }
        }
        if pinned || candidates.members.is_empty() {
            self.strand(key, io)
        } else if task.rare().broadcast {
            self.fan_out(key, &candidates.members.clone(), io.fx);
            Ok(())
        } else if !task.rare().keys.is_empty() {
            self.map_keys(key, line, io)
        } else {
            self.settle_in(key, line, io.fx);
            Ok(())
        }
    }

    fn settle_in(&mut self, key: TaskKey, line: usize, fx: &mut Effects) {
        let task = &mut self.tasks[key.index()];
        task.view = self.view;
        if let Some(patience) = task.rare().patience {
            fx.mark(Mark::StrandedTaskPlaced);
            task.rare_mut().patience = None;
            task.rare_mut().reprieve = (patience <= fx.now).then_some((self.view, task.number));
        }
        self.set_state(key, State::Waiting(line));
    }

    /// Has a task wait for one of its candidates.
    pub(super) fn bind(&mut self, key: TaskKey, node: &Member, fx: &mut Effects) {
        let link = self.workers.link_of(node).expect("a candidate is in view");
        let task = &self.tasks[key.index()];
        let line_key = LineKey::Node(link, task.need(), task.is_stealable());
        let line = self.backlog.find(&line_key).unwrap_or_else(|| {
            let worker = self.workers.get(link).expect("a candidate is in view");
            self.backlog.add(line_key, None, Candidates::of(&[worker]))
        });
        self.settle_in(key, line, fx);
    }

    /// Moves a task that may no longer be stolen to its node's other line.
    pub(super) fn rebind(&mut self, key: TaskKey, fx: &mut Effects) {
        let Task { state: State::Waiting(line), view, .. } = self.tasks[key.index()] else {
            return;
        };
        self.bind(key, &self.backlog.line(line).candidates.members[0].clone(), fx);
        self.tasks[key.index()].view = view;
    }

    fn strand(&mut self, key: TaskKey, io: &mut Io) -> Result<(), Cause> {
        let task = &mut self.tasks[key.index()];
        let pinned = task.rare().standing.and_then(|it| it.pinned).filter(|_| task.number > 0);
        let limit = io.fx.now + pinned.unwrap_or(io.fx.settings.placement_timeout);
        let patience = *task.rare_mut().patience.get_or_insert(limit);
        if patience <= io.fx.now || task.rare().reprieve == Some((self.view, task.number)) {
            return Err(Route::of(task).explain(&self.workers, io.fx));
        }
        self.set_state(key, State::Stranded(patience));
        Ok(())
    }

    fn fan_out(&mut self, key: TaskKey, nodes: &[Member], fx: &mut Effects) {
        let parts: Vec<_> = nodes[1..].iter().map(|_| self.split(key, fx)).collect();
        let (whole, mut earlier) = (self.tasks[key.index()].identity(), BTreeSet::new());
        for (part, node) in [key].into_iter().chain(parts).zip(nodes) {
            // A restart keeps a node's name, but two live nodes may have one too.
            let is_twin = !earlier.insert(node.name());
            let share = if is_twin { node.id().0 } else { stable_hash(node.name().as_bytes()) };
            self.tasks[part.index()].become_part(whole, share, fx);
            let rare = self.tasks[part.index()].rare_mut();
            (rare.target, rare.wide) = (Some(node.clone()), true);
            self.bind(part, node, fx);
        }
    }

    fn group_keys(&self, key: TaskKey, line: usize) -> Result<Vec<Group>, Cause> {
        let (task, candidates) = (&self.tasks[key.index()], &self.backlog.line(line).candidates);
        let keys: Vec<_> = task.rare().keys.with_shapes().collect();
        let view = Some(task.as_view());
        let homes = homes(&task.options, view, &task.rare().keys, &candidates.members)?;
        let node = |home: Option<usize>| home.map(|place| candidates.members[place].clone());
        let places = task.rare().places.clone();
        if homes.iter().all(|home| *home == homes[0]) {
            return Ok(vec![Group {
                home: node(homes[0]),
                keys: task.rare().keys.clone(),
                places,
            }]);
        }
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        (0..).zip(homes).for_each(|(nth, home)| groups.entry(home).or_default().push(nth));
        let place = |nth: &u32| places.as_ref().map_or(*nth, |places| places[*nth as usize]);
        let group = |(home, chosen): (_, Vec<u32>)| Group {
            home: node(home),
            keys: Keys::of(chosen.iter().map(|nth| keys[*nth as usize])),
            places: Some(chosen.iter().map(place).collect()),
        };
        Ok(groups.into_iter().map(group).collect())
    }

    fn map_keys(&mut self, key: TaskKey, line: usize, io: &mut Io) -> Result<(), Cause> {
        let groups = self.group_keys(key, line)?;
        let (whole, is_split) = (self.tasks[key.index()].identity(), groups.len() > 1);
        let mut parts = vec![key];
        if is_split {
            // A checkpoint speaks of all the keys together.
            let task = &mut self.tasks[key.index()];
            self.stats.checkpoint_bytes -= task.checkpoint_size();
            task.rare_mut().checkpoint = None;
            if task.number > 0 {
                io.fx.mark(Mark::KeysScattered);
            }
            parts.extend((1..groups.len()).map(|_| self.split(key, io.fx)));
        }
        for (part, Group { home, keys, places }) in parts.into_iter().zip(groups) {
            if is_split {
                self.tasks[part.index()].become_part(whole, keys.digest(), io.fx);
            }
            let rare = self.tasks[part.index()].rare_mut();
            (rare.keys, rare.places) = (keys, places);
            match home {
                Some(home) => self.bind(part, &home, io.fx),
                None => self.rehome(part, io).unwrap_or_else(|cause| self.fail(part, cause, io)),
            }
        }
        Ok(())
    }

    /// Tries keys that have no node among the nodes that are otherwise spared.
    fn rehome(&mut self, key: TaskKey, io: &mut Io) -> Result<(), Cause> {
        if std::mem::replace(&mut self.tasks[key.index()].rare_mut().wide, true) {
            return self.strand(key, io);
        }
        let line = self.route_line(key, io.fx)?;
        if self.backlog.line(line).candidates.members.is_empty() {
            return self.strand(key, io);
        }
        self.map_keys(key, line, io)
    }

    /// Brings the lines up to date. Of the tasks that wait, only those that have lost their place
    /// are touched now; one that waits for a node is mapped again when its turn comes.
    pub(super) fn view_changed(&mut self, io: &mut Io) {
        self.view = self.view.wrapping_add(1);
        self.dirty = true;
        let quorate = self.workers.len() >= io.fx.settings.min_members;
        let mut displaced: Vec<_> = self.stranded.iter().map(|rank| rank.task).collect();
        self.backlog.drop_empty_lines();
        for line in self.backlog.lines() {
            let entry = self.backlog.line(line);
            let stands = match (&entry.route, entry.key) {
                (Some(route), _) => match route.candidates(&self.workers, io.fx) {
                    Ok(candidates) if !candidates.members.is_empty() => {
                        self.backlog.set_candidates(line, candidates);
                        true
                    }
                    Ok(_) | Err(_) => false,
                },
                (None, LineKey::Node(link, ..)) => {
                    quorate && self.workers.get(link).is_some_and(|it| it.service == Service::Open)
                }
                (None, LineKey::Route(_)) => unreachable!("the line of a route has one"),
            };
            if !stands {
                displaced.extend(self.backlog.tasks_of(line));
            }
        }
        displaced.iter().for_each(|key| self.set_state(*key, State::Moving));
        self.backlog.drop_empty_lines();
        displaced.into_iter().for_each(|key| self.admit(key, io));
        self.refresh_trees(io);
    }
}
