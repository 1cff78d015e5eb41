//! Which thief a fork has failed or hung on. That is reported up to the root's owner, so that a retry
//! of the root keeps off the node.

use super::super::Cx;
use super::{Fork, ForkJoin, Request, Stage};
use crate::bug::Bug;
use crate::effects::Effects;
use crate::forks::Joined;
use crate::ids::{LinkId, NodeId, RunId, TaskKey};
use crate::member::Member;
use crate::outcome::{Failed, Started};
use crate::owner::{Command, Owner};
use crate::payload::Payload;
use std::collections::BTreeSet;

impl ForkJoin {
    /// A fork under the live attempt at a task of this node has failed on `thief`.
    pub fn on_thief_failed(&mut self, key: TaskKey, thief: NodeId, cx: &mut Cx) {
        if let Some(fork) = self.forks.get_mut(&key) {
            fork.is_excused = true;
            let parent = fork.parent;
            self.blame(parent, thief, false);
        } else if let Some(node) = self.roots.get(&key).and_then(|root| root.members.get(&thief)) {
            cx.command(Command::Blame(key, node.clone()));
        }
    }

    /// The thieves that a parked attempt waits for, if they are few enough to be the reason why its
    /// owner is stopping it.
    pub fn laggards(&self, run: RunId, owner: &Owner) -> BTreeSet<NodeId> {
        let Some(tree) = self.tree_of(run) else { return BTreeSet::new() };
        let forks = self.by_parent.range((run, TaskKey::FIRST)..).take_while(|(of, _)| *of == run);
        let links = forks.filter_map(|(_, key)| Some(owner.live_attempt(*key)?.link));
        let thieves =
            links.filter(|link| *link != LinkId::LOCAL).filter_map(|it| owner.member_at(it));
        let thieves: BTreeSet<_> = thieves.map(Member::id).collect();
        if 2 * thieves.len() <= tree.nodes.len() { thieves } else { BTreeSet::new() }
    }

    /// An attempt that has timed out was waiting for `thief`. The retry may have forked already.
    pub fn on_laggard(&mut self, key: TaskKey, thief: NodeId, cx: &mut Cx) {
        let Some(root) = self.roots.get_mut(&key) else { return };
        let Some(node) = root.members.get(&thief).cloned() else { return };
        let runner = cx.owner.live_attempt(key).and_then(|it| cx.owner.member_at(it.link));
        if runner != Some(&node) && !root.shunned.contains(&thief) {
            root.shunned.push(thief);
            self.refresh(key, false, cx);
        }
        cx.command(Command::Blame(key, node));
    }

    /// Reports a thief once for each attempt. One that `cannot_read` its forks gets no more.
    fn blame(&mut self, parent: RunId, thief: NodeId, cannot_read: bool) {
        if !self.known.contains_key(&parent) {
            return;
        }
        *self.failed_on.entry((parent, thief)).or_insert_with(|| {
            self.requests.push((parent, Request::ThiefFailed(thief)));
            false
        }) |= cannot_read;
    }

    /// What the parent of a fork whose task has ended is to do.
    pub(super) fn joined(
        &mut self,
        fork: Fork,
        result: Result<Payload, Box<Failed>>,
        fx: &Effects,
    ) -> Joined {
        let Err(failed) = &result else { return Joined::Ended(result) };
        let is_unstarted = failed.started == Started::No;
        if let Stage::Requeued = fork.stage {
            let keeps_token = is_unstarted || fx.planted(Bug::RerunKeepsToken);
            return if keeps_token { Joined::Unstarted } else { Joined::Lost };
        }
        let attempt = failed.attempts.last().filter(|it| it.node != fx.me && !it.is_loss());
        let Some(attempt) = attempt.filter(|_| !fork.is_excused) else {
            return Joined::Ended(result);
        };
        let cannot_read = is_unstarted && matches!(fork.stage, Stage::Stolen);
        self.blame(fork.parent, attempt.node.id(), cannot_read);
        if cannot_read { Joined::Unstarted } else { Joined::Ended(result) }
    }
}
