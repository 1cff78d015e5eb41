//! When another node's claims are taken from it.
//!
//! A node that is seen to be gone loses them at once. Any other loses them when its session has had
//! no beat for a while, as timed by an observer that has itself reached the store all that while. So
//! an outage of the store, or a step of its clock, takes nothing from anyone.

use crate::bug::Bug;
use crate::controllers::Cx;
use crate::event::{DownReason, Mark};
use crate::store::{Op, Session};
use crate::time::Time;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// How often a node surveys the store, which is also its session's beat.
pub(super) const POLL: Duration = Duration::from_secs(1);
/// A linked node is alive, and may still record its results. So it gets this many leases.
const LEASES_WHILE_LINKED: u32 = 6;
/// How many nodes are remembered as gone, for a last call of theirs that commits late.
const MAX_GONE: usize = 1024;

/// How long a silent node keeps its claims. It exceeds the time for which that node's workers run on.
pub(super) fn lease(cx: &Cx) -> Duration {
    (2 * cx.io.fx.settings.failure_timeout).max(6 * POLL)
}

#[derive(Default)]
pub(super) struct Rescue {
    /// Each other session's beats, and since when it has had that many.
    watched: BTreeMap<Session, (u64, Time)>,
    surveyed: Time,
    /// Each with whether it was lost, or left.
    gone: VecDeque<(Session, bool)>,
}

impl Rescue {
    /// A link has ended. Returns the release that this calls for, if it does.
    pub fn down(&mut self, session: Session, reason: &DownReason) -> Option<Op> {
        let is_lost = match reason {
            DownReason::Gone | DownReason::Restarted => true,
            DownReason::Goodbye => false,
            DownReason::Silent | DownReason::EndedByPeer | DownReason::Leaving => return None,
            DownReason::Violation(_) => return None,
        };
        if self.gone.len() == MAX_GONE {
            self.gone.pop_front();
        }
        self.gone.push_back((session, is_lost));
        Some(Op::Release { session, beats: None, is_lost })
    }

    /// A call has failed, so others' calls may have too.
    pub fn interrupt(&mut self) {
        self.watched.clear();
    }

    /// Returns the releases that a survey calls for.
    pub fn surveyed(&mut self, sessions: &[(Session, u64)], cx: &mut Cx) -> Vec<Op> {
        let (now, lease) = (cx.io.fx.now, lease(cx));
        let mut before = std::mem::take(&mut self.watched);
        if now.since(std::mem::replace(&mut self.surveyed, now)) > lease / 2 {
            before.clear();
        }
        let mut releases = Vec::new();
        for &(session, beats) in sessions {
            let since = before.get(&session).filter(|it| it.0 == beats).map_or(now, |it| it.1);
            self.watched.insert(session, (beats, since));
            let is_linked =
                || cx.owner.members().any(|member| Session::from(member.id()) == session);
            let has_lapsed = now.since(since) >= lease
                && (now.since(since) >= LEASES_WHILE_LINKED * lease || !is_linked());
            if let Some(&(_, is_lost)) = self.gone.iter().find(|it| it.0 == session) {
                releases.push(Op::Release { session, beats: None, is_lost });
            } else if has_lapsed && !cx.io.fx.planted(Bug::LapseIgnored) {
                cx.io.fx.mark(Mark::SessionLapsed);
                releases.push(Op::Release { session, beats: Some(beats), is_lost: true });
            }
        }
        releases
    }
}
