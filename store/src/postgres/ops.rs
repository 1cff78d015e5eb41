//! Each operation in PostgreSQL, as one unnamed statement that takes its rows as arrays.

use crate::sql::{self, CLASS, Cells, FIRST_GATE, IS_OPEN, Param, ROW, Statement, TEMPLATE, int};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::SystemTime;
use tasklane_core::store::{Admitted, Gate, MAX_ADMITTED, MAX_GATES};
use tasklane_core::store::{
    Answer, Class, Heads, Insert, Inserted, MAX_HEADS, Op, Session, Settlement, Stamp, Survey,
};
use tokio_postgres::types::{FromSql, ToSql, Type};
use tokio_postgres::{Client, Error, Row};

pub(super) struct Query<'a> {
    sql: String,
    params: Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>,
}

impl<'a> Query<'a> {
    fn new(sql: String, params: Vec<Param<'a>>) -> Self {
        params.into_iter().fold(Self { sql, params: Vec::new() }, |query, param| match param {
            Param::Int(it) => query.with(it, Type::INT8),
            Param::Flag(it) => query.with(it, Type::BOOL),
            Param::Time(it) => query.with(SystemTime::from(it), Type::TIMESTAMPTZ),
            Param::Text(it) => query.with(it, Type::TEXT),
            Param::Bytes(it) => query.with(it, Type::BYTEA),
        })
    }

    fn with(mut self, param: impl ToSql + Send + Sync + 'a, of_type: Type) -> Self {
        self.params.push((Box::new(param), of_type));
        self
    }

    /// Adds an array with one cell of each row.
    fn column<R, T: ToSql + Send + Sync + 'a>(
        self,
        rows: &'a [R],
        cell: impl Fn(&'a R) -> T,
        of_type: Type,
    ) -> Self {
        self.with(rows.iter().map(cell).collect::<Vec<_>>(), of_type)
    }

    pub fn of(op: &'a Op) -> Self {
        if let Some(Statement(sql, params)) = sql::statement(op) {
            return Self::new(sql, params);
        }
        match op {
            Op::Insert(it) => insert(it),
            Op::Claim { session, classes, limit } => claim(*session, classes, *limit),
            Op::Admit(gates) => {
                let sql = format!("SELECT * FROM tasklane_admit($1, {MAX_ADMITTED})");
                Self::new(sql, Vec::new()).column(gates, Gate::to_string, Type::TEXT_ARRAY)
            }
            Op::Gates(after) => {
                let after = after.as_ref().map(Gate::to_string).unwrap_or_default();
                Self::new(gates(), Vec::new()).with(after, Type::TEXT)
            }
            Op::Settle(all) => settle(all),
            Op::Release { session, beats, is_lost } => Self::new(
                release(),
                vec![int(session.0), Param::Int(beats.map(u64::cast_signed)), int(*is_lost)],
            ),
            Op::Heads(after) => Self::new(
                format!("WITH RECURSIVE {} {HEAD_ROWS}", heads()),
                sql::class_params(after.as_ref()),
            ),
            Op::Survey(session, after) => {
                Self::new(survey(), sql::class_params(after.as_ref())).with(session.0, Type::INT8)
            }
            Op::Get { ids, only_ended } => {
                let sql = format!(
                    "SELECT found.* FROM (SELECT DISTINCT unnest($2)) AS wanted (wanted_id), \
                     LATERAL (SELECT {ROW} FROM tasklane_tasks WHERE id = wanted_id LIMIT 1) AS found \
                     WHERE ended IS NOT NULL OR NOT $1 ORDER BY id"
                );
                Self::new(sql, vec![Param::Flag(*only_ended)]).with(ids, Type::TEXT_ARRAY)
            }
            Op::Tick(tick) => {
                let sql = format!(
                    "WITH ticked AS ({} RETURNING *), made AS (INSERT INTO tasklane_tasks ({TEMPLATE}, task, id) \
                     SELECT {TEMPLATE}, task, $5 FROM ticked WHERE $5 IS NOT NULL ON CONFLICT (id) DO NOTHING) \
                     SELECT FROM ticked",
                    sql::TICK
                );
                Self::new(sql, sql::tick_params(tick))
            }
            op => unreachable!("{op:?} has a statement in common"),
        }
    }
}

