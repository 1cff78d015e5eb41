//! A new node's search for the cluster that its configured peers know.
//!
//! Until it ends the node's view is a part of the cluster, in which a broadcast would miss nodes
//! and keys would have the wrong homes. It ends when every address has led to a link or to nobody,
//! and every peer that was asked has listed its members.

use crate::ids::NodeId;
use crate::settings::Settings;
use crate::time::Time;
use std::collections::BTreeSet;
use std::time::Duration;

/// The longest wait for any one answer, if half of `failure_timeout` is longer.
const MAX_SILENCE: Duration = Duration::from_secs(2);
/// A peer cannot make the node wait for more than this many.
const MAX_AWAITED: usize = 4096;

pub(super) struct Discovery {
    /// Those whose dials have yet to show who is there, and those that have.
    untried: BTreeSet<String>,
    tried: BTreeSet<String>,
    /// The nodes whose links are about to come up.
    expected: BTreeSet<NodeId>,
    /// The peers that have been asked for their members, and have not finished answering.
    asked: BTreeSet<NodeId>,
    silence: Duration,
    heard_at: Time,
    deadline: Time,
}

impl Discovery {
    pub fn new(settings: &Settings, own_address: Option<&str>, now: Time) -> Self {
        let tried: BTreeSet<_> = own_address.into_iter().map(String::from).collect();
        Self {
            untried: settings.peers.iter().filter(|it| !tried.contains(*it)).cloned().collect(),
            tried,
            expected: BTreeSet::new(),
            asked: BTreeSet::new(),
            silence: MAX_SILENCE.min(settings.failure_timeout / 2),
            heard_at: now,
            deadline: now + settings.failure_timeout,
        }
    }

    /// A peer has a member at this address.
    pub fn learn(&mut self, address: &str) {
        if !self.tried.contains(address) && self.untried.len() + self.tried.len() < MAX_AWAITED {
            self.untried.insert(address.into());
        }
    }

    /// It is now known who is at this address, if anybody.
    pub fn tried(&mut self, address: &str, now: Time) {
        if let Some(address) = self.untried.take(address) {
            self.tried.insert(address);
            self.heard_at = now;
        }
    }

    /// A node has answered a dial, or has been told to dial this one.
    pub fn expect(&mut self, node: NodeId) {
        if self.expected.len() < MAX_AWAITED {
            self.expected.insert(node);
        }
    }

    pub fn linked(&mut self, node: NodeId, now: Time) {
        if self.expected.remove(&node) {
            self.heard_at = now;
        }
    }

    pub fn asked(&mut self, node: NodeId) {
        self.asked.insert(node);
    }

    /// A peer has listed all its members, or has gone.
    pub fn answered(&mut self, node: NodeId, now: Time) {
        if self.asked.remove(&node) {
            self.heard_at = now;
        }
    }

    pub fn untried(&self) -> impl Iterator<Item = &str> {
        self.untried.iter().map(String::as_str)
    }

    /// When it ends unless more is heard.
    pub fn deadline(&self) -> Time {
        self.deadline.min(self.heard_at + self.silence)
    }

    /// The addresses and nodes that are still awaited.
    pub fn awaited(&self) -> impl Iterator<Item = String> {
        let nodes = self.expected.union(&self.asked).map(|node| format!("node {node}"));
        self.untried.iter().cloned().chain(nodes)
    }

    pub fn is_over(&self, now: Time) -> bool {
        let is_whole = self.untried.is_empty() && self.expected.is_empty() && self.asked.is_empty();
        is_whole || now >= self.deadline()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn of(peers: &[&str]) -> Discovery {
        let peers = peers.iter().map(|it| it.to_string()).collect();
        Discovery::new(&Settings { peers, ..Settings::default() }, Some("me"), at(0))
    }

    #[test]
    fn a_node_without_other_peers_waits_for_nothing() {
        assert!(of(&[]).is_over(at(0)));
        assert!(of(&["me"]).is_over(at(0)));
    }

    #[test]
    fn it_ends_when_the_seed_and_all_its_members_are_linked() {
        let (mut it, seed, member) = (of(&["seed"]), NodeId(1), NodeId(2));
        it.tried("seed", at(1));
        it.asked(seed);
        it.learn("member");
        it.answered(seed, at(2));
        it.tried("member", at(3));
        it.expect(member);
        assert!(!it.is_over(at(3)));
        it.linked(member, at(4));
        it.learn("seed");
        assert!(it.is_over(at(4)));
    }

    #[test]
    fn silence_ends_it_and_answers_put_that_off_only_so_far() {
        let mut it = of(&["a", "b", "c", "dead"]);
        assert_eq!(it.deadline(), at(2000));
        it.tried("a", at(1500));
        assert_eq!(it.deadline(), at(3500));
        it.tried("b", at(3000));
        it.tried("c", at(4500));
        assert!(!it.is_over(at(4999)) && it.is_over(at(5000)));
        assert!(it.awaited().eq(["dead"]));
    }
}
