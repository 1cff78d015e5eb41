//! The counts of all limits, on the node that others follow.
//!
//! It grants only while every node in its view follows it, since then no other keeper grants and it
//! knows of every permit. If some follow another for long, the cluster is split, and it goes ahead.

use crate::bug::Bug;
use crate::census::census;
use crate::controllers::Cx;
use crate::event::Mark;
use crate::ids::{LinkId, NodeId};
use crate::terms::PoolId;
use crate::time::Time;
use crate::wire::{Message, PermitId, PermitMessage, Violation, Want};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// How many failure timeouts it waits for the nodes to agree.
const PATIENCE: u32 = 2;
const MAX_PERMITS: usize = 1 << 26;

type Key = (LinkId, PermitId);
/// The least is granted first.
type Turn = (PoolId, Reverse<(u8, i32)>, u64);

#[derive(Clone, Copy)]
enum Standing {
    Waiting(Turn),
    Held,
    /// Until this time.
    Spent(Time),
}

struct Permit {
    pool: PoolId,
    /// As in a [`Want`].
    period: u64,
    standing: Standing,
}

/// A follower that was lost with permits. Its attempts may run on until their workers have seen that too.
struct Lost {
    node: NodeId,
    unconfirmed: BTreeSet<LinkId>,
    until: Time,
}

#[derive(Default)]
pub(super) struct Keeper {
    followers: BTreeSet<LinkId>,
    /// The nodes that have been told to follow some keeper.
    rallied: BTreeSet<LinkId>,
    /// The owner's view, unless that or the followers have changed since they were compared.
    compared: Option<u32>,
    is_open: bool,
    opens_at: Option<Time>,
    permits: BTreeMap<Key, Permit>,
    taken: BTreeMap<PoolId, u32>,
    /// Each with the size that it has stated.
    waiting: BTreeMap<Turn, (Key, u32)>,
    spent: BTreeSet<(Time, Key)>,
    lost: BTreeMap<LinkId, Lost>,
    serial: u64,
}

census!(Keeper {
    empty: waiting;
    lasting: followers rallied compared is_open opens_at permits taken spent lost serial;
});

fn tell(link: LinkId, message: PermitMessage, cx: &mut Cx) {
    cx.io.links.tell(link, Message::Permit(message));
}

impl Keeper {
    #[inline]
    pub fn is_active(&self) -> bool {
        !(self.followers.is_empty() && self.permits.is_empty() && self.lost.is_empty())
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        if !self.is_active() {
            return Time::NEVER;
        }
        let spent = self.spent.first().map(|(until, _)| *until);
        let times = self.lost.values().map(|lost| lost.until).chain(spent).chain(self.opens_at);
        times.min().unwrap_or(Time::NEVER)
    }

    pub fn on_message(
        &mut self,
        link: LinkId,
        message: PermitMessage,
        cx: &mut Cx,
    ) -> Result<(), Violation> {
        match message {
            PermitMessage::Follow => {
                self.followers.insert(link);
                self.lost.values().for_each(|it| tell(link, PermitMessage::AskGone(it.node), cx));
                self.compared = None;
            }
            PermitMessage::Unfollow => {
                self.dismiss(link);
                self.keys_of(link).into_iter().for_each(|key| self.remove(key, cx));
            }
            PermitMessage::Want(Want { id, pool, size, period, urgency }) => {
                self.serial += 1;
                let turn = (pool, Reverse(urgency), self.serial);
                self.add((link, id), Permit { pool, period, standing: Standing::Waiting(turn) })?;
                self.waiting.insert(turn, ((link, id), size));
                self.grant(pool, cx);
            }
            PermitMessage::Hold(..) if cx.io.fx.planted(Bug::KeeperHasty) => {}
            PermitMessage::Hold(id, pool, period) => {
                self.add((link, id), Permit { pool, period, standing: Standing::Held })?;
                *self.taken.entry(pool).or_default() += 1;
            }
            PermitMessage::Return(id) => self.remove((link, id), cx),
            PermitMessage::Spent(id, left) => {
                let until = cx.io.fx.now + Duration::from_micros(left);
                if let Some(it @ Permit { standing: Standing::Held, .. }) =
                    self.permits.get_mut(&(link, id))
                {
                    it.standing = Standing::Spent(until);
                    self.spent.insert((until, (link, id)));
                }
            }
            PermitMessage::Gone(node) => {
                let of_node = self.lost.values_mut().filter(|lost| lost.node == node);
                of_node.for_each(|lost| _ = lost.unconfirmed.remove(&link));
            }
            PermitMessage::Rally | PermitMessage::Grant(_) | PermitMessage::AskGone(_) => {
                unreachable!("these are for a follower")
            }
        }
        Ok(())
    }

    fn add(&mut self, key: Key, permit: Permit) -> Result<(), Violation> {
        if self.permits.len() >= MAX_PERMITS || self.permits.contains_key(&key) {
            return Err("too many permits, or one twice");
        }
        self.permits.insert(key, permit);
        Ok(())
    }

    fn keys_of(&self, link: LinkId) -> Vec<Key> {
        self.permits.range((link, 0)..=(link, PermitId::MAX)).map(|(key, _)| *key).collect()
    }

