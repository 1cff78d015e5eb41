//! `--hunt`: how many seeds it takes to catch each planted bug.

use crate::Result;
use crate::args::Args;
use std::io::Write;
use std::sync::Mutex;
use strum::VariantArray;
use tasklane_sim::{Bug, Engine, Simulator};
use tasklane_sim_tests::{caught_by, engine_for};

/// Each bug must be caught within this many seeds, in each try.
const SEEDS_PER_TRY: u64 = 1000;

/// How many seeds from `first` on it takes until the bug's own promise is broken.
fn seeds_needed(args: &Args, bug: Bug, first: u64) -> Option<u64> {
    let simulator = Simulator::new(engine_for(bug).unwrap_or(Engine::Core)).plant(bug);
    (1..=SEEDS_PER_TRY).find(|count| {
        let run = simulator.run(&args.plan(first.wrapping_add(count - 1)));
        let violation = run.expect("a workload's plans suit every engine").violation;
        violation.is_some_and(|it| it.promise == caught_by(bug).name())
    })
}

/// Returns whether every bug was caught in every try.
pub fn hunt(args: &Args, tries: u64, out: &mut (impl Write + Send)) -> Result<bool> {
    let bugs = Bug::VARIANTS.iter().filter(|bug| args.plant.is_none_or(|it| it == **bug));
    let (bugs, out, first) = (Mutex::new(bugs), Mutex::new(out), args.seeds().start);
    let work = || {
        let mut caught_all = true;
        while let Some(&bug) = { bugs.lock().expect("no worker panics").next() } {
            let firsts = (0..tries).map(|nth| first.wrapping_add(nth * SEEDS_PER_TRY));
            let needed: Vec<_> = firsts.map(|first| seeds_needed(args, bug, first)).collect();
            caught_all &= needed.iter().all(Option::is_some);
            let cell = |it: &Option<u64>| it.map_or(" escaped".into(), |it| format!("{it:>8}"));
            let row: String = needed.iter().map(cell).collect();
            writeln!(out.lock().expect("no worker panics"), "{:<28}{row}", bug.to_string())?;
        }
        Ok::<_, std::io::Error>(caught_all)
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..args.jobs()).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_fold(true, |all, it| Ok(it.join().expect("no worker panics")? && all))
    })
}
