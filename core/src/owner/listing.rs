//! An owner's oldest tasks and what each waits for, as an operator is told.

use super::Owner;
use super::claim::Need;
use super::route::Route;
use super::task::{Hold, State, Task};
use crate::effects::Effects;
use crate::ids::LinkId;
use crate::operator::{Entry, lowest};

impl Owner {
    pub fn oldest(&self, count: usize, fx: &mut Effects) -> Vec<Entry> {
        let mut entry = |task: &Task| Entry {
            task: task.id,
            name: format!("{}{}", task.kind.name, task.spec().role),
            attempt: task.number,
            priority: task.options.priority,
            age: fx.now.since(task.submitted),
            running: None,
            worker: match task.state {
                State::InFlight(link, ..) => self.member_at(link).map(|member| member.id()),
                _ => None,
            },
            state: self.explain(task, fx),
        };
        let keys = lowest(self.tasks.iter().map(|task| task.key), count);
        keys.into_iter().map(|key| entry(&self.tasks[key])).collect()
    }

    fn explain(&self, task: &Task, fx: &mut Effects) -> String {
        let name = |link: LinkId| self.member_at(link).map_or("a lost node", |it| it.name());
        match task.state {
            State::Waiting(_) if self.is_held_back(task.claim()) => {
                "waits for earlier results to be read".into()
            }
            State::Waiting(class) => {
                let nodes = match &*self.backlog.class(class).candidates.links {
                    [only] if self.workers.get(*only).is_some_and(|it| !it.is_healthy) => {
                        return format!("waits for {}, which is silent", name(*only));
                    }
                    [only] => name(*only).into(),
                    all => format!("any of {} nodes", all.len()),
                };
                match task.need() {
                    Need::Nothing | Need::Credit => format!("waits for room on {nodes}"),
                    Need::FreeSlot | Need::Apart(_) => {
                        format!("has lost a node, and waits for a free slot on {nodes}")
                    }
                }
            }
            State::Unschedulable(until) => {
                let cause = Route::of(task).explain(&self.workers, fx);
                format!("{cause}; fails in {:.1?}", until.since(fx.now))
            }
            State::InFlight(link, ticket, _) => {
                let flight = self.workers.get(link).and_then(|it| it.attempt(ticket));
                let has_started = flight.is_some_and(|flight| flight.started);
                format!("{} {}", if has_started { "runs on" } else { "was sent to" }, name(link))
            }
            State::Delayed(until) => match task.history().failures.attempts.last() {
                Some(it) => format!("retries in {:.1?}: {}", until.since(fx.now), it.cause),
                None => format!("retries in {:.1?}", until.since(fx.now)),
            },
            State::Deferred(_) => format!("waits, as {} says", task.options.mapping.name()),
            State::Held(Hold::ForController) => format!("waits for {}", task.spec().held_for),
            State::Held(Hold::WithOutput(link)) => format!("has left its output on {}", name(link)),
            State::Moving => unreachable!("{} is between states", task.id),
        }
    }
}
