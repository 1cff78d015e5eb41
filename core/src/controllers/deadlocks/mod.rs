//! Children that wait for what their ancestors, or others like those, will never give back.
//!
//! A child ends with its parent, so all that an attempt holds stays taken for as long as a descendant
//! waits. Each heartbeat, a node tells the others of such waits. Every node then works out which of
//! them could end even so. Of each cycle among the rest, one child fails. If it does not, its owner may have
//! no link to another in the cycle, so the nodes that see it pass on what they have heard.
//!
//! A task that has not started gives up its permits to a waiting child that is nested more deeply.

mod tangle;
#[cfg(test)]
mod tests;

use super::Cx;
use super::limits::Limits;
use crate::bug::Bug;
use crate::census::census;
use crate::event::Mark;
use crate::ids::{LinkId, NodeId, TaskKey};
use crate::member::Member;
use crate::outcome::Cause;
use crate::owner::Command;
use crate::payload::Payload;
use crate::rng::stable_hash;
use crate::terms::{Holding, PoolId};
use crate::time::Time;
use crate::wire::{self, Message, Violation};
use std::collections::{BTreeMap, BTreeSet};
use tangle::{Host, Tangle, Wait};

/// A node tells of this many bytes of waits at most. A deadlock among further ones is found once
/// these have ended.
const MAX_TOLD: usize = 256 << 10;
/// A task fails when this many looks in a row have picked it, since one may go by old news.
const LOOKS: u8 = 3;

/// A wait of this node's, with its task and the node that it waits for.
type OwnWait = (Wait, TaskKey, Option<NodeId>);

/// The children with the same demands, of one attempt that holds something or else of one depth.
type Brood = (u64, u64);

#[derive(Default)]
pub(crate) struct Deadlocks {
    broods: BTreeMap<Brood, BTreeSet<TaskKey>>,
    brood_of: BTreeMap<TaskKey, Brood>,
    /// What this node has last told, and in which view.
    told: (Vec<u8>, u32),
    heard: BTreeMap<LinkId, Vec<Wait>>,
    /// How often each has been picked.
    picked: BTreeMap<TaskKey, u8>,
    /// The other tasks that had a permit which a child wanted.
    in_the_way: BTreeSet<TaskKey>,
    /// In how many looks in a row there has been a deadlock.
    stuck_looks: u8,
    next_look: Option<Time>,
}

census!(Deadlocks {
    empty: broods brood_of;
    lasting: told heard picked in_the_way stuck_looks next_look;
});

impl Deadlocks {
    /// The owner has taken a task, which may have demands and ancestors that hold something.
    pub(super) fn adopt(&mut self, key: TaskKey, cx: &Cx) {
        let Some(task) = cx.owner.task(key) else { return };
        let (Some(terms), briefing) = (&task.options.terms, &task.spec.briefing) else { return };
        let kin = match (briefing.inherited.first(), briefing.nesting()) {
            (Some(nearest), _) => nearest.holder,
            // Its ancestors hold nothing, but they take up room that a task with its permit may wait for.
            (None, nesting @ 1..) if !terms.caps().is_empty() => nesting.into(),
            (None, _) => return,
        };
        if !(terms.needs().is_empty() && terms.caps().is_empty()) {
            let demands = stable_hash(&wire::encoded(&(terms.needs(), terms.caps())));
            self.brood_of.insert(key, (kin, demands));
            self.broods.entry((kin, demands)).or_default().insert(key);
            self.next_look.get_or_insert(cx.io.fx.now + cx.io.fx.settings.heartbeat());
        }
    }

    #[inline]
    pub(super) fn on_resolved(&mut self, key: TaskKey) {
        let Some(brood) = self.brood_of.remove(&key) else { return };
        // If it has run, so may its siblings, whatever other nodes have last said.
        self.picked.retain(|other, _| self.brood_of.get(other) != Some(&brood));
        if self.broods.get_mut(&brood).is_some_and(|tasks| tasks.remove(&key) && tasks.is_empty()) {
            self.broods.remove(&brood);
        }
    }

    pub fn on_waits(&mut self, link: LinkId, waits: &[u8], cx: &Cx) -> Result<(), Violation> {
        if waits.len() > MAX_TOLD {
            return Err("too many waits");
        }
        self.heard.insert(link, wire::take_all(waits)?);
        self.heard.retain(|_, waits| !waits.is_empty());
        self.next_look.get_or_insert(cx.io.fx.now + cx.io.fx.settings.heartbeat());
        Ok(())
    }

