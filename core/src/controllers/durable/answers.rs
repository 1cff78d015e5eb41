//! What follows from the store's answers.

use super::calls::leaves_rows_waiting;
use super::lane::Call;
use super::requests::hash_of;
use super::routes::{labels_of, terms_of};
use super::{Active, Purpose, Step, outcome, schedules};
use crate::bug::Bug;
use crate::controllers::Cx;
use crate::event::{Event, Mark};
use crate::owner::Command;
use crate::policy::guarded;
use crate::store::api::{CallId, DurableError, Onset, Reply, RequestId, Reread};
use crate::store::{Admitted, Gate, Stamp, State, StoreError, Survey, Template};
use crate::store::{
    Answer, Answers, Heads, Insert, Inserted, MAX_HEADS, Op, Row, ScheduleRow, Settlement,
};
use crate::terms::Needs;
use crate::wire::{Message, StoreNews};
use std::time::Duration;

/// After a claim that got nothing, as when the rows were locked, the next waits this long.
const CLAIM_PAUSE: Duration = Duration::from_millis(20);
/// A rate that is used up is looked at again within these times. Sweeps keep an eye on a slow one.
const RATE_LOOKS: [Duration; 2] = [Duration::from_millis(1), Duration::from_secs(2)];
const PRUNED_AT_ONCE: usize = 2000;
/// Retention is enforced at most this often, or ten times within it if that is more often.
const PRUNE_SLACK: Duration = Duration::from_secs(60);

/// Whether a row is the task that a submission wanted to store. Maps may have been written in
/// another order.
fn is_same(row: &Row, template: &Template, task: &str, reread: Option<Reread>) -> bool {
    let parsed = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
    let is_task =
        |stored: &str| stored == task || parsed(stored).is_some_and(|it| Some(it) == parsed(task));
    let rewritten = || guarded(|| reread?(&row.task)).ok().flatten();
    (&row.template.name, row.template.version) == (&template.name, template.version)
        && (row.task == task || is_task(&rewritten().unwrap_or_else(|| row.task.clone())))
}

impl Active {
    pub(super) fn on_answers(&mut self, id: CallId, answers: Answers, cx: &mut Cx) {
        let (has_failed, now) = (answers.is_err(), cx.io.fx.now);
        let write = self.writes.end(id, has_failed, now).map(|call| (call, true));
        let Some((call, is_write)) =
            write.or_else(|| Some((self.reads.end(id, has_failed, now)?, false)))
        else {
            return;
        };
        let answers = match answers {
            Ok(answers) => answers,
            Err(error) => return self.on_failure(call, is_write, &error, cx),
        };
        if is_write && self.problem.take().is_some() {
            cx.io.fx.announce(Event::StoreBack);
        }
        let has_waiting = call.ops.iter().zip(&answers).any(|(op, answer)| match answer {
            Answer::Inserted(_, rows) => rows.contains(&Inserted::Waiting),
            Answer::Admitted(admitted) => admitted.opened > 0,
            Answer::Count(count) => *count > 0 && leaves_rows_waiting(op),
            _ => false,
        });
        self.are_heads_stale |= has_waiting && self.claims_rows();
        for ((op, purpose), answer) in call.ops.iter().zip(call.purposes).zip(answers) {
            self.on_answer(op, purpose, answer, cx);
        }
        if has_waiting {
            self.tell_peers(StoreNews::Waiting, &[], cx);
        }
    }

