//! The ticks that schedules are due for. Every node works out the same, and the store takes one.

use crate::bug::Bug;
use crate::effects::Effects;
use crate::event::Mark;
use crate::store::{Cadence, Calendar, ScheduleRow, Stamp, Tick};

/// The id of the task for one instant of a schedule, which is in milliseconds since the Unix epoch.
fn task_id(name: &str, instant: Stamp) -> String {
    format!("{name}@{}", instant.0 / 1000)
}

/// The tick of a schedule that is due. Instants that were missed are made up by this one.
///
/// # Errors
/// If this build cannot read the schedule's cadence.
pub(super) fn tick(
    row: &ScheduleRow,
    now: Stamp,
    calendar: Calendar,
    fx: &mut Effects,
) -> Result<Tick, String> {
    let problem = |error: String| format!("the schedule {:?} makes no tasks: {error}", row.name);
    let cadence: Cadence =
        serde_json::from_str(&row.cadence).map_err(|it| problem(it.to_string()))?;
    let mut next = calendar(&cadence.timing, now).map_err(problem)?;
    if fx.planted(Bug::TickSkipped) {
        next = calendar(&cadence.timing, next).map_err(problem)?;
    }
    let is_last_open =
        row.last.as_ref().and_then(|(_, state)| *state).is_some_and(|it| !it.has_ended());
    let is_skipped = is_last_open && !cadence.overlaps;
    if is_skipped {
        fx.mark(Mark::TickOverlapped);
    }
    let id = (!is_skipped).then(|| task_id(&row.name, row.next));
    Ok(Tick { name: row.name.clone(), cadence: row.cadence.clone(), at: row.next, next, id })
}
