//! A limit on the real time of a run, as code that spins stops the simulated clock.

#![expect(clippy::disallowed_types, clippy::disallowed_methods, reason = "it watches real time")]

use parking_lot::{Condvar, Mutex};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) const REAL_TIME: &str = "real-time-limit";
pub(crate) const DEFAULT_LIMIT: Duration = Duration::from_secs(60);
/// How long an overdue run has to notice.
const GRACE: Duration = Duration::from_secs(3);
/// That of a test that has panicked.
const EXIT_CODE: i32 = 101;

/// Set while the present run is overdue.
#[derive(Clone, Default)]
pub(crate) struct Overdue(Arc<AtomicBool>);

impl Overdue {
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

enum State {
    Idle,
    /// With what to call the run, and when it began.
    Watching(String, Instant),
    Closed,
}

pub(crate) struct Watchdog {
    state: Arc<(Mutex<State>, Condvar)>,
    overdue: Overdue,
}

impl Watchdog {
    pub fn new(limit: Duration) -> Self {
        let (state, overdue) =
            (Arc::new((Mutex::new(State::Idle), Condvar::new())), Overdue::default());
        let (shared, flag) = (state.clone(), overdue.clone());
        std::thread::spawn(move || keep_watch(&shared, &flag, limit));
        Self { state, overdue }
    }

    /// Runs `code`, which is to end soon once it is overdue. A thread cannot be stopped from outside,
    /// so if it goes on, the run is named on stderr and the process ends.
    pub fn watch<T>(&self, name: String, code: impl FnOnce(&Overdue) -> T) -> T {
        self.set(State::Watching(name, Instant::now()));
        let result = code(&self.overdue);
        self.set(State::Idle);
        result
    }

    fn set(&self, new: State) {
        let mut state = self.state.0.lock();
        *state = new;
        self.overdue.0.store(false, Relaxed);
        self.state.1.notify_one();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.set(State::Closed);
    }
}

fn keep_watch((state, changed): &(Mutex<State>, Condvar), overdue: &Overdue, limit: Duration) {
    let mut state = state.lock();
    loop {
        let wait = match &*state {
            State::Closed => return,
            State::Idle => DEFAULT_LIMIT,
            State::Watching(_, began) if began.elapsed() < limit => {
                limit.saturating_sub(began.elapsed())
            }
            State::Watching(..) if !overdue.0.swap(true, Relaxed) => GRACE,
            State::Watching(name, _) => {
                // The test harness would swallow what `eprintln!` says.
                let _ = writeln!(
                    std::io::stderr(),
                    "\n{REAL_TIME} is broken: {name}\nIt has taken {limit:?} of real time, in code \
                     that spins or blocks. Only the end of this process can stop it."
                );
                std::process::exit(EXIT_CODE)
            }
        };
        changed.wait_for(&mut state, wait.min(DEFAULT_LIMIT));
    }
}
