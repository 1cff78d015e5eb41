//! The attempts on a worker that have children, and the slots that those are owed.
//!
//! **Kept slots.** A parent that parks lends its slot. For a moment that is kept from lower
//! priorities, or each step of an urgent task would wait behind a batch task.
//!
//! **Overdrafts.** The attempts in the slots may all wait for something that a parent holds, such as a
//! pool's permit, or a parent may wait for its child in blocking code. The worker cannot see either.
//! So while it has a parent, nested work that has waited long runs beyond the slots, unless work as far
//! along has a slot. That bounds overdrafts to one for each `Level`.
//!
//! **Standstills.** That bound can still keep out the one parent that would release the lock. So once
//! every body in a slot has been asleep for a whole failure timeout, all parents resume at once for a
//! while.

use super::Worker;
use super::run::{Intent, Run, State};
use super::stall::Stall;
use crate::bug::Bug;
use crate::census::census;
use crate::effects::Effects;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, RunId};
use crate::io::Output;
use crate::link::Links;
use crate::time::Time;
use std::collections::BTreeMap;

/// How many heartbeats nested work waits before the first overdraft. Further ones follow at once,
/// until none has been needed for `EAGER_FOR`.
const PATIENCE: u32 = 2;
const EAGER_FOR: u32 = 20;
/// In heartbeats: how long a standstill must last, and how long parents then resume at once.
const STANDSTILL: u8 = 10;
const RESUMES_FOR: u32 = 120;
/// A slot is kept for this part of a heartbeat after its parent parks, and after each child's end.
const KEPT_FOR: u32 = 10;
const MAX_STAGE: u8 = 3;

/// An attempt's depth, and how often it has resumed.
type Level = (u16, u8);

#[derive(Default)]
struct Parent {
    /// How often it has asked for a slot again, up to `MAX_STAGE`.
    stage: u8,
    /// Since when it has waited for one.
    woken: Option<Time>,
    kept_until: Time,
}

#[derive(Default)]
pub(super) struct Parents {
    alive: BTreeMap<RunId, Parent>,
    /// The slots of newly parked attempts, which the pool gives out only after this turn's offers.
    to_lend: usize,
    next_look: Time,
    overdraws_until: Time,
    standstill: Stall<STANDSTILL>,
    resumes_until: Time,
}

census!(Parents {
    empty: alive to_lend;
    lasting: next_look overdraws_until standstill resumes_until;
});

impl Parents {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.alive.is_empty()
    }

    pub fn on_woken(&mut self, id: RunId, now: Time) {
        let parent = self.alive.entry(id).or_default();
        (parent.stage, parent.woken) = (MAX_STAGE.min(parent.stage + 1), Some(now));
    }

    pub fn on_resumed(&mut self, id: RunId) {
        self.alive.entry(id).or_default().woken = None;
    }

    pub fn on_ended(&mut self, id: RunId, run: &Run, fx: &Effects) {
        self.alive.remove(&id);
        if run.is_overdrawn {
            self.overdraws_until = fx.now + EAGER_FOR * fx.settings.heartbeat();
        }
    }

    pub fn lend_later(&mut self) {
        self.to_lend += 1;
    }

    #[inline]
    pub fn lend(&mut self, fx: &mut Effects) {
        if self.to_lend > 0 {
            fx.push(Output::Lend(std::mem::take(&mut self.to_lend)));
        }
    }

    fn level(&self, run: &Run) -> Level {
        (run.waiting.depth, self.alive.get(&run.waiting.run).map_or(0, |parent| parent.stage))
    }
}

impl Worker {
    /// An attempt has a new child, has parked, or is about to hear that a child has ended.
    pub fn note_parent(&mut self, id: RunId, fx: &mut Effects) {
        self.resources.note_parent(id);
        if self.run(id).is_some() {
            // Slots are kept and owed by what each attempt is, so none is batched beside a parent.
            self.unbatch_all(None, fx);
            let kept_until = fx.now + fx.settings.heartbeat() / KEPT_FOR;
            self.parents.alive.entry(id).or_default().kept_until = kept_until;
        }
    }

    /// How many attempts of an owner have ever parked. It no longer counts those as load.
    pub(super) fn count_once_parked(&self, link: LinkId) -> usize {
        let parents = self.parents.alive.keys().map(|id| &self.runs[id.index()]);
        parents.filter(|run| run.ever_parked && run.owner.is_some_and(|it| it.0 == link)).count()
    }

    /// The highest priority of a parked parent.
    #[inline]
    pub(super) fn most_urgent_parent(&self, fx: &Effects) -> i32 {
        let parked = self.parked_parents().filter(|_| !fx.planted(Bug::SlotNotKept));
        parked.map(|(run, _)| run.waiting.priority).max().unwrap_or(i32::MIN)
    }

    /// Those that have lent a slot.
    fn parked_parents(&self) -> impl Iterator<Item = (&Run, &Parent)> {
        let all = self.parents.alive.iter().map(|(id, parent)| (&self.runs[id.index()], parent));
        all.filter(|(run, _)| run.state == State::Parked && !run.assignment.is_slotless())
    }

