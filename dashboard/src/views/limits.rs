//! Limits and rates, with the tasks that hold them and wait for them.

use crate::html::{bar, count, table, task_link, text};
use crate::page::{Page, View};
use crate::sources::State;
use maud::{Markup, html};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use tasklane::TaskId;
use tasklane::operator::{LimitUse, Question, in_words};

const LISTED: usize = 100;
const NAMED: usize = 5;

fn add(sum: &mut (u64, Vec<TaskId>), more: &(u64, Vec<TaskId>)) {
    sum.0 = sum.0.saturating_add(more.0);
    sum.1.extend(&more.1);
    sum.1.truncate(NAMED);
}

fn named((all, ids): &(u64, Vec<TaskId>)) -> Markup {
    html! { small { @for id in ids { (task_link(*id)) " " } @if *all > ids.len() as u64 { "and more" } } }
}

pub(super) async fn show(sources: State) -> View {
    let survey = sources.survey(Question::Limits).await?;
    let mut merged = BTreeMap::<_, LimitUse>::new();
    for it in survey.nodes().into_iter().flat_map(|node| &node.detail.limits) {
        let sum = merged.entry((&it.key, it.period.is_some())).or_default();
        (sum.key, sum.size, sum.period) =
            (it.key.clone(), sum.size.max(it.size), sum.period.max(it.period));
        add(&mut sum.holders, &it.holders);
        add(&mut sum.waiters, &it.waiters);
    }
    let mut all: Vec<_> = merged.into_values().collect();
    all.sort_by_key(|it| Reverse(it.waiters.0));
    let row = |it: &LimitUse| {
        let (size, held) = (count(it.size.into()), it.holders.0);
        let (allows, holders) = match it.period {
            Some(period) => (
                format!("{size} starts in {}", in_words(period)),
                html! { @if held > 0 { (count(held)) " about to start" } },
            ),
            None => (
                format!("{size} at once"),
                bar(held, it.size.into(), &format!("{} of {size}", count(held))),
            ),
        };
        [
            html! { strong { (it.key) } },
            text(allows),
            html! { (holders) (named(&it.holders)) },
            html! { (count(it.waiters.0)) (named(&it.waiters)) },
        ]
    };
    let live = html! {
        (table(["Key", "Allows", "Holders", "Waiters"], all.iter().take(LISTED).map(row), "No task holds a permit, or waits for one."))
        p.hint { "The " (LISTED) " keys with most waiters are listed. Durable tasks wait for their turn in the store, and show here once they are claimed." }
    };
    Ok(Page::live("limits", "Limits and rates", live).from(&survey))
}
