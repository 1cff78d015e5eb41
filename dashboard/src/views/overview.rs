//! The last minutes in three charts, and the nodes.

use crate::actions::Action;
use crate::html::{address, badge, bar, bytes, count, span, table, text};
use crate::page::{Page, View};
use crate::sources::{Sources, State};
use maud::{Markup, html};
use tasklane::operator::{Answer, Question, Second, Survey};

const SECONDS: usize = 300;
/// The figure above a chart is the mean of so many.
const LATELY: usize = 10;

/// The sums of all nodes for each whole second, oldest first.
fn seconds(survey: &Survey) -> Vec<Second> {
    let mut sums = vec![Second::default(); SECONDS];
    for second in survey.nodes().iter().flat_map(|node| &node.detail.seconds) {
        if let Some(sum) =
            SECONDS.checked_sub(second.ago as usize).and_then(|place| sums.get_mut(place))
        {
            add(sum, second);
        }
    }
    // A young cluster's few seconds get the whole width.
    let uptime = survey.nodes().iter().map(|node| node.uptime.as_secs()).max().unwrap_or(0);
    sums.split_off(SECONDS - uptime.clamp(65, SECONDS as u64) as usize)
}

fn add(sum: &mut Second, it: &Second) {
    sum.succeeded = sum.succeeded.saturating_add(it.succeeded);
    sum.failed = sum.failed.saturating_add(it.failed);
    sum.started = sum.started.saturating_add(it.started);
    sum.waited_us = sum.waited_us.saturating_add(it.waited_us);
}

fn wait_ms(it: &Second) -> Option<f64> {
    (it.started > 0).then(|| it.waited_us as f64 / 1000.0 / it.started as f64)
}

fn figure(number: f64) -> String {
    if number >= 100.0 { count(number.round() as u64) } else { format!("{number:.1}") }
}

fn charts(survey: &Survey) -> Markup {
    let (all, mut lately) = (seconds(survey), Second::default());
    all.iter().rev().take(LATELY).for_each(|second| add(&mut lately, second));
    let rate = |sum: u64| Some(sum as f64 / LATELY as f64);
    let chart = |id: &str,
                 name: &str,
                 unit: &str,
                 now: Option<f64>,
                 of: fn(&Second) -> Option<f64>| {
        let values = serde_json::to_string(&all.iter().map(of).collect::<Vec<_>>())
            .expect("they are numbers");
        html! {
            figure.card {
                figcaption { (name) strong { (now.map_or("–".into(), figure)) " " small { (unit) } } }
                div.chart id=(id) data-values=(values) data-unit=(unit) role="img" aria-label={ (name) " in the last minutes" } {}
            }
        }
    };
    html! {
        div.charts {
            (chart("throughput", "Succeeded", "a second", rate(lately.succeeded), |it| Some(it.succeeded as f64)))
            (chart("failures", "Failed", "a second", rate(lately.failed), |it| Some(it.failed as f64)))
            (chart("wait", "Mean wait for a start", "ms", wait_ms(&lately), wait_ms))
        }
    }
}

fn node_row(node: &Answer, sources: &Sources) -> [Markup; 8] {
    let (it, running) = (&node.profile, node.slots_in_use as u64);
    let in_use =
        |name: &String| node.units_in_use.iter().find(|it| it.0 == *name).map_or(0, |it| it.1);
    // One that is hardly used would only be in the way.
    let fullest =
        node.budgets.iter().max_by_key(|it| it.used as u128 * 1_000_000 / it.size.max(1) as u128);
    let budgets = node.budgets.iter().filter(|it| it.used >= it.size / 100 || Some(*it) == fullest);
    let drain = Action::Drain { id: node.id.to_string() };
    [
        html! {
            a href=(address("tasks", &[("node", &it.name)])) { (it.name) }
            small { (it.address.as_deref().unwrap_or("only dials")) }
        },
        html! { (badge(if node.draining { "draining" } else { "up" })) small { "for " (span(node.uptime)) } },
        if it.slots == 0 {
            text("none")
        } else {
            bar(running, it.slots.into(), &format!("{running} of {}", it.slots))
        },
        text(count(node.stat("queued"))),
        text(count(node.stat("waiting"))),
        html! {
            @for (name, units) in &it.resources {
                (bar(in_use(name).into(), (*units).into(), &format!("{name}: {} of {units}", in_use(name))))
            }
        },
        html! {
            @for it in budgets {
                @let (used, size) = (it.used as u64, it.size as u64);
                (bar(used, size, &format!("{}: {} of {}", it.name, bytes(used), bytes(size))))
            }
            @if node.stat("spilled_bytes") > 0 { small { (bytes(node.stat("spilled_bytes"))) " on disk" } }
        },
        html! { @if !node.draining { (drain.button(sources)) } },
    ]
}

pub(super) async fn show(sources: State) -> View {
    let survey = sources.survey(Question::Activity).await?;
    let total = |stat| count(survey.total(stat));
    let silent = survey.silent.values().map(|(peer, _)| {
        let mut row = [(); 8].map(|()| Markup::default());
        (row[0], row[1]) = (text(&peer.name), badge("silent"));
        row
    });
    let rows = survey.nodes().into_iter().map(|node| node_row(node, &sources)).chain(silent);
    let live = html! {
        p.summary {
            a href="tasks?among=running" { strong { (total("running")) } " running" }
            a href="tasks?among=waiting" { strong { (count(survey.total("queued").saturating_add(survey.total("waiting")))) } " waiting" }
            a href="failures" { strong { (total("failed")) } " failed since the nodes started" }
        }
        (charts(&survey))
        h2 { "Nodes" }
        (table(["Node", "State", "Slots", "Queued on it", "Its backlog", "Resources", "Memory", ""], rows, "There is no node."))
    };
    Ok(Page::live("overview", "Overview", live).from(&survey))
}
