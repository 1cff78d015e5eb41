//! Whom to dial: configured peers, lost ones, and those that others are linked to.
//!
//! A node's view is simply the peers it has a link to. Each heartbeat it sends one peer a digest of
//! the listening nodes in its view, and gets that peer's list back only if theirs differs.

mod discovery;
mod wanted;

use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::{DownReason, Event, Mark};
use crate::ids::{LinkId, NodeId};
use crate::link::{Expected, Links};
use crate::member::Member;
use crate::rng::mix;
use crate::settings::check_text;
use crate::time::Time;
use crate::wire::Message;
use discovery::Discovery;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;
use wanted::{FIRST_BACKOFF, Wanted};

const PEERS_PER_MESSAGE: usize = 64;
/// For how many failure timeouts a learned address is dialled: if its node is known to have ended,
/// and if it may only be cut off. By default these are ten minutes and a day.
const AFTER_AN_END: u32 = 120;
const AFTER_SILENCE: u32 = 17_280;

struct Peer {
    link: LinkId,
    member: Member,
    /// The one that it advertises, and any other that it has answered at.
    addresses: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Membership {
    view: BTreeMap<NodeId, Peer>,
    wanted: Wanted,
    /// Until the node has found its cluster.
    discovery: Option<Discovery>,
    digest: u64,
    last_asked: Option<NodeId>,
    next_gossip: Time,
    next_dial: Time,
}

fn digest_of(member: &Member) -> u64 {
    if member.address().is_some() { mix(member.id().0) } else { 0 }
}

impl Membership {
    pub fn new(fx: &Effects) -> Self {
        let discovery = Some(Discovery::new(&fx.settings, fx.me.address(), fx.now));
        Self { digest: digest_of(&fx.me), wanted: Wanted::new(fx), discovery, ..Self::default() }
    }

    /// Whether the node has found its cluster, or has waited long enough. It says so once.
    pub fn has_discovered(&mut self, links: &mut Links, fx: &mut Effects) -> bool {
        let is_hasty = fx.planted(Bug::DiscoveryCutShort) && !self.view.is_empty();
        if let Some(discovery) = self.discovery.take_if(|it| it.is_over(fx.now) || is_hasty) {
            let awaited: Vec<_> = discovery.awaited().collect();
            if !awaited.is_empty() {
                fx.mark(Mark::DiscoveryTimedOut);
            }
            links.has_looked = true;
            fx.announce(Event::Discovered(awaited));
        }
        self.discovery.is_none()
    }

    /// A configured name that is not the member's own may lead to others too, which may know
    /// nothing of this member. So it is dialled for as long as the node lives.
    fn is_shared(&self, address: &str, member: &Member) -> bool {
        member.address() != Some(address) && self.wanted.is_configured(address)
    }

    pub fn peers(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.view.values().map(|peer| &peer.member)
    }

    fn want(&mut self, address: &str, expected: Expected, due: Time, timeouts: u32, fx: &Effects) {
        self.wanted.add(
            address,
            expected,
            due..fx.now + fx.settings.failure_timeout * timeouts,
            fx,
        );
        self.next_dial = self.next_dial.min(due);
    }

    pub fn up(&mut self, link: LinkId, member: &Member, links: &mut Links, fx: &Effects) {
        let its = self.wanted.addresses_of(member.id()).chain(member.address());
        let mut addresses: BTreeSet<_> = its.map(String::from).collect();
        let is_seed =
            addresses.iter().any(|it| self.wanted.contains(it) && self.wanted.is_configured(it));
        if let Some(discovery) = &mut self.discovery {
            addresses.iter().for_each(|address| discovery.tried(address, fx.now));
            discovery.linked(member.id(), fx.now);
        }
        addresses.retain(|address| !self.is_shared(address, member));
        addresses.iter().for_each(|address| self.wanted.remove(address));
        self.digest ^= digest_of(member);
        // Asking every new peer would make one join cost the square of the cluster.
        if self.view.is_empty() || is_seed {
            self.ask(link, member.id(), links);
        }
        self.view.insert(member.id(), Peer { link, member: member.clone(), addresses });
        self.next_gossip = self.next_gossip.min(fx.now + fx.settings.heartbeat() / 10);
        // The dial that has just ended may have kept another waiting.
        self.next_dial = fx.now;
    }

    /// Asks a peer for the nodes in its view.
    fn ask(&mut self, link: LinkId, node: NodeId, links: &mut Links) {
        match &mut self.discovery {
            Some(discovery) => {
                discovery.asked(node);
                links.tell(link, Message::AskMembers);
            }
            None => links.tell(link, Message::Digest(self.digest)),
        }
    }

    pub fn down(&mut self, member: &Member, reason: &DownReason, fx: &mut Effects) {
        let peer = self.view.remove(&member.id()).expect("a link goes up before it goes down");
        self.digest ^= digest_of(member);
        if let Some(discovery) = &mut self.discovery {
            discovery.answered(member.id(), fx.now);
        }
        let timeouts = match reason {
            DownReason::Gone | DownReason::Restarted | DownReason::Goodbye => AFTER_AN_END,
            DownReason::Silent
            | DownReason::EndedByPeer
            | DownReason::Leaving
            | DownReason::Violation(_) => AFTER_SILENCE,
        };
        for address in peer.addresses {
            if !fx.planted(Bug::LostPeerForgotten) {
                let due = fx.now + fx.rng.between(Duration::ZERO, FIRST_BACKOFF);
                self.want(&address, Expected::former(member), due, timeouts, fx);
            }
        }
    }

