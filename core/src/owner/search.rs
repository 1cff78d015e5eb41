//! Finds the tasks that an operator asks for, in one pass over all and in bounded memory.

use super::Owner;
use super::story::Incident;
use super::task::{State, Task};
use crate::effects::Effects;
use crate::ids::TaskId;
use crate::link::Io;
use crate::operator::{Among, Cancellation, Detail, Entry, MAX_LISTED, Query, lowest};

/// `part` is in lower case.
fn has(text: &str, part: &str) -> bool {
    match text.chars().any(char::is_uppercase) {
        true => text.to_lowercase().contains(part),
        false => text.contains(part),
    }
}

fn is_meant(task: &Task, id: TaskId) -> bool {
    task.id == id || (task.identity().task == id && !task.is_a_part())
}

fn has_ended_so(entry: &Entry, query: &Query, text: Option<&str>, owner: &str) -> bool {
    let texts = [
        Some(&entry.name),
        Some(&entry.state),
        entry.description.as_ref(),
        entry.durable_id.as_ref(),
    ];
    (matches!(query.among, Among::Ended | Among::All) || entry.cause().is_some())
        && query.id.is_none_or(|id| id == entry.task || id == entry.shown)
        && query.parent.is_none_or(|id| entry.parent == Some(id))
        && query.name.as_ref().is_none_or(|name| *name == entry.name)
        && query.node.as_ref().is_none_or(|node| node == owner || entry.nodes.contains(node))
        && query.cause.as_deref().is_none_or(|cause| entry.cause() == Some(cause))
        && query.since.is_none_or(|since| entry.ended <= Some(since))
        && text.is_none_or(|part| texts.into_iter().flatten().any(|it| has(it, part)))
}

impl Owner {
    /// Whether a task that has not ended matches all of a query but its text.
    fn matches(&self, task: &Task, query: &Query, fx: &Effects) -> bool {
        let (link, ticket) = match task.state {
            State::InFlight(link, ticket, _) => (Some(link), ticket),
            _ => (None, 0),
        };
        let runs = || link.is_some_and(|link| self.flight(link, ticket).is_ok_and(|it| it.started));
        let was_on = |name: &String| {
            let earlier = task.history().story.iter().filter_map(|(_, it)| Incident::node(it));
            let present = link.and_then(|link| self.member_at(link));
            earlier.chain(present).chain([&fx.me]).any(|node| node.name() == name)
        };
        query.id.is_none_or(|id| is_meant(task, id))
            && query.parent.is_none_or(|id| task.spec().parent == Some(id))
            && query.name.as_ref().is_none_or(|name| name == task.kind.name)
            && query.since.is_none_or(|since| fx.now.since(task.submitted) <= since)
            && query.node.as_ref().is_none_or(was_on)
            && (query.among != Among::Running || runs())
            && (query.among != Among::Waiting || !runs())
    }

    pub fn list(&self, query: &Query, fx: &mut Effects) -> Detail {
        let (limit, text) =
            (MAX_LISTED.min(query.limit as usize), query.text.as_deref().map(str::to_lowercase));
        let mut detail = Detail::default();
        if query.among.has_live() && query.cause.is_none() {
            let has_text = |task: &Task, part: &str| {
                let durable_id = task.spec().briefing.durable_id.as_deref();
                [Some(task.kind.name), task.description(), durable_id]
                    .into_iter()
                    .flatten()
                    .any(|it| has(it, part))
            };
            let found = self.tasks.iter().filter(|task| {
                self.matches(task, query, fx)
                    && text.as_deref().is_none_or(|part| has_text(task, part))
            });
            let keys = lowest(found.inspect(|_| detail.matched += 1).map(|task| task.key), limit);
            let entry = |key| self.live_entry(&self.tasks[key], query.id.is_some(), fx);
            detail.tasks.extend(keys.into_iter().map(entry));
        }
        if matches!(query.among, Among::Failed | Among::Ended | Among::All) {
            let ended = self.records.entries(fx.now);
            let mut ended: Vec<_> =
                ended.filter(|it| has_ended_so(it, query, text.as_deref(), fx.me.name())).collect();
            detail.matched += ended.len() as u64;
            ended.sort_by_key(|entry| (entry.ended, std::cmp::Reverse(entry.task)));
            ended.truncate(limit);
            if query.id.is_none() {
                ended.iter_mut().for_each(|entry| entry.story.clear());
            }
            detail.tasks.extend(ended);
        }
        detail
    }

    /// Cancels a task by either of its ids, unless it is a durable one or a part of another.
    pub fn cancel_for_operator(&mut self, id: TaskId, io: &mut Io) -> Option<Cancellation> {
        self.unbatch_all();
        let keys: Vec<_> =
            self.tasks.iter().filter(|task| is_meant(task, id)).map(|task| task.key).collect();
        let task = &self.tasks[*keys.first()?];
        if let Some(parent) = task.spec().parent.filter(|_| task.is_a_part()) {
            return Some(Cancellation::PartOf(parent));
        }
        let durable_id = task.spec().briefing.durable_id.clone();
        for key in keys {
            self.tasks[key].note(io.fx.now, Incident::CancelledByOperator);
            // Its row would only be claimed again.
            if durable_id.is_none() {
                self.cancel(key, io);
            }
        }
        Some(durable_id.map_or(Cancellation::Done, Cancellation::Durable))
    }
}
