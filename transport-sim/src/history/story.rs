//! A history in words.

use super::{Entry, History, TaskRecord};
use crate::Who;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;
use tasklane::{AttemptId, Cause, Member, TaskId};
use tasklane_core::internals::{Event, Exit};

/// How much of a story a report has: the last events, and the last lines that users' code logged.
const STORY_EVENTS: usize = 60;
const STORY_LINES: usize = 40;
/// And for so many faults, the lines that follow each.
const STORY_FAULTS: usize = 3;
const LINES_AT_A_FAULT: usize = 20;

/// The task that an event is about.
pub(crate) fn subject(event: &Event) -> Option<TaskId> {
    use Event::*;
    match event {
        Submitted(it) => Some(it.task),
        Split { part: task, .. } | Resolved(task, _) => Some(*task),
        RetryGranted(task) | GaveUp(task) | CancelAsked(task) => Some(*task),
        Stolen(task, _) | CameHome(task) | ThiefLost(task, _) | Forgiven(task, _) => Some(*task),
        Claimed(task, ..) | Remade(task, _) | HasInputs(task, _) => Some(*task),
        Rescued(task, _) | ThiefFailed(task, _) | SecondAttempt(task) => Some(*task),
        Placed(id, _) | AttemptFailed(id, _) | Queued(id, ..) | Exited(id, _) => Some(id.task()),
        Withdrawn(id) | StopSent(id) | StartHeard(id) | HandedBack(id) => Some(id.task()),
        Held(id) | Released(id) | Dequeued(id) | Stopping(id) | HandedOver(id) => Some(id.task()),
        Pulled(id) | Entered(id) | Parked(id) | Resumed(id) | Overdrawn(id) => Some(id.task()),
        _ => None,
    }
}

impl History {
    /// A node's name, with a prime for each restart.
    pub(crate) fn life_name(&self, life: usize) -> String {
        let earlier = self.lives[..life].iter().filter(|it| it.node == self.lives[life].node);
        format!("{}{}", self.lives[life].member, "'".repeat(earlier.count()))
    }

    pub(crate) fn member_name(&self, member: &Member) -> String {
        self.life_of(member.id()).map_or_else(|| member.to_string(), |life| self.life_name(life))
    }

    /// A task's type and its place in the history.
    pub(crate) fn task_name(&self, id: TaskId) -> String {
        let named = |place: usize| format!("{} {}", self.tasks[place].role(), place + 1);
        self.place_of(id).map_or_else(|| id.to_string(), named)
    }

    pub(crate) fn attempt_name(&self, id: AttemptId) -> String {
        format!("attempt {} of {}", id.number(), self.task_name(id.task()))
    }

    /// The task to tell of when a check names none: the first that ran most often or, failing that,
    /// had most attempts fail.
    pub(crate) fn likeliest_culprit(&self) -> Option<TaskId> {
        let troubled =
            self.tasks.iter().rev().filter(|task| task.failures > 0 || task.cause().is_some());
        troubled.max_by_key(|task| (task.runs(), task.failures)).map(|task| task.id)
    }

