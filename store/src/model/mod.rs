//! A store in memory, written to be plainly right. The simulator runs on it, and the real stores are
//! held to its answers.

mod gates;

use gates::Stage;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use tasklane_core::store::{
    Answer, Class, Gate, Heads, Insert, Inserted, Listing, MAX_HEADS, MAX_SCHEDULES, Op, Row,
};
use tasklane_core::store::{
    Save, ScheduleRow, Session, Settlement, Stamp, State, Survey, Template, Tick,
};

/// The tables.
#[derive(Clone, Debug, Default)]
pub struct Model {
    tasks: BTreeMap<String, Stored>,
    /// With their beats.
    sessions: BTreeMap<Session, u64>,
    schedules: BTreeMap<String, ScheduleRow>,
    /// The claims that count against each rate, and until when.
    starts: Vec<(String, Stamp)>,
}

#[derive(Clone, Debug)]
struct Stored {
    row: Row,
    session: Option<Session>,
    revision: u32,
    stage: Stage,
    /// Those that are not known to have succeeded.
    predecessors: BTreeSet<String>,
}

impl Stored {
    fn new(row: Row) -> Self {
        Self { row, session: None, revision: 0, stage: Stage::Limit, predecessors: BTreeSet::new() }
    }

    fn class(&self) -> Class {
        self.row.template.class(self.row.template.suspects(self.row.losses))
    }

    fn is_due(&self, now: Stamp) -> bool {
        self.row.state == State::Waiting && self.row.gate.is_none() && self.row.due <= now
    }

    fn claim(&mut self, session: Session) {
        (self.row.state, self.session, self.revision) = (State::Running, Some(session), 0);
        self.row.epoch += 1;
    }

    fn enter(&mut self, state: State, now: Stamp) {
        (self.row.state, self.session) = (state, None);
        self.row.ended = state.has_ended().then_some(now);
        if state == State::Waiting {
            self.set_stage(self.stage.min(Stage::Limit));
        }
    }
}

