//! Takes up key files that have changed, and says when the certificate is about to expire.

use super::keys::{Files, Keys, Texts};
use parking_lot::Mutex;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

/// The files are polled, since Kubernetes replaces them by moving a link above them.
const POLL: Duration = Duration::from_secs(1);
/// A certificate is warned of when this much of it is left, or a fifth if that is less.
const LAST_STRETCH: Duration = Duration::from_hours(30 * 24);
const BETWEEN_WARNINGS: Duration = Duration::from_hours(1);

/// The keys that new connections use.
pub(super) struct Current {
    pub files: Files,
    pub keys: Mutex<Arc<Keys>>,
    /// How often a CA has ceased to be trusted. A connection that is older than that is closed.
    pub distrusts: AtomicU64,
}

impl Current {
    fn renew(&self, texts: Texts, listens: bool) -> io::Result<()> {
        let new = Arc::new(Keys::new(&self.files, texts)?);
        new.check_own(&self.files, listens)?;
        let old = std::mem::replace(&mut *self.keys.lock(), new.clone());
        self.distrusts.fetch_add(u64::from(!new.trusts_all_of(&old)), Relaxed);
        Ok(())
    }
}

fn is_near_its_end(dates: &Range<SystemTime>, now: SystemTime) -> bool {
    let life = dates.end.duration_since(dates.start).unwrap_or_default();
    now + LAST_STRETCH.min(life / 5) >= dates.end
}

#[derive(Default)]
struct Watcher {
    listens: bool,
    /// What is wrong with the files, and at how many looks in a row.
    problem: Option<(String, u32)>,
    warned_at: Option<Instant>,
}

impl Watcher {
    fn look(&mut self, current: &Current) {
        let file = current.files.paths[1].display().to_string();
        let renewed = current.files.read().and_then(|texts| {
            let has_changed = texts != current.keys.lock().texts;
            has_changed.then(|| current.renew(texts, self.listens)).transpose()
        });
        match renewed {
            Ok(renewed) => {
                let was_logged = self.problem.take().is_some_and(|(_, looks)| looks >= 2);
                if was_logged && renewed.is_none() {
                    tracing::info!(file, "the key files are as they were");
                } else if renewed.is_some() {
                    self.warned_at = None;
                    tracing::info!(file, "the new keys are in use");
                }
            }
            Err(error) => self.note_problem(error.to_string()),
        }
        let Some(dates) = current.keys.lock().clone().validity() else { return };
        let expiry = dates.end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        metrics::gauge!("tasklane_certificate_expiry_timestamp_seconds", "file" => file.clone())
            .set(expiry);
        let is_due = self.warned_at.is_none_or(|at| at.elapsed() >= BETWEEN_WARNINGS);
        if is_due && is_near_its_end(&dates, SystemTime::now()) {
            self.warned_at = Some(Instant::now());
            let until = humantime::format_rfc3339_seconds(dates.end);
            tracing::warn!(file, %until, "the certificate is near its end, or past it");
        }
    }

    /// A problem is logged at its second look, as at the first a copy may be under way.
    fn note_problem(&mut self, problem: String) {
        let earlier = self.problem.take().filter(|(known, _)| *known == problem);
        let looks = earlier.map_or(1, |(_, looks)| looks.saturating_add(1));
        if looks == 2 {
            tracing::warn!(
                problem,
                "the key files have changed and cannot be used; the old keys stay in use"
            );
        }
        self.problem = Some((problem, looks));
    }
}

/// Watches on a thread of its own, where a slow disk holds up nothing, for as long as the keys are in use.
pub(super) fn watch(current: Weak<Current>, listens: bool) -> io::Result<()> {
    let mut watcher = Watcher { listens, ..Watcher::default() };
    let work = move || {
        while current.upgrade().map(|current| watcher.look(&current)).is_some() {
            std::thread::sleep(POLL);
        }
    };
    std::thread::Builder::new().name("tasklane-keys".into()).spawn(work).map(drop)
}

#[test]
fn a_certificate_is_warned_of_in_its_last_month_or_its_last_fifth() {
    let day = |nth: u64| SystemTime::UNIX_EPOCH + Duration::from_hours(24 * nth);
    let warns = |life, now| is_near_its_end(&(day(0)..day(life)), day(now));
    assert_eq!([warns(3650, 3619), warns(3650, 3620), warns(3650, 4000)], [false, true, true]);
    assert_eq!([warns(10, 7), warns(10, 8)], [false, true]);
}