    fn describe(&self, event: &Event) -> String {
        let (task, node) = (|id: &TaskId| self.task_name(*id), |it| self.member_name(it));
        let attempt = |id: &AttemptId| self.attempt_name(*id);
        match event {
            Event::Began { .. } => "starts".into(),
            Event::Discovered(awaited) if awaited.is_empty() => "has found its cluster".into(),
            Event::Discovered(awaited) => format!("stops waiting for {}", awaited.join(", ")),
            Event::Twins(_, twins) => {
                format!("finds twins: {}", twins.iter().map(node).collect::<Vec<_>>().join(", "))
            }
            Event::Shown(id, shown) => format!("has {} run as {shown}", task(id)),
            Event::Claimed(id, row, epoch) => {
                format!("has {} for its claim {epoch} of {row:?}", task(id))
            }
            Event::StoreFailed(problem) => format!("finds that the store fails: {problem}"),
            Event::Remade(id, earlier) => {
                format!("has {} make the value of {} again", task(id), task(earlier))
            }
            Event::HasInputs(id, true) => format!("has all inputs of {}", task(id)),
            Event::HasInputs(id, false) => format!("lacks an input of {}", task(id)),
            Event::StoreBack => "reaches the store again".into(),
            Event::LinkUp(peer) => format!("links to {}", node(peer)),
            Event::LinkDown(peer, reason) => format!("ends its link to {}: {reason}", node(peer)),
            Event::Draining(peer) => format!("hears that {} drains", node(peer)),
            Event::Dropped { address, problem } => format!("drops {address}: {problem}"),
            Event::Submitted(it) => match &it.parent {
                None => format!("submits {}", task(&it.task)),
                Some(parent) => format!("submits {} from {}", task(&it.task), attempt(parent)),
            },
            Event::Split { task: id, part } => format!("splits {} off {}", task(part), task(id)),
            Event::Placed(id, worker) => format!("sends {} to {}", attempt(id), node(worker)),
            Event::Withdrawn(id) => format!("withdraws {} unsent", attempt(id)),
            Event::StopSent(id) => format!("tells {} to stop", attempt(id)),
            Event::StartHeard(id) => format!("hears that {} has started", attempt(id)),
            Event::HandedBack(id) => format!("gets {} back unstarted", attempt(id)),
            Event::AttemptFailed(id, cause) => format!("fails {}: {cause}", attempt(id)),
            Event::RetryGranted(id) => format!("is granted a retry of {}", task(id)),
            Event::SecondAttempt(id) => format!("finds that {} straggles", task(id)),
            Event::PolicyIgnored(cause) => format!("switches a part of a policy off: {cause}"),
            Event::GaveUp(id) => format!("is granted no retry of {}", task(id)),
            Event::Stolen(id, thief) => format!("lets {} steal {}", node(thief), task(id)),
            Event::Rescued(id, to) => {
                format!("moves {}, which has waited long, to {}", task(id), node(to))
            }
            Event::ThiefFailed(id, thief) => {
                format!("hears that a fork of {} has failed on {}", task(id), node(thief))
            }
            Event::Stalled(peer, true) => format!("hears that {} starts nothing", node(peer)),
            Event::Stalled(peer, false) => format!("hears that {} starts tasks again", node(peer)),
            Event::Overdrawn(id) => format!("lets {} run beyond its slots", attempt(id)),
            Event::CameHome(id) => format!("gives {} back to its parent", task(id)),
            Event::ThiefLost(id, thief) => {
                format!("hears that a fork of {} was lost with {}", task(id), node(thief))
            }
            Event::Forgiven(id, thief) => {
                format!("lets the forks of {} on {} run again", task(id), node(thief))
            }
            Event::HandedOver(id) => format!("hears that {} has handed over", attempt(id)),
            Event::StealingOff(cause) => format!("stops stealing: {cause}"),
            Event::CancelAsked(id) => format!("is asked to cancel {}", task(id)),
            Event::Resolved(id, Ok(_)) => format!("ends {} in a value", task(id)),
            Event::Resolved(id, Err(it)) => {
                format!("ends {} in an error (started: {:?}): {}", task(id), it.started, it.cause)
            }
            Event::Queued(id, priority, _) => {
                format!("queues {} at priority {priority}", attempt(id))
            }
            Event::Held(id) => format!("holds {} back", attempt(id)),
            Event::Released(id) => format!("lets {} start again", attempt(id)),
            Event::Dequeued(id) => format!("takes {} off its queue", attempt(id)),
            Event::Stopping(id) => format!("stops {}", attempt(id)),
            Event::Pulled(id) => format!("gives a slot to {}", attempt(id)),
            Event::Entered(id) => format!("enters {}", attempt(id)),
            Event::Parked(id) => format!("parks {}", attempt(id)),
            Event::Resumed(id) => format!("resumes {}", attempt(id)),
            Event::Exited(id, exit) => format!("ends {}: {}", attempt(id), exit_in_words(exit)),
            Event::LeaveAsked(grace) => format!("is asked to leave within {grace:?}"),
            Event::GraceEnded => "runs out of grace".into(),
            Event::Left => "has left".into(),
            Event::TaskFailed(it) => format!(
                "logs that {} has failed",
                it.id().map_or(it.name.clone(), |id| task(&id).to_string())
            ),
            Event::MoreFailed { name, count, .. } => {
                format!("logs that {count} more of {name} have failed")
            }
            Event::Mark(mark) => format!("mark: {mark}"),
            other => format!("{other:?}"),
        }
    }

    /// An entry, with its time and its node.
    pub(super) fn sentence(&self, at: Duration, entry: &Entry) -> String {
        let (who, what) = match entry {
            Entry::Event(life, event) => (self.life_name(*life), self.describe(event)),
            Entry::Struck(fault) => ("FAULT".into(), self.faults[*fault].fault.to_string()),
            Entry::Healed(it) => ("ENDED".into(), self.faults[*it].fault.action.to_string()),
            Entry::Line(Some(life), line) => (self.life_name(*life), line.to_string()),
            Entry::Line(None, line) => (Who::Node(line.node).to_string(), line.to_string()),
        };
        // Users' own words stay on their line.
        let what: String = what.chars().map(|it| if it.is_control() { ' ' } else { it }).collect();
        format!("{:>11.6}s  {who:<6} {what}\n", at.as_secs_f64())
    }