    /// Whether an attempt of this priority would take a slot that is kept for a more urgent tree.
    pub(super) fn is_slot_kept(&mut self, priority: i32, fx: &Effects) -> bool {
        let kept = self.parked_parents().filter(|(run, parent)| {
            run.waiting.priority > priority
                && (parent.kept_until > fx.now || parent.woken.is_some())
        });
        let (kept, until) = kept.fold((0_usize, Time::NEVER), |(count, until), (_, parent)| {
            (
                count + 1,
                if parent.kept_until > fx.now { until.min(parent.kept_until) } else { until },
            )
        });
        let is_child = |run: &Run| run.waiting.depth > 0 && run.waiting.priority > priority;
        let children = self.runs.iter().filter(|(_, it)| it.state.claims_slot() && is_child(it));
        let children = children.count();
        self.next_review = self.next_review.min(until);
        // While a child runs nothing is offered ahead, or that would take the slot at its end.
        kept + children > 0 && self.claims + kept.saturating_sub(children) >= fx.me.slots()
    }

    /// Lets one piece of nested work run beyond the slots, if it is owed that.
    pub(super) fn overdraw(&mut self, links: &mut Links, fx: &mut Effects) {
        let (now, heartbeat) = (fx.now, fx.settings.heartbeat());
        let is_eager = now < self.parents.overdraws_until.max(self.parents.resumes_until);
        let is_due = now >= self.parents.next_look;
        if !(is_eager || is_due) || fx.planted(Bug::NoOverdraft) {
            return;
        }
        if is_due {
            self.parents.next_look = now + heartbeat;
            self.next_review = self.next_review.min(now + heartbeat);
            fx.push(Output::CountPolls);
            self.resources.look_again();
        }
        let waited_since = |since: Time| is_eager || now.since(since) >= PATIENCE * heartbeat;
        let Some(id) = self.owed_a_slot(waited_since, fx) else { return };
        if self.runs[id.index()].state == State::Queued {
            self.dequeue(id);
            self.clear_to_start(id, links, fx);
        }
        if let Some(run) = self.run(id).filter(|run| run.state != State::Held) {
            run.is_overdrawn = true;
            fx.mark(Mark::SlotOverdrawn);
            fx.record(|| Event::Overdrawn(run.assignment.attempt));
            fx.push(Output::Overdraw(id));
            self.parents.overdraws_until = now + EAGER_FOR * heartbeat;
        }
    }

    pub fn on_polls(&mut self, polls: Option<u64>, fx: &mut Effects) {
        let parents = &mut self.parents;
        let has_woken = parents.alive.values().any(|parent| parent.woken.is_some());
        parents.standstill.look(polls.filter(|_| has_woken));
        if parents.standstill.is_stalled() && !fx.planted(Bug::StandstillIgnored) {
            fx.mark(Mark::StandstillBroken);
            parents.resumes_until = fx.now + RESUMES_FOR * fx.settings.heartbeat();
            parents.standstill = Stall::default();
        }
    }

    /// The levels of the attempts in the slots, if none is free.
    fn levels_in_full_slots(&self, fx: &Effects) -> Option<Vec<Level>> {
        let holders =
            self.runs.values().filter(|run| run.state == State::Running || run.is_overdrawn);
        let levels: Vec<_> = holders.map(|run| self.parents.level(run)).collect();
        (levels.len() >= fx.me.slots()).then_some(levels)
    }

    /// Tells of an unstarted attempt whether it has waited long enough to run beyond the slots, once it
    /// has the units that it needs.
    pub(super) fn is_overdue(&self, fx: &Effects) -> impl Fn(&Run) -> bool + use<> {
        let levels = (!self.parents.is_empty()).then(|| self.levels_in_full_slots(fx)).flatten();
        let deepest =
            levels.into_iter().flatten().map(|(depth, _)| depth).max().unwrap_or(u16::MAX);
        let (now, patience) = (fx.now, PATIENCE * fx.settings.heartbeat());
        move |run| {
            run.is_overdrawn
                || (run.waiting.depth > deepest && now.since(run.waiting.since) >= patience)
        }
    }

    fn owed_a_slot(&self, waited_since: impl Fn(Time) -> bool, fx: &Effects) -> Option<RunId> {
        let (parents, levels) = (&self.parents, self.levels_in_full_slots(fx)?);
        let deepest = levels.iter().map(|(depth, _)| *depth).max()?;
        let furthest_resumed = levels.iter().filter(|(_, stage)| *stage > 0).max();
        let is_owed = |run: &&Run| match run.state {
            _ if run.is_overdrawn || run.intent == Intent::Stop => false,
            State::Queued | State::Offered => {
                run.waiting.depth > deepest && waited_since(run.waiting.since)
            }
            State::Parked => {
                let woken = parents.alive.get(&run.waiting.run).and_then(|parent| parent.woken);
                let may_resume =
                    fx.now < parents.resumes_until || Some(&parents.level(run)) > furthest_resumed;
                woken.is_some_and(&waited_since) && may_resume
            }
            State::Lacking | State::Held | State::TakingBack | State::Running => false,
        };
        let urgency = |run: &&Run| {
            (parents.level(run), run.waiting.priority, std::cmp::Reverse(run.waiting.run))
        };
        self.runs.values().filter(is_owed).max_by_key(urgency).map(|run| run.waiting.run)
    }
}
