//! What an operator can do. Each action has a page that asks first, and is done only on a POST.

use crate::html::{address, count};
use crate::page::{Page, Problem, View};
use crate::sources::{Sources, State};
use axum::Form;
use axum::extract::Query;
use axum::http::StatusCode;
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tasklane::durable::{self, List};
use tasklane::operator::Question;
use tasklane::{Durable, DurableError};

const GRACE: Duration = Duration::from_secs(30);
/// One request retries so many pages of so many tasks.
const RETRIED_PAGES: usize = 10;
const PAGE: usize = 1000;

#[derive(Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub(crate) enum Action {
    Cancel {
        id: String,
    },
    CancelDurable {
        id: String,
    },
    Retry {
        id: String,
    },
    /// With an empty name, those of every type.
    RetryAll {
        state: String,
        name: String,
    },
    Pause {
        schedule: String,
    },
    Resume {
        schedule: String,
    },
    Drain {
        id: String,
    },
}

impl Action {
    fn query(&self) -> String {
        serde_urlencoded::to_string(self).expect("it has only strings")
    }

    fn verb(&self) -> &'static str {
        match self {
            Self::Cancel { .. } | Self::CancelDurable { .. } => "Cancel",
            Self::Retry { .. } => "Retry",
            Self::RetryAll { .. } => "Retry all",
            Self::Pause { .. } => "Pause",
            Self::Resume { .. } => "Resume",
            Self::Drain { .. } => "Drain",
        }
    }

    /// A link to its question, if actions are allowed.
    pub fn button(&self, sources: &Sources) -> Markup {
        html! { @if sources.allows_actions { a.button href={ "confirm?" (self.query()) } { (self.verb()) "…" } } }
    }

    async fn question(&self, sources: &Sources) -> Result<Markup, Problem> {
        // A name in the address could be another node's.
        let mut node = String::new();
        if let Self::Drain { id } = self {
            let survey = sources.survey(Question::Status).await?;
            node = survey.name(survey.find(id).map_err(Problem::bad_request)?.0);
        }
        Ok(html! {
            @match self {
                Self::Cancel { id } => { "Cancel the task " strong { (id) } "? Its attempt is stopped, and whoever awaits it gets an error." },
                Self::CancelDurable { id } => { "Cancel the durable task " strong { (id) } "? Its attempt is stopped. It can be retried later." },
                Self::Retry { id } => { "Run the durable task " strong { (id) } " again, with all its retries?" },
                Self::RetryAll { state, name } => {
                    "Run every " strong { (state) } " durable task "
                    @if name.is_empty() { "of every type" } @else { "named " strong { (name) } }
                    " again? That includes those on other pages, up to " (count((RETRIED_PAGES * PAGE) as u64)) "."
                },
                Self::Pause { schedule } => { "Pause the schedule " strong { (schedule) } "? It makes no tasks until it is resumed." },
                Self::Resume { schedule } => { "Resume the schedule " strong { (schedule) } "? One task makes up for the runs that it has missed." },
                Self::Drain { id } => {
                    "Drain the node " strong { (node) } " (" (id) ")? It leaves the cluster, and what it has not finished after "
                    (GRACE.as_secs()) " seconds fails. This cannot be called off."
                },
            }
        })
    }

    /// The view that shows its effect.
    fn way_back(&self) -> String {
        match self {
            Self::Cancel { id } => address("task", &[("id", id)]),
            Self::CancelDurable { id } | Self::Retry { id } => {
                address("durable-task", &[("id", id)])
            }
            Self::RetryAll { state, name } => {
                address("durable", &[("state", state), ("name", name)])
            }
            Self::Pause { .. } | Self::Resume { .. } => "schedules".into(),
            Self::Drain { .. } => "overview".into(),
        }
    }

    /// Returns what came of it, in words.
    async fn carry_out(&self, sources: &Sources) -> Result<String, Problem> {
        let refused = |why: String| Problem(StatusCode::CONFLICT, format!("Not done: {why}."));
        let either = |is_done: Option<bool>, done: String, otherwise: &str| match is_done {
            Some(true) => Ok(done),
            Some(false) => Err(refused(otherwise.into())),
            None => Err(refused("there is no store".into())),
        };
        match self {
            Self::Cancel { id } => sources
                .client
                .cancel(id.parse().map_err(Problem::bad_request)?)
                .await
                .map_err(refused),
            Self::CancelDurable { id } => either(
                sources.ask_store(|it| it.cancel(id)).await?,
                format!("{id} is cancelled."),
                "it has ended",
            ),
            Self::Retry { id } => {
                let is_done = sources.ask_store(|it| it.retry(id)).await?;
                either(
                    is_done,
                    format!("{id} will run again."),
                    "it is neither failed nor cancelled",
                )
            }
            Self::RetryAll { state, name } => retry_all(sources, state, name).await,
            Self::Pause { schedule } => {
                let is_done = sources.ask_store(|it| it.pause_schedule(schedule)).await?;
                either(is_done, format!("{schedule} is paused."), "there is no such schedule")
            }
            Self::Resume { schedule } => {
                let is_done = sources.ask_store(|it| it.resume_schedule(schedule)).await?;
                either(is_done, format!("{schedule} runs again."), "there is no such schedule")
            }
            Self::Drain { id } => {
                let survey = sources.survey(Question::Status).await?;
                let (node, gateway) = survey.find(id).map_err(refused)?;
                match sources.client.ask(gateway, Some(node), &Question::Drain(GRACE)).await {
                    Ok(_) => Ok(format!("{} is draining.", survey.name(node))),
                    Err(why) => Err(Problem(
                        StatusCode::CONFLICT,
                        format!("The node may not have been told: {why}."),
                    )),
                }
            }
        }
    }
}

