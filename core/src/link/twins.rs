//! Twins: live nodes that have one name, or advertise one address.
//!
//! Two links with one name are usually a dead node's and its restart's. They are twins only when
//! both have been heard from since both were up.

use super::Links;
use crate::effects::Effects;
use crate::event::{Event, Mark, Shared};
use crate::ids::LinkId;
use crate::member::Member;
use crate::time::Time;
use std::collections::{BTreeMap, BTreeSet};

/// The links whose peers have one name, or one address.
#[derive(Default)]
struct Claim {
    links: BTreeSet<LinkId>,
    /// When the latest of them came up.
    contested_since: Time,
}

#[derive(Default)]
pub(super) struct Claims(BTreeMap<(Shared, String), Claim>);

fn claims_of(member: &Member) -> impl Iterator<Item = (Shared, String)> + use<> {
    // A name that is only the address says nothing more.
    let name = (member.address() != Some(member.name())).then(|| member.name().to_owned());
    let address = member.address().map(|address| (Shared::Address, address.to_owned()));
    name.map(|name| (Shared::Name, name)).into_iter().chain(address)
}

impl Links {
    /// Notes the name and address of a link that has come up.
    pub(super) fn claim(&mut self, id: LinkId, peer: &Member, fx: &mut Effects) {
        for key in claims_of(peer) {
            let (is_mine, shared) = (claims_of(&fx.me).any(|own| own == key), key.0);
            let claim = self.claims.0.entry(key).or_default();
            claim.links.insert(id);
            if claim.links.len() + usize::from(is_mine) < 2 {
                continue;
            }
            claim.contested_since = fx.now;
            for rival in claim.links.clone() {
                let link = self.touch(rival).expect("a link's claims end with it");
                (link.is_contested, link.heartbeat_due) = (true, true);
                // If it is dead, its successor answers there.
                if shared == Shared::Address && rival != id && !link.shares_address {
                    self.redial(rival, fx);
                }
            }
        }
    }

    pub(super) fn release_claims(&mut self, id: LinkId, peer: &Member) {
        for key in claims_of(peer) {
            let Some(claim) = self.claims.0.get_mut(&key) else { continue };
            claim.links.remove(&id);
            if claim.links.is_empty() {
                self.claims.0.remove(&key);
            }
        }
    }

    /// A heartbeat has come from a peer whose name or address another node has too.
    pub(super) fn review_claims(&mut self, id: LinkId, fx: &mut Effects) {
        let Some(peer) = self.get(id).map(|link| link.peer.clone()) else { return };
        let mut is_unproven = false;
        for key in claims_of(&peer) {
            let Some(Claim { links, contested_since }) = self.claims.0.get(&key) else { continue };
            let lives = |id: &LinkId| {
                self.get(*id).is_some_and(|link| link.has_lived_since(*contested_since))
            };
            is_unproven |= !lives(&id);
            let live: Vec<_> = links.iter().copied().filter(lives).collect();
            let me = claims_of(&fx.me).any(|own| own == key).then(|| fx.me.clone());
            if live.len() + me.iter().len() > 1 {
                self.report_twins(key.0, me, &live, fx);
            }
        }
        self.get_mut(id).expect("found above").is_contested = is_unproven;
    }

    fn report_twins(
        &mut self,
        what: Shared,
        me: Option<Member>,
        live: &[LinkId],
        fx: &mut Effects,
    ) {
        let (mut nodes, mut has_advanced) = (Vec::from_iter(me), false);
        for twin in live {
            let link = self.get_mut(*twin).expect("it lives");
            let is_known = match what {
                Shared::Name => &mut link.shares_name,
                Shared::Address => &mut link.shares_address,
            };
            has_advanced |= !std::mem::replace(is_known, true);
            nodes.push(link.peer.clone());
        }
        if has_advanced {
            fx.mark(Mark::TwinsFound);
            fx.announce(Event::Twins(what, nodes));
        }
    }
}
