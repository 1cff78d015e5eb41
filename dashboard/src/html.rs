//! The pieces that several views are made of. `maud` escapes all that is spliced into them.

use maud::{Markup, html};
use std::time::{Duration, SystemTime};
use tasklane::operator::{Entry, in_words};
use tasklane::{Progress, TaskId};

/// The address of a view, without the parameters that are empty.
pub(crate) fn address(view: &str, parameters: &[(&str, &str)]) -> String {
    let given: Vec<_> = parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
    match serde_urlencoded::to_string(given).expect("they are pairs of strings") {
        query if query.is_empty() => view.into(),
        query => format!("{view}?{query}"),
    }
}

pub(crate) fn text(text: impl maud::Render) -> Markup {
    html! { (text) }
}

/// What `empty` says stands in its place if there are no rows. On a phone each row is a card.
pub(crate) fn table<const N: usize>(
    columns: [&str; N],
    rows: impl Iterator<Item = [Markup; N]>,
    empty: &str,
) -> Markup {
    let rows: Vec<_> = rows.collect();
    html! {
        @if rows.is_empty() {
            p.empty { (empty) }
        } @else {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody {
                    @for row in rows {
                        tr { @for (column, cell) in columns.iter().zip(row) { td data-label=(column) { (cell) } } }
                    }
                }
            }
        }
    }
}

/// Those that have a value.
pub(crate) fn facts<const N: usize>(all: [(&str, Option<Markup>); N]) -> Markup {
    html! { dl.facts { @for (name, value) in all { @if let Some(value) = value { dt { (name) } dd { (value) } } } } }
}

/// A state in one word, which is also its class.
pub(crate) fn badge(state: &str) -> Markup {
    html! { span class={ "badge " (state) } { (state) } }
}

/// With commas between the thousands.
pub(crate) fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub(crate) fn span(span: Duration) -> Markup {
    // From ten seconds on, milliseconds would only flicker.
    let span = if span.as_secs() >= 10 { Duration::from_secs(span.as_secs()) } else { span };
    html! { span.figure { (in_words(span)) } }
}

pub(crate) fn ago(time: Duration) -> Markup {
    html! { span.figure { (span(time)) " ago" } }
}

pub(crate) fn time(at: SystemTime) -> Markup {
    let now = SystemTime::now();
    let whole = |span: Duration| span_of_seconds(span.as_secs());
    html! {
        time datetime=(humantime::format_rfc3339_seconds(at)) title=(humantime::format_rfc3339_seconds(at)) {
            @match at.duration_since(now) {
                Ok(ahead) => { "in " (whole(ahead)) },
                Err(behind) => { (whole(behind.duration())) " ago" },
            }
        }
    }
}

fn span_of_seconds(seconds: u64) -> Markup {
    span(Duration::from_secs(seconds))
}

/// A bar, with its figures in `words`.
pub(crate) fn bar(used: u64, size: u64, words: &str) -> Markup {
    html! { span.bar { progress value=(used.min(size)) max=(size.max(1)) aria-hidden="true" {} span { (words) } } }
}

pub(crate) fn progress(it: Progress) -> Markup {
    bar(it.done(), it.total(), &format!("{} of {}", count(it.done()), count(it.total())))
}

/// An id that leads to its task, with the owner's part cut short.
pub(crate) fn task_link(id: TaskId) -> Markup {
    let whole = id.to_string();
    html! { a.id href=(address("task", &[("id", &whole)])) title=(whole) { (whole[..4]) "…" (whole[16..]) } }
}

/// A task's name and its own line, which lead to its page.
pub(crate) fn task_name(it: &Entry) -> Markup {
    html! {
        @match it.id() {
            Some(id) => a href=(address("task", &[("id", &id.to_string())])) { (it.name) (it.role) },
            None => span { (it.name) },
        }
        @if let Some(line) = it.description.as_ref().or(it.durable_id.as_ref()) { small { (line) } }
    }
}

/// Where a task stands, and why.
pub(crate) fn task_state(it: &Entry) -> Markup {
    html! {
        (badge(it.standing.name()))
        @if let Some(reason) = it.reason() { " for " strong { (reason.name().replace('_', " ")) } }
        @if let Some(cause) = it.cause() { " as " strong { (cause) } }
        @if it.ended.is_none() || it.cause().is_some() { small.message { (it.state) } }
    }
}

pub(crate) fn options<'a>(
    all: impl IntoIterator<Item = (&'a str, &'a str)>,
    chosen: &str,
) -> Markup {
    html! { @for (value, name) in all { option value=(value) selected[value == chosen] { (name) } } }
}
