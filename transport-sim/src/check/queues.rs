//! `queue-order` for a queue policy whose order the checker does not know.
//!
//! A spy between the core and the policy notes what the policy says. Starts and sends are then held
//! against those notes.

use super::idleness::{failures_of_kind, is_free};
use super::scheduling::is_eligible;
use super::{Rules, Step, Verdict, ensure};
use crate::history::{Queued, TaskRecord};
use parking_lot::Mutex;
use std::any::type_name;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tasklane::policies::{BacklogOrder, FairShare, Fifo, Position, Priority};
use tasklane::policies::{QueuePolicy, Turn, Waiting};
use tasklane::{AttemptId, NodeId, TaskId};
use tasklane_core::internals::{Event, Fixture, Settings};

type Rank = (Reverse<(i32, u16)>, i64, u64);

/// What one life's queue policy has said.
#[derive(Default)]
pub(crate) struct Notes {
    /// In the order of their pops, each with a newcomer that is to go before it.
    popped: Vec<(Waiting, Option<AttemptId>)>,
    /// The tasks that have not been sent.
    backlog: BTreeSet<(Rank, TaskId)>,
    ranks: BTreeMap<TaskId, Rank>,
    /// The policy takes batches, and yet has popped the first of these before the second.
    reordered: Option<(AttemptId, AttemptId)>,
}

impl Rules {
    /// Puts a spy around the queue policy of a node that is starting, unless its order is known.
    pub fn watch_queue(
        &mut self,
        node: usize,
        policy: Box<dyn QueuePolicy>,
    ) -> Box<dyn QueuePolicy> {
        let known = [type_name::<Priority>(), type_name::<Fifo>(), type_name::<FairShare>()];
        if known.contains(&policy.name()) {
            self.queues.remove(&node);
            return policy;
        }
        let notes = Arc::<Mutex<Notes>>::default();
        self.queues.insert(node, notes.clone());
        let fixture = Fixture::new(0, |_, _| {});
        Box::new(Spy { policy, notes, held: 0, batchable: BTreeMap::new(), fixture })
    }
}

/// What the items of a batch have in common.
type Likeness = (NodeId, &'static str, i32);

/// It takes no batches, since it could not see them. Instead it checks that a policy which does would
/// have kept their order.
struct Spy {
    policy: Box<dyn QueuePolicy>,
    notes: Arc<Mutex<Notes>>,
    /// How many attempts the policy has.
    held: usize,
    /// Those that could have passed it in a batch, in the order of their arrival.
    batchable: BTreeMap<(Likeness, u64), AttemptId>,
    fixture: Fixture,
}

impl Spy {
    fn batchable_key(&self, attempt: &Waiting) -> Option<(Likeness, u64)> {
        let is_plain = attempt.depth() == 0
            && attempt.attempt_id().number() == 1
            && (attempt.deadline(), attempt.key(), attempt.tenant()) == (None, None, None);
        (is_plain && self.policy.takes_batches() && self.policy.can_look_ahead())
            .then(|| ((attempt.owner(), attempt.name(), attempt.priority()), attempt.arrival()))
    }

    /// A policy that looks ahead may be wrong about `overtakes`. While it is empty, it can be asked
    /// which of the two it would really pop.
    fn would_pop_first(&mut self, newcomer: Waiting, popped: Waiting) -> bool {
        self.policy.push(popped);
        self.policy.push(newcomer);
        self.fixture.now = self.fixture.now.max(newcomer.since());
        let is_first = self.fixture.pop(&mut *self.policy) == Some(newcomer);
        self.policy.remove(if is_first { &popped } else { &newcomer });
        is_first
    }

    fn note_newcomer(&mut self, newcomer: Waiting) {
        let notes = self.notes.clone();
        let (popped, looks_ahead) = (&mut notes.lock().popped, self.policy.can_look_ahead());
        // A total order is spoken for by its last entry.
        let first = if looks_ahead { popped.len().saturating_sub(1) } else { 0 };
        for (earlier, overtaker) in &mut popped[first..] {
            if self.policy.overtakes(&newcomer, earlier)
                || (looks_ahead && self.held == 0 && self.would_pop_first(newcomer, *earlier))
            {
                *overtaker = Some(newcomer.attempt_id());
            }
        }
    }
}

impl QueuePolicy for Spy {
    fn name(&self) -> &'static str {
        self.policy.name()
    }

    fn push(&mut self, attempt: Waiting) {
        let returned = self.notes.lock().popped.extract_if(.., |(it, _)| *it == attempt).count();
        if returned == 0 {
            self.note_newcomer(attempt);
        }
        self.held += 1;
        self.batchable.extend(self.batchable_key(&attempt).map(|key| (key, attempt.attempt_id())));
        self.policy.push(attempt);
    }

    fn pop(&mut self, cx: &mut Turn<'_>) -> Option<Waiting> {
        let attempt = self.policy.pop(cx)?;
        self.held = self.held.saturating_sub(1);
        if let Some(key) = self.batchable_key(&attempt) {
            self.batchable.remove(&key);
            if let Some((_, earlier)) = self.batchable.range((key.0, 0)..key).next() {
                self.notes.lock().reordered = Some((attempt.attempt_id(), *earlier));
            }
        }
        self.notes.lock().popped.push((attempt, None));
        Some(attempt)
    }

    fn remove(&mut self, attempt: &Waiting) {
        self.held = self.held.saturating_sub(1);
        self.batchable_key(attempt).map(|key| self.batchable.remove(&key));
        self.policy.remove(attempt);
    }

    fn can_look_ahead(&self) -> bool {
        self.policy.can_look_ahead()
    }

    fn overtakes(&self, newcomer: &Waiting, popped: &Waiting) -> bool {
        self.policy.overtakes(newcomer, popped)
    }

    fn backlog_order(&self) -> Option<Box<dyn BacklogOrder>> {
        Some(Box::new(OrderSpy(self.policy.backlog_order()?, self.notes.clone())))
    }
}