    pub fn answered(&mut self, address: String, node: NodeId, links: &mut Links, fx: &Effects) {
        let link = self.view.get(&node).map(|peer| peer.link);
        if let Some(discovery) = &mut self.discovery {
            let is_first_answer = discovery.untried().any(|it| it == address);
            discovery.tried(&address, fx.now);
            match link {
                None if node != fx.me.id() => discovery.expect(node),
                // It dialled first, from what did not look like a configured address.
                Some(link) if is_first_answer && self.wanted.is_configured(&address) => {
                    self.ask(link, node, links)
                }
                Some(_) | None => {}
            }
        }
        if self.view.get(&node).is_some_and(|peer| !self.is_shared(&address, &peer.member)) {
            self.wanted.remove(&address);
            self.view.get_mut(&node).map(|peer| peer.addresses.insert(address));
        } else {
            // A name that leads to this node may lead to another next time, so it stays wanted.
            self.wanted.answered(&address, node);
        }
    }

    pub fn unanswered(&mut self, address: &str, fx: &Effects) {
        if let Some(discovery) = &mut self.discovery {
            discovery.tried(address, fx.now);
        }
    }

    /// A learned address has gone to another cluster.
    pub fn forget(&mut self, address: &str) {
        self.wanted.remove(address);
    }

    pub fn on_ask_members(&self, from: LinkId, links: &mut Links) {
        let Some(asker) = self.view.values().find(|peer| peer.link == from) else { return };
        let mut members = Vec::new();
        for Peer { link, member, .. } in self.view.values() {
            match (member.address(), asker.member.address()) {
                (Some(address), _) => members.push((member.id(), Some(address.to_owned()))),
                (None, Some(address)) => {
                    links.tell(*link, Message::Peers(vec![(asker.member.id(), address.into())]));
                    members.extend((member.slots() > 0).then_some((member.id(), None)));
                }
                // Two nodes that only dial never link.
                (None, None) => {}
            }
        }
        // This node may have started a moment ago itself.
        for address in self.discovery.iter().flat_map(Discovery::untried) {
            let node = self.wanted.expected_at(address).and_then(Expected::latest);
            members.extend(node.map(|node| (node, Some(address.to_owned()))));
        }
        for batch in members.chunks(PEERS_PER_MESSAGE) {
            links.tell(from, Message::Members { members: batch.to_vec(), more: true });
        }
        links.tell(from, Message::Members { members: Vec::new(), more: false });
    }

    pub fn on_members(
        &mut self,
        from: LinkId,
        members: Vec<(NodeId, Option<String>)>,
        more: bool,
        links: &mut Links,
        fx: &mut Effects,
    ) {
        for (node, address) in members {
            let is_new = node != fx.me.id() && !self.view.contains_key(&node);
            let is_wanted =
                address.as_ref().is_some_and(|address| self.learn(node, address, links, fx));
            match (&mut self.discovery, address) {
                (Some(discovery), Some(address)) if is_wanted => discovery.learn(&address),
                (Some(discovery), None) if is_new => discovery.expect(node),
                (Some(_) | None, _) => {}
            }
        }
        let teller = self.view.values().find(|peer| peer.link == from).filter(|_| !more);
        if let Some((discovery, teller)) = self.discovery.as_mut().zip(teller) {
            discovery.answered(teller.member.id(), fx.now);
        }
    }

    pub fn on_digest(&self, from: LinkId, digest: u64, links: &mut Links) {
        if digest != self.digest {
            let entry = |member: &Member| Some((member.id(), member.address()?.to_owned()));
            let entries: Vec<_> = self.peers().filter_map(entry).collect();
            for batch in entries.chunks(PEERS_PER_MESSAGE) {
                links.tell(from, Message::Peers(batch.to_vec()));
            }
        }
    }

    pub fn on_peers(&mut self, peers: Vec<(NodeId, String)>, links: &mut Links, fx: &mut Effects) {
        for (node, address) in peers {
            self.learn(node, &address, links, fx);
        }
    }

    /// A peer has this node in view. Returns whether its address is to be dialled.
    fn learn(&mut self, node: NodeId, address: &str, links: &mut Links, fx: &mut Effects) -> bool {
        let is_linked = node == fx.me.id() || self.view.contains_key(&node);
        if is_linked || check_text("address", address).is_err() {
            return false;
        }
        let mut expected = self.wanted.expected_at(address).cloned().unwrap_or_default();
        if !expected.has(node) {
            fx.mark(Mark::PeerLearnt);
            links.expect_at(address, node, fx);
            expected.add(node);
            self.want(address, expected, fx.now, AFTER_SILENCE, fx);
        }
        self.wanted.contains(address)
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        let discovered = self.discovery.as_ref().map_or(Time::NEVER, Discovery::deadline);
        self.next_dial.min(self.next_gossip).min(discovered)
    }

    pub fn tick(&mut self, links: &mut Links, fx: &mut Effects) {
        if fx.now >= self.next_gossip {
            self.next_gossip = fx.now + fx.settings.heartbeat();
            // Each node starts from its own id, so that they do not all ask the same peer.
            let after = self.last_asked.unwrap_or(fx.me.id());
            let mut round = self.view.range((Excluded(after), Unbounded)).chain(&self.view);
            if let Some((id, peer)) = round.next() {
                self.last_asked = Some(*id);
                links.tell(peer.link, Message::Digest(self.digest));
            }
        }
        if fx.now >= self.next_dial {
            let due = self.wanted.take_due(&links.sought().collect::<Vec<_>>(), fx);
            for (address, expected) in due {
                links.seek(&address, expected, fx);
            }
            self.next_dial = self.wanted.next_due(fx);
        }
    }
}
