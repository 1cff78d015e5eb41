//! An owner's oldest tasks and what each waits for, as an operator is told.

use super::Submissions;
use super::backlog::Need;
use super::route::Route;
use super::task::{State, Task};
use crate::LinkId;
use crate::effects::Effects;
use crate::operator::{Entry, lowest};

impl Submissions {
    pub fn oldest(&self, count: usize, fx: &mut Effects) -> Vec<Entry> {
        let mut entry = |task: &Task| Entry {
            task: task.id,
            name: match &task.rare().step {
                Some(step) => format!("{} ({})", task.kind.name, step.phase),
                None => task.kind.name.into(),
            },
            attempt: task.number,
            priority: task.options.priority,
            age: fx.now.since(task.submitted),
            running: None,
            worker: match task.state {
                State::Flying(link, ..) => self.member_at(link).map(|member| member.id()),
                _ => None,
            },
            state: self.explain(task, fx),
        };
        let keys = lowest(self.tasks.iter().map(|(_, task)| task.key), count);
        keys.into_iter().map(|key| entry(&self.tasks[key.index()])).collect()
    }

    fn explain(&self, task: &Task, fx: &mut Effects) -> String {
        let name = |link: LinkId| self.member_at(link).map_or("a lost node", |it| it.name());
        match task.state {
            State::Waiting(line) => {
                let nodes = match &*self.backlog.line(line).candidates.links {
                    [only] if self.workers.get(*only).is_some_and(|it| !it.fit) => {
                        return format!("waits for {}, which is silent", name(*only));
                    }
                    [only] => name(*only).into(),
                    all => format!("any of {} nodes", all.len()),
                };
                match task.need() {
                    Need::Nothing | Need::Credit => format!("waits for room on {nodes}"),
                    Need::FreeSlot | Need::Apart => {
                        format!("has lost a node, and waits for a free slot on {nodes}")
                    }
                }
            }
            State::Stranded(until) => {
                let cause = Route::of(task).explain(&self.workers, fx);
                format!("{cause}; fails in {:.1?}", until.since(fx.now))
            }
            State::Flying(link, ticket, _) => {
                let flight = self.workers.get(link).map(|it| &it.flights[ticket as usize]);
                let has_started = flight.is_some_and(|flight| flight.started);
                format!("{} {}", if has_started { "runs on" } else { "was sent to" }, name(link))
            }
            State::Delayed(until) => match task.rare().attempts.last() {
                Some(it) => format!("retries in {:.1?}: {}", until.since(fx.now), it.cause),
                None => format!("retries in {:.1?}", until.since(fx.now)),
            },
            State::Leading => "waits for its maps and reduces".into(),
            State::Kept(link) => format!("has left its output on {}", name(link)),
            State::Asking(_) => "waits for word from the owner of its root".into(),
            State::Moving => unreachable!("{} is between states", task.id),
        }
    }
}
