//! From the queue policy to the ready list, in the policy's order and only under a lease.

use super::Worker;
use super::run::{Intent, State};
use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::{Event, Mark};
use crate::ids::{LinkId, RunId};
use crate::io::Output;
use crate::link::Links;
use crate::outcome::Fault;
use crate::payload::Payload;
use crate::policy::{Turn, guarded};
use crate::task::Ready;
use crate::time::Time;
use crate::wire::Ending;

/// How many attempts beyond the slots' own may be on the ready list, beside batches.
const LOOK_AHEAD: usize = 1024;

/// Until when an owner's attempts may start.
#[inline]
pub(super) fn lease(link: LinkId, links: &Links, fx: &Effects) -> Time {
    if fx.planted(Bug::LeaseSkipped) { Time::NEVER } else { links.lease(link) }
}

impl Worker {
    pub(super) fn enqueue(&mut self, id: RunId, links: &mut Links, fx: &mut Effects) {
        if self.runs[id.index()].has_needs() && !self.is_provided(id) {
            return;
        } else if self.runs[id.index()].assignment.is_slotless() {
            return self.clear_to_start(id, links, fx);
        }
        self.runs[id.index()].is_overdrawn = false;
        let waiting = self.runs[id.index()].waiting;
        let popped = self.offered.iter().rev();
        let mut popped = popped.map(|id| super::waiting(&self.runs, &self.batches, *id));
        let policy = &mut self.policy;
        let pushed = guarded(|| {
            // An order that can look ahead is total, so its last entry speaks for all.
            let overtakes = match policy.can_look_ahead() || fx.planted(Bug::OnlyLastOvertaken) {
                true => popped.next().is_some_and(|last| policy.overtakes(&waiting, &last)),
                false => popped.any(|it| policy.overtakes(&waiting, &it)),
            };
            policy.push(waiting);
            overtakes
        });
        match pushed {
            Ok(overtakes) => {
                self.set_state(id, State::Queued);
                if overtakes && !fx.planted(Bug::ReadyListNotReordered) {
                    fx.mark(Mark::ReadyListReordered);
                    self.take_back_all(fx);
                }
            }
            Err(problem) => self.blame_policy(id, problem, links, fx),
        }
    }

    /// Takes an attempt from wherever it waits.
    pub(super) fn dequeue(&mut self, id: RunId) {
        let run = &self.runs[id.index()];
        if run.state == State::Queued {
            // If this panics the entry may stay, and popping it later fails one attempt.
            let _ = guarded(|| self.policy.remove(&run.waiting));
        } else if let Some(owner) = run.owner.and_then(|(link, _)| self.owner(link)) {
            owner.held.retain(|held| *held != id);
        }
    }

    fn blame_policy(&mut self, id: RunId, problem: String, links: &mut Links, fx: &mut Effects) {
        let policy = guarded(|| self.policy.name()).unwrap_or("for the queue").into();
        let ending = Ending::Fault(Box::new(Fault::Policy { policy, problem }.shortened()));
        fx.record(|| Event::Dequeued(self.runs[id.index()].assignment.attempt));
        self.dequeue(id);
        self.finish(id, ending, Payload::EMPTY, links, fx);
    }

    pub(super) fn take_back(&mut self, id: RunId, fx: &mut Effects) {
        self.set_state(id, State::TakingBack);
        self.taking_back += 1;
        fx.push(Output::TakeBack(id));
    }

    /// From the back, so that a slot that pulls meanwhile still gets the first.
    pub(super) fn take_back_all(&mut self, fx: &mut Effects) {
        while let Some(&id) = self.offered.back() {
            self.unbatch(id, fx);
            self.take_back(id, fx);
        }
    }

    fn release_held(&mut self, links: &mut Links, fx: &mut Effects) {
        let now = fx.now;
        let owners = &self.owners;
        self.lapsed.retain(|link| {
            owners.get(link.index()).is_some_and(|it| it.link == *link && !it.held.is_empty())
        });
        let is_free =
            |link: &LinkId| links.lease(*link) > now && !self.is_backed_up(*link, i32::MIN, links);
        let renewed: Vec<_> = self.lapsed.iter().copied().filter(is_free).collect();
        self.lapsed.retain(|link| !renewed.contains(link));
        for link in renewed {
            fx.mark(Mark::LeaseRenewed);
            for id in std::mem::take(&mut self.owner(link).expect("kept above").held) {
                fx.record(|| Event::Released(self.runs[id.index()].assignment.attempt));
                self.enqueue(id, links, fx);
            }
        }
    }

