//! Each operation in SQLite, where a statement for each row is cheap and one writer holds the lock.

use super::gates;
use crate::sql::{
    self, CLASS, Cells, FIRST_GATE, IS_OPEN, Param, ROW, Statement, TEMPLATE, int, text,
};
use rusqlite::types::{Assign, ToSql, ValueRef};
use rusqlite::{Connection, Result, params_from_iter};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use tasklane_core::store::{
    Answer, Class, Heads, Insert, Inserted, MAX_HEADS, Op, Row, Session, Settlement,
};
use tasklane_core::store::{Stamp, Survey, Tick};

const IN_CLASS: &str = "state = 'waiting' AND gate IS NULL AND (name, version, labels, priority, needs, is_suspect) = (?1, ?2, ?3, ?4, ?5, ?6)";

impl ToSql for Param<'_> {
    fn to_sql(&self, to: Assign) -> Result<()> {
        match self {
            Self::Int(it) => it.to_sql(to),
            Self::Flag(it) => it.to_sql(to),
            Self::Time(it) => it.0.to_sql(to),
            Self::Text(it) => it.to_sql(to),
            Self::Bytes(it) => it.to_sql(to),
        }
    }
}

impl Cells for rusqlite::Row<'_> {
    fn int(&self, column: usize) -> Option<i64> {
        self.get(column).ok()
    }

    fn flag(&self, column: usize) -> bool {
        self.int(column).is_some_and(|it| it != 0)
    }

    fn time(&self, column: usize) -> Option<Stamp> {
        self.int(column).map(Stamp)
    }

    fn text(&self, column: usize) -> Option<String> {
        let ValueRef::Text(bytes) = self.get_ref(column).ok()? else { return None };
        Some(String::from_utf8_lossy(bytes).into_owned())
    }

    fn bytes(&self, column: usize) -> Option<Vec<u8>> {
        self.get(column).ok()
    }
}

pub(super) fn execute(db: &Connection, sql: &str, params: &[Param]) -> Result<usize> {
    db.prepare_cached(sql)?.execute(params_from_iter(params))
}

pub(super) fn query<T>(
    db: &Connection,
    sql: &str,
    params: &[Param],
    read: impl Fn(&rusqlite::Row) -> T,
) -> Result<Vec<T>> {
    db.prepare_cached(sql)?.query_map(params_from_iter(params), |row| Ok(read(row)))?.collect()
}

/// SQLite would number `$2` as 1 if it came first.
fn numbered(sql: &str) -> String {
    sql.replace('$', "?")
}

pub(super) fn apply(db: &Connection, op: &Op, now: Stamp) -> Result<Answer> {
    Ok(match (op, sql::statement(op)) {
        (Op::List(_), Some(Statement(sql, params))) => {
            Answer::Rows(query(db, &numbered(&sql), &params, |it| sql::row(it))?)
        }
        (Op::Schedules(_) | Op::Upcoming, Some(Statement(sql, params))) => {
            sql::schedules_answer(query(db, &numbered(&sql), &params, |it| sql::schedule(it))?)
        }
        (_, Some(Statement(sql, params))) => Answer::Count(execute(db, &numbered(&sql), &params)?),
        (Op::Insert(it), None) => Answer::Inserted(now, insert(db, it, now)?),
        (Op::Claim { session, classes, limit }, None) => {
            Answer::Rows(claim(db, *session, classes, *limit)?)
        }
        (Op::Admit(all), None) => Answer::Admitted(gates::admit(db, all, now)?),
        (Op::Gates(after), None) => Answer::Gates(gates::list(db, after.as_ref())?),
        (Op::Settle(all), None) => Answer::Count(settle(db, all, now)?),
        (Op::Release { session, beats, is_lost }, None) => {
            Answer::Count(release(db, *session, *beats, *is_lost)?)
        }
        (Op::Heads(after), None) => Answer::Heads(heads(db, after.clone(), now)?),
        (Op::Survey(session, after), None) => {
            Answer::Survey(survey(db, *session, heads(db, after.clone(), now)?)?)
        }
        (Op::Get { ids, only_ended }, None) => {
            let sql = format!(
                "SELECT {ROW} FROM tasklane_tasks WHERE id = ?1 AND (ended IS NOT NULL OR NOT ?2)"
            );
            let mut rows = Vec::new();
            for id in BTreeSet::from_iter(ids) {
                rows.extend(query(db, &sql, &[text(id), Param::Flag(*only_ended)], |it| {
                    sql::row(it)
                })?);
            }
            Answer::Rows(rows)
        }
        (Op::Tick(it), None) => Answer::Count(tick(db, it)?),
        (op, None) => unreachable!("{op:?} has a statement in common"),
    })
}

