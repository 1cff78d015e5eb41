//! Dials to reach a link's peer again.
//!
//! Many may wait for an outage to end, and then connect together. A dial costs little, but a
//! handshake under TLS does not: were each to go on, all of a node's links would recover only after
//! the last. So the first to connect calls off the others, and has a head start on the next.

use super::handshake::{Origin, Step};
use super::session::Link;
use super::{Expected, Links};
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Mark;
use crate::ids::{ConnId, LinkId};
use std::collections::BTreeMap;
use std::time::Duration;

/// Less than a heartbeat, since a proxy accepts dials even during an outage: each beat must then
/// still try afresh.
fn head_start(link: &Link) -> Duration {
    link.heartbeat / 2
}

impl Links {
    pub(super) fn redial(&mut self, id: LinkId, fx: &mut Effects) {
        let link = &mut self.links[id.index() - 1];
        link.redials.retain(|conn| self.handshakes.contains_key(conn));
        let mut connected = link.redials.iter().filter_map(|it| self.handshakes[it].connected_at);
        if connected.any(|at| fx.now.since(at) < head_start(link)) {
            return;
        }
        let peer = link.peer.clone();
        if let Some(address) = peer.address() {
            let mut expected = Expected::former(&peer);
            expected.anyone = fx.settings.peers.iter().any(|it| it == address);
            let conn = self.dial_for(Origin::Redialled(id), address, expected, fx);
            self.links[id.index() - 1].redials.push(conn);
        }
    }

    /// Closes the link's redials that have not connected.
    pub(super) fn call_off_redials(&mut self, id: LinkId, fx: &mut Effects) {
        let Some(link) = self.get(id).filter(|_| !fx.planted(Bug::RedialsPileUp)) else { return };
        let waits = |conn: &ConnId| {
            self.handshakes.get(conn).is_some_and(|it| matches!(it.step, Step::Dialling))
        };
        for conn in link.redials.iter().copied().filter(waits).collect::<Vec<_>>() {
            fx.mark(Mark::RedialCalledOff);
            self.close(conn, fx);
        }
    }

    pub(super) fn validate_redials(&self) {
        let mut earlier = BTreeMap::new();
        for shake in self.handshakes.values() {
            if let (Origin::Redialled(id), Some(at)) = (shake.origin, shake.connected_at)
                && let (Some(link), Some(last)) = (self.get(id), earlier.insert(id, at))
            {
                assert!(at.since(last) >= head_start(link), "a link's handshakes come apart");
            }
        }
    }
}
