//! `tasklane durable`: the tasks and schedules in a store, through a node that claims nothing.

use crate::text::{fields, plain, table};
use crate::{Cluster, Report, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};
use tasklane::durable::{List, ScheduleStatus, State, Status};
use tasklane::{Durable, DurableError, Node, NodeBuilder};
use tasklane_tcp::Tcp;

#[derive(Args)]
pub struct Question {
    /// A SQLite file, or a postgres:// URL, whose password may be in PGPASSWORD
    #[arg(long, global = true, value_name = "FILE|URL")]
    store: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List tasks, in the order of their ids
    List {
        /// Only those in this state
        #[arg(long, ignore_case = true, value_parser = state())]
        state: Option<State>,
        /// Only those of this type
        #[arg(long)]
        name: Option<String>,
        /// Only those after this id
        #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
        after: String,
        /// So many at most, up to 1000
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: usize,
    },
    /// Show one task, with its values and its failed attempts
    Show { id: String },
    /// Cancel a task, and stop its attempt
    Cancel { id: String },
    /// Have a failed or cancelled task run again
    Retry { id: String },
    /// List the schedules
    Schedules,
}

fn state() -> impl TypedValueParser<Value = State> {
    let names = PossibleValuesParser::new(State::ALL.iter().map(|state| state.name()));
    names.map(|name| State::named(&name.to_ascii_lowercase()).expect("it is one of the names"))
}

pub async fn with_store(node: NodeBuilder, address: &str) -> Result<NodeBuilder> {
    if address.starts_with("postgres://") || address.starts_with("postgresql://") {
        #[cfg(feature = "postgres")]
        return Ok(node.passive_store(tasklane_store::Postgres::connect_existing(address).await?));
        #[cfg(not(feature = "postgres"))]
        Err("this build has no PostgreSQL; install it with `--features cli,postgres`")?;
    }
    Ok(node.passive_store(tasklane_store::Sqlite::open_existing(address).await?))
}

/// With a `cluster` it joins that for a moment, so that nodes hear of a change before their next poll,
/// and so that it can tell why a task waits.
pub async fn run(question: Question, cluster: Option<Cluster>) -> Result<Report> {
    let address = question
        .store
        .unwrap_or_else(|| crate::usage("name the store with --store FILE or --store URL"));
    let (node, sees_cluster) = (with_store(Node::builder(), &address).await?, cluster.is_some());
    let node = match cluster {
        Some(Cluster { tcp, name, peers }) => node.cluster(name).peers(peers).start(tcp).await?,
        None => node.start(Tcp::dial_only()).await?,
    };
    let sees_cluster = sees_cluster && node.members().len() > 1;
    let report = answer(question.command, &node.durable(), sees_cluster).await;
    node.leave(Duration::ZERO).await;
    report
}

async fn answer(command: Command, durable: &Durable, sees_cluster: bool) -> Result<Report> {
    let seen = |mut task: Status| {
        task.waits_because.take_if(|_| !sees_cluster);
        task
    };
    let status = async |id: &str| {
        durable.status(id).await?.map(seen).ok_or_else(|| DurableError::NotFound(id.into()))
    };
    let changed = |id: &str, what: &str| Report {
        text: plain(&format!("{id} is {what}.")),
        json: json!({ "id": id, "state": what }),
    };
    Ok(match command {
        Command::List { state, name, after, limit } => {
            let list = state.into_iter().fold(List::new().after(after).limit(limit), List::state);
            let tasks = durable.list(name.into_iter().fold(list, List::name)).await?;
            listing(&tasks.into_iter().map(seen).collect::<Vec<_>>(), limit)
        }
        Command::Show { id } => details(&status(&id).await?),
        Command::Cancel { id } if durable.cancel(&id).await? => changed(&id, "cancelled"),
        Command::Retry { id } if durable.retry(&id).await? => changed(&id, "waiting"),
        Command::Cancel { id } | Command::Retry { id } => {
            Err(format!("{id} is left as it is: its state is {}", status(&id).await?.state.name()))?
        }
        Command::Schedules => schedules(&durable.schedules().await?),
    })
}

fn time(at: SystemTime) -> String {
    humantime::format_rfc3339_seconds(at).to_string()
}

