//! The instants of schedules.

use croner::parser::{CronParser, Year};
use jiff::Timestamp;
use std::time::{Duration, SystemTime};
use tasklane_core::store::{Cadence, Stamp, Timing};

/// The longest interval, in milliseconds.
const CENTURY: u64 = 100 * 365 * 24 * 3_600_000;

/// When a schedule makes its tasks.
///
/// An instant is skipped while the last task has not ended. After an outage, one task makes up for all
/// the instants that were missed.
///
/// ```
/// use tasklane_store::Schedule;
///
/// let often = Schedule::every(std::time::Duration::from_secs(60));
/// let nightly = Schedule::cron("0 3 * * *", "Europe/Oslo")?;
/// assert!(Schedule::cron("0 25 * * *", "UTC").is_err());
/// # Ok::<(), tasklane_store::ScheduleError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schedule(Cadence);

/// What is wrong with a cron line or a time zone.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ScheduleError(String);

impl Schedule {
    /// At each multiple of `interval` since 1970, so a restart shifts nothing. `Durable::schedule`
    /// refuses one below a millisecond or above 100 years.
    pub fn every(interval: Duration) -> Self {
        let timing = Timing::EveryMs(interval.as_millis().try_into().unwrap_or(u64::MAX));
        Self(Cadence { timing, overlaps: false })
    }

    /// At the times that a cron line names in an IANA time zone, such as `Europe/Oslo` or `UTC`.
    ///
    /// The line has five fields, or six with the seconds first. A fixed time that daylight saving
    /// leaves out runs just after the gap, and one that it repeats runs once.
    ///
    /// # Errors
    /// If the line cannot be read or names no time to come, or the zone is unknown.
    pub fn cron(line: &str, zone: &str) -> Result<Self, ScheduleError> {
        let fields: Vec<_> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
        let timing = Timing::Cron { line: fields.join(" "), zone: zone.trim().into() };
        next_instant(&timing, SystemTime::now().into()).map_err(ScheduleError)?;
        Ok(Self(Cadence { timing, overlaps: false }))
    }

    /// Makes a task at each instant, even if the last has not ended.
    pub fn overlapping(self) -> Self {
        Self(Cadence { overlaps: true, ..self.0 })
    }
}

impl From<Schedule> for Cadence {
    fn from(schedule: Schedule) -> Self {
        schedule.0
    }
}

/// The [`Calendar`](tasklane_core::store::Calendar) of every store.
pub fn next_instant(timing: &Timing, after: Stamp) -> Result<Stamp, String> {
    match timing {
        Timing::EveryMs(millis @ 1..=CENTURY) => {
            let interval = millis.cast_signed() * 1000;
            Ok(Stamp((after.0.div_euclid(interval) + 1).saturating_mul(interval)))
        }
        Timing::EveryMs(_) => Err("an interval must be between a millisecond and 100 years".into()),
        Timing::Cron { line, zone } => {
            let cron = CronParser::builder().year(Year::Disallowed).build().parse(line);
            let cron =
                cron.map_err(|error| format!("the cron line {line:?} cannot be read: {error}"))?;
            let after = Timestamp::from_second(after.0.div_euclid(1_000_000))
                .map_err(|it| it.to_string())?;
            let after = after.in_tz(zone).map_err(|_| {
                format!(
                    "there is no time zone {zone:?}; give one such as \"Europe/Oslo\" or \"UTC\""
                )
            })?;
            let next = cron.find_next_occurrence(&after, false);
            let next = next.map_err(|_| format!("the cron line {line:?} names no time to come"))?;
            Ok(Stamp(next.timestamp().as_microsecond()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next three instants, in UTC.
    fn instants(line: &str, after: &str) -> [String; 3] {
        let Schedule(Cadence { timing, .. }) = Schedule::cron(line, "Europe/Oslo").unwrap();
        let mut at = Stamp(after.parse::<Timestamp>().unwrap().as_microsecond());
        [(); 3].map(|()| {
            at = next_instant(&timing, Stamp(at.0 + 1234)).unwrap();
            Timestamp::from_microsecond(at.0).unwrap().to_string()
        })
    }

    #[test]
    fn a_time_in_a_gap_runs_just_after_it_and_a_repeated_one_runs_once() {
        assert_eq!(
            instants("30 2 * * *", "2026-03-28T00:00:00Z"),
            ["2026-03-28T01:30:00Z", "2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]
        );
        assert_eq!(
            instants("30 2 * * *", "2026-10-24T00:00:00Z"),
            ["2026-10-24T00:30:00Z", "2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]
        );
        // A node may look at any moment, also within the hour that is repeated.
        assert_eq!(instants("30 2 * * *", "2026-10-25T01:10:00Z")[0], "2026-10-26T01:30:00Z");
    }

    #[test]
    fn an_hourly_line_runs_in_both_of_the_repeated_hours() {
        assert_eq!(
            instants("0 * * * *", "2026-10-24T23:30:00Z"),
            ["2026-10-25T00:00:00Z", "2026-10-25T01:00:00Z", "2026-10-25T02:00:00Z"]
        );
    }

    #[test]
    fn a_line_as_users_type_it_is_the_clean_one() {
        let clean = instants("0 3 * * MON", "2026-01-01T00:00:00Z");
        for line in ["\u{feff}0 3 * * mon\r\n", " 0\t3\u{a0}*  * Mon ", "0 0 3 * * 1"] {
            assert_eq!(instants(line, "2026-01-01T00:00:00Z"), clean, "{line:?}");
        }
        assert!(Schedule::cron("@daily", " europe/oslo\n").is_ok());
    }

    #[test]
    fn what_cannot_work_is_named() {
        for (line, zone, words) in [
            ("0 25 * * *", "UTC", "cannot be read"),
            ("", "UTC", "cannot be read"),
            ("* * * *", "UTC", "cannot be read"),
            ("0 0 30 2 *", "UTC", "no time to come"),
            ("0 3 * * *", "Oslo", "no time zone \"Oslo\""),
            ("0 3 * * *", "../../etc/passwd", "no time zone"),
        ] {
            let error = Schedule::cron(line, zone).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
        assert!(next_instant(&Timing::EveryMs(0), Stamp(0)).is_err());
    }

    #[test]
    fn an_interval_counts_from_1970() {
        let next = |after| next_instant(&Timing::EveryMs(2), Stamp(after)).unwrap().0;
        assert_eq!([0, 1999, 2000].map(next), [2000, 2000, 4000]);
    }
}
