//! The looks at gates in SQLite.

use super::ops::{execute, query};
use crate::sql::{Cells, Param, int, text};
use rusqlite::{Connection, Result};
use tasklane_core::store::{
    Admitted, Gate, MAX_ADMITTED, MAX_GATES, Stamp, State, blame_predecessor,
};

const IS_PARKED: &str = "state = 'waiting' AND gate IS NOT NULL";

pub(super) fn admit(db: &Connection, gates: &[Gate], now: Stamp) -> Result<Admitted> {
    let mut admitted = Admitted::default();
    execute(db, "DELETE FROM tasklane_starts WHERE until <= now()", &[])?;
    for gate in gates {
        match gate {
            Gate::After(id) => follow(db, id, now, &mut admitted)?,
            Gate::Ended(id) => find_successors(db, id, &mut admitted)?,
            Gate::Limit(key) | Gate::Rate(key) => let_through(db, gate, key, &mut admitted)?,
        }
    }
    Ok(admitted)
}

fn pass(db: &Connection, id: &str, stage: u8, admitted: &mut Admitted) -> Result<()> {
    let sql = "UPDATE tasklane_tasks SET stage = ?2 WHERE id = ?1 RETURNING gate";
    match query(db, sql, &[text(id), int(stage)], |it| Gate::parse(&it.string(0)))?.pop().flatten()
    {
        Some(gate) => _ = admitted.next.insert((None, gate)),
        None => admitted.opened += 1,
    }
    Ok(())
}

fn follow(db: &Connection, id: &str, now: Stamp, admitted: &mut Admitted) -> Result<()> {
    let (own, ignore) = (&[text(id)], |_: &rusqlite::Row| ());
    let waits = "SELECT 1 FROM tasklane_tasks WHERE id = ?1 AND state = 'waiting' AND stage = 0";
    if query(db, waits, own, ignore)?.is_empty() {
        return Ok(());
    }
    let state = "(SELECT state FROM tasklane_tasks WHERE id = predecessor)";
    execute(
        db,
        &format!("DELETE FROM tasklane_edges WHERE successor = ?1 AND {state} = 'succeeded'"),
        own,
    )?;
    let broken = format!(
        "SELECT predecessor, {state} FROM tasklane_edges WHERE successor = ?1 \
         AND coalesce({state}, '') NOT IN ('waiting', 'running') ORDER BY predecessor LIMIT 1"
    );
    let blame =
        |it: &rusqlite::Row| blame_predecessor(&it.string(0), State::named(&it.string(1)), now);
    if let Some(errors) = query(db, &broken, own, blame)?.pop() {
        let sql =
            "UPDATE tasklane_tasks SET state = 'failed', ended = now(), errors = ?2 WHERE id = ?1";
        execute(db, sql, &[text(id), text(&errors)])?;
        admitted.next.insert((None, Gate::Ended(id.into())));
    } else if query(db, "SELECT 1 FROM tasklane_edges WHERE successor = ?1 LIMIT 1", own, ignore)?
        .is_empty()
    {
        pass(db, id, 1, admitted)?;
    }
    Ok(())
}

fn find_successors(db: &Connection, id: &str, admitted: &mut Admitted) -> Result<()> {
    let state = "SELECT state FROM tasklane_tasks WHERE id = ?1 AND ended IS NOT NULL";
    let has_succeeded = |it: &rusqlite::Row| it.string(0) == "succeeded";
    let Some(has_succeeded) = query(db, state, &[text(id)], has_succeeded)?.pop() else {
        return Ok(());
    };
    let sql = "SELECT successor FROM tasklane_edges WHERE predecessor = ?1 \
        AND (?2 OR (SELECT state FROM tasklane_tasks WHERE id = successor) = 'waiting') ORDER BY successor LIMIT ?3";
    let params = [text(id), Param::Flag(has_succeeded), int(MAX_ADMITTED)];
    let successors = query(db, sql, &params, |it| it.string(0))?;
    admitted
        .next
        .extend((successors.len() == MAX_ADMITTED).then(|| (None, Gate::Ended(id.into()))));
    for successor in successors {
        if has_succeeded {
            let sql = "DELETE FROM tasklane_edges WHERE predecessor = ?1 AND successor = ?2";
            execute(db, sql, &[text(id), text(&successor)])?;
            let sql = "SELECT 1 FROM tasklane_edges WHERE successor = ?1 LIMIT 1";
            if !query(db, sql, &[text(&successor)], |_| ())?.is_empty() {
                continue;
            }
        }
        admitted.next.insert((None, Gate::After(successor)));
    }
    Ok(())
}