async fn retry_each(durable: &Durable, ids: Vec<String>) -> Result<u64, DurableError> {
    let retries =
        stream::iter(ids).map(|id| async move { durable.retry(&id).await }).buffer_unordered(PAGE);
    retries.try_fold(0, async |sum, is_done| Ok(sum + u64::from(is_done))).await
}

/// It goes by the order of ids, so a task that fails again at once is not retried twice.
async fn retry_all(sources: &Sources, state: &str, name: &str) -> Result<String, Problem> {
    let state = durable::State::named(state)
        .ok_or_else(|| Problem::bad_request("there is no such state"))?;
    let list = List::new().state(state).limit(PAGE);
    let (mut list, mut retried) = (if name.is_empty() { list } else { list.name(name) }, 0);
    let partly = |retried| {
        move |Problem(_, why)| {
            Problem(StatusCode::CONFLICT, format!("At least {retried} were retried. {why}"))
        }
    };
    for _ in 0..RETRIED_PAGES {
        let page = sources.ask_store(|it| it.list(list.clone())).await.map_err(partly(retried))?;
        let ids: Vec<_> = page.into_iter().flatten().map(|task| task.id).collect();
        let next = ids.get(PAGE - 1).cloned();
        retried += sources
            .ask_store(|it| retry_each(it, ids))
            .await
            .map_err(partly(retried))?
            .unwrap_or(0);
        let Some(next) = next else { return Ok(format!("{} will run again.", count(retried))) };
        list = list.after(next);
    }
    Ok(format!("{} will run again. There may be more, so do this once more.", count(retried)))
}

fn check_allowed(sources: &Sources) -> Result<(), Problem> {
    match sources.allows_actions {
        true => Ok(()),
        false => Err(Problem(StatusCode::FORBIDDEN, "This dashboard is read-only.".into())),
    }
}

pub(crate) async fn confirm(sources: State, Query(action): Query<Action>) -> View {
    check_allowed(&sources)?;
    let fields: Vec<(String, String)> =
        serde_urlencoded::from_str(&action.query()).expect("it was just written");
    let question = action.question(&sources).await?;
    let fixed = html! {
        form.card.question method="post" action="act" {
            p { (question) }
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            button.danger type="submit" { "Yes, " (action.verb().to_lowercase()) }
            a.button href=(action.way_back()) { "No, go back" }
        }
    };
    Ok(Page { title: "Are you sure?".into(), fixed, ..Page::default() })
}

pub(crate) async fn act(sources: State, Form(action): Form<Action>) -> View {
    check_allowed(&sources)?;
    // A page that refreshes itself would ask for this address by GET.
    let done = action.carry_out(&sources).await.map_err(|Problem(status, why)| {
        Problem(if status.is_server_error() { StatusCode::CONFLICT } else { status }, why)
    })?;
    let fixed = html! { div.card.question { p #done { (done) } a.button href=(action.way_back()) { "Go back" } } };
    Ok(Page { title: "Done".into(), fixed, ..Page::default() })
}