    fn on_failure(&mut self, call: Call<Purpose>, is_write: bool, error: &StoreError, cx: &mut Cx) {
        let problem = error.to_string();
        self.stats.store_errors += 1;
        self.rescue.interrupt();
        if self.problem.replace(problem.clone()).is_none() {
            cx.io.fx.announce(Event::StoreFailed(problem.clone()));
        }
        if is_write && !self.setup.is_passive {
            // The call may have made claims.
            self.next_survey = cx.io.fx.now;
        }
        for (op, purpose) in call.ops.iter().cloned().zip(call.purposes).rev() {
            let is_awaited = matches!(purpose, Purpose::Request(_, Step::Await));
            if matches!(error, StoreError::Refused(_)) && !is_awaited {
                for request in purpose.requests() {
                    self.requests
                        .get(request)
                        .into_iter()
                        .for_each(|it| it.sent -= usize::from(is_write));
                    self.requests.fail(request, &problem, cx.io.fx);
                }
            }
            let lane = if is_write { &mut self.writes } else { &mut self.reads };
            match (op, purpose) {
                (Op::Admit(gates), _) => gates
                    .into_iter()
                    .for_each(|gate| self.gates.look(gate, Duration::ZERO, cx.io.fx)),
                (_, Purpose::Routine | Purpose::Watch | Purpose::Tick(_)) => {}
                (Op::Settle(all), _) => {
                    all.into_iter().rev().for_each(|it| self.claims.settlements.push_front(it))
                }
                step => lane.queue.push_front(step),
            }
        }
    }

    fn tell_peers(&self, news: StoreNews, payload: &[u8], cx: &mut Cx) {
        self.peers
            .iter()
            .for_each(|link| cx.io.links.send(*link, Message::Store(news), payload.into()));
    }

    fn on_answer(&mut self, op: &Op, purpose: Purpose, answer: Answer, cx: &mut Cx) {
        match (op, purpose, answer) {
            (Op::Insert(insert), Purpose::Submit(requests), Answer::Inserted(now, fates)) => {
                self.on_inserted(insert, requests, (now, fates), cx)
            }
            (_, Purpose::Compare(template, onset, wanted), Answer::Rows(rows)) => {
                self.on_compared((&template, &onset), wanted, &rows, cx)
            }
            (Op::Claim { .. }, _, Answer::Rows(rows)) => {
                if rows.is_empty() {
                    self.claims_paused_until = cx.io.fx.now + CLAIM_PAUSE;
                }
                rows.into_iter().for_each(|row| self.hold(row, cx));
            }
            (Op::Settle(all), _, Answer::Count(current)) => self.on_settled(all, current, cx),
            (_, Purpose::Checkpoint(task, _), Answer::Count(0)) => self.claims.void(task, cx),
            (_, Purpose::Checkpoint(task, attempt), _) => {
                cx.command(Command::ConfirmSaved(task, attempt))
            }
            (Op::Release { .. }, _, Answer::Count(1..)) => {
                cx.io.fx.mark(Mark::ClaimsRescued);
                self.gates.hurry();
            }
            (Op::Tick(_), Purpose::Tick(gate), _) => {
                self.gates.look(gate, Duration::ZERO, cx.io.fx)
            }
            (_, _, Answer::Gates(gates)) => self.gates.on_page(gates),
            (_, _, Answer::Admitted(admitted)) => self.on_admitted(admitted, cx),
            (Op::Prune { limit, .. }, _, Answer::Count(count)) if count == *limit => {
                self.writes.queue.push_back((op.clone(), Purpose::Routine))
            }
            (_, _, Answer::Heads(heads)) => self.on_heads(heads, cx),
            (_, _, Answer::Survey(survey)) => self.on_survey(survey, cx),
            (Op::Upcoming, _, Answer::Schedules(now, rows)) => self.on_upcoming(now, &rows, cx),
            (_, Purpose::Watch, Answer::Rows(rows)) => {
                rows.iter().for_each(|row| self.on_ended(row, cx))
            }
            (_, Purpose::Request(request, step), answer) => {
                self.on_step((request, step), op, answer, cx)
            }
            _ => {}
        }
    }

    fn on_admitted(&mut self, Admitted { opened, next }: Admitted, cx: &mut Cx) {
        if opened > 0 {
            cx.io.fx.mark(Mark::GateOpened);
        }
        let (now, mut ended) = (self.store_time(cx.io.fx.now), Vec::new());
        for (at, gate) in next {
            if let Gate::Ended(id) = &gate {
                ended.push(hash_of(id));
            }
            match at.map(|at| at.since(now).max(RATE_LOOKS[0])) {
                Some(after) if after > RATE_LOOKS[1] => {}
                after => self.gates.look(gate, after.unwrap_or_default(), cx.io.fx),
            }
        }
        self.tell_ended(ended, cx);
    }