    pub fn down(&mut self, link: LinkId) {
        self.heard.remove(&link);
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.next_look.unwrap_or(Time::NEVER)
    }

    #[inline]
    pub(super) fn review(&mut self, limits: &mut Limits, cx: &mut Cx) {
        if self.next_look.take_if(|at| *at <= cx.io.fx.now).is_some() {
            self.look(limits, cx);
        }
    }

    /// The youngest of a brood speaks for all. Its elders matter only if they have permits.
    fn own_waits(&self, limits: &Limits, cx: &mut Cx) -> Vec<OwnWait> {
        let mut held = BTreeMap::new();
        let youngest = self.broods.values().filter_map(|tasks| tasks.last().copied());
        youngest.for_each(|key| _ = held.insert(key, 0));
        if held.is_empty() {
            return Vec::new();
        }
        let is_child = |key: &TaskKey| self.brood_of.contains_key(key);
        held.extend(limits.progress().filter(|(key, permits)| *permits > 0 && is_child(key)));
        let members: BTreeMap<_, _> = cx.owner.members().map(|it| (it.id(), it)).collect();
        let describe = |(key, permits): (TaskKey, usize)| {
            let (task, prospects) = (cx.owner.task(key)?, cx.owner.prospects(key, cx.io.fx)?);
            let (terms, inherited) = (task.options.terms(), &task.spec.briefing.inherited);
            let (own, wanted) = terms.caps().split_at(permits);
            let own = own.iter().map(|it| Holding::new(task.id.attempt(0), it.pool, 1));
            let nodes = prospects.nodes.iter().filter(|_| !terms.needs().is_empty());
            let nodes = nodes.filter_map(|id| Some(Host::new(members.get(id)?, terms.needs())));
            let wait = Wait {
                task: task.id,
                nesting: task.spec.briefing.nesting(),
                holdings: own.chain(inherited.iter().copied()).collect(),
                limits: wanted.iter().map(|it| (it.pool, it.size)).collect(),
                needs: terms.needs().clone(),
                nodes: nodes.collect(),
            };
            (!wait.limits.is_empty() || !wait.nodes.is_empty()).then_some((wait, key, prospects.at))
        };
        held.into_iter().filter_map(describe).collect()
    }

    /// The waits of other nodes: first-hand ones, and those of nodes that this one does not hear.
    fn heard(&self, cx: &Cx) -> [Vec<&Wait>; 2] {
        // What a silent node has said may have ceased to hold.
        let is_heard = |link: LinkId| link == LinkId::LOCAL || cx.io.links.is_healthy(link);
        let peers = cx.owner.links().filter(|(link, _)| is_heard(*link));
        let links: BTreeMap<_, _> = peers.map(|(link, node)| (node.id(), link)).collect();
        let (mut first_hand, mut second_hand) = (Vec::new(), Vec::new());
        for (link, waits) in self.heard.iter().filter(|(link, _)| is_heard(**link)) {
            for wait in waits {
                match links.get(&wait.task.owner) {
                    Some(owner) => first_hand.extend((owner == link).then_some(wait)),
                    None => second_hand.push(wait),
                }
            }
        }
        [first_hand, second_hand]
    }

    fn look(&mut self, limits: &mut Limits, cx: &mut Cx) {
        let (mut own, mut told) = (self.own_waits(limits, cx), Vec::new());
        let mut tell = |wait: &Wait| {
            let bytes = wire::encoded(wait);
            (told.len() + bytes.len() <= MAX_TOLD).then(|| told.extend(bytes)).is_some()
        };
        own.retain(|(wait, ..)| tell(wait));
        if self.stuck_looks > LOOKS + 1 {
            let [first_hand, _] = self.heard(cx);
            first_hand.into_iter().for_each(|wait| _ = tell(wait));
        }
        if told != self.told.0 || (!told.is_empty() && self.told.1 != cx.owner.view()) {
            let payload = Payload::from(&told[..]);
            let peers = cx.owner.links().filter(|(link, _)| *link != LinkId::LOCAL);
            peers.for_each(|(link, _)| cx.io.links.send(link, Message::Waits, payload.clone()));
            self.told = (told, cx.owner.view());
        }
        if !(self.broods.is_empty() && self.told.0.is_empty() && self.heard.is_empty()) {
            self.next_look = Some(cx.io.fx.now + cx.io.fx.settings.heartbeat());
        }
        self.make_way(&own, limits, cx);
        if !cx.io.fx.planted(Bug::DeadlockIgnored) {
            let (picked, is_stuck) = self.judge(&own, cx);
            self.picked = picked;
            self.stuck_looks = if is_stuck { self.stuck_looks.saturating_add(1) } else { 0 };
        }
    }

