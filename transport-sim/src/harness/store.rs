//! The run's store: a model in simulated time, or a real database that the checks read.

use super::{Conditions, Harness};
use crate::plan::{Action, Trouble};
use crate::script::durable::Errand;
use crate::{Promise, Who};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tasklane::Rng;
use tasklane_core::internals::Bug;
use tasklane_core::store::{
    Answer, Answers, Listing, MAX_SCHEDULES, Op, Row, Stamp, State, StoreError,
};
use tasklane_store::model::Model;

/// What wall clocks, and the store's, show when a run begins.
pub(crate) const EPOCH: Duration = Duration::from_secs(1_700_000_000);
const PAGE: usize = 1000;

/// What becomes of one call.
pub(crate) struct Course {
    /// When it commits, if it does. That may be long after its caller was told that it failed.
    pub commits: Option<Duration>,
    /// When its caller hears, if that ever does.
    pub ends: Option<Duration>,
    pub error: Option<StoreError>,
}

impl Conditions {
    fn troubles(&self) -> impl Iterator<Item = (Trouble, Option<Who>, Duration)> {
        self.active.iter().filter_map(|(_, action)| match *action {
            Action::Store { trouble, node, by } => Some((trouble, node, by)),
            _ => None,
        })
    }

    pub fn is_store_troubled(&self) -> bool {
        self.troubles().next().is_some()
    }

    #[cfg(feature = "processes")]
    pub fn is_store_down(&self) -> bool {
        self.troubles().any(|(trouble, node, _)| (trouble, node) == (Trouble::Down, None))
    }

    /// `trip` is the longest that a call takes each way.
    pub fn course(&self, node: usize, trip: Duration, rng: &mut Rng) -> Course {
        let own = || self.troubles().filter(|it| it.1.is_none_or(|it| it == Who::Node(node)));
        let delay: Duration = own().filter(|it| it.0 == Trouble::Slow).map(|it| it.2).sum();
        let there = rng.between(trip / 4, trip + delay);
        let (commits, ends) = (Some(there), Some(there + rng.between(trip / 4, trip)));
        let late =
            rng.chance(0.5).then(|| there + rng.between(Duration::ZERO, Duration::from_secs(3)));
        let broken = |problem: &str| Some(StoreError::Unavailable(problem.into()));
        let mut course = |trouble| match trouble {
            Trouble::Down => Some(Course { commits: None, ends, error: broken("it is down") }),
            Trouble::Silent => Some(Course { commits: late, ends: None, error: None }),
            Trouble::Refusing if rng.chance(0.5) => Some(Course {
                commits: None,
                ends,
                error: Some(StoreError::Refused("its disk is full".into())),
            }),
            Trouble::LosingAnswers if rng.chance(0.5) => Some(Course {
                commits: late.or(commits),
                ends,
                error: broken("the connection broke"),
            }),
            _ => None,
        };
        own().find_map(|(trouble, ..)| course(trouble)).unwrap_or(Course {
            commits,
            ends,
            error: None,
        })
    }
}

/// Makes one call to a real database.
pub(crate) type Probe = Box<dyn Fn(Op) -> Answers + Send>;

#[derive(Default)]
pub(crate) struct Store {
    model: Model,
    /// It stands in the model's stead.
    pub real: Option<Probe>,
    pub bug: Option<Bug>,
    /// The calls that have yet to commit, each with whether its caller gets the answers.
    pending: BTreeMap<Call, (Arc<[Op]>, bool)>,
    answers: BTreeMap<Call, Answers>,
    calls: u64,
    /// Within one of turmoil's ticks, calls may commit out of the order of their times.
    last_commit: Duration,
}

/// When a call commits, and its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Call(Duration, u64);

impl Store {
    /// Whether a call that its caller has given up may still commit.
    pub fn has_late_calls(&self) -> bool {
        self.pending.values().any(|(_, is_answered)| !is_answered)
    }
}

impl Harness {
    pub(super) fn store_time(&self, at: Duration) -> Stamp {
        let stepped =
            self.conditions.troubles().fold(EPOCH + at, |time, (trouble, _, by)| match trouble {
                Trouble::ClockAhead => time + by,
                Trouble::ClockBehind => time.saturating_sub(by),
                _ => time,
            });
        Stamp(0) + stepped
    }