/// One seek for each priority, so that the rows which are not due cost nothing.
fn let_through(db: &Connection, gate: &Gate, key: &str, admitted: &mut Admitted) -> Result<()> {
    let (stage, size, taken) = match gate {
        Gate::Limit(_) => (
            2,
            "limit_size",
            "SELECT count(*) FROM tasklane_tasks WHERE limit_key = ?1 AND stage > 1 AND ended IS NULL",
        ),
        _ => (
            3,
            "rate_count",
            "SELECT (SELECT count(*) FROM tasklane_starts WHERE rate_key = ?1) + \
            (SELECT count(*) FROM tasklane_tasks WHERE rate_key = ?1 AND stage = 3 AND state = 'waiting')",
        ),
    };
    let number = |sql: &str, params: &[Param]| {
        Ok::<_, rusqlite::Error>(query(db, sql, params, |it| it.int(0))?.pop().flatten())
    };
    let (name, mut taken) = (gate.to_string(), number(taken, &[text(key)])?.unwrap_or(0));
    let (mut priority, mut room) = (i64::MAX, MAX_ADMITTED);
    let lower = format!(
        "SELECT priority FROM tasklane_tasks WHERE {IS_PARKED} AND gate = ?1 AND priority < ?2 ORDER BY priority DESC LIMIT 1"
    );
    let first = format!(
        "SELECT id, {size} FROM tasklane_tasks WHERE {IS_PARKED} AND gate = ?1 AND priority = ?2 AND due <= now() ORDER BY due, id LIMIT 1"
    );
    while let Some(next) = number(&lower, &[text(&name), int(priority)])? {
        priority = next;
        while let Some((id, size)) =
            query(db, &first, &[text(&name), int(priority)], |it| (it.string(0), it.count(1)))?
                .pop()
        {
            if room == 0 {
                admitted.next.insert((None, gate.clone()));
                return Ok(());
            } else if taken >= size.into() {
                let sql = "SELECT min(until) FROM tasklane_starts WHERE rate_key = ?1";
                let until = number(sql, &[text(key)])?.filter(|_| matches!(gate, Gate::Rate(_)));
                admitted.next.extend(until.map(|until| (Some(Stamp(until)), gate.clone())));
                return Ok(());
            }
            pass(db, &id, stage, admitted)?;
            (taken, room) = (taken + 1, room - 1);
        }
    }
    Ok(())
}

/// The gates after this one at which rows wait, by one seek for each.
pub(super) fn list(db: &Connection, after: Option<&Gate>) -> Result<Vec<Gate>> {
    // SQLite would step through a gate's rows to find one that is greater, and no gate ends in U+0001.
    let sql = format!(
        "SELECT gate FROM tasklane_tasks WHERE {IS_PARKED} AND gate >= ?1 || char(1) ORDER BY gate LIMIT 1"
    );
    let mut gates: Vec<Gate> = Vec::new();
    while gates.len() < MAX_GATES {
        let last = gates.last().or(after).map(Gate::to_string).unwrap_or_default();
        let Some(gate) =
            query(db, &sql, &[text(&last)], |it| Gate::parse(&it.string(0)))?.pop().flatten()
        else {
            break;
        };
        gates.push(gate);
    }
    Ok(gates)
}
