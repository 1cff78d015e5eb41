//! `tasklane tasks`, `show` and `cancel`.

use crate::text::{brief, duration, fields, plain, silences, table};
use crate::{Report, Result};
use clap::Args;
use serde_json::{Value, json};
use std::time::Duration;
use tasklane::TaskId;
use tasklane::operator::{Among, Client, Entry, Found, Listing, MAX_LISTED, Query, Reason, Survey};

#[derive(Args)]
pub struct Filters {
    /// The tasks that have lately failed, in place of those that run and wait
    #[arg(long)]
    failed: bool,
    /// Those that have lately ended too
    #[arg(long, conflicts_with = "failed")]
    all: bool,
    /// Only those that have ended within this time or, if they have not, were submitted within it
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Only those of this type
    #[arg(long)]
    name: Option<String>,
    /// Only those that this node owns, or has had an attempt at
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only the task with this id, or those with this in their name, description, durable id or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// How many tasks each node lists
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=MAX_LISTED as i64))]
    limit: u32,
}

fn id_of(entry: &Entry) -> String {
    entry.id().map_or("-".into(), |id| id.to_string())
}

fn progress_of(entry: &Entry) -> Option<String> {
    entry.progress.map(|it| format!("{}/{}", it.done(), it.total()))
}

fn state_of(entry: &Entry) -> String {
    match entry.cause() {
        Some(cause) => format!("failed ({cause}): {}", entry.state),
        None => entry.state.clone(),
    }
}

fn as_json(it: &Entry, survey: &Survey) -> Value {
    let seconds = |span: Option<Duration>| span.map(|span| span.as_secs_f64());
    json!({
        "id": it.id().map(|id| id.to_string()), "task_id": it.id().map(|_| it.shown.to_string()),
        "durable_id": it.durable_id, "parent": it.parent.map(|id| id.to_string()),
        "name": format!("{}{}", it.name, it.role), "description": it.description,
        "owner": survey.name(it.task.owner()), "worker": it.worker.map(|id| survey.name(id)), "nodes": it.nodes,
        "priority": it.priority, "attempt": it.attempt, "age_s": it.age.as_secs_f64(),
        "running_s": seconds(it.running), "ended_s": seconds(it.ended),
        "progress": it.progress.map(|it| [it.done(), it.total()]), "standing": it.standing.name(),
        "waits_for": it.reason().map(Reason::name), "cause": it.cause(), "state": it.state,
    })
}

/// Its heading, and each task's value.
type Column<'a> = (&'a str, &'a dyn Fn(&Entry) -> Option<String>);

/// A column that no task has a value for is left out.
fn table_of(entries: &[Entry], survey: &Survey) -> String {
    let columns: [Column; _] = [
        ("TASK", &|it| Some(id_of(it))),
        ("NAME", &|it| Some(format!("{}{}", it.name, it.role))),
        ("DESCRIPTION", &|it| {
            it.description.as_ref().or(it.durable_id.as_ref()).map(|it| brief(it))
        }),
        ("PARENT", &|it| it.parent.map(|id| id.to_string())),
        ("OWNER", &|it| Some(survey.name(it.task.owner()))),
        ("PRIORITY", &|it| Some(it.priority.to_string())),
        ("ATTEMPT", &|it| Some(it.attempt.to_string())),
        ("AGE", &|it| Some(duration(it.age))),
        ("RUNNING", &|it| it.ended.is_none().then(|| it.running.map_or("-".into(), duration))),
        ("PROGRESS", &progress_of),
        ("ENDED", &|it| it.ended.map(|ago| duration(ago) + " ago")),
        ("NODES", &|it| it.ended.filter(|_| !it.nodes.is_empty()).map(|_| it.nodes.join(","))),
        ("STATE", &|it| Some(if it.ended.is_some() { brief(&state_of(it)) } else { state_of(it) })),
    ];
    let columns: Vec<_> =
        columns.iter().filter(|(_, cell)| entries.iter().any(|it| cell(it).is_some())).collect();
    let row = |it| columns.iter().map(move |(_, cell)| cell(it).unwrap_or("-".into()));
    table(columns.iter().map(|(name, _)| *name), entries.iter().map(row))
}

