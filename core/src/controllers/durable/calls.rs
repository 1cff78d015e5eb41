//! What goes into the next call to the store.

use super::requests::{self, MAX_LISTED, MAX_PREDECESSORS};
use super::rescue::{POLL, lease};
use super::routes::Places;
use super::{Active, Purpose, Step};
use crate::bug::Bug;
use crate::controllers::Cx;
use crate::io::Output;
use crate::store::api::{CallId, DurableError, Onset, Reply, Request, RequestId};
use crate::store::{Class, Insert, Op, ScheduleRow, Stamp, StoreError, Template};
use crate::time::Time;
use std::collections::BTreeMap;
use std::time::Duration;

/// A call takes operations until it has this many rows or bytes.
const MAX_ROWS: usize = 4096;
const MAX_BYTES: usize = 4 << 20;
/// And at most this many operations from its queue, as each is a statement.
const MAX_OPS: usize = 256;
/// A call, and a request that makes no progress, fail after this many leases.
const LEASES_PER_CALL: u32 = 3;

type Steps = Vec<(Op, Purpose)>;

fn weight(op: &Op) -> (usize, usize) {
    match op {
        Op::Insert(it) => {
            (it.rows.len() * (1 + it.after.len()), it.rows.iter().map(|(_, task)| task.len()).sum())
        }
        Op::Save(it) => {
            (1, it.checkpoint.as_ref().map_or(0, |(state, rest)| state.len() + rest.len()))
        }
        Op::Get { ids, .. } => (ids.len(), 0),
        Op::List(it) => (it.limit, 0),
        _ => (1, 0),
    }
}

impl Active {
    pub(super) fn patience(cx: &Cx) -> Time {
        cx.io.fx.now + LEASES_PER_CALL * lease(cx)
    }

    pub(super) fn take(
        &mut self,
        id: RequestId,
        request: Request,
        cx: &mut Cx,
    ) -> Result<(), DurableError> {
        requests::check(&request).map_err(DurableError::Invalid)?;
        self.requests
            .admit(id, &request, Self::patience(cx), cx.io.fx)
            .map_err(DurableError::LimitReached)?;
        // It makes no surveys, and needs the store's time to say whether a row is due.
        if self.setup.is_passive
            && matches!(request, Request::Status(_) | Request::List(_))
            && self.is_clock_stale(cx.io.fx.now)
        {
            self.reads.queue.push_back((Op::Heads(None), Purpose::Routine));
        }
        let get = |id| Op::Get { ids: vec![id], only_ended: false };
        let (lane, op, step) = match request {
            Request::Submit(.., rows)
                if rows.is_empty()
                    || cx.io.fx.planted(Bug::AckBeforeStored) && self.problem.is_some() =>
            {
                self.requests.reply(id, Ok(Reply::Done), cx.io.fx);
                return Ok(());
            }
            Request::Submit(template, onset, _, rows) => {
                self.queue_rows(
                    &template,
                    &onset,
                    rows.into_iter().map(|(row, task)| (id, row, task)),
                );
                return Ok(());
            }
            Request::Status(task) => (&mut self.reads, get(task), Step::Reply),
            Request::Await(task) => (&mut self.reads, get(task), Step::Await),
            Request::Cancel(task) => (&mut self.reads, get(task), Step::BeforeCancel),
            Request::Retry(task) => (&mut self.reads, get(task), Step::BeforeRetry),
            Request::List(listing) => (&mut self.reads, Op::List(listing), Step::Reply),
            Request::Schedules(after) => (&mut self.reads, Op::Schedules(after), Step::Reply),
            Request::Pause(name, is_paused) => {
                (&mut self.writes, Op::Pause(name, is_paused), Step::Reply)
            }
            Request::Unschedule(name) => (&mut self.writes, Op::Unschedule(name), Step::Reply),
            Request::Declare(name, cadence, template, task) => {
                let cadence = serde_json::to_string(&cadence).expect("it is plain data");
                // Its next instant is worked out as it is sent.
                let (next, is_paused, last) = (Stamp::default(), false, None);
                let row = ScheduleRow { name, cadence, template, task, next, is_paused, last };
                (&mut self.writes, Op::Declare(row), Step::Reply)
            }
        };
        lane.queue.push_back((op, Purpose::Request(id, step)));
        Ok(())
    }

