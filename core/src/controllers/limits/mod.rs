//! Limits and rates, over the whole cluster.
//!
//! One node, the *keeper*, counts the permits of all limits. The others *follow* it: they ask it for
//! a permit before each attempt, and return that when the worker has answered. A permit of a rate is
//! one that comes back a period after its attempt has started.
//!
//! The followers are the truth. Each tells a new keeper all that it holds, so a keeper hands nothing over.
//! A cluster in which no task has a limit sends none of these messages.

mod follower;
mod keeper;
mod lines;
mod listing;

use super::Cx;
use crate::census::census;
use crate::event::Mark;
use crate::ids::{LinkId, NodeId, RunId, TaskKey};
use crate::owner::{Command, Pass, PassNews};
use crate::stats::Stats;
use crate::terms::{Cap, PoolId, Terms};
use crate::time::Time;
use crate::wire::{PermitId, PermitMessage, Violation, Want};
use follower::Follower;
use keeper::Keeper;
use lines::{Lines, Place};
use slab::Slab;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

/// The permits for one attempt, which are taken one after another.
struct Permits {
    place: Place,
    terms: Arc<Terms>,
    /// One for each of the first limits of `terms`. Those of rates go when they are used.
    held: Vec<PermitId>,
    /// The request for the next, if that has been sent.
    asked: Option<PermitId>,
}

impl Permits {
    fn next_cap(&self) -> Option<&Cap> {
        self.terms.caps().get(self.held.len())
    }
}

#[derive(Default)]
pub(crate) struct Limits {
    follower: Follower,
    keeper: Keeper,
    lines: Lines,
    passes: Slab<Permits>,
    /// The tasks that wait for a pass.
    wanted: BTreeMap<TaskKey, usize>,
    /// The permits of attempts that run here and have lost their owners.
    orphans: BTreeMap<RunId, Vec<PermitId>>,
}

census!(Limits {
    empty: follower keeper lines passes wanted orphans;
    lasting: ;
});

fn pass_at(index: usize) -> Pass {
    Pass(NonZeroU32::MIN.saturating_add(index as u32))
}

fn index_of(pass: Pass) -> usize {
    pass.0.get() as usize - 1
}

impl Limits {
    pub(super) fn on_news(&mut self, task: TaskKey, news: PassNews, cx: &mut Cx) {
        match news {
            PassNews::Wanted => self.begin(task, cx),
            PassNews::Used(pass) => self.spend_rates(index_of(pass), cx),
            PassNews::Returned { pass, may_have_started } => {
                if may_have_started {
                    self.spend_rates(index_of(pass), cx);
                }
                self.release(index_of(pass), cx);
            }
        }
    }

    fn begin(&mut self, task: TaskKey, cx: &mut Cx) {
        let Some(info) = cx.owner.task(task).filter(|_| !self.wanted.contains_key(&task)) else {
            return;
        };
        let Some(terms) = info.options.terms.clone() else { return };
        let urgency = Reverse((info.spec.briefing.nesting(), info.order.0));
        let place = Place { urgency, position: info.order.1, task };
        let index = self.passes.insert(Permits { place, terms, held: Vec::new(), asked: None });
        self.wanted.insert(task, index);
        if self.follower.activate() {
            self.review(cx);
        }
        self.advance(index, cx);
    }

    /// Joins the line of the next limit, or gives the task its pass.
    fn advance(&mut self, index: usize, cx: &mut Cx) {
        let permits = &self.passes[index];
        match permits.next_cap().map(|cap| cap.pool) {
            Some(pool) => {
                self.lines.join(pool, permits.place, index);
                self.ask(pool, cx);
            }
            None => {
                self.wanted.remove(&permits.place.task);
                cx.command(Command::Pass(permits.place.task, pass_at(index)));
            }
        }
    }

    /// Has the keeper know of the first tasks in a line, and only of those.
    fn ask(&mut self, pool: PoolId, cx: &mut Cx) {
        let size = |permits: &Permits| permits.next_cap().map_or(0, |cap| cap.size);
        while let Some((index, displaced)) = self.lines.next(pool, |it| size(&self.passes[it])) {
            if let Some(id) = displaced.and_then(|it| self.passes[it].asked.take()) {
                self.follower.give_back(id, cx);
            }
            let permits = &mut self.passes[index];
            let Cap { size, period, .. } = *permits.next_cap().expect("it is in a line");
            let period = period.map_or(0, follower::micros);
            let want = Want { id: 0, pool, size, period, urgency: permits.place.urgency.0 };
            permits.asked = Some(self.follower.ask(want, index, cx));
        }
    }

