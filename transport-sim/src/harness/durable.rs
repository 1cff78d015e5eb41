//! The promises about durable tasks: what callers and bodies saw, against what the store holds.

use super::Harness;
use super::review::Pending;
use crate::history::History;
use crate::plan::{Action, Ending, Trouble};
use crate::script::durable::{Errand, Outcome, Sighting, schedule_name};
use crate::{FaultKind, FaultRecord, Promise};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tasklane_core::store::{Row, Stamp, State};

/// What has been seen of one id.
#[derive(Default)]
struct Book {
    /// The soonest that any submission of it may start.
    earliest: Option<Duration>,
    /// The groups whose tasks were acknowledged under it, and those that were told of a conflict.
    acked: BTreeSet<usize>,
    refused: BTreeSet<usize>,
    outcomes: BTreeSet<Outcome>,
    is_retried: bool,
    /// The epochs in which a body began, and the latest whose checkpoint has returned.
    runs: BTreeSet<u32>,
    saved: Option<u32>,
    /// When the first did.
    began: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Books {
    by_id: BTreeMap<String, Book>,
    /// When each group's schedule was known to be stored.
    declared: BTreeMap<usize, Duration>,
    /// When the harness paused them.
    paused: Option<Duration>,
}

type Broken = (Promise, String);

fn require(holds: bool, promise: Promise, problem: impl FnOnce() -> String) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err((promise, problem())) }
}

fn troubles(history: &History) -> impl Iterator<Item = (Trouble, Duration)> {
    history.faults.iter().filter_map(|it| match it.fault.action {
        Action::Store { trouble, by, .. } => Some((trouble, by)),
        _ => None,
    })
}

/// How far the store's clock has been stepped, in all.
fn steps(history: &History) -> Duration {
    troubles(history)
        .filter(|it| matches!(it.0, Trouble::ClockAhead | Trouble::ClockBehind))
        .map(|it| it.1)
        .sum()
}

impl Harness {
    pub(super) fn note_sighting(&mut self, id: String, sighting: Sighting) {
        if let Err((promise, problem)) = self.enter_sighting(&id, sighting) {
            self.violate_durable(promise, &id, &problem);
        }
    }

    /// When the last call that a fault has left without an answer is given up, which is after three leases.
    pub(super) fn last_hanging_call(&self, timeout: Duration) -> Duration {
        let is_silent = |it: &&FaultRecord| {
            matches!(it.fault.action, Action::Store { trouble: Trouble::Silent, .. })
        };
        let ends =
            self.history.faults.iter().filter(is_silent).map(|it| it.ended.unwrap_or(it.began));
        let lease = (2 * timeout).max(Duration::from_secs(6));
        ends.max().map_or(Duration::ZERO, |end| self.now - self.history.now + end + 3 * lease)
    }

    fn violate_durable(&mut self, promise: Promise, id: &str, problem: &str) {
        let task = self.history.claims_of(id).last().map(|task| task.id);
        self.violate(promise, format!("{id:?} {problem}"), task);
    }

    fn enter_sighting(&mut self, id: &str, sighting: Sighting) -> Result<(), Broken> {
        let now = self.history.now;
        if let Sighting::Declared(group) = sighting {
            self.books.declared.entry(group).or_insert(now);
            return Ok(());
        }
        let book = self.books.by_id.entry(id.into()).or_default();
        match sighting {
            Sighting::Submitting(delay) => {
                book.earliest = Some((now + delay).min(book.earliest.unwrap_or(Duration::MAX)))
            }
            Sighting::Acked(group) => _ = book.acked.insert(group),
            Sighting::Conflict(group) => _ = book.refused.insert(group),
            Sighting::Missing => {
                return Err((Promise::AckIsKept, "was acknowledged, and is not found".into()));
            }
            Sighting::Retrying => book.is_retried = true,
            Sighting::Told(outcome) => _ = book.outcomes.insert(outcome),
            Sighting::Saved(epoch) => book.saved = book.saved.max(Some(epoch)),
            Sighting::Began { epoch, resumes } => {
                book.began.get_or_insert(now);
                require(book.runs.insert(epoch), Promise::OneOutcome, || {
                    format!("began twice under its claim {epoch}")
                })?;
                let is_early = !book.is_retried
                    && book
                        .earliest
                        .is_some_and(|it| now + steps(&self.history) + self.rules.grain < it);
                require(!is_early, Promise::DurableEnds, || "began before it was due".into())?;
                let saved = book.saved.filter(|saved| *saved < epoch);
                require(resumes >= saved, Promise::AckIsKept, || {
                    "began without a checkpoint that had returned".into()
                })?;
            }
            Sighting::Declared(_) => {}
        }
        require(book.acked.len() < 2, Promise::OnePerId, || {
            "was acknowledged for two different tasks".into()
        })?;
        let is_final = |it: &&Outcome| !book.is_retried || matches!(it, Outcome::Value(_));
        require(book.outcomes.iter().filter(is_final).count() < 2, Promise::OneOutcome, || {
            format!("has had the outcomes {:?}", book.outcomes)
        })
    }

