//! Users' requests that have not been answered, and the results that are waited for.

use super::routes::terms_of;
use crate::census::census;
use crate::effects::Effects;
use crate::io::Output;
use crate::outcome::Limit;
use crate::rng::stable_hash;
use crate::store::Template;
use crate::store::api::{DurableError, Onset, Reply, Request, RequestId, Reread};
use crate::time::Time;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const MAX_ID: usize = 255;
/// A schedule's name and an instant make an id.
const MAX_SCHEDULE_NAME: usize = 200;
pub(super) const MAX_PREDECESSORS: usize = 10_000;
const MAX_LABELS: usize = 1024;
const MAX_TIME: Duration = Duration::from_hours(100 * 365 * 24);
const MAX_COUNT: u32 = 1_000_000;
pub(super) const MAX_LISTED: usize = 1000;

fn check_name(what: &str, name: &str, most: usize) -> Result<(), String> {
    if !(1..=most).contains(&name.len()) {
        return Err(format!("{what} must have 1 to {most} bytes, and this one has {}", name.len()));
    }
    match name.contains(char::is_control) {
        true => Err(format!("{what} has a control character: {name:?}")),
        false => Ok(()),
    }
}

fn check_template(it: &Template, delay: Duration) -> Result<(), String> {
    check_name("a task's name", &it.name, MAX_ID)?;
    it.limit.iter().try_for_each(|(key, _)| check_name("the key of a limit", key, MAX_ID))?;
    it.rate.iter().try_for_each(|rate| check_name("the name of a rate", &rate.name, MAX_ID))?;
    terms_of(it)?.check()?;
    let delay = delay.max(it.rate.as_ref().map(|rate| rate.period).unwrap_or_default());
    let problems = [
        (it.needs.len() > MAX_LABELS, "the needs take more than 1 KiB"),
        (it.labels.len() > MAX_LABELS, "the labels take more than 1 KiB"),
        (
            delay.max(it.backoff).max(it.timeout.unwrap_or_default()) > MAX_TIME,
            "a time is above 100 years",
        ),
        (it.retries > MAX_COUNT, "`retries` is above a million"),
        (!(1..=MAX_COUNT).contains(&it.max_losses), "`max_losses` must be between 1 and a million"),
    ];
    problems
        .into_iter()
        .find(|(is_so, _)| *is_so)
        .map_or(Ok(()), |(_, problem)| Err(problem.into()))
}

/// A store would refuse these, and with them all else in their call.
pub(super) fn check(request: &Request) -> Result<(), String> {
    let check_id = |id: &String| check_name("an id", id, MAX_ID);
    let check_schedule = |name| check_name("a schedule's name", name, MAX_SCHEDULE_NAME);
    let check_bound = |text: &String| if text.is_empty() { Ok(()) } else { check_id(text) };
    match request {
        Request::Submit(template, Onset { delay, after }, _, rows) => {
            check_template(template, *delay)?;
            after.iter().try_for_each(check_id)?;
            if after.len() > MAX_PREDECESSORS {
                return Err(format!("a task may come after at most {MAX_PREDECESSORS} others"));
            } else if let Some((id, _)) =
                rows.iter().find(|(id, _)| after.binary_search(id).is_ok())
            {
                return Err(format!("the task {id:?} would come after itself"));
            }
            rows.iter().try_for_each(|(id, _)| check_id(id))
        }
        Request::Status(id) | Request::Await(id) | Request::Cancel(id) | Request::Retry(id) => {
            check_id(id)
        }
        Request::List(it) if !(1..=MAX_LISTED).contains(&it.limit) => {
            Err(format!("a page has 1 to {MAX_LISTED} tasks, and not {}", it.limit))
        }
        Request::List(it) => it.name.iter().chain([&it.after]).try_for_each(check_bound),
        Request::Declare(name, _, template, _) => {
            check_schedule(name).and_then(|()| check_template(template, Duration::ZERO))
        }
        Request::Pause(name, _) | Request::Unschedule(name) => check_schedule(name),
        Request::Schedules(after) => check_bound(after),
    }
}

pub(super) struct Open {
    deadline: Time,
    /// What it counts for in the limits: rows, and bytes.
    weight: (usize, usize),
    /// Of a submission: the rows that are not known to be stored, and an id that was taken.
    pub unstored: usize,
    pub conflict: Option<String>,
    pub reread: Option<Reread>,
    /// How many of its writes have been sent and not refused.
    pub sent: usize,
    awaits: Option<String>,
}