pub async fn list(client: &Client, filters: Filters) -> Result<Report> {
    let Filters { failed, all, since, name, node, search: text, limit } = filters;
    let among = match (failed, all) {
        (true, _) => Among::Failed,
        (_, true) => Among::All,
        _ => Among::Live,
    };
    let is_filtered = all || since.is_some() || name.is_some() || node.is_some() || text.is_some();
    let query = Query { limit, among, since, name, node, text, ..Query::default() };
    let Listing { entries, matched, survey } = client.tasks(query).await?;
    let [unresolved, running, queued, waiting] =
        ["unresolved", "running", "queued", "waiting"].map(|stat| survey.total(stat));
    let mut text = match (entries.is_empty(), is_filtered, failed) {
        (true, true, _) => "No task matches.\n".into(),
        (true, false, true) => "No node remembers a failure.\n".into(),
        (true, false, false) => "No task runs or waits.\n".into(),
        (false, ..) => format!(
            "{}\n{running} running, {queued} queued on workers, {waiting} waiting at owners.\n",
            table_of(&entries, &survey)
        ),
    };
    if matched > entries.len() as u64 {
        text += &format!("{} of {matched} are listed; --limit shows more.\n", entries.len());
    }
    let (silences, unanswered) = silences(&survey);
    Ok(Report {
        text: text + &silences,
        json: json!({
            "tasks": entries.iter().map(|it| as_json(it, &survey)).collect::<Vec<_>>(), "matched": matched,
            "unresolved": unresolved, "running": running, "queued": queued,
            "waiting": waiting, "unanswered": unanswered,
        }),
    })
}

pub async fn show(client: &Client, id: TaskId) -> Result<Report> {
    let Found { entry, children, child_count, survey } = client.task(id).await?;
    let (silences, unanswered) = silences(&survey);
    let Some(it) = entry else {
        let silences = silences.trim_end().replace('\n', "; ");
        let unknown = format!(
            "no node knows {id}. Nodes remember only some of the tasks that have ended. {silences}"
        );
        return Err(unknown.trim_end().into());
    };
    let mut text = fields([
        ("task", Some(id_of(&it))),
        ("task_id()", (it.shown != it.task).then(|| it.shown.to_string())),
        ("durable id", it.durable_id.clone()),
        ("name", Some(format!("{}{}", it.name, it.role))),
        ("description", it.description.clone()),
        ("owner", Some(survey.name(it.task.owner()))),
        ("parent", it.parent.map(|id| id.to_string())),
        ("priority", Some(it.priority.to_string())),
        ("submitted", Some(duration(it.age) + " ago")),
        ("ended", it.ended.map(|ago| duration(ago) + " ago")),
        ("progress", progress_of(&it)),
        ("waits for", it.reason().map(|reason| reason.name().replace('_', " "))),
        ("state", Some(state_of(&it))),
    ]);
    let story = it.story.iter().map(|it| [format!("+{}", duration(it.at)), it.what.clone()]);
    text += &format!("\n{}", table(["WHEN", "WHAT"], story));
    if !children.is_empty() {
        text += &format!(
            "\n{} of its {child_count} children:\n{}",
            children.len(),
            table_of(&children, &survey)
        );
    }
    let mut json = as_json(&it, &survey);
    json["story"] =
        it.story.iter().map(|it| json!({ "at_s": it.at.as_secs_f64(), "what": it.what })).collect();
    json["children"] = children.iter().map(|it| as_json(it, &survey)).collect();
    json["unanswered"] = unanswered;
    Ok(Report { text: text + &silences, json })
}

pub async fn cancel(client: &Client, id: TaskId) -> Result<Report> {
    let text = plain(&client.cancel(id).await?);
    Ok(Report { text, json: json!({ "id": id.to_string(), "cancelled": true }) })
}