struct OrderSpy(Box<dyn BacklogOrder>, Arc<Mutex<Notes>>);

impl BacklogOrder for OrderSpy {
    fn position(&mut self, task: &Waiting) -> Position {
        let (position, id) = (self.0.position(task), task.attempt_id().task());
        let urgency = Reverse((position.weigh(task.priority()), task.depth()));
        let (rank, mut notes) = ((urgency, position.number(), task.arrival()), self.1.lock());
        notes.backlog.insert((rank, id));
        notes.ranks.insert(id, rank);
        position
    }

    fn on_ended(&mut self, task: &Waiting, position: Position, has_run: bool) {
        self.0.on_ended(task, position, has_run);
    }
}

#[inline(always)]
pub(super) fn keeps_to_the_policy(step: &Step) -> Verdict {
    let node = &step.history.lives[step.life];
    let Some(notes) = step.rules.queues.get(&node.node) else { return Ok(()) };
    let mut notes = notes.lock();
    if let Some((later, earlier)) = notes.reordered.take() {
        let [later, earlier] = [later, earlier].map(|id| step.history.attempt_name(id));
        return Err(format!(
            "{} takes batches, but popped {later} before {earlier}, which is like it and came first",
            node.queue
        ));
    }
    let mut leave_backlog = |task| {
        let rank = notes.ranks.remove(&task)?;
        notes.backlog.take(&(rank, task))
    };
    match step.event {
        Event::Resolved(task, _) => _ = leave_backlog(*task),
        Event::Placed(id, worker) => {
            if let (Some(sent), Some(task)) = (leave_backlog(id.task()), step.task) {
                let ahead = notes.backlog.range(..sent).filter_map(|it| step.history.task(it.1));
                return none_could_go_first(step, (task, worker), ahead);
            }
        }
        Event::Dequeued(id) | Event::Held(id) | Event::Overdrawn(id) => {
            notes.popped.retain(|(it, _)| it.attempt_id() != *id)
        }
        Event::Pulled(id) => return starts_in_turn(step, *id, &mut notes),
        _ => {}
    }
    Ok(())
}

fn starts_in_turn(step: &Step, id: AttemptId, notes: &mut Notes) -> Verdict {
    let (history, name) = (step.history, |id| step.history.attempt_name(id));
    let waiting = &history.lives[step.life].waiting;
    let is_exempt =
        history.attempt(id).is_none_or(|(task, it)| !task.takes_slot() || it.is_overdrawn);
    let place = notes.popped.iter().position(|(it, _)| it.attempt_id() == id);
    let overtaker = place.and_then(|place| notes.popped.remove(place).1);
    // One that was taken off the queue just too late is no longer in it.
    if is_exempt || !waiting.iter().any(|it| it.attempt == id) {
        return Ok(());
    }
    let Some(place) = place else {
        return Err(format!("{} got a slot, though the queue policy has not popped it", name(id)));
    };
    let has_waited = |rival: &AttemptId| {
        let is_it = |it: &Queued| it.attempt == *rival && it.free_since < Some(history.now);
        waiting.iter().filter(|it| it.free_since.is_some()).any(is_it)
    };
    let earlier = notes.popped[..place].iter().map(|(it, _)| it.attempt_id());
    match earlier.chain(overtaker).find(has_waited) {
        Some(rival) => Err(format!(
            "{} got a slot before {}, which {} would pop first",
            name(id),
            name(rival),
            history.lives[step.life].queue
        )),
        None => Ok(()),
    }
}

/// Judges only plain tasks of one type on a sound cluster, since those surely want the same room.
fn none_could_go_first<'a>(
    step: &Step,
    (task, worker): (&TaskRecord, &tasklane::Member),
    ahead: impl Iterator<Item = &'a TaskRecord>,
) -> Verdict {
    let (history, rules, owner) = (step.history, step.rules, &step.history.lives[step.life]);
    let is_plain = |it: &TaskRecord| {
        let is_root = it.parent.is_none() && it.step.is_none() && it.options.terms.is_none();
        is_root && is_free(it, rules) && (rules.follows_load)(it) && !it.cancel_asked
    };
    let is_sound = || {
        history.faults.is_empty()
            && owner.budgets.max_task_bytes >= Settings::default().max_task_bytes
            && history
                .life_of(worker.id())
                .is_some_and(|it| failures_of_kind(history, task, it) == 0)
    };
    for rival in ahead.filter(|it| (it.name, it.version) == (task.name, task.version)) {
        let could_go = is_plain(task)
            && is_plain(rival)
            && is_eligible(rival, &owner.member, worker) == Some(true);
        ensure!(
            !could_go || !is_sound(),
            "{} was sent before {}, which {} puts first",
            history.task_name(task.id),
            history.task_name(rival.id),
            owner.queue
        );
    }
    Ok(())
}