#[derive(Default)]
pub(super) struct Requests {
    open: BTreeMap<RequestId, Open>,
    deadlines: BTreeSet<(Time, RequestId)>,
    /// Under the hash of the id that each waits for.
    watchers: BTreeSet<(u64, RequestId)>,
    /// Where the next poll of the watchers begins.
    cursor: u64,
    rows: usize,
    bytes: usize,
}

census!(Requests {
    empty: open deadlines watchers rows bytes;
    lasting: cursor;
});

pub(super) fn hash_of(id: &str) -> u64 {
    stable_hash(id.as_bytes())
}

impl Requests {
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn admit(
        &mut self,
        id: RequestId,
        request: &Request,
        deadline: Time,
        fx: &Effects,
    ) -> Result<(), Limit> {
        let (rows, bytes) = match request {
            Request::Submit(.., rows) => {
                (rows.len(), rows.iter().map(|(id, task)| id.len() + task.len()).sum())
            }
            _ => (1, 0),
        };
        if self.rows + rows > fx.settings.max_tasks {
            return Err(Limit::Tasks(fx.settings.max_tasks));
        } else if self.bytes + bytes > fx.settings.max_task_bytes {
            return Err(Limit::TaskBytes(fx.settings.max_task_bytes));
        }
        self.rows += rows;
        self.bytes += bytes;
        let awaits = if let Request::Await(task) = request { Some(task.clone()) } else { None };
        let deadline = if awaits.is_some() { Time::NEVER } else { deadline };
        self.watchers.extend(awaits.as_deref().map(|task| (hash_of(task), id)));
        self.deadlines.insert((deadline, id));
        let reread =
            if let Request::Submit(_, _, reread, _) = request { Some(*reread) } else { None };
        let (weight, conflict) = ((rows, bytes), None);
        self.open.insert(
            id,
            Open { deadline, weight, unstored: rows, conflict, reread, sent: 0, awaits },
        );
        Ok(())
    }

    pub fn get(&mut self, id: RequestId) -> Option<&mut Open> {
        self.open.get_mut(&id)
    }

    pub fn is_open(&self, id: RequestId) -> bool {
        self.open.contains_key(&id)
    }

    /// A request has made progress, so it gets more time.
    pub fn extend(&mut self, id: RequestId, deadline: Time) {
        if let Some(open) = self.open.get_mut(&id).filter(|it| it.deadline < deadline) {
            self.deadlines.remove(&(std::mem::replace(&mut open.deadline, deadline), id));
            self.deadlines.insert((deadline, id));
        }
    }

    pub fn close(&mut self, id: RequestId) -> Option<Open> {
        let open = self.open.remove(&id)?;
        self.deadlines.remove(&(open.deadline, id));
        open.awaits.iter().for_each(|task| _ = self.watchers.remove(&(hash_of(task), id)));
        self.rows -= open.weight.0;
        self.bytes -= open.weight.1;
        Some(open)
    }

    pub fn reply(&mut self, id: RequestId, reply: Result<Reply, DurableError>, fx: &mut Effects) {
        if self.close(id).is_some() {
            fx.push(Output::Reply(id, Box::new(reply)));
        }
    }

    pub fn fail(&mut self, id: RequestId, problem: &str, fx: &mut Effects) {
        let may_have_committed = self.open.get(&id).is_some_and(|open| open.sent > 0);
        self.reply(
            id,
            Err(DurableError::Store { problem: problem.into(), may_have_committed }),
            fx,
        );
    }

    pub fn next_deadline(&self) -> Time {
        self.deadlines.first().map_or(Time::NEVER, |(at, _)| *at)
    }

    pub fn first_overdue(&self, now: Time) -> Option<RequestId> {
        self.deadlines.first().filter(|(at, _)| *at <= now).map(|(_, id)| *id)
    }

    pub fn has_watchers(&self) -> bool {
        !self.watchers.is_empty()
    }

    /// The requests that wait for an id with this hash, each with that id.
    pub fn watchers_of(&self, hash: u64) -> impl Iterator<Item = (RequestId, &str)> {
        let found = self.watchers.range((hash, RequestId(0))..=(hash, RequestId(u64::MAX)));
        found.filter_map(|(_, id)| Some((*id, self.open[id].awaits.as_deref()?)))
    }

    /// The next ids to look at, in case word of their ends was lost.
    pub fn poll_watched(&mut self) -> Vec<String> {
        let next = self.watchers.range((self.cursor, RequestId(0))..).take(MAX_LISTED);
        let ids: Vec<_> = next.filter_map(|(_, id)| self.open[id].awaits.clone()).collect();
        let last = ids.last().filter(|_| ids.len() == MAX_LISTED);
        self.cursor = last.map_or(0, |id| hash_of(id).wrapping_add(1));
        ids
    }
}
