//! Who may answer a dial.
//!
//! An address that was only learned may since have gone to a node of another cluster. Linking to
//! that one would merge the two clusters, so such a dial links only to the node that it was meant
//! for, or to that node's restart.

use crate::ids::NodeId;
use crate::member::Member;

/// How many nodes are remembered that peers have seen at one address.
const MAX_NODES: usize = 8;

/// The nodes that an address may lead to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expected {
    /// The address is in `peers`, so whoever is there is a member.
    pub anyone: bool,
    /// Those that this node or its peers have known there, the latest last.
    nodes: Vec<NodeId>,
    /// The one that this node was last linked to there.
    former: Option<Member>,
}

/// What the node that has answered a dial is to the dialler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answerer {
    Member,
    Stranger,
    /// It is set up as the former member was, but has no name or no `peers` to compare, and it has
    /// not shown that it belongs to no other cluster.
    Doubtful,
}

impl Expected {
    pub fn former(member: &Member) -> Self {
        Self { anyone: false, nodes: vec![member.id()], former: Some(member.clone()) }
    }

    pub fn has(&self, node: NodeId) -> bool {
        self.nodes.contains(&node)
    }

    pub fn latest(&self) -> Option<NodeId> {
        self.nodes.last().copied()
    }

    pub fn add(&mut self, node: NodeId) {
        self.nodes.retain(|known| *known != node);
        self.nodes.push(node);
        if self.nodes.len() > MAX_NODES {
            self.nodes.remove(0);
        }
    }

    /// `is_alone` says that the node has looked for its cluster, and has no link.
    pub(super) fn judge(&self, node: &Member, is_alone: bool) -> Answerer {
        if self.anyone || self.has(node.id()) {
            return Answerer::Member;
        }
        let it = node.introduction();
        let is_set_up_alike = self.former.as_ref().is_some_and(|former| {
            former.name() == node.name() && former.introduction().peers == it.peers
        });
        match (is_set_up_alike, it.profile.is_named, it.peers) {
            (true, true, Some(_)) => Answerer::Member,
            (true, true, None) | (true, false, Some(_)) if is_alone => Answerer::Member,
            (true, true, None) | (true, false, Some(_)) => Answerer::Doubtful,
            // With no name and no peers, nothing tells a restart from a stranger.
            (true, false, None) | (false, ..) => Answerer::Stranger,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::member::{Introduction, Profile};
    use crate::settings::Settings;
    use std::time::Duration;

    fn node(id: u64, name: Option<&str>, peers: &[&str]) -> Member {
        let (is_named, name) = (name.is_some(), name.unwrap_or("host:1").into());
        let profile = Profile { name, is_named, ..Profile::default() };
        let peers = peers.iter().map(|it| it.to_string()).collect();
        let settings = Settings { peers, ..Settings::default() };
        Member::new(Introduction::new(NodeId(id), Duration::ZERO, profile, &settings))
    }

    #[test]
    fn a_restart_has_the_same_name_and_peers() {
        let expected = Expected::former(&node(1, Some("a"), &["x", "y"]));
        let judge = |it: Member| expected.judge(&it, false);
        assert_eq!(judge(node(1, Some("a"), &["x", "y"])), Answerer::Member);
        assert_eq!(judge(node(2, Some("a"), &["y", "x"])), Answerer::Member);
        assert_eq!(judge(node(2, Some("b"), &["x", "y"])), Answerer::Stranger);
        assert_eq!(judge(node(2, Some("a"), &["z"])), Answerer::Stranger);
    }

    #[test]
    fn first_nodes_of_two_clusters_may_share_a_name() {
        let expected = Expected::former(&node(1, Some("seed"), &[]));
        assert_eq!(expected.judge(&node(2, Some("seed"), &[]), true), Answerer::Member);
        assert_eq!(expected.judge(&node(2, Some("seed"), &[]), false), Answerer::Doubtful);
    }

    #[test]
    fn a_name_that_is_only_the_address_proves_less() {
        let expected = Expected::former(&node(1, None, &["x"]));
        assert_eq!(expected.judge(&node(2, None, &["x"]), true), Answerer::Member);
        assert_eq!(expected.judge(&node(2, None, &["x"]), false), Answerer::Doubtful);
        let expected = Expected::former(&node(1, None, &[]));
        assert_eq!(expected.judge(&node(2, None, &[]), true), Answerer::Stranger);
    }
}
