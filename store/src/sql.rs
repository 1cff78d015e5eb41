//! The SQL that both databases understand, and the reading of its rows.
//!
//! Users' text is only ever a parameter. `now()` is the time at which the transaction began.

use std::time::Duration;
use tasklane_core::store::{
    Class, Listing, MAX_SCHEDULES, Op, Row, Save, ScheduleRow, Stamp, State, Template, Tick,
};
use tasklane_core::store::{Gate, Rate, StoreError};

/// The version of the schema, which is the number of its migrations.
pub(crate) const SCHEMA_VERSION: usize = 1;

pub(crate) const TEMPLATE: &str = "name, version, labels, priority, needs, retries, backoff_ms, timeout_ms, \
    max_losses, limit_key, limit_size, rate_key, rate_count, rate_ms";
pub(crate) const CLASS: &str = "name, version, labels, priority, needs, is_suspect";
/// The rows that may be claimed once they are due.
pub(crate) const IS_OPEN: &str = "state = 'waiting' AND gate IS NULL";
/// What [`row`] reads.
pub(crate) const ROW: &str = "name, version, labels, priority, needs, retries, backoff_ms, timeout_ms, \
    max_losses, limit_key, limit_size, rate_key, rate_count, rate_ms, id, state, created, due, ended, epoch, \
    round, failures, losses, done, total, errors, task, result, checkpoint, resume, gate";
const VALUES: &str = "task, result, checkpoint, resume";
/// What [`schedule`] reads after the template.
const SCHEDULE: &str = "s.id, s.cadence, s.next, s.is_paused, s.last, (SELECT state FROM tasklane_tasks WHERE id = s.last)";
/// The first gate at which a row waits.
pub(crate) const FIRST_GATE: &str =
    "(SELECT min(gate) FROM tasklane_tasks WHERE state = 'waiting' AND gate IS NOT NULL)";

/// What opening does to a database that has none of the tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfEmpty {
    Create,
    Refuse,
}

pub(crate) const NO_TABLES: &str = "it has none of Tasklane's tables";

/// The statements that bring a schema from `version` to [`SCHEMA_VERSION`].
pub(crate) fn migrations(
    all: &'static [&'static str; SCHEMA_VERSION],
    version: i64,
) -> Result<String, StoreError> {
    let missing = usize::try_from(version).ok().and_then(|version| all.get(version..)).ok_or_else(|| {
        StoreError::Refused(format!(
            "its tables have schema version {version}, and this build knows only up to {SCHEMA_VERSION}; \
             use a newer Tasklane"
        ))
    })?;
    Ok(format!(
        "{} DELETE FROM tasklane_schema; INSERT INTO tasklane_schema VALUES ({SCHEMA_VERSION});",
        missing.concat()
    ))
}

pub(crate) enum Param<'a> {
    Int(Option<i64>),
    Flag(bool),
    Time(Stamp),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
}

pub(crate) fn int(number: impl TryInto<i64>) -> Param<'static> {
    Param::Int(Some(number.try_into().unwrap_or(i64::MAX)))
}

pub(crate) fn text(text: &str) -> Param<'_> {
    Param::Text(Some(text))
}

/// In the order of [`TEMPLATE`].
pub(crate) fn template_params(it: &Template) -> Vec<Param<'_>> {
    let millis =
        |time: Option<Duration>| time.map_or(Param::Int(None), |time| int(time.as_millis()));
    let (limit, rate) = (it.limit.as_ref(), it.rate.as_ref());
    vec![
        text(&it.name),
        int(it.version),
        text(&it.labels),
        int(it.priority),
        text(&it.needs),
        int(it.retries),
        millis(Some(it.backoff)),
        millis(it.timeout),
        int(it.max_losses),
        Param::Text(limit.map(|(key, _)| key.as_str())),
        Param::Int(limit.map(|(_, size)| (*size).into())),
        Param::Text(rate.map(|rate| rate.name.as_str())),
        Param::Int(rate.map(|rate| rate.count.into())),
        millis(rate.map(|rate| rate.period)),
    ]
}

/// In the order of [`CLASS`]. Without a class, they come before that of every row.
pub(crate) fn class_params(class: Option<&Class>) -> Vec<Param<'_>> {
    match class {
        Some(Class { name, version, labels, priority, needs, is_suspect }) => {
            vec![
                text(name),
                int(*version),
                text(labels),
                int(*priority),
                text(needs),
                Param::Flag(*is_suspect),
            ]
        }
        None => vec![text(""), int(-1), text(""), int(0), text(""), Param::Flag(false)],
    }
}

/// By [`FIRST_GATE`]: whether a row waits at any gate, and whether one waits for predecessors.
pub(crate) fn has_gates(first: Option<String>) -> (bool, bool) {
    (first.is_some(), matches!(first.as_deref().and_then(Gate::parse), Some(Gate::After(_))))
}

