//! Long runs: many seeds on all cores, with progress.
//!
//! A test's closures need not be `Send`, and its statics are not safe to share. So the other cores
//! are used by *helpers*: copies of this process that run the same test, and are dealt seeds on stdin.

#![expect(clippy::disallowed_types, clippy::disallowed_methods, reason = "it runs for real time")]

use super::report::test_name;
use super::seeds::{FOR, SEEDS};
use super::tally::Tally;
use parking_lot::Mutex;
use std::cell::Cell;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// In a helper: which of its test's simulations it is to help with.
const HELPER: &str = "TASKLANE_SIM_HELPER";
/// What a helper's lines begin with, as the test may print too.
const PREFIX: &str = "tasklane-helper: ";
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// A seed's tally, or what it broke.
pub(super) type Verdict = Result<Tally, String>;

/// The place of a simulation among those of its test.
#[derive(Clone, Copy)]
pub(super) struct Ordinal(u32);

impl Ordinal {
    pub fn next() -> Self {
        thread_local!(static COUNT: Cell<u32> = const { Cell::new(0) });
        Self(COUNT.replace(COUNT.get() + 1))
    }

    pub fn is_helped_here(self) -> bool {
        std::env::var(HELPER).is_ok_and(|it| it == self.0.to_string())
    }
}

/// Runs the seeds that this helper is dealt, and ends the process.
pub(super) fn help(run: impl Fn(u64) -> Verdict) -> ! {
    let say = |line: String| writeln!(io::stdout(), "\n{PREFIX}{line}").is_ok();
    let seeds = io::stdin().lines().map_while(|line| line.ok()?.parse().ok());
    let verdicts = seeds.map(|seed| serde_json::to_string(&run(seed)).expect("it is plain data"));
    let is_heard = [String::new()].into_iter().chain(verdicts).all(say);
    std::process::exit(i32::from(!is_heard))
}

struct Dealer {
    seeds: Range<u64>,
    began: Instant,
    time: Duration,
    tally: Tally,
    /// The first seed that failed, with what a helper said of it if it was one's.
    failed: Option<(u64, Option<String>)>,
}

impl Dealer {
    fn deal(&mut self) -> Option<u64> {
        let has_time = self.began.elapsed() < self.time || self.tally.summary.seeds == 0;
        self.seeds.next().filter(|_| has_time && self.failed.is_none())
    }
}

/// Ends the dealing and the helpers that have not begun, also if the test panics.
struct Team<'a> {
    dealer: &'a Mutex<Dealer>,
    helpers: Vec<(&'a mut Child, &'a AtomicBool)>,
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.dealer.lock().seeds = 0..0;
        for (child, is_ready) in &mut self.helpers {
            if !is_ready.load(SeqCst) {
                let _ = child.kill();
            }
            let _ = child.wait();
        }
    }
}

fn spawn_helper(ordinal: Ordinal) -> Option<Child> {
    let mut command = Command::new(std::env::current_exe().ok()?);
    match std::thread::current().name()? {
        "main" => command.args(std::env::args_os().skip(1)),
        test => command.args([test, "--exact", "--include-ignored", "--nocapture"]),
    };
    command.env(HELPER, ordinal.0.to_string()).env_remove(SEEDS).env_remove(FOR);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()
}

/// A helper that never gets to its simulation only costs a core.
fn deal_to(dealer: &Mutex<Dealer>, pipes: (ChildStdin, ChildStdout), is_ready: &AtomicBool) {
    let (mut seeds, lines) = (pipes.0, BufReader::new(pipes.1).split(b'\n').map_while(Result::ok));
    let mut said = lines.filter_map(|line| Some(line.strip_prefix(PREFIX.as_bytes())?.to_vec()));
    is_ready.store(said.next().is_some(), SeqCst);
    while let Some(seed) = is_ready.load(SeqCst).then(|| dealer.lock().deal()).flatten() {
        let verdict = writeln!(seeds, "{seed}").ok().and_then(|()| said.next());
        let verdict = verdict.and_then(|line| serde_json::from_slice::<Verdict>(&line).ok());
        match verdict.unwrap_or(Err("its process ended".into())) {
            Ok(tally) => dealer.lock().tally.merge(tally),
            Err(problem) => _ = dealer.lock().failed.get_or_insert((seed, Some(problem))),
        }
    }
}

/// Says something past the test harness, which would hold it back.
pub(super) fn tell(words: std::fmt::Arguments<'_>) {
    let line = format!("{}: {words}\n", test_name().unwrap_or("simulation".into()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Runs seeds here and in helpers until one fails. `run` says whether its seed has passed.
pub(super) fn run(
    ordinal: Ordinal,
    (seeds, time): (Range<u64>, Duration),
    mut run: impl FnMut(u64) -> Option<Tally>,
) -> (Tally, Option<(u64, Option<String>)>) {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let helpers = (1..cores).filter_map(|_| Some((spawn_helper(ordinal)?, AtomicBool::new(false))));
    let (mut helpers, began): (Vec<_>, _) = (helpers.collect(), Instant::now());
    tell(format_args!("seeds from {}, in {} processes", seeds.start, helpers.len() + 1));
    let dealer = Mutex::new(Dealer { seeds, began, time, tally: Tally::default(), failed: None });
    std::thread::scope(|scope| {
        let (mut team, dealer) = (Team { dealer: &dealer, helpers: Vec::new() }, &dealer);
        for (child, is_ready) in &mut helpers {
            let (pipes, is_ready) = (child.stdin.take().zip(child.stdout.take()), &*is_ready);
            scope.spawn(move || deal_to(dealer, pipes.expect("they are piped"), is_ready));
            team.helpers.push((child, is_ready));
        }
        let mut told = began;
        while let Some(seed) = { dealer.lock().deal() } {
            match run(seed) {
                Some(tally) => dealer.lock().tally.merge(tally),
                None => dealer.lock().failed = Some((seed, None)),
            }
            if told.elapsed() >= PROGRESS_EVERY {
                told = Instant::now();
                let seeds = dealer.lock().tally.summary.seeds;
                tell(format_args!("{seeds} seeds have passed in {:.0?}", began.elapsed()));
            }
        }
    });
    let Dealer { tally, failed, .. } = dealer.into_inner();
    tell(format_args!("{} seeds passed in {:.1?}", tally.summary.seeds, began.elapsed()));
    (tally, failed)
}
