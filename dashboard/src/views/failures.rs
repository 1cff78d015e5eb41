//! Failures, by name and cause.

use crate::html::{address, ago, count, table, text};
use crate::page::{Page, View};
use crate::sources::State;
use maud::html;
use std::collections::BTreeMap;
use tasklane::operator::{FailureGroup, Question};

pub(super) async fn show(sources: State) -> View {
    let survey = sources.survey(Question::Failures).await?;
    let mut merged = BTreeMap::<_, (u64, &FailureGroup)>::new();
    for group in survey.nodes().into_iter().flat_map(|node| &node.detail.failures) {
        let (sum, latest) =
            merged.entry((&group.example.name, group.example.cause())).or_insert((0, group));
        *sum = sum.saturating_add(group.count);
        *latest = std::cmp::min_by_key(*latest, group, |it| it.ago);
    }
    // They stay in the order of their names, so that no row moves from under the pointer.
    let rows = merged.into_iter().map(|((name, cause), (sum, latest))| {
        let (cause, example) = (cause.unwrap_or_default(), &latest.example);
        [
            html! { a href=(address("tasks", &[("among", "failed"), ("name", name), ("cause", cause)])) { (name) } },
            html! { strong { (cause) } },
            text(count(sum)),
            ago(latest.ago),
            html! { span.message { (example.state) } @if let Some(line) = &example.description { small { (line) } } },
        ]
    });
    let live = html! {
        (table(["Task", "Cause", "Count", "Last", "A recent error"], rows, "No task has failed since the nodes started."))
        p.hint { "A task counts here once it gets no more retries. The counts are those of the nodes that live." }
    };
    Ok(Page::live("failures", "Failures", live).from(&survey))
}
