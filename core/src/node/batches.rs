//! The inputs that go with [batches](crate::batch).

use super::Core;
use crate::batch::Payloads;
use crate::ids::{RunId, TaskKey};
use crate::io::Report;
use crate::link::Io;
use crate::task::{Kind, Options, Spread, Submission};
use crate::time::Time;
use std::ops::Range;
use std::sync::Arc;

#[doc(hidden)]
impl Core {
    /// Whether tasks that differ from this one only in their payloads may be given to
    /// [`submit_batch`](Self::submit_batch). The answer holds until the next input.
    pub fn takes_batch(&self, like: &Submission) -> bool {
        let Submission { options, spread, parent, edges, .. } = like;
        matches!((spread, parent, edges), (Spread::One, None, None))
            && self.drain.refusal(false).is_none()
            && self.owner.takes_batch(options)
    }

    /// Takes tasks to own, of which none is above `max_payload`, and returns their serials.
    pub fn submit_batch(
        &mut self,
        now: Time,
        like: (&'static Kind, Arc<Options>),
        payloads: Payloads,
    ) -> Range<u64> {
        self.fx.begin(now);
        self.owner.create_batch(
            like,
            payloads,
            &mut Io { links: &mut self.links, fx: &mut self.fx },
        )
    }

    /// Gives keys to the items of one batch that have these serials and have not ended, so that they
    /// can be cancelled or awaited.
    pub fn unbatch(&mut self, serials: Range<u64>) -> Vec<TaskKey> {
        self.owner.unbatch(serials)
    }

    /// Takes a report that concerns only an item's batch, and returns whether this is one.
    #[inline]
    pub(crate) fn report_on_item(&mut self, now: Time, run: RunId, report: &Report) -> bool {
        self.fx.now = now;
        self.worker.on_item_report(run, report, &self.fx)
    }
}