    /// What happened to one task, with the faults and the links that bear on it. Without a task,
    /// the faults and all that happened to links.
    ///
    /// It has your code's `tracing` events too, except those of other tasks' bodies.
    pub fn story(&self, task: Option<TaskId>) -> String {
        self.entries_about(task).into_iter().map(|(at, entry)| self.sentence(*at, entry)).collect()
    }

    /// The end of a story, and the lines around its first faults. Events and logged lines are cut
    /// apart, so that neither crowds the other out.
    pub(crate) fn short_story(&self, task: Option<TaskId>) -> String {
        let all = self.entries_about(task);
        let is_line = |place: &usize| matches!(all[*place].1, Entry::Line(..));
        let (lines, events): (Vec<_>, Vec<_>) = (0..all.len()).partition(is_line);
        let mut kept = BTreeSet::new();
        kept.extend(events.iter().rev().take(STORY_EVENTS));
        kept.extend(lines.iter().rev().take(STORY_LINES));
        let faults = events.iter().filter(|place| matches!(all[**place].1, Entry::Struck(_)));
        for &fault in faults.take(STORY_FAULTS) {
            let (before, after) = lines.split_at(lines.partition_point(|line| *line < fault));
            kept.insert(fault);
            kept.extend(before.iter().rev().take(LINES_AT_A_FAULT / 4));
            kept.extend(after.iter().take(LINES_AT_A_FAULT));
        }
        let (mut story, mut next) = (String::new(), 0);
        for place in kept {
            if place > next {
                story += &format!("    ({} earlier lines left out)\n", place - next);
            }
            story += &self.sentence(all[place].0, &all[place].1);
            next = place + 1;
        }
        story
    }

    fn entries_about(&self, task: Option<TaskId>) -> Vec<&(Duration, Entry)> {
        let record = task.and_then(|task| self.task(task));
        let steps = task.into_iter().flat_map(|job| self.steps_of(job));
        let claims = record
            .and_then(|it| it.durable_id.as_deref())
            .into_iter()
            .flat_map(|id| self.claims_of(id));
        let family: BTreeMap<_, _> =
            record.into_iter().chain(steps).chain(claims).map(|it| (it.id, it)).collect();
        let involved = |life: usize| {
            let has_part =
                |it: &&TaskRecord| it.owner == life || it.attempts.iter().any(|it| it.life == life);
            record.is_none() || family.values().any(has_part)
        };
        // A job's story has only the turning points of its steps.
        let is_turn = |event: &Event| {
            matches!(
                event,
                Event::Entered(_)
                    | Event::Exited(..)
                    | Event::AttemptFailed(..)
                    | Event::Claimed(..)
            )
        };
        let names: BTreeSet<_> = family.keys().map(TaskId::to_string).collect();
        let keep = |entry: &Entry| match entry {
            Entry::Line(_, line) => {
                task.is_none() || line.task.as_ref().is_none_or(|it| names.contains(it))
            }
            Entry::Event(life, Event::LinkDown(peer, _)) => {
                involved(*life) && self.life_of(peer.id()).is_some_and(involved)
            }
            Entry::Event(
                life,
                Event::GraceEnded | Event::Left | Event::StoreFailed(_) | Event::StoreBack,
            ) => involved(*life),
            Entry::Event(_, event) => subject(event)
                .is_some_and(|id| Some(id) == task || (is_turn(event) && family.contains_key(&id))),
            Entry::Struck(_) | Entry::Healed(_) => true,
        };
        self.entries.iter().filter(|(_, entry)| keep(entry)).collect()
    }
}

pub(crate) fn exit_in_words(exit: &Exit) -> String {
    match exit {
        Exit::Value(_) => "a value".into(),
        Exit::Error(_) => "an error".into(),
        Exit::Fault(fault) => Cause::from((**fault).clone()).to_string(),
        Exit::Stopped => "stopped".into(),
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|(at, entry)| f.write_str(&self.sentence(*at, entry)))
    }
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "History({} tasks, {} faults, {:?})",
            self.tasks.len(),
            self.faults.len(),
            self.now
        )
    }
}