    /// Reads the store and judges it. Returns what it still waits for.
    pub(super) fn review_store(&mut self) -> Option<Pending> {
        let waits = |what: &str| Some((Promise::DurableEnds, what.to_owned(), None));
        if !self.rules.has_stores.contains(&true) || self.counts.test_runs {
            return None;
        } else if self.store.has_late_calls() {
            return waits("a call to the store has not ended");
        }
        let Some((now, rows)) = self.read_store() else {
            return waits("the store cannot be read")
                .filter(|_| !self.conditions.is_store_troubled());
        };
        self.books.paused.get_or_insert(self.history.now);
        if let Err((id, (promise, problem))) = self.judge_store(&rows) {
            self.violate_durable(promise, &id, &problem);
        }
        // A user's test is not kept waiting for a task of next week.
        let is_open = |row: &&Row| !row.state.has_ended() && (!self.is_test || row.due <= now);
        let is_due = |row: &&Row| is_open(row) && self.can_be_run(row);
        // One that cannot run may keep others at their gates.
        let all_can_end = rows.iter().all(|row| row.state.has_ended() || is_due(&row));
        let open =
            rows.iter().filter(is_due).find(|row| row.gate.is_none() || all_can_end).map(|row| {
                let task = self.history.claims_of(&row.id).last().map(|task| task.id);
                (Promise::DurableEnds, format!("{:?} is still {}", row.id, row.state.name()), task)
            });
        self.history.durable_tasks = rows.into_iter().map(Into::into).collect();
        open
    }

    /// Whether some node reaches both the store and a worker that may run the row.
    fn can_be_run(&self, Row { template, .. }: &Row) -> bool {
        let Ok(labels) = serde_json::from_str::<BTreeMap<String, String>>(&template.labels) else {
            return false;
        };
        let needs = serde_json::from_str::<BTreeMap<String, u32>>(&template.needs);
        let Ok(needs) = needs else { return false };
        let is_eligible = |life: usize| {
            let node = &self.history.lives[life];
            let has_labels =
                labels.iter().all(|(key, value)| node.member.label(key) == Some(value));
            let has_task =
                node.member.tasks().any(|it| it == (&template.name[..], template.version));
            node.ended.is_none()
                && node.leave_by.is_none()
                && node.member.slots() > 0
                && has_labels
                && needs.iter().all(|(name, need)| node.member.resource(name) >= *need)
                && has_task
        };
        let mut claimants = self.awake().filter(|(node, _)| self.rules.has_stores[*node]);
        !self.conditions.is_store_troubled()
            && claimants.any(|(_, life)| {
                let claimant = &self.history.lives[life];
                let peers =
                    claimant.peers.iter().filter(|(peer, view)| view.linked && **peer != life);
                let mut in_view = peers.map(|(peer, _)| *peer).chain([life]);
                in_view.clone().count() >= claimant.budgets.min_members && in_view.any(is_eligible)
            })
    }

    fn judge_store(&self, rows: &[Row]) -> Result<(), (String, Broken)> {
        for (id, book) in &self.books.by_id {
            let row = rows.binary_search_by(|row| row.id.cmp(id)).ok().map(|place| &rows[place]);
            let verdict = match row {
                Some(row) => self.judge_row(row, book),
                None => require(book.acked.is_empty(), Promise::AckIsKept, || {
                    "was acknowledged, and is not stored".into()
                }),
            };
            verdict.map_err(|broken| (id.clone(), broken))?;
        }
        if self
            .history
            .faults
            .iter()
            .all(|it| matches!(it.fault.kind(), FaultKind::Leave | FaultKind::Join))
            && let Some(row) = rows.iter().find(|row| row.losses > 0)
        {
            return Err((
                row.id.clone(),
                (Promise::RollIsFree, "counts a lost node, though nodes have only left".into()),
            ));
        }
        self.judge_chains(rows)?;
        let mut groups = 0..self.plan.tasks.len();
        groups.try_for_each(|group| {
            self.judge_ticks(group, rows)
                .map_err(|it| (schedule_name(group), (Promise::TickOnce, it)))
        })
    }

    /// A task of a chain has begun only if the one before it has succeeded, which began before it.
    fn judge_chains(&self, rows: &[Row]) -> Result<(), (String, Broken)> {
        let began = |id: &String| self.books.by_id.get(id)?.began;
        for (group, spec) in self.plan.tasks.iter().enumerate() {
            let Some(own) = spec.durable.as_ref().filter(|it| it.ids == 0) else { continue };
            for nth in 0..spec.count {
                let id = own.id(group, nth);
                let Some((earlier, at)) = own.predecessor(group, nth).zip(began(&id)) else {
                    continue;
                };
                let has_succeeded =
                    rows.iter().any(|it| it.id == earlier && it.state == State::Succeeded);
                let was_in_time =
                    began(&earlier).is_some_and(|it| it + spec.work / 2 <= at + self.rules.grain);
                let problem = || format!("began before {earlier:?} had succeeded");
                require(has_succeeded && was_in_time, Promise::DurableEnds, problem)
                    .map_err(|it| (id, it))?;
            }
        }
        Ok(())
    }

