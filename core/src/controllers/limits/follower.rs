//! All the permits that this node holds or has asked for, and which keeper knows of them.

use crate::bug::Bug;
use crate::census::census;
use crate::controllers::Cx;
use crate::event::Mark;
use crate::ids::{LinkId, NodeId};
use crate::terms::PoolId;
use crate::time::Time;
use crate::wire::{Message, PermitId, PermitMessage, Want};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

enum Permit {
    /// With the pass that it is for.
    Asked(Want, usize),
    /// With the period of a rate, as in a [`Want`].
    Held(PoolId, u64),
}

#[derive(Default)]
pub(super) struct Follower {
    /// Limits are in use in the cluster.
    is_active: bool,
    keeper: Option<LinkId>,
    /// The owner's view when the keeper was chosen.
    view: Option<u32>,
    permits: BTreeMap<PermitId, Permit>,
    /// The used permits of rates, each until its period ends. Only a new keeper needs them.
    spent: BTreeMap<(Time, PermitId), PoolId>,
    /// The nodes whose end the keeper waits to hear of.
    watched: BTreeSet<NodeId>,
    serial: PermitId,
}

census!(Follower {
    empty: permits;
    lasting: is_active keeper view spent watched serial;
});

pub(super) fn micros(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1000).try_into().unwrap_or(u64::MAX)
}

/// The oldest node that all can reach and that stays, so that the keeper seldom changes.
fn choose(cx: &Cx) -> LinkId {
    let best = cx.owner.links().min_by_key(|(link, node)| {
        (node.address().is_none(), !cx.owner.is_open(*link), node.introduction().born, node.id())
    });
    best.map_or(LinkId::LOCAL, |(link, _)| link)
}

impl Follower {
    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active
    }

    /// Returns whether that is new.
    pub fn activate(&mut self) -> bool {
        !std::mem::replace(&mut self.is_active, true)
    }

    pub fn open(&self) -> usize {
        self.permits.len()
    }

    fn tell(&self, message: PermitMessage, cx: &mut Cx) {
        self.keeper.into_iter().for_each(|link| cx.io.links.tell(link, Message::Permit(message)));
    }

    fn next_id(&mut self) -> PermitId {
        self.serial += 1;
        self.serial
    }

    /// Sends a request, under a new id.
    pub fn ask(&mut self, want: Want, pass: usize, cx: &mut Cx) -> PermitId {
        let want = Want { id: self.next_id(), ..want };
        self.permits.insert(want.id, Permit::Asked(want, pass));
        self.tell(PermitMessage::Want(want), cx);
        want.id
    }

    /// Returns the pass and the pool that a grant is for, unless it comes too late.
    pub fn on_grant(&mut self, link: LinkId, id: PermitId) -> Option<(usize, PoolId)> {
        let permit = self.permits.get_mut(&id).filter(|_| self.keeper == Some(link))?;
        let Permit::Asked(want, pass) = *permit else { return None };
        *permit = Permit::Held(want.pool, want.period);
        Some((pass, want.pool))
    }

    /// Takes a permit of a limit unasked.
    pub fn hold(&mut self, pool: PoolId, cx: &mut Cx) -> PermitId {
        let id = self.next_id();
        self.permits.insert(id, Permit::Held(pool, 0));
        self.tell(PermitMessage::Hold(id, pool, 0), cx);
        id
    }

    /// Takes over a used permit of a rate.
    pub fn hold_spent(&mut self, pool: PoolId, until: Time, cx: &mut Cx) {
        let id = self.next_id();
        self.spent.insert((until, id), pool);
        self.tell_spent((until, id), pool, cx);
    }

    fn tell_spent(&self, (until, id): (Time, PermitId), pool: PoolId, cx: &mut Cx) {
        let left = micros(until.since(cx.io.fx.now));
        self.tell(PermitMessage::Hold(id, pool, left), cx);
        self.tell(PermitMessage::Spent(id, left), cx);
    }

    pub fn give_back(&mut self, id: PermitId, cx: &mut Cx) {
        self.permits.remove(&id);
        self.tell(PermitMessage::Return(id), cx);
    }

    /// The attempt that a permit of a rate was for has started by now.
    pub fn spend(&mut self, id: PermitId, cx: &mut Cx) {
        let Some(Permit::Held(pool, period)) = self.permits.remove(&id) else { return };
        let period = if cx.io.fx.planted(Bug::RateForgotten) { 0 } else { period };
        self.spent.insert((cx.io.fx.now + Duration::from_micros(period), id), pool);
        self.tell(PermitMessage::Spent(id, period), cx);
    }

    pub fn on_ask_gone(&mut self, link: LinkId, node: NodeId, cx: &mut Cx) {
        if self.keeper != Some(link) {
            return;
        }
        match cx.owner.members().any(|member| member.id() == node) {
            true => _ = self.watched.insert(node),
            false => self.tell(PermitMessage::Gone(node), cx),
        }
    }

    pub fn down(&mut self, node: NodeId, cx: &mut Cx) {
        if self.watched.remove(&node) {
            self.tell(PermitMessage::Gone(node), cx);
        }
    }

    /// Follows another keeper if the view calls for that. Returns each pass whose request has a new id.
    pub fn review(&mut self, cx: &mut Cx) -> Vec<(usize, PermitId)> {
        while self.spent.first_key_value().is_some_and(|((until, _), _)| *until <= cx.io.fx.now) {
            self.spent.pop_first();
        }
        if !self.is_active || self.view.replace(cx.owner.view()) == Some(cx.owner.view()) {
            return Vec::new();
        }
        let keeper = Some(choose(cx));
        if keeper == self.keeper {
            return Vec::new();
        }
        self.tell(PermitMessage::Unfollow, cx);
        self.keeper = keeper;
        self.watched.clear();
        self.introduce(cx)
    }

    fn introduce(&mut self, cx: &mut Cx) -> Vec<(usize, PermitId)> {
        let is_asked = |_: &PermitId, permit: &mut Permit| matches!(permit, Permit::Asked(..));
        let asked: Vec<_> = self.permits.extract_if(.., is_asked).collect();
        if !(self.permits.is_empty() && self.spent.is_empty()) {
            cx.io.fx.mark(Mark::PermitsHandedOver);
        }
        for (id, permit) in &self.permits {
            if let Permit::Held(pool, period) = *permit {
                self.tell(PermitMessage::Hold(*id, pool, period), cx);
            }
        }
        self.spent.iter().for_each(|(key, pool)| self.tell_spent(*key, *pool, cx));
        self.tell(PermitMessage::Follow, cx);
        // A grant under the old id may still come from this keeper's earlier term.
        let renew = |(_, permit)| match permit {
            Permit::Asked(want, pass) => Some((pass, self.ask(want, pass, cx))),
            Permit::Held(..) => None,
        };
        asked.into_iter().filter_map(renew).collect()
    }
}