fn insert(insert: &Insert) -> Query<'_> {
    let edges = ", edges AS (INSERT INTO tasklane_edges SELECT predecessor, id FROM added, unnest($20) AS predecessor)";
    let edges = if insert.after.is_empty() { "" } else { edges };
    let sql = format!(
        "WITH added AS (INSERT INTO tasklane_tasks ({TEMPLATE}, due, stage, id, task, session, state, epoch) \
         SELECT $1::tasklane_name, $2, $3::tasklane_labels, $4, $5::tasklane_labels, $6, $7, $8, $9, $10::tasklane_name, $11, \
         $12::tasklane_name, $13, $14, now() + $15 * interval '1 microsecond', (cardinality($20) = 0)::integer, id, task, \
         CASE WHEN place <= claimed THEN $16 END, CASE WHEN place <= claimed THEN 'running' ELSE 'waiting' END, \
         (place <= claimed)::integer \
         FROM (SELECT CASE WHEN $17 = 0 THEN 0 WHEN (SELECT min(due) FROM tasklane_tasks WHERE {IS_OPEN} \
         AND ({CLASS}) = ($1, $2, $3, $4, $5, FALSE)) <= now() THEN 0 ELSE $17 END) AS claim (claimed), \
         unnest($18, $19) WITH ORDINALITY AS new (id, task, place) \
         ON CONFLICT (id) DO NOTHING RETURNING id::text, session IS NOT NULL AS is_claimed){edges} \
         SELECT now(), array_agg(id), array_agg(is_claimed) FROM added"
    );
    let (session, count) = insert.claim.unwrap_or((Session(0), 0));
    let mut params = sql::template_params(&insert.template);
    params.extend([int(insert.delay.as_micros()), int(session.0), int(count)]);
    Query::new(sql, params)
        .column(&insert.rows, |(id, _)| id, Type::TEXT_ARRAY)
        .column(&insert.rows, |(_, task)| task, Type::TEXT_ARRAY)
        .with(&insert.after, Type::TEXT_ARRAY)
}

fn claim(session: Session, classes: &[Class], limit: usize) -> Query<'_> {
    let sql = format!(
        "WITH claimed AS (UPDATE tasklane_tasks SET state = 'running', session = $1, epoch = epoch + 1, revision = 0 \
         WHERE ctid = ANY (ARRAY(SELECT place FROM unnest($3, $4, $5, $6, $7, $8) AS class (n, v, l, p, r, s), LATERAL (\
         SELECT ctid AS place, due, id FROM tasklane_tasks WHERE {IS_OPEN} AND ({CLASS}) = (n, v, l, p, r, s) \
         AND due <= now() ORDER BY due, id LIMIT $2 FOR UPDATE SKIP LOCKED) AS first \
         ORDER BY p DESC, due, id LIMIT $2)) RETURNING {ROW}), \
         counted AS (INSERT INTO tasklane_starts SELECT rate_key, now() + rate_ms * interval '1 millisecond' \
         FROM claimed WHERE rate_key IS NOT NULL) SELECT * FROM claimed"
    );
    Query::new(sql, vec![int(session.0), int(limit)])
        .column(classes, |it| &it.name, Type::TEXT_ARRAY)
        .column(classes, |it| i64::from(it.version), Type::INT8_ARRAY)
        .column(classes, |it| &it.labels, Type::TEXT_ARRAY)
        .column(classes, |it| it.priority, Type::INT4_ARRAY)
        .column(classes, |it| &it.needs, Type::TEXT_ARRAY)
        .column(classes, |it| it.is_suspect, Type::BOOL_ARRAY)
}

/// One seek for each gate.
fn gates() -> String {
    let first_after = |gate| {
        format!(
            "SELECT min(gate) FROM tasklane_tasks WHERE state = 'waiting' AND gate IS NOT NULL AND gate > {gate}"
        )
    };
    format!(
        "WITH RECURSIVE gates (found) AS ({} UNION ALL SELECT ({}) FROM gates WHERE found IS NOT NULL) \
         SELECT found FROM gates LIMIT {MAX_GATES}",
        first_after("$1"),
        first_after("found")
    )
}

