//! `limits-hold`: limits and rates hold while the living nodes see each other, and delays always do.

use super::{Step, Verdict, ensure};
use crate::history::{History, TaskRecord};
use std::time::Duration;
use tasklane_core::internals::{Cap, DownReason, Event};

/// The limit or rate of a task that is counted together with `cap`.
pub(super) fn same_cap<'a>(task: &'a TaskRecord, cap: &Cap) -> Option<&'a Cap> {
    task.terms()
        .caps()
        .iter()
        .find(|it| it.key == cap.key && it.period.is_some() == cap.period.is_some())
}

#[inline(always)]
pub(super) fn limits_hold(step: &Step) -> Verdict {
    let (history, Event::Entered(id), Some(task)) = (step.history, step.event, step.task) else {
        return Ok(());
    };
    // A fork works under the permits of its root.
    if task.options.terms.is_none() || task.root.is_some() {
        return Ok(());
    }
    let (name, delay) = (|| history.attempt_name(*id), step.leeway(task.terms().delay).0);
    let origin = task.whole().and_then(|it| history.task(it)).unwrap_or(task);
    ensure!(
        task.is_remake || history.now - origin.submitted >= delay,
        "{} started before its delay had passed",
        name()
    );
    for cap in task.terms().caps() {
        let mut counted: Vec<_> = match cap.period.map(|period| step.leeway(period).0) {
            None => history.holders().map(|(task, _)| task).collect(),
            Some(period) => {
                let recent = history
                    .started()
                    .take_while(|(_, it)| it.entered.is_some_and(|at| at + period > history.now));
                // A keeper that dies takes the memory of its own starts with it.
                let remembered =
                    recent.map(|it| it.0).filter(|it| history.lives[it.owner].ended.is_none());
                remembered
                    .filter(|it| same_cap(it, cap).is_some_and(|it| it.period >= cap.period))
                    .collect()
            }
        };
        counted.retain(|it| same_cap(it, cap).is_some());
        counted.push(task);
        let size =
            counted.iter().filter_map(|it| same_cap(it, cap)).map(|it| it.size).max().unwrap_or(0);
        let since = counted.iter().map(|it| it.submitted).min().unwrap_or_default();
        ensure!(
            counted.len() <= size as usize || was_split(history, since),
            "{} is number {} under the {} {:?} of {size}",
            name(),
            counted.len(),
            cap.period.map_or("limit", |_| "rate"),
            cap.key
        );
    }
    Ok(())
}

/// Whether, at some time from `since` on, a living node had no link to another.
fn was_split(history: &History, since: Duration) -> bool {
    let lives = || history.lives.iter().enumerate().filter(|(_, it)| it.has_started);
    let mut pairs = lives().flat_map(|a| lives().map(move |b| (a, b))).filter(|(a, b)| a.0 != b.0);
    pairs.any(|((from, node), (to, peer))| {
        let view = history.peer_view(from, to);
        let end = node.ended.into_iter().chain(peer.ended).min().unwrap_or(Duration::MAX);
        let first = (node.started_at >= peer.started_at).then_some(node.started_at);
        // A node that has left in time runs nothing more.
        let is_done = |reason: &DownReason| {
            matches!(reason, DownReason::Goodbye | DownReason::Leaving)
                && !peer.grace_ended
                && !node.grace_ended
        };
        let later =
            view.ended_at.iter().zip(&view.ends).map(|(at, why)| (!is_done(why)).then_some(*at));
        std::iter::once(first).chain(later).enumerate().any(|(nth, gap)| {
            let until = view.began_at.get(nth).map_or(end, |at| end.min(*at));
            gap.is_some_and(|from| from < until && until >= since)
        })
    })
}
