//! The node's side of an operator's question: it puts an answer together from what its machines know.

use super::Core;
use crate::ids::{LinkId, NodeId, TaskId};
use crate::link::{Io, Tag};
use crate::operator::{Answer, Budget, Cancellation, Detail, Holdings, Question};
use crate::outcome::Cause;
use crate::owner::Samples;
use crate::store::api::{Request, RequestId};
use crate::task::Kind;
use crate::time::Time;
use crate::wire::{self, Message};

/// A peer that asks while this many answers wait to be sent to it gets none.
const MAX_UNSENT: usize = 16;

/// What a driver does for operators.
#[doc(hidden)]
impl Core {
    /// Asks this node or one of its peers. Any answer comes under the same number, which is below 2⁶³.
    ///
    /// # Errors
    /// Why none will.
    pub fn ask(
        &mut self,
        now: Time,
        number: u64,
        peer: Option<NodeId>,
        question: Question,
    ) -> Result<(), &'static str> {
        self.fx.begin(now);
        self.links.ask(number, peer, question, &self.fx)
    }

    /// Says what the driver holds now.
    pub fn set_holdings(&mut self, holdings: Holdings) {
        self.holdings = holdings;
    }

    /// The driver has refused this many tasks, which the core never saw.
    pub fn note_refused(&mut self, now: Time, kind: &'static Kind, cause: &Cause, count: u64) {
        self.fx.begin(now);
        self.owner.note_refused(kind, cause, count, &mut self.fx);
    }

    /// What tasks have done since the driver last emptied these. None are kept before the first call.
    pub fn samples(&mut self) -> &mut Samples {
        self.owner.samples()
    }
}

impl Core {
    pub(super) fn on_question(&mut self, link: LinkId, number: u64, question: Question) {
        let mut detail = Detail::default();
        match question {
            Question::Drain(grace) => self.drain.warn(grace, &mut self.fx),
            Question::Cancel(task) => detail.cancellation = self.cancel_for_operator(task),
            _ => {}
        }
        if self.links.unsent(link, Tag::Answer) >= MAX_UNSENT {
            return;
        }
        let Self { owner, controllers, fx, .. } = self;
        match question {
            Question::Status | Question::Drain(_) | Question::Cancel(_) => {}
            Question::Tasks(query) => {
                owner.unbatch_all();
                self.worker.unbatch_all(None, fx);
                detail = owner.list(&query, fx);
                detail.attempts = self.worker.list(&query, fx);
            }
            Question::Activity => detail.seconds = owner.seconds(fx.now),
            Question::Timeline(span) => detail.spans = owner.spans(span, fx.now),
            Question::Failures => detail.failures = owner.failure_groups(fx.now),
            Question::Work => {
                detail.work = controllers.jobs.list(owner, fx);
                detail.work.extend(controllers.aggregators.list(owner, fx));
                detail.values = controllers.graph.list();
            }
            Question::Limits => detail.limits = controllers.limits.list(fx.me.id()),
        }
        let answer = wire::encoded(&self.answer(detail));
        self.links.send_at(i32::MAX, link, Message::Answer(number), answer.into());
    }

    fn cancel_for_operator(&mut self, task: TaskId) -> Option<Cancellation> {
        let io = &mut Io { links: &mut self.links, fx: &mut self.fx };
        let cancellation = self.owner.cancel_for_operator(task, io)?;
        if let Cancellation::Durable(id) = &cancellation {
            // A driver numbers its requests from 0, and drops a reply that it does not know.
            let number = RequestId(u64::MAX - self.operator_requests);
            self.operator_requests += 1;
            self.control(|it, cx| it.durable.request(number, Request::Cancel(id.clone()), cx));
        }
        Some(cancellation)
    }

    fn answer(&self, detail: Detail) -> Answer {
        let (mut stats, held, settings) = (self.stats(), self.holdings, &self.fx.settings);
        stats.shuffle_bytes = held.shuffle_bytes;
        stats.spilled_bytes = held.spilled_bytes;
        let budgets = [
            ("max_task_bytes", held.task_bytes, settings.max_task_bytes),
            ("worker_memory", self.worker.queued_bytes(), settings.worker_memory),
            ("shuffle_memory", held.shuffle_bytes, held.shuffle_memory),
            ("aggregator_memory", stats.aggregator_bytes, settings.aggregator_memory),
        ];
        let stats = stats.counters().chain(stats.gauges());
        Answer {
            id: self.fx.me.id(),
            profile: self.fx.me.introduction().profile.clone(),
            uptime: self.fx.now.since(self.fx.began),
            draining: !self.drain.is_serving(),
            stats: stats.map(|(name, value)| (name.into(), value)).collect(),
            peers: self.links.peers(),
            slots_in_use: self.fx.me.slots() - self.worker.free_slots(&self.fx),
            units_in_use: self.worker.units_in_use(&self.fx.me),
            budgets: budgets
                .map(|(name, used, size)| Budget { name: name.into(), used, size })
                .into(),
            detail,
        }
    }
}
