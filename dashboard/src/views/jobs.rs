//! Jobs, pipelines and aggregators, with how far they have come.

use crate::html::{address, ago, bar, bytes, count, progress, table, task_name, task_state, text};
use crate::page::{Page, View};
use crate::sources::State;
use maud::html;
use tasklane::operator::{Entry, Question, Values, Work};

pub(super) async fn show(sources: State) -> View {
    let survey = sources.survey(Question::Work).await?;
    let owner = |it: &Entry| text(survey.name(it.task.owner()));
    let (mut jobs, mut aggregators) = (Vec::new(), Vec::new());
    for work in survey.nodes().into_iter().flat_map(|node| &node.detail.work) {
        match work {
            Work::Job(it, maps, reduces) => jobs.push([
                task_name(it),
                progress(*maps),
                progress(*reduces),
                owner(it),
                ago(it.age),
            ]),
            Work::Aggregator(it, streams) => aggregators.push([
                task_name(it),
                task_state(it),
                it.progress.map(progress).unwrap_or_default(),
                text(streams),
                owner(it),
                ago(it.age),
            ]),
        }
    }
    let stage = |owner: &str, it: &Values| {
        let made = it.ready.saturating_add(it.gone);
        let all = made.saturating_add(it.pending).saturating_add(it.failed);
        [
            html! { a href=(address("tasks", &[("among", "all"), ("name", &it.name)])) { (it.name) } },
            bar(made, all, &format!("{} of {}", count(made), count(all))),
            text(count(it.failed)),
            text(bytes(it.bytes)),
            text(owner),
        ]
    };
    let stages = survey
        .nodes()
        .into_iter()
        .flat_map(|node| node.detail.values.iter().map(|it| stage(&node.profile.name, it)));
    let live = html! {
        h2 { "MapReduce" }
        (table(["Job", "Maps", "Reduces", "Owner", "Submitted"], jobs.into_iter(), "No job runs."))
        h2 { "Pipelines" }
        (table(["Step", "Values made", "Failed", "Held", "Owner"], stages, "No node keeps a value."))
        h2 { "Aggregators" }
        (table(["Sink", "State", "Records written", "Streams", "Owner", "Submitted"], aggregators.into_iter(), "No aggregator runs."))
    };
    Ok(Page::live("jobs", "Jobs, pipelines and aggregators", live).from(&survey))
}