    /// Adds rows to the last insert in the queue, as far as they are alike and it has room.
    pub(super) fn queue_rows(
        &mut self,
        template: &Template,
        Onset { delay, after }: &Onset,
        rows: impl Iterator<Item = (RequestId, String, String)>,
    ) {
        let most = MAX_LISTED.min(MAX_PREDECESSORS / after.len().max(1));
        let mut room = match self.writes.queue.back() {
            Some((op @ Op::Insert(last), _))
                if (&last.template, last.delay, &last.after) == (template, *delay, after) =>
            {
                (most.saturating_sub(last.rows.len()), MAX_BYTES.saturating_sub(weight(op).1))
            }
            _ => (0, 0),
        };
        for (request, id, task) in rows {
            if room.0 == 0 || room.1 == 0 {
                let (template, delay, after) = (template.clone(), *delay, after.clone());
                let insert = Insert { template, delay, after, rows: Vec::new(), claim: None };
                self.writes.queue.push_back((Op::Insert(insert), Purpose::Submit(Vec::new())));
                room = (most, MAX_BYTES);
            }
            room = (room.0 - 1, room.1.saturating_sub(task.len()));
            if let Some((Op::Insert(insert), Purpose::Submit(requests))) =
                self.writes.queue.back_mut()
            {
                insert.rows.push((id, task));
                requests.push(request);
            }
        }
    }

    pub(super) fn has_unfinished_writes(&self) -> bool {
        let claims =
            |op: &Op| matches!(op, Op::Claim { .. } | Op::Insert(Insert { claim: Some(_), .. }));
        self.writes.in_flight().iter().any(claims)
            || self.writes.purposes().any(|purpose| {
                matches!(purpose, Purpose::Chore | Purpose::Checkpoint(..))
                    || purpose.requests().into_iter().any(|id| self.requests.is_open(id))
            })
    }

    pub(super) fn next_deadline(&self) -> Time {
        let tick = self
            .next_tick
            .filter(|_| self.claims_rows())
            .map_or(Time::NEVER, |it| self.local_time(it));
        let is_behind = self.are_heads_stale || !self.claims.settlements.is_empty();
        let write =
            if is_behind { Time::ZERO } else { self.next_survey.min(self.next_claim).min(tick) };
        let write = write.min(self.gates.next_deadline());
        let read = if self.requests.has_watchers() { self.next_watch } else { Time::NEVER };
        let lanes = self.writes.next_deadline(write).min(self.reads.next_deadline(read));
        lanes.min(self.requests.next_deadline())
    }

    pub(super) fn review(&mut self, cx: &mut Cx) {
        let now = cx.io.fx.now;
        for call in [self.writes.overdue(now), self.reads.overdue(now)].into_iter().flatten() {
            cx.io.fx.push(Output::AbandonCall(call));
            self.on_answers(
                call,
                Err(StoreError::Unavailable("it did not answer in time".into())),
                cx,
            );
        }
        while let Some(request) = self.requests.first_overdue(now) {
            self.requests.fail(
                request,
                self.problem.as_deref().unwrap_or("it did not answer in time"),
                cx.io.fx,
            );
        }
        self.settled_in = Some(cx.owner.view());
        if self.reads.is_free(now) {
            if self.requests.has_watchers() && self.next_watch <= now {
                self.next_watch = now + POLL;
                let watched = self.requests.poll_watched();
                self.watch(watched);
            }
            let steps = self.take_queued(false, cx);
            self.send(false, steps, cx);
        }
        if self.writes.is_free(now) {
            let steps = self.next_writes(cx);
            self.send(true, steps, cx);
        } else {
            // There may be room for claims by the time that the lane is free.
            self.next_claim = Time::ZERO;
        }
    }