    fn judge_row(&self, row: &Row, book: &Book) -> Result<(), Broken> {
        let Errand { group } =
            serde_json::from_str(&row.task).map_err(|it| (Promise::ValueIsTrue, it.to_string()))?;
        require(book.acked.iter().all(|it| *it == group), Promise::OnePerId, || {
            "is not the task that was acknowledged".into()
        })?;
        require(!book.refused.contains(&group), Promise::OnePerId, || {
            "was refused as a conflict with itself".into()
        })?;
        let value = row.result.as_deref().and_then(|it| it.parse().ok());
        let stored = match row.state {
            State::Succeeded => Some(Outcome::Value(value.unwrap_or(0))),
            State::Failed => Some(Outcome::Failed),
            State::Cancelled => Some(Outcome::Cancelled),
            _ => None,
        };
        require(
            row.state != State::Succeeded || value == Some(row.epoch),
            Promise::OneOutcome,
            || format!("has the value of claim {value:?}, and its last claim is {}", row.epoch),
        )?;
        let is_final = |it: &&Outcome| !book.is_retried || matches!(it, Outcome::Value(_));
        require(
            book.outcomes.iter().filter(is_final).all(|it| Some(*it) == stored),
            Promise::OneOutcome,
            || {
                format!(
                    "was said to have ended as {:?}, and is stored as {stored:?}",
                    book.outcomes
                )
            },
        )?;

        let (history, spec) = (&self.history, &self.plan.tasks[group]);
        let has_only =
            |kinds: &[FaultKind]| history.faults.iter().all(|it| kinds.contains(&it.fault.kind()));
        let was_rerun = !book.is_retried
            && row.state.has_ended()
            && book.runs.len() > row.failures as usize + 1;
        if has_only(&[FaultKind::Leave, FaultKind::Join]) {
            let is_sound = spec.ends == Ending::Value && spec.attempt_timeout.is_none();
            require(!is_sound || row.failures == 0, Promise::RollIsFree, || {
                "has lost a retry to a leave".into()
            })?;
            let had_time = history.lives.iter().all(|life| !life.grace_ended);
            require(!(had_time && was_rerun), Promise::RollIsFree, || {
                "ran again, though every leave had time".into()
            })?;
        }
        // Two calls in a row that hang outlast the time for which a linked node keeps its claims.
        let may_hand_over = troubles(history).filter(|it| it.0 == Trouble::Silent).count() > 1
            || history
                .faults
                .iter()
                .any(|it| it.ended.unwrap_or(history.now) - it.began > Duration::from_secs(10));
        require(
            !(has_only(&[FaultKind::Store]) && was_rerun) || may_hand_over,
            Promise::AtMostOnce,
            || "ran again, though only the store had faults".into(),
        )
    }

    /// The instant that follows a tick is the first after that was made or, unless ticks overlap, after
    /// it ended.
    fn judge_ticks(&self, group: usize, rows: &[Row]) -> Result<(), String> {
        let Some((spec, interval)) =
            self.plan.tasks[group].durable.as_ref().and_then(|it| Some((it, it.schedule?)))
        else {
            return Ok(());
        };
        let (prefix, micros) = (schedule_name(group) + "@", interval.as_micros() as i64);
        let instant =
            |row: &Row| Some(Stamp(row.id.strip_prefix(&prefix)?.parse::<i64>().ok()? * 1000));
        let ticks: BTreeMap<_, _> =
            rows.iter().filter_map(|row| Some((instant(row)?, row))).collect();
        if let Some(at) = ticks.keys().find(|at| at.0 % micros != 0) {
            return Err(format!("has made a task for {at:?}, which is none of its instants"));
        }
        let was_due =
            self.books.declared.get(&group).map(|at| *at + interval + Duration::from_secs(2));
        if self.history.faults.is_empty()
            && ticks.is_empty()
            && was_due.is_some_and(|at| Some(at) < self.books.paused)
        {
            return Err("has made no task".into());
        }
        let pairs =
            ticks.iter().zip(ticks.iter().skip(1)).filter(|_| steps(&self.history).is_zero());
        for ((at, last), (next_at, next)) in pairs {
            let free = if spec.overlaps { Some(last.created) } else { last.ended };
            if next.created < *next_at {
                return Err(format!("has made {:?} before its instant", next.id));
            } else if free.is_none_or(|free| next.created < free) && !spec.overlaps {
                return Err(format!("has made {:?} while {:?} had not ended", next.id, last.id));
            } else if free.is_some_and(|free| next_at.0 > (free.max(*at).0 / micros + 1) * micros) {
                return Err(format!(
                    "has left out an instant between {:?} and {:?}",
                    last.id, next.id
                ));
            }
        }
        Ok(())
    }
}
