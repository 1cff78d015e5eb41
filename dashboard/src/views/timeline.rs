//! The attempts on each node, along the time.

use crate::html::{address, count};
use crate::page::{Page, View};
use crate::sources::State;
use axum::extract::Query;
use maud::{Markup, html};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;
use tasklane::operator::{Question, Span, in_words};

/// The lengths on offer, in seconds. The second is the default.
const WINDOWS: [u64; 3] = [15, 60, 300];
const MAX_ROWS: usize = 16;
const MAX_BARS: usize = 600;
const ROW_HEIGHT: usize = 20;

#[derive(serde::Deserialize)]
pub(super) struct Parameters {
    seconds: Option<u64>,
}

fn is_marked(span: &Span) -> bool {
    span.has_failed || span.is_retry || span.is_stolen
}

/// Gives each attempt the first row that is free. Those for which there is none are left out.
fn packed(mut spans: Vec<&Span>) -> Vec<(usize, &Span)> {
    spans.sort_by_key(|it| (!is_marked(it), it.ended));
    spans.truncate(MAX_BARS);
    spans.sort_by_key(|it| Reverse(it.began));
    // The time since each row came free.
    let mut rows = Vec::<Duration>::new();
    let place = |span: &'_ Span, rows: &mut Vec<Duration>| {
        // An owner hears of a start a moment late, and of an end at once.
        let free = rows.iter().position(|since| span.began <= *since && !since.is_zero());
        let row = free.or((rows.len() < MAX_ROWS).then_some(rows.len()))?;
        rows.resize(rows.len().max(row + 1), Duration::ZERO);
        rows[row] = span.ended.unwrap_or_default();
        Some(row)
    };
    spans.into_iter().filter_map(|span| Some((place(span, &mut rows)?, span))).collect()
}

fn bar(row: usize, span: &Span, window: Duration) -> Markup {
    let at = |ago: Duration| 100.0 * (1.0 - ago.div_duration_f64(window)).max(0.0);
    let ended = span.ended.unwrap_or_default();
    let (left, width) = (at(span.began).min(99.7), (at(ended) - at(span.began)).max(0.3));
    let class = match span.ended {
        _ if span.has_failed => "failed",
        Some(_) => "ended",
        None => "running",
    };
    let marks = [(span.is_retry, "↻", ", a retry"), (span.is_stolen, "◆", ", stolen")];
    let marks = || marks.iter().filter(|mark| mark.0);
    let (x, y) = (format!("{left:.2}%"), row * ROW_HEIGHT);
    html! {
        // The keyboard stops only at those that stand out. The list of tasks has the rest.
        a href=(address("task", &[("id", &span.task.to_string())])) tabindex=(if is_marked(span) { 0 } else { -1 }) {
            title {
                (span.name) ", attempt " (span.attempt) ", " (class) ", " (in_words(span.began.saturating_sub(ended)))
                @for mark in marks() { (mark.2) }
            }
            rect class=(class) x=(x) y=(y + 2) width=(format!("{width:.2}%")) height=(ROW_HEIGHT - 4) rx="2" {}
            @if marks().count() > 0 { text x=(x) y=(y + 15) { @for mark in marks() { (mark.1) } } }
        }
    }
}

fn lane(name: &str, is_there: bool, spans: Vec<&Span>, window: Duration) -> Markup {
    let (all, mut bars) = (spans.len(), packed(spans));
    // What is drawn last is on top.
    bars.sort_by_key(|(_, span)| is_marked(span));
    let rows = bars.iter().map(|(row, _)| row + 1).max().unwrap_or(1);
    html! {
        div.lane {
            div {
                strong { (name) }
                @if !is_there { small { "has gone" } }
                @if all > bars.len() { small { (count((all - bars.len()) as u64)) " more" } }
            }
            svg height=(rows * ROW_HEIGHT) role="group" aria-label={ "Attempts on " (name) } {
                @for (row, span) in bars { (bar(row, span, window)) }
            }
        }
    }
}

pub(super) async fn show(sources: State, Query(asked): Query<Parameters>) -> View {
    let seconds = asked.seconds.unwrap_or(WINDOWS[1]).clamp(1, 3600);
    let window = Duration::from_secs(seconds);
    let survey = sources.survey(Question::Timeline(window)).await?;
    let workers = survey.nodes().into_iter().filter(|node| node.profile.slots > 0);
    let mut lanes: BTreeMap<_, _> =
        workers.map(|node| ((&node.profile.name, node.id), Vec::new())).collect();
    for span in survey.nodes().into_iter().flat_map(|node| &node.detail.spans) {
        lanes.entry((&span.node.1, span.node.0)).or_default().push(span);
    }
    let fixed = html! {
        nav.tabs aria-label="Length" {
            @for it in WINDOWS {
                a href={ "timeline?seconds=" (it) } aria-current=[(it == seconds).then_some("page")] { (in_words(Duration::from_secs(it))) }
            }
        }
    };
    let live = html! {
        @if lanes.values().all(Vec::is_empty) {
            p.empty { "No attempt has run in this time." }
        } @else {
            div.card.timeline {
                @for ((name, id), spans) in lanes {
                    (lane(name, survey.answers.contains_key(&id) || survey.silent.contains_key(&id), spans, window))
                }
                div.lane { div {} div.axis { span { (in_words(window)) " ago" } span { (in_words(window / 2)) } span { "now" } } }
            }
            p.legend {
                span.running { "running" } span.ended { "ended" } span.failed { "failed" }
                span { "↻ a retry" } span { "◆ stolen" }
            }
        }
        p.hint { "Attempts that succeed within a few milliseconds are not drawn." }
    };
    Ok(Page::live("timeline", "Timeline", live).below(fixed).from(&survey))
}

#[test]
fn attempts_share_a_row_only_if_they_do_not_overlap() {
    let task: tasklane::TaskId = "0000000000000000-1".parse().unwrap();
    let span = |began, ended: Option<u64>| Span {
        task,
        name: String::new(),
        attempt: 1,
        node: (task.owner(), String::new()),
        began: Duration::from_secs(began),
        ended: ended.map(Duration::from_secs),
        has_failed: false,
        is_retry: false,
        is_stolen: false,
    };
    let spans = [span(9, None), span(8, Some(5)), span(6, Some(1)), span(5, None), span(0, None)];
    assert_eq!(
        packed(spans.iter().collect()).iter().map(|it| it.0).collect::<Vec<_>>(),
        [0, 1, 2, 1, 2]
    );
}
