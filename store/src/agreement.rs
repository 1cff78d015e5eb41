//! The property test that holds the model, SQLite and PostgreSQL to the same answers.

use crate::Postgres;
use crate::model::Model;
use crate::sql::IfEmpty;
use crate::sqlite::file::File;
use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};
use tasklane_core::Rng;
use tasklane_core::store::*;
use tasklane_test_postgres::Server;

const START: Stamp = Stamp(1_700_000_000_000_000);
/// They sort otherwise in most locales than by their bytes, and would be trouble outside a parameter.
const IDS: [&str; 10] = [
    "a",
    "B",
    "b",
    "a b",
    "é",
    "z",
    "'; DROP TABLE tasklane_tasks; --",
    "$1",
    "%_\\",
    "{\"NULL\"}",
];
const VALUES: [&str; 5] =
    ["null", "1e400", "{\"b\": 1,  \"a\": \"\\u0000\"}", "\"\u{1f980}\"", "18446744073709551616"];

struct Dice(Rng, Stamp);

impl Dice {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        self.0.pick(items).unwrap().clone()
    }

    fn maybe<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.flag().then(|| draw(self))
    }

    fn some<T>(&mut self, most: usize, mut draw: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..=self.0.below(most)).map(|_| draw(self)).collect()
    }

    fn flag(&mut self) -> bool {
        self.0.chance(0.5)
    }

    fn id(&mut self) -> String {
        self.pick(&IDS).into()
    }

    fn key(&mut self) -> String {
        self.pick(&["k:'", "k:'", "K"]).into()
    }

    fn gate(&mut self, model: &Model) -> Gate {
        let gates: Vec<_> = model.rows().filter_map(|row| row.gate.clone()).collect();
        match self.0.below(4) {
            0 => Gate::Ended(self.id()),
            1 => self.pick(&[Gate::After, Gate::Limit, Gate::Rate])(self.key()),
            _ => self.0.pick(&gates).cloned().unwrap_or(Gate::After(self.id())),
        }
    }

    fn insert(&mut self) -> Insert {
        let (template, has_predecessors) = (self.template(), self.0.chance(0.25));
        let after = self.some(2, Self::id).into_iter().filter(|_| has_predecessors);
        let has_gates = has_predecessors || template.first_gate().is_some();
        Insert {
            template,
            delay: self.delay(),
            after: BTreeSet::from_iter(after).into_iter().collect(),
            rows: self.some(4, |it| (it.id(), it.value())),
            claim: self.maybe(|it| (it.session(), it.0.below(3))).filter(|_| !has_gates),
        }
    }

    fn value(&mut self) -> String {
        self.pick(&VALUES).into()
    }

    fn session(&mut self) -> Session {
        Session(self.pick(&[i64::MIN, 0, 7]))
    }

    fn delay(&mut self) -> Duration {
        Duration::from_micros(self.pick(&[0, 0, 0, 1, 2_000_001]))
    }

    fn time(&mut self) -> Stamp {
        Stamp(self.1.0 + self.pick(&[-3_000_000, 0, 1, 1_000_000]))
    }

    fn template(&mut self) -> Template {
        Template {
            labels: self.pick(&["{}", "{}", "{}", "{\"gpu\":\"yes\"}"]).into(),
            priority: self.pick(&[0, 0, 0, i32::MIN, i32::MAX]),
            timeout: self.maybe(|_| Duration::from_millis(1500)),
            max_losses: self.pick(&[1, 2, 5]),
            retries: self.pick(&[0, 3]),
            needs: self.pick(&["{}", "{}", "{}", "{\"gpu\":1}"]).into(),
            limit: self.0.chance(0.3).then(|| (self.key(), self.pick(&[1, 2]))),
            rate: self.0.chance(0.2).then(|| Rate {
                name: self.key(),
                count: self.pick(&[1, 2]),
                period: Duration::from_millis(self.pick(&[1, 1500, 60_000])),
            }),
            ..Template::new(self.pick(&["task", "task", "Zed"]), self.pick(&[0, 0, 0, u32::MAX]))
        }
    }

    /// The id, epoch and round of a row, most often as they are.
    fn aim(&mut self, model: &Model) -> (String, u32, u32) {
        let running: Vec<_> = model
            .rows()
            .filter(|row| row.state == State::Running)
            .map(|row| row.id.clone())
            .collect();
        let id = if self.flag() && !running.is_empty() { self.pick(&running) } else { self.id() };
        let (epoch, round) = model.row(&id).map_or((0, 0), |row| (row.epoch, row.round));
        let off = self.pick(&[0, 0, 0, 0, 1]);
        (id, epoch.saturating_sub(off), round + off)
    }

    fn settlement(&mut self, model: &Model) -> Settlement {
        let ((id, epoch, _), state) =
            (self.aim(model), self.pick(&[State::Waiting, State::Succeeded, State::Failed]));
        let delay = if state == State::Waiting { self.delay() } else { Duration::ZERO };
        let (result, errors) =
            (self.maybe(Self::value).filter(|_| state.has_ended()), self.maybe(Self::value));
        Settlement {
            id,
            epoch,
            state,
            delay,
            result,
            errors,
            has_failed: self.flag(),
            is_lost: self.flag(),
            gate: None,
        }
    }

    fn op(&mut self, model: &Model) -> Op {
        let classes = model.rows().map(|row| row.template.class(row.template.suspects(row.losses)));
        let classes: Vec<_> = BTreeSet::from_iter(classes.chain([self.template().class(false)]))
            .into_iter()
            .collect();
        let (name, cadence) =
            (self.pick(&["tick", "Tock"]).to_owned(), self.pick(&["1", "1", "2"]).to_owned());
        let (id, epoch, round) = self.aim(model);
        match self.0.below(33) {
            26..32 => Op::Admit(self.some(3, |it| it.gate(model))),
            32 => Op::Gates(self.maybe(|it| it.gate(model))),
            0..4 => Op::Insert(self.insert()),
            4..7 => {
                let classes = classes.into_iter().filter(|_| self.0.chance(0.8)).collect();
                Op::Claim { session: self.session(), classes, limit: 1 + self.0.below(3) }
            }
            7..10 => {
                let (mut all, mut seen) =
                    (self.some(3, |it| it.settlement(model)), BTreeSet::new());
                all.retain(|it| seen.insert((it.id.clone(), it.epoch)));
                Op::Settle(all)
            }
            10 | 11 => Op::Save(Save {
                id,
                epoch,
                revision: self.pick(&[1, 2, u32::MAX]),
                checkpoint: self.maybe(|it| (it.value(), it.pick(&[vec![], vec![0, 255]]))),
                progress: self.maybe(|it| (it.pick(&[0, u64::MAX]), 5)),
            }),
            12 => Op::Release {
                session: self.session(),
                beats: self.maybe(|it| it.0.below(3) as u64),
                is_lost: self.flag(),
            },
            13 => Op::Heads(self.maybe(|it| it.pick(&classes))),
            14 | 15 => Op::Survey(self.session(), self.maybe(|it| it.pick(&classes))),
            16 => Op::Get { ids: self.some(6, Self::id), only_ended: self.flag() },
            17 => Op::List(Listing {
                state: self.maybe(|it| it.pick(State::ALL)),
                name: self.maybe(|it| it.template().name),
                after: self.maybe(Self::id).unwrap_or_default(),
                limit: 1 + self.0.below(6),
            }),
            18 => Op::Cancel(id, round),
            19 => Op::Retry(id, round),
            20 => {
                Op::Prune { failed: self.flag(), before: self.time(), limit: 1 + self.0.below(3) }
            }
            21 => {
                let (template, task, next) = (self.template(), self.value(), self.time());
                Op::Declare(ScheduleRow {
                    name,
                    cadence,
                    template,
                    task,
                    next,
                    is_paused: false,
                    last: None,
                })
            }
            22 if self.0.chance(0.3) => Op::Unschedule(name),
            22 => Op::Pause(name, self.0.chance(0.3)),
            23 if self.flag() => Op::Upcoming,
            23 => Op::Schedules(self.pick(&["", "Tock"]).into()),
            _ => {
                let Answer::Schedules(_, rows) =
                    model.clone().apply(&Op::Schedules(String::new()), self.1)
                else {
                    unreachable!()
                };
                let at = rows
                    .iter()
                    .find(|row| row.name == name && self.0.chance(0.8))
                    .map_or(self.1, |row| row.next);
                Op::Tick(Tick { name, cadence, at, next: self.time(), id: self.maybe(Self::id) })
            }
        }
    }
}