fn as_json(task: &Status) -> Value {
    let failures = task
        .failures
        .iter()
        .map(|it| json!({ "at": time(it.at), "node": it.node, "message": it.message }));
    json!({
        "id": task.id, "name": task.name, "version": task.version, "state": task.state.name(),
        "waits_because": task.waits_because, "priority": task.priority, "retries": task.retries,
        "attempts": task.attempts, "losses": task.losses, "created": time(task.created), "due": time(task.due),
        "ended": task.ended.map(time), "progress": task.progress.map(|it| [it.done(), it.total()]),
        "failures": failures.collect::<Vec<_>>(), "task": task.task, "result": task.result,
    })
}

fn listing(tasks: &[Status], limit: usize) -> Report {
    let row = |it: &Status| {
        let failure = it
            .failures
            .last()
            .filter(|_| it.state != State::Succeeded)
            .map(|it| it.message.clone());
        let note =
            it.waits_because.clone().or(failure).unwrap_or_default().chars().take(80).collect();
        [
            it.id.clone(),
            it.name.clone(),
            it.state.name().into(),
            it.attempts.to_string(),
            time(it.due),
            note,
        ]
    };
    let next = tasks.last().filter(|_| tasks.len() == limit).map(|last| &last.id);
    let mut text = match tasks {
        [] => "No task is listed.".into(),
        _ => table(["ID", "NAME", "STATE", "ATTEMPTS", "DUE", "NOTE"], tasks.iter().map(row)),
    };
    text.extend(next.map(|_| "There may be more; give the last id to --after."));
    Report {
        text,
        json: json!({ "tasks": tasks.iter().map(as_json).collect::<Vec<_>>(), "after": next }),
    }
}

fn excerpt(value: &str) -> String {
    match value.split_at(value.floor_char_boundary(2000)) {
        (whole, "") => whole.into(),
        (start, rest) => format!("{start}… ({} more bytes, which --json shows)", rest.len()),
    }
}

fn details(task: &Status) -> Report {
    let own = [
        ("id", Some(task.id.clone())),
        ("name", Some(format!("{} (version {})", task.name, task.version))),
        ("state", Some(task.state.name().into())),
        ("because", task.waits_because.clone()),
        ("priority", Some(task.priority.to_string())),
        ("attempts", Some(task.attempts.to_string())),
        ("progress", task.progress.map(|it| format!("{} of {}", it.done(), it.total()))),
        ("created", Some(time(task.created))),
        ("due", Some(time(task.due))),
        ("ended", task.ended.map(time)),
        ("task", task.task.as_deref().map(excerpt)),
        ("result", task.result.as_deref().map(excerpt)),
    ];
    let failures = task.failures.iter().map(|it| {
        (
            "failure",
            Some(format!(
                "{} on {}: {}",
                time(it.at),
                it.node.as_deref().unwrap_or("no node"),
                it.message
            )),
        )
    });
    Report { text: fields(own.into_iter().chain(failures)), json: as_json(task) }
}

fn schedules(all: &[ScheduleStatus]) -> Report {
    let row = |it: &ScheduleStatus| {
        let last = it
            .last
            .as_ref()
            .map(|(id, state)| format!("{id} ({})", state.map_or("pruned", State::name)));
        let next = if it.is_paused { "paused".into() } else { time(it.next) };
        [
            it.name.clone(),
            it.task_name.clone(),
            it.timing_in_words(),
            next,
            last.unwrap_or("-".into()),
        ]
    };
    let json = |it: &ScheduleStatus| {
        let last = it
            .last
            .as_ref()
            .map(|(id, state)| json!({ "id": id, "state": state.map(State::name) }));
        json!({
            "name": it.name, "task": it.task_name, "cadence": it.cadence, "next": time(it.next),
            "paused": it.is_paused, "last": last,
        })
    };
    let text = match all {
        [] => "There is no schedule.".into(),
        _ => table(["SCHEDULE", "TASK", "WHEN", "NEXT", "LAST"], all.iter().map(row)),
    };
    Report { text, json: json!({ "schedules": all.iter().map(json).collect::<Vec<_>>() }) }
}
