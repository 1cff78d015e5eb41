//! Any text is a cron line or an error, and a line's next instant is after the moment that was given.

#![no_main]

use tasklane_core::store::{Cadence, Stamp};
use tasklane_store::{Schedule, next_instant};

const ZONES: &[&str] = &["UTC", "Europe/Oslo", "Australia/Lord_Howe", "America/Santiago"];

libfuzzer_sys::fuzz_target!(|input: (u8, u32, &str)| {
    let (zone, second, text) = input;
    let after = Stamp(i64::from(second) * 1_000_000);
    for line in [text, &format!("{text} * * *"), &format!("30 2 {text}")] {
        let Ok(schedule) = Schedule::cron(line, ZONES[usize::from(zone) % ZONES.len()]) else {
            continue;
        };
        if let Ok(next) = next_instant(&Cadence::from(schedule).timing, after) {
            assert!(next.0 > after.0, "{line:?} gave {next:?} after {after:?}");
        }
    }
});
