//! What a history knows of each node's slots, queue and parents.

use super::History;
use super::records::{Parent, Queued, TaskRecord};
use tasklane::AttemptId;
use tasklane_core::internals::Event;

impl History {
    pub(super) fn note_slots(&mut self, life: usize, task: Option<usize>, event: &Event) {
        let task = task.map(|place| &self.tasks[place]);
        let takes_slot = task.is_none_or(TaskRecord::takes_slot);
        let has_needs = task.is_some_and(|it| !it.terms().needs().is_empty());
        let (now, node) = (self.now, &mut self.lives[life]);
        let ends_parked = matches!(event, Event::Exited(id, _) if !node.slot_holders.contains(id));
        let mut set_free = |id: &AttemptId, since| {
            let waiting = node.waiting.iter_mut().filter(|it| it.attempt == *id);
            waiting.for_each(|it| it.free_since = since);
        };
        match *event {
            Event::Held(id) => set_free(&id, None),
            Event::Released(id) => set_free(&id, Some(now)),
            Event::Queued(attempt, priority, depth) => {
                if takes_slot && !has_needs && node.idle_since.is_some() {
                    node.stuck_since.get_or_insert(now);
                }
                node.waiting.push(Queued { attempt, priority, depth, free_since: Some(now) });
            }
            Event::Dequeued(id) => node.waiting.retain(|it| it.attempt != id),
            Event::Pulled(id) => {
                node.waiting.retain(|it| it.attempt != id);
                node.slot_holders.extend(takes_slot.then_some(id));
            }
            Event::Submitted(ref task) if let Some(attempt) = task.parent => {
                let is_new = !node.parents.iter().any(|it| it.attempt == attempt);
                if is_new && node.slot_holders.contains(&attempt) {
                    node.parents.push(Parent {
                        attempt,
                        since: now,
                        first_parked: None,
                        parked: None,
                    });
                }
            }
            Event::Parked(attempt) => {
                node.slot_holders.retain(|it| *it != attempt);
                let earlier = node.parents.extract_if(.., |it| it.attempt == attempt).next();
                let since = earlier.as_ref().map_or(now, |it| it.since);
                let first_parked = earlier.and_then(|it| it.first_parked).or(Some(now));
                node.parents.push(Parent { attempt, since, first_parked, parked: Some(now) });
            }
            Event::Resumed(id) => {
                node.slot_holders.push(id);
                node.parents
                    .iter_mut()
                    .filter(|it| it.attempt == id)
                    .for_each(|it| it.parked = None);
            }
            Event::Exited(id, _) => {
                node.slot_holders.retain(|it| *it != id);
                node.parents.retain(|it| it.attempt != id);
            }
            Event::Overdrawn(_) if node.slots_changed + node.failure_timeout * 3 / 4 < now => {
                node.standstill = Some(now);
            }
            Event::Discovered(_) => {}
            _ => return,
        }
        let has_changed = match event {
            Event::Pulled(_) | Event::Exited(..) => takes_slot,
            _ => matches!(event, Event::Resumed(_) | Event::Parked(_)),
        };
        if has_changed {
            // A parent that ends without a slot does not end a standstill.
            node.slots_changed = if ends_parked { node.slots_changed } else { now };
            node.stuck_since = None;
        }
        let is_idle = node.slot_holders.len() + node.waiting.len() < node.member.slots();
        node.idle_since = node.idle_since.or(Some(now)).filter(|_| is_idle);
    }
}