    /// Begins a node's call. Returns when it may [take the answers](Self::take_answers), if ever.
    pub fn call_store(
        &mut self,
        node: usize,
        ops: Arc<[Op]>,
        rng: &mut Rng,
    ) -> Option<(Duration, Call)> {
        let Course { commits, ends, error } = self.conditions.course(node, self.plan.latency, rng);
        self.store.calls += 1;
        let call = Call(self.now + commits.unwrap_or_default(), self.store.calls);
        if commits.is_some() {
            self.store.pending.insert(call, (ops, ends.is_some() && error.is_none()));
        }
        self.store.answers.extend(error.map(|error| (call, Err(error))));
        Some((ends?, call))
    }

    pub fn take_answers(&mut self, call: Call) -> Answers {
        if !self.store.answers.contains_key(&call) {
            self.commit_until(call.0);
        }
        self.store.answers.remove(&call).expect("it has failed or committed by now")
    }

    /// A call commits whatever has become of its caller.
    #[inline]
    pub(super) fn commit_until(&mut self, time: Duration) {
        while let Some(entry) = self.store.pending.first_entry().filter(|it| it.key().0 <= time) {
            let (call, (ops, is_answered)) = entry.remove_entry();
            self.store.last_commit = call.0.max(self.store.last_commit);
            let now = self.store_time(self.store.last_commit);
            let answers = ops.iter().map(|op| self.commit(op, now)).collect();
            self.check_claims();
            self.store.answers.extend(is_answered.then_some((call, Ok(answers))));
        }
    }

    fn commit(&mut self, op: &Op, now: Stamp) -> Answer {
        let model = &mut self.store.model;
        if let (Op::Insert(insert), true) = (op, Bug::GateIgnored.is(self.store.bug)) {
            let mut insert = insert.clone();
            insert.template.limit = None;
            return model.apply(&Op::Insert(insert), now);
        }
        let (Op::Settle(all), true) = (op, Bug::EpochIgnored.is(self.store.bug)) else {
            return model.apply(op, now);
        };
        let mut all = all.clone();
        all.iter_mut().for_each(|it| it.epoch = model.row(&it.id).map_or(0, |row| row.epoch));
        model.apply(&Op::Settle(all), now)
    }

    /// No more rows are claimed at once than the largest size that a plan states for their limit.
    fn check_claims(&mut self) {
        let limit_of = |group: usize| {
            let spec = self.plan.tasks.get(group)?;
            spec.durable.as_ref().and(spec.limit.as_ref())
        };
        if (0..self.plan.tasks.len()).all(|group| limit_of(group).is_none()) {
            return;
        }
        let mut claimed = BTreeMap::<u8, (u8, usize)>::new();
        for row in self.store.model.rows().filter(|row| row.state == State::Running) {
            let group = serde_json::from_str(&row.task).ok().map(|Errand { group }| group);
            let Some(limit) = group.and_then(limit_of) else { continue };
            let (size, count) = claimed.entry(limit.key).or_default();
            (*size, *count) = (limit.size.max(*size), *count + 1);
        }
        if let Some((key, (size, count))) = claimed.into_iter().find(|(_, it)| it.1 > it.0.into()) {
            let what =
                format!("{count} durable tasks are claimed under the limit \"{key}\" of {size}");
            self.violate(Promise::LimitsHold, what, None);
        }
    }

    /// The harness's own call, which only a real database can fail.
    fn probe(&mut self, op: Op) -> Option<Answer> {
        let now = self.store_time(self.now);
        match &self.store.real {
            Some(real) => real(op).ok()?.pop(),
            None => Some(self.store.model.apply(&op, now)),
        }
    }

    /// The store's time and all its rows, once its schedules are paused so that the run can end.
    pub(super) fn read_store(&mut self) -> Option<(Stamp, Vec<Row>)> {
        let now = loop {
            let Answer::Schedules(now, running) = self.probe(Op::Upcoming)? else { return None };
            let is_all = running.len() < MAX_SCHEDULES;
            running
                .into_iter()
                .try_for_each(|it| self.probe(Op::Pause(it.name, true)).map(drop))?;
            if is_all {
                break now;
            }
        };
        let mut rows = Vec::<Row>::new();
        loop {
            let after = rows.last().map(|row| row.id.clone()).unwrap_or_default();
            let listing = Listing { state: None, name: None, after, limit: PAGE };
            let Answer::Rows(page) = self.probe(Op::List(listing))? else { return None };
            let get =
                Op::Get { ids: page.iter().map(|row| row.id.clone()).collect(), only_ended: false };
            let Answer::Rows(whole) = self.probe(get)? else { return None };
            rows.extend(whole);
            if page.len() < PAGE {
                return Some((now, rows));
            }
        }
    }
}