    /// Fills the ready list.
    #[inline]
    pub fn offer(&mut self, links: &mut Links, fx: &mut Effects) {
        self.clear_announced(links, fx);
        self.weigh_unsent(links, fx);
        if !self.lapsed.is_empty() {
            self.release_held(links, fx);
        }
        self.provide(links, fx);
        if self.taking_back == 0 && self.queued > 0 {
            let look_ahead = guarded(|| self.policy.can_look_ahead()) == Ok(true);
            let room = fx.me.slots() + if look_ahead { LOOK_AHEAD + self.batches.len() } else { 0 };
            self.offer_queued(room, links, fx);
        }
        if self.taking_back == 0 && !self.parents.is_empty() {
            self.overdraw(links, fx);
        }
    }

    /// Whether resources have come free since the last [`offer`](Self::offer), or during it.
    #[inline]
    pub fn has_more_to_offer(&self) -> bool {
        self.resources.has_changed
    }

    /// Offers queued attempts until `room` attempts claim a slot.
    pub(super) fn offer_queued(&mut self, room: usize, links: &mut Links, fx: &mut Effects) {
        let urgent = self.most_urgent_parent(fx);
        while self.queued > 0 && self.claims < room {
            match self.pop(fx) {
                Ok(id) => {
                    let waiting = self.runs[id.index()].waiting;
                    if waiting.priority < urgent && self.is_slot_kept(waiting.priority, fx) {
                        let pushed = guarded(|| self.policy.push(waiting));
                        return pushed.unwrap_or_else(|it| self.blame_policy(id, it, links, fx));
                    }
                    self.clear_to_start(id, links, fx);
                }
                Err(problem) => {
                    let queued = self.runs.iter().filter(|(_, run)| run.state == State::Queued);
                    let oldest = queued.map(|(_, run)| run.waiting.run).min().expect("counted");
                    self.blame_policy(oldest, problem, links, fx);
                }
            }
        }
    }

    fn pop(&mut self, fx: &mut Effects) -> Result<RunId, String> {
        let popped = guarded(|| self.policy.pop(&mut Turn { now: fx.now, rng: &mut fx.rng }))?;
        let id = popped.ok_or("popped nothing while attempts were waiting")?.run;
        match self.run(id) {
            Some(run) if run.state == State::Queued => Ok(id),
            Some(_) | None => Err("popped an attempt that was not waiting".into()),
        }
    }

    pub(super) fn clear_to_start(&mut self, id: RunId, links: &mut Links, fx: &mut Effects) {
        let run = &self.runs[id.index()];
        debug_assert_eq!(run.intent, Intent::Run, "only wanted attempts are queued");
        let (link, _) = run.owner.expect("only wanted attempts are queued");
        let attempt = run.assignment.attempt;
        let lease = lease(link, links, fx);
        if run.expires <= fx.now {
            fx.mark(Mark::ExpiredInQueue);
            fx.record(|| Event::Dequeued(attempt));
            self.finish(id, Ending::Expired, Payload::EMPTY, links, fx);
        } else if lease <= fx.now || self.is_backed_up(link, run.waiting.priority, links) {
            if lease <= fx.now {
                fx.mark(Mark::LeaseLapsed);
            }
            fx.record(|| Event::Held(attempt));
            self.set_state(id, State::Held);
            if let Some(owner) = self.owner(link) {
                owner.held.push(id);
            }
            if !self.lapsed.contains(&link) {
                self.lapsed.push(link);
            }
        } else {
            let ready = Ready {
                run: id,
                until: lease.min(run.expires),
                assignment: run.assignment.clone(),
            };
            if ready.assignment.is_slotless() {
                fx.push(Output::Launch(ready));
                return self.set_state(id, State::Parked);
            }
            fx.push(Output::Offer(ready));
            self.set_state(id, State::Offered);
            self.offered.push_back(id);
            self.tick_soon(fx);
        }
    }
}