    fn hold(&mut self, row: Row, cx: &mut Cx) {
        self.stats.durable_claimed += 1;
        if let Some(rate) = &row.template.rate {
            self.gates.look(Gate::Rate(rate.name.clone()), rate.period, cx.io.fx);
        }
        if self.is_leaving {
            return self.claims.settlements.push_back(outcome::unchanged(&row));
        }
        let now = self.store_time(cx.io.fx.now);
        self.claims.hold(row, &self.setup, now, cx);
    }

    /// One row of a submission is in the store, or will never be.
    fn count_stored(&mut self, request: RequestId, cx: &mut Cx) {
        let Some(open) = self.requests.get(request) else { return };
        open.unstored -= 1;
        if open.unstored == 0 {
            let reply =
                open.conflict.take().map_or(Ok(Reply::Done), |id| Err(DurableError::Conflict(id)));
            self.requests.reply(request, reply, cx.io.fx);
        }
    }

    fn on_inserted(
        &mut self,
        insert: &Insert,
        requests: Vec<RequestId>,
        (now, fates): (Stamp, Vec<Inserted>),
        cx: &mut Cx,
    ) {
        requests
            .chunk_by(PartialEq::eq)
            .for_each(|run| self.requests.extend(run[0], Self::patience(cx)));
        self.gates.on_inserted(insert, cx.io.fx);
        self.gates.has_successors |= !insert.after.is_empty();
        let mut taken = Vec::new();
        for (((id, task), request), fate) in insert.rows.iter().zip(requests).zip(fates) {
            if fate == Inserted::No {
                taken.push((request, id.clone(), task.clone()));
                continue;
            }
            self.stats.durable_submitted += 1;
            self.count_stored(request, cx);
            if fate == Inserted::Claimed {
                let row = Row::new(id.clone(), insert.template.clone(), task.clone(), now);
                self.hold(Row { state: State::Running, epoch: 1, ..row }, cx);
            }
        }
        if !taken.is_empty() {
            let get = Op::Get {
                ids: taken.iter().map(|(_, id, _)| id.clone()).collect(),
                only_ended: false,
            };
            let onset = Onset { delay: insert.delay, after: insert.after.clone() };
            self.reads.queue.push_back((
                get,
                Purpose::Compare(Box::new(insert.template.clone()), onset, taken),
            ));
        }
    }

    fn on_compared(
        &mut self,
        (template, onset): (&Template, &Onset),
        wanted: Vec<(RequestId, String, String)>,
        rows: &[Row],
        cx: &mut Cx,
    ) {
        let mut pruned = Vec::new();
        for (request, id, task) in wanted {
            let Ok(place) = rows.binary_search_by(|row| row.id.cmp(&id)) else {
                pruned.push((request, id, task));
                continue;
            };
            let reread = self.requests.get(request).and_then(|open| open.reread);
            if is_same(&rows[place], template, &task, reread)
                || cx.io.fx.planted(Bug::ConflictIgnored)
            {
                cx.io.fx.mark(Mark::SubmissionRepeated);
            } else if let Some(open) = self.requests.get(request) {
                open.conflict.get_or_insert(id);
            }
            self.count_stored(request, cx);
        }
        self.queue_rows(template, onset, pruned.into_iter());
    }

    fn on_settled(&mut self, all: &[Settlement], current: usize, cx: &mut Cx) {
        if current < all.len() {
            cx.io.fx.mark(Mark::SettlementStale);
        }
        for it in all {
            if let Some(gate) = &it.gate {
                self.gates.look(gate.clone(), Duration::ZERO, cx.io.fx);
                self.gates.look(gate.clone(), it.delay, cx.io.fx);
            }
            if it.state.has_ended() {
                self.gates.on_ended(&it.id, cx.io.fx);
            }
        }
        let count = |state| all.iter().filter(|it| it.state == state).count() as u64;
        self.stats.durable_succeeded += count(State::Succeeded);
        self.stats.durable_failed += count(State::Failed);
        if self.requests.has_watchers() || !self.peers.is_empty() {
            self.tell_ended(
                all.iter().filter(|it| it.state.has_ended()).map(|it| hash_of(&it.id)).collect(),
                cx,
            );
        }
    }