impl Model {
    /// Every task, by id.
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.tasks.values().map(|it| &it.row)
    }

    /// One task.
    pub fn row(&self, id: &str) -> Option<&Row> {
        self.tasks.get(id).map(|it| &it.row)
    }

    /// Applies one operation, at this time by the store's clock.
    pub fn apply(&mut self, op: &Op, now: Stamp) -> Answer {
        let whether = |changed: Option<()>| Answer::Count(changed.is_some().into());
        match op {
            Op::Insert(insert) => Answer::Inserted(now, self.insert(insert, now)),
            Op::Claim { session, classes, limit } => {
                Answer::Rows(self.claim(*session, classes, *limit, now))
            }
            Op::Admit(gates) => Answer::Admitted(self.admit(gates, now)),
            Op::Gates(after) => Answer::Gates(self.gates(after.as_ref())),
            Op::Settle(all) => {
                Answer::Count(all.iter().filter_map(|it| self.settle(it, now)).count())
            }
            Op::Save(save) => whether(self.save(save)),
            Op::Release { session, beats, is_lost } => {
                Answer::Count(self.release(*session, *beats, *is_lost, now))
            }
            Op::Heads(after) => Answer::Heads(self.heads(after.as_ref(), now)),
            Op::Survey(session, after) => {
                Answer::Survey(self.survey(*session, after.as_ref(), now))
            }
            Op::Get { ids, only_ended } => {
                let found: BTreeMap<_, _> =
                    ids.iter().filter_map(|id| Some((id, self.row(id)?))).collect();
                Answer::Rows(
                    found
                        .into_values()
                        .filter(|row| !only_ended || row.state.has_ended())
                        .cloned()
                        .collect(),
                )
            }
            Op::List(listing) => Answer::Rows(self.list(listing)),
            Op::Cancel(id, round) => whether(
                self.in_round(id, *round).filter(|it| !it.row.state.has_ended()).map(|it| {
                    it.enter(State::Cancelled, now);
                }),
            ),
            Op::Retry(id, round) => whether(self.retry(id, *round, now)),
            Op::Prune { failed, before, limit } => {
                Answer::Count(self.prune(*failed, *before, *limit))
            }
            Op::Declare(new) => {
                let blank = || ScheduleRow { is_paused: false, last: None, ..new.clone() };
                let old = self.schedules.entry(new.name.clone()).or_insert_with(blank);
                let route = |it: &Template| (it.name.clone(), it.version, it.labels.clone());
                let next = if old.cadence == new.cadence { old.next } else { new.next };
                *old = ScheduleRow {
                    next,
                    is_paused: old.is_paused,
                    last: old.last.take().filter(|_| route(&old.template) == route(&new.template)),
                    ..new.clone()
                };
                Answer::Count(1)
            }
            Op::Pause(name, is_paused) => {
                whether(self.schedules.get_mut(name).map(|it| it.is_paused = *is_paused))
            }
            Op::Unschedule(name) => whether(self.schedules.remove(name).map(drop)),
            Op::Schedules(after) => {
                self.schedules(self.schedules.values().filter(|it| it.name > *after), now)
            }
            Op::Upcoming => {
                let mut upcoming: Vec<_> =
                    self.schedules.values().filter(|it| !it.is_paused).collect();
                upcoming.sort_by_key(|it| it.next);
                self.schedules(upcoming.into_iter(), now)
            }
            Op::Tick(tick) => whether(self.tick(tick, now)),
        }
    }

    fn insert(&mut self, insert: &Insert, now: Stamp) -> Vec<Inserted> {
        let class = insert.template.class(false);
        let claim = insert
            .claim
            .filter(|_| !self.tasks.values().any(|it| it.is_due(now) && it.class() == class));
        let add = |(place, (id, task)): (usize, &(String, String))| {
            if self.tasks.contains_key(id) {
                return Inserted::No;
            }
            let row = Row::new(id.clone(), insert.template.clone(), task.clone(), now);
            let stored = self
                .tasks
                .entry(id.clone())
                .or_insert(Stored::new(Row { due: now + insert.delay, ..row }));
            if !insert.after.is_empty() {
                stored.predecessors = insert.after.iter().cloned().collect();
                stored.set_stage(Stage::Predecessors);
            }
            match claim.filter(|(_, count)| place < *count) {
                Some((session, _)) => stored.claim(session),
                None => return Inserted::Waiting,
            }
            Inserted::Claimed
        };
        insert.rows.iter().enumerate().map(add).collect()
    }

    fn claim(&mut self, session: Session, classes: &[Class], limit: usize, now: Stamp) -> Vec<Row> {
        let mut due: Vec<_> = self
            .tasks
            .values_mut()
            .filter(|it| it.is_due(now) && classes.contains(&it.class()))
            .collect();
        due.sort_by_key(|it| (Reverse(it.row.template.priority), it.row.due));
        due.truncate(limit);
        due.iter_mut().for_each(|it| it.claim(session));
        let rates = due.iter().filter_map(|it| it.row.template.rate.as_ref());
        self.starts.extend(rates.map(|rate| (rate.name.clone(), now + rate.period)));
        due.into_iter().map(|it| it.row.clone()).collect()
    }

    fn in_epoch(&mut self, id: &str, epoch: u32) -> Option<&mut Stored> {
        self.tasks.get_mut(id).filter(|it| (it.row.state, it.row.epoch) == (State::Running, epoch))
    }

    fn in_round(&mut self, id: &str, round: u32) -> Option<&mut Stored> {
        self.tasks.get_mut(id).filter(|it| it.row.round == round)
    }

    fn settle(&mut self, settlement: &Settlement, now: Stamp) -> Option<()> {
        let stored = self.in_epoch(&settlement.id, settlement.epoch)?;
        stored.enter(settlement.state, now);
        let row = &mut stored.row;
        row.failures += u32::from(settlement.has_failed);
        row.losses += u32::from(settlement.is_lost);
        row.result.clone_from(&settlement.result);
        settlement.errors.iter().for_each(|errors| row.errors.clone_from(errors));
        row.checkpoint.take_if(|_| settlement.state == State::Succeeded);
        if !settlement.delay.is_zero() {
            row.due = now + settlement.delay;
        }
        Some(())
    }

    fn save(&mut self, save: &Save) -> Option<()> {
        let stored =
            self.in_epoch(&save.id, save.epoch).filter(|it| it.revision <= save.revision)?;
        stored.revision = save.revision;
        stored.row.checkpoint = save.checkpoint.clone().or(stored.row.checkpoint.take());
        stored.row.progress = save.progress.or(stored.row.progress);
        Some(())
    }

    fn release(
        &mut self,
        session: Session,
        beats: Option<u64>,
        is_lost: bool,
        now: Stamp,
    ) -> usize {
        if beats.is_some_and(|beats| beats != self.sessions.get(&session).copied().unwrap_or(0)) {
            return 0;
        }
        self.sessions.remove(&session);
        let mut count = 0;
        for stored in self.tasks.values_mut().filter(|it| it.session == Some(session)) {
            stored.enter(State::Waiting, now);
            stored.row.losses += u32::from(is_lost);
            count += 1;
        }
        count
    }

    fn heads(&self, after: Option<&Class>, now: Stamp) -> Heads {
        let mut classes = BTreeMap::<Class, Stamp>::new();
        for stored in
            self.tasks.values().filter(|it| it.row.state == State::Waiting && it.row.gate.is_none())
        {
            let first = classes.entry(stored.class()).or_insert(stored.row.due);
            *first = stored.row.due.min(*first);
        }
        Heads {
            now,
            classes: classes
                .into_iter()
                .filter(|(class, _)| Some(class) > after)
                .take(MAX_HEADS)
                .collect(),
        }
    }

    fn survey(&mut self, session: Session, after: Option<&Class>, now: Stamp) -> Survey {
        *self.sessions.entry(session).or_default() += 1;
        let mut sessions: BTreeMap<_, _> =
            self.tasks.values().filter_map(|it| Some((it.session?, 0))).collect();
        sessions.extend(&self.sessions);
        sessions.remove(&session);
        let own = self.tasks.values().filter(|it| it.session == Some(session));
        let first_ended = |failed| {
            self.rows()
                .filter(|row| (row.state == State::Failed) == failed)
                .filter_map(|row| row.ended)
                .min()
        };
        let gates = self.gates(None);
        Survey {
            has_gates: !gates.is_empty(),
            has_successors: matches!(gates.first(), Some(Gate::After(_))),
            heads: self.heads(after, now),
            sessions: sessions.into_iter().collect(),
            claims: own.map(|it| (it.row.id.clone(), it.row.epoch)).collect(),
            next_tick: self.schedules.values().filter(|it| !it.is_paused).map(|it| it.next).min(),
            first_ended: [false, true].map(first_ended),
        }
    }

    fn list(&self, Listing { state, name, after, limit }: &Listing) -> Vec<Row> {
        let fits = |row: &&Row| {
            row.id > *after
                && state.is_none_or(|it| it == row.state)
                && name.as_ref().is_none_or(|it| *it == row.template.name)
        };
        let bare =
            |row: &Row| Row { task: String::new(), checkpoint: None, result: None, ..row.clone() };
        self.rows().filter(fits).take(*limit).map(bare).collect()
    }

    fn retry(&mut self, id: &str, round: u32, now: Stamp) -> Option<()> {
        let stored = self
            .in_round(id, round)
            .filter(|it| matches!(it.row.state, State::Failed | State::Cancelled))?;
        stored.enter(State::Waiting, now);
        let row = &mut stored.row;
        (row.round, row.due, row.failures, row.losses, row.result) = (round + 1, now, 0, 0, None);
        Some(())
    }

    fn prune(&mut self, failed: bool, before: Stamp, limit: usize) -> usize {
        let alike = self.rows().filter(|row| (row.state == State::Failed) == failed);
        let mut old: Vec<_> = alike
            .filter_map(|row| Some((row.ended.filter(|it| *it < before)?, row.id.clone())))
            .collect();
        old.sort_unstable();
        old.iter().take(limit).filter_map(|(_, id)| self.tasks.remove(id)).count()
    }

    fn schedules<'a>(&self, rows: impl Iterator<Item = &'a ScheduleRow>, now: Stamp) -> Answer {
        let read = |row: &ScheduleRow| {
            let last =
                row.last.as_ref().map(|(id, _)| (id.clone(), self.row(id).map(|task| task.state)));
            ScheduleRow { task: String::new(), last, ..row.clone() }
        };
        Answer::Schedules(now, rows.take(MAX_SCHEDULES).map(read).collect())
    }

    fn tick(&mut self, tick: &Tick, now: Stamp) -> Option<()> {
        let is_as_read = |it: &&mut ScheduleRow| {
            !it.is_paused && (&it.cadence, it.next) == (&tick.cadence, tick.at)
        };
        let schedule = self.schedules.get_mut(&tick.name).filter(is_as_read)?;
        schedule.next = tick.next;
        if let Some(id) = &tick.id {
            schedule.last = Some((id.clone(), None));
            let row = Row::new(id.clone(), schedule.template.clone(), schedule.task.clone(), now);
            self.tasks.entry(id.clone()).or_insert(Stored::new(row));
        }
        Some(())
    }
}