fn insert(db: &Connection, insert: &Insert, now: Stamp) -> Result<Vec<Inserted>> {
    let mut claim = insert.claim;
    if claim.is_some() {
        let sql = format!("SELECT 1 FROM tasklane_tasks WHERE {IN_CLASS} AND due <= now() LIMIT 1");
        let ahead =
            query(db, &sql, &sql::class_params(Some(&insert.template.class(false))), |_| ())?;
        claim = claim.filter(|_| ahead.is_empty());
    }
    let mut statement = db.prepare_cached(&format!(
        "INSERT INTO tasklane_tasks ({TEMPLATE}, created, due, stage, id, task, session, state, epoch) \
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, now(), ?15, ?16, ?17, ?18, ?19, \
         iif(?19 IS NULL, 'waiting', 'running'), ?19 IS NOT NULL) ON CONFLICT (id) DO NOTHING"
    ))?;
    let mut common = sql::template_params(&insert.template);
    common.extend([Param::Time(now + insert.delay), Param::Flag(insert.after.is_empty())]);
    let add = |(place, (id, task)): (usize, &(String, String))| {
        let session = claim.filter(|(_, count)| place < *count).map(|(session, _)| session.0);
        let own = [text(id), text(task), Param::Int(session)];
        let added = statement.execute(params_from_iter(common.iter().chain(&own)))?;
        for predecessor in insert.after.iter().filter(|_| added > 0) {
            execute(
                db,
                "INSERT INTO tasklane_edges VALUES (?1, ?2)",
                &[text(predecessor), text(id)],
            )?;
        }
        Ok(match (added, session) {
            (0, _) => Inserted::No,
            (_, None) => Inserted::Waiting,
            (_, Some(_)) => Inserted::Claimed,
        })
    };
    insert.rows.iter().enumerate().map(add).collect()
}

fn claim(db: &Connection, session: Session, classes: &[Class], limit: usize) -> Result<Vec<Row>> {
    let sql = format!(
        "SELECT due, id FROM tasklane_tasks WHERE {IN_CLASS} AND due <= now() ORDER BY due, id LIMIT ?7"
    );
    let mut due = BTreeSet::new();
    for class in classes {
        let mut params = sql::class_params(Some(class));
        params.push(int(limit));
        due.extend(query(db, &sql, &params, |it| {
            (Reverse(class.priority), it.int(0), it.string(1))
        })?);
    }
    let sql = format!(
        "UPDATE tasklane_tasks SET state = 'running', session = ?2, epoch = epoch + 1, revision = 0 \
         WHERE id = ?1 RETURNING {ROW}"
    );
    let mut rows = Vec::new();
    for (.., id) in due.iter().take(limit) {
        rows.extend(query(db, &sql, &[text(id), int(session.0)], |it| sql::row(it))?);
    }
    for rate in rows.iter().filter_map(|row| row.template.rate.as_ref()) {
        let sql = "INSERT INTO tasklane_starts VALUES (?1, now() + ?2)";
        execute(db, sql, &[text(&rate.name), int(rate.period.as_micros())])?;
    }
    Ok(rows)
}

fn settle(db: &Connection, all: &[Settlement], now: Stamp) -> Result<usize> {
    let mut statement = db.prepare_cached(&format!(
        "UPDATE tasklane_tasks SET state = ?3, session = NULL, stage = iif(?3 = 'waiting', 1, stage), due = coalesce(?4, due), result = ?5, \
         errors = coalesce(?6, errors), failures = failures + ?7, losses = losses + ?8, is_suspect = {}, \
         ended = iif(?3 = 'waiting', NULL, now()), checkpoint = iif(?3 = 'succeeded', NULL, checkpoint), \
         resume = iif(?3 = 'succeeded', NULL, resume) WHERE id = ?1 AND epoch = ?2 AND session IS NOT NULL",
        sql::is_suspect("?8")
    ))?;
    let one = |it: &Settlement| {
        let due = (!it.delay.is_zero()).then(|| (now + it.delay).0);
        statement.execute((
            &it.id,
            it.epoch,
            it.state.name(),
            due,
            &it.result,
            &it.errors,
            it.has_failed,
            it.is_lost,
        ))
    };
    all.iter().map(one).sum()
}