/// Gives `store` random calls, and wants the model's answers. Each kind of write must have had effect.
async fn agrees(
    seeds: std::ops::Range<u64>,
    mut store: impl AsyncFnMut(Option<&[Op]>, Stamp) -> Vec<Answer>,
) {
    let mut effective = Vec::new();
    for seed in seeds {
        let (mut dice, mut model) = (Dice(Rng::new(seed), START), Model::default());
        store(None, START).await;
        for call in 0..=100 {
            dice.1 = Stamp(dice.1.0 + dice.pick(&[0, 0, 1, 1_000_000, -500_000]));
            let all = Op::Get { ids: IDS.map(Into::into).into(), only_ended: false };
            let steps = dice.some(3, |dice| {
                let op = if call == 100 { all.clone() } else { dice.op(&model) };
                (model.apply(&op, dice.1), op)
            });
            let (expected, ops): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
            for ((answer, expected), op) in
                store(Some(&ops), dice.1).await.iter().zip(&expected).zip(&ops)
            {
                assert_eq!(answer, expected, "seed {seed}, call {call}: {op:?}");
                let kind = std::mem::discriminant(op);
                effective.extend(
                    (matches!(
                        answer,
                        Answer::Count(1..) | Answer::Admitted(Admitted { opened: 1.., .. })
                    ) && !effective.contains(&kind))
                    .then_some(kind),
                );
            }
        }
    }
    assert_eq!(effective.len(), 11);
}

