//! `cargo chaos`: many seeds on all cores, and the first failure shrunk and explained.

mod args;
mod database;
mod hunt;
mod tally;

use args::Args;
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use std::error::Error;
use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use strum::VariantArray;
use tally::Tally;
use tasklane_sim::{Bug, Engine, Failure, FaultPlan, PlanError, Run, Simulator, Workload};
use tasklane_sim_tests::{caught_by, engine_for};

/// A seed makes and frees a great many small things, on one thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let out = &mut std::io::stdout();
    let is_node = std::env::args_os().nth(1).is_some_and(|it| it == tasklane_sim::NODE_FLAG);
    let kept = match (!is_node).then(Args::parse) {
        None => tasklane_sim::be_node(database::open).map(|()| true),
        Some(args) if args.list => list(&args, out).map(|()| true),
        Some(args) if let Some(tries) = args.hunt => hunt::hunt(&args, tries, out),
        Some(args) => chaos(&args, out),
    };
    match kept {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn list(args: &Args, out: &mut impl Write) -> Result<()> {
    let (workloads, bugs) = (args::names(Workload::ALL), args::names(Bug::VARIANTS));
    if args.json {
        return Ok(writeln!(
            out,
            "{}",
            serde_json::json!({ "workloads": workloads, "bugs": bugs })
        )?);
    }
    writeln!(
        out,
        "Workloads:\n  {}\n\nBugs, and the promise that catches each:",
        workloads.join("\n  ")
    )?;
    Ok(Bug::VARIANTS
        .iter()
        .try_for_each(|bug| writeln!(out, "  {:<28} {}", bug.to_string(), caught_by(*bug)))?)
}

/// Returns whether every promise was kept.
fn chaos(args: &Args, out: &mut impl Write) -> Result<bool> {
    let mut simulator = Simulator::new(args.engine)
        .node_program(std::env::current_exe()?)
        .database(args.database.maker(), database::open);
    if let Some(bug) = args.plant {
        if let Some(engine) = engine_for(bug).filter(|engine| *engine != args.engine) {
            Err(format!("{bug} is in code that only `--engine {engine}` runs"))?;
        }
        simulator = simulator.plant(bug);
    }
    let started = Instant::now();
    let mut tally = Tally::new(args.plant.map(caught_by));
    match &args.replay {
        Some(path) => {
            let plan = FaultPlan::load(path)?;
            let run =
                simulator.run(&plan).map_err(|error| format!("{}: {error}", path.display()))?;
            tally.add(plan, run);
        }
        None => sweep(args, &simulator, &mut tally)?,
    }
    let wall = started.elapsed();
    let (plan, run) = tally.shown.take().expect("there is at least one seed");
    let failure = explain(args, &simulator, plan, run, out)?;
    match args.json {
        true => writeln!(out, "{}", tally.json(wall, failure.map(|it| it.plan().faults().len())))?,
        false => writeln!(out, "{}", tally.text(wall))?,
    }
    Ok(tally.failed == 0)
}

fn sweep(args: &Args, simulator: &Simulator, tally: &mut Tally) -> Result<()> {
    let (started, count) = (Instant::now(), args.seeds().end - args.seeds().start);
    let bar = ProgressBar::new(1000);
    bar.set_style(
        ProgressStyle::with_template("{wide_bar} {elapsed} {msg}").expect("a valid template"),
    );
    let (seeds, tally) = (Mutex::new(args.seeds()), Mutex::new(tally));
    let limit = args.limit.unwrap_or(Duration::MAX);
    let work = || {
        while let Some(seed) = { seeds.lock().expect("no worker panics").next() } {
            let plan = args.plan(seed);
            let run = simulator.run(&plan)?;
            let mut tally = tally.lock().expect("no worker panics");
            // Such a run cannot be had again, so none is left unsaid.
            if let (Engine::Processes, Some(violation)) = (args.engine, &run.violation) {
                bar.suspend(|| eprintln!("seed {seed}: {violation}"));
            }
            tally.add(plan, run);
            let share =
                (tally.seeds as f64 / count as f64).max(started.elapsed().div_duration_f64(limit));
            bar.set_position((share * 1000.0) as u64);
            bar.set_message(format!("{} seeds, {} failed", tally.seeds, tally.failed));
            if started.elapsed() >= limit {
                break;
            }
        }
        Ok::<_, PlanError>(())
    };
    let swept = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..args.jobs()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    });
    bar.finish_and_clear();
    Ok(swept?)
}

fn write(path: &Path, text: String) -> Result<()> {
    let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
    let written = folder.and_then(|()| std::fs::write(path, text));
    Ok(written.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
}

/// Reports the run of `plan`. If it is a seed's and has failed, it is saved, and shrunk if it can
/// be repeated.
fn explain(
    args: &Args,
    simulator: &Simulator,
    plan: FaultPlan,
    mut run: Run,
    out: &mut impl Write,
) -> Result<Option<Failure>> {
    let mut failure = None;
    if run.violation.is_some() {
        let planted = args.plant.map(|bug| format!("{bug}-")).unwrap_or_default();
        let saved = args.out.join(format!(
            "{planted}{}-{}-{}.toml",
            args.workload,
            args.engine,
            plan.seed()
        ));
        let shrinks = args.replay.is_none() && !args.no_shrink && args.engine != Engine::Processes;
        let found = if shrinks { simulator.shrink(&plan)? } else { Failure::of(plan, run.clone()) };
        let found = found
            .ok_or("the failure did not come again, so the simulation is not deterministic")?;
        // The report has the whole plan, so a folder that cannot be written loses nothing.
        if args.replay.is_none()
            && let Err(error) = write(&saved, found.plan().to_string())
        {
            eprintln!("warning: {error}");
        }
        let path = args.replay.as_ref().unwrap_or(&saved).to_string_lossy();
        let plant = args.plant.map(|bug| format!(" --plant {bug}")).unwrap_or_default();
        let command = format!(
            "cargo chaos --engine {}{plant} --replay {}",
            args.engine,
            shlex::try_quote(&path)?
        );
        (run.history, run.violation) = (found.history().clone(), Some(found.violation().clone()));
        writeln!(out, "{}", failure.insert(found.with_replay(command)))?;
    }
    if args.trace {
        write!(out, "{}", run.history)?;
    }
    if let Some(path) = &args.html {
        write(path, run.history.timeline(run.violation.as_ref()))?;
    }
    if args.soak.is_some() {
        write!(out, "{}", tally::footprints(&run.history))?;
    }
    Ok(failure)
}