    fn send(&mut self, is_write: bool, steps: Steps, cx: &mut Cx) {
        if !steps.is_empty() {
            self.calls += 1;
            let lane = if is_write { &mut self.writes } else { &mut self.reads };
            lane.send(CallId(self.calls), steps, Self::patience(cx), cx.io.fx);
        }
    }

    /// Takes the first steps of a lane's queue, less those of requests that have ended.
    fn take_queued(&mut self, is_write: bool, cx: &mut Cx) -> Steps {
        let (mut steps, mut rows, mut bytes) = (Steps::new(), 0, 0);
        while rows < MAX_ROWS && bytes < MAX_BYTES && steps.len() < MAX_OPS {
            let lane = if is_write { &mut self.writes } else { &mut self.reads };
            let Some((mut op, mut purpose)) = lane.queue.pop_front() else { break };
            match (&mut op, &mut purpose) {
                (Op::Insert(insert), Purpose::Submit(requests)) => {
                    let mut is_open = requests.iter().map(|id| self.requests.is_open(*id));
                    insert.rows.retain(|_| is_open.next() == Some(true));
                    requests.retain(|id| self.requests.is_open(*id));
                    insert.claim = None;
                }
                (_, Purpose::Request(id, _)) if !self.requests.is_open(*id) => continue,
                (Op::Declare(_), _) if self.is_clock_stale(cx.io.fx.now) => {
                    self.writes.queue.push_front((op, purpose));
                    self.are_heads_stale = true;
                    break;
                }
                (Op::Declare(row), Purpose::Request(id, _)) => {
                    match self.first_instant(row, cx.io.fx.now) {
                        Ok(next) => row.next = next,
                        Err(problem) => {
                            self.requests.reply(*id, Err(DurableError::Invalid(problem)), cx.io.fx);
                            continue;
                        }
                    }
                }
                _ => {}
            }
            let (more_rows, more_bytes) = weight(&op);
            rows += more_rows;
            bytes += more_bytes;
            steps.extend((more_rows > 0).then_some((op, purpose)));
        }
        steps
    }

    fn is_clock_stale(&self, now: Time) -> bool {
        self.clock.is_none_or(|(_, at)| now.since(at) > 2 * POLL)
    }

    fn first_instant(&self, row: &ScheduleRow, now: Time) -> Result<Stamp, String> {
        let cadence: crate::store::Cadence =
            serde_json::from_str(&row.cadence).expect("it was written here");
        (self.setup.calendar)(&cadence.timing, self.store_time(now))
    }

    fn take_settlements(&mut self) -> Option<(Op, Purpose)> {
        let (mut count, mut bytes) = (0, 0);
        while let Some(next) =
            self.claims.settlements.get(count).filter(|_| count < MAX_ROWS && bytes < MAX_BYTES)
        {
            bytes += next.result.as_ref().map_or(0, String::len);
            count += 1;
        }
        (count > 0)
            .then(|| (Op::Settle(self.claims.settlements.drain(..count).collect()), Purpose::Chore))
    }

    fn next_writes(&mut self, cx: &mut Cx) -> Steps {
        let now = cx.io.fx.now;
        if self.clock.is_some() && self.next_tick.is_some_and(|it| self.local_time(it) <= now) {
            self.next_tick = None;
            self.writes.queue.extend(self.claims_rows().then_some((Op::Upcoming, Purpose::Chore)));
        }
        let surveys = self.next_survey <= now;
        if surveys {
            let saves = self.claims.take_progress().into_iter();
            self.writes.queue.extend(saves.map(|save| (Op::Save(save), Purpose::Routine)));
        }
        let mut steps = Steps::from_iter(self.gates.take_due(now).map(|op| (op, Purpose::Routine)));
        steps.extend(self.take_settlements());
        steps.extend(self.take_queued(true, cx));
        for request in steps.iter().flat_map(|(_, purpose)| purpose.requests()) {
            self.requests.get(request).into_iter().for_each(|open| open.sent += 1);
        }
        let claims = self.plan_claims(&mut steps, cx);
        let looks = self.are_heads_stale
            || !claims.is_empty()
            || steps.iter().any(|(op, _)| leaves_rows_waiting(op));
        steps.extend(claims.into_iter().map(|op| (op, Purpose::Routine)));
        self.are_heads_stale = false;
        if surveys {
            self.next_survey = now + POLL;
            steps.push((Op::Survey(self.session, self.cursor.clone()), Purpose::Routine));
        } else if looks && (self.claims_rows() || steps.is_empty()) {
            steps.push((Op::Heads(self.cursor.clone()), Purpose::Routine));
        }
        steps
    }