const EMPTY: &str = "DELETE FROM tasklane_tasks; DELETE FROM tasklane_sessions; DELETE FROM tasklane_schedules; DELETE FROM tasklane_starts";

#[tokio::test]
async fn sqlite_answers_as_the_model_does() {
    let folder = tempfile::tempdir().unwrap();
    let mut file = File::open(&folder.path().join("tasks.db"), IfEmpty::Create).unwrap();
    file.connection.execute_batch("PRAGMA synchronous = OFF").unwrap();
    agrees(0..100, async |ops, now| match ops {
        Some(ops) => file.apply(ops, || now).unwrap(),
        None => file.connection.execute_batch(EMPTY).map(|()| Vec::new()).unwrap(),
    })
    .await;
}

/// A `now()` of the test's own comes first in the search path.
#[tokio::test]
async fn postgres_answers_as_the_model_does() {
    let Some(server) = Server::for_test() else { return };
    let (client, socket) =
        tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(socket);
    let clock = "CREATE TABLE clock AS SELECT now() AS reading; SET synchronous_commit = off; \
        CREATE FUNCTION public.now() RETURNS timestamptz STABLE LANGUAGE sql AS 'SELECT reading FROM clock'";
    client.batch_execute(clock).await.unwrap();
    let options = "?options=-csearch_path%3Dpublic,pg_catalog%20-csynchronous_commit%3Doff";
    let store = Postgres::connect(&(server.url() + options)).await.unwrap();
    agrees(0..20, async |ops, now| {
        client.execute("UPDATE clock SET reading = $1", &[&SystemTime::from(now)]).await.unwrap();
        match ops {
            Some(ops) => store.apply(ops.into()).await.unwrap(),
            None => client.batch_execute(EMPTY).await.map(|()| Vec::new()).unwrap(),
        }
    })
    .await;
}