    fn tell_ended(&mut self, hashes: Vec<u64>, cx: &mut Cx) {
        // A payload above a peer's `max_payload` would end the link.
        for some in hashes.chunks(100) {
            self.tell_peers(
                StoreNews::Ended,
                &some.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>(),
                cx,
            );
        }
        self.look_at_ended(hashes.into_iter());
    }

    fn on_heads(&mut self, Heads { now, classes }: Heads, cx: &Cx) {
        self.clock = Some((now, cx.io.fx.now));
        // With more classes than one look takes in, each look goes on where the last one ended.
        self.cursor = classes.get(MAX_HEADS - 1).map(|(class, _)| class.clone());
        self.heads = classes;
        self.are_heads_stale = false;
    }

    fn on_survey(&mut self, survey: Survey, cx: &mut Cx) {
        let now = survey.heads.now;
        self.on_heads(survey.heads, cx);
        self.claims.reconcile(&survey.claims, cx);
        self.next_tick = survey.next_tick;
        self.gates.on_surveyed(survey.has_gates, survey.has_successors);
        let releases = self.rescue.surveyed(&survey.sessions, cx);
        self.writes.queue.extend(releases.into_iter().map(|op| (op, Purpose::Routine)));
        for ((failed, first), kept) in
            [false, true].into_iter().zip(survey.first_ended).zip(self.setup.retention)
        {
            if first.is_some_and(|first| {
                now.since(first) > kept.saturating_add(PRUNE_SLACK.min(kept / 10))
            }) {
                let before = Stamp(now.0.saturating_sub((Stamp(0) + kept).0));
                self.writes.queue.push_back((
                    Op::Prune { failed, before, limit: PRUNED_AT_ONCE },
                    Purpose::Routine,
                ));
            }
        }
    }

    fn on_upcoming(&mut self, now: Stamp, rows: &[ScheduleRow], cx: &mut Cx) {
        self.clock = Some((now, cx.io.fx.now));
        let (due, later) = rows.split_at(rows.partition_point(|row| row.next <= now));
        self.next_tick = later.first().map(|row| row.next);
        let queued = self.writes.queue.len();
        for row in due {
            match schedules::tick(row, now, self.setup.calendar, cx.io.fx) {
                Ok(tick) => {
                    let purpose = row.template.first_gate().map_or(Purpose::Routine, Purpose::Tick);
                    self.writes.queue.push_back((Op::Tick(tick), purpose));
                }
                Err(problem) if problem != self.warning => {
                    self.warning.clone_from(&problem);
                    cx.io.fx.announce(Event::BadSchedule(problem));
                }
                Err(_) => {}
            }
        }
        if self.writes.queue.len() > queued {
            self.writes.queue.push_back((Op::Upcoming, Purpose::Routine));
        }
    }

    fn on_ended(&mut self, row: &Row, cx: &mut Cx) {
        let watchers = self.requests.watchers_of(hash_of(&row.id)).filter(|(_, id)| *id == row.id);
        for request in watchers.map(|(request, _)| request).collect::<Vec<_>>() {
            self.requests.reply(request, Ok(Reply::Rows(vec![(row.clone(), None)])), cx.io.fx);
        }
    }

    fn on_step(
        &mut self,
        (request, step): (RequestId, Step),
        op: &Op,
        answer: Answer,
        cx: &mut Cx,
    ) {
        let reply = match (step, answer) {
            (Step::Reply, Answer::Rows(rows)) => {
                let reasons: Vec<_> = rows.iter().map(|row| self.why_it_waits(row, cx)).collect();
                Reply::Rows(rows.into_iter().zip(reasons).collect())
            }
            (Step::Reply, Answer::Schedules(_, rows)) => Reply::Schedules(rows),
            (Step::Reply, Answer::Count(count)) => {
                // A schedule has changed.
                self.next_tick = Some(Stamp::default());
                if let Op::Pause(..) = op { Reply::Whether(count > 0) } else { Reply::Done }
            }
            (step, Answer::Rows(rows)) => match (rows.first(), op) {
                (Some(row), _) => match self.on_row((request, step), row, cx) {
                    Some(reply) => reply,
                    None => return,
                },
                (None, Op::Get { ids, .. }) => {
                    return self.requests.reply(
                        request,
                        Err(DurableError::NotFound(ids[0].clone())),
                        cx.io.fx,
                    );
                }
                (None, _) => return,
            },
            _ => return,
        };
        self.requests.reply(request, Ok(reply), cx.io.fx);
    }