fn release(db: &Connection, session: Session, beats: Option<u64>, is_lost: bool) -> Result<usize> {
    let stored = query(
        db,
        "SELECT beats FROM tasklane_sessions WHERE session = ?1",
        &[int(session.0)],
        |it| it.int(0),
    )?;
    if beats
        .is_some_and(|beats| beats.cast_signed() != stored.first().copied().flatten().unwrap_or(0))
    {
        return Ok(0);
    }
    execute(db, "DELETE FROM tasklane_sessions WHERE session = ?1", &[int(session.0)])?;
    let sql = format!(
        "UPDATE tasklane_tasks SET state = 'waiting', session = NULL, stage = 1, losses = losses + ?2, is_suspect = {} \
         WHERE state = 'running' AND session = ?1",
        sql::is_suspect("?2")
    );
    execute(db, &sql, &[int(session.0), Param::Flag(is_lost)])
}

/// One seek for each class. SQLite would step through a class's rows to find one that is greater than
/// it, so this asks for the first that is at least its successor.
fn heads(db: &Connection, mut after: Option<Class>, now: Stamp) -> Result<Heads> {
    let sql = format!(
        "SELECT {CLASS}, due FROM tasklane_tasks INDEXED BY tasklane_waiting \
         WHERE {IS_OPEN} AND ({CLASS}) >= (?1, ?2, ?3, ?4, ?5, ?6 + 1) ORDER BY {CLASS}, due LIMIT 1"
    );
    let mut classes = Vec::new();
    while classes.len() < MAX_HEADS {
        let read = |it: &rusqlite::Row| (sql::class(it), it.time(6).unwrap_or_default());
        let Some(head) = query(db, &sql, &sql::class_params(after.as_ref()), read)?.pop() else {
            break;
        };
        after = Some(head.0.clone());
        classes.push(head);
    }
    Ok(Heads { now, classes })
}

fn survey(db: &Connection, session: Session, heads: Heads) -> Result<Survey> {
    let own = &[int(session.0)];
    execute(
        db,
        "INSERT INTO tasklane_sessions VALUES (?1, 1) ON CONFLICT DO UPDATE SET beats = beats + 1",
        own,
    )?;
    let sessions = "SELECT session, max(beats) FROM (SELECT session, beats FROM tasklane_sessions UNION ALL \
        SELECT DISTINCT session, 0 FROM tasklane_tasks WHERE state = 'running') WHERE session <> ?1 GROUP BY 1 ORDER BY 1";
    let claims = "SELECT id, epoch FROM tasklane_tasks INDEXED BY tasklane_running \
        WHERE state = 'running' AND session = ?1 ORDER BY id";
    let first =
        |sql| Ok::<_, rusqlite::Error>(query(db, sql, &[], |it| it.time(0))?.pop().flatten());
    let first_gate =
        query(db, &format!("SELECT {FIRST_GATE}"), &[], |it| it.text(0))?.pop().flatten();
    let (has_gates, has_successors) = sql::has_gates(first_gate);
    Ok(Survey {
        has_gates,
        has_successors,
        heads,
        sessions: query(db, sessions, own, |it| {
            (Session(it.int(0).unwrap_or(0)), it.int(1).unwrap_or(0).cast_unsigned())
        })?,
        claims: query(db, claims, own, |it| (it.string(0), it.count(1)))?,
        next_tick: first("SELECT min(next) FROM tasklane_schedules WHERE NOT is_paused")?,
        first_ended: [
            first(
                "SELECT min(ended) FROM tasklane_tasks WHERE state <> 'failed' AND ended IS NOT NULL",
            )?,
            first("SELECT min(ended) FROM tasklane_tasks WHERE state = 'failed'")?,
        ],
    })
}

fn tick(db: &Connection, tick: &Tick) -> Result<usize> {
    let count = execute(db, &numbered(sql::TICK), &sql::tick_params(tick))?;
    if let Some(id) = tick.id.as_ref().filter(|_| count > 0) {
        let sql = format!(
            "INSERT INTO tasklane_tasks ({TEMPLATE}, task, id, created, due) \
             SELECT {TEMPLATE}, task, ?2, now(), now() FROM tasklane_schedules WHERE id = ?1 ON CONFLICT (id) DO NOTHING"
        );
        execute(db, &sql, &[text(&tick.name), text(id)])?;
    }
    Ok(count)
}