/// A row's `is_suspect` once `more` has been added to its losses.
pub(crate) fn is_suspect(more: &str) -> String {
    format!("(losses + {more} > 0 AND losses + {more} + 1 >= max_losses)")
}

/// Its text has `$1`, `$2` and so on.
pub(crate) struct Statement<'a>(pub String, pub Vec<Param<'a>>);

/// The one statement of an operation that needs no more, and is alike in both databases.
pub(crate) fn statement(op: &Op) -> Option<Statement<'_>> {
    let plain = |sql: &str, params| Statement(sql.into(), params);
    Some(match op {
        Op::Save(save) => saving(save),
        Op::List(listing) => listing_of(listing),
        Op::Cancel(id, round) => plain(
            "UPDATE tasklane_tasks SET state = 'cancelled', session = NULL, ended = now() \
             WHERE id = $1 AND round = $2 AND ended IS NULL",
            vec![text(id), int(*round)],
        ),
        Op::Retry(id, round) => plain(
            "UPDATE tasklane_tasks SET state = 'waiting', round = round + 1, due = now(), ended = NULL, \
             failures = 0, losses = 0, is_suspect = FALSE, result = NULL, stage = CASE WHEN stage = 0 THEN 0 ELSE 1 END \
             WHERE id = $1 AND round = $2 AND state IN ('failed', 'cancelled')",
            vec![text(id), int(*round)],
        ),
        Op::Prune { failed, before, limit } => {
            // The condition stands twice, as a row may be retried while this waits for its lock.
            let is_old =
                format!("state {} 'failed' AND ended < $1", if *failed { "=" } else { "<>" });
            let sql = format!(
                "DELETE FROM tasklane_tasks WHERE id IN \
                 (SELECT id FROM tasklane_tasks WHERE {is_old} ORDER BY ended, id LIMIT $2) AND coalesce({is_old}, FALSE)"
            );
            Statement(sql, vec![Param::Time(*before), int(*limit)])
        }
        Op::Declare(row) => declaration(row),
        Op::Pause(name, is_paused) => plain(
            "UPDATE tasklane_schedules SET is_paused = $2 WHERE id = $1",
            vec![text(name), Param::Flag(*is_paused)],
        ),
        Op::Unschedule(name) => {
            plain("DELETE FROM tasklane_schedules WHERE id = $1", vec![text(name)])
        }
        Op::Schedules(after) => {
            Statement(schedules("id > $1 ORDER BY id", "s.id"), vec![text(after)])
        }
        Op::Upcoming => {
            Statement(schedules("NOT is_paused ORDER BY next, id", "s.next, s.id"), Vec::new())
        }
        _ => return None,
    })
}

fn saving(save: &Save) -> Statement<'_> {
    let sql = "UPDATE tasklane_tasks SET revision = $3, checkpoint = coalesce($4, checkpoint), \
        resume = coalesce($5, resume), done = coalesce($6, done), total = coalesce($7, total) \
        WHERE id = $1 AND epoch = $2 AND session IS NOT NULL AND revision <= $3";
    let (state, resume) =
        save.checkpoint.as_ref().map(|(state, resume)| (&state[..], &resume[..])).unzip();
    let (done, total) =
        save.progress.map(|(done, total)| (done.cast_signed(), total.cast_signed())).unzip();
    let (state, resume) = (Param::Text(state), Param::Bytes(resume));
    let params = vec![
        text(&save.id),
        int(save.epoch),
        int(save.revision),
        state,
        resume,
        Param::Int(done),
        Param::Int(total),
    ];
    Statement(sql.into(), params)
}

fn listing_of(listing: &Listing) -> Statement<'_> {
    // A literal state lets the planner use a partial index.
    let state =
        listing.state.map(|state| format!("AND state = '{}'", state.name())).unwrap_or_default();
    let columns = ROW.replace(VALUES, "'', CAST(NULL AS text), CAST(NULL AS text), NULL");
    let sql = format!(
        "SELECT {columns} FROM tasklane_tasks WHERE id > $1 {state} AND ($2 IS NULL OR name = $2) ORDER BY id LIMIT $3"
    );
    Statement(
        sql,
        vec![text(&listing.after), Param::Text(listing.name.as_deref()), int(listing.limit)],
    )
}

fn declaration(row: &ScheduleRow) -> Statement<'_> {
    let replaced =
        TEMPLATE.split(", ").chain(["cadence", "task"]).map(|it| format!("{it} = excluded.{it}, "));
    let sql = format!(
        "INSERT INTO tasklane_schedules AS s ({TEMPLATE}, id, cadence, task, next) \
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18) ON CONFLICT (id) DO UPDATE SET {} \
         next = CASE WHEN s.cadence = excluded.cadence THEN s.next ELSE excluded.next END, \
         last = CASE WHEN (s.name, s.version, s.labels) = (excluded.name, excluded.version, excluded.labels) \
         THEN s.last END",
        replaced.collect::<String>()
    );
    let mut params = template_params(&row.template);
    params.extend([text(&row.name), text(&row.cadence), text(&row.task), Param::Time(row.next)]);
    Statement(sql, params)
}

