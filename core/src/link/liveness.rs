//! When a link is doubted, redialled, and given up.

use super::handshake::{Handshake, Origin, Step};
use super::{LinkEvent, Links};
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::{DownReason, Mark};
use crate::ids::{ConnId, LinkId};
use crate::io::DialError;
use crate::time::Time;
use std::time::Duration;

/// A dying process may close its connections a moment before its listener, so that the first
/// redials connect and are then reset.
const QUICK_REDIALS: u8 = 4;

impl Links {
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.next_sweep
    }

    /// Any byte on an established link is a sign of life.
    pub(super) fn heard(&mut self, id: LinkId, fx: &mut Effects) {
        self.links[id.index() - 1].heard(fx.now);
        self.reassess(id, fx);
    }

    fn reassess(&mut self, id: LinkId, fx: &mut Effects) {
        let link = &mut self.links[id.index() - 1];
        if link.up && link.suspect != link.is_suspect(fx.now) {
            link.suspect = !link.suspect;
            self.events.push_back(LinkEvent::Healthy(id, !link.suspect));
            if !link.suspect {
                self.call_off_redials(id, fx);
            }
        }
    }

    /// The peer has been heard on this link, so both sides have it.
    pub(super) fn confirm(&mut self, id: LinkId, fx: &mut Effects) {
        let link = &mut self.links[id.index() - 1];
        if std::mem::replace(&mut link.up, true) {
            return;
        }
        let peer = link.peer.clone();
        self.events.push_back(LinkEvent::Up(id, peer.clone()));
        self.reassess(id, fx);
        self.claim(id, &peer, fx);
    }

    pub fn closed(&mut self, conn: ConnId, fx: &mut Effects) {
        let Some(id) = self.carriers.get(&conn).map(|carrier| carrier.link) else {
            return self.handshake_failed(conn, false, fx);
        };
        self.forget(conn);
        let link = &mut self.links[id.index() - 1];
        link.retired.retain(|retired| *retired != conn);
        if link.conn.take_if(|present| *present == conn).is_some() {
            if fx.planted(Bug::ResetEndsLink) {
                return self.end(id, DownReason::Gone, fx);
            }
            link.quick_redials = QUICK_REDIALS;
            self.reassess(id, fx);
            self.redial(id, fx);
        }
    }

    pub fn rejected(&mut self, conn: ConnId, problem: String, fx: &mut Effects) {
        self.reject(conn, problem, fx);
        self.closed(conn, fx);
    }

    pub fn dial_failed(&mut self, conn: ConnId, error: DialError, fx: &mut Effects) {
        self.note_unanswered(conn);
        match error {
            DialError::Rejected(problem) => self.reject(conn, problem, fx),
            DialError::Gone => self.handshake_failed(conn, fx.settings.trust_refusals, fx),
            DialError::Unreachable(_) => self.handshake_failed(conn, false, fx),
        }
    }

    fn handshake_failed(&mut self, conn: ConnId, gone: bool, fx: &mut Effects) {
        let Some(shake) = self.handshakes.remove(&conn) else { return };
        self.forget(conn);
        let Origin::Redialled(id) = shake.origin else { return };
        let Some(link) = self.get_mut(id).filter(|link| link.conn.is_none()) else { return };
        if gone && !link.shares_address {
            fx.mark(Mark::PeerGone);
            self.end(id, DownReason::Gone, fx);
        } else if let Some(left) = link.quick_redials.checked_sub(1) {
            link.quick_redials = left;
            self.redial(id, fx);
        }
    }

    fn beat(&mut self, id: LinkId, beat: Duration, was_paused: bool, fx: &mut Effects) {
        let link = &mut self.links[id.index() - 1];
        link.heartbeat_due |= fx.now.since(link.heartbeat_at) + beat >= link.heartbeat;
        let age = fx.now.since(link.adopted_at);
        // The peer's close of a replaced connection may never arrive.
        let mut spent = if age > fx.settings.failure_timeout {
            std::mem::take(&mut link.retired)
        } else {
            vec![]
        };
        // TCP's own backoff would keep the old connection dead well past a blip's end.
        if link.is_suspect(fx.now) && !was_paused {
            // A peer that cannot be dialled dials afresh when its connection closes.
            let is_out_of_reach = link.peer.address().is_none() || link.shares_address;
            let nudge = is_out_of_reach && !link.said_goodbye && age > 2 * link.heartbeat;
            spent.extend(link.conn.take_if(|_| nudge));
            self.redial(id, fx);
        }
        spent.into_iter().for_each(|conn| self.close(conn, fx));
        self.reassess(id, fx);
        self.touch(id);
    }

    /// Sends heartbeats, redials suspect links and ends silent ones. All links share one beat.
    pub fn sweep(&mut self, fx: &mut Effects) {
        if fx.now < self.next_sweep {
            return;
        }
        let beat = self.links.iter().map(|(_, link)| link.heartbeat).min();
        let beat = beat.unwrap_or(fx.settings.heartbeat());
        let was_paused = fx.now.since(self.next_sweep) > fx.settings.heartbeat();
        let on_beat = fx.now >= self.next_beat;
        if on_beat {
            self.next_beat = fx.now + beat;
        }
        self.next_sweep = self.next_beat;
        for id in self.ids() {
            let link = &mut self.links[id.index() - 1];
            if was_paused && link.excused_until.is_none() {
                // Signs of life may lie unread in the socket.
                if link.expiry(fx) <= fx.now {
                    fx.mark(Mark::PauseExcused);
                }
                link.excused_until = Some(fx.now + 2 * fx.settings.heartbeat());
            }
            let expiry = link.expiry(fx);
            if expiry > fx.now {
                self.next_sweep = self.next_sweep.min(expiry);
            } else if !fx.planted(Bug::SilenceIgnored) {
                fx.mark(Mark::LinkTimedOut);
                // A peer that has had our goodbye falls silent, and its last word may be lost.
                let reason =
                    if link.said_goodbye { DownReason::Leaving } else { DownReason::Silent };
                self.end(id, reason, fx);
                continue;
            }
            if on_beat {
                self.beat(id, beat, was_paused, fx);
            }
        }
        let overdue = self.handshakes.iter().filter(|(_, shake)| shake.deadline <= fx.now);
        for conn in overdue.map(|(conn, _)| *conn).collect::<Vec<_>>() {
            let Handshake { origin, step, .. } = &self.handshakes[&conn];
            if *origin == Origin::Accepted && !matches!(step, Step::Asking(_)) {
                self.reject(conn, "it did not finish a handshake in time".into(), fx);
            } else {
                self.close(conn, fx);
            }
        }
    }
}
