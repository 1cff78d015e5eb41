//! The schedules, with their next and last runs.

use super::durable::no_store;
use crate::actions::Action;
use crate::html::{address, badge, table, text, time};
use crate::page::{Page, View};
use crate::sources::State;
use maud::html;
use tasklane::durable::ScheduleStatus;

pub(super) async fn show(sources: State) -> View {
    let Some(all) = sources.ask_store(|it| it.schedules()).await? else {
        return Ok(no_store("schedules", "Schedules"));
    };
    let row = |it: &ScheduleStatus| {
        let schedule = it.name.clone();
        let action =
            if it.is_paused { Action::Resume { schedule } } else { Action::Pause { schedule } };
        [
            html! { strong { (it.name) } },
            text(&it.task_name),
            text(it.timing_in_words()),
            if it.is_paused { badge("paused") } else { time(it.next) },
            html! {
                @if let Some((id, state)) = &it.last {
                    (badge(state.map_or("pruned", |state| state.name())))
                    small { a href=(address("durable-task", &[("id", id)])) { (id) } }
                } @else { "none yet" }
            },
            action.button(&sources),
        ]
    };
    let live = table(
        ["Schedule", "Task", "When", "Next run", "Last run", ""],
        all.iter().map(row),
        "There is no schedule.",
    );
    Ok(Page::live("schedules", "Schedules", live))
}