/// It tests the session and not the state, which would tempt the planner to scan the running rows.
fn settle(all: &[Settlement]) -> Query<'_> {
    let sql = format!(
        "UPDATE tasklane_tasks AS t SET state = s.state, session = NULL, result = s.result, \
         stage = CASE WHEN s.state = 'waiting' THEN 1 ELSE stage END, \
         due = CASE WHEN delay = 0 THEN due ELSE now() + delay * interval '1 microsecond' END, \
         errors = coalesce(s.errors, t.errors), failures = failures + failed, losses = losses + lost, is_suspect = {}, \
         ended = CASE WHEN s.state <> 'waiting' THEN now() END, \
         checkpoint = CASE WHEN s.state <> 'succeeded' THEN checkpoint END, \
         resume = CASE WHEN s.state <> 'succeeded' THEN resume END \
         FROM unnest($1, $2, $3, $4, $5, $6, $7, $8) AS s (id, epoch, state, delay, result, errors, failed, lost) \
         WHERE t.id = s.id AND t.epoch = s.epoch AND coalesce(session IS NOT NULL, FALSE)",
        sql::is_suspect("lost")
    );
    Query::new(sql, Vec::new())
        .column(all, |it| &it.id, Type::TEXT_ARRAY)
        .column(all, |it| i64::from(it.epoch), Type::INT8_ARRAY)
        .column(all, |it| it.state.name(), Type::TEXT_ARRAY)
        .column(all, |it| (Stamp(0) + it.delay).0, Type::INT8_ARRAY)
        .column(all, |it| &it.result, Type::TEXT_ARRAY)
        .column(all, |it| &it.errors, Type::TEXT_ARRAY)
        .column(all, |it| i32::from(it.has_failed), Type::INT4_ARRAY)
        .column(all, |it| i32::from(it.is_lost), Type::INT4_ARRAY)
}

fn release() -> String {
    format!(
        "WITH gone AS (DELETE FROM tasklane_sessions WHERE session = $1 AND beats = coalesce($2, beats) RETURNING 1) \
         UPDATE tasklane_tasks SET state = 'waiting', session = NULL, stage = 1, losses = losses + $3, is_suspect = {} \
         WHERE state = 'running' AND session = $1 AND ($2 IS NULL OR EXISTS (SELECT FROM gone) \
         OR ($2 = 0 AND NOT EXISTS (SELECT FROM tasklane_sessions WHERE session = $1)))",
        sql::is_suspect("$3")
    )
}

/// One seek for each class. PostgreSQL has no skip scan before version 18.
fn heads() -> String {
    let first_after = |class| {
        format!(
            "SELECT {CLASS}, due FROM tasklane_tasks AS t WHERE {IS_OPEN} AND ({CLASS}) > ({class}) \
             ORDER BY {CLASS}, due LIMIT 1"
        )
    };
    format!(
        "heads AS (SELECT *, 1 AS place FROM ({}) AS first UNION ALL \
         SELECT next.*, place + 1 FROM heads AS h, LATERAL ({}) AS next WHERE place < {MAX_HEADS})",
        first_after("$1, $2, $3, $4, $5, $6"),
        first_after("h.name, h.version, h.labels, h.priority, h.needs, h.is_suspect")
    )
}

/// At least one row, since each has the store's time.
const HEAD_ROWS: &str = "SELECT name, version, labels, priority, needs, is_suspect, due, now() \
    FROM (SELECT) AS one LEFT JOIN heads ON TRUE ORDER BY place";

/// The first row has all that follows the heads.
fn survey() -> String {
    let rest = "SELECT ARRAY(SELECT session FROM others ORDER BY session) AS sessions, \
        ARRAY(SELECT beats FROM others ORDER BY session) AS beats, \
        ARRAY(SELECT id::text FROM own ORDER BY own.id) AS ids, ARRAY(SELECT epoch FROM own ORDER BY id) AS epochs, \
        (SELECT min(next) FROM tasklane_schedules WHERE NOT is_paused) AS next_tick, \
        (SELECT ended FROM tasklane_tasks WHERE state <> 'failed' AND ended IS NOT NULL ORDER BY ended LIMIT 1) AS finished, \
        (SELECT ended FROM tasklane_tasks WHERE state = 'failed' ORDER BY ended LIMIT 1) AS failed";
    format!(
        "WITH RECURSIVE {}, \
         beat AS (INSERT INTO tasklane_sessions AS s VALUES ($7, 1) ON CONFLICT (session) DO UPDATE SET beats = s.beats + 1), \
         claimants AS ((SELECT session FROM tasklane_tasks WHERE state = 'running' ORDER BY session LIMIT 1) UNION ALL \
         SELECT next.session FROM claimants AS c, LATERAL (SELECT session FROM tasklane_tasks \
         WHERE state = 'running' AND session > c.session ORDER BY session LIMIT 1) AS next), \
         others AS (SELECT session, max(beats) AS beats FROM (SELECT session, beats FROM tasklane_sessions UNION ALL \
         SELECT session, 0 FROM claimants) AS known WHERE session <> $7 GROUP BY session), \
         own AS (SELECT id, epoch FROM tasklane_tasks WHERE state = 'running' AND session = $7) \
         SELECT {CLASS}, due, now(), rest.* \
         FROM (SELECT) AS one LEFT JOIN heads ON TRUE LEFT JOIN ({rest}, {FIRST_GATE} AS first_gate) AS rest ON coalesce(place, 1) = 1 ORDER BY place",
        heads()
    )
}

