//! An owner's tasks and what each waits for, as an operator is told.

use super::claim::Need;
use super::route::Route;
use super::story::Incident;
use super::task::{Hold, State, Task};
use super::{Owner, Target};
use crate::effects::Effects;
use crate::ids::{LinkId, TaskKey};
use crate::operator::{Entry, Reason, Standing};
use crate::task::{MAX_MESSAGE, shortened};
use crate::time::Time;

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names.map(|name| format!("{name:?}")).collect::<Vec<_>>().join(" and ")
}

impl Task {
    pub(super) fn is_durable(&self) -> bool {
        self.spec().briefing.durable_id.is_some()
    }

    #[inline]
    pub(super) fn is_job(&self) -> bool {
        matches!(self.spec().target, Target::Nowhere)
    }

    /// Whether it is a step of a job, or a fork.
    pub(super) fn is_a_part(&self) -> bool {
        self.spec().ties.leader.is_some() || self.spec().briefing.fork.is_some()
    }

    pub(super) fn description(&self) -> Option<&str> {
        self.description.as_ref().map(|it| &*it.0)
    }

    /// A durable task comes from its store with no description. It is decoded for one only after a
    /// worker has done so and lived, since decoding may be what kills its hosts.
    pub(super) fn describe_if_durable(&mut self) {
        if self.is_durable() && self.description.is_none() {
            self.description = self.kind.description_of_stored(&self.payload);
        }
    }

    /// All but its story. `live` are the incidents of its live attempt.
    pub(super) fn entry(
        &self,
        standing: Standing,
        state: String,
        live: &[(Time, Incident)],
        now: Time,
    ) -> Entry {
        let story = || self.history().story.iter().chain(live);
        let mut nodes = Vec::<String>::new();
        for node in story().filter_map(|(_, incident)| incident.node()) {
            if nodes.last().is_none_or(|last| last != node.name()) {
                nodes.retain(|name| name != node.name());
                nodes.push(node.name().into());
            }
        }
        let is_latest = |it: &&(Time, Incident)| matches!(it.1, Incident::Started(number, _) if number == self.number);
        let started =
            story().rfind(is_latest).filter(|_| !matches!(standing, Standing::Waiting(_)));
        Entry {
            shown: if self.spec().briefing.fork.is_some() { self.id } else { self.identity().task },
            description: self.description().map(String::from),
            durable_id: self.spec().briefing.durable_id.clone(),
            parent: self.spec().parent,
            role: self.spec().role.into(),
            attempt: self.number,
            priority: self.options.priority,
            age: now.since(self.submitted),
            running: started.map(|(at, _)| now.since(*at)),
            nodes,
            progress: self.history().progress,
            ..Entry::new(self.id, self.kind.name, standing, state)
        }
    }
}

impl Owner {
    /// That of a task which has not ended, without its story.
    pub fn entry(&self, key: TaskKey, fx: &mut Effects) -> Option<Entry> {
        Some(self.live_entry(self.tasks.get(key)?, false, fx))
    }

    pub(super) fn live_entry(&self, task: &Task, with_story: bool, fx: &mut Effects) -> Entry {
        let (mut live, mut worker) = (Vec::new(), None);
        if let State::InFlight(link, ticket, _) = task.state
            && let (Ok(flight), Some(node)) = (self.flight(link, ticket), self.member_at(link))
        {
            live.extend(Incident::of(flight, node));
            worker = Some(node.id());
        }
        let (reason, state) = self.explain(task, fx);
        let standing = reason.map_or(Standing::Running, Standing::Waiting);
        let story = if with_story { task.story(&live, &fx.me).moments() } else { Vec::new() };
        Entry {
            worker,
            story,
            ..task.entry(standing, shortened(state, MAX_MESSAGE), &live, fx.now)
        }
    }

    /// What it waits for unless it runs, and that in words.
    fn explain(&self, task: &Task, fx: &mut Effects) -> (Option<Reason>, String) {
        let name = |link: LinkId| self.member_at(link).map_or("a lost node", |it| it.name());
        let needs = || listed(task.needs().keys());
        let (reason, words) = match task.state {
            State::Waiting(_) if self.is_held_back(task.claim()) => {
                (Reason::UnreadResults, "waits for earlier results to be read".into())
            }
            State::Waiting(class) => {
                let nodes = match &*self.backlog.class(class).candidates.links {
                    [only] if self.workers.get(*only).is_some_and(|it| !it.is_healthy) => {
                        let words = format!("waits for {}, which is silent", name(*only));
                        return (Some(Reason::SilentNode), words);
                    }
                    [only] => name(*only).into(),
                    all => format!("any of {} nodes", all.len()),
                };
                match task.need() {
                    _ if !task.needs().is_empty() => {
                        (Reason::Resource, format!("waits for {} on {nodes}", needs()))
                    }
                    Need::Nothing | Need::Credit => {
                        (Reason::Slot, format!("waits for room on {nodes}"))
                    }
                    Need::FreeSlot | Need::Apart(_) => (
                        Reason::Slot,
                        format!("has lost a node, and waits for a free slot on {nodes}"),
                    ),
                }
            }
            State::Unschedulable(until) => {
                let cause = Route::of(task).explain(&self.workers, fx);
                (Reason::NoEligibleNode, format!("{cause}; fails in {:.1?}", until.since(fx.now)))
            }
            State::InFlight(link, ticket, _) => match self.flight(link, ticket) {
                Ok(flight) if flight.started => return (None, format!("runs on {}", name(link))),
                Ok(flight) if flight.is_lacking => {
                    (Reason::Resource, format!("waits for {} on {}", needs(), name(link)))
                }
                _ => (Reason::Slot, format!("was sent to {}", name(link))),
            },
            State::Delayed(until) => match task.history().failures.attempts.last() {
                Some(last) => {
                    let why = match task.history().story.last() {
                        Some((_, Incident::Failed(.., why))) => why.clone(),
                        _ => last.cause.to_string(),
                    };
                    (Reason::Backoff, format!("retries in {:.1?}: {why}", until.since(fx.now)))
                }
                None => (Reason::Delay, format!("is due in {:.1?}", until.since(fx.now))),
            },
            State::Deferred(_) => {
                (Reason::Policy, format!("waits, as {} says", task.options.mapping.name()))
            }
            State::Held(Hold::ForInputs) => (Reason::Input, "waits for its inputs".into()),
            State::Held(Hold::ForPass) => {
                let keys = task.options.terms().caps().iter().map(|cap| &cap.key);
                (Reason::Limit, format!("waits for a permit of {}", listed(keys)))
            }
            State::Held(Hold::ForController) => {
                (Reason::OtherTasks, format!("waits for {}", task.spec().held_for))
            }
            State::Held(Hold::WithOutput(link)) => {
                (Reason::OtherTasks, format!("has left its output on {}", name(link)))
            }
            State::Moving => unreachable!("{} is between states", task.id),
        };
        (Some(reason), words)
    }
}
