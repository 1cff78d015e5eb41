//! One call to the store at a time, with a deadline, and a backoff after a failure.
//!
//! What comes up during a call goes into the next, so a busy node shares each commit among many.

use crate::effects::Effects;
use crate::io::Output;
use crate::store::Op;
use crate::store::api::CallId;
use crate::time::Time;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);

/// Operations, each with what it is for.
pub(super) struct Call<P> {
    pub ops: Arc<[Op]>,
    pub purposes: Vec<P>,
}

pub(super) struct Lane<P> {
    pub queue: VecDeque<(Op, P)>,
    in_flight: Option<(CallId, Time, Call<P>)>,
    backoff: Duration,
    resumes: Time,
}

impl<P> Default for Lane<P> {
    fn default() -> Self {
        Self {
            queue: VecDeque::new(),
            in_flight: None,
            backoff: Duration::ZERO,
            resumes: Time::ZERO,
        }
    }
}

impl<P> Lane<P> {
    pub fn is_free(&self, now: Time) -> bool {
        self.in_flight.is_none() && self.resumes <= now
    }

    /// What the operations that are queued or in flight are for.
    pub fn purposes(&self) -> impl Iterator<Item = &P> {
        let in_flight = self.in_flight.iter().flat_map(|(.., call)| &call.purposes);
        self.queue.iter().map(|(_, purpose)| purpose).chain(in_flight)
    }

    pub fn in_flight(&self) -> &[Op] {
        self.in_flight.as_ref().map_or(&[], |(.., call)| &call.ops)
    }

    /// When it next needs looking at, if the next thing to send comes up at `due`.
    pub fn next_deadline(&self, due: Time) -> Time {
        match &self.in_flight {
            Some((_, deadline, _)) => *deadline,
            None if self.queue.is_empty() => due.max(self.resumes),
            None => self.resumes,
        }
    }

    pub fn send(&mut self, id: CallId, steps: Vec<(Op, P)>, deadline: Time, fx: &mut Effects) {
        let (ops, purposes): (Vec<_>, _) = steps.into_iter().unzip();
        let ops = Arc::<[Op]>::from(ops);
        fx.push(Output::CallStore(id, ops.clone()));
        self.in_flight = Some((id, deadline, Call { ops, purposes }));
    }

    pub fn overdue(&self, now: Time) -> Option<CallId> {
        self.in_flight.as_ref().filter(|(_, deadline, _)| *deadline <= now).map(|(id, ..)| *id)
    }

    /// The call with this id has ended, if it is this lane's.
    pub fn end(&mut self, id: CallId, has_failed: bool, now: Time) -> Option<Call<P>> {
        let (.., call) = self.in_flight.take_if(|(own, ..)| *own == id)?;
        self.backoff = match has_failed {
            true => (2 * self.backoff).clamp(FIRST_BACKOFF, LONGEST_BACKOFF),
            false => Duration::ZERO,
        };
        self.resumes = now + self.backoff;
        Some(call)
    }
}
