//! The durable tasks in the store, and the page of one. Neither shows a task's fields or its value.

use super::tasks::Which;
use crate::actions::Action;
use crate::html::{address, badge, facts, progress, table, text, time};
use crate::page::{Page, Problem, View};
use crate::sources::{self, Sources};
use axum::extract::Query;
use maud::{Markup, html};
use tasklane::durable::{List, State, Status};

const LISTED: usize = 50;

pub(super) fn no_store(section: &'static str, title: &str) -> Page {
    let advice = "There is no store. Give one to the node that serves this page, or to the command with --store.";
    Page::live(section, title, html! { p.empty { (advice) } })
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    state: String,
    name: String,
    after: String,
}

fn state_of(it: &Status, sources: &Sources) -> Markup {
    let because = it.waits_because.as_ref().filter(|_| sources.store_sees_cluster);
    let error = it.failures.last().filter(|_| it.state != State::Succeeded).map(|it| &it.message);
    html! { (badge(it.state.name())) @for line in because.into_iter().chain(error) { small.message { (line) } } }
}

fn action_for(it: &Status, sources: &Sources) -> Markup {
    match it.state {
        State::Failed | State::Cancelled => Action::Retry { id: it.id.clone() }.button(sources),
        State::Succeeded => Markup::default(),
        _ => Action::CancelDurable { id: it.id.clone() }.button(sources),
    }
}

pub(super) async fn list(sources: sources::State, Query(filters): Query<Filters>) -> View {
    let (state, name) = (State::named(&filters.state), filters.name.trim());
    if state.is_none() && !filters.state.is_empty() {
        return Err(Problem::bad_request(format!("{:?} is no state", filters.state)));
    }
    let list = state.into_iter().fold(List::new().after(&filters.after).limit(LISTED), List::state);
    let list = if name.is_empty() { list } else { list.name(name) };
    let Some(tasks) = sources.ask_store(|it| it.list(list)).await? else {
        return Ok(no_store("durable", "Durable tasks"));
    };
    let page = |state: &str, after: &str| {
        address("durable", &[("state", state), ("name", name), ("after", after)])
    };
    let fixed = html! {
        nav.tabs aria-label="State" {
            a href=(page("", "")) aria-current=[state.is_none().then_some("page")] { "all" }
            @for it in State::ALL {
                a href=(page(it.name(), "")) aria-current=[(Some(*it) == state).then_some("page")] { (it.name()) }
            }
        }
        div.filters {
            form.filters action="durable" {
                input type="hidden" name="state" value=(filters.state);
                label { "Name" input name="name" value=(name) maxlength="255"; }
                button type="submit" { "Filter" }
            }
            form.filters action="durable-task" {
                label { "Id" input name="id" required maxlength="255"; }
                button type="submit" { "Open" }
            }
        }
    };
    let row = |it: &Status| {
        [
            html! { a href=(address("durable-task", &[("id", &it.id)])) { (it.id) } },
            text(&it.name),
            state_of(it, &sources),
            it.progress.map(progress).unwrap_or_default(),
            text(it.attempts),
            it.ended.map_or_else(
                || html! { "due " (time(it.due)) },
                |at| html! { "ended " (time(at)) },
            ),
            action_for(it, &sources),
        ]
    };
    let live = html! {
        (table(["Id", "Name", "State", "Progress", "Attempts", "When", ""], tasks.iter().map(row), "No durable task matches."))
        p.actions {
            @if !tasks.is_empty() && matches!(state, Some(State::Failed | State::Cancelled)) {
                (Action::RetryAll { state: filters.state.clone(), name: name.into() }.button(&sources))
            }
            @if !filters.after.is_empty() { a.button href=(page(&filters.state, "")) { "First page" } }
            @if let Some(last) = tasks.get(LISTED - 1) { a.button href=(page(&filters.state, &last.id)) { "Next page" } }
        }
    };
    Ok(Page::live("durable", "Durable tasks", live).below(fixed))
}

pub(super) async fn show(sources: sources::State, Query(Which { id }): Query<Which>) -> View {
    let Some(status) = sources.ask_store(|it| it.status(&id)).await? else {
        return Ok(no_store("durable", &id));
    };
    let Some(it) = status else {
        return Ok(Page::live(
            "durable",
            id,
            html! { p.empty { "The store has no task with this id. It may have been pruned." } },
        ));
    };
    let failures = it.failures.iter().map(|it| {
        [
            time(it.at),
            text(it.node.as_deref().unwrap_or("")),
            html! { span.message { (it.message) } },
        ]
    });
    let attempts = address("tasks", &[("among", "all"), ("name", &it.name), ("text", &id)]);
    let live = html! {
        div.card {
            (facts([
                ("State", Some(state_of(&it, &sources))),
                ("Name", Some(html! { (it.name) " (version " (it.version) ")" })),
                ("Progress", it.progress.map(progress)),
                ("Attempts", Some(html! { a href=(attempts) { (it.attempts) " so far" } })),
                ("Retries allowed", Some(text(it.retries))),
                ("Nodes lost", (it.losses > 0).then(|| text(it.losses))),
                ("Priority", Some(text(it.priority))),
                ("Stored", Some(time(it.created))),
                ("Due", Some(time(it.due))),
                ("Ended", it.ended.map(time)),
            ]))
            (action_for(&it, &sources))
        }
        h2 { "Failed attempts" }
        (table(["When", "Node", "Error"], failures, "None has failed."))
    };
    Ok(Page::live("durable", id, live))
}
