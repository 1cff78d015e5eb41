//! The search for tasks, and the page of one.

use crate::actions::Action;
use crate::html::{
    self, address, ago, count, facts, options, span, table, task_link, task_name, task_state, text,
};
use crate::page::{Page, Problem, View};
use crate::sources::State;
use axum::extract::Query as Asked;
use maud::{Markup, html};
use serde::Deserialize;
use tasklane::TaskId;
use tasklane::operator::{Among, Entry, Found, Listing, Query, Survey};

const LISTED: usize = 100;
const AMONG: [(Among, &str, &str); 6] = [
    (Among::Live, "live", "Not ended"),
    (Among::Running, "running", "Running"),
    (Among::Waiting, "waiting", "Waiting"),
    (Among::Failed, "failed", "Failed"),
    (Among::Ended, "ended", "Ended"),
    (Among::All, "all", "All"),
];

/// A form sends the fields that were left empty too.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    among: Among,
    text: String,
    name: String,
    node: String,
    cause: String,
    since: String,
}

impl Filters {
    fn query(&self) -> Result<Query, Problem> {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|it| !it.is_empty());
        let since = given(&self.since).map(|it| humantime::parse_duration(&it)).transpose();
        let since = since
            .map_err(|error| Problem::bad_request(format!("give a time such as 10m ({error})")))?;
        let limit = LISTED as u32;
        let [text, name, node, cause] =
            [&self.text, &self.name, &self.node, &self.cause].map(|it| given(it));
        Ok(Query { limit, among: self.among, text, name, node, cause, since, ..Query::default() })
    }

    fn form(&self) -> Markup {
        let chosen = AMONG.iter().find(|it| it.0 == self.among).map_or("", |it| it.1);
        html! {
            form.filters action="tasks" role="search" {
                label.wide { "Search" input type="search" name="text" value=(self.text) maxlength="100" placeholder="Id, description or error"; }
                label { "State" select name="among" { (options(AMONG.map(|it| (it.1, it.2)), chosen)) } }
                label { "Name" input name="name" value=(self.name) maxlength="255"; }
                label { "Node" input name="node" value=(self.node) maxlength="255"; }
                label { "Within" input name="since" value=(self.since) placeholder="10m"; }
                @if !self.cause.is_empty() { label { "Cause" input name="cause" value=(self.cause); } }
                button type="submit" { "Filter" }
            }
        }
    }
}

fn table_of(entries: &[Entry], survey: &Survey, empty: &str) -> Markup {
    let row = |it: &Entry| {
        [
            task_name(it),
            task_state(it),
            it.progress.map(html::progress).unwrap_or_default(),
            text(it.nodes.join(", ")),
            text(survey.name(it.task.owner())),
            it.ended.map_or_else(|| ago(it.age), |ended| html! { "ended " (ago(ended)) }),
            it.id().map(task_link).unwrap_or_default(),
        ]
    };
    table(
        ["Task", "State", "Progress", "Nodes", "Owner", "When", "Id"],
        entries.iter().map(row),
        empty,
    )
}

pub(super) async fn list(sources: State, Asked(filters): Asked<Filters>) -> View {
    let listing = sources.client.tasks(filters.query()?).await.map_err(Problem::unreachable)?;
    let Listing { mut entries, matched, survey } = listing;
    entries.truncate(LISTED);
    let live = html! {
        (table_of(&entries, &survey, "No task matches."))
        @if matched > entries.len() as u64 { p.hint { (entries.len()) " of " (count(matched)) " are listed." } }
        @if !matches!(filters.among, Among::Live | Among::Running | Among::Waiting) {
            p.hint { "Nodes remember only some of the tasks that have ended." }
        }
    };
    Ok(Page::live("tasks", "Tasks", live).below(filters.form()).from(&survey))
}

#[derive(Deserialize)]
pub(super) struct Which {
    pub id: String,
}

pub(super) async fn show(sources: State, Asked(Which { id }): Asked<Which>) -> View {
    let id: TaskId = id.parse().map_err(Problem::bad_request)?;
    let Found { entry, children, child_count, survey } =
        sources.client.task(id).await.map_err(Problem::unreachable)?;
    let Some(it) = entry else {
        let live = html! { p.empty { "No node knows " (id) ". Its owner has gone, or it has ended and is forgotten." } };
        return Ok(Page::live("tasks", "Task", live).from(&survey));
    };
    let durable = |id: &String| html! { a href=(address("durable-task", &[("id", id)])) { (id) } };
    let story = it
        .story
        .iter()
        .map(|it| [html! { "+" (span(it.at)) }, html! { span.message { (it.what) } }]);
    let live = html! {
        div.card {
            (facts([
                ("State", Some(task_state(&it))),
                ("Description", it.description.as_ref().map(text)),
                ("Progress", it.progress.map(html::progress)),
                ("Id", Some(html! { code { (it.task) } })),
                ("Its task_id()", (it.shown != it.task).then(|| html! { code { (it.shown) } })),
                ("Durable task", it.durable_id.as_ref().map(durable)),
                ("Parent", it.parent.map(task_link)),
                ("Owner", Some(text(survey.name(it.task.owner())))),
                ("Priority", Some(text(it.priority))),
                ("Submitted", Some(ago(it.age))),
                ("Ended", it.ended.map(ago)),
            ]))
            @if it.ended.is_none() { (Action::Cancel { id: it.task.to_string() }.button(&sources)) }
        }
        h2 { "Story" }
        div.story { (table(["After", "What happened"], story, "Nothing has happened yet.")) }
        h2 { "Children" }
        (table_of(&children, &survey, "It has none that a node knows of."))
        @if child_count > children.len() as u64 { p.hint { (children.len()) " of " (count(child_count)) " are listed." } }
    };
    Ok(Page::live("tasks", format!("{}{}", it.name, it.role), live).from(&survey))
}