fn cell<'a, T: FromSql<'a>>(row: &'a Row, column: usize) -> Option<T> {
    row.try_get::<_, Option<T>>(column).ok()?
}

impl Cells for Row {
    fn int(&self, column: usize) -> Option<i64> {
        match self.columns()[column].type_() {
            &Type::INT4 => cell::<i32>(self, column).map(i64::from),
            _ => cell(self, column),
        }
    }

    fn flag(&self, column: usize) -> bool {
        cell(self, column) == Some(true)
    }

    fn time(&self, column: usize) -> Option<Stamp> {
        cell::<SystemTime>(self, column).map(Stamp::from)
    }

    fn text(&self, column: usize) -> Option<String> {
        cell(self, column)
    }

    fn bytes(&self, column: usize) -> Option<Vec<u8>> {
        cell(self, column)
    }
}

/// Two arrays of one length, side by side.
fn pairs<'a, A: FromSql<'a>, B: FromSql<'a>>(
    row: &'a Row,
    first: usize,
) -> impl Iterator<Item = (A, B)> {
    let (left, right) = (cell::<Vec<A>>(row, first), cell::<Vec<B>>(row, first + 1));
    left.unwrap_or_default().into_iter().zip(right.unwrap_or_default())
}

fn read_heads(rows: &[Row]) -> Heads {
    let classes = rows.iter().filter_map(|row| Some((sql::class(row), row.time(6)?))).collect();
    Heads { now: rows[0].time(7).unwrap_or_default(), classes }
}

pub(super) async fn run(client: &Client, op: &Op, query: &Query<'_>) -> Result<Answer, Error> {
    let params: Vec<_> = query
        .params
        .iter()
        .map(|(it, of_type)| (&**it as &(dyn ToSql + Sync), of_type.clone()))
        .collect();
    let rows = || client.query_typed(&query.sql, &params);
    Ok(match op {
        Op::Insert(insert) => {
            let row = client.query_typed_one(&query.sql, &params).await?;
            let mut added: HashMap<&str, bool> = pairs(&row, 1).collect();
            let fate = |(id, _): &(String, String)| match added.remove(id.as_str()) {
                Some(true) => Inserted::Claimed,
                Some(false) => Inserted::Waiting,
                None => Inserted::No,
            };
            Answer::Inserted(
                row.time(0).unwrap_or_default(),
                insert.rows.iter().map(fate).collect(),
            )
        }
        Op::Claim { .. } => {
            let mut rows: Vec<_> = rows().await?.iter().map(sql::row).collect();
            rows.sort_by(|a, b| {
                (Reverse(a.template.priority), a.due, &a.id).cmp(&(
                    Reverse(b.template.priority),
                    b.due,
                    &b.id,
                ))
            });
            Answer::Rows(rows)
        }
        Op::Get { .. } | Op::List(_) => Answer::Rows(rows().await?.iter().map(sql::row).collect()),
        Op::Schedules(_) | Op::Upcoming => {
            sql::schedules_answer(rows().await?.iter().map(sql::schedule).collect())
        }
        Op::Admit(_) => {
            let (rows, gate) = (rows().await?, |row: &Row| Gate::parse(&row.string(0)));
            Answer::Admitted(Admitted {
                opened: rows.iter().filter(|row| gate(row).is_none()).count(),
                next: rows.iter().filter_map(|row| Some((row.time(1), gate(row)?))).collect(),
            })
        }
        Op::Gates(_) => Answer::Gates(
            rows().await?.iter().filter_map(|row| Gate::parse(&row.text(0)?)).collect(),
        ),
        Op::Heads(_) => Answer::Heads(read_heads(&rows().await?)),
        Op::Survey(..) => {
            let rows = rows().await?;
            let (has_gates, has_successors) = sql::has_gates(rows[0].text(15));
            Answer::Survey(Survey {
                has_gates,
                has_successors,
                heads: read_heads(&rows),
                sessions: pairs(&rows[0], 8)
                    .map(|(it, beats): (_, i64)| (Session(it), beats.cast_unsigned()))
                    .collect(),
                claims: pairs(&rows[0], 10)
                    .map(|(id, epoch): (_, i32)| (id, epoch.cast_unsigned()))
                    .collect(),
                next_tick: rows[0].time(12),
                first_ended: [rows[0].time(13), rows[0].time(14)],
            })
        }
        _ => Answer::Count(client.execute_typed(&query.sql, &params).await? as usize),
    })
}