    fn on_grant(&mut self, link: LinkId, id: PermitId, cx: &mut Cx) {
        let Some((index, pool)) = self.follower.on_grant(link, id) else { return };
        let permits = &mut self.passes[index];
        permits.asked = None;
        permits.held.push(id);
        self.lines.leave(pool, permits.place);
        self.ask(pool, cx);
        self.advance(index, cx);
    }

    fn spend_rates(&mut self, index: usize, cx: &mut Cx) {
        let permits = &mut self.passes[index];
        let limits = permits.terms.limits().count().min(permits.held.len());
        permits.held.drain(limits..).for_each(|id| self.follower.spend(id, cx));
    }

    fn release(&mut self, index: usize, cx: &mut Cx) {
        let permits = self.passes.remove(index);
        crate::table::release(&mut self.passes);
        permits.held.iter().chain(&permits.asked).for_each(|id| self.follower.give_back(*id, cx));
    }

    #[inline]
    pub(super) fn on_resolved(&mut self, task: TaskKey, cx: &mut Cx) {
        let Some(index) = self.wanted.remove(&task) else { return };
        let permits = &self.passes[index];
        let pool = permits.next_cap().expect("it waits for one").pool;
        self.lines.leave(pool, permits.place);
        self.release(index, cx);
        self.ask(pool, cx);
    }

    /// Has a task that has not started give back its permits, and wait for them anew.
    pub(super) fn start_over(&mut self, task: TaskKey, cx: &mut Cx) {
        cx.io.fx.mark(Mark::PermitsYielded);
        if self.wanted.contains_key(&task) {
            self.on_resolved(task, cx);
            self.begin(task, cx);
        } else {
            cx.command(Command::YieldPass(task));
        }
    }

    /// Takes over the permits of attempts that have lost their owner, and may run on for a while.
    pub fn adopt_orphans(&mut self, orphans: Vec<(RunId, Vec<PoolId>)>, cx: &mut Cx) {
        for (run, pools) in orphans {
            cx.io.fx.mark(Mark::OrphanPermitsHeld);
            self.follower.activate();
            self.orphans
                .insert(run, pools.into_iter().map(|it| self.follower.hold(it, cx)).collect());
        }
    }

    #[inline]
    pub fn has_orphans(&self) -> bool {
        !self.orphans.is_empty()
    }

    /// Returns the permits of the orphans that are no longer here.
    pub fn sweep_orphans(&mut self, is_here: impl Fn(RunId) -> bool, cx: &mut Cx) {
        let ended = self.orphans.extract_if(.., |run, _| !is_here(*run));
        ended.flat_map(|(_, ids)| ids).for_each(|id| self.follower.give_back(id, cx));
    }

    pub fn on_message(
        &mut self,
        link: LinkId,
        message: PermitMessage,
        cx: &mut Cx,
    ) -> Result<(), Violation> {
        match message {
            PermitMessage::Rally => _ = self.follower.activate(),
            PermitMessage::Grant(id) => self.on_grant(link, id, cx),
            PermitMessage::AskGone(node) => self.follower.on_ask_gone(link, node, cx),
            message => self.keeper.on_message(link, message, cx)?,
        }
        Ok(())
    }

    pub fn down(&mut self, link: LinkId, node: NodeId, cx: &mut Cx) {
        self.keeper.down(link, node, cx);
        self.follower.down(node, cx);
    }

    #[inline]
    pub(super) fn review(&mut self, cx: &mut Cx) {
        if self.follower.is_active() || self.keeper.is_active() {
            self.review_active(cx);
        }
    }

    #[inline(never)]
    fn review_active(&mut self, cx: &mut Cx) {
        for (pool, until) in self.keeper.review(cx) {
            self.follower.activate();
            self.follower.hold_spent(pool, until, cx);
        }
        for (index, id) in self.follower.review(cx) {
            self.passes[index].asked = Some(id);
        }
    }

    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.keeper.next_deadline()
    }

    /// Each task that has a permit or waits for one, with how many of its limits it has a permit of.
    pub(super) fn progress(&self) -> impl Iterator<Item = (TaskKey, usize)> {
        self.passes.iter().map(|(_, permits)| (permits.place.task, permits.held.len()))
    }

    pub(super) fn count(&self, stats: &mut Stats) {
        stats.permits = self.follower.open();
    }

    pub(super) fn all_tasks(&self, test: impl Fn(TaskKey) -> bool) -> bool {
        self.wanted.keys().all(|key| test(*key))
    }
}