    /// Takes the permits that children want from shallower tasks that have not started in two looks.
    fn make_way(&mut self, own: &[OwnWait], limits: &mut Limits, cx: &mut Cx) {
        let waits = own.iter().map(|it| &it.0).chain(self.heard(cx).concat());
        let mut wanted = BTreeMap::<_, u8>::new();
        for (wait, pool) in waits.flat_map(|wait| wait.limits.iter().map(move |it| (wait, it.0))) {
            wanted.entry(pool).and_modify(|it| *it = wait.nesting.max(*it)).or_insert(wait.nesting);
        }
        let earlier = std::mem::take(&mut self.in_the_way);
        if wanted.is_empty() {
            return;
        }
        for (key, permits) in limits.progress().filter(|it| it.1 > 0).collect::<Vec<_>>() {
            let Some(task) = cx.owner.task(key) else { continue };
            let (mut held, nesting) =
                (task.options.terms().caps()[..permits].iter(), task.spec.briefing.nesting());
            let is_wanted = held.any(|cap| wanted.get(&cap.pool).is_some_and(|it| *it > nesting));
            if is_wanted && cx.owner.prospects(key, cx.io.fx).is_some() {
                match earlier.contains(&key) {
                    true => limits.start_over(key, cx),
                    false => _ = self.in_the_way.insert(key),
                }
            }
        }
    }

    /// Returns the tasks here that are picked and have not failed, and whether any node has one.
    fn judge(&self, own: &[OwnWait], cx: &mut Cx) -> (BTreeMap<TaskKey, u8>, bool) {
        let (heard, mut picked) = (self.heard(cx).concat(), BTreeMap::new());
        let tangle = Tangle::of(own.iter().map(|it| &it.0).chain(heard));
        own.iter().for_each(|(wait, key, at)| sidestep(&tangle, (wait, *key, *at), cx));
        let victims = tangle.victims();
        for (wait, key, _) in own {
            let Some(shortage) = victims.get(&wait.task) else { continue };
            match self.picked.get(key).map_or(1, |looks| looks + 1) {
                LOOKS => self.fail(*key, *shortage, cx),
                looks => _ = picked.insert(*key, looks),
            }
        }
        (picked, !victims.is_empty())
    }

    /// Fails a task, and those of its brood that wait for the same.
    fn fail(&self, key: TaskKey, (pool, resource): (PoolId, Option<&str>), cx: &mut Cx) {
        let Some(task) = cx.owner.task(key) else { return };
        let limit = task.options.terms().caps().iter().find(|cap| cap.pool == pool);
        let what = match (resource, limit) {
            (Some(name), _) => format!("the resource {name:?}"),
            (None, limit) => format!("the limit {:?}", limit.map_or("", |cap| &cap.key)),
        };
        let nodes = |key, cx: &mut Cx| cx.owner.prospects(key, cx.io.fx).map(|it| it.nodes);
        let (brood, own_nodes) =
            (self.brood_of.get(&key).map(|it| &self.broods[it]), nodes(key, cx));
        cx.io.fx.mark(Mark::DeadlockBroken);
        for &other in brood.into_iter().flatten().filter(|other| **other != key).chain([&key]) {
            if nodes(other, cx) == own_nodes {
                cx.command(Command::Fail(other, Cause::Deadlock(what.clone())));
            }
        }
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.brood_of.keys().all(|key| test(*key))
    }
}

/// Moves a child off a node on which waiting ancestors hold what it needs, to one on which none do.
fn sidestep<'a>(
    tangle: &Tangle<'a>,
    (wait, key, at): (&'a Wait, TaskKey, Option<NodeId>),
    cx: &mut Cx,
) {
    let is_short =
        |node: &Member| tangle.shortage_on(&Host::new(node, &wait.needs), &wait.needs).is_some();
    if !cx.owner.members().any(|node| Some(node.id()) == at && is_short(node)) {
        return;
    }
    let suits = |(_, node): &(LinkId, &Member)| {
        wait.nodes.iter().any(|it| it.id == node.id()) && !is_short(node)
    };
    if let Some((link, _)) = cx.owner.links().find(suits) {
        cx.io.fx.mark(Mark::DeadlockAvoided);
        cx.command(Command::Relocate(key, link));
    }
}