    /// The claims of rows that are due. What room is left after those goes to the rows that `steps`
    /// insert, which spares each a write.
    fn plan_claims(&mut self, steps: &mut Steps, cx: &mut Cx) -> Vec<Op> {
        let (now, fx) = (cx.io.fx.now, &*cx.io.fx);
        let is_full = self.claims.bytes >= fx.settings.max_task_bytes / 2
            || cx.owner.task_count() >= fx.settings.max_tasks;
        self.next_claim = Time::NEVER;
        // Until it has found its cluster, it would take all for itself.
        if !self.claims_rows() || !cx.io.links.has_looked || is_full {
            return Vec::new();
        }
        // For each set of places: the classes that are due, and what all their routes have earned.
        let mut due = BTreeMap::<(bool, Places), (Vec<Class>, usize)>::new();
        for (class, first) in self.heads.clone() {
            let at = self.local_time(first).max(self.claims_paused_until);
            let key =
                (class.name.clone(), class.version, class.labels.clone(), class.needs.clone());
            let (_, route) = self.claims.routes.get(key, &self.setup, cx);
            if route.workers.is_empty() {
                continue;
            } else if at > now {
                self.next_claim = self.next_claim.min(at);
            }
            if self.clock.is_none_or(|(read, at)| first <= read + now.since(at)) {
                let group = due
                    .entry((class.is_suspect, route.places()))
                    .or_insert((Vec::new(), usize::MAX));
                group.1 = group.1.min(route.extra(now));
                group.0.push(class);
            }
        }
        let mut taken = BTreeMap::<Places, usize>::new();
        for (op, _) in steps.iter_mut().filter(|_| self.clock.is_some() && !self.are_heads_stale) {
            let Op::Insert(insert @ Insert { delay: Duration::ZERO, .. }) = op else { continue };
            if !insert.after.is_empty() || insert.template.first_gate().is_some() {
                continue;
            }
            let (_, route) = self.claims.routes.of(&insert.template, &self.setup, cx);
            let (places, extra) = (route.places(), route.extra(now));
            if !due.contains_key(&(false, places.clone())) {
                let room = self.claims.routes.room(&places, extra, &self.setup, cx);
                let taken = taken.entry(places).or_default();
                let count = room.saturating_sub(*taken).min(insert.rows.len());
                *taken += count;
                insert.claim = (count > 0).then_some((self.session, count));
            }
        }
        // A row that has one more node to lose is held alone, so that its like do not lose it too.
        let mut takes_suspect = self.claims.suspects == 0;
        let mut claims = Vec::new();
        for ((is_suspect, places), (classes, extra)) in
            due.into_iter().filter(|_| self.claims_paused_until <= now)
        {
            let limit = match is_suspect {
                true => usize::from(std::mem::take(&mut takes_suspect)),
                false => self.claims.routes.room(&places, extra, &self.setup, cx),
            };
            claims.extend((limit > 0).then_some(Op::Claim {
                session: self.session,
                classes,
                limit,
            }));
        }
        claims
    }
}

pub(super) fn leaves_rows_waiting(op: &Op) -> bool {
    match op {
        Op::Insert(it) => it.claim.is_none_or(|(_, count)| count < it.rows.len()),
        Op::Settle(all) => all.iter().any(|it| !it.state.has_ended()),
        Op::Release { .. } | Op::Retry(..) | Op::Tick(_) | Op::Admit(_) => true,
        _ => false,
    }
}