    fn remove(&mut self, key: Key, cx: &mut Cx) {
        let Some(Permit { pool, standing, .. }) = self.permits.remove(&key) else { return };
        if let Standing::Spent(until) = standing {
            self.spent.remove(&(until, key));
        }
        match (standing, self.taken.get_mut(&pool)) {
            (Standing::Waiting(turn), _) => _ = self.waiting.remove(&turn),
            (_, Some(taken @ 2..)) => *taken -= 1,
            _ => _ = self.taken.remove(&pool),
        }
        self.grant(pool, cx);
    }

    fn first_waiting(&self, pool: PoolId) -> Option<(Turn, Key, u32)> {
        let first = self.waiting.range((pool, Reverse((u8::MAX, i32::MAX)), 0)..).next();
        first.filter(|(turn, _)| turn.0 == pool).map(|(&turn, &(key, size))| (turn, key, size))
    }

    /// Counts one more permit as taken, if it may grant one under this size.
    fn take(&mut self, pool: PoolId, size: u32, cx: &Cx) -> bool {
        if !(self.is_open && self.compared == Some(cx.owner.view()) && size > 0) {
            return false;
        }
        let taken = self.taken.entry(pool).or_default();
        let has_room = *taken < size;
        *taken += u32::from(has_room);
        has_room
    }

    /// The first request keeps the others waiting, whatever sizes they state, so none is starved.
    fn grant(&mut self, pool: PoolId, cx: &mut Cx) {
        while let Some((turn, key, size)) = self.first_waiting(pool)
            && self.take(pool, size, cx)
        {
            self.waiting.remove(&turn);
            self.permits.get_mut(&key).expect("it waited").standing = Standing::Held;
            tell(key.0, PermitMessage::Grant(key.1), cx);
        }
    }

    /// A node follows this one no more. Nothing is granted until the next review.
    fn dismiss(&mut self, link: LinkId) {
        if self.followers.remove(&link) {
            self.compared = None;
        }
        self.lost.values_mut().for_each(|lost| _ = lost.unconfirmed.remove(&link));
    }

    pub fn down(&mut self, link: LinkId, node: NodeId, cx: &mut Cx) {
        self.rallied.remove(&link);
        self.dismiss(link);
        let is_waiting = |key: &Key| matches!(self.permits[key].standing, Standing::Waiting(_));
        let (waiting, held): (Vec<_>, Vec<_>) =
            self.keys_of(link).into_iter().partition(is_waiting);
        waiting.into_iter().for_each(|key| self.remove(key, cx));
        if held.is_empty() {
            return;
        }
        let mut unconfirmed = BTreeSet::new();
        if held.iter().any(|key| matches!(self.permits[key].standing, Standing::Held)) {
            unconfirmed.clone_from(&self.followers);
        }
        unconfirmed.iter().for_each(|it| tell(*it, PermitMessage::AskGone(node), cx));
        let until = cx.io.fx.now + PATIENCE * cx.io.fx.settings.failure_timeout;
        self.lost.insert(link, Lost { node, unconfirmed, until });
    }

    /// Returns the used permits of lost nodes' rates, which this node is to hold from now on. Were it
    /// only to count them, its successor would not hear of them.
    pub fn review(&mut self, cx: &mut Cx) -> Vec<(PoolId, Time)> {
        let now = cx.io.fx.now;
        while let Some(&(_, key)) = self.spent.first().filter(|(until, _)| *until <= now) {
            self.remove(key, cx);
        }
        if self.compared != Some(cx.owner.view()) && cx.io.links.has_looked {
            self.compare(cx);
        } else if self.opens_at.take_if(|at| *at <= now).is_some() {
            cx.io.fx.mark(Mark::KeeperWentAhead);
            self.open(cx);
        }
        let is_settled = |_: &LinkId, it: &mut Lost| it.unconfirmed.is_empty() || it.until <= now;
        let settled: Vec<_> = self.lost.extract_if(.., is_settled).map(|(link, _)| link).collect();
        settled.into_iter().flat_map(|link| self.reclaim(link, cx)).collect()
    }

    fn reclaim(&mut self, link: LinkId, cx: &mut Cx) -> Vec<(PoolId, Time)> {
        cx.io.fx.mark(Mark::PermitsReclaimed);
        let mut spent = Vec::new();
        for key in self.keys_of(link) {
            let Permit { pool, period, standing } = self.permits[&key];
            match standing {
                Standing::Spent(until) => spent.push((pool, until)),
                _ if period > 0 => spent.push((pool, cx.io.fx.now + Duration::from_micros(period))),
                _ => {}
            }
            // The next review comes after this node has told itself of the used ones.
            if !spent.is_empty() {
                self.compared = None;
            }
            self.remove(key, cx);
        }
        spent
    }

    fn compare(&mut self, cx: &mut Cx) {
        self.compared = Some(cx.owner.view());
        (self.is_open, self.opens_at) = (false, None);
        if self.followers.is_empty() {
            return;
        }
        let mut all_follow = true;
        for (link, _) in cx.owner.links().filter(|(link, _)| !self.followers.contains(link)) {
            all_follow = false;
            if self.rallied.insert(link) {
                tell(link, PermitMessage::Rally, cx);
            }
        }
        match all_follow {
            true => self.open(cx),
            false => {
                self.opens_at = Some(cx.io.fx.now + PATIENCE * cx.io.fx.settings.failure_timeout)
            }
        }
    }

    fn open(&mut self, cx: &mut Cx) {
        self.is_open = true;
        let pools: BTreeSet<_> = self.waiting.keys().map(|turn| turn.0).collect();
        pools.into_iter().for_each(|pool| self.grant(pool, cx));
    }
}