    /// The row that a request is about has been read. Returns the reply, if there is one yet.
    fn on_row(
        &mut self,
        (request, step): (RequestId, Step),
        row: &Row,
        cx: &mut Cx,
    ) -> Option<Reply> {
        let (write, after) = match step {
            Step::Await if row.state.has_ended() => {
                return Some(Reply::Rows(vec![(row.clone(), None)]));
            }
            Step::Await | Step::Reply | Step::Write => return None,
            Step::BeforeCancel if !row.state.has_ended() => {
                (Op::Cancel(row.id.clone(), row.round), Step::AfterCancel)
            }
            Step::BeforeCancel => return Some(Reply::Whether(row.state == State::Cancelled)),
            Step::AfterCancel => {
                self.survey_soon();
                self.gates.look_at_first(&row.template, Duration::ZERO, cx.io.fx);
                self.gates.on_ended(&row.id, cx.io.fx);
                self.tell_peers(StoreNews::Cancelled, &[], cx);
                self.tell_ended(vec![hash_of(&row.id)], cx);
                return Some(Reply::Whether(row.state == State::Cancelled));
            }
            Step::BeforeRetry if matches!(row.state, State::Failed | State::Cancelled) => {
                (Op::Retry(row.id.clone(), row.round), Step::AfterRetry(row.round))
            }
            Step::BeforeRetry => return Some(Reply::Whether(false)),
            Step::AfterRetry(round) => {
                row.gate
                    .iter()
                    .for_each(|it| self.gates.look(it.clone(), Duration::ZERO, cx.io.fx));
                return Some(Reply::Whether(row.round > round));
            }
        };
        let get = Op::Get { ids: vec![row.id.clone()], only_ended: false };
        self.writes.queue.extend(
            [(write, Step::Write), (get, after)]
                .map(|(op, step)| (op, Purpose::Request(request, step))),
        );
        None
    }

    fn why_it_waits(&mut self, row: &Row, cx: &mut Cx) -> Option<String> {
        if row.state != State::Waiting {
            return None;
        }
        let Template { name, version, labels, .. } = &row.template;
        let is_registered = cx.owner.members().any(|member| member.runs(name, *version));
        let has_workers =
            !self.claims.routes.of(&row.template, &self.setup, cx).1.workers.is_empty();
        let is_early = self.clock.is_some() && row.due > self.store_time(cx.io.fx.now);
        let needs = terms_of(&row.template).map(|terms| terms.needs().clone());
        let is_provided = |needs: &Needs| cx.owner.members().any(|it| it.lacks(needs).is_none());
        Some(match labels_of(labels) {
            Err(problem) => problem,
            Ok(_) if let Err(problem) = &needs => problem.clone(),
            Ok(_) if let Some(Gate::After(_)) = row.gate => {
                "some of the tasks that it comes after have not ended".into()
            }
            Ok(_) if !is_registered => {
                format!("no node in view has registered {name:?} in version {version}")
            }
            Ok(_) if let Some(needs) = needs.ok().filter(|needs| !is_provided(needs)) => {
                format!("no node in view has the resources {needs:?}")
            }
            Ok(labels) if !has_workers && !labels.is_empty() => {
                format!("no node that can take it has the labels {labels:?}")
            }
            Ok(_) if !has_workers => "no node that has registered it takes tasks".into(),
            Ok(_) if is_early && row.epoch > 0 => {
                "its last attempt failed, and the next is not due".into()
            }
            Ok(_) if is_early => "it is not due".into(),
            Ok(_) if let Some(Gate::Limit(key)) = &row.gate => format!("the limit {key:?} is full"),
            Ok(_) if let Some(Gate::Rate(name)) = &row.gate => {
                format!("the rate {name:?} is used up")
            }
            Ok(_) => "no node with the store has had room to claim it".into(),
        })
    }
}