/// It gives at least one row, since each ends in the store's time.
fn schedules(choice: &str, order: &str) -> String {
    format!(
        "SELECT {TEMPLATE}, {SCHEDULE}, now() FROM (SELECT 1) AS one LEFT JOIN \
         (SELECT * FROM tasklane_schedules WHERE {choice} LIMIT {MAX_SCHEDULES}) AS s ON TRUE ORDER BY {order}"
    )
}

/// A tick's update of its schedule. It takes [`tick_params`].
pub(crate) const TICK: &str = "UPDATE tasklane_schedules SET next = $4, last = coalesce($5, last) \
    WHERE id = $1 AND cadence = $2 AND next = $3 AND NOT is_paused";

pub(crate) fn tick_params(tick: &Tick) -> Vec<Param<'_>> {
    let (at, next) = (Param::Time(tick.at), Param::Time(tick.next));
    vec![text(&tick.name), text(&tick.cadence), at, next, Param::Text(tick.id.as_deref())]
}

/// One row of a result. A cell that is null, or of another type, is `None`: a row that someone has
/// damaged must not keep the others from being read.
pub(crate) trait Cells {
    fn int(&self, column: usize) -> Option<i64>;
    fn flag(&self, column: usize) -> bool;
    fn time(&self, column: usize) -> Option<Stamp>;
    fn text(&self, column: usize) -> Option<String>;
    fn bytes(&self, column: usize) -> Option<Vec<u8>>;

    fn count(&self, column: usize) -> u32 {
        self.int(column).unwrap_or(0).clamp(0, u32::MAX.into()) as u32
    }

    fn string(&self, column: usize) -> String {
        self.text(column).unwrap_or_default()
    }
}

fn priority(cells: &impl Cells) -> i32 {
    cells.int(3).and_then(|it| it.try_into().ok()).unwrap_or(0)
}

/// Reads [`CLASS`].
pub(crate) fn class(cells: &impl Cells) -> Class {
    let (name, version, labels) = (cells.string(0), cells.count(1), cells.string(2));
    Class {
        name,
        version,
        labels,
        priority: priority(cells),
        needs: cells.string(4),
        is_suspect: cells.flag(5),
    }
}

fn template(cells: &impl Cells) -> Template {
    let millis =
        |column| cells.int(column).map(|it| Duration::from_millis(it.max(0).unsigned_abs()));
    Template {
        name: cells.string(0),
        version: cells.count(1),
        labels: cells.string(2),
        priority: priority(cells),
        needs: cells.string(4),
        retries: cells.count(5),
        backoff: millis(6).unwrap_or_default(),
        timeout: millis(7),
        max_losses: cells.count(8),
        limit: cells.text(9).map(|key| (key, cells.count(10))),
        rate: cells.text(11).zip(millis(13)).map(|(name, period)| Rate {
            name,
            count: cells.count(12),
            period,
        }),
    }
}

pub(crate) fn row(cells: &impl Cells) -> Row {
    Row {
        template: template(cells),
        id: cells.string(14),
        state: State::named(&cells.string(15)).unwrap_or(State::Failed),
        created: cells.time(16).unwrap_or_default(),
        due: cells.time(17).unwrap_or_default(),
        ended: cells.time(18),
        epoch: cells.count(19),
        round: cells.count(20),
        failures: cells.count(21),
        losses: cells.count(22),
        progress: cells.int(23).map(i64::cast_unsigned).zip(cells.int(24).map(i64::cast_unsigned)),
        gate: cells.text(30).as_deref().and_then(Gate::parse),
        errors: cells.string(25),
        task: cells.string(26),
        result: cells.text(27),
        checkpoint: cells.text(28).zip(cells.bytes(29)),
    }
}

/// The store's time, and the schedule unless there is none.
pub(crate) fn schedule(cells: &impl Cells) -> (Stamp, Option<ScheduleRow>) {
    let row = cells.text(14).map(|name| ScheduleRow {
        name,
        template: template(cells),
        cadence: cells.string(15),
        task: String::new(),
        next: cells.time(16).unwrap_or_default(),
        is_paused: cells.flag(17),
        last: cells.text(18).map(|id| (id, State::named(&cells.string(19)))),
    });
    (cells.time(20).unwrap_or_default(), row)
}

pub(crate) fn schedules_answer(
    rows: Vec<(Stamp, Option<ScheduleRow>)>,
) -> tasklane_core::store::Answer {
    let now = rows.first().map(|(now, _)| *now).unwrap_or_default();
    tasklane_core::store::Answer::Schedules(
        now,
        rows.into_iter().filter_map(|(_, row)| row).collect(),
    )
}

/// Whether a call may go to a connection that only reads.
pub(crate) fn only_reads(ops: &[Op]) -> bool {
    ops.iter()
        .all(|op| matches!(op, Op::Get { .. } | Op::List(_) | Op::Schedules(_) | Op::Heads(_)))
}
