//! The frame around every view.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use std::fmt::Display;
use tasklane::operator::Survey;

/// The address of each section, and its name.
const SECTIONS: [(&str, &str); 8] = [
    ("overview", "Overview"),
    ("timeline", "Timeline"),
    ("tasks", "Tasks"),
    ("failures", "Failures"),
    ("jobs", "Jobs"),
    ("limits", "Limits"),
    ("durable", "Durable"),
    ("schedules", "Schedules"),
];

pub(crate) type View = Result<Page, Problem>;

#[derive(Default)]
pub(crate) struct Page {
    /// The address of its section.
    pub section: &'static str,
    pub title: String,
    /// Forms and questions, which stay as they are.
    pub fixed: Markup,
    /// What the script fetches again and again.
    pub live: Option<Markup>,
}

impl Page {
    pub fn live(section: &'static str, title: impl Into<String>, live: Markup) -> Self {
        Self { section, title: title.into(), fixed: Markup::default(), live: Some(live) }
    }

    pub fn below(self, fixed: Markup) -> Self {
        Self { fixed, ..self }
    }

    /// Says first which nodes are missing from it.
    pub fn from(self, survey: &Survey) -> Self {
        let live = html! {
            @for (peer, why) in survey.silent.values() {
                p.notice { "The node " strong { (peer.name) } " does not answer, so its tasks are missing here: " (why) }
            }
            (self.live.unwrap_or_default())
        };
        Self { live: Some(live), ..self }
    }

    fn render(self) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Tasklane" }
                    link rel="icon" href="icon.svg";
                    link rel="stylesheet" href="uplot.css";
                    link rel="stylesheet" href="style.css";
                    script defer src="uplot.js" {}
                    script defer src="app.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header {
                        span.brand { img src="icon.svg" alt=""; "Tasklane" }
                        nav aria-label="Sections" {
                            @for (address, name) in SECTIONS {
                                a href=(address) aria-current=[(address == self.section).then_some("page")] { (name) }
                            }
                        }
                    }
                    main #main {
                        div.heading {
                            h1 { (self.title) }
                            @if self.live.is_some() { button #pause type="button" hidden { "Pause updates" } }
                        }
                        div #stale role="status" {}
                        (self.fixed)
                        @if let Some(live) = self.live { div #live { (live) } }
                    }
                }
            }
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Html(self.render().into_string()).into_response()
    }
}

/// Why a view cannot be shown, or an action was not done.
pub(crate) struct Problem(pub StatusCode, pub String);

impl Problem {
    pub fn unreachable(why: String) -> Self {
        Self(StatusCode::BAD_GATEWAY, format!("No node answers: {why}"))
    }

    pub fn bad_request(why: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("That cannot be done: {why}"))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (title, notice) =
            ("Something is wrong".into(), html! { p #problem.notice { (self.1) } });
        let page = match self.0.is_server_error() {
            true => Page { title, live: Some(notice), ..Page::default() },
            false => Page { title, fixed: notice, ..Page::default() },
        };
        (self.0, page).into_response()
    }
}
