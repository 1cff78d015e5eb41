//! What follows a failed attempt: a mark against its worker, and a retry or the task's end.

use super::retry::{self, Retry};
use super::route::RouteKey;
use super::story::Incident;
use super::task::State;
use super::{Happened, LostOutput, Owner, Recovery};
use crate::bug::Bug;
use crate::event::{Event, Mark};
use crate::ids::TaskKey;
use crate::link::Io;
use crate::member::Member;
use crate::outcome::{Cause, FailedAttempt, Started};
use crate::payload::Payload;

impl Owner {
    /// Notes the failure of a task's latest attempt, and does as the task's recovery says.
    pub(super) fn attempt_failed(
        &mut self,
        key: TaskKey,
        node: Member,
        (cause, error): (Cause, Payload),
        started: Started,
        io: &mut Io,
    ) {
        self.drop_pass(key);
        self.tell_running(key, None, io);
        let task = &mut self.tasks[key];
        let (id, number, is_lost) = (task.id, task.number, matches!(cause, Cause::NodeLost(_)));
        io.fx.record(|| Event::AttemptFailed(id.attempt(number), cause.clone()));
        let (node_id, is_gone) = (node.id(), is_lost || matches!(cause, Cause::NodeLeft(_)));
        let words = task.put_in_words(&cause, &error);
        task.note(io.fx.now, Incident::Failed(number, node.clone(), words));
        task.note_failure(FailedAttempt { number, node, cause: cause.clone(), started });
        task.history_mut().failures.counts.losses += u32::from(is_lost);
        task.history_mut().progress = None;
        // What a task lacked says nothing of its worker.
        if !is_gone && !matches!(cause, Cause::InputLost(_)) {
            self.hold_against_worker(key, io);
        }
        if self.fall_back(key) {
            self.tell_running(key, self.live_attempt(key).map(|it| it.link), io);
            return io.fx.mark(Mark::RivalWentOn);
        }
        if is_gone && self.tasks[key].spec().recovery == Recovery::Controller {
            return self.hold(key, Happened::Lost { node: node_id, cause });
        }
        self.retry_after(key, (cause, error), io);
    }

    /// Counts the attempt of an earlier task, whose output is gone, as a failed one of this.
    pub(super) fn begin_again(
        &mut self,
        key: TaskKey,
        lost: LostOutput,
        earlier: Vec<FailedAttempt>,
        io: &mut Io,
    ) {
        let (task, LostOutput { attempt, holder: node }) = (&mut self.tasks[key], lost);
        io.fx.record(|| Event::Remade(task.id, attempt.task));
        let (number, cause) = (attempt.number, Cause::OutputLost(node.clone()));
        task.number = number;
        task.history_mut().failures.attempts = earlier;
        task.note_failure(FailedAttempt {
            number,
            node,
            cause: cause.clone(),
            started: Started::Yes,
        });
        self.retry_after(key, (cause, Payload::EMPTY), io);
    }

    /// Schedules the retry of a task whose latest failure this is, or ends the task.
    fn retry_after(&mut self, key: TaskKey, (cause, error): (Cause, Payload), io: &mut Io) {
        let Some(Retry { node, may_move, delay, has_spare }) =
            self.retry_or_fail(key, cause.clone(), error, io)
        else {
            return;
        };
        io.fx.record(|| Event::RetryGranted(self.tasks[key].id));
        if matches!(cause, Cause::NodeLost(_)) && io.fx.planted(Bug::RetryDropped) {
            return self.fail(key, cause, io);
        }
        let history = self.tasks[key].history_mut();
        (history.named_node, history.may_move) = (node, may_move);
        if !has_spare {
            history.group_size = 1;
        }
        if delay.is_zero() {
            self.admit(key, io);
        } else {
            self.set_state(key, State::Delayed(io.fx.now + delay));
        }
    }

    /// Counts a task's latest failure against its worker, unless the task has failed elsewhere too.
    fn hold_against_worker(&mut self, key: TaskKey, io: &Io) {
        let task = &self.tasks[key];
        let failed = task.history().failures.attempts.iter().filter(|attempt| !attempt.is_loss());
        let nodes: Vec<_> = failed.map(|attempt| &attempt.node).collect();
        let pair = |node| Some((task.claim().family.kind, self.workers.link_of(node)?));
        let Some((latest, here)) = nodes.last().and_then(|it| Some((*it, pair(it)?))) else {
            return;
        };
        match nodes[..] {
            [_] => return self.probation.failed(here, latest.slots(), io.fx.now),
            [first, _] if first != latest => {
                pair(first).into_iter().for_each(|it| self.probation.excuse(it))
            }
            _ => {}
        }
        self.probation.pay_others(here);
    }

    /// Counts the loss of another node than the attempt's own as a failure of a task.
    pub(super) fn charge(&mut self, key: TaskKey, node: Member, io: &mut Io) {
        let (task, cause) = (&mut self.tasks[key], Cause::NodeLost(node.clone()));
        let (number, started) = (task.number, Started::Yes);
        task.note_failure(FailedAttempt {
            number,
            node: node.clone(),
            cause: cause.clone(),
            started,
        });
        if self.retry_or_fail(key, cause, Payload::EMPTY, io).is_some() {
            self.emit(key, Happened::Excused(node));
        }
    }

    /// Asks for a retry after a task's latest failure, and ends the task if none is granted.
    fn retry_or_fail(
        &mut self,
        key: TaskKey,
        cause: Cause,
        error: Payload,
        io: &mut Io,
    ) -> Option<Retry> {
        let failure = match self.ask_failover(key, &error, io) {
            Ok(Some(retry)) => {
                let is_first = self.tasks[key].history().failures.counts.failures == 1;
                self.stats.retries += 1;
                self.stats.failed_over += u64::from(is_first);
                return Some(retry);
            }
            Ok(None) => (cause, error),
            Err(blame) => (blame, Payload::EMPTY),
        };
        io.fx.record(|| Event::GaveUp(self.tasks[key].id));
        self.resolve(key, Err(failure), io);
        None
    }

    fn ask_failover(
        &mut self,
        key: TaskKey,
        error: &[u8],
        io: &mut Io,
    ) -> Result<Option<Retry>, Cause> {
        if !retry::may_retry(&self.tasks[key]) {
            return Ok(None);
        }
        self.tasks[key].with_fallback = false;
        let class = self.class_of(key, RouteKey::for_failover(&self.tasks[key]), io.fx)?;
        retry::decide(&self.tasks[key], error, &self.backlog.class(class).candidates.members, io.fx)
    }
}
